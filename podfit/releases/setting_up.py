"""Set the trials of a release up, if the time limit allows it. Its steps cannot be stopped, so each is estimated."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from podfit.encoding.caveats import Caveat
from podfit.encoding.owners import owner_of
from podfit.releases.no_node import proved_to_stick, workloads_without_node
from podfit.releases.outcome import RolloutOutcome
from podfit.releases.release import Release
from podfit.releases.trials import RolloutTrials
from podfit.scenarios.cluster import Cluster
from podfit.scenarios.inventory import Identity, Inventory
from podfit.scenarios.over_time.steady_workloads import SteadyWorkloads, steady_workloads
from podfit.scenarios.workloads.autoscalers import scaled_workload
from podfit.scenarios.workloads.ownership import is_workload
from podfit.solver.budget import Budget
from podfit.solver.evidence import LEAST_TRIALS, TRIALS_FOR_A_YES
from podfit.solver.parallel import free_cores

_GRACE_SECONDS = 0.5
"""A set-up of up to so many seconds runs under any limit, since it shows what changes and what is refused."""
_LEAST_SECONDS_TIMED = 0.2
"""Less work than this says little about the machine's speed."""
_SECONDS_TO_COMPARE_A_POD = 7e-6
_SECONDS_TO_COMPARE_AN_ENTRY = 3e-4
_SECONDS_TO_ADD_A_POD = 3e-5
_SECONDS_TO_ASSEMBLE_A_POD = 1e-4
_SECONDS_TO_READ_BESIDE_A_POD = 2e-5
_SECONDS_TO_READ_A_WORKLOAD = 2.5e-3
_SECONDS_TO_ROLL_A_POD = 2e-3


class ReadyTrials(NamedTuple):
    trials: RolloutTrials
    release: Release
    fixed_caveats: list[Caveat]


class StuckPart(NamedTuple):
    release: Release
    """Cut down to the one workload that is proved to stick."""
    outcome: RolloutOutcome
    caveats: list[Caveat]


class SetUpSeconds(NamedTuple):
    """What each step is expected to take."""

    comparing: float
    """To find the steady workloads."""
    building: float
    """The simulated cluster."""
    reading: float
    """The release and its caveats."""


