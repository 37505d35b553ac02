"""The waiting entries that no node has the resources for. Each is tried again only once there is room for it.

The scheduler tries them all whenever a pod ends, which costs the square of the queue's length. The test for room is one
that every successful attempt passes, so only attempts that would fail are skipped.

Those attempts do decide the order of the queue, which is by the last failure. Entries that a pod's end has woken fail
together from then on, and keep their order. One that has come since goes before or behind them all, as the periodic
flush of the pool has it.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from functools import partial
from itertools import count

import numpy as np

from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.resources import POD_SLOT
from podfit.events.clock import TimerKind
from podfit.events.pods import QueueEntry
from podfit.events.queue import last_pool_retry
from podfit.events.waking import CORDONED, RESOURCES, SELECTOR, TAINTS
from podfit.simulation.cluster import SimulatedCluster
from podfit.simulation.needs import DEMAND, DOMAINS, PODS, PRIORITY, RANK, EntryNeed, NeedTable

MANY_REJECTIONS = 1_000
"""Until so many attempts have failed, a short queue has all its retries, so that they are counted."""
_TESTED = frozenset({RESOURCES, SELECTOR, TAINTS, CORDONED})
"""The plugins whose verdicts the test for room takes in."""
_FIRST_CHUNK = 16
"""How many needs are tested on all nodes at once. It doubles each time that none of them has room."""


class Backlog:
    """`Placing.sync` must have been called. With `preemption`, the pods of lower priority count as room."""

    def __init__(self, cluster: SimulatedCluster, *, preemption: bool) -> None:
        self._cluster = cluster
        self._occupancy = cluster.occupancy
        self._queue = cluster.queue
        self._preemption = preemption
        self._rejections = 0
        self._top_priority = -math.inf
        """Of all the entries that it has been offered."""
        self._newcomers: dict[QueueEntry, int] = {}
        """Those that no pod's end has woken yet, with their versions. The others are in `_needs`."""
        self._activated: dict[QueueEntry, int] = {}
        """The ranks of those that it has made active since the last wake. One that fails keeps its rank."""
        self._releases = 0
        """`SchedulingQueue.releases` when the newcomers were last ranked."""
        self._woken_at = 0.0
        self._rank_numbers = count(1)
        self._epoch = -1
        self._needs = NeedTable(0)
        self._domains: Ints = np.zeros((0, 0), np.int64)
        """(kinds of pod, rows): the domain in which such pods must stay together; -1 where they cannot go."""
        self._most_domains = 1
        self._domain_index: dict[Hashable, int] = {}
        self._need_of_pod: dict[int, EntryNeed] = {}
        """By signature, for pods that are in no gang."""

    @property
    def may_have_room(self) -> bool:
        """Whether anything has happened that `activate_next` has yet to look at."""
        occupancy = self._occupancy
        has_changed = bool(occupancy.freed) or occupancy.encoder.stale or occupancy.epoch != self._epoch
        return has_changed and bool(self._queue.backlog)

    def keep(self, entry: QueueEntry) -> None:
        """Takes in an entry that has just been rejected, if it is for want of resources and the run is a busy one."""
        self._rejections += 1
        if self._cluster.chance or not (self._rejections > MANY_REJECTIONS or self._queue.is_long()):
            return
        self._follow_epoch()
        need = self._need(entry)
        if need is None:
            return
        self._top_priority = max(self._top_priority, need.priority)
        if self._lacks_room(entry, need):
            if not self._queue.backlog:
                self._occupancy.freed.clear()
                self._releases = self._queue.releases
            self._queue.move_to_backlog(entry)
            if entry in self._activated:
                self._needs.add(need, entry, self._activated.pop(entry))
            else:
                self._newcomers[entry] = entry.version

    def activate_next(self) -> None:
        """Makes active the first entry that there is room for."""
        if not self.may_have_room:
            return
        self._follow_epoch()
        if self._releases != self._queue.releases:
            self._rank_newcomers()
        freed = self._occupancy.freed
        backoff_ends = math.inf
        slots = self._slots_with_room()
        while (slot := next(slots, None)) is not None:
            entry = self._needs.first(slot)
            if entry is None:
                slots = self._slots_with_room()
            elif (ready_at := self._queue.expiry(entry)) > self._cluster.now:
                backoff_ends = min(backoff_ends, math.ceil(ready_at))
            else:
                self._activated[entry] = int(self._needs.columns[RANK, slot])
                self._needs.drop_first(slot)
                self._queue.activate(entry)
                return
        if backoff_ends < math.inf:
            self._cluster.clock.at(backoff_ends, TimerKind.EVENT, partial(freed.update, tuple(freed)))
        freed.clear()

    def _lacks_room(self, entry: QueueEntry, need: EntryNeed) -> bool:
        """For a single pod that can preempt nothing, its attempt has just shown that."""
        if not entry.gangs and entry.rejectors <= _TESTED and not self._occupancy.has_pods_below(need.priority):
            return True
        return not self._has_room(np.array(need.column())[:, None], *self._room())[0]

    def _rank_newcomers(self) -> None:
        """Room has been freed, which wakes all the entries: they would be tried in the order of their last failures."""
        now = self._cluster.now
        others = (last_pool_retry(self._woken_at, now)[0], self._woken_at)
        newcomers = sorted(
            ((last_pool_retry(entry.timestamp, now)[0], entry.timestamp), entry.sequence, entry)
            for entry, version in self._newcomers.items()
            if version == entry.version
        )
        for *_, entry in reversed([each for each in newcomers if each[0] < others]):
            self._add(entry, -next(self._rank_numbers))
        for *_, entry in [each for each in newcomers if each[0] >= others]:
            self._add(entry, next(self._rank_numbers))
        self._newcomers.clear()
        self._activated.clear()
        self._releases = self._queue.releases
        self._woken_at = now

    def _add(self, entry: QueueEntry, rank: int) -> None:
        if need := self._need(entry):
            self._needs.add(need, entry, rank)
        else:
            self._queue.activate(entry)

    def _follow_epoch(self) -> None:
        """Rows, columns and signatures hold for one epoch."""
        occupancy = self._occupancy
        if self._epoch == occupancy.epoch:
            return
        self._epoch = occupancy.epoch
        ranks = self._needs.ranks()
        self._needs = NeedTable(occupancy.state.free.shape[1])
        self._domains = np.zeros((0, len(occupancy.ties)), np.int64)
        self._most_domains = 1
        self._domain_index = {}
        self._need_of_pod = {}
        occupancy.freed.update(occupancy.nodes)
        for entry, rank in ranks.items():
            self._add(entry, rank)

    def _need(self, entry: QueueEntry) -> EntryNeed | None:
        """None for an entry that holds room or may come to, and for the pod of a DaemonSet."""
        pods = entry.pods
        if pods[0].target or any(pod.hold for pod in pods):
            return None
        if not entry.gangs:
            signature = pods[0].signature
            if signature not in self._need_of_pod:
                self._need_of_pod[signature] = self._need_for(entry, 1)
            return self._need_of_pod[signature]
        least = 1
        for name in entry.gangs:
            group = self._cluster.gangs.current.get(name)
            if group is None or group.gang is None or not group.gang.strict:
                return None
            if len(entry.gangs) == 1 and not group.satisfied:
                least = max(min(group.gang.min_member, len(pods)), 1)
        return self._need_for(entry, least)

    def _need_for(self, entry: QueueEntry, pods: int) -> EntryNeed:
        signatures = list({pod.signature for pod in entry.pods})
        demand = self._occupancy.encoding.resources.demand[signatures].min(axis=0)
        return EntryNeed(pods, entry.pods[0].priority, self._domains_of(signatures), tuple(demand.tolist()))

    def _domains_of(self, signatures: list[int]) -> int:
        rules = [self._occupancy.encoding.rules(each) for each in signatures]
        shared = (group for group in rules[0].groups if group.required and all(group in each.groups for each in rules))
        topology = next((group.counter.topology for group in shared), None)
        key = (frozenset(id(each.allowed) for each in rules), topology)
        if key not in self._domain_index:
            allowed = np.logical_or.reduce([each.allowed for each in rules]) & self._occupancy.state.present
            self._domain_index[key] = len(self._domains)
            self._domains = np.vstack([self._domains, np.where(allowed, topology.domain if topology else 0, -1)])
            self._most_domains = max(self._most_domains, topology.size if topology else 1)
        return self._domain_index[key]

    def _room(self) -> tuple[Ints, Ints]:
        """The priorities that may be preempted, in rising order, and the room with none, one, two... of them gone.

        The room is (priorities + 1, rows, resources).
        """
        free = self._occupancy.state.free
        used = self._occupancy.used_below(self._top_priority) if self._preemption else {}
        priorities = sorted(used)
        room = np.cumsum([free, *(used[each] for each in priorities)], axis=0) if used else free[None]
        return np.array(priorities, np.int64), room

    def _slots_with_room(self) -> Iterator[int]:
        """In the order of the queue. Only a need whose pod fits a node that was freed can have gained room."""
        occupancy = self._occupancy
        needs = self._needs.columns
        rows = [occupancy.rows[name] for name in occupancy.freed if name in occupancy.rows]
        if not rows:
            return
        priorities, room = self._room()
        most = np.maximum.reduce(room.take(rows, axis=1), axis=1, initial=0).T
        if len(priorities):
            most = most.take(priorities.searchsorted(needs[PRIORITY]), axis=1)
        slots = np.logical_and((needs[DEMAND:] <= most).all(axis=0), needs[PODS]).nonzero()[0]
        if len(slots) > _FIRST_CHUNK:
            reaches_freed = self._domains[:, rows].max(axis=1) >= 0
            slots = slots[reaches_freed[needs[DOMAINS, slots]]]
        if len(slots) > 1:
            slots = slots[np.lexsort((needs[RANK, slots], -needs[PRIORITY, slots]))]
        if len(rows) == 1 and len(slots):
            first = slots[0]
            if needs[PODS, first] == 1 and self._domains[needs[DOMAINS, first], rows[0]] >= 0:
                yield int(first)
                slots = slots[1:]
        size = _FIRST_CHUNK
        while len(slots):
            chunk = slots[:size]
            yield from chunk[self._has_room(needs[:, chunk], priorities, room)].tolist()
            slots = slots[size:]
            size *= 2

    def _has_room(self, needs: Ints, priorities: Ints, room: Ints) -> Bools:
        """(needs,): for columns as in a `NeedTable`, whether one domain has the resources for their pods."""
        if len(priorities):
            room = room[priorities.searchsorted(needs[PRIORITY])]
        domains = self._domains[needs[DOMAINS]]
        copies = room[:, :, POD_SLOT] * (domains >= 0)
        for resource, amounts in enumerate(needs[DEMAND:].tolist()):
            if resource != POD_SLOT and any(amounts):
                asked = needs[DEMAND + resource, :, None]
                np.minimum(copies, room[:, :, resource] // np.maximum(asked, 1), out=copies, where=asked > 0)
        np.maximum(copies, 0, out=copies)
        if self._most_domains == 1:
            most = copies.sum(axis=1)
        else:
            cells = np.maximum(domains, 0) + self._most_domains * np.arange(len(copies))[:, None]
            in_domain = np.bincount(cells.ravel(), copies.ravel(), self._most_domains * len(copies))
            most = in_domain.reshape(len(copies), -1).max(axis=1)
        has_room: Bools = most >= needs[PODS]
        return has_room
