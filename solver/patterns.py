"""Column generation: grow the master's patterns until its relaxation is tight."""

from __future__ import annotations

import os

import numpy as np

from podfit.encoding.arrays import Floats, ranks_within
from podfit.encoding.bindings import Bindings
from podfit.solver.beam import best_patterns
from podfit.solver.budget import Budget
from podfit.solver.incumbent import Incumbent
from podfit.solver.master import Master, Pooled
from podfit.solver.node_classes import NodeClasses
from podfit.solver.pricing import Patterns, greedy_patterns, that_fit_devices

DEBUG = os.environ.get("PFDEBUG")
_LANES = 256
_NEW_PER_ROUND = 100
_FIRST_WIDTH, _GREATEST_WIDTH = 500, 200_000
_SMOOTHING = 0.7
_GAIN = 1e-6
_CLOSE_ENOUGH = 2e-5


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
        self.value = -np.inf
        """Of the relaxation, when it was last solved with nothing rounded."""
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

    @property
    def promising(self) -> bool:
        """Whether the relaxation is worth enough for rounding it to beat the best plan."""
        return self.beats_best(self.value) and not self.best.settled(self.level)

    def beats_best(self, value: float) -> bool:
        return value > self.best.values[self.level] + self.best.goals[self.level].step * (1 - _GAIN) - 1e-9 * abs(value)

    def relax(self, budget: Budget) -> None:
        """Solve the relaxation as far as time allows, tightening the goal's bound on the way."""
        best, relaxation = self.best, self.master.relaxation
        history: list[float] = []
        while relaxation.solve(budget):
            self.value = relaxation.value
            history.append(self.value)
            if DEBUG:
                print(
                    f"{budget.used:.2f} lp {relaxation.value:.2f} est {self._centre_bound:.2f} bound {best.bounds[self.level]} cols {len(self.master.contents)} w {self._width}"
                )
            if self.value + _CLOSE_ENOUGH * abs(self.value) >= best.bounds[self.level] or best.settled(self.level):
                return
            gap = min(best.bounds[self.level], self._centre_bound) - self.value
            slow = len(history) > 3 and history[-1] - history[-3] < 0.1 * gap
            added = self._price_greedily(budget)
            if not added or slow:
                found, exact = self._price_thoroughly(budget, proving=True)
                if not found + added and (exact or self._width >= _GREATEST_WIDTH or self.classes.knapsacks.devices):
                    return
                self._width = min(int(self._width * (1.05 if found else 2)), _GREATEST_WIDTH)

    def restrict(self, kept: Ints) -> None:
        """Look only for patterns of the pods and nodes that are left after `kept` (patterns,) of each."""
        classes, master = self.classes, self.master
        self._open = classes.stock > np.bincount(master.node_class[: len(kept)], kept, len(classes.stock))
        self._limit = np.minimum(classes.knapsacks.limit, self.left_after(kept)) * self._open[:, None]
        self._centre, self._centre_bound = None, np.inf

    def left_after(self, kept: Ints) -> Ints:
        """(shapes,): the pods that have no slot yet."""
        left = self._wanted.copy()
        for pattern in np.flatnonzero(kept).tolist():
            left -= kept[pattern] * self.master.contents[pattern]
        return np.maximum(left, 0)

    def add_patterns(self, budget: Budget) -> int:
        """One round of pricing, with no claim about the bound."""
        width, self._width = self._width, min(self._width, 4 * _FIRST_WIDTH)
        added = self._price_greedily(budget) + self._price_thoroughly(budget, proving=False)[0]
        self._width = width
        return added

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
            if self.classes.knapsacks.devices:
                patterns = that_fit_devices(self.classes.knapsacks, patterns)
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
