"""The caveats of pods that claim devices, as far as they depend on the rest of the cluster."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property

import numpy as np
from msgspec.structs import replace

from podfit.encoding.caveats import Caveat, caveat
from podfit.encoding.dra.counting import Claims
from podfit.encoding.dra.devices import Device, DeviceSet
from podfit.encoding.dra.layouts import requests_of
from podfit.encoding.dra.selectors import verdict
from podfit.encoding.dra.table import ClaimTable, claim_table
from podfit.encoding.model import Node, Pod, Snapshot, Template, distinct_templates
from podfit.encoding.nodes import NodeTable, seconds_tolerated, tolerates
from podfit.encoding.spec import GPU, DeviceClaim, DeviceRequest, PodSpec
from podfit.encoding.versions import SCORES_FIRST_AVAILABLE, SERVES_EXTENDED_RESOURCES, SORTS_SLICES
from podfit.scenarios.admission.quotas import QuotaObject
from podfit.scenarios.inventory import Inventory, Manifest, Options
from podfit.scenarios.kinds import resource_api as dra
from podfit.scenarios.kinds.allocated_claims import AllocatedClaims
from podfit.scenarios.kinds.resource_claims import CLASS_RESOURCE, ResourceClaims
from podfit.scenarios.versions import version_of_kubelets

SLICES = "resourceslices.resource.k8s.io"
CLASSES = "deviceclasses.resource.k8s.io"
CLAIMS = "resourceclaims.resource.k8s.io"
TAINT_RULES = "devicetaintrules.resource.k8s.io"


def selector_caveats(claims: Iterable[DeviceClaim], devices: Collection[Device], subject: str) -> Iterator[Caveat]:
    """The caveats of selectors that fail on one of the devices, and of devices that suit but are not understood."""
    for request in dict.fromkeys(requests_of(claims)):
        for device in devices:
            passes, failure = verdict(request.selectors, device)
            if failure:
                yield caveat("device-selector", f"{subject} ({failure})")
                break
            if passes and not device.is_understood:
                yield caveat("resource-claims", f"{subject} (a device takes from its node's own resources)")
                break
            if passes and _evicts(device, request) and all(tolerates(request.tolerations, t) for t in device.taints):
                yield caveat("resource-claims", f"{subject} (it tolerates a device's NoExecute taint only for a time)")
                break


def _evicts(device: Device, request: DeviceRequest) -> bool:
    """Whether a pod that has the device for that request is deleted, at once or after a time."""
    return any(
        taint.effect == "NoExecute" and seconds_tolerated(request.tolerations, taint) is not None
        for taint in device.taints
    )


def eviction_caveats(pods: Iterable[Pod], nodes: Mapping[str, Node], network: DeviceSet) -> Iterator[Caveat]:
    """The caveats of the running pods that a taint of their devices is about to delete."""
    own = {name: node.devices.devices for name, node in nodes.items() if node.devices}
    tainted = {name for name, devices in own.items() if any(each.taints for each in devices)}
    if any(each.taints for each in network.devices):
        tainted.update(nodes)
    for pod in pods if tainted else ():
        if pod.node in tainted and not pod.terminating and _is_evicted(pod, own.get(pod.node, ()), network.devices):
            yield caveat("device-eviction", pod.name)


def _is_evicted(pod: Pod, own: Sequence[Device], remote: Sequence[Device]) -> bool:
    """Where the input does not show the pod's devices, whether all that suit one of its requests would evict it."""
    allocation = pod.held_devices.allocation if pod.held_devices else None
    for at, claim in enumerate(pod.template.spec.device_claims):
        devices = [*own, *remote]
        if allocation is not None:
            devices = [own[each.device] if each.device >= 0 else remote[~each.device] for each in allocation[at]]
        for alternatives in claim.requests:
            evicting = [
                _evicts(device, request)
                for request in alternatives
                for device in devices
                if verdict(request.selectors, device).passes
            ]
            if any(evicting) and (allocation is not None or all(evicting)):
                return True
    return False


