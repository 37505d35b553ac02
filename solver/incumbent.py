"""What the stages of a search share: the problem, the best plan so far and the bounds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from podfit.encoding.bindings import Bindings
from podfit.encoding.problem import Problem
from podfit.solver.couplings import Couplings
from podfit.solver.goals import Goal, values_of
from podfit.solver.limits import NodeLimits


class Incumbent:
    """`bounds[i]` holds for every plan that is at least as good as `plan` on each goal before the i-th."""

    def __init__(self, problem: Problem, goals: Sequence[Goal], plan: Bindings, seed: int = 0) -> None:
        self.problem, self.goals = problem, goals
        self.plan, self.values = plan, values_of(goals, plan)
        self.bounds: list[float] = [math.inf] * len(goals)
        self.rng = np.random.default_rng(seed)

    @cached_property
    def couplings(self) -> Couplings:
        return Couplings(self.problem.encoding, self.problem.wanted)

    @cached_property
    def limits(self) -> NodeLimits:
        return NodeLimits(self.problem, self.couplings)

    def offer(self, plan: Bindings) -> None:
        """Keep a valid plan if it is better. Later bounds stay true, since the earlier goals that rose ask more."""
        values = values_of(self.goals, plan)
        if values > self.values:
            risen = next(level for level, value in enumerate(values) if value != self.values[level])
            # A bound further down assumed the old values of the goals between, which the new plan need not reach.
            fallen = next((at for at in range(risen, len(values)) if values[at] < self.values[at]), len(values))
            for level in range(fallen + 1, len(values)):
                self.bounds[level] = math.inf
            self.plan, self.values = plan, values

    def tighten(self, level: int, bound: float) -> None:
        self.bounds[level] = min(self.bounds[level], self.goals[level].round_down(bound))

    def settled(self, level: int) -> bool:
        return self.values[level] >= self.bounds[level]

    def seed(self) -> int:
        return int(self.rng.integers(2**31))
