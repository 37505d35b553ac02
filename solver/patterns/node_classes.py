"""The problem as packing sees it: classes of equal nodes, and shapes of pods that pack alike."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from podfit.encoding.arrays import Bools, Ints, group_rows, split_by
from podfit.encoding.constraints import Exclusion, is_host_skew
from podfit.solver.budget import Budget
from podfit.solver.couplings import counters_of
from podfit.solver.incumbent import Incumbent
from podfit.solver.models.capacity import usable_room

_MOST_SIGNATURES = 5_000
MOST_SHAPES = 900
_MOST_CLASSES = 1_200
_MOST_REGIONAL_ROWS = 2_500


@dataclass(frozen=True)
class DeviceKnapsacks:
    free: Ints
    """(classes, devices, parts)."""
    need: Ints
    """(classes, shapes, parts): of each device that a pod takes from."""
    count: Ints
    """(shapes,): how many those are."""


@dataclass(frozen=True)
class Knapsacks:
    """What one node of each class can hold."""

    room: Ints
    """(classes, resources)."""
    demand: Ints
    """(shapes, resources)."""
    limit: Ints
    """(classes, shapes): the most pods of a shape on one node."""
    clash: Bools
    """(shapes, shapes): two different shapes that cannot share a node."""
    devices: DeviceKnapsacks | None = None


@dataclass(frozen=True)
class NodeClasses:
    knapsacks: Knapsacks
    nodes: list[Ints]
    """Of each class."""
    stock: Ints
    """(classes,): how many nodes each stands for."""
    region: Ints
    """(classes,)."""
    signatures: list[Ints]
    """Of each shape."""
    regional: Bools
    """(shapes,): a constraint cares which region its pods are in."""


def classify(best: Incumbent, stock: Ints, budget: Budget) -> NodeClasses | None:
    """The classes of nodes and the shapes of pods.

    None where there are too many shapes or classes for patterns to pay. `stock` is (nodes,).
    """
    problem = best.problem
    encoding = best.problem.encoding
    couplings = best.problem.couplings
    wanted = np.flatnonzero(problem.wanted)
    nodes = np.flatnonzero(problem.start.present)
    if len(wanted) > _MOST_SIGNATURES:
        return None
    wide = set[int]()
    local = set[int]()
    for each in couplings.holders:
        if any(not counter.topology.per_node for counter in counters_of(each)):
            wide |= couplings.involved(each)
        if isinstance(each, Exclusion) or is_host_skew(each):
            local |= couplings.involved(each)

    shapes: dict[Hashable, list[int]] = {}
    limits = []
    for signature in wanted.tolist():
        traits = encoding.traits_of[signature]
        spec = encoding.templates[signature].spec
        key = (
            encoding.resources.demand[signature].tobytes(),
            spec.gpu_share,
            id(encoding.rules(signature).allowed),
            traits if traits in local else None,
            traits in wide,
            # An opaque filter may let two signatures share a node with more pods than it takes of either.
            signature if encoding.rules(signature).opaque else None,
        )
        if key not in shapes:
            limits.append(np.zeros(len(nodes), np.int64))
        shapes.setdefault(key, []).append(signature)
        budget.count_arrays(20, len(nodes))
        if len(shapes) > MOST_SHAPES or not budget.left:
            return None
    signatures = [np.array(members) for members in shapes.values()]
    for limit, members in zip(limits, shapes.values(), strict=True):
        copies = np.zeros(len(problem.start.free), np.int64)
        for member in members:
            limit += best.limits(member)[nodes]
            np.maximum(copies, problem.start.copies(member), out=copies)
        np.minimum(limit, copies[nodes], out=limit)

    first = np.array([members[0] for members in signatures])
    demand = encoding.resources.demand[first]
    traits_of = encoding.signatures.traits_of[first]
    regional = np.isin(traits_of, list(wide))
    region = couplings.regions(nodes)
    if regional.sum() * (region.max() + 1) > _MOST_REGIONAL_ROWS:
        regional[:] = False
        region[:] = 0
    room = usable_room(problem.start.free[nodes], demand)
    limit_table = np.array(limits).T
    room *= limit_table.any(axis=1, keepdims=True)
    # A resource that no node can run out of would only split classes.
    binding = (limit_table.astype(float) @ demand >= np.maximum(room, 1)).any(axis=0)
    costs = [goal.per_node[nodes] for goal in best.goals if goal.per_node is not None]
    costs += [cap.weights_of(nodes) for cap in problem.fleet.limits]
    devices = (
        [problem.start.devices[nodes].reshape(len(nodes), -1), encoding.devices.size[nodes]] if encoding.devices else []
    )
    sample, node_class = group_rows(room[:, binding], limit_table, region, problem.optional[nodes], *costs, *devices)
    if len(sample) > _MOST_CLASSES:
        return None
    clash = np.zeros((len(first), len(first)), bool)
    for each, holders in couplings.holders.items():
        if isinstance(each, Exclusion) and (each.counter.topology.domain[nodes] >= 0).all():
            clash |= np.isin(traits_of, list(holders))[:, None] & np.isin(traits_of, list(couplings.kept_apart(each)))
    np.fill_diagonal(clash, False)
    shared = None
    if gpus := encoding.devices:
        need = gpus.need(first, nodes[sample][:, None])
        shared = DeviceKnapsacks(problem.start.devices[nodes[sample]], need, gpus.count[first])
    if not binding.any():
        binding[0] = True
    return NodeClasses(
        Knapsacks(room[sample][:, binding], demand[:, binding], limit_table[sample], clash | clash.T, shared),
        [nodes[rows] for rows in split_by(node_class, len(sample))],
        np.bincount(node_class, stock[nodes]).astype(np.int64),
        region[sample],
        signatures,
        regional,
    )
