"""Judge losses: whether a plan has room for the displaced pods, and whether the cluster itself brings them back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from podfit.encoding.arrays import Ints
from podfit.encoding.bindings import Bindings
from podfit.solver.budget import Budget
from podfit.solver.evidence import AMPLE_TRIALS, LEAST_TRIALS, TRIALS_FOR_A_YES
from podfit.solver.goals import Goal, values_of
from podfit.solver.local.packing import Packer
from podfit.solver.losses.displacement import RunningCluster
from podfit.solver.losses.loss import Loss
from podfit.solver.losses.proofs import LossProofs
from podfit.solver.losses.spare_nodes import MOST_NEEDED, nodes_needed
from podfit.solver.losses.trials import Rehearsal
from podfit.solver.parallel import free_cores, side_by_side
from podfit.solver.problem import Problem
from podfit.solver.sequential.scheduler import sequential_pass
from podfit.solver.stages.placing import solve
from podfit.solver.verify.replay import check_plan

_ENOUGH_FAILURES = 50
"""No more trials are made of a loss that has failed so many."""
_FEW_PODS = 1000
"""Up to this many displaced pods in all, the plans are kube-scheduler's own even where any plan would do, and one core
is enough."""
_SEARCH_SECONDS_PER_POD = 2e-4
"""With less time, a search for a better plan would only set up its models."""

_Step = Callable[[Loss, Budget], Loss]
_Test = Callable[[Loss], bool]


class LossSearch:
    """Judges losses of one cluster's nodes, by proof where it can and else by trials and searches.

    `judge` is `examine`, `decide` and `refine` in turn. Every case has the cheap steps before any has a costly one, so
    that a hard case cannot starve the rest.
    """

    def __init__(self, cluster: RunningCluster, seed: int = 0) -> None:
        self.cluster = cluster
        self._seed = seed
        self._proofs: LossProofs
        """For the cases that were last examined."""
        self._has_few_pods = True

    def room_after(self, nodes: Ints, budget: Budget) -> Loss:
        """Only whether a plan has room."""
        loss = self._untried(nodes)
        self._proofs = LossProofs(self.cluster, [loss.displacement], budget)
        loss = self._proofs.from_own_state(loss, budget, with_plan=True)
        if not loss.room:
            loss = self._with_kube_plan(loss, budget.part(0.6))
        return self._with_best_plan(loss, budget)

    def judge(
        self, cases: Sequence[Ints], budget: Budget, *, trials: int = AMPLE_TRIALS, plans: bool = True
    ) -> list[Loss]:
        """Without `plans`, no room is sought, and only `survives` is worked out."""
        losses = self.examine(cases, budget, plans=plans)
        losses = self.decide(losses, budget, trials=min(trials, LEAST_TRIALS), plans=plans)
        return self.refine(losses, budget, trials=trials, plans=plans)

    def examine(self, cases: Sequence[Ints], budget: Budget, *, plans: bool) -> list[Loss]:
        """List the pods of each case, and settle those in which every pod has nodes to spare, or one has none."""
        listing = budget.overtime(0.1)
        losses = [self._untried(nodes) if listing.left else Loss.unexamined(nodes) for nodes in cases]
        self._has_few_pods = sum(len(loss.displacement.pods) for loss in losses) <= _FEW_PODS
        self._proofs = LossProofs(self.cluster, [loss.displacement for loss in losses], budget)

        def first_look(loss: Loss, budget: Budget) -> Loss:
            return self._proofs.from_spare_nodes(loss, with_plan=plans and not self._has_few_pods)

        _take(losses, "a first look", first_look, lambda loss: loss.certain is None, budget)
        return losses

    def decide(self, losses: list[Loss], budget: Budget, *, trials: int, plans: bool) -> list[Loss]:
        """The least that says of each examined case whether it is survived and has room. A yes gets `trials`."""

        def is_open(loss: Loss) -> bool:
            return _wants_trial(trials, loss) or (plans and _lacks_best_plan(loss))

        return self._on_all_cores(partial(self._decide, trials, plans), losses, is_open, budget)

    def refine(self, losses: list[Loss], budget: Budget, *, trials: int, plans: bool) -> list[Loss]:
        """More trials, up to `trials` of each case, and better plans."""

        def is_open(loss: Loss) -> bool:
            return _wants_trial(trials, loss) or _lacks_sample(loss) or (plans and _lacks_best_plan(loss))

        return self._on_all_cores(partial(self._refine, trials, plans), losses, is_open, budget)

    def with_more_trials(self, losses: list[Loss], up_to: int, budget: Budget) -> list[Loss]:
        tried = list(losses)
        self._take_trials(tried, up_to, budget)
        return tried

    def _decide(self, trials: int, plans: bool, losses: list[Loss], budget: Budget) -> list[Loss]:
        quick_plans = plans and not self._has_few_pods

        def needs_own_state(loss: Loss) -> bool:
            if loss.certain is None and not loss.trials:
                return True
            may_prove_more = loss.needs_preemption or loss.may_strand_expendable
            return plans and (may_prove_more or (quick_plans and _lacks_best_plan(loss)))

        def lacks_plan(loss: Loss) -> bool:
            return plans and _lacks_best_plan(loss) and not loss.is_planned

        closer_look = partial(self._proofs.from_own_state, with_plan=quick_plans)
        _take(losses, "a closer look", closer_look, needs_own_state, budget.part(0.9))
        _take(
            losses,
            "packing",
            self._with_packed_plan,
            lambda loss: _is_large(loss) and lacks_plan(loss),
            budget,
            len(losses),
        )
        _take(losses, "the kube policy", self._with_kube_plan, lacks_plan, budget.part(0.5), 20)
        self._take_trials(losses, 1, budget.part(0.9))
        _take(
            losses,
            "trials",
            self._with_sample,
            lambda loss: _is_large(loss) and _lacks_sample(loss),
            budget,
            len(losses),
        )
        _take(
            losses,
            "the kube policy",
            self._with_kube_plan,
            lambda loss: plans and _is_packed_worse(loss),
            budget.part(0.5),
        )
        _take(losses, "the search", self._with_best_plan, lambda loss: plans and loss.room is None, budget.part(0.2))
        self._take_trials(losses, trials, budget.part(0.9))
        _take(
            losses,
            "trials",
            partial(self._with_trials, LEAST_TRIALS),
            _may_fail_by_chance,
            budget.part(0.5),
            len(losses),
        )
        return losses

    def _refine(self, trials: int, plans: bool, losses: list[Loss], budget: Budget) -> list[Loss]:
        self._take_trials(losses, min(LEAST_TRIALS, trials), budget.part(0.95))
        _take(losses, "trials", self._with_sample, _fails_with_no_sample, budget.part(0.9), len(losses))
        for_a_yes = min(TRIALS_FOR_A_YES, trials)
        more_trials = partial(self._with_trials, for_a_yes)
        _take(losses, "trials", more_trials, partial(_lacks_passes, for_a_yes), budget.part(0.9), len(losses))
        _take(losses, "the search", self._with_best_plan, lambda loss: plans and loss.room is None, budget.part(0.5), 2)
        beyond_enough = budget.part(0.4)
        for up_to in (5, 10, 30, AMPLE_TRIALS):
            self._take_trials(losses, min(up_to, trials), beyond_enough)
        _take(losses, "trials", self._with_sample, _lacks_sample, budget.part(0.9), len(losses))
        _take(losses, "the search", self._with_best_plan, lambda loss: plans and _lacks_best_plan(loss), budget)
        return losses

    def _on_all_cores(
        self, work: Callable[[list[Loss], Budget], list[Loss]], losses: list[Loss], is_open: _Test, budget: Budget
    ) -> list[Loss]:
        """The losses once the work is done on the open ones. These are dealt out to the cores, the largest first."""
        waiting = _largest_first(losses, is_open)
        if not waiting or not budget.left:
            return losses
        pods = sum(len(losses[number].displacement.pods) for number in waiting)
        cores = min(free_cores(budget), len(waiting)) if pods > _FEW_PODS else 1
        if 1 < cores < len(waiting) < 2 * cores:
            # Three zones on two cores end sooner in three processes than if one of two has to do two in turn.
            cores = free_cores(budget.with_workers(len(waiting)))
            budget = budget.with_workers(cores)
        shares = [waiting[core::cores] for core in range(cores)]
        tasks = [partial(work, [losses[number] for number in share]) for share in shares]
        done = list(losses)
        for share, results in zip(shares, side_by_side(budget, tasks), strict=True):
            for number, loss in zip(share, results or (), strict=False):
                done[number] = loss
        return done

    def _take_trials(self, losses: list[Loss], up_to: int, budget: Budget) -> None:
        _take(losses, "trials", partial(self._with_trials, up_to), partial(_wants_trial, up_to), budget, len(losses))

    def _untried(self, nodes: Ints) -> Loss:
        displacement = self.cluster.displacement(nodes)
        return Loss(
            displacement,
            is_planned=not len(displacement.required),
            optimal=not len(displacement.required),
            certain=None if len(displacement.pods) else True,
        )

    def _with_kube_plan(self, loss: Loss, budget: Budget) -> Loss:
        problem = self.cluster.problem(loss.displacement)
        plan = sequential_pass(problem, budget, self._seed).plan
        return self._with_better_plan(loss, problem, plan, budget)

    def _with_packed_plan(self, loss: Loss, budget: Budget) -> Loss:
        """For many pods, the packer takes a third of the time of the kube policy, and places more of them."""
        problem = self.cluster.problem(loss.displacement)
        plan = Packer(problem, self._goals(problem), self._seed).complete(Bindings(), budget, snug=False)
        return self._with_better_plan(loss, problem, plan, budget) if budget.left else loss

    def _with_better_plan(self, loss: Loss, problem: Problem, plan: Bindings, budget: Budget) -> Loss:
        goals = self._goals(problem)
        if loss.is_planned and values_of(goals, plan) <= values_of(goals, loss.plan):
            return loss
        return self._proofs.with_plan(loss, problem, plan, budget.overtime(0.2))

    def _goals(self, problem: Problem) -> list[Goal]:
        tier = self.cluster.tier
        return [Goal("pods", (tier == each).astype(np.int64)) for each in np.unique(tier[problem.queue]).tolist()]

    def _with_best_plan(self, loss: Loss, budget: Budget) -> Loss:
        pods = len(loss.displacement.required)
        if not _lacks_best_plan(loss) or (pods > _FEW_PODS and budget.left < _SEARCH_SECONDS_PER_POD * pods):
            return loss
        problem = self.cluster.problem(loss.displacement)
        goals = self._goals(problem)
        best = solve(problem, goals, loss.plan, budget, self._seed)
        check_plan(problem, best.plan)
        least = int(best.proves_pods_left_out)
        if goals:
            # The bounds of later tiers hold only for the plans that do as well by the tiers above.
            least = max(least, goals[0].worth(problem.asked) - best.bounds[0])
        return self._proofs.with_bound(replace(loss, plan=best.plan, is_planned=True, optimal=best.optimal), least)

    def _with_trials(self, up_to: int, loss: Loss, budget: Budget) -> Loss:
        rehearsal = Rehearsal(self.cluster, loss.displacement)
        while _wants_trial(up_to, loss) and (tried := self._with_trial(rehearsal, loss, budget)):
            loss = tried
        return loss

    def _with_sample(self, loss: Loss, budget: Budget) -> Loss:
        """The outcome is known, so among many cases it is enough to see what becomes of the contended pods."""
        sure = frozenset() if self._has_few_pods else self._proofs.sure_of_a_node(loss.displacement)
        return self._with_trial(Rehearsal(self.cluster, loss.displacement, sure), loss, budget) or loss

    def _with_trial(self, rehearsal: Rehearsal, loss: Loss, budget: Budget) -> Loss | None:
        """With one more trial; None if the time ran out."""
        trial = rehearsal.trial(loss.trials, self._seed, budget, sure_to_fail=loss.survives is False)
        if trial is None:
            return None
        failed = bool(trial.casualties)
        return replace(
            loss,
            trials=loss.trials + 1,
            failed_trials=loss.failed_trials + failed,
            sample=trial if loss.sample is None or (failed and not loss.failed_trials) else loss.sample,
            ever_failing=loss.ever_failing.union(each.pod for each in trial.casualties),
        )


def _take(losses: list[Loss], name: str, step: _Step, needs_it: _Test, budget: Budget, shares: int = 1) -> None:
    """Take one step on each loss that needs it, in place. Each may take `shares` even shares of the time left."""
    waiting = _largest_first(losses, needs_it)
    for done, number in enumerate(waiting):
        if not budget.left:
            return
        budget.report(f"{name}: case {done + 1:,} of {len(waiting):,}")
        budget.count(3e-4)
        losses[number] = step(losses[number], budget.part(min(shares / (len(waiting) - done), 1)))


def _largest_first(losses: list[Loss], is_wanted: _Test) -> list[int]:
    """The indices of the examined losses that are wanted."""
    wanted = [number for number, loss in enumerate(losses) if loss.is_examined and is_wanted(loss)]
    return sorted(wanted, key=lambda number: -len(losses[number].displacement.pods))


def _wants_trial(up_to: int, loss: Loss) -> bool:
    """Whether another trial could change what is said of the loss, and it has had fewer than `up_to`."""
    if loss.certain is not None or loss.displacement.casualties:
        return False
    enough_failures = LEAST_TRIALS if loss.impossible and not loss.is_up_to_chance else _ENOUGH_FAILURES
    return loss.trials < up_to and loss.failed_trials < enough_failures


def _lacks_passes(up_to: int, loss: Loss) -> bool:
    return not loss.failed_trials and _wants_trial(up_to, loss)


def _may_fail_by_chance(loss: Loss) -> bool:
    """Whether it has failed, in too few trials to tell a no from chance."""
    return loss.survives is None and not loss.is_up_to_chance and loss.failed_trials > 0


def _lacks_sample(loss: Loss) -> bool:
    """A loss that is settled by proof has one trial all the same, if that would show pods stranded or preempted."""
    return not loss.trials and (loss.needs_preemption or loss.may_strand_expendable or _fails_with_no_sample(loss))


def _fails_with_no_sample(loss: Loss) -> bool:
    return not loss.trials and loss.survives is False and not loss.certain


def _is_packed_worse(loss: Loss) -> bool:
    """Whether a trial placed more pods than the packer did, and preempted none."""
    trial = loss.sample
    return _is_large(loss) and trial is not None and not trial.preempted and trial.placed > len(loss.plan)


def _is_large(loss: Loss) -> bool:
    return nodes_needed(loss.displacement) > MOST_NEEDED


def _lacks_best_plan(loss: Loss) -> bool:
    return not (loss.room or loss.optimal)
