"""Column generation: grow the master's patterns until its relaxation is tight, then round it to a packing."""

from __future__ import annotations

import os

import numpy as np

from podfit.encoding.arrays import Floats, ranks_within
from podfit.encoding.bindings import Bindings
from podfit.solver.beam import best_patterns
from podfit.solver.budget import Budget
from podfit.solver.incumbent import Incumbent
from podfit.solver.master import Filling, Master, Pooled
from podfit.solver.node_classes import NodeClasses
from podfit.solver.pricing import Patterns, greedy_patterns

DEBUG = os.environ.get("PFDEBUG")
_LANES = 256
_NEW_PER_ROUND = 100
_FIRST_WIDTH, _GREATEST_WIDTH = 500, 200_000
_SMOOTHING = 0.7
_GAIN = 1e-6


class PatternSearch:
    def __init__(self, best: Incumbent, level: int, classes: NodeClasses, known: Patterns | None = None) -> None:
        self.best, self.level, self.classes = best, level, classes
        self.master = Master(best, level, classes)
        self._wanted = np.array([best.problem.wanted[members].sum() for members in classes.signatures])
        self._limit = classes.knapsacks.limit
        self._open = np.ones(len(classes.stock), bool)
        self._centre: Floats | None = None
        self._centre_bound = np.inf
        self._width = _FIRST_WIDTH
        self.master.add(known or self._patterns_of(best.plan))

    @property
    def patterns(self) -> Patterns:
        return Patterns(np.array(self.master.node_class, np.int64), np.array(self.master.contents, np.int64))

    def _patterns_of(self, plan: Bindings) -> Patterns:
        classes, nodes = self.classes, len(self.best.problem.start.free)
        class_of, shape_of = np.zeros(nodes, np.int64), np.zeros(len(self.best.problem.wanted), np.int64)
        for groups, numbers in ((classes.nodes, class_of), (classes.signatures, shape_of)):
            for number, members in enumerate(groups):
                numbers[members] = number
        used, row = np.unique(plan.node, return_inverse=True)
        counts = np.zeros((len(used), len(classes.signatures)), np.int64)
        np.add.at(counts, (row, shape_of[plan.signature]), 1)
        some = self.best.rng.permutation(len(used))[: 4 * _NEW_PER_ROUND]
        return Patterns(class_of[used][some], counts[some])

    def start_from_pooled(self, budget: Budget) -> Pooled | None:
        """Its duals are a far better first guess than those of the first few patterns."""
        if pooled := self.master.pooled(budget):
            self.best.tighten(self.level, pooled.bound)
            self._centre, self._centre_bound = pooled.duals, pooled.bound
        return pooled

    def relax(self, budget: Budget) -> None:
        """Solve the relaxation as far as time allows, tightening the goal's bound on the way."""
        best, relaxation, goal = self.best, self.master.relaxation, self.best.goals[self.level]
        history: list[float] = []
        while relaxation.solve(budget):
            history.append(relaxation.value)
            if DEBUG:
                print(
                    f"{budget.used:.2f} lp {relaxation.value:.2f} est {self._centre_bound:.2f} bound {best.bounds[self.level]} cols {len(self.master.contents)} w {self._width}"
                )
            slack = 1e-6 * max(abs(relaxation.value), 1)
            if relaxation.value + max(slack, 0.0) >= best.bounds[self.level] or best.settled(self.level):
                return
            gap = min(best.bounds[self.level], self._centre_bound) - relaxation.value
            slow = len(history) > 3 and history[-1] - history[-3] < 0.1 * gap
            added = self._price_greedily(budget)
            if not added or slow:
                found, exact = self._price_thoroughly(budget, proving=True)
                if not found + added:
                    if exact or self._width >= _GREATEST_WIDTH:
                        return
                    self._width *= 3

    def _duals(self) -> list[Floats]:
        """The duals swing from round to round. Pricing first at a point nearer the best ones so far is steadier."""
        duals = self.master.relaxation.duals
        return [duals] if self._centre is None else [_SMOOTHING * self._centre + (1 - _SMOOTHING) * duals, duals]

    def _recentre(self, duals: Floats, richest: Floats) -> None:
        estimate = self.master.bound(duals, richest)
        if estimate < self._centre_bound or self._centre_bound < self.master.relaxation.value:
            self._centre, self._centre_bound = duals, estimate

    def _price_greedily(self, budget: Budget) -> int:
        master, classes = self.master, np.flatnonzero(self._open)
        lanes = np.resize(self.best.rng.permutation(classes), max(_LANES, 2 * len(classes)))
        for duals in self._duals() if len(classes) else ():
            value = master.values(duals)
            patterns = greedy_patterns(self.classes.knapsacks, value, self._limit, lanes, self.best.rng, budget)
            richest = duals[master.class_row].copy()
            np.maximum.at(richest, lanes, (patterns.counts * value[lanes]).sum(axis=1))
            self._recentre(duals, richest)
            if added := self._add_gaining(patterns):
                return added
        return 0

    def _price_thoroughly(self, budget: Budget, proving: bool) -> tuple[int, bool]:
        """How many patterns were added, and whether it is certain that no more would gain."""
        master = self.master
        for duals in self._duals():
            enough = duals[master.class_row]
            each = max(_NEW_PER_ROUND // len(enough), 3)
            patterns, richest = best_patterns(
                self.classes.knapsacks, master.values(duals), self._limit, enough, self._width, each, budget
            )
            if proving:
                self.best.tighten(self.level, master.bound(duals, richest))
            if added := self._add_gaining(patterns):
                return added, False
        return 0, bool((richest <= enough * (1 + _GAIN) + 1e-9).all())

    def _add_gaining(self, patterns: Patterns) -> int:
        duals = self.master.relaxation.duals
        price = duals[self.master.class_row][patterns.node_class]
        worth = (patterns.counts * self.master.values(duals)[patterns.node_class]).sum(axis=1)
        order = np.argsort(price / np.maximum(worth, 1e-300))
        order = order[(worth > price * (1 + _GAIN) + 1e-9)[order]]
        order = order[np.argsort(ranks_within(patterns.node_class[order]), kind="stable")][:_NEW_PER_ROUND]
        return self.master.add(Patterns(patterns.node_class[order], patterns.counts[order]))

    def round_with_cpsat(self, budget: Budget) -> Filling | None:
        """CP-SAT chooses among all the patterns so far, and decides every gang."""
        least = np.zeros(len(self.master.contents), np.int64)
        answer = self.master.solve_whole(least, np.arange(len(least)), self.master.region_switches, budget)
        return answer and self.master.fill(*answer)

    def dive(self, budget: Budget) -> Filling | None:
        """Keep the whole part of the relaxation, round a few patterns up, find patterns for what is left, and repeat."""
        master, relaxation, classes = self.master, self.master.relaxation, self.classes
        kept = np.zeros(0, np.int64)
        fixed: dict[int, int] = {}
        values = None
        diving = budget.part(0.9)
        if master.region_switches:
            for switch in master.region_switches:
                fixed[switch] = 1
                relaxation.confine(switch, 1, 1)
            self._centre, self._centre_bound = None, np.inf
            self.relax(diving.part(0.3))
        step_started = diving.used
        while relaxation.solve(diving):
            values = relaxation.values
            if self._decide_a_switch(fixed, diving):
                continue
            amounts = values[master.first_pattern :]
            kept = np.pad(kept, (0, len(amounts) - len(kept)))
            whole = np.maximum(np.floor(amounts + 1e-6).astype(np.int64), kept)
            fraction = amounts - whole
            if DEBUG:
                print(
                    f"{budget.used:.2f} dive {relaxation.value:.2f} kept {whole.sum()} frac {fraction.sum():.1f} cols {len(amounts)}"
                )
            if fraction.max(initial=0) < 1e-6:
                kept = whole
                break
            node_class = np.array(master.node_class)
            if (whole == kept).all() or diving.used - step_started > diving.left / 10:
                # Round up as few as the time that is left allows.
                steps = max(diving.left / max(diving.used - step_started, 1e-3) * 0.7, 1)
                spare = classes.stock - np.bincount(node_class, whole, len(classes.stock)).astype(np.int64)
                short = self._wanted - whole @ np.array(master.contents)
                quota = int(np.ceil(fraction.sum() / steps))
                for pattern in np.argsort(-fraction)[: np.count_nonzero(fraction > 1e-6)].tolist():
                    surplus = (master.contents[pattern] > np.maximum(short, 0)).any()
                    if spare[node_class[pattern]] > 0 and quota and not (surplus and (whole > kept).any()):
                        whole[pattern] += 1
                        spare[node_class[pattern]] -= 1
                        short, quota = short - master.contents[pattern], quota - 1
            step_started = diving.used
            for pattern in np.flatnonzero(whole > kept).tolist():
                relaxation.confine(master.first_pattern + pattern, whole[pattern])
            kept = whole
            self._open = classes.stock > np.bincount(node_class, kept, len(classes.stock))
            short = np.maximum(self._wanted - kept @ np.array(master.contents), 0)
            self._limit = np.minimum(classes.knapsacks.limit, short) * self._open[:, None]
            self._centre, self._centre_bound = None, np.inf
            before = relaxation.value
            for attempt in range(4):
                if (
                    not relaxation.solve(diving, dual=not attempt)
                    or relaxation.value > before - 0.02 * self.master.unit
                ):
                    break
                if not self._price_greedily(diving) + self._price_thoroughly(diving, proving=False)[0]:
                    break
        if values is None:
            return None
        kept = np.pad(kept, (0, len(master.contents) - len(kept)))
        amounts = np.pad(values[master.first_pattern :], (0, len(kept) + master.first_pattern - len(values)))
        answer = master.solve_whole(
            kept, np.flatnonzero(kept + amounts > 1e-6), master.region_switches, budget.overtime(0.1).part(most=0.5)
        )
        return master.fill(*(answer or (np.floor(values + 1e-6).astype(np.int64), kept)))

    def _decide_a_switch(self, fixed: dict[int, int], budget: Budget) -> bool:
        """Round the switch that is nearest to being on, or turn it off if that costs less."""
        relaxation = self.master.relaxation
        switches = np.array([each for each in self.master.model.switches if each not in fixed], np.int64)
        values = relaxation.values[switches]
        undecided = (values > 1e-6) & (values < 1 - 1e-6)
        if not undecided.any():
            return False
        switch, before, outcomes = int(switches[np.argmax(values * undecided)]), relaxation.value, {}
        for side in (1, 0):
            relaxation.confine(switch, side, side)
            outcomes[side] = relaxation.value if relaxation.solve(budget, dual=True) else -np.inf
            if outcomes[side] > before - 0.01 * self.master.unit:
                break
        fixed[switch] = max(outcomes, key=lambda side: outcomes[side])
        relaxation.confine(switch, fixed[switch], fixed[switch])
        return True
