"""Prove what an opaque `Capacity` lets on to each node, so that the optimizer can count it as a resource.

Such a filter says only how many more equal pods a node takes, and two of A or two of B does not rule out two of each.
So each kind of pod is given a weight, and every mix of pods is tried, on all nodes at once. A node's limit is the most
that a mix weighs together with a pod that the node still takes beside it. Other pods never make room, so no valid step
passes that limit. This holds for any weights: they decide only how much the limit rules out.
"""

from __future__ import annotations

import math

import numpy as np

from podfit.encoding.arrays import NO_INTS, UNLIMITED, Ints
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
    """One or two columns for each opaque `Capacity` whose limits could be proved quickly."""
    signatures = np.arange(len(encoding.signatures))
    if len(signatures) > _MOST_SIGNATURES:
        return []
    capacities = (each for each in encoding.opaque_filters(signatures) if isinstance(each, Capacity))
    return [column for capacity in capacities for column in _columns(encoding, capacity)]


def _columns(encoding: Encoding, capacity: Capacity) -> list[RuleColumn]:
    state = State(encoding)
    slots = encoding.resources.allocatable[:, POD_SLOT]
    holders = (each for each in range(len(encoding.signatures)) if capacity in encoding.rules(each).opaque)
    alone = {each: capacity.copies(state, each) for each in holders}
    few = np.minimum(slots, _MOST_PODS_A_NODE)
    limited = [each for each, copies in alone.items() if (copies < few).any()]
    nodes = np.flatnonzero(np.all([alone[each] < few for each in limited], axis=0)) if limited else NO_INTS
    if not len(nodes):
        return []
    smallest = max(limited, key=lambda each: alone[each][nodes].max())
    most = max(int(alone[smallest][nodes].max()), 0)
    if math.comb(len(limited) + most, most) * _seconds_a_mix(state, limited, nodes) > _SECONDS:
        return []
    # One column counts the pods. The other weighs each by how many of the smallest it takes the place of.
    weights = np.ones((2, len(limited)), np.int64)
    for number, each in enumerate(limited):
        added = state.add(Bindings.of(each, nodes))
        weights[1, number] = (alone[smallest] - np.maximum(capacity.copies(state, smallest), 0))[nodes].max(initial=0)
        state.remove(added)
    weights = np.unique(weights, axis=0)
    search = _MixSearch(state, capacity, limited, nodes, weights)
    if not search.run(np.zeros(len(limited), np.int64)):
        return []
    columns = []
    for number, (weight, limit) in enumerate(zip(weights, search.limits, strict=True), 1):
        allocatable = np.full(len(slots), UNLIMITED)
        allocatable[nodes] = limit
        demand = np.zeros(len(encoding.signatures), np.int64)
        demand[limited] = weight
        columns.append(RuleColumn(f"{capacity.plugin} (limit {number})", allocatable, demand))
    return columns


def _seconds_a_mix(state: State, signatures: list[int], nodes: Ints) -> float:
    """Roughly what it takes to try one."""
    binding = 1e-4 + len(nodes) * (2e-5 if state.encoding.devices else 3e-7)
    return binding + len(signatures) * (1e-5 + 5e-9 * len(state.free))


class _MixSearch:
    """Puts each mix of pods of the signatures on the nodes of an empty state, until no node takes one more.

    `weights` is (columns, the signatures).
    """

    def __init__(self, state: State, capacity: Capacity, signatures: list[int], nodes: Ints, weights: Ints) -> None:
        self._state = state
        self._capacity = capacity
        self._signatures = signatures
        self._nodes = nodes
        self._weights = weights
        self._budget = Budget(_SECONDS, deterministic=True)
        self.limits = np.zeros((len(weights), len(nodes)), np.int64)
        """(columns, the nodes)."""

    def run(self, mix: Ints, first: int = 0) -> bool:
        """Try the mix that the state holds, and all that add signatures from the `first` on. False if cut short."""
        self._budget.count(_seconds_a_mix(self._state, self._signatures, self._nodes))
        if not self._budget.left or mix.sum() > 2 * _MOST_PODS_A_NODE:
            return False
        passing = np.array([self._capacity.passes(self._state, each)[self._nodes] for each in self._signatures])
        if not passing.any():
            return True
        with_one_more = (self._weights @ mix)[:, None] + self._weights
        np.maximum(self.limits, (with_one_more[:, :, None] * passing).max(axis=1), out=self.limits)
        for number in range(first, len(self._signatures)):
            added = self._state.add(Bindings.of(self._signatures[number], self._nodes))
            if not self.run(mix + (np.arange(len(mix)) == number), number):
                return False
            self._state.remove(added)
        return True
