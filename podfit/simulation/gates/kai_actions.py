"""Whether KAI would have done otherwise in a run: by `consolidation`, by `stalegangeviction`, or by serving by age."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from podfit.encoding.arrays import Floats, Ints
from podfit.encoding.model import Snapshot, distinct_templates
from podfit.encoding.queues import QueueShare
from podfit.encoding.spec import CPU, GPU, MEMORY, PodSpec
from podfit.events.pods import PodRun
from podfit.simulation.cluster import SimulatedCluster

_STALE_SECONDS = 60
"""KAI's default grace period for a gang that is below its minimum."""


def has_only_kai_jobs(snapshot: Snapshot) -> bool:
    """Whether some pods are KAI's, and so are all that are to start and end. Its order then serves for all."""
    pending = distinct_templates(pod for pod in snapshot.pods if not pod.node)
    others = [each for each in pending if not (each.share and each.share.scheduler == "KAI")]
    return len(others) < len(pending) and all(each.duration is None for each in others)


def possible_actions_of_kai(cluster: SimulatedCluster, runs: Sequence[PodRun]) -> Iterator[str]:
    """In words, each that is not modelled and could have changed the lot of one of the `runs`."""
    own = [(pod, share) for pod in runs if (share := pod.template.share) and share.scheduler == "KAI"]
    if not cluster.serves_by_age and _is_out_of_order(own):
        yield "KAI's serving of the oldest job first"
    if _may_consolidate(cluster, own):
        yield "KAI's consolidation"
    yield from (f"KAI's eviction of the stale gang {name}" for name in _stale_gangs(cluster, [pod for pod, _ in own]))


def _is_out_of_order(runs: Sequence[tuple[PodRun, QueueShare]]) -> bool:
    """Whether a job waited, and then started before an older one of its queue that waited for room."""
    last_start: dict[tuple[QueueShare, int], float] = {}
    for pod, share in runs:
        if pod.usable_nodes is not None and pod.usable_nodes.any():
            start = _end(pod) if pod.bound_at is None else pod.bound_at
            if start < last_start.get((share, pod.priority), 0):
                return True
            last_start[share, pod.priority] = start
    return False


def _may_consolidate(cluster: SimulatedCluster, runs: Sequence[tuple[PodRun, QueueShare]]) -> bool:
    """A preemptible job waits, the nodes have enough free in all, and a preemptible pod that is unlike its own runs.

    Moving a pod that is like the waiting one frees no more room than it takes.
    """
    movable: defaultdict[PodSpec, list[tuple[float, float]]] = defaultdict(list)
    waiting: defaultdict[tuple[object, float], list[PodRun]] = defaultdict(list)
    for pod, share in runs:
        if share.is_reclaimable and pod.bound_at is not None:
            movable[pod.template.spec].append((pod.bound_at, _end(pod)))
        if share.is_reclaimable and pod.usable_nodes is not None and len(pod.usable_nodes) > 1:
            waiting[pod.template.gang or pod, max(pod.created_at, pod.held_until)].append(pod)
    if not (waiting and movable):
        return False
    times, free = _free_over_time(cluster)
    running = {spec: _count_at(times, spans) for spec, spans in movable.items()}
    all_running = np.sum(list(running.values()), axis=0)
    for (_, since), pods in waiting.items():
        until = min(_end(pod) if pod.bound_at is None else pod.bound_at for pod in pods)
        span = slice(np.searchsorted(times, since, "right") - 1, np.searchsorted(times, until))
        specs = {pod.template.spec for pod in pods}
        alike = running.get(next(iter(specs))) if len(specs) == 1 else None
        has_occasion = all_running[span] > (0 if alike is None else alike[span])
        group = cluster.gangs.current.get(pods[0].template.gang)
        for name, amounts in free.items():
            requests = sorted(dict(pod.template.spec.requests).get(name, 0) for pod in pods)
            has_occasion &= amounts[span] >= sum(requests[: group.minimum if group else len(pods)])
        edges = np.append(np.maximum(times[span], since), until)[np.diff(has_occasion, prepend=False, append=False)]
        # A job may sit out its backoff beside room that it then takes, with no need to move anything.
        if (edges[1::2] > edges[::2] + cluster.queue.backoff.longest + 1).any():
            return True
    return False


def _free_over_time(cluster: SimulatedCluster) -> tuple[Floats, dict[str, Floats]]:
    """The times at which the use of the nodes changed, and from each what they had free in all."""
    rows = cluster.meters.utilisation
    times = np.unique([0.0, *(time for time, *_ in rows)])
    free = {}
    for resource in (GPU, CPU, MEMORY):
        changes = [(-1.0, 0.0), *((time, total - used) for time, name, used, total in rows if name == resource)]
        changed_at, amounts = np.array(changes).T
        free[resource] = amounts[np.searchsorted(changed_at, times, "right") - 1]
    return times, free


def _count_at(times: Floats, spans: Sequence[tuple[float, float]]) -> Ints:
    """How many of the spans have begun, and are not over, at each of the times."""
    starts, ends = np.sort(np.array(spans), axis=0).T
    return np.searchsorted(starts, times, "right") - np.searchsorted(ends, times, "right")


def _stale_gangs(cluster: SimulatedCluster, runs: Sequence[PodRun]) -> Iterator[str]:
    """The gangs that went on below their minimum, with no member that had succeeded, for over the grace period."""
    minimums = {group.name: group.minimum for group in cluster.gangs.runs}
    changes: defaultdict[str, list[tuple[float, int, bool]]] = defaultdict(list)
    for pod in runs:
        if pod.template.gang and pod.bound_at is not None:
            changes[pod.template.gang] += (pod.bound_at, 1, False), (_end(pod), -1, pod.outcome == "succeeded")
    for name, steps in changes.items():
        members = 0
        stale_since = math.inf
        for time, change, has_succeeded in sorted(steps):
            if time > stale_since + _STALE_SECONDS:
                yield name
                break
            if has_succeeded:
                break
            members += change
            stale_since = min(stale_since, time) if 0 < members < minimums[name] else math.inf


def _end(pod: PodRun) -> float:
    return math.inf if pod.ended_at is None else pod.ended_at
