"""The same losses again, with the pending pods placed as kube-scheduler would place them in other orders."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeAlias

import numpy as np

from podfit.encoding.arrays import Ints
from podfit.encoding.bindings import Bindings
from podfit.solver.budget import Budget
from podfit.solver.evidence import AMPLE_TRIALS
from podfit.solver.losses.displacement import LossTerms, RunningCluster, seconds_to_encode
from podfit.solver.losses.loss import Loss
from podfit.solver.losses.outcomes import LossSearch
from podfit.solver.parallel import free_cores, side_by_side
from podfit.solver.prepared import Prepared
from podfit.solver.sequential.randomised import RandomPlacer, arrival_order
from podfit.solver.sequential.scheduler import Scheduler, runs_of

MOST_LAYOUTS = 20
_SHARE_FOR_MORE_TRIALS = 0.03
"""Of the time that is left once each case of a layout has its proof or its first trial."""
_FEW_PODS = 2000
"""In a cluster of up to this many, a layout is judged too quickly to be worth another process."""

Layout: TypeAlias = dict[str, Loss]
"""The cases, by name, with the pending pods placed in one way."""


class OtherLayouts:
    """Layout 0 is that of the queue's own order, which the caller judges. These are numbered from 1."""

    def __init__(self, prepared: Prepared, cases: Mapping[str, Ints], terms: LossTerms, seed: int) -> None:
        self._prepared = prepared
        self._cases = cases
        self._terms = terms
        self._seed = seed
        self.begun = 1
        """How many layouts were begun, layout 0 included."""
        self.judged: list[Layout] = []
        """The time may have run out on some of their cases."""

    def cores(self, budget: Budget) -> int:
        """How many layouts are best judged at once."""
        return free_cores(budget) if len(self._prepared.snapshot.pods) > _FEW_PODS else 1

    def add(self, count: int, budget: Budget, meanwhile: Callable[[Budget], None] | None = None) -> bool:
        """Judge up to that many more. Returns whether any was begun.

        `meanwhile` is run in this process, and needs one of two `cores` or more.
        """
        numbers = range(self.begun, min(self.begun + count, MOST_LAYOUTS))
        if not self.has_time(budget):
            numbers = range(0)
        self.begun += len(numbers)
        cores = min(self.cores(budget) - bool(meanwhile), len(numbers))
        tasks: list[Callable[[Budget], list[Layout] | None]] = [meanwhile] if meanwhile else []
        tasks += [partial(self._judge_in_turn, numbers[core::cores]) for core in range(cores)]
        for layouts in side_by_side(budget, tasks):
            self.judged += layouts or []
        return len(numbers) > 0

    def has_time(self, budget: Budget) -> bool:
        """Whether a layout could be encoded, which cannot be interrupted, and its cases examined."""
        return budget.left > 2 * seconds_to_encode(self._prepared.snapshot)

    def _judge_in_turn(self, numbers: range, budget: Budget) -> list[Layout]:
        judged = (self._judge(number, budget) for number in numbers if self.has_time(budget))
        return [layout for layout in judged if layout]

    def _judge(self, number: int, budget: Budget) -> Layout | None:
        budget.report(f"layout {number + 1} of the pending pods")
        plan = random_layout(self._prepared, budget, np.random.default_rng([self._seed, number]))
        if not self.has_time(budget):
            return None
        cluster = RunningCluster.after_plan(self._prepared, plan, self._terms)
        search = LossSearch(cluster, self._seed + number)
        losses = search.examine(list(self._cases.values()), budget, plans=False)
        losses = search.decide(losses, budget, trials=1, plans=False)
        losses = search.with_more_trials(losses, AMPLE_TRIALS // MOST_LAYOUTS, budget.part(_SHARE_FOR_MORE_TRIALS))
        return dict(zip(self._cases, losses, strict=True))


def random_layout(
    prepared: Prepared, budget: Budget, random: np.random.Generator, *, by_priority: bool = True
) -> Bindings:
    """Where the scheduler puts the pending pods if they arrive in a random order, by default within each priority."""
    problem = prepared.problem
    budget.count(seconds_to_encode(prepared.snapshot))
    queue = problem.queue[arrival_order(problem.queue, random)]
    if by_priority:
        queue = queue[np.argsort(-problem.encoding.priority[queue], kind="stable")]
    placer = RandomPlacer(problem.start.copy(), random, budget, samples=True)
    return Scheduler(problem, placer).schedule(runs_of(queue))
