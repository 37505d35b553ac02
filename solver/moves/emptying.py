"""Empty nodes, many at once and then one by one, and take back the moves that were not needed."""

from __future__ import annotations

import numpy as np

from podfit.encoding.arrays import Bools, Floats, Ints, group_rows, split_by
from podfit.solver.budget import Budget
from podfit.solver.moves.board import Board
from podfit.solver.moves.progress import Progress
from podfit.solver.moves.task import NOWHERE

_PATIENCE = 40
_MOST_REPAIRS = 8
_MOVES_A_CHECK = 400
"""Finding the steps takes longer the more there are, so a change is checked once for about this many."""


class Emptier:
    def __init__(self, progress: Progress) -> None:
        self.progress, self.task, self.rng = progress, progress.task, progress.rng
        self.choices = self.task.choices
        self.room = np.maximum(self.task.problem.start.free, 0).astype(float)
        self.residents = np.bincount(self.task.homes.node, minlength=len(self.room))
        self.switched: Bools = self.choices.closable | self.task.optional

    def aim_at(self, kept: Floats, budget: Budget) -> None:
        """Start from the cluster as it is, with the nodes that a relaxation keeps. Open more until every pod fits."""
        task = self.task
        board = Board(task, task.initial, self.rng)
        board.set_open(self._fewest_moves(kept > 0.5))
        waiting = np.union1d(board.on(np.flatnonzero(~board.open)), np.flatnonzero(~task.runs))
        board.lift(waiting)
        waiting = board.fill(waiting, budget, snug=False)
        for _ in range(_MOST_REPAIRS):
            while len(waiting := board.seat(waiting, _PATIENCE, budget.part(0.3))):
                if not budget.left or not self._open_for(board, waiting, kept):
                    return
                waiting = np.flatnonzero(board.node == NOWHERE)
            stuck = self.progress.offer(board.layout, budget.overtime()).stuck
            if not len(stuck) or not budget.left:
                return
            board.reset(task.tidied(board.layout))
            board.loose[stuck] = ~task.runs[stuck]
            board.lift(stuck)
            board.restore(task.initial.node[stuck[task.runs[stuck]]])
            waiting = np.flatnonzero(board.node == NOWHERE)

    def _fewest_moves(self, kept: Bools) -> Bools:
        """Of nodes with equal room, cost and pods that they allow, keep those that run the most pods."""
        task, kept = self.task, kept.copy()
        nodes = np.flatnonzero(self.choices.closable)
        masks = {
            id(mask): mask[nodes]
            for mask in (task.encoding.rules(each).allowed for each in np.flatnonzero(task.problem.wanted).tolist())
        }
        first, kind = group_rows(self.room[nodes].astype(np.int64), self.choices.cost[nodes], *masks.values())
        for rows in split_by(kind, len(first)):
            alike = nodes[rows][np.argsort(-self.residents[nodes[rows]] - self.rng.random(len(rows)))]
            kept[alike] = np.arange(len(alike)) < np.count_nonzero(kept[alike])
        return kept

    def _takers(self, board: Board, pod: int) -> Bools:
        """(nodes,): the closed ones that a pod could go to, were they open."""
        task, present = self.task, board.state.present
        board.state.set_present(task.now.present)
        takers = board.state.feasible(int(task.signature[pod]))
        if not (takers & ~board.open).any():
            takers = task.copies(board.state, int(task.signature[pod])) > 0
        board.state.set_present(present)
        takers[task.initial.node[pod]] |= task.runs[pod]
        for cap in self.choices.caps:
            takers[cap.nodes] &= np.count_nonzero(board.open[cap.nodes]) < cap.most
        return takers & ~board.open

    def _open_for(self, board: Board, waiting: Ints, kept: Floats) -> bool:
        """Open the best value for about half of the waiting pods. Returns whether any node was opened."""
        task = self.task
        left = board.demand[task.signature[waiting]].sum(axis=0, dtype=float)
        enough, opened = left @ task.weights / 2, 0
        for pod in waiting[np.argsort(-task.size[task.signature[waiting]], kind="stable")].tolist():
            if opened and left @ task.weights <= enough:
                break
            if board.node[pod] != NOWHERE or not len(nodes := np.flatnonzero(self._takers(board, pod))):
                continue
            value = np.minimum(self.room[nodes], left) @ task.weights / (self.choices.cost[nodes] + 1e-9)
            bias = 1 + 0.05 * (kept[nodes] + (nodes == task.initial.node[pod])) + 1e-4 * self.residents[nodes]
            node = nodes[[(value * bias).argmax()]]
            board.restore(node)
            left, opened = np.maximum(left - self.room[node[0]], 0), opened + 1
        return opened > 0

    def one_by_one(self, level: int, failures: int, budget: Budget) -> None:
        """Change a node or two at a time until that many tries in a row have not improved the aim at `level`."""
        progress, task = self.progress, self.task
        board, failed, unchecked, stride = Board(task, progress.layout, self.rng), 0, 0, 0
        tries = np.zeros(len(self.room))
        while failed < failures and budget.left and not progress.settled(level):
            before, was_open = board.layout, board.open
            attempt = self._close if task.aims[level].paid is not None else self._exchange
            budget.count_arrays(40, len(before))
            if attempt(board, tries, budget) and task.values(board.layout) > task.values(before):
                unchecked += 1
            else:
                board.reset(before)
                board.set_open(was_open)
                failed += 1
            if unchecked > stride or (unchecked and failed >= failures):
                values = progress.values
                progress.offer(board.layout, budget.overtime())
                failed = 0 if progress.values > values else failed + 1
                unchecked, stride = 0, min(2 * stride + 1, len(progress.best.steps) // _MOVES_A_CHECK) * (not failed)
                board.reset(progress.layout)
                board.set_open(task.used(progress.layout) | ~self.switched)
        if unchecked:
            progress.offer(board.layout, budget.overtime())

    def _draw(self, weights: Floats, count: int = 1) -> Ints:
        possible = np.flatnonzero(weights > 0)
        return possible[np.argsort(self.rng.exponential(size=len(possible)) / weights[possible])[:count]]

    def _load(self, board: Board) -> Floats:
        """(nodes, resources)."""
        load: Floats = (self.task.problem.start.free - board.state.free).astype(float)
        return load

    def _vacate(self, board: Board, nodes: Ints) -> Ints:
        pods, is_open = board.on(nodes), board.open.copy()
        is_open[nodes] = False
        board.lift(pods)
        board.set_open(is_open)
        return pods

    def _close(self, board: Board, tries: Floats, budget: Budget) -> bool:
        """Close what costs most for what it holds. A cheaper node may be opened for the pods that are left over."""
        task, cost, load = self.task, self.choices.cost, self._load(board)
        slack = (self.room - load)[board.open].sum(axis=0)
        waste = cost / (load @ task.weights + 1e-6) * (board.open & self.switched) / (1 + tries)
        replacing = (~board.open & (cost < cost[board.open].max(initial=0) * 2)).any() and self.rng.random() < 0.5
        waste *= replacing or (self.room <= np.maximum(slack, self.room * (load.sum(axis=0) == 0))).all(axis=1) + 0.05
        nodes = self._draw((waste / max(waste.max(), 1e-300)) ** 6, self.rng.choice([1, 2, 2, 3]) if replacing else 1)
        if not len(nodes):
            return False
        tries[nodes] += 1
        patience = int(_PATIENCE * tries[nodes].min())
        short = (self.room[nodes].sum(axis=0) > slack)[load.any(axis=0)].any()
        if short and not replacing:
            return False
        pods = self._vacate(board, nodes)
        waiting = board.seat(pods, 0 if short else patience, budget)
        if not len(waiting):
            return True
        spare = self._takers(board, int(waiting[task.size[task.signature[waiting]].argmax()])) & (
            cost < cost[nodes].sum()
        )
        spare &= (self.room >= self.room[nodes].sum(axis=0) - slack)[:, load.any(axis=0)].all(axis=1)
        holds = (self.room >= board.demand[task.signature[waiting]].sum(axis=0)).all(axis=1)
        if not spare.any():
            return False
        choices = np.flatnonzero(spare & holds if (spare & holds).any() else spare)
        board.restore(choices[[cost[choices].argmin() if holds[choices[0]] else self.rng.integers(len(choices))]])
        return not len(board.seat(np.flatnonzero(board.node == NOWHERE), patience, budget))

    def _exchange(self, board: Board, tries: Floats, budget: Budget) -> bool:
        """Keep a closed node, and close another that costs no less and takes fewer moves."""
        task, cost = self.task, self.choices.cost
        closed = self._draw(self.residents**4.0 * (self.choices.closable & ~board.open) / (1 + tries))
        if not len(closed):
            return False
        at_home = np.bincount(board.node[board.node == task.initial.node], minlength=len(cost))
        gain = (self.residents[closed] - at_home) * (board.open & self.switched & (cost >= cost[closed]))
        slack = (self.room - self._load(board))[board.open].sum(axis=0) + self.room[closed[0]]
        other = self._draw(np.maximum(gain, 0) ** 3.0 * (self.room <= slack).all(axis=1) / (1 + tries))
        tries[closed] += 1
        tries[other] += 1
        if not len(other):
            return False
        return not len(board.seat(np.union1d(board.restore(closed), self._vacate(board, other)), _PATIENCE, budget))

    def send_home(self, budget: Budget) -> None:
        """A pod that left a node which stays goes back, if the pods that came in its place find other room."""
        progress, task = self.progress, self.task
        board = Board(task, progress.layout, self.rng)
        strays = np.flatnonzero(task.displaced(progress.layout) & board.open[task.initial.node])
        for pod in self.rng.permutation(strays).tolist():
            if not budget.left:
                break
            before, home = board.layout, int(task.initial.node[pod])
            budget.count_arrays(200, len(before) // 30)
            guests = board.on([home])
            guests = guests[task.initial.node[guests] != home]
            board.lift(np.array([pod]))
            chosen = board.in_the_way(int(task.signature[pod]), home, guests, task.size[task.signature[guests]] ** 1.3)
            if (
                chosen is None
                or not board.replace(pod, home, guests[chosen])
                or len(self._seat_moved(board, guests[chosen], budget))
            ):
                board.reset(before)
        progress.offer(board.layout, budget.overtime())

    def _seat_moved(self, board: Board, pods: Ints, budget: Budget) -> Ints:
        """Seat pods without moving any that is at home."""
        board.loose = board.node != self.task.initial.node
        return board.seat(pods, 6, budget)
