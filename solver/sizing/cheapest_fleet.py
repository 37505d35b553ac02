"""From a snapshot and offerings to the cheapest fleet, with its spares and beside what kube-scheduler needs."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.model import Node, Snapshot
from podfit.encoding.node_loss import NodeLoss
from podfit.encoding.offerings import Offerings
from podfit.encoding.spec import CPU, MEMORY
from podfit.encoding.state import State
from podfit.solver.budget import Budget
from podfit.solver.feasibility import place_all
from podfit.solver.losses.casualties import Owner
from podfit.solver.losses.displacement import LossTerms
from podfit.solver.prepared import Prepared, prepare_in_queue_order
from podfit.solver.sequential.scheduler import sequential_pass
from podfit.solver.sizing.fixed_fleet import enough_for, single_type_fleets
from podfit.solver.sizing.fleet_problems import Purchase
from podfit.solver.sizing.fleet_search import FleetSearch
from podfit.solver.sizing.grown_cluster import GrownCluster
from podfit.solver.sizing.survival import SparedFleet, SpareSearch
from podfit.solver.sizing.survival_bounds import bound_loss_by_loss, relax_all_losses
from podfit.solver.stages.sizing import cheapest_purchase
from podfit.solver.verify.ordering import valid_part
from podfit.solver.verify.replay import check_plan, refused_steps

_KUBE_SHARE = 0.25
_MOST_DOUBLINGS = 8


@dataclass(frozen=True)
class CheapestFleet:
    cluster: GrownCluster
    """With the nodes to buy at their true sizes, and a plan that has passed `check_plan`."""
    prepared: Prepared
    """Of that cluster."""
    bound: int
    """No fleet that places as many pods, and survives where that was asked, costs less."""
    admits_most: bool
    """It is proved that no fleet admits more, tier by tier."""
    impossible: bool
    """It is proved that no fleet admits every pod."""
    search: FleetSearch
    """The search without spares."""
    spares: SparedFleet | None
    kube_placed: int | None
    """How many pods the kube policy places on the fleet; None if the time ran out."""
    kube_offering_of: Ints | None
    """The offering of each node of a fleet on which it places as many pods as the plan; None if none was found."""


def holds_its_daemons(snapshot: Snapshot, offerings: Offerings, ceiling: float) -> Bools:
    """(offerings,): those whose nodes have room for the DaemonSet pods that would run on them."""
    empty = dataclasses.replace(snapshot, nodes=(), pods=())
    offerings = offerings.with_nodes(lambda node: _under_ceiling(node, ceiling))

    def stuck(offering_of: Ints) -> Ints:
        prepared = Prepared(offerings.add_to(empty, offering_of))
        return np.unique(offering_of[prepared.targets(np.setdiff1d(prepared.stuck_daemons, prepared.waiting_daemons))])

    holds = np.ones(len(offerings), bool)
    # With a node of every offering there, a DaemonSet pod may be stuck only because of a node that is never bought.
    for offering in stuck(np.arange(len(offerings))).tolist():
        holds[offering] = not len(stuck(np.array([offering])))
    return holds


def find_cheapest_fleet(
    snapshot: Snapshot,
    offerings: Offerings,
    budget: Budget,
    seed: int = 0,
    *,
    ceiling: float = 1.0,
    survive: str | None = None,
    accepted: Collection[Owner] = (),
    kube_fleet: bool = True,
) -> CheapestFleet:
    """The cheapest nodes to add for the pending pods.

    Parameters
    ----------
    ceiling
        New pods fill no node beyond this part of its CPU and memory.
    survive
        A node label: add spares for an outage of the nodes with any one of its values.
    accepted
        The workloads that need no spares.
    kube_fleet
        Also look for a fleet on which the kube policy places as many pods.
    """
    if any(pod.target and not pod.node for pod in snapshot.pods):
        snapshot = prepare_in_queue_order(snapshot).snapshot
    searching = budget.part(1 - _KUBE_SHARE if kube_fleet else 1)
    bare = GrownCluster(
        offerings.with_nodes(lambda node: _under_ceiling(node, ceiling)), _as_planned(snapshot, ceiling)
    )
    search = cheapest_purchase(bare.problems(), searching.part(0.3 if survive else 1), seed)
    planned = bare.with_purchase(search.even_over_zones(bare.counts))
    bound = -search.best.bounds[-1]
    spares = None
    if survive:
        joint_bound, relaxed = relax_all_losses(bare.snapshot, bare.offerings, survive, accepted, searching.part(0.1))
        spares = SpareSearch(bare, search, survive, LossTerms(NodeLoss.OUTAGE, accepted), seed).run(
            planned, relaxed, searching.part(0.8)
        )
        planned = spares.cluster
        if not spares.exposed and len(planned.plan) == len(search.problems.sample.queue):
            bound = max(bound, joint_bound)
            if planned.cost > bound:
                bound = max(
                    bound, bound_loss_by_loss(bare.snapshot, bare.offerings, survive, accepted, searching, seed)
                )
    cluster, prepared = _at_true_sizes(snapshot, offerings, planned, budget)

    budget.report("what kube-scheduler would do")
    kube = sequential_pass(prepared.problem, budget.overtime(), seed)
    kube_placed = len(prepared.daemons) + len(kube.plan) if kube.finished else None
    kube_cluster = None
    if kube_fleet and len(kube.plan) >= len(cluster.plan):
        kube_cluster = cluster
    elif kube_fleet:
        # Spares and room under a ceiling are not what the kube policy is asked for, so those nodes all stay.
        base = cluster if survive or ceiling < 1 else GrownCluster(offerings, snapshot)
        kube_cluster = _fleet_for_kube(base, cluster, len(prepared.problem.wanted), budget, seed)
        if kube_cluster and kube_cluster.cost < cluster.cost:
            cluster, prepared = _at_true_sizes(snapshot, offerings, kube_cluster, budget)
            kube_cluster = cluster
            kube_placed = len(prepared.daemons) + len(cluster.plan)
    kube_offering_of = None if kube_cluster is None else kube_cluster.offering_of
    admits_most = _admits_most(search, cluster.plan)
    impossible = search.best.proves_pods_left_out
    fleet = CheapestFleet(
        cluster, prepared, bound, admits_most, impossible, search, spares, kube_placed, kube_offering_of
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
    kube = sequential_pass(prepared.problem, budget.overtime(), seed)
    kube_placed = len(prepared.daemons) + len(kube.plan) if kube.finished else None
    return dataclasses.replace(
        fleet,
        cluster=dataclasses.replace(fleet.cluster, snapshot=prepared.snapshot, plan=plan),
        prepared=prepared,
        admits_most=len(plan) == len(prepared.queued),
        impossible=False,
        kube_placed=kube_placed,
        kube_offering_of=fleet.cluster.offering_of
        if fleet.kube_offering_of is not None and len(kube.plan) >= len(plan)
        else None,
    )


def _under_ceiling(node: Node, ceiling: float) -> Node:
    """The node with only that part of its CPU and memory."""
    if ceiling == 1:
        return node
    cut = {name: int(amount * ceiling + 1e-6) for name, amount in node.allocatable.items() if name in (CPU, MEMORY)}
    return replace(node, allocatable={**node.allocatable, **cut})


def _as_planned(snapshot: Snapshot, ceiling: float) -> Snapshot:
    """What the search sees. `minResources` is left out: it depends on the whole fleet, and is met afterwards."""
    gangs = {name: replace(gang, min_resources=()) for name, gang in snapshot.gangs.items()}
    nodes = tuple(_under_ceiling(node, ceiling) for node in snapshot.nodes)
    return dataclasses.replace(snapshot, nodes=nodes, gangs=gangs)


def _at_true_sizes(
    snapshot: Snapshot, offerings: Offerings, planned: GrownCluster, budget: Budget
) -> tuple[GrownCluster, Prepared]:
    """The fleet as it really is, with the plan checked on it. Nodes are added for a gang's `minResources`."""
    offering_of = planned.offering_of
    plan = planned.plan
    prepared = Prepared(offerings.add_to(snapshot, offering_of))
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


def _fleet_for_kube(
    base: GrownCluster, packed: GrownCluster, signatures: int, budget: Budget, seed: int
) -> GrownCluster | None:
    """The cheapest fleet found, with the nodes of `base`, on which the kube policy places as much as `packed` does."""
    problems = base.problems()
    price = base.offerings.price
    pods = packed.plan.counts(signatures)
    starts = [packed.counts - base.counts]
    if base is not packed:
        starts += single_type_fleets(problems, pods)
    best: Purchase | None = None
    for number, counts in enumerate(starts, 1):
        if best is not None and counts @ price >= best.counts @ price:
            continue
        found = enough_for(problems, counts, pods, budget.part(1 if number == len(starts) else 0.8), seed)
        if found and (best is None or found.counts @ price < best.counts @ price):
            best = found
    return None if best is None else base.with_purchase(best)
