"""Node groups as Karpenter's static NodePools, which keep a fixed number of nodes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count

from podfit.encoding import node_labels
from podfit.encoding.arrays import distinct_objects
from podfit.encoding.instance_types import instance_type
from podfit.encoding.labels import matches
from podfit.encoding.model import Snapshot, workload_name
from podfit.encoding.new_nodes import required_keys
from podfit.encoding.node_labels import ARCH, CAPACITY_TYPE, INSTANCE_TYPE, KARPENTER_POOL, ON_DEMAND, OS, POOL_KEYS
from podfit.encoding.spec import ZONE, PodSpec, selector_of
from podfit.output.node_groups import NodeGroup
from podfit.scenarios.formats.decoding import Document
from podfit.scenarios.inventory import Manifest
from podfit.scenarios.kinds.karpenter import GROUP

_NODE_CLASSES = {
    "aws": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"},
    "azure": {"group": "karpenter.azure.com", "kind": "AKSNodeClass", "name": "default"},
    "gcp": {"group": "karpenter.k8s.gcp", "kind": "GCENodeClass", "name": "default"},
}
_INHERITED = ("nodeClassRef", "startupTaints", "expireAfter", "terminationGracePeriod")
_RESTRICTED_DOMAINS = ("kubernetes.io", "k8s.io", GROUP, "karpenter.k8s.aws", "karpenter.azure.com")
_ALLOWED_DOMAINS = ("node.kubernetes.io", "node-restriction.kubernetes.io", "kops.k8s.io")
"""These two are what the strictest release of the v1 API holds a NodePool's labels to."""
_OF_MANAGED_GROUPS = (*POOL_KEYS, "eks.amazonaws.com/capacityType", "eks.amazonaws.com/nodegroup-image")
"""Labels that tell which group made a node, and that a node of a new NodePool therefore lacks."""
_LONGEST_NAME = 57
"""A NodePool's name is a label value of at most 63 characters, and may get a number at its end."""


class NodePools:
    """A NodePool for each group, set up like the NodePools among the `manifests` and named unlike them."""

    def __init__(self, groups: Sequence[NodeGroup], manifests: Iterable[Manifest], snapshot: Snapshot) -> None:
        """`snapshot` is the cluster with the new nodes."""
        self._snapshot = snapshot
        existing = {each.name: each for each in manifests if each.identity[:2] == (GROUP, "NodePool")}
        specs = {name: _node_spec(manifest) for name, manifest in existing.items()}
        self._models = {name: spec for name, spec in specs.items() if spec}
        taken = {*existing, *(node.labels.get(KARPENTER_POOL, "") for node in snapshot.nodes)}
        self._groups: dict[str, NodeGroup] = {}
        for group in groups:
            name = next(each for each in _names(group) if each not in taken and each not in self._groups)
            self._groups[name] = group

    @property
    def knows_node_class(self) -> bool:
        return bool(self._models)

    def objects(self) -> list[Document]:
        return [self._node_pool(name, group) for name, group in self._groups.items()]

    def objection(self) -> str:
        """Why the pods would not be placed on these NodePools' nodes as on the fleet; empty if they would."""
        templates = [*(pod.template for pod in self._snapshot.pods), *self._snapshot.daemon_sets]
        distinct = distinct_objects(templates)
        by_rules = {(each.spec.node_selector, each.spec.required_nodes): each for each in distinct}
        for name, group in self._groups.items():
            planned = group.node.labels
            real = _labels_under_karpenter(name, group)
            for template in by_rules.values():
                if _selects(template.spec, planned) != _selects(template.spec, real):
                    keys = sorted(key for key in required_keys(template.spec) if planned.get(key) != real.get(key))
                    return (
                        f"{workload_name(template)} selects nodes by {', '.join(keys)}, "
                        f"which a new NodePool cannot give the nodes of {group.pool} as planned"
                    )
        return ""

    def _node_pool(self, name: str, group: NodeGroup) -> Document:
        labels = group.node.labels
        required = {
            INSTANCE_TYPE: group.instance_type,
            ZONE: group.zone,
            CAPACITY_TYPE: node_labels.capacity_type_of(labels) or ON_DEMAND,
            ARCH: labels.get(ARCH),
            OS: labels.get(OS),
        }
        spec = self._setup_of(group)
        spec["requirements"] = [
            {"key": key, "operator": "In", "values": [value]} for key, value in required.items() if value
        ]
        if group.node.taints:
            spec["taints"] = [
                {"key": taint.key, **({"value": taint.value} if taint.value else {}), "effect": taint.effect}
                for taint in group.node.taints
            ]
        own_labels = _template_labels(group)
        template = {"metadata": {"labels": own_labels}, "spec": spec} if own_labels else {"spec": spec}
        return {
            "apiVersion": f"{GROUP}/v1",
            "kind": "NodePool",
            "metadata": {"name": name},
            "spec": {"replicas": group.size, "template": template},
        }

    def _setup_of(self, group: NodeGroup) -> Document:
        """From the NodePool that like nodes are of, or else one whose taints the group has, or else the first."""
        if not self._models:
            known = instance_type(group.instance_type)
            cloud = known.cloud if known else node_labels.cloud_of(group.node.labels)
            return {"nodeClassRef": _NODE_CLASSES[cloud or "aws"]}
        keys = {taint.key for taint in group.node.taints}
        alike = (each for each in self._models.values() if _taint_keys(each) <= keys)
        closest = max(alike, key=lambda each: len(_taint_keys(each)), default=next(iter(self._models.values())))
        model = self._models.get(group.node.labels.get(KARPENTER_POOL, ""), closest)
        return {field: model[field] for field in _INHERITED if field in model}


