"""Queue disciplines: whether a pod may overtake one that waits."""

from __future__ import annotations

from dataclasses import dataclass, field
from heapq import heappop, heappush
from typing import NamedTuple

from podfit.encoding.arrays import Bools
from podfit.events.pods import QueueEntry
from podfit.events.queue import SchedulingQueue


class ClosedNodes(NamedTuple):
    nodes: Bools
    first_ahead: QueueEntry
    """The first of the entries that close them."""

    def cover(self, usable: Bools) -> bool:
        """Whether none of those nodes is left open."""
        return not (usable & ~self.nodes).any()


@dataclass
class _Line:
    """The parked entries that could use the same nodes."""

    usable: Bools
    heap: list[tuple[tuple[float, int], int, QueueEntry]] = field(default_factory=list)
    """Rank, version and entry."""


class QueueOrder:
    """Under `strict`, an entry that waits for room closes the nodes that it could use to every entry behind it.

    One that finds all its own nodes closed is parked. Parked entries go on one at a time, so a long queue costs no
    more for each entry than a short one. Under any other discipline it closes nothing.
    """

    def __init__(self, queue: SchedulingQueue, *, strict: bool) -> None:
        self.strict = strict
        self._queue = queue
        self._closing: dict[QueueEntry, Bools] = {}
        """The entries that wait for room, with the nodes that each closes."""
        self._lines: dict[bytes, _Line] = {}
        self._parked: dict[QueueEntry, int] = {}
        """Each with the version under which it stands in its line."""
        self._epoch = -1
        self._nodes_opened = False
        self._changed = False

    @property
    def has_waiting(self) -> bool:
        """Whether any entry closes nodes or is parked."""
        return bool(self._closing or self._parked)

    def closed_to(self, entry: QueueEntry) -> ClosedNodes | None:
        if not self._closing:
            return None
        ahead = sorted(
            (other for other in self._closing if arrival_rank(other) < arrival_rank(entry)), key=arrival_rank
        )
        if not ahead:
            return None
        closed = self._closing[ahead[0]]
        for other in ahead[1:]:
            closed = closed | self._closing[other]
        return ClosedNodes(closed, ahead[0])

    def wait_for_room(self, entry: QueueEntry, usable: Bools) -> None:
        """The entry has been rejected for want of room on those nodes."""
        if not (self.strict and usable.any()):
            self.remove(entry)
            return
        if entry in self._closing and (self._closing[entry] & ~usable).any():
            self._nodes_opened = True
        self._closing[entry] = usable
        self._parked.pop(entry, None)
        self._changed = True

    def park(self, entry: QueueEntry, usable: Bools) -> None:
        self._closing.pop(entry, None)
        self._parked[entry] = entry.version
        self._changed = True
        line = self._lines.setdefault(usable.tobytes(), _Line(usable))
        heappush(line.heap, (arrival_rank(entry), entry.version, entry))

    def remove(self, entry: QueueEntry) -> None:
        if not self.strict:
            return
        if self._closing.pop(entry, None) is not None:
            self._nodes_opened = True
        self._parked.pop(entry, None)
        self._changed = True

    def activate_next(self, epoch: int) -> None:
        """Makes active those whose turn may have come. Sets of nodes from another `epoch` are out of date."""
        if self._epoch != epoch:
            self._epoch = epoch
            for entry in (*self._closing, *self._parked):
                self._queue.activate(entry)
            self._closing.clear()
            self._lines.clear()
            self._parked.clear()
        if self._nodes_opened:
            for entry in self._closing:
                self._queue.activate(entry)
        if self._changed:
            for line in self._lines.values():
                self._activate_first(line)
        self._nodes_opened = False
        self._changed = False

    def _activate_first(self, line: _Line) -> None:
        while line.heap:
            _, version, entry = line.heap[0]
            if self._parked.get(entry) == version:
                closed = self.closed_to(entry)
                if closed is None or not closed.cover(line.usable):
                    self._queue.activate(entry)
                return
            heappop(line.heap)


def arrival_rank(entry: QueueEntry) -> tuple[float, int]:
    """Orders entries by priority, and then by arrival."""
    return -entry.priority, entry.first_sequence
