"""Pod templates as read, with equal ones shared."""

from __future__ import annotations

from collections.abc import Mapping

from msgspec import msgpack
from msgspec.structs import replace

from podfit.encoding.spec import Labels
from podfit.scenarios import api
from podfit.scenarios.quantity import amounts

ANNOTATION_PREFIXES = (
    "alibabacloud.com/gpu",
    "alpha.jobset.sigs.k8s.io/",
    "cluster-autoscaler.kubernetes.io/",
    "gang.scheduling.koordinator.sh/",
    "gpu-fraction",
    "gpu-memory",
    "karpenter.sh/do-not-",
    "kubernetes.io/config.mirror",
    "kueue.x-k8s.io/",
    "leaderworkerset.sigs.k8s.io/",
    "nvidia.com/nouse-gpu",
    "nvidia.com/use-gpu",
    "pod-group",
    "podfit/",
    "scheduling.k8s.io/group-name",
    "scheduling.volcano.sh/",
    "volcano.sh/task-spec",
    "yunikorn.apache.org/",
)
"""Of the pod annotations that bear on placement."""
_UNNAMED_VOLUME = api.Volume()


def placement_annotations(annotations: Mapping[str, str]) -> Labels:
    return tuple(sorted(pair for pair in annotations.items() if pair[0].startswith(ANNOTATION_PREFIXES)))


class SpecPool:
    """Gives one object for all specs that are equal but for their node and for volumes that any node can mount."""

    def __init__(self) -> None:
        self._specs: dict[bytes, api.PodSpec] = {}

    def shared(self, spec: api.PodSpec) -> api.PodSpec:
        if spec.node_name or spec.volumes:
            volumes = tuple([each for each in spec.volumes if replace(each, name="") != _UNNAMED_VOLUME])
            spec = replace(spec, node_name="", volumes=volumes)
        return self._specs.setdefault(msgpack.encode(spec), spec)


def resized(spec: api.PodSpec, status: api.PodStatus) -> api.PodSpec:
    """The spec with what the pod holds during an in-place resize: the larger of what it asks for and what it has,
    or only the latter if the node has found the resize infeasible."""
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
        infeasible = any(each.type == "PodResizePending" and each.reason == "Infeasible" for each in status.conditions)
        requests = {} if infeasible else dict(asked)
        for quantities in (state.resources.requests, state.allocated_resources):
            for name, value in amounts(quantities, "status.containerStatuses.resources").items():
                if name not in requests or value > amounts({name: requests[name]}, "resources.requests")[name]:
                    requests[name] = quantities[name]
        return replace(container, resources=replace(container.resources, requests=requests))

    sidecars = [holding(each) if each.restart_policy == "Always" else each for each in spec.init_containers]
    return replace(spec, containers=tuple(map(holding, spec.containers)), init_containers=tuple(sidecars))
