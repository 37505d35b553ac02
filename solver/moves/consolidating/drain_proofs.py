"""The evictions that need no trial, as the replacement finds a node wherever the scheduler has put the pods before it.

A pod's *size* is the largest of its shares of a unit of CPU, memory, pod slots, disk and attached volumes. Its *margin*
is at most the sum of sizes that it takes to leave every node too full for it. It is safe if the pods that come before
it add up to less. That holds for any units, and from any state: the cluster as it is, or as a trial has left it.

For example, two nodes have 4 CPUs free, and a pod asks for 3. It takes more than 1 CPU to close each, so the pod is
safe behind pods of 2 CPUs in all. Evicting in the order of the margins is best, as with jobs that have due dates.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from podfit.encoding.arrays import Bools, Floats, Ints
from podfit.encoding.constraints import Attraction, Counter, Skew, Topology, is_host_exclusion
from podfit.encoding.resources import FIRST_COLUMNS
from podfit.encoding.rules.node_resources import RequestsFit
from podfit.encoding.rules.volumes import AttachLimit
from podfit.solver.budget import Budget
from podfit.solver.moves.consolidating.drain_choices import DrainChoices

_SIZED_RESOURCES = (*FIRST_COLUMNS, "ephemeral-storage")
_ROUNDING = 1e-9


class ProvedOrder(NamedTuple):
    """The movable pods of a choice's drained nodes, by rising margin."""

    with_no_margin: Ints
    unproved: Ints
    safe: Ints
    """They are sure to find a node if they are evicted in this order, after all the others."""


class _MarginInputs(NamedTuple):
    """All that a pod's margin depends on, but for its size and the pods that repel it."""

    node_set: int
    """The number of the nodes that it may use."""
    asked: tuple[bool, ...]
    """Whether it requests each of the sized resources."""
    spread: Topology | None
    """The emptiest domain always passes a spread constraint, so each domain must keep a node."""
    min_domains: int


