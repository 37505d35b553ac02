"""A node that was bought, as a Kubernetes object."""

from __future__ import annotations

from typing import Any

import msgspec

from podfit.encoding.model import Node
from podfit.encoding.spec import CPU


def node_object(node: Node) -> dict[str, Any]:
    """The node as Kubernetes would describe it, with its price in an annotation."""
    room = {name: f"{amount}m" if name == CPU else str(amount) for name, amount in node.allocatable.items()}
    labels = dict(node.labels)
    if node.gpu_memory:
        labels["nvidia.com/gpu.memory"] = str(node.gpu_memory // 2**20)
    annotations = {"podfit/price": str(node.price or 0)}
    if node.attach_limits:
        annotations["podfit/attach-limits"] = ",".join(f"{driver}={most}" for driver, most in node.attach_limits)
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": node.name, "labels": labels, "annotations": annotations},
        "spec": {"taints": [msgspec.structs.asdict(taint) for taint in node.taints]},
        "status": {"allocatable": room, "capacity": room},
    }
