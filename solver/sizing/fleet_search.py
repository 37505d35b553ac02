"""The ways to find a cheaper purchase, or a bound on its cost. `podfit.solver.stages.sizing` puts them in order.

Bounds and patterns come from the problem that has a sample of each offering. Plans are made and improved on problems
that have the nodes of a purchase and some spare ones.
"""

from __future__ import annotations

import numpy as np

from podfit.encoding.arrays import Floats, Ints, split_by
from podfit.encoding.bindings import Bindings
from podfit.solver.budget import Budget
from podfit.solver.incumbent import Incumbent
from podfit.solver.local.packing import Packer
from podfit.solver.local.swaps import SwapRules
from podfit.solver.objectives import admission_goals
from podfit.solver.patterns.master import PatternAssignment
from podfit.solver.search import search
from podfit.solver.sizing.bulk.search import search_in_bulk
from podfit.solver.sizing.bulk.table import tabulate_fleet
from podfit.solver.sizing.fixed_fleet import enough_for, single_type_fleets
from podfit.solver.sizing.fleet_problems import FleetProblems, Purchase, encoding_work
from podfit.solver.stages.placing import SMALL, PlacingStages
from podfit.solver.verify.ordering import valid_part
from podfit.solver.verify.replay import refused_steps

_MOST_FAILED_TOP_UPS = 4
_SPARE_NODES = 3
"""Of each offering, `polish` may add so many nodes and a twentieth to the best purchase."""
_LARGE = 100_000
"""The cluster's own nodes times the signatures, above which it `is_large`."""