class DeviceCaveats:
    """`cluster` has the nodes, the devices, the pods and the release. Other kinds among `quotas` are passed over."""

    def __init__(
        self,
        cluster: Snapshot,
        claims: ResourceClaims,
        allocated: AllocatedClaims,
        inventory: Inventory,
        options: Options,
        quotas: Iterable[Manifest],
    ) -> None:
        self._options = options
        self._quotas = quotas
        self._cluster = cluster
        self._claims = claims
        self._allocated = allocated
        self._inventory = inventory
        self._of_claims = cache(self._find)

    def caveats_of(self, template: Template, subject: str) -> Iterator[Caveat]:
        spec = template.spec
        if spec.device_claims:
            for each in self._of_claims(replace(PodSpec(), device_claims=spec.device_claims), template.namespace):
                yield caveat(each.id, *(name.replace("{}", subject, 1) for name in each.subjects))
        if self._lacks_classes:
            unserved = [name for name, _ in spec.requests if "/" in name and name not in self._allocatable]
            if unserved:
                yield caveat("device-classes-missing", *unserved)

    @cached_property
    def _lacks_classes(self) -> bool:
        has_none = not self._claims.objects[dra.CLASS] and not self._claims.published.is_empty
        return has_none and (CLASSES in self._inventory.unlisted or not self._inventory.is_whole)

    @cached_property
    def _allocatable(self) -> set[str]:
        """The resources that every node with devices has by itself."""
        names = [
            {name for name, amount in node.allocatable.items() if amount}
            for node in self._cluster.nodes
            if node.devices
        ]
        return set.intersection(*names) if names else set()

    @cached_property
    def _table(self) -> ClaimTable | None:
        templates = distinct_templates(self._cluster.pods)
        foreseen = tuple(Pod("", each.replacement) for each in templates if each.replacement)
        cluster = self._cluster
        snapshot = Snapshot(
            cluster.nodes,
            cluster.pods,
            daemon_sets=cluster.daemon_sets,
            foreseen=foreseen,
            network_devices=cluster.network_devices,
            claim_users=cluster.claim_users,
        )
        return claim_table(snapshot, NodeTable(cluster.nodes))

    def _find(self, spec: PodSpec, namespace: str) -> list[Caveat]:
        """The caveats of a spec's claims, with `{}` in their subjects where the pod's name goes."""
        claims = spec.device_claims
        found = [*self._of_missing_devices(claims), *self._of_version(claims), *self._of_quotas(claims, namespace)]
        found += [caveat("device-claim-idle", each.name) for each in claims if each.name in self._allocated.idle]
        table = self._table
        if table is not None and table.knows(spec):
            kind = table.kind_of(spec)
            found += selector_caveats(claims, {each for layout in table.layouts for each in layout.distinct}, "{}")
            found += self._of_running_pods(table, kind)
            if self._cluster.minor_version < SORTS_SLICES and _spans_slices(table, kind):
                found.append(caveat("device-order", "{}"))
        if any(each.extended_resource == GPU for each in claims) and self._has_gpus_by_class_and_shares:
            found.append(caveat("device-plugin-shares", "{}"))
        return found

    @cached_property
    def _has_gpus_by_class_and_shares(self) -> bool:
        has_shares = any(pod.template.spec.gpu_share for pod in self._cluster.pods)
        return has_shares and any(node.devices and not node.allocatable.get(GPU) for node in self._cluster.nodes)

    def _of_missing_devices(self, claims: Claims) -> Iterator[Caveat]:
        inventory = self._inventory
        published = self._claims.published
        requests = requests_of(claims)
        nodes = self._cluster.nodes
        is_listed = SLICES not in inventory.unlisted and inventory.is_whole
        is_listed = is_listed and any(each.live for each in self._claims.objects[dra.CLASS].values())
        if requests and nodes and published.is_empty and not is_listed and not any(node.devices for node in nodes):
            yield caveat("device-slices-missing", "{}")
        for pool, devices in published.unusable.items():
            if any(verdict(each.selectors, device).passes for each in requests for device in devices) or not devices:
                yield caveat("device-pool-unusable", pool)
            if any(not each.count for each in requests):
                yield caveat("resource-claims", f"{{}} (it asks for all devices, and the pool {pool} is unusable)")
        if any(verdict(each.selectors, device).passes for each in requests for device in published.conditional):
            yield caveat("device-binding-conditions", "{}")
        for resource in (CLAIMS, TAINT_RULES):
            if resource in inventory.unlisted and not published.is_empty:
                yield caveat("devices-unlisted", resource)

    def _of_version(self, claims: Claims) -> Iterator[Caveat]:
        """A class that the API server has stored with an extended resource shows that the feature is on."""
        oldest = self._cluster.minor_version
        if oldest >= SCORES_FIRST_AVAILABLE and any(len(each) > 1 for claim in claims for each in claim.requests):
            yield caveat("scheduler-scores", "DynamicResources (first-available lists)")
        if oldest >= SERVES_EXTENDED_RESOURCES or not self._is_version_stated():
            return
        classes = self._claims.objects[dra.CLASS]
        stored = (each if each.live else each.replaced for each in classes.values())
        if any(each and each.live and each.read(dra.DeviceClass).spec.extended_resource_name for each in stored):
            return
        for resource in filter(None, (each.extended_resource for each in claims)):
            if resource.startswith(CLASS_RESOURCE) or (
                not self._claims.published.is_empty and resource not in self._allocatable
            ):
                yield caveat("device-feature", resource)

    def _is_version_stated(self) -> bool:
        """Manifests that show no release are taken at their word."""
        return bool(
            self._options.kubernetes_version
            or self._inventory.version
            or version_of_kubelets(self._inventory.nodes.values())
        )

    @cached_property
    def _quota_keys(self) -> dict[str, list[tuple[str, str]]]:
        """For each namespace, the names of its quotas with each of their keys on claims."""
        keys: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
        for manifest in self._quotas:
            if manifest.kind == "ResourceQuota":
                hard = manifest.read(QuotaObject).spec.hard
                keys[manifest.namespace] += [(manifest.key, key) for key in hard if "resource.k" in key]
        return keys

    def _of_quotas(self, claims: Claims, namespace: str) -> Iterator[Caveat]:
        counted = {f"count/{CLAIMS}"}
        for request in requests_of(claims):
            counted.add(f"{request.device_class}.deviceclass.resource.k8s.io/devices")
            counted.add(f"requests.{CLASS_RESOURCE}{request.device_class}")
        for name, key in self._quota_keys.get(namespace, ()):
            if key in counted:
                yield caveat("device-quota", f"{name} ({key})")

    def _of_running_pods(self, table: ClaimTable, kind: int) -> Iterator[Caveat]:
        """A pod that holds unknown claims matters wherever this one could go, and others where the choice does."""
        unknown = [
            name
            for name, missing, node in self._incomplete
            if table.possible[kind, table.layout_of[node]] and (missing == "claim" or table.tracked[kind, node])
        ]
        if unknown:
            yield caveat("device-allocations-unknown", *unknown)

    @cached_property
    def _incomplete(self) -> Sequence[tuple[str, str, int]]:
        """The name, `HeldDevices.missing` and the node of each running pod of which the input lacks something."""
        rows = {node.name: row for row, node in enumerate(self._cluster.nodes)}
        pods = ((pod, pod.held_devices) for pod in self._cluster.pods if pod.node in rows)
        return [(pod.name, held.missing, rows[pod.node]) for pod, held in pods if held and held.missing]


def _spans_slices(table: ClaimTable, kind: int) -> bool:
    """Whether a request chooses among unlike devices of several slices, on a node where the choice matters."""
    for index in np.unique(table.layout_of[table.tracked[kind]]).tolist():
        layout = table.layouts[index]
        for request in requests_of(table.kinds[kind]):
            devices = [layout.devices[number] for number in layout.usable(request)]
            if request.count and len({each.slice_number for each in devices}) > 1:
                are_alike = len({replace(each, slice_number=0) for each in devices}) == 1
                if not are_alike or any(each.is_shared for each in devices):
                    return True
    return False
