"""Offerings: the nodes that can be added to a cluster, what they cost and how many there may be."""

from __future__ import annotations

import dataclasses
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from podfit.encoding.arrays import Bools, Ints, ranks_within
from podfit.encoding.daemons import daemon_pods
from podfit.encoding.errors import InputError
from podfit.encoding.model import Node, Snapshot
from podfit.encoding.node_states import as_new
from podfit.encoding.nodes import NodeTable
from podfit.encoding.spec import HOSTNAME, ZONE

_MOST_PRICE_DIGITS = 9
_MOST_COST = 10**13


def price_scale(prices: Iterable[float]) -> int:
    """The power of ten that makes every price a whole number, as the solver needs, as far as their sum allows."""
    known = list(prices)
    if sum(known) > _MOST_COST:
        raise InputError(f"price: the prices of the nodes and the catalog add up to more than {_MOST_COST:.0e}")
    scale = 1
    for digits in range(_MOST_PRICE_DIGITS):
        whole = all(abs(price - round(price, digits)) <= 1e-12 * price for price in known)
        if whole or sum(known) * scale * 10 > _MOST_COST:
            break
        scale *= 10
    return scale


def add_nodes(snapshot: Snapshot, models: Sequence[Node]) -> Snapshot:
    """The snapshot with a new node like each of the models, and a pending pod for each DaemonSet that runs there.

    The new nodes and pods come last, so those of the snapshot keep their indices.
    """
    taken = {name for node in snapshot.nodes for name in (node.name, node.labels.get(HOSTNAME))}
    taken |= {pod.node for pod in snapshot.pods}
    numbers: Counter[str] = Counter()
    nodes = []
    for model in models:
        stem = re.sub(r"[^a-z0-9.]+", "-", model.name.lower())[:48].strip("-.") or "node"
        numbers[stem] += 1
        while (name := f"new-{stem}-{numbers[stem]}") in taken:
            numbers[stem] += 1
        taken.add(name)
        nodes.append(replace(as_new(model), name=name, labels={**model.labels, HOSTNAME: name}, images=()))
    table = NodeTable(nodes)
    daemons = [pod for template in snapshot.daemon_sets for pod in daemon_pods(template, table)]
    return dataclasses.replace(snapshot, nodes=(*snapshot.nodes, *nodes), pods=(*snapshot.pods, *daemons))


class NodeLimit(NamedTuple):
    """The `weights` of those of these nodes that a plan uses may add up to at most `most`."""

    nodes: Ints
    weights: Ints
    """By position in `nodes`: 1 each for a limit on their number, or their CPUs for a limit on those."""
    most: int

    def weights_of(self, nodes: Ints) -> Ints:
        """What each of any nodes counts as; 0 for one that the limit is not about."""
        by_node = np.zeros(max(self.nodes.max(initial=0), nodes.max(initial=0)) + 1, np.int64)
        by_node[self.nodes] = self.weights
        return by_node[nodes]

    def has_room_for(self, used: Bools) -> Bools:
        """By position in `nodes`: whether it could be added to those that `used` (nodes,) marks."""
        return self.weights <= self.most - int(self.weights @ used[self.nodes])


class SharedLimit(NamedTuple):
    """A limit that is not one type's, such as a Karpenter NodePool's CPUs: `weights @ counts <= most`."""

    weights: Ints
    """(offerings,): what one node counts as."""
    most: int


@dataclass(frozen=True)
class Fleet:
    """The nodes of an encoded cluster that exist only if a plan leaves a pod on them. Every array is (nodes,)."""

    offering_of: Ints
    """The offering that a node would be bought from; -1 for a node that exists now."""
    removable: Bools
    """The nodes that exist now and may go. Those that end empty are cordoned first and deleted last."""
    cost: Ints
    """Of buying or of keeping a node; 0 for a node that stays in any case."""
    unlisted: Ints
    """How many more nodes like this one could be bought, beyond those that are encoded."""
    limits: Sequence[NodeLimit] = ()

    @staticmethod
    def fixed(nodes: int) -> Fleet:
        """That many nodes, which all stay."""
        return Fleet(np.full(nodes, -1), np.zeros(nodes, bool), np.zeros(nodes, np.int64), np.zeros(nodes, np.int64))

    @cached_property
    def chosen(self) -> Bools:
        """The nodes that a plan decides on: those that may be bought, and those that may go."""
        return self.removable | (self.offering_of >= 0)

    def allows(self, nodes: Ints) -> bool:
        """Whether a plan may use all these nodes."""
        return all(limit.weights @ np.isin(limit.nodes, nodes) <= limit.most for limit in self.limits)


class Offering(NamedTuple):
    """Nodes of one type in one zone."""

    node: Node
    """What each of its nodes is like, under the name of its type."""
    type_number: int
    """Offerings of one type share that type's limit."""

    @property
    def zone(self) -> str:
        """Empty where there are no zones."""
        return self.node.labels.get(ZONE, "")


