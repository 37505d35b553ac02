"""Whether a cluster survives some losses, wherever kube-scheduler puts the pods that are still pending."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from podfit.encoding.arrays import Ints
from podfit.solver.budget import Budget
from podfit.solver.evidence import AMPLE_TRIALS, LEAST_TRIALS
from podfit.solver.losses.displacement import LossTerms, RunningCluster
from podfit.solver.losses.layouts import Layout, OtherLayouts
from podfit.solver.losses.loss import Loss
from podfit.solver.losses.outcomes import LossSearch
from podfit.solver.prepared import Prepared
from podfit.solver.running import Running, schedule_pending

LEAST_LAYOUTS = 2
"""A yes that has no other support needs this many."""
_MANY_CASES = 20


@dataclass(frozen=True)
class Survival:
    """The losses are judged in full on one layout of the pending pods: kube-scheduler's, in queue order."""

    running: Running
    cluster: RunningCluster
    losses: Layout
    other_layouts: list[Layout] = field(default_factory=list)
    """The same cases with the pending pods placed in other orders. The time may have run out on some."""
    least_layouts: int = 1
    """In how many a case must hold for a yes."""

    def case_survives(self, name: str) -> bool | None:
        """A no is about the first layout, and a yes about them all."""
        if not self.running.finished:
            return None
        survives = self.losses[name].survives
        layouts, failed = self.case_layouts(name)
        return None if survives and (failed or layouts < self.least_layouts) else survives

    def may_fail(self, name: str) -> bool:
        """Whether a case has failed in some layout or trial."""
        return any(loss.has_failed for loss in self._in_each_layout(name))

    @cached_property
    def survives(self) -> bool | None:
        """False only if every layout has a case that fails, whatever the order and the ties."""
        cases = [self.case_survives(name) for name in self.losses]
        if False in cases:
            others_fail = all(any(map(_always_fails, each.values())) for each in self._decided_layouts[1:])
            return False if others_fail else None
        return None if None in cases else True

    @property
    def layouts(self) -> int:
        """The first, and the others in which some case has failed or all have held."""
        return len(self._decided_layouts)

    @property
    def failed_layouts(self) -> int:
        """In how many layouts some case fails, in one trial at least."""
        return sum(map(_has_failure, self._decided_layouts))

    def case_layouts(self, name: str) -> tuple[int, int]:
        """In how many layouts a case has held or failed, and in how many of them it has failed."""
        losses = self._in_each_layout(name)
        failed = sum(loss.has_failed for loss in losses)
        return failed + sum(loss.has_held for loss in losses), failed

    def trials(self, name: str) -> tuple[int, int]:
        """How many trials of a case were made over all layouts, and how many of them failed."""
        losses = self._in_each_layout(name)
        return sum(loss.trials for loss in losses), sum(_failed_trials(loss) for loss in losses)

    def rests_on_trials(self, name: str) -> bool:
        """Whether a case has held in some layout by trials alone."""
        return any(loss.has_held and not loss.certain for loss in self._in_each_layout(name))

    def _in_each_layout(self, name: str) -> list[Loss]:
        return [each[name] for each in (self.losses, *self.other_layouts)]

    @cached_property
    def _decided_layouts(self) -> list[Layout]:
        others = (each for each in self.other_layouts if _has_failure(each) or _all_hold(each))
        return [self.losses, *others]


def _failed_trials(loss: Loss) -> int:
    return loss.trials if loss.displacement.casualties else loss.failed_trials


def _always_fails(loss: Loss) -> bool:
    return loss.has_failed and not loss.is_up_to_chance


def _has_failure(layout: Layout) -> bool:
    return any(loss.has_failed for loss in layout.values())


def _all_hold(layout: Layout) -> bool:
    return all(loss.has_held for loss in layout.values())


