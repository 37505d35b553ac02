"""Pods on the cluster's own nodes and on new ones, which can be added and removed without encoding anything."""

from __future__ import annotations

import copy

import numpy as np

from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.bindings import Bindings
from podfit.solver.problem import NOWHERE
from podfit.solver.sizing.bulk.draft_rules import domain_limits
from podfit.solver.sizing.bulk.table import FleetTable


class FleetDraft:
    """A fleet with pods on its nodes, under construction.

    It keeps to the table's room and limits, and to `domain_limits`. Only the replay makes a plan of it.

    The first nodes are the cluster's own. Each offering has one more, its *spare*, which stays empty and shows what a
    further node would take. The bought nodes come after those.
    """

    def __init__(self, table: FleetTable) -> None:
        self.table = table
        self.row_of: Ints = np.repeat(np.arange(len(table.pods)), table.pods)
        """(pods,), in rising order."""
        self.node_of: Ints = np.full(len(self.row_of), NOWHERE)
        """(pods,)."""
        self.host_of: Ints = np.arange(len(table.room))
        """(nodes,): the host that each is, or is bought from."""
        self.is_open: Bools = self.host_of < table.own
        """(nodes,): all but the spares."""
        self.free: Ints = table.room.T.copy()
        """(resources, nodes)."""
        self.spares = slice(table.own, len(table.room))
        self._first_pod: list[int] = np.append(0, table.pods.cumsum()).tolist()
        self._limits = domain_limits(table, self.row_of)
        rules = map(table.sample.encoding.rules, table.signatures.tolist())
        self._has_opaque_filter = [bool(each.opaque) for each in rules]

    def copy(self) -> FleetDraft:
        twin = copy.copy(self)
        twin.node_of = self.node_of.copy()
        twin.host_of = self.host_of.copy()
        twin.is_open = self.is_open.copy()
        twin.free = self.free.copy()
        return twin

    @property
    def bought(self) -> Ints:
        """The new nodes."""
        return np.arange(self.spares.stop, len(self.host_of))

    @property
    def counts(self) -> Ints:
        """(offerings,): the new nodes."""
        return self.table.offerings.counts(self.host_of[self.bought] - self.table.own)

    @property
    def cost(self) -> int:
        return int(self.counts @ self.table.offerings.price)

    @property
    def waiting(self) -> Ints:
        """The pods that are on no node."""
        return np.flatnonzero(self.node_of == NOWHERE)

    def pods_of(self, row: int) -> Ints:
        return np.arange(self._first_pod[row], self._first_pod[row + 1])

    def is_spread(self, row: int) -> bool:
        """Whether a limit counts by zone or the like, so that one pod can change which other nodes allow the next."""
        return any(not limit.per_node for limit in self._limits.get(row, ()))

    def kept_apart(self) -> dict[int, int]:
        """For each row under a limit on single nodes, how many pods share that limit."""
        shared = {row: [len(each.members) for each in limits if each.per_node] for row, limits in self._limits.items()}
        return {row: max(pods) for row, pods in shared.items() if pods}

    def allowed(self, row: int) -> Bools:
        """(nodes,): those on which the rules allow one more pod, whether or not they are open and have room."""
        most = self.table.limits[row][self.host_of]
        allowed: Bools = most > 0
        if self._has_opaque_filter[row]:
            allowed = np.bincount(self.node_of[self.pods_of(row)] + 1, minlength=len(most) + 1)[1:] < most
        for limit in self._limits.get(row, ()):
            allowed &= limit.allows(self.node_of, self.host_of)
        return allowed

    def with_room(self, row: int, among: Bools) -> Ints:
        """The open nodes `among` (nodes,) that have room for one more pod."""
        fits = among & self.is_open
        for free, amount in zip(self.free, self.table.demand[row].tolist(), strict=True):
            if amount:
                fits &= free >= amount
        return fits.nonzero()[0]

    def put(self, row: int, pods: Ints, nodes: Ints) -> None:
        """Put waiting pods of one row each on another of the nodes."""
        self.node_of[pods] = nodes
        self.free[:, nodes] -= self.table.demand[row][:, None]

    def lift(self, pods: Ints) -> None:
        np.add.at(self.free.T, self.node_of[pods], self.table.demand[self.row_of[pods]])
        self.node_of[pods] = NOWHERE

    def in_stock(self) -> Bools:
        """(offerings,): those of which the limits allow one more node."""
        offerings = self.table.offerings
        counts = self.counts
        allowed: Bools = offerings.types_left(counts)[offerings.type_of] > 0
        for limit in offerings.shared:
            allowed &= limit.weights <= limit.most - limit.weights @ counts
        return allowed

    def buy(self, offerings: Ints) -> None:
        """Add an empty node from each of the listed offerings, after all others."""
        hosts = self.table.own + offerings
        self.host_of = np.append(self.host_of, hosts)
        self.is_open = np.append(self.is_open, np.ones(len(hosts), bool))
        self.free = np.hstack([self.free, self.table.room[hosts].T])

    def close(self, nodes: Ints) -> Ints:
        """Do without those new nodes, which renumbers the later ones. Returns their pods, which now wait."""
        is_kept = np.ones(len(self.host_of), bool)
        is_kept[nodes] = False
        number = np.append(np.where(is_kept, is_kept.cumsum() - 1, NOWHERE), NOWHERE)
        pods = np.flatnonzero(np.append(~is_kept, False)[self.node_of])
        self.node_of = number[self.node_of]
        self.host_of = self.host_of[is_kept]
        self.is_open = self.is_open[is_kept]
        self.free = self.free.compress(is_kept, axis=1)
        return pods

    def close_empty_nodes(self) -> None:
        self.close(np.setdiff1d(self.bought, self.node_of))

    def as_bindings(self) -> tuple[Bindings, Ints]:
        """The pods that have a node, in no valid order; and (nodes,) the offering of each node, or -1."""
        placed = self.node_of != NOWHERE
        pods = Bindings.of(self.table.signatures[self.row_of[placed]], self.node_of[placed])
        return pods, np.maximum(self.host_of - self.table.own, -1)
