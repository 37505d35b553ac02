"""What is asked of a fleet, besides room for the pending pods."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from podfit.encoding.model import Node, Snapshot
from podfit.encoding.node_loss import NodeLoss
from podfit.encoding.owners import Owner
from podfit.encoding.spec import CPU, MEMORY
from podfit.solver.losses.displacement import LossTerms

USUAL_POOLS = 3
"""The most pools of a fleet, unless the user allows or the workloads need more."""


class Surge(NamedTuple):
    """The pods that a workload has beyond its replicas during a rollout."""

    needed: int = 0
    """Without room for so many, the rollout sticks."""
    most: int = 0
    """It starts so many if they have room."""


@dataclass(frozen=True, kw_only=True)
class FleetTerms:
    ceiling: float = 1.0
    """Before any loss, the pending pods must fit in this part of each node's CPU and memory."""
    survive: str | None = None
    """A node label. The fleet must survive an outage of the nodes with any one of its values."""
    accepted: Collection[Owner] = ()
    """The workloads that need not come back after a loss."""
    most_pools: int | None = None
    """None for `USUAL_POOLS`, or as many as the workloads need."""
    waiting: Collection[str] = frozenset()
    """The pods that are pending in the cluster already, and so take each new node as soon as it joins."""
    patchable: Collection[Owner] | None = None
    """The only workloads that may be steered; None for all that have no running pod."""
    surges: Mapping[Owner, Surge] = field(default_factory=dict)
    """Of the workloads whose old and new pods run side by side. Steered pools have room for one rollout at a time."""

    @property
    def may_steer(self) -> bool:
        return self.patchable is None or len(self.patchable) > 0

    @property
    def outage(self) -> LossTerms:
        return LossTerms(NodeLoss.OUTAGE, self.accepted)


def under_ceiling(snapshot: Snapshot, ceiling: float) -> Snapshot:
    """The snapshot with only that part of each node's CPU and memory."""
    if ceiling == 1:
        return snapshot

    def smaller(node: Node) -> Node:
        cut = {name: int(amount * ceiling + 1e-6) for name, amount in node.allocatable.items() if name in (CPU, MEMORY)}
        return replace(node, allocatable={**node.allocatable, **cut})

    return dataclasses.replace(snapshot, nodes=tuple(map(smaller, snapshot.nodes)))
