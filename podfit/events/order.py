"""Queue disciplines: whether a pod may overtake one that waits."""

from __future__ import annotations

from heapq import heappop, heappush
from typing import TYPE_CHECKING

from podfit.encoding.arrays import Bools
from podfit.events.queue import Entry

if TYPE_CHECKING:
    from podfit.events.queue import Queue
    from podfit.simulation.occupancy import Live


def _rank(entry: Entry) -> tuple[float, int]:
    return -entry.priority, entry.first_stamp


class Order:
    """Under `strict`, an entry that waits for room closes the nodes that it could use to every entry behind it.

    One that finds all its own nodes closed is parked. Parked entries go on one at a time, so a long queue costs no
    more for each entry than a short one. Under plain backfill nothing is ever closed.
    """

    def __init__(self, queue: Queue, live: Live, *, strict: bool) -> None:
        self._queue, self._live, self.strict = queue, live, strict
        self._heads: dict[Entry, Bools] = {}
        self._lines: dict[bytes, tuple[Bools, list[tuple[tuple[float, int], int, Entry]]]] = {}
        """The parked entries, by the nodes that they could use."""
        self._parked: dict[Entry, int] = {}
        self._epoch, self._opened, self._moved = -1, False, False

    def __bool__(self) -> bool:
        """Whether anything waits its turn."""
        return bool(self._heads or self._parked)

    def closed_to(self, entry: Entry) -> tuple[Bools, Entry] | None:
        """The nodes, and the first of the entries that close them."""
        ahead = sorted((head for head in self._heads if _rank(head) < _rank(entry)), key=_rank)
        if not ahead:
            return None
        closed = self._heads[ahead[0]]
        for head in ahead[1:]:
            closed = closed | self._heads[head]
        return closed, ahead[0]

    def wait(self, entry: Entry, usable: Bools) -> None:
        """The entry has been refused for want of room on those nodes."""
        if self.strict and usable.any():
            self._opened |= entry in self._heads and bool((self._heads[entry] & ~usable).any())
            self._heads[entry], self._moved = usable, True
            self._parked.pop(entry, None)
        else:
            self.remove(entry)

    def park(self, entry: Entry, usable: Bools) -> None:
        self._heads.pop(entry, None)
        self._parked[entry], self._moved = entry.ticket, True
        heappush(self._lines.setdefault(usable.tobytes(), (usable, []))[1], (_rank(entry), entry.ticket, entry))

    def remove(self, entry: Entry) -> None:
        if self.strict:
            self._opened |= self._heads.pop(entry, None) is not None
            self._parked.pop(entry, None)
            self._moved = True

    def move_up(self) -> None:
        """Makes active those whose turn may have come."""
        if self._epoch != self._live.epoch:
            for entry in (*self._heads, *self._parked):
                self._queue.activate(entry)
            self._heads, self._lines, self._parked, self._epoch = {}, {}, {}, self._live.epoch
        for head in self._heads if self._opened else ():
            self._queue.activate(head)
        for usable, line in self._lines.values() if self._moved else ():
            while line and self._parked.get(line[0][2]) != line[0][1]:
                heappop(line)
            if line and ((closed := self.closed_to(line[0][2])) is None or (usable & ~closed[0]).any()):
                self._queue.activate(line[0][2])
        self._opened = self._moved = False
