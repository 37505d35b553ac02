"""A sizing problem as a few tables. A *host* is one of the cluster's own nodes or, after those, an offering."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from podfit.encoding.arrays import Ints
from podfit.encoding.offerings import Offerings
from podfit.solver.bounds.node_limits import NodeLimits
from podfit.solver.models.capacity import usable_room
from podfit.solver.problem import Problem
from podfit.solver.sizing.fleet_problems import FleetProblems

_MOST_POOLS = 40


@dataclass(frozen=True)
class FleetTable:
    """A sizing problem as arrays.

    It allows every valid plan. It has a row for each signature that has pods to place.
    """

    sample: Problem
    offerings: Offerings
    sample_node: Ints
    """(hosts,): each one's node in `sample`."""
    signatures: Ints
    """(rows,)."""
    pods: Ints
    """(rows,)."""
    demand: Ints
    """(rows, resources): only of the resources that some pod requests."""
    room: Ints
    """(hosts, resources)."""
    limits: NDArray[np.unsignedinteger]
    """(rows, hosts): the most pods on one node."""

    @property
    def own(self) -> int:
        """How many of the hosts are the cluster's own nodes."""
        return len(self.room) - len(self.offerings)

    @cached_property
    def mask_of(self) -> Ints:
        """(rows,): a number that rows share if fixed rules hold them to the same nodes."""
        numbers: dict[int, int] = {}
        masks = (self.sample.encoding.rules(each).allowed for each in self.signatures.tolist())
        return np.array([numbers.setdefault(id(mask), len(numbers)) for mask in masks], np.int64)

    @cached_property
    def pool_of(self) -> Ints:
        """(hosts,): a number that hosts share if fixed rules let the same pods on to them."""
        first, mask = np.unique(self.mask_of, return_index=True, return_inverse=True)[1:]
        pool = np.zeros(len(self.room), np.int64)
        # The masks that matter most come first. The others would only make many small pools.
        for row in first[np.argsort(-np.bincount(mask, self.pods), kind="stable")].tolist():
            allowed = self.sample.encoding.rules(int(self.signatures[row])).allowed[self.sample_node]
            finer = np.unique(2 * pool + allowed, return_inverse=True)[1]
            if finer.max() < _MOST_POOLS:
                pool = finer
        return pool


def tabulate_fleet(problems: FleetProblems, limits: NodeLimits, pods: Ints) -> FleetTable:
    """The table for that many `pods` (signatures,), with `limits` those of the sample."""
    sample = problems.sample
    signatures = np.flatnonzero(pods)
    nodes = np.append(np.arange(problems.own), problems.sample_node)
    demand = sample.encoding.resources.demand[signatures]
    requested = demand.any(axis=0)
    room = usable_room(sample.start.free[nodes], demand)
    most = np.zeros((len(signatures), len(nodes)), np.min_scalar_type(int(sample.wanted.max())))
    for row, signature in enumerate(signatures.tolist()):
        most[row] = limits(signature)[nodes]
    return FleetTable(
        sample, problems.offerings, nodes, signatures, pods[signatures], demand[:, requested], room[:, requested], most
    )
