"""Proofs that a large release ends alike in every order, so that one trial which finishes speaks for all."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from podfit.encoding.constraints import Attraction, Skew
from podfit.encoding.model import Template
from podfit.encoding.node_states import evicting_taints
from podfit.events.pods import PodRun
from podfit.releases.release import Release, WorkloadChange
from podfit.simulation.cluster import SimulatedCluster
from podfit.solver.problem import Problem
from podfit.solver.sequential.uncontended import has_ample_room, is_local

MANY_PODS = 50
"""A release of fewer pods has time for many trials."""


def has_room_in_any_order(release: Release, cluster: SimulatedCluster) -> bool:
    """Whether all its new pods keep a node beside all the old ones, wherever they and the waiting pods are put.

    The cluster has not run yet, and its encoding has the release's pods. No pod may preempt, as its victims would come
    back as more rivals. So a waiting pod that is able to must keep a node too.
    """
    if release.background.quotas or not all(_makes_only_new_pods(each, cluster) for each in release.changes):
        return False
    occupancy = cluster.occupancy
    new = [template for change in release.changes for template in _new_templates(change)]
    distinct = {id(each): each for each in new}
    if len(new) < MANY_PODS or not all(_needs_only_a_node(each, cluster) for each in distinct.values()):
        return False
    if not _is_at_rest(cluster):
        return False
    signature_of = {key: occupancy.encoder.signature_of(each) for key, each in distinct.items()}
    waiting = [pod for pod in occupancy.pods if pod.waiting]
    preemptors = [pod for pod in waiting if _may_preempt(pod, cluster)]
    if not all(_needs_only_a_node(pod.template, cluster) and not pod.target for pod in preemptors):
        return False
    doubtful = {*signature_of.values(), *(pod.signature for pod in preemptors)}
    if min(doubtful) < 0 or not all(_outlasts_departures(each, cluster) for each in doubtful):
        return False
    # With a second pod of its kind among the rivals, a pod with a spread constraint must keep a node in every domain.
    second = [each for each in doubtful if occupancy.encoding.rules(each).of_kind(Skew)]
    queue = [*(signature_of[id(each)] for each in new), *(pod.signature for pod in waiting), *second]
    return has_ample_room(Problem(occupancy.state, np.array(queue, np.int64), {}), np.array(sorted(doubtful), np.int64))


def is_decided_node_by_node(release: Release, rivals: Sequence[Template], cluster: SimulatedCluster) -> bool:
    """For DaemonSets that `widened` has taken: whether it cannot matter where the `rivals` went, or when.

    Those are all the other pods that have come before the scheduler. Each must be one that the new pods can preempt.
    """
    occupancy = cluster.occupancy
    templates = [next(change.new_pods()).pod.template for change in release.changes]
    lowest = min(each.spec.priority for each in templates)
    if occupancy.encoder.stale or any(each.spec.priority >= lowest for each in rivals):
        return False
    signatures = [occupancy.encoder.signature_of(each) for each in templates]
    return all(each >= 0 and all(map(is_local, occupancy.encoding.rules(each).changing)) for each in signatures)


def _makes_only_new_pods(change: WorkloadChange, cluster: SimulatedCluster) -> bool:
    """Whether it creates only pods of its new template. One that also grows may first make more of the old."""
    workload = change.workload
    if change.key.kind not in ("Deployment", "StatefulSet") or workload is None or change.objection:
        return False
    size = sum(part.count for part in workload.parts)
    return change.kind != "updated" or size <= len(cluster.controllers.pods_of(change.key))


def _is_at_rest(cluster: SimulatedCluster) -> bool:
    """Whether no pod is about to be evicted, replaced or admitted, and none holds room without being bound."""
    if cluster.holding or cluster.admission.refused or any(map(evicting_taints, cluster.nodes.values())):
        return False
    if any(each.missing for parts in cluster.controllers.replicated.parts.values() for each in parts.values()):
        return False
    return not any(pod.terminating for pod in cluster.occupancy.pods)


def _new_templates(change: WorkloadChange) -> Iterator[Template]:
    """One for each pod that the workload has once it is rolled out."""
    workload = change.workload
    assert workload is not None
    for part in workload.parts:
        for ordinal in range(part.first, part.first + part.count):
            yield workload.pod_at(part, ordinal).pod.template


def _needs_only_a_node(template: Template, cluster: SimulatedCluster) -> bool:
    """Whether no quota, volume, gang or claimed device can hold such a pod up."""
    has_ties = template.claims or template.gang or template.colocations or template.spec.device_claims
    return not (has_ties or template.spec.node_name or template.namespace in cluster.admission.quotas.namespaces)


def _may_preempt(pod: PodRun, cluster: SimulatedCluster) -> bool:
    """Whether it outranks any pod. The release's own count as possible victims too."""
    encoding = cluster.occupancy.encoding
    outranks_any = pod.priority > encoding.priority.min()
    return bool(pod.template.spec.preempts and outranks_any and encoding.rules(pod.signature).allowed.any())


def _outlasts_departures(signature: int, cluster: SimulatedCluster) -> bool:
    """Whether the proof still holds as old pods go. That can end an affinity, or shift a spread over other pods."""
    rules = cluster.occupancy.encoding.rules(signature).changing
    return not any(isinstance(each, Attraction) or (isinstance(each, Skew) and not each.own) for each in rules)
