"""A start for the search where pools have many nodes: a linear program shares the pods among a few slot patterns.

A pattern is a type whose nodes have so many slots of one size, and so many of another that take what is left.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from podfit.encoding.arrays import Bools, Floats, Ints, group_rows
from podfit.solver.budget import Budget
from podfit.solver.steering.covering import covering_columns
from podfit.solver.steering.workloads import PoolType, WorkloadGroup

_SLOT_COUNTS = np.array([1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 30, 45])
_MOST_TYPES = 16
_LEAST_WORTH = 0.5
"""A pattern is kept only if the pods in its slots could cost no less than this part of its price elsewhere."""
_LEFT_OUT_PENALTY = 1000
"""A pod with no slot costs that many of the dearest node."""
_SAMPLE = 2500
_RATED = 400
_MOST_FRUITLESS_SWAPS = 60


class PatternPool(NamedTuple):
    type: int
    nodes: float
    pods: Floats
    """(2, groups): those in each of its two classes of slot."""


class _Shared(NamedTuple):
    """A solution of the linear program. Arrays are by position in `patterns`, which are those in use."""

    cost: float
    patterns: list[int]
    nodes: Floats
    pods: Floats
    """(patterns, 2, groups)."""
    pod_price: Floats
    """(groups,): what one more pod would cost."""


class SlotPatterns:
    """Patterns of slots, for groups that can all share slots.

    `pod_cost` is (groups, types); infinite where a type does not hold one.
    """

    def __init__(self, types: Sequence[PoolType], groups: Sequence[WorkloadGroup], pod_cost: Floats) -> None:
        self._pods = np.array([group.replicas * len(group.workloads) for group in groups], float)
        self._demand = np.array([group.demand for group in groups], np.int64)
        least = pod_cost.min(axis=1)
        suitability = (least * self._pods) @ (least[:, None] / pod_cost) ** 4
        chosen = {*np.argsort(-suitability)[:_MOST_TYPES].tolist(), *pod_cost.argmin(axis=1).tolist()}
        parts = []
        for number in sorted(chosen):
            slots, holds = self._patterns_of(np.array(types[number].room), np.isfinite(pod_cost[:, number]))
            worth = (slots * np.where(holds, least, 0).max(axis=2)).sum(axis=1)
            kept = (worth >= _LEAST_WORTH * types[number].price) | (slots.sum(axis=1) == 1)
            parts.append((np.full(kept.sum(), number), slots[kept], holds[kept]))
        self._type, self._slots, self._holds = (np.concatenate(each) for each in zip(*parts, strict=True))
        self._price = np.array([each.price for each in types])[self._type] + 1e-9
        self._best_patterns = self._covering()

    def _patterns_of(self, room: Ints, is_allowed: Bools) -> tuple[Ints, Bools]:
        """For one type: (patterns, 2) the slots on a node, and (patterns, 2, groups) whose pods fit in each."""
        demand = self._demand

        def fitting(sizes: Ints) -> Bools:
            fits = np.tile(is_allowed, (len(sizes), 1))
            for column in range(len(room)):
                fits &= demand[:, column] <= sizes[:, column, None]
            return fits

        group, count = np.nonzero(is_allowed[:, None] & (demand[:, None] * _SLOT_COUNTS[:, None] <= room).all(axis=2))
        first = np.repeat(_SLOT_COUNTS[count], len(_SLOT_COUNTS))
        second = np.tile(_SLOT_COUNTS, len(count))
        left = room - first[:, None] * np.repeat(demand[group], len(_SLOT_COUNTS), axis=0)
        in_second = fitting(left // second[:, None])
        is_used = in_second.any(axis=1)
        slots = np.column_stack([first, second])[is_used]
        in_second = in_second[is_used]
        # The second slots shrink to the pods that they hold, and the first get the rest.
        needed = np.column_stack([np.where(in_second, each, 0).max(axis=1, initial=0) for each in demand.T])
        in_first = fitting((room - slots[:, 1:] * needed) // slots[:, :1])
        alone = fitting(room // _SLOT_COUNTS[:, None])
        slots = np.vstack([slots, np.outer(_SLOT_COUNTS, [1, 0])])
        holds = np.stack([np.vstack([in_first, alone]), np.vstack([in_second, np.zeros_like(alone)])], axis=1)
        distinct, _ = group_rows(slots, np.packbits(holds.reshape(len(slots), -1), axis=1).astype(np.int64))
        return slots[distinct], holds[distinct]

    def best_pools(self, most: int, budget: Budget, random: np.random.Generator) -> list[PatternPool]:
        """It adds the patterns that promise most at the pods' prices, and then drops those that are missed least.

        A later call goes on from the result of this one.
        """
        best = self._shared(self._best_patterns, budget)
        loss: dict[int, float] = {}
        """What dropping each pattern added to the cost when that was last tried; it fades, to be tried again."""
        fruitless = 0
        while budget.left and fruitless < _MOST_FRUITLESS_SWAPS:
            added = self._promising(best.pod_price, random, budget)
            shared = self._shared(list(dict.fromkeys([*best.patterns, *added])), budget)
            loss = {pattern: 0.85 * value for pattern, value in loss.items() if pattern in best.patterns}
            while len(shared.patterns) > most:
                without: dict[int, _Shared] = {}
                while (dropped := min(shared.patterns, key=lambda each: loss.get(each, 0))) not in without:
                    without[dropped] = self._shared([each for each in shared.patterns if each != dropped], budget)
                    loss[dropped] = without[dropped].cost - shared.cost
                shared = without[dropped]
            fruitless = 0 if shared.cost < best.cost * (1 - 1e-5) else fruitless + 1
            if shared.cost <= best.cost:
                best = shared
        self._best_patterns = best.patterns or self._best_patterns
        return [
            PatternPool(int(self._type[pattern]), nodes, pods)
            for pattern, nodes, pods in zip(best.patterns, best.nodes.tolist(), best.pods, strict=True)
        ]

    def _covering(self) -> list[int]:
        """A few patterns such that one has a slot for each pod."""
        per_pod = self._price / self._slots.sum(axis=1)
        return covering_columns(np.where(self._holds.any(axis=1).T, per_pod, np.inf))

    def _promising(self, pod_price: Floats, random: np.random.Generator, budget: Budget) -> list[int]:
        """One or two patterns that would save much, if some number of their nodes took the dearest pods that fit."""
        budget.count(8e-3)
        sample = random.permutation(len(self._price))[:_SAMPLE]
        order = np.argsort(-pod_price)
        price = pod_price[order]
        holds = self._holds[sample][:, :, order]
        gains = (self._slots[sample] * price[holds.argmax(axis=2)]).sum(axis=1) > self._price[sample]
        sample = sample[gains][:_RATED]
        pods = holds[gains][:_RATED] * self._pods[order]
        before = np.cumsum(pods, axis=2) - pods
        saving = np.zeros(len(sample))
        for nodes in np.geomspace(1, self._pods.sum() / 4, 7) * random.uniform(1, 2):
            taken = np.minimum(np.maximum(nodes * self._slots[sample][:, :, None] - before, 0), pods)
            saving = np.maximum(
                saving, np.minimum(taken.sum(axis=1), pods.max(axis=1)) @ price - nodes * self._price[sample]
            )
        chosen: list[int] = sample[np.argsort(-saving * random.uniform(0.3, 1, len(sample)))[:2]].tolist()
        return chosen

    def _shared(self, patterns: list[int], budget: Budget) -> _Shared:
        """The variables are the nodes of each pattern, the pods of each group in each class, and those left out."""
        from scipy.optimize import linprog
        from scipy.sparse import coo_array

        groups = len(self._pods)
        classes = 2 * len(patterns)
        slot_class, group = np.nonzero(self._holds[patterns].reshape(classes, groups))
        placed = len(patterns) + np.arange(len(group))
        left_out = len(patterns) + len(group) + np.arange(groups)
        entries = [
            (-self._slots[patterns].ravel(), np.arange(classes), np.arange(classes) // 2),
            (np.ones(len(group)), slot_class, placed),
            (-np.ones(len(group)), classes + group, placed),
            (-np.ones(groups), classes + np.arange(groups), left_out),
        ]
        values, rows, columns = (np.concatenate(each) for each in zip(*entries, strict=True))
        penalty = np.full(groups, _LEFT_OUT_PENALTY * self._price.max())
        result = linprog(  # type: ignore[call-overload]  # The stubs know of no sparse matrix.
            np.concatenate([self._price[patterns], np.zeros(len(group)), penalty]),
            A_ub=coo_array((values, (rows, columns))),
            b_ub=np.append(np.zeros(classes), -self._pods),
        )
        budget.count(3e-3 + 5e-6 * len(group))
        if not result.success or result.x is None or result.fun is None:
            return _Shared(np.inf, [], np.zeros(0), np.zeros((0, 2, groups)), penalty)
        pods = np.zeros((classes, groups))
        pods[slot_class, group] = result.x[placed]
        nodes = result.x[: len(patterns)]
        used = np.flatnonzero(nodes > 1e-6)
        # Rounding up to whole nodes is charged, so that it counts against small pools of large nodes.
        rounding = float((np.ceil(nodes - 1e-6) - nodes) @ self._price[patterns])
        return _Shared(
            result.fun + rounding,
            [patterns[each] for each in used.tolist()],
            nodes[used],
            pods.reshape(-1, 2, groups)[used],
            -result["ineqlin"].marginals[classes:],
        )
