"""How many of a large number of counters have a pod on each node, without a tally for each of them."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Mapping

import numpy as np

from podfit.encoding.arrays import Ints
from podfit.encoding.constraints import Counter


class OccupiedNodes:
    """Counts, on each node, the counters that have a pod there.

    It is for counters whose domains are the nodes. Its owner adds to `stale` each counter whose pods change.
    """

    def __init__(self, counters: Iterable[Counter], nodes: int) -> None:
        self._times = collections.Counter(counters)
        """Two volumes that have the same users have the same counter."""
        self.stale = set(self._times)
        self._nodes_of: dict[Counter, list[int]] = {}
        self._counts: Ints = np.zeros(nodes, np.int64)

    def counts(self, pods_on: Mapping[int, Mapping[int, int]]) -> Ints:
        """(nodes,). `pods_on` has, for each set of traits, its pods on each node."""
        while self.stale:
            counter = self.stale.pop()
            nodes = {node for traits in counter.members for node, pods in pods_on.get(traits, {}).items() if pods > 0}
            self._counts[self._nodes_of.get(counter, [])] -= self._times[counter]
            self._nodes_of[counter] = list(nodes)
            self._counts[self._nodes_of[counter]] += self._times[counter]
        return self._counts
