"""The accelerators that a catalog lists, and that were counted under no resource."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from podfit.encoding.caveats import Caveat, caveat
from podfit.encoding.model import Node, Pod
from podfit.encoding.nodes import NodeTable
from podfit.encoding.spec import GPU
from podfit.scenarios.caveats.nodes import nodes_open_to


def of_uncounted_accelerators(
    pods: Sequence[Pod], types: Sequence[Node], uncounted: Mapping[str, int]
) -> Iterator[Caveat]:
    """A caveat where they may be all that could serve a pending pod, and a default where they may only be cheaper.

    `uncounted` has their number for each type's name.
    """
    if not uncounted:
        return
    table = NodeTable(list(types))
    for spec, is_pending in dict.fromkeys((pod.template.spec, not pod.node) for pod in pods):
        devices = {name: amount for name, amount in spec.requests if "/" in name and amount}
        if spec.gpu_share:
            devices.setdefault(GPU, 1)
        if not devices:
            continue
        # A pod may select by a label that a type gets only as it joins the cluster.
        candidates = nodes_open_to(spec, table) or types
        for resource, amount in devices.items():
            lacking = (node.name for node in candidates if resource not in node.allocatable)
            if may_serve := dict.fromkeys(name for name in lacking if uncounted.get(name, 0) >= amount):
                is_offered = any(node.allocatable.get(resource, 0) >= amount for node in candidates)
                is_only_way = is_pending and not is_offered
                yield caveat("accelerators-needed" if is_only_way else "uncounted-accelerators", *may_serve)
