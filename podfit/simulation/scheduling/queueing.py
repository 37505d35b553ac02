"""How pods that have no node enter and leave the scheduling queue, and what their `PodScheduled` condition says."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Protocol

import numpy as np
from msgspec.structs import replace

from podfit.encoding.model import Template
from podfit.encoding.queues import QueueHold
from podfit.encoding.rules.gates import GATED
from podfit.events.clock import Clock
from podfit.events.conditions import StatusCondition, condition_after
from podfit.events.gangs import GangTracker
from podfit.events.history import History
from podfit.events.order import QueueOrder
from podfit.events.pods import PodRun, QueueEntry
from podfit.events.queue import SchedulingQueue
from podfit.simulation.chance import Chance
from podfit.simulation.occupancy import Occupancy
from podfit.solver.problem import Problem


class QueueingApi(Protocol):
    """What queueing needs of the simulated cluster."""

    clock: Clock
    history: History
    queue: SchedulingQueue
    order: QueueOrder
    gangs: GangTracker
    occupancy: Occupancy
    chance: Chance | None

    def release(self, pods: Iterable[PodRun]) -> None: ...


class Queueing:
    def __init__(self, cluster: QueueingApi) -> None:
        self._cluster = cluster

    def keep_waiting(self, pod: PodRun, hold: QueueHold) -> None:
        """Its batch queue does not hand it to the scheduler yet."""
        pod.queue_hold = hold
        self.set_condition(pod, False, "SchedulingGated", hold.message)

    def hold_back(self, pod: PodRun, hold: QueueHold) -> None:
        """Its batch queue takes it from the scheduler, which it had reached."""
        pod.held_until = math.inf
        self.keep_waiting(pod, hold)
        self.dequeue(pod)
        self._cluster.gangs.pod_changed(pod)
        self.enqueue(pod)

    def let_through(self, pod: PodRun, template: Template) -> None:
        """Its batch queue hands it to the scheduler, with that template."""
        pod.held_until = self._cluster.clock.now
        pod.queue_hold = None
        if template is not pod.template:
            self._cluster.occupancy.remove(pod)
            pod.template = template
            self._cluster.occupancy.add(pod)
        self.dequeue(pod)
        self._cluster.gangs.pod_changed(pod)
        self.enqueue(pod)

    def enqueue(self, pod: PodRun) -> None:
        """A DaemonSet's pod goes first, as it does on a real node that is not ready for others yet."""
        gated = pod.is_gated
        own_entry = pod.entry if pod.entry and not pod.entry.gangs else None
        if gated and not pod.is_held:
            self.set_condition(pod, False, "SchedulingGated", GATED)
        if pod.template.gang and not gated:
            if own_entry:
                self.dequeue(pod)
            self._cluster.gangs.wake(pod.template.gang)
            return
        priority = math.inf if pod.target and not self._cluster.chance else pod.priority
        if own_entry:
            self._cluster.queue.update(own_entry, priority, pod.wake_key, gated=gated)
        else:
            entry = QueueEntry(pod.name, priority, [pod], wake_key=pod.wake_key)
            pod.set_entry(entry)
            self._cluster.queue.add(entry, self._cluster.clock.now, gated=gated)

    def dequeue(self, pod: PodRun) -> None:
        if pod.entry and not pod.entry.gangs:
            self._cluster.queue.remove(pod.entry)
            self._cluster.order.remove(pod.entry)
        pod.set_entry(None)

    def set_condition(self, pod: PodRun, status: bool, reason: str = "", message: str = "") -> bool:
        """Whether `PodScheduled` has a new status or reason. A new message alone is kept, but not as history."""
        old = pod.condition
        if old and old.status == status and old.reason == reason:
            if old.message != message:
                pod.condition = StatusCondition(status, reason, message, old.since)
            return False
        pod.condition = condition_after(old, self._cluster.clock.now, status, reason, message)
        self._cluster.history.note_condition("Pod", pod.name, "PodScheduled", pod.condition)
        self._cluster.gangs.pod_changed(pod)
        return True

    def gate_if_incomplete(self, entry: QueueEntry) -> bool:
        """Whether the entry's gangs lack members, so that no attempt could help. It then gives up any room."""
        occupancy = self._cluster.occupancy
        gangs = {
            name: replace(gang, min_resources=()) for name, gang in self._cluster.gangs.for_solver(entry.gangs).items()
        }
        gang = gangs.get(entry.gangs[0]) if len(entry.gangs) == 1 else None
        if gang and len(entry.pods) >= gang.min_member and not (gang.task_minimums or gang.linked):
            return False
        occupancy.refresh(self._cluster.clock.now)
        with occupancy.without(entry.pods):
            incomplete = bool(Problem(occupancy.state, np.array([pod.signature for pod in entry.pods]), gangs).blocked)
        if incomplete:
            self._cluster.release(entry.pods)
        return incomplete
