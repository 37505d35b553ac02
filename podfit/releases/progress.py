"""How far a workload's rollout has come once nothing more happens, and what holds it up."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from podfit.controllers.replicas import Replicas, WorkloadKey
from podfit.controllers.stateful_sets import pods_due_for_update
from podfit.events.pods import PodRun
from podfit.releases.groups import BARE_POD, key_of
from podfit.scenarios.over_time.applying import NewPod
from podfit.simulation.cluster import SimulatedCluster


@dataclass(frozen=True)
class Obstacle:
    reason: str
    pending: NewPod | None = None
    """The pod that finds no node."""
    refused: NewPod | None = None
    """The pod that the API server does not admit."""


@dataclass(frozen=True)
class WorkloadProgress:
    wanted: int
    updated: int
    """Its pods of the present template that have a node."""
    old: int
    """Those of other templates that are left, and are not pending."""
    pending: int
    peak_pods: int
    """The most that it had at once, with pending ones and without terminating ones."""
    obstacle: Obstacle | None
    """None if it has finished."""
    waited_for: tuple[WorkloadKey, ...] = ()
    """The Jobs, of unknown duration, that had to end before it could finish."""


class ProgressWatch:
    """Follows workloads from the moment at which it is made. `pods` are those that each has then."""

    def __init__(self, cluster: SimulatedCluster, pods: Mapping[WorkloadKey, list[PodRun]]) -> None:
        self._cluster = cluster
        self._first_pods = pods
        self.since = cluster.now
        self._earlier_runs = len(cluster.runs)

    def progress(self, keys: Iterable[WorkloadKey]) -> dict[WorkloadKey, WorkloadProgress]:
        pods = {key: list(self._first_pods[key]) for key in keys}
        for pod in self._cluster.runs[self._earlier_runs :]:
            if (key := key_of(pod.source)) in pods:
                pods[key].append(pod)
        return {key: _progress(self._cluster, key, own, self.since) for key, own in pods.items()}


def _progress(cluster: SimulatedCluster, key: WorkloadKey, pods: Sequence[PodRun], since: float) -> WorkloadProgress:
    """`pods` are all that the workload has had since that time."""
    controllers = cluster.controllers
    existing = [pod for pod in pods if pod.ended_at is None]
    live = [pod for pod in existing if not pod.terminating]
    parts = list(controllers.replicated.parts.get(key, {}).values())
    workload = controllers.objects.get(key)
    revision = workload.revision if workload else ""
    current = [pod for pod in live if not revision or pod.revision == revision]
    if daemon_set := controllers.daemon_sets.sets.get(key):
        wanted = len(daemon_set.eligible)
        is_rolling = daemon_set.rolls or not {pod.node or pod.target for pod in live}.issuperset(daemon_set.eligible)
    elif parts and (deployment := controllers.replicated.deployments.get(parts[0])):
        wanted = deployment.size
        is_rolling = len(live) != wanted or len(current) != wanted
    elif key.kind != BARE_POD:
        wanted = sum(each.wanted for each in parts)
        is_rolling = any(each.missing or each.condemned or pods_due_for_update(each) for each in parts)
        is_rolling |= any(each.failures and not each.count for each in parts)
    else:
        wanted = 1
        is_rolling = not live and not any(pod.outcome == "succeeded" for pod in pods)
    late = [pod for pod in live if pod.waiting or (pod.source.pod.phase == "Pending" and not pod.ready)]
    obstacle = None
    if is_rolling or late:
        late.sort(key=lambda pod: bool(revision) and pod.revision != revision)
        obstacle = _obstacle(cluster, key, parts, late, pods)
    return WorkloadProgress(
        wanted,
        sum(bool(pod.node) for pod in current),
        sum(not pod.waiting for pod in live) - sum(not pod.waiting for pod in current),
        sum(pod.waiting for pod in live),
        _peak(pods, since),
        obstacle,
    )


def _obstacle(
    cluster: SimulatedCluster, key: WorkloadKey, parts: list[Replicas], late: list[PodRun], pods: Sequence[PodRun]
) -> Obstacle:
    """`late` are the pods that have yet to start, the newest revision first."""
    if any(each.strategy and each.strategy.paused for each in parts[-1:]):
        return Obstacle("It is paused.")
    for pod in late:
        if pod.waiting:
            where = f" for {pod.target}" if pod.target else ""
            message = pod.scheduled.message if pod.scheduled else "Its gang lacks members."
            reason = f"A pod{where} stays Pending: {message.removesuffix('.')}."
            if key.kind == "StatefulSet" and any(each.ordered and pod in pods_due_for_update(each) for each in parts):
                reason += f" It is of an earlier template, and OrderedReady waits for it until {pod.name} is deleted."
            return Obstacle(reason, pending=pod.source)
        if disks := cluster.attachments.waiting.get(pod):
            return Obstacle(f"A pod cannot start: the ReadWriteOnce disk of {disks[0]} is attached to another node.")
    for _, refused in cluster.not_admitted():
        if key_of(refused.new) == key:
            return Obstacle(f"The API server refuses a pod: {refused.message.rstrip('.')}.", refused=refused.new)
    for pod in reversed(pods):
        if pod.outcome == "rejected":
            return Obstacle(f"The node {pod.node}, which its pod names, is missing or rejects it.")
    existing = [pod for pod in pods if pod.ended_at is None]
    for pod in existing:
        if cluster.kubelets.is_cut_off(pod):
            return Obstacle(f"It waits for {pod.name} on {pod.node}, which is unreachable.")
    for pod in existing:
        if not pod.ready:
            return Obstacle(f"It waits for {pod.name}, which is not ready.")
    return Obstacle("A pod is preempted, and nothing creates another.")


def _peak(pods: Iterable[PodRun], since: float) -> int:
    """Of the pods that come and go at one instant, those that go are counted first."""
    steps = []
    for pod in pods:
        steps.append((pod.created_at if pod.created_at >= since else -1.0, 1))
        if (gone := pod.ended_at if pod.terminating_at is None else pod.terminating_at) is not None:
            steps.append((gone, -1))
    return max(accumulate(step for _, step in sorted(steps)), default=0)
