"""The parts of the Kubernetes pod API that podfit reads."""

from __future__ import annotations

from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta, Struct, field

from podfit.scenarios.formats.decoding import UNKNOWN_KEYS, Closed, Record, Unchecked
from podfit.scenarios.formats.quantity import Quantity
from podfit.scenarios.kinds.security import Handler, Lifecycle, SecurityContext

Count: TypeAlias = Annotated[int, Meta(ge=0, lt=2**31)]
Positive: TypeAlias = Annotated[int, Meta(ge=1, lt=2**31)]
Priority: TypeAlias = Annotated[int, Meta(ge=-(2**31), lt=2**31)]
Weight: TypeAlias = Annotated[int, Meta(ge=1, le=100)]
PortNumber: TypeAlias = Annotated[int, Meta(ge=0, le=65535)]
Key: TypeAlias = Annotated[str, Meta(min_length=1)]
LabelOperator: TypeAlias = Literal["In", "NotIn", "Exists", "DoesNotExist"]
Policy: TypeAlias = Literal["Honor", "Ignore"]

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
UNREAD_POD_FIELDS = (
    *("automountServiceAccountToken", "dnsConfig", "dnsPolicy", "enableServiceLinks", "ephemeralContainers"),
    *("evictionResponders", "hostAliases", "hostname", "hostnameOverride", "imagePullSecrets", "readinessGates"),
    *("restartPolicy", "serviceAccount", "serviceAccountName", "setHostnameAsFQDN", "shareProcessNamespace"),
    *("subdomain", "terminationGracePeriodSeconds"),
)
"""The fields of a pod's spec that do not bear on placement."""
_HARMLESS = frozenset(
    (
        *UNREAD_POD_FIELDS,
        *("name", "image", "imagePullPolicy", "command", "args", "workingDir", "env", "envFrom", "resizePolicy"),
        *("volumeMounts", "volumeDevices", "livenessProbe", "readinessProbe", "startupProbe", "lifecycle"),
        *("terminationMessagePath", "terminationMessagePolicy", "stdin", "stdinOnce", "tty"),
    )
)
"""With those of a container. Charts often have one at the wrong level, where it changes nothing either."""


class OwnerReference(Struct, rename="camel", frozen=True, gc=False):
    kind: str
    name: str
    api_version: str = ""
    uid: str = ""
    controller: bool = False


class Metadata(Record):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()
    deletion_timestamp: str | None = None
    generation: int | None = None

    unread = ("creationTimestamp",)


class DatedMetadata(Metadata):
    creation_timestamp: str | None = None


class LabelRequirement(Closed):
    key: Key
    operator: LabelOperator
    values: tuple[str, ...] = ()


class LabelSelector(Closed):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[LabelRequirement, ...] = ()


class NodeRequirement(Closed):
    key: Key
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: tuple[str, ...] = ()


class NodeSelectorTerm(Closed):
    match_expressions: tuple[NodeRequirement, ...] = ()
    match_fields: tuple[NodeRequirement, ...] = ()


class NodeSelector(Closed):
    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()


class PreferredNodeTerm(Closed):
    weight: Weight
    preference: NodeSelectorTerm = field(default_factory=NodeSelectorTerm)


class NodeAffinity(Closed):
    required: NodeSelector | None = field(default=None, name=_REQUIRED)
    preferred: tuple[PreferredNodeTerm, ...] = field(default=(), name=_PREFERRED)


class PodAffinityTerm(Closed):
    topology_key: Key
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class WeightedPodTerm(Closed):
    weight: Weight
    pod_affinity_term: PodAffinityTerm


class PodAffinity(Closed):
    required: tuple[PodAffinityTerm, ...] = field(default=(), name=_REQUIRED)
    preferred: tuple[WeightedPodTerm, ...] = field(default=(), name=_PREFERRED)


class Affinity(Closed):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class SpreadConstraint(Closed):
    max_skew: Positive
    topology_key: Key
    when_unsatisfiable: Literal["DoNotSchedule", "ScheduleAnyway"] = "DoNotSchedule"
    label_selector: LabelSelector | None = None
    min_domains: Positive = 1
    node_affinity_policy: Policy = "Honor"
    node_taints_policy: Policy = "Ignore"
    match_label_keys: tuple[str, ...] = ()


class Toleration(Closed):
    key: str = ""
    operator: Literal["", "Equal", "Exists", "Gt", "Lt"] = ""
    value: str = ""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] = ""
    toleration_seconds: int | None = None


class Resources(Closed):
    requests: dict[str, Quantity] = {}
    limits: dict[str, Quantity] = {}
    claims: tuple[Any, ...] = ()


class Port(Record):
    container_port: PortNumber = 0
    host_port: PortNumber = 0
    protocol: str = "TCP"
    host_ip: str = field(default="", name="hostIP")


class RestartRule(Unchecked):
    action: str = ""


class Container(Record):
    name: str = ""
    image: str = ""
    resources: Resources = field(default_factory=Resources)
    ports: tuple[Port, ...] = ()
    restart_policy: str = ""
    security_context: SecurityContext | None = None
    liveness_probe: Handler | None = None
    readiness_probe: Handler | None = None
    startup_probe: Handler | None = None
    lifecycle: Lifecycle | None = None
    restart_policy_rules: tuple[RestartRule, ...] = ()
    unknown_keys: tuple[str, ...] = field(default=(), name=UNKNOWN_KEYS)

    harmless = _HARMLESS