class EvictionProofs:
    """Proofs that an evicted pod's replacement finds a node, in one cluster. Pods are indices into the snapshot's.

    Parameters
    ----------
    pending
        The pods that may take room at any time.
    late
        Those of them that may come after the last eviction, and must then find a node.
    """

    def __init__(self, choices: DrainChoices, pending: Ints, late: Ints, budget: Budget) -> None:
        cluster = choices.cluster
        encoding = cluster.encoding
        names = encoding.resources.names
        self._choices = choices
        self._pending = pending
        self._late: Ints = np.unique(cluster.replacement[late])
        """Signatures."""
        self._columns = [names.index(name) for name in _SIZED_RESOURCES if name in names]
        self._columns += encoding.resources.drivers.values()
        self._node_sets: dict[bytes, int] = {}
        """A number for each mask of nodes that some pod is held to."""
        traits_of = np.array(encoding.traits_of, np.int64)
        now = traits_of[cluster.prepared.signature_of]
        later = traits_of[cluster.replacement]
        self._pods_with_traits = np.bincount(np.append(now, later[later != now]), minlength=traits_of.max() + 1)

        moving = np.union1d(cluster.replacement[choices.may_move], self._late).tolist()
        every = np.unique(cluster.replacement[np.concatenate([choices.may_move, choices.disposable, pending])]).tolist()
        self._node_set_of: Ints = np.zeros(len(traits_of), np.int64)
        """(signatures,)."""
        number_of_mask: dict[int, int] = {}
        for signature in every:
            mask = encoding.rules(signature).allowed
            if id(mask) not in number_of_mask:
                number_of_mask[id(mask)] = self._node_sets.setdefault(mask.tobytes(), len(self._node_sets))
            self._node_set_of[signature] = number_of_mask[id(mask)]
        self._repelling: Ints = np.zeros(len(traits_of), np.int64)
        """(signatures,): how many pods keep such a pod off their own node, at most."""
        self._masks: Bools = np.array([np.frombuffer(mask, bool) for mask in self._node_sets])
        """(node sets, nodes)."""

        # A pod that another follows must move before it, and so within the trials.
        followed = {traits for signature in moving for traits in self._followed_by(signature)}
        self._needs: dict[_MarginInputs, list[int]] = {}
        """With the signatures that have them."""
        for signature in moving:
            if traits_of[signature] not in followed and (needs := self._needs_of(signature)):
                self._needs.setdefault(needs, []).append(signature)
        budget.count(4e-5 * len(every))

    def _counted_by(self, counter: Counter) -> int:
        """How many pods a counter could ever count."""
        return int(self._pods_with_traits[list(counter.members)].sum())

    def _followed_by(self, signature: int) -> set[int]:
        """The traits of the pods that such a pod must be near."""
        rules = self._choices.cluster.encoding.rules(signature).of_kind(Attraction)
        return {traits for rule in rules for counter in rule.counters for traits in counter.members}

    def _needs_of(self, signature: int) -> _MarginInputs | None:
        """None if a margin cannot cover all of the pod's rules. It also notes how many pods repel it."""
        encoding = self._choices.cluster.encoding
        demand = encoding.resources.demand[signature]
        if np.count_nonzero(demand) > np.count_nonzero(demand[self._columns]):
            return None
        spread: Skew | None = None
        for rule in encoding.rules(signature).changing:
            if is_host_exclusion(rule):
                self._repelling[signature] += self._counted_by(rule.counter)
            elif isinstance(rule, Skew) and spread is None:
                spread = rule
            elif not isinstance(rule, RequestsFit) and not (isinstance(rule, AttachLimit) and not rule.volumes):
                return None
        return _MarginInputs(
            node_set=int(self._node_set_of[signature]),
            asked=tuple((demand[self._columns] > 0).tolist()),
            spread=spread.counter.topology if spread else None,
            min_domains=spread.min_domains if spread else 0,
        )

    def in_order(self, kept: Bools, budget: Budget) -> ProvedOrder:
        """No pod is safe unless the late pods are sure to find a node too, since their trials need every eviction."""
        choices = self._choices
        cluster = choices.cluster
        free = choices.free[None]
        pods = choices.on_drained_nodes(choices.movable, kept)
        earlier = self._with_room(self._pending, kept, free)
        earlier = np.append(earlier, choices.on_drained_nodes(choices.disposable, kept))
        size_of, margin_of = self._sizes_and_margins(np.append(earlier, pods), kept, free, budget)
        pods = pods[np.lexsort((cluster.replacement[pods], margin_of[cluster.replacement[pods]]))]
        has_margin = margin_of[cluster.replacement[pods]] > 0
        signatures = cluster.replacement[np.append(earlier, pods)]
        overlaps = self._overlaps(kept)
        sizes = np.bincount(self._node_set_of[signatures], size_of[signatures], len(overlaps))
        is_unproved = np.ones(len(pods), bool)
        if ((overlaps @ sizes)[self._node_set_of[self._late]] < margin_of[self._late] - _ROUNDING).all():
            is_unproved = self._unproved(signatures, len(earlier), size_of, margin_of, overlaps)[len(earlier) :]
        return ProvedOrder(pods[~has_margin], pods[has_margin & is_unproved], pods[~is_unproved])

    def at_risk(self, pods: Ints, waiting: Ints, kept: Bools, free: Ints, budget: Budget) -> int:
        """How many of the pods, which are to be evicted in this order, it takes to include all that are not safe.

        `free` is (trials, nodes, resources), and the `waiting` pods may take room at any time.
        """
        room = np.maximum(free, 0).astype(float)
        every = np.append(self._with_room(waiting, kept, room), pods)
        size_of, margin_of = self._sizes_and_margins(every, kept, room, budget)
        signatures = self._choices.cluster.replacement[every]
        node_set = self._node_set_of[signatures]
        overlaps = self._overlaps(kept)
        before = np.zeros(len(every))
        for number in np.unique(node_set).tolist():
            sizes = size_of[signatures] * overlaps[number, node_set]
            before[node_set == number] = (np.cumsum(sizes) - sizes)[node_set == number]
        is_unsafe = (before >= margin_of[signatures] - _ROUNDING)[len(every) - len(pods) :]
        return int(np.flatnonzero(is_unsafe).max(initial=-1)) + 1

    def _overlaps(self, kept: Bools) -> Bools:
        """(node sets, node sets): those that share a kept node."""
        masks = self._masks[:, kept].astype(np.float32)
        overlaps: Bools = (masks @ masks.T > 0) | np.eye(len(masks), dtype=bool)
        return overlaps

    def _with_room(self, pending: Ints, kept: Bools, free: Floats) -> Ints:
        """Evictions free room only on cordoned nodes, so the other pending pods never take any."""
        cluster = self._choices.cluster
        most = free.max(axis=0)[:, self._columns]
        demand = cluster.encoding.resources.demand[:, self._columns]
        signatures = cluster.replacement[pending]
        has_room = np.zeros(len(demand), bool)
        for number in np.unique(self._node_set_of[signatures]).tolist():
            alike = np.unique(signatures[self._node_set_of[signatures] == number])
            fits = np.ones((len(alike), np.count_nonzero(self._masks[number] & kept)), bool)
            for asked, room in zip(demand[alike].T, most[self._masks[number] & kept].T, strict=True):
                fits &= asked[:, None] <= room
            has_room[alike] = fits.any(axis=1)
        with_room: Ints = pending[has_room[signatures]]
        return with_room

    def _sizes_and_margins(self, pods: Ints, kept: Bools, free: Floats, budget: Budget) -> tuple[Floats, Floats]:
        """Both are (signatures,), and hold in each trial of `free` (trials, nodes, resources).

        A small unit makes pods large, and a large one makes nodes easy to fill. So that of each resource lies between
        what the `pods` request in all and what is free.
        """
        choices = self._choices
        demand = choices.cluster.encoding.resources.demand[:, self._columns]
        free = free[:, :, self._columns]
        requested = demand[choices.cluster.replacement[pods]].sum(axis=0, dtype=float)
        supply = free[0, kept & choices.is_schedulable & self._masks.any(axis=0)].sum(axis=0)
        unit = np.sqrt(np.maximum(requested, 1) * np.maximum(supply, 1))
        size_of = (demand / unit).max(axis=1)
        margin_of = np.zeros(len(size_of))
        for needs, signatures in self._needs.items():
            asked = np.array(needs.asked)
            room = ((free[:, :, asked] + 1) / unit[asked]).min(axis=2)
            margins = [
                _margins(room[:, nodes], size_of[signatures], self._repelling[signatures])
                for nodes in self._domains(needs, kept)
            ]
            margin_of[signatures] = np.min(margins, axis=0) if margins else 0
            budget.count_arrays(20 + 20 * len(margins), room.size)
        return size_of, margin_of

    def _domains(self, needs: _MarginInputs, kept: Bools) -> list[Ints]:
        """Sets of nodes of which each must keep one for the pod. There are none if that cannot be."""
        nodes = np.flatnonzero(self._masks[needs.node_set] & kept)
        if needs.spread is None:
            return [nodes]
        # Cordoned nodes remain domains.
        counted = needs.spread.counted
        domains = np.setdiff1d(counted[self._choices.own | kept], [-1])
        if len(domains) < needs.min_domains or not np.isin(domains, counted[nodes]).all():
            return []
        return [nodes[counted[nodes] == domain] for domain in domains.tolist()]

    def _unproved(self, signatures: Ints, earlier: int, size_of: Floats, margin_of: Floats, overlaps: Bools) -> Bools:
        """Which of the pods, given in turn, must come first. The `earlier` ones do anyway, and need no proof.

        `overlaps` is (node sets, node sets): those that share a kept node.
        """
        node_set = self._node_set_of[signatures]
        size = size_of[signatures]
        is_first = (np.arange(len(signatures)) < earlier) | (margin_of[signatures] <= 0)
        is_settled = False
        while not is_settled:
            is_settled = True
            for number in np.unique(node_set[~is_first]).tolist():
                is_rival = overlaps[number, node_set]
                later = size * (is_rival & ~is_first)
                before = size[is_rival & is_first].sum() + np.cumsum(later) - later
                is_unsafe = (node_set == number) & ~is_first & (before >= margin_of[signatures] - _ROUNDING)
                if is_unsafe.any():
                    # Its harder rivals stay ahead of it, so a trial must play them too.
                    end = np.flatnonzero(is_unsafe)[-1] + 1
                    is_first[:end] |= is_rival[:end]
                    is_settled = False
        return is_first


def _margins(room: Floats, sizes: Floats, repelling: Ints) -> Floats:
    """For pods of those sizes. `room` is (trials, nodes): the least of a node's shares of the units.

    It takes at least the room less the pod's size to close a node. The repelling pods may be on the roomiest.
    """
    roomiest_first = np.sort(room, axis=1).min(axis=0)[::-1]
    total = np.append(0, np.cumsum(roomiest_first))
    with_room = np.searchsorted(-roomiest_first, -sizes)
    lost = np.minimum(repelling, with_room)
    margins: Floats = total[with_room] - total[lost] - sizes * (with_room - lost)
    return margins
