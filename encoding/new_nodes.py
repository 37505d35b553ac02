"""What a new node looks like once it has joined a cluster, beyond what a row of a table or a catalog says of it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import chain

from msgspec.structs import replace

from podfit.encoding import node_labels
from podfit.encoding.dra.gpus import claimable_gpus, gpu_count
from podfit.encoding.instance_types import AWS_PREFIXES, AZURE_PREFIX, gke_labels, instance_type, karpenter_labels
from podfit.encoding.labels import matches
from podfit.encoding.like_nodes import LikeNodes
from podfit.encoding.model import GpuSharing, Node, Snapshot
from podfit.encoding.node_labels import (
    AKS_SPOT_TAINT,
    ARCH,
    ARCH_KEYS,
    BETA_FORMS,
    CAPACITY_KEYS,
    CAPACITY_LABELS,
    CAPACITY_TYPE,
    INSTANCE_TYPE,
    KARPENTER_POOL,
    ON_DEMAND,
    OS,
    POOL_KEYS,
    SPOT,
    Cloud,
    capacity_type_of,
    well_known,
)
from podfit.encoding.node_states import as_new, with_taints
from podfit.encoding.spec import (
    CPU,
    DISK,
    GPU,
    HOSTNAME,
    MEMORY,
    PODS,
    PodSpec,
    Requirement,
    Taint,
    selector_of,
)
from podfit.encoding.static_pods import StaticPods, static_pods, usual_requests
from podfit.encoding.zone_labels import ZoneLabels

DEFAULT_DISK = 17 * 2**30
"""What pods may use of a 20 GiB root volume. That is the default on EKS, and the smallest among the large clouds."""

DEFAULT_POD_SLOTS = 110

_WELL_KNOWN_KEYS = frozenset({HOSTNAME, *BETA_FORMS, *BETA_FORMS.values(), *CAPACITY_KEYS})
_CLUSTER_PREFIXES = (
    "node-role.kubernetes.io/worker",
    "node-role.kubernetes.io/node",
    "kubernetes.io/role",
    "k8s.io/cloud-provider-aws",
    "alpha.eksctl.io/cluster-name",
    "kubernetes.azure.com/cluster",
    "kubernetes.azure.com/role",
    "cloud.google.com/gke-netd-ready",
    "iam.gke.io/",
    "node.kubernetes.io/masq-agent-ds-ready",
    "addon.gke.io/",
)
"""Of labels that a cluster gives to all of its workers."""
_GPU_PREFIXES = ("nvidia.com/gpu.present", "nvidia.com/gpu.deploy.", "feature.node.kubernetes.io/pci-10de")
"""Of labels that a cluster gives to every node with GPUs, whichever the model."""


def node_requirements(spec: PodSpec) -> list[Requirement]:
    """All those of a pod's node selector and of any term of its required node affinity."""
    return [
        *selector_of(spec.node_selector),
        *(each for term in spec.required_nodes or () for each in term.expressions),
    ]


def required_keys(spec: PodSpec) -> set[str]:
    """The node labels that a pod's node selector and required node affinity read."""
    return {each.key for each in node_requirements(spec)}


