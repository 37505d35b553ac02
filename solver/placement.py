"""Place a batch under either policy."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from podfit.encoding.bindings import Bindings
from podfit.encoding.spec import PODS
from podfit.solver.budget import Budget
from podfit.solver.goals import Goal, values_of
from podfit.solver.incumbent import Incumbent
from podfit.solver.local.packing import Packer
from podfit.solver.objectives import Prefer, admission_goals, preference_goals
from podfit.solver.problem import Problem
from podfit.solver.sequential.daemons import charge_daemons, order_may_matter
from podfit.solver.sequential.scheduler import SequentialPass, sequential_pass
from podfit.solver.stages.placing import bound_only, solve
from podfit.solver.verify.ordering import valid_part
from podfit.solver.verify.replay import check_plan

Policy = Literal["optimal", "kube"]
_KUBE_SHARE = 0.8
_OUTRANKING_SHARE = 0.4


@dataclass(frozen=True)
class Tier:
    """What is placed of the pods of one priority, its bound, and what they ask, in the demand matrix's units."""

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
    share: float = 1.0,
) -> BatchPlacement:
    """Places a problem's pending pods under a policy, and checks the plan.

    With `prefer` None, the search ends once admission is settled.

    The search has a `share` of the time that kube-scheduler's pass leaves.
    """
    budget.report("the kube policy")
    kube = sequential_pass(problem, budget.part(1 if policy == "kube" else _KUBE_SHARE), seed, explain=policy == "kube")
    budget = budget.part(share)
    admission = admission_goals(problem, maximize)
    charged = Bindings()
    if policy == "kube":
        best = bound_only(problem, admission, kube.plan, budget)
    else:
        rest, charged, start = _with_daemons_charged(problem, admission, kube.plan, budget, seed)
        goals = admission + (preference_goals(rest, prefer) if prefer and budget.left else [])
        if not kube.finished:
            # There is no time to start again, and the packer's ranking is quicker than the scheduler's.
            start = Packer(rest, goals, seed).complete(start, budget, snug=False)
        best = solve(rest, goals, start, budget, seed)
    plan = Bindings.join([charged, best.plan if best.plan is kube.plan else _best_slots_first(best)])
    check_plan(problem, plan)
    tiers = [
        Tier(goal.priority, goal.value(plan), bound + goal.value(charged), goal.worth(problem.asked))
        for goal, bound in zip(admission, best.bounds, strict=False)
        if goal.priority is not None
    ]
    return BatchPlacement(plan, tiers, best.proves_pods_left_out, kube)


def _with_daemons_charged(
    problem: Problem, admission: list[Goal], plan: Bindings, budget: Budget, seed: int
) -> tuple[Problem, Bindings, Bindings]:
    """The problem that is left to solve, the DaemonSet pods that were taken out of it, and a valid plan to start from.

    If the DaemonSet pods of the queue all fit beside all the pods that outrank them, every best plan has them all. They
    are then charged to their nodes, which makes the search quicker and its bounds tighter.
    """
    encoding = problem.encoding
    is_daemon = encoding.is_queued_daemon[problem.queue]
    signatures = list(dict.fromkeys(problem.queue[is_daemon].tolist()))
    if not signatures or order_may_matter(encoding, problem.queue[is_daemon], problem.queue):
        return problem, Bindings(), plan
    daemons = Bindings.join(Bindings.of(each, encoding.daemon_targets[each]) for each in signatures)
    state = problem.start.copy()
    _, charged = charge_daemons(state, daemons.signature, daemons.node)
    if len(charged) < len(daemons) or problem.violation(charged) or problem.quotas:
        return problem, Bindings(), plan
    rest = Problem(state, problem.queue[~is_daemon], problem.gangs)
    start = valid_part(rest, plan[~encoding.is_queued_daemon[plan.signature]], budget.overtime())
    lowest = encoding.priority[signatures].min()
    above = [goal for goal in admission if goal.priority is not None and goal.priority > lowest]
    best = solve(rest, above, start, budget.part(_OUTRANKING_SHARE), seed)
    if best.values == tuple(goal.worth(rest.waiting) for goal in above):
        return rest, charged, best.plan
    return problem, Bindings(), max(plan, Bindings.join([charged, best.plan]), key=partial(values_of, admission))


def _best_slots_first(best: Incumbent) -> Bindings:
    """Among equal pods, the first in the queue gets the best node, unless the order of binding matters."""
    plan = best.plan
    goal = best.goals[-1] if best.goals else None
    if goal is None or goal.per_placement is None or best.problem.encoding.opaque_filters(plan.signature):
        return plan
    traits_of = best.problem.encoding.signatures.traits_of
    steps = np.flatnonzero(~np.isin(traits_of[plan.signature], list(best.problem.couplings.ordering_groups)))
    free = plan[steps]
    order = np.arange(len(plan))
    order[steps[np.argsort(free.signature, kind="stable")]] = steps[
        np.lexsort((-goal.placement_values(free), free.signature))
    ]
    return plan[order]
