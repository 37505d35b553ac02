"""The objects that describe a cluster's network: Kueue's and KAI's Topology, Volcano's HyperNode and Koordinator's."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from typing import Literal, NamedTuple

from msgspec import field
from msgspec.structs import replace

from podfit.encoding.errors import InputError
from podfit.encoding.spec import HOSTNAME
from podfit.encoding.topology import NodeMembers, TopologyLevel
from podfit.scenarios.formats.decoding import Record, Unchecked
from podfit.scenarios.inventory import Manifest
from podfit.scenarios.kinds import api, podspec
from podfit.scenarios.workloads.confinements import Confinement
from podfit.scenarios.workloads.controllers import Object

KUEUE_TOPOLOGY = ("kueue.x-k8s.io", "Topology")
KAI_TOPOLOGY = ("kai.scheduler", "Topology")
HYPER_NODE = ("topology.volcano.sh", "HyperNode")
KOORDINATOR_TOPOLOGY = ("scheduling.koordinator.sh", "ClusterNetworkTopology")
TOPOLOGIES = (KUEUE_TOPOLOGY, KAI_TOPOLOGY, HYPER_NODE, KOORDINATOR_TOPOLOGY)
_NODE_LAYER = "NodeTopologyLayer"
_CLUSTER_LAYER = "ClusterTopologyLayer"


class _Level(Record):
    node_label: api.Key
    alias: str = ""


class TopologySpec(Record):
    levels: tuple[_Level, ...] = ()


class _Pattern(Record):
    pattern: str


class _MemberSelector(Record):
    exact_match: api.Named | None = None
    regex_match: _Pattern | None = None
    label_match: api.LabelSelector | None = None


class _Member(Record):
    type: Literal["Node", "HyperNode"]
    selector: _MemberSelector = field(default_factory=_MemberSelector)


class HyperNodeSpec(Record):
    tier: api.Count = 0
    tier_name: str = ""
    members: tuple[_Member, ...] = ()


class _Layer(Unchecked):
    topology_layer: str
    parent_topology_layer: str = ""
    label_key: tuple[str, ...] = ()


class LayersSpec(Record):
    network_topology_spec: tuple[_Layer, ...] = ()


class ResolvedLevel(NamedTuple):
    """What a level's name stands for. With no `key`, no rule is placed on the pods."""

    key: str = ""
    level: TopologyLevel | None = None
    caveat_id: str = ""
    """Set if a pod that requires the level may be held to more than this."""
    binds_if_preferred: bool = False
    """The caveat also holds for a pod that only prefers the level."""


