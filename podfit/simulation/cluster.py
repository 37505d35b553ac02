"""The pods that exist now, and each step in a pod's life."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import partial

import numpy as np
from msgspec.structs import replace

from podfit.controllers.manager import ControllerManager
from podfit.controllers.replicas import Replicas, WorkloadKey
from podfit.encoding.model import Node, Pod, Template
from podfit.encoding.node_loss import Fate, NodeLoss, fate
from podfit.encoding.node_states import is_down, is_unreachable, keeps_evicted_pods
from podfit.encoding.queues import QueueHold
from podfit.encoding.rules.gates import GATED
from podfit.encoding.spec import GPU
from podfit.events.clock import Clock, TimerKind
from podfit.events.conditions import condition_after
from podfit.events.gangs import GangTracker
from podfit.events.history import History
from podfit.events.jobs import INTERRUPTIONS, JobTracker
from podfit.events.order import QueueOrder
from podfit.events.pods import Hold, PodRun, QueueEntry
from podfit.events.queue import SchedulingQueue
from podfit.events.waking import BoundPodChanged, OwnUpdate, PodBound
from podfit.scenarios.admission.quotas import Quotas
from podfit.scenarios.applying import NewPod
from podfit.scenarios.notes import Notes
from podfit.simulation.admission import PodAdmission, RefusedPod
from podfit.simulation.attachments import Attachments
from podfit.simulation.chance import Chance
from podfit.simulation.gang_stops import GangStops
from podfit.simulation.kubelets import Kubelets
from podfit.simulation.kueue_gate import KueueGate
from podfit.simulation.limit_gate import LimitGate
from podfit.simulation.meters import Meters
from podfit.simulation.occupancy import Occupancy
from podfit.simulation.settings import Settings
from podfit.simulation.taint_eviction import TaintEviction
from podfit.solver.problem import Problem

GRACE_PERIOD = 30
"""Seconds until a pod that is terminating in the input is gone."""
_FINAL_PHASES = ("Succeeded", "Failed")
_EVENT_OF_OUTCOME = {
    "succeeded": "Succeeded",
    "failed": "Failed",
    "rejected": "Failed",
    "preempted": "Preempted",
    "deleted": "Deleted",
}
"""Any other outcome is logged as Deleted, with the outcome as its message."""


class SimulatedCluster:
    """Does the work of the API server, and tells the kubelets, queue, gangs and controllers of each change."""

    def __init__(self, settings: Settings) -> None:
        strict = settings.queue == "strict"
        self.clock = Clock()
        self.history = History(self.clock)
        self.queue = SchedulingQueue(
            settings.initial_backoff,
            settings.max_backoff,
            pop_from_backoff=settings.pop_from_backoff,
            by_arrival=settings.queue != "backfill",
        )
        self.order = QueueOrder(self.queue, strict=strict)
        self.gangs = GangTracker(self.queue, self.order, self.history)
        self.jobs = JobTracker()
        self.occupancy = Occupancy(settings.seed)
        self.occupancy.encoder.follows_disks = settings.policy == "optimal"
        self.attachments = Attachments()
        self.admission = PodAdmission(self.history)
        self.meters = Meters()
        self.warnings = Notes()
        self.pods: dict[str, PodRun] = {}
        """Those that exist, finished ones too."""
        self._in_namespace: defaultdict[str, dict[PodRun, None]] = defaultdict(dict)
        self.runs: list[PodRun] = []
        """All the pods that there have been."""
        self.preempted: list[PodRun] = []
        self.ended_early: list[PodRun] = []
        """Those that left their nodes before their `expected_end`."""
        self.used_names: set[str] = set()
        self.holding: dict[PodRun, None] = {}
        """The pods that take up room without being bound."""
        self.stuck_terminating: set[PodRun] = set()
        """The pods that were deleted from a node whose kubelet cannot confirm their end."""
        self.cut_off: dict[str, None] = {}
        """The unreachable nodes from which the node controller has yet to start evicting."""
        self.taint_eviction = TaintEviction(self.clock, self.evict)
        self.chance: Chance | None = None
        """In a trial it times each pod's start and stop and breaks the ties, and no pod ends by itself."""
        self.controllers: ControllerManager = ControllerManager(self)
        self.kubelets: Kubelets = Kubelets(self)
        self.gang_stops: GangStops = GangStops(self)
        self.kueue: KueueGate = KueueGate(self)
        self.limits: LimitGate = LimitGate(self)
        self.occupancy.encoder.variants = self.kueue.variants

    @property
    def now(self) -> float:
        return self.clock.now

    @property
    def nodes(self) -> Mapping[str, Node]:
        return self.occupancy.nodes

    def create(self, new: NewPod, replicas: Replicas | None, *, existing: bool = False) -> PodRun | None:
        """None if it is not admitted. An `existing` pod that is bound is taken as it is, whatever room it has."""
        given = new.pod
        finished = given.phase in _FINAL_PHASES
        was_admitted = existing and bool(given.node or new.built.draft.admitted)
        if not finished and not self.admission.admit(new, replicas, exists=was_admitted):
            return None
        self.admission.refused.pop(given.name, None)
        number = self.queue.next_sequence()
        pod = PodRun(given.name, new, given.template, self.now, number, given.target, given.terminating, new.ordinal)
        pod.node = given.node or given.template.spec.node_name
        pod.revision = new.revision
        pod.wanted_at = self.admission.take_wanted_time(replicas)
        self.pods[pod.name] = pod
        self._in_namespace[pod.template.namespace][pod] = None
        self.runs.append(pod)
        self.used_names.add(pod.name)
        self.history.note_change("Created", pod.name)
        if finished:
            pod.phase = given.phase
            pod.ended_at = self.now
            pod.outcome = given.phase.lower()
        else:
            self.occupancy.add(pod)
        if not finished and not self.chance:
            is_queued = self.kueue.takes(pod, existing=existing) or self.limits.takes(pod)
            pod.held_until = math.inf if is_queued and pod.waiting else 0.0
        self.controllers.pod_created(pod, replicas)
        self.gangs.join(pod)
        if not finished:
            self._join_job(pod, replicas)
        if pod.waiting:
            self._enqueue(pod)
        elif not finished:
            self._arrive_bound(pod, existing and bool(given.node))
        return pod

    def update(self, pod: PodRun, new: NewPod) -> None:
        """A pod is applied over its namesake. It stays where it is, on its node or in the queue."""
        old = pod.template
        if new.pod.template != old and pod not in self.stuck_terminating:
            if pod.node and pod.host:
                self._update_in_place(pod, new)
            else:
                self._set_source(pod, new)
            if pod.waiting:
                self._enqueue(pod)
                if pod.entry:
                    self.queue.notify(OwnUpdate(old, pod.template), self.now, only=pod.entry)
            self.history.note_change("Updated", pod.name, pod.node)
        if new.pod.phase in _FINAL_PHASES:
            self.end(pod, new.pod.phase.lower())

    def keep_waiting(self, pod: PodRun, hold: QueueHold) -> None:
        """Its batch queue does not hand it to the scheduler yet."""
        pod.queue_hold = hold
        self.set_condition(pod, False, "SchedulingGated", hold.message)

    def let_through(self, pod: PodRun, template: Template) -> None:
        """Its batch queue hands it to the scheduler, with that template."""
        pod.held_until = self.now
        pod.queue_hold = None
        if template is not pod.template:
            self.occupancy.remove(pod)
            pod.template = template
            self.occupancy.add(pod)
        self._leave_queue(pod)
        self.gangs.pod_changed(pod)
        self._enqueue(pod)

    def bind(self, pods: list[PodRun]) -> None:
        """Binds pods to their hosts. Their gangs are Scheduled before they are Running, even with no start-up time."""
        for pod in pods:
            self.holding.pop(pod, None)
            self._leave_queue(pod)
            self.occupancy.confirm(pod)
            pod.hold = ""
            self._record_binding(pod)
        self.gangs.recount()
        for pod in pods:
            self.kubelets.start(pod)
            self.taint_eviction.pod_bound(pod, self.nodes[pod.node])

    def hold(self, pod: PodRun, why: Hold) -> None:
        """The pod keeps its room without being bound."""
        if pod.hold != why:
            self.history.changes += 1
            self.history.note(why.capitalize(), pod.name, pod.host)
        pod.hold = why
        self.holding[pod] = None

    def release(self, pods: Iterable[PodRun]) -> None:
        """Those of the pods that hold room without being bound give it up."""
        for pod in [pod for pod in pods if pod.hold]:
            self.history.changes += 1
            self.history.note("Released", pod.name, pod.host)
            self.occupancy.vacate(pod)
            pod.hold = ""
            pod.devices = 0
            del self.holding[pod]
            self.queue.notify(BoundPodChanged(pod.template, None), self.now)

    def end(self, pod: PodRun, outcome: str, message: str = "") -> None:
        """A pod that succeeds or fails goes on existing. With any other outcome the caller deletes it."""
        if pod.ended_at is not None:
            return
        if outcome in INTERRUPTIONS and not pod.terminating:
            self._interrupt(pod)
        self.controllers.pod_ending(pod, outcome)
        self._leave_batch_queue(pod)
        self.release([pod])
        self._leave_queue(pod)
        host = pod.host
        self.occupancy.remove(pod)
        if pod not in self.stuck_terminating:
            self.admission.release(pod.source)
        self.stuck_terminating.discard(pod)
        self._cancel_timers(pod)
        pod.ended_at = self.now
        pod.outcome = outcome
        if outcome == "preempted":
            self.preempted.append(pod)
        elif outcome == "succeeded":
            pod.phase = "Succeeded"
        elif outcome in ("failed", "rejected"):
            pod.phase = "Failed"
        if outcome in _EVENT_OF_OUTCOME:
            self.history.note_change(_EVENT_OF_OUTCOME[outcome], pod.name, pod.node, message)
        else:
            self.history.note_change("Deleted", pod.name, pod.node, outcome)
        self.gangs.pod_changed(pod)
        if host:
            if self.now < pod.expected_end:
                self.ended_early.append(pod)
            self.meters.count_pod(pod.template, self.nodes[host], -1)
            self.queue.notify(BoundPodChanged(pod.template, None), self.now)
            for other in self.attachments.detach(pod):
                if other.phase == "Pending" and not other.terminating:
                    self.kubelets.start(other)

    def delete(self, pod: PodRun, outcome: str, message: str = "") -> None:
        if pod.ended_at is None:
            self.end(pod, outcome, message)
        else:
            self.history.note_change("Deleted", pod.name, pod.node)
        del self.pods[pod.name]
        del self._in_namespace[pod.template.namespace][pod]
        self.gangs.leave(pod)
        self.controllers.replicated.pod_deleted(pod)

    def terminate(self, pod: PodRun, outcome: str) -> None:
        """A controller deletes a pod. It is gone at once, except in a trial or on a dead node."""
        if pod.terminating:
            return
        is_bound = bool(pod.node and pod.host)
        if is_bound and keeps_evicted_pods(self.nodes[pod.host]):
            self._mark_terminating(pod)
            self._leave_terminating(pod)
        elif is_bound and self.chance and (seconds := self.chance.termination(pod.template)):
            self._mark_terminating(pod)
            pod.timer = self.clock.at(self.now + seconds, TimerKind.POD_END, partial(self.delete, pod, outcome))
        else:
            self.delete(pod, outcome)
            return
        self.controllers.pod_changed(pod)

    def tie_break(self, pod: PodRun) -> float:
        """The newest pod comes first, except in a trial."""
        return self.chance.random.random() if self.chance else -pod.number

    def evict(self, pod: PodRun) -> None:
        """Deletes a bound pod. On a dead node it stays, terminating, and its controller may wait for it to go."""
        is_dead = keeps_evicted_pods(self.nodes[pod.node])
        self.controllers.pod_losing_node(pod)
        if pod.template.workload is None:
            self.warnings.add("These pods were evicted, and nothing replaces them: {}.", pod.name)
        if not is_dead:
            self.delete(pod, "evicted")
            return
        self._interrupt(pod)
        self._mark_terminating(pod)
        self._leave_terminating(pod)
        if fate(pod.template, loss=NodeLoss.OUTAGE, claims=pod.source.claims) is not Fate.REPLACED_ONCE_DELETED:
            self.controllers.pod_changed(pod)
        self.queue.notify(BoundPodChanged(pod.template, None), self.now)

    def pods_down_with_nodes(self) -> list[PodRun]:
        """The pods that are on unreachable nodes and have no replacement, other than those that a node runs itself."""
        dead = [name for name, node in self.nodes.items() if is_unreachable(node)]
        return [
            pod
            for name in dead
            for pod in self.occupancy.pods_on[name]
            if fate(pod.template, pod.terminating) is not Fate.GOES_WITH_NODE or self.controllers.counts(pod)
        ]

    def pods_for_budgets(self, namespace: str | None = None) -> list[Pod]:
        """What the disruption controller counts: each pod that exists, and a pending one for each that is wanted."""
        pods = self.pods.values() if namespace is None else self._in_namespace[namespace]
        down = {name for name in {pod.host for pod in pods} if name and is_down(self.nodes[name])}
        existing = [
            Pod(
                pod.name,
                pod.template,
                pod.node,
                pod.phase,
                pod.terminating,
                unready=pod.source.pod.unready or pod.node in down,
            )
            for pod in pods
        ]
        return [*existing, *(Pod("", template) for template in self.controllers.replicated.missing_pods(namespace))]

    def set_condition(self, pod: PodRun, status: bool, reason: str = "", message: str = "") -> bool:
        """Whether `PodScheduled` has a new status or reason. A new message alone is kept, but not as history."""
        old = pod.condition
        if old and old.status == status and old.reason == reason:
            if old.message != message:
                pod.condition = old._replace(message=message)
            return False
        pod.condition = condition_after(old, self.now, status, reason, message)
        self.history.note_condition("Pod", pod.name, "PodScheduled", pod.condition)
        self.gangs.pod_changed(pod)
        return True

    def set_quotas(self, quotas: Quotas) -> None:
        self.admission.quotas = quotas
        for pod in self.occupancy.pods:
            if pod not in self.stuck_terminating:
                self.admission.charge(pod.source, exists=True)
        self.controllers.retry_refused()

    def forget_refusal(self, replicas: Replicas) -> None:
        self.admission.forget(replicas)

    def expect_soon(self, pods: Iterable[NewPod]) -> None:
        self.occupancy.encoder.expect_soon(pods)

    def not_admitted(self) -> Iterator[tuple[str, RefusedPod]]:
        """Each pod that is wanted now and that the API server refuses, with its name."""
        daemon_sets = self.controllers.daemon_sets
        for subject, refused in self.admission.refused.items():
            target = refused.new.pod.target
            if isinstance(subject, Replicas):
                times = iter(self.admission.wanted_since.get(subject, ()))
                for name in subject.missing_names(self.used_names):
                    yield name, refused._replace(time=next(times, refused.time))
            elif not target or (target in self.nodes and daemon_sets.makes_pods(WorkloadKey.of_pod(refused.new))):
                yield subject, refused

    def settle(self) -> None:
        """Lets statuses, controllers and the queue follow the latest changes."""
        self.gang_stops.stop_broken_gangs()
        self.gangs.recount()
        self.controllers.reconcile()
        while self.kueue.settle():
            self.gang_stops.stop_broken_gangs()
            self.controllers.reconcile()
        self.limits.settle()
        self.gangs.recount()
        self.gangs.requeue(self._gate_if_incomplete)

    def _join_job(self, pod: PodRun, replicas: Replicas | None) -> None:
        name = replicas.job_name(pod.name) if replicas and pod.wanted_at < pod.created_at else pod.name
        group = self.gangs.current.get(pod.template.gang)
        self.jobs.join(pod, replicas, name, group.minimum if group and group.gang else None)

    def _interrupt(self, pod: PodRun) -> None:
        """The pod's work is lost."""
        if owner := self.controllers.replicated.owner_of(pod):
            self.jobs.interrupt(pod, owner)
        self.gang_stops.member_lost(pod)

    def _gate_if_incomplete(self, entry: QueueEntry) -> bool:
        """Whether the entry's gangs lack members, so that no attempt could help. It then gives up any room."""
        occupancy = self.occupancy
        gangs = {name: replace(gang, min_resources=()) for name, gang in self.gangs.for_solver(entry.gangs).items()}
        gang = gangs.get(entry.gangs[0]) if len(entry.gangs) == 1 else None
        if gang and len(entry.pods) >= gang.min_member and not (gang.task_minimums or gang.linked):
            return False
        occupancy.refresh(self.now)
        with occupancy.without(entry.pods):
            incomplete = bool(Problem(occupancy.state, np.array([pod.signature for pod in entry.pods]), gangs).blocked)
        if incomplete:
            self.release(entry.pods)
        return incomplete

    def _enqueue(self, pod: PodRun) -> None:
        """A DaemonSet's pod goes first, as it does on a real node that is not ready for others yet."""
        gated = pod.is_gated
        own_entry = pod.entry if pod.entry and not pod.entry.gangs else None
        if gated and not pod.is_held:
            self.set_condition(pod, False, "SchedulingGated", GATED)
        if pod.template.gang and not gated:
            if own_entry:
                self._leave_queue(pod)
            self.gangs.wake(pod.template.gang)
            return
        priority = math.inf if pod.target and not self.chance else pod.priority
        if own_entry:
            self.queue.update(own_entry, priority, pod.wake_key, gated=gated)
        else:
            entry = QueueEntry(pod.name, priority, [pod], wake_key=pod.wake_key)
            pod.set_entry(entry)
            self.queue.add(entry, self.now, gated=gated)

    def _leave_batch_queue(self, pod: PodRun) -> None:
        self.kueue.pod_gone(pod)
        self.limits.pod_gone(pod)

    def _leave_queue(self, pod: PodRun) -> None:
        if pod.entry and not pod.entry.gangs:
            self.queue.remove(pod.entry)
            self.order.remove(pod.entry)
        pod.set_entry(None)

    def _update_in_place(self, pod: PodRun, new: NewPod) -> None:
        """For a pod on a node. The update is dropped if the node has no room for it."""
        old_source = pod.source
        old = pod.template
        host = pod.host
        devices = pod.devices
        self._set_source(pod, new)
        if self.kubelets.refusal(pod, host):
            self.warnings.add("An update was dropped, as the pod's node has no room for it, for {}.", pod.name)
            self._set_source(pod, old_source)
        self.occupancy.occupy(pod, host, devices if _gpus(old) == _gpus(pod.template) else 0)
        self.meters.count_pod(old, self.nodes[host], -1)
        self.meters.count_pod(pod.template, self.nodes[host], 1)
        self.queue.notify(BoundPodChanged(old, pod.template), self.now)

    def _set_source(self, pod: PodRun, new: NewPod) -> None:
        """Gives a pod another spec. It takes up no room afterwards."""
        self.release([pod])
        self.occupancy.remove(pod)
        self.admission.release(pod.source)
        self.gangs.leave(pod)
        pod.source = new
        pod.template = new.pod.template
        self.gangs.join(pod)
        self.admission.charge(new, exists=True)
        self.occupancy.add(pod)

    def _arrive_bound(self, pod: PodRun, existing: bool) -> None:
        given = pod.source.pod
        if not existing and (refusal := self.kubelets.refusal(pod, pod.node)):
            self.warnings.add("Pods that name their node failed, as it is missing or refuses them: {}.", pod.name)
            self.end(pod, "rejected", refusal)
            return
        if pod.node in self.nodes:
            devices = sum(1 << number for number in given.devices) if existing else 0
            pod.held_devices = given.held_devices if existing else None
            self.occupancy.occupy(pod, pod.node, devices)
        self._record_binding(pod)
        if existing and given.phase == "Running":
            self.kubelets.run(pod, was_running=True)
        else:
            self.kubelets.start(pod)
        node = self.nodes.get(pod.node)
        if pod.terminating:
            self.clock.at(self.now + GRACE_PERIOD, TimerKind.POD_END, partial(self._finish_terminating, pod))
        elif node and (not existing or pod.source.built.draft.admitted or is_down(node)):
            self.taint_eviction.pod_bound(pod, node)

    def _finish_terminating(self, pod: PodRun) -> None:
        if self.pods.get(pod.name) is not pod:
            return
        if pod.host and keeps_evicted_pods(self.nodes[pod.host]):
            self._leave_terminating(pod)
        else:
            self.delete(pod, "deleted")

    def _mark_terminating(self, pod: PodRun) -> None:
        self._cancel_timers(pod)
        self.occupancy.mark_terminating(pod)
        pod.terminating_at = self.now
        pod.available = False
        self.history.note_change("Terminating", pod.name, pod.node)

    def _leave_terminating(self, pod: PodRun) -> None:
        """Quotas stop counting a pod whose grace period is over, and its gang no longer has it."""
        self.stuck_terminating.add(pod)
        self._leave_batch_queue(pod)
        self._cancel_timers(pod)
        self.admission.release(pod.source)
        self.controllers.retry_refused()
        self.gangs.leave(pod)

    def _cancel_timers(self, pod: PodRun) -> None:
        self.taint_eviction.forget(pod)
        if pod.timer:
            pod.timer.cancel()

    def _record_binding(self, pod: PodRun) -> None:
        pod.bound_at = self.now
        pod.expected_end = round(self.now + pod.expected_seconds, 9)
        self.history.note_change("Scheduled", pod.name, pod.node)
        self.set_condition(pod, True)
        if pod.host:
            encoder = self.occupancy.encoder
            encoder.bind_claims(pod, self.nodes[pod.host])
            self.attachments.attach(pod, encoder.disks_of(pod))
            self.meters.count_pod(pod.template, self.nodes[pod.host], 1)
            self.queue.notify(PodBound(None, pod.template), self.now)


def _gpus(template: Template) -> object:
    return template.spec.gpu_share, dict(template.spec.requests).get(GPU)
