"""Sums that every wave must respect, and the bounds on surge and waves that follow from them.

Take a set of nodes, and the pods that fixed rules hold to it. When a wave ends, those pods all have nodes, so the
nodes of the set that exist and are not drained have room for their sum. That holds wherever the scheduler put them.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from podfit.encoding.arrays import Bools, Floats, Ints
from podfit.encoding.constraints import Exclusion
from podfit.solver.upgrades.blockers import Blocker, BlockerKind
from podfit.solver.upgrades.upgraded_cluster import UpgradedCluster

_MOST_NODE_SETS = 60
_SLACK = 1e-9
"""Of a demand. It keeps rounding from making an exact fit look short."""


class PooledNeed(NamedTuple):
    """What some pods need in all, of a resource or of nodes of their own."""

    what: str
    pods: Ints
    demand: float
    room: Floats
    """(nodes,): the most of it that each can give them."""


class RoomNeeded:
    """The needs of one cluster. Arrays are (needs,) or (needs, old nodes)."""

    def __init__(self, cluster: UpgradedCluster) -> None:
        self._cluster = cluster
        self.needs = [each for each in _needs(cluster) if each.room[cluster.old].any()]
        room = np.array([each.room for each in self.needs]).reshape(len(self.needs), len(cluster.encoding.nodes))
        self.old: Floats = room[:, cluster.old]
        self.new: Floats = room[:, cluster.new]
        demand = np.array([each.demand for each in self.needs]) * (1 - _SLACK)
        self.spare: Floats = room.sum(axis=1) - self.new.sum(axis=1) - demand
        """What is left over before the upgrade."""
        self._either: Floats = np.maximum(self.old, self.new)
        self._most_spare: Floats = self.spare + (self._either - self.old).sum(axis=1)

    def short_in_the_end(self) -> Iterator[PooledNeed]:
        """The needs that the cluster does not meet once every node is replaced."""
        left = self.spare + (self.new - self.old).sum(axis=1)
        return (self.needs[number] for number in np.flatnonzero(left < 0).tolist())

    @cached_property
    def needs_surge(self) -> Bools:
        """(old nodes,): those that cannot be drained unless a replacement has joined ahead of its own node."""
        lacking: Bools = np.any(self._either > self._most_spare[:, None], axis=0)
        return lacking | self._cluster.is_control_plane

    def need_without(self, position: int) -> PooledNeed | None:
        """A need that the other nodes cannot meet while this one is drained."""
        unmet = np.flatnonzero(self._either[:, position] > self._most_spare)
        return self.needs[unmet[0]] if len(unmet) else None

    @property
    def least_surge(self) -> int:
        return int(self.needs_surge.any() or self._cluster.terms.max_unavailable == 0)

    def fewest_waves(self, surge: int) -> int:
        """No plan with at most that surge has fewer.

        A wave drains at most the room that is spare, and that which the `surge` largest replacements bring.
        """
        cluster = self._cluster
        nodes = len(cluster.old)
        allowed = self._most_spare + np.sort(self.new, axis=1)[:, max(nodes - surge, 0) :].sum(axis=1)
        allowed = np.maximum(allowed, self._either.max(axis=1))
        by_room = np.ceil(self._either.sum(axis=1) / allowed - _SLACK).max(initial=1)
        takes_room = self._either > 0
        smallest_first = np.sort(np.where(takes_room, self._either, np.inf), axis=1).cumsum(axis=1)
        at_once = (smallest_first <= allowed[:, None]).sum(axis=1)
        by_count = np.ceil(takes_room.sum(axis=1) / at_once).max(initial=1)
        unavailable = cluster.terms.max_unavailable
        by_terms = 1 if unavailable is None else math.ceil(nodes / max(surge + unavailable, 1))
        return int(max(by_room, by_count, by_terms, cluster.is_control_plane.sum()))


def lack_of_room(cluster: UpgradedCluster, room: RoomNeeded) -> Iterator[Blocker]:
    """The blockers that sums show: too little room in the end or, if no surge is allowed, along the way."""
    is_proof = not cluster.terms.has_choice_of_types
    for need in room.short_in_the_end():
        pod = int(need.pods[(cluster.position[cluster.running.bindings.node[need.pods]] >= 0).argmax()])
        others = f"it and the {len(need.pods) - 1:,} other pods that are held to the same nodes"
        reason = f"the upgraded cluster has too little room ({need.what}) for {others}"
        yield Blocker(int(cluster.running.bindings.node[pod]), pod, BlockerKind.NO_ROOM, reason, is_proof)
        return
    if cluster.terms.max_surge != 0:
        return
    for position in np.flatnonzero(room.needs_surge).tolist():
        node = int(cluster.old[position])
        unmet = room.need_without(position)
        if unmet is None:
            yield Blocker(node, None, BlockerKind.SURGE, "a control-plane node goes only after its replacement joins")
            continue
        own = unmet.pods[cluster.running.bindings.node[unmet.pods] == node].tolist()
        reason = f"with no surge, the other nodes have too little room ({unmet.what}) while this one is drained"
        yield Blocker(node, own[0] if own else None, BlockerKind.SURGE, reason, is_proof)


def _needs(cluster: UpgradedCluster) -> Iterator[PooledNeed]:
    pods = _sure_to_run(cluster)
    if len(pods):
        yield from _resource_needs(cluster, pods)
        yield from _nodes_of_their_own(cluster, pods)


def _sure_to_run(cluster: UpgradedCluster) -> Ints:
    """The pods that `emptied` lacks and that need a node throughout, in every layout of the pending pods.

    Where a pending pod's volume is made depends on the layout, and so does which pods get in if not all do.
    """
    running = cluster.running
    pods = cluster.displacement.pods
    pods = pods[~cluster.was_pending[pods]]
    if not len(cluster.competing):
        diskless = [pod for pod in cluster.placed_first.tolist() if not cluster.snapshot.pods[pod].template.claims]
        pods = np.concatenate([pods, np.array(diskless, np.int64)])
    sure: Ints = pods[~running.expendable[pods]]
    return sure


def _resource_needs(cluster: UpgradedCluster, pods: Ints) -> Iterator[PooledNeed]:
    encoding = cluster.encoding
    signatures, of_pod = np.unique(cluster.running.replacement[pods], return_inverse=True)
    # Signatures with the same fixed rules share one mask of nodes, so its identity groups them.
    masks = [encoding.rules(each).allowed for each in signatures.tolist()]
    distinct = {id(each): each for each in masks}
    numbers = {key: number for number, key in enumerate(distinct)}
    mask_of = np.array([numbers[id(each)] for each in masks], np.int64)[of_pod]
    allowed = np.packbits(np.array(list(distinct.values())), axis=1)
    users: Counter[bytes] = Counter()
    for mask, count in zip(allowed, np.bincount(mask_of).tolist(), strict=True):
        users[mask.tobytes()] += count
    node_sets = [np.bitwise_or.reduce(allowed).tobytes(), *(each for each, _ in users.most_common(_MOST_NODE_SETS))]
    demand = cluster.least_demand(pods)
    free = np.maximum(cluster.emptied.free, 0)
    for packed in (np.frombuffer(each, np.uint8) for each in dict.fromkeys(node_sets)):
        is_held = ~np.any(allowed & ~packed, axis=1)[mask_of]
        # A pod may run where it could not be placed today, and a node may be overfull.
        used = np.zeros(free.shape)
        np.add.at(used, cluster.running.bindings.node[pods[is_held]], demand[is_held])
        room = np.maximum(free * np.unpackbits(packed, count=len(free))[:, None], used)
        totals = used.sum(axis=0)
        for column in np.flatnonzero(totals).tolist():
            asking = pods[is_held & (demand[:, column] > 0)]
            yield PooledNeed(encoding.resources.names[column], asking, float(totals[column]), room[:, column])


def _nodes_of_their_own(cluster: UpgradedCluster, pods: Ints) -> Iterator[PooledNeed]:
    """The needs of replicas that keep each other off a node, as under anti-affinity or with a host port."""
    encoding = cluster.encoding
    running = cluster.running
    pods = pods[running.replacement[pods] == running.bindings.signature[pods]]
    traits_of = encoding.signatures.traits_of[running.replacement[pods]]
    every, first, counts = np.unique(traits_of, return_index=True, return_counts=True)
    for traits, sample, count in zip(every.tolist(), pods[first].tolist(), counts.tolist(), strict=True):
        rules = encoding.rules(int(running.replacement[sample]))
        counters = [each.counter for each in rules.changing if isinstance(each, Exclusion)]
        apart = [each.topology for each in counters if each.topology.per_node and traits in each.members]
        if not apart or (rules.allowed & (apart[0].counted < 0)).any():
            continue
        if 4 * count >= np.count_nonzero(rules.allowed):
            own = pods[traits_of == traits]
            hosted = np.bincount(running.bindings.node[own], minlength=len(rules.allowed))
            yield PooledNeed("nodes", own, count, np.maximum(rules.allowed, hosted).astype(float))
