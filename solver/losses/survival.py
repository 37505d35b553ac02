"""Whether a cluster survives some losses, wherever kube-scheduler puts the pods that are still pending."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from podfit.encoding.arrays import Ints
from podfit.encoding.bindings import Bindings
from podfit.solver.budget import Budget
from podfit.solver.losses.displacement import LossTerms, RunningCluster
from podfit.solver.losses.outcomes import MOST_TRIALS, Loss, LossSearch
from podfit.solver.prepared import Prepared
from podfit.solver.running import Running, schedule_pending
from podfit.solver.sequential.randomised import RandomPlacer, arrival_order
from podfit.solver.sequential.scheduler import Scheduler, runs_of

_MOST_LAYOUTS = 20


@dataclass(frozen=True)
class Survival:
    """The losses are judged in full on one layout of the pending pods: kube-scheduler's, in queue order."""

    running: Running
    cluster: RunningCluster
    losses: dict[str, Loss]
    other_layouts: list[dict[str, Loss]] = field(default_factory=list)
    """The same cases with the pending pods placed in other orders. In each, one has failed or all are survived."""

    def case_survives(self, name: str) -> bool | None:
        """A no is about the first layout, and a yes about them all."""
        if not self.running.finished:
            return None
        survives = self.losses[name].survives
        return None if survives and self.may_fail(name) else survives

    def may_fail(self, name: str) -> bool:
        """Whether a case has failed in some layout or trial."""
        return any(_has_failed(each[name]) for each in (self.losses, *self.other_layouts))

    @property
    def survives(self) -> bool | None:
        """False only if every layout has a case that fails, whatever the order and the ties."""
        cases = [self.case_survives(name) for name in self.losses]
        if False in cases:
            others_fail = all(any(map(_always_fails, each.values())) for each in self.other_layouts)
            return False if others_fail else None
        return None if None in cases else True

    @property
    def layouts(self) -> int:
        return 1 + len(self.other_layouts)

    @property
    def failed_layouts(self) -> int:
        """In how many layouts some case fails, in one trial at least."""
        return sum(any(map(_has_failed, each.values())) for each in (self.losses, *self.other_layouts))

    def trials(self, name: str) -> tuple[int, int]:
        """How many trials of a case were made over all layouts, and how many of them failed."""
        losses = [each[name] for each in (self.losses, *self.other_layouts)]
        return sum(loss.trials for loss in losses), sum(_failed_trials(loss) for loss in losses)


def _failed_trials(loss: Loss) -> int:
    return loss.trials if loss.displacement.casualties else loss.failed_trials


def _has_failed(loss: Loss) -> bool:
    return loss.survives is False or loss.failed_trials > 0


def _always_fails(loss: Loss) -> bool:
    return _has_failed(loss) and not loss.is_up_to_chance


def judge_survival(
    prepared: Prepared, cases: Mapping[str, Ints], terms: LossTerms, budget: Budget, seed: int, *, plans: bool = True
) -> Survival:
    """Let kube-scheduler place the pending pods, and lose the nodes of each case in turn.

    `plans` is as for `LossSearch.judge`.
    """
    running = schedule_pending(prepared, budget.part(0.5), seed)
    first_new = len(prepared.bound_pods)
    cluster = RunningCluster.after_binding(prepared, running.pods[first_new:], running.bindings[first_new:], terms)
    has_other_layouts = running.finished and running.placed > 0
    within = budget.part(0.9) if has_other_layouts else budget
    losses = LossSearch(cluster, seed).judge(list(cases.values()), within, plans=plans)
    survival = Survival(running, cluster, dict(zip(cases, losses, strict=True)))
    if not has_other_layouts:
        return survival
    within = budget.part(0.4)
    for number in range(1, _MOST_LAYOUTS):
        if not within.left or 0 < survival.failed_layouts < survival.layouts:
            break
        within.report(f"layout {number + 1} of the pending pods")
        plan = random_layout(prepared, within, np.random.default_rng([seed, number]))
        other = RunningCluster.after_plan(prepared, plan, terms)
        trials = MOST_TRIALS // _MOST_LAYOUTS
        losses = LossSearch(other, seed + number).judge(
            list(cases.values()), within, trials=trials, plans=False, samples=False
        )
        if any(map(_has_failed, losses)) or all(loss.survives for loss in losses):
            survival = replace(survival, other_layouts=[*survival.other_layouts, dict(zip(cases, losses, strict=True))])
    return survival


def random_layout(
    prepared: Prepared, budget: Budget, random: np.random.Generator, *, by_priority: bool = True
) -> Bindings:
    """Where the scheduler puts the pending pods if they arrive in a random order, by default within each priority."""
    problem = prepared.problem
    budget.count(2e-3 + 1e-5 * len(prepared.snapshot.pods))
    queue = problem.queue[arrival_order(problem.queue, random)]
    if by_priority:
        queue = queue[np.argsort(-problem.encoding.priority[queue], kind="stable")]
    placer = RandomPlacer(problem.start.copy(), random, budget, samples=True)
    return Scheduler(problem, placer).schedule(runs_of(queue))
