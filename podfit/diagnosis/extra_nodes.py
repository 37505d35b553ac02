"""Which of a cluster's nodes to copy, to make room for the pods that a plan leaves out."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

import numpy as np

from podfit.encoding import node_labels
from podfit.encoding.arrays import Bools, Ints, distinct_objects, group_rows
from podfit.encoding.constraints import Skew
from podfit.encoding.encode import Encoding
from podfit.encoding.model import Node
from podfit.encoding.new_nodes import NewNodes
from podfit.encoding.spec import HOSTNAME
from podfit.encoding.state import State

_MOST_MODELS = 12
_MOST_NEW_NODES = 5000


def node_lists(encoding: Encoding, left: Ints, *, few_tries: bool = False) -> Iterator[list[Node]]:
    """Lists of nodes to copy, each of which should be more than enough for pods of the signatures `left`.

    The most promising comes first. A node that stands for all that are like it is called a model. With
    `few_tries`, pods that must spread over zones are first offered a mix, though one kind of node might do.
    """
    nodes = encoding.snapshot.nodes
    if not nodes:
        return
    signatures, counts = np.unique(left, return_counts=True)
    region = _regions(encoding, signatures)
    is_control_plane = np.array([node_labels.is_control_plane(node.labels) for node in nodes])
    models = _models(encoding, signatures, region, is_control_plane)
    empty = State(encoding)
    room = np.minimum([empty.copies(each)[models] for each in signatures.tolist()], counts[:, None])
    takes = room > 0
    if not takes.any(axis=1).all():
        return

    # Roughly how many of each model it takes: by the resource that runs out first, and with each shape on its own.
    capacity = np.maximum(encoding.resources.allocatable[models], 1)
    demand = (takes * counts[:, None]).T.astype(float) @ encoding.resources.demand[signatures]
    by_shape = np.ceil(counts[:, None] / np.maximum(room, 1) * takes)
    fewest = np.maximum(np.ceil((demand / capacity).max(axis=1)), by_shape.max(axis=0))
    price = np.array([nodes[model].price or 1.0 for model in models.tolist()])
    size = (capacity / capacity.max(axis=0)).sum(axis=1)
    order = np.lexsort((size, fewest * price, is_control_plane[models], -(counts @ takes)))

    new_nodes = NewNodes.of(encoding.snapshot)

    @cache
    def copy(at: int) -> Node:
        return new_nodes.copy_of(nodes[models[at]])

    best = int(order[0])
    best_takes_all = takes[:, best].all()
    enough = int(by_shape[:, best].sum())
    best_for_each_shape = sorted({int(order[np.argmax(each[order])]) for each in takes})
    best_in_each_region = order[np.unique(region[models[order]], return_index=True)[1]].tolist()
    mix = [at for at in dict.fromkeys(best_for_each_shape + best_in_each_region) if takes[:, at].any()][:_MOST_MODELS]
    mix_comes_first = few_tries and len(mix) > 1 and _spread_over_zones(encoding, signatures)
    if best_takes_all and not mix_comes_first:
        yield [copy(best)] * min(enough, _MOST_NEW_NODES)
    if len(mix) > 1:
        yield [copy(at) for at in mix] * min(len(left), _MOST_NEW_NODES // len(mix))
    # DaemonSets and rules take some of the room, so the last try has a node for every pod.
    if best_takes_all and len(left) > enough:
        yield [copy(best)] * min(len(left), _MOST_NEW_NODES)


def _spread_over_zones(encoding: Encoding, signatures: Ints) -> bool:
    """Whether a hard constraint spreads any of the pods over domains of several nodes."""
    skews = (skew for each in signatures.tolist() for skew in encoding.rules(each).of_kind(Skew))
    return any(not skew.counter.topology.per_node for skew in skews)


def _regions(encoding: Encoding, signatures: Ints) -> Ints:
    """(nodes,): a number that is equal for nodes which the pods' spread and affinity rules put in the same domains."""
    specs = [encoding.templates[each].spec for each in signatures.tolist()]
    keys = {term.topology_key for spec in specs for term in (*spec.spread, *spec.affinity, *spec.anti_affinity)}
    domains = map(encoding.nodes.domains, sorted(keys - {HOSTNAME}))
    return group_rows(np.zeros(len(encoding.nodes), np.int64), *domains)[1]


def _models(encoding: Encoding, signatures: Ints, region: Ints, is_control_plane: Bools) -> Ints:
    """The first of each set of nodes that are open and that the pods cannot tell apart."""
    masks = distinct_objects(encoding.rules(each).allowed for each in signatures.tolist())
    is_virtual = np.array([node_labels.is_virtual(node.labels) for node in encoding.snapshot.nodes])
    closed = encoding.nodes.cordoned | is_virtual
    first, _ = group_rows(encoding.resources.allocatable, region, is_control_plane, closed, *masks)
    return np.sort(first[~closed[first]])
