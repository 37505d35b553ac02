"""Prove how many pods an opaque `Capacity` lets on to each node, so that the optimizer can count them as a resource.

Such a filter says only how many more equal pods a node takes. Two of A, or two of B, does not rule out two of each. So
every mix of pods is tried, on all nodes at once. If a node that holds any three of them refuses them all, then it does
so whatever else it holds, since more pods never make room; and a resource of which it has 3 forbids no valid plan.
"""

from __future__ import annotations

import math

import numpy as np

from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.constraints import Capacity
from podfit.encoding.encode import Encoding
from podfit.encoding.resources import POD_SLOT, RuleColumn
from podfit.encoding.state import State
from podfit.solver.budget import Budget

_MOST_SIGNATURES = 64
_MOST_PODS_A_NODE = 64
_SECONDS = 0.5
"""Of counted work for each filter, so that the same input always gets the same proofs."""


def implied_columns(encoding: Encoding) -> list[RuleColumn]:
    """A column for each opaque `Capacity` whose limits could be proved quickly."""
    signatures = np.arange(len(encoding.signatures))
    if len(signatures) > _MOST_SIGNATURES:
        return []
    columns = (_column(encoding, each) for each in encoding.opaque_filters(signatures) if isinstance(each, Capacity))
    return [column for column in columns if column is not None]


def _column(encoding: Encoding, capacity: Capacity) -> RuleColumn | None:
    state = State(encoding)
    slots = encoding.resources.allocatable[:, POD_SLOT]
    holders = (each for each in range(len(encoding.signatures)) if capacity in encoding.rules(each).opaque)
    alone = {each: capacity.copies(state, each) for each in holders}
    few = np.minimum(slots, _MOST_PODS_A_NODE)
    limited = [each for each, copies in alone.items() if (copies < few).any()]
    if not limited:
        return None
    nodes = np.all([alone[each] < few for each in limited], axis=0)
    search = _MixSearch(state, capacity, limited, np.flatnonzero(nodes))
    deepest = max(int(alone[each][nodes].max(initial=0)) for each in limited)
    if math.comb(len(limited) + deepest, deepest) * search.seconds_each > _SECONDS or not search.run():
        return None
    allocatable = np.full(len(slots), len(encoding.snapshot.pods) + int(slots.max()))
    allocatable[nodes] = search.most
    demand = np.bincount(limited, minlength=len(encoding.signatures))
    return RuleColumn(f"pods under {capacity.plugin}", allocatable, demand)


class _MixSearch:
    """Puts each mix of pods of the signatures on the nodes of an empty state, until no node takes one more."""

    def __init__(self, state: State, capacity: Capacity, signatures: list[int], nodes: Ints) -> None:
        self._state = state
        self._capacity = capacity
        self._signatures = signatures
        self._nodes = nodes
        self._budget = Budget(_SECONDS, deterministic=True)
        binding = 1e-4 + len(nodes) * (2e-5 if state.encoding.devices else 3e-7)
        self.seconds_each = binding + len(signatures) * (5e-6 + 5e-9 * len(state.free))
        """Roughly what one mix takes."""
        self.most = np.zeros(len(nodes), np.int64)
        """For each of the nodes, one more than the largest mix beside which it takes a pod."""

    def run(self, first: int = 0, size: int = 0) -> bool:
        """Try the state's mix of `size` pods, and all that add signatures from the `first` on. False if cut short."""
        self._budget.count(self.seconds_each)
        if not self._budget.left or size > 2 * _MOST_PODS_A_NODE:
            return False
        taking = self._taking()
        if not taking.any():
            return True
        np.maximum(self.most, size + 1, out=self.most, where=taking)
        for number in range(first, len(self._signatures)):
            added = self._state.add(Bindings.of(self._signatures[number], self._nodes))
            if not self.run(number, size + 1):
                return False
            self._state.remove(added)
        return True

    def _taking(self) -> Bools:
        passing: Bools = np.any([self._capacity.passes(self._state, each) for each in self._signatures], axis=0)
        return passing[self._nodes]
