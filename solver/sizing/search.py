"""The cheapest nodes to add: first admit as much as any purchase could, then pay the least.

Bounds and patterns come from a problem with a sample of each offer, which stands for as many as one likes. Plans are
made and improved on problems that have the nodes of a purchase and some spare ones.
"""

from __future__ import annotations

import numpy as np

from podfit.encoding.arrays import Ints, split_by
from podfit.encoding.bindings import Bindings
from podfit.solver.budget import Budget
from podfit.solver.couplings import Couplings
from podfit.solver.incumbent import Incumbent
from podfit.solver.local.packing import Packer
from podfit.solver.local.swaps import SwapRules
from podfit.solver.models.linear import Model
from podfit.solver.models.lp import Relaxation
from podfit.solver.objectives import admission_goals
from podfit.solver.patterns.diving import Dive, round_with_cpsat
from podfit.solver.patterns.generation import PatternSearch
from podfit.solver.patterns.master import PatternAssignment
from podfit.solver.patterns.node_classes import NodeClasses, classify
from podfit.solver.search import SMALL, TINY, Stages
from podfit.solver.sizing.fixed_fleet import enough_for, single_type_fleet
from podfit.solver.sizing.market import Market, Purchase
from podfit.solver.sizing.whole_fleets import WholeFleets
from podfit.solver.verify.ordering import valid_part
from podfit.solver.verify.replay import refused_steps

_MOST_FAILED_TOP_UPS = 4
_FIRST_TURN_SECONDS = 0.4
_SPARES = 3
_FEW_NODES = 40
_CLOSE_ENOUGH = 1e-3
"""A cost this near its bound is not worth the rest of the time limit."""


