"""Bounds on the cost of a fleet that places every pod and survives the loss of any one zone or node.

What is left after a loss holds all the pods. Spread and affinity were judged before the loss, so they are left out.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection
from functools import partial

import numpy as np
from msgspec.structs import replace

from podfit.encoding.arrays import NO_INTS, Ints
from podfit.encoding.model import Snapshot, Template
from podfit.encoding.node_loss import NodeLoss
from podfit.encoding.offerings import Offerings
from podfit.encoding.owners import Owner
from podfit.encoding.spec import HOSTNAME
from podfit.solver.bounds.pooled import PooledBound
from podfit.solver.budget import Budget
from podfit.solver.incumbent import Incumbent
from podfit.solver.losses.displacement import LossTerms, RunningCluster, with_foreseen_pods
from podfit.solver.prepared import Prepared
from podfit.solver.problem import Problem
from podfit.solver.sizing.fleet_problems import FleetProblems
from podfit.solver.sizing.fleet_search import rounded_up
from podfit.solver.stages.sizing import cheapest_purchase

_MOST_LOSSES = 12
"""The pooled bound has so many zones' losses, the fullest first. Leaving some out only weakens it."""


def relax_all_losses(
    snapshot: Snapshot, offerings: Offerings, label: str, accepted: Collection[Owner], budget: Budget
) -> tuple[int, Ints | None]:
    """The pooled bound with a block for each loss of a zone; and (offerings,) the nodes that it buys, if solved."""
    if label == HOSTNAME:
        return 0, None
    problems = FleetProblems(with_foreseen_pods(_without_order(snapshot), NodeLoss.DELETED), offerings)
    sample = problems.sample
    running = RunningCluster(Prepared(sample.encoding.snapshot), LossTerms(NodeLoss.DELETED, accepted))
    domains = list(running.domains(label).values())[:_MOST_LOSSES]
    # No loss has a use for more nodes than there are pods.
    most = np.minimum(offerings.most[offerings.type_of], len(sample.encoding.snapshot.pods))
    fleet = offerings.fleet(np.zeros(problems.own, np.int64), problems.sample_counts, most)
    blocks = []
    for nodes in domains:
        lost = _all_pods_without(running, nodes)
        blocks.append(Problem(lost.start, lost.queue, lost.gangs, fleet=fleet, must_place_all=True))
    problem = Problem(sample.start, sample.queue, sample.gangs, fleet=fleet, must_place_all=True, losses=blocks)
    best = Incumbent(problem, problems.goals(problem)[-1:])
    relaxed = PooledBound(best, budget.part(0.5)).relax(0, budget)
    if relaxed is None:
        return 0, None
    return -best.bounds[0], offerings.within_limits(rounded_up(problems.nodes_by_offering(relaxed.kept)))


def bound_loss_by_loss(
    snapshot: Snapshot, offerings: Offerings, label: str, accepted: Collection[Owner], budget: Budget, seed: int
) -> int:
    """The nodes bought outside a lost domain cost at least what it takes to hold all the pods without that domain.

    Over Z zones, those costs count each bought node Z - 1 times. This sees how pods pack, which pooling does not.
    """
    snapshot = _without_order(snapshot)
    terms = LossTerms(NodeLoss.DELETED, accepted)

    def after_losing(domain: str | None, grown: Snapshot) -> Problem:
        running = RunningCluster.of(grown, terms)
        return _all_pods_without(running, NO_INTS if domain is None else running.domains(label).get(domain, NO_INTS))

    def least_cost(domain: str | None, budget: Budget) -> int:
        problems = FleetProblems(snapshot, offerings, partial(after_losing, domain))
        fleets = cheapest_purchase(problems, budget, seed)
        return -fleets.best.bounds[-1] if len(fleets.purchase.plan) == len(problems.sample.queue) else 0

    if label == HOSTNAME:
        bound = least_cost(None, budget.part(0.5))
        if bound:
            bound += int(offerings.price.min())
        fullest = next(iter(RunningCluster.of(snapshot, terms).domains(HOSTNAME)), None)
        return bound if fullest is None else max(bound, least_cost(fullest, budget))
    zones = sorted({offering.zone for offering in offerings})
    costs = [least_cost(zone, budget.part(1 / (len(zones) - done))) for done, zone in enumerate(zones)]
    return max([*costs, -(-sum(costs) // max(len(zones) - 1, 1))])


def _all_pods_without(running: RunningCluster, nodes: Ints) -> Problem:
    """The displaced pods and the pending ones, but for those whose loss is accepted.

    Running pods of that kind give up their room too, if a pod of higher priority could preempt them.
    """
    lost = running.problem(running.displacement(nodes))
    pending = running.prepared.queued[~running.accepted[running.prepared.queued]]
    queue = np.append(lost.queue, running.prepared.signature_of[pending])
    priority = running.encoding.priority
    elsewhere = (running.bindings.node >= 0) & ~np.isin(running.bindings.node, nodes)
    outranked = priority[running.bindings.signature] < priority[queue].max(initial=priority.min())
    lost.start.remove(running.bindings[running.accepted & elsewhere & outranked])
    return Problem(lost.start, queue, lost.gangs)


def _loosened(template: Template) -> Template:
    spec = replace(template.spec, spread=(), affinity=())
    replacement = _loosened(template.replacement) if template.replacement else None
    return replace(template, spec=spec, colocations=(), gang="", replacement=replacement)


def _without_order(snapshot: Snapshot) -> Snapshot:
    """With no rule whose verdict depends on the order of binding, and no gang."""
    templates = {id(pod.template): pod.template for pod in snapshot.pods}
    loosened = {key: _loosened(template) for key, template in templates.items()}
    pods = tuple(replace(pod, template=loosened[id(pod.template)]) for pod in snapshot.pods)
    profiles = tuple(replace(profile, default_spread=()) for profile in snapshot.profiles)
    return dataclasses.replace(snapshot, pods=pods, profiles=profiles)