class RolloutSetUp:
    """Builds the simulated cluster and reads the `given` release, with a look at the clock between the steps."""

    def __init__(self, cluster: Cluster, given: Inventory) -> None:
        self._cluster = cluster
        self._given = given
        self._steady: SteadyWorkloads | None = None
        self._slowness = 1.0
        """How many times as long as expected the last step took."""

    def run(self, budget: Budget, seed: int, *, with_waiting: bool = True) -> ReadyTrials | None:
        """None if there is too little time. Unless `with_waiting`, steady workloads lose their pending pods."""
        budget.report("setting the cluster up")
        if not self._has_time(sum(self._seconds()), budget):
            return None
        started = budget.used
        steady = self._steady = steady_workloads(self._cluster, self._given)
        seconds = self._seconds()
        self._note_step(seconds.comparing, started, budget)
        if not self._has_time(seconds.building + seconds.reading, budget):
            return None
        if not with_waiting:
            bound = {key: [new for new in pods if new.pod.node] for key, pods in steady.pods.items()}
            steady = replace(steady, pods=bound)
        started = budget.used
        trials = RolloutTrials(self._cluster, seed, steady)
        self._note_step(seconds.building, started, budget)
        if not self._has_time(seconds.reading, budget):
            return None
        budget.count(max(sum(seconds) - _GRACE_SECONDS, 0))
        release = trials.read(self._given)
        return ReadyTrials(trials, release, trials.fixed_caveats(release))

    def stuck_part(self, ready: ReadyTrials | None, budget: Budget, seed: int) -> StuckPart | None:
        """For a release that has no time for enough trials, a workload that is proved to stick. `ready` is `run`'s."""
        if ready is None:
            ready = self._run_for_those_without_node(budget, seed)
        elif not self._is_too_large(ready.release, budget):
            return None
        if ready is None or (found := proved_to_stick(ready.trials, ready.release, budget)) is None:
            return None
        release, outcome = found
        unchanged = max(release.unchanged, len(self._unchanged()))
        caveats = [each for each in outcome.caveats(ready.fixed_caveats) if each.occasion != "scoring"]
        return StuckPart(replace(release, unchanged=unchanged), outcome, caveats)

    def seconds_for_a_verdict(self, cores: int) -> float:
        """About how long the set-up and the trials of a yes take."""
        return self._slowness * (sum(self._seconds()) + self._seconds_for_trials(TRIALS_FOR_A_YES, cores))

    def _is_too_large(self, release: Release, budget: Budget) -> bool:
        """Whether it has several workloads, no refusal that decides it, and no time for enough trials."""
        if len(release.changes) < 2 or any(each.objection for each in release.changes):
            return False
        return self._slowness * self._seconds_for_trials(LEAST_TRIALS, free_cores(budget)) > budget.left

    def _run_for_those_without_node(self, budget: Budget, seed: int) -> ReadyTrials | None:
        """Sets up the release without its workloads and their autoscalers, but for those that no node may take."""
        part = self._given.copy()
        for each in self._given.manifests():
            if is_workload(each) or scaled_workload(each):
                del part.entries[each.identity]
        set_up = RolloutSetUp(self._cluster, part)
        spare = budget.left - self._slowness * sum(set_up._seconds())
        if spare <= 0:
            return None
        budget.report("looking for pods that no node takes")
        unchanged = self._unchanged()
        changed = [each for each in self._given.manifests() if each.identity not in unchanged]
        found = {
            each.identity[1:] for each in workloads_without_node(self._cluster, changed, budget.part(most=spare / 2))
        }
        for each in self._given.manifests():
            target = scaled_workload(each)
            if ((target[0], each.namespace, target[1]) if target else each.identity[1:]) in found:
                part.entries[each.identity] = each
        return set_up.run(budget, seed, with_waiting=False) if found else None

    def _unchanged(self) -> Collection[Identity]:
        return self._steady.unchanged if self._steady else ()

    def _seconds_for_trials(self, trials: int, cores: int) -> float:
        """About how long so many take, once they are set up."""
        unchanged = self._unchanged()
        released = {(each.kind, each.key) for each in self._given.manifests() if each.identity not in unchanged}
        pods = self._cluster.snapshot.pods
        rolling = sum(owner_of(pod) in released for pod in pods)
        pending = sum(not pod.node for pod in pods)
        return _SECONDS_TO_ROLL_A_POD * (pending + trials * rolling / cores)

    def _has_time(self, seconds: float, budget: Budget) -> bool:
        return seconds <= _GRACE_SECONDS or self._slowness * seconds <= budget.left

    def _note_step(self, expected: float, started: float, budget: Budget) -> None:
        if expected >= _LEAST_SECONDS_TIMED and not budget.deterministic:
            self._slowness = (budget.used - started) / expected

    def _seconds(self) -> SetUpSeconds:
        """Until the steady workloads are known, it is as if all were."""
        pods = len(self._cluster.snapshot.pods)
        entries = len(self._given.entries)
        assembled = 0
        changed = 0
        if steady := self._steady:
            assembled = max(pods - sum(map(len, steady.pods.values())), 0)
            changed = sum(map(is_workload, self._given.manifests())) - len(steady.unchanged)
        return SetUpSeconds(
            comparing=_SECONDS_TO_COMPARE_A_POD * pods + _SECONDS_TO_COMPARE_AN_ENTRY * entries,
            building=_SECONDS_TO_ADD_A_POD * pods + _SECONDS_TO_ASSEMBLE_A_POD * assembled,
            reading=_SECONDS_TO_READ_BESIDE_A_POD * pods + _SECONDS_TO_READ_A_WORKLOAD * changed,
        )
