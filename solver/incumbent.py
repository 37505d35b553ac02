"""What the stages of a search share: the problem, the best plan so far and the bounds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from podfit.encoding.bindings import Bindings
from podfit.solver.bounds.node_limits import NodeLimits
from podfit.solver.couplings import Couplings
from podfit.solver.goals import Goal, values_of
from podfit.solver.problem import Problem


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
        """Keep a valid plan if it is better."""
        if self.reach(values_of(self.goals, plan)):
            self.plan = plan

    def reach(self, values: tuple[int, ...]) -> bool:
        """Record the values of a plan, if they are better."""
        if values <= self.values:
            return False
        # A bound further down assumed the old values of the goals above it, so it is void where one of those fell.
        fallen = next((level for level, value in enumerate(values) if value < self.values[level]), len(values))
        for level in range(fallen + 1, len(values)):
            self.bounds[level] = math.inf
        self.values = values
        return True

    def tighten(self, level: int, bound: float, floors: Sequence[int] = ()) -> None:
        """`floors` are the values that the bound assumed for the goals above, if the plan may have changed since."""
        if all(value >= floor for value, floor in zip(self.values, floors, strict=False)):
            self.bounds[level] = min(self.bounds[level], self.goals[level].round_down(bound))

    def settled(self, level: int) -> bool:
        return self.values[level] >= self.bounds[level]

    def seed(self) -> int:
        return int(self.rng.integers(2**31))
