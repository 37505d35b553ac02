"""From a snapshot and offerings to the cheapest fleet on which some plan holds the pods, with its spares."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from podfit.encoding.arrays import Bools, Ints, ranks_within
from podfit.encoding.bindings import Bindings
from podfit.encoding.model import Snapshot
from podfit.encoding.offerings import Offerings
from podfit.encoding.state import State
from podfit.solver.budget import Budget
from podfit.solver.feasibility import place_all
from podfit.solver.prepared import Prepared
from podfit.solver.problem import Problem
from podfit.solver.sizing.fleet_search import FleetSearch
from podfit.solver.sizing.grown_cluster import GrownCluster
from podfit.solver.sizing.survival import SparedFleet, SpareSearch
from podfit.solver.sizing.survival_bounds import bound_loss_by_loss, relax_all_losses
from podfit.solver.sizing.terms import FleetTerms, under_ceiling
from podfit.solver.sizing.totals_bound import cost_by_totals
from podfit.solver.stages.sizing import cheapest_purchase
from podfit.solver.verify.ordering import valid_part
from podfit.solver.verify.replay import check_plan, refused_steps

_MOST_DOUBLINGS = 8
"""For a gang's `minResources`, 1 node is added, then 2, then 4, and so on for this many rounds."""


@dataclass(frozen=True)
class CheapestFleet:
    cluster: GrownCluster
    """With the nodes to buy, and a plan that has passed `check_plan`."""
    prepared: Prepared
    """Of that cluster."""
    bound: int
    """No fleet that places as many pods, and survives where that was asked, costs less."""
    bound_without_losses: int
    admits_most: bool
    """It is proved that no fleet admits more, tier by tier."""
    impossible: bool
    """It is proved that no fleet admits every pod."""
    search: FleetSearch
    """The search without spares."""
    spares: SparedFleet | None
    left_out: Ints
    """The pending pods that no fleet has room for beside the others, as far as that is proved."""


class _FleetEncoder:
    """Encodes one cluster with different new nodes. It keeps the last, which is often the one that is bought."""

    def __init__(self, ceiling: float) -> None:
        self._ceiling = ceiling
        self._last: Prepared | None = None

    def prepared(self, snapshot: Snapshot) -> Prepared:
        last = self._last
        if last is None or (last.snapshot.nodes, last.snapshot.gangs) != (snapshot.nodes, snapshot.gangs):
            last = Prepared(snapshot)
            self._last = last
        return last

    def problem_of(self, snapshot: Snapshot) -> Problem:
        """The pending pods, under the ceiling."""
        return self.prepared(under_ceiling(snapshot, self._ceiling)).problem


def holds_its_daemons(snapshot: Snapshot, offerings: Offerings, ceiling: float) -> Bools:
    """(offerings,): those whose nodes have room for the DaemonSet pods that would run on them."""
    empty = dataclasses.replace(snapshot, nodes=(), pods=())

    def stuck(offering_of: Ints) -> Ints:
        prepared = Prepared(under_ceiling(offerings.add_to(empty, offering_of), ceiling))
        return np.unique(offering_of[prepared.targets(np.setdiff1d(prepared.stuck_daemons, prepared.waiting_daemons))])

    holds = np.ones(len(offerings), bool)
    # With a node of every offering there, a DaemonSet pod may be stuck only because of a node that is never bought.
    for offering in stuck(np.arange(len(offerings))).tolist():
        holds[offering] = not len(stuck(np.array([offering])))
    return holds


