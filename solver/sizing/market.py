"""Nodes on offer, and plans that buy some of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from podfit.encoding.arrays import Ints, ranks_within
from podfit.encoding.bindings import Bindings
from podfit.solver.goals import Goal
from podfit.solver.objectives import admission_goals
from podfit.solver.problem import Cap, Problem

SAMPLES = 2
"""Nodes of each offer in `Market.sample`. With one, a zone could not be told from a host."""
_FEW_PODS = 50


@dataclass(frozen=True)
class Purchase:
    counts: Ints
    """(offers,)."""
    plan: Bindings
    """On the cluster's own nodes followed by the bought ones, offer by offer."""


class Market:
    """An offer is a node type in one zone. `build` gives the problem with so many nodes of each offer added.

    Pending pods have the same signatures in every such problem, so a plan carries over by renumbering its nodes.
    """

    def __init__(self, build: Callable[[Ints], Problem], price: Ints, kind_of: Ints, most: Ints) -> None:
        """`price` and `kind_of` are (offers,), and `most` is (kinds,)."""
        self.build, self.price, self.kind_of, self.most = build, price, kind_of, most
        self.sample_counts = np.full(len(price), SAMPLES)
        self.sample = self.on_offer(self.sample_counts, every_cap=True)
        self.own = len(self.sample.start.free) - SAMPLES * len(price)
        """How many nodes the cluster has already."""
        self.sample_node: Ints = self.own + SAMPLES * np.arange(len(price))

    def on_offer(self, counts: Ints, every_cap: bool = False) -> Problem:
        """The problem in which each of those nodes is bought only if it is used."""
        built = self.build(counts)
        kind = np.pad(np.repeat(self.kind_of, counts), (len(built.start.free) - counts.sum(), 0), constant_values=-1)
        caps = [Cap(np.flatnonzero(kind == each), most) for each, most in enumerate(self.most.tolist())]
        caps = [
            cap for cap in caps if len(cap.nodes) and cap.most < (len(built.queue) if every_cap else len(cap.nodes))
        ]
        return Problem(built.start, built.queue, built.gangs, kind >= 0, caps)

    def goals(self, problem: Problem, counts: Ints) -> list[Goal]:
        cost = np.pad(np.repeat(self.price, counts), (self.own, 0))
        return [*admission_goals(problem), Goal("cost", per_node=cost)]

    def values(self, purchase: Purchase) -> tuple[int, ...]:
        return (*(goal.value(purchase.plan) for goal in self._admission), -int(purchase.counts @ self.price))

    @cached_property
    def _admission(self) -> list[Goal]:
        return admission_goals(self.sample)

    def offers(self, counts: Ints) -> Ints:
        """(nodes,): the offer of each node of a problem, and -1 for the cluster's own."""
        return np.pad(np.repeat(np.arange(len(counts)), counts), (self.own, 0), constant_values=-1)

    def purchase(self, pods: Bindings, offer_of: Ints) -> Purchase:
        """Buy the nodes that the pods are on. Those with no offer keep their numbers."""
        bought = np.unique(pods.node[offer_of[pods.node] >= 0])
        counts = np.bincount(offer_of[bought], minlength=len(self.price))
        number = np.arange(len(offer_of))
        number[bought] = self.own + (np.cumsum(counts) - counts)[offer_of[bought]] + ranks_within(offer_of[bought])
        return Purchase(counts, Bindings(pods.signature, number[pods.node], pods.devices))

    def widened(self, purchase: Purchase, counts: Ints) -> Bindings:
        """The purchase's plan, in the problem with at least as many nodes of each offer."""
        extra, plan = counts - purchase.counts, purchase.plan
        shift = np.append(np.cumsum(extra) - extra, 0)[self.offers(purchase.counts)]
        return Bindings(plan.signature, plan.node + shift[plan.node], plan.devices)

    @cached_property
    def holds(self) -> Ints:
        """(signatures, offers): how many pods one new node has room for."""
        holds = np.zeros((len(self.sample.wanted), len(self.price)), np.int64)
        for signature in np.flatnonzero(self.sample.wanted).tolist():
            holds[signature] = self.sample.start.copies(signature)[self.sample_node]
        return holds

    def fleet_of(self, classes: Sequence[Ints], nodes: Ints) -> Ints:
        """(offers,): so many nodes of each class of the sample's nodes, dealt over its offers, as far as allowed."""
        counts, offer_of = np.zeros_like(self.price), self.offers(self.sample_counts)
        for members, count in zip(classes, nodes.tolist(), strict=True):
            if offer_of[members[0]] >= 0:
                np.add.at(counts, np.resize(np.unique(offer_of[members]), count), 1)
        return self.within_limits(np.zeros_like(counts), counts)

    def allows(self, counts: Ints) -> bool:
        return bool((np.bincount(self.kind_of, counts, len(self.most)) <= self.most).all())

    def within_limits(self, counts: Ints, extra: Ints) -> Ints:
        """As much of `extra` as the types' limits allow beside `counts`, taken from the zones in turn."""
        offers = np.repeat(np.arange(len(extra)), extra)
        offers = offers[np.argsort(ranks_within(offers), kind="stable")]
        left = self.most - np.bincount(self.kind_of, counts, len(self.most)).astype(np.int64)
        return np.bincount(
            offers[ranks_within(self.kind_of[offers]) < left[self.kind_of[offers]]], minlength=len(extra)
        )

    def nodes_for(self, missing: Ints, counts: Ints, roomiest: bool = False) -> Ints:
        """(offers,): a guess at what to add for the `missing` pods of each signature, the cheapest type for each."""
        in_stock = (self.most > np.bincount(self.kind_of, counts, len(self.most)))[self.kind_of]
        signatures = np.flatnonzero((missing > 0) & (self.holds * in_stock).any(axis=1))
        if not len(signatures):
            return np.zeros_like(counts)
        holds, pods = self.holds[signatures] * in_stock, missing[signatures, None]
        nodes = pods / np.maximum(holds, 1)
        cost = (
            -(self.price + 1.0)
            if roomiest
            else (np.ceil(nodes) if pods.sum() < _FEW_PODS else nodes) * (self.price + 1e-9)
        )
        kind = self.kind_of[np.where(holds > 0, cost, np.inf).argmin(axis=1)]
        chosen = (holds > 0) & (self.kind_of == kind[:, None])
        share = chosen / chosen.sum(axis=1, keepdims=True)
        demand = (share * pods).T @ self.sample.encoding.resources.demand[signatures]
        by_room = (demand / np.maximum(self.sample.start.free[self.sample_node], 1)).max(axis=1)
        return self.within_limits(
            counts, np.ceil(np.maximum(by_room, (share * nodes).max(axis=0)) - 1e-9).astype(np.int64)
        )
