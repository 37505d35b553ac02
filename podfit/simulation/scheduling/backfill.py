"""Backfill with a reservation, as batch schedulers have it under the name EASY.

The waiting entry that is due first gets the nodes on which it can start soonest, going by when the running pods are
expected to end. An entry behind it may start anywhere else, and on those nodes if it ends in time or takes only what
will be spare. One that is due earlier may delay it, but only if it has no room on other nodes.
"""

from __future__ import annotations

import math
from collections import Counter
from heapq import heappop, heappush
from itertools import chain, count, groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from podfit.encoding.arrays import Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.constraints import Capacity
from podfit.events.order import ClosedNodes
from podfit.events.pods import PodRun, QueueEntry
from podfit.events.waking import BoundPodChanged
from podfit.simulation.cluster import SimulatedCluster
from podfit.simulation.results.job_records import gpus_of
from podfit.simulation.scheduling.placing import Placing, signatures_of
from podfit.simulation.scheduling.rejections import Rejections
from podfit.simulation.waiting.room import ReservedRoom
from podfit.solver.problem import Problem
from podfit.solver.sequential.scheduler import Scheduler, runs_of

_FOR_EVER = 2**60
_END_OF = attrgetter("expected_end")
_LONGEST_DEFERRAL = 5 * 24 * 3600
"""Seconds. No entry is due before one that came so much earlier."""


def milliseconds(seconds: float) -> int:
    return round(min(seconds * 1000, _FOR_EVER))


def due_time(entry: QueueEntry) -> float:
    """An entry's arrival, deferred by its expected time multiplied by its GPUs or, if those are more, its pods."""
    size = max(sum(gpus_of(pod.template) for pod in entry.pods), len(entry.pods))
    return min(pod.created_at for pod in entry.pods) + min(size * entry.expected_seconds, _LONGEST_DEFERRAL)


class _PlaceInLine(NamedTuple):
    """The least is first in line."""

    negated_priority: float
    due: float
    sequence: int

    @staticmethod
    def of(entry: QueueEntry) -> _PlaceInLine:
        return _PlaceInLine(-entry.priority, due_time(entry), entry.first_sequence)


class _Reservation(NamedTuple):
    entry: QueueEntry
    rank: _PlaceInLine
    pods: list[PodRun]
    """The entry's, when the reservation was made."""
    start: float
    rows: Ints
    taken: Ints
    """(those rows, resources): what the entry will take."""
    shares_nodes: bool
    """False if more than resources could keep the entry from a node that has another pod."""


