"""Buy spare nodes, until the pods of any one zone or node have somewhere else to go."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from podfit.encoding.arrays import Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.model import Snapshot
from podfit.encoding.spec import HOSTNAME
from podfit.solver.budget import Budget
from podfit.solver.goals import values_of
from podfit.solver.losses.displacement import LossTerms, RunningCluster
from podfit.solver.losses.outcomes import LossSearch
from podfit.solver.placement import place_batch
from podfit.solver.prepared import Prepared
from podfit.solver.problem import Problem
from podfit.solver.sizing.fixed_fleet import cheapened, single_type_fleets
from podfit.solver.sizing.fleet_problems import Purchase
from podfit.solver.sizing.fleet_search import FleetSearch
from podfit.solver.sizing.grown_cluster import GrownCluster
from podfit.solver.stages.sizing import cheapest_purchase
from podfit.solver.verify.replay import refused_steps

_OTHER_STARTS = 3
"""Beside the cheapest fleet, so many fleets of one type are given spares."""
_ENCODINGS_A_LOSS = 3
"""Buying for one loss takes at least this many times as long as encoding the running cluster."""


@dataclass(frozen=True)
class SparedFleet:
    """A fleet with its spare nodes."""

    cluster: GrownCluster
    exposed: list[str]
    """The domains whose loss is proved to strand a pod of this plan."""
    checked: bool
    """False if the time ran out before every loss was decided on this fleet."""

    @property
    def badness(self) -> tuple[bool, int, int]:
        return not self.checked, len(self.exposed), self.cluster.cost


class SpareSearch:
    """The search for spare nodes against the loss of the nodes with any one value of `label`.

    `bare` is the cluster before any node is bought, and `fleets` the finished search for its cheapest fleet.
    """

    def __init__(self, bare: GrownCluster, fleets: FleetSearch, label: str, terms: LossTerms, seed: int) -> None:
        self._bare = bare
        self._fleets = fleets
        self._label = label
        self._terms = terms
        self._seed = seed
        self._hopeless: dict[str, Bindings] = {}
        """For each domain whose loss is proved to strand a pod whatever is bought, the plan that this holds for."""

    def run(self, cheapest: GrownCluster, relaxed: Ints | None, budget: Budget) -> SparedFleet:
        """The cheapest fleet is a poor start if it has a few large nodes, so others are tried too.

        Those are `relaxed`, the nodes (offerings,) that a relaxation of all the losses buys, and even fleets of one
        type.
        """
        fleets = self._fleets
        price = self._bare.offerings.price
        if fleets.is_large:
            return self._with_proved_losses(self._with_spares(cheapest, budget))
        found = self._with_spares(cheapest, budget.part(0.6))
        even = sorted(single_type_fleets(fleets.problems, fleets.placeable, len(price)), key=self._likely_cost)
        starts = [(counts, self._likely_cost(counts)) for counts in even[:_OTHER_STARTS]]
        if relaxed is not None:
            starts.insert(0, (relaxed, float(relaxed @ price)))
        for counts, likely_cost in starts:
            if not budget.left or (likely_cost >= found.cluster.cost and not found.exposed):
                continue
            start = self._placed_again(self._bare.with_purchase(Purchase(counts, Bindings())), budget.part(0.2))
            if len(start.plan) >= len(cheapest.plan):
                found = min(found, self._with_spares(start, budget.part(0.6)), key=lambda each: each.badness)
        if not found.checked or found.exposed:
            return found
        trial = partial(self._if_it_survives, found.cluster.plan, budget)
        return cheapened(fleets.problems, found.cluster.counts, trial, budget, self._seed) or found

    def _with_proved_losses(self, found: SparedFleet) -> SparedFleet:
        """If the time ran out, a loss that no further node would have helped with still decides the matter."""
        exposed = [name for name, plan in self._hopeless.items() if plan is found.cluster.plan]
        return SparedFleet(found.cluster, exposed, checked=True) if exposed and not found.checked else found

    def _running(self, cluster: GrownCluster) -> RunningCluster:
        return RunningCluster.after_plan(Prepared(cluster.snapshot), cluster.plan, self._terms)

    def _after_losing(self, domain: str, plan: Bindings, snapshot: Snapshot) -> Problem:
        """The pods that the loss of a domain displaces, once a plan is carried out."""
        running = RunningCluster.after_plan(Prepared(snapshot), plan, self._terms)
        return running.problem(running.displacement(running.domains(self._label)[domain]))

    def _likely_cost(self, counts: Ints) -> float:
        """The likely cost of an even fleet, once it has its spares."""
        offerings = self._bare.offerings
        zones = len({offering.zone for offering in offerings})
        nodes = int(counts.sum())
        spares = 1 if self._label == HOSTNAME or zones < 2 else math.ceil(nodes / (zones - 1))
        return float(counts @ offerings.price) * (nodes + spares) / nodes

    def _if_it_survives(self, rival: Bindings, budget: Budget, counts: Ints) -> SparedFleet | None:
        """The fleet with a plan as good as `rival`, if a short search shows that it survives every loss."""
        problem = self._fleets.problems.with_nodes(counts)
        budget.count(5e-3 + 1e-5 * len(problem.encoding.snapshot.pods))
        plan = place_batch(problem, budget.part(0.05), prefer=None, seed=self._seed).plan
        admission = self._fleets.best.goals[:-1]
        if values_of(admission, plan) < values_of(admission, rival):
            return None
        cluster = self._bare.with_purchase(Purchase(counts, plan))
        running = self._running(cluster)
        for nodes in running.domains(self._label).values():
            if not budget.left or not LossSearch(running, self._seed).room_after(nodes, budget.part(0.02)).room:
                return None
        return SparedFleet(cluster, [], checked=True)

    def _placed_again(self, cluster: GrownCluster, budget: Budget) -> GrownCluster:
        """With a new plan for the pending pods, and any more nodes that it takes."""
        search = cheapest_purchase(cluster.problems(), budget, self._seed)
        return cluster.with_purchase(search.even_over_zones(cluster.counts))

    def _with_spares(self, cluster: GrownCluster, budget: Budget) -> SparedFleet:
        """A new node can also harm a loss that was survived, through spread, so all are tried until none buys more."""
        bought_before = len(cluster.offering_of)
        is_first_round = True
        while True:
            before = cluster
            if not budget.left:
                return SparedFleet(cluster, [], checked=False)
            started = budget.used
            running = self._running(cluster)
            loss_seconds = _ENCODINGS_A_LOSS * (budget.used - started) if self._fleets.is_large else 0
            domains = running.domains(self._label)
            failed_before: list[str] = []
            exposed: list[str] = []
            all_decided = True
            for tried, name in enumerate(list(domains)):
                if budget.left <= loss_seconds:
                    if is_first_round and self._label != HOSTNAME:
                        cluster = _with_spares_in_every_zone(cluster, bought_before)
                    if cluster is before:
                        return SparedFleet(cluster, exposed, checked=False)
                    return SparedFleet(self._with_valid_plan(cluster, budget) or before, exposed, checked=False)
                share = budget.part(max(1 / (len(domains) - tried + 1), 0.15))
                loss = LossSearch(running, self._seed).room_after(domains[name], share.part(0.3))
                if loss.room:
                    continue
                if loss.impossible and cluster is before:
                    failed_before.append(name)
                problems = cluster.problems(partial(self._after_losing, name, cluster.plan))
                search = cheapest_purchase(
                    problems, share.part(0.6 if self._fleets.is_large else 1), self._seed, budget
                )
                spares = search.even_over_zones(cluster.counts)
                if search.proves_pods_left_out:
                    self._hopeless[name] = cluster.plan
                if len(spares.plan) < len(problems.sample.queue):
                    if loss.impossible or search.proves_pods_left_out:
                        exposed.append(name)
                    else:
                        all_decided = False
                if spares.counts.any():
                    cluster = cluster.with_purchase(Purchase(spares.counts, cluster.plan))
                    running = self._running(cluster)
                    domains = {key: nodes for key, nodes in running.domains(self._label).items() if key in domains}
            if cluster is before:
                return SparedFleet(cluster, exposed, checked=all_decided or bool(exposed))
            valid = self._with_valid_plan(cluster, budget)
            if valid is None:
                return SparedFleet(before, failed_before, checked=bool(failed_before))
            cluster = valid
            is_first_round = False

    def _with_valid_plan(self, cluster: GrownCluster, budget: Budget) -> GrownCluster | None:
        """An empty node or zone lowers the floor that spread is measured from, and so may void the plan.

        Returns the cluster with a valid plan, or None if none was found that places as many pods.
        """
        if not refused_steps(Prepared(cluster.snapshot).problem.start, cluster.plan).any():
            return cluster
        again = self._placed_again(cluster, budget.part(0.3).overtime())
        return again if len(again.plan) >= len(cluster.plan) else None


def _with_spares_in_every_zone(cluster: GrownCluster, first_spare: int) -> GrownCluster:
    """A guess for the losses that there was no time for: each zone gets as many spares as those that have some.

    The spares are the bought nodes from the `first_spare` on.
    """
    offerings = cluster.offerings
    spares = offerings.counts(cluster.offering_of[first_spare:])
    usual = np.bincount(offerings.type_of, spares) / np.maximum(np.bincount(offerings.type_of, spares > 0), 1)
    lacking = np.maximum(np.ceil(usual[offerings.type_of]).astype(np.int64) - spares, 0)
    more = offerings.within_limits(lacking, cluster.counts)
    return cluster.with_purchase(Purchase(more, cluster.plan)) if more.any() else cluster
