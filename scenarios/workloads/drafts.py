"""Pod templates as read, with equal ones shared."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import lru_cache

from msgspec.json import encode
from msgspec.structs import replace

from podfit.encoding.errors import InputError
from podfit.encoding.spec import Labels
from podfit.scenarios.admission.mutating.injectors import INJECTION_ANNOTATIONS
from podfit.scenarios.admission.requests import container_resources, effective, is_extended, is_pod_level
from podfit.scenarios.formats.decoding import suggestion
from podfit.scenarios.formats.quantity import Quantity, amounts, format_amount
from podfit.scenarios.inventory import RequestChange
from podfit.scenarios.kinds import api, gpu_names
from podfit.scenarios.kinds.security import APP_ARMOR_ANNOTATION

_ANNOTATION_PREFIXES = (
    "alpha.jobset.sigs.k8s.io/",
    "batch.kubernetes.io/job-index-failure-count",
    "cluster-autoscaler.kubernetes.io/",
    "controller.kubernetes.io/pod-deletion-cost",
    "gang.scheduling.koordinator.sh/",
    "gpu-fraction",
    "gpu-memory",
    "kai.scheduler/batch-min-member",
    "kai.scheduler/segment-",
    "kai.scheduler/topology",
    "karpenter.sh/do-not-",
    "kubernetes.io/config.mirror",
    "kueue.x-k8s.io/",
    "leaderworkerset.sigs.k8s.io/",
    "pod-group",
    "podfit/",
    "scheduling.k8s.io/group-name",
    "scheduling.volcano.sh/",
    "volcano.sh/network-topology-",
    "volcano.sh/task-spec",
    "vpaUpdates",
    "yunikorn.apache.org/",
    APP_ARMOR_ANNOTATION,
    *gpu_names.REQUEST_ANNOTATIONS,
)
"""Of the pod annotations that bear on placement."""
_UNNAMED_VOLUME = api.Volume()


@lru_cache(maxsize=4096)
def bears_on_placement(annotation: str) -> bool:
    """An injector's annotations go by their whole names. Longer ones of Vault's hold templates and commands."""
    return annotation in INJECTION_ANNOTATIONS or annotation.startswith(_ANNOTATION_PREFIXES)


def placement_annotations(annotations: Mapping[str, str]) -> Labels:
    return tuple(sorted([pair for pair in annotations.items() if bears_on_placement(pair[0])]))


def without_plain_volumes(spec: api.PodSpec, *, keep_empty_dirs: bool = False) -> api.PodSpec:
    """The spec without the volumes that any node can mount, such as tokens, ConfigMaps and emptyDirs."""
    if not spec.volumes:
        return spec
    kept = [
        each
        for each in spec.volumes
        if (keep_empty_dirs and each.empty_dir is not None) or replace(each, name="", empty_dir=None) != _UNNAMED_VOLUME
    ]
    return replace(spec, volumes=tuple(kept))


class SpecPool:
    """Gives one object for all specs that are equal but for their node and for volumes that hold no data."""

    def __init__(self) -> None:
        self._specs: dict[bytes, api.PodSpec] = {}

    def shared(self, spec: api.PodSpec) -> api.PodSpec:
        spec = without_plain_volumes(replace(spec, node_name="") if spec.node_name else spec, keep_empty_dirs=True)
        return self._specs.setdefault(encode(spec), spec)


def without_target(spec: api.PodSpec) -> tuple[api.PodSpec, str]:
    """The spec of a DaemonSet's pod without the affinity that pins it to its node, and that node."""
    affinity = spec.affinity
    if affinity and affinity.node_affinity and affinity.node_affinity.required:
        for term in affinity.node_affinity.required.node_selector_terms:
            for field in term.match_fields:
                if field.key == "metadata.name" and field.operator == "In" and len(field.values) == 1:
                    unpinned = replace(affinity, node_affinity=replace(affinity.node_affinity, required=None))
                    return replace(spec, affinity=unpinned), field.values[0]
    return spec, ""


