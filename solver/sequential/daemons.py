"""DaemonSet pods are charged first: each is for one node, so there is nothing to search."""

from __future__ import annotations

import numpy as np

from podfit.encoding.arrays import Bools, Ints, ranks_within
from podfit.encoding.bindings import Bindings
from podfit.encoding.constraints import Attraction, Capacity, Exclusion, Skew
from podfit.encoding.state import State


def charge_daemons(state: State, signatures: Ints, nodes: Ints) -> tuple[Ints, Bindings]:
    """Bind each pod that passes on its node. Returns their positions in the arguments, and their bindings."""
    waiting: Bools = np.ones(len(nodes), bool)
    order = list[int]()
    parts = list[Bindings]()
    while True:
        before = len(order)
        for signature in dict.fromkeys(signatures[waiting].tolist()):
            rows = np.flatnonzero(waiting & (signatures == signature))
            rows = rows[state.feasible(signature)[nodes[rows]] & (ranks_within(nodes[rows]) == 0)]
            if _reaches_other_nodes(state, signature):
                rows = rows[:1]
            waiting[rows] = False
            order += rows.tolist()
            parts.append(state.add(Bindings.of(signature, nodes[rows])))
        if len(order) == before:
            return np.array(order, np.int64), Bindings.join(parts)


def _reaches_other_nodes(state: State, signature: int) -> bool:
    """Whether binding one of the pods could make another node refuse the next."""
    return any(
        (isinstance(each, Exclusion | Skew) and not each.counter.topology.per_node)
        or (isinstance(each, Attraction) and each.is_first(state))
        or not (each.modelled or isinstance(each, Capacity))
        for each in state.encoding.rules(signature).changing
    )
