"""What the trials of a release add up to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from podfit.controllers.replicas import WorkloadKey
from podfit.encoding.caveats import Caveat
from podfit.encoding.model import Snapshot
from podfit.releases.release import Release
from podfit.releases.trial_results import BystanderFindings, RolloutTrial
from podfit.releases.trials import RolloutTrials
from podfit.solver.budget import Budget
from podfit.solver.evidence import AMPLE_TRIALS, LEAST_TRIALS, TRIALS_FOR_A_YES
from podfit.solver.parallel import free_cores, side_by_side

_SECONDS_WORTH_A_FORK = 0.1
"""If the first trial takes so long, the others run on all cores."""
_ENOUGH_FAILURES = 20
"""No more trials are made of a release that has failed so many and passed another."""


@dataclass(frozen=True)
class RolloutOutcome:
    trials: Sequence[RolloutTrial]
    numbers: Sequence[int] = ()
    """Of those trials."""
    findings: Sequence[BystanderFindings] = ()

    @property
    def is_proved(self) -> bool:
        return any(each.is_conclusive for each in self.trials)

    @property
    def has_too_few_trials(self) -> bool:
        """Whether they are too few for a no as well as for a yes."""
        return len(self.trials) < LEAST_TRIALS and not self.is_proved

    @property
    def passes(self) -> int:
        """How many trials a yes rests on; 0 if there is a proof, or no yes."""
        return 0 if self.is_proved or self.failed or self.has_too_few_trials else len(self.trials)

    def caveats(self, fixed: Sequence[Caveat]) -> list[Caveat]:
        """Those of the `fixed` ones, and of other workloads' pods, that bear on these trials."""
        found = [*fixed, *(each for findings in self.findings for each in findings.caveats)]
        preempts = any(each.has_preempted for each in self.findings)
        return Snapshot(caveats=tuple(found)).caveats_for(
            (), removes_pods=True, preempts=preempts, judges_workloads=False, scores=True, releases=True
        )

    @property
    def failed(self) -> list[RolloutTrial]:
        return [each for each in self.trials if not each.finishes]

    @property
    def sample(self) -> RolloutTrial | None:
        """The first trial that failed, or else the first that waited for a Job or preempted, or else the first."""
        return max(
            self.trials, key=lambda each: (not each.finishes, bool(each.waited_for), bool(each.preempted)), default=None
        )

    @property
    def finishes(self) -> bool | None:
        """None if there were too few trials, if they differ, or if it depends on how long a Job runs."""
        finishes = self._verdict(len(self.failed))
        return None if finishes and any(each.waited_for for each in self.trials) else finishes

    def failures_of(self, key: WorkloadKey) -> list[RolloutTrial]:
        return [each for each in self.trials if each.progress[key].obstacle]

    def verdict_on(self, key: WorkloadKey) -> bool | None:
        """As `finishes`, for one workload."""
        finishes = self._verdict(len(self.failures_of(key)))
        return None if finishes and any(each.progress[key].waited_for for each in self.trials) else finishes

    def _verdict(self, failures: int) -> bool | None:
        if self.has_too_few_trials or 0 < failures < len(self.trials):
            return None
        return not failures


class _ShareOfTrials(NamedTuple):
    """The trials that one process has made, by their numbers."""

    trials: dict[int, RolloutTrial]
    findings: BystanderFindings


def judge(trials: RolloutTrials, release: Release, budget: Budget) -> RolloutOutcome:
    """The first few trials may take all the time. The others leave some for finding a fix.

    The first trial also encodes and settles the cluster, so the other cores begin only after it.
    """
    budget.report("trial 1")
    started = budget.used
    first = trials.run_first(release, budget)
    if first is None:
        return RolloutOutcome(())
    if first.is_conclusive:
        return RolloutOutcome([first], [0], [trials.bystander_findings(release)])
    cores = free_cores(budget) if budget.used - started >= _SECONDS_WORTH_A_FORK else 1
    tasks = [
        partial(_more_trials, trials, release, first, range(1 + core, AMPLE_TRIALS, cores)) for core in range(cores)
    ]
    shares = [each for each in side_by_side(budget, tasks) if each]
    done = {0: first} | {number: trial for each in shares for number, trial in each.trials.items()}
    numbers = sorted(done)
    return RolloutOutcome([done[each] for each in numbers], numbers, [each.findings for each in shares])


def _more_trials(
    trials: RolloutTrials, release: Release, first: RolloutTrial, numbers: range, budget: Budget
) -> _ShareOfTrials:
    """The trials with those numbers, until there are enough.

    Other processes have the numbers in between. It cannot ask them, so it counts each of its own trials and failures
    once for every process.
    """
    done = {}
    failures = int(not first.finishes)
    if_passing = budget.part(0.6)
    if_failing = budget.part(0.3)
    for position, number in enumerate(numbers):
        made = 1 + position * numbers.step
        is_up_to_chance = 0 < failures < made
        if is_up_to_chance and failures >= _ENOUGH_FAILURES:
            break
        within = if_failing if failures else if_passing
        budget.report(f"trial {made + 1}")
        is_few = made < (LEAST_TRIALS if failures else TRIALS_FOR_A_YES)
        trial = trials.run(release, number, budget if is_few else within)
        if trial is None:
            break
        done[number] = trial.without_pods()
        if not trial.finishes:
            failures += numbers.step
    return _ShareOfTrials(done, trials.bystander_findings(release))
