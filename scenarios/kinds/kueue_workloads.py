"""Kueue's Workload objects, which record what waits in a live cluster and what holds quota there."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec import field

from podfit.encoding.queues import RecordedPodSet, RecordedWorkload
from podfit.encoding.spec import Amounts, PodSpec
from podfit.scenarios.admission.pods import Admission
from podfit.scenarios.formats.dates import epoch_seconds
from podfit.scenarios.formats.decoding import Unchecked, located
from podfit.scenarios.formats.quantity import Quantity, amounts
from podfit.scenarios.inventory import Manifest
from podfit.scenarios.kinds import api, podspec
from podfit.scenarios.kinds.kueue_configuration import Configuration

POD_GROUP = "PodGroup"
"""Stands for the kind of a group of plain pods, whose Workload has the group's name."""
_BY_CHECK = "AdmissionCheck"
_BY_TIMEOUT = "PodsReadyTimeout"
"""The reasons for an eviction after which a workload backs off."""


class _Created(Unchecked):
    creation_timestamp: str = ""


class _PodSet(Unchecked):
    template: api.PodTemplate
    name: str = "main"
    count: api.Count = 1


class _WorkloadSpec(Unchecked):
    pod_sets: tuple[_PodSet, ...] = ()
    queue_name: str = ""
    priority: int = 0
    active: bool = True


class _PodSetAssignment(Unchecked):
    name: str = "main"
    flavors: dict[str, str] = {}
    resource_usage: dict[str, Quantity] = {}
    count: api.Count | None = None


class _Admission(Unchecked):
    cluster_queue: str = ""
    pod_set_assignments: tuple[_PodSetAssignment, ...] = ()


class _Condition(api.Condition):
    last_transition_time: str = ""


class _Reclaimable(Unchecked):
    name: str
    count: api.Count = 0


class _WorkloadStatus(Unchecked):
    admission: _Admission = field(default_factory=_Admission)
    conditions: tuple[_Condition, ...] = ()
    reclaimable_pods: tuple[_Reclaimable, ...] = ()


class WorkloadObject(Unchecked):
    metadata: _Created = field(default_factory=_Created)
    spec: _WorkloadSpec = field(default_factory=_WorkloadSpec)
    status: _WorkloadStatus = field(default_factory=_WorkloadStatus)


def read_workloads(manifests: Iterable[Manifest], configuration: Configuration) -> tuple[RecordedWorkload, ...]:
    """Kueue's Workloads that have not finished."""
    admission = Admission([])
    found = []
    for manifest in manifests:
        given = manifest.read(WorkloadObject)
        true = {each.type: each for each in given.status.conditions if each.status == "True"}
        if "Finished" in true or not given.spec.pod_sets:
            continue
        with located(manifest.place):
            specs = [admission.admit(each.template.spec, "", done=True).spec for each in given.spec.pod_sets]
            reserved = true.get("QuotaReserved")
            owners = [
                (POD_GROUP, manifest.name),
                *((each.kind, each.name) for each in manifest.metadata.owner_references),
            ]
            found.append(
                RecordedWorkload(
                    manifest.key,
                    tuple(f"{kind}/{manifest.namespace}/{name}" for kind, name in owners),
                    f"{manifest.namespace}/{given.spec.queue_name}",
                    tuple(
                        _pod_set(each, spec, configuration.charged(spec.requests), given.status)
                        for each, spec in zip(given.spec.pod_sets, specs, strict=True)
                    ),
                    given.spec.priority,
                    _queued_since(given, true.get("Evicted"), configuration),
                    manifest.metadata.uid,
                    given.spec.active,
                    given.status.admission.cluster_queue,
                    (reserved and _time(reserved.last_transition_time, "status.conditions")) or 0.0,
                    awaits_checks=reserved is not None and "Admitted" not in true,
                    is_evicted="Evicted" in true,
                    was_tried=reserved is None
                    and any(each.type == "QuotaReserved" for each in given.status.conditions),
                    backs_off=any(map(_shows_backoff, given.status.conditions)),
                )
            )
    return tuple(found)


def _queued_since(given: WorkloadObject, evicted: _Condition | None, configuration: Configuration) -> float | None:
    reason = evicted.reason if evicted else ""
    if evicted and (reason == _BY_CHECK or (reason == _BY_TIMEOUT and configuration.requeues_at_back)):
        return _time(evicted.last_transition_time, "status.conditions")
    return _time(given.metadata.creation_timestamp, "metadata.creationTimestamp")


def _shows_backoff(condition: _Condition) -> bool:
    return (condition.type, condition.status) == ("Requeued", "False") and condition.reason in (_BY_CHECK, _BY_TIMEOUT)


def _time(text: str, path: str) -> float | None:
    return epoch_seconds(text, path) if text else None


def _pod_set(given: _PodSet, spec: PodSpec, requests: Amounts, status: _WorkloadStatus) -> RecordedPodSet:
    """`requests` are those of one pod. Pods that have succeeded, and that none replaces, hold no quota."""
    count = max(given.count - sum(each.count for each in status.reclaimable_pods if each.name == given.name), 0)
    assigned = next((each for each in status.admission.pod_set_assignments if each.name == given.name), None)
    if assigned is None:
        return RecordedPodSet(given.name, spec, count, tuple((name, each * count) for name, each in requests))
    admitted = given.count if assigned.count is None else assigned.count
    count = min(count, admitted)
    usage = amounts(assigned.resource_usage, "status.admission.podSetAssignments.resourceUsage")
    totals = tuple(sorted((name, each * count // max(admitted, 1)) for name, each in usage.items()))
    return RecordedPodSet(given.name, spec, count, totals, podspec.pairs(assigned.flavors))
