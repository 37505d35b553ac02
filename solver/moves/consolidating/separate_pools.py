"""Divide a cluster into pools of nodes whose pods never meet, so that each can be planned and tried by itself.

A pod ties together the nodes that it may use and the one that it is on. Rules tie pods to the pods that they count.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.constraints import Attraction, Counter, Exclusion, Skew, Topology
from podfit.solver.disjoint_sets import DisjointSets
from podfit.solver.losses.displacement import RunningCluster

_MOST_POOLS = 6


class SeparatePool(NamedTuple):
    nodes: Bools
    """(nodes,)."""
    pending: Ints
    """Indices into the snapshot's pods, in queue order."""


def separate_pools(
    cluster: RunningCluster, leaving: Ints, offered: Bools, tied: Iterable[Ints] = ()
) -> list[SeparatePool]:
    """The pools whose pods never meet, those with the most pods first.

    Together they have every node and every queued pod.

    Parameters
    ----------
    leaving
        The running pods that may be evicted.
    offered
        (nodes,): those that may join.
    tied
        More sets of nodes that must be decided on together.
    """
    prepared = cluster.prepared
    encoding = cluster.encoding
    problem = prepared.problem
    nodes = len(offered)
    if problem.quotas:
        return [SeparatePool(np.ones(nodes, bool), prepared.queued)]
    # One more, after the last node, stands for no node.
    ties = DisjointSets(nodes + 1)
    for each in tied:
        ties.join(each)
    sources = cluster.bindings.node[leaving]
    signatures = np.append(cluster.replacement[leaving], problem.queue)
    # For each signature, one node of the set that its pods are in.
    anchor = np.full(len(encoding.signatures), nodes)
    anchor[cluster.bindings.signature[leaving]] = sources
    anchor_of_mask: dict[int, int] = {}
    distinct = np.unique(signatures).tolist()
    for signature in distinct:
        allowed = encoding.rules(signature).allowed
        if id(allowed) not in anchor_of_mask:
            ties.join(np.flatnonzero(allowed))
            anchor_of_mask[id(allowed)] = int(np.append(allowed, True).argmax())
        anchor[signature] = anchor_of_mask[id(allowed)]
    pairs = [(anchor[cluster.replacement[leaving]], sources), (anchor[cluster.bindings.signature[leaving]], sources)]
    anchors_of_traits: dict[int, list[int]] = {}
    for signature in np.union1d(signatures, cluster.bindings.signature[leaving]).tolist():
        anchors_of_traits.setdefault(encoding.traits_of[signature], []).append(int(anchor[signature]))
    links = {tuple(anchor[list(quorum.members)].tolist()) for quorum in problem.quorums}
    links |= {
        tuple(anchor[[quorum.members[0], *need]].tolist()) for quorum in problem.quorums for need, _ in quorum.needs
    }
    # Such a filter may read what pods on other nodes hold: a device on the network, or a pool's storage.
    links.add(tuple(int(anchor[each]) for each in distinct if encoding.rules(each).opaque))
    seen_topologies: set[tuple[int, Topology]] = set()
    for signature in distinct:
        own = int(anchor[signature])
        for counter in _counters(cluster, signature):
            counted = {each for traits in counter.members for each in anchors_of_traits.get(traits, ())}
            links.add((own, *counted))
            if not counter.topology.per_node and not counter.members.isdisjoint(encoding.daemon_traits):
                links.add((own, *np.flatnonzero(offered).tolist()))
        for rule in encoding.rules(signature).changing:
            if isinstance(rule, Skew) and (own, rule.counter.topology) not in seen_topologies:
                seen_topologies.add((own, rule.counter.topology))
                links.add((own, *_changing_domains(rule.counter.topology, offered).tolist()))
    for link in links:
        ties.join(np.array(link, np.int64))
    for anchors, others in pairs:
        for each in np.unique(anchors).tolist():
            ties.join(np.append(others[anchors == each], each))

    set_of_pending = ties.set_of[anchor[problem.queue]]
    pods = np.bincount(np.append(ties.set_of[sources], set_of_pending), minlength=nodes + 1)
    # Sets are told apart by their first node, so that the order does not depend on how they were joined.
    sets = [each for each in dict.fromkeys(ties.set_of[:-1].tolist()) if pods[each]]
    largest = sorted(sets, key=lambda each: -pods[each])[:_MOST_POOLS]
    pool_of = np.full(nodes + 1, max(len(largest) - 1, 0))
    pool_of[largest] = np.arange(len(largest))
    return [
        SeparatePool(pool_of[ties.set_of[:-1]] == pool, prepared.queued[pool_of[set_of_pending] == pool])
        for pool in range(max(len(largest), 1))
    ]


def _counters(cluster: RunningCluster, signature: int) -> Iterator[Counter]:
    """The counters by which a pod in another pool could change where such a pod goes."""
    rules = cluster.encoding.rules(signature)
    for rule in rules.changing:
        if isinstance(rule, Exclusion | Skew):
            yield rule.counter
        elif isinstance(rule, Attraction):
            yield from rule.counters
    for group in rules.groups:
        yield group.counter
    for scorer in rules.scorers:
        yield from scorer.counters


def _changing_domains(topology: Topology, offered: Bools) -> Ints:
    """The nodes that could add or remove a domain of a spread constraint, by joining or by being cordoned."""
    is_counted = topology.counted >= 0
    if topology.tolerations is not None:
        return np.flatnonzero(is_counted)
    return np.flatnonzero(is_counted & offered & ~np.isin(topology.counted, topology.counted[~offered]))
