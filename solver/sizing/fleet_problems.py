"""The placement problem for any choice of nodes from some pools."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from podfit.encoding.arrays import Floats, Ints, ranks_within
from podfit.encoding.bindings import Bindings
from podfit.encoding.model import Snapshot
from podfit.encoding.node_pools import NodePools
from podfit.solver.goals import Goal
from podfit.solver.objectives import admission_goals
from podfit.solver.prepared import Prepared
from podfit.solver.problem import Problem

_SAMPLES = 2
"""Nodes of each pool in `FleetProblems.sample`. With one, a zone could not be told from a host."""
_FEW_PODS = 50


@dataclass(frozen=True)
class Purchase:
    counts: Ints
    """(pools,): the nodes that are bought."""
    plan: Bindings
    """On the cluster's own nodes followed by the bought ones, pool by pool."""


def pending_problem(snapshot: Snapshot) -> Problem:
    return Prepared(snapshot).problem


class FleetProblems:
    """Pods have the same signatures whichever nodes are added, so a plan carries over by renumbering its nodes.

    `problem_of` gives the pods to place in the snapshot once it has the new nodes.
    """

    def __init__(
        self, snapshot: Snapshot, pools: NodePools, problem_of: Callable[[Snapshot], Problem] = pending_problem
    ) -> None:
        self.pools = pools
        self.own = len(snapshot.nodes)
        """How many nodes the cluster has already."""
        self._snapshot = snapshot
        self._problem_of = problem_of
        self.sample_counts = np.full(len(pools), _SAMPLES)
        self.sample = self.on_offer(self.sample_counts, and_more=True)
        """Has a few nodes of each pool, which stand for as many as one likes."""
        self.sample_node: Ints = self.own + _SAMPLES * np.arange(len(pools))
        """(pools,): a node of each in `sample`."""

    def with_nodes(self, counts: Ints) -> Problem:
        """The problem in which those nodes are bought."""
        return self._problem_of(self.pools.add_to(self._snapshot, self.pools.listed(counts)))

    def on_offer(self, counts: Ints, and_more: bool = False) -> Problem:
        """The problem in which each of those nodes is bought only if it is used. `and_more` offers unlisted ones."""
        problem = self.with_nodes(counts)
        most = np.minimum(self.pools.most[self.pools.type_of], len(problem.queue)) if and_more else None
        fleet = self.pools.fleet(np.zeros(self.own, np.int64), counts, most)
        return Problem(problem.start, problem.queue, problem.gangs, fleet=fleet, quotas=problem.quotas)

    def goals(self, problem: Problem) -> list[Goal]:
        """For a problem of `on_offer`: admit the most, and then pay the least."""
        return [*admission_goals(problem), Goal("cost", per_node=problem.fleet.cost, scale=self.pools.scale)]

    def values(self, purchase: Purchase) -> tuple[int, ...]:
        """Its value for each of `goals`."""
        return (*(goal.value(purchase.plan) for goal in self._admission), -int(purchase.counts @ self.pools.price))

    @cached_property
    def _admission(self) -> list[Goal]:
        return admission_goals(self.sample)

    def pool_of(self, counts: Ints) -> Ints:
        """(nodes,): the pool of each node of a problem, and -1 for the cluster's own."""
        return np.pad(self.pools.listed(counts), (self.own, 0), constant_values=-1)

    def purchase(self, pods: Bindings, pool_of: Ints) -> Purchase:
        """Buy the nodes that the pods are on. `pool_of` is by node, and those with no pool keep their numbers."""
        bought = np.unique(pods.node[pool_of[pods.node] >= 0])
        pools = pool_of[bought]
        counts = self.pools.counts(pools)
        number = np.arange(len(pool_of))
        number[bought] = self.own + (np.cumsum(counts) - counts)[pools] + ranks_within(pools)
        return Purchase(counts, Bindings(pods.signature, number[pods.node], pods.devices))

    def renumbered(self, purchase: Purchase, counts: Ints) -> Bindings:
        """The purchase's plan, in the problem that has `counts` nodes: at least as many of each pool."""
        extra = counts - purchase.counts
        shift = np.append(np.cumsum(extra) - extra, 0)[self.pool_of(purchase.counts)]
        plan = purchase.plan
        return Bindings(plan.signature, plan.node + shift[plan.node], plan.devices)

    @cached_property
    def pods_per_node(self) -> Ints:
        """(signatures, pools): how many pods one new node has room for."""
        pods = np.zeros((len(self.sample.wanted), len(self.pools)), np.int64)
        for signature in np.flatnonzero(self.sample.wanted).tolist():
            pods[signature] = self.sample.start.copies(signature)[self.sample_node]
        return pods

    def counts_of(self, classes: Sequence[Ints], nodes: Ints) -> Ints:
        """(pools,): so many nodes of each class of the sample's nodes, dealt over its pools, as far as allowed."""
        counts = np.zeros(len(self.pools), np.int64)
        pool_of = self.sample.fleet.pool_of
        for members, count in zip(classes, nodes.tolist(), strict=True):
            if pool_of[members[0]] >= 0:
                np.add.at(counts, np.resize(np.unique(pool_of[members]), count), 1)
        return self.pools.within_limits(counts)

    def nodes_by_pool(self, nodes: Floats) -> Floats:
        """(pools,): the sum over each pool of a figure for every node of `sample`."""
        return np.bincount(self.pools.listed(self.sample_counts), nodes[self.own :], len(self.pools)).astype(float)

    def nodes_for(self, missing: Ints, counts: Ints, largest: bool = False) -> Ints:
        """(pools,): a guess at what to add to `counts` for the `missing` pods of each signature.

        Each signature gets the type that is cheapest for it or, with `largest`, the dearest that holds it.
        """
        pools = self.pools
        per_node = self.pods_per_node * (pools.types_left(counts) > 0)[pools.type_of]
        signatures = np.flatnonzero((missing > 0) & per_node.any(axis=1))
        if not len(signatures):
            return np.zeros_like(counts)
        per_node = per_node[signatures]
        pods = missing[signatures, None]
        nodes = pods / np.maximum(per_node, 1)
        if largest:
            cost = -(pools.price + 1.0)
        else:
            cost = (np.ceil(nodes) if pods.sum() < _FEW_PODS else nodes) * (pools.price + 1e-9)
        best_type = pools.type_of[np.where(per_node > 0, cost, np.inf).argmin(axis=1)]
        chosen = (per_node > 0) & (pools.type_of == best_type[:, None])
        share = chosen / chosen.sum(axis=1, keepdims=True)
        demand = (share * pods).T @ self.sample.encoding.resources.demand[signatures]
        by_totals = (demand / np.maximum(self.sample.start.free[self.sample_node], 1)).max(axis=1)
        by_signature = (share * nodes).max(axis=0)
        return pools.within_limits(np.ceil(np.maximum(by_totals, by_signature) - 1e-9).astype(np.int64), counts)
