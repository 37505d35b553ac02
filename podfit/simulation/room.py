"""A quick test of whether the nodes have room for waiting entries. Every successful attempt passes it.

It takes in what only the end of a pod can change: resources and, for a pod in no gang, anti-affinity and host ports.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.constraints import Exclusion
from podfit.encoding.resources import POD_SLOT
from podfit.events.pods import QueueEntry
from podfit.events.waking import CORDONED, RESOURCES, SELECTOR, TAINTS
from podfit.simulation.cluster import SimulatedCluster
from podfit.simulation.needs import DEMAND, DOMAINS, MILLISECONDS, PODS, PRIORITY, RANK, EntryNeed, NeedTable

_TESTED = frozenset({RESOURCES, SELECTOR, TAINTS, CORDONED})
"""The plugins whose verdicts the test takes in."""
_FIRST_CHUNK = 16
"""How many needs are tested on all nodes at once. It doubles each time that none of them has room."""


class ReservedRoom(NamedTuple):
    """An entry of no higher `priority` that needs more `milliseconds` may use those `rows` only within the `spare`."""

    priority: float
    milliseconds: int
    rows: Ints
    spare: Ints
    """(those rows, resources)."""

    def binds(self, needs: Ints) -> Bools:
        """(needs,): for columns as in a `NeedTable`."""
        is_bound: Bools = (needs[MILLISECONDS] > self.milliseconds) & (needs[PRIORITY] <= self.priority)
        return is_bound


class RoomTest:
    """Finds the entries that have room, in one epoch of the occupancy. With `preemption`, lower priorities are room."""

    def __init__(self, cluster: SimulatedCluster, *, preemption: bool) -> None:
        self._cluster = cluster
        self._occupancy = cluster.occupancy
        self._preemption = preemption
        self.epoch = cluster.occupancy.epoch
        self._top_priority = -np.inf
        """Of all the needs that it has given."""
        self._domains: Ints = np.zeros((0, len(cluster.occupancy.ties)), np.int64)
        """(kinds of pod, rows): the domain in which such pods must stay together; -1 where they cannot go."""
        self._most_domains = 1
        self._domain_index: dict[Hashable, int] = {}
        self._exclusions: dict[int, tuple[Exclusion, ...]] = {}
        """Of the kinds of pod that have any."""
        self._need_of_pod: dict[int, EntryNeed] = {}
        """By signature, for pods that are in no gang."""

    def new_table(self) -> NeedTable:
        return NeedTable(self._occupancy.state.free.shape[1])

    def need(self, entry: QueueEntry) -> EntryNeed | None:
        """None for an entry that holds room or may come to, and for the pod of a DaemonSet."""
        pods = entry.pods
        if pods[0].target or any(pod.hold for pod in pods):
            return None
        if not entry.gangs:
            signature = pods[0].signature
            if signature not in self._need_of_pod:
                self._need_of_pod[signature] = self._need_for(entry, [signature], 1)
            return self._need_of_pod[signature]
        least = 1
        for name in entry.gangs:
            group = self._cluster.gangs.current.get(name)
            if group is None or group.gang is None or not group.gang.strict:
                return None
            if len(entry.gangs) == 1 and not group.satisfied:
                least = max(min(group.gang.min_member, len(pods)), 1)
        counts = Counter(pod.signature for pod in pods)
        if least < len(pods) or len(counts) == 1:
            return self._need_for(entry, list(counts), least)
        # All must start, and the workers tell more than a launcher does.
        resources = self._occupancy.encoding.resources
        largest = np.maximum(resources.allocatable.max(axis=0, initial=0), 1)
        workers = max(counts, key=lambda each: counts[each] * (resources.demand[each] / largest).max())
        return self._need_for(entry, [workers], counts[workers])

    def lacks_room(
        self, entry: QueueEntry, need: EntryNeed, rejectors: frozenset[str], reserved: ReservedRoom | None = None
    ) -> bool:
        """For an entry whose attempt has just failed. For a single pod that can preempt nothing, that may show it."""
        if not entry.gangs and rejectors <= _TESTED and not self._occupancy.has_pods_below(need.priority):
            return True
        return not self._has_room(np.array(need.column())[:, None], *self._room(), reserved)[0]

    def with_room(
        self, table: NeedTable, freed: Ints, reserved: ReservedRoom | None = None
    ) -> Iterator[tuple[int, QueueEntry]]:
        """The slots that have room, with their first entries, by priority and rank.

        Only a need whose pod fits one of the `freed` rows can have gained room.
        """
        slots = self._slots_with_room(table.columns, freed, reserved)
        while (slot := next(slots, None)) is not None:
            if (entry := table.first(slot)) is None:
                slots = self._slots_with_room(table.columns, freed, reserved)
            else:
                yield slot, entry

    def _need_for(self, entry: QueueEntry, signatures: list[int], pods: int) -> EntryNeed:
        priority = entry.pods[0].priority
        self._top_priority = max(self._top_priority, priority)
        demand = self._occupancy.encoding.resources.demand[signatures].min(axis=0)
        return EntryNeed(
            pods, priority, self._domains_of(signatures, is_gang=bool(entry.gangs)), tuple(demand.tolist())
        )

    def _domains_of(self, signatures: list[int], *, is_gang: bool) -> int:
        rules = [self._occupancy.encoding.rules(each) for each in signatures]
        shared = (group for group in rules[0].groups if group.required and all(group in each.groups for each in rules))
        topology = next((group.counter.topology for group in shared), None)
        exclusions = () if is_gang else tuple(rules[0].of_kind(Exclusion))
        key = (frozenset(id(each.allowed) for each in rules), topology, exclusions)
        if key not in self._domain_index:
            if exclusions:
                self._exclusions[len(self._domains)] = exclusions
            allowed = np.logical_or.reduce([each.allowed for each in rules]) & self._occupancy.state.present
            self._domain_index[key] = len(self._domains)
            self._domains = np.vstack([self._domains, np.where(allowed, topology.domain if topology else 0, -1)])
            self._most_domains = max(self._most_domains, topology.size if topology else 1)
        return self._domain_index[key]

    def _open_domains(self, kinds: Ints, *, may_preempt: bool) -> Ints:
        """(kinds, rows): `_domains`, without the nodes from which other pods exclude them for now."""
        domains = self._domains[kinds]
        if self._exclusions and not may_preempt:
            for kind in self._exclusions.keys() & set(kinds.tolist()):
                met = [self._occupancy.state.meets_counted_pod(each.counter) for each in self._exclusions[kind]]
                domains[np.ix_(kinds == kind, np.logical_or.reduce(met))] = -1
        return domains

    def _room(self) -> tuple[Ints, Ints]:
        """The priorities that may be preempted, in rising order, and the room with none, one, two... of them gone.

        The room is (priorities + 1, rows, resources).
        """
        free = self._occupancy.state.free
        used = self._occupancy.used_below(self._top_priority) if self._preemption else {}
        priorities = sorted(used)
        room = np.cumsum([free, *(used[each] for each in priorities)], axis=0) if used else free[None]
        return np.array(priorities, np.int64), room

    def _slots_with_room(self, needs: Ints, freed: Ints, reserved: ReservedRoom | None) -> Iterator[int]:
        if not len(freed):
            return
        if self._exclusions:
            # The end of a pod may open its whole zone.
            freed = np.arange(len(self._occupancy.ties))
        priorities, room = self._room()
        fits = _fits_the_most(needs, priorities, room.take(freed, axis=1))
        if reserved:
            spare = room.copy()
            spare[:, reserved.rows] = np.minimum(room[:, reserved.rows], reserved.spare)
            fits &= ~reserved.binds(needs) | _fits_the_most(needs, priorities, spare.take(freed, axis=1))
        slots = np.logical_and(fits, needs[PODS]).nonzero()[0]
        if len(slots) > _FIRST_CHUNK:
            kinds, kind_of_slot = np.unique(needs[DOMAINS, slots], return_inverse=True)
            reaches_freed = self._open_domains(kinds, may_preempt=bool(len(priorities)))[:, freed].max(axis=1) >= 0
            slots = slots[reaches_freed[kind_of_slot]]
        if len(slots) > 1:
            slots = slots[np.lexsort((needs[RANK, slots], -needs[PRIORITY, slots]))]
        if len(freed) == 1 and len(slots) and not self._exclusions:
            first = slots[0]
            if needs[PODS, first] == 1 and self._domains[needs[DOMAINS, first], freed[0]] >= 0:
                yield int(first)
                slots = slots[1:]
        size = _FIRST_CHUNK
        while len(slots):
            chunk = slots[:size]
            yield from chunk[self._has_room(needs[:, chunk], priorities, room, reserved)].tolist()
            slots = slots[size:]
            size *= 2

    def _has_room(self, needs: Ints, priorities: Ints, room: Ints, reserved: ReservedRoom | None) -> Bools:
        """(needs,): for columns as in a `NeedTable`, whether one domain has the resources for their pods."""
        if len(priorities):
            room = room[priorities.searchsorted(needs[PRIORITY])]
        domains = self._open_domains(needs[DOMAINS], may_preempt=bool(len(priorities)))
        copies = room[:, :, POD_SLOT] * (domains >= 0)
        for resource, amounts in enumerate(needs[DEMAND:].tolist()):
            if resource != POD_SLOT and any(amounts):
                asked = needs[DEMAND + resource, :, None]
                np.minimum(copies, room[:, :, resource] // np.maximum(asked, 1), out=copies, where=asked > 0)
        np.maximum(copies, 0, out=copies)
        if reserved:
            totals = (needs[DEMAND:] * needs[PODS]).T
            is_within_spare = (totals[:, None] <= reserved.spare).all(axis=2)
            copies[:, reserved.rows] *= is_within_spare | ~reserved.binds(needs)[:, None]
        if self._most_domains == 1:
            most = copies.sum(axis=1)
        else:
            cells = np.maximum(domains, 0) + self._most_domains * np.arange(len(copies))[:, None]
            in_domain = np.bincount(cells.ravel(), copies.ravel(), self._most_domains * len(copies))
            most = in_domain.reshape(len(copies), -1).max(axis=1)
        has_room: Bools = most >= needs[PODS]
        return has_room


def _fits_the_most(needs: Ints, priorities: Ints, room: Ints) -> Bools:
    """(needs,): whether a pod asks for no more of each resource than some row of the room has."""
    most = np.maximum.reduce(room, axis=1, initial=0).T
    if len(priorities):
        most = most.take(priorities.searchsorted(needs[PRIORITY]), axis=1)
    fits: Bools = (needs[DEMAND:] <= most).all(axis=0)
    return fits
