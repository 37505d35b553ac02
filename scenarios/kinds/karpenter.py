"""Karpenter's NodePools and NodeClaims, and what they tell of the state of existing nodes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal

from msgspec import field

from podfit.encoding.errors import InputError
from podfit.encoding.model import Node
from podfit.encoding.node_labels import KARPENTER_POOL
from podfit.encoding.spec import Taint
from podfit.scenarios.formats.decoding import Unchecked, located
from podfit.scenarios.formats.quantity import Quantity, amounts
from podfit.scenarios.inventory import Manifest
from podfit.scenarios.kinds.nodes import TaintObject

GROUP = "karpenter.sh"
_REGISTERED_LABEL = "karpenter.sh/registered"
_INITIALIZED_LABEL = "karpenter.sh/initialized"


class _StartupTaint(Unchecked):
    key: str
    effect: str = ""


class _ClaimSpec(Unchecked):
    startup_taints: tuple[_StartupTaint, ...] = ()


class _ClaimStatus(Unchecked):
    node_name: str = ""
    allocatable: dict[str, Quantity] = {}


class NodeClaim(Unchecked):
    spec: _ClaimSpec = field(default_factory=_ClaimSpec)
    status: _ClaimStatus = field(default_factory=_ClaimStatus)


class PoolRequirement(Unchecked):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt", "Gte", "Lte"]
    values: tuple[str | int, ...] = ()

    @property
    def bound(self) -> int:
        """The number that an operator such as `Gt` compares with."""
        if len(self.values) != 1 or not str(self.values[0]).isdecimal():
            raise InputError(f"spec.template.spec.requirements: {self.key}: {self.operator} needs one whole number")
        return int(self.values[0])


class _NodeClassReference(Unchecked):
    name: str = ""


class _TemplateSpec(_ClaimSpec):
    requirements: tuple[PoolRequirement, ...] = ()
    taints: tuple[TaintObject, ...] = ()
    node_class_ref: _NodeClassReference | None = None


class _TemplateMetadata(Unchecked):
    labels: dict[str, str] = {}


class _Template(Unchecked):
    metadata: _TemplateMetadata = field(default_factory=_TemplateMetadata)
    spec: _TemplateSpec = field(default_factory=_TemplateSpec)


class _PoolSpec(Unchecked):
    template: _Template = field(default_factory=_Template)
    limits: dict[str, Quantity] = {}
    weight: int = 0
    replicas: int | None = None

    @property
    def is_described(self) -> bool:
        """Whether it says anything of the nodes that it launches. Every real one names its node class."""
        spec = self.template.spec
        return bool(
            spec.node_class_ref or spec.requirements or spec.taints or self.template.metadata.labels or self.limits
        )


class _PoolStatus(Unchecked):
    resources: dict[str, Quantity] = {}


class NodePoolObject(Unchecked):
    spec: _PoolSpec = field(default_factory=_PoolSpec)
    status: _PoolStatus = field(default_factory=_PoolStatus)


def is_initialized(node: Node) -> bool:
    """Whether Karpenter has seen the node ready, and without its start-up taints."""
    return node.labels.get(_INITIALIZED_LABEL) == "true"


class Karpenter:
    """Karpenter's objects among the `manifests`, by the nodes that they are about."""

    def __init__(self, manifests: Iterable[Manifest]) -> None:
        self._pools: dict[str, _ClaimSpec] = {}
        self._claims: dict[str, tuple[Manifest, NodeClaim]] = {}
        for manifest in manifests:
            if manifest.identity[:2] == (GROUP, "NodePool"):
                self._pools[manifest.name] = manifest.read(NodePoolObject).spec.template.spec
            elif manifest.identity[:2] == (GROUP, "NodeClaim"):
                claim = manifest.read(NodeClaim)
                self._claims[claim.status.node_name] = manifest, claim

    def declares_startup_taint(self, node: Node, taint: Taint) -> bool:
        """By the node's NodeClaim or, if that is not in the input, its NodePool."""
        if node.name in self._claims:
            spec = self._claims[node.name][1].spec
        else:
            spec = self._pools.get(node.labels.get(KARPENTER_POOL, ""), _ClaimSpec())
        return any(each.key == taint.key and each.effect in ("", taint.effect) for each in spec.startup_taints)

    def lacks_objects_of(self, node: Node) -> bool:
        """Whether Karpenter has registered the node, and its start-up taints are not known."""
        if node.labels.get(_REGISTERED_LABEL) != "true":
            return False
        return node.labels.get(KARPENTER_POOL) not in self._pools and node.name not in self._claims

    def is_deleting(self, node: Node) -> bool:
        return node.name in self._claims and self._claims[node.name][0].metadata.deletion_timestamp is not None

    def awaited_resources(self, node: Node) -> dict[str, int]:
        """What the node's NodeClaim promises and the node does not offer yet, such as GPUs before their plugin runs."""
        if node.name not in self._claims or is_initialized(node):
            return {}
        manifest, claim = self._claims[node.name]
        with located(manifest.place):
            promised = amounts(claim.status.allocatable, "status.allocatable")
        return {name: amount for name, amount in promised.items() if amount and not node.allocatable.get(name)}
