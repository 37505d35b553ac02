"""Which of its pods a workload gives up when it has too many."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from heapq import nlargest, nsmallest

from podfit.controllers.api import ClusterApi
from podfit.controllers.replicas import Replicas
from podfit.events.pods import PodRun

_DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"


def surplus_pods(replicas: Replicas, related: Iterable[Replicas], cluster: ClusterApi) -> list[PodRun]:
    """Pods with an index go from the top. Others go as a ReplicaSet ranks them.

    That is: those with no node, not running, or not ready; the lowest deletion cost; those on the node with the most
    pods of the `related` ReplicaSets; and those that have been ready for the least time, on a logarithmic scale.
    """
    surplus = len(replicas.live) - replicas.wanted
    if surplus <= 0:
        return []
    if replicas.keeps_ordinals:
        return nlargest(surplus, replicas.live, lambda pod: (pod.ordinal or 0, pod.number))
    on_node = Counter(pod.node for each in related for pod in each.live)

    def rank(pod: PodRun) -> tuple[float, ...]:
        return (
            bool(pod.node),
            pod.phase == "Running",
            pod.ready,
            _deletion_cost(pod),
            -on_node[pod.node],
            _age_class(pod, cluster.now),
            cluster.tie_break(pod),
        )

    return nsmallest(surplus, replicas.live, rank)


def _deletion_cost(pod: PodRun) -> int:
    for key, value in pod.source.built.draft.annotations:
        if key == _DELETION_COST:
            with suppress(ValueError):
                return int(value)
    return 0


def _age_class(pod: PodRun, now: float) -> float:
    """The age of a pod that was running in the input is not known, and is taken to be above all others."""
    if pod.source.pod.phase == "Running":
        return math.inf
    if pod.started_at is None or pod.started_at >= now:
        return -math.inf
    return math.floor(math.log2((now - pod.started_at) * 1e9))
