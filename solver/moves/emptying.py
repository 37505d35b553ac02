"""Empty nodes by moving their pods, many nodes at once or a few at a time, and take back needless moves."""

from __future__ import annotations

import numpy as np

from podfit.encoding.arrays import Bools, Floats, Ints, group_rows, split_by
from podfit.solver.budget import Budget
from podfit.solver.incumbent import Incumbent
from podfit.solver.layouts import layout_values, with_fewest_moves
from podfit.solver.local.node_exchange import Exchange
from podfit.solver.moves.ejection import EjectionSearch
from podfit.solver.problem import NOWHERE

_PATIENCE = 40
_PATIENCE_FOR_TAKING_BACK = 6
_MOST_REPAIRS = 8
_LEAST_COVERED = 0.7
"""A replacement is tried only if it has room for this part of the pods that are left over."""
_MOVES_FOR_EACH_UNCHECKED_EXCHANGE = 400
"""Finding the order of the moves takes longer the more there are, so more exchanges are made between two checks."""


def keep_only(best: Incumbent, kept: Floats, budget: Budget) -> None:
    """Start from the cluster as it is, with the nodes that a relaxation keeps. Open more until every pod fits.

    `kept` is (nodes,): how much of each node the relaxation keeps.
    """
    problem = best.problem
    seating = EjectionSearch(problem, problem.initial, best.rng)
    seating.set_open(_fullest_of_equal_nodes(best, kept > 0.5) & problem.now.present)
    waiting = np.union1d(seating.pods_on(np.flatnonzero(~seating.is_open)), np.flatnonzero(~problem.is_running))
    seating.lift(waiting)
    waiting = seating.fill(waiting, budget, snug=False)
    for _ in range(_MOST_REPAIRS):
        while len(waiting := seating.seat(waiting, _PATIENCE, budget.part(0.3))):
            if not budget.left or not _open_nodes_for(seating, waiting, kept):
                return
            waiting = seating.without_node()
        stuck = best.offer_layout(seating.layout, budget.overtime()).stuck
        if not len(stuck) or not budget.left:
            return
        # A running pod to whose place no move leads stays where it is, and keeps its node open.
        seating.put_back(with_fewest_moves(problem, seating.layout))
        seating.pushable[stuck] = ~problem.is_running[stuck]
        seating.lift(stuck)
        seating.open_nodes(problem.initial.node[stuck[problem.is_running[stuck]]])
        waiting = seating.without_node()


def _fullest_of_equal_nodes(best: Incumbent, kept: Bools) -> Bools:
    """As many nodes of each kind as `kept` has, but those that run the most pods, so that the fewest move."""
    problem = best.problem
    kept = kept.copy()
    nodes = np.flatnonzero(problem.fleet.removable)
    residents = np.bincount(problem.movable.node, minlength=len(kept))
    room = np.maximum(problem.start.free[nodes], 0)
    masks = (mask[nodes] for mask in problem.distinct_masks)
    first, kind = group_rows(room, problem.fleet.cost[nodes], *masks)
    for rows in split_by(kind, len(first)):
        alike = nodes[rows][np.argsort(-residents[nodes[rows]] - best.rng.random(len(rows)))]
        kept[alike] = np.arange(len(alike)) < np.count_nonzero(kept[alike])
    return kept


def _closed_nodes_for(seating: EjectionSearch, pod: int) -> Bools:
    """(nodes,): the closed ones that a pod could go to, were they open."""
    problem = seating.problem
    state = seating.state
    signature = int(seating.signature[pod])
    present = state.present
    state.set_present(problem.now.present, on_offer=~present)
    nodes = state.feasible(signature)
    if not (nodes & ~seating.is_open).any():
        nodes = problem.copies(state, signature) > 0
    state.set_present(present)
    if problem.is_running[pod]:
        nodes[problem.initial.node[pod]] = True
    for limit in problem.fleet.limits:
        nodes[limit.nodes] &= limit.has_room_for(seating.is_open)
    return nodes & ~seating.is_open


def _open_nodes_for(seating: EjectionSearch, waiting: Ints, kept: Floats) -> bool:
    """Open the nodes of best value for about half of the waiting pods. Returns whether any was opened."""
    problem = seating.problem
    room = np.maximum(problem.start.free, 0).astype(float)
    residents = np.bincount(problem.movable.node, minlength=len(room))
    left = seating.demand[seating.signature[waiting]].sum(axis=0, dtype=float)
    enough = left @ problem.scarcity / 2
    opened = False
    for pod in waiting[np.argsort(-problem.size[seating.signature[waiting]], kind="stable")].tolist():
        if opened and left @ problem.scarcity <= enough:
            break
        if seating.node[pod] != NOWHERE:
            continue
        nodes = np.flatnonzero(_closed_nodes_for(seating, pod))
        if not len(nodes):
            continue
        value = np.minimum(room[nodes], left) @ problem.scarcity / (problem.fleet.cost[nodes] + 1e-9)
        bias = 1 + 0.05 * (kept[nodes] + (nodes == problem.initial.node[pod])) + 1e-4 * residents[nodes]
        node = int(nodes[(value * bias).argmax()])
        seating.open_nodes(np.array([node]))
        left = np.maximum(left - room[node], 0)
        opened = True
    return opened


