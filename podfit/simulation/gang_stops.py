"""A gang that runs to an end cannot go on below its minimum: it stops whole, and its pods are created again."""

from __future__ import annotations

from typing import Protocol

from podfit.controllers.manager import ControllerManager
from podfit.events.gangs import GangRun, GangTracker
from podfit.events.history import History
from podfit.events.pods import PodRun
from podfit.simulation.chance import Chance
from podfit.simulation.kubelets import Kubelets

_ELASTIC_KINDS = ("RayCluster", "RayJob")
"""KubeRay replaces a lost pod by itself, and the others go on."""


class GangStopApi(Protocol):
    """What stopping a gang needs of the simulated cluster."""

    history: History
    gangs: GangTracker
    controllers: ControllerManager
    kubelets: Kubelets
    chance: Chance | None

    def terminate(self, pod: PodRun, outcome: str) -> None: ...


class GangStops:
    """The gangs of services are left alone, as are all in a trial of a release, where no pod ends by itself."""

    def __init__(self, cluster: GangStopApi) -> None:
        self._cluster = cluster
        self._lost: dict[str, str] = {}
        """For each gang that has lost a member since `stop_broken_gangs`, the first such member."""

    def member_lost(self, pod: PodRun) -> None:
        """A pod's work has been interrupted."""
        if pod.node and self._is_in_job_gang(pod):
            self._lost.setdefault(pod.template.gang, pod.name)

    def stop_broken_gangs(self) -> None:
        if not self._lost:
            return
        cluster = self._cluster
        for name, member in list(self._lost.items()):
            group = cluster.gangs.current.get(name)
            if group is None:
                continue
            group.interrupted = True
            if self._has_minimum(group):
                continue
            if others := [pod for pod in _on_nodes(group) if self._is_in_job_gang(pod)]:
                cluster.history.note("GangStopped", name, message=f"it lost {member}")
            for pod in others:
                cluster.terminate(pod, "stopped")
            # It must reach its minimum anew, whatever its match policy.
            group.satisfied = False
        self._lost.clear()

    def reachability_changed(self, pod: PodRun) -> None:
        """While a gang lacks its minimum for a node that is unreachable, no member gets any nearer to its end."""
        group = self._cluster.gangs.current.get(pod.template.gang)
        if group is None or not self._is_in_job_gang(pod):
            return
        is_stalled = not self._has_minimum(group)
        for member in _on_nodes(group):
            if member.started_at is None or member.template.duration is None or not member.timer:
                continue
            if is_stalled:
                member.timer.cancel()
            elif member.timer.action is None:
                self._cluster.kubelets.restart(member)

    def _is_in_job_gang(self, pod: PodRun) -> bool:
        if not pod.template.gang or self._cluster.chance:
            return False
        if pod.template.workload and pod.template.workload.kind in _ELASTIC_KINDS:
            return False
        owner = self._cluster.controllers.replicated.owner_of(pod)
        return owner.completions is not None if owner else pod.template.duration is not None

    def _has_minimum(self, group: GangRun) -> bool:
        """Whether enough of its members work or have succeeded."""
        working = sum(not self._cluster.kubelets.is_cut_off(pod) for pod in _on_nodes(group))
        unfinished = sum(pod.phase != "Succeeded" for pod in group.members)
        if group.implied and unfinished < len(group.members):
            return working >= group.minimum
        return working + len(group.members) - unfinished >= group.minimum


def _on_nodes(group: GangRun) -> list[PodRun]:
    return [pod for pod in group.members if pod.node and pod.ended_at is None and not pod.terminating]
