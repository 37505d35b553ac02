"""What the kubelets do with the pods on their nodes: refuse them, start them, and start them again."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Protocol

from podfit.controllers.manager import ControllerManager
from podfit.encoding.constraints import Capacity, Exclusion
from podfit.encoding.errors import InputError
from podfit.encoding.node_states import is_unreachable
from podfit.events.clock import Clock, Timer, TimerKind
from podfit.events.gangs import GangTracker
from podfit.events.history import History
from podfit.events.pods import PodRun
from podfit.events.waking import PORTS
from podfit.scenarios.files.events import LATEST
from podfit.simulation.attachments import Attachments
from podfit.simulation.chance import Chance
from podfit.simulation.occupancy import Occupancy


class KubeletApi(Protocol):
    """What the kubelets need of the simulated cluster."""

    clock: Clock
    history: History
    gangs: GangTracker
    occupancy: Occupancy
    attachments: Attachments
    controllers: ControllerManager
    chance: Chance | None

    def release(self, pods: Iterable[PodRun]) -> None: ...

    def end(self, pod: PodRun, outcome: str, message: str = "") -> None: ...


class Kubelets:
    """The kubelets of all the nodes."""

    def __init__(self, cluster: KubeletApi) -> None:
        self._cluster = cluster

    def is_cut_off(self, pod: PodRun) -> bool:
        """Whether it is on a node whose kubelet does not answer."""
        node = self._cluster.occupancy.nodes.get(pod.host)
        return node is not None and bool(node.taints) and is_unreachable(node)

    def refusal(self, pod: PodRun, node: str) -> str:
        """Why a node rejects a pod that skips the scheduler. Room that unbound pods hold gives way to it."""
        cluster = self._cluster
        occupancy = cluster.occupancy
        if node not in occupancy.nodes:
            return f"there is no node {node}"
        occupancy.refresh(cluster.clock.now)
        cluster.release(occupancy.pods_on[node])
        is_new_and_pinned = bool(pod.template.spec.node_name) and pod.bound_at is None
        for each in occupancy.encoding.rules(pod.signature).filters:
            if (
                is_new_and_pinned
                or isinstance(each, Capacity)
                or (isinstance(each, Exclusion) and each.plugin == PORTS)
            ):
                for reason, rows in each.refusals(occupancy.state, pod.signature):
                    if rows[occupancy.rows[node]]:
                        return reason
        return ""

    def start(self, pod: PodRun) -> None:
        """A bound pod runs once its start-up time is over, unless its node is unreachable or it waits for a disk."""
        cluster = self._cluster
        seconds = cluster.chance.startup(pod.template) if cluster.chance else pod.template.startup
        if self.is_cut_off(pod) or pod in cluster.attachments.waiting:
            return
        if seconds:
            pod.timer = self._after(seconds, pod, TimerKind.POD_START, partial(self.run, pod))
        else:
            self.run(pod)

    def run(self, pod: PodRun, *, was_running: bool = False) -> None:
        """The pod is Running from now on. One that was running in the input and was not ready stays so."""
        cluster = self._cluster
        now = cluster.clock.now
        pod.phase = "Running"
        pod.ready = not (was_running and pod.source.pod.unready) and not self.is_cut_off(pod)
        if pod.ready:
            if not was_running and (seconds := cluster.controllers.min_ready_seconds(pod)):
                cluster.clock.at(now + seconds, TimerKind.POD_START, partial(self._make_available, pod))
            else:
                self._make_available(pod)
        pod.started_at = now
        cluster.history.note_change("Started", pod.name, pod.node)
        cluster.gangs.pod_changed(pod)
        self._end_after_duration(pod)

    def restart(self, pod: PodRun) -> None:
        """A bound pod's work begins anew, or stops for as long as its node is unreachable."""
        if pod.timer:
            pod.timer.cancel()
        if pod.started_at is None:
            self.start(pod)
            return
        self._end_after_duration(pod)
        pod.ready = not self.is_cut_off(pod)
        if pod.ready:
            self._make_available(pod)
        elif pod.available:
            pod.available = False
            self._cluster.controllers.pod_changed(pod)

    def _end_after_duration(self, pod: PodRun) -> None:
        cluster = self._cluster
        if pod.template.duration is not None and not (cluster.chance or self.is_cut_off(pod)):
            succeed = partial(cluster.end, pod, "succeeded")
            pod.timer = self._after(pod.template.duration, pod, TimerKind.POD_END, succeed)

    def _after(self, seconds: float, pod: PodRun, kind: TimerKind, action: Callable[[], None]) -> Timer:
        """Sets the timer of a pod's start or end."""
        clock = self._cluster.clock
        if clock.now + seconds > LATEST:
            field = "startup" if kind is TimerKind.POD_START else "duration"
            raise InputError(
                f"{pod.name}: {field}: {seconds:g} s from {clock.now:g} s on is past the limit of {LATEST:g} s; "
                "a pod with no duration runs for ever"
            )
        return clock.at(clock.now + seconds, kind, action)

    def _make_available(self, pod: PodRun) -> None:
        if pod.ended_at is None and not pod.terminating:
            pod.available = True
            self._cluster.controllers.pod_changed(pod)
