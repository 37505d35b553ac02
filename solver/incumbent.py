"""What the stages of a search share: the problem, the goals, the best solution so far and the bounds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from podfit.encoding.bindings import Bindings
from podfit.solver.bounds.node_limits import NodeLimits
from podfit.solver.budget import Budget
from podfit.solver.goals import Goal, values_of
from podfit.solver.layouts import layout_of_plan, layout_values
from podfit.solver.problem import Problem
from podfit.solver.solution import Realisation, Solution
from podfit.solver.verify.ordering import in_order, valid_part
from podfit.solver.verify.sequencing import MoveSequencer

_ABOVE_ANY_SCORE = 2**62


class Incumbent:
    """A goal's *level* is its place in `goals`.

    `bounds[level]` holds for every solution that is at least as good as `solution` on each goal before that level.
    It is always a whole number.

    `plan` is a valid plan to start from. Where running pods may move, the start is to do nothing. If every pending pod
    must be placed, offer a layout that does so before searching.
    """

    def __init__(self, problem: Problem, goals: Sequence[Goal], plan: Bindings | None = None, seed: int = 0) -> None:
        self.problem = problem
        self.goals = goals
        self.rng = np.random.default_rng(seed)
        if problem.rearranges:
            self.solution = Solution(Bindings(), layout=problem.initial)
            self.values = layout_values(problem, goals, problem.initial)
        else:
            self.solution = Solution(Bindings() if plan is None else plan)
            self.values = values_of(goals, self.plan)
        self._unconditional = [self._bound_by_counting(goal) for goal in goals]
        """Bounds that hold whatever the values of the other goals are."""
        self.bounds = self._unconditional.copy()

    def _bound_by_counting(self, goal: Goal) -> int:
        if goal.per_pod is not None:
            return goal.worth(self.problem.waiting) if self.problem.now.present.any() else 0
        return 0 if goal.per_placement is None else _ABOVE_ANY_SCORE

    @property
    def plan(self) -> Bindings:
        """The pending pods that the best solution places, in binding order."""
        return self.solution.plan

    @property
    def layout(self) -> Bindings:
        """Where every pod is under the best solution."""
        return layout_of_plan(self.problem, self.plan) if self.solution.layout is None else self.solution.layout

    @property
    def is_feasible(self) -> bool:
        """False while the problem must place every pending pod, and no solution does yet."""
        return not self.problem.must_place_all or len(self.plan) == len(self.problem.queue)

    @cached_property
    def limits(self) -> NodeLimits:
        return NodeLimits(self.problem)

    @cached_property
    def _sequencer(self) -> MoveSequencer:
        return MoveSequencer(self.problem)

    def offer(self, plan: Bindings) -> None:
        """Keep a valid plan that moves no running pod, if it is better."""
        if self.improve_to(values_of(self.goals, plan)):
            self.solution = Solution(plan)

    def offer_layout(self, layout: Bindings, budget: Budget, thorough: bool = False) -> Realisation:
        """Look for an order of steps and bindings that leads to a layout, and keep the solution if it is better.

        With `thorough`, more is done to find an order or to prove that there is none.
        """
        if not self.problem.rearranges:
            return self._offer_pods(layout[self.problem.admitted(layout)], budget, thorough)
        found = self._sequencer.sequence(layout, budget, thorough)
        if (solution := found.solution) is not None:
            assert solution.layout is not None
            values = layout_values(self.problem, self.goals, solution.layout, solution.steps[:, 0])
            if not self.is_feasible:
                self.values = values
                self.solution = solution
            elif self.improve_to(values):
                self.solution = solution
        return found

    def _offer_pods(self, pods: Bindings, budget: Budget, thorough: bool) -> Realisation:
        """Those of the pods that have an order of binding are a plan, even if the others have none."""
        problem = self.problem
        plan = valid_part(problem, pods, budget)
        self.offer(plan)
        if len(plan) == len(pods):
            return Realisation(Solution(plan), conclusive=True)
        if not thorough:
            return Realisation(None, conclusive=False)
        impossible = in_order(problem, pods, problem.start_for(pods), budget).impossible
        # With optional nodes, a group's order also depends on which nodes the other pods bring in.
        blamed = impossible[0] if impossible and not problem.optional.any() else None
        return Realisation(None, conclusive=bool(impossible), blamed=blamed)

    def improve_to(self, values: tuple[int, ...]) -> bool:
        """Take the values of a solution as the best, if they are better. Returns whether they are."""
        if values <= self.values:
            return False
        # A bound further down assumed the old values of the goals above it, so it is void where one of those fell.
        fallen = next((level for level, value in enumerate(values) if value < self.values[level]), len(values))
        self.bounds[fallen + 1 :] = self._unconditional[fallen + 1 :]
        self.values = values
        return True

    def tighten(self, level: int, bound: float, floors: Sequence[int] = ()) -> None:
        """Record a bound. `floors` are the values that it assumed for the goals above, if those may have changed."""
        if bound < math.inf and all(value >= floor for value, floor in zip(self.values, floors, strict=False)):
            step = self.goals[level].step
            self.bounds[level] = min(self.bounds[level], int(bound // step) * step)

    def tighten_unconditionally(self, level: int, bound: int) -> None:
        """Record a bound that assumes nothing of the other goals."""
        self._unconditional[level] = min(self._unconditional[level], bound)
        self.tighten(level, bound)

    def settled(self, level: int) -> bool:
        """Whether the goal meets its bound."""
        return self.values[level] >= self.bounds[level] and self.is_feasible

    @property
    def optimal(self) -> bool:
        return all(map(self.settled, range(len(self.goals))))

    @property
    def proves_pods_left_out(self) -> bool:
        """Whether the bounds show that no solution places every pending pod."""
        return any(
            goal.per_pod is not None and bound < goal.worth(self.problem.asked)
            for goal, bound in zip(self.goals, self.bounds, strict=True)
        )

    def seed(self) -> int:
        """A new seed, for a part of the search that makes its own random choices."""
        return int(self.rng.integers(2**31))
