"""Karpenter's NodePools as limits on what may be bought."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, product
from typing import Literal, NamedTuple, TypeAlias

from msgspec.structs import replace

from podfit.encoding.instance_types import known_to_lack, machine_size
from podfit.encoding.labels import matches
from podfit.encoding.model import Node, Snapshot
from podfit.encoding.node_labels import (
    ARCH,
    AWS_ZONE_ID,
    BETA_FORMS,
    CAPACITY_TYPE,
    INSTANCE_TYPE,
    KARPENTER_POOL,
    describes_hardware,
    well_known,
)
from podfit.encoding.spec import REGION, ZONE, Requirement, Selector, Taint
from podfit.scenarios.formats.decoding import located
from podfit.scenarios.formats.quantity import amounts
from podfit.scenarios.inventory import Identity, Inventory, Manifest
from podfit.scenarios.kinds.karpenter import GROUP, NodePoolObject, PoolRequirement
from podfit.scenarios.kinds.known import NODE_CLASSES
from podfit.scenarios.kinds.node_classes import NodeClass, read_node_class

NODES = "nodes"
"""The resource by which a NodePool limits the number of its nodes."""
_PLACE_KEYS = (ZONE, REGION, AWS_ZONE_ID, "topology.ebs.csi.aws.com/zone")
_STABLE_FORMS = {beta: key for key, beta in BETA_FORMS.items()}
_MOST_LABEL_SETS = 16

Permission: TypeAlias = Literal["yes", "no", "unknown"]


class PoolVerdict(NamedTuple):
    permission: Permission
    unknown_key: str = ""
    """A label that the pool selects by, and whose value for the node is not known."""
    failed_key: str = ""
    """The label whose requirement the node does not meet."""


@dataclass(frozen=True, eq=False)
class KarpenterPool:
    """A NodePool: which nodes it may launch, how it sets them up, and how much more it may grow."""

    name: str
    requirements: Selector
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    left: Mapping[str, int]
    """Its limits, less the capacity of the nodes that it has."""
    selected: Mapping[str, Sequence[str]]
    """For each label, the values by which the cluster's pods select nodes."""
    node_class: NodeClass

    def accepts(self, key: str, value: str) -> bool:
        """Whether its requirements on that label allow the value."""
        return matches(tuple(each for each in self.requirements if each.key == key), {key: value})

    def listed(self, key: str) -> list[str]:
        """The values that it names, and allows, for a label."""
        named = [each.values for each in self.requirements if each.key == key and each.operator == "In"]
        return [value for value in dict.fromkeys(named[0] if named else ()) if self.accepts(key, value)]

    def set_up(self, node: Node) -> Iterator[Node]:
        """The node with the pool's labels and taints, once for each choice that it has among labels of its own."""
        if any(node.labels.get(key, value) != value for key, value in self.labels.items()):
            return
        taints = tuple(dict.fromkeys((*node.taints, *self.taints)))
        labels = {**node.labels, **self.labels}
        keys = [key for key in self._own_keys if key not in labels]
        for values in islice(product(*map(self._choices, keys)), _MOST_LABEL_SETS):
            chosen = {key: value for key, value in zip(keys, values, strict=True) if value is not None}
            yield replace(node, labels=labels | chosen, taints=taints)

    def _choices(self, key: str) -> Sequence[str | None]:
        """Where it lists no value, Karpenter gives a label the one that a pod asks for. None stands for any other."""
        return self.listed(key) or [*(value for value in self.selected.get(key, ()) if self.accepts(key, value)), None]

    def judge_type(self, node: Node) -> PoolVerdict:
        """Whether it may launch such a completed node, in some zone."""
        unknown = ""
        for each in self.requirements:
            if each.key in _PLACE_KEYS:
                continue
            if each.key in node.labels or known_to_lack(node, each.key):
                is_met = matches((each,), node.labels)
            elif each.key == ARCH:
                # Most machines whose architecture nobody states are amd64.
                is_met = self.accepts(ARCH, "amd64")
            elif describes_hardware(each.key):
                unknown = each.key
                continue
            else:
                # Karpenter makes up a value for a label of the pool's own that must exist.
                is_met = each.operator != "In"
            if not is_met:
                return PoolVerdict("no", failed_key=each.key)
        return PoolVerdict("unknown", unknown) if unknown else PoolVerdict("yes")

    def allows_place(self, node: Node) -> bool:
        """Whether it may launch a node in that one's zone and region, as far as they are known."""
        return all(self.accepts(key, node.labels[key]) for key in _PLACE_KEYS if key in node.labels)

    @cached_property
    def _own_keys(self) -> list[str]:
        """The labels that it requires, and that no cloud sets."""
        keys = dict.fromkeys(each.key for each in self.requirements)
        return [
            key for key in keys if key not in (*BETA_FORMS, *_PLACE_KEYS, CAPACITY_TYPE) and not describes_hardware(key)
        ]


