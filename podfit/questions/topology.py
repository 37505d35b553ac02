"""The levels of a cluster's topology, such as blocks and racks, and the domains of each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from podfit.arguments import names_of
from podfit.encoding.arrays import Ints, group_rows, split_by
from podfit.encoding.errors import InputError
from podfit.encoding.model import Pod
from podfit.encoding.nodes import NodeTable
from podfit.encoding.spec import HOSTNAME
from podfit.scenarios.cluster import Cluster
from podfit.scenarios.formats.decoding import suggestion


class TopologyDomain(NamedTuple):
    level: str
    name: str
    """Its path, such as `block-1/rack-2`, since racks in different blocks may share a name."""
    nodes: Ints


def unknown_label(nodes: NodeTable, label: str, option: str) -> InputError:
    """The error for an option that names a label which no node has."""
    known = sorted({key for node in nodes.nodes for key in node.labels})
    ending = [key for key in known if key.lower().endswith(f"/{label.lower()}")]
    hint = f"; did you mean {ending[0]!r}?" if ending else suggestion(label, known)
    return InputError(f"{option}: no node has the label {label!r}{hint}")


def topology_levels(cluster: Cluster, given: str | Sequence[str], pods: Sequence[Pod] = ()) -> list[str]:
    """Node labels, widest first: those given, those of a Kueue Topology, or those that gangs are held to."""
    nodes = NodeTable(cluster.snapshot.nodes)
    levels = [each.strip() for text in names_of("level", given) for each in text.split(",")]
    for label in levels:
        if not nodes.labels.column(label)[1]:
            raise unknown_label(nodes, label, "level")
    levels = levels or _kueue_levels(cluster) or _gang_levels([*pods, *cluster.snapshot.pods])
    sizes = {label: size for label in levels if (size := len(nodes.labels.column(label)[1]))}
    by_size = sorted(sizes, key=sizes.__getitem__)
    # The order of the labels matters only where their values do not show which lies inside which.
    paths = {label: sum(domain.level == label for domain in nested_domains(nodes, by_size)) for label in by_size}
    return by_size if paths == sizes else list(sizes)


def _kueue_levels(cluster: Cluster) -> list[str]:
    """Those of the first Topology, without the hostname unless that is the only one."""
    topologies = cluster.objects("Topology", "kueue.x-k8s.io")
    if not topologies:
        return []
    stated = (topologies[0].get("spec") or {}).get("levels") or ()
    levels = [str(each.get("nodeLabel")) for each in stated if isinstance(each, dict)]
    return [label for label in levels if label != HOSTNAME] or levels


def _gang_levels(pods: Sequence[Pod]) -> list[str]:
    templates = {id(pod.template): pod.template for pod in pods}
    rules = {each for template in templates.values() for each in template.colocations}
    paths = sorted({(*(each.level.wider if each.level else ()), each.key) for each in rules})
    return list(dict.fromkeys(label for path in paths for label in path))


def nested_domains(nodes: NodeTable, levels: Sequence[str]) -> Iterator[TopologyDomain]:
    """Every domain of each level, in the order of the levels."""
    for depth, level in enumerate(levels, 1):
        labelled = np.flatnonzero(nodes.domains(level) >= 0)
        first, group = group_rows(*(nodes.domains(each)[labelled] for each in levels[:depth]))
        for node, rows in zip(labelled[first].tolist(), split_by(group, len(first)), strict=True):
            path = "/".join(nodes.nodes[node].labels.get(each, "-") for each in levels[:depth])
            yield TopologyDomain(level, path, labelled[rows])
