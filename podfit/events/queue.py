"""The scheduling queue: active, backoff, and the pool of those that wait for an event."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable
from heapq import heappop, heappush
from itertools import count
from typing import Any, TypeAlias, get_args

from podfit.events.pods import Cohort, EqualEntries, Place, QueueEntry
from podfit.events.waking import RESOURCES, BoundPodChanged, ClusterEvent

_Heap: TypeAlias = list[tuple[Any, ...]]
"""Each item ends in a version and an entry, and is void once the entry has another version."""

POOL_TIMEOUT = 300
"""Seconds in the pool after which an entry is tried again, though no event has woken it."""
_POOL_PERIOD = 30
"""Seconds between the flushes of the pool."""
_RETRY_PERIOD = POOL_TIMEOUT + _POOL_PERIOD
LONG_QUEUE = 64
"""With more waiting pods than this, equal entries that fail together go on as `EqualEntries`."""


class AlreadyQueuedError(ValueError):
    """The entry has a place already, and nothing about it has changed."""


class SchedulingQueue:
    """With `by_arrival`, a failed attempt does not send an entry behind its equals."""

    def __init__(
        self,
        initial_backoff: float = 1.0,
        max_backoff: float = 10.0,
        *,
        pop_from_backoff: bool = False,
        by_arrival: bool = False,
    ) -> None:
        self._initial_backoff = initial_backoff
        self._max_backoff = max_backoff
        self._pop_from_backoff = pop_from_backoff
        self._by_arrival = by_arrival
        self._most_doublings = math.log2(max_backoff) - math.log2(initial_backoff) + 2
        self.cycle = 0
        self.depth: dict[Place, int] = dict.fromkeys(get_args(Place), 0)
        """The pods in each place."""
        self._numbers = count(1)
        self._active: _Heap = []
        self._backoff: _Heap = []
        self._error_backoff: _Heap = []
        self._pool_by_age: _Heap = []
        self._pool: dict[frozenset[str], dict[Hashable, dict[QueueEntry, None]]] = {}
        """By rejectors, and then by wake key."""
        self.backlog: dict[QueueEntry, None] = {}
        """Unschedulable entries that are not in the pool. No flush and no change to another pod wakes them."""
        self._cohorts: dict[Cohort, None] = {}
        self._events: list[tuple[ClusterEvent, QueueEntry | None]] = []
        """Those that came while an entry was in flight, each with the one entry that it is about, if any."""
        self._last_failed: dict[Hashable, QueueEntry] = {}
        """By shape."""

    def delay(self, failures: int) -> float:
        """The seconds of backoff after so many failures."""
        if not failures:
            return 0.0
        if failures > self._most_doublings:
            return self._max_backoff
        return min(math.ldexp(self._initial_backoff, failures - 1), self._max_backoff)

    def expiry(self, entry: QueueEntry) -> float:
        """When its backoff is over."""
        delay = self.delay(entry.errors or entry.rejections)
        exact = entry.timestamp + delay
        return math.floor(exact) + 1 if self._pop_from_backoff and delay else exact

    def next_sequence(self) -> int:
        return next(self._numbers)

    def add(self, entry: QueueEntry, now: float, *, gated: bool = False) -> None:
        """Among its equals it stands where its first pod was created."""
        _require_place(entry, "")
        entry.timestamp = now
        entry.sequence = min((pod.number for pod in entry.pods), default=0) or next(self._numbers)
        entry.first_sequence = entry.sequence
        self._move(entry, "gated" if gated else "active")

    def pop(self) -> QueueEntry | None:
        head = _head(self._active)
        if head is None and self._pop_from_backoff:
            head = _head(self._backoff)
        if head is None:
            return None
        entry: QueueEntry = head[-1]
        if not self.depth["in flight"]:
            self._events.clear()
        self._move(entry, "in flight")
        self.cycle += 1
        entry.attempts += 1
        entry.events_seen = len(self._events)
        return entry

    def mark_events_seen(self, entry: QueueEntry) -> None:
        """Says that the attempt on an entry in flight takes into account all that has happened so far."""
        entry.events_seen = len(self._events)

    def reject(self, entry: QueueEntry, now: float, rejectors: Iterable[str], shape: Hashable = None) -> None:
        """Returns an entry from a failed attempt. No rejectors stand for an internal error.

        Entries with one `shape` fail alike. A long queue joins them, and keeps the order of its ties.
        """
        if not entry.place:
            return
        _require_place(entry, "in flight")
        may_join = shape is not None and self.is_long() and self.has_longest_backoff(entry)
        if entry.equals:
            entry.equals.shared_attempts += 1
        if entry.is_cohort or not (entry.equals or may_join):
            entry.sequence = next(self._numbers)
        entry.timestamp = now
        entry.rejectors = frozenset(rejectors)
        if not entry.rejectors:
            entry.errors += 1
            self._move(entry, "backoff")
            return
        entry.rejections += 1
        entry.errors = 0
        if entry.events_seen < len(self._events) and self._missed_an_event(entry):
            self._wake(entry, now)
        elif may_join:
            self._move(self._join_equals(entry, shape), "unschedulable")
        else:
            self._move(entry, "unschedulable")

    def move_to_backlog(self, entry: QueueEntry) -> None:
        """For a rejected entry. The caller sees to it that the entry is activated when other pods make room."""
        self._move(entry, "unschedulable", in_backlog=True)

    def has_longest_backoff(self, entry: QueueEntry) -> bool:
        return self.delay(entry.errors or entry.rejections) == self._max_backoff

    def new_cohort(self, first: QueueEntry) -> Cohort:
        """An empty one, in the place of an entry that has just been rejected."""
        # Any pod will do, as the end of a pod wakes all that lack resources.
        leader = QueueEntry("cohort", first.priority, first.pods[:1], rank=math.inf, is_cohort=True)
        leader.timestamp = first.timestamp
        leader.sequence = next(self._numbers)
        leader.rejections = first.rejections
        leader.rejectors = frozenset({RESOURCES})
        cohort = Cohort(leader)
        leader.equals = cohort
        self._cohorts[cohort] = None
        return cohort

    def join(self, cohort: Cohort, entries: Iterable[QueueEntry]) -> None:
        """For entries that have just been rejected, alone or as all the members of another cohort."""
        for entry in entries:
            attempts = entry.all_attempts
            if isinstance(entry.equals, Cohort):
                self._drop(entry.equals)
                entry.pods_counted = 0
            self._move(entry, "")
            cohort.add_follower(entry, attempts)
        self._move(cohort.leader, "unschedulable")

    def dissolve_cohorts(self) -> None:
        """Each member goes on by itself, from the place that it has in its cohort."""
        for cohort in list(self._cohorts):
            self._dissolve(cohort)

    def take_from_cohort(self, entry: QueueEntry) -> None:
        """It goes on by itself, ahead of the other members. If the cohort is in flight, both go back to active."""
        cohort = entry.equals
        assert isinstance(cohort, Cohort)
        leader = cohort.leader
        place = "active" if leader.place == "in flight" else leader.place
        _stop_following(entry, cohort)
        entry.sequence = leader.sequence
        del cohort.members[entry]
        self._move(entry, place)
        if cohort.members:
            self._move(leader, place)
        else:
            self._drop(cohort)

    def separate(self, entry: QueueEntry) -> None:
        """Takes an entry out of its `EqualEntries`. If it is in flight, the others go back to active."""
        equals = entry.equals
        if equals is None:
            return
        if isinstance(equals, Cohort):
            self._dissolve(equals)
            return
        leader = equals.leader
        place = leader.place
        follower: QueueEntry | None = entry
        if entry is leader:
            head = _head(equals.followers)
            follower = head[-1] if head else None
        if follower:
            _stop_following(follower, equals)
            if entry is leader:
                equals.leader = follower
                follower.equals = equals
        entry.equals = None
        self._move(leader, place)
        if follower:
            self._move(follower, "active" if place == "in flight" else place)

    def separate_all(self, entries: Iterable[QueueEntry]) -> None:
        """For when entries that were equal may no longer be."""
        self._last_failed.clear()
        for entry in entries:
            self.separate(entry)

    def remove(self, entry: QueueEntry) -> None:
        if isinstance(entry.equals, Cohort):
            self.take_from_cohort(entry)
        self.separate(entry)
        self._move(entry, "")

    def update(self, entry: QueueEntry, priority: float, wake_key: Hashable, *, gated: bool = False) -> None:
        """Takes note of an entry's changed pods. It keeps its timestamp, and losing its last gate makes it active."""
        self.separate(entry)
        place = entry.place
        if gated:
            place = "gated"
        elif place == "gated" or entry in self.backlog:
            place = "active"
        self._move(entry, "")
        entry.priority = priority
        entry.wake_key = wake_key
        self._move(entry, place)

    def activate(self, entry: QueueEntry) -> None:
        """Makes a waiting entry active, whatever is left of its backoff."""
        self.separate(entry)
        if entry.place in ("unschedulable", "backoff"):
            self._move(entry, "active")

    def restart_backoff(self, entry: QueueEntry, now: float) -> None:
        """Sends a waiting entry to backoff as if it had failed just now."""
        self.separate(entry)
        if entry.place in ("unschedulable", "backoff", "active"):
            self._move(entry, "in flight")
            entry.timestamp = now
            entry.sequence = next(self._numbers)
            self._wake(entry, now)

    def notify(self, event: ClusterEvent, now: float, only: QueueEntry | None = None) -> None:
        """Wakes the pooled entries that the event may help. An event about one entry names it as `only`."""
        if self.depth["in flight"]:
            self._events.append((event, only))
        if only is not None:
            self.separate(only)
            if only.place == "unschedulable" and event.wakes(only):
                self._wake(only, now)
            return
        if not (isinstance(event, BoundPodChanged) and (event.old is None or event.new is None)):
            self.dissolve_cohorts()
        woken = [
            entry
            for rejectors, by_key in self._pool.items()
            if not rejectors <= event.ignored_by
            for alike in by_key.values()
            if event.wakes(next(iter(alike)))
            for entry in alike
        ]
        if not isinstance(event, BoundPodChanged):
            woken += filter(event.wakes, self.backlog)
        for entry in woken:
            self._wake(entry, now)

    def flush(self, now: float) -> None:
        """Does what the two periodic flushes have done by now."""
        while (head := _head(self._pool_by_age)) and _pool_flush_for(head[0]) <= now:
            self._wake(head[-1], now)
        if not self.depth["backoff"]:
            return
        for heap in (self._backoff, self._error_backoff):
            while (head := _head(heap)) and math.ceil(head[0]) <= now:
                self._move(head[-1], "active")

    def next_backoff_flush(self) -> float:
        if not self.depth["backoff"]:
            return math.inf
        heads = filter(None, (_head(self._backoff), _head(self._error_backoff)))
        return float(math.ceil(min(head[0] for head in heads)))

    def next_pool_flush(self) -> float:
        head = _head(self._pool_by_age)
        return _pool_flush_for(head[0]) if head else math.inf

    def pooled(self) -> Iterable[QueueEntry]:
        """The entries that a flush can wake, without their followers."""
        return (entry for _, version, entry in self._pool_by_age if version == entry.version)

    def count_failures_until(self, end: float) -> None:
        """Counts, without running them, the pool's retries before `end`. The caller knows that each would fail."""
        retried = []
        for entry in self.pooled():
            last, retries = _last_pool_retry(entry.timestamp, end)
            if retries:
                retried.append((last, retries, entry))
        # Of those that share their last flush, one that has been retried less often failed before the others.
        retried.sort(key=lambda each: (each[0], -each[2].priority, each[1], *_order_of(each[2])))
        for last, retries, entry in retried:
            entry.timestamp = last
            if entry.is_cohort or not entry.equals:
                entry.sequence = next(self._numbers)
            if entry.equals:
                entry.equals.shared_attempts += retries
            entry.attempts += retries
            entry.rejections += retries
            self.cycle += retries
            self._move(entry, "unschedulable")

    def is_long(self) -> bool:
        return sum(self.depth.values()) > LONG_QUEUE

    def _missed_an_event(self, entry: QueueEntry) -> bool:
        """Whether an event that came during its attempt would have woken it."""
        return any(only in (None, entry) and event.wakes(entry) for event, only in self._events[entry.events_seen :])

    def _join_equals(self, entry: QueueEntry, shape: Hashable) -> QueueEntry:
        """Joins the entry with any other of its shape that has failed at this instant, and returns their leader."""
        other = self._last_failed.get(shape)
        self._last_failed[shape] = entry
        if other is None or other is entry or other.place != "unschedulable" or _failure(other) != _failure(entry):
            return entry
        both = [each.equals or EqualEntries(each) for each in (entry, other)]
        smaller, larger = sorted(both, key=lambda equals: equals.follower_pods)
        leader, second = sorted((entry, other), key=lambda each: each.sequence)
        for _, version, follower in smaller.followers:
            if version == follower.version:
                larger.add_follower(follower, follower.all_attempts)
        self._move(leader, "")
        self._move(second, "")
        larger.leader = leader
        leader.equals = larger
        larger.add_follower(second, second.attempts)
        self._last_failed[shape] = leader
        return leader

    def _dissolve(self, cohort: Cohort) -> None:
        for member in list(cohort.members):
            self.take_from_cohort(member)

    def _drop(self, cohort: Cohort) -> None:
        self._cohorts.pop(cohort, None)
        self._move(cohort.leader, "")

    def _wake(self, entry: QueueEntry, now: float) -> None:
        self._move(entry, "backoff" if now < self.expiry(entry) else "active")

    def _move(self, entry: QueueEntry, place: Place, *, in_backlog: bool = False) -> None:
        if entry in self.backlog:
            del self.backlog[entry]
        elif entry.place == "unschedulable":
            by_key = self._pool[entry.rejectors]
            alike = by_key[entry.wake_key]
            del alike[entry]
            if not alike:
                del by_key[entry.wake_key]
        self.depth[entry.place] -= entry.pods_counted
        entry.place = place
        entry.version = next(self._numbers)
        if not place:
            entry.pods_counted = 0
            return
        own_pods = 0 if entry.is_cohort else len(entry.pods) or 1
        entry.pods_counted = own_pods + (entry.equals.follower_pods if entry.equals else 0)
        self.depth[place] += entry.pods_counted
        if place == "in flight":
            return
        order = (entry.first_sequence, 0, 0) if self._by_arrival else _order_of(entry)
        if place == "active":
            heappush(self._active, (-entry.priority, *order, entry.version, entry))
        elif place == "backoff":
            heap = self._error_backoff if entry.errors else self._backoff
            heappush(heap, (self.expiry(entry), -entry.priority, *order, entry.version, entry))
        elif in_backlog:
            self.backlog[entry] = None
        elif place == "unschedulable":
            self._pool.setdefault(entry.rejectors, {}).setdefault(entry.wake_key, {})[entry] = None
            if not entry.waits_for_turn:
                heappush(self._pool_by_age, (entry.timestamp, entry.version, entry))


