"""A cluster to which nodes are added in several purchases."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from podfit.encoding.arrays import NO_INTS, Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.model import Snapshot
from podfit.encoding.node_pools import NodePools
from podfit.solver.problem import Problem
from podfit.solver.sizing.fleet_problems import FleetProblems, Purchase, pending_problem


@dataclass(frozen=True)
class GrownCluster:
    """New nodes come after all that are there, so a plan stays valid when more are bought."""

    pools: NodePools
    snapshot: Snapshot
    """With the bought nodes."""
    pool_of: Ints = field(default_factory=NO_INTS.copy)
    """Of each bought node."""
    plan: Bindings = field(default_factory=Bindings)
    """For the snapshot's pending pods."""

    @property
    def counts(self) -> Ints:
        """(pools,): the bought nodes."""
        return self.pools.counts(self.pool_of)

    @property
    def cost(self) -> int:
        return int(self.pools.price[self.pool_of].sum())

    def problems(self, problem_of: Callable[[Snapshot], Problem] = pending_problem) -> FleetProblems:
        """For buying more nodes: by default, for the pending pods."""
        return FleetProblems(self.snapshot, self.pools.after_buying(self.counts), problem_of)

    def with_purchase(self, purchase: Purchase) -> GrownCluster:
        """With the purchase's nodes too, and with its plan."""
        added = self.pools.listed(purchase.counts)
        snapshot = self.pools.add_to(self.snapshot, added)
        return GrownCluster(self.pools, snapshot, np.append(self.pool_of, added), purchase.plan)
