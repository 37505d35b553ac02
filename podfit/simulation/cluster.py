"""The pods and nodes that exist now, and each step in a pod's life."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from functools import partial

from podfit.controllers.manager import Controllers, Replicas, workload_key
from podfit.encoding.constraints import Capacity, Exclusion
from podfit.encoding.model import Node, Template
from podfit.encoding.nodes import tolerates
from podfit.encoding.rules.gates import GATED
from podfit.encoding.spec import GPU
from podfit.events.clock import Clock, Turn
from podfit.events.groups import Groups
from podfit.events.history import History
from podfit.events.order import Order
from podfit.events.pods import PodRun, condition_after
from podfit.events.queue import Entry, Queue
from podfit.events.waking import PORTS, BoundPodChanged, NodeChanged, OwnUpdate, PodBound
from podfit.scenarios.admission.quotas import Quotas
from podfit.scenarios.applying import NewPod
from podfit.scenarios.notes import Notes
from podfit.simulation.occupancy import Live
from podfit.simulation.settings import Settings

GRACE_PERIOD = 30
"""Seconds until a pod that is terminating in the input is gone."""
_EVENTS = {"succeeded": "Succeeded", "failed": "Failed", "rejected": "Failed", "preempted": "Preempted"}


class World:
    def __init__(self, settings: Settings) -> None:
        strict = settings.queue == "strict"
        self.clock, self.history, self.live, self.warnings = Clock(), History(), Live(settings.seed), Notes()
        self.queue = Queue(
            settings.initial_backoff,
            settings.max_backoff,
            pop_from_backoff=settings.pop_from_backoff,
            by_arrival=strict,
        )
        self.order = Order(self.queue, self.live, strict=strict)
        self.groups, self.controllers = Groups(self), Controllers(self)
        self.pods: dict[str, PodRun] = {}
        """Those that exist, finished ones too."""
        self.runs: list[PodRun] = []
        self.names: set[str] = set()
        """Of all the pods that there have been."""
        self.holders: dict[PodRun, None] = {}
        """The pods that have a seat and no binding."""
        self.refused: dict[str | Replicas, tuple[float, NewPod, str]] = {}
        """The pods and workloads that the API server has refused: when, a pod, and the message."""
        self.changes = 0
        """Goes up with whatever could change the outcome of an attempt."""
        self.progress = 0
        """The same, apart from seats that are taken or given up with no binding."""
        self._quotas = Quotas((), ())

    @property
    def now(self) -> float:
        return self.clock.now

    def note(self, event: str, name: str, node: str = "", message: str = "") -> None:
        """Logs a change to the cluster."""
        self.changes, self.progress = self.changes + 1, self.progress + 1
        self.history.note(self.now, event, name, node, message)

    def create(self, new: NewPod, replicas: Replicas | None, *, existing: bool = False) -> PodRun | None:
        """None if it is not admitted. An `existing` pod that is bound is taken as it is, whatever room it has."""
        given, now = new.pod, self.now
        ended = given.phase in ("Succeeded", "Failed")
        if (
            refusal := ""
            if ended
            else new.refusal or self._charge(new, existing and bool(given.node or new.built.draft.admitted))
        ):
            if (subject := replicas or given.name) not in self.refused:
                self.history.note(now, "FailedCreate", given.name, "", refusal)
                self.refused[subject] = now, new, refusal
            return None
        self.refused.pop(given.name, None)
        pod = PodRun(given.name, new, given.template, now, self.queue.next_stamp(), given.target, given.terminating)
        self.pods[pod.name] = pod
        self.runs.append(pod)
        self.names.add(pod.name)
        self.note("Created", pod.name)
        if ended:
            pod.phase, pod.node, pod.ended_at, pod.outcome = given.phase, given.node, now, given.phase.lower()
        else:
            self.live.track(pod)
            pod.node = given.node
        self.controllers.adopt(pod, replicas)
        self.groups.join(pod)
        if pod.waiting:
            self._enqueue(pod)
        elif not ended:
            self._arrive_bound(pod, existing)
        return pod

    def update(self, pod: PodRun, new: NewPod) -> None:
        """A pod is applied over its namesake. It stays where it is, on its node or in the queue."""
        source, seat, devices = pod.source, pod.seat, pod.devices
        old, template = pod.template, new.pod.template
        if template != old:
            self._replace(pod, new)
            if pod.node and seat and self._kubelet_refusal(pod, seat):
                self.warnings.add("An update was dropped, as the pod's node has no room for it, for {}.", pod.name)
                self._replace(pod, source)
            if pod.node and seat:
                self.live.seat(pod, seat, devices if _gpus(old) == _gpus(pod.template) else 0)
                self.history.count_pod(old, self.live.nodes[seat], -1)
                self.history.count_pod(pod.template, self.live.nodes[seat], 1)
                self.queue.notify(BoundPodChanged(old, pod.template), self.now)
            elif pod.waiting:
                self._enqueue(pod)
                if pod.entry:
                    self.queue.notify(OwnUpdate(old, template), self.now, only=pod.entry)
            self.note("Updated", pod.name, pod.node)
        if new.pod.phase in ("Succeeded", "Failed"):
            self.end(pod, new.pod.phase.lower())

    def bind(self, pods: list[PodRun]) -> None:
        """The pods have seats. Their gangs are Scheduled before they are Running, even with no time to start up."""
        for pod in pods:
            self.holders.pop(pod, None)
            self._leave_queue(pod)
            self.live.confirm(pod)
            pod.hold = ""
            self._bound(pod)
        self.groups.recount()
        for pod in pods:
            self._start_up(pod, pod.template.startup)

    def hold(self, pod: PodRun, why: str) -> None:
        """The pod keeps its seat without being bound."""
        if pod.hold != why:
            self.changes += 1
            self.history.note(self.now, why.capitalize(), pod.name, pod.seat)
        pod.hold, self.holders[pod] = "nominated" if why == "nominated" else "reserved", None

    def release(self, pods: Iterable[PodRun]) -> None:
        """Gives up the seats of unbound pods."""
        for pod in [pod for pod in pods if pod.hold]:
            self.changes += 1
            self.history.note(self.now, "Released", pod.name, pod.seat)
            self.live.unseat(pod)
            pod.hold, pod.devices = "", 0
            del self.holders[pod]
            self.queue.notify(BoundPodChanged(pod.template, None), self.now)

    def end(self, pod: PodRun, outcome: str, message: str = "") -> None:
        """A pod that succeeds or fails goes on existing. With any other outcome the caller deletes it."""
        if pod.ended_at is not None:
            return
        self.controllers.lost(pod, outcome)
        self.release([pod])
        self._leave_queue(pod)
        seat = pod.seat
        self.live.untrack(pod)
        self._release_quota(pod.source)
        if pod.timer:
            pod.timer.cancel()
        pod.ended_at, pod.outcome = self.now, outcome
        if outcome in ("succeeded", "failed", "rejected"):
            pod.phase = "Succeeded" if outcome == "succeeded" else "Failed"
        self.note(
            _EVENTS.get(outcome, "Deleted"),
            pod.name,
            pod.node,
            message or (outcome if outcome not in (*_EVENTS, "deleted") else ""),
        )
        self.groups.touch(pod)
        if seat:
            self.history.count_pod(pod.template, self.live.nodes[seat], -1)
            self.queue.notify(BoundPodChanged(pod.template, None), self.now)

    def delete(self, pod: PodRun, outcome: str, message: str = "") -> None:
        if pod.ended_at is not None:
            self.note("Deleted", pod.name, pod.node)
        self.end(pod, outcome, message)
        del self.pods[pod.name]
        self.groups.leave(pod)
        if pod.replicas:
            pod.replicas.ended.pop(pod, None)

    def set_condition(self, pod: PodRun, status: bool, reason: str = "", message: str = "") -> bool:
        """Whether its status or its reason has changed. A new message alone is kept, but not as history."""
        if (old := pod.condition) and old[:2] == (status, reason):
            pod.condition = old if old.message == message else old._replace(message=message)
            return False
        pod.condition = condition_after(pod.condition, self.now, status, reason, message)
        self.history.condition(self.now, "Pod", pod.name, "PodScheduled", pod.condition)
        self.groups.touch(pod)
        return True

    def dequeue(self, entry: Entry) -> None:
        self.queue.remove(entry)
        self.order.remove(entry)

    def set_node(self, node: Node, event: str = "") -> None:
        old = self.live.nodes.get(node.name)
        if node == old:
            return
        pods = list(self.live.seated.get(node.name, ()))
        self.release(pods)
        added = [each for each in node.taints if each.effect == "NoExecute" and old and each not in old.taints]
        for pod in (pod for pod in pods if pod.node):
            if not pod.template.mirror and not all(tolerates(pod.template.spec.tolerations, each) for each in added):
                self.delete(pod, "evicted")
            elif old:
                self.history.count_pod(pod.template, old, -1)
                self.history.count_pod(pod.template, node, 1)
        self.live.set_node(node.name, node)
        if old:
            self.history.count_node(old, -1)
        self.history.count_node(node, 1)
        self.note(event or ("NodeUpdated" if old else "NodeAdded"), node.name, node.name)
        self.controllers.node_changed(node.name)
        self.queue.notify(NodeChanged(old, node), self.now)

    def remove_node(self, name: str) -> None:
        old, pods = self.live.nodes[name], list(self.live.seated[name])
        self.note("NodeRemoved", name, name)
        self.release(pods)
        for pod in (*(pod for pod in pods if pod.node), *self.controllers.waiting_for(name)):
            self.delete(pod, "node lost")
        self.live.set_node(name, None)
        self.history.count_node(old, -1)
        self.queue.notify(NodeChanged(old, None), self.now)

    def set_quotas(self, quotas: Quotas) -> None:
        self._quotas = quotas
        for pod in self.pods.values():
            if pod.ended_at is None:
                self._charge(pod.source, True)
        self.controllers.quotas_changed()

    def not_admitted(self) -> Iterator[tuple[str, float, NewPod, str]]:
        """Each pod that is wanted now and that the API server refuses, by name."""
        for subject, refusal in self.refused.items():
            if isinstance(subject, Replicas):
                yield from ((name, *refusal) for name in subject.lacking(self.names))
            elif not (pod := refusal[1].pod).target or (
                pod.target in self.live.nodes and workload_key(refusal[1]) in self.controllers.daemon_sets
            ):
                yield subject, *refusal

    def settle(self) -> None:
        """Lets statuses, controllers and the queue follow the latest changes."""
        self.groups.recount()
        self.controllers.reconcile()
        self.groups.recount()
        self.groups.requeue()

    def _enqueue(self, pod: PodRun) -> None:
        """A DaemonSet's pod goes first, as it does on a real node that is not ready for others yet."""
        gated = bool(pod.template.spec.gates)
        if gated:
            self.set_condition(pod, False, "SchedulingGated", GATED)
        if pod.template.gang and not gated:
            if pod.entry and not pod.entry.gangs:
                self._leave_queue(pod)
            self.groups.wake(pod.template.gang)
            return
        priority = math.inf if pod.target else pod.priority
        if pod.entry and not pod.entry.gangs:
            self.queue.update(pod.entry, priority, pod.kind, gated=gated)
        else:
            pod.queue_in(entry := Entry(pod.name, priority, [pod], kind=pod.kind))
            self.queue.add(entry, self.now, gated=gated)

    def _leave_queue(self, pod: PodRun) -> None:
        if pod.entry and not pod.entry.gangs:
            self.dequeue(pod.entry)
        pod.queue_in(None)

    def _replace(self, pod: PodRun, new: NewPod) -> None:
        self.release([pod])
        self.live.untrack(pod)
        self._release_quota(pod.source)
        self.groups.leave(pod)
        pod.source, pod.template = new, new.pod.template
        self.groups.join(pod)
        self._charge(new, True)
        self.live.track(pod)

    def _arrive_bound(self, pod: PodRun, existing: bool) -> None:
        given = pod.source.pod
        if not existing and (refusal := self._kubelet_refusal(pod, pod.node)):
            self.warnings.add("Pods that name their node failed, as it is missing or has no room: {}.", pod.name)
            self.end(pod, "rejected", refusal)
            return
        if pod.node in self.live.nodes:
            self.live.seat(pod, pod.node, sum(1 << number for number in given.devices) if existing else 0)
        self._bound(pod)
        self._start_up(pod, 0 if existing and given.phase == "Running" else pod.template.startup)
        if pod.terminating:
            self.clock.at(self.now + GRACE_PERIOD, Turn.END, partial(self._finish_terminating, pod))

    def _finish_terminating(self, pod: PodRun) -> None:
        if self.pods.get(pod.name) is pod:
            self.delete(pod, "deleted")

    def _kubelet_refusal(self, pod: PodRun, node: str) -> str:
        """A pod that comes with its node skips the scheduler, so seats that are only held give way to it."""
        live = self.live
        if node not in live.nodes:
            return f"there is no node {node}"
        live.refresh(self.now)
        self.release(live.seated[node])
        for each in live.encoding.rules(pod.signature).changing:
            if isinstance(each, Capacity) or (isinstance(each, Exclusion) and each.plugin == PORTS):
                for reason, nodes in each.refusals(live.state, pod.signature):
                    if nodes[live.rows[node]]:
                        return reason
        return ""

    def _bound(self, pod: PodRun) -> None:
        pod.bound_at = self.now
        self.note("Scheduled", pod.name, pod.node)
        self.set_condition(pod, True)
        if pod.seat:
            self.history.count_pod(pod.template, self.live.nodes[pod.seat], 1)
            self.queue.notify(PodBound(None, pod.template), self.now)

    def _start_up(self, pod: PodRun, seconds: float) -> None:
        if seconds:
            pod.timer = self.clock.at(self.now + seconds, Turn.START, partial(self._start, pod))
        else:
            self._start(pod)

    def _start(self, pod: PodRun) -> None:
        self.controllers.started(pod)
        pod.phase, pod.started_at = "Running", self.now
        self.note("Started", pod.name, pod.node)
        self.groups.touch(pod)
        if pod.template.duration is not None:
            pod.timer = self.clock.at(self.now + pod.template.duration, Turn.END, partial(self.end, pod, "succeeded"))

    def _charge(self, new: NewPod, exists: bool) -> str:
        draft = new.built.draft
        if draft.namespace not in self._quotas.namespaces:
            return ""
        return self._quotas.charge(draft.namespace, draft.spec, new.built.admitted, exists=exists)

    def _release_quota(self, new: NewPod) -> None:
        if new.built.draft.namespace in self._quotas.namespaces:
            self._quotas.release(new.built.draft.namespace, new.built.draft.spec, new.built.admitted)


def _gpus(template: Template) -> object:
    return template.spec.gpu_share, dict(template.spec.requests).get(GPU)
