"""Buy nodes for a snapshot's pending pods: the steps that `size` is made of."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from podfit.encoding.arrays import Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.model import Node, NodeType, Snapshot
from podfit.encoding.spec import CPU, MEMORY
from podfit.questions.parts.fleet import Catalog
from podfit.solver.budget import Budget
from podfit.solver.prepared import Prepared
from podfit.solver.problem import Problem
from podfit.solver.sizing.market import Market, Purchase
from podfit.solver.sizing.search import Sizing


@dataclass(frozen=True)
class Bought:
    """Nodes are added in the order of `offers`, so a plan stays valid when more are bought."""

    snapshot: Snapshot
    """With the bought nodes."""
    offers: Ints
    """Of each bought node."""
    plan: Bindings


class Shop:
    """A catalog with whole-number prices."""

    def __init__(self, catalog: Catalog, scale: int) -> None:
        self.catalog, self.scale = catalog, scale
        self.price: Ints = np.array([round(price * scale) for price in catalog.prices], np.int64)

    def cost(self, bought: Bought) -> int:
        return int(self.price[bought.offers].sum())

    def market(self, bought: Bought, problem_of: Callable[[Snapshot], Problem] | None = None) -> Market:
        """For more nodes beside those bought. By default they are for the snapshot's pending pods."""
        catalog, make = self.catalog, problem_of or (lambda snapshot: Prepared(snapshot).problem)
        left = catalog.most - np.bincount(catalog.kind_of[bought.offers], minlength=len(catalog.most))
        return Market(
            lambda counts: make(catalog.extend(bought.snapshot, counts).snapshot), self.price, catalog.kind_of, left
        )

    def add(self, bought: Bought, counts: Ints, plan: Bindings) -> Bought:
        offers = np.append(bought.offers, np.repeat(np.arange(len(counts)), counts))
        return Bought(self.catalog.extend(bought.snapshot, counts).snapshot, offers, plan)

    def cheapest(self, market: Market, bought: Bought, budget: Budget, seed: int) -> tuple[Purchase, Sizing]:
        """The search's best purchase, with its nodes dealt evenly over the zones where that is free."""
        sizing = Sizing(market, seed)
        sizing.run(budget)
        already = np.bincount(bought.offers, minlength=len(self.price))
        zones = np.unique([offer.zone for offer in self.catalog.offers], return_inverse=True)[1]
        return sizing.evened(zones, already), sizing


def under_ceiling(node: Node, ceiling: float) -> Node:
    """The node with only that part of its CPU and memory."""
    cut = {name: int(amount * ceiling + 1e-6) for name, amount in node.allocatable.items() if name in (CPU, MEMORY)}
    return node if ceiling == 1 else msgspec.structs.replace(node, allocatable={**node.allocatable, **cut})


def planning_view(snapshot: Snapshot, ceiling: float) -> Snapshot:
    """What the search sees. `minResources` is left out: it depends on the whole fleet, and is met afterwards."""
    gangs = {name: msgspec.structs.replace(gang, min_resources=()) for name, gang in snapshot.gangs.items()}
    return replace(snapshot, nodes=tuple(under_ceiling(node, ceiling) for node in snapshot.nodes), gangs=gangs)


def shops(snapshot: Snapshot, catalog: Catalog, ceiling: float, scale: int) -> tuple[Shop, Shop, list[str]]:
    """The offers under the ceiling and as they really are; and the types that are too small for their DaemonSets."""
    capped = Catalog([NodeType(under_ceiling(each.node, ceiling), each.max_count) for each in catalog.types])
    capped = capped.with_offers(catalog.offers)
    fleet = capped.extend(replace(snapshot, nodes=(), pods=()), np.ones(len(catalog.offers), np.int64))
    prepared = Prepared(fleet.snapshot)
    crowded = set(prepared.targets(prepared.stuck_daemons).tolist())
    offers = [offer for number, offer in enumerate(catalog.offers) if number not in crowded]
    names = dict.fromkeys(catalog.types[catalog.offers[number].kind].node.name for number in sorted(crowded))
    return Shop(capped.with_offers(offers), scale), Shop(catalog.with_offers(offers), scale), list(names)