def with_requests(spec: api.PodSpec, change: RequestChange) -> api.PodSpec:
    """The spec with new requests in one container. A limit is raised where the API would otherwise refuse the pod."""

    def changed(resources: api.Resources, requests: dict[str, Quantity]) -> api.Resources:
        asked = amounts(requests, "requests")
        limits = amounts(resources.limits, "limits")
        exact = [name for name in asked if is_extended(name) or name.startswith("hugepages-")]
        raised = {
            name: requests[name] for name in asked if name in exact or limits.get(name, asked[name]) < asked[name]
        }
        return replace(
            resources, requests=resources.requests | requests, limits=resources.limits | raised | {**change.limits}
        )

    requests = change.requests
    if spec.resources is not None and not change.container:
        own = {name: value for name, value in requests.items() if is_pod_level(name)}
        requests = {name: value for name, value in requests.items() if name not in own}
        spec = replace(spec, resources=changed(spec.resources, own))
    for field in ("containers", "init_containers"):
        containers = list(getattr(spec, field))
        for index, container in enumerate(containers):
            if change.container in ("", container.name):
                containers[index] = replace(container, resources=changed(container.resources, requests))
                return replace(spec, **{field: tuple(containers)})
    if change.if_present:
        return spec
    names = [each.name for each in spec.all_containers]
    raise InputError(f"it has no container {change.container!r}{suggestion(change.container, names)}")


def resized(spec: api.PodSpec, status: api.PodStatus) -> api.PodSpec:
    """The spec with what the pod holds during an in-place resize: the larger of what it asks for and what it has,
    or only the latter if the node has found the resize infeasible."""
    if spec.resources and status.resources:
        # Only an API server that resizes at pod level, as from 1.36, stores this status.
        asked = spec.resources.requests
        requests = _requests_during_resize(asked, status.resources.requests, status.allocated_resources, status)
        requests = {name: requests.get(name, quantity) for name, quantity in asked.items()}
        spec = replace(spec, resources=replace(spec.resources, requests=requests))
    held = {each.name: each for each in status.container_statuses + status.init_container_statuses if each.resources}
    if not held:
        return spec

    def holding(container: api.Container) -> api.Container:
        state = held.get(container.name)
        if state is None or state.resources is None:
            return container
        asked = container.resources.requests
        if state.resources.requests == asked and state.allocated_resources in (asked, {}):
            return container
        requests = _requests_during_resize(asked, state.resources.requests, state.allocated_resources, status)
        return replace(container, resources=replace(container.resources, requests=requests))

    sidecars = [holding(each) if each.restart_policy == "Always" else each for each in spec.init_containers]
    largest = replace(spec, containers=tuple(map(holding, spec.containers)), init_containers=tuple(sidecars))
    if largest == spec:
        return largest
    return replace(largest, resize_totals=_lower_totals(spec, largest, held, status))


def _lower_totals(
    spec: api.PodSpec, largest: api.PodSpec, held: Mapping[str, api.ContainerStatus], status: api.PodStatus
) -> dict[str, Quantity]:
    """From 1.37 a pod holds the largest of three totals: what it asks for, what is allocated, and what is in force.

    While one container goes from 1 to 3 and another from 3 to 1, that is 4. The `largest` of each add up to 6.
    """

    def total(of_status: Callable[[api.ContainerStatus], dict[str, Quantity]]) -> dict[str, int]:
        def shown(container: api.Container) -> api.Container:
            requests = of_status(held[container.name]) if container.name in held else {}
            return replace(container, resources=api.Resources(requests)) if requests else container

        containers = tuple(map(shown, spec.containers))
        init_containers = tuple(map(shown, spec.init_containers))
        return effective(container_resources(api.PodSpec(containers, init_containers)))

    totals = [
        total(lambda each: each.allocated_resources),
        total(lambda each: each.resources.requests if each.resources else {}),
    ]
    if not _is_infeasible(status):
        totals.append(effective(container_resources(spec)))
    sums = effective(container_resources(largest))
    most = {name: max(each.get(name, 0) for each in totals) for name in sums}
    return {name: format_amount(name, amount) for name, amount in most.items() if amount < sums[name]}


def _is_infeasible(status: api.PodStatus) -> bool:
    return any(each.type == "PodResizePending" and each.reason == "Infeasible" for each in status.conditions)


def _requests_during_resize(
    asked: dict[str, Quantity], actuated: dict[str, Quantity], allocated: dict[str, Quantity], status: api.PodStatus
) -> dict[str, Quantity]:
    """The largest of the three amounts of each resource. What is asked for does not count if it is infeasible."""
    requests = {} if _is_infeasible(status) else dict(asked)
    for quantities in (actuated, allocated):
        for name, value in amounts(quantities, "status: resources").items():
            if name not in requests or value > amounts({name: requests[name]}, "resources.requests")[name]:
                requests[name] = quantities[name]
    return requests
