"""The evictions that need no trial, as the replacement finds a node wherever the scheduler has put the pods before it.

A pod's *size* is the largest of its shares of the free CPU, memory, pod slots and disk. Its *margin* is the least sum
of sizes that could leave every node too full for it. It is safe if the pods that come before it add up to less.

For example, two nodes have 4 CPUs free, and a pod asks for 3. It takes more than 1 CPU to close each, so the pod is
safe behind pods of 2 CPUs in all. Evicting in the order of the margins is best, as with jobs that have due dates.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from podfit.encoding.arrays import NO_INTS, Bools, Floats, Ints
from podfit.encoding.constraints import Attraction, Counter, Exclusion, Skew, Topology
from podfit.encoding.resources import FIRST_COLUMNS
from podfit.encoding.rules.node_resources import RequestsFit
from podfit.solver.budget import Budget
from podfit.solver.moves.drain_choices import DrainChoices

_SIZED_RESOURCES = (*FIRST_COLUMNS, "ephemeral-storage")
_ROUNDING = 1e-9


class _MarginInputs(NamedTuple):
    """All that a pod's margin depends on."""

    node_set: int
    """The number of the nodes that it may use."""
    requests: tuple[int, ...]
    """Of the `_SIZED_RESOURCES`."""
    repelling: int
    """How many pods keep it off their own node, at most."""
    spread: Topology | None
    """The emptiest domain always passes a spread constraint, so each domain must keep a node."""
    min_domains: int


class EvictionProofs:
    """For one cluster. Pods are indices into the snapshot's.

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
        self._node_sets: dict[bytes, int] = {}
        """A number for each mask of nodes that some pod is held to."""
        traits_of = np.array(encoding.traits_of, np.int64)
        now = traits_of[cluster.prepared.signature_of]
        later = traits_of[cluster.replacement]
        self._pods_with_traits = np.bincount(np.append(now, later[later != now]), minlength=traits_of.max() + 1)

        moving = np.union1d(cluster.replacement[choices.movable], self._late).tolist()
        every = np.unique(cluster.replacement[np.concatenate([choices.movable, choices.disposable, pending])]).tolist()
        self._node_set_of: Ints = np.zeros(len(traits_of), np.int64)
        """(signatures,)."""
        for signature in every:
            mask = encoding.rules(signature).allowed.tobytes()
            self._node_set_of[signature] = self._node_sets.setdefault(mask, len(self._node_sets))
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
        """None if a margin cannot cover all of the pod's rules."""
        encoding = self._choices.cluster.encoding
        demand = encoding.resources.demand[signature]
        if np.count_nonzero(demand) > np.count_nonzero(demand[self._columns]):
            return None
        repelling = 0
        spread: Skew | None = None
        for rule in encoding.rules(signature).changing:
            if isinstance(rule, Exclusion) and rule.counter.topology.per_node:
                repelling += self._counted_by(rule.counter)
            elif isinstance(rule, Skew) and spread is None:
                spread = rule
            elif not isinstance(rule, RequestsFit):
                return None
        return _MarginInputs(
            node_set=int(self._node_set_of[signature]),
            requests=tuple(demand[self._columns].tolist()),
            repelling=repelling,
            spread=spread.counter.topology if spread else None,
            min_domains=spread.min_domains if spread else 0,
        )

    def safe_evictions(self, kept: Bools, budget: Budget) -> Ints:
        """The pods that are sure to find a node if they are evicted in this order, after all others of the choice.

        There are none unless the late pods are sure to find a node too, since their trials need every eviction.
        """
        choices = self._choices
        cluster = choices.cluster
        free = choices.free[:, self._columns]
        unit = np.maximum(free[kept & choices.is_schedulable].sum(axis=0), 1)
        size_of = (cluster.encoding.resources.demand[:, self._columns] / unit).max(axis=1)
        margin_of = np.zeros(len(size_of))
        for needs, signatures in self._needs.items():
            margin_of[signatures] = self._margin(needs, kept, free, unit)

        pods = choices.on_drained_nodes(choices.movable, kept)
        pods = pods[np.lexsort((cluster.replacement[pods], margin_of[cluster.replacement[pods]]))]
        earlier = np.append(self._pending_with_room(kept), choices.on_drained_nodes(choices.disposable, kept))
        signatures_in_turn = cluster.replacement[np.append(earlier, pods)]
        budget.count_arrays(25 * len(self._needs), len(kept))
        budget.count_arrays(30 * len(self._masks), len(signatures_in_turn))
        masks = self._masks[:, kept].astype(np.float32)
        overlaps = (masks @ masks.T > 0) | np.eye(len(masks), dtype=bool)
        sizes = np.bincount(self._node_set_of[signatures_in_turn], size_of[signatures_in_turn], len(masks))
        if ((overlaps @ sizes)[self._node_set_of[self._late]] >= margin_of[self._late] - _ROUNDING).any():
            return NO_INTS
        is_unproved = self._unproved(signatures_in_turn, len(earlier), size_of, margin_of, overlaps)
        safe: Ints = pods[~is_unproved[len(earlier) :]]
        return safe

    def _pending_with_room(self, kept: Bools) -> Ints:
        """Evictions free room only on cordoned nodes, so the other pending pods never take any."""
        cluster = self._choices.cluster
        free = self._choices.free[:, self._columns]
        demand = cluster.encoding.resources.demand[:, self._columns]
        signatures = cluster.replacement[self._pending]
        with_room = [
            signature
            for signature in np.unique(signatures).tolist()
            if (free[self._masks[self._node_set_of[signature]] & kept] >= demand[signature]).all(axis=1).any()
        ]
        return self._pending[np.isin(signatures, with_room)]

    def _margin(self, needs: _MarginInputs, kept: Bools, free: Floats, unit: Floats) -> float:
        """`free` is (nodes, sized resources), and `unit` is how much of each makes a size of 1."""
        nodes = np.flatnonzero(self._masks[needs.node_set] & kept)
        requests = np.array(needs.requests)
        asked = requests > 0
        spare = free[nodes][:, asked] - requests[asked]
        size_to_close = np.maximum(((spare + 1) / unit[asked]).min(axis=1), 0)
        lost_to_repelling = needs.repelling * size_to_close.max(initial=0)
        if needs.spread is None:
            return max(float(size_to_close.sum() - lost_to_repelling), 0)
        # Cordoned nodes remain domains.
        domains = np.unique(needs.spread.counted[self._choices.own | kept])
        domains = domains[domains >= 0]
        if len(domains) < max(needs.min_domains, 1):
            return 0
        by_domain = np.bincount(needs.spread.counted[nodes] + 1, size_to_close, needs.spread.size + 1)
        return max(float(by_domain[domains + 1].min() - lost_to_repelling), 0)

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
