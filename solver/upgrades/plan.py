"""An upgrade that is shown to finish."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from podfit.encoding.arrays import Ints
from podfit.encoding.node_loss import Fate
from podfit.solver.upgrades.rehearsal import UpgradeRehearsal
from podfit.solver.upgrades.upgraded_cluster import PlannedWave, surge_of


@dataclass(frozen=True)
class UpgradePlan:
    waves: tuple[PlannedWave, ...]
    proved_waves: int
    """So many of the last waves drain nodes whose pods are proved to fit their replacements."""
    trials: int
    """How many the other waves have passed, all unseen by the search."""
    layouts: int
    """In how many layouts of the pending pods."""
    evictions: tuple[int, ...]
    """How many each wave makes in one trial."""
    ends: Mapping[int, tuple[int, int]]
    """The node and the devices that each pod has in the end in that trial, if it moves or was left pending."""
    started_first: Ints
    """The pending pods that get a node before the first wave, once the nodes for them have joined."""

    @cached_property
    def surge(self) -> int:
        return surge_of(self.waves)


def plan_of(rehearsals: Sequence[UpgradeRehearsal], proved: Sequence[PlannedWave], layouts: int) -> UpgradePlan:
    """The waves that the rehearsals have passed, and then the `proved` ones. The first rehearsal is the example."""
    rehearsal = rehearsals[0]
    cluster = rehearsal.cluster
    running = cluster.running
    pods, bindings = rehearsal.trials.landed(0)
    ends = dict(zip(pods.tolist(), zip(bindings.node.tolist(), bindings.devices.tolist(), strict=True), strict=True))
    nodes = running.bindings.node.copy()
    nodes[pods] = bindings.node
    left = rehearsal.nodes_left()
    evicted = running.with_fate(np.flatnonzero(np.isin(nodes, cluster.old[left])), Fate.REPLACED, Fate.LOST)
    for pod in running.with_fate(evicted, Fate.REPLACED).tolist():
        ends[pod] = (int(cluster.new[cluster.position[nodes[pod]]]), 0)
    evictions = np.bincount(cluster.position[nodes[evicted]], minlength=len(cluster.old))
    return UpgradePlan(
        waves=(*rehearsal.waves, *proved),
        proved_waves=len(proved),
        trials=sum(each.trials.trials for each in rehearsals if each.waves),
        layouts=layouts,
        evictions=(*rehearsal.evictions, *(int(evictions[list(wave.drained)].sum()) for wave in proved)),
        ends=ends,
        started_first=reduce(np.intersect1d, (each.started_first for each in rehearsals)),
    )