class Offerings:
    """The offerings that nodes can be bought from. A choice of nodes is `counts`: (offerings,), how many from each."""

    def __init__(
        self, offerings: Sequence[Offering], most: Ints, scale: int, shared: Sequence[SharedLimit] = ()
    ) -> None:
        self._offerings = offerings
        self.shared = shared
        self.scale = scale
        """What a price of 1 counts as in `price`."""
        self.price: Ints = np.array([round((offering.node.price or 0) * scale) for offering in offerings], np.int64)
        """(offerings,): of one node, as a whole number."""
        self.type_of: Ints = np.array([offering.type_number for offering in offerings], np.int64)
        """(offerings,)."""
        self.most = self._under_shared_limits(most, np.zeros(len(offerings), np.int64))
        """(types,): how many nodes of each there may be, over all zones together, if no other is bought."""

    def __len__(self) -> int:
        return len(self._offerings)

    def __iter__(self) -> Iterator[Offering]:
        return iter(self._offerings)

    def __getitem__(self, number: int) -> Offering:
        return self._offerings[number]

    def only(self, kept: Bools) -> Offerings:
        """Those offerings that `kept` (offerings,) marks."""
        offerings = [self._offerings[number] for number in np.flatnonzero(kept).tolist()]
        shared = [SharedLimit(limit.weights[kept], limit.most) for limit in self.shared]
        return Offerings(offerings, self.most, self.scale, shared)

    def with_nodes(self, change: Callable[[Node], Node]) -> Offerings:
        """The same offerings, with a change made to each one's node."""
        return Offerings(
            [offering._replace(node=change(offering.node)) for offering in self._offerings],
            self.most,
            self.scale,
            self.shared,
        )

    def after_buying(self, counts: Ints) -> Offerings:
        """The same offerings, with those nodes taken off the limits."""
        shared = [SharedLimit(limit.weights, limit.most - int(limit.weights @ counts)) for limit in self.shared]
        return Offerings(self._offerings, self.types_left(counts), self.scale, shared)

    def types_left(self, counts: Ints) -> Ints:
        """(types,): how many more nodes of each the limits allow beside `counts`."""
        bought = np.bincount(self.type_of, counts, len(self.most)).astype(np.int64)
        return self._under_shared_limits(self.most - bought, counts)

    def _under_shared_limits(self, most: Ints, counts: Ints) -> Ints:
        """(types,): `most`, or as many of a type as each shared limit has room for beside `counts`."""
        for limit in self.shared:
            lightest = np.full(len(most), limit.weights.max(initial=0))
            np.minimum.at(lightest, self.type_of, limit.weights)
            left = limit.most - int(limit.weights @ counts)
            most = np.where(lightest > 0, np.minimum(most, left // np.maximum(lightest, 1)), most)
        return most

    def allows(self, counts: Ints) -> bool:
        """Whether those nodes keep to every limit."""
        is_shared_kept = all(limit.weights @ counts <= limit.most for limit in self.shared)
        return is_shared_kept and bool((self.types_left(counts) >= 0).all())

    def within_limits(self, extra: Ints, counts: Ints | None = None) -> Ints:
        """As much of `extra` as the limits allow beside `counts`, taken from the zones in turn."""
        offerings = self.listed(extra)
        offerings = offerings[np.argsort(ranks_within(offerings), kind="stable")]
        types = self.type_of[offerings]
        left = self.most if counts is None else self.types_left(counts)
        offerings = offerings[ranks_within(types) < left[types]]
        for limit in self.shared:
            weights = limit.weights[offerings]
            room = limit.most - (0 if counts is None else int(limit.weights @ counts))
            offerings = offerings[_taken_in_turn(weights, room)]
        return self.counts(offerings)

    def listed(self, counts: Ints) -> Ints:
        """The offering of each node of a choice, offering by offering."""
        return np.repeat(np.arange(len(self)), counts)

    def counts(self, offering_of: Ints) -> Ints:
        """The choice that has a node of each of the listed offerings."""
        return np.bincount(offering_of, minlength=len(self))

    def add_to(self, snapshot: Snapshot, offering_of: Ints) -> Snapshot:
        """The snapshot with a new node from each of the listed offerings."""
        return add_nodes(snapshot, [self._offerings[number].node for number in offering_of.tolist()])

    def fleet(self, own_cost: Ints, counts: Ints, most: Ints | None = None) -> Fleet:
        """For a cluster to which the nodes of `counts` were added in order, each to be bought only if it is used.

        `own_cost` is what keeping each of the cluster's own nodes costs, and those that cost anything may go. With
        `most` (offerings,), the last node of each offering stands for as many more as it takes to reach that number.
        """
        own = len(own_cost)
        new = self.listed(counts)
        unlisted = np.zeros(own + len(new), np.int64)
        if most is not None:
            unlisted[own + np.cumsum(counts)[counts > 0] - 1] = np.maximum(most - counts, 0)[counts > 0]
        limits = []
        for number, allowed in enumerate(self.most.tolist()):
            nodes = own + np.flatnonzero(self.type_of[new] == number)
            if allowed < len(nodes) + unlisted[nodes].sum():
                limits.append(NodeLimit(nodes, np.ones(len(nodes), np.int64), allowed))
        for limit in self.shared:
            nodes = own + np.flatnonzero(limit.weights[new])
            weights = limit.weights[new[nodes - own]]
            if limit.most < weights.astype(float) @ (1 + unlisted[nodes]):
                limits.append(NodeLimit(nodes, weights, limit.most))
        return Fleet(
            offering_of=np.append(np.full(own, -1), new),
            removable=np.pad(own_cost > 0, (0, len(new))),
            cost=np.append(own_cost, self.price[new]),
            unlisted=unlisted,
            limits=limits,
        )


def _taken_in_turn(weights: Ints, room: int) -> Bools:
    """Which are taken if each is, in turn, as long as there is room for its weight."""
    taken = weights == 0
    waiting = np.flatnonzero(~taken)
    while len(waiting := waiting[weights[waiting] <= room]):
        fitting = int(np.searchsorted(np.cumsum(weights[waiting]), room, side="right"))
        taken[waiting[:fitting]] = True
        room -= int(weights[waiting[:fitting]].sum())
        waiting = waiting[fitting:]
    result: Bools = taken
    return result