class Topologies:
    """Looks up the levels that pods name."""

    def __init__(self, manifests: Iterable[Manifest]) -> None:
        self._kueue: dict[str, tuple[_Level, ...]] = {}
        self._kai: dict[str, tuple[_Level, ...]] = {}
        self._hyper_nodes: dict[str, HyperNodeSpec] = {}
        self._layers: tuple[_Layer, ...] = ()
        self._tiers: dict[str, ResolvedLevel] = {}
        for manifest in manifests:
            kind = manifest.identity[:2]
            if kind in (KUEUE_TOPOLOGY, KAI_TOPOLOGY):
                known = self._kai if kind == KAI_TOPOLOGY else self._kueue
                known[manifest.name] = manifest.read(Object[TopologySpec]).spec.levels
            elif kind == HYPER_NODE:
                self._hyper_nodes[manifest.name] = _read_hyper_node(manifest)
            elif kind == KOORDINATOR_TOPOLOGY and manifest.name == "default":
                self._layers = manifest.read(Object[LayersSpec]).spec.network_topology_spec

    def resolve(self, confinement: Confinement) -> ResolvedLevel:
        name = confinement.level
        match confinement.system:
            case "kai":
                return self._of_kai(confinement.topology, name)
            case "volcano":
                if name not in self._tiers:
                    self._tiers[name] = self._of_volcano(name)
                return self._tiers[name]
            case "koordinator":
                return self._of_koordinator(name)
        return ResolvedLevel(name)

    def of_kueue(self, key: str, offered: Collection[str]) -> ResolvedLevel:
        """`offered` are the Topologies of the flavors in the pod's queue, if those are known."""
        found = {name: level for name, levels in self._kueue.items() if (level := _level_among(levels, key))}
        levels = {level for name, level in found.items() if name in offered} or set(found.values())
        if len(levels) > 1:
            return ResolvedLevel(key, caveat_id="gang-topology")
        return ResolvedLevel(key, next(iter(levels), None))

    def _of_kai(self, topology: str, name: str) -> ResolvedLevel:
        """Without its Topology the label alone is used. Nodes of one domain agree in it, so a no still holds."""
        if not topology:
            # KAI ignores a level unless a Topology is named, which is hardly what its author meant.
            return ResolvedLevel(caveat_id="topology-missing")
        levels = self._kai.get(topology) or self._kueue.get(topology, ())
        key = next((each.node_label for each in levels if each.alias == name), name)
        level = _level_among(levels, key)
        if level is None:
            return ResolvedLevel(key, caveat_id="topology-missing", binds_if_preferred=True)
        return ResolvedLevel(key, replace(level, of_kai=True))

    def _of_volcano(self, name: str) -> ResolvedLevel:
        """The domains are the largest HyperNodes of that tier or a lower one."""
        specs = self._hyper_nodes
        if not name:
            return ResolvedLevel(caveat_id="gang-topology")
        named = (each.tier for each in specs.values() if each.tier_name == name)
        tier = int(name) if re.fullmatch("[0-9]{1,10}", name) else next(named, None)
        if tier is None or not specs:
            return ResolvedLevel(caveat_id="topology-missing")
        if tier > max(each.tier for each in specs.values()):
            return ResolvedLevel()  # Volcano puts the whole cluster one tier above the highest.
        if self.lacks_hyper_nodes(tier):
            return ResolvedLevel(caveat_id="topology-missing")
        node_sets = tuple(self.largest_hyper_nodes(tier).values())
        return ResolvedLevel(f"HyperNode of tier {tier}", TopologyLevel(node_sets=node_sets))

    def hyper_node_tiers(self) -> dict[int, str]:
        """The `tierName` of each tier, the highest first. It is empty where none is stated."""
        in_order = sorted(self._hyper_nodes.values(), key=lambda each: (-each.tier, each.tier_name))
        return {each.tier: each.tier_name for each in in_order}

    def largest_hyper_nodes(self, tier: int) -> dict[str, NodeMembers]:
        """By name, the nodes of those HyperNodes up to that tier which no other of them contains."""
        children = self._children_up_to(tier)
        allowed = (name for name, each in self._hyper_nodes.items() if each.tier <= tier)
        return {name: self._nodes_under(name) for name in allowed if name not in children}

    def lacks_hyper_nodes(self, tier: int) -> bool:
        """Whether a HyperNode up to that tier has a member that is not in the input."""
        return bool(self._children_up_to(tier) - self._hyper_nodes.keys())

    def _children_up_to(self, tier: int) -> set[str]:
        return {child for each in self._hyper_nodes.values() if each.tier <= tier for child in _children(each)}

    def _nodes_under(self, root: str) -> NodeMembers:
        names = [root]
        for name in names:
            known = (child for child in _children(self._hyper_nodes[name]) if child in self._hyper_nodes)
            names += [child for child in known if child not in names]
        members = [each.selector for name in names for each in self._hyper_nodes[name].members if each.type == "Node"]
        return NodeMembers(
            tuple(each.exact_match.name for each in members if each.exact_match),
            tuple(each.regex_match.pattern for each in members if each.regex_match),
            tuple(podspec.selector(each.label_match) or () for each in members if each.label_match),
        )

    def _of_koordinator(self, name: str) -> ResolvedLevel:
        """Koordinator tells a layer's domains apart by their own names, and not by their paths."""
        if name == _CLUSTER_LAYER:
            return ResolvedLevel()
        layers = {each.topology_layer: each for each in self._layers}
        if name not in layers:
            return ResolvedLevel(HOSTNAME if name == _NODE_LAYER else "", caveat_id="topology-missing")
        labelled = {key: each.label_key for key, each in layers.items() if key not in (_NODE_LAYER, _CLUSTER_LAYER)}
        if any(len(keys) != 1 for keys in labelled.values()):
            return ResolvedLevel(caveat_id="gang-topology")
        # A node needs the label of every layer but the one just above the nodes.
        lowest = layers[_NODE_LAYER].parent_topology_layer if _NODE_LAYER in layers else ""
        needed = tuple(keys[0] for key, keys in labelled.items() if key != lowest)
        key = HOSTNAME if name == _NODE_LAYER else labelled[name][0]
        return ResolvedLevel(key, TopologyLevel(also_needed=needed, unlabelled_alone=name == lowest))


def _level_among(levels: Sequence[_Level], key: str) -> TopologyLevel | None:
    """A node is part of a Topology only if it has the labels of all its levels."""
    labels = [each.node_label for each in levels]
    if key not in labels:
        return None
    depth = labels.index(key)
    return TopologyLevel(tuple(labels[:depth]), tuple(each for each in labels[depth + 1 :] if each != HOSTNAME))


def _children(spec: HyperNodeSpec) -> list[str]:
    matches = (each.selector.exact_match for each in spec.members if each.type == "HyperNode")
    return [each.name for each in matches if each]


def _read_hyper_node(manifest: Manifest) -> HyperNodeSpec:
    spec = manifest.read(Object[HyperNodeSpec]).spec
    for index, member in enumerate(spec.members):
        if given := member.selector.regex_match:
            try:
                re.compile(given.pattern)
            except (re.error, OverflowError, RecursionError) as error:
                path = f"spec.members[{index}].selector.regexMatch.pattern"
                raise InputError(f"{manifest.place}: {path}: not a regular expression ({error})") from None
    return spec
