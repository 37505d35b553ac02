"""The stages of the optimizer, in the order in which they are tried. Each goal stops at the first that settles it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

import numpy as np

from podfit.encoding.bindings import Bindings
from podfit.solver.bounds.pooled import Pools
from podfit.solver.budget import Budget
from podfit.solver.exact import solve_exactly
from podfit.solver.goals import Goal, values_of
from podfit.solver.incumbent import Incumbent
from podfit.solver.local.neighbourhood import NeighbourhoodSearch
from podfit.solver.local.overfill_repair import OverfillRepair
from podfit.solver.local.packing import Packer
from podfit.solver.local.shrink import shrink
from podfit.solver.local.swaps import SwapRules
from podfit.solver.patterns.diving import Dive, round_with_cpsat
from podfit.solver.patterns.generation import PatternSearch
from podfit.solver.patterns.master import PatternAssignment
from podfit.solver.patterns.node_classes import NodeClasses, classify
from podfit.solver.problem import Problem
from podfit.solver.verify.ordering import valid_part

_FIRST_TURN_SECONDS = 0.5
_SWAP_SECONDS_PER_POD = 1e-3
_NEARLY = 0.002
"""Where swaps come this close to the bound, patterns get less of the time."""
TINY, SMALL = 300, 3_000
"""Signatures times nodes: up to the first, the exact model is tried first; up to the second, last."""


def solve(problem: Problem, goals: Sequence[Goal], plan: Bindings, budget: Budget, seed: int = 0) -> Incumbent:
    """Improve a valid plan. The result is never worse."""
    best = Incumbent(problem, goals, plan, seed)
    Stages(best, budget).run()
    return best


def bound_only(problem: Problem, goals: Sequence[Goal], plan: Bindings, budget: Budget) -> Incumbent:
    """Give a plan the quick bounds, without changing it."""
    best = Incumbent(problem, goals, plan)
    stages = Stages(best, budget)
    for level in range(len(goals)):
        stages.bound_by_counting(level)
        if not best.settled(level):
            stages.pools.relax(level, budget)
    return best


class Stages:
    def __init__(
        self, best: Incumbent, budget: Budget, *, with_patterns: bool = True, packing_only: bool = False
    ) -> None:
        self.best, self.problem, self.budget, self.with_patterns = best, best.problem, budget, with_patterns
        self._packing_only, self._swaps_worked = packing_only, False
        self.cells = np.count_nonzero(self.problem.wanted) * np.count_nonzero(self.problem.start.present)
        self._pattern_search: PatternSearch | None = None

    @cached_property
    def pools(self) -> Pools:
        return Pools(self.best, self.budget)

    @cached_property
    def packer(self) -> Packer:
        return Packer(self.problem, self.best.goals, self.best.seed())

    @cached_property
    def swap_rules(self) -> SwapRules:
        return SwapRules(self.best)

    @cached_property
    def classes(self) -> NodeClasses | None:
        return classify(self.best, np.ones(len(self.problem.start.free), np.int64), self.budget)

    def run(self) -> None:
        """Goals further down may need no time at all, so what they leave over goes to those that are still open."""
        best, goals = self.best, self.best.goals
        self._take_goals_in_turn()
        while not self._packing_only and self.budget.left > _FIRST_TURN_SECONDS:
            if all(best.settled(level) or goal.patience < math.inf for level, goal in enumerate(goals)):
                break
            self._take_goals_in_turn(again=True)
        for level in range(len(goals)):
            self.bound_by_counting(level)

    def _take_goals_in_turn(self, again: bool = False) -> None:
        best, goals, before = self.best, self.best.goals, self.best.plan
        for level, goal in enumerate(goals):
            self.bound_by_counting(level)
            if best.settled(level) or (again and best.plan is before and goal.patience < math.inf):
                continue
            rivals = [each for each in range(level + 1, len(goals)) if not (again and best.settled(each))]
            share = 0.6 if any(goals[each].patience == math.inf for each in rivals) else 0.9 if rivals else 1
            budget, plan = self.budget.part(share, goal.patience), best.plan
            for stage in self._stages(level, budget, again and best.plan is before):
                if best.settled(level) or not budget.left:
                    break
                budget.report(f"{goal.name}: {abs(best.values[level]):,}, bound {abs(best.bounds[level]):,}; {stage}")
            if best.plan is not plan and goal.per_pod is not None:
                best.offer(self.packer.complete(best.plan, self.budget.overtime()))

    def bound_by_counting(self, level: int) -> None:
        """As if no pod were in another's way."""
        best, goal = self.best, self.best.goals[level]
        if goal.per_pod is not None:
            best.tighten(level, goal.worth(self.problem.wanted) if self.cells else 0)
            if not best.settled(level):
                best.tighten(level, goal.worth(self.pools.placeable))
        elif goal.per_placement is not None:
            # Not a bound on every plan, but enough to stop at: each pod that is placed has a best node.
            counts = best.plan.counts(len(self.problem.wanted))
            best.bounds[level] = sum(
                int(counts[each]) * int(goal.per_placement(each).max()) for each in np.flatnonzero(counts).tolist()
            )
        elif goal.per_domain:
            traits = set(self.problem.encoding.signatures.traits_of[best.plan.signature].tolist())
            best.bounds[level] = -sum(not traits.isdisjoint(counter.members) for counter in goal.per_domain)
        else:
            best.tighten(level, 0)

    def _stages(self, level: int, budget: Budget, resumed: bool) -> Iterator[str]:
        """Yields the name of each stage before running it, so that the caller can stop there."""
        best, goal = self.best, self.best.goals[level]
        packs = goal.per_placement is None and not goal.per_domain
        if packs and not resumed and not self.problem.optional.any():
            yield from self._packing_stages(level, budget)
        if self._packing_only:
            return
        if self.cells <= TINY:
            yield "exact model"
            solve_exactly(best, level, budget.part(0.5))
        if packs and not resumed and self.with_patterns and self.classes:
            yield from self._pattern_stages(level, self.classes, budget.part(0.4 if self._swaps_worked else 0.75))
        turns: dict[str, Callable[[int, Budget], None]] = {"swaps": self._swap} if packs else {}
        turns |= {"pattern rounding": self._dive_again, "neighbourhood search": self._search_neighbourhoods}
        if self.cells <= SMALL:
            turns["exact model"] = partial(solve_exactly, best)
        seconds = dict.fromkeys(turns, min(_FIRST_TURN_SECONDS, budget.left / len(turns)))
        while True:
            for stage, take_turn in turns.items():
                yield stage
                before = best.values
                take_turn(level, budget.part(most=seconds[stage]))
                seconds[stage] *= 3 if best.values > before or stage == "exact model" else 1.5
            budget.count(_FIRST_TURN_SECONDS / 10)

    def _packing_stages(self, level: int, budget: Budget) -> Iterator[str]:
        best, goal, shares = self.best, self.best.goals[level], None
        if goal.per_pod is not None and self.cells > TINY:
            yield "pooled bound"
            shares = self.pools.relax(level, budget.part(0.4))
        yield "packing"
        plan = self.packer.pack(
            budget.part(0.6), goal.per_node is not None or bool(self.problem.encoding.devices), level, shares
        )
        best.offer(plan)
        if self.cells <= TINY:
            return
        yield "swaps"
        before, most = best.values, _SWAP_SECONDS_PER_POD * (len(self.problem.queue) + 200)
        if shares and self.swap_rules.usable:
            # The packer's plan has the pods that the relaxation chose, so it is the better start even if it has fewer.
            whole = values_of(best.goals[:level], plan) >= best.values[:level] and len(plan) > 0.9 * len(best.plan)
            repair = OverfillRepair(best, self.swap_rules, self.packer, level, plan if whole else best.plan)
            repair.aim_at(shares, budget.part(0.7 if self.classes is None else 0.35, most))
            self._offer(repair.pods, budget)
        if not best.settled(level):
            self._swap(level, budget.part(0.15, most), failures=4)
        gap = best.bounds[level] - best.values[level]
        self._swaps_worked = best.values > before and gap < _NEARLY * abs(best.values[level])

    def _swap(self, level: int, budget: Budget, failures: int = 12) -> None:
        best = self.best
        if not self.swap_rules.usable or not len(best.plan):
            return
        if (cost := best.goals[level].per_node) is not None:
            self._offer(
                shrink(best, self.swap_rules, cost, best.bounds[level] - best.values[level], 8 * failures, budget),
                budget,
            )
        else:
            repair = OverfillRepair(best, self.swap_rules, self.packer, level, best.plan)
            repair.climb(best.bounds[level], failures, budget)
            self._offer(repair.pods, budget)

    def _offer(self, pods: Bindings, budget: Budget) -> Bindings:
        """Make a plan of an assignment, and keep it if it is better."""
        finishing, goals = budget.overtime(), self.best.goals
        if values_of(goals, pods) == self.best.values:
            return self.best.plan
        plan = self.packer.complete(valid_part(self.problem, self.best.couplings, pods, finishing), finishing)
        self.best.offer(plan)
        return plan

    def _pattern_stages(self, level: int, classes: NodeClasses, budget: Budget) -> Iterator[str]:
        yield "pattern bound"
        search = PatternSearch(self.best, level, classes)
        search.learn(self.best.plan, np.arange(len(self.problem.start.free)))
        if self._pattern_search:
            search.master.add(self._pattern_search.patterns)
        search.start_from_pooled(budget.part(0.2))
        search.relax(budget.part(0.5))
        self._pattern_search = search
        if search.promising:
            yield "pattern rounding"
            self._adopt(Dive(search, budget.part(0.6)).run(), level, budget.part(0.3))
        if search.promising:
            yield "pattern master"
            self._adopt(round_with_cpsat(search, budget.part(0.2)), level, budget.part(0.3))

    def _dive_again(self, level: int, budget: Budget) -> None:
        search = self._pattern_search
        while search and search.level == level and search.promising and budget.left:
            self._adopt(Dive(search, budget, chancy=True).run(), level, budget.part(0.3))

    def _search_neighbourhoods(self, level: int, budget: Budget) -> None:
        NeighbourhoodSearch(self.best, self.best.plan).run(level, budget)

    def _adopt(self, filling: PatternAssignment | None, level: int, budget: Budget) -> None:
        """Make a plan of it. If rounding left it behind the best, CP-SAT gets a moment to make up the difference."""
        if filling is None:
            return
        best, pods = self.best, Bindings.of(filling.pods.signature, filling.original[filling.pods.node])
        if not self.problem.within_caps(pods.node):
            return
        plan = self._offer(pods, budget)
        if values_of(best.goals[:level], plan) < best.values[:level]:
            NeighbourhoodSearch(best, plan).run(level, budget.part(0.5))
