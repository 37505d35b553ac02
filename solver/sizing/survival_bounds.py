"""Bounds on the cost of a fleet that places every pod and survives the loss of any one zone or node.

What is left after a loss holds all the pods. Spread and affinity were judged before the loss, so they are left out.
"""

from __future__ import annotations

import dataclasses
from functools import partial

import numpy as np
from msgspec.structs import replace

from podfit.encoding.arrays import Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.model import Snapshot, Template
from podfit.encoding.node_pools import NodePools
from podfit.encoding.spec import HOSTNAME
from podfit.solver.bounds.pooled import PooledBound
from podfit.solver.budget import Budget
from podfit.solver.incumbent import Incumbent
from podfit.solver.losses import Losses, after_losing
from podfit.solver.problem import Problem
from podfit.solver.sizing.fleet_problems import FleetProblems, pending_problem
from podfit.solver.sizing.fleet_search import rounded_up
from podfit.solver.stages.sizing import cheapest_purchase

_MOST_LOSSES = 12


def relax_all_losses(snapshot: Snapshot, pools: NodePools, label: str, budget: Budget) -> tuple[int, Ints | None]:
    """The pooled bound with a block for each loss of a zone; and (pools,) the nodes that it buys, if it was solved."""
    if label == HOSTNAME:
        return 0, None
    problems = FleetProblems(_without_order(snapshot), pools)
    sample = problems.sample
    losses = Losses.after_plan(sample.encoding.snapshot, Bindings())
    domains = list(losses.domains(label).values())[:_MOST_LOSSES]
    # No loss has a use for more nodes than there are pods.
    most = np.minimum(pools.most[pools.type_of], len(sample.encoding.snapshot.pods))
    fleet = pools.fleet(np.zeros(problems.own, np.int64), problems.sample_counts, most)
    blocks = []
    for nodes in domains:
        lost = losses.problem(losses.untried(nodes))
        queue = np.append(lost.queue, sample.queue)
        blocks.append(Problem(lost.start, queue, lost.gangs, fleet=fleet, must_place_all=True))
    problem = Problem(sample.start, sample.queue, sample.gangs, fleet=fleet, must_place_all=True, losses=blocks)
    best = Incumbent(problem, problems.goals(problem)[-1:])
    relaxed = PooledBound(best, budget.part(0.5)).relax(0, budget)
    if relaxed is None:
        return 0, None
    return -best.bounds[0], pools.within_limits(rounded_up(problems.nodes_by_pool(relaxed.kept)))


def bound_loss_by_loss(snapshot: Snapshot, pools: NodePools, label: str, budget: Budget, seed: int) -> int:
    """The nodes bought outside a lost domain cost at least what it takes to hold all the pods without that domain.

    Over Z zones, those costs count each bought node Z - 1 times. This sees how pods pack, which pooling does not.
    """
    snapshot = _without_order(snapshot)

    def least_cost(domain: str | None, budget: Budget) -> int:
        problem_of = pending_problem if domain is None else partial(_all_pods_after_losing, label, domain)
        problems = FleetProblems(snapshot, pools, problem_of)
        fleets = cheapest_purchase(problems, budget, seed)
        return -fleets.best.bounds[-1] if len(fleets.purchase.plan) == len(problems.sample.queue) else 0

    if label == HOSTNAME:
        bound = least_cost(None, budget.part(0.5))
        if bound:
            bound += int(pools.price.min())
        fullest = next(iter(Losses.after_plan(snapshot, Bindings()).domains(HOSTNAME)), None)
        return bound if fullest is None else max(bound, least_cost(fullest, budget))
    zones = sorted({pool.zone for pool in pools})
    costs = [least_cost(zone, budget.part(1 / (len(zones) - done))) for done, zone in enumerate(zones)]
    return max([*costs, -(-sum(costs) // max(len(zones) - 1, 1))])


def _all_pods_after_losing(label: str, domain: str, snapshot: Snapshot) -> Problem:
    """The displaced pods and the pending ones."""
    lost = after_losing(label, domain, Bindings(), snapshot)
    return Problem(lost.start, np.append(lost.queue, pending_problem(snapshot).queue), lost.gangs)


def _without_order(snapshot: Snapshot) -> Snapshot:
    """With no rule whose verdict depends on the order of binding, and no gang."""
    loosened: dict[int, Template] = {}
    for pod in snapshot.pods:
        if id(pod.template) not in loosened:
            spec = replace(pod.template.spec, spread=(), affinity=())
            loosened[id(pod.template)] = replace(pod.template, spec=spec, colocations=(), gang="")
    pods = tuple(replace(pod, template=loosened[id(pod.template)]) for pod in snapshot.pods)
    profiles = tuple(replace(profile, default_spread=()) for profile in snapshot.profiles)
    return dataclasses.replace(snapshot, pods=pods, profiles=profiles)
