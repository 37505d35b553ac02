"""The changes that a scenario makes to its cluster before the question is asked."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from podfit.scenarios.cluster import Cluster
from podfit.scenarios.files.values import (
    INTEGER,
    NUMBER,
    SOURCES,
    TEXT,
    Kind,
    Option,
    by_name,
    either,
    list_of,
    within,
    written,
)


class WhatIf(NamedTuple):
    kind: Kind
    change: Callable[[Cluster, Any], Cluster]
    description: str


def _requests(cluster: Cluster, workloads: Mapping[str, Mapping[str, str]]) -> Cluster:
    for workload, given in workloads.items():
        where = {key: given.get(key, "") for key in ("container", "role")}
        requests = {name: value for name, value in given.items() if name not in where}
        cluster = cluster.set_requests(workload, requests, **where) if requests else cluster
    return cluster


def _demand(cluster: Cluster, factors: float | Mapping[str, float]) -> Cluster:
    if not isinstance(factors, Mapping):
        return cluster.scale_demand(factors)
    for workload, factor in factors.items():
        cluster = cluster.scale_demand(factor, workload)
    return cluster


def _scale(cluster: Cluster, sizes: Mapping[str, int]) -> Cluster:
    for workload, replicas in sizes.items():
        cluster = cluster.scale(workload, replicas)
    return cluster


_NAMES = list_of(TEXT)
_QUANTITY = TEXT._replace(schema={"type": ["string", "number"]})
WHAT_IFS = {
    "apply": WhatIf(SOURCES, Cluster.add, "Files or objects to add. An object replaces its namesake."),
    "remove": WhatIf(_NAMES, Cluster.remove, "Workloads, pods or other objects to remove."),
    "add_nodes": WhatIf(SOURCES, Cluster.add_nodes, "Nodes to add: rows of a table of nodes, objects or files."),
    "scheduler": WhatIf(SOURCES, Cluster.with_scheduler, "A KubeSchedulerConfiguration in place of the input's."),
    "requests": WhatIf(by_name(by_name(_QUANTITY)), _requests, "New requests, by workload and resource."),
    "demand": WhatIf(either(NUMBER, by_name(NUMBER)), _demand, "A factor for the size of all workloads, or of some."),
    "scale": WhatIf(by_name(INTEGER), _scale, "The number of replicas, by workload."),
    "uncordon": WhatIf(_NAMES, Cluster.uncordon, "Nodes to open to new pods."),
    "cordon": WhatIf(_NAMES, Cluster.cordon, "Nodes to close to new pods."),
    "remove_nodes": WhatIf(_NAMES, Cluster.remove_nodes, "Nodes to remove. Their pods become pending."),
}
"""They are made in this order, however a file lists them. The order is part of the format."""
WHAT_IF_OPTIONS = {name: Option(each.kind, None, each.description) for name, each in WHAT_IFS.items()}
READING_WHAT_IFS = ("hpa", "surge")
"""Options of `load` that may also be written as what-ifs."""


def changed(cluster: Cluster, what_ifs: Mapping[str, Any]) -> Cluster:
    for name, what_if in WHAT_IFS.items():
        if name in what_ifs and what_ifs[name] != []:
            with within(f"what-if: {written(name)}"):
                cluster = what_if.change(cluster, what_ifs[name])
    return cluster
