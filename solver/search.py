"""The one search loop. It takes the goals in turn, and each stops at the first stage that meets its bound.

Which stages there are, and what share of the time each gets, is in `podfit.solver.stages`.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple

from podfit.solver.budget import Budget
from podfit.solver.incumbent import Incumbent

_LEAST_SECONDS_FOR_A_ROUND = 0.5
_SHARE_BEFORE_SIDE_GOALS = 0.9


class Stage(NamedTuple):
    """One attempt at a better solution or a tighter bound. `run` is called with `budget`."""

    name: str
    run: Callable[[Budget], object]
    budget: Budget


class Stages(ABC):
    """The stages of one kind of search, in the order in which they are tried."""

    goal_share = 0.6
    """Of the time that is left, what a goal gets while goals without a limit on their time are still to come."""

    def __init__(self, best: Incumbent) -> None:
        self.best = best
        self.problem = best.problem

    @abstractmethod
    def for_goal(self, level: int, budget: Budget, resumed: bool) -> Iterator[Stage]:
        """Each stage is run before the next is asked for, so it may depend on what the earlier ones found.

        `resumed` says that the goal has had a turn, and that the solution has not changed in this round.
        """

    def before_goal(self, level: int) -> None:  # noqa: B027
        """Quick work that may settle a goal without any stage."""

    def after_goal(self, level: int, budget: Budget) -> None:  # noqa: B027
        """Quick work after a turn that changed the solution."""


def search(stages: Stages, budget: Budget) -> None:
    """Improve `stages.best`, which never gets worse. Time that later goals leave over goes to those still open."""
    best = stages.best
    _take_goals_in_turn(stages, budget, first_round=True)
    while budget.left > _LEAST_SECONDS_FOR_A_ROUND:
        if all(best.settled(level) or goal.patience < math.inf for level, goal in enumerate(best.goals)):
            break
        if not _take_goals_in_turn(stages, budget, first_round=False):
            break
    for level in range(len(best.goals)):
        stages.before_goal(level)


def _take_goals_in_turn(stages: Stages, budget: Budget, first_round: bool) -> bool:
    """Returns whether any stage ran."""
    best = stages.best
    at_start = best.solution
    ran = False
    for level, goal in enumerate(best.goals):
        stages.before_goal(level)
        resumed = not first_round and best.solution is at_start
        if best.settled(level) or (resumed and goal.patience < math.inf):
            continue
        share = budget.part(_share_of_goal(stages, level, first_round), goal.patience)
        before = best.solution
        for stage in stages.for_goal(level, share, resumed):
            if best.settled(level) or not share.left:
                break
            value = abs(best.values[level]) / goal.scale
            bound = abs(best.bounds[level]) / goal.scale
            budget.report(f"{goal.name}: {value:,.10g}, bound {bound:,.10g}; {stage.name}")
            stage.run(stage.budget)
            ran = True
        if best.solution is not before:
            stages.after_goal(level, budget)
    return ran


def _share_of_goal(stages: Stages, level: int, first_round: bool) -> float:
    """In the first round, a later goal that is settled now may yet be unsettled by this one."""
    best = stages.best
    later = [best.goals[each] for each in range(level + 1, len(best.goals)) if first_round or not best.settled(each)]
    if any(goal.patience == math.inf for goal in later):
        return stages.goal_share
    return _SHARE_BEFORE_SIDE_GOALS if later else 1
