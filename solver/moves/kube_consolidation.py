"""The most cost that can go if nodes are only cordoned and their pods evicted, and kube-scheduler does the rest."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np

from podfit.encoding.arrays import NO_INTS, Bools, Ints
from podfit.encoding.disruption import Pin
from podfit.encoding.node_loss import NodeLoss
from podfit.solver.budget import Budget
from podfit.solver.losses.displacement import LossTerms, RunningCluster, with_foreseen_pods
from podfit.solver.moves.consolidation import Consolidated
from podfit.solver.moves.drain_choices import DrainChoices, SavingTerms
from podfit.solver.moves.drain_limits import DrainLimits, Limit, zone_keepers
from podfit.solver.moves.drain_proposals import DrainProposals
from podfit.solver.moves.drain_trials import DrainTrials, Order, Played
from podfit.solver.moves.outages_after import Outage, Outages, Outcome
from podfit.solver.moves.pending_needs import PendingNeeds
from podfit.solver.prepared import Prepared

LEAST_TRIALS = 20
"""No plan is given that has passed fewer."""
MOST_TRIALS = 1000
_CELLS_OF_A_FIRST_LOOK = 1500
_CELLS_OF_A_BATCH = 8000
"""Trials times nodes."""
_MOVES_OF_A_FIRST_PLAN = 150
_MOST_IDLE_TRIES = 120
"""The search ends once so many choices in a row have been no better."""
_FEW_MOVES = 300
"""Up to this many, a choice that fails is tried in other orders, and choices are exchanged a few nodes at a time."""
_LAYOUTS_THROUGH_OUTAGES = 8


@dataclass(frozen=True)
class KubePlan:
    """Nodes and pods are indices into the snapshot that has the nodes on offer too."""

    outcome: Outcome
    """That of one trial."""
    order: Order = Order.FEWEST_SLOTS
    trials: int = 0
    """How many it has passed, none of which had a part in choosing it; 0 if the scheduler has nothing to decide."""


@dataclass(frozen=True)
class KubeConsolidated:
    choices: DrainChoices
    pending: PendingNeeds
    today: Outcome | None
    """The cluster as it is; None if the time ran out before its pending pods were tried."""
    plan: KubePlan | None = None
    """None if no saving was found."""
    evictions: Ints = field(default_factory=NO_INTS.copy)
    """The pods that the plan moves, in order."""
    disposed_of: Ints = field(default_factory=NO_INTS.copy)
    """The pods that it evicts and that nothing replaces."""
    obstacles: Collection[Limit | None] | None = None
    """If no node can go, what rules out each that is not held: a limit, or None for a failed trial."""
    failing_now: Collection[Outage] = ()
    """The outages that the terms ask the cluster to survive, and that it does not survive as it is."""
    packed_keeps_terms: bool = False
    is_cut_short: bool = False
    """There was no time to try a plan as large as the limits allow."""


def kube_consolidation(
    packed: Consolidated,
    own_cost: Ints,
    terms: SavingTerms,
    budget: Budget,
    *,
    seed: int = 0,
    assumed: Collection[str] = (),
    uncreated: Collection[str] = (),
) -> KubeConsolidated:
    """`packed` gives the nodes on offer, a first proposal and a bound. `uncreated` is as for `DrainTrials`."""
    budget.report("the kube policy")
    cluster = RunningCluster(_encoded(packed.search.prepared, budget), LossTerms(NodeLoss.DRAIN, terms.accepted))
    choices = DrainChoices(cluster, packed.search.best.problem.fleet, own_cost, assumed)
    pending = PendingNeeds(cluster, choices.own)
    if not pending.measure(np.random.default_rng(seed), budget):
        return KubeConsolidated(choices, pending, None, packed_keeps_terms=not terms.are_set)
    for node, pod in pending.contested.items():
        choices.hold(node, cluster.snapshot.pods[pod].name, Pin.WANTED)
    for keepers in zone_keepers(choices):
        if np.count_nonzero(keepers & (choices.own | choices.may_buy)) == 1:
            choices.hold(int(np.argmax(keepers & choices.own)), "", Pin.LAST_OF_ZONE)
    trials = DrainTrials(choices, pending, terms, uncreated, seed)
    found = KubeConsolidated(choices, pending, trials.today)
    if terms.survive:
        outages = Outages(trials.today.snapshot(cluster.prepared), terms.accepted, budget)
        judged = outages.judge(terms.survive, LEAST_TRIALS, seed, budget.part(0.2))
        found = replace(found, failing_now=[each for each in judged if each.survives is False])
    found = replace(found, packed_keeps_terms=_keeps_terms(packed, trials, terms, budget.part(0.2)))
    if found.failing_now and not choices.may_buy.any():
        return found
    most = math.inf if Pin.CHANGED in packed.pins else packed.most_saving
    search = _Search(choices, DrainLimits(choices, pending, terms, most, budget), trials, terms, most, seed)
    plan = search.run(packed, budget)
    if plan is None:
        return replace(found, obstacles=search.obstacles(), is_cut_short=search.is_cut_short)
    return replace(
        found,
        plan=plan,
        evictions=trials.evictions(plan.outcome.kept, plan.order),
        disposed_of=trials.disposed_of(plan.outcome.kept),
        is_cut_short=search.is_cut_short,
    )


def _encoded(prepared: Prepared, budget: Budget) -> Prepared:
    """With the replacements that differ from their pods, and with the DaemonSet pods queued whose room is contested."""
    snapshot = with_foreseen_pods(prepared.snapshot, NodeLoss.DRAIN)
    if snapshot is not prepared.snapshot:
        budget.count(2e-5 * len(snapshot.pods))
        prepared = Prepared(snapshot)
    return prepared.with_queued(prepared.contested_daemons())


def _keeps_terms(packed: Consolidated, trials: DrainTrials, terms: SavingTerms, budget: Budget) -> bool:
    if terms.most_moves is not None and len(packed.search.best.solution.steps) > terms.most_moves:
        return False
    if terms.ceiling == 1 and terms.survive is None:
        return True
    if not trials.is_under_ceiling(packed.outcome):
        return False
    played = trials.through_outages(packed.outcome, budget)
    return played is not None and not played.failed


class _Search:
    """Proposes choices, and keeps more nodes for the pods that a trial strands until one passes."""

    def __init__(
        self,
        choices: DrainChoices,
        limits: DrainLimits,
        trials: DrainTrials,
        terms: SavingTerms,
        most: float,
        seed: int,
    ) -> None:
        self._choices = choices
        self._limits = limits
        self._trials = trials
        self._terms = terms
        self._most_saving = most
        self._proposals = DrainProposals(choices, limits, seed)
        self._passed: list[KubePlan] = []
        """Each is better than the one before."""
        self._tried: set[bytes] = set()
        self._failed: set[bytes] = set()
        nodes = max(int(choices.own.sum()), 1)
        self._first_look = int(np.clip(_CELLS_OF_A_FIRST_LOOK // nodes, 4, 32))
        self._batch = int(np.clip(_CELLS_OF_A_BATCH // nodes, LEAST_TRIALS - self._first_look, 300))
        self._seconds_to_pass = 0.0
        """What the trials of the last plan that passed have taken."""
        self.is_cut_short = False

    @property
    def _best(self) -> Bools:
        return self._passed[-1].outcome.kept if self._passed else self._choices.own

    def _merit(self, kept: Bools) -> tuple[int, int]:
        return self._choices.saving(kept), -self._choices.moves(kept)

    def _is_better(self, kept: Bools) -> bool:
        return self._merit(kept) > self._merit(self._best)

    def run(self, packed: Consolidated, budget: Budget) -> KubePlan | None:
        """The best plan that passes its last trials."""
        searching = budget.part(0.85)
        self._grow(packed, searching)
        if not self.is_cut_short:
            self._exchange(searching)
        self._try_each_alone(searching)
        return self._confirmed(budget)

    def _grow(self, packed: Consolidated, budget: Budget) -> None:
        """A small plan first, whose time tells how large a one can be tried in what is left."""
        choices = self._choices
        proposals = self._proposals
        enough = self._most_saving
        whole = proposals.with_fewer(choices.own, budget, enough=enough)
        starts = [each for each in (proposals.within_limits(packed.outcome.kept), whole) if each is not None]
        starts.sort(key=self._merit, reverse=True)
        most_moves = max(map(choices.moves, starts))
        moves = _MOVES_OF_A_FIRST_PLAN
        while 2 * moves < most_moves:
            before = budget.used
            self._mend(proposals.with_fewer(self._best, budget, enough=enough, most_moves=moves), budget)
            pending = len(self._trials.today.pods)
            affordable = (moves + pending) * budget.left / max(budget.used - before, 1e-3) / 1.5 - pending
            if affordable < 1.2 * moves:
                self.is_cut_short = True
                return
            moves = int(affordable)
            if moves < 0.8 * most_moves:
                self.is_cut_short = True
                self._mend(proposals.with_fewer(self._best, budget, enough=enough, most_moves=moves), budget)
                return
        for start in starts:
            self._mend(start, budget)
        self.is_cut_short = not budget.left

    def _exchange(self, budget: Budget) -> None:
        """Try choices near the best one, or near another that saves as much."""
        choices = self._choices
        current = self._best
        idle = 0.0
        turn = 0
        while idle < _MOST_IDLE_TRIES and budget.left > self._seconds_to_pass:
            turn += 1
            best = self._best
            saving = choices.saving(best)
            budget.report(f"the kube policy: {np.count_nonzero(choices.own & ~best):,} nodes can go")
            if choices.moves(best) > _FEW_MOVES and turn % 3:
                self._mend(self._proposals.with_fewer(best, budget, enough=self._most_saving, noise=0.2), budget)
                idle += 5
            else:
                is_level = saving >= self._most_saving or turn % 3 == 0
                kept = self._proposals.near(current, saving + (not is_level), budget)
                idle += 0.1
                if kept is None or kept.tobytes() in self._tried:
                    continue
                if self._is_better(kept):
                    idle += 1
                    self._try(kept, budget, explain=False)
                elif saving < self._most_saving:
                    idle += 1
                    self._tried.add(kept.tobytes())
                    played = self._trials.play(kept, Order.FEWEST_SLOTS, self._first_look, budget, explain=False)
                    current = kept if played and not played.failed else current
            if self._best is not best:
                current = self._best
                idle = 0 if choices.saving(current) > saving else idle / 2

    def _try_each_alone(self, budget: Budget) -> None:
        """While no plan has passed."""
        for node in np.flatnonzero(self._choices.may_go).tolist():
            if self._passed or not budget.left:
                return
            kept = self._choices.own.copy()
            kept[node] = False
            if self._proposals.allows(kept) and kept.tobytes() not in self._failed:
                self._try(kept, budget, explain=False)

    def _mend(self, kept: Bools | None, budget: Budget) -> None:
        """Try a choice, and go on with more nodes for as long as it fails and would still be better than the best."""
        while kept is not None and self._merit(kept) > self._merit(self._best) and budget.left:
            played = self._try(kept, budget, explain=True)
            if played is None or not played.failed:
                return
            kept = self._proposals.after_failure(kept, played)

    def _try(self, kept: Bools, budget: Budget, *, explain: bool) -> Played | None:
        """Notes a choice that passes in some order. Returns the first order's trials otherwise."""
        self._tried.add(kept.tobytes())
        moves = self._choices.moves(kept)
        first_failure = None
        seen = set()
        for order in Order if 1 < moves <= _FEW_MOVES else [Order.FEWEST_SLOTS]:
            if (evictions := self._trials.evictions(kept, order).tobytes()) in seen:
                continue
            seen.add(evictions)
            before = budget.used
            plan, played = self._judge(
                kept, order, self._first_look + self._batch, budget, explain and not first_failure
            )
            if plan:
                self._passed.append(plan)
                self._seconds_to_pass = budget.used - before
            if plan or played is None:
                return played
            first_failure = first_failure or played
        self._failed.add(kept.tobytes())
        return first_failure

    def _judge(
        self, kept: Bools, order: Order, most: int, budget: Budget, explain: bool
    ) -> tuple[KubePlan | None, Played | None]:
        """The plan if no trial fails, and the last trials. It stops short of `most` if the time runs out."""
        is_certain = self._trials.is_certain(kept)
        passed = 0
        layouts = 0
        outcome = None
        while passed < (1 if is_certain else most):
            size = min(self._batch, most - passed) if passed else self._first_look
            if self._terms.survive and passed:
                size = min(size, max(most // _LAYOUTS_THROUGH_OUTAGES, self._first_look))
            played = self._trials.play(kept, order, 1 if is_certain else size, budget, explain=explain)
            if played is not None and not played.failed:
                played = self._trials.through_outages(played.outcome, budget)
            if played is None:
                break
            if played.failed:
                return None, played
            outcome = played.outcome
            passed += size
            layouts += 1
        if outcome is None or (passed < LEAST_TRIALS and not is_certain):
            return None, None
        return KubePlan(outcome, order, 0 if is_certain else passed), Played(0, outcome)

    def _confirmed(self, budget: Budget) -> KubePlan | None:
        """Of many choices, one that rarely fails may pass by luck. So the best has more trials, as time allows."""
        while self._passed:
            plan = self._passed[-1]
            if not plan.trials:
                return plan
            budget.report("the kube policy: the last trials")
            confirmed, played = self._judge(plan.outcome.kept, plan.order, MOST_TRIALS, budget, explain=True)
            if confirmed or played is None:
                return confirmed if confirmed and confirmed.trials >= plan.trials else plan
            self._passed.pop()
            self._mend(self._proposals.after_failure(plan.outcome.kept, played), budget)
        return None

    def obstacles(self) -> list[Limit | None] | None:
        """Why each node that is not held cannot go alone. None if that is not known of all, or one can be bought."""
        choices = self._choices
        if choices.may_buy.any() and choices.may_go.any():
            return None
        found: list[Limit | None] = []
        for node in np.flatnonzero(choices.may_go).tolist():
            kept = choices.own.copy()
            kept[node] = False
            limit = self._limits.broken_by(kept)
            if limit is None and kept.tobytes() not in self._failed:
                return None
            found.append(limit)
        return found
