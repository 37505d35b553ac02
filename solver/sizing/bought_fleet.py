"""One fleet as it would be in the cluster: with a layout of the pods, and with each loss played through."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from podfit.encoding.arrays import Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.model import Snapshot
from podfit.encoding.offerings import Offerings
from podfit.solver.budget import Budget
from podfit.solver.losses.domains import failure_domains
from podfit.solver.losses.survival import LEAST_LAYOUTS, Survival, judge_survival
from podfit.solver.prepared import Prepared, prepare_in_queue_order
from podfit.solver.problem import Problem
from podfit.solver.sequential.scheduler import SequentialPass, sequential_pass
from podfit.solver.sizing.outage_trials import MOST_CASES_ONE_BY_ONE
from podfit.solver.sizing.pace import Pace
from podfit.solver.sizing.packed_fleet import PackedFleet
from podfit.solver.sizing.terms import FleetTerms
from podfit.solver.sizing.tried_fleet import TriedFleet
from podfit.solver.steering.rules import steered
from podfit.solver.verify.replay import check_plan

Policy: TypeAlias = Literal["kube", "steered", "optimal"]

_MOST_CELLS_IN_QUEUE_ORDER = 10**6
"""Pending pods times nodes. Beyond this, placing them once more in queue order takes too long."""


@dataclass(frozen=True)
class BoughtFleet:
    """The cluster with one fleet's nodes after its own."""

    policy: Policy
    offerings: Offerings
    offering_of: Ints
    """Of each new node."""
    prepared: Prepared
    plan: Bindings
    """For `prepared.problem`: the optimizer's, or else one of kube-scheduler's."""
    kube_placed: int | None
    """How many pods kube-scheduler places in one order; None if the time ran out."""
    survival: Survival | None
    """Each loss played through in full, from kube-scheduler's layout; None if none was asked about, or had time."""


def bought_as_planned(
    packed: PackedFleet, snapshot: Snapshot, terms: FleetTerms, budget: Budget, seed: int
) -> BoughtFleet:
    budget.report("what kube-scheduler would do")
    prepared = packed.encoded(snapshot)
    for_pass = budget.overtime(0.3)
    pace = Pace.of(snapshot, terms)
    if not packed.is_found or (pace.is_running and pace.arrival > for_pass.left):
        for_pass = budget.part(0)
    kube = sequential_pass(prepared.problem, for_pass, seed)
    check_plan(prepared.problem, kube.plan)
    survival = _survival(prepared, terms, budget, seed)
    placed = _placed(prepared, kube)
    return BoughtFleet("optimal", packed.offerings, packed.offering_of, prepared, packed.plan, placed, survival)


def bought_for_kube(
    policy: Policy, fleet: TriedFleet, snapshot: Snapshot, terms: FleetTerms, budget: Budget, seed: int
) -> BoughtFleet:
    budget.report("what kube-scheduler would do")
    offering_of = fleet.offerings.listed(fleet.counts)
    prepared = fleet.evidence.prepared
    if prepared is None:
        prepared = Prepared(fleet.offerings.add_to(steered(snapshot, fleet.steering), offering_of))
        prepared = prepared.with_queued(prepared.waiting_daemons)
    kube = _layout(prepared, fleet, budget, seed)
    check_plan(prepared.problem, kube.plan)
    survival = _survival(prepared, terms, budget, seed)
    return BoughtFleet(policy, fleet.offerings, offering_of, prepared, kube.plan, _placed(prepared, kube), survival)


def _layout(prepared: Prepared, fleet: TriedFleet, budget: Budget, seed: int) -> SequentialPass:
    """Where kube-scheduler puts the pods: in queue order, unless they are many.

    A fleet that holds in any order may be shown in any. A large one has the layout of one of its trials, or else one in
    which equal pods arrive together.
    """
    problem = prepared.problem
    queue = problem.queue
    if len(queue) * len(problem.start.free) > _MOST_CELLS_IN_QUEUE_ORDER:
        if layout := fleet.evidence.layout:
            return SequentialPass(Bindings(prepared.signature_of[layout.pods], layout.nodes, layout.devices), True, {})
        problem = Problem(problem.start, queue[np.lexsort((queue, -problem.encoding.priority[queue]))], problem.gangs)
        if len(prepared.bound_pods):
            return sequential_pass(problem, budget.overtime(), seed)
    return sequential_pass(problem, budget.overtime(1.0), seed)


def _placed(prepared: Prepared, kube: SequentialPass) -> int | None:
    return len(prepared.daemons) + len(kube.plan) if kube.finished else None


def _survival(prepared: Prepared, terms: FleetTerms, budget: Budget, seed: int) -> Survival | None:
    if not terms.survive or not Pace.of(prepared.snapshot, terms).can_encode(budget, 2):
        return None
    in_order = prepare_in_queue_order(prepared.snapshot)
    domains = failure_domains(in_order.encoding.nodes, terms.survive)
    # The trials of a fleet lose each of a few domains in layouts of their own. Of many, they lose only some.
    layouts = 1 if len(domains) <= MOST_CASES_ONE_BY_ONE else LEAST_LAYOUTS
    return judge_survival(in_order, domains, terms.outage, budget.overtime(), seed, plans=False, least_layouts=layouts)