def _node_spec(node_pool: Manifest) -> Document:
    """Its `spec.template.spec`, with a `nodeClassRef` in the form of the v1 API; empty if it has no whole one."""
    spec: Document = (node_pool.spec().get("template") or {}).get("spec") or {}
    given = spec.get("nodeClassRef")
    if not isinstance(given, dict) or not given.get("name"):
        return {}
    kind = given.get("kind") or _NODE_CLASSES["aws"]["kind"]
    usual_group = next((each["group"] for each in _NODE_CLASSES.values() if each["kind"] == kind), "")
    group = given.get("group") or str(given.get("apiVersion") or "").partition("/")[0] or usual_group
    return spec | {"nodeClassRef": {"group": group, "kind": kind, "name": given["name"]}} if group else {}


def _taint_keys(spec: Document) -> set[str]:
    return {str(taint.get("key")) for taint in spec.get("taints") or () if isinstance(taint, dict)}


def _names(group: NodeGroup) -> Iterator[str]:
    stem = re.sub(r"[^a-z0-9]+", "-", f"podfit-{group.pool}-{group.zone}".lower())[:_LONGEST_NAME].rstrip("-")
    yield stem
    yield from (f"{stem}-{number}" for number in count(2))


def _is_restricted(key: str) -> bool:
    domain = key.rpartition("/")[0]
    return domain.endswith(_RESTRICTED_DOMAINS) and not domain.endswith(_ALLOWED_DOMAINS)


def _template_labels(group: NodeGroup) -> dict[str, str]:
    return {key: value for key, value in sorted(group.labels_to_set.items()) if not _is_restricted(key)}


def _labels_under_karpenter(name: str, group: NodeGroup) -> dict[str, str]:
    lacking = {*_OF_MANAGED_GROUPS, *group.labels_to_set}
    automatic = {key: value for key, value in group.node.labels.items() if key not in lacking}
    return automatic | _template_labels(group) | {KARPENTER_POOL: name}


def _selects(spec: PodSpec, labels: Mapping[str, str]) -> bool:
    """Terms that name a node are for no new one."""
    if not matches(selector_of(spec.node_selector), labels):
        return False
    terms = spec.required_nodes
    return terms is None or any(matches(term.expressions, labels) for term in terms if not term.fields)
