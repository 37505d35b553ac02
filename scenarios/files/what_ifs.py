"""The changes that a scenario makes to its cluster before the question is asked."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta

from podfit.scenarios.cluster import Cluster
from podfit.scenarios.files.keys import file_key, refuse_key
from podfit.scenarios.files.references import SOURCES_SCHEMA, Sources, read_sources
from podfit.scenarios.files.values import Keys, NormalisedBy, Number, as_text
from podfit.scenarios.formats.decoding import located
from podfit.scenarios.formats.shares import share_of
from podfit.scenarios.formats.sources import flattened
from podfit.scenarios.usage.right_sizing import VPA, is_vpa


class WhatIf(NamedTuple):
    kind: Any
    """The msgspec type of its value."""
    change: Callable[[Cluster, Any], Cluster]
    description: str


def _requests(cluster: Cluster, workloads: Mapping[str, Mapping[str, str]]) -> Cluster:
    for workload, given in workloads.items():
        where = {key: given.get(key, "") for key in ("container", "role")}
        requests = {name: value for name, value in given.items() if name not in where}
        if requests:
            cluster = cluster.set_requests(workload, requests, **where)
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


def _right_size(cluster: Cluster, given: Mapping[str, Any]) -> Cluster:
    return cluster.right_size(given["use"], margin=given["margin"])


def _read_right_size(value: Any) -> dict[str, Any]:
    """Sources, or a mapping with those as `use` and with a `margin`."""
    if not isinstance(value, Mapping) or {"use", "margin"}.isdisjoint(value):
        value = {"use": value}
    for key in value.keys() - {"use", "margin"}:
        refuse_key(str(key), ("use", "margin"))
    sources = [VPA if is_vpa(each) else read_sources(each) for each in flattened([value.get("use")])]
    margin = value.get("margin")
    return {"use": sources, "margin": None if margin is None else f"{float(100 * share_of('margin', margin)):g}%"}


def _new_fleet(cluster: Cluster, is_asked: bool) -> Cluster:
    return cluster.new_fleet() if is_asked else cluster


_Requests = dict[str, Annotated[str | float, NormalisedBy(as_text)]]
_RightSize = Annotated[Any, NormalisedBy(_read_right_size), Meta(extra_json_schema=SOURCES_SCHEMA)]
WHAT_IFS = {
    "apply": WhatIf(Sources, Cluster.add, "Files or objects to add. An object replaces its namesake."),
    "remove": WhatIf(list[str], Cluster.remove, "Workloads, pods or other objects to remove."),
    "add_nodes": WhatIf(Sources, Cluster.add_nodes, "Nodes to add: rows of a table of nodes, objects or files."),
    "scheduler": WhatIf(Sources, Cluster.with_scheduler, "A KubeSchedulerConfiguration in place of the input's."),
    "right_size": WhatIf(
        _RightSize, _right_size, "`vpa` or files of use to take requests from; or `use` and `margin`."
    ),
    "requests": WhatIf(dict[str, _Requests], _requests, "New requests, by workload and resource."),
    "demand": WhatIf(Number | dict[str, Number], _demand, "A factor for the size of all workloads, or of some."),
    "scale": WhatIf(dict[str, int], _scale, "The number of replicas, by workload."),
    "uncordon": WhatIf(list[str], Cluster.uncordon, "Nodes to open to new pods."),
    "cordon": WhatIf(list[str], Cluster.cordon, "Nodes to close to new pods."),
    "drain": WhatIf(list[str], Cluster.drain, "Nodes to cordon, and to empty as far as disruption budgets allow."),
    "outage": WhatIf(list[str], Cluster.outage, "Nodes that become unreachable. Their Node objects remain."),
    "remove_nodes": WhatIf(list[str], Cluster.remove_nodes, "Nodes to remove. Their pods become pending."),
    "new_fleet": WhatIf(bool, _new_fleet, "Take all nodes away and keep every workload, to size a whole fleet."),
}
"""They are made in this order, however a file lists them. The order is part of the format."""
WhatIfKeys: Any = msgspec.defstruct(
    "WhatIfKeys",
    [(name, Annotated[each.kind, Meta(description=each.description)], None) for name, each in WHAT_IFS.items()],
    bases=(Keys,),
)
READING_WHAT_IFS = ("hpa", "surge")
"""Options of `load` that may also be written as what-ifs."""


def changed(cluster: Cluster, what_ifs: Mapping[str, Any]) -> Cluster:
    """The cluster after these what-ifs, which are given by their Python names."""
    for name, what_if in WHAT_IFS.items():
        if name in what_ifs and what_ifs[name] != []:
            with located(f"what-if: {file_key(name)}"):
                cluster = what_if.change(cluster, what_ifs[name])
    return cluster