class Sizing:
    """After `run`, `purchase` is the best that was found, and `best` has its values and the bounds."""

    def __init__(self, market: Market, seed: int = 0) -> None:
        self.market, sample = market, market.sample
        self.purchase = Purchase(np.zeros_like(market.price), Bindings())
        self.best = Incumbent(sample, market.goals(sample, market.sample_counts), Bindings(), seed)
        self.cost_level = len(self.best.goals) - 1
        self.placeable = np.zeros_like(sample.wanted)
        """(signatures,): the most pods of each that any purchase could place."""
        for signature in np.flatnonzero(sample.wanted).tolist():
            limits = self.best.limits(signature)
            stock = market.most[np.unique(market.kind_of[limits[market.sample_node] > 0])].sum()
            room = int(limits[: market.own].sum()) + int(stock) * int(limits[market.own :].max(initial=0))
            self.placeable[signature] = min(room, sample.wanted[signature])
        for quorum in sample.quorums * 2:
            if not quorum.met(self.placeable):
                self.placeable[list(quorum.members)] = 0
        for level, goal in enumerate(self.best.goals):
            self.best.tighten(level, goal.worth(self.placeable) if level < self.cost_level else 0)
        self._search: PatternSearch | None = None

    @property
    def settled(self) -> bool:
        return all(map(self.best.settled, range(len(self.best.goals))))

    def offer(self, purchase: Purchase) -> None:
        if self.best.reach(self.market.values(purchase)):
            self.purchase = purchase

    def run(self, budget: Budget) -> None:
        self._report(budget, "a first fleet")
        self._top_up(self.purchase, budget.part(0.4).overtime())
        if self.settled:
            return
        if self._cells(self._all_that_could_help()) <= TINY:
            self._polish(budget.part(0.5))
        if not self.settled and self.best.couplings.spreads_by_node:
            self._try_even_fleets(budget.part(0.2))
        stock = 1 * ~self.market.sample.optional
        stock[self.market.sample_node] = np.minimum(self.market.most[self.market.kind_of], self.placeable.sum())
        classes = None if self.settled else classify(self.best, stock, budget.part(0.2))
        for level in range(len(self.best.goals)):
            if classes and not self.best.settled(level):
                self._patterns(level, classes, budget.part(0.8 if level == self.cost_level else 0.3))
        if not self.settled and not classes:
            self._bound_by_totals(budget)
        seconds, fleets = _FIRST_TURN_SECONDS, None
        while budget.left and not self.settled:
            self._polish(budget.part(most=seconds))
            if self._search and self._search.level == self.cost_level and self.purchase.counts.sum() <= _FEW_NODES:
                fleets = fleets or WholeFleets(self.market, self._search.master)
                for purchase in fleets.cheapest_first(budget.part(most=seconds / 2)):
                    self.offer(purchase)
            diving = budget.part(most=seconds / 4)
            while self._search and self._search.promising and diving.left:
                self._adopt(Dive(self._search, diving, chancy=True).run(), diving)
            budget.count(0.05)
            if self._gap() < _CLOSE_ENOUGH and all(map(self.best.settled, range(self.cost_level))):
                break
            seconds *= 2

    def evened(self, zone: Ints, already: Ints) -> Purchase:
        """The purchase with each node whose pods do not mind in the zone that has least so far. Both are (offers,)."""
        market, plan = self.market, self.purchase.plan
        if not zone.any() or not self.purchase.counts.any():
            return self.purchase
        tied = SwapRules(self.best).regional
        offer_of, pods = (
            market.offers(self.purchase.counts),
            split_by(plan.node, market.own + self.purchase.counts.sum()),
        )
        fixed = np.bincount(plan.node, tied[plan.signature], len(offer_of)) > 0
        spent = np.bincount(
            zone, (already + np.bincount(offer_of[fixed & (offer_of >= 0)], minlength=len(zone))) * (market.price + 1)
        )
        loose = np.flatnonzero(~fixed & (offer_of >= 0))
        for node in loose[np.argsort(-market.price[offer_of[loose]], kind="stable")].tolist():
            holds = market.holds[plan.signature[pods[node]]]
            alike = np.flatnonzero(
                (market.kind_of == market.kind_of[offer_of[node]]) & (holds >= holds[:, [offer_of[node]]]).all(axis=0)
            )
            offer_of[node] = alike[spent[zone[alike]].argmin()]
            spent[zone[offer_of[node]]] += market.price[offer_of[node]] + 1
        even = market.purchase(plan, offer_of)
        return self.purchase if refused_steps(market.build(even.counts).start, even.plan).any() else even

    def _gap(self) -> float:
        return 1 - self.best.bounds[-1] / self.best.values[-1] if self.best.values[-1] else 1

    def _report(self, budget: Budget, stage: str) -> None:
        budget.report(f"{self.purchase.counts.sum():,} nodes, {self._gap():.2%} above the bound at most; {stage}")

    def _missing(self, plan: Bindings) -> Ints:
        missing: Ints = np.maximum(self.placeable - plan.counts(len(self.placeable)), 0)
        return missing

    def _top_up(self, purchase: Purchase, budget: Budget) -> None:
        """Make a valid plan of an assignment, buying more nodes for the pods that are left."""
        market, extra, failures = self.market, np.zeros_like(purchase.counts), 0
        while True:
            counts, placed = purchase.counts + extra, len(purchase.plan)
            problem = market.on_offer(counts)
            couplings, finishing = Couplings(problem.encoding, problem.wanted), budget.overtime()
            packer = Packer(problem, market.goals(problem, counts), self.best.seed())
            plan = valid_part(problem, couplings, market.widened(purchase, counts), finishing)
            if len(plan) < len(fuller := packer.complete(plan, finishing, opening=True)):
                plan = valid_part(problem, couplings, fuller, finishing)
            budget.count(2e-5 * len(problem.start.free) + 2e-6 * len(problem.queue))
            purchase = market.purchase(plan, market.offers(counts))
            self.offer(purchase)
            failures += bool(extra.any()) and len(plan) <= placed
            # Pods that need company, or many nodes at once, may need more or larger nodes than their size says.
            extra = market.nodes_for(self._missing(plan) * 2**failures, purchase.counts, roomiest=failures % 2 == 1)
            if not extra.any() or failures > _MOST_FAILED_TOP_UPS or not budget.left:
                return

    def _fill(self, counts: Ints, budget: Budget) -> None:
        """Pack a fleet as `place` would, and top it up."""
        problem = self.market.build(counts)
        best = Incumbent(problem, admission_goals(problem), Bindings(), self.best.seed())
        Stages(best, budget.part(0.7), packing_only=True).run()
        self._top_up(self.market.purchase(best.plan, self.market.offers(counts)), budget)

    def _try_even_fleets(self, budget: Budget) -> None:
        """Spread over hosts gets harder with each node that is added, so adding nodes to a packing can go astray."""
        for counts in single_type_fleet(self.market, self.placeable):
            if found := enough_for(
                self.market, counts, self.placeable, budget.part(0.5), self.best.seed(), packing=True
            ):
                self._top_up(self.market.purchase(found.plan, self.market.offers(found.counts)), budget)

    def _patterns(self, level: int, classes: NodeClasses, budget: Budget) -> None:
        market = self.market
        search = self._search = PatternSearch(self.best, level, classes)
        offer_of = market.offers(self.purchase.counts)
        search.learn(self.purchase.plan, np.where(offer_of < 0, np.arange(len(offer_of)), market.sample_node[offer_of]))
        self._report(budget, "pooled bound")
        pooled = search.start_from_pooled(budget.part(0.2))
        if pooled and search.master.region_switches:
            pooled = search.master.pooled(budget.part(0.2), search.master.region_switches)
        if pooled and level == self.cost_level and not self.settled:
            self._report(budget, "packing")
            self._fill(market.fleet_of(classes.nodes, np.ceil(pooled.nodes - 0.05).astype(np.int64)), budget.part(0.2))
        self._report(budget, "pattern bound")
        search.relax(budget.part(0.7))
        if search.promising:
            self._report(budget, "pattern rounding")
            self._adopt(Dive(search, budget.part(0.8)).run(), budget)
        if search.promising and search.master.model.switches:
            self._adopt(round_with_cpsat(search, budget.part(0.5)), budget)

    def _adopt(self, filling: PatternAssignment | None, budget: Budget) -> None:
        if filling is None:
            return
        market = self.market
        offer_of = np.append(np.full(market.own, -1), market.offers(market.sample_counts)[filling.original])
        number = np.where(
            filling.original < market.own, filling.original, market.own + np.arange(len(filling.original))
        )
        purchase = market.purchase(Bindings.of(filling.pods.signature, number[filling.pods.node]), offer_of)
        if market.allows(purchase.counts):
            self._top_up(purchase, budget.overtime())

    def _bound_by_totals(self, budget: Budget) -> None:
        """Where every pod that can be placed is, the nodes must at least have their requests between them."""
        market, sample = self.market, self.market.sample
        if self._missing(self.purchase.plan).any():
            return
        model, room = Model(), np.maximum(sample.start.free, 0)
        bought = [model.variable(int(min(market.most[kind], self.placeable.sum()))) for kind in market.kind_of]
        for column, amounts in enumerate(sample.encoding.resources.demand.T.tolist()):
            short = sum(each * count for each, count in zip(amounts, self.placeable.tolist(), strict=True))
            short -= sum(room[: market.own, column].tolist())
            model.at_least(list(zip(bought, room[market.sample_node, column].tolist(), strict=True)), short)
        relaxation = Relaxation(model, list(zip(bought, (-market.price).tolist(), strict=True)))
        if relaxation.solve(budget):
            self.best.tighten(self.cost_level, relaxation.bound(relaxation.duals))
            counts = np.ceil(relaxation.values - 0.05).astype(np.int64)
            self._fill(market.within_limits(np.zeros_like(counts), counts), budget.part(0.6))

    def _all_that_could_help(self) -> Ints:
        """(offers,): no purchase that beats the best has more of any offer."""
        market = self.market
        counts = np.minimum(self.placeable @ (market.holds > 0), market.most[market.kind_of])
        if all(map(self.best.settled, range(self.cost_level))):
            np.minimum(counts, -self.best.values[-1] // np.maximum(market.price, 1), out=counts, where=market.price > 0)
        return np.maximum(counts, self.purchase.counts)

    def _cells(self, counts: Ints) -> int:
        return int(np.count_nonzero(self.placeable) * (self.market.own + counts.sum()))

    def _polish(self, budget: Budget) -> None:
        """Search around the best purchase. With every node that could help on offer, the bounds hold in general."""
        market, counts = self.market, self._all_that_could_help()
        self._report(budget, "swaps and neighbourhood search")
        general = self._cells(counts) <= SMALL
        if not general:
            counts = np.minimum(counts, self.purchase.counts + _SPARES + self.purchase.counts // 20)
        problem = market.on_offer(counts)
        best = Incumbent(
            problem, market.goals(problem, counts), market.widened(self.purchase, counts), self.best.seed()
        )
        best.bounds = self.best.bounds.copy()
        Stages(best, budget, with_patterns=False).run()
        self.offer(market.purchase(best.plan, market.offers(counts)))
        if general and best.values == self.best.values:
            for level, bound in enumerate(best.bounds):
                self.best.tighten(level, bound)
