"""One cluster with all that acts on it, and the loop that moves its clock from each instant to the next."""

from __future__ import annotations

import math
from collections.abc import Mapping

from msgspec.structs import replace

from podfit.encoding.errors import InputError
from podfit.events.pods import ANY_CHANGES
from podfit.federation.bare_pods import read_pod_manifest
from podfit.federation.scheduler import Federation
from podfit.scenarios.cluster import Cluster
from podfit.scenarios.files.events import ScenarioEvent
from podfit.scenarios.inventory import Inventory, Manifest
from podfit.scenarios.over_time.applying import NewPod
from podfit.scenarios.over_time.steady_workloads import SteadyWorkloads
from podfit.simulation.chance import Chance
from podfit.simulation.changes import EventRunner
from podfit.simulation.cluster import SimulatedCluster
from podfit.simulation.gates.kai_actions import has_only_kai_jobs
from podfit.simulation.scheduling.cycle import SchedulingLoop
from podfit.simulation.settings import Settings


class ControlPlane:
    """Starts at time 0 with the `initial` cluster's objects. `members` are Karmada's, and it can be one itself."""

    def __init__(
        self,
        initial: Cluster,
        settings: Settings,
        events: list[ScenarioEvent],
        members: Mapping[str, ControlPlane],
        chance: Chance | None = None,
        steady: SteadyWorkloads | None = None,
    ) -> None:
        self.initial = initial
        self.settings = settings
        self.members = members
        self.cluster = SimulatedCluster(settings, serves_by_age=chance is None and has_only_kai_jobs(initial.snapshot))
        self.scheduler = SchedulingLoop(self.cluster, settings)
        self.federation = Federation(
            self.cluster.history, self.cluster.warnings, self.cluster.queue.backoff.delay, members
        )
        self.runner = EventRunner(self.cluster, self.federation, initial.options)
        self.cluster.chance = chance
        for member in members.values():
            member.cluster.restarts.outer_clock = self.cluster.clock
        self.runner.store.take_over_templates(initial)
        self.initial_objects = self.runner.start(initial.inventory, steady)
        self.runner.schedule(events)
        self.cluster.settle()

    @property
    def progress(self) -> int:
        """Goes up with each change to the cluster."""
        return self.cluster.history.progress

    def run_until(self, end: float) -> None:
        """With an infinite `end`, until nothing more can happen."""
        clock = self.cluster.clock
        queue = self.cluster.queue
        if self.cluster.restarts.outer_clock is None:
            for plane in (self, *self.members.values()):
                plane.cluster.restarts.end = end
        while True:
            self._run_instant()
            may_be_endless = self.members or self.cluster.controllers.replicated.endless
            if may_be_endless and end == math.inf and not self.runner.events_ahead:
                self._refuse_endless_workloads()
            following = self.next_time()
            time = min(following, end)
            if time == math.inf:
                self._refuse_endless_preemption()
            if time == math.inf or following > end == clock.now:
                return
            if queue.next_pool_flush() < time:
                queue.count_failures_until(time)
            clock.now = time

    def next_time(self) -> float:
        """When something can next change by itself."""
        cluster = self.cluster
        due = min(cluster.clock.next_time(), cluster.queue.next_backoff_flush(), self.federation.next_time())
        flush = cluster.queue.next_pool_flush()
        return due if flush >= due or self._retries_would_fail() else flush

    def last_change(self) -> float:
        """The time of the last thing that happened here or in a member. A failed attempt is not one."""
        history = self.cluster.history
        times = [rows[-1][0] for rows in (history.pod_groups, history.bindings) if rows]
        for plane in (self, *self.members.values()):
            log = reversed(plane.cluster.history.log)
            times.append(next((time for time, event, *_ in log if event != "FailedScheduling"), 0.0))
        return max(times)

    def room_for(self, pattern: NewPod) -> int:
        """How many more such pods the nodes would take now."""
        return self.scheduler.placing.room_for(pattern)

    def deliver(self, workload: Manifest, size: int | None) -> None:
        """Runs this cluster's share of a propagated workload."""
        stored = self.runner.store.get(workload)
        if workload.kind == "Pod":
            if stored is None or stored.json != workload.json:
                self.runner.store.put(workload)
                self.runner.apply(read_pod_manifest(workload))
        elif stored is None or stored.json != workload.json or stored.scale != size:
            self.runner.apply(Inventory(entries={workload.identity: replace(workload, scale=size, live=False)}))

    def withdraw(self, workload: Manifest) -> None:
        if stored := self.runner.store.get(workload):
            self.runner.delete(stored)
            if workload.kind == "Pod" and (pod := self.cluster.pods.get(workload.key)):
                self.runner.delete(pod)

    def _run_instant(self) -> None:
        """What is due comes first, then the queue's flushes, and then the schedulers, which may make more due."""
        cluster = self.cluster
        clock = cluster.clock
        while True:
            while clock.run_due():
                cluster.gangs.recount()
            cluster.queue.flush(clock.now)
            self.scheduler.run()
            self.federation.run()
            if self.runner.drains.run():
                continue
            if clock.next_time() > clock.now and cluster.queue.next_backoff_flush() > clock.now:
                break
        cluster.meters.sample(clock.now, cluster.queue)

    def _refuse_endless_workloads(self) -> None:
        for plane in (self, *self.members.values()):
            for replicas in plane.cluster.controllers.replicated.endless:
                workload = f"{replicas.kind} {replicas.prefix}"
                raise InputError(f"until: missing, and {workload} replaces its finished pods for ever")

    def _refuse_endless_preemption(self) -> None:
        """For when nothing is left to happen that could break a circle of Kueue's preemptions."""
        if circling := self.cluster.kueue.circling:
            names = ", ".join(sorted(each.name for each in circling))
            raise InputError(f"until: missing, and Kueue admits and preempts {names} over and over, for ever")

    def _retries_would_fail(self) -> bool:
        """Whether nothing has changed since any pooled entry's last attempt, so that retries can just be counted.

        Nothing but an event that wakes it can help a retry group that only lacks resources.
        """
        changes = self.cluster.history.changes
        return all(entry.changes_seen in (changes, ANY_CHANGES) for entry in self.cluster.queue.pooled())