class ClaimResources(Unchecked):
    requests: dict[str, Quantity] = {}


class ClaimSpec(Unchecked):
    storage_class_name: str | None = None
    volume_name: str = ""
    access_modes: tuple[str, ...] = ()
    volume_mode: str = "Filesystem"
    selector: LabelSelector | None = None
    resources: ClaimResources = field(default_factory=ClaimResources)


class ClaimTemplate(Unchecked):
    metadata: Metadata = field(default_factory=Metadata)
    spec: ClaimSpec = field(default_factory=ClaimSpec)


class ClaimSource(Unchecked):
    claim_name: str


class EphemeralSource(Unchecked):
    volume_claim_template: ClaimTemplate


class Disk(Unchecked):
    """Whichever field names the disk, in a CSI source or one of the older in-tree ones."""

    driver: str = ""
    volume_handle: str = ""
    volume_id: str = field(default="", name="volumeID")
    pd_name: str = ""
    disk_uri: str = field(default="", name="diskURI")
    read_only: bool = False


class IscsiDisk(Unchecked):
    iqn: str = ""
    read_only: bool = False


class CephDisk(Unchecked):
    monitors: tuple[str, ...] = ()
    pool: str = "rbd"
    image: str = ""
    read_only: bool = False


class VolumeSource(Unchecked):
    host_path: Unchecked | None = None
    aws_elastic_block_store: Disk | None = None
    gce_persistent_disk: Disk | None = None
    azure_disk: Disk | None = None
    cinder: Disk | None = None
    portworx_volume: Disk | None = None
    iscsi: IscsiDisk | None = None
    rbd: CephDisk | None = None


class EmptyDir(Unchecked):
    medium: str = ""


class ImageSource(Unchecked):
    reference: str = ""


class Volume(VolumeSource):
    name: str = ""
    empty_dir: EmptyDir | None = None
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: EphemeralSource | None = None
    image: ImageSource | None = None
    # Any node can mount these, but the restricted Pod Security Standard forbids them.
    azure_file: Unchecked | None = None
    cephfs: Unchecked | None = None
    fc: Unchecked | None = None
    flex_volume: Unchecked | None = None
    git_repo: Unchecked | None = None
    glusterfs: Unchecked | None = None
    nfs: Unchecked | None = None
    vsphere_volume: Unchecked | None = None


class Named(Unchecked):
    name: str = ""


class PodResourceClaim(Named):
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class SchedulingGroup(Record):
    pod_group_name: str = ""


class GangMinimum(Record):
    min_count: Count = 0


class GangPolicy(Record):
    gang: GangMinimum | None = None


class WorkloadReference(Record):
    name: str
    pod_group: str
    pod_group_replica_key: str = ""


class PodSpec(Record):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources | None = None
    overhead: dict[str, Quantity] = {}
    node_name: str = ""
    node_selector: dict[str, str] = {}
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    host_network: bool = False
    priority: Priority | None = None
    priority_class_name: str = ""
    preemption_policy: str = ""
    runtime_class_name: str = ""
    scheduler_name: str = ""
    scheduling_gates: tuple[Named, ...] = ()
    resource_claims: tuple[PodResourceClaim, ...] = ()
    volumes: tuple[Volume, ...] = ()
    scheduling_group: SchedulingGroup | None = None
    workload_ref: WorkloadReference | None = None
    active_deadline_seconds: int | None = None
    security_context: SecurityContext | None = None
    host_pid: bool = field(default=False, name="hostPID")
    host_ipc: bool = field(default=False, name="hostIPC")
    host_users: bool | None = None
    os: Named | None = None
    resize_totals: dict[str, Quantity] = field(default_factory=dict, name="podfit/resizeTotals")
    """What the containers of a live pod hold together from Kubernetes 1.37, where that is less than their sum."""
    unknown_keys: tuple[str, ...] = field(default=(), name=UNKNOWN_KEYS)

    harmless = _HARMLESS

    @property
    def all_containers(self) -> tuple[Container, ...]:
        """The containers, and then the init containers."""
        return self.containers + self.init_containers


class PodTemplate(Record):
    metadata: Metadata = field(default_factory=Metadata)
    spec: PodSpec = field(default_factory=PodSpec)


class StatusResources(Unchecked):
    requests: dict[str, Quantity] = {}


class ContainerStatus(Unchecked):
    name: str = ""
    resources: StatusResources | None = None
    allocated_resources: dict[str, Quantity] = {}


class Condition(Unchecked):
    type: str = ""
    status: str = ""
    reason: str = ""


class PodStatus(Unchecked):
    phase: Literal["", "Pending", "Running", "Succeeded", "Failed", "Unknown"] = ""
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    conditions: tuple[Condition, ...] = ()
    reason: str = ""
    nominated_node_name: str = ""
    start_time: str | None = None
    resources: StatusResources | None = None
    allocated_resources: dict[str, Quantity] = {}
