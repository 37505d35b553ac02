"""Buy spare nodes, until the pods of any one zone or node have somewhere else to go."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from podfit.encoding.arrays import Ints, split_by
from podfit.encoding.bindings import Bindings
from podfit.encoding.model import Snapshot
from podfit.encoding.problem import Problem
from podfit.encoding.spec import HOSTNAME
from podfit.questions.buying import Bought, Shop
from podfit.questions.loss import Losses
from podfit.questions.prepared import Prepared
from podfit.solver.budget import Budget
from podfit.solver.fixed_fleet import single_type_fleet
from podfit.solver.replay import refused_steps
from podfit.solver.sizing import Sizing

_OTHER_STARTS = 3


@dataclass(frozen=True)
class Survival:
    bought: Bought
    exposed: list[str]
    """The domains whose loss strands a pod, whatever was tried."""
    checked: bool
    """False if the time ran out before every domain was tried on the final fleet."""


def _losses(snapshot: Snapshot, plan: Bindings) -> Losses:
    prepared = Prepared(snapshot)
    running = Bindings.join([prepared.bound, prepared.daemons, plan])
    return Losses(prepared.problem.after(plan), running, prepared.problem.gangs)


def _domains(losses: Losses, label: str) -> dict[str, Ints]:
    """The nodes of each, the fullest first. A node with no hostname label is still a node."""
    nodes = losses.state.encoding.nodes
    column, codes = (np.arange(len(nodes)), nodes.index) if label == HOSTNAME else nodes.labels.column(label)
    demand = losses.state.encoding.resources.allocatable - losses.state.free
    load = np.bincount(column + 1, demand @ (1 / np.maximum(demand.sum(axis=0, dtype=float), 1)), len(codes) + 1)[1:]
    names, members = list(codes), split_by(column, len(codes))
    return {names[code]: members[code] for code in np.argsort(-load, kind="stable").tolist()}


def _after_losing(label: str, domain: str, plan: Bindings, snapshot: Snapshot) -> Problem:
    losses = _losses(snapshot, plan)
    return losses.problem(losses.untried(_domains(losses, label)[domain]))


class Survivor:
    def __init__(self, shop: Shop, label: str, seed: int) -> None:
        self.shop, self.label, self.seed = shop, label, seed

    def cheapest(self, nothing: Bought, best: Bought, sizing: Sizing, budget: Budget) -> Survival:
        """The cheapest fleet is a poor start if it has a few large nodes, so even fleets of one type are tried too."""
        found = self._harden(best, budget.part(0.7))
        zones = len({offer.zone for offer in self.shop.catalog.offers})

        def with_spares(counts: Ints) -> float:
            nodes = int(counts.sum())
            needed = nodes + 1 if self.label == HOSTNAME or zones < 2 else nodes + math.ceil(nodes / (zones - 1))
            return float(counts @ self.shop.price) * needed / nodes

        starts = sorted(single_type_fleet(sizing.market, sizing.placeable, len(self.shop.price)), key=with_spares)
        for counts in starts[:_OTHER_STARTS]:
            if budget.left and with_spares(counts) < self.shop.cost(found.bought):
                start = self._placed(self.shop.add(nothing, counts, Bindings()), budget.part(0.2))
                other = self._harden(start, budget.part(0.7)) if len(start.plan) >= len(best.plan) else found
                found = min(
                    found, other, key=lambda each: (not each.checked, len(each.exposed), self.shop.cost(each.bought))
                )
        return found

    def _placed(self, bought: Bought, budget: Budget) -> Bought:
        """With a new plan for the pending pods, and any more nodes that it takes."""
        purchase, _ = self.shop.cheapest(self.shop.market(bought), bought, budget, self.seed)
        return self.shop.add(bought, purchase.counts, purchase.plan)

    def _harden(self, bought: Bought, budget: Budget) -> Survival:
        """A new node can also harm a loss that was survived, through spread, so all are tried until none buys more."""
        while True:
            losses, exposed, before = _losses(bought.snapshot, bought.plan), list[str](), len(bought.offers)
            domains = _domains(losses, self.label)
            for tried, (name, nodes) in enumerate(domains.items()):
                if not budget.left:
                    return Survival(self._valid(bought, budget), exposed, False)
                share = budget.part(max(1 / (len(domains) - tried + 1), 0.15))
                if losses.lose(nodes, share.part(0.3), self.seed).survives:
                    continue
                market = self.shop.market(bought, partial(_after_losing, self.label, name, bought.plan))
                purchase, _ = self.shop.cheapest(market, bought, share, self.seed)
                if len(purchase.plan) < len(market.sample.queue):
                    exposed.append(name)
                if purchase.counts.any():
                    bought = self.shop.add(bought, purchase.counts, bought.plan)
                    losses = _losses(bought.snapshot, bought.plan)
                    domains.update(
                        {key: value for key, value in _domains(losses, self.label).items() if key in domains}
                    )
            if len(bought.offers) == before:
                return Survival(bought, exposed, True)
            bought = self._valid(bought, budget)

    def _valid(self, bought: Bought, budget: Budget) -> Bought:
        """An empty node or zone lowers the floor that spread is measured from, and may void the plan."""
        if refused_steps(Prepared(bought.snapshot).problem.start, bought.plan).any():
            return self._placed(bought, budget.part(0.3).overtime())
        return bought
