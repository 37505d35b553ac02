"""What Kueue adds to the pods that it admits. Its quotas are not evaluated."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from podfit.scenarios.admission.requests import container_needs
from podfit.scenarios.formats.decoding import Unchecked
from podfit.scenarios.inventory import Manifest
from podfit.scenarios.kinds import api
from podfit.scenarios.workloads.controllers import Object

GROUP = "kueue.x-k8s.io"


class _Flavor(Unchecked):
    node_labels: dict[str, str] = {}
    tolerations: tuple[api.Toleration, ...] = ()


class FlavorObject(Unchecked):
    spec: _Flavor | None = None


class _ResourceGroup(Unchecked):
    covered_resources: tuple[str, ...] = ()
    flavors: tuple[api.Named, ...] = ()


class QueueSpec(Unchecked):
    cluster_queue: str = ""
    resource_groups: tuple[_ResourceGroup, ...] = ()


class Flavored(NamedTuple):
    spec: api.PodSpec
    undecided: bool = False
    """The queue offers several flavors that lead to different nodes, and none of them was applied."""


class Queues:
    def __init__(self, manifests: Iterable[Manifest]) -> None:
        self._flavors: dict[str, _Flavor] = {}
        self._queues: dict[str, QueueSpec] = {}
        """ClusterQueues by name, and LocalQueues by `namespace/name`."""
        for manifest in manifests:
            if manifest.identity[:2] == (GROUP, "ResourceFlavor"):
                self._flavors[manifest.name] = manifest.read(FlavorObject).spec or _Flavor()
            elif manifest.identity.group == GROUP and manifest.kind in ("ClusterQueue", "LocalQueue"):
                self._queues[manifest.key] = manifest.read(Object[QueueSpec]).spec

    def flavored(self, spec: api.PodSpec, namespace: str, queue: str) -> Flavored:
        """The spec with the node labels and tolerations of the flavors that its queue would give it."""
        local = self._queues.get(f"{namespace}/{queue}", QueueSpec())
        asked = {name for needs in container_needs(spec) for name in needs.requests}
        undecided = False
        for group in self._queues.get(local.cluster_queue, QueueSpec()).resource_groups:
            if asked.isdisjoint(group.covered_resources):
                continue
            offered = [self._flavors.get(each.name, _Flavor()) for each in group.flavors]
            suited = [
                flavor
                for flavor in offered
                if all(spec.node_selector.get(key, value) == value for key, value in flavor.node_labels.items())
            ]
            if suited and all(flavor == suited[0] for flavor in suited):
                selector, tolerations = spec.node_selector | suited[0].node_labels, suited[0].tolerations
                spec = replace(spec, node_selector=selector, tolerations=spec.tolerations + tolerations)
            else:
                undecided = True
        return Flavored(spec, undecided)
