"""kube-scheduler's retries of a long queue, each at its time and in its order, at the cost of a few.

The scheduler tries every pod that lacks resources whenever any pod ends, and sends those that fail to the back. That
order decides who gets the next room, and so the tail of the waits. It is kept here by letting a `Cohort` go through
the queue in place of its members, of which only those that have room get a real attempt.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from podfit.events.pods import Cohort, QueueEntry
from podfit.simulation.backlog import Backlog
from podfit.simulation.cluster import SimulatedCluster
from podfit.simulation.needs import EntryNeed, NeedTable
from podfit.simulation.room import RoomTest


@dataclass(eq=False)
class _CohortNeeds:
    cohort: Cohort
    table: NeedTable
    checked: int
    """`CohortBacklog._checks` when none of its members had room."""
    ranks: range = range(0)
    """Those that its members have been given."""


class CohortBacklog(Backlog):
    def __init__(self, cluster: SimulatedCluster, *, preemption: bool) -> None:
        super().__init__(cluster)
        self._preemption = preemption
        self._room: RoomTest | None = None
        self._needs: dict[QueueEntry, _CohortNeeds] = {}
        """By the cohort's leader."""
        self._last_failed: dict[float, _CohortNeeds | None] = {}
        """For each priority, the cohort that failed last; None if another entry has failed since."""
        self._checks = 0
        self._freed_at = np.zeros(0, np.int64)
        """(rows,): `_checks` when a pod was last seen to have left it."""

    def activate_next(self, *, many: bool) -> None:
        if self._room and self._room.epoch != self._occupancy.epoch:
            self._queue.dissolve_cohorts()
            self._room = None
            self._needs.clear()
            self._last_failed.clear()

    def reject(self, entry: QueueEntry, rejectors: frozenset[str], shape: Hashable) -> None:
        need = self._need_to_keep(entry, rejectors)
        super().reject(entry, rejectors, None if need else shape)
        if need is None or entry.place != "unschedulable":
            self._last_failed[entry.priority] = None
            return
        needs = self._just_ahead_of(entry)
        if needs is None:
            assert self._room is not None
            cohort = self._queue.new_cohort(entry)
            needs = _CohortNeeds(cohort, self._room.new_table(), self._note_freed())
            self._needs[cohort.leader] = needs
            self._last_failed[entry.priority] = needs
        self._add(needs, [(need, entry)], in_front=False)

    def try_cohort(self, leader: QueueEntry) -> None:
        """Its first member that has room goes next, and the cohort after that. If none has, they have all failed."""
        assert self._room is not None
        needs = self._needs[leader]
        checks = self._note_freed()
        for slot, entry in self._room.with_room(needs.table, (self._freed_at > needs.checked).nonzero()[0]):
            needs.table.drop_first(slot)
            self._queue.take_from_cohort(entry)
            self._activated = {entry}
            if not leader.place:
                del self._needs[leader]
            return
        needs.checked = checks
        self._queue.mark_events_seen(leader)
        self._queue.reject(leader, self._cluster.now, leader.rejectors)
        ahead = self._just_ahead_of(leader)
        self._last_failed[leader.priority] = needs if ahead is None else self._merged(ahead, needs)

    def _need_to_keep(self, entry: QueueEntry, rejectors: frozenset[str]) -> EntryNeed | None:
        if entry.equals or not (self._is_busy() and self._queue.has_longest_backoff(entry)):
            return None
        self.activate_next(many=False)
        if self._room is None:
            self._room = RoomTest(self._cluster, preemption=self._preemption)
            self._freed_at = np.zeros(len(self._occupancy.ties), np.int64)
        need = self._room.need(entry)
        return need if need and self._room.lacks_room(entry, need, rejectors) else None

    def _just_ahead_of(self, entry: QueueEntry) -> _CohortNeeds | None:
        """The cohort that has failed right before the entry, at the same instant."""
        needs = self._last_failed.get(entry.priority)
        if needs is None:
            return None
        leader = needs.cohort.leader
        is_ahead = leader is not entry and leader.place == "unschedulable" and leader.timestamp == entry.timestamp
        return needs if is_ahead else None

    def _merged(self, ahead: _CohortNeeds, behind: _CohortNeeds) -> _CohortNeeds:
        """The members of the smaller one move, so that none moves often."""
        smaller, larger = sorted((ahead, behind), key=lambda each: len(each.cohort.members))
        self._add(larger, sorted(smaller.table.items(), key=lambda item: item[1].rank), in_front=smaller is ahead)
        larger.checked = ahead.checked
        del self._needs[smaller.cohort.leader]
        return larger

    def _add(self, needs: _CohortNeeds, items: list[tuple[EntryNeed, QueueEntry]], *, in_front: bool) -> None:
        self._queue.join(needs.cohort, [entry for _, entry in items])
        first = needs.ranks.start - len(items) if in_front else needs.ranks.stop
        for rank, (need, entry) in enumerate(items, first):
            entry.rank = rank
            needs.table.add(need, entry, rank)
        needs.ranks = range(min(needs.ranks.start, first), max(needs.ranks.stop, first + len(items)))

    def _note_freed(self) -> int:
        freed = self._occupancy.freed
        self._checks += bool(freed)
        while freed:
            if (row := self._occupancy.rows.get(freed.pop())) is not None:
                self._freed_at[row] = self._checks
        return self._checks