class KarpenterPools:
    """The NodePools of an input, by falling weight."""

    def __init__(self, inventory: Inventory, snapshot: Snapshot) -> None:
        self._inventory = inventory
        self._snapshot = snapshot
        self.undescribed: list[str] = []
        """The pools of which a snapshot kept only the start-up taints."""
        self.by_name: dict[str, KarpenterPool] = {}
        manifests = [each for each in inventory.manifests() if each.identity[:2] == (GROUP, "NodePool")]
        objects = [(manifest, manifest.read(NodePoolObject)) for manifest in manifests]
        for manifest, given in sorted(objects, key=lambda pair: -pair[1].spec.weight):
            if manifest.live and not given.spec.is_described:
                self.undescribed.append(manifest.name)
            else:
                with located(manifest.place):
                    self.by_name[manifest.name] = self._pool(manifest, given)

    def size_of_new(self, node: Node) -> dict[str, int]:
        """What such a node counts as against a pool's limits: its capacity, which is more than is allocatable."""
        name = well_known(node.labels, INSTANCE_TYPE)
        return {**machine_size(name, node), **self._capacity_of_type.get(name, {}), NODES: 1}

    def nodes_like(self, node: Node) -> list[Node]:
        """The cluster's nodes of a new one's type and pool, which show what their node class makes of it."""
        return self._by_pool_and_type.get(_pool_and_type(node), [])

    @cached_property
    def _by_pool_and_type(self) -> dict[tuple[str, str], list[Node]]:
        found = defaultdict(list)
        for node in (self._snapshot.former or self._snapshot).nodes:
            found[_pool_and_type(node)].append(node)
        return found

    @cached_property
    def _capacity_of_type(self) -> dict[str, Mapping[str, int]]:
        records = self._inventory.nodes.values()
        found = {well_known(each.node.labels, INSTANCE_TYPE): each.capacity for each in records if each.capacity}
        found.pop("", None)
        return found

    def _pool(self, manifest: Manifest, given: NodePoolObject) -> KarpenterPool:
        spec = given.spec
        template = spec.template
        limits = amounts(spec.limits, "spec.limits")
        if manifest.metadata.deletion_timestamp is not None or spec.replicas is not None:
            limits[NODES] = 0  # It is going, or keeps a fixed number of nodes whatever is pending.
        used: Counter[str] = Counter()
        for node in self._snapshot.nodes:
            if limits and node.labels.get(KARPENTER_POOL) == manifest.name:
                used.update({**self.size_of_new(node), **(self._inventory.nodes[node.name].capacity or {})})
        if not self._snapshot.former and not any(record.live for record in self._inventory.nodes.values()):
            used |= Counter(amounts(given.status.resources, "status.resources"))
        requirements = tuple(map(_requirement, template.spec.requirements))
        node_class = self._node_class(template.spec.node_class_ref.name if template.spec.node_class_ref else "")
        if node_class.zones:
            requirements += (Requirement(ZONE, "In", node_class.zones),)
        return KarpenterPool(
            manifest.name,
            requirements,
            {**node_class.labels, **template.metadata.labels, KARPENTER_POOL: manifest.name},
            (*(Taint(each.key, each.value, each.effect) for each in template.spec.taints), *node_class.taints),
            {name: max(limit - used[name], 0) for name, limit in limits.items()},
            self._selected,
            node_class,
        )

    def _node_class(self, name: str) -> NodeClass:
        found = (self._inventory.entries.get(Identity(*kind, "", name)) for kind in NODE_CLASSES)
        return next((read_node_class(each) for each in found if isinstance(each, Manifest)), NodeClass())

    @cached_property
    def _selected(self) -> dict[str, list[str]]:
        values: defaultdict[str, set[str]] = defaultdict(set)
        for spec in {pod.template.spec for pod in self._snapshot.pods if not pod.template.daemon}:
            for key, value in spec.node_selector:
                values[key].add(value)
            for each in (each for term in spec.required_nodes or () for each in term.expressions):
                if each.operator == "In":
                    values[each.key].update(each.values)
        return {key: sorted(named) for key, named in values.items()}


def _pool_and_type(node: Node) -> tuple[str, str]:
    return node.labels.get(KARPENTER_POOL, ""), well_known(node.labels, INSTANCE_TYPE)


def _requirement(given: PoolRequirement) -> Requirement:
    key = _STABLE_FORMS.get(given.key, given.key)
    match given.operator:
        case "Gte":
            return Requirement(key, "Gt", (str(given.bound - 1),))
        case "Lte":
            return Requirement(key, "Lt", (str(given.bound + 1),))
        case "Gt" | "Lt":
            return Requirement(key, given.operator, (str(given.bound),))
        case _:
            return Requirement(key, given.operator, tuple(map(str, given.values)))
