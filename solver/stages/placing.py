"""The stages for pending pods, where no running pod moves."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import takewhile

import numpy as np

from podfit.encoding.bindings import Bindings
from podfit.solver.bounds.contested import carry_bounds_over, contested_parts
from podfit.solver.bounds.pooled import PooledBound, PooledSolution
from podfit.solver.budget import Budget
from podfit.solver.exact import solve_exactly
from podfit.solver.goals import Goal, values_of
from podfit.solver.incumbent import Incumbent
from podfit.solver.layouts import layout_of_plan
from podfit.solver.local.making_way import make_way, undisputed_part
from podfit.solver.local.neighbourhood import NeighbourhoodSearch
from podfit.solver.local.node_exchange import exchange_nodes
from podfit.solver.local.overfill_repair import OverfillRepair
from podfit.solver.local.packing import Packer
from podfit.solver.local.preferred_nodes import move_to_preferred_nodes
from podfit.solver.local.swap_reseating import SwapReseater
from podfit.solver.local.swaps import SwapRules
from podfit.solver.patterns.diving import Dive, round_with_cpsat
from podfit.solver.patterns.generation import PatternSearch
from podfit.solver.patterns.master import PatternAssignment
from podfit.solver.patterns.node_classes import NodeClasses, classify
from podfit.solver.problem import Problem
from podfit.solver.search import Stage, Stages, search
from podfit.solver.verify.ordering import valid_part

TINY = 300
"""Up to this many signatures times nodes, the exact model is tried first."""
SMALL = 3_000
"""Up to this many, it is tried last. Beyond that it finds nothing in time."""
_FIRST_TURN_SECONDS = 0.5
_SWAP_SECONDS_PER_POD = 1e-3
_NEARLY = 0.002
"""Where swaps come this close to the bound, patterns get less of the time."""
_FEW_LEFT_OUT = 0.1
"""While the workloads with pods left out are at most this share of a plan, the rest of it is kept at first."""
_ROUNDS_OF_MAKING_WAY = 3
_SHARE_OF_PARTS = 0.5
_NEARLY_BEST_SCORE = 0.98
"""A large plan with this share of the score that each pod would have by itself is not searched further."""
_NEGLIGIBLE_GAP = 0.002
"""The gap between a tier and its bound, as a share of all admitted so far, below which it may be given up."""
_PATIENCE_SHARE = 0.15
"""Such a search is given up once this share of the time has passed without a gain."""
_LEAST_PATIENCE_SECONDS = 2.0
"""It is never given up after fewer seconds without a gain, and after just so many once another has been."""
_PATIENCE_AFTER_PARTS_SECONDS = 0.5
"""Once the contested parts have been searched alone, the whole has little more to give."""


def solve(problem: Problem, goals: Sequence[Goal], plan: Bindings, budget: Budget, seed: int = 0) -> Incumbent:
    """Improve a valid plan. The result is never worse."""
    best = Incumbent(problem, goals, plan, seed)
    search(PlacingStages(best, budget), budget)
    return best


def bound_only(problem: Problem, goals: Sequence[Goal], plan: Bindings, budget: Budget) -> Incumbent:
    """Give a plan the quick bounds, without changing it."""
    best = Incumbent(problem, goals, plan)
    stages = PlacingStages(best, budget)
    for level in range(len(goals)):
        stages.before_goal(level)
        if not best.settled(level):
            stages.pooled.relax(level, budget)
    return best


class PlacingStages(Stages):
    """`budget` is that of the whole search. With `packing_only`, there are just the first, quick stages.

    With `whole`, the problem is one of the `contested_parts` of that search.
    """

    def __init__(
        self,
        best: Incumbent,
        budget: Budget,
        *,
        with_patterns: bool = True,
        packing_only: bool = False,
        whole: Incumbent | None = None,
    ) -> None:
        super().__init__(best)
        self._budget = budget
        self._with_patterns = with_patterns
        self._packing_only = packing_only
        self._cells = np.count_nonzero(self.problem.wanted) * np.count_nonzero(self.problem.start.present)
        self._relaxed: PooledSolution | None = None
        self._packed = best.plan
        self._swaps_came_close = False
        self._whole = whole
        self._may_search_parts = self.problem.has_many_workloads and with_patterns and not (packing_only or whole)
        self._patterns_tried: set[int] = set()
        """The levels whose pattern stages are over."""
        self._patterns: PatternSearch | None = None
        self._patience = max(_PATIENCE_SHARE * budget.left, _LEAST_PATIENCE_SECONDS)
        self._given_up: set[tuple[int, ...]] = set()
        """For each goal whose search was given up, the values up to its own."""

    @cached_property
    def pooled(self) -> PooledBound:
        return PooledBound(self.best, self._budget)

    @cached_property
    def packer(self) -> Packer:
        return Packer(self.problem, self.best.goals, self.best.seed())

    @cached_property
    def swap_rules(self) -> SwapRules:
        return SwapRules(self.best)

    @cached_property
    def classes(self) -> NodeClasses | None:
        return classify(self.best, np.ones(len(self.problem.start.free), np.int64), self._budget)

    def before_goal(self, level: int) -> None:
        """Bound the goal as if no pod were in another's way."""
        best = self.best
        goal = best.goals[level]
        if goal.per_pod is not None:
            if not best.settled(level):
                best.tighten_unconditionally(level, goal.worth(self.pooled.placeable))
        elif goal.per_placement is not None:
            # Not a bound on every plan, but enough to stop at: each pod that is placed has a best node.
            counts = best.plan.counts(len(self.problem.wanted))
            placed = np.flatnonzero(counts).tolist()
            best.bounds[level] = sum(int(counts[each]) * int(goal.per_placement(each).max()) for each in placed)
        elif goal.per_domain:
            traits = set(self.problem.encoding.signatures.traits_of[best.plan.signature].tolist())
            best.bounds[level] = -sum(not traits.isdisjoint(counter.members) for counter in goal.per_domain)

    def after_goal(self, level: int, budget: Budget) -> None:
        """Give the pods of later goals whatever room is left."""
        if self.best.goals[level].per_pod is not None:
            self.best.offer(self.packer.complete(self.best.plan, budget.overtime()))

    def for_goal(self, level: int, budget: Budget, resumed: bool) -> Iterator[Stage]:
        if self.best.values[: level + 1] in self._given_up:
            return
        values = self.best.values
        last_gain = budget.used
        for stage in self._stages(level, budget, resumed):
            yield stage
            if self.best.values != values:
                values = self.best.values
                last_gain = budget.used
            elif budget.used - last_gain > self._patience and self._little_is_at_stake(level):
                self._given_up.add(values[: level + 1])
                # The plan can no longer be proved the best, whatever the later goals reach.
                self._patience = min(self._patience, _LEAST_PATIENCE_SECONDS)
                return

    def _little_is_at_stake(self, level: int) -> bool:
        """Whether some pods are proved to be left out anyway, and the plan is close to a bound that cannot fall.

        A tier's gap is measured against all that is admitted down to that tier.
        """
        best = self.best
        if best.goals[level].per_pod is None or not best.proves_pods_left_out or self._cells <= SMALL:
            return False
        values = (self._whole or best).values
        admitted = values[level]
        if best.goals[level].priority is not None:
            above = zip(best.goals[:level], values, strict=False)
            admitted += sum(value for goal, value in above if goal.priority is not None)
        is_close = best.bounds[level] - best.values[level] <= _NEGLIGIBLE_GAP * admitted
        if self._whole and level in self._patterns_tried:
            return is_close
        return is_close and self._with_patterns and self.classes is None

    def _stages(self, level: int, budget: Budget, resumed: bool) -> Iterator[Stage]:
        packs = not self.best.goals[level].is_preference
        if packs and not resumed and not self.problem.optional.any():
            yield from self._packing_stages(level, budget)
        if self._packing_only:
            return
        if self.best.goals[level].per_placement is not None and self._cells > SMALL:
            yield Stage("single moves", partial(self._move_to_preferred_nodes, level), budget)
            if self.best.values[level] >= _NEARLY_BEST_SCORE * self.best.bounds[level]:
                return
        if self._cells <= TINY:
            yield Stage("exact model", partial(solve_exactly, self.best, level), budget.part(0.5))
        if packs and not resumed and self._with_patterns and not self.best.settled(level) and self.classes:
            yield from self._pattern_stages(level, self.classes, budget.part(0.4 if self._swaps_came_close else 0.75))
            self._patterns_tried.add(level)
        yield from self._alternating_stages(level, budget, packs)

    def _packing_stages(self, level: int, budget: Budget) -> Iterator[Stage]:
        best = self.best
        self._relaxed = None
        if best.goals[level].per_pod is not None and self._cells > SMALL:
            yield Stage("making way", partial(self._make_way, level), budget.part(0.2))
            if self._may_search_parts:
                yield Stage("the full pools alone", self._search_contested_parts, self._budget.part(_SHARE_OF_PARTS))
        if best.goals[level].per_pod is not None and self._cells > TINY:
            yield Stage("pooled bound", partial(self._relax, level), budget.part(0.4))
        yield Stage("packing", partial(self._pack, level), budget.part(0.6))
        if self._cells <= TINY:
            return
        before = best.values
        most = _SWAP_SECONDS_PER_POD * (len(self.problem.queue) + 200)
        if self._relaxed and not best.settled(level) and self.swap_rules.usable:
            share = 0.7 if self.classes is None else 0.35
            yield Stage("swaps", partial(self._repair_towards, self._relaxed, level), budget.part(share, most))
        while True:
            reached = best.values
            yield Stage("swaps", partial(self._swap, level, most_failures=4), budget.part(0.15, most))
            # Without patterns to turn to, swaps are the best use of the time for as long as they gain.
            if best.values == reached or best.settled(level) or not self._with_patterns or self.classes:
                break
        gap = best.bounds[level] - best.values[level]
        self._swaps_came_close = best.values > before and gap < _NEARLY * abs(best.values[level])

    def _pattern_stages(self, level: int, classes: NodeClasses, budget: Budget) -> Iterator[Stage]:
        yield Stage("pattern bound", partial(self._generate_patterns, level, classes), budget)
        patterns = self._patterns
        assert patterns is not None
        if patterns.promising:
            yield Stage("pattern rounding", partial(self._dive, patterns), budget)
        if patterns.promising:
            yield Stage("pattern master", partial(self._solve_master, patterns), budget)

    def _alternating_stages(self, level: int, budget: Budget, packs: bool) -> Iterator[Stage]:
        """Without end, each for longer every time, and much longer after it has brought something."""
        stages: dict[str, Callable[[Budget], None]] = {}
        if packs:
            stages["swaps"] = partial(self._swap, level)
        stages["pattern rounding"] = partial(self._dive_again, level)
        stages["neighbourhood search"] = partial(self._search_neighbourhoods, level)
        if self._cells <= SMALL:
            stages["exact model"] = partial(solve_exactly, self.best, level)
        seconds = dict.fromkeys(stages, min(_FIRST_TURN_SECONDS, budget.left / len(stages)))
        while True:
            for name, run in stages.items():
                before = self.best.values
                yield Stage(name, run, budget.part(most=seconds[name]))
                seconds[name] *= 3 if self.best.values > before or name == "exact model" else 1.5
            budget.count(_FIRST_TURN_SECONDS / 10)

    def _make_way(self, level: int, budget: Budget) -> None:
        """The pods that are left out go first, and then also those that they pushed out."""
        best = self.best
        placeable = self.pooled.placeable
        plan = best.plan
        goes_first = np.zeros(len(placeable), bool)
        for _ in range(_ROUNDS_OF_MAKING_WAY):
            is_short = (plan.counts(len(placeable)) < placeable) & (self.packer.level <= level)
            goes_first |= is_short
            if not is_short.any() or placeable[goes_first].sum() > _FEW_LEFT_OUT * len(plan) or not budget.left:
                return
            plan = make_way(self.packer, plan, placeable * goes_first, budget)
            best.offer(plan)

    def _search_contested_parts(self, budget: Budget) -> None:
        """For all the goals of admission at once. The whole is then searched only briefly for what is still open."""
        best = self.best
        placeable = self.pooled.placeable
        self._may_search_parts = False
        problems = contested_parts(self.problem, best.plan, placeable)
        goals = list(takewhile(lambda goal: goal.per_pod is not None, best.goals))
        parts: list[Incumbent] = []
        for problem in problems:
            share = budget.part(1 / (len(problems) - len(parts)))
            start = valid_part(problem, best.plan[problem.asked[best.plan.signature] > 0], share.overtime())
            parts.append(type(best)(problem, goals, start, best.seed()))
            search(PlacingStages(parts[-1], share, whole=best), share)
            if not budget.left:
                break
        if not parts:
            return
        asked = np.sum([part.problem.asked for part in parts], axis=0)
        first = Bindings.join(part.plan for part in parts)
        best.offer(make_way(self.packer, best.plan, asked, self._budget.overtime(), first))
        carry_bounds_over(parts, best, placeable)
        self._patience = _PATIENCE_AFTER_PARTS_SECONDS

    def _move_to_preferred_nodes(self, level: int, budget: Budget) -> None:
        best = self.best
        self._offer(move_to_preferred_nodes(self.problem, best.goals[level], best.plan, best.rng, budget), budget)

    def _relax(self, level: int, budget: Budget) -> None:
        self._relaxed = self.pooled.relax(level, budget)

    def _pack(self, level: int, budget: Budget) -> None:
        snug = self.best.goals[level].per_node is not None or bool(self.problem.encoding.devices)
        kept = None
        if self.best.goals[level].per_pod is not None and self._cells > SMALL:
            kept = undisputed_part(self.problem, self.best.plan, self.pooled.placeable, budget)
        self._packed = self.packer.pack(budget, snug, level, self._relaxed, kept)
        self.best.offer(self._packed)

    def _repair_towards(self, relaxed: PooledSolution, level: int, budget: Budget) -> None:
        best = self.best
        start = self._packed
        # The packer's plan has the pods that the relaxation chose, so it is the better start even with a few less.
        if values_of(best.goals[:level], start) < best.values[:level] or len(start) <= 0.9 * len(best.plan):
            start = best.plan
        repair = OverfillRepair(best, self.swap_rules, self.packer, level, start)
        repair.aim_at(relaxed, budget)
        self._offer(repair.pods, self._budget)

    def _swap(self, level: int, budget: Budget, most_failures: int = 12) -> None:
        best = self.best
        if not self.swap_rules.usable or not len(best.plan):
            return
        if (cost := best.goals[level].per_node) is not None:
            exchange_nodes(
                best, level, SwapReseater(best, self.swap_rules, cost, self._offer), 8 * most_failures, budget
            )
        else:
            repair = OverfillRepair(best, self.swap_rules, self.packer, level, best.plan)
            repair.climb(best.bounds[level], most_failures, budget)
            self._offer(repair.pods, budget)

    def _offer(self, pods: Bindings, budget: Budget) -> Bindings:
        """Make a plan of pods on nodes, and keep it if it is better."""
        if values_of(self.best.goals, pods) == self.best.values:
            return self.best.plan
        finishing = budget.overtime()
        plan = self.packer.complete(valid_part(self.problem, pods, finishing), finishing)
        self.best.offer(plan)
        return plan

    def _generate_patterns(self, level: int, classes: NodeClasses, budget: Budget) -> None:
        patterns = PatternSearch(self.best, level, classes)
        patterns.learn(self.best.plan, np.arange(len(self.problem.start.free)))
        if self._patterns:
            patterns.master.add(self._patterns.patterns)
        patterns.start_from_pooled(budget.part(0.2))
        patterns.relax(budget.part(0.5))
        self._patterns = patterns

    def _dive(self, patterns: PatternSearch, budget: Budget) -> None:
        self._adopt(Dive(patterns, budget.part(0.6)).run(), patterns.level, budget.part(0.3))

    def _solve_master(self, patterns: PatternSearch, budget: Budget) -> None:
        self._adopt(round_with_cpsat(patterns, budget.part(0.2)), patterns.level, budget.part(0.3))

    def _dive_again(self, level: int, budget: Budget) -> None:
        patterns = self._patterns
        while patterns and patterns.level == level and patterns.promising and budget.left:
            self._adopt(Dive(patterns, budget, randomised=True).run(), level, budget.part(0.3))

    def _search_neighbourhoods(self, level: int, budget: Budget) -> None:
        NeighbourhoodSearch(self.best, self.best.layout).run(level, budget)

    def _adopt(self, rounded: PatternAssignment | None, level: int, budget: Budget) -> None:
        """Make a plan of it. If rounding left it behind the best, CP-SAT gets a moment to make up the difference."""
        if rounded is None:
            return
        best = self.best
        pods = Bindings.of(rounded.pods.signature, rounded.original[rounded.pods.node])
        if not self.problem.fleet.allows(pods.node):
            return
        plan = self._offer(pods, budget)
        if values_of(best.goals[:level], plan) < best.values[:level]:
            NeighbourhoodSearch(best, layout_of_plan(self.problem, plan)).run(level, budget.part(0.5))
