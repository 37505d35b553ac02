"""Claims, as the scheduler's four volume plugins see them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec import field
from msgspec.structs import replace

from podfit.encoding.caveats import Caveat, caveat
from podfit.encoding.model import Claim, Pod, Template
from podfit.encoding.spec import ZONE, NodeTerm, Requirement
from podfit.scenarios.formats.decoding import Unchecked, located
from podfit.scenarios.inventory import Draft, Manifest
from podfit.scenarios.kinds import api, podspec
from podfit.scenarios.notes import Notes
from podfit.scenarios.workloads.controllers import Object

_MIGRATED = {
    "aws_elastic_block_store": ("kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    "gce_persistent_disk": ("kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    "azure_disk": ("kubernetes.io/azure-disk", "disk.csi.azure.com"),
    "cinder": ("kubernetes.io/cinder", "cinder.csi.openstack.org"),
    "portworx_volume": ("kubernetes.io/portworx-volume", "pxd.portworx.com"),
}
"""For each in-tree source, its provisioner and the CSI driver that has taken it over."""
_ZONAL_DRIVERS = ("ebs.csi.aws.com", "ebs.csi.eks.amazonaws.com", "pd.csi.storage.gke.io", "disk.csi.azure.com")
_ZONE_LABELS = (
    ZONE,
    "topology.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region",
)
_CLASS = "volume.beta.kubernetes.io/storage-class"
_SELECTED_NODE = "volume.kubernetes.io/selected-node"
_DEFAULT_CLASS = ("storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class")
STORAGE_ANNOTATIONS = (_CLASS, _SELECTED_NODE, *_DEFAULT_CLASS)
_UNBOUND = "pod has unbound immediate PersistentVolumeClaims"


class _VolumeAffinity(Unchecked):
    required: api.NodeSelector | None = None


class _ClaimReference(Unchecked):
    name: str = ""
    namespace: str = ""


class VolumeSpec(api.VolumeSource):
    csi: api.Disk | None = None
    local: Unchecked | None = None
    node_affinity: _VolumeAffinity = field(default_factory=_VolumeAffinity)
    claim_ref: _ClaimReference | None = None


class _ClaimStatus(Unchecked):
    phase: str = ""


class ClaimObject(Unchecked):
    spec: api.ClaimSpec = field(default_factory=api.ClaimSpec)
    status: _ClaimStatus = field(default_factory=_ClaimStatus)


class _TopologyLabel(Unchecked):
    key: str
    values: tuple[str, ...] = ()


class _Topology(Unchecked):
    match_label_expressions: tuple[_TopologyLabel, ...] = ()


class StorageClass(Unchecked):
    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[_Topology, ...] = ()


class StorageCapacity(Unchecked):
    storage_class_name: str = ""


class _DriverLimit(Unchecked):
    count: api.Count | None = None


class _Driver(Unchecked):
    name: str
    allocatable: _DriverLimit = field(default_factory=_DriverLimit)


class CsiNodeSpec(Unchecked):
    drivers: tuple[_Driver, ...] | None = None


def claim_spec(metadata: api.Metadata, spec: api.ClaimSpec) -> api.ClaimSpec:
    """With the class that the older annotation names, which wins."""
    name = metadata.annotations.get(_CLASS, spec.storage_class_name)
    return replace(spec, storage_class_name=name)


def _disk(source: api.VolumeSource) -> tuple[str, str]:
    """The CSI driver and the handle of an in-tree disk; empty for any other source."""
    for name, (_, driver) in _MIGRATED.items():
        if disk := getattr(source, name):
            handle = disk.volume_id or disk.pd_name or disk.disk_uri
            return driver, handle.rpartition("/")[2] if handle.startswith("aws://") else handle
    return "", ""


def _leaves_zone_open(storage_class: StorageClass, driver: str) -> bool:
    """Whether a volume of the class is tied to one of several zones."""
    topologies = storage_class.allowed_topologies
    if not topologies:
        return driver in _ZONAL_DRIVERS
    return len(topologies) > 1 or any(len(each.values) > 1 for each in topologies[0].match_label_expressions)


class Storage:
    """The claims of a cluster, each resolved to its volume or its class when a pod first names it."""

    def __init__(self, manifests: Iterable[Manifest]) -> None:
        self.claims: dict[str, Claim] = {}
        self.attach_limits: dict[str, tuple[tuple[str, int], ...]] = {}
        self._given: dict[str, Manifest] = {}
        self._volumes: dict[str, tuple[Manifest, VolumeSpec]] = {}
        self._reserved: dict[str, str] = {}
        """The volume whose `claimRef` names a claim."""
        self._classes: dict[str, StorageClass] = {}
        self._default_class: str | None = None
        self._tracked: set[str] = set()
        """Classes whose free space is published."""
        self._assumed: dict[str, str] = {}
        """A warning for a claim, which is given if a pending pod uses it."""
        self._caveat_ids: dict[str, str] = {}
        self._caveat_ids_if_shared: dict[str, str] = {}
        self._immediate_disks: list[str] = []
        """The claims whose volumes will be made in a zone that the provisioner picks."""
        self._in_use: set[str] = set()
        """The claims that live pods name, and which therefore exist."""
        for manifest in manifests:
            self._read(manifest)
        for name in self._given:
            self._resolve(name, None)

    def _read(self, manifest: Manifest) -> None:
        match manifest.identity[:2]:
            case "", "PersistentVolumeClaim":
                self._given[manifest.key] = manifest
            case "", "PersistentVolume":
                spec = manifest.read(Object[VolumeSpec]).spec
                self._volumes[manifest.name] = manifest, spec
                if spec.claim_ref and not manifest.live:
                    self._reserved[f"{spec.claim_ref.namespace}/{spec.claim_ref.name}"] = manifest.name
            case "storage.k8s.io", "StorageClass":
                self._classes[manifest.name] = manifest.read(StorageClass)
                if any(manifest.metadata.annotations.get(key) == "true" for key in _DEFAULT_CLASS):
                    self._default_class = manifest.name
            case "storage.k8s.io", "CSIStorageCapacity":
                self._tracked.add(manifest.read(StorageCapacity).storage_class_name)
            case "storage.k8s.io", "CSINode":
                drivers = manifest.read(Object[CsiNodeSpec]).spec.drivers or ()
                limits = [(each.name, each.allocatable.count) for each in drivers if each.allocatable.count is not None]
                self.attach_limits[manifest.name] = tuple(sorted(limits))

    def learn(self, draft: Draft) -> None:
        """Notes the claims of a live pod. A StatefulSet does not make those again for the pod's replacement."""
        for volume in draft.spec.volumes:
            if volume.persistent_volume_claim:
                self._in_use.add(f"{draft.namespace}/{volume.persistent_volume_claim.claim_name}")

    def claims_of(self, draft: Draft, pod: str) -> tuple[str, ...]:
        """The claims of the pod named `namespace/name`. A disk that it names directly gets a claim of its own."""
        names = [self._resolve(f"{draft.namespace}/{name}", spec) for name, spec in draft.claims]
        for volume in draft.spec.volumes:
            if volume.persistent_volume_claim:
                names.append(self._resolve(f"{draft.namespace}/{volume.persistent_volume_claim.claim_name}", None))
            elif volume.ephemeral:
                names.append(self._resolve(f"{pod}-{volume.name}", volume.ephemeral.volume_claim_template.spec))
            elif volume.iscsi or volume.rbd or any(_disk(volume)):
                driver, handle = _disk(volume)
                protocol = "iscsi" if volume.iscsi else "rbd"
                name = f"{driver}/{handle}" if driver else f"inline/{protocol}"
                self.claims[name] = Claim(name, handle, driver)
                if volume.iscsi or volume.rbd or volume.gce_persistent_disk or volume.aws_elastic_block_store:
                    self._caveat_ids_if_shared[name] = "shared-disk"
                names.append(name)
        return tuple(dict.fromkeys(names))

    def _resolve(self, name: str, template: api.ClaimSpec | None) -> str:
        if name in self.claims:
            return name
        if manifest := self._given.get(name):
            self.claims[name] = self._existing(manifest)
        elif template is not None and name not in self._in_use:
            self.claims[name] = self._claim(name, template, live=False)
        else:
            self._caveat_ids[name] = "claim-missing"
        return name

    def _existing(self, manifest: Manifest) -> Claim:
        # Applying a claim over its live namesake leaves it bound as it was.
        manifest = manifest.replaced or manifest
        given = manifest.read(ClaimObject)
        name = manifest.key
        annotations = manifest.metadata.annotations
        if manifest.metadata.deletion_timestamp:
            return Claim(name, refusal=f'persistentvolumeclaim "{manifest.name}" is being deleted')
        if given.status.phase == "Lost":
            lost = f'bound to non-existent persistentvolume "{given.spec.volume_name}"'
            return Claim(name, refusal=f'persistentvolumeclaim "{manifest.name}" {lost}')
        claim = self._claim(name, claim_spec(manifest.metadata, given.spec), manifest.live)
        if (node := annotations.get(_SELECTED_NODE)) and not given.spec.volume_name:
            self._caveat_ids_if_shared.pop(name, None)
            return replace(claim, node_affinity=(NodeTerm(fields=(Requirement("metadata.name", "In", (node,)),)),))
        return claim

    def _claim(self, name: str, spec: api.ClaimSpec, live: bool) -> Claim:
        claim = Claim(
            name,
            single_pod="ReadWriteOncePod" in spec.access_modes,
            single_node=not {"ReadWriteMany", "ReadOnlyMany"}.intersection(spec.access_modes),
        )
        volume_name = spec.volume_name or self._reserved.get(name)
        class_name = self._default_class if spec.storage_class_name is None else spec.storage_class_name
        storage_class = self._classes.get(class_name or "")
        if volume_name in self._volumes:
            return self._bound(claim, *self._volumes[volume_name])
        if storage_class is not None:
            claim = replace(
                claim, driver=dict(_MIGRATED.values()).get(storage_class.provisioner, storage_class.provisioner)
            )
        delayed = storage_class is not None and storage_class.volume_binding_mode == "WaitForFirstConsumer"
        if volume_name:
            self._caveat_ids[name] = "volume-missing"
            return replace(claim, volume=volume_name)
        if live and not delayed and (self._classes or class_name == ""):
            return replace(claim, refusal=_UNBOUND)
        if class_name == "" or (storage_class and storage_class.provisioner == "kubernetes.io/no-provisioner"):
            self._caveat_ids[name] = "static-volumes"
        elif storage_class is None and live:
            self._caveat_ids[name] = "claim-unbound"
        elif storage_class is None:
            self._assumed[name] = "The storage class is not in the input, so a volume is assumed on any node, for {}."
        else:
            if class_name in self._tracked:
                self._caveat_ids[name] = "storage-capacity"
            if not delayed:
                self._assumed[name] = (
                    "Binding is immediate, so the volume is assumed to land where its pod goes, for {}."
                )
                if _leaves_zone_open(storage_class, claim.driver):
                    self._immediate_disks.append(name)
            if not {"ReadWriteMany", "ReadOnlyMany", "ReadWriteOncePod"}.intersection(spec.access_modes):
                self._caveat_ids_if_shared[name] = "shared-new-volume"
            terms = [
                NodeTerm(tuple(Requirement(each.key, "In", each.values) for each in topology.match_label_expressions))
                for topology in storage_class.allowed_topologies
            ]
            return replace(claim, node_affinity=tuple(terms) or None)
        return claim

    def _bound(self, claim: Claim, manifest: Manifest, volume: VolumeSpec) -> Claim:
        driver, handle = (volume.csi.driver, volume.csi.volume_handle) if volume.csi else _disk(volume)
        with located(f"{manifest.place}: spec.nodeAffinity"):
            affinity = podspec.required_nodes(api.NodeAffinity(volume.node_affinity.required))
        return replace(
            claim,
            volume=handle or manifest.name,
            driver=driver,
            node_affinity=affinity,
            zones=podspec.pairs({key: value for key, value in manifest.metadata.labels.items() if key in _ZONE_LABELS}),
            local=volume.local is not None or volume.host_path is not None,
        )

    def caveats_of(self, claims: Iterable[str]) -> list[Caveat]:
        """The caveats of a pod that uses those claims, whichever other pods use them."""
        return [caveat(self._caveat_ids[name], name) for name in claims if name in self._caveat_ids]

    def caveats_in_cluster(self, pods: Sequence[Pod], several_zones: bool) -> dict[str, Caveat]:
        """By claim, the caveats that hold only since several of the pods share it, or there are several zones."""
        found = {name: caveat("immediate-volume", name) for name in self._immediate_disks if several_zones}
        if self._caveat_ids_if_shared:
            users = Counter(name for pod in pods for name in pod.template.claims)
            found |= self.caveats_if_shared(name for name, count in users.items() if count > 1)
        return found

    def caveats_if_shared(self, claims: Iterable[str]) -> dict[str, Caveat]:
        """By claim, the caveats that these have if more than one pod uses each."""
        caveat_ids = self._caveat_ids_if_shared
        return {name: caveat(caveat_ids[name], name) for name in claims if name in caveat_ids}

    def report(self, pending: Iterable[Template], warnings: Notes) -> None:
        """Says what was assumed of the claims that pending pods use."""
        for template in pending:
            for name in template.claims:
                if name in self._assumed:
                    warnings.add(self._assumed[name], name)
