"""Statuses as Kubernetes objects. Virtual time 0 is written as the start of 1970."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

from podfit.encoding.model import Template
from podfit.events.conditions import StatusCondition
from podfit.events.gangs import GangRun
from podfit.events.pods import PodRun
from podfit.federation.binding import ResourceBinding
from podfit.scenarios.formats.decoding import Document
from podfit.scenarios.names import Candidate, find, lookup
from podfit.simulation.control_plane import ControlPlane
from podfit.simulation.targets import likely_keys

_EPOCH = datetime(1970, 1, 1)
_EMPTY: tuple[object, ...] = (None, "", {})
_Subject = PodRun | GangRun | ResourceBinding


class _PodStatus(NamedTuple):
    """A pod as it is at one moment."""

    name: str
    template: Template
    created_at: float
    phase: str
    scheduled: StatusCondition | None
    nominated_to: str
    bound_at: float | None
    node: str

    @classmethod
    def of(cls, pod: PodRun) -> _PodStatus:
        nominated_to = pod.host if pod.hold == "nominated" else ""
        return cls(
            pod.name, pod.template, pod.created_at, pod.phase, pod.scheduled, nominated_to, pod.bound_at, pod.node
        )


class ObjectsNow:
    """The Pods, PodGroups and ResourceBindings that exist now. The pods take little memory until they are written."""

    def __init__(self, plane: ControlPlane) -> None:
        groups = plane.cluster.gangs.current.values()
        self._pods = [_PodStatus.of(pod) for pod in plane.cluster.pods.values()]
        self._others = [
            *(_pod_group(group) for group in groups if group.gang and group.status),
            *map(_binding, plane.federation.bindings.values()),
        ]

    def documents(self) -> list[Document]:
        return [*map(_pod, self._pods), *self._others]


def object_named(plane: ControlPlane, name: str) -> Document:
    """Where the name states no kind, a Pod comes before a PodGroup, and that before a ResourceBinding."""
    namespace = plane.initial.options.namespace
    if likely := lookup(name, *_candidates(plane, likely_keys(name, namespace)), namespace=namespace):
        found = likely.value
    else:
        keys = dict.fromkeys(chain(plane.cluster.gangs.current, plane.federation.bindings, plane.cluster.pods))
        found = find(name, *_candidates(plane, keys), what="Pod, PodGroup or ResourceBinding", namespace=namespace)
    if isinstance(found, PodRun):
        return _pod(_PodStatus.of(found))
    return _pod_group(found) if isinstance(found, GangRun) else _binding(found)


def _candidates(plane: ControlPlane, keys: Collection[str]) -> Iterator[list[Candidate[_Subject]]]:
    pods = plane.cluster.pods
    groups = [plane.cluster.gangs.current[key] for key in keys if key in plane.cluster.gangs.current]
    bindings = plane.federation.bindings
    yield [Candidate("Pod", key, pods[key]) for key in keys if key in pods]
    yield [Candidate("PodGroup", group.name, group) for group in groups if group.gang and group.status]
    yield [Candidate("ResourceBinding", key, bindings[key]) for key in keys if key in bindings]


@lru_cache(maxsize=16)
def _time(seconds: float | None) -> str | None:
    return None if seconds is None else f"{(_EPOCH + timedelta(seconds=int(seconds))).isoformat()}Z"


def _stated(**fields: Any) -> Document:
    """Without the fields that are empty."""
    return {name: value for name, value in fields.items() if value not in _EMPTY}


def _object(version: str, kind: str, key: str, metadata: Document, spec: Document, status: Document) -> Document:
    namespace, _, name = key.rpartition("/")
    metadata = _stated(name=name, namespace=namespace, **metadata)
    return {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec, "status": status}


def _condition(kind: str, condition: StatusCondition) -> Document:
    status, reason, message, since = condition
    return _stated(type=kind, status=str(status), reason=reason, message=message, lastTransitionTime=_time(since))


def _pod(pod: _PodStatus) -> Document:
    metadata = {"labels": dict(pod.template.labels), "creationTimestamp": _time(pod.created_at)}
    status = _stated(
        phase=pod.phase,
        conditions=[_condition("PodScheduled", scheduled)] if (scheduled := pod.scheduled) else [],
        nominatedNodeName=pod.nominated_to,
        startTime=_time(pod.bound_at),
    )
    return _object(
        "v1", "Pod", pod.name, metadata, _stated(nodeName=pod.node, priority=pod.template.spec.priority), status
    )


def _pod_group(group: GangRun) -> Document:
    assert group.gang
    assert group.status
    spec = {"minMember": group.gang.min_member}
    return _object("scheduling.x-k8s.io/v1alpha1", "PodGroup", group.name, {}, spec, group.status._asdict())


def _binding(binding: ResourceBinding) -> Document:
    resource = binding.resource
    spec = {
        "resource": _stated(
            apiVersion=resource.api_version,
            kind=resource.kind,
            namespace=resource.namespace,
            name=resource.name,
            uid=resource.uid,
        ),
        "replicas": binding.spec.replicas,
        "clusters": [{"name": name, "replicas": count} for name, count in binding.clusters.items()],
    }
    status = _stated(
        conditions=[_condition(*each) for each in binding.status.conditions.items()],
        schedulerObservedGeneration=binding.status.observed_generation or None,
        schedulerObservingAffinityName=binding.affinity_name,
        lastScheduledTime=_time(binding.status.scheduled_at),
    )
    metadata = {"generation": binding.generation}
    return _object("work.karmada.io/v1alpha2", "ResourceBinding", binding.name, metadata, spec, status)
