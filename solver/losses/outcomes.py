"""Judge losses: whether a plan has room for the displaced pods, and whether the cluster itself brings them back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from podfit.encoding.arrays import Ints
from podfit.encoding.bindings import Bindings
from podfit.solver.budget import Budget
from podfit.solver.goals import Goal
from podfit.solver.losses.casualties import Casualty
from podfit.solver.losses.displacement import Displacement, RunningCluster
from podfit.solver.losses.shortage import is_short_of_resources
from podfit.solver.losses.trials import Rehearsal, Trial
from podfit.solver.sequential.scheduler import sequential_pass
from podfit.solver.sequential.uncontended import has_ample_room, roomiest_plan
from podfit.solver.stages.placing import solve
from podfit.solver.verify.replay import check_plan

MOST_TRIALS = 100
LEAST_TRIALS = 3
"""Fewer than this say nothing either way."""
_ENOUGH_FAILURES = 50
"""No more trials are made of a loss that has failed so many."""
_FEW_PODS = 1000
"""Up to this many displaced pods in all, the plans are kube-scheduler's own even where any plan would do."""


@dataclass(frozen=True)
class Loss:
    """What is known so far of the loss of some nodes."""

    displacement: Displacement
    plan: Bindings = field(default_factory=Bindings)
    """For the required pods, with no other pod moved or preempted. It is valid for `RunningCluster.problem`."""
    impossible: bool = False
    """It is proved that no such plan has them all."""
    optimal: bool = False
    """It is proved that no plan strands less, priority by priority."""
    certain: bool | None = None
    """Whether the scheduler finds every replacement a node, where it is proved that order and ties do not matter."""
    trials: int = 0
    failed_trials: int = 0
    sample: Trial | None = None
    """The first trial that failed, or else the first."""
    ever_failing: frozenset[int] = frozenset()
    """The pods that made any trial fail."""

    @property
    def room(self) -> bool | None:
        """Whether a plan places every required pod; None while that is open."""
        if len(self.plan) == len(self.displacement.required):
            return True
        return False if self.impossible else None

    @property
    def survives(self) -> bool | None:
        """Whether the cluster brings every pod back. None if that is open, or depends on order and ties."""
        if self.displacement.casualties:
            return False
        if self.certain is not None:
            return self.certain
        if self.is_up_to_chance or self.trials < (1 if self.impossible and self.failed_trials else LEAST_TRIALS):
            return None
        return not self.failed_trials

    @property
    def is_up_to_chance(self) -> bool:
        """Whether some trials failed and others did not."""
        return 0 < self.failed_trials < self.trials and not self.displacement.casualties

    @property
    def kube_placed(self) -> int | None:
        """How many required pods kube-scheduler finds a node for; None if it has not been tried."""
        if self.sample is not None:
            return self.sample.placed
        return len(self.displacement.required) if self.certain else None

    @property
    def casualties(self) -> list[Casualty]:
        """The pods that make it fail, each once, as far as they are known."""
        found = [*self.displacement.casualties, *(self.sample.casualties if self.sample else ())]
        first: dict[int, Casualty] = {}
        for each in found:
            first.setdefault(each.pod, each)
        return list(first.values())


_Step = Callable[[Loss, Budget], Loss]


