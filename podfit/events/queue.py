"""The scheduling queue: active, backoff, and the pool of those that wait for an event."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import count
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias, get_args

if TYPE_CHECKING:
    from podfit.events.pods import PodRun

Place: TypeAlias = Literal["", "active", "backoff", "unschedulable", "gated", "in flight"]
_Heap: TypeAlias = list[tuple[Any, ...]]
"""Each item ends in a ticket and an entry, and is void once the entry has another ticket."""

POOL_TIMEOUT, POOL_PERIOD = 300, 30
_IDLE_PERIOD = POOL_TIMEOUT + POOL_PERIOD
LONG_QUEUE = 64
"""With more waiting pods than this, equal entries that fail together go on as a crowd."""


class AlreadyQueuedError(ValueError):
    """The entry has a place already, and nothing about it has changed."""


@dataclass(eq=False, slots=True)
class Entry:
    """A pod, or the waiting members of gangs that start together."""

    name: str
    priority: float = 0
    pods: list[PodRun] = field(default_factory=list)
    gangs: tuple[str, ...] = ()
    kind: Hashable = None
    """Entries of one kind and with the same rejectors are woken by the same events."""
    place: Place = ""
    timestamp: float = 0.0
    attempts: int = 0
    rejections: int = 0
    errors: int = 0
    rejectors: frozenset[str] = frozenset()
    message: str = ""
    first_stamp: int = 0
    stamp: int = 0
    """Orders equal timestamps."""
    ticket: int = 0
    counted: int = 0
    """How many pods it adds to the depth of its place."""
    heard: int = 0
    """While in flight, how many of the remembered events came before its pop."""
    judged: int = -1
    """How many changes the cluster had seen at its last attempt."""
    patient: bool = False
    """It waits for its turn and not for the cluster, so no flush wakes it."""
    crowd: Crowd | None = None

    @property
    def leader(self) -> Entry:
        """The entry whose place, timestamp and verdict hold for this one."""
        return self.crowd.leader if self.crowd else self

    @property
    def all_attempts(self) -> int:
        return self.attempts + (self.crowd.rounds if self.crowd and self.crowd.leader is not self else 0)


@dataclass(eq=False)
class Crowd:
    """Equal entries at the longest backoff. One attempt of the leader stands for one of each, if it fails.

    Without this a backlog would cost the square of its length, since every pod that ends wakes all of it.
    """

    leader: Entry
    followers: _Heap = field(default_factory=list)
    pods: int = 0
    """Of the followers."""
    rounds: int = 0

    def take(self, entry: Entry, attempts: int) -> None:
        entry.crowd, entry.attempts, entry.counted = self, attempts - self.rounds, len(entry.pods)
        self.pods += entry.counted
        heappush(self.followers, (entry.stamp, entry.ticket, entry))


class Event(Protocol):
    @property
    def ignored_by(self) -> frozenset[str]:
        """The rejectors for which it never wakes a pod."""

    def wakes(self, entry: Entry) -> bool: ...


class Queue:
    """With `by_arrival`, a failed attempt does not send an entry behind its equals."""

    def __init__(
        self,
        initial_backoff: float = 1.0,
        max_backoff: float = 10.0,
        *,
        pop_from_backoff: bool = False,
        by_arrival: bool = False,
    ) -> None:
        self.initial_backoff, self.max_backoff = initial_backoff, max_backoff
        self.pop_from_backoff, self.by_arrival = pop_from_backoff, by_arrival
        self._doublings = math.log2(max_backoff) - math.log2(initial_backoff) + 2
        self.cycle = 0
        self.depth: dict[Place, int] = dict.fromkeys(get_args(Place), 0)
        """The pods in each place."""
        self._numbers = count(1)
        self._active: _Heap = []
        self._backoff: _Heap = []
        self._after_error: _Heap = []
        self._oldest: _Heap = []
        self._pool: dict[frozenset[str], dict[Hashable, dict[Entry, None]]] = {}
        self._events: list[Event] = []
        self._gathering: dict[Hashable, Entry] = {}
        """For each shape, the entry that failed last."""

    def delay(self, entry: Entry) -> float:
        failures = entry.errors or entry.rejections
        if failures > self._doublings:
            return self.max_backoff
        return min(math.ldexp(self.initial_backoff, failures - 1), self.max_backoff) if failures else 0.0

    def expiry(self, entry: Entry) -> float:
        """When its delay is over."""
        exact = entry.timestamp + (delay := self.delay(entry))
        return math.floor(exact) + 1 if self.pop_from_backoff and delay else exact

    def next_stamp(self) -> int:
        return next(self._numbers)

    def add(self, entry: Entry, now: float, *, gated: bool = False) -> None:
        """Among its equals it stands where its first pod was created."""
        self._refuse_duplicate(entry, allowed="")
        entry.timestamp = now
        entry.stamp = entry.first_stamp = min((pod.number for pod in entry.pods), default=0) or next(self._numbers)
        self._move(entry, "gated" if gated else "active")

    def pop(self) -> Entry | None:
        head = _head(self._active) or (_head(self._backoff) if self.pop_from_backoff else None)
        if head is None:
            return None
        entry: Entry = head[-1]
        if not self.depth["in flight"]:
            self._events.clear()
        self._move(entry, "in flight")
        self.cycle += 1
        entry.attempts += 1
        entry.heard = len(self._events)
        return entry

    def catch_up(self, entry: Entry) -> None:
        """The verdict on an entry in flight takes in all that has happened so far."""
        entry.heard = len(self._events)

    def reject(self, entry: Entry, now: float, rejectors: Iterable[str], shape: Hashable = None) -> None:
        """Returns an entry from a failed attempt. No rejectors stand for an internal error.

        Entries with one `shape` get the same verdicts. A long queue gathers them, and keeps the order of its ties.
        """
        if not entry.place:
            return
        self._refuse_duplicate(entry, allowed="in flight")
        settled = sum(self.depth.values()) > LONG_QUEUE and self.delay(entry) == self.max_backoff
        entry.stamp = entry.stamp if settled or entry.crowd else next(self._numbers)
        entry.timestamp, entry.rejectors = now, frozenset(rejectors)
        if entry.crowd:
            entry.crowd.rounds += 1
        if not entry.rejectors:
            entry.errors += 1
            self._move(entry, "backoff")
            return
        entry.rejections, entry.errors = entry.rejections + 1, 0
        if entry.heard < len(self._events) and any(_matches(event, entry) for event in self._events[entry.heard :]):
            self._wake(entry, now)
        else:
            self._move(self._gathered(entry, shape) if settled and shape is not None else entry, "unschedulable")

    def single_out(self, entry: Entry) -> None:
        """Takes an entry out of its crowd. The crowd of one in flight has yet to be popped."""
        if (crowd := entry.crowd) is None:
            return
        leader, head = crowd.leader, _head(crowd.followers)
        place, other = leader.place, entry if entry is not leader else head and head[-1]
        if other:
            crowd.pods -= other.counted
            other.attempts, other.counted, other.crowd = other.all_attempts, 0, None
            other.timestamp, other.rejectors, other.judged = leader.timestamp, leader.rejectors, leader.judged
            other.rejections, other.message = leader.rejections, leader.message
            for pod in other.pods:
                pod.condition = pod.verdict_of(leader)
            if entry is leader:
                crowd.leader, other.crowd = other, crowd
        entry.crowd = None
        self._move(leader, place)
        if other:
            self._move(other, "active" if place == "in flight" else place)

    def disperse(self, entries: Iterable[Entry]) -> None:
        """For when entries that were equal may no longer be."""
        self._gathering.clear()
        for entry in entries:
            self.single_out(entry)

    def _gathered(self, entry: Entry, shape: Hashable) -> Entry:
        """The leader of the entry's crowd, once any other of its shape that has failed at this instant has joined."""
        other = self._gathering.get(shape)
        self._gathering[shape] = entry
        if other is None or other is entry or other.place != "unschedulable":
            return entry
        if (other.timestamp, other.rejectors, other.judged) != (entry.timestamp, entry.rejectors, entry.judged):
            return entry
        crowds = [each.crowd or Crowd(each) for each in (entry, other)]
        small, large = sorted(crowds, key=lambda crowd: crowd.pods)
        leader, second = sorted((entry, other), key=lambda each: each.stamp)
        for _, ticket, each in small.followers:
            if ticket == each.ticket:
                large.take(each, each.all_attempts)
        for each in (leader, second):
            self._move(each, "")
        large.leader, leader.crowd, self._gathering[shape] = leader, large, leader
        large.take(second, second.attempts)
        return leader

    def remove(self, entry: Entry) -> None:
        self.single_out(entry)
        self._move(entry, "")

    def update(self, entry: Entry, priority: float, kind: Hashable, *, gated: bool = False) -> None:
        """Takes note of an entry's changed pods. It keeps its timestamp, and losing its last gate makes it active."""
        self.single_out(entry)
        place = "gated" if gated else "active" if entry.place == "gated" else entry.place
        self._move(entry, "")
        entry.priority, entry.kind = priority, kind
        self._move(entry, place)

    def activate(self, entry: Entry) -> None:
        """Ignores any delay."""
        self.single_out(entry)
        if entry.place in ("unschedulable", "backoff"):
            self._move(entry, "active")

    def start_over(self, entry: Entry, now: float) -> None:
        """Sends a waiting entry to backoff as if it had failed just now."""
        self.single_out(entry)
        if entry.place in ("unschedulable", "backoff", "active"):
            self._move(entry, "in flight")
            entry.timestamp, entry.stamp = now, next(self._numbers)
            self._wake(entry, now)

    def notify(self, event: Event, now: float, only: Entry | None = None) -> None:
        """Wakes the pooled entries that the event may help. An event about one entry names it as `only`."""
        if self.depth["in flight"]:
            self._events.append(event if only is None else _About(only, event))
        if only is not None:
            self.single_out(only)
            woken = [only] if only.place == "unschedulable" and _matches(event, only) else []
        else:
            woken = [
                entry
                for rejectors, kinds in self._pool.items()
                if not rejectors <= event.ignored_by
                for alike in kinds.values()
                if event.wakes(next(iter(alike)))
                for entry in alike
            ]
        for entry in woken:
            self._wake(entry, now)

    def flush(self, now: float) -> None:
        """Does what the two periodic flushes have done by now."""
        while (head := _head(self._oldest)) and _pool_tick(head[0]) <= now:
            self._wake(head[-1], now)
        for heap in (self._backoff, self._after_error):
            while (head := _head(heap)) and math.ceil(head[0]) <= now:
                self._move(head[-1], "active")

    def next_backoff_flush(self) -> float:
        heads = filter(None, (_head(self._backoff), _head(self._after_error)))
        return min((float(math.ceil(head[0])) for head in heads), default=math.inf)

    def next_pool_flush(self) -> float:
        head = _head(self._oldest)
        return _pool_tick(head[0]) if head else math.inf

    def pooled(self) -> Iterable[Entry]:
        """Those that a flush can wake, without their followers."""
        return (item[-1] for item in self._oldest if item[-2] == item[-1].ticket)

    def fail_until(self, end: float) -> None:
        """Counts, without running them, the pool's retries before `end`. The caller knows that each would fail."""
        retried, is_long = [], sum(self.depth.values()) > LONG_QUEUE
        for entry in self.pooled():
            if (first := _pool_tick(entry.timestamp)) < end:
                retries = math.ceil((end - first) / _IDLE_PERIOD)
                retried.append((first + (retries - 1) * _IDLE_PERIOD, retries, entry))
        # Of those that share their last tick, one that has been retried less often was stamped before the others.
        retried.sort(key=lambda each: (each[0], -each[2].priority, each[1], each[2].timestamp, each[2].stamp))
        for last, retries, entry in retried:
            entry.timestamp, entry.stamp = last, entry.stamp if is_long else next(self._numbers)
            if entry.crowd:
                entry.crowd.rounds += retries
            entry.attempts, entry.rejections = entry.attempts + retries, entry.rejections + retries
            self.cycle += retries
            self._move(entry, "unschedulable")

    def _refuse_duplicate(self, entry: Entry, allowed: Place) -> None:
        if entry.place != allowed:
            raise AlreadyQueuedError(f"{entry.name} is already in the queue: {entry.place}")

    def _wake(self, entry: Entry, now: float) -> None:
        self._move(entry, "backoff" if now < self.expiry(entry) else "active")

    def _move(self, entry: Entry, place: Place) -> None:
        if entry.place == "unschedulable":
            kinds = self._pool[entry.rejectors]
            del (alike := kinds[entry.kind])[entry]
            if not alike:
                del kinds[entry.kind]
        self.depth[entry.place] -= entry.counted
        entry.place, entry.ticket = place, next(self._numbers)
        entry.counted = (len(entry.pods) or 1) + (entry.crowd.pods if entry.crowd else 0) if place else 0
        self.depth[place] += entry.counted
        if place == "in flight":
            return
        order = (entry.first_stamp, 0) if self.by_arrival else (entry.timestamp, entry.stamp)
        if place == "active":
            heappush(self._active, (-entry.priority, *order, entry.ticket, entry))
        elif place == "backoff":
            heap = self._after_error if entry.errors else self._backoff
            heappush(heap, (self.expiry(entry), -entry.priority, *order, entry.ticket, entry))
        elif place == "unschedulable":
            self._pool.setdefault(entry.rejectors, {}).setdefault(entry.kind, {})[entry] = None
            if not entry.patient:
                heappush(self._oldest, (entry.timestamp, entry.ticket, entry))


@dataclass(frozen=True)
class _About:
    entry: Entry
    event: Event

    @property
    def ignored_by(self) -> frozenset[str]:
        return self.event.ignored_by

    def wakes(self, entry: Entry) -> bool:
        return entry is self.entry and self.event.wakes(entry)


def _matches(event: Event, entry: Entry) -> bool:
    return not entry.rejectors <= event.ignored_by and event.wakes(entry)


def _pool_tick(timestamp: float) -> float:
    """The first flush of the pool that finds the timestamp more than `POOL_TIMEOUT` old."""
    return float((timestamp + POOL_TIMEOUT) // POOL_PERIOD + 1) * POOL_PERIOD


def _head(heap: _Heap) -> tuple[Any, ...] | None:
    while heap and heap[0][-2] != heap[0][-1].ticket:
        heappop(heap)
    return heap[0] if heap else None
