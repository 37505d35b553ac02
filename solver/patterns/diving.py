"""Round the pattern relaxation to a packing."""

from __future__ import annotations

import numpy as np

from podfit.encoding.arrays import NO_INTS, Floats, Ints
from podfit.solver.budget import Budget
from podfit.solver.patterns.generation import PatternSearch
from podfit.solver.patterns.master import PatternAssignment

_WHOLE = 1e-6
_PRICING_ROUNDS = 4
_FINISHING_SECONDS = 0.5


def round_with_cpsat(search: PatternSearch, budget: Budget) -> PatternAssignment | None:
    """CP-SAT chooses among all the patterns so far, and decides every gang."""
    master = search.master
    least = np.zeros(len(master.contents), np.int64)
    answer = master.solve_whole(least, np.arange(len(least)), master.region_switches, budget)
    return answer and master.fill(*answer)


class Dive:
    """Keep the whole part of the relaxation, round a little up, find patterns for what is left, and repeat.

    A `randomised` dive rounds partly by chance, and gives up once it cannot beat the best plan.
    """

    def __init__(self, search: PatternSearch, budget: Budget, randomised: bool = False) -> None:
        self._search = search
        self._master = search.master
        self._relaxation = search.master.relaxation
        self._whole_budget = budget
        self._budget = budget.part(0.9)
        self._randomised = randomised
        self._kept: Ints = NO_INTS
        self._decided: list[int] = []
        self._values: Floats | None = None

    def run(self) -> PatternAssignment | None:
        master = self._master
        relaxation = self._relaxation
        filling = self._finish() if self._descend() else None
        for switch in self._decided:
            relaxation.confine(switch, 0, 1)
        for pattern in np.flatnonzero(self._kept).tolist():
            relaxation.confine(master.first_pattern + pattern, 0)
        self._search.restrict(NO_INTS)
        return filling

    def _descend(self) -> bool:
        """Whether there is something to finish."""
        budget = self._budget
        relaxation = self._relaxation
        if self._master.region_switches:
            # Pods that nothing ties to a region would bring every region into being anyway.
            for switch in self._master.region_switches:
                self._decide(switch, 1)
            self._recover(self._search.value, 10 * _PRICING_ROUNDS, budget.part(0.3))
        step_started = budget.used
        while relaxation.solve(budget):
            self._values = relaxation.values
            value = relaxation.value
            if self._randomised and not self._search.beats_best(value):
                return False
            if not self._round_a_switch():
                steps_left = 0.7 * budget.left / max(budget.used - step_started, 1e-3)
                step_started = budget.used
                if not self._round_patterns(steps_left):
                    break
            self._recover(value, _PRICING_ROUNDS, budget)
        return self._values is not None

    def _recover(self, value: float, rounds: int, budget: Budget) -> None:
        """Find patterns until the relaxation is about back at `value`."""
        for attempt in range(rounds):
            if not self._relaxation.solve(budget, dual=not attempt):
                return
            if self._relaxation.value > value - 0.02 * self._master.unit or not self._search.add_patterns(budget):
                return

    def _decide(self, switch: int, side: int) -> None:
        self._decided.append(switch)
        self._relaxation.confine(switch, side, side)

    def _appeal(self, fractions: Floats) -> Floats:
        noise = self._search.best.rng.random(len(fractions)) if self._randomised else 1
        return fractions * noise

    def _round_a_switch(self) -> bool:
        """Turn on the switch that is nearest to being on, or turn it off if that costs less."""
        relaxation = self._relaxation
        switches = np.array(self._master.model.switches, np.int64)
        values = relaxation.values[switches]
        undecided = (values > _WHOLE) & (values < 1 - _WHOLE)
        if not undecided.any():
            return False
        switch = int(switches[self._appeal(values * undecided).argmax()])
        before = relaxation.value
        outcomes = {}
        for side in (1, 0):
            relaxation.confine(switch, side, side)
            outcomes[side] = relaxation.value if relaxation.solve(self._budget, dual=True) else -np.inf
            if outcomes[side] > before - 0.01 * self._master.unit:
                break
        self._decide(switch, max(outcomes, key=lambda side: outcomes[side]))
        return True

    def _round_patterns(self, steps_left: float) -> bool:
        """Round up as few as the time allows. Returns whether any fraction was left."""
        master = self._master
        search = self._search
        amounts = self._relaxation.values[master.first_pattern :]
        kept = np.pad(self._kept, (0, len(amounts) - len(self._kept)))
        whole = np.maximum(np.floor(amounts + _WHOLE).astype(np.int64), kept)
        fractions = np.where(amounts - whole > _WHOLE, amounts - whole, 0)
        if (whole == kept).all() or steps_left < fractions.sum():
            spare = search.classes.stock - master.nodes_taken(whole)
            left = search.left_after(whole)
            quota = np.ceil(fractions.sum() / max(steps_left, 1))
            for pattern in np.argsort(-self._appeal(fractions))[: np.count_nonzero(fractions)].tolist():
                wasteful = (master.contents[pattern] > left).any() and (whole > kept).any()
                if quota and spare[master.node_class[pattern]] > 0 and not wasteful:
                    whole[pattern] += 1
                    spare[master.node_class[pattern]] -= 1
                    left = np.maximum(left - master.contents[pattern], 0)
                    quota = quota - 1
        for pattern in np.flatnonzero(whole > kept).tolist():
            self._relaxation.confine(master.first_pattern + pattern, whole[pattern])
        self._kept = whole
        search.restrict(whole)
        return bool(fractions.any() and (whole > kept).any())

    def _finish(self) -> PatternAssignment:
        """CP-SAT settles the fractions that are left, and which pods take the slots."""
        master = self._master
        values = self._values
        assert values is not None
        kept = np.pad(self._kept, (0, len(master.contents) - len(self._kept)))
        amounts = np.pad(values[master.first_pattern :], (0, len(kept) + master.first_pattern - len(values)))
        finishing = self._whole_budget.overtime(0.1).part(most=_FINISHING_SECONDS)
        answer = master.solve_whole(kept, np.flatnonzero(kept + amounts > _WHOLE), master.region_switches, finishing)
        return master.fill(*(answer or (np.floor(values + _WHOLE).astype(np.int64), kept)))
