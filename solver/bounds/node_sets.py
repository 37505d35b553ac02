"""A bound on the cost of the nodes that are kept, whose size does not grow with the number of workloads.

Selectors, taints and volumes hold each pod to a set of nodes, and even a large cluster has few such sets. The pods that
are held within a set must fit in the room of its kept nodes, in every resource.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from podfit.encoding.arrays import Bools, Floats, Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.encode import Encoding
from podfit.encoding.offerings import Fleet
from podfit.encoding.state import State
from podfit.solver.budget import Budget
from podfit.solver.models.linear import Model
from podfit.solver.models.lp import Relaxation

_MOST_SETS = 40
_COST_OVER_SURCHARGE = 30


class KeptNodes(NamedTuple):
    """The answer of the relaxation."""

    least_cost: int
    """Of the nodes that may be bought or removed."""
    kept: Floats
    """(nodes,): how much of each is bought or kept. It is above 1 for a node that stands for unlisted ones too."""


def node_sets(encoding: Encoding, signatures: Ints) -> Iterator[tuple[Bools, Bools]]:
    """For pods of these signatures: some (nodes,) sets, each with (signatures,) those that are held within it.

    The first has every node that a pod may use, and the others are those that most pods are held to.
    """
    distinct, counts = np.unique(signatures, return_counts=True)
    if not len(distinct):
        return
    allowed = [encoding.rules(signature).allowed for signature in distinct.tolist()]
    _, first, group = np.unique([id(mask) for mask in allowed], return_index=True, return_inverse=True)
    masks = np.array([allowed[position] for position in first.tolist()])
    commonest = masks[np.lexsort((first, -np.bincount(group, counts)))[: 4 * _MOST_SETS]]
    sets = {each.tobytes(): each for each in np.vstack([masks.any(axis=0), commonest])}
    for nodes in list(sets.values())[:_MOST_SETS]:
        is_within = np.zeros(len(encoding.signatures), bool)
        is_within[distinct] = ~(masks & ~nodes).any(axis=1)[group]
        yield nodes, is_within


def relax_node_sets(
    now: State, movable: Bindings, pending: Ints, fleet: Fleet, budget: Budget, waste: float = 0.0
) -> KeptNodes | None:
    """The bound on the cost of plans that leave the `movable` pods and the `pending` signatures on nodes.

    None if the time ran out.

    With `waste`, each node loses that part of an average pod's room, as in a real packing, and a new node costs a
    little more, so that none is bought in place of its like. That gives no bound.
    """
    demand = now.encoding.resources.demand
    nodes = np.flatnonzero(fleet.chosen & now.present)
    stays = now.present & ~fleet.chosen
    model = Model()
    for stock in (1 + fleet.unlisted[nodes]).tolist():
        model.variable(stock)
    for limit in fleet.limits:
        model.at_most(list(enumerate(limit.weights_of(nodes).tolist())), limit.most)
    every = np.append(movable.signature, pending)
    resident = _demand_by_node(now, movable)
    # A pod that stays passes no filter, so a node has room for the pods that it has now, even outside their set.
    spare = np.maximum(now.free, 0)
    for members, is_within in node_sets(now.encoding, every):
        wanted = demand[every[is_within[every]]]
        held = _demand_by_node(now, movable[is_within[movable.signature]])
        lost = np.minimum(spare, (waste * wanted.mean(axis=0)).astype(np.int64) * (wanted > 0).all(axis=0))
        room = np.where(members[:, None], resident + spare - lost, held)
        for column in np.flatnonzero(wanted.any(axis=0)).tolist():
            short = sum(wanted[:, column].tolist()) - sum(room[stays, column].tolist())
            terms = [term for term in enumerate(room[nodes, column].tolist()) if term[1]]
            model.at_least(terms, min(short, model.greatest(terms)))
        budget.count(2e-7 * len(every) + 2e-6 * len(nodes))
    cost = fleet.cost + (fleet.offering_of >= 0) * (fleet.cost // _COST_OVER_SURCHARGE if waste else 0)
    relaxation = Relaxation(model, list(enumerate((-cost[nodes]).tolist())))
    if not relaxation.solve(budget, dual=True):
        return None
    kept = stays.astype(float)
    kept[nodes] = relaxation.values
    return KeptNodes(max(math.ceil(-relaxation.bound(relaxation.duals)), 0), kept)


def _demand_by_node(state: State, pods: Bindings) -> Ints:
    """(nodes, resources)."""
    total = np.zeros(state.free.shape, np.int64, order="F")
    for column, amounts in enumerate(state.encoding.resources.demand.T):
        np.add.at(total[:, column], pods.node, amounts[pods.signature])
    return total
