"""The search for nodes to drain: it proposes a choice, and keeps more nodes for the pods that a trial strands."""

from __future__ import annotations

import bisect
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from podfit.encoding.arrays import Bools
from podfit.solver.budget import Budget
from podfit.solver.evidence import AMPLE_TRIALS, TRIALS_FOR_A_YES
from podfit.solver.moves.consolidating.drain_choices import DrainChoices
from podfit.solver.moves.consolidating.drain_limits import DrainLimits, Limit
from podfit.solver.moves.consolidating.drain_orders import Order
from podfit.solver.moves.consolidating.drain_proposals import DrainProposals
from podfit.solver.moves.consolidating.drain_trials import DrainTrials, Played
from podfit.solver.moves.consolidating.outages_after import Outcome

_FIRST_TRIALS = 2 * TRIALS_FOR_A_YES
"""No plan is given that has passed fewer. They also choose it from many, of which one may pass by luck."""
MOST_TRIALS = 1000
_TRIALS_IN_SEARCH = 300
_SECONDS_IN_SEARCH = 0.25
_SECONDS_TO_CONFIRM = 1.0
_FEW_STEPS = 300
"""With up to this many pods to place, a choice that fails is tried in other orders, and many others near it are."""
_SHARES_TO_BEGIN_WITH = (1, 0.9, 0.8, 0.7, 0.55, 0.4)
"""Of the nodes that cautious limits let go. The more room a plan leaves, the more of its evictions are proved."""
_STEPS_OF_A_FIRST_PLAN = 60
_LOOSE_SHARE_OF_NODES = 0.85
"""A plan that drains this part of the nodes that the limits allow leaves so much room that it seldom fails."""
_SECONDS_A_STEP_AND_NODE = 4e-6
"""About what the least number of trials take, until that is measured."""
_CLOSE_TO_WHOLE = 0.9
"""Of the saving that the limits allow."""
_ROUNDS_OF_A_PLAN = 3
"""About how often a large plan is played before one passes."""
_MOST_IDLE_TRIES = 120
"""The search ends once so many choices in a row have been no better, or six for each node that it decides on."""


@dataclass(frozen=True)
class KubePlan:
    """Nodes and pods are indices into the snapshot that has the nodes on offer too."""

    outcome: Outcome
    """That of one trial."""
    order: Order
    trials: int
    """How many it has passed, all played after it was proposed; 0 if it is proved."""


class Best(NamedTuple):
    """What no plan betters."""

    saving: float = math.inf
    moves: int = 0


