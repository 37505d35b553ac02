"""An order of moves in which no waiting pod can take the room that a replacement needs.

A node must be open while a pod moves to it. If a waiting pod has room there at that moment, it comes first. So a node
is filled before it is cleared, and the moves for which that cannot be arranged are given up.
"""

from __future__ import annotations

import copy
from collections import Counter
from dataclasses import replace

import numpy as np

from podfit.encoding.arrays import Ints
from podfit.encoding.bindings import Bindings
from podfit.solver.budget import Budget
from podfit.solver.layouts import layout_values, with_places
from podfit.solver.moves.room.stages import admit_pods_with_room
from podfit.solver.moves.snapshot_search import SnapshotSearch
from podfit.solver.solution import Solution, Step


def without_races(search: SnapshotSearch, absent: Ints, budget: Budget) -> SnapshotSearch | None:
    """Those of the best solution's moves that no waiting pod gets in the way of, and the pods that they admit.

    `absent` are the pending pods of the snapshot that do not wait in the cluster yet. None if no pod waits, or no move
    is left. The result is only a candidate for trials.
    """
    problem = search.best.problem
    waits = ~problem.is_running & ~np.isin(search.pods, absent)
    rivals = np.unique(problem.initial.signature[waits])
    if not len(rivals):
        return None
    steps = search.best.solution.steps
    while len(steps) and budget.left:
        safe = _after_moves(search, _MoveOrder(search, rivals, budget).of(steps), budget)
        steps = _needed_steps(safe)
        if len(steps) == len(safe.best.solution.steps):
            return safe if len(steps) else None
    return None


class _MoveOrder:
    """Plays moves on a copy of the cluster. `rivals` are the signatures of the waiting pods."""

    def __init__(self, search: SnapshotSearch, rivals: Ints, budget: Budget) -> None:
        problem = search.best.problem
        encoding = problem.encoding
        self._budget = budget
        self._signature = problem.initial.signature
        self._node = problem.initial.node.copy()
        self._devices = problem.initial.devices.copy()
        self._state = problem.now.copy()
        self._free_at_first = problem.now.free
        self._demand = encoding.resources.demand
        self._priority = encoding.priority
        self._asked = self._demand[rivals]
        """(rivals, resources)."""
        preempts = [encoding.snapshot.may_preempt(encoding.templates[each].spec) for each in rivals.tolist()]
        self._preempts_below = np.where(preempts, encoding.priority[rivals], -np.inf)
        """(rivals,)."""
        self._bound = search.prepared.bound
        self._allowed = np.array([encoding.rules(each).allowed for each in rivals.tolist()])
        """(rivals, nodes)."""
        self._shortfalls: dict[int, Ints] = {}

    def of(self, steps: Ints) -> Ints:
        """As many of the steps as are found to be safe, in such an order. Each is a row of a layout, node, devices."""
        left = [(row, node) for row, node, _ in steps.tolist()]
        arrivals = Counter(node for _, node in left)
        done: list[Step] = []
        may_expose = False
        while left and self._budget.left:
            before = len(done)
            rows_that_wait = set()
            for row, node in left.copy():
                source = int(self._node[row])
                self._budget.count(3e-5)
                is_early = arrivals[source] and not may_expose and self._draws_a_rival(source, leaving=row)
                if row in rows_that_wait or is_early or self._draws_a_rival(node) or not self._move(row, node):
                    rows_that_wait.add(row)
                    continue
                done.append((row, node, int(self._devices[row])))
                left.remove((row, node))
                arrivals[node] -= 1
                may_expose = False
            if len(done) == before:
                if may_expose:
                    break
                # Nothing else can move until a node is cleared that has yet to gain a pod.
                may_expose = True
        return np.array(done, np.int64).reshape(-1, 3)

    def _move(self, row: int, node: int) -> bool:
        """Returns whether the pod passes there. Otherwise it stays."""
        signature = int(self._signature[row])
        source = int(self._node[row])
        if node == source or (self._demand[signature] > np.maximum(self._state.free[node], 0)).any():
            return False
        self._budget.count_arrays(40, len(self._state.free))
        self._state.unbind(signature, source, int(self._devices[row]))
        if not self._state.feasible(signature)[node]:
            self._state.bind(signature, source, int(self._devices[row]))
            return False
        self._shortfall(source)[:] -= self._in_the_way(signature)
        self._shortfall(node)[:] += self._in_the_way(signature)
        self._devices[row] = self._state.bind(signature, node)
        self._node[row] = node
        return True

    def _in_the_way(self, signature: int) -> Ints:
        """(rivals, resources): what a pod takes from each rival, which is nothing if that may preempt it."""
        taken: Ints = np.outer(self._priority[signature] >= self._preempts_below, self._demand[signature])
        return taken

    def _shortfall(self, node: int) -> Ints:
        """(rivals, resources): what each lacks on a node, even by preempting. It is negative where there is more."""
        if node not in self._shortfalls:
            residents = self._bound.signature[self._bound.node == node]
            may_preempt = self._priority[residents] < self._preempts_below[:, None]
            room = self._free_at_first[node] + may_preempt @ self._demand[residents]
            self._shortfalls[node] = self._asked - room
            # A rival that has the room already is kept off by some other rule.
            self._allowed[:, node] &= ((self._asked > room) & (self._asked > 0)).any(axis=1)
        return self._shortfalls[node]

    def _draws_a_rival(self, node: int, leaving: int | None = None) -> bool:
        """Whether a waiting pod has the resources on a node, or would have without the pod of the row `leaving`."""
        shortfall = self._shortfall(node)
        if leaving is not None:
            shortfall = shortfall - self._in_the_way(int(self._signature[leaving]))
        has_room = ((shortfall <= 0) | (self._asked == 0)).all(axis=1)
        return bool((has_room & self._allowed[:, node]).any())


def _after_moves(search: SnapshotSearch, steps: Ints, budget: Budget) -> SnapshotSearch:
    """A copy whose solution has those moves, and the pending pods that have room after them."""
    best = copy.copy(search.best)
    problem = best.problem
    layout = problem.initial
    last_steps = np.array(list({row: at for at, row in enumerate(steps[:, 0].tolist())}.values()), np.int64)
    rows, nodes, devices = steps[last_steps].T
    layout = with_places(layout, rows, Bindings(layout.signature[rows], nodes, devices))
    best.solution = Solution(Bindings(), steps, layout)
    best.values = layout_values(problem, best.goals, layout, steps[:, 0])
    best.bounds = best.bounds.copy()
    admit_pods_with_room(best, budget)
    return replace(search, best=best)


def _needed_steps(search: SnapshotSearch) -> Ints:
    """The steps that take a pod off a node to which a pending pod comes, or the pod of a later such step."""
    best = search.best
    steps = best.solution.steps
    node_of = best.problem.initial.node.copy()
    sources = []
    for row, node, _ in steps.tolist():
        sources.append(int(node_of[row]))
        node_of[row] = node
    wanted_nodes = set(best.plan.node.tolist())
    is_needed = np.zeros(len(steps), bool)
    for at in reversed(range(len(steps))):
        if sources[at] in wanted_nodes:
            is_needed[at] = True
            wanted_nodes.add(int(steps[at, 1]))
    return steps[is_needed]
