"""Nodes on which a whole class of pods is placed at once, about as kube-scheduler would place them one by one.

By default a node's two resource scores add up to 200, less its utilisation in percent of CPU or of memory, whichever is
higher. So pods go to the least utilised nodes, and it is enough to find the level to which they raise those.
"""

from __future__ import annotations

import copy
from typing import NamedTuple

import numpy as np

from podfit.encoding.arrays import Floats, Ints
from podfit.encoding.resources import POD_SLOT
from podfit.solver.sizing.pod_classes import PodClass

_ROUNDING = 1e-6
"""Added before rounding down, so that an exact fit is not lost to floating point."""
_MOST_BISECTIONS = 10


class PodsOnNodes(NamedTuple):
    nodes: Ints
    pods: Floats
    """On each of those."""


class FillingNodes:
    """`origin` is the node of the classes' encoding that each is like. The first `own` are the cluster's own.

    With `packs`, the scheduler prefers the fullest node.
    """

    def __init__(self, origin: Ints, own: int, free: Floats, capacity: Floats, packs: bool) -> None:
        self.origin = origin
        self.free = free
        """(resources, nodes)."""
        self.capacity = capacity
        """(2, nodes): CPU and memory."""
        self._own = own
        self._packs = packs
        self._allowed: dict[int, PodsOnNodes] = {}

    def with_free(self, free: Floats) -> FillingNodes:
        changed = copy.copy(self)
        changed.free = free
        return changed

    def room(self, pods: PodClass) -> PodsOnNodes:
        """How many of the pods each node that their rules allow has room for."""
        if id(pods.per_node) not in self._allowed:
            most = pods.per_node[self.origin]
            self._allowed[id(pods.per_node)] = PodsOnNodes(np.flatnonzero(most), most[most > 0].astype(float))
        nodes, room = self._allowed[id(pods.per_node)]
        for column in pods.largest.nonzero()[0].tolist():
            beyond_one = self.free[column].take(nodes) - pods.largest[column]
            room = np.minimum(room, beyond_one * (1 / pods.mean[column]) + (1 + _ROUNDING))
        return PodsOnNodes(nodes, np.floor(np.maximum(room, 0)))

    def place(self, pods: PodClass, count: int, waiting: int = 0) -> PodsOnNodes:
        """Places up to `count` pods. Of those, the `waiting` take a new node only if they must, and then fill it."""
        nodes, room = self.room(pods)
        has_room = room > 0
        nodes = nodes[has_room]
        room = room[has_room]
        if waiting:
            own = int(np.searchsorted(nodes, self._own))
            taken = np.zeros_like(room)
            taken[:own] = self._by_score(pods, nodes[:own], room[:own], waiting)
            if overflow := waiting - int(taken.sum()):
                taken[own:] = _fullest_first(self._used(nodes[own:]), room[own:], overflow)
            taken += self._by_score(pods, nodes, room - taken, count - waiting)
        else:
            taken = self._by_score(pods, nodes, room, count)
        has_taken = taken > 0
        placed = PodsOnNodes(nodes[has_taken], taken[has_taken])
        self.free[:, placed.nodes] -= pods.mean[:, None] * placed.pods
        return placed

    def _used(self, nodes: Ints) -> Floats:
        return 1 - self.free[:POD_SLOT].take(nodes, axis=1) / self.capacity.take(nodes, axis=1)

    def _by_score(self, pods: PodClass, nodes: Ints, room: Floats, count: int) -> Floats:
        """How many of `count` pods each of the nodes takes."""
        if not count:
            return np.zeros_like(room)
        if room.sum() <= count:
            return room
        if self._packs:
            return _fullest_first(self._used(nodes), room, count)
        step = (pods.mean[:POD_SLOT, None] + _ROUNDING) / self.capacity.take(nodes, axis=1)
        return _up_to_a_level(self._used(nodes), step, room, count)


def _fullest_first(used: Floats, room: Floats, count: int) -> Floats:
    order = np.argsort(-used.min(axis=0))
    taken = np.empty_like(room)
    taken[order] = np.clip(count - (np.cumsum(room[order]) - room[order]), 0, room[order])
    return taken


def _up_to_a_level(used: Floats, step: Floats, room: Floats, count: int) -> Floats:
    """(nodes,): the pods on each, if every pod takes the node that is least utilised with it.

    `used` and `step` are (2, nodes): the part of its CPU and memory that is taken, and that one more pod takes.
    """

    def up_to(level: float) -> Floats:
        pods = (level - used) / step
        taken: Floats = np.minimum(np.floor(np.maximum(np.minimum(pods[0], pods[1]) + _ROUNDING, 0)), room)
        return taken

    first = np.where(room > 0, np.maximum(used[0] + step[0], used[1] + step[1]), np.inf)
    low = float(first.min())
    high = float(np.partition(first, count)[count]) if count < len(first) else np.inf
    most = room if high == np.inf else up_to(high)
    high = min(high, 1.0)
    for _ in range(_MOST_BISECTIONS):
        if most.sum() <= 2 * count + len(room):
            break
        level = (low + high) / 2
        if (taken := up_to(level)).sum() >= count:
            most = taken
            high = level
        else:
            low = level
    each = most.astype(np.int64)
    node = np.repeat(np.arange(len(room)), each)
    number = np.arange(1, len(node) + 1) - (np.cumsum(each) - each)[node]
    levels = np.maximum(used[0][node] + number * step[0][node], used[1][node] + number * step[1][node])
    chosen = node[np.argpartition(levels, count)[:count]] if count < len(node) else node
    return np.bincount(chosen, minlength=len(room)).astype(float)