def find_cheapest_fleet(
    snapshot: Snapshot,
    offerings: Offerings,
    terms: FleetTerms,
    budget: Budget,
    seed: int = 0,
    first_plan: Budget | None = None,
) -> CheapestFleet:
    """The cheapest nodes to add for the pending pods, if each pod is bound as planned.

    On a large cluster the first plan may go on after `budget`, until the end of `first_plan`.
    """
    survive = terms.survive
    bare = GrownCluster(offerings, _without_gang_minimums(snapshot), ceiling=terms.ceiling)
    encoder = _FleetEncoder(terms.ceiling)
    search = cheapest_purchase(
        bare.problems(encoder.problem_of), budget.part(0.3 if survive else 1), seed, first_plan or budget
    )
    planned = bare.with_purchase(search.even_over_zones(bare.counts))
    bound_without_losses = -search.best.bounds[-1]
    if len(planned.plan) == search.placeable.sum() and planned.cost > bound_without_losses:
        bound_without_losses = max(bound_without_losses, cost_by_totals(search.problems, search.placeable))
    bound = bound_without_losses
    spares = None
    if survive:
        joint_bound = 0
        relaxed = None
        if not search.is_large:
            joint_bound, relaxed = relax_all_losses(bare.snapshot, offerings, survive, terms.accepted, budget.part(0.1))
        for_spares = budget.part(0.95 if search.is_large else 0.8)
        spares = SpareSearch(bare, search, survive, terms.outage, seed).run(planned, relaxed, for_spares)
        planned = spares.cluster
        if not spares.exposed and len(planned.plan) == len(search.problems.sample.queue):
            bound = max(bound, joint_bound)
            if planned.cost > bound and (not search.is_large or (spares.checked and budget.left)):
                bound = max(bound, bound_loss_by_loss(bare.snapshot, offerings, survive, terms.accepted, budget, seed))
    cluster, prepared = _with_gang_minimums(snapshot, offerings, planned, encoder, budget)
    admits_most = _admits_most(search, cluster.plan)
    queue = prepared.problem.queue
    most = cluster.plan.counts(len(search.placeable)) if admits_most else search.placeable
    fleet = CheapestFleet(
        cluster=cluster,
        prepared=prepared,
        bound=bound,
        bound_without_losses=bound_without_losses,
        admits_most=admits_most,
        impossible=search.proves_pods_left_out,
        search=search,
        spares=spares,
        left_out=prepared.queued[ranks_within(queue) >= most[queue]],
    )
    waiting = prepared.waiting_daemons
    return _with_daemons_last(fleet, waiting, budget.overtime(), seed) if len(waiting) else fleet


def _admits_most(search: FleetSearch, plan: Bindings) -> bool:
    """The bounds give each new node its DaemonSet pods, so they ignore a pod that could take that room first."""
    best = search.best
    if any(goal.value(plan) < most for goal, most in zip(best.goals[:-1], best.bounds, strict=False)):
        return False
    sample = search.problems.sample
    encoding = sample.encoding
    if not encoding.snapshot.daemon_sets:
        return True
    lowest = min(template.spec.priority for template in encoding.snapshot.daemon_sets)
    outranking = (plan.counts(len(sample.wanted)) < sample.wanted) & (encoding.priority > lowest)
    empty = State(encoding)
    return not any(empty.copies(each)[sample.optional].any() for each in np.flatnonzero(outranking).tolist())


def _with_daemons_last(fleet: CheapestFleet, daemons: Ints, budget: Budget, seed: int) -> CheapestFleet:
    """The search leaves aside the DaemonSet pods of new nodes that wait for other pods. Try them after the plan."""
    prepared = fleet.prepared.with_queued(daemons)
    plan = fleet.cluster.plan
    pods = fleet.prepared.pods_of(plan)
    start = valid_part(prepared.problem, Bindings(prepared.signature_of[pods], plan.node, plan.devices), budget)
    plan = place_all(prepared.problem, start, budget, seed).plan
    return dataclasses.replace(
        fleet,
        cluster=dataclasses.replace(fleet.cluster, snapshot=prepared.snapshot, plan=plan),
        prepared=prepared,
        admits_most=len(plan) == len(prepared.queued),
        impossible=False,
    )


def _without_gang_minimums(snapshot: Snapshot) -> Snapshot:
    """What the search sees. `minResources` is left out: it depends on the whole fleet, and is met afterwards."""
    gangs = {name: replace(gang, min_resources=()) for name, gang in snapshot.gangs.items()}
    return dataclasses.replace(snapshot, gangs=gangs)


def _with_gang_minimums(
    snapshot: Snapshot, offerings: Offerings, planned: GrownCluster, encoder: _FleetEncoder, budget: Budget
) -> tuple[GrownCluster, Prepared]:
    """The fleet with any more nodes that a gang's `minResources` takes, and with the plan checked on it."""
    offering_of = planned.offering_of
    plan = planned.plan
    prepared = encoder.prepared(offerings.add_to(snapshot, offering_of))
    for doubling in range(_MOST_DOUBLINGS):
        hosts = plan.node[np.isin(plan.signature, list(prepared.problem.blocked))] - len(snapshot.nodes)
        hosts = hosts[hosts >= 0]
        if not len(hosts):
            break
        more = np.append(offering_of, np.resize(offering_of[hosts], 2**doubling))
        if not offerings.allows(offerings.counts(more)):
            break
        offering_of = more
        prepared = Prepared(offerings.add_to(snapshot, offering_of))
    problem = prepared.problem
    unblocked = plan[problem.wanted[plan.signature] > 0]
    if len(unblocked) < len(plan) or refused_steps(problem.start, plan).any():
        plan = valid_part(problem, unblocked, budget.overtime())
    check_plan(problem, plan)
    return GrownCluster(offerings, prepared.snapshot, offering_of, plan), prepared