def _require_place(entry: QueueEntry, place: Place) -> None:
    if entry.place != place:
        raise AlreadyQueuedError(f"{entry.name} is already in the queue: {entry.place}")


def _order_of(entry: QueueEntry) -> tuple[float, int, float]:
    """Among entries of one priority."""
    return entry.timestamp, entry.sequence, entry.rank


def _failure(entry: QueueEntry) -> object:
    return entry.timestamp, entry.rejectors, entry.changes_seen


def _stop_following(follower: QueueEntry, equals: EqualEntries) -> None:
    """Gives a follower, as its own, the attempts that the leader has made for it and the last one's result."""
    leader = equals.leader
    equals.follower_pods -= follower.pods_counted
    follower.attempts = follower.all_attempts
    follower.pods_counted = 0
    follower.equals = None
    follower.timestamp = leader.timestamp
    follower.rejections = leader.rejections
    if leader.is_cohort:
        return
    follower.rejectors = leader.rejectors
    follower.changes_seen = leader.changes_seen
    follower.message = leader.message
    for pod in follower.pods:
        pod.condition = pod.condition_under(leader)


def _last_pool_retry(failed_at: float, end: float) -> tuple[float, int]:
    """When an entry that no event wakes has last failed before `end`, and how many retries it has had by then."""
    first = _pool_flush_for(failed_at)
    if first >= end:
        return failed_at, 0
    retries = math.ceil((end - first) / _RETRY_PERIOD)
    return first + (retries - 1) * _RETRY_PERIOD, retries


def _pool_flush_for(timestamp: float) -> float:
    """The first flush of the pool that finds the timestamp more than `POOL_TIMEOUT` old."""
    return float((timestamp + POOL_TIMEOUT) // _POOL_PERIOD + 1) * _POOL_PERIOD


def _head(heap: _Heap) -> tuple[Any, ...] | None:
    while heap and heap[0][-2] != heap[0][-1].version:
        heappop(heap)
    return heap[0] if heap else None
