"""An upgrade that is shown to finish."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from podfit.encoding.node_loss import Fate
from podfit.solver.upgrades.rehearsal import UpgradeRehearsal
from podfit.solver.upgrades.upgraded_cluster import PlannedWave, surge_of


@dataclass(frozen=True)
class UpgradePlan:
    waves: tuple[PlannedWave, ...]
    proved_waves: int
    """So many of the last waves each drain one node, whose pods are proved to fit its replacement."""
    trials: int
    """How many the other waves have passed, all unseen by the search."""
    layouts: int
    """In how many layouts of the pending pods."""
    evictions: tuple[int, ...]
    """How many each wave makes in one trial."""
    ends: Mapping[int, tuple[int, int]]
    """The node and the devices that each pod has in the end in that trial, if it moves or was left pending."""

    @cached_property
    def surge(self) -> int:
        return surge_of(self.waves)


def plan_of(rehearsal: UpgradeRehearsal, trials: int, layouts: int) -> UpgradePlan:
    """The rehearsal's waves, and then one for each node that they leave."""
    cluster = rehearsal.cluster
    running = cluster.running
    pods, bindings = rehearsal.trials.landed(0)
    ends = dict(zip(pods.tolist(), zip(bindings.node.tolist(), bindings.devices.tolist(), strict=True), strict=True))
    nodes = running.bindings.node.copy()
    nodes[pods] = bindings.node
    left = rehearsal.nodes_left().tolist()
    waves = [PlannedWave((each,), (each,)) for each in left]
    if waves:
        waves[0] = waves[0]._replace(cordoned=tuple(left[1:]))
    evicted = running.with_fate(np.flatnonzero(np.isin(nodes, cluster.old[left])), Fate.REPLACED, Fate.LOST)
    for pod in running.with_fate(evicted, Fate.REPLACED).tolist():
        ends[pod] = (int(cluster.new[cluster.position[nodes[pod]]]), 0)
    evictions = np.bincount(cluster.position[nodes[evicted]], minlength=len(cluster.old))[left].tolist()
    return UpgradePlan(
        (*rehearsal.waves, *waves), len(waves), trials, layouts, (*rehearsal.evictions, *evictions), ends
    )
