"""Trials of a release, all on one simulated cluster."""

from __future__ import annotations

import dataclasses
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from podfit.controllers.replicas import WorkloadKey
from podfit.encoding.caveats import Caveat, caveat
from podfit.encoding.model import Node, workload_name
from podfit.releases.bystanders import Bystanders
from podfit.releases.checkpoint import Checkpoint
from podfit.releases.comparing import read_release
from podfit.releases.groups import key_of
from podfit.releases.progress import Obstacle, ProgressWatch, WorkloadProgress
from podfit.releases.proofs import has_room_in_any_order, is_decided_node_by_node
from podfit.releases.queues import queue_caveats
from podfit.releases.release import HookPhase, Release, WorkloadChange, pods_to_expect
from podfit.releases.trial_results import BystanderFindings, PreemptedPod, RolloutTrial
from podfit.releases.wide_updates import widened
from podfit.scenarios.cluster import Cluster
from podfit.scenarios.inventory import Inventory
from podfit.scenarios.over_time.applying import AppliedObjects, NewPod
from podfit.scenarios.over_time.steady_workloads import SteadyWorkloads
from podfit.scenarios.reading import collector_paused
from podfit.scenarios.workloads.expansion import digest
from podfit.simulation.chance import Chance
from podfit.simulation.control_plane import ControlPlane
from podfit.simulation.settings import Settings
from podfit.solver.budget import Budget

_SECONDS_PER_ATTEMPT = 7e-4
_SECONDS_PER_INSTANT = 1e-4
_SECONDS_PER_TRIAL = 1e-3
"""These three are the work that a budget counts for an attempt to schedule, an instant and a trial."""
_MOST_PLACED_ANEW = 100
"""If a mostly running cluster has more pending pods than this, they go to the same nodes in every trial."""
_PAUSE = 600
"""Seconds between the cluster's settling and the release, so that no pod is still in backoff."""


class _OutOfTime(Exception):
    """A trial is given up."""


