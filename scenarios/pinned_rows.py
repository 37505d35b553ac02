"""Rows of a table, and manifests of Pods, that put more pods on a node than its kubelet would admit."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container, Mapping, Sequence

from msgspec.structs import replace

from podfit.encoding.model import Node, Pod, Template
from podfit.encoding.spec import PODS
from podfit.scenarios.inventory import Inventory, PodRecord


def listed_pods(inventory: Inventory) -> set[str]:
    """The names of the pods that are said to run on a node, and that no kubelet has admitted.

    A Pod's manifest counts only on a live node. Any other cluster is as its objects say.
    """
    names = set()
    for name, node in inventory.listed_as_running.items():
        record = inventory.entries.get(name)
        if isinstance(record, PodRecord) and record.node == node and not record.draft.admitted:
            is_live = node in inventory.nodes and inventory.nodes[node].live
            if record.draft.row or is_live:
                names.add(name)
    return names


def with_overflow_pending(pods: Sequence[Pod], listed: Container[str], nodes: Mapping[str, Node]) -> list[Pod]:
    """The pods, with those of the `listed` that their node has no room for pending, and pinned to that node.

    Such a pod cannot be running. The other pods have their room first, and then the listed ones in their order. A
    resource that a node does not state is not looked at.
    """
    used: defaultdict[str, Counter[str]] = defaultdict(Counter)
    pinned: dict[tuple[int, str], Template] = {}
    result = list(pods)
    for row, pod in sorted(enumerate(pods), key=lambda each: each[1].name in listed):
        if pod.node not in nodes:
            continue
        template = pod.template
        requests = dict((*template.spec.requests, (PODS, 1)))
        allocatable = nodes[pod.node].allocatable
        on_node = used[pod.node]
        fits = all(on_node[name] + requests[name] <= allocatable[name] for name in requests if name in allocatable)
        if fits or pod.name not in listed:
            on_node.update(requests)
            continue
        key = (id(template), pod.node)
        if key not in pinned:
            pinned[key] = replace(template, spec=template.spec.pinned_to(pod.node))
        result[row] = replace(pod, template=pinned[key], node="", phase="Pending")
    return result
