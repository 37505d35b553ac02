"""Which devices each placed pod holds, on the nodes where the choice of device decides what else fits."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from podfit.encoding.arrays import UNLIMITED, Bools, Ints
from podfit.encoding.dra.counting import Claims
from podfit.encoding.dra.devices import Allocation
from podfit.encoding.dra.table import ClaimTable, Grants, changed, own_claims
from podfit.encoding.dra.usage import DeviceUsage
from podfit.encoding.spec import DeviceClaim


class Holding(NamedTuple):
    """One pod's devices."""

    holder: Hashable
    """The caller's name for the pod, or for pods like it."""
    kind: int
    allocation: Allocation | None
    """None for a pod that was bound although the devices do not suffice. Its node then takes no more claims."""


class _SharedClaim(NamedTuple):
    grants: Grants
    node: int
    """Where it was allocated."""
    pods: int


class Allocations:
    """The devices in use, at first none. A shared claim is allocated with its first pod, and freed with its last."""

    def __init__(self, table: ClaimTable) -> None:
        self.table = table
        self.restores = True
        """Whether a pod that is put where an equal one ran is taken for that pod, and so gets its devices back."""
        self._holdings: dict[int, tuple[Holding, ...]] = {}
        """For each node, in the order of binding."""
        self._usage: Ints = table.layout_of.copy()
        """(nodes,): the number that the table has for the use of the node's own devices."""
        self._unserved: Ints = np.zeros(len(table.nodes), np.int64)
        self._remote: Grants = ()
        self._shared: dict[str, _SharedClaim] = {}

    def copy(self) -> Allocations:
        twin = copy.copy(self)
        twin._holdings = self._holdings.copy()
        twin._usage = self._usage.copy()
        twin._unserved = self._unserved.copy()
        twin._shared = self._shared.copy()
        return twin

    def usage_of(self, node: int) -> DeviceUsage:
        return self.table.usage(int(self._usage[node]), self._remote)

    def usage_number(self, node: int) -> int:
        """Equal for nodes of one layout whose own devices are used alike."""
        return int(self._usage[node])

    def usages_of(self, nodes: Ints) -> tuple[Ints, Bools]:
        """Each one's `usage_number`, and whether all its pods have their devices. If not, it takes no more claims."""
        return self._usage[nodes], self._unserved[nodes] == 0

    @property
    def shared_claims(self) -> Collection[str]:
        """The names of those that are allocated."""
        return self._shared.keys()

    def count(self, holder: Hashable, node: int) -> int:
        return sum(each.holder == holder for each in self._holdings.get(node, ()))

    def last_on(self, node: int) -> Allocation | None:
        """The devices of the pod that came to the node last."""
        return self._holdings[node][-1].allocation

    def take(self, holder: Hashable, kind: int, node: int, allocation: Allocation | None = None) -> Allocation | None:
        """Give a pod devices, with no check: those of `allocation` if they are free, or else the scheduler's choice."""
        claims = self.table.kinds[kind]
        wanted = self._unallocated(claims)
        if allocation is not None:
            fresh = [grants for claim, grants in zip(claims, allocation, strict=True) if claim.name not in self._shared]
            allocation = tuple(fresh) if self._are_free(node, fresh) else None
        if allocation is None:
            allocation = self.table.choice(int(self._usage[node]), self._remote, wanted)
        if allocation is None:
            self._unserved[node] += 1
        else:
            given = iter(allocation)
            allocation = tuple(
                self._shared[each.name].grants if each.name in self._shared else next(given) for each in claims
            )
            self._change(node, claims, allocation, 1)
        self._holdings[node] = (*self._holdings.get(node, ()), Holding(holder, kind, allocation))
        return allocation

    def release(self, holder: Hashable, node: int) -> None:
        """Free the devices of the last such pod that came to the node."""
        holdings = self._holdings.get(node, ())
        last = next((at for at in reversed(range(len(holdings))) if holdings[at].holder == holder), None)
        if last is None:
            return
        self._holdings[node] = holdings[:last] + holdings[last + 1 :]
        _, kind, allocation = holdings[last]
        if allocation is None:
            self._unserved[node] -= 1
        else:
            self._change(node, self.table.kinds[kind], allocation, -1)

    def make_last(self, holder: Hashable, node: int, allocation: Allocation | None) -> None:
        """Of a holder's pods on a node, make the one with that allocation the next that `release` frees."""
        if holdings := self._holdings.get(node):
            is_meant = [each.holder == holder and each.allocation == allocation for each in holdings]
            self._holdings[node] = tuple(holdings[at] for at in sorted(range(len(holdings)), key=is_meant.__getitem__))

    def admits(self, kind: int, node: int) -> bool:
        """`can_allocate` and `reaches_shared`, for one node."""
        claims = self.table.kinds[kind]
        wanted = self._unallocated(claims)
        if len(wanted) < len(claims) and not self.reaches_shared(kind)[node]:
            return False
        if not wanted or not self.table.tracked[kind, node]:
            return True
        return not self._unserved[node] and self.table.choice(int(self._usage[node]), self._remote, wanted) is not None

    def can_allocate(self, kind: int) -> Bools:
        """(nodes,): where the scheduler finds devices for the claims that have none yet, or the kind is not tracked."""
        claims = self._unallocated(self.table.kinds[kind])
        rows = np.flatnonzero(self.table.tracked[kind])
        passing = np.ones(len(self._usage), bool)
        if claims:
            passing[rows] = self._for_each(
                rows, lambda usage: self.table.choice(usage, self._remote, claims) is not None
            )
        return passing

    def reaches_shared(self, kind: int) -> Bools:
        """(nodes,): those from which a pod can use the claims that other pods have had allocated."""
        reaching = np.ones(len(self._usage), bool)
        for claim in self.table.kinds[kind]:
            if shared := self._shared.get(claim.name):
                reaching &= self._nodes_with(claim, shared)
        return reaching

    def most_pods(self, kind: int) -> Ints:
        """(nodes,): no choice of devices lets more pods of a kind on to a node. More pods never raise it."""
        claims = self.table.kinds[kind]
        own = own_claims(claims)
        first = tuple(each for each in self._unallocated(claims) if not each.name or each.is_node_local)
        rows = np.flatnonzero(self.table.tracked[kind])
        most = np.full(len(self._usage), UNLIMITED)
        if first:
            table = self.table
            most[rows] = self._for_each(
                rows, lambda usage: table.most_pods(usage, first) and table.most_pods(usage, own)
            )
        most *= self.reaches_shared(kind)
        return most

    def _for_each(self, rows: Ints, value: Callable[[int], int]) -> Ints:
        """A value for each of the nodes, which is worked out once for those that are used alike."""
        usages, which = np.unique(self._usage[rows], return_inverse=True)
        values: Ints = np.array([value(usage) for usage in usages.tolist()], np.int64)[which]
        values *= self._unserved[rows] == 0
        return values

    def _unallocated(self, claims: Claims) -> Claims:
        return tuple(claim for claim in claims if claim.name not in self._shared) if self._shared else claims

    def _nodes_with(self, claim: DeviceClaim, shared: _SharedClaim) -> Bools:
        nodes = self.table.nodes
        remote = [self.table.network.devices[~each.device] for each in shared.grants if each.device < 0]
        if claim.is_node_local or len(remote) < len(shared.grants) or any(each.binds_to_node for each in remote):
            return nodes.named(nodes.names[shared.node])
        reaching = np.ones(len(nodes), bool)
        for device in remote:
            reaching &= nodes.match_any(device.nodes)
        return reaching

    def _are_free(self, node: int, allocation: Sequence[Grants]) -> bool:
        usage = self.usage_of(node)
        grants = [grant for each in allocation for grant in each]
        return all(usage.layout.devices[each.device].is_shared or not usage.users[each.device] for each in grants)

    def _change(self, node: int, claims: Claims, allocation: Allocation, sign: int) -> None:
        for claim, grants in zip(claims, allocation, strict=True):
            host = node
            if not claim.requests:
                continue
            if claim.name:
                shared = self._shared.pop(claim.name, None) or _SharedClaim(grants, node, 0)
                host = shared.node
                if shared.pods + sign:
                    self._shared[claim.name] = shared._replace(pods=shared.pods + sign)
                    if shared.pods:
                        continue
            if local := [each for each in grants if each.device >= 0]:
                self._usage[host] = self.table.usage_with(int(self._usage[host]), local, sign)
            if len(local) < len(grants):
                self._remote = changed(self._remote, [each for each in grants if each.device < 0], sign)


def running_allocations(table: ClaimTable, *, everywhere: bool = False) -> tuple[Allocations, dict[int, Allocation]]:
    """The devices of a snapshot's bound pods; and for each pod that has any, by its index, its allocation.

    Those that the input shows come first. The other pods get what the scheduler would give them, in their turns.
    Pods whose devices are only counted are left out, unless `everywhere`.
    """
    allocations = Allocations(table)
    pods = []
    for row, pod, kind, node in table.running if everywhere or table.tracked.any() else ():
        if everywhere or table.tracked[kind, node]:
            known = table.known_allocation(pod, node)
            turn = pod.held_devices.turn if pod.held_devices else 0
            pods.append((known is None, turn, row, kind, node, known))
    found = {}
    for _, _, row, kind, node, known in sorted(pods):
        if (allocation := allocations.take(row, kind, node, known)) is not None:
            found[row] = allocation
    return allocations, found