class LossSearch:
    """Judges losses of one cluster's nodes, by proof where it can and else by trials and searches."""

    def __init__(self, cluster: RunningCluster, seed: int = 0) -> None:
        self._cluster = cluster
        self._seed = seed

    def room_after(self, nodes: Ints, budget: Budget) -> Loss:
        """Only whether a plan has room."""
        loss = self._at_first_look(self._untried(nodes))
        if not loss.room:
            loss = self._with_kube_plan(loss, budget.part(0.6))
        return self._with_best_plan(loss, budget)

    def judge(
        self,
        cases: Sequence[Ints],
        budget: Budget,
        *,
        trials: int = MOST_TRIALS,
        plans: bool = True,
        samples: bool = True,
    ) -> list[Loss]:
        """Every case has the cheap steps before any has a costly one, so that a hard case cannot starve the rest.

        Without `plans`, no room is sought, and only `survives` is worked out. Without `samples`, a case that is sure
        to fail has no trial.
        """
        losses = [self._untried(nodes) for nodes in cases]
        few = sum(len(loss.displacement.pods) for loss in losses) <= _FEW_PODS
        beyond_enough = budget.part(0.3)

        def take(name: str, step: _Step, needs_it: Callable[[Loss], bool], within: Budget, shares: int = 1) -> None:
            """The largest case first. Each may take up to `shares` even shares of the time that is left."""
            waiting = [number for number, loss in enumerate(losses) if needs_it(loss)]
            waiting.sort(key=lambda number: -len(losses[number].displacement.pods))
            for done, number in enumerate(waiting):
                if not within.left:
                    return
                within.report(f"{name}: case {done + 1:,} of {len(waiting):,}")
                within.count(1e-3)
                losses[number] = step(losses[number], within.part(min(shares / (len(waiting) - done), 1)))

        def take_trials(up_to: int, within: Budget) -> None:
            up_to = min(up_to, trials)
            take("trials", partial(self._with_trials, up_to), partial(_wants_trial, up_to), within, len(cases))

        def is_open(loss: Loss) -> bool:
            return plans and loss.room is None

        def first_look(loss: Loss, budget: Budget) -> Loss:
            return self._at_first_look(loss, with_plan=plans and not few)

        take("a first look", first_look, lambda loss: loss.certain is None, budget.part(0.9))
        take("the kube policy", self._with_kube_plan, lambda loss: plans and not loss.room, budget.part(0.3), 20)
        take_trials(1, budget.part(0.5))
        take("the search", self._with_best_plan, is_open, budget.part(0.2))
        take_trials(LEAST_TRIALS, budget.part(0.9))
        if samples:
            take("trials", partial(self._with_trials, 1), _lacks_sample, budget.part(0.3), len(cases))
        take("the search", self._with_best_plan, is_open, budget.part(0.5), 2)
        take_trials(10, budget.part(0.3))
        take_trials(30, beyond_enough)
        take_trials(MOST_TRIALS, beyond_enough)
        take("the search", self._with_best_plan, lambda loss: plans and not (loss.room or loss.optimal), budget)
        return losses

    def _untried(self, nodes: Ints) -> Loss:
        displacement = self._cluster.displacement(nodes)
        return Loss(
            displacement,
            optimal=not len(displacement.required),
            certain=None if len(displacement.pods) else True,
        )

    def _at_first_look(self, loss: Loss, with_plan: bool = True) -> Loss:
        """Settled if there is so much room that any scheduler would place every pod, or so little that none could."""
        cluster = self._cluster
        displacement = loss.displacement
        rehearsal = Rehearsal(cluster, displacement)
        if rehearsal.drawn_to_dead_nodes or not has_ample_room(rehearsal.problem):
            is_short = is_short_of_resources(cluster, displacement)
            return replace(loss, impossible=True, certain=False) if is_short else loss
        if not cluster.never_return(np.array(list(displacement.budget_of), np.int64)).size:
            loss = replace(loss, certain=True)
        if not with_plan:
            return loss
        is_whole = len(rehearsal.arriving) == len(displacement.required)
        problem = rehearsal.problem if is_whole else cluster.problem(displacement)
        plan = roomiest_plan(problem)
        check_plan(problem, plan)
        return replace(loss, plan=plan, optimal=True)

    def _with_kube_plan(self, loss: Loss, budget: Budget) -> Loss:
        problem = self._cluster.problem(loss.displacement)
        plan = sequential_pass(problem, budget, self._seed).plan
        check_plan(problem, plan)
        return replace(loss, plan=plan, optimal=len(plan) == len(problem.queue))

    def _with_best_plan(self, loss: Loss, budget: Budget) -> Loss:
        if loss.room or loss.optimal:
            return loss
        cluster = self._cluster
        problem = cluster.problem(loss.displacement)
        tiers = np.unique(cluster.tier[problem.queue]).tolist()
        goals = [Goal("pods", (cluster.tier == tier).astype(np.int64)) for tier in tiers]
        best = solve(problem, goals, loss.plan, budget, self._seed)
        check_plan(problem, best.plan)
        impossible = loss.impossible or best.proves_pods_left_out
        certain = False if impossible and not self._may_do_without_room(loss.displacement) else loss.certain
        return replace(loss, plan=best.plan, impossible=impossible, optimal=best.optimal, certain=certain)

    def _may_do_without_room(self, displacement: Displacement) -> bool:
        """Whether the loss could be survived though no plan has room: pods may give way, or others lift a rule."""
        cluster = self._cluster
        encoding = cluster.encoding
        running = cluster.bindings.node >= 0
        priority = encoding.priority[cluster.bindings.signature]
        signatures = np.unique(cluster.replacement[displacement.pods]).tolist()
        if (cluster.expendable & running & (priority < encoding.priority[signatures].max())).any():
            return True
        if cluster.expendable[displacement.pods].any():
            return True
        others_arrive_later = bool(displacement.budget_of) or len(cluster.pending_for_rules) > 0
        return others_arrive_later and any(encoding.rules(each).others_can_help for each in signatures)

    def _with_trials(self, up_to: int, loss: Loss, budget: Budget) -> Loss:
        rehearsal = Rehearsal(self._cluster, loss.displacement)
        while _wants_trial(up_to, loss) or _lacks_sample(loss):
            trial = rehearsal.trial(loss.trials, self._seed, budget, sure_to_fail=loss.survives is False)
            if trial is None:
                break
            failed = bool(trial.casualties)
            sample = trial if loss.sample is None or (failed and not loss.failed_trials) else loss.sample
            loss = replace(
                loss,
                trials=loss.trials + 1,
                failed_trials=loss.failed_trials + failed,
                sample=sample,
                ever_failing=loss.ever_failing.union(each.pod for each in trial.casualties),
            )
        return loss


def _wants_trial(up_to: int, loss: Loss) -> bool:
    """Whether another trial could change what is said of the loss, and it has had fewer than `up_to`."""
    if loss.certain is not None or loss.displacement.casualties:
        return False
    enough_failures = LEAST_TRIALS if loss.impossible and not loss.is_up_to_chance else _ENOUGH_FAILURES
    return loss.trials < up_to and loss.failed_trials < enough_failures


def _lacks_sample(loss: Loss) -> bool:
    """A loss that is sure to fail has one trial all the same, which shows the pods that it strands."""
    return loss.survives is False and not loss.certain and not loss.trials
