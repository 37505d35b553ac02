"""The search for room, which keeps its best solution fit to be the answer whenever the time runs out.

A stage looks at one goal. It may admit one more pod of a high priority by dropping all those of lower ones, and by
moving hundreds of running pods. So each new solution is given back what it has lost for no reason.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from podfit.encoding.bindings import Bindings
from podfit.solver.budget import Budget
from podfit.solver.incumbent import Incumbent
from podfit.solver.layouts import layout_values, state_of, with_places
from podfit.solver.local.packing import PackingRanking
from podfit.solver.moves.clearing import admit_by_clearing
from podfit.solver.moves.ejection import EjectionSearch
from podfit.solver.problem import NOWHERE
from podfit.solver.search import Stage, search
from podfit.solver.sequential.runs import Placer
from podfit.solver.sequential.scheduler import Scheduler, runs_of
from podfit.solver.solution import Solution
from podfit.solver.stages.moving import MovingStages
from podfit.solver.verify.moves import check_moves

_RESEATING_PATIENCE = 30


def search_for_room(best: Incumbent, budget: Budget) -> None:
    """Improve the best solution. It never gets worse, and has passed `check_moves` at the end."""
    admit_pods_with_room(best, budget)
    search(_RoomStages(best, budget), budget)
    check_moves(best.problem, best.solution)


class _RoomStages(MovingStages):
    def for_goal(self, level: int, budget: Budget, resumed: bool) -> Iterator[Stage]:
        for stage in super().for_goal(level, budget, resumed):
            yield stage._replace(run=partial(self._run_and_restore, stage.run, level))

    def _admitting_stages(self, level: int, budget: Budget) -> Iterator[Stage]:
        stages = super()._admitting_stages(level, budget)
        yield next(stages)
        yield Stage("clearing nodes ahead of lower priorities", partial(self._clear_ahead, level), budget.part(0.5))
        yield from stages

    def _clear_ahead(self, level: int, budget: Budget) -> None:
        """Clearing removes only running pods, so the pending pods of later goals must not hold their places."""
        best = self.best
        layout = best.layout
        counts = np.any([goal.per_pod for goal in best.goals[: level + 1] if goal.per_pod is not None], axis=0)
        later = np.flatnonzero(self.problem.admitted(layout) & ~counts[layout.signature])
        if len(later):
            admit_by_clearing(best, with_places(layout, later, self.problem.initial[later]), budget)

    def _run_and_restore(self, run: Callable[[Budget], object], level: int, budget: Budget) -> None:
        best = self.best
        before = best.solution
        run(budget)
        if best.solution is before:
            return
        if best.goals[level].per_pod is not None and len(best.solution.steps) > len(before.steps):
            _undo_needless_steps(best, self._budget.part(0.2).overtime(0.1))
        admit_pods_with_room(best, self._budget.overtime(1))


def _undo_needless_steps(best: Incumbent, budget: Budget) -> None:
    """Offer the same placements with every running pod where it is now, apart from those that are in their way."""
    problem = best.problem
    layout = best.layout
    origin = problem.initial.node
    admitted = np.flatnonzero(problem.admitted(layout))
    in_the_way = np.flatnonzero(problem.displaced(layout) & np.isin(origin, layout.node[admitted]))
    seating = EjectionSearch(problem, with_places(problem.initial, admitted, layout[admitted]), best.rng)
    seating.pushable &= problem.is_running
    seating.lift(in_the_way)
    for pod in in_the_way[np.argsort(problem.size[layout.signature[in_the_way]], kind="stable")].tolist():
        budget.count_arrays(40, len(seating.is_open))
        seating.put_if_feasible(pod, np.arange(len(seating.is_open)) == origin[pod])
    if problem.eviction or not len(seating.seat(seating.without_node(in_the_way), _RESEATING_PATIENCE, budget)):
        best.offer_layout(seating.layout, budget)


def admit_pods_with_room(best: Incumbent, budget: Budget) -> None:
    """Add each pending pod that passes on a node as the best solution leaves them, the highest priority first."""
    problem = best.problem
    solution = best.solution
    layout = best.layout
    waiting = np.flatnonzero(~problem.is_running & (layout.node == NOWHERE))
    if not len(waiting):
        return
    encoding = problem.encoding
    theirs = layout.signature[waiting]
    waiting = waiting[np.lexsort((theirs, problem.size[theirs], -encoding.priority[theirs]))]
    state = state_of(problem, layout)
    nodes = np.arange(len(state.present))
    placer = Placer(state, PackingRanking(problem, snug=True), nodes, budget)
    scheduler = Scheduler(problem, placer, solution.plan.counts(len(problem.wanted)))
    rows = [solution.admitted]
    plans = [solution.plan]
    # A DaemonSet pod is scheduled alone, as it has a node of its own.
    is_daemon = problem.target[waiting] != NOWHERE
    for pods in np.split(waiting, np.flatnonzero(is_daemon[1:] | is_daemon[:-1]) + 1):
        signatures = layout.signature[pods]
        target = problem.target[pods[0]]
        within = None if target == NOWHERE else {int(signatures[0]): nodes == target}
        allowed = problem.waiting[signatures] > 0
        plans.append(scheduler.schedule(runs_of(signatures[allowed]), within))
        rows.append(pods[plans[-1].positions_in(signatures)])
    admitted = np.concatenate(rows)
    plan = Bindings.join(plans)
    layout = with_places(layout, admitted, plan)
    if best.improve_to(layout_values(problem, best.goals, layout, solution.steps[:, 0])):
        best.solution = Solution(plan, solution.steps, layout, admitted)
