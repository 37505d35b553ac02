"""Trials of a release on one simulated cluster, of which only what a trial has touched is put back for the next."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np
from msgspec import structs

from podfit.controllers.replicas import WorkloadKey
from podfit.encoding.caveats import Caveat
from podfit.encoding.model import Node, Snapshot
from podfit.events.pods import PodRun
from podfit.releases.groups import by_workload, key_of
from podfit.releases.progress import Obstacle, WorkloadProgress, progress_of
from podfit.releases.release import HookPhase, Release, WorkloadChange, pods_to_expect, read_release
from podfit.scenarios.applying import AppliedObjects, NewPod
from podfit.scenarios.cluster import Cluster
from podfit.scenarios.inventory import Inventory
from podfit.simulation.chance import Chance
from podfit.simulation.control_plane import ControlPlane
from podfit.simulation.nodes import remove_node, set_node
from podfit.simulation.settings import Settings
from podfit.solver.budget import Budget

T = TypeVar("T")
_SECONDS_PER_ATTEMPT = 7e-4
_SECONDS_PER_INSTANT = 1e-4
_SECONDS_PER_TRIAL = 1e-3
_MOST_PLACED_ANEW = 100
"""If a mostly running cluster has more pending pods than this, they go to the same nodes in every trial."""
_PAUSE = 600
"""Seconds between the cluster's settling and the release, so that no pod is still in backoff."""


@dataclass(frozen=True)
class RolloutTrial:
    progress: Mapping[WorkloadKey, WorkloadProgress]
    preempted: tuple[tuple[NewPod, str, bool], ...]
    """Each pod of another workload that was evicted, its node, and whether that workload has all its pods again."""
    waited_for: tuple[WorkloadKey, ...]
    """The Jobs without whose end it would not have finished."""

    @property
    def finishes(self) -> bool:
        return all(each.obstacle is None for each in self.progress.values())


class _OutOfTime(Exception):
    """A trial is given up."""


