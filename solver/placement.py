"""Place a batch under either policy."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from podfit.encoding.bindings import Bindings
from podfit.encoding.spec import PODS
from podfit.solver.budget import Budget
from podfit.solver.incumbent import Incumbent
from podfit.solver.local.packing import Packer
from podfit.solver.objectives import Prefer, admission_goals, preference_goals, priorities
from podfit.solver.problem import Problem
from podfit.solver.sequential.scheduler import SequentialPass, sequential_pass
from podfit.solver.stages.placing import bound_only, solve
from podfit.solver.verify.replay import check_plan

Policy = Literal["optimal", "kube"]
_KUBE_SHARE = 0.8


@dataclass(frozen=True)
class Tier:
    """In the units of the demand matrix."""

    priority: int
    value: int
    bound: int
    asked: int


@dataclass(frozen=True)
class BatchPlacement:
    plan: Bindings
    """It has passed `check_plan`."""
    tiers: list[Tier]
    impossible: bool
    """It is proved that no plan places every pod."""
    kube: SequentialPass

    @property
    def optimal(self) -> bool:
        return all(tier.value == tier.bound for tier in self.tiers)


def place_batch(
    problem: Problem,
    budget: Budget,
    *,
    policy: Policy = "optimal",
    maximize: str = PODS,
    prefer: Prefer | None = "score",
    seed: int = 0,
) -> BatchPlacement:
    """With `prefer` None, the search ends once admission is settled."""
    budget.report("the kube policy")
    kube = sequential_pass(problem, budget.part(1 if policy == "kube" else _KUBE_SHARE), seed, explain=policy == "kube")
    admission = admission_goals(problem, maximize)
    if policy == "kube":
        best = bound_only(problem, admission, kube.plan, budget)
    else:
        goals = admission + (preference_goals(problem, prefer) if prefer and budget.left else [])
        start = kube.plan
        if not kube.finished:
            # There is no time to start again, and the packer's ranking is quicker than the scheduler's.
            start = Packer(problem, goals, seed).complete(start, budget, snug=False)
        best = solve(problem, goals, start, budget, seed)
    plan = best.plan if best.plan is kube.plan else _best_slots_first(best)
    check_plan(problem, plan)
    asked = [goal.worth(problem.asked) for goal in admission]
    tiers = [
        Tier(priority, best.values[level], int(best.bounds[level]), asked[level])
        for level, priority in enumerate(priorities(problem))
    ]
    return BatchPlacement(
        plan, tiers, any(bound < whole for bound, whole in zip(best.bounds, asked, strict=False)), kube
    )


def _best_slots_first(best: Incumbent) -> Bindings:
    """Among equal pods, the first in the queue gets the best node, unless the order of binding matters."""
    plan = best.plan
    goal = best.goals[-1]
    if goal.per_placement is None or best.problem.encoding.opaque_filters(plan.signature):
        return plan
    traits_of = best.problem.encoding.signatures.traits_of
    steps = np.flatnonzero(~np.isin(traits_of[plan.signature], list(best.problem.couplings.ordering_groups)))
    free = plan[steps]
    order = np.arange(len(plan))
    order[steps[np.argsort(free.signature, kind="stable")]] = steps[
        np.lexsort((-goal.placement_values(free), free.signature))
    ]
    return plan[order]
