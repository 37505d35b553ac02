"""Set the trials of a release up, if the time limit allows it. That cannot be stopped halfway, so it is estimated."""

from __future__ import annotations

from typing import NamedTuple

from podfit.encoding.caveats import Caveat
from podfit.encoding.owners import owner_of
from podfit.releases.release import Release
from podfit.releases.trials import RolloutTrials
from podfit.scenarios.cluster import Cluster
from podfit.scenarios.inventory import Inventory
from podfit.scenarios.steady_workloads import SteadyWorkloads, steady_workloads
from podfit.solver.budget import Budget
from podfit.solver.evidence import TRIALS_FOR_A_YES

_GRACE_SECONDS = 0.5
"""A small cluster is set up under any limit, since that shows what the release changes and what is refused."""
_SECONDS_A_POD = 5e-5
_SECONDS_AN_ASSEMBLED_POD = 2e-4
_SECONDS_TO_COMPARE_AN_ENTRY = 3e-4
_SECONDS_A_RELEASED_ENTRY = 1e-3
_SECONDS_TO_ROLL_A_POD = 2e-3


class ReadyTrials(NamedTuple):
    trials: RolloutTrials
    release: Release
    fixed_caveats: list[Caveat]


class RolloutSetUp:
    """`given` is the release."""

    def __init__(self, cluster: Cluster, given: Inventory) -> None:
        self._cluster = cluster
        self._given = given
        self._steady: SteadyWorkloads | None = None

    def run(self, budget: Budget, seed: int) -> ReadyTrials | None:
        """None if there is too little time."""
        budget.report("setting the cluster up")
        if self._seconds() > budget.left + _GRACE_SECONDS:
            return None
        self._steady = steady_workloads(self._cluster, self._given)
        if self._seconds() > budget.left + _GRACE_SECONDS:
            return None
        budget.count(max(self._seconds() - _GRACE_SECONDS, 0))
        trials = RolloutTrials(self._cluster, seed, self._steady)
        release = trials.read(self._given)
        return ReadyTrials(trials, release, trials.fixed_caveats(release))

    def seconds_for_a_verdict(self, cores: int) -> float:
        """About how long the set-up and the trials of a yes take."""
        unchanged = self._steady.unchanged if self._steady else ()
        released = {(each.kind, each.key) for each in self._given.manifests() if each.identity not in unchanged}
        pods = self._cluster.snapshot.pods
        rolling = sum(owner_of(pod) in released for pod in pods)
        pending = sum(not pod.node for pod in pods)
        return self._seconds() + _SECONDS_TO_ROLL_A_POD * (pending + TRIALS_FOR_A_YES * rolling / cores)

    def _seconds(self) -> float:
        """Until the steady workloads are known, it is as if all were."""
        pods = len(self._cluster.snapshot.pods)
        seconds = _SECONDS_A_POD * pods
        seconds += _SECONDS_TO_COMPARE_AN_ENTRY * len(self._given.entries)
        if steady := self._steady:
            seconds += _SECONDS_AN_ASSEMBLED_POD * max(pods - sum(map(len, steady.pods.values())), 0)
            seconds += _SECONDS_A_RELEASED_ENTRY * (len(self._given.entries) - len(steady.unchanged))
        return seconds
