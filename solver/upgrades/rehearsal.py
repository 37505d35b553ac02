"""The waves of an upgrade, played in many trials of the scheduler's ties."""

from __future__ import annotations

import copy
from collections.abc import Sequence

import numpy as np

from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.verdicts import unavailable_message
from podfit.solver.budget import Budget
from podfit.solver.losses.casualties import Owner, owner_of
from podfit.solver.moves.eviction_trials import PASSED, Cordon, Delete, Evict, EvictionTrials, Join
from podfit.solver.upgrades.blockers import Blocker, BlockerKind
from podfit.solver.upgrades.upgraded_cluster import PlannedWave, UpgradedCluster


class UpgradeRehearsal:
    """The trials of one layout after some waves. `after` leaves it as it is."""

    def __init__(self, cluster: UpgradedCluster, trials: int, seed: Sequence[int]) -> None:
        self.cluster = cluster
        self.trials = EvictionTrials(cluster.running, trials, seed, absent=cluster.new, competing=cluster.competing)
        self.waves: tuple[PlannedWave, ...] = ()
        self.evictions: tuple[int, ...] = ()
        """How many each wave makes in the first trial."""
        self.blocker: Blocker | None = None
        """What made the first trial fail that did."""
        self._has_lost_pod: Bools = np.zeros(trials, bool)
        self._joined: Bools = np.zeros(len(cluster.old), bool)
        self._job_losses: dict[tuple[Owner, str], Ints] = {}
        """For each Job that has only so many retries, (trials,) how many of its pods were evicted."""

    @property
    def failed(self) -> int:
        return int(np.count_nonzero(self._has_lost_pod | (self.trials.failed_at != PASSED)))

    def after(self, wave: PlannedWave, budget: Budget) -> UpgradeRehearsal | None:
        """The same trials, a wave further on or as far as the first failure. None if the time ran out."""
        cluster = self.cluster
        gone = list(self.waves[-1].drained) if self.waves else []
        joining = [each for each in (*gone, *wave.surged) if not self._joined[each]]
        drained = cluster.old[list(wave.drained)]
        named = cluster.named_evictions(wave, is_first=not self.waves)
        later = np.union1d(cluster.placed_first_on(wave), np.array(self.trials.landed_on(drained), np.int64))
        later = cluster.in_eviction_order(later)
        steps: list[Cordon | Delete | Evict | Join] = [
            Delete(cluster.old[gone]),
            Join(cluster.new[joining]),
            Cordon(cluster.old[[*wave.drained, *wave.cordoned]]),
            *(Evict(pod, required=bool(cluster.must_return[pod])) for pod in named.tolist()),
            *(Evict(pod, only_from=drained, required=bool(cluster.must_return[pod])) for pod in later.tolist()),
        ]
        trials = self.trials.after(steps, budget, most_failed=0)
        if trials is None:
            return None
        result = copy.copy(self)
        result.trials = trials
        result.waves = (*self.waves, wave)
        result._joined = self._joined.copy()
        result._joined[joining] = True
        result._job_losses = self._job_losses.copy()
        is_drained = np.isin(np.arange(len(cluster.position)), drained)
        leaving = {pod: np.ones(trials.trials, bool) for pod in named.tolist()}
        leaving |= {pod: is_drained[self.trials.nodes_of(pod)] for pod in later.tolist()}
        result.evictions = (*self.evictions, sum(int(each[0]) for each in leaving.values()))
        if trials.failures:
            result.blocker = self._stranded(trials)
        for pod, leaves in leaving.items():
            result._note_eviction(pod, leaves, self.trials)
        return result

    def _stranded(self, later: EvictionTrials) -> Blocker:
        failure = later.failures[0]
        trial = int(np.flatnonzero(later.failed_at == failure.step)[0])
        message = unavailable_message(later.state(trial), int(self.cluster.running.replacement[failure.pod]))
        node = int(self.trials.nodes_of(failure.pod)[trial])
        reason = f"its replacement found no node in a trial: {message.removesuffix('.')}"
        return Blocker(node, failure.pod, BlockerKind.STRANDED, reason, proved=False)

    def _note_eviction(self, number: int, leaves: Bools, before: EvictionTrials) -> None:
        """Fail the trials in which it is one eviction too many for the pod's Job, or loses a pod that was pending."""
        cluster = self.cluster
        pod = cluster.snapshot.pods[number]
        if not cluster.must_return[number]:
            return
        if pod.template.workload is None:
            lost = leaves
            reason = "it has no owner, and got a node that is drained later"
        elif pod.template.retries is not None:
            job = (owner_of(pod), dict(pod.template.labels).get("job-name", ""))
            self._job_losses[job] = self._job_losses.get(job, 0) + leaves.astype(np.int64)
            lost = self._job_losses[job] > pod.template.retries
            reason = "with the pods that move twice, its Job loses more than its backoffLimit has room for"
        else:
            return
        if (lost & leaves).any():
            self._has_lost_pod = self._has_lost_pod | lost
            node = int(before.nodes_of(number)[(lost & leaves).argmax()])
            self.blocker = self.blocker or Blocker(node, number, BlockerKind.NOT_REPLACED, reason, proved=False)

    def through(self, waves: Sequence[PlannedWave], budget: Budget) -> UpgradeRehearsal | None:
        """As `after`, for several waves."""
        rehearsal: UpgradeRehearsal | None = self
        for wave in waves:
            if rehearsal is None or rehearsal.failed:
                break
            rehearsal = rehearsal.after(wave, budget)
        return rehearsal
