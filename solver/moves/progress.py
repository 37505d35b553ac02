"""What the stages of a search over moves share: the best itinerary so far and the bounds."""

from __future__ import annotations

import math

import numpy as np

from podfit.encoding.arrays import NO_INTS
from podfit.encoding.bindings import Bindings
from podfit.solver.budget import Budget
from podfit.solver.moves.sequencing import Sequenced, Sequencer
from podfit.solver.moves.steps import Itinerary
from podfit.solver.moves.task import Task


class Progress:
    """`bounds[i]` holds for every itinerary that is at least as good as `best` on each aim before the i-th."""

    def __init__(self, task: Task, seed: int) -> None:
        """It starts with doing nothing. If every pending pod must be placed, offer a layout that does so first."""
        self.task, self.best = task, Itinerary(task.initial, np.zeros((0, 3), np.int64), NO_INTS)
        self.values = task.values(task.initial)
        self.bounds: list[float] = [
            0 if aim.admitted is None or not len(task.optional) else int(aim.admitted @ task.waiting)
            for aim in task.aims
        ]
        self._plain_bounds = list(self.bounds)
        self.sequencer, self.rng = Sequencer(task), np.random.default_rng(seed)

    @property
    def layout(self) -> Bindings:
        return self.best.layout

    @property
    def valid(self) -> bool:
        return not self.task.admits_all or len(self.best.admitted) == len(self.task.queue)

    def offer(self, layout: Bindings, budget: Budget, thorough: bool = False) -> Sequenced:
        """Keep it if there are steps that lead to it, and it is no worse with them."""
        found = self.sequencer(layout, budget, thorough)
        if (itinerary := found.itinerary) is not None:
            values = self.task.values(itinerary.layout, itinerary.steps[:, 0])
            if values >= self.values or not self.valid:
                # A later bound assumed the old value of each aim before it, so it goes if one of those fell.
                fallen = next((at for at, value in enumerate(values) if value < self.values[at]), len(values))
                self.bounds[fallen + 1 :] = self._plain_bounds[fallen + 1 :]
                self.best, self.values = itinerary, values
        return found

    def tighten(self, level: int, bound: float) -> None:
        if bound < math.inf:
            step, bound = self.task.aims[level].step, max(bound, self.values[level])
            self.bounds[level] = min(self.bounds[level], int(bound // step) * step)

    def settled(self, level: int) -> bool:
        return self.values[level] >= self.bounds[level]

    @property
    def optimal(self) -> bool:
        return all(map(self.settled, range(len(self.values))))

    def seed(self) -> int:
        return int(self.rng.integers(2**31))