class Backfill:
    """Reserves nodes for the entry that is due first, if it is `enabled`. `Placing.sync` must have been called."""

    def __init__(self, cluster: SimulatedCluster, placing: Placing, *, enabled: bool) -> None:
        self.enabled = enabled
        self._cluster = cluster
        self._occupancy = cluster.occupancy
        self._placing = placing
        self._rejections = Rejections(cluster, placing)
        self._line: list[tuple[_PlaceInLine, int, QueueEntry]] = []
        """A heap of the entries that have been rejected."""
        self._in_line: set[QueueEntry] = set()
        self._numbers = count()
        self._hopeless: dict[QueueEntry, None] = {}
        """Those that no expected end makes room for. They reserve nothing."""
        self.newly_hopeless: list[QueueEntry] = []
        """Those that have become so since the backlog last cleared this."""
        self._reservation: _Reservation | None = None
        self._epoch = -1
        self._early_ends = 0
        self._spare: tuple[int, Ints] | None = None
        """With the fingerprint of the state that it is about."""

    @property
    def has_waiting(self) -> bool:
        return bool(self._line)

    @property
    def holder(self) -> QueueEntry | None:
        return self._reservation.entry if self._reservation else None

    @property
    def is_outdated(self) -> bool:
        if not (self._line or self._hopeless):
            return False
        if self._epoch != self._occupancy.epoch or self._early_ends != len(self._cluster.ended_early):
            return True
        held = self._reservation
        if held is None:
            return bool(self._line)
        return held.entry is not self._line[0][-1] or not _may_reserve(held.entry) or held.pods != held.entry.pods

    def note_waiting(self, entry: QueueEntry) -> None:
        if self.enabled and entry.pods and entry not in self._in_line:
            self._hopeless.pop(entry, None)
            self._in_line.add(entry)
            heappush(self._line, (_PlaceInLine.of(entry), next(self._numbers), entry))

    def update(self) -> bool:
        """Makes the reservation anew if it is outdated, or one ahead of it has taken its room. Whether it changed."""
        old = self._reservation
        if not (self.is_outdated or (old and (self._spare_room(old) < 0).any())):
            return False
        ended_early = self._cluster.ended_early[self._early_ends :]
        if self._epoch != self._occupancy.epoch or any(pod.expected_end == math.inf for pod in ended_early):
            for entry in list(self._hopeless):
                self.note_waiting(entry)
        self._epoch = self._occupancy.epoch
        self._early_ends += len(ended_early)
        self._spare = None
        self._reservation = new = self._reserve_for_first()
        if old and new and old.entry is new.entry and old.start == new.start and np.array_equal(old.rows, new.rows):
            return bool(ended_early)
        if old:
            self._cluster.queue.notify(BoundPodChanged(old.pods[0].template, None), self._cluster.now)
        if new and new.start > self._cluster.now and not (old and old.entry is new.entry):
            self._cluster.history.note("ReservedNodes", new.entry.name, message=f"to start by {new.start:.15g} s")
        return bool(old or new)

    def reserved_room(self) -> ReservedRoom | None:
        held = self._reservation
        if held is None:
            return None
        left = milliseconds(max(held.start - self._cluster.now, 0))
        return ReservedRoom(held.entry.priority, left, held.rows, self._spare_room(held).clip(0) * held.shares_nodes)

    def may_be_exempt(self, entry: QueueEntry) -> bool:
        """Whether it holds the reservation, or may be due before the entry that does although it reserves nothing."""
        held = self._reservation
        if entry in self._hopeless:
            return True
        return held is not None and (entry is held.entry or _PlaceInLine.of(entry) < held.rank)

    def closed_to(self, entry: QueueEntry) -> ClosedNodes | None:
        """The reserved nodes that an entry may not use."""
        return None if self._is_ahead(entry) else self._delayed_by(entry)

    def to_avoid(self, entry: QueueEntry) -> ClosedNodes | None:
        """The reserved nodes that an entry which is due earlier takes only if it has no room elsewhere."""
        return self._delayed_by(entry) if self._is_ahead(entry) else None

    def _is_ahead(self, entry: QueueEntry) -> bool:
        return self._reservation is not None and _PlaceInLine.of(entry) < self._reservation.rank

    def _delayed_by(self, entry: QueueEntry) -> ClosedNodes | None:
        """The reserved nodes on which an entry could delay the holder."""
        held = self._reservation
        reserved = self.reserved_room()
        if held is None or reserved is None or entry is held.entry or entry.pods[0].target:
            return None
        if milliseconds(entry.expected_seconds) <= reserved.milliseconds:
            return None
        total = self._occupancy.encoding.resources.demand[signatures_of(entry.pods)].sum(axis=0)
        closed = self._occupancy.no_rows()
        closed[reserved.rows] = (total > reserved.spare).any(axis=1)
        return ClosedNodes(closed, held.entry) if closed.any() else None

    def _spare_room(self, held: _Reservation) -> Ints:
        """(reserved rows, resources): what will be free once the holder has started. Negative if it cannot."""
        occupancy = self._occupancy
        if self._spare is None or self._spare[0] != occupancy.fingerprint:
            demand = occupancy.encoding.resources.demand
            names = occupancy.encoding.nodes.names
            free = occupancy.state.free[held.rows]
            for index, row in enumerate(held.rows.tolist()):
                leaving = [pod for pod in occupancy.pods_on[names[row]] if pod.expected_end <= held.start]
                free[index] += demand[signatures_of(leaving)].sum(axis=0)
            # A node may be overcommitted in a resource that the holder does not ask for.
            self._spare = occupancy.fingerprint, free.clip(0) - held.taken
        return self._spare[1]

    def _reserve_for_first(self) -> _Reservation | None:
        while self._line:
            entry = self._line[0][-1]
            if _may_reserve(entry):
                if reservation := self._earliest_start(entry):
                    return reservation
                self._hopeless[entry] = None
                self.newly_hopeless.append(entry)
            heappop(self._line)
            self._in_line.remove(entry)
        return None

    def _earliest_start(self, entry: QueueEntry) -> _Reservation | None:
        """Ends the running pods in a copy of the state, until the scheduler would start the entry."""
        occupancy = self._occupancy
        gangs = self._cluster.gangs.for_solver(entry.gangs)
        if not self._rejections.usable_nodes(entry.pods, gangs).any():
            return None
        state = occupancy.state.copy()
        queue = signatures_of(entry.pods)
        needs_all = sum(gang.min_member for gang in gangs.values() if not gang.satisfied) >= len(queue)
        least = Counter(queue.tolist()) if needs_all or not gangs else {}
        now = self._cluster.now
        running = sorted(chain.from_iterable(occupancy.pods_on.values()), key=_END_OF)
        for time, ending in chain([(now, iter(()))], groupby(running, _END_OF)):
            if time == math.inf:
                break
            for pod in ending:
                state.unbind(pod.signature, occupancy.rows[pod.host], pod.devices)
            if all(state.copies(signature).sum() >= pods for signature, pods in least.items()):
                placer = self._placing.trial_placer(state, self._placing.ranking_for(entry.pods[0]))
                if len(plan := Scheduler(Problem(state, queue, gangs), placer).schedule(runs_of(queue))):
                    # A pod that has overrun its limit may end at any moment.
                    return self._reservation_of(entry, max(time, now), plan)
        return None

    def _reservation_of(self, entry: QueueEntry, start: float, plan: Bindings) -> _Reservation:
        encoding = self._occupancy.encoding
        rows, of_pod = np.unique(plan.node, return_inverse=True)
        taken = np.zeros((len(rows), encoding.resources.demand.shape[1]), np.int64)
        np.add.at(taken, of_pod, encoding.resources.demand[plan.signature])
        rules = (rule for signature in set(plan.signature.tolist()) for rule in encoding.rules(signature).changing)
        shares_nodes = encoding.devices is None and all(isinstance(rule, Capacity) for rule in rules)
        return _Reservation(entry, _PlaceInLine.of(entry), list(entry.pods), start, rows, taken, shares_nodes)


def _may_reserve(entry: QueueEntry) -> bool:
    """Not one that has started, is gated or holds room already, nor the pod of a DaemonSet."""
    if entry.leader.place in ("", "gated") or entry.pods[0].target:
        return False
    return all(pod.waiting and not pod.hold for pod in entry.pods)