class MoveReseater:
    """A `Reseater` for running pods. It offers its layout as it goes, since no order of moves may lead there."""

    def __init__(self, best: Incumbent) -> None:
        self._best = best
        self._problem = best.problem
        self._seating = EjectionSearch(best.problem, best.layout, best.rng)
        self.closable = best.problem.fleet.chosen
        self._unchecked = 0
        self._most_unchecked = 0

    @property
    def is_open(self) -> Bools:
        return self._seating.is_open

    @property
    def load(self) -> Floats:
        load: Floats = (self._problem.start.free - self._seating.state.free).astype(float)
        return load

    def try_exchange(self, exchange: Exchange, tries: int, budget: Budget) -> bool:
        problem = self._problem
        goals = self._best.goals
        seating = self._seating
        before = seating.layout
        budget.count_arrays(40, len(before))
        seated = self._reseat(exchange, _PATIENCE * tries, budget)
        if not seated or layout_values(problem, goals, seating.layout) <= layout_values(problem, goals, before):
            seating.reset(before)
            return False
        seating.set_open(problem.kept_by(seating.layout))
        self._unchecked += 1
        return self._unchecked <= self._most_unchecked or self._check(budget)

    def _reseat(self, exchange: Exchange, patience: int, budget: Budget) -> bool:
        """Whether every pod found a place. A node is bought only for the pods that the open ones have no room for."""
        problem = self._problem
        seating = self._seating
        pods = seating.close_nodes(exchange.closing)
        replacements = exchange.replacements
        if len(replacements) == 1 and exchange.needs_replacement:
            seating.open_nodes(replacements)
            return not len(seating.seat(seating.without_node(), patience, budget))
        waiting = seating.seat(pods, 0 if exchange.needs_replacement else patience, budget)
        if not len(waiting):
            return True
        if not len(replacements):
            return False
        largest = int(waiting[problem.size[seating.signature[waiting]].argmax()])
        replacements = replacements[_closed_nodes_for(seating, largest)[replacements]]
        demand = seating.demand[seating.signature[waiting]].sum(axis=0, dtype=float)
        covered = (np.maximum(problem.start.free[replacements], 0) / np.maximum(demand, 1))[:, demand > 0].min(axis=1)
        # The cheapest node that holds the pods or, now and then, nearly does.
        enough = covered >= min(seating.rng.choice([1, 1, 0.85]), covered.max(initial=0))
        if not (enough & (covered >= _LEAST_COVERED)).any():
            return False
        seating.open_nodes(replacements[enough][[problem.fleet.cost[replacements[enough]].argmin()]])
        return not len(seating.seat(seating.without_node(), patience, budget))

    def _check(self, budget: Budget) -> bool:
        """Offer the layout, and go on from the best. Returns whether the best got better."""
        best = self._best
        before = best.values
        best.offer_layout(self._seating.layout, budget.overtime())
        self._seating.reset(best.layout)
        self._unchecked = 0
        if best.values > before:
            worthwhile = len(best.solution.steps) // _MOVES_FOR_EACH_UNCHECKED_EXCHANGE
            self._most_unchecked = min(2 * self._most_unchecked + 1, worthwhile)
            return True
        self._most_unchecked = 0
        return False

    def finish(self, budget: Budget) -> None:
        if self._unchecked:
            self._check(budget)


def take_back_moves(best: Incumbent, budget: Budget) -> None:
    """A pod that left a node which stays goes back, if the pods that came in its place find other room."""
    problem = best.problem
    origin = problem.initial.node
    seating = EjectionSearch(problem, best.layout, best.rng)
    moved = np.flatnonzero(problem.displaced(best.layout) & seating.is_open[origin])
    for pod in best.rng.permutation(moved).tolist():
        if not budget.left:
            break
        before = seating.layout
        budget.count_arrays(200, len(before) // 30)
        node = int(origin[pod])
        newcomers = seating.pods_on([node])
        newcomers = newcomers[origin[newcomers] != node]
        seating.lift(np.array([pod]))
        cost = problem.size[seating.signature[newcomers]] ** 1.3
        chosen = seating.pods_in_the_way(int(seating.signature[pod]), node, newcomers, cost)
        if chosen is not None and seating.replace(pod, node, newcomers[chosen]):
            seating.pushable = seating.node != origin
            if not len(seating.seat(newcomers[chosen], _PATIENCE_FOR_TAKING_BACK, budget)):
                continue
        seating.put_back(before)
    best.offer_layout(seating.layout, budget.overtime())
