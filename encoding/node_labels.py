"""The labels that kubelets, clouds and autoscalers put on nodes, and what they tell."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Literal, NamedTuple, TypeAlias

from podfit.encoding.spec import GPU_MODEL, HOSTNAME, REGION, ZONE, Taint

Cloud: TypeAlias = Literal["aws", "gcp", "azure"]

OS = "kubernetes.io/os"
ARCH = "kubernetes.io/arch"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
CAPACITY_TYPE = "karpenter.sh/capacity-type"
KARPENTER_POOL = "karpenter.sh/nodepool"
AWS_ZONE_ID = "topology.k8s.aws/zone-id"
ON_DEMAND = "on-demand"
SPOT = "spot"
RESERVED = "reserved"
_LIFECYCLE = "node.kubernetes.io/lifecycle"
AKS_SPOT_TAINT = Taint("kubernetes.azure.com/scalesetpriority", SPOT)

BETA_FORMS = {
    OS: "beta.kubernetes.io/os",
    ARCH: "beta.kubernetes.io/arch",
    INSTANCE_TYPE: "beta.kubernetes.io/instance-type",
    ZONE: "failure-domain.beta.kubernetes.io/zone",
    REGION: "failure-domain.beta.kubernetes.io/region",
}
ARCH_KEYS = (ARCH, BETA_FORMS[ARCH])
POOL_KEYS = (
    KARPENTER_POOL,
    "karpenter.sh/provisioner-name",
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "agentpool",
    "kops.k8s.io/instancegroup",
    "doks.digitalocean.com/node-pool",
)
"""Each names the group that a node was made in, all of whose nodes are set up alike."""
DRIVER_ZONE_KEYS = ("topology.ebs.csi.aws.com/zone", "topology.gke.io/zone", "topology.disk.csi.azure.com/zone")
"""The CSI drivers of the clouds' disks set these to the node's zone."""


class CapacityLabel(NamedTuple):
    """How one system writes a node's capacity type."""

    key: str
    cloud: Cloud | None
    """Where a node has it in any case; None for a label that only some clusters use."""
    spot: str
    on_demand: str | None
    """None if such a node lacks the label."""


CAPACITY_LABELS = (
    CapacityLabel(CAPACITY_TYPE, "aws", SPOT, ON_DEMAND),
    CapacityLabel("eks.amazonaws.com/capacityType", "aws", "SPOT", "ON_DEMAND"),
    CapacityLabel("cloud.google.com/gke-spot", "gcp", "true", None),
    CapacityLabel("cloud.google.com/gke-provisioning", "gcp", SPOT, "standard"),
    CapacityLabel("cloud.google.com/gke-preemptible", None, "true", None),
    CapacityLabel(AKS_SPOT_TAINT.key, "azure", SPOT, None),
    CapacityLabel("kubernetes.azure.com/priority", "azure", SPOT, "regular"),
    CapacityLabel(_LIFECYCLE, None, SPOT, "normal"),
)
CAPACITY_KEYS = frozenset(each.key for each in CAPACITY_LABELS)

CONTROL_PLANE_KEYS = frozenset({"node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"})
_VIRTUAL = (("eks.amazonaws.com/compute-type", "fargate"), ("type", "virtual-kubelet"))
_CLOUD_PREFIXES: dict[Cloud, tuple[str, ...]] = {
    "aws": ("eks.amazonaws.com/", "karpenter.k8s.aws/", "k8s.io/cloud-provider-aws", "topology.k8s.aws/"),
    "gcp": ("cloud.google.com/", "topology.gke.io/"),
    "azure": ("kubernetes.azure.com/", "karpenter.azure.com/"),
}
_HARDWARE_PREFIXES = (
    "karpenter.k8s.aws/instance-",
    "eks.amazonaws.com/instance-",
    "karpenter.azure.com/sku-",
    "kubernetes.azure.com/sku-",
    "kubernetes.azure.com/accelerator",
    "cloud.google.com/machine-family",
    "cloud.google.com/gke-cpu-scaling-level",
    "cloud.google.com/gke-memory-gb-scaling-level",
    "feature.node.kubernetes.io/",
    "k8s.amazonaws.com/accelerator",
    "nvidia.com/",
    "amd.com/",
    GPU_MODEL,
)
_AUTOMATIC_PREFIXES = (
    "karpenter.sh/",
    "alpha.eksctl.io/",
    "iam.gke.io/",
    "addon.gke.io/",
    "node.kubernetes.io/masq-agent-ds-ready",
    "node.kubernetes.io/windows-build",
)
_HARDWARE_SET_BY_USERS = (GPU_MODEL, "k8s.amazonaws.com/accelerator")
_IDENTITY_KEY = re.compile(
    r"[/.-](hostname|host|node|node-?name|node-?id|nodeclaim|instance-?id|machine-?id|serial|uuid)$", re.IGNORECASE
)
_PLACE_KEY = re.compile(r"(^|[/._-])(rack|row|(sub)?block|clique|switch|chassis|network-node-layer-\d)($|[._-])")
_AWS_ZONE_ID = re.compile(r"[a-z]{3,6}[0-9]-az[0-9]+")
_REGION_OF_ZONE = re.compile(r"([a-z]{2}(?:-[a-z]+)+-\d)[a-z]|([a-z]+-[a-z]+\d+)-[a-z]")


