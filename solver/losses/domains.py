"""The sets of nodes that are lost together."""

from __future__ import annotations

import numpy as np

from podfit.encoding.arrays import Ints, split_by
from podfit.encoding.nodes import NodeTable
from podfit.encoding.spec import HOSTNAME, ZONE
from podfit.encoding.state import State

LABEL_OF_LOSS: dict[str | None, str] = {"zone": ZONE, "node": HOSTNAME}
"""For each value of the option `survive`, the node label whose values are lost one at a time."""


def failure_domains(nodes: NodeTable, label: str) -> dict[str, Ints]:
    """The nodes with each value of a label. A node with no hostname label is still a host, under its own name."""
    column, codes = nodes.labels.column(label)
    if label == HOSTNAME:
        codes = {}
        hosts = (node.labels.get(HOSTNAME, node.name) for node in nodes.nodes)
        column = np.array([codes.setdefault(host, len(codes)) for host in hosts], np.int64)
    return dict(zip(codes, split_by(column, len(codes)), strict=False))


def fullest_first(state: State, label: str) -> dict[str, Ints]:
    """The `failure_domains` of a label, by their share of all that is requested."""
    domains = failure_domains(state.encoding.nodes, label)
    requested = state.encoding.resources.allocatable - state.free
    share = (requested @ (1 / np.maximum(requested.sum(axis=0, dtype=float), 1))).tolist()
    return dict(sorted(domains.items(), key=lambda each: -sum(share[node] for node in each[1].tolist())))
