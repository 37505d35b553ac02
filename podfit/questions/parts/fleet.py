"""Nodes that could be bought, added to a snapshot."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import msgspec
import numpy as np

from podfit.encoding.arrays import UNLIMITED, Bools, Ints
from podfit.encoding.daemons import daemon_pods
from podfit.encoding.model import Node, NodeType, Snapshot
from podfit.encoding.nodes import NodeTable
from podfit.encoding.spec import CPU, HOSTNAME, ZONE

INSTANCE_TYPE = "node.kubernetes.io/instance-type"
_MOST_PRICE_DIGITS = 9


def price_scale(prices: Iterable[float]) -> int:
    """The power of ten that makes every price a whole number, as the solver needs."""
    known = list(prices)
    for digits in range(_MOST_PRICE_DIGITS):
        if all(abs(price - round(price, digits)) <= 1e-12 * price for price in known):
            return int(10**digits)
    return int(10**_MOST_PRICE_DIGITS)


@dataclass(frozen=True)
class Offer:
    """A node type in one zone. The zone is empty where there are none."""

    kind: int
    """An index into the catalog's types."""
    zone: str


@dataclass(frozen=True)
class Fleet:
    snapshot: Snapshot
    """The cluster, then the new nodes, with a pending pod for each DaemonSet that runs on them."""
    offer_of: Ints
    """(nodes,): -1 for the cluster's own."""

    @property
    def new(self) -> Bools:
        return self.offer_of >= 0


class Catalog:
    """Each type is offered in every zone, unless its labels name one."""

    def __init__(self, types: Sequence[NodeType], zones: Sequence[str] = ()) -> None:
        self.types = types
        self._set_offers(
            [
                Offer(kind, zone)
                for kind, each in enumerate(types)
                for zone in ([each.node.labels[ZONE]] if ZONE in each.node.labels else dict.fromkeys(zones) or [""])
                if each.max_count != 0 and (zone in zones or not zones)
            ]
        )
        self.most: Ints = np.array(
            [UNLIMITED if each.max_count is None else each.max_count for each in types], np.int64
        )
        """(types,): over all zones together."""

    def _set_offers(self, offers: list[Offer]) -> None:
        self.offers = offers
        self.kind_of: Ints = np.array([offer.kind for offer in offers], np.int64)
        self.prices = [self.types[offer.kind].node.price or 0.0 for offer in offers]
        """Of each offer."""

    def with_offers(self, offers: list[Offer]) -> Catalog:
        other = Catalog(self.types)
        other._set_offers(offers)
        return other

    def extend(self, snapshot: Snapshot, counts: Ints) -> Fleet:
        """The snapshot with `counts[offer]` new nodes of each offer."""
        return self.add(snapshot, np.repeat(np.arange(len(self.offers)), counts))

    def add(self, snapshot: Snapshot, offer_of: Ints) -> Fleet:
        """The snapshot with a new node for each of the listed offers."""
        taken = {name for node in snapshot.nodes for name in (node.name, node.labels.get(HOSTNAME))}
        taken |= {pod.node for pod in snapshot.pods}

        def free_names(stem: str) -> Iterator[str]:
            return (name for number in count(1) if (name := f"new-{stem}-{number}") not in taken)

        names = [free_names(_host_name(each.node.name)) for each in self.types]
        nodes = []
        for offer in map(self.offers.__getitem__, offer_of.tolist()):
            nodes.append(self._node(offer, next(names[offer.kind])))
            taken.add(nodes[-1].name)
        table = NodeTable(nodes)
        daemons = [pod for template in snapshot.daemon_sets for pod in daemon_pods(template, table)]
        extended = replace(snapshot, nodes=(*snapshot.nodes, *nodes), pods=(*snapshot.pods, *daemons))
        return Fleet(extended, np.concatenate([np.full(len(snapshot.nodes), -1), offer_of]))

    def _node(self, offer: Offer, name: str) -> Node:
        node = self.types[offer.kind].node
        labels = {INSTANCE_TYPE: node.name, **node.labels, HOSTNAME: name} | ({ZONE: offer.zone} if offer.zone else {})
        return msgspec.structs.replace(node, name=name, labels=labels)


def node_object(node: Node) -> dict[str, Any]:
    """A bought node as Kubernetes would describe it."""
    room = {name: f"{amount}m" if name == CPU else str(amount) for name, amount in node.allocatable.items()}
    labels = {**node.labels} | ({"nvidia.com/gpu.memory": str(node.gpu_memory // 2**20)} if node.gpu_memory else {})
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": node.name, "labels": labels, "annotations": {"podfit/price": str(node.price or 0)}},
        "spec": {"taints": [msgspec.structs.asdict(taint) for taint in node.taints]},
        "status": {"allocatable": room, "capacity": room},
    }


def _host_name(type_name: str) -> str:
    return re.sub(r"[^a-z0-9.]+", "-", type_name.lower())[:48].strip("-.") or "node"
