"""Divide a problem's nodes into the sites of the pooled bound. Any division gives a true bound."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from podfit.encoding.arrays import Bools, Ints, group_rows, split_by
from podfit.encoding.resources import FIRST_COLUMNS
from podfit.solver.bounds.node_limits import NodeLimits
from podfit.solver.budget import Budget
from podfit.solver.models.capacity import usable_room
from podfit.solver.problem import Problem

_MOST_CELLS = 25_000
_MOST_CELLS_WITH_NODE_CHOICE = 4_000
_MOST_COUPLED_CELLS = 3_000
_MOST_LIMITS = 10_000_000
"""Signatures times nodes. Beyond it, where nodes are chosen, each pod is taken to be allowed everywhere."""


@dataclass(frozen=True)
class PooledNodes:
    problem: Problem
    sites: list[Ints]
    """The nodes of each."""
    site_of: Ints
    """(nodes,); -1 for a node that is absent."""
    room: Ints
    """(nodes, resources): the most that the problem's pods can take."""
    limits: dict[int, Ints]
    """For each signature, (sites,): the most pods that each can take."""
    per_node: dict[int, Ints]
    """For each signature, (2, sites): the most pods on all nodes that stay in any case, and on any one other node."""
    needed: Ints
    """(signatures,): the pods that must end on a node."""

    @property
    def placeable(self) -> Ints:
        """(signatures,): the most pods of each that the nodes could take, were there no others."""
        placeable = np.zeros_like(self.problem.wanted)
        placeable[list(self.limits)] = [sites.sum() for sites in self.limits.values()]
        return np.minimum(placeable, self.problem.wanted)


def pool_nodes(problem: Problem, budget: Budget, waste: float = 0.0) -> PooledNodes:
    """The finest division that keeps the model small. Each node loses `waste` times an average pod's room."""
    # A pod that may be evicted needs no room.
    decided = problem.waiting if problem.eviction else problem.wanted
    needed = decided if problem.must_place_all else decided - problem.waiting
    signatures = np.flatnonzero(decided)
    nodes = np.flatnonzero(problem.start.present)
    chooses_nodes = problem.rearranges or bool(problem.fleet.chosen.any())
    asks_rules = not chooses_nodes or len(signatures) * len(nodes) <= _MOST_LIMITS
    room = _room(problem, signatures, waste)

    site = np.zeros(len(nodes), np.int64)
    if asks_rules and len(nodes):
        site = _division(problem, nodes, room, len(signatures), chooses_nodes)
    sites = [nodes[rows] for rows in split_by(site, int(site.max(initial=-1)) + 1)]
    site_of = np.full(len(problem.start.free), -1)
    site_of[nodes] = site

    order = nodes[np.argsort(site, kind="stable")]
    starts = np.cumsum([0, *map(len, sites)])[:-1]
    stock = 1 + problem.fleet.unlisted[order]
    chosen = problem.fleet.chosen[order]
    node_limits = NodeLimits(problem)
    limits = {}
    per_node = {}
    for signature in signatures.tolist():
        if asks_rules and budget.left:
            budget.count_arrays(20, len(nodes))
            most = np.minimum(node_limits(signature)[order], decided[signature])
        else:
            most = np.full(len(nodes), decided[signature])
        limits[signature] = np.minimum(np.add.reduceat(most * stock, starts), decided[signature])
        if chooses_nodes:
            on_fixed_nodes = np.add.reduceat(most * ~chosen, starts)
            per_node[signature] = np.stack([on_fixed_nodes, np.maximum.reduceat(most * chosen, starts)])
    return PooledNodes(problem, sites, site_of, room, limits, per_node, needed)


def _room(problem: Problem, signatures: Ints, waste: float) -> Ints:
    demand = problem.encoding.resources.demand
    room = usable_room(problem.start.free, demand[signatures])
    if waste:
        average = problem.wanted.astype(float) @ demand / max(problem.wanted.sum(), 1)
        room = np.maximum(room - (waste * average).astype(np.int64), 0)
    if problem.eviction:
        return room
    # A pod that stays passes no filter, so each node has room for at least the pods that it has now.
    most: Ints = np.maximum(room, problem.start.free - problem.now.free)
    return most


def _division(problem: Problem, nodes: Ints, room: Ints, signatures: int, chooses_nodes: bool) -> Ints:
    """The site of each of the nodes. What pods can use them comes first, and then their shapes or their zones."""
    most_cells = _MOST_CELLS_WITH_NODE_CHOICE if chooses_nodes else _MOST_CELLS
    site = np.zeros(len(nodes), np.int64)

    def divide(columns: Iterable[Ints | Bools], most: int) -> None:
        nonlocal site
        for column in columns:
            finer = np.unique(site * (int(column.max()) + 1) + column, return_inverse=True)[1]
            if (finer.max() + 1) * signatures > most:
                break
            site = finer

    requested = np.flatnonzero(problem.encoding.resources.demand[problem.wanted > 0].any(axis=0))
    extended = requested[requested >= len(FIRST_COLUMNS)]
    divide((room[nodes][:, extended] > 0).T, most_cells)
    divide((mask[nodes] for mask in problem.distinct_masks), most_cells)
    if chooses_nodes:
        allocatable = problem.encoding.resources.allocatable[nodes]
        cpu, memory = np.log2(np.maximum(allocatable[:, :2], 1)).T
        shapes = (np.round(memory - cpu), cpu // 2, allocatable, room[nodes])
        divide((group_rows(shape)[1] for shape in shapes), most_cells)
    else:
        divide([problem.couplings.regions(nodes)], _MOST_COUPLED_CELLS)
    return site
