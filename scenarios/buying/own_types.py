"""A cluster's own kinds of node, as a catalog."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean

from msgspec.structs import replace

from podfit.encoding.dra.gpus import gpu_count
from podfit.encoding.errors import InputError
from podfit.encoding.like_nodes import LikeNodes
from podfit.encoding.model import Node, NodeType
from podfit.encoding.new_nodes import NewNodes
from podfit.encoding.node_labels import (
    ARCH,
    CAPACITY_KEYS,
    CONTROL_PLANE_KEYS,
    INSTANCE_TYPE,
    OS,
    POOL_KEYS,
    capacity_type_of,
    describes_hardware,
    well_known,
)
from podfit.encoding.node_states import as_new
from podfit.encoding.spec import CPU, GPU, GPU_MODEL, MEMORY

_BYTES_PER_CORE = 8 * 2**30
_CORES_PER_GPU = 32
"""Roughly what clouds charge for memory and for a GPU, against a core."""
CORES_PER_UNIT = {CPU: 1 / 1000, MEMORY: 1 / _BYTES_PER_CORE, GPU: _CORES_PER_GPU}
"""What a millicore, a byte and a GPU weigh."""


def size_in_cores(amounts: Mapping[str, int]) -> float:
    """CPU, memory and GPUs in one figure."""
    return sum(amounts.get(name, 0) * cores for name, cores in CORES_PER_UNIT.items())


def own_types(new_nodes: NewNodes, notes: list[str]) -> tuple[tuple[NodeType, ...], bool]:
    """A type for each kind of worker, and whether they have prices. Unless all do, each costs its size in cores."""
    groups = defaultdict(list)
    for node in new_nodes.workers.nodes or map(_as_worker, new_nodes.machines.nodes):
        if node.allocatable.get(CPU) or node.allocatable.get(MEMORY):
            groups[_kind(node, new_nodes)].append(node)
    if not groups:
        raise InputError("catalog: the cluster has no nodes whose types could serve, so a catalog is needed")
    is_priced = all(any(node.price is not None for node in nodes) for nodes in groups.values())
    notes.append("With no catalog, new nodes are of the types that the cluster has.")
    if not is_priced:
        notes.append(
            f"As prices are missing, cost is in cores: {_BYTES_PER_CORE >> 30} GiB of memory counts as one more, "
            f"and a GPU as {_CORES_PER_GPU}. Give a catalog for a cost in money."
        )
    return tuple(NodeType(_typical(LikeNodes(nodes), new_nodes, is_priced)) for nodes in groups.values()), is_priced


def _as_worker(node: Node) -> Node:
    """A machine like that of a control plane, without its role."""
    labels = {key: value for key, value in node.labels.items() if key not in CONTROL_PLANE_KEYS}
    return replace(
        node, labels=labels, taints=tuple(each for each in node.taints if each.key not in CONTROL_PLANE_KEYS)
    )


def _kind(node: Node, new_nodes: NewNodes) -> object:
    """Equal for the nodes of one type in one pool. Where no label names the pool, their other labels stand for it."""
    labels = node.labels
    pool = {key: labels[key] for key in POOL_KEYS if key in labels}
    pool = pool or new_nodes.setup_labels(LikeNodes([node]).labels)
    room = node.allocatable
    size = well_known(labels, INSTANCE_TYPE) or (room.get(CPU), round(room.get(MEMORY, 0) / 2**30))
    gpus = (room.get(GPU, 0), labels.get(GPU_MODEL), node.gpu_sharing.systems)
    hardware = (size, gpus, well_known(labels, ARCH), well_known(labels, OS))
    devices = node.devices.hardware if node.devices else ()
    return hardware, devices, frozenset(pool.items()), frozenset(as_new(node).taints), capacity_type_of(labels)


def _typical(like: LikeNodes, new_nodes: NewNodes, is_priced: bool) -> Node:
    """What all the nodes have, in no zone."""
    room = like.allocatable
    labels = new_nodes.setup_labels(like.labels)
    labels |= {key: value for key, value in like.labels.items() if describes_hardware(key) or key in CAPACITY_KEYS}
    labels |= {key: value for key in (INSTANCE_TYPE, OS, ARCH) if (value := like.value(key))}
    if is_priced:
        price = round(fmean(node.price for node in like.nodes if node.price is not None), 6)
    else:
        price = max(round(size_in_cores({**room, GPU: min(map(gpu_count, like.nodes))}), 1), 0.1)
    return Node(
        like.value(INSTANCE_TYPE) or f"like-{like.nodes[0].name}",
        room,
        labels,
        tuple(like.taints),
        attach_limits=tuple(sorted(like.attach_limits.items())),
        gpu_memory=min(node.gpu_memory for node in like.nodes),
        price=price,
        gpu_sharing=like.gpu_sharing,
        devices=like.devices,
    )
