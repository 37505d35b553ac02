"""One CP-SAT model of a whole problem, for problems that are small."""

from __future__ import annotations

import numpy as np

from podfit.solver.budget import Budget
from podfit.solver.incumbent import Incumbent
from podfit.solver.models.capacity import add_capacity
from podfit.solver.models.coupled import add_couplings
from podfit.solver.models.cpsat import CpSatSearch
from podfit.solver.models.formulation import Formulation, Scope
from podfit.solver.verify.ordering import in_order, valid_part


def solve_exactly(best: Incumbent, level: int, budget: Budget) -> None:
    """Look for a plan that beats the best on one goal. An assignment with no order of binding is ruled out in turn."""
    problem, goal = best.problem, best.goals[level]
    signatures = np.flatnonzero(problem.wanted).tolist()
    nodes = np.flatnonzero(problem.start.present)
    limits = {signature: best.limits(signature)[nodes] for signature in signatures}
    formulation = Formulation(
        problem, Scope(problem.start, np.zeros_like(problem.wanted), list(nodes[:, None]), limits)
    )
    model, objective = formulation.model, formulation.terms(goal)
    floors = best.values[:level]
    for earlier, value in zip(best.goals, floors, strict=False):
        model.at_least(formulation.terms(earlier), value)
    add_couplings(formulation, best.couplings)
    add_capacity(formulation)
    proving = True
    while budget.left and not best.settled(level) and best.values[:level] == floors:
        value = best.values[level]
        model.at_least(objective, value + goal.step)
        answer = CpSatSearch(model, objective, best.seed()).run(budget)
        if proving:
            best.tighten(level, max(answer.bound, value), floors)
        if answer.values is None:
            return
        pods = formulation.bindings(answer.values)
        plan = valid_part(problem, best.couplings, pods, budget)
        best.offer(plan)
        if len(plan) == len(pods):
            if answer.finished:
                return
            continue
        knots = in_order(problem, best.couplings, pods, problem.start_for(pods), budget).impossible
        # With optional nodes a knot's order also depends on which nodes the other pods bring in.
        blamed = knots[0] if knots and not problem.optional.any() else set(formulation.of_traits)
        proving &= bool(knots)
        cells = (cell for traits in sorted(blamed) for cell in formulation.of_traits.get(traits, ()))
        model.forbid({cell.variable: int(answer.values[cell.variable]) for cell in cells})
