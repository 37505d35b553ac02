"""The proof that the pods of several nodes fit those nodes' replacements, whichever of them the scheduler picks.

Every old node is cordoned, the replacements are empty, and pods go in a known order. The nodes are self-contained and
share their zone and their other domains, so that only room and rules on single nodes can keep a pod off a replacement.

Give each resource a price, and let a pod's weight be its dearest request. A node that has too little of a resource for
the next pod holds pods of at least a certain weight: with prices of 1 a core and 1 for 4 GiB, a node of 16 cores and
48 GiB refuses a pod of 1 core and 2 GiB only once it holds min(16, 12) - max(1, 0.5) = 11. If the pods that went before
weigh less than it takes to close all the nodes that the pod may use, one of them is open. That holds for any prices.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from podfit.encoding.arrays import NO_INTS, Bools, Floats, Ints, group_rows, split_by
from podfit.encoding.constraints import Exclusion, Skew
from podfit.encoding.node_loss import Fate
from podfit.solver.upgrades.upgraded_cluster import UpgradedCluster

_ROUNDING = 1e-9


class BatchProof:
    """Proves that the pods of a batch of nodes fit its replacements, in one encoded cluster.

    Nodes are positions among the old ones, and a batch of them is drained at once.
    """

    def __init__(self, cluster: UpgradedCluster, layouts: Sequence[Ints]) -> None:
        """Each of the `layouts` is (pods,): the node of each pod once the old nodes are cordoned, or -1."""
        running = cluster.running
        encoding = cluster.encoding
        positions = cluster.position[np.array(layouts)]
        pods = running.with_fate(np.flatnonzero((positions >= 0).any(axis=0)), Fate.REPLACED)
        pods = pods[np.argsort(cluster.order_by_need.owner_of[pods], kind="stable")]
        self._owner = cluster.order_by_need.owner_of[pods]
        """(moving pods,), like the other arrays on pods. They are in the order of eviction."""
        self.demand: Floats = encoding.resources.demand[running.replacement[pods]].astype(float)
        self.room: Floats = np.maximum(running.state.free[cluster.new], 0).astype(float)
        """(old nodes, resources): what each replacement has for them."""
        self.layouts = len(layouts)
        self._positions = positions[:, pods]
        self._pods_on = [split_by(each, len(cluster.old)) for each in self._positions]

        traits_of = encoding.signatures.traits_of[running.replacement[pods]]
        traits, first, of_pod = np.unique(traits_of, return_index=True, return_inverse=True)
        masks: dict[bytes, int] = {}
        mask_of = []
        domains: dict[int, Ints] = {}
        rivals = []
        for own, signature in zip(traits.tolist(), running.replacement[pods[first]].tolist(), strict=True):
            rules = encoding.rules(signature)
            allowed = rules.allowed[cluster.new]
            for counter in (each.counter for each in rules.changing if isinstance(each, Exclusion | Skew)):
                topology = counter.topology
                if topology.per_node:
                    allowed &= running.state.tally(counter)[topology.domain[cluster.new]] == 0
                    rivals += [(own, member) for member in counter.members]
                else:
                    domains[id(topology.domain)] = topology.domain
            mask_of.append(masks.setdefault(allowed.tobytes() + rules.allowed[cluster.new].tobytes(), len(masks)))
        both = np.frombuffer(b"".join(masks), bool).reshape(len(masks), 2, len(cluster.old))
        self._sure: Bools = both[:, 0]
        """(masks, old nodes): the replacements that take a pod while they are empty, as far as its rules go."""
        self._allowed: Bools = both[:, 1]
        """(masks, old nodes): those that it may ever land on."""
        self._mask: Ints = np.array(mask_of, np.int64)[of_pod]
        self._kind: Ints = group_rows(self._mask, self.demand > 0)[1]
        """Pods of one kind have the same masks, and ask for the same resources."""
        self._rivalry: Ints = _linked(rivals, max(encoding.traits_of, default=0) + 1)[traits_of]
        """Pods with the same number may keep each other off a node. It is -1 for a pod that has no such rule."""
        self.domains: list[Ints] = [each[cluster.new] for each in domains.values()]
        """Each is (old nodes,). The nodes of a batch must agree in all."""

    def weights(self, prices: Floats) -> Floats:
        """(old nodes,): what the pods of each weigh, on average over the layouts."""
        weights = np.tile((self.demand * prices).max(axis=1), len(self._positions))
        totals = np.bincount(self._positions.ravel() + 1, weights, len(self.room) + 1)[1:]
        return totals / len(self._positions)

    def reach(self) -> tuple[Bools, Bools]:
        """(old nodes, masks) those that each node's pods have in any layout, and (masks, old nodes) what they allow."""
        has_mask = np.zeros((len(self.room) + 1, len(self._allowed)), bool)
        has_mask[self._positions, self._mask] = True
        return has_mask[:-1], self._allowed

    def nodes_to_leave_out(self, batch: Ints, prices: Floats) -> Ints:
        """Empty if every pod is proved to find a place in every layout. Otherwise a few whose absence would help."""
        for positions, pods_on in zip(self._positions, self._pods_on, strict=True):
            pods = np.sort(np.concatenate([pods_on[node] for node in batch.tolist()]))
            for sample in pods[np.unique(self._kind[pods], return_index=True)[1]].tolist():
                if len(nodes := self._in_the_way(sample, pods, positions[pods], batch, prices)):
                    return nodes
        return NO_INTS

    def _in_the_way(self, sample: int, pods: Ints, hosts: Ints, batch: Ints, prices: Floats) -> Ints:
        """As `nodes_to_leave_out`, for those of the batch's `pods` that are of the sample's kind."""
        own = np.flatnonzero(self._kind[pods] == self._kind[sample])
        usable = batch[self._sure[self._mask[sample], batch]]
        if not len(usable):
            return np.unique(hosts[own])
        is_asked = self.demand[sample] > 0
        prices = prices[is_asked]
        room = self.room[usable][:, is_asked]
        demand = self.demand[pods][:, is_asked]
        competes = np.any(self._allowed[:, usable], axis=1)[self._mask[pods]]
        # The pods of one owner go in any order, so each may be the last.
        last = np.searchsorted(self._owner[pods], self._owner[pods[own]], side="right") - 1
        one_stays_empty = (competes.cumsum()[last] <= len(usable)) & (demand[own] <= room.min(axis=0)).all(axis=1)

        weights = (demand * prices).max(axis=1) * competes
        capacity = (room * prices).min(axis=1)
        # Amounts are whole numbers, so a node is closed to a pod once it is one unit short.
        unusable = ((demand[own] - 1) * prices).max(axis=1)
        # Each rival may close a node by itself, at worst the largest.
        others = np.maximum(len(usable) - self._rivals(pods)[own], 0)
        to_close_all = np.append(0, np.sort(capacity).cumsum())[others] - others * unusable
        excess = weights.cumsum()[last] - weights[own] - to_close_all + _ROUNDING * capacity.sum()
        excess[one_stays_empty] = -1
        if excess.max() < 0:
            return NO_INTS

        worst = int(excess.argmax())
        before = slice(last[worst] + 1)
        relief = np.bincount(hosts[before], weights[before], len(self.room))
        relief[usable] -= capacity - unusable[worst]
        fullest = batch[np.argsort(-relief[batch], kind="stable")]
        is_enough = relief[fullest].cumsum() > excess[worst]
        at_risk = np.unique(hosts[own[excess >= 0]])
        return fullest[: is_enough.argmax() + 1] if is_enough[: len(at_risk)].any() else at_risk

    def _rivals(self, pods: Ints) -> Ints:
        """For each of the pods, how many of the others may keep it off a node by being there."""
        _, rivalry, sizes = np.unique(self._rivalry[pods], return_inverse=True, return_counts=True)
        return np.where(self._rivalry[pods] < 0, 0, sizes[rivalry] - 1)


def _linked(pairs: Sequence[tuple[int, int]], size: int) -> Ints:
    """(size,): a number that is the same for all that pairs link, even through others; -1 for what is in no pair."""
    ends = np.array(pairs, np.int64).reshape(len(pairs), 2)
    graph = coo_array((np.ones(len(ends)), (ends[:, 0], ends[:, 1])), shape=(size, size))
    return np.where(np.isin(np.arange(size), ends), connected_components(graph, directed=False)[1], -1)
