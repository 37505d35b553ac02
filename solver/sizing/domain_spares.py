"""Nodes in every zone or rack that a pod may be held to, which no number of nodes elsewhere makes up for."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from podfit.encoding.arrays import Bools, Ints, group_rows
from podfit.encoding.model import Snapshot
from podfit.encoding.offerings import Offerings
from podfit.encoding.spec import HOSTNAME, ZONE
from podfit.solver.sizing.pool_estimates import PoolEstimates


class DomainSpares:
    """`survive` is the label of the domains that are lost. A fleet is `pools`, as in `PoolEstimates`.

    A zone's loss takes a node in another zone, where the fleet's types may not be sold. A node's loss takes two nodes
    in each zone, as a disk or a spread over zones holds a replacement to the zone of the lost node. Pod affinity takes
    a node in each of its domains, as the first pod may go to any.
    """

    def __init__(self, snapshot: Snapshot, estimates: PoolEstimates, offerings: Offerings, survive: str | None) -> None:
        self._estimates = estimates
        self._type_of = offerings.type_of
        least = _least_nodes(snapshot, estimates, survive)
        first, self._group_of = group_rows(np.packbits(estimates.fits, axis=1).astype(np.int64), *least.values())
        self._fits = estimates.fits[first]
        """(groups, offerings), for the signatures that fit the same offerings and need the same."""
        in_domain = {key: _in_domain(snapshot, offerings, key) for key in least}
        self._in_domain = np.hstack(list(in_domain.values()))
        """(offerings, domains), for the domains of all those labels."""
        needs = [least[key][first, None] * (self._fits @ each > 0) for key, each in in_domain.items()]
        self._least: Ints = np.hstack(needs)
        """(groups, domains): 0 where no node is sold for the group."""
        self._in_zone = in_domain[ZONE]
        self._least_in_a_zone = 2 if survive == HOSTNAME else 1
        self._full_pools = np.minimum(self._least_in_a_zone * estimates.zones, offerings.most)
        """(types,): the size at which a pool has enough nodes in each of its zones, or is at its limit."""

    def added_to(self, pools: Ints) -> Ints:
        """The fleet with those nodes, as far as they may be bought. Its own pools grow before others are added."""
        pools = pools.copy()
        while (lacking := self._lacking(pools)).any():
            gain_of_offering = (self._fits * (lacking @ self._in_domain.T)).sum(axis=0)
            gain = np.bincount(self._type_of, gain_of_offering, len(pools)) * (pools < self._full_pools)
            if not gain.any():
                break
            best = np.lexsort((self._estimates.price, -gain, pools == 0, gain == 0))[0]
            pools[best] = self._full_pools[best]
        return pools

    def pods_short_of_nodes(self, pools: Ints) -> Bools:
        """(pods of the snapshot,): whether the fleet has too few nodes for each in some domain that sells one."""
        short: Bools = (self._lacking(pools).sum(axis=1) > 0)[self._group_of[self._estimates.signature_of]]
        return short

    def pods_without_their_type(self, pools: Ints, pods: Ints) -> Bools:
        """As `pods_short_of_nodes`, for those of the `pods` that were not known to need a new node.

        No type was chosen for such a pod, so a fleet may strand it only because it has none of the types that hold it.
        """
        estimates = self._estimates
        counts = estimates.counts(pools)
        short = []
        for signature in np.unique(estimates.signature_of[pods]).tolist():
            if not estimates.fits[signature].any():
                fits = estimates.offerings_for(signature)
                is_sold = fits @ self._in_zone > 0
                if ((fits * counts) @ self._in_zone < self._least_in_a_zone)[is_sold].any():
                    short.append(signature)
        return np.isin(estimates.signature_of, short)

    def _lacking(self, pools: Ints) -> Bools:
        """(groups, domains)."""
        lacking: Bools = (self._fits * self._estimates.counts(pools)) @ self._in_domain < self._least
        return lacking


def _least_nodes(snapshot: Snapshot, estimates: PoolEstimates, survive: str | None) -> dict[str, Ints]:
    """For some labels, (signatures,) how many nodes each needs in every domain of the label."""
    least: defaultdict[str, Ints] = defaultdict(lambda: np.zeros(len(estimates.fits), np.int64))
    for signature, pod in zip(*np.unique(estimates.signature_of, return_index=True), strict=True):
        for term in snapshot.pods[pod].template.spec.affinity:
            if not term.weight and term.topology_key != HOSTNAME:
                least[term.topology_key][signature] = 1
    least[ZONE] = least[ZONE].clip(2 if survive == HOSTNAME else int(bool(survive)))
    return least


def _in_domain(snapshot: Snapshot, offerings: Offerings, key: str) -> Ints:
    """(offerings, values of the label). Of any label but the zone, only the values that the cluster's nodes have."""
    values = np.array([each.node.labels.get(key, "") for each in offerings])
    named = set(values.tolist()) if key == ZONE else {node.labels[key] for node in snapshot.nodes if key in node.labels}
    is_in: Ints = (values[:, None] == np.array(sorted(named), str)).astype(np.int64)
    return is_in