class FleetSearch:
    """`purchase` is the best that was found. `best` has its values, and the bounds."""

    def __init__(self, problems: FleetProblems, seed: int = 0) -> None:
        self.problems = problems
        self.offerings = problems.offerings
        self.purchase = Purchase(np.zeros(len(self.offerings), np.int64), Bindings())
        self.best = Incumbent(problems.sample, problems.goals(problems.sample), seed=seed)
        self.cost_level = len(self.best.goals) - 1
        self._has_too_little_room = False
        self.placeable = self._placeable()
        """(signatures,): the most pods of each that any purchase could place."""
        for level, goal in enumerate(self.best.goals[: self.cost_level]):
            self.best.tighten_unconditionally(level, goal.worth(self.placeable))

    def _placeable(self) -> Ints:
        problems = self.problems
        offerings = self.offerings
        sample = self.problems.sample
        placeable = np.zeros_like(sample.wanted)
        for signature in np.flatnonzero(sample.wanted).tolist():
            limits = self.best.limits(signature)
            new_nodes = int(offerings.most[np.unique(offerings.type_of[limits[problems.sample_node] > 0])].sum())
            room = int(limits[: problems.own].sum()) + new_nodes * int(limits[problems.own :].max(initial=0))
            placeable[signature] = min(room, self.best.limits.in_all(signature, limits))
        # A gang that cannot start may be one that another waits for, hence the second round.
        for quorum in [*sample.quorums, *sample.quorums]:
            if not quorum.met(placeable):
                placeable[list(quorum.members)] = 0
        return placeable

    @property
    def admits_most(self) -> bool:
        """Whether it is proved that no purchase admits more."""
        return all(map(self.best.settled, range(self.cost_level)))

    @property
    def proves_pods_left_out(self) -> bool:
        """Whether it is proved that no purchase admits every pod."""
        return self._has_too_little_room or self.best.proves_pods_left_out

    def offer(self, purchase: Purchase) -> None:
        """Keep a purchase with a valid plan, if it is better."""
        if self.best.improve_to(self.problems.values(purchase)):
            self.purchase = purchase

    def top_up(self, purchase: Purchase, budget: Budget) -> None:
        """Make a valid plan of a purchase's pods, buying more nodes for those that are left, and offer it."""
        problems = self.problems
        extra = np.zeros_like(purchase.counts)
        failures = 0
        while True:
            counts = purchase.counts + extra
            problem = problems.on_offer(counts)
            finishing = budget.overtime()
            plan = valid_part(problem, problems.renumbered(purchase, counts), finishing)
            fuller = Packer(problem, problems.goals(problem), self.best.seed()).complete(plan, finishing, opening=True)
            if len(fuller) > len(plan):
                plan = valid_part(problem, fuller, finishing)
            budget.count(encoding_work(problem))
            if extra.any() and len(plan) <= len(purchase.plan):
                failures += 1
            purchase = problems.purchase(plan, problem.fleet.offering_of)
            self.offer(purchase)
            # Pods that need company, or many nodes at once, may need more or larger nodes than their size says.
            missing = np.maximum(self.placeable - plan.counts(len(self.placeable)), 0)
            extra = problems.nodes_for(missing * 2**failures, purchase.counts, largest=failures % 2 == 1)
            if not extra.any() or failures > _MOST_FAILED_TOP_UPS or not budget.left:
                return

    def pack_in_bulk(self, budget: Budget, first_plan: Budget) -> None:
        """Find a purchase and a bound without encoding any fleet but the last. See `search_in_bulk` for the budgets."""
        problems = self.problems
        if not len(self.offerings) or not self.placeable.any():
            return
        budget.count(5e-6 * len(problems.sample.encoding.snapshot.pods) + 2e-4 * np.count_nonzero(self.placeable))
        table = tabulate_fleet(problems, self.best.limits, self.placeable)
        found = search_in_bulk(table, budget, first_plan, self.best.seed())
        if found is None:
            return
        self._has_too_little_room = found.is_impossible
        purchase = problems.purchase(found.pods, found.offering_of)
        self.top_up(self._evened(purchase, np.zeros_like(purchase.counts)), first_plan)
        if (self.purchase.plan.counts(len(self.placeable)) == self.placeable).all():
            self.best.tighten(self.cost_level, -found.bound)

    def pack(self, counts: Ints, budget: Budget) -> None:
        """Pack a fleet as `place` would, and top it up."""
        problem = self.problems.with_nodes(counts)
        best = Incumbent(problem, admission_goals(problem), seed=self.best.seed())
        packing = budget.part(0.7)
        search(PlacingStages(best, packing, packing_only=True), packing)
        self.top_up(self.problems.purchase(best.plan, self.problems.offering_of(counts)), budget)

    def try_even_fleets(self, budget: Budget) -> None:
        """Spread over hosts gets harder with each node that is added, so adding nodes to a packing can go astray."""
        problems = self.problems
        for counts in single_type_fleets(problems, self.placeable):
            if found := enough_for(problems, counts, self.placeable, budget.part(0.5), self.best.seed()):
                self.top_up(problems.purchase(found.plan, problems.offering_of(found.counts)), budget)

    def adopt(self, rounded: PatternAssignment | None, budget: Budget) -> None:
        """Buy the nodes of a rounding of patterns, and top them up."""
        if rounded is None:
            return
        problems = self.problems
        offering_of = np.append(np.full(problems.own, -1), problems.sample.fleet.offering_of[rounded.original])
        as_new = problems.own + np.arange(len(rounded.original))
        number = np.where(rounded.original < problems.own, rounded.original, as_new)
        purchase = problems.purchase(Bindings.of(rounded.pods.signature, number[rounded.pods.node]), offering_of)
        if self.offerings.allows(purchase.counts):
            self.top_up(purchase, budget.overtime())

    def all_that_could_help(self) -> Ints:
        """(offerings,): no purchase that beats the best has more nodes of any offering."""
        offerings = self.offerings
        counts = np.minimum(self.placeable @ (self.problems.pods_per_node > 0), offerings.most[offerings.type_of])
        if self.admits_most:
            affordable = -self.best.values[-1] // np.maximum(offerings.price, 1)
            np.minimum(counts, affordable, out=counts, where=offerings.price > 0)
        return np.maximum(counts, self.purchase.counts)

    def cells(self, counts: Ints) -> int:
        """Signatures times nodes, in the problem with those nodes."""
        return int(np.count_nonzero(self.placeable) * (self.problems.own + counts.sum()))

    @property
    def is_large(self) -> bool:
        """Whether the cluster has so many nodes and signatures that encoding a fleet takes much of a usual limit."""
        return self.problems.own * len(self.placeable) > _LARGE

    def polish(self, budget: Budget) -> None:
        """Search around the best purchase. With every node that could help on offer, the bounds hold in general."""
        problems = self.problems
        counts = self.all_that_could_help()
        offers_all = self.cells(counts) <= SMALL
        if not offers_all:
            counts = np.minimum(counts, self.purchase.counts + _SPARE_NODES + self.purchase.counts // 20)
        problem = problems.on_offer(counts)
        best = Incumbent(problem, problems.goals(problem), problems.renumbered(self.purchase, counts), self.best.seed())
        best.bounds = self.best.bounds.copy()
        search(PlacingStages(best, budget, with_patterns=False), budget)
        self.offer(problems.purchase(best.plan, problem.fleet.offering_of))
        if offers_all and best.values == self.best.values and not problems.sample.may_need_idle_nodes:
            for level, bound in enumerate(best.bounds):
                self.best.tighten(level, bound)

    def even_over_zones(self, already: Ints) -> Purchase:
        """The purchase, with each node whose pods do not mind moved to the zone on which least is spent so far.

        `already` is (offerings,): the nodes that were bought before.
        """
        even = self._evened(self.purchase, already)
        if (even.counts == self.purchase.counts).all():
            return self.purchase
        return self.purchase if refused_steps(self.problems.with_nodes(even.counts).start, even.plan).any() else even

    def _evened(self, purchase: Purchase, already: Ints) -> Purchase:
        """As `even_over_zones`, with no check."""
        problems = self.problems
        offerings = self.offerings
        plan = purchase.plan
        zone = np.unique([offering.zone for offering in offerings], return_inverse=True)[1]
        if not zone.any() or not purchase.counts.any():
            return purchase
        offering_of = problems.offering_of(purchase.counts)
        pods_on = split_by(plan.node, len(offering_of))
        stays = np.bincount(plan.node, SwapRules(self.best).regional[plan.signature], len(offering_of)) > 0
        spent = np.bincount(
            zone, (already + offerings.counts(offering_of[stays & (offering_of >= 0)])) * (offerings.price + 1)
        )
        free_to_move = np.flatnonzero(~stays & (offering_of >= 0))
        for node in free_to_move[np.argsort(-offerings.price[offering_of[free_to_move]], kind="stable")].tolist():
            per_node = problems.pods_per_node[plan.signature[pods_on[node]]]
            same_type = offerings.type_of == offerings.type_of[offering_of[node]]
            alike = np.flatnonzero(same_type & (per_node >= per_node[:, [offering_of[node]]]).all(axis=0))
            offering_of[node] = alike[spent[zone[alike]].argmin()]
            spent[zone[offering_of[node]]] += offerings.price[offering_of[node]] + 1
        return problems.purchase(plan, offering_of)


def rounded_up(nodes: Floats) -> Ints:
    """Whole numbers of nodes for a relaxation's fractions. A sliver of a node is left to the packing to absorb."""
    whole: Ints = np.ceil(nodes - 0.05).astype(np.int64)
    return whole
