"""One CP-SAT model of a whole problem, for problems that are small."""

from __future__ import annotations

import math

import numpy as np

from podfit.solver.budget import Budget
from podfit.solver.incumbent import Incumbent
from podfit.solver.models.cpsat import CpSatSearch
from podfit.solver.models.layout_model import LayoutModel, Strictness
from podfit.solver.moves.ejection import EjectionSearch
from podfit.solver.problem import Problem

_RESEATING_PATIENCE = 50


def solve_exactly(
    best: Incumbent,
    level: int,
    budget: Budget,
    strictness: Strictness = Strictness.REACHABLE,
    most_dead_ends: float = math.inf,
) -> None:
    """Look for a solution that beats the best on one goal, or prove that there is none.

    The model judges only the final state. A *dead end* is an outcome of it to which no order of steps was found. Each
    is ruled out in turn, and the bound stays true for as long as each was proved to have no order.
    """
    problem = best.problem
    pods = np.arange(len(problem.initial))
    whole = LayoutModel(
        problem,
        problem.initial,
        problem.start,
        pods,
        np.flatnonzero(problem.start.present),
        best.goals[: level + 1],
        strictness,
        limits=None if problem.rearranges else best.limits,
    )
    model = whole.model
    floors = best.values[:level]
    for earlier, value in zip(whole.objectives, floors, strict=False):
        model.at_least(earlier.terms, value - earlier.constant)
    terms, constant = whole.objectives[level]
    proving = strictness in (Strictness.REACHABLE, Strictness.ARRIVALS_ONLY) and not problem.fleet.unlisted.any()
    dead_ends = 0
    while budget.left and not best.settled(level) and best.values[:level] == floors and dead_ends <= most_dead_ends:
        value = best.values[level]
        model.at_least(terms, value + best.goals[level].step - constant)
        response = CpSatSearch(model, terms, best.seed()).run(budget)
        if proving:
            best.tighten(level, max(response.bound + constant, value), floors)
        if response.values is None:
            return
        layout, all_fitted = whole.layout_of(response.values, problem.initial, problem.start, pods)
        if strictness is Strictness.ARRIVALS_ONLY:
            seating = EjectionSearch(problem, layout, best.rng)
            seating.pushable &= problem.is_running
            seating.seat(seating.without_node(np.flatnonzero(problem.is_running)), _RESEATING_PATIENCE, budget)
            best.offer_layout(seating.layout, budget.overtime())
            return
        found = best.offer_layout(layout, budget.overtime(), thorough=True)
        promised = sum(gain * int(response.values[variable]) for variable, gain in terms) + constant
        if best.values[level] >= promised:
            continue
        dead_ends += 1
        if not (all_fitted and found.conclusive) or _stands_for_several_layouts(problem):
            proving = False
        formulation = whole.formulation
        blamed = formulation.of_traits if found.blamed is None else found.blamed
        cells = (cell for traits in sorted(blamed) for cell in formulation.of_traits.get(traits, ()))
        model.forbid({cell.variable: int(response.values[cell.variable]) for cell in cells})


def _stands_for_several_layouts(problem: Problem) -> bool:
    """Whether one outcome of the model may be reached in several ways, of which just one is tried."""
    if problem.may_need_idle_nodes:
        return True
    if not problem.rearranges:
        return False
    running_and_pending_alike = not problem.eviction and (problem.running * problem.waiting).any()
    return bool(problem.encoding.devices or problem.sees_cordons.any() or running_and_pending_alike)
