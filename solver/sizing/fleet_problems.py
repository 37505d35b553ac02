"""The placement problem for any choice of nodes from some offerings."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from podfit.encoding.arrays import Floats, Ints, ranks_within
from podfit.encoding.bindings import Bindings
from podfit.encoding.model import Snapshot
from podfit.encoding.offerings import Offerings
from podfit.solver.goals import Goal
from podfit.solver.objectives import admission_goals
from podfit.solver.prepared import Prepared
from podfit.solver.problem import Problem

_SAMPLES = 2
"""Nodes of each offering in `FleetProblems.sample`. With one, a zone could not be told from a host."""
_FEW_PODS = 50
"""For fewer missing pods, types are compared by the price of whole nodes, and not of fractions."""


@dataclass(frozen=True)
class Purchase:
    counts: Ints
    """(offerings,): the nodes that are bought."""
    plan: Bindings
    """On the cluster's own nodes followed by the bought ones, offering by offering."""


def pending_problem(snapshot: Snapshot) -> Problem:
    return Prepared(snapshot).problem


def encoding_work(problem: Problem) -> float:
    """The seconds that a budget counts for having encoded the problem of one fleet."""
    return 2e-5 * len(problem.start.free) + 2e-6 * len(problem.queue)


class FleetProblems:
    """Pods have the same signatures whichever nodes are added, so a plan carries over by renumbering its nodes.

    `problem_of` gives the pods to place in the snapshot once it has the new nodes.
    """

    def __init__(
        self, snapshot: Snapshot, offerings: Offerings, problem_of: Callable[[Snapshot], Problem] = pending_problem
    ) -> None:
        self.offerings = offerings
        self.own = len(snapshot.nodes)
        """How many nodes the cluster has already."""
        self._snapshot = snapshot
        self._problem_of = problem_of
        self.sample_counts = np.full(len(offerings), _SAMPLES)
        self.sample = self.on_offer(self.sample_counts, and_more=True)
        """Has a few nodes of each offering, which stand for as many as one likes."""
        self.sample_node: Ints = self.own + _SAMPLES * np.arange(len(offerings))
        """(offerings,): a node of each in `sample`."""

    def with_nodes(self, counts: Ints) -> Problem:
        """The problem in which those nodes are bought."""
        return self._problem_of(self.offerings.add_to(self._snapshot, self.offerings.listed(counts)))

    def on_offer(self, counts: Ints, and_more: bool = False) -> Problem:
        """The problem in which each of those nodes is bought only if it is used. `and_more` offers unlisted ones."""
        problem = self.with_nodes(counts)
        most = np.minimum(self.offerings.most[self.offerings.type_of], len(problem.queue)) if and_more else None
        fleet = self.offerings.fleet(np.zeros(self.own, np.int64), counts, most)
        return Problem(problem.start, problem.queue, problem.gangs, fleet=fleet, quotas=problem.quotas)

    def goals(self, problem: Problem) -> list[Goal]:
        """For a problem of `on_offer`: admit the most, and then pay the least."""
        return [*admission_goals(problem), Goal("cost", per_node=problem.fleet.cost, scale=self.offerings.scale)]

    def values(self, purchase: Purchase) -> tuple[int, ...]:
        """A purchase's value for each of `goals`."""
        return (*(goal.value(purchase.plan) for goal in self._admission), -int(purchase.counts @ self.offerings.price))

    @cached_property
    def _admission(self) -> list[Goal]:
        return admission_goals(self.sample)

    def offering_of(self, counts: Ints) -> Ints:
        """(nodes,): the offering of each node of a problem, and -1 for the cluster's own."""
        return np.pad(self.offerings.listed(counts), (self.own, 0), constant_values=-1)

    def purchase(self, pods: Bindings, offering_of: Ints) -> Purchase:
        """Buy the nodes that the pods are on. `offering_of` is by node, and those with none keep their numbers."""
        bought = np.unique(pods.node[offering_of[pods.node] >= 0])
        offerings = offering_of[bought]
        counts = self.offerings.counts(offerings)
        number = np.arange(len(offering_of))
        number[bought] = self.own + (np.cumsum(counts) - counts)[offerings] + ranks_within(offerings)
        return Purchase(counts, Bindings(pods.signature, number[pods.node], pods.devices))

    def renumbered(self, purchase: Purchase, counts: Ints) -> Bindings:
        """The purchase's plan, in the problem that has `counts` nodes: at least as many of each offering."""
        extra = counts - purchase.counts
        shift = np.append(np.cumsum(extra) - extra, 0)[self.offering_of(purchase.counts)]
        plan = purchase.plan
        return Bindings(plan.signature, plan.node + shift[plan.node], plan.devices)

    @cached_property
    def pods_per_node(self) -> Ints:
        """(signatures, offerings): how many pods one new node has room for."""
        pods = np.zeros((len(self.sample.wanted), len(self.offerings)), np.int64)
        for signature in np.flatnonzero(self.sample.wanted).tolist():
            pods[signature] = self.sample.start.copies(signature)[self.sample_node]
        return pods

    def counts_of(self, classes: Sequence[Ints], nodes: Ints) -> Ints:
        """(offerings,): so many nodes of each class of the sample's nodes, dealt over its offerings, within limits."""
        counts = np.zeros(len(self.offerings), np.int64)
        offering_of = self.sample.fleet.offering_of
        for members, count in zip(classes, nodes.tolist(), strict=True):
            if offering_of[members[0]] >= 0:
                np.add.at(counts, np.resize(np.unique(offering_of[members]), count), 1)
        return self.offerings.within_limits(counts)

    def nodes_by_offering(self, nodes: Floats) -> Floats:
        """(offerings,): the sum over each offering of a figure for every node of `sample`."""
        return np.bincount(self.offerings.listed(self.sample_counts), nodes[self.own :], len(self.offerings)).astype(
            float
        )

    def nodes_for(self, missing: Ints, counts: Ints, largest: bool = False) -> Ints:
        """(offerings,): a guess at what to add to `counts` for the `missing` pods of each signature.

        Each signature gets the type that is cheapest for it or, with `largest`, the dearest that holds it.
        """
        offerings = self.offerings
        per_node = self.pods_per_node * (offerings.types_left(counts) > 0)[offerings.type_of]
        signatures = np.flatnonzero((missing > 0) & per_node.any(axis=1))
        if not len(signatures):
            return np.zeros_like(counts)
        per_node = per_node[signatures]
        pods = missing[signatures, None]
        nodes = pods / np.maximum(per_node, 1)
        if largest:
            cost = -(offerings.price + 1.0)
        else:
            cost = (np.ceil(nodes) if pods.sum() < _FEW_PODS else nodes) * (offerings.price + 1e-9)
        best_type = offerings.type_of[np.where(per_node > 0, cost, np.inf).argmin(axis=1)]
        chosen = (per_node > 0) & (offerings.type_of == best_type[:, None])
        share = chosen / chosen.sum(axis=1, keepdims=True)
        demand = (share * pods).T @ self.sample.encoding.resources.demand[signatures]
        by_totals = (demand / np.maximum(self.sample.start.free[self.sample_node], 1)).max(axis=1)
        by_signature = (share * nodes).max(axis=0)
        return offerings.within_limits(np.ceil(np.maximum(by_totals, by_signature) - 1e-9).astype(np.int64), counts)
