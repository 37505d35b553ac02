"""The places in which an entry of the scheduling queue can be, and the order within each."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from functools import partial
from heapq import heappop, heappush
from itertools import count
from typing import Any, TypeAlias, get_args

from podfit.events.backoff import Backoff
from podfit.events.pods import Place, QueueEntry
from podfit.events.waking import PodBound, namespace_that_wakes

Heap: TypeAlias = list[tuple[Any, ...]]
"""Each item ends in a version and an entry, and is void once the entry has another version."""


class Places:
    """The entries of the queue, by the place in which each waits.

    With `by_arrival`, a failed attempt does not send an entry behind its equals.
    """

    def __init__(self, backoff: Backoff, *, by_arrival: bool) -> None:
        self._backoff = backoff
        self._by_arrival = by_arrival
        self.next_number = count(1).__next__
        """For sequences and versions."""
        self.depth: dict[Place, int] = dict.fromkeys(get_args(Place), 0)
        """The pods in each place."""
        self.active: Heap = []
        self.backoff: Heap = []
        self.error_backoff: Heap = []
        self.pool_by_age: Heap = []
        self.pool: dict[frozenset[str], dict[Hashable, dict[QueueEntry, None]]] = defaultdict(
            partial(defaultdict, dict)
        )
        """By rejectors, and then by wake key."""
        self.awaiting_bindings: dict[str | None, dict[QueueEntry, None]] = {}
        """The pooled entries that a binding may wake, by `namespace_that_wakes`."""
        self._woken_by_bindings: dict[QueueEntry, str | None] = {}
        self.backlog: dict[QueueEntry, None] = {}
        """Unschedulable entries that are not in the pool. No flush and no change to another pod wakes them."""

    def wake(self, entry: QueueEntry, now: float) -> None:
        self.move(entry, "backoff" if now < self._backoff.expiry(entry) else "active")

    def move(self, entry: QueueEntry, place: Place, *, in_backlog: bool = False) -> None:
        if entry.place == "unschedulable":
            self._leave_pool(entry)
        self.depth[entry.place] -= entry.pods_counted
        entry.place = place
        entry.version = version = self.next_number()
        if not place:
            entry.pods_counted = 0
            return
        pods = 0 if entry.leads_retry_group else len(entry.pods) or 1
        if entry.equals:
            pods += entry.equals.follower_pods
        entry.pods_counted = pods
        self.depth[place] += pods
        if place == "unschedulable":
            self._join_pool(entry, in_backlog=in_backlog)
        elif place == "active" or place == "backoff":
            if self._by_arrival:
                item: tuple[Any, ...] = (-entry.priority, entry.first_sequence, version, entry)
            else:
                item = (-entry.priority, entry.timestamp, entry.sequence, entry.rank, version, entry)
            if place == "active":
                heappush(self.active, item)
            else:
                heappush(self.error_backoff if entry.errors else self.backoff, (self._backoff.expiry(entry), *item))

    def _join_pool(self, entry: QueueEntry, *, in_backlog: bool) -> None:
        if in_backlog:
            self.backlog[entry] = None
            return
        self.pool[entry.rejectors][entry.wake_key][entry] = None
        if not entry.rejectors <= PodBound.ignored_by:
            namespace = self._woken_by_bindings[entry] = namespace_that_wakes(entry)
            self.awaiting_bindings.setdefault(namespace, {})[entry] = None
        if not entry.waits_for_turn:
            heappush(self.pool_by_age, (entry.timestamp, entry.version, entry))

    def _leave_pool(self, entry: QueueEntry) -> None:
        if entry in self.backlog:
            del self.backlog[entry]
            return
        by_key = self.pool[entry.rejectors]
        alike = by_key[entry.wake_key]
        del alike[entry]
        if not alike:
            del by_key[entry.wake_key]
        if entry in self._woken_by_bindings:
            del self.awaiting_bindings[self._woken_by_bindings.pop(entry)][entry]


def order_of(entry: QueueEntry) -> tuple[float, int, float]:
    """Among entries of one priority."""
    return entry.timestamp, entry.sequence, entry.rank


def head_of(heap: Heap) -> tuple[Any, ...] | None:
    while heap and heap[0][-2] != heap[0][-1].version:
        heappop(heap)
    return heap[0] if heap else None
