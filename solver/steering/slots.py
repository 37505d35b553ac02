"""What workloads ask of a pool: slots of some size on each of its nodes.

An *amount* is a vector of resources in one integer, `_BITS` to each, so that a sum of vectors is one addition and a
comparison is one subtraction. The search does little else, and is several times quicker for it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import NamedTuple

from podfit.encoding.spec import HOSTNAME, ZONE
from podfit.solver.steering.workloads import PoolType, WorkloadGroup

_BITS = 96
_CACHED = 2**16


class Sizes:
    """Arithmetic on amounts, and on the nodes that are left after a loss. Types and groups are indices."""

    def __init__(self, types: Sequence[PoolType], groups: Sequence[WorkloadGroup], survive: str | None) -> None:
        self.types = types
        self.groups = groups
        self.survive = survive
        self._shifts = range(0, _BITS * len(types[0].room), _BITS)
        self.guard = self.amount([1 << (_BITS - 1)] * len(self._shifts))
        """The top bit of each resource. `(room | guard) - load` keeps them all if the load fits."""
        self.guarded_room = [self.amount(each.room) | self.guard for each in types]
        self.demand = [self.amount(group.demand) for group in groups]
        self.larger = lru_cache(_CACHED)(self._larger)
        self.share = lru_cache(_CACHED)(self._share)
        self.hosts = lru_cache(_CACHED)(self._hosts)
        self.needs = lru_cache(_CACHED)(self._needs)
        self.closing_share = lru_cache(_CACHED)(self._closing_share)
        self.slot_prices = lru_cache(_CACHED)(self._slot_prices)
        self.work = 0.0
        """What the pools have done, in classes looked at."""

    def amount(self, vector: Sequence[int]) -> int:
        return sum(each << shift for each, shift in zip(vector, self._shifts, strict=True))

    def vector(self, amount: int) -> list[int]:
        return [(amount >> shift) & ((1 << _BITS) - 1) for shift in self._shifts]

    def fits(self, node_type: int, amount: int) -> bool:
        return (self.guarded_room[node_type] - amount) & self.guard == self.guard

    def _larger(self, one: int, other: int) -> int:
        """The greater of two amounts in each resource."""
        return self.amount(list(map(max, self.vector(one), self.vector(other))))

    def _share(self, node_type: int, amount: int) -> float:
        """The largest part that it takes of any resource of a node."""
        room = self.types[node_type].room
        return max(each / whole for each, whole in zip(self.vector(amount), room, strict=True) if whole)

    def _slot_prices(self, node_type: int) -> Callable[[int], float]:
        """For an amount, its share of a node's price."""
        price = self.types[node_type].price + 1e-9
        return lru_cache(_CACHED)(lambda amount: price * self.share(node_type, amount))

    def _closing_share(self, node_type: int, size: int, group: int) -> float:
        """How far the pods of one workload go towards leaving a node too full for a pod of that size."""
        own = self.groups[group]
        parts = zip(own.demand, self.types[node_type].room, self.vector(size), strict=True)
        return own.replicas * min(max(demand / (room - largest + 1) for demand, room, largest in parts), 1)

    def _hosts(self, node_type: int, nodes: int) -> tuple[int, int]:
        """After the worst loss: the nodes of a pool that are left, and those of its smallest zone that has any."""
        zones = len(self.types[node_type].offerings)
        if self.survive == ZONE:
            return nodes - math.ceil(nodes / zones), nodes // zones
        lost = int(self.survive == HOSTNAME)
        return nodes - lost, nodes // zones - lost

    def _needs(self, node_type: int, group: int) -> Needs:
        own = self.groups[group]
        rules = own.rules
        zones = len(self.types[node_type].offerings)
        least_nodes = min(own.replicas, max(zones if rules.wants_zones else 1, 2 if rules.wants_nodes else 1))
        if rules.host_skew:
            least_nodes = max(
                least_nodes,
                own.replicas + own.surge.needed if rules.one_per_node else 1,
                zones if rules.zone_skew else 1,
            )
            # No cap holds it, so it has slots for all that a rollout may start.
            spare = own.replicas if rules.spreads_by_revision else own.surge.most
            skew = rules.host_skew * (2 if rules.spreads_by_revision else 1)
            return Needs(None, own.replicas, spare, 0, least_nodes, by_zone=False, skew=skew)
        by_zone = bool(rules.zone_skew)
        pods, spare = self._in_a_zone(own, zones) if by_zone else (own.replicas, self.spare_pods(group))
        closed = pods + spare - 1 if rules.one_per_node else 0
        return Needs((own.namespace, by_zone), pods, spare, closed, least_nodes, by_zone, skew=0)

    def spare_pods(self, group: int) -> int:
        """The extra pods that a rollout needs room for. A node that is there to be lost has room for one."""
        return max(self.groups[group].surge.needed - bool(self.survive), 0)

    def _in_a_zone(self, own: WorkloadGroup, zones: int) -> tuple[int, int]:
        """The most pods that a workload's spread leaves in one zone, and how many more a rollout may need there.

        Old pods stop with no regard to zones. So 3 replicas with a surge of 1 can end as 2, 1 and 0, unless the spread
        counts each revision apart; and then a zone may have its share of both revisions at once.
        """

        def most(pods: int, zones: int) -> int:
            return (pods - 1) // max(zones, 1) + own.rules.zone_skew

        if own.rules.spreads_by_revision:
            settled = most(own.replicas, zones)
            rolling = 2 * settled
        else:
            settled = most(own.replicas + own.surge.most, zones)
            rolling = settled
        pods = min(own.replicas, max(settled, most(own.replicas, zones - (self.survive == ZONE))))
        return pods, max(min(rolling, own.replicas + own.surge.needed) - pods, 0)


class Needs(NamedTuple):
    """What one workload asks of a pool of one type."""

    key: Hashable
    """Only workloads with the same key can share slots; None for one that shares with no other."""
    pods: int
    """All its pods or, if `by_zone`, the most that its own spread allows in one zone."""
    spare: int
    """The slots beyond those that its rollout needs. One workload rolls at a time, so a class shares them."""
    closed: int
    """How many nodes its other pods may keep one of its pods off."""
    least_nodes: int
    by_zone: bool
    skew: int
    """That of its own hard spread over nodes, which then stands in for a cap."""


class SlotClass(NamedTuple):
    """Workloads whose pods share some slots on each node of a pool. A slot holds any one of those pods."""

    members: dict[int, int]
    """How many workloads of each group. It is never changed."""
    size: int
    """The amount of a slot."""
    needs: Needs
    """Of them all together."""

    def slots(self, hosts: tuple[int, int]) -> int:
        needs = self.needs
        return slots_per_node(needs.pods + needs.spare, needs.closed, needs.skew, hosts[needs.by_zone])


def slots_per_node(pods: int, closed: int, skew: int, hosts: int) -> int:
    """The slots on each node with which the last of so many pods still finds one, even if it is kept off some nodes.

    For example, 10 pods on 4 nodes need 3. If the last may not join its 2 siblings, the other 7 must not be able to
    fill the other 2 nodes, which takes 4.
    """
    nodes = hosts - closed
    if nodes <= 0:
        return 1 << 31
    if skew:
        return min(pods, (pods - 1) // nodes + skew)
    return -((closed - pods) // nodes)