def well_known(labels: Mapping[str, str], key: str) -> str:
    """The value of one of the labels that have a beta form, under either name; empty if there is none."""
    return labels.get(key) or labels.get(BETA_FORMS[key], "")


def capacity_type_of(labels: Mapping[str, str]) -> str:
    """`spot`, `on-demand` or `reserved`, whichever system wrote it; empty if no label tells."""
    stated = [(each, labels[each.key].lower()) for each in CAPACITY_LABELS if each.key in labels]
    if any(value in (each.spot.lower(), "preemptible") for each, value in stated):
        return SPOT
    if labels.get(CAPACITY_TYPE) == RESERVED:
        return RESERVED
    return ON_DEMAND if stated else ""


def cloud_of(labels: Mapping[str, str]) -> Cloud | None:
    """The cloud whose own labels are among these."""
    return next((cloud for cloud, starts in _CLOUD_PREFIXES.items() if any(k.startswith(starts) for k in labels)), None)


def region_of_zone(zone: str) -> str:
    """The region that a zone's name shows, as `us-east-1a` and `us-central1-a` do; empty for any other name."""
    found = _REGION_OF_ZONE.fullmatch(zone)
    return (found[1] or found[2]) if found else ""


def is_aws_zone_id(zone: str) -> bool:
    """Whether it is like `use1-az1`. Price sheets name zones so, since `us-east-1a` differs from account to account."""
    return _AWS_ZONE_ID.fullmatch(zone) is not None


def is_control_plane(labels: Mapping[str, str]) -> bool:
    return not CONTROL_PLANE_KEYS.isdisjoint(labels)


def is_virtual(labels: Mapping[str, str]) -> bool:
    """Whether the node stands for a service that runs pods, such as Fargate, and is no machine that can be bought."""
    return any(labels.get(key) == value for key, value in _VIRTUAL)


def describes_hardware(key: str) -> bool:
    """Whether the label follows from the type of machine, whichever pool it is in."""
    return key.startswith(_HARDWARE_PREFIXES) and not names_a_place(key)


def is_automatic(key: str) -> bool:
    """Whether a kubelet, a cloud, an autoscaler or a device's driver sets the label, so that no user has to."""
    if key in (HOSTNAME, *BETA_FORMS, *BETA_FORMS.values(), *POOL_KEYS, *DRIVER_ZONE_KEYS):
        return True
    if key in CAPACITY_KEYS:
        return key != _LIFECYCLE
    if any(key.startswith(prefixes) for prefixes in (*_CLOUD_PREFIXES.values(), _AUTOMATIC_PREFIXES)):
        return True
    return describes_hardware(key) and key not in _HARDWARE_SET_BY_USERS


def names_a_place(key: str) -> bool:
    """Whether the label tells where in a zone a machine stands, such as its rack."""
    return _PLACE_KEY.search(key) is not None


def identifies_node(key: str, value: str, node_name: str) -> bool:
    """Whether a label of that node is one that no other node has the same value of."""
    if key.startswith("node-role.kubernetes.io/") or key in (*BETA_FORMS, *BETA_FORMS.values(), *POOL_KEYS):
        return False
    is_own_name = value == node_name and "/" in key and not key.endswith("zone") and not names_a_place(key)
    return key == HOSTNAME or _IDENTITY_KEY.search(key) is not None or is_own_name
