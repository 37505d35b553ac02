"""The workloads that wait in one ClusterQueue."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Hashable
from heapq import heapify, heappop, heappush
from itertools import count
from operator import attrgetter

from podfit.solver.queues.workloads import QueuedWorkload

_ORDER = attrgetter("order")


class WaitingWorkloads:
    """By priority and then age. Workloads of one shape are set aside together, so a backlog costs only its shapes."""

    def __init__(self) -> None:
        self._by_shape: dict[Hashable, list[QueuedWorkload]] = {}
        self._set_aside: set[Hashable] = set()
        self._firsts: list[tuple[tuple[int, float, str, str], int, Hashable]] = []
        """A heap with the order of the first workload of each shape. An entry may be out of date."""
        self._numbers = count()
        """They break ties in the heap, since shapes have no order."""
        self.preemptor: QueuedWorkload | None = None
        """It has evicted others, and stays the head until it has their quota."""

    def add(self, workload: QueuedWorkload) -> None:
        insort(self._by_shape.setdefault(workload.shape, []), workload, key=_ORDER)
        self._offer(workload.shape)

    def remove(self, workload: QueuedWorkload) -> None:
        alike = self._by_shape[workload.shape]
        del alike[alike.index(workload, bisect_left(alike, workload.order, key=_ORDER))]
        if self.preemptor is workload:
            self.preemptor = None
        if alike:
            self._offer(workload.shape)
        else:
            del self._by_shape[workload.shape]
            self._set_aside.discard(workload.shape)

    def head(self) -> QueuedWorkload | None:
        """The workload that is tried next; None if all are set aside."""
        if self.preemptor and self.preemptor.shape not in self._set_aside:
            return self.preemptor
        while self._firsts:
            order, _, shape = self._firsts[0]
            alike = self._by_shape.get(shape)
            if alike and alike[0].order == order and shape not in self._set_aside:
                return alike[0]
            heappop(self._firsts)
        return None

    def first_like(self, workload: QueuedWorkload) -> QueuedWorkload:
        """The first workload of the same shape, whose attempts stand for the others too."""
        return self._by_shape[workload.shape][0]

    def set_aside(self, workload: QueuedWorkload) -> None:
        """No workload of its shape is tried again before `wake`."""
        self._set_aside.add(workload.shape)

    def wake(self) -> None:
        if self._set_aside:
            self._set_aside.clear()
            self._firsts = [(alike[0].order, next(self._numbers), shape) for shape, alike in self._by_shape.items()]
            heapify(self._firsts)

    def _offer(self, shape: Hashable) -> None:
        """Makes the first workload of a shape a candidate for the head, unless the shape is set aside."""
        alike = self._by_shape[shape]
        if shape not in self._set_aside:
            heappush(self._firsts, (alike[0].order, next(self._numbers), shape))
