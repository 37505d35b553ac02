"""Charge DaemonSet pods to their nodes before any other pod. Each is for one node, so there is nothing to search."""

from __future__ import annotations

import numpy as np

from podfit.encoding.arrays import Bools, Ints, ranks_within
from podfit.encoding.bindings import Bindings
from podfit.encoding.constraints import Attraction, Capacity, Exclusion, Skew
from podfit.encoding.encode import Encoding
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


def refused_for_good(state: State, signatures: Ints, nodes: Ints) -> Bools:
    """For each pod, whether its node refuses it whatever is bound next."""
    refused = np.zeros(len(nodes), bool)
    for signature in np.unique(signatures).tolist():
        rows = signatures == signature
        refused[rows] = state.copies(signature)[nodes[rows]] == 0
    return refused


def order_may_matter(encoding: Encoding, daemons: Ints, pending: Ints) -> bool:
    """Whether a pod might pass before the DaemonSet pods are bound, and not after, though they end up side by side.

    Both arguments are signatures, and `pending` includes the `daemons`.
    """
    traits_of = encoding.signatures.traits_of
    counted = frozenset(traits_of[daemons].tolist())
    _, first = np.unique(traits_of[pending], return_index=True)
    for signature in pending[first].tolist():
        for each in encoding.rules(signature).changing:
            if isinstance(each, Skew):
                members = each.counter.members
            elif isinstance(each, Attraction) and each.own:
                members = each.counters[0].members
            else:
                members = frozenset() if each.modelled else counted
            if not counted.isdisjoint(members):
                return True
    return False


def _reaches_other_nodes(state: State, signature: int) -> bool:
    """Whether binding one of the pods could make another node refuse the next."""
    return any(
        (isinstance(each, Exclusion | Skew) and not each.counter.topology.per_node)
        or (isinstance(each, Attraction) and each.is_first(state))
        or not (each.modelled or isinstance(each, Capacity))
        for each in state.encoding.rules(signature).changing
    )
