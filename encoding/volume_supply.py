"""The storage that unbound claims draw on: volumes that exist already, and the free space that drivers publish."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.nodes import NodeTable
from podfit.encoding.resources import LARGEST
from podfit.encoding.spec import NodeTerm
from podfit.encoding.storage import Claim, Provisioning, StorageCapacity, Volume

NO_VOLUME = "node(s) didn't find available persistent volumes to bind"
NO_SPACE = "node(s) did not have enough free storage"


@dataclass(frozen=True, eq=False)
class StorageLimit:
    """The claims of the pods in each domain together take no more than the domain has."""

    name: str
    reason: str
    demand: Mapping[Provisioning, int]
    """What one claim takes: a volume, or bytes."""
    domain: Ints
    """(nodes,): nodes that reach the same storage have the same number, and those that reach none have -1."""
    amounts: Ints
    """(domains + 1,). The last entry, which domain -1 reads, is 0."""
    per_node: bool
    """No domain has two nodes, as with local disks."""

    def demand_of(self, claims: Iterable[Claim]) -> int:
        return min(sum(self.demand.get(each.provisioning, 0) for each in claims if each.provisioning), LARGEST + 1)


class VolumeSupply:
    """What is left for unbound claims, once the bound ones among `claims` have had their share."""

    def __init__(self, claims: Iterable[Claim], nodes: NodeTable) -> None:
        self._nodes = nodes
        self._used: Counter[str] = Counter()
        for claim in claims:
            self._used.update(dict(claim.consumed))
        self._reaching: dict[tuple[NodeTerm, ...] | None, Bools] = {}
        self._reach_of_volumes: dict[Provisioning, Bools] = {}
        self._reach_of_capacities: dict[Provisioning, Bools] = {}

    def finds_volume(self, wanted: Provisioning) -> Bools:
        """(nodes,): those for which a volume exists or may be made."""
        return self._has_volume(wanted) | (self._reach(wanted.allowed_topologies) & wanted.dynamic)

    def finds_space(self, wanted: Provisioning) -> Bools:
        """(nodes,): all but those for which the driver would have to make a volume, and has no space for it."""
        if wanted.capacities is None:
            return np.ones(len(self._nodes), bool)
        large_enough = np.array([self._holds(each, wanted.size) for each in wanted.capacities], bool)
        has_space: Bools = self._capacity_reach(wanted)[large_enough].any(axis=0)
        return has_space | self._has_volume(wanted) | ~self._reach(wanted.allowed_topologies)

    def take_volume(self, wanted: Provisioning, node: int | None) -> Volume | None:
        """Uses up the smallest free volume that a node reaches or, with no node, the smallest of all."""
        if not wanted.volumes:
            return None
        rows = range(len(wanted.volumes)) if node is None else np.flatnonzero(self._volume_reach(wanted)[:, node])
        for row in rows:
            volume = wanted.volumes[row]
            if volume.name not in self._used:
                self._used[volume.name] = 1
                return volume
        return None

    def take_space(self, wanted: Provisioning, node: int) -> StorageCapacity | None:
        """Uses up space for a new volume, in the fullest of the node's capacities that holds it."""
        if not wanted.capacities:
            return None
        reached = [wanted.capacities[row] for row in np.flatnonzero(self._capacity_reach(wanted)[:, node]).tolist()]
        chosen = min(reached, key=lambda each: (not self._holds(each, wanted.size), self._free(each)), default=None)
        if chosen:
            self._used[chosen.name] += wanted.size
        return chosen

    def limits(self, wanted: Iterable[Provisioning]) -> tuple[list[StorageLimit], set[Provisioning]]:
        """Limits that every real outcome obeys, and the claims for which obeying them is not known to be enough.

        The scheduler gives a claim the smallest volume that suits it. Where claims differ only in size, the sets of
        volumes that suit them are nested. Then all are served, in any order, if no set has more claims that need one
        of its volumes than it has volumes. With selectors, an early claim can take the only volume of a later one.
        """
        by_class: defaultdict[str, list[Provisioning]] = defaultdict(list)
        for each in dict.fromkeys(wanted):
            if each.volumes or each.capacities:
                by_class[each.storage_class].append(each)
        limits = []
        inexact: set[Provisioning] = set()
        for name, alike in by_class.items():
            static = [each for each in alike if each.volumes and not each.dynamic]
            tracked = [each for each in alike if each.capacities and not each.volumes]
            inexact.update(each for each in alike if each.volumes and each.dynamic and _is_restricted(each))
            if not _are_nested(static):
                inexact.update(static)
            for served, limit in (*self._volume_limits(name, static), *self._space_limits(name, tracked)):
                if limit is None:
                    inexact.update(served)
                else:
                    limits.append(limit)
        return limits, inexact

    def _volume_limits(
        self, storage_class: str, static: list[Provisioning]
    ) -> Iterator[tuple[list[Provisioning], StorageLimit | None]]:
        """For each set of volumes that some claim matches: the claims that need one of those, and their limit."""
        matching = {each: frozenset(volume.name for volume in each.volumes) for each in static}
        sample_of_set = {names: each for each, names in matching.items()}
        for number, (names, sample) in enumerate(sample_of_set.items(), 1):
            served = [each for each in static if matching[each] <= names]
            free = self._free_volumes(sample)
            name = f"volumes-{storage_class}" if number == 1 else f"volumes-{storage_class}-{number}"
            reach = self._volume_reach(sample)[free]
            yield served, self._limit(name, NO_VOLUME, dict.fromkeys(served, 1), reach, [1] * len(reach))

    def _space_limits(
        self, storage_class: str, tracked: list[Provisioning]
    ) -> Iterator[tuple[list[Provisioning], StorageLimit | None]]:
        """The claims of a class whose driver publishes its free space, if there are any, and their limit."""
        if not tracked:
            return
        demand = {each: each.size for each in tracked}
        free = [self._free(each) for each in tracked[0].capacities or ()]
        reach = self._capacity_reach(tracked[0])
        yield tracked, self._limit(f"storage-{storage_class}", NO_SPACE, demand, reach, free)

    def _limit(
        self, name: str, reason: str, demand: dict[Provisioning, int], reach: Bools, amounts: list[int]
    ) -> StorageLimit | None:
        """`reach` has a row of nodes for each volume or capacity, and `amounts` what each holds.

        None if two rows overlap only in part, so that the nodes fall into no domains.
        """
        domain = np.full(len(self._nodes), -1)
        numbers: dict[bytes, int] = {}
        totals: list[int] = []
        per_node = True
        for nodes, amount in zip(map(np.flatnonzero, reach), amounts, strict=True):
            number = numbers.setdefault(nodes.tobytes(), len(numbers))
            if number == len(totals):
                if (domain[nodes] >= 0).any():
                    return None
                domain[nodes] = number
                totals.append(0)
                per_node = per_node and bool((self._node_numbers[nodes] == self._node_numbers[nodes[:1]]).all())
            totals[number] = min(totals[number] + amount, LARGEST - 1)
        return StorageLimit(name, reason, demand, domain, np.array([*totals, 0], np.int64), per_node)

    @cached_property
    def _node_numbers(self) -> Ints:
        """(nodes,): equal for the rows that a simulation has for the versions of one node."""
        return np.array([self._nodes.index[name] for name in self._nodes.names], np.int64)

    def _free(self, capacity: StorageCapacity) -> int:
        return LARGEST if capacity.free is None else max(capacity.free - self._used[capacity.name], 0)

    def _holds(self, capacity: StorageCapacity, size: int) -> bool:
        return size <= min(self._free(capacity), capacity.largest_volume)

    def _free_volumes(self, wanted: Provisioning) -> Bools:
        return np.array([each.name not in self._used for each in wanted.volumes], bool)

    def _has_volume(self, wanted: Provisioning) -> Bools:
        return np.asarray(self._volume_reach(wanted)[self._free_volumes(wanted)].any(axis=0))

    def _reach(self, terms: tuple[NodeTerm, ...] | None) -> Bools:
        if terms not in self._reaching:
            self._reaching[terms] = self._nodes.match_any(terms)
        return self._reaching[terms]

    def _volume_reach(self, wanted: Provisioning) -> Bools:
        """(volumes, nodes)."""
        if wanted not in self._reach_of_volumes:
            self._reach_of_volumes[wanted] = self._stacked([self._reach(each.node_affinity) for each in wanted.volumes])
        return self._reach_of_volumes[wanted]

    def _capacity_reach(self, wanted: Provisioning) -> Bools:
        """(capacities, nodes)."""
        if wanted not in self._reach_of_capacities:
            rows = [self._nodes.labels.select(each.nodes) for each in wanted.capacities or ()]
            self._reach_of_capacities[wanted] = self._stacked(rows)
        return self._reach_of_capacities[wanted]

    def _stacked(self, rows: list[Bools]) -> Bools:
        return np.array(rows, bool).reshape(len(rows), len(self._nodes))


def _is_restricted(wanted: Provisioning) -> bool:
    """Whether the class may be unable to make a volume for some node."""
    return wanted.capacities is not None or wanted.allowed_topologies is not None


def _are_nested(static: Iterable[Provisioning]) -> bool:
    """Whether, of any two claims that compete, one can use just the larger volumes among the other's."""
    lists = sorted({each.volumes for each in static}, key=len)
    return all(
        longer[-len(shorter) :] == shorter or set(shorter).isdisjoint(longer)
        for number, shorter in enumerate(lists)
        for longer in lists[number + 1 :]
    )
