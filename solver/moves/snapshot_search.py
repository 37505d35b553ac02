"""A search with moves or evictions, tied to the pods of the snapshot that it is about."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from podfit.encoding.arrays import Ints
from podfit.encoding.bindings import Bindings
from podfit.solver.budget import Budget
from podfit.solver.incumbent import Incumbent
from podfit.solver.layouts import layout_values, with_places
from podfit.solver.prepared import Prepared
from podfit.solver.solution import Solution


@dataclass(frozen=True)
class SnapshotSearch:
    prepared: Prepared
    best: Incumbent
    pods: Ints
    """For each row of a layout, the index of its pod in the snapshot."""

    @property
    def admitted(self) -> Ints:
        """The pending pods of the snapshot that the best solution places, in binding order."""
        return self.pods[self.best.solution.admitted]

    def layout_with(self, pods: Ints, places: Bindings) -> Bindings:
        """The layout in which those pods of the snapshot have those places, and nothing else has happened."""
        rows = self._rows_of(pods)
        return with_places(self.best.problem.initial, rows[rows >= 0], places[rows >= 0])

    def _rows_of(self, pods: Ints) -> Ints:
        """The row of each pod in a layout; -1 for one that has none."""
        row_of = np.full(len(self.prepared.snapshot.pods), -1)
        row_of[self.pods] = np.arange(len(self.pods))
        rows: Ints = row_of[pods]
        return rows

    def offer_plan(self, pods: Ints, plan: Bindings) -> None:
        """Offer a valid plan for pending pods of the search. It has an order, so no time is needed to find one."""
        best = self.best
        layout = self.layout_with(pods, plan)
        if best.improve_to(layout_values(best.problem, best.goals, layout)):
            best.solution = Solution(plan, layout=layout, admitted=self._rows_of(pods))

    def offer(self, pods: Ints, places: Bindings, budget: Budget, thorough: bool = False) -> None:
        """Offer `layout_with` those pods and places."""
        self.best.offer_layout(self.layout_with(pods, places), budget, thorough)
