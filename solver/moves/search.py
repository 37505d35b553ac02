"""The stages of a search over moves, in the order that they are tried. An aim stops at the first that settles it."""

from __future__ import annotations

import sys
from collections.abc import Iterator

import numpy as np

from podfit.encoding.arrays import Ints
from podfit.solver.budget import Budget
from podfit.solver.moves.clearing import Clearer, fewest_removals
from podfit.solver.moves.emptying import Emptier
from podfit.solver.moves.model import Rigour, outlasts_moves
from podfit.solver.moves.modelled import Neighbourhoods, solve_whole
from podfit.solver.moves.progress import Progress
from podfit.solver.moves.steps import check_itinerary
from podfit.solver.moves.totals import Totals

_TINY, _SMALL = 300, 12_000
"""Variables of the whole model: up to the first it is tried at once, and up to the second after the quicker stages."""
_NO_END = sys.maxsize


def rearrange(progress: Progress, budget: Budget) -> None:
    """Improve the best itinerary. It never gets worse, and has passed `check_itinerary` at the end."""
    _Stages(progress, budget).run()
    check_itinerary(progress.task, progress.best)


class _Stages:
    def __init__(self, progress: Progress, budget: Budget) -> None:
        self.progress, self.task, self.budget = progress, progress.task, budget
        task, nodes = self.task, len(self.task.optional)
        self.arrival_cells = np.count_nonzero(task.waiting) * nodes + len(task.homes)
        self.cells = self.arrival_cells + (0 if task.evicting else np.count_nonzero(task.running) * nodes)
        self._totals: Totals | None = None

    def totals(self, budget: Budget) -> Totals:
        self._totals = self._totals or Totals(self.task, budget)
        return self._totals

    def _searching(self, budget: Budget) -> Budget:
        """As much of it as leaves time to check the steps."""
        checking = len(self.progress.best.steps) * (4e-5 + 4e-9 * len(self.task.optional))
        return budget.part(most=max(self.budget.left - checking, 0))

    def run(self) -> None:
        progress, aims, budget, level = self.progress, self.task.aims, self.budget, 0
        while level < len(aims) and self._searching(budget).left:
            if progress.settled(level):
                level += 1
                continue
            aim, earlier = aims[level], progress.values[:level]
            more = aim.disturbed is None or not all(map(progress.settled, range(level + 1, len(aims))))
            part = self._searching(budget).part(0.7 if more else 1)
            stages = (
                self._admitting if aim.admitted is not None else self._saving if aim.paid is not None else self._sparing
            )
            for stage in stages(level, part):
                if progress.settled(level) or not part.left or progress.values[:level] != earlier:
                    break
                value, bound = (abs(each[level]) / aim.scale for each in (progress.values, progress.bounds))
                budget.report(f"{aim.name}: {value:,g}, bound {bound:,g}; {stage}")
            # An earlier aim that rose by the way asks for this one to be done again.
            level += progress.values[:level] == earlier

    def _exactly(self, level: int, budget: Budget) -> Iterator[str]:
        task = self.task
        if not all(outlasts_moves(task, each) for each in task.couplings.holders):
            yield "whole model"
            solve_whole(self.progress, level, Rigour.GUIDE, budget.part(0.4))
        yield "exact model"
        solve_whole(self.progress, level, Rigour.PROOF, budget)

    def _to_the_end(self, level: int, budget: Budget) -> Iterator[str]:
        search = Neighbourhoods(self.progress)
        if _TINY < self.cells <= _SMALL:
            yield "neighbourhood search"
            search.run(level, 5 if self.task.aims[level].paid is None else 15, budget.part(0.3))
            yield from self._exactly(level, budget.part(0.7))
        yield "neighbourhood search"
        search.run(level, 50 if self.cells <= _TINY else _NO_END, budget)

    def _admitting(self, level: int, budget: Budget) -> Iterator[str]:
        progress, task = self.progress, self.task
        yield "clearing nodes"
        Clearer(progress).run(progress.layout, budget.part(0.85))
        if self.cells <= _TINY:
            yield from self._exactly(level, budget.part(0.8))
        yield "pooled bound"
        progress.tighten(level, self.totals(budget.part(0.3)).relax(level, progress.values, budget.part(0.3))[0])
        if not task.evicting and self.arrival_cells <= _SMALL:
            yield "bound without the moved pods"
            solve_whole(progress, level, Rigour.VANISH, budget.part(0.25))
        yield from self._to_the_end(level, budget)

    def _saving(self, level: int, budget: Budget) -> Iterator[str]:
        progress, small = self.progress, self.cells <= _SMALL
        yield "pooled bound"
        totals = self.totals(budget.part(0.2))
        bound, kept = totals.relax(level, progress.values, budget.part(0.3))
        progress.tighten(level, bound)
        emptier = Emptier(progress)
        if self.task.optional.any():
            yield "choosing types"
            kept = Totals(self.task, budget.part(0.2), wasteful=True).relax(level, (), budget.part(0.3))[1]
        if kept is not None:
            yield "emptying many nodes"
            emptier.aim_at(kept, self._searching(budget).part(0.8))
        yield "emptying single nodes"
        emptier.one_by_one(level, 10, self._searching(budget).part(0.15 if small else 0.5))
        if self.cells <= _TINY:
            yield from self._exactly(level, budget.part(0.8))
        yield "pooled bound in whole nodes"
        bound, kept = totals.in_whole_nodes(level, progress.values, budget.part(0.2))
        progress.tighten(level, bound)
        if kept is not None:
            yield "emptying many nodes"
            emptier.aim_at(kept, self._searching(budget).part(0.4))
        yield "emptying single nodes"
        emptier.one_by_one(level, 20 if small else _NO_END, self._searching(budget).part(0.15 if small else 1))
        yield from self._to_the_end(level, self._searching(budget))

    def _sparing(self, level: int, budget: Budget) -> Iterator[str]:
        """The fewest moves or evictions."""
        progress, task = self.progress, self.task
        if self.cells <= _TINY:
            yield from self._exactly(level, budget.part(0.8))
        if task.admits_all:
            yield "pooled bound"
            progress.tighten(level, self.totals(budget).relax(level, progress.values, budget.part(0.2))[0])
            emptier = Emptier(progress)
            yield "taking moves back"
            emptier.send_home(budget.part(0.4))
            yield "exchanging nodes"
            emptier.one_by_one(level, 30, budget.part(0.5))
            yield "taking moves back"
            emptier.send_home(budget.part(0.5))
        else:
            if task.aims[level - 1].disturbed is None:
                yield "bound by nodes"
                progress.tighten(level, -fewest_removals(task, self._needed, budget.part(0.1)))
                yield "clearing nodes"
                Clearer(progress).run(task.initial, budget.part(0.3))
            if not task.evicting and self.arrival_cells <= _SMALL:
                yield "bound without the moved pods"
                solve_whole(progress, level, Rigour.VANISH, budget.part(0.4))
        yield from self._to_the_end(level, budget)

    @property
    def _needed(self) -> Ints:
        """(signatures,): the pending pods of each that any plan must admit to be as good as the best."""
        needed = np.zeros_like(self.task.waiting)
        for aim, value in zip(self.task.aims, self.progress.values, strict=True):
            if aim.admitted is not None:
                needed += aim.admitted * np.maximum(self.task.waiting - (aim.admitted @ self.task.waiting - value), 0)
        return needed