class DrainSearch:
    """Finds the choice that saves most and then has the fewest moves, among those that pass their trials.

    `cautious` limits are for a cluster in which even the smallest plan has long trials, so that few can be tried.
    """

    def __init__(
        self,
        choices: DrainChoices,
        limits: DrainLimits,
        trials: DrainTrials,
        ideal: Best,
        seed: int,
        cautious: DrainLimits | None = None,
    ) -> None:
        self._cautious = cautious and DrainProposals(choices, cautious, seed)
        self._choices = choices
        self._limits = limits
        self._trials = trials
        self._ideal = ideal
        self._proposals = DrainProposals(choices, limits, seed)
        self._passed: list[KubePlan] = []
        """Each is better than the one before."""
        self._tried: set[bytes] = set()
        self._failed: set[bytes] = set()
        self._seconds_a_step = 0.0
        """What the least number of trials took of the last plan that passed, for each pod that it places."""
        self.seconds_lacking = 0.0
        """If there was no time to try a plan as large as the limits allow, about what that would take."""

    def run(self, hint: Bools, budget: Budget) -> KubePlan | None:
        """The best plan that passes its last trials. `hint` is a choice that some placement of the pods allows."""
        if not self._choices.may_go.any():
            return None
        removals = self._proposals.removals(self._choices.own, budget)
        loose = self._proposals.without(self._choices.own, removals[: int(_LOOSE_SHARE_OF_NODES * len(removals))])
        budget = budget.part(most=max(budget.left - self._trials.seconds_to_complete(loose), budget.left / 2))
        if self._cautious:
            self._begin_cautiously(self._cautious, hint, budget)
        searching = budget.part(0.9)
        self._grow(hint, removals, searching)
        if not self.seconds_lacking:
            self._exchange(searching.part(0.9))
        self._try_each_alone(searching)
        plan = self._confirmed(budget)
        return plan and replace(plan, outcome=self._trials.completed(plan.outcome, plan.order))

    def obstacles(self) -> list[Limit | None] | None:
        """Why each node that is not held cannot go alone: a limit, or None for a failed trial.

        The result is None if that is not known of every node, or if one could be replaced.
        """
        choices = self._choices
        if choices.may_buy.any() and choices.may_go.any():
            return None
        found = []
        for node in np.flatnonzero(choices.may_go).tolist():
            kept = self._without(node)
            found.append(self._limits.broken_by(kept))
            if found[-1] is None and kept.tobytes() not in self._failed:
                return None
        return found

    @property
    def _best(self) -> Bools:
        return self._passed[-1].outcome.kept if self._passed else self._choices.own

    def _merit(self, kept: Bools) -> tuple[float, int]:
        return self._choices.saving(kept), -self._choices.moves(kept)

    def _is_small(self, kept: Bools) -> bool:
        return self._choices.moves(kept) + len(self._trials.today.pods) <= _FEW_STEPS

    def _without(self, node: int) -> Bools:
        kept = self._choices.own.copy()
        kept[node] = False
        return kept

    def _begin_cautiously(self, proposals: DrainProposals, hint: Bools, budget: Budget) -> None:
        """Begin with a choice that there is time to try twice. Each failure adds more nodes than the one before."""
        own = self._choices.own
        removals = proposals.removals(own, budget)
        starts = [proposals.without(own, removals[: round(share * len(removals))]) for share in _SHARES_TO_BEGIN_WITH]
        if (hinted := proposals.within_limits(hint)) is not None and self._merit(hinted) > self._merit(starts[0]):
            starts.insert(0, hinted)
        least = self._trials.likely_seconds(own, budget)
        affordable = (
            each for each in starts if self._trials.likely_seconds(each, budget) <= max(budget.left / 2, 1.1 * least)
        )
        kept: Bools | None = next(affordable, starts[-1])
        excess = 2
        while kept is not None and self._choices.saving(kept) > 0:
            budget.report(f"the kube policy: trials without {np.count_nonzero(self._choices.own & ~kept):,} nodes")
            before = budget.used
            played = self._try(kept, budget, explain=True)
            if played is None or not played.failed:
                return
            is_last_try = budget.left < 3 * (budget.used - before)
            kept = proposals.after_failure(kept, played, excess * (4 if is_last_try else 1))
            excess *= 2

    def _grow(self, hint: Bools, removals: list[int], budget: Budget) -> None:
        """In a large cluster a plan with short trials comes first. It tells how long ones there is time for."""
        choices = self._choices
        proposals = self._proposals
        starts = [proposals.within_limits(hint), proposals.without(choices.own, removals)]
        whole = sorted((each for each in starts if each is not None), key=self._merit, reverse=True)
        is_large = choices.moves(whole[0]) > _FEW_STEPS
        if is_large and budget.left and not self._passed:
            self._mend(self._largest_within(removals, _STEPS_OF_A_FIRST_PLAN + len(self._trials.today.pods)), budget)
            self._seconds_a_step = self._seconds_a_step or _SECONDS_A_STEP_AND_NODE * int(choices.own.sum())
        close_enough = _CLOSE_TO_WHOLE * choices.saving(whole[0])
        for start in whole:
            # A plan that uses all the room may well fail, so it leaves time for a looser one, or for more trials.
            rounds = AMPLE_TRIALS / _FIRST_TRIALS if choices.saving(self._best) > close_enough else 1.5
            self._mend(start, budget, rounds)
        loose = removals[: int(_LOOSE_SHARE_OF_NODES * len(removals))]
        while is_large and budget.left and choices.saving(self._best) <= close_enough:
            best = self._best
            kept = self._largest_within(loose, budget.left / max(1.2 * self._seconds_a_step, 1e-9))
            if choices.saving(kept) > 1.1 * choices.saving(best):
                self._mend(kept, budget)
            if self._best is best:
                break
        if choices.saving(self._best) <= close_enough and budget.left <= 1.5 * self._seconds_for(whole[0]):
            self.seconds_lacking = max(_ROUNDS_OF_A_PLAN * self._seconds_for(whole[0]), budget.used)

    def _largest_within(self, removals: list[int], steps: float) -> Bools:
        """The choice without as many of the first `removals` as keep a trial to so many steps."""

        def without_first(count: int) -> Bools:
            return self._proposals.without(self._choices.own, removals[:count])

        counts = range(1, len(removals) + 1)
        return without_first(bisect.bisect(counts, steps, key=lambda count: self._trials.steps(without_first(count))))

    def _seconds_for(self, kept: Bools) -> float:
        """About what the least number of trials of a choice would take; 0 until that is known."""
        return self._seconds_a_step * self._trials.steps(kept)

    def _exchange(self, budget: Budget) -> None:
        """Try choices near the best one, or near another that saves as much."""
        choices = self._choices
        most_idle = min(_MOST_IDLE_TRIES, 6 * int(np.count_nonzero(choices.may_go | choices.may_buy)))
        current = self._best
        idle = 0.0
        turn = 0
        while idle < most_idle and self._merit(best := self._best) < (self._ideal.saving, -self._ideal.moves):
            if budget.left <= self._seconds_for(best) * AMPLE_TRIALS / _FIRST_TRIALS:
                return
            turn += 1
            saving = choices.saving(best)
            budget.report(f"the kube policy: {np.count_nonzero(choices.own & ~best):,} nodes can go")
            if not self._is_small(best) and turn % 3:
                self._mend(self._proposals.with_fewer(best, budget, noise=0.2), budget)
                idle += 5
            else:
                is_level = saving >= self._ideal.saving or turn % 3 == 0
                kept = self._proposals.near(current, saving + (not is_level), budget)
                idle += 0.2
                if kept is None or kept.tobytes() in self._tried:
                    continue
                if budget.left <= self._seconds_for(kept):
                    return
                if self._merit(kept) > self._merit(best):
                    idle += 1
                    self._try(kept, budget, explain=False)
                elif saving < self._ideal.saving:
                    idle += 1
                    self._tried.add(kept.tobytes())
                    played = self._trials.play(kept, Order.FEWEST_SLOTS, _FIRST_TRIALS, budget, explain=False)
                    current = kept if played and not played.failed else current
            if self._best is not best:
                current = self._best
                idle = 0 if choices.saving(current) > saving else idle / 2

    def _try_each_alone(self, budget: Budget) -> None:
        """While no plan has passed."""
        for node in np.flatnonzero(self._choices.may_go).tolist():
            if self._passed or not budget.left:
                return
            kept = self._without(node)
            if self._proposals.allows(kept) and kept.tobytes() not in self._failed:
                self._try(kept, budget, explain=False)

    def _mend(self, kept: Bools | None, budget: Budget, rounds: float = 1.0) -> None:
        """Try a choice, and go on with more nodes for as long as it fails and would still be better than the best.

        None is tried unless there is time for its trials `rounds` times over.
        """
        while kept is not None and self._merit(kept) > self._merit(self._best):
            if budget.left <= rounds * self._seconds_for(kept):
                return
            played = self._try(kept, budget, explain=True)
            if played is None or not played.failed:
                return
            kept = self._proposals.after_failure(kept, played)

    def _try(self, kept: Bools, budget: Budget, *, explain: bool) -> Played | None:
        """Notes a choice that passes in some order. Otherwise returns the trials that the first order failed."""
        self._tried.add(kept.tobytes())
        orders = list(Order) if self._is_small(kept) else [Order.FEWEST_SLOTS]
        distinct = {self._trials.played_evictions(kept, order).tobytes(): order for order in reversed(orders)}.values()
        first_failure = None
        for order in (each for each in orders if each in distinct):
            before = budget.used
            played = self._played(kept, order, _FIRST_TRIALS, budget, explain and not first_failure)
            if played is not None and not played.failed:
                if steps := self._trials.steps(kept):
                    self._seconds_a_step = (budget.used - before) / steps
                plan = KubePlan(played.outcome, order, 0 if self._trials.is_certain(kept) else _FIRST_TRIALS)
                plan, failure = self._tried_further(plan, _TRIALS_IN_SEARCH, _SECONDS_IN_SEARCH, budget)
                if failure is None:
                    self._passed.append(plan)
                    return played
                played = failure
            if played is None:
                return None
            first_failure = first_failure or played
        self._failed.add(kept.tobytes())
        return first_failure

    def _played(self, kept: Bools, order: Order, trials: int, budget: Budget, explain: bool) -> Played | None:
        """The first trial goes on through the outages that the terms name."""
        trials = 1 if self._trials.is_certain(kept) else trials
        played = self._trials.play(kept, order, trials, budget, explain=explain)
        if played is None or played.failed:
            return played
        return self._trials.through_outages(played.outcome, _FIRST_TRIALS, budget)

    def _tried_further(
        self, plan: KubePlan, most: int, seconds: float, budget: Budget
    ) -> tuple[KubePlan, Played | None]:
        """The plan with up to `most` more trials, as far as they are likely to end in the time; and any that failed."""
        kept = plan.outcome.kept
        enough = budget.part(most=seconds)
        seconds_a_trial = max(self._seconds_for(kept) / _FIRST_TRIALS, 1e-9)
        most += plan.trials
        while plan.trials:
            size = int(min(most - plan.trials, self._trials.best_batch, 0.9 * enough.left / seconds_a_trial))
            if size < _FIRST_TRIALS // 2:
                break
            before = budget.used
            played = self._played(kept, plan.order, size, budget, explain=True)
            if played is None or played.failed:
                return plan, played
            seconds_a_trial = max((budget.used - before) / size, 1e-9)
            plan = replace(plan, trials=plan.trials + size)
        return plan, None

    def _confirmed(self, budget: Budget) -> KubePlan | None:
        """Of many choices, one that rarely fails may pass by luck. So the best has more trials, as time allows."""
        while self._passed:
            budget.report("the kube policy: the last trials")
            first = self._passed[-1]
            lacking = max(AMPLE_TRIALS - first.trials, 0) / _FIRST_TRIALS
            seconds = _SECONDS_TO_CONFIRM + lacking * self._seconds_for(first.outcome.kept)
            plan = first
            failure = self._trials.through_outages(first.outcome, AMPLE_TRIALS, budget)
            if failure is None or not failure.failed:
                plan, failure = self._tried_further(first, MOST_TRIALS, seconds, budget)
            if failure is None:
                later = plan.trials - first.trials
                return replace(plan, trials=later) if later >= AMPLE_TRIALS else plan
            self._passed.pop()
            self._failed.add(first.outcome.kept.tobytes())
            self._mend(self._proposals.after_failure(first.outcome.kept, failure), budget)
        return None
