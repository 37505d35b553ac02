"""Which rack, block or other domain of a network topology each node is in."""

from __future__ import annotations

import re

import numpy as np

from podfit.encoding.arrays import Bools, Ints, group_rows
from podfit.encoding.nodes import NodeTable
from podfit.encoding.topology import NodeMembers, TopologyLevel


def domains_of(nodes: NodeTable, key: str, level: TopologyLevel) -> Ints:
    """The index of each node's domain, or -1. A node that is in several `node_sets` counts for the first."""
    if level.node_sets is not None:
        own = np.full(len(nodes), -1, np.int64)
        for index, node_set in enumerate(level.node_sets):
            own[members_of(nodes, node_set) & (own < 0)] = index
    else:
        own = nodes.domains(key)
    if level.unlabelled_alone:
        own = np.where(own < 0, len(nodes) + np.arange(len(nodes)), own)
    path = [*(nodes.domains(label) for label in level.wider), own]
    columns = [*path, *(nodes.domains(label) for label in level.also_needed)]
    inside = np.all([column >= 0 for column in columns], axis=0)
    domains = np.full(len(nodes), -1, np.int64)
    if inside.any():
        domains[inside] = group_rows(*(column[inside] for column in path))[1]
    return domains


def has_overlaps(nodes: NodeTable, level: TopologyLevel) -> bool:
    """Whether some node is in two of the level's node sets."""
    return bool(np.any(sum(members_of(nodes, each).astype(np.int64) for each in level.node_sets or ()) > 1))


def members_of(nodes: NodeTable, node_set: NodeMembers) -> Bools:
    """(nodes,): those in the set."""
    members = np.zeros(len(nodes), bool)
    members[[nodes.index[name] for name in node_set.names if name in nodes.index]] = True
    for pattern in map(re.compile, node_set.patterns):
        members |= np.array([pattern.search(name) is not None for name in nodes.names], bool)
    for selector in node_set.selectors:
        members |= nodes.labels.select(selector)
    return members
