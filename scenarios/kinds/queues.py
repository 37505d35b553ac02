"""What Kueue adds to the pods that it admits, and whether its quotas could hold any back."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from podfit.encoding.spec import PODS
from podfit.scenarios.admission.requests import container_resources
from podfit.scenarios.formats.decoding import Unchecked
from podfit.scenarios.formats.quantity import Quantity, amounts
from podfit.scenarios.inventory import Manifest
from podfit.scenarios.kinds import api
from podfit.scenarios.workloads.controllers import Object

GROUP = "kueue.x-k8s.io"


class _Flavor(Unchecked):
    node_labels: dict[str, str] = {}
    tolerations: tuple[api.Toleration, ...] = ()
    topology_name: str = ""


class FlavorObject(Unchecked):
    spec: _Flavor | None = None


class _Quota(Unchecked):
    name: str = ""
    nominal_quota: Quantity = 0


class _FlavorQuotas(Unchecked):
    name: str = ""
    resources: tuple[_Quota, ...] = ()


class _ResourceGroup(Unchecked):
    covered_resources: tuple[str, ...] = ()
    flavors: tuple[_FlavorQuotas, ...] = ()


class QueueSpec(Unchecked):
    cluster_queue: str = ""
    resource_groups: tuple[_ResourceGroup, ...] = ()


class FlavoredSpec(NamedTuple):
    spec: api.PodSpec
    caveat_ids: tuple[str, ...] = ()
    """It has some if the queue offers several flavors that lead to different nodes, of which none was applied."""


class Queues:
    """Kueue's LocalQueues, ClusterQueues and ResourceFlavors."""

    def __init__(self, manifests: Iterable[Manifest]) -> None:
        self._flavors: dict[str, _Flavor] = {}
        self._queues: dict[str, QueueSpec] = {}
        """ClusterQueues by name, and LocalQueues by `namespace/name`."""
        for manifest in manifests:
            if manifest.identity[:2] == (GROUP, "ResourceFlavor"):
                self._flavors[manifest.name] = manifest.read(FlavorObject).spec or _Flavor()
            elif manifest.identity.group == GROUP and manifest.kind in ("ClusterQueue", "LocalQueue"):
                self._queues[manifest.key] = manifest.read(Object[QueueSpec]).spec

    def flavored(self, spec: api.PodSpec, namespace: str, queue: str) -> FlavoredSpec:
        """The spec with the node labels and tolerations of the flavors that its queue would give it."""
        local = self._queues.get(f"{namespace}/{queue}", QueueSpec())
        asked = {name for needs in container_resources(spec) for name in needs.requests}
        caveat_ids = []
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
                selector = spec.node_selector | suited[0].node_labels
                tolerations = suited[0].tolerations
                spec = replace(spec, node_selector=selector, tolerations=spec.tolerations + tolerations)
            else:
                caveat_ids.append("kueue-flavors")
                if any(flavor.tolerations for flavor in suited):
                    caveat_ids.append("kueue-tolerations")
        return FlavoredSpec(spec, tuple(caveat_ids))

    def topologies(self, namespace: str, queue: str) -> set[str]:
        """The names of the Topologies that a LocalQueue's flavors have."""
        groups = self._queues.get(self.cluster_queue(namespace, queue), QueueSpec()).resource_groups
        return {self._flavors.get(each.name, _Flavor()).topology_name for group in groups for each in group.flavors}

    def cluster_queue(self, namespace: str, queue: str) -> str:
        """The ClusterQueue behind a LocalQueue; the latter's key if it is missing; empty if the input has no queues."""
        key = f"{namespace}/{queue}"
        if key in self._queues:
            return self._queues[key].cluster_queue
        return key if self._queues else ""

    def surely_admits(self, cluster_queue: str, demand: Mapping[str, int]) -> bool:
        """Whether the demand is within the queue's own quota, whichever flavors it gets."""
        least: dict[str, int] = {}
        for group in self._queues.get(cluster_queue, QueueSpec()).resource_groups:
            for flavor in group.flavors:
                quotas = {each.name: each.nominal_quota for each in flavor.resources}
                for name, amount in amounts(quotas, f"ClusterQueue {cluster_queue}: nominalQuota").items():
                    least[name] = min(amount, least.get(name, amount))
        # Kueue counts pods only for a queue that has a quota of them, and refuses any other resource that has none.
        least.setdefault(PODS, demand.get(PODS, 0))
        return cluster_queue in self._queues and all(amount <= least.get(name, 0) for name, amount in demand.items())
