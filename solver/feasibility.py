"""Is there a plan that places every pod?"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from podfit.encoding.bindings import Bindings
from podfit.solver.budget import Budget
from podfit.solver.goals import Goal
from podfit.solver.incumbent import Incumbent
from podfit.solver.local.packing import PackingRanking
from podfit.solver.problem import Problem
from podfit.solver.search import search as run_search
from podfit.solver.sequential.runs import Placer
from podfit.solver.sequential.scheduler import QueueRun, Scheduler, seeded_ties
from podfit.solver.stages.placing import PlacingStages
from podfit.solver.verify.replay import check_plan


@dataclass(frozen=True)
class Attempt:
    """The outcome of trying to place every pod of a problem."""

    plan: Bindings
    """Valid, whether or not it is whole."""
    most: int
    """No plan places more pods."""
    asked: int
    """How many pods the problem has."""

    @property
    def fits(self) -> bool | None:
        """True if the plan places every pod, False if it is proved that no plan does, otherwise None."""
        if len(self.plan) == self.asked:
            return True
        return False if self.most < self.asked else None


class _AllOrNothing(Incumbent):
    """Once some pod is proved to stay out, how many others get in is of no interest."""

    def settled(self, level: int) -> bool:
        return super().settled(level) or self.bounds[level] < len(self.problem.queue)


def place_all(problem: Problem, plan: Bindings, budget: Budget, seed: int = 0, *, search: bool = True) -> Attempt:
    """Complete a valid plan greedily. If pods are left, `search` until all are placed or that is proved impossible."""
    start = plan
    most = int(problem.wanted.sum())
    for snug in (True, False):
        if len(plan) < most:
            plan = max(plan, _largest_first(problem, start, snug, budget, seed), key=len)
    if search and len(plan) < most == len(problem.queue) and budget.left:
        best = _AllOrNothing(problem, [Goal("pods", np.ones_like(problem.wanted))], plan, seed)
        run_search(PlacingStages(best, budget), budget)
        plan = best.plan
        most = best.bounds[0]
    check_plan(problem, plan)
    return Attempt(plan, most, len(problem.queue))


def _largest_first(problem: Problem, plan: Bindings, snug: bool, budget: Budget, seed: int) -> Bindings:
    placed = plan.counts(len(problem.wanted))
    left = problem.wanted - placed
    order = np.argsort(-problem.size, kind="stable")
    order = order[left[order] > 0]
    state = problem.after(plan)
    placer = Placer(state, PackingRanking(problem, snug), seeded_ties(len(state.free), seed), budget)
    added = Scheduler(problem, placer, placed).schedule(list(map(QueueRun, order.tolist(), left[order].tolist())))
    return Bindings.join([plan, added])
