"""Which nodes a consolidation may drain or buy, and what must hold of those that it keeps.

A *choice* is `kept`, (nodes,): the cluster's own nodes that stay, and the nodes on offer that are bought.
"""

from __future__ import annotations

import copy
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from podfit.encoding.arrays import Bools, Floats, Ints, ranks_within
from podfit.encoding.disruption import Pin, held_nodes, pins_against_moving
from podfit.encoding.model import Node
from podfit.encoding.offerings import Fleet
from podfit.encoding.owners import Owner
from podfit.encoding.spec import Taint
from podfit.solver.losses.displacement import RunningCluster


@dataclass(frozen=True, kw_only=True)
class SavingTerms:
    """What the user asks of a consolidation, besides a node for every pod."""

    ceiling: float = 1.0
    """The part of each taint group's CPU and memory that may be requested afterwards."""
    most_moves: int | None = None
    survive: str | None = None
    """A node label. Afterwards the cluster must survive an outage of the nodes with any one of its values."""
    accepted: Collection[Owner] = ()
    """The workloads that need not come back after such an outage."""

    @property
    def are_set(self) -> bool:
        return self.ceiling < 1 or self.most_moves is not None or self.survive is not None


def hard_taints(node: Node) -> frozenset[Taint]:
    """The hard taints that set a node apart for some pods, and not those that tell of its condition or of a cordon."""
    return frozenset(
        taint for taint in node.taints if taint.is_hard and not taint.key.startswith("node.kubernetes.io/")
    )


class DrainChoices:
    """Arrays are (nodes,) unless they say otherwise. Pods are indices into the snapshot's.

    Parameters
    ----------
    cluster
        With the nodes on offer after its own, and with `NodeLoss.DRAIN` as its way.
    fleet
        The nodes on offer, and their limits.
    own_cost
        What each of the cluster's own nodes costs. One that costs 0 stays.
    """

    def __init__(self, cluster: RunningCluster, fleet: Fleet, own_cost: Ints, assumed: Collection[str]) -> None:
        prepared = cluster.prepared
        encoding = cluster.encoding
        self.cluster = cluster
        self.fleet = fleet
        self.own: Bools = fleet.offering_of < 0
        """It is also the choice that changes nothing."""
        self.cost: Ints = np.append(own_cost, fleet.cost[len(own_cost) :])
        self.pins = pins_against_moving(encoding, prepared.bound_pods, assumed, by_scheduler=True)
        """For each of `prepared.bound_pods`."""
        self.holds = held_nodes(encoding, prepared.bound_pods, self.pins)
        self.may_go: Bools = self.own & (self.cost > 0)
        self.may_go[list(self.holds)] = False
        self.may_buy: Bools = ~self.own
        self.may_buy[prepared.targets(prepared.stuck_daemons)] = False
        self.movable: Ints = prepared.bound_pods[np.array([pin is None for pin in self.pins], bool)]
        self.disposable: Ints = prepared.bound_pods[np.array([pin is Pin.DISPOSABLE for pin in self.pins], bool)]
        evicted = np.append(self.movable, self.disposable)
        self.evictions: Ints = np.bincount(cluster.bindings.node[evicted], minlength=len(self.own))
        """How many it takes to empty each node."""
        self.free: Floats = np.maximum(cluster.state.free, 0).astype(float)
        """(nodes, resources)."""

    def within(self, nodes: Bools) -> DrainChoices:
        """A copy in which only those nodes may be drained or bought."""
        part = copy.copy(self)
        part.holds = self.holds.copy()
        part.may_go = self.may_go & nodes
        part.may_buy = self.may_buy & nodes
        return part

    @property
    def may_move(self) -> Ints:
        """The movable pods of the nodes that may go."""
        return self.on_drained_nodes(self.movable, ~self.may_go)

    def hold(self, node: int, pod: str, pin: Pin) -> None:
        """Keep one more of the cluster's nodes."""
        self.holds.setdefault(node, (pod, pin))
        self.may_go[node] = False

    def on_drained_nodes(self, pods: Ints, kept: Bools) -> Ints:
        """Those of some running pods whose nodes a choice does not keep."""
        drained: Ints = pods[~kept[self.cluster.bindings.node[pods]]]
        return drained

    @cached_property
    def displaced(self) -> Floats:
        """(nodes, resources): what the replacements of each node's movable pods would request."""
        return self.demand_by_node(self.movable)

    def demand_by_node(self, pods: Ints) -> Floats:
        """(nodes, resources): what the replacements of running pods request, by the nodes of those."""
        cluster = self.cluster
        total = np.zeros(self.free.shape)
        np.add.at(total, cluster.bindings.node[pods], cluster.encoding.resources.demand[cluster.replacement[pods]])
        return total

    @cached_property
    def is_schedulable(self) -> Bools:
        """Neither cordoned, nor tainted for its condition."""
        return np.array(
            [
                not node.unschedulable and not any(each.key.startswith("node.kubernetes.io/") for each in node.taints)
                for node in self.cluster.snapshot.nodes
            ],
            bool,
        )

    @cached_property
    def taint_groups(self) -> Bools:
        """(groups, nodes): the nodes that have the same `hard_taints`."""
        numbers: dict[frozenset[Taint], int] = {}
        group = [numbers.setdefault(hard_taints(node), len(numbers)) for node in self.cluster.snapshot.nodes]
        groups: Bools = np.arange(len(numbers))[:, None] == np.array(group, np.int64)
        return groups

    def utilisation(self, kept: Bools, free: Ints) -> Floats:
        """(..., groups, 2): the part of CPU and memory that is requested, from `free` (..., nodes, resources)."""
        allocatable = self.cluster.encoding.resources.allocatable[:, :2].astype(float)
        members = (self.taint_groups & kept & self.is_schedulable).astype(float)
        shares: Floats = members @ (allocatable - free[..., :2]) / np.maximum(members @ allocatable, 1)
        return shares

    def saving(self, kept: Bools) -> int:
        return int(self.cost[self.own].sum() - self.cost[kept].sum())

    def moves(self, kept: Bools) -> int:
        return int(self.evictions[~kept].sum())

    def in_order_of_offer(self, kept: Bools) -> Bools:
        """The same choice, with the first nodes of each offering in place of others like them."""
        offered = np.flatnonzero(self.may_buy)
        if not len(offered):
            return kept
        offering = self.fleet.offering_of[offered]
        ordered = kept.copy()
        ordered[offered] = ranks_within(offering) < np.bincount(offering, kept[offered])[offering]
        return ordered
