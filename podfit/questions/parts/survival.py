"""Buy spare nodes, until the pods of any one zone or node have somewhere else to go."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from msgspec.structs import replace as changed

from podfit.encoding.arrays import NO_INTS, Ints, split_by
from podfit.encoding.bindings import Bindings
from podfit.encoding.model import Snapshot, Template
from podfit.encoding.spec import HOSTNAME
from podfit.questions.parts.buying import Bought, Shop
from podfit.solver.budget import Budget
from podfit.solver.goals import values_of
from podfit.solver.losses import Losses
from podfit.solver.placement import place_batch
from podfit.solver.prepared import Prepared
from podfit.solver.problem import Problem
from podfit.solver.sizing.fixed_fleet import cheapened, single_type_fleet
from podfit.solver.sizing.search import Sizing
from podfit.solver.verify.replay import refused_steps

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
    return losses.problem(losses.untried(_domains(losses, label).get(domain, NO_INTS)))


def _without_order(snapshot: Snapshot) -> Snapshot:
    """With no rule whose verdict depends on the order of binding, and no gang."""
    loosened: dict[int, Template] = {}
    for pod in snapshot.pods:
        if id(pod.template) not in loosened:
            spec = changed(pod.template.spec, spread=(), affinity=())
            loosened[id(pod.template)] = changed(pod.template, spec=spec, colocations=(), gang="")
    pods = tuple(changed(pod, template=loosened[id(pod.template)]) for pod in snapshot.pods)
    return replace(snapshot, pods=pods, profiles=tuple(changed(each, default_spread=()) for each in snapshot.profiles))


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
        if found.checked and not found.exposed:
            counts = np.bincount(found.bought.offers, minlength=len(self.shop.price))
            trial = partial(self._as_it_is, nothing, sizing, found.bought.plan, budget)
            return cheapened(sizing.market, counts, trial, budget, self.seed) or found
        return found

    def _as_it_is(
        self, nothing: Bought, sizing: Sizing, rival: Bindings, budget: Budget, counts: Ints
    ) -> Survival | None:
        """The fleet with a plan as good as `rival`, if a short search shows that it survives every loss."""
        problem, quick = sizing.market.build(counts), budget.part(0.05)
        budget.count(5e-3 + 1e-5 * len(problem.encoding.snapshot.pods))
        plan, goals = place_batch(problem, quick, prefer=None, seed=self.seed).plan, sizing.best.goals[:-1]
        if values_of(goals, plan) < values_of(goals, rival):
            return None
        bought = self.shop.add(nothing, counts, plan)
        losses = _losses(bought.snapshot, plan)
        for nodes in _domains(losses, self.label).values():
            if not budget.left or not losses.lose(nodes, budget.part(0.02), self.seed).survives:
                return None
        return Survival(bought, [], True)

    def bound(self, nothing: Bought, budget: Budget) -> int:
        """No fleet that places every pod and survives every loss costs less.

        What is left after a loss holds all the pods, so the nodes bought outside the lost domain cost at least what
        it takes to do so. Over Z zones, those costs count each bought node Z - 1 times. Spread and affinity were
        judged before the loss, so they are left out.
        """
        loose = Bought(_without_order(nothing.snapshot), nothing.offers, Bindings())
        if self.label == HOSTNAME:
            plain = self._cost_without(loose, None, budget.part(0.5))
            fullest = next(iter(_domains(_losses(loose.snapshot, Bindings()), HOSTNAME)), None)
            spare = int(self.shop.price.min()) if plain else 0
            return max(plain + spare, self._cost_without(loose, fullest, budget) if fullest else 0)
        zones = sorted({offer.zone for offer in self.shop.catalog.offers})
        costs = [
            self._cost_without(loose, zone, budget.part(1 / (len(zones) - done))) for done, zone in enumerate(zones)
        ]
        return max(*costs, -(-sum(costs) // max(len(zones) - 1, 1)), 0) if costs else 0

    def _cost_without(self, nothing: Bought, domain: str | None, budget: Budget) -> int:
        def problem_of(snapshot: Snapshot) -> Problem:
            pending = Prepared(snapshot).problem
            if domain is None:
                return pending
            lost = _after_losing(self.label, domain, Bindings(), snapshot)
            return Problem(lost.start, np.append(lost.queue, pending.queue), lost.gangs)

        sizing = Sizing(self.shop.market(nothing, problem_of), self.seed)
        sizing.run(budget)
        return -int(sizing.best.bounds[-1]) if len(sizing.purchase.plan) == len(sizing.market.sample.queue) else 0

    def _placed(self, bought: Bought, budget: Budget) -> Bought:
        """With a new plan for the pending pods, and any more nodes that it takes."""
        purchase, _ = self.shop.cheapest(self.shop.market(bought), bought, budget, self.seed)
        return self.shop.add(bought, purchase.counts, purchase.plan)

    def _harden(self, bought: Bought, budget: Budget) -> Survival:
        """A new node can also harm a loss that was survived, through spread, so all are tried until none buys more."""
        while True:
            losses, exposed, before = _losses(bought.snapshot, bought.plan), list[str](), len(bought.offers)
            domains, last, helped = _domains(losses, self.label), bought, list[str]()
            for tried, (name, nodes) in enumerate(domains.items()):
                if not budget.left:
                    return Survival(self._valid(bought, budget) or last, exposed, False)
                share = budget.part(max(1 / (len(domains) - tried + 1), 0.15))
                if losses.lose(nodes, share.part(0.3), self.seed).survives:
                    continue
                market = self.shop.market(bought, partial(_after_losing, self.label, name, bought.plan))
                purchase, _ = self.shop.cheapest(market, bought, share, self.seed)
                if len(purchase.plan) < len(market.sample.queue):
                    exposed.append(name)
                if purchase.counts.any():
                    helped.append(name)
                    bought = self.shop.add(bought, purchase.counts, bought.plan)
                    losses = _losses(bought.snapshot, bought.plan)
                    domains.update(
                        {key: value for key, value in _domains(losses, self.label).items() if key in domains}
                    )
            if len(bought.offers) == before:
                return Survival(bought, exposed, True)
            if (valid := self._valid(bought, budget)) is None:
                return Survival(last, exposed or helped, True)
            bought = valid

    def _valid(self, bought: Bought, budget: Budget) -> Bought | None:
        """An empty node or zone lowers the floor that spread is measured from, and may void the plan. None if no
        other plan places as many.
        """
        if refused_steps(Prepared(bought.snapshot).problem.start, bought.plan).any():
            again = self._placed(bought, budget.part(0.3).overtime())
            return again if len(again.plan) >= len(bought.plan) else None
        return bought
