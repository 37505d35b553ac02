"""A cluster to which nodes are added in several purchases."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from podfit.encoding.arrays import NO_INTS, Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.model import Snapshot
from podfit.encoding.offerings import Offerings
from podfit.solver.problem import Problem
from podfit.solver.sizing.fleet_problems import FleetProblems, Purchase, pending_problem
from podfit.solver.sizing.terms import under_ceiling


@dataclass(frozen=True)
class GrownCluster:
    """New nodes come after all that are there, so a plan stays valid when more are bought."""

    offerings: Offerings
    snapshot: Snapshot
    """With the bought nodes."""
    offering_of: Ints = field(default_factory=NO_INTS.copy)
    """Of each bought node."""
    plan: Bindings = field(default_factory=Bindings)
    """For the snapshot's pending pods."""
    ceiling: float = 1.0
    """The part of each node's CPU and memory that a plan for them may fill."""

    @property
    def counts(self) -> Ints:
        """(offerings,): the bought nodes."""
        return self.offerings.counts(self.offering_of)

    @property
    def cost(self) -> int:
        return int(self.offerings.price[self.offering_of].sum())

    def problems(self, problem_of: Callable[[Snapshot], Problem] | None = None) -> FleetProblems:
        """For buying more nodes: by default, for the pending pods."""
        return FleetProblems(self.snapshot, self.offerings.after_buying(self.counts), problem_of or self._pending)

    def _pending(self, snapshot: Snapshot) -> Problem:
        return pending_problem(under_ceiling(snapshot, self.ceiling))

    def with_purchase(self, purchase: Purchase) -> GrownCluster:
        """With the purchase's nodes too, and with its plan."""
        added = self.offerings.listed(purchase.counts)
        snapshot = self.offerings.add_to(self.snapshot, added)
        return GrownCluster(self.offerings, snapshot, np.append(self.offering_of, added), purchase.plan, self.ceiling)
