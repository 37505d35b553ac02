"""The levels of a cluster's topology, such as blocks and racks, and the domains of each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from podfit.arguments import names_of
from podfit.encoding.arrays import Ints, group_rows, split_by
from podfit.encoding.caveats import Caveat, caveat
from podfit.encoding.domains import has_overlaps, members_of
from podfit.encoding.errors import InputError
from podfit.encoding.model import Pod, distinct_templates
from podfit.encoding.nodes import NodeTable
from podfit.encoding.spec import HOSTNAME
from podfit.encoding.topology import NodeMembers, TopologyLevel
from podfit.scenarios.cluster import Cluster
from podfit.scenarios.formats.decoding import suggestion
from podfit.scenarios.kinds.topologies import Topologies


class TopologyDomain(NamedTuple):
    level: str
    name: str
    """Its path, such as `block-1/rack-2`, since racks in different blocks may share a name; or a HyperNode's name."""
    nodes: Ints


def unknown_label(nodes: NodeTable, label: str, option: str) -> InputError:
    """The error for an option that names a label which no node has."""
    known = sorted({key for node in nodes.nodes for key in node.labels})
    ending = [key for key in known if key.lower().endswith(f"/{label.lower()}")]
    hint = f"; did you mean {ending[0]!r}?" if ending else suggestion(label, known)
    return InputError(f"{option}: no node has the label {label!r}{hint}")


@dataclass(frozen=True)
class Levels:
    """The levels that a question is about, widest first. They are node labels, or else tiers of HyperNodes."""

    names: list[str]
    hyper_nodes: Mapping[str, Mapping[str, NodeMembers]] = field(default_factory=dict)
    """For each tier, the nodes of each of its domains."""
    caveats: Sequence[Caveat] = ()

    def domains(self, nodes: NodeTable) -> Iterator[TopologyDomain]:
        """Every domain of each level, in the order of the levels. A node is in only one domain of a level."""
        if not self.hyper_nodes:
            yield from _nested_domains(nodes, self.names)
        for level, node_sets in self.hyper_nodes.items():
            is_left = np.ones(len(nodes), bool)
            for name, node_set in node_sets.items():
                rows = np.flatnonzero(members_of(nodes, node_set) & is_left)
                is_left[rows] = False
                if len(rows):
                    yield TopologyDomain(level, name, rows)


def topology_levels(cluster: Cluster, given: str | Sequence[str], pods: Sequence[Pod] = ()) -> Levels:
    """The levels that are `given`; or else those of a Kueue Topology, those that gangs are held to, or the tiers of the
    HyperNodes.

    The tiers come first if one of the `pods` is held to a HyperNode.
    """
    nodes = NodeTable(cluster.snapshot.nodes)
    topologies = Topologies(cluster.inventory.manifests())
    tiers = {tier: name or f"tier-{tier}" for tier, name in topologies.hyper_node_tiers().items()}
    asked = [each.strip() for text in names_of("level", given) for each in text.split(",")]
    if others := [label for label in asked if not nodes.labels.column(label)[1]]:
        spellings = {text: tier for tier, name in tiers.items() for text in (name, f"tier-{tier}", str(tier))}
        if unknown := [each for each in others if each not in spellings]:
            error = unknown_label(nodes, unknown[0], "level")
            raise InputError(f"{error} (the tiers of the HyperNodes: {', '.join(tiers.values())})") if tiers else error
        if not spellings.keys() >= set(asked):
            raise InputError("level: give either node labels or tiers of HyperNodes, not both")
        chosen = {spellings[each] for each in asked}
        return _of_tiers(topologies, {tier: name for tier, name in tiers.items() if tier in chosen}, nodes)
    if asked:
        return _of_labels(asked, nodes)
    by_label = _of_labels(_kueue_levels(cluster) or _gang_levels([*pods, *cluster.snapshot.pods]), nodes)
    levels_of_pods = (each.level for pod in pods for each in pod.template.colocations)
    prefers_tiers = not by_label.names or any(level and level.node_sets is not None for level in levels_of_pods)
    return _of_tiers(topologies, tiers, nodes) if tiers and prefers_tiers else by_label


def _of_labels(labels: Sequence[str], nodes: NodeTable) -> Levels:
    sizes = {label: size for label in labels if (size := len(nodes.labels.column(label)[1]))}
    by_size = sorted(sizes, key=sizes.__getitem__)
    # The order of the labels matters only where their values do not show which lies inside which.
    paths = Counter(domain.level for domain in _nested_domains(nodes, by_size))
    return Levels(by_size if paths == sizes else list(sizes))


def _of_tiers(topologies: Topologies, tiers: Mapping[int, str], nodes: NodeTable) -> Levels:
    """A tier that holds none of the nodes is left out."""
    hyper_nodes = {}
    caveats = []
    for tier, name in tiers.items():
        node_sets = topologies.largest_hyper_nodes(tier)
        if any(members_of(nodes, each).any() for each in node_sets.values()):
            hyper_nodes[name] = node_sets
        if topologies.lacks_hyper_nodes(tier):
            caveats.append(caveat("hyper-nodes-missing", name))
        if has_overlaps(nodes, TopologyLevel(node_sets=tuple(node_sets.values()))):
            caveats.append(caveat("hyper-nodes-overlap", name))
    return Levels(list(hyper_nodes), hyper_nodes, caveats)


def _kueue_levels(cluster: Cluster) -> list[str]:
    """The levels of the first Topology, without the hostname unless that is the only one."""
    topologies = cluster.objects("Topology", "kueue.x-k8s.io")
    if not topologies:
        return []
    stated = (topologies[0].get("spec") or {}).get("levels") or ()
    levels = [str(each.get("nodeLabel")) for each in stated if isinstance(each, dict)]
    return [label for label in levels if label != HOSTNAME] or levels


def _gang_levels(pods: Sequence[Pod]) -> list[str]:
    templates = distinct_templates(pods)
    rules = {each for template in templates for each in template.colocations}
    paths = sorted({(*(each.level.wider if each.level else ()), each.key) for each in rules})
    return list(dict.fromkeys(label for path in paths for label in path))


def _nested_domains(nodes: NodeTable, levels: Sequence[str]) -> Iterator[TopologyDomain]:
    """Every domain of each level, in the order of the levels."""
    for depth, level in enumerate(levels, 1):
        labelled = np.flatnonzero(nodes.domains(level) >= 0)
        first, group = group_rows(*(nodes.domains(each)[labelled] for each in levels[:depth]))
        for node, rows in zip(labelled[first].tolist(), split_by(group, len(first)), strict=True):
            path = "/".join(nodes.nodes[node].labels.get(each, "-") for each in levels[:depth])
            yield TopologyDomain(level, path, labelled[rows])
