"""Where rejected entries wait, so that a long queue does not cost the square of its length."""

from __future__ import annotations

import math
from collections.abc import Hashable
from functools import partial

import numpy as np

from podfit.encoding.arrays import Ints
from podfit.events.clock import TimerKind
from podfit.events.pods import QueueEntry
from podfit.simulation.cluster import SimulatedCluster
from podfit.simulation.scheduling.backfill import Backfill, due_time, milliseconds
from podfit.simulation.waiting.needs import DEMAND, PODS, EntryNeed, NeedTable
from podfit.simulation.waiting.room import RoomTest

MANY_REJECTIONS = 1_000
"""Until so many attempts have failed, a short queue makes every retry, which keeps its pods' messages up to date."""
_ENDLESS_RANK = 2**62
_MOST_IN_A_BATCH = 64


class Backlog:
    """Keeps rejected entries from being retried until there is room. `Placing.sync` must have been called.

    This base class keeps none, so the queue retries every entry.
    """

    def __init__(self, cluster: SimulatedCluster) -> None:
        self._cluster = cluster
        self._occupancy = cluster.occupancy
        self._queue = cluster.queue
        self._rejections = 0
        self._activated: set[QueueEntry] = set()

    @property
    def may_have_room(self) -> bool:
        """Whether anything has happened that `activate_next` has yet to look at."""
        return False

    def activate_next(self, *, many: bool) -> None:
        """Makes active the first entry that there is room for or, with `many`, as many as there may be room for."""

    def has_activated(self, entry: QueueEntry) -> bool:
        """Whether the entry is in flight because the backlog has found room for it. Asking clears the mark."""
        if entry in self._activated:
            self._activated.remove(entry)
            return True
        return False

    def reject(self, entry: QueueEntry, rejectors: frozenset[str], shape: Hashable) -> None:
        """Takes an entry back from a failed attempt."""
        self._rejections += 1
        self._queue.reject(entry, self._cluster.now, rejectors, shape)

    def try_retry_group(self, leader: QueueEntry) -> None:
        """Makes the attempt of a `RetryGroup`. Only a backlog that makes such groups is asked."""
        raise NotImplementedError

    def _is_busy(self) -> bool:
        return not self._cluster.chance and (self._rejections >= MANY_REJECTIONS or self._queue.is_long())


