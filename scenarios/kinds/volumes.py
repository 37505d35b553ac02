"""The parts of the Kubernetes storage API that podfit reads."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from msgspec import field
from msgspec.structs import replace

from podfit.scenarios.formats.decoding import Unchecked
from podfit.scenarios.formats.quantity import Quantity
from podfit.scenarios.inventory import Manifest
from podfit.scenarios.kinds import api
from podfit.scenarios.kinds.storage_drivers import MIGRATED

CLASS = "volume.beta.kubernetes.io/storage-class"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
DEFAULT_CLASS = ("storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class")
STORAGE_ANNOTATIONS = (CLASS, SELECTED_NODE, *DEFAULT_CLASS)


class _VolumeAffinity(Unchecked):
    required: api.NodeSelector | None = None


class _ClaimReference(Unchecked):
    name: str = ""
    namespace: str = ""


class VolumeSpec(api.VolumeSource):
    csi: api.Disk | None = None
    local: Unchecked | None = None
    fc: Unchecked | None = None
    vsphere_volume: Unchecked | None = None
    node_affinity: _VolumeAffinity = field(default_factory=_VolumeAffinity)
    claim_ref: _ClaimReference | None = None
    storage_class_name: str = ""
    capacity: dict[str, Quantity] = {}
    access_modes: tuple[str, ...] = ()
    volume_mode: str = "Filesystem"


class _Phase(Unchecked):
    phase: str = ""


class VolumeObject(Unchecked):
    spec: VolumeSpec = field(default_factory=VolumeSpec)
    status: _Phase = field(default_factory=_Phase)


class _ClaimStatus(_Phase):
    capacity: dict[str, Quantity] = {}


class ClaimObject(Unchecked):
    spec: api.ClaimSpec = field(default_factory=api.ClaimSpec)
    status: _ClaimStatus = field(default_factory=_ClaimStatus)


class _TopologyLabel(Unchecked):
    key: str
    values: tuple[str, ...] = ()


class _Topology(Unchecked):
    match_label_expressions: tuple[_TopologyLabel, ...] = ()


class _ClassParameters(Unchecked):
    """The parameters by which Google's and Azure's drivers are told to replicate a disk over zones."""

    type: str = ""
    replication_type: str = field(default="", name="replication-type")
    sku_name: str = ""
    skuname: str = ""
    storage_account_type: str = ""
    storageaccounttype: str = ""

    @property
    def is_regional(self) -> bool:
        sku = self.sku_name or self.skuname or self.storage_account_type or self.storageaccounttype
        is_zone_redundant = sku.upper().endswith("_ZRS")
        return is_zone_redundant or self.replication_type == "regional-pd" or self.type.endswith("-high-availability")


class StorageClass(Unchecked):
    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    allow_volume_expansion: bool | None = None
    allowed_topologies: tuple[_Topology, ...] = ()
    parameters: _ClassParameters = field(default_factory=_ClassParameters)


class CsiStorageCapacity(Unchecked):
    storage_class_name: str = ""
    node_topology: api.LabelSelector | None = None
    capacity: Quantity | None = None
    maximum_volume_size: Quantity | None = None


class CsiDriverSpec(Unchecked):
    attach_required: bool = True
    storage_capacity: bool = False
    prevent_pod_scheduling_if_missing: bool = False


class CsiDriver(Unchecked):
    spec: CsiDriverSpec = field(default_factory=CsiDriverSpec)


class _DriverLimit(Unchecked):
    count: api.Count | None = None


class _Driver(Unchecked):
    name: str
    allocatable: _DriverLimit = field(default_factory=_DriverLimit)
    topology_keys: tuple[str, ...] | None = None


class CsiNodeSpec(Unchecked):
    drivers: tuple[_Driver, ...] | None = None


class TemplatedClaim(NamedTuple):
    spec: api.ClaimSpec
    ephemeral: bool


TemplatedClaims: TypeAlias = dict[str, TemplatedClaim]


def default_class(manifests: Iterable[Manifest]) -> str | None:
    """The StorageClass of a claim that names none."""
    classes = (each for each in manifests if each.identity[:2] == ("storage.k8s.io", "StorageClass"))
    names = [
        each.name for each in classes if any(each.metadata.annotations.get(key) == "true" for key in DEFAULT_CLASS)
    ]
    return names[-1] if names else None


def claim_spec(metadata: api.Metadata, spec: api.ClaimSpec) -> api.ClaimSpec:
    """The claim's spec with the class that the older annotation names, which wins."""
    name = metadata.annotations.get(CLASS, spec.storage_class_name)
    return replace(spec, storage_class_name=name)


def is_single_node(access_modes: Iterable[str]) -> bool:
    return {"ReadWriteMany", "ReadOnlyMany"}.isdisjoint(access_modes)


def in_tree_disk(source: api.VolumeSource) -> tuple[str, str]:
    """The CSI driver and the handle of an in-tree disk; empty for any other source."""
    for name, (_, driver) in MIGRATED.items():
        if disk := getattr(source, name):
            handle = disk.volume_id or disk.pd_name or disk.disk_uri
            return driver, handle.rpartition("/")[2] if handle.startswith("aws://") else handle
    return "", ""
