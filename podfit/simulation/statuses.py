"""Statuses as Kubernetes objects. Virtual time 0 is written as the start of 1970."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

from podfit.encoding.errors import InputError
from podfit.events.groups import Group
from podfit.events.pods import Condition, PodRun
from podfit.federation.scheduler import Binding
from podfit.scenarios.formats.decoding import Document, suggestion

if TYPE_CHECKING:
    from podfit.simulation.simulator import Simulator


def objects(simulator: Simulator) -> list[Document]:
    return [
        *map(_pod, simulator.world.pods.values()),
        *(_pod_group(group) for group in simulator.world.groups.current.values() if group.gang and group.status),
        *map(_binding, simulator.federation.bindings.values()),
    ]


def named(simulator: Simulator, name: str) -> Document:
    namespace, (kind, _, rest) = simulator.cluster.options.namespace, name.partition("/")
    readings = [("", name), ("", f"{namespace}/{name}"), (kind.lower(), rest), (kind.lower(), f"{namespace}/{rest}")]
    for wanted, key in readings:
        for found in _with_key(simulator, key):
            if wanted in ("", found["kind"].lower()):
                return found
    known = [*simulator.world.groups.current, *simulator.federation.bindings, *list(simulator.world.pods)[:10_000]]
    raise InputError(f"there is no Pod, PodGroup or ResourceBinding {name!r}{suggestion(readings[1][1], known)}")


def _with_key(simulator: Simulator, key: str) -> Iterator[Document]:
    if pod := simulator.world.pods.get(key):
        yield _pod(pod)
    if (group := simulator.world.groups.current.get(key)) and group.gang and group.status:
        yield _pod_group(group)
    if binding := simulator.federation.bindings.get(key):
        yield _binding(binding)


def _time(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return (datetime.fromtimestamp(0, UTC) + timedelta(seconds=int(seconds))).strftime("%Y-%m-%dT%H:%M:%SZ")


def _stated(**fields: Any) -> Document:
    return {name: value for name, value in fields.items() if value not in (None, "", {})}


def _object(version: str, kind: str, key: str, metadata: Document, spec: Document, status: Document) -> Document:
    namespace, _, name = key.rpartition("/")
    metadata = _stated(name=name, namespace=namespace, **metadata)
    return {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec, "status": status}


def _condition(kind: str, condition: Condition) -> Document:
    status, reason, message, since = condition
    return _stated(type=kind, status=str(status), reason=reason, message=message, lastTransitionTime=_time(since))


def _pod(pod: PodRun) -> Document:
    metadata = {"labels": dict(pod.template.labels), "creationTimestamp": _time(pod.created_at)}
    status = _stated(
        phase=pod.phase,
        conditions=[_condition("PodScheduled", scheduled)] if (scheduled := pod.scheduled) else [],
        nominatedNodeName=pod.seat if pod.hold == "nominated" else "",
        startTime=_time(pod.bound_at),
    )
    return _object("v1", "Pod", pod.name, metadata, _stated(nodeName=pod.node, priority=pod.priority), status)


def _pod_group(group: Group) -> Document:
    assert group.gang
    assert group.status
    spec = {"minMember": group.gang.min_member}
    return _object("scheduling.x-k8s.io/v1alpha1", "PodGroup", group.name, {}, spec, group.status._asdict())


def _binding(binding: Binding) -> Document:
    resource = binding.resource
    spec = {
        "resource": _stated(
            apiVersion=resource.api_version,
            kind=resource.kind,
            namespace=resource.namespace,
            name=resource.name,
            uid=resource.uid,
        ),
        "replicas": binding.replicas,
        "clusters": [{"name": name, "replicas": count} for name, count in binding.clusters.items()],
    }
    status = _stated(
        conditions=[_condition(*each) for each in binding.conditions.items()],
        schedulerObservedGeneration=binding.observed_generation or None,
        schedulerObservingAffinityName=binding.term,
        lastScheduledTime=_time(binding.scheduled_at),
    )
    metadata = {"generation": binding.generation}
    return _object("work.karmada.io/v1alpha2", "ResourceBinding", binding.name, metadata, spec, status)
