"""A search with moves or evictions, tied to the pods of the snapshot that it is about."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from podfit.encoding.arrays import Ints
from podfit.encoding.bindings import Bindings
from podfit.solver.budget import Budget
from podfit.solver.incumbent import Incumbent
from podfit.solver.layouts import with_places
from podfit.solver.prepared import Prepared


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
        row_of = np.full(len(self.prepared.snapshot.pods), -1)
        row_of[self.pods] = np.arange(len(self.pods))
        known = row_of[pods] >= 0
        return with_places(self.best.problem.initial, row_of[pods[known]], places[known])

    def offer(self, pods: Ints, places: Bindings, budget: Budget, thorough: bool = False) -> None:
        """Offer `layout_with` those pods and places."""
        self.best.offer_layout(self.layout_with(pods, places), budget, thorough)