class RankedBacklog(Backlog):
    """The backlog of a scheduler with its own order: by priority, then by `due_time`, duration or age."""

    def __init__(
        self, cluster: SimulatedCluster, backfill: Backfill, *, shortest_first: bool, preemption: bool
    ) -> None:
        super().__init__(cluster)
        self._backfill = backfill
        self._shortest_first = shortest_first
        self._preemption = preemption
        self._room: RoomTest | None = None
        self._needs = NeedTable(0)
        self._freed_later: dict[int, set[str]] = {}
        """By the end of an entry's backoff, the nodes that had room for it before that."""
        self._restricted: dict[QueueEntry, EntryNeed] = {}
        """The needs of the entries that a reservation may keep off its nodes."""

    @property
    def may_have_room(self) -> bool:
        occupancy = self._occupancy
        if self._room is None or not self._queue.backlog:
            return False
        has_changed = bool(occupancy.freed) or occupancy.encoder.stale or occupancy.epoch != self._room.epoch
        if not has_changed:
            self._room.follow_rules()
        return has_changed or self._room.rules_changed or self._backfill.is_outdated

    def activate_next(self, *, many: bool) -> None:
        self._follow_reservation()
        if not self.may_have_room:
            return
        room = self._room_test()
        rows = self._occupancy.rows
        freed = np.array([rows[name] for name in self._occupancy.freed if name in rows], np.int64)
        left = self._occupancy.state.free[freed].sum(axis=0)
        for taken in range(_MOST_IN_A_BATCH if many else 1):
            found = self._first_ready(room, freed)
            if found is None:
                if not taken:
                    self._occupancy.freed.clear()
                    room.rules_changed = False
                return
            slot, entry = found
            left -= self._needs.columns[DEMAND:, slot] * self._needs.columns[PODS, slot]
            if taken and (left < 0).any():
                return
            self._needs.drop_first(slot)
            self._restricted.pop(entry, None)
            self._queue.activate(entry)
            self._activated.add(entry)

    def reject(self, entry: QueueEntry, rejectors: frozenset[str], shape: Hashable) -> None:
        need = None
        if not entry.equals and (self._backfill.enabled or entry.expected_seconds < math.inf or self._is_busy()):
            need = self._need(entry)
        if need and not self._lacks_room(entry, need, rejectors):
            need = self._need(entry, with_rules=True) if self._is_busy() else None
            need = need if need and self._lacks_room(entry, need, rejectors) else None
        super().reject(entry, rejectors, None if need else shape)
        if need and entry.place == "unschedulable":
            if not self._queue.backlog:
                self._occupancy.freed.clear()
            self._keep(entry, need)

    def _lacks_room(self, entry: QueueEntry, need: EntryNeed, rejectors: frozenset[str]) -> bool:
        return self._room_test().lacks_room(entry, need, rejectors, self._backfill.reserved_room())

    def _first_ready(self, room: RoomTest, freed: Ints) -> tuple[int, QueueEntry] | None:
        """The first entry with room that is out of its backoff, and its slot. Others are tested when theirs ends."""
        for slot, entry in room.with_room(self._needs, freed, self._backfill.reserved_room()):
            ready_at = self._queue.backoff.expiry(entry)
            if ready_at <= self._cluster.now:
                return slot, entry
            if (due := math.ceil(ready_at)) not in self._freed_later:
                self._cluster.clock.at(due, TimerKind.EVENT, partial(self._look_again, due))
            self._freed_later.setdefault(due, set()).update(self._occupancy.freed)
        return None

    def _look_again(self, due: int) -> None:
        self._occupancy.freed.update(self._freed_later.pop(due))
        if self._room:
            self._room.rules_changed = True

    def _follow_reservation(self) -> None:
        """Follows a change of the reservation, after which any node may have room, and its holder goes first."""
        has_changed = self._backfill.update()
        while self._backfill.newly_hopeless:
            entry = self._backfill.newly_hopeless.pop()
            if (need := self._restricted.pop(entry, None)) and entry in self._queue.backlog:
                self._keep(entry, need._replace(milliseconds=0))
        if not has_changed:
            return
        self._occupancy.freed.update(self._occupancy.nodes)
        holder = self._backfill.holder
        if holder in self._queue.backlog and (need := self._need(holder)):
            self._keep(holder, need)

    def _keep(self, entry: QueueEntry, need: EntryNeed) -> None:
        self._queue.move_to_backlog(entry)
        rank = entry.first_sequence
        if entry is self._backfill.holder:
            rank = -1
        elif self._shortest_first:
            seconds = entry.expected_seconds
            rank = milliseconds(seconds) if seconds < math.inf else _ENDLESS_RANK + rank
        elif self._backfill.enabled:
            rank = milliseconds(due_time(entry))
        self._needs.add(need, entry, rank)
        if need.milliseconds:
            self._restricted[entry] = need
        else:
            self._restricted.pop(entry, None)

    def _need(self, entry: QueueEntry, *, with_rules: bool = False) -> EntryNeed | None:
        need = self._room_test().need(entry, with_rules=with_rules)
        if need and self._backfill.enabled and not self._backfill.may_be_exempt(entry):
            return need._replace(milliseconds=milliseconds(entry.expected_seconds))
        return need

    def _room_test(self) -> RoomTest:
        """The room test of this epoch of the occupancy. With a new one, every entry's need is worked out again."""
        if self._room is None or self._room.epoch != self._occupancy.epoch:
            self._room = RoomTest(self._cluster, preemption=self._preemption)
            self._needs = self._room.new_table()
            self._occupancy.freed.update(self._occupancy.nodes)
            for entry in list(self._queue.backlog):
                if need := self._need(entry):
                    self._keep(entry, need)
                else:
                    self._queue.activate(entry)
        return self._room
