"""Find places in a full draft for a few waiting pods.

A pod that fits nowhere takes the place of a smaller one, on a node that has enough free for the difference. The smaller
pod does the same in turn, until one fits in a gap. So the slivers that are free on thousands of nodes add up to whole
nodes. It is a *setback* if a pod can replace no smaller one. It then replaces several, or else a larger one. From then
on it counts as the larger of the two.
"""

from __future__ import annotations

import heapq

import numpy as np

from podfit.encoding.arrays import NO_INTS, Bools, Floats, Ints
from podfit.solver.budget import Budget
from podfit.solver.sampling import draw
from podfit.solver.sizing.bulk.draft import FleetDraft

_GROWTH = 1.3
"""After a setback, a pod counts as this many times as large as those that it replaces."""
_NOISE = 1.02
"""Sizes are raised at random by up to this factor, so that searches differ."""
_SEVERAL_SHARES = (0, 0.5, 0.9)
"""Of the setbacks, those at which several smaller pods are replaced. Each search takes one of these."""
_TOO_MUCH = 2**62


class ChainReseater:
    """Finds places for the waiting pods of a draft and its copies.

    `size` is (rows,): how much a pod takes of what is scarce.
    """

    def __init__(self, draft: FleetDraft, size: Floats, rng: np.random.Generator) -> None:
        self._table = draft.table
        self._size = size
        self._rng = rng
        self._demand: Ints = np.ascontiguousarray(draft.table.demand[draft.row_of].T)
        """(resources, pods)."""

    def reseat(self, draft: FleetDraft, pods: Ints, most_setbacks: int, budget: Budget) -> Ints:
        """Returns the pods that are left waiting. They may be other ones than `pods`."""
        weight = (self._size * self._rng.uniform(1, _NOISE, len(self._size)))[draft.row_of]
        queue = [(-weight[pod], pod) for pod in pods.tolist()]
        heapq.heapify(queue)
        setbacks = 0
        several_share = self._rng.choice(_SEVERAL_SHARES)
        left = []
        while queue and budget.left:
            _, pod = heapq.heappop(queue)
            row = int(draft.row_of[pod])
            budget.count_arrays(40, len(draft.host_of) // 2)
            allowed = draft.allowed(row) & draft.is_open
            if len(nodes := draft.with_room(row, allowed)):
                draft.put(row, np.array([pod]), self._tightest(draft, row, nodes))
                continue
            budget.count_arrays(8, len(weight))
            others = self._replaceable(draft, row, allowed)
            others = others[[weight[others].argmin()]] if len(others) else others
            if not len(others) or weight[others[0]] >= weight[pod]:
                setbacks += 1
                if setbacks > most_setbacks:
                    others = NO_INTS
                elif not len(others) or self._rng.random() < several_share:
                    budget.count_arrays(12, len(weight))
                    several = self._several_replaceable(draft, row, allowed, weight < weight[pod] / _NOISE)
                    others = several if len(several) else others
                weight[pod] = max(weight[pod], weight[others].max(initial=0) * _GROWTH)
            if len(others) and _replace(draft, pod, others):
                for other in others.tolist():
                    heapq.heappush(queue, (-weight[other], other))
            else:
                left.append(pod)
        return np.array([*left, *(pod for _, pod in queue)], np.int64)

    def _several_replaceable(self, draft: FleetDraft, row: int, allowed: Bools, is_smaller: Bools) -> Ints:
        """Smaller pods on one `allowed` node, in whose place a pod of the row has room. Empty if no node has such."""
        demand = self._table.demand[row]
        smaller = (is_smaller & np.append(allowed, False)[draft.node_of]).nonzero()[0]
        nodes = draft.node_of[smaller]
        lacking = (demand[:, None] - draft.free) * (demand > 0)[:, None]
        could_do = allowed.copy()
        for taken, lack in zip(self._demand, lacking, strict=True):
            could_do &= np.bincount(nodes, taken[smaller], len(allowed)) >= lack
        if not could_do.any():
            return NO_INTS
        shortfall = (lacking / np.maximum(demand, 1)[:, None]).max(axis=0)
        node = draw(self._rng, could_do / (shortfall.clip(0) + 0.01) ** 2)[0]
        leaving = smaller[nodes == node]
        leaving = leaving[np.argsort(-self._size[draft.row_of[leaving]], kind="stable")]
        # All of them could go. The largest are the hardest to place again, so each stays if the others are enough.
        spare = self._demand[:, leaving].sum(axis=1) - lacking[:, node]
        stays = np.zeros(len(leaving), bool)
        for index, taken in enumerate(self._demand[:, leaving].T):
            if (taken <= spare).all():
                spare -= taken
                stays[index] = True
        several: Ints = leaving[~stays]
        return several

    def _tightest(self, draft: FleetDraft, row: int, nodes: Ints) -> Ints:
        """The one of the nodes that has room for the fewest such pods."""
        demand = self._table.demand[row]
        asked = demand > 0
        tightest: Ints = nodes[[(draft.free[asked][:, nodes] / demand[asked, None]).min(axis=0).argmin()]]
        return tightest

    def _replaceable(self, draft: FleetDraft, row: int, allowed: Bools) -> Ints:
        """The pods of other rows, on `allowed` nodes, in whose place a pod of the row has room."""
        first, *others = self._table.demand[row].tolist()
        # The last entry is read for the pods that wait.
        lacking = np.append(np.where(allowed, first - draft.free[0], _TOO_MUCH), _TOO_MUCH)
        pods = (self._demand[0] >= lacking[draft.node_of]).nonzero()[0]
        for resource, amount in enumerate(others, 1):
            if amount:
                pods = pods[self._demand[resource][pods] >= amount - draft.free[resource][draft.node_of[pods]]]
        replaceable: Ints = pods[draft.row_of[pods] != row]
        return replaceable


def _replace(draft: FleetDraft, pod: int, others: Ints) -> bool:
    """Put a waiting pod in the place of others on one node, unless the rules allow it there only beside those."""
    node = draft.node_of[others[:1]]
    draft.lift(others)
    row = int(draft.row_of[pod])
    is_allowed = not draft.is_spread(row) or bool(draft.allowed(row)[node[0]])
    for seated in [pod] if is_allowed else others.tolist():
        draft.put(int(draft.row_of[seated]), np.array([seated]), node)
    return is_allowed