def judge_survival(
    prepared: Prepared,
    cases: Mapping[str, Ints],
    terms: LossTerms,
    budget: Budget,
    seed: int,
    *,
    plans: bool = True,
    least_layouts: int = 1,
) -> Survival:
    """Let kube-scheduler place the pending pods, and lose the nodes of each case in turn.

    All that a verdict needs comes first: the least trials of each case, and the least layouts. `plans` is as for
    `LossSearch.judge`. `least_layouts` counts only if some pending pod gets a node.
    """
    first = _FirstLayout(prepared, cases, terms, seed, plans, least_layouts)
    others = OtherLayouts(prepared, cases, terms, seed)
    # A few cases are large, and each is worth a core. With many, or just one, the layouts are the larger parts.
    has_core_to_spare = others.cores(budget) > 1 and not 1 < len(cases) < _MANY_CASES
    if has_core_to_spare and least_layouts > 1 and _has_room_for_a_pending_pod(prepared):
        # The trials that the first layout still needs then have all the cores.
        others.add(others.cores(budget) - 1, budget, meanwhile=partial(first.decide, 1))
    else:
        first.decide(LEAST_TRIALS, budget)
    if first.has_other_layouts:
        share = 0.9 if any(loss.has_held for loss in first.losses) else 0.3
        others.add(least_layouts - others.begun, budget.part(share))
    leaves_time = first.has_other_layouts and others.has_time(budget.part(0.1))
    first.refine(budget.part(0.9) if leaves_time else budget)
    within = budget.part(0.4)
    while first.has_other_layouts:
        survival = first.survival(others.judged)
        if 0 < survival.failed_layouts < survival.layouts or not others.add(others.cores(within), within):
            return survival
    return first.survival([])


def _has_room_for_a_pending_pod(prepared: Prepared) -> bool:
    problem = prepared.problem
    return any(problem.start.feasible(signature).any() for signature in np.flatnonzero(problem.waiting).tolist())


class _FirstLayout:
    """The cases with the pending pods placed in queue order. `decide` comes before all else."""

    def __init__(
        self,
        prepared: Prepared,
        cases: Mapping[str, Ints],
        terms: LossTerms,
        seed: int,
        plans: bool,
        least_layouts: int,
    ) -> None:
        self._prepared = prepared
        self._cases = cases
        self._terms = terms
        self._seed = seed
        self._plans = plans
        self._plans_come_last = plans and len(cases) >= _MANY_CASES
        """Among many cases, every verdict comes before the plans for those with a contended pod."""
        self._least_layouts = least_layouts
        self._running: Running
        self._search: LossSearch
        self.losses: list[Loss] = []

    @property
    def has_other_layouts(self) -> bool:
        return self._running.finished and self._running.placed > 0

    def decide(self, trials: int, budget: Budget) -> None:
        prepared = self._prepared
        running = schedule_pending(prepared, budget.part(0.5), self._seed)
        self._running = running
        if not running.finished:
            self._search = LossSearch(RunningCluster(prepared, self._terms))
            self.losses = [Loss.unexamined(nodes) for nodes in self._cases.values()]
            return
        new = slice(len(prepared.bound_pods), None)
        cluster = RunningCluster.after_binding(prepared, running.pods[new], running.bindings[new], self._terms)
        self._search = LossSearch(cluster, self._seed)
        examined = self._search.examine(list(self._cases.values()), budget, plans=self._plans)
        plans = self._plans and not self._plans_come_last
        self.losses = self._search.decide(examined, budget, trials=trials, plans=plans)

    def refine(self, budget: Budget) -> None:
        if self._plans_come_last:
            self.losses = self._search.decide(self.losses, budget, trials=LEAST_TRIALS, plans=False)
            self.losses = self._search.decide(self.losses, budget, trials=LEAST_TRIALS, plans=True)
        self.losses = self._search.refine(self.losses, budget, trials=AMPLE_TRIALS, plans=self._plans)

    def survival(self, others: list[Layout]) -> Survival:
        losses = dict(zip(self._cases, self.losses, strict=True))
        least_layouts = self._least_layouts if self.has_other_layouts else 1
        return Survival(self._running, self._search.cluster, losses, list(others), least_layouts)