class RolloutTrials:
    """Rolls releases out on one simulated cluster, which is put back before each trial.

    The random choices of a trial depend only on the seed and on its number.
    """

    def __init__(self, cluster: Cluster, seed: int, steady: SteadyWorkloads | None = None) -> None:
        """No release may change the `steady` workloads."""
        self._unchanged = steady.unchanged if steady else ()
        self._seed = seed
        self._chance = Chance(np.random.default_rng(seed))
        with collector_paused():
            self._plane = ControlPlane(cluster, Settings(seed=seed), [], {}, self._chance, steady)
            self._bystanders = Bystanders(self._plane.cluster, steady)
            self._bystanders.add(self._bystanders.workloads.values())
            self._plane.cluster.settle()
        self.cluster = self._plane.cluster
        """As the last trial left it."""
        self.nodes = self._plane.initial_objects.nodes
        pending = sum(pod.waiting for pod in self.cluster.runs)
        is_large = _MOST_PLACED_ANEW < pending < len(self.cluster.pods) - pending
        self._settles_once = is_large or bool(self.cluster.holding) or bool(self._plane.runner.drains.remaining)
        """Whether the cluster's own pending pods have yet to get the nodes that they keep in every trial."""
        self._checkpoint = Checkpoint(self._plane, self._bystanders)
        self._before = dict(self._checkpoint.workloads)
        self._budget = Budget(math.inf)
        """That of the trial that is running."""
        self._plane.scheduler.before_attempt = partial(self._count, _SECONDS_PER_ATTEMPT)
        self._expected: Release | None = None
        """The release whose pods are in the encoding."""
        self._sticks_when_wide: Release | None = None
        """The release that stuck when it was `widened`, and is now rolled by its own strategy."""
        self._is_stuck_on_a_node = False
        """Whether that release is proved to stick."""
        self._has_background = False
        self._scheduled: dict[int, NewPod] = {}
        """A pod of each template that has come before the scheduler."""
        self._has_preempted = False
        self._has_run = False
        self._find_caveats: Callable[[Iterable[NewPod]], list[Caveat]] = lambda _: []
        """Of scheduled pods, once `fixed_caveats` has seen a release that brings any."""

    def read(self, release: Inventory) -> Release:
        return read_release(
            release, self._plane.runner.store, self._before, self._plane.initial.inventory, self._unchanged
        )

    def restart_of(self, key: WorkloadKey) -> Release | None:
        """The release that `kubectl rollout restart` makes of a workload; None if its update is not modelled."""
        before = self._before.get(key)
        if before is None or not before.workloads or not before.workloads[0].strategy:
            return None
        (workload,) = before.workloads
        restarted = replace(workload, revision=digest(workload.revision, "restarted"))
        change = WorkloadChange(key, "updated", replace(before, workloads=[restarted], pods=[]))
        return Release((change,), AppliedObjects(), 0, (), self._plane.runner.store)

    def run(
        self, release: Release, number: int, budget: Budget, changed_nodes: Sequence[Node] = ()
    ) -> RolloutTrial | None:
        """None if the time ran out. The `changed_nodes` join, or replace their namesakes, just before the release."""
        if not release.changes:
            return RolloutTrial({}, ())
        if not budget.left:
            return None
        self._chance.reset(np.random.default_rng([self._seed, number]))
        self._has_run = True
        self._budget = budget
        budget.count(_SECONDS_PER_TRIAL)
        try:
            self._expect(release, changed_nodes)
            self._prepare(changed_nodes)
            self._chance.reset(np.random.default_rng([self._seed, number, 1]))
            if release is not self._sticks_when_wide and (wide := widened(release, self.cluster)):
                trial = self._roll_out(wide)
                is_conclusive = self._is_decided_node_by_node(release, wide)
                if trial.finishes:
                    return replace(trial, is_conclusive=is_conclusive)
                # Only its own strategy shows how far it gets.
                self._sticks_when_wide = release
                self._is_stuck_on_a_node = is_conclusive
                return self.run(release, number, budget, changed_nodes)
            trial = self._roll_out(release)
            is_conclusive = release is self._sticks_when_wide and self._is_stuck_on_a_node and not trial.finishes
            return replace(trial, is_conclusive=is_conclusive and len(release.changes) == 1)
        except _OutOfTime:
            return None

    def encode(self, release: Release) -> None:
        """Brings in all of a release but its workloads and quotas, and gives its pods their signatures."""
        self._expect(release, ())
        self._apply_background(replace(release.background, quotas=None))
        self._plane.scheduler.placing.sync()

    def run_first(self, release: Release, budget: Budget) -> RolloutTrial | None:
        """As `run`, on the cluster that has not run yet, where ample room can be proved."""
        if not release.changes or not budget.left:
            return self.run(release, 0, budget)
        self.encode(release)
        is_rolling = any(each.is_under_way for group in self._before.values() for each in group.workloads)
        is_at_rest = not (is_rolling or self._has_run or self._plane.runner.drains.remaining)
        has_room = is_at_rest and has_room_in_any_order(release, self.cluster)
        trial = self.run(release, 0, budget)
        return replace(trial, is_conclusive=True) if trial and trial.finishes and has_room else trial

    def _is_decided_node_by_node(self, release: Release, wide: Release) -> bool:
        if any(own is widest for own, widest in zip(release.changes, wide.changes, strict=True)):
            return False
        return is_decided_node_by_node(
            release, [new.pod.template for new in self._others_scheduled(release)], self.cluster
        )

    def _others_scheduled(self, release: Release) -> list[NewPod]:
        keys = {change.key for change in release.changes}
        return [new for new in self._scheduled.values() if key_of(new) not in keys]

    def fixed_caveats(self, release: Release) -> list[Caveat]:
        """The caveats of the cluster, and of the release's own pods. They do not depend on any trial."""
        found = [*self._plane.runner.caveats, *release.caveats]
        if self._plane.federation.is_in_use:
            found.append(caveat("update-not-modelled", "workloads that Karmada propagates"))
        own = [new for change in release.changes for new in change.new_pods()]
        if own:
            keys = {change.key for change in release.changes}
            existing = [new for key, group in self._before.items() if key not in keys for new in group.pods]
            self._find_caveats = release.store.caveat_finder([*existing, *own])
            found += (each for each in self._find_caveats(own) if each.id != "queue-quota")
            background = release.background.background or self.cluster.occupancy.encoder.background
            before = {key: [new.pod for new in group.pods] for key, group in self._before.items()}
            found += queue_caveats(
                release, dataclasses.replace(background, nodes=tuple(self.cluster.nodes.values())), before
            )
        return found

    def bystander_findings(self, release: Release) -> BystanderFindings:
        """What the trials so far show of other workloads.

        Of other workloads' pods, only hidden demand can hurt the release.
        """
        found = self._find_caveats(self._others_scheduled(release))
        return BystanderFindings([each for each in found if each.hides == "demand"], self._has_preempted)

    def _expect(self, release: Release, changed_nodes: Sequence[Node]) -> None:
        """Has the pods and nodes of a release encoded together, and not one by one as they come."""
        if release is self._expected:
            return
        self._expected = release
        occupancy = self.cluster.occupancy
        for node in changed_nodes:
            occupancy.versions.add(node)
        for change in release.changes:
            occupancy.encoder.expect_always(change.new_pods())
        rolling = (key for key, group in self._before.items() if any(each.is_under_way for each in group.workloads))
        for key in (*(change.key for change in release.changes), *rolling):
            if key in self._before:
                occupancy.encoder.expect_always(pods_to_expect(self._before[key]))

    def _prepare(self, changed_nodes: Sequence[Node]) -> None:
        """Brings the cluster to the moment before the release, with its own pending pods placed."""
        if not self._settles_once:
            self._checkpoint.restore(self._chance)
        self._settle()
        self._note_scheduled()
        if self._settles_once:
            self._checkpoint.move_to_now()
            self._settles_once = False
        self._run_until(self.cluster.now + _PAUSE)
        self._checkpoint.set_nodes(changed_nodes)
        self._settle()
        self._checkpoint.note_changes()

    def _roll_out(self, release: Release) -> RolloutTrial:
        checkpoint = self._checkpoint
        changes = self._chance.shuffled([each for each in release.changes if not each.objection])
        checkpoint.touch(change.key for change in changes)
        checkpoint.remove([change.key for change in changes if change.kind == "new" or change.key.kind == "CronJob"])
        watch = ProgressWatch(self.cluster, {change.key: checkpoint.pods_of(change.key) for change in release.changes})
        self._apply_background(release.background)
        progress: dict[WorkloadKey, WorkloadProgress] = {}
        for phase in HookPhase:
            progress |= self._run_phase([change for change in changes if change.phase == phase], watch)
        for change in release.changes:
            if change.objection:
                obstacle = Obstacle(f"The API server refuses the object: {change.objection}.")
                progress[change.key] = replace(watch.progress([change.key])[change.key], obstacle=obstacle)
        self._note_scheduled()
        in_order = {change.key: progress[change.key] for change in release.changes}
        return RolloutTrial(in_order, self._preempted(progress.keys(), watch.since))

    def _run_phase(self, changes: list[WorkloadChange], watch: ProgressWatch) -> dict[WorkloadKey, WorkloadProgress]:
        """Jobs hold their room until all else has settled. They then end, which may let the others go on."""
        if not changes:
            return {}
        self._apply(changes)
        progress = watch.progress(change.key for change in changes)
        waited_for: tuple[WorkloadKey, ...] = ()
        while jobs := [each for each in changes if each.runs_to_completion and not progress[each.key].obstacle]:
            changes = [each for each in changes if each not in jobs]
            waited_for += tuple(each.key for each in jobs if not _has_known_duration(each))
            self._checkpoint.remove([each.key for each in jobs])
            self._settle()
            later = watch.progress(each.key for each in changes if progress[each.key].obstacle)
            progress |= {key: replace(each, waited_for=waited_for) for key, each in later.items() if not each.obstacle}
        return progress

    def _apply_background(self, background: AppliedObjects) -> None:
        """Quotas are applied in every trial. The rest stays from the first, as it does not bear on running pods."""
        if not self._has_background:
            self._has_background = True
            self._plane.runner.enact(replace(background, quotas=None))
        if background.quotas:
            self._checkpoint.set_quotas(background.quotas)

    def _apply(self, changes: Sequence[WorkloadChange]) -> None:
        """In half of the trials the scheduler keeps up with the objects as they are applied."""
        keeps_up = self._chance.random.random() < 0.5
        for change in changes:
            self._plane.runner.enact(change.objects)
            self.cluster.settle()
            if keeps_up:
                self._run_until(self.cluster.now)
        self._settle()

    def _settle(self) -> None:
        """Runs until nothing more can happen."""
        time = self.cluster.now
        while time < math.inf:
            self._count(_SECONDS_PER_INSTANT)
            self._run_until(time)
            time = self._plane.next_time()

    def _run_until(self, time: float) -> None:
        self._plane.run_until(time)
        while self._bystanders.replace_victims():
            self._plane.run_until(time)

    def _count(self, seconds: float) -> None:
        self._budget.count(seconds)
        if not self._budget.left:
            raise _OutOfTime

    def _note_scheduled(self) -> None:
        self._scheduled.update((id(pod.template), pod.source) for pod in self.cluster.runs if pod.attempts)

    def _preempted(self, released: Iterable[WorkloadKey], since: float) -> tuple[PreemptedPod, ...]:
        cluster = self.cluster
        own = set(released)
        self._has_preempted |= bool(cluster.preempted) or any(pod.usable_nodes is not None for pod in cluster.runs)
        victims = [pod for pod in cluster.preempted if (pod.ended_at or 0) >= since and key_of(pod.source) not in own]
        self._bystanders.forget_victims()
        lost = Counter(key_of(pod.source) for pod in victims)
        lost.subtract(key_of(pod.source) for pod in cluster.runs if pod.node)
        return tuple(
            PreemptedPod(pod.name, workload_name(pod.template), pod.node, pod.priority, lost[key_of(pod.source)] <= 0)
            for pod in victims
        )


def _has_known_duration(job: WorkloadChange) -> bool:
    """Whether the user has said for how long its pods run."""
    return all(new.pod.template.duration is not None for new in job.new_pods())
