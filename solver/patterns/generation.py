"""Column generation: grow the master's patterns until its relaxation is tight."""

from __future__ import annotations

import numpy as np

from podfit.encoding.arrays import Bools, Floats, Ints, group_rows, ranks_within
from podfit.encoding.bindings import Bindings
from podfit.solver.budget import Budget
from podfit.solver.incumbent import Incumbent
from podfit.solver.patterns.certify import best_patterns
from podfit.solver.patterns.master import Master, PooledRelaxation
from podfit.solver.patterns.node_classes import NodeClasses
from podfit.solver.patterns.pricing import Patterns, greedy_patterns, that_fit_devices, thinned

_EMPTY_STARTS = 256
_VARIED_STARTS = 600
_NEW_PER_ROUND = 100
_GREEDY_TRIES = 3
_STALL = 12
_FEW_CLASSES = 4
_FIRST_PROOF_SECONDS = 0.3
_SMOOTHING = 0.4
_GAIN = 1e-6
_PROOF_TOLERANCE = 1e-4
"""The part of a cost bound that is given up so that proofs end sooner."""


class PatternSearch:
    """Finds patterns for one goal: those that are worth more, at the master's duals, than their node's price."""

    def __init__(self, best: Incumbent, level: int, classes: NodeClasses) -> None:
        self.best = best
        self.level = level
        self.classes = classes
        self.master = Master(best, level, classes)
        self._wanted = np.array([best.problem.wanted[members].sum() for members in classes.signatures])
        self._limit = classes.knapsacks.limit
        self._open = np.ones(len(classes.stock), bool)
        self._gained_last = ~self._open
        self._centre: Floats | None = None
        self._centre_bound = np.inf
        self.value = -np.inf
        """Of the relaxation, when it was last solved with nothing rounded."""

    @property
    def patterns(self) -> Patterns:
        return Patterns(np.array(self.master.node_class, np.int64), np.array(self.master.contents, np.int64))

    def learn(self, plan: Bindings, original: Ints) -> None:
        """Add the patterns of a plan. `original` is (its nodes,): the node of this problem that each is a copy of."""
        classes = self.classes
        nodes = len(self.best.problem.start.free)
        class_of = np.zeros(nodes, np.int64)
        shape_of = np.zeros(len(self.best.problem.wanted), np.int64)
        for groups, numbers in ((classes.nodes, class_of), (classes.signatures, shape_of)):
            for number, members in enumerate(groups):
                numbers[members] = number
        used, row = np.unique(plan.node, return_inverse=True)
        counts = np.zeros((len(used), len(classes.signatures)), np.int64)
        np.add.at(counts, (row, shape_of[plan.signature]), 1)
        some = self.best.rng.permutation(group_rows(class_of[original[used]], counts)[0])[: 4 * _NEW_PER_ROUND]
        self.master.add(Patterns(class_of[original[used]][some], counts[some]))

    def start_from_pooled(self, budget: Budget) -> PooledRelaxation | None:
        """Its duals are a far better first guess than those of the first few patterns."""
        if pooled := self.master.pooled(budget):
            self.best.tighten(self.level, pooled.bound, self.master.floors)
            self._centre = pooled.duals
            self._centre_bound = pooled.bound
        return pooled

    @property
    def promising(self) -> bool:
        """Whether the relaxation is worth enough for rounding it to beat the best plan."""
        return self.beats_best(self.value) and not self.best.settled(self.level)

    def beats_best(self, value: float) -> bool:
        return value > self.best.values[self.level] + self.best.goals[self.level].step * (1 - _GAIN) - 1e-9 * abs(value)

    def relax(self, budget: Budget) -> None:
        """Solve the relaxation as far as time allows, tightening the goal's bound on the way.

        The greedy finds most patterns. When it stalls, or the time is nearly up, CP-SAT finds more or proves the bound.
        """
        best = self.best
        relaxation = self.master.relaxation
        history: list[float] = []
        greedy_time = budget.part(0.7)
        seconds_each = _FIRST_PROOF_SECONDS
        while relaxation.solve(budget):
            self.value = relaxation.value
            history.append(self.value)
            gap = best.bounds[self.level] - self.value
            tolerance = 2 * _PROOF_TOLERANCE * abs(self.value) if self.master.cost.any() else 0
            if gap <= tolerance + _GAIN or best.settled(self.level):
                return
            stalled = len(history) > _STALL and history[-1] - history[-_STALL] < 0.01 * gap
            if greedy_time.left and not stalled and any(self._price_greedily(budget) for _ in range(_GREEDY_TRIES)):
                continue
            # The classes that gained last time are the likeliest to gain again, and asking only them is far quicker.
            if (
                greedy_time.left
                and self._gained_last.any()
                and self._price_exactly(seconds_each, budget, self._gained_last)[0]
            ):
                history = history[-_STALL // 2 :]
                continue
            added, proved = self._price_exactly(seconds_each, budget)
            if not added and (proved or self.classes.knapsacks.devices):
                return
            history = []
            greedy_time = budget.part(0.7)
            seconds_each = seconds_each * (1.2 if added else 3)

    def restrict(self, kept: Ints) -> None:
        """Look only for patterns of the pods and nodes that are left after `kept` (patterns,) of each."""
        classes = self.classes
        master = self.master
        self._open = classes.stock > master.nodes_taken(kept)
        self._limit = np.minimum(classes.knapsacks.limit, self.left_after(kept)) * self._open[:, None]
        self._centre = None
        self._centre_bound = np.inf

    def left_after(self, kept: Ints) -> Ints:
        """(shapes,): the pods that have no slot yet."""
        left: Ints = self._wanted.copy()
        for pattern in np.flatnonzero(kept).tolist():
            left -= kept[pattern] * self.master.contents[pattern]
        return left.clip(min=0)

    def add_patterns(self, budget: Budget) -> int:
        """One round of pricing, with no claim about the bound."""
        added = self._price_greedily(budget) or self._price_greedily(budget)
        if added or np.count_nonzero(self._open) > _FEW_CLASSES or self.classes.knapsacks.devices:
            return added
        return self._price_exactly(_FIRST_PROOF_SECONDS, budget, self._open)[0]

    def _duals(self) -> list[Floats]:
        """The duals swing from round to round. Pricing first at a point nearer the best ones so far is steadier."""
        duals = self.master.relaxation.duals
        return [duals] if self._centre is None else [_SMOOTHING * self._centre + (1 - _SMOOTHING) * duals, duals]

    def _recentre(self, duals: Floats, most_worth: Floats) -> None:
        estimate = self.master.bound(duals, most_worth)
        if estimate < self._centre_bound or self._centre_bound < self.master.relaxation.value:
            self._centre = duals
            self._centre_bound = estimate

    def _price_greedily(self, budget: Budget) -> int:
        master = self.master
        rng = self.best.rng
        for duals in self._duals() if self._open.any() else ():
            value = master.values(duals)
            patterns = greedy_patterns(self.classes.knapsacks, value, self._limit, self._starts(), rng, budget)
            most_worth = master.prices(duals)
            np.maximum.at(most_worth, patterns.node_class, (patterns.counts * value[patterns.node_class]).sum(axis=1))
            self._recentre(duals, most_worth)
            if added := self._add_gaining(patterns):
                return added
        return 0

    def _starts(self) -> Patterns:
        """Empty nodes of every class, and patterns that the relaxation uses, less a few pods.

        Those are worth exactly their price, so any improvement of one gains.
        """
        master = self.master
        rng = self.best.rng
        classes = np.flatnonzero(self._open)
        used = np.flatnonzero(master.relaxation.values[master.first_pattern :] > _GAIN).tolist()
        used = [each for each in used if self._open[master.node_class[each]]]
        varied = 0 if self.classes.knapsacks.devices or not used else _VARIED_STARTS
        empty = np.resize(rng.permutation(classes), max(_EMPTY_STARTS // (4 if varied else 1), len(classes)))
        chosen = np.resize(rng.permutation(used), varied).astype(np.int64)
        owners = np.array(master.node_class, np.int64)[chosen]
        counts = np.zeros((varied + len(empty), self._limit.shape[1]), np.int64)
        if varied:
            contents = np.minimum([master.contents[each] for each in chosen.tolist()], self._limit[owners])
            counts[:varied] = thinned(Patterns(owners, contents), rng).counts
        return Patterns(np.append(owners, empty), counts)

    def _price_exactly(self, seconds_each: float, budget: Budget, among: Bools | None = None) -> tuple[int, bool]:
        """How many patterns were added, and whether it is certain that no more would gain much.

        Only with every class, and nothing restricted, does that say anything about the bound.
        """
        master = self.master
        knapsacks = self.classes.knapsacks
        duals = self.master.relaxation.duals
        tolerance = _PROOF_TOLERANCE if master.cost.any() else 0
        enough = master.prices(duals) * (1 + tolerance + _GAIN)
        limit = knapsacks.limit if among is None else self._limit * among[:, None]
        patterns, most_worth = best_patterns(knapsacks, master.values(duals), limit, enough, seconds_each, budget)
        if among is None:
            self.best.tighten(self.level, master.bound(duals, most_worth), master.floors)
            self._gained_last[:] = False
            self._gained_last[patterns.node_class] = True
        added = self._add_gaining(that_fit_devices(knapsacks, patterns) if knapsacks.devices else patterns)
        return added, bool((most_worth <= enough * (1 + 1e-4) + 1e-9).all())

    def _add_gaining(self, patterns: Patterns) -> int:
        duals = self.master.relaxation.duals
        price = self.master.prices(duals)[patterns.node_class]
        worth = (patterns.counts * self.master.values(duals)[patterns.node_class]).sum(axis=1)
        order = np.argsort(price / np.maximum(worth, 1e-100))
        order = order[(worth > price * (1 + _GAIN) + 1e-9)[order]]
        if len(order):
            order = order[np.sort(group_rows(patterns.node_class[order], patterns.counts[order])[0])]
        # The best patterns tend to differ little. One for each leading shape helps the relaxation more.
        leading = (
            patterns.counts[order]
            * self.master.values(duals)[patterns.node_class[order]]
            * self.best.rng.random(patterns.counts.shape[1])
        ).argmax(axis=1)
        kinds = patterns.node_class[order] * patterns.counts.shape[1] + leading
        order = order[np.argsort(ranks_within(kinds), kind="stable")][:_NEW_PER_ROUND]
        return self.master.add(Patterns(patterns.node_class[order], patterns.counts[order]))
