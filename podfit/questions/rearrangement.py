"""A plan that moves or evicts running pods, as the answers of `consolidate` and `make_room` hold it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from podfit.claims import Scope, pending_templates, templates_of
from podfit.encoding.disruption import Pin
from podfit.encoding.model import Snapshot
from podfit.output.tables import Table
from podfit.scenarios.cluster import Cluster
from podfit.solver.prepared import Prepared


@dataclass(frozen=True)
class Rearrangement:
    """What a search did with a cluster's pods."""

    prepared: Prepared
    """The cluster, with any nodes that were on offer after its own."""
    pins: dict[str, Pin | None]
    """For each running pod by name, why it had to stay; None if it could go."""
    moves: Table
    placements: Table
    unplaced: Table

    def scope(self, snapshot: Snapshot, *, evictions: Sequence[str] | None = None, adds_nodes: bool = False) -> Scope:
        """What the plan depends on. `evictions` is None unless pods could be evicted, and so none could be moved."""
        # The search's own snapshot also has the caveats of a catalog.
        snapshot = replace(snapshot, caveats=self.prepared.snapshot.caveats)
        scheduled = pending_templates(snapshot)
        if evictions is not None:
            return Scope(snapshot, scheduled, evicts=bool(evictions), preempts=True)
        moved = set(self.moves.columns["pod"])
        movable = {name for name, pin in self.pins.items() if pin in (None, Pin.CAVEAT)}
        is_moved = np.array([pod.name in moved for pod in snapshot.pods], bool)
        is_movable = np.array([pod.name in movable for pod in snapshot.pods], bool)
        return Scope(
            snapshot,
            scheduled + templates_of(snapshot, np.flatnonzero(is_moved)),
            unmoved=templates_of(snapshot, np.flatnonzero(is_movable & ~is_moved)),
            evicts=bool(moved),
            adds_nodes=adds_nodes,
        )

    def apply(self, cluster: Cluster) -> Cluster:
        """The cluster after the moves and then the placements. Of two moves of one pod, the later one holds."""
        return cluster.bind(self.moves.frame.rename({"to": "node"})).bind(self.placements.frame)