class RolloutTrials:
    """The draws of a trial depend on the seed and on its number."""

    def __init__(self, cluster: Cluster, seed: int) -> None:
        self._seed = seed
        self._chance = Chance(np.random.default_rng(seed))
        self._plane = ControlPlane(cluster, Settings(seed=seed, follows_disks=False), [], {}, self._chance)
        self.cluster = self._plane.cluster
        """As the last trial left it."""
        initial = self._plane.initial_objects
        self.nodes = initial.nodes
        self._before = by_workload(initial)
        self._start = dict(self._before)
        """Each workload as a trial finds it."""
        self._keys = {new.pod.name: key for key, group in self._before.items() for new in group.pods}
        self._quotas = self._plane.runner.store.quotas()
        self._provisioned = self.cluster.occupancy.encoder.provisioned_claims()
        self._has_other_quotas = False
        self._extra_nodes: Sequence[Node] = ()
        self._touched = dict.fromkeys(key_of(pod.source) for pod in self.cluster.runs if not _was_running(pod))
        pending = sum(pod.waiting for pod in self.cluster.runs)
        is_large = _MOST_PLACED_ANEW < pending < len(self.cluster.runs) - pending
        self._settles_once = is_large or bool(self.cluster.holding) or bool(self._plane.runner.drains.remaining)
        self._note_touched(("Terminating", "Deleted"))
        self._budget = Budget(math.inf)
        """That of the trial that is running."""
        self._plane.scheduler.before_attempt = partial(self._count, _SECONDS_PER_ATTEMPT)
        self._expected: Release | None = None
        self._has_background = False
        self._scheduled: dict[int, NewPod] = {}
        """A pod of each template that has come before the scheduler."""
        self._has_preempted = False

    def read(self, release: Inventory) -> Release:
        from_snapshot = self._plane.initial.inventory.is_whole
        return read_release(release, self._plane.runner.store, self._before, from_snapshot=from_snapshot)

    def run(
        self, release: Release, number: int, budget: Budget, extra_nodes: Sequence[Node] = ()
    ) -> RolloutTrial | None:
        """None if the time ran out. The `extra_nodes` join just before the release is applied."""
        if not budget.left:
            return None
        self._chance.reset(np.random.default_rng([self._seed, number]))
        self._budget = budget
        budget.count(_SECONDS_PER_TRIAL)
        try:
            self._expect(release, extra_nodes)
            if not self._settles_once:
                self._put_back()
            self._settle()
            if self._settles_once:
                self._keep_as_start()
            self._plane.run_until(self.cluster.now + _PAUSE)
            self._extra_nodes = extra_nodes
            for node in extra_nodes:
                set_node(self.cluster, node)
            self._settle()
            self._chance.reset(np.random.default_rng([self._seed, number, 1]))
            return self._roll_out(release)
        except _OutOfTime:
            return None

    def caveats(self, release: Release) -> list[Caveat]:
        """Those that bear on the trials so far. Of other workloads' pods, only hidden demand can hurt the release."""
        own = [new for change in release.changes for new in change.new_pods()]
        keys = {change.key for change in release.changes}
        others = [new for new in self._scheduled.values() if key_of(new) not in keys]
        existing = [new for key, group in self._before.items() if key not in keys for new in group.pods]
        found = [*self._plane.runner.caveats, *release.caveats]
        if own:
            found += release.store.caveats_of([*existing, *own], own)
        if own and others:
            found += (each for each in release.store.caveats_of(existing, others) if each.hides == "demand")
        return Snapshot(caveats=tuple(found)).caveats_for(
            (), evicts=False, preempts=self._has_preempted, judges_workloads=False
        )

    def _expect(self, release: Release, extra_nodes: Sequence[Node]) -> None:
        """Has the pods and nodes of a release encoded together, and not one by one as they come."""
        if release is self._expected:
            return
        self._expected = release
        occupancy = self.cluster.occupancy
        for node in extra_nodes:
            occupancy.versions.add(node)
        for change in release.changes:
            occupancy.encoder.expect_always(change.new_pods())
        rolling = (key for key, group in self._before.items() if any(each.is_under_way for each in group.workloads))
        for key in (*(change.key for change in release.changes), *rolling):
            if key in self._before:
                occupancy.encoder.expect_always(pods_to_expect(self._before[key]))

    def _note_touched(self, events: Iterable[str] = ("Terminating", "Deleted", "Preempted", "Scheduled")) -> None:
        """Notes the workloads that are no longer as at the start, and clears the record."""
        cluster = self.cluster
        for pod in cluster.runs:
            if pod.name not in self._keys or not _was_running(pod):
                self._touched[key_of(pod.source)] = None
        for _, event, name, *_ in cluster.history.log:
            if event in events and name in self._keys:
                self._touched[self._keys[name]] = None
        self._clear_record()

    def _clear_record(self) -> None:
        self.cluster.runs.clear()
        self.cluster.history.log.clear()
        self.cluster.history.conditions.clear()

    def _put_back(self) -> None:
        """Deletes the workloads that are no longer as at the start, and applies them again in a random order."""
        cluster = self.cluster
        self._note_touched()
        encoder = cluster.occupancy.encoder
        encoder.unbind_claims(encoder.provisioned_claims() - self._provisioned)
        for node in self._extra_nodes:
            remove_node(cluster, node.name)
        self._extra_nodes = ()
        touched = [key for key in self._shuffled(list(self._start)) if key in self._touched]
        touched += (key for key in self._touched if key not in self._start)
        self._remove(touched)
        self._touched = {}
        cluster.used_names.intersection_update(cluster.pods)
        if self._has_other_quotas:
            cluster.set_quotas(deepcopy(self._quotas))
            self._has_other_quotas = False
        self._clear_record()
        groups = [self._start[key] for key in touched if key in self._start]
        pods = [new for group in groups for new in group.pods]
        objects = AppliedObjects(
            pods=sorted(pods, key=lambda new: not new.pod.node),
            workloads=[each for group in groups for each in group.workloads],
            daemon_sets=[each for group in groups for each in group.daemon_sets],
            gangs={name: gang for group in groups for name, gang in group.gangs.items()},
        )
        self._plane.runner.enact(objects, existing=True)
        self._touched = dict.fromkeys(key_of(pod.source) for pod in cluster.runs if not _was_running(pod))
        self._clear_record()

    def _remove(self, keys: Sequence[WorkloadKey]) -> None:
        """With all their pods, and what their gangs remember."""
        cluster = self.cluster
        doomed = set(keys)
        pods = [pod for key in keys for pod in self._pods_of(key)]
        for key in keys:
            cluster.controllers.remove(key)
        for pod in pods:
            if cluster.pods.get(pod.name) is pod:
                cluster.delete(pod, "deleted")
        for name in dict.fromkeys(pod.template.gang for pod in pods if pod.template.gang):
            cluster.gangs.delete(name)
        refused = cluster.admission.refused
        cluster.admission.refused = {name: each for name, each in refused.items() if key_of(each.new) not in doomed}

    def _pods_of(self, key: WorkloadKey) -> list[PodRun]:
        """All that exist, also those that no controller counts."""
        cluster = self.cluster
        names = [new.pod.name for new in self._start[key].pods] if key in self._start else [key.name]
        named = (pod for name in names if (pod := cluster.pods.get(name)) and key_of(pod.source) == key)
        ended = (pod for each in cluster.controllers.replicated.parts.get(key, {}).values() for pod in each.ended)
        return list(dict.fromkeys([*named, *cluster.controllers.pods_of(key), *ended]))

    def _keep_as_start(self) -> None:
        """Later trials begin with the pods where they are now."""
        self._settles_once = False
        self._provisioned = self.cluster.occupancy.encoder.provisioned_claims()
        self._note_scheduled()
        self._note_touched()
        for key in self._touched:
            pods = [
                pod.source._replace(
                    pod=structs.replace(pod.source.pod, node=pod.node, phase=pod.phase, terminating=pod.terminating),
                    revision=pod.revision,
                    created=False,
                )
                for pod in self._pods_of(key)
            ]
            self._start[key] = replace(self._start.get(key, AppliedObjects()), pods=pods)
            self._keys.update((new.pod.name, key) for new in pods)
        self._touched = {}

    def _roll_out(self, release: Release) -> RolloutTrial:
        cluster = self.cluster
        self._note_scheduled()
        self._note_touched()
        since = cluster.now
        changes = self._shuffled([each for each in release.changes if not each.objection])
        self._touched.update((change.key, None) for change in changes)
        self._remove([change.key for change in changes if change.kind == "new" or change.key.kind == "CronJob"])
        pods = {change.key: self._pods_of(change.key) for change in release.changes}
        self._apply_background(release.background)
        progress: dict[WorkloadKey, WorkloadProgress] = {}

        def judge(judged: Iterable[WorkloadChange]) -> bool:
            """Whether all of those have finished."""
            created = defaultdict(list)
            for pod in cluster.runs:
                created[key_of(pod.source)].append(pod)
            found = {
                each.key: progress_of(cluster, each.key, pods[each.key] + created[each.key], since) for each in judged
            }
            progress.update(found)
            return all(each.obstacle is None for each in found.values())

        waited_for: list[WorkloadKey] = []
        for phase in HookPhase:
            in_phase = [change for change in changes if change.phase == phase]
            if not in_phase:
                continue
            self._apply(in_phase)
            is_stuck = not judge(in_phase)
            stuck = dict(progress)
            while jobs := [each for each in in_phase if each.runs_to_completion and not progress[each.key].obstacle]:
                in_phase = [each for each in in_phase if each not in jobs]
                self._remove([each.key for each in jobs])
                self._settle()
                if is_stuck:
                    waited_for += (each.key for each in jobs if not _is_brief(each))
                    is_stuck = not judge(in_phase)
            if is_stuck:
                progress.update((key, each) for key, each in stuck.items() if progress[key].obstacle)
        for change in release.changes:
            if change.objection:
                unchanged = progress_of(cluster, change.key, pods[change.key], since)
                obstacle = Obstacle(f"The API server refuses the object: {change.objection}.")
                progress[change.key] = replace(unchanged, obstacle=obstacle)
        self._note_scheduled()
        in_order = {change.key: progress[change.key] for change in release.changes}
        return RolloutTrial(in_order, self._preempted(progress.keys(), since), tuple(waited_for))

    def _apply_background(self, background: AppliedObjects) -> None:
        """Quotas are applied in every trial. The rest stays from the first, as it does not bear on running pods."""
        if not self._has_background:
            self._has_background = True
            self._plane.runner.enact(replace(background, quotas=None))
        if background.quotas:
            self._has_other_quotas = True
            self.cluster.set_quotas(deepcopy(background.quotas))

    def _apply(self, changes: Sequence[WorkloadChange]) -> None:
        """In half of the trials the scheduler keeps up with the objects as they are applied."""
        keeps_up = self._chance.random.random() < 0.5
        for change in changes:
            self._plane.runner.enact(change.objects)
            self.cluster.settle()
            if keeps_up:
                self._plane.run_until(self.cluster.now)
        self._settle()

    def _settle(self) -> None:
        """Runs until nothing more can happen."""
        time = self.cluster.now
        while time < math.inf:
            self._count(_SECONDS_PER_INSTANT)
            self._plane.run_until(time)
            time = self._plane.next_time()

    def _count(self, seconds: float) -> None:
        self._budget.count(seconds)
        if not self._budget.left:
            raise _OutOfTime

    def _note_scheduled(self) -> None:
        self._scheduled.update((id(pod.template), pod.source) for pod in self.cluster.runs if pod.attempts)

    def _preempted(self, released: Iterable[WorkloadKey], since: float) -> tuple[tuple[NewPod, str, bool], ...]:
        cluster = self.cluster
        own = set(released)
        self._has_preempted |= bool(cluster.preempted) or any(pod.usable_nodes is not None for pod in cluster.runs)
        victims = [pod for pod in cluster.preempted if (pod.ended_at or 0) >= since and key_of(pod.source) not in own]
        cluster.preempted.clear()
        lost = Counter(key_of(pod.source) for pod in victims)
        lost.subtract(key_of(pod.source) for pod in cluster.runs if pod.node)
        return tuple((pod.source, pod.node, lost[key_of(pod.source)] <= 0) for pod in victims)

    def _shuffled(self, items: Sequence[T]) -> list[T]:
        return [items[at] for at in self._chance.random.permutation(len(items)).tolist()]


def _was_running(pod: PodRun) -> bool:
    """Whether it came with a node, or finished, so that nothing about it is left to chance."""
    given = pod.source.pod
    return not pod.source.created and not given.terminating and given.phase != "Pending"


def _is_brief(job: WorkloadChange) -> bool:
    """Whether the user has said for how long its pods run."""
    return all(new.pod.template.duration is not None for new in job.new_pods())
