"""Trials of one consolidation: its new nodes join, its nodes are cordoned together, and their pods go one at a time."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from podfit.encoding.arrays import NO_INTS, Bools, Floats, Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.constraints import Capacity
from podfit.encoding.node_loss import NodeLoss
from podfit.encoding.state import State
from podfit.solver.budget import Budget
from podfit.solver.losses.domains import failure_domains
from podfit.solver.moves.consolidating.drain_choices import DrainChoices, SavingTerms
from podfit.solver.moves.consolidating.drain_orders import Order, PodOrders
from podfit.solver.moves.consolidating.drain_proofs import EvictionProofs, ProvedOrder
from podfit.solver.moves.consolidating.outages_after import Outages, Outcome
from podfit.solver.moves.consolidating.pending_needs import PendingNeeds
from podfit.solver.moves.consolidating.safe_evictions import evict_safely, seconds_to_evict
from podfit.solver.moves.eviction_trials import PASSED, Admit, Cordon, Evict, EvictionTrials, Join, Step
from podfit.solver.parallel import free_cores, side_by_side
from podfit.solver.problem import NOWHERE

_CELLS_OF_A_BATCH = 16_000
"""Trials times nodes."""
_BATCH_WITH_OUTAGES = 60
"""One trial of each batch goes on through the outages, so smaller batches try more layouts."""
_HARDEST_EVICTIONS = 100
"""These come first. If one fails, the rest are not worth playing."""
_MOST_PODS_WITHOUT_PROOFS = 500
"""With no more movable pods than this, there is time to play every eviction, and in several orders."""
_SECONDS_A_STEP = 2e-4
_SECONDS_A_STEP_AND_NODE = 1.2e-7
_MANY_STEPS = 300
"""Trials that place more pods than this are long. Half of them are played on another core."""


class Stranded(NamedTuple):
    """A pod that a trial left with no node."""

    pod: int
    share: float
    """Of the trials."""
    helpful: Bools
    """(nodes,): those that might have prevented it, had they been kept or bought."""


@dataclass(frozen=True)
class Played:
    """Some trials of one choice."""

    failed: int
    outcome: Outcome
    """That of one trial, without the evictions that it left to a proof."""
    stranded: list[Stranded] = field(default_factory=list)
    overfull: Bools | None = None
    """(nodes,): those of the taint groups that ended above the ceiling."""


class DrainTrials:
    """Every call plays trials that no earlier call has seen.

    Parameters
    ----------
    uncreated
        The names of the pending pods that only a manifest asks for. They may come before the evictions, or after them.
    """

    def __init__(
        self,
        choices: DrainChoices,
        pending: PendingNeeds,
        terms: SavingTerms,
        uncreated: Collection[str],
        seed: int,
        budget: Budget,
    ) -> None:
        self._choices = choices
        self._cluster = choices.cluster
        self._pending = pending
        self._terms = terms
        self._random = np.random.default_rng([seed, 1])
        is_settled = ~np.isin(pending.signatures, pending.signatures[~pending.is_required])
        self._competing = pending.pods[~is_settled & ~pending.is_daemon]
        is_uncreated = np.array([name in uncreated for name in self._cluster.prepared.names(pending.pods)], bool)
        self._late = np.flatnonzero(is_uncreated & is_settled & ~pending.is_daemon)
        placed = pending.today.node != NOWHERE
        self.today = Outcome(choices.own, pending.pods[placed], pending.today[placed])
        """The cluster as it is, once its pending pods are placed."""
        self.are_long = len(self.today.pods) > _MANY_STEPS
        """Whether every choice has long trials, for the sake of the pending pods."""
        self._turns = itertools.count(0, 2)
        self._ceiling = (
            np.maximum(terms.ceiling, choices.utilisation(choices.own, self._state_in(self.today).free)) + 1e-9
        )
        """(groups, 2): a group that is above the ceiling now may stay as full as it is."""
        batch = _BATCH_WITH_OUTAGES if terms.survive else _CELLS_OF_A_BATCH // max(int(choices.own.sum()), 1)
        self.best_batch = int(np.clip(batch, 20, 250))
        """How many trials are best played at a time."""
        self._orders = PodOrders(choices)
        self._proofs: EvictionProofs | None = None
        # A proof says that a pod finds a node and not which, so it cannot serve what depends on the final layout.
        needs_layout = terms.ceiling < 1 or terms.survive is not None
        if len(choices.may_move) > _MOST_PODS_WITHOUT_PROOFS and not needs_layout:
            self._proofs = EvictionProofs(choices, pending.pods, pending.pods[self._late], budget)
        self._budget = budget
        self._split_by_choice: dict[bytes, ProvedOrder] = {}

    def _split(self, proofs: EvictionProofs, kept: Bools) -> ProvedOrder:
        if kept.tobytes() not in self._split_by_choice:
            self._split_by_choice[kept.tobytes()] = proofs.in_order(kept, self._budget)
        return self._split_by_choice[kept.tobytes()]

    def safe_evictions(self, kept: Bools) -> Ints:
        """The pods that are evicted last, in order. They are proved to find a node, so the trials leave them out."""
        return NO_INTS if self._proofs is None else self._split(self._proofs, kept).safe

    def played_evictions(self, kept: Bools, order: Order) -> Ints:
        """The other movable pods of the drained nodes, in that order.

        If they are many, those with a margin go by that, so that a trial can end once the rest are proved.
        """
        if self._proofs is None:
            return self._orders.sorted(self._choices.on_drained_nodes(self._choices.movable, kept), order)
        split = self._split(self._proofs, kept)
        if len(split.with_no_margin) + len(split.unproved) <= _MANY_STEPS:
            return self._orders.sorted(np.union1d(split.with_no_margin, split.unproved), order)
        return np.append(self._orders.sorted(split.with_no_margin, order), split.unproved)

    def evictions(self, kept: Bools, order: Order) -> Ints:
        """All the movable pods of the drained nodes, in the order of the plan."""
        return np.append(self.played_evictions(kept, order), self.safe_evictions(kept))

    def steps(self, kept: Bools) -> int:
        """How many pods a trial of a choice places."""
        evicted = self._choices.on_drained_nodes(self._choices.movable, kept)
        return len(evicted) - len(self.safe_evictions(kept)) + len(self.today.pods)

    def likely_seconds(self, kept: Bools, budget: Budget) -> float:
        """About what the two halves of a choice's long trials take, if the pending pods land much as they do today."""
        evictions = self.played_evictions(kept, Order.FEWEST_SLOTS)
        played = len(evictions)
        if self._proofs and played:
            stays = kept[self.today.places.node]
            state = self._state_in(Outcome(kept, self.today.pods[stays], self.today.places[stays]))
            played = self._proofs.at_risk(evictions, self.today.pods[~stays], kept, state.free[None], budget) // 2
        seconds_a_step = _SECONDS_A_STEP + _SECONDS_A_STEP_AND_NODE * np.count_nonzero(kept)
        return float(seconds_a_step * (len(self.today.pods) + played) * (2 if free_cores(budget) < 2 else 1))

    def is_certain(self, kept: Bools) -> bool:
        """Whether nothing that the scheduler decides can make a choice fail."""
        return not len(self._pending.pods) and not self.steps(kept)

    def seconds_to_complete(self, kept: Bools) -> float:
        """About what `completed` takes for a choice, at most."""
        if self._proofs is None:
            return 0
        return seconds_to_evict(self._cluster, self._choices.on_drained_nodes(self._choices.movable, kept))

    def completed(self, outcome: Outcome, order: Order) -> Outcome:
        """A trial's outcome once the evictions that it left to a proof have followed. No time limit cuts it short."""
        cluster = self._cluster
        kept = outcome.kept
        pods = self.evictions(kept, order)
        pods = pods[~np.isin(pods, outcome.pods)]
        if not len(pods):
            return outcome
        state = self._state_in(outcome)
        state.remove(cluster.bindings[self._choices.on_drained_nodes(self._choices.disposable, kept)])
        state.set_present(state.present & (self._choices.own | kept))
        state.close(np.flatnonzero(state.present & ~kept), NodeLoss.DRAIN.taints)
        places = evict_safely(cluster, state, pods, self._random, self._budget.overtime(math.inf))
        return Outcome.join(kept, [outcome, Outcome(kept, pods, places)])

    def play(self, kept: Bools, order: Order, trials: int, budget: Budget, *, explain: bool) -> Played | None:
        """None if the time ran out. Without `explain` it ends at the first failure, and names no pod."""
        evictions = self.played_evictions(kept, order)
        if len(evictions) and len(self._late) and not len(self.safe_evictions(kept)):
            late = self._in_halves(kept, evictions, self._late, trials // 2 or 1, budget, explain)
            if late is None or late.failed:
                return late
            trials = trials - trials // 2
        return self._in_halves(kept, evictions, NO_INTS, trials, budget, explain)

    def _in_halves(
        self, kept: Bools, evictions: Ints, late: Ints, trials: int, budget: Budget, explain: bool
    ) -> Played | None:
        """Long trials are played on two cores. With one, the second half is spared if the first fails."""
        is_long = trials > 1 and len(evictions) + len(self.today.pods) > _MANY_STEPS
        sizes = [trials - trials // 2, trials // 2] if is_long else [trials]
        turn = next(self._turns)
        seeds = self._random.integers(2**62, size=len(sizes)).tolist()
        tasks = [
            partial(self._play, kept, evictions, late, size, seed, turn + half, explain)
            for half, (size, seed) in enumerate(zip(sizes, seeds, strict=True))
        ]
        if free_cores(budget) < len(tasks):
            first = tasks[0](budget)
            return first if first is None or first.failed else tasks[1](budget)
        halves = side_by_side(budget, tasks, lambda played: bool(played and played.failed))
        return next((each for each in halves if each and each.failed), halves[0] if all(halves) else None)

    def _play(
        self, kept: Bools, evictions: Ints, late: Ints, trials: int, seed: int, turn: int, explain: bool, budget: Budget
    ) -> Played | None:
        choices = self._choices
        pending = self._pending
        budget.count(1e-3)
        random = np.random.default_rng([seed, 1])
        offered = np.flatnonzero(~choices.own)
        start = EvictionTrials(self._cluster, trials, seed, absent=offered, competing=self._competing)
        opening: list[Step] = [Join(np.flatnonzero(kept & ~choices.own)), Cordon(np.flatnonzero(choices.own & ~kept))]
        if (played := start.after(opening, budget)) is None:
            return None
        missing = np.zeros((trials, len(pending.pods)), bool)
        if len(pending.pods):
            if (layouts := pending.play(played.state(0), trials, random, budget, late, turn)) is None:
                return None
            played = played.with_landed(pending.pods, layouts.nodes, layouts.devices)
            missing = (layouts.nodes == NOWHERE) & pending.required_with(kept)
            missing |= pending.crowded_out(layouts.nodes != NOWHERE)
            missing[:, late] = False
        disposed_of = choices.on_drained_nodes(choices.disposable, kept)
        steps: list[Step] = [Evict(pod, required=False) for pod in disposed_of.tolist()]
        last: list[Step] = [Admit(random.permutation(pending.pods[late]))] if len(late) else []
        count = _HARDEST_EVICTIONS
        while (steps or len(evictions) or last) and not missing.any() and not played.failed:
            steps += [Evict(pod) for pod in evictions[:count].tolist()]
            evictions = evictions[count:]
            if not len(evictions):
                steps += last
                last = []
            if (played := played.after(steps, budget, None if explain else 0)) is None:
                return None
            steps = []
            count = len(evictions)
            if self._proofs and len(evictions) and not len(late):
                at_risk = self._proofs.at_risk(evictions, self._competing, kept, played.free(), budget)
                evictions = evictions if at_risk else NO_INTS
                count = min(max(at_risk // 3, _HARDEST_EVICTIONS), at_risk)
        has_failed = (played.failed_at != PASSED) | missing.any(axis=1)
        outcome = Outcome(kept, *played.landed(0))
        if not has_failed.any():
            return self._against_ceiling(played, outcome)
        shares = {each.pod: each.trials / trials for each in played.failures}
        failing = missing.any(axis=0)
        shares |= dict(zip(pending.pods[failing].tolist(), missing.mean(axis=0)[failing].tolist(), strict=True))
        stranded = self._stranded(shares, played.state(int(has_failed.argmax())), budget) if explain else []
        return Played(int(has_failed.sum()), outcome, stranded)

    def _against_ceiling(self, played: EvictionTrials, outcome: Outcome) -> Played:
        if self._terms.ceiling == 1:
            return Played(0, outcome)
        is_above = np.count_nonzero(self._choices.utilisation(outcome.kept, played.free()) > self._ceiling, axis=2) > 0
        overfull = self._choices.taint_groups[is_above.any(axis=0)].sum(axis=0) > 0
        return Played(int(is_above.any(axis=1).sum()), outcome, overfull=overfull if overfull.any() else None)

    def is_under_ceiling(self, outcome: Outcome) -> bool:
        is_under = self._choices.utilisation(outcome.kept, self._state_in(outcome).free) <= self._ceiling
        return self._terms.ceiling == 1 or bool(is_under.all())

    def _state_in(self, outcome: Outcome) -> State:
        cluster = self._cluster
        state = cluster.state.copy()
        running = cluster.bindings[outcome.pods]
        state.remove(running[running.node != NOWHERE])
        state.add(Bindings(cluster.replacement[outcome.pods], outcome.places.node, outcome.places.devices))
        return state

    def _stranded(self, shares: dict[int, float], state: State, budget: Budget) -> list[Stranded]:
        """`state` is that at the end of a trial that failed."""
        cluster = self._cluster

        @cache
        def passing(signature: int) -> Bools:
            budget.count(1e-4)
            nodes = self._has_room(signature)
            strictly = nodes.copy()
            for rule in cluster.encoding.rules(signature).changing:
                if not isinstance(rule, Capacity):
                    strictly &= rule.passes(state, signature)
            return strictly if (strictly & ~state.present).any() else nodes

        stranded = []
        for pod, share in shares.items():
            helpful = passing(int(cluster.replacement[pod])).copy()
            if (source := cluster.bindings.node[pod]) != NOWHERE:
                helpful[source] = True
            elif self.are_long and not (helpful & ~state.present).any():
                # All of its own nodes are kept. More for its rivals may keep those off them.
                helpful = self._choices.may_go
            stranded.append(Stranded(pod, share, helpful))
        return stranded

    def _has_room(self, signature: int) -> Bools:
        """(nodes,): those that it may use, and that have the resources for it as they are now."""
        encoding = self._cluster.encoding
        free: Floats = self._choices.free
        fits: Bools = encoding.rules(signature).allowed & (free >= encoding.resources.demand[signature]).all(axis=1)
        return fits

    def through_outages(self, outcome: Outcome, trials: int, budget: Budget) -> Played | None:
        """Whether the cluster then survives up to so many trials of each outage. None if the time ran out."""
        label = self._terms.survive
        if label is None:
            return Played(0, outcome)
        cluster = self._cluster
        seed = int(self._random.integers(2**62))
        outages = Outages(outcome.snapshot(cluster.prepared), self._terms.accepted, budget)
        judged = outages.judge(label, trials, seed, budget)
        failing = [each for each in judged if each.survives is False]
        if not failing:
            return Played(0, outcome) if all(each.survives for each in judged) else None
        worst = max(failing, key=lambda each: len(each.stranded))
        outside = np.ones(len(outcome.kept), bool)
        outside[failure_domains(cluster.encoding.nodes, label)[worst.value]] = False
        pods = [number for number, pod in enumerate(cluster.snapshot.pods) if pod.name in worst.stranded]
        stranded = [Stranded(pod, 1.0, outside & self._has_room(int(cluster.replacement[pod]))) for pod in pods]
        return Played(1, outcome, stranded)