class NewNodes:
    """Completes the description of a node from the nodes that a cluster has, and from the name of its type.

    Nodes of the same instance type show its hardware. Those of them that also have every other label that the
    description states are its pool, and show how such a node is set up. What is stated is never changed.
    """

    def __init__(
        self,
        nodes: Iterable[Node],
        static: StaticPods,
        requirements: Iterable[Requirement],
        daemon_keys: Iterable[str],
    ) -> None:
        """`requirements` is all that pods and volumes ask of a node's labels, and DaemonSets ask for `daemon_keys`."""
        machines = [node for node in nodes if not node_labels.is_virtual(node.labels)]
        self.machines = LikeNodes(machines)
        self.workers = LikeNodes([node for node in machines if not node_labels.is_control_plane(node.labels)])
        self._static = static
        self._daemon_keys = set(daemon_keys)
        self._requirements = set(requirements)
        self._required_keys = {each.key for each in self._requirements}
        self._with_gpus = LikeNodes([node for node in self.workers.nodes if gpu_count(node)])
        self._by_type = self.machines.grouped(INSTANCE_TYPE)
        self.zones = ZoneLabels(self.machines, self._required_keys)
        self._pools: dict[tuple[str, frozenset[tuple[str, str]]], LikeNodes] = {}
        self._static_requests: dict[LikeNodes, Counter[str]] = {}

    @staticmethod
    def of(snapshot: Snapshot, requirements: Iterable[Requirement] = ()) -> NewNodes:
        """For that cluster. `requirements` are any beyond those of its pods and volumes."""
        specs = {template.spec for template in (*(pod.template for pod in snapshot.pods), *snapshot.daemon_sets)}
        running = snapshot.former or snapshot
        mirrors = (pod for pod in running.pods if pod.template.mirror and pod.node)
        terms = [term for claim in snapshot.claims.values() for term in claim.node_affinity or ()]
        for provisioning in {claim.provisioning for claim in snapshot.claims.values() if claim.provisioning}:
            terms += provisioning.allowed_topologies or ()
        return NewNodes(
            snapshot.known_nodes,
            static_pods((pod.name, pod.node, pod.template.spec.requests) for pod in mirrors),
            chain(requirements, *(term.expressions for term in terms), *map(node_requirements, specs)),
            (key for template in snapshot.daemon_sets for key in required_keys(template.spec)),
        )

    def is_type(self, name: str) -> bool:
        """Whether it is the name of an instance type, in this cluster or in a cloud."""
        return name in self._by_type or instance_type(name) is not None

    def of_type(self, name: str) -> LikeNodes:
        """The cluster's nodes of that instance type."""
        return self._by_type.get(name, _NO_NODES)

    def pool_of(self, node: Node, capacity_type: str = "") -> LikeNodes:
        """The workers of its type that have the labels which it states; for a new type, those of its named pool."""
        name = well_known(node.labels, INSTANCE_TYPE)
        stated = self.setup_labels(node.labels)
        if name not in self._by_type:
            name = ""
            stated = {key: value for key, value in stated.items() if key in POOL_KEYS}
            if not stated:
                return _NO_NODES
        if capacity_type := capacity_type or capacity_type_of(node.labels):
            stated[CAPACITY_TYPE] = capacity_type
        stated |= {key: value for key in (OS, ARCH) if (value := well_known(node.labels, key))}
        key = (name, frozenset(stated.items()))
        if key not in self._pools:
            candidates = self._by_type[name] if name else self.workers
            self._pools[key] = LikeNodes([each for each in candidates.nodes if _is_worker_with(each, stated)])
        return self._pools[key]

    def setup_labels(self, labels: Mapping[str, str]) -> dict[str, str]:
        """The labels that follow neither from a node's hardware nor from where it is: what its pool gives it."""
        return {
            key: value
            for key, value in labels.items()
            if not (key in _WELL_KNOWN_KEYS or key in self.zones.keys)
            and not (node_labels.describes_hardware(key) or node_labels.names_a_place(key))
        }

    def completed(self, node: Node, *, capacity_type: str = "", own_setup: bool = False) -> Node:
        """The node as it would be in this cluster, but for its hostname and what `in_zone` adds.

        `capacity_type` is for a node that states none. With `own_setup`, the node states all the labels and taints of
        its pool, and takes none from like nodes.
        """
        name = well_known(node.labels, INSTANCE_TYPE)
        same_type = self.of_type(name)
        capacity_type = capacity_type_of(node.labels) or capacity_type
        pool = self.pool_of(node, capacity_type)
        room = self._room(node, same_type, pool)
        devices = node.devices or (same_type.devices and (pool.devices or same_type.devices))
        node = replace(node, allocatable=room, devices=devices)
        if claimable_gpus(node) and not (same_type if same_type.nodes else self.machines).offer_gpus_twice:
            # A price list counts the very GPUs that the driver publishes, and no device plugin offers them again.
            room = {name: amount for name, amount in room.items() if name != GPU}
        labels = {} if own_setup else self._pool_labels(pool)
        labels = self._cluster_labels(node) | labels | self._hardware_labels(node, name, pool) | dict(node.labels)
        labels |= {key: value for key in BETA_FORMS if (value := well_known(node.labels, key))}
        labels.setdefault(OS, pool.value(OS) or "linux")
        if arch := labels.get(ARCH) or self.arch_of_type(name) or pool.value(ARCH) or self._usual_arch:
            labels[ARCH] = arch
        cloud = self._cloud(name)
        labels = self._capacity_labels(capacity_type, KARPENTER_POOL in labels, pool, cloud) | labels
        taints = [] if own_setup else self._taints(node, labels, pool)
        if cloud == "azure" and labels.get(AKS_SPOT_TAINT.key) == SPOT:
            taints.append(AKS_SPOT_TAINT)
        limits = self.machines.attach_limits | same_type.attach_limits | dict(node.attach_limits)
        return replace(
            self._with_gpu_setup(with_taints(node, taints), same_type),
            allocatable=self._less_static_pods(room, pool),
            labels=_with_beta_forms(labels),
            attach_limits=tuple(sorted(limits.items())),
        )

    def _with_gpu_setup(self, node: Node, same_type: LikeNodes) -> Node:
        """Its GPUs are shared like those of its type or, for a new type, like the cluster's other GPUs."""
        memory_of_type = min((each.gpu_memory for each in same_type.nodes), default=0)
        like = same_type if same_type.nodes else self._with_gpus
        if not (like.nodes and node.allocatable.get(GPU)) or node.gpu_sharing != GpuSharing():
            return replace(node, gpu_memory=node.gpu_memory or memory_of_type)
        # A system that registers devices may scale their memory, which no catalog knows.
        is_registered = bool(like.gpu_sharing.slots and memory_of_type)
        memory = memory_of_type if is_registered else node.gpu_memory or memory_of_type
        sharing = like.gpu_sharing if same_type.nodes else replace(like.gpu_sharing, models=())
        return replace(node, gpu_memory=memory, gpu_sharing=sharing)

    def in_zone(self, node: Node, zone: str) -> Node:
        """The node with the labels of that zone, which may be empty, and of its region."""
        return replace(node, labels=_with_beta_forms(self.zones.added_to(node.labels, zone)))

    def copy_of(self, node: Node) -> Node:
        """A further node like one of the cluster's own, in the same place and under the same name."""
        own = {key for key, value in node.labels.items() if node_labels.identifies_node(key, value, node.name)}
        labels = {key: value for key, value in node.labels.items() if key not in own}
        # Finding the pool reads every node of the type, and only static pods make it matter.
        pool = self.pool_of(replace(node, labels=labels)) if self._static else _NO_NODES
        room = self._less_static_pods(node.allocatable, pool)
        return replace(as_new(node), labels=labels, allocatable=room, images=(), do_not_disrupt=False)

    def arch_of_type(self, name: str) -> str:
        """Empty unless nodes of the type or its name tell."""
        known = instance_type(name)
        return self.of_type(name).value(ARCH) or (known.arch if known else "")

    @cached_property
    def _usual_arch(self) -> str:
        """The one that all workers have. If no node states one, amd64 where selectors treat it and arm64 alike."""
        if self.machines.values(ARCH):
            return self.workers.value(ARCH) or self.machines.value(ARCH)
        asking = [each for each in self._requirements if each.key in ARCH_KEYS]
        is_harmless = all(
            matches((each,), {each.key: "amd64"}) == matches((each,), {each.key: "arm64"}) for each in asking
        )
        return "amd64" if asking and is_harmless else ""

    def _cloud(self, type_name: str) -> Cloud | None:
        known = instance_type(type_name)
        return known.cloud if known else self._own_cloud

    @cached_property
    def _own_cloud(self) -> Cloud | None:
        return node_labels.cloud_of(dict.fromkeys(self.machines.keys, ""))

    def _room(self, node: Node, same_type: LikeNodes, pool: LikeNodes) -> dict[str, int]:
        """With a disk, the devices that every node of the type has, and their limit on pods if it is lower."""
        devices = {name: amount for name, amount in same_type.allocatable.items() if name not in (CPU, MEMORY, PODS)}
        disk = pool.disk or same_type.disk or self.workers.disk or DEFAULT_DISK
        room = dict(node.allocatable)
        for name, amount in (devices | {DISK: disk}).items():
            room.setdefault(name, amount)
        if room.get(PODS) == DEFAULT_POD_SLOTS:
            room[PODS] = min(DEFAULT_POD_SLOTS, same_type.allocatable.get(PODS, DEFAULT_POD_SLOTS))
        return room

    def _less_static_pods(self, room: Mapping[str, int], pool: LikeNodes) -> dict[str, int]:
        """The room that is left beside the static pods which at least half of the like nodes run."""
        if not self._static:
            return dict(room)
        like = pool if pool.nodes else self.workers
        if like not in self._static_requests:
            self._static_requests[like] = usual_requests(self._static, like, self.workers)
        taken = self._static_requests[like]
        return {name: max(amount - taken[name], 0) for name, amount in room.items()}

    def _pool_labels(self, pool: LikeNodes) -> dict[str, str]:
        """A label of a single node may have been set by hand, unless the node is of a named pool or is set apart."""
        if len(pool.nodes) > 1 or pool.taints or not pool.keys.isdisjoint(POOL_KEYS):
            return self.setup_labels(pool.labels)
        return {}

    def _cluster_labels(self, node: Node) -> dict[str, str]:
        labels = dict(self._labels_of_all_workers)
        if gpu_count(node):
            labels |= {key: value for key, value in self._with_gpus.labels.items() if key.startswith(_GPU_PREFIXES)}
        return labels

    @cached_property
    def _labels_of_all_workers(self) -> dict[str, str]:
        """The labels that the cluster gives to every worker, or by which a DaemonSet finds them all."""
        return {
            key: value
            for key, value in self.setup_labels(self.workers.labels).items()
            if key.startswith(_CLUSTER_PREFIXES) or (key in self._daemon_keys and key not in POOL_KEYS)
        }

    def _hardware_labels(self, node: Node, type_name: str, pool: LikeNodes) -> dict[str, str]:
        labels = gke_labels(type_name, node)
        is_karpenters = KARPENTER_POOL in node.labels or KARPENTER_POOL in pool.labels
        if is_karpenters or not pool.nodes:
            for prefix in self._karpenter_prefixes:
                labels |= karpenter_labels(type_name, node, prefix)
        shared = self.of_type(type_name).labels
        return labels | {key: value for key, value in shared.items() if node_labels.describes_hardware(key)}

    @cached_property
    def _karpenter_prefixes(self) -> list[str]:
        """The prefixes of Karpenter's labels for machines, as the nodes or else the selectors show them."""
        keys = self.workers.keys
        if not self.workers.nodes or KARPENTER_POOL in keys | self._required_keys:
            keys = keys | self._required_keys
        return [prefix for prefix in (*AWS_PREFIXES, AZURE_PREFIX) if any(key.startswith(prefix) for key in keys)]

    def _capacity_labels(
        self, capacity_type: str, is_karpenters: bool, pool: LikeNodes, cloud: Cloud | None
    ) -> dict[str, str]:
        """The node's capacity type as like nodes write it, or else as its cloud does."""
        if not capacity_type and len(pool.capacity_types) == 1 and not pool.keys.isdisjoint(CAPACITY_KEYS):
            (capacity_type,) = pool.capacity_types
        if capacity_type not in (SPOT, ON_DEMAND):
            return {CAPACITY_TYPE: capacity_type} if capacity_type else {}
        in_use = (pool.keys & CAPACITY_KEYS) or (self.workers.keys & CAPACITY_KEYS)
        if is_karpenters:
            in_use = {CAPACITY_TYPE}
        elif not self.workers.nodes and cloud is None:
            in_use = self._required_keys & CAPACITY_KEYS
        written = {}
        for each in CAPACITY_LABELS:
            is_usual = (
                cloud is not None and each.cloud == cloud and (cloud != "aws" or not (in_use or self.workers.nodes))
            )
            value = each.spot if capacity_type == SPOT else each.on_demand
            if value and (each.key in in_use or is_usual):
                written[each.key] = value
        return written or ({CAPACITY_TYPE: SPOT} if capacity_type == SPOT else {})

    def _taints(self, node: Node, labels: Mapping[str, str], pool: LikeNodes) -> list[Taint]:
        """The taints of its pool, and those that set the cluster's GPUs, spot nodes or an architecture apart."""
        taints = list(pool.taints)
        if gpu_count(node):
            taints += [taint for taint in self._with_gpus.taints if taint.key == GPU]
        if not pool.nodes:
            for kind in (capacity_type_of(labels), labels.get(ARCH, "")):
                taints += self._taints_of_kinds.get(kind, ())
        stated = {taint.key for taint in node.taints}
        return [taint for taint in taints if taint.key not in stated]

    @cached_property
    def _taints_of_kinds(self) -> dict[str, list[Taint]]:
        """For `spot` and `arm64`, the taints that all such workers have and no other: pods must opt in to them."""
        found = {}
        for kind in (SPOT, "arm64"):
            inside: list[Node] = []
            outside: list[Node] = []
            for node in self.workers.nodes:
                is_inside = kind in (capacity_type_of(node.labels), well_known(node.labels, ARCH))
                (inside if is_inside else outside).append(node)
            others = {taint for node in outside for taint in node.taints}
            found[kind] = [taint for taint in LikeNodes(inside).taints if outside and taint not in others]
        return found


_NO_NODES = LikeNodes(())


def _is_worker_with(node: Node, stated: Mapping[str, str]) -> bool:
    return not node_labels.is_control_plane(node.labels) and all(_agreements(node.labels, stated))


def _agreements(labels: Mapping[str, str], stated: Mapping[str, str]) -> Iterator[bool]:
    for key, value in stated.items():
        if key == CAPACITY_TYPE:
            yield (capacity_type_of(labels) or ON_DEMAND) == value
        elif key in BETA_FORMS:
            yield well_known(labels, key) in ("", value)
        else:
            yield labels.get(key) == value


def _with_beta_forms(labels: dict[str, str]) -> dict[str, str]:
    return labels | {beta: labels[key] for key, beta in BETA_FORMS.items() if key in labels and beta not in labels}
