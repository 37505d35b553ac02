"""The waves of an upgrade, by the names of their nodes and pods."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from podfit.encoding.arrays import Bools, Ints
from podfit.runbooks.steps import Eviction, LaterEvictions, Runbook, Wave
from podfit.solver.upgrades.upgraded_cluster import PlannedWave, UpgradedCluster


def upgrade_runbook(cluster: UpgradedCluster, planned: Sequence[PlannedWave]) -> Runbook:
    """A last wave drains nothing. In it the last old nodes go, and any replacements that are still owed join.

    A first one drains nothing either if there are unready pods that must be replaced before any node can go.
    """
    nodes = cluster.snapshot.nodes
    pods = cluster.snapshot.pods
    newcomers = _Newcomers(cluster)
    joined: set[int] = set()
    gone: tuple[int, ...] = ()
    waves: list[Wave] = []

    def names(positions: Sequence[int]) -> tuple[str, ...]:
        return tuple(nodes[node].name for node in cluster.old[sorted(positions)].tolist())

    def evictions(evicted: Ints) -> tuple[Eviction, ...]:
        returns = cluster.must_return
        return tuple(Eviction(pods[pod].name, pods[pod].node, returns=bool(returns[pod])) for pod in evicted.tolist())

    if len(cluster.must_recover):
        waves.append(Wave(evictions=evictions(cluster.must_recover)))
    for wave in (*planned, PlannedWave((), ())):
        joining = sorted({*gone, *wave.surged} - joined)
        named = cluster.named_evictions(wave)
        waves.append(
            Wave(
                gone=names(gone),
                new_nodes=tuple(nodes[node] for node in cluster.new[joining].tolist()),
                cordoned=names(wave.cordoned),
                drained=names(wave.drained),
                evictions=evictions(named),
                later_evictions=tuple(newcomers.on(wave.drained)),
            )
        )
        newcomers.note(wave, named)
        joined.update(joining)
        gone = wave.drained
    return Runbook("upgrade", tuple(waves), evicts_protected_pods=True)


class _Newcomers:
    """The workloads that may have put pods on each old node since the snapshot, whatever the scheduler's ties."""

    def __init__(self, cluster: UpgradedCluster) -> None:
        self._cluster = cluster
        self._owners, self._owner_of = cluster.owners
        self._may_be_on: Bools = np.zeros((len(cluster.old), len(self._owners)), bool)
        returning = set(self._owner_of[cluster.must_return].tolist())
        self._steps = [LaterEvictions(*owner, returns=number in returning) for number, owner in enumerate(self._owners)]
        self._is_open: Bools = np.ones(len(cluster.old), bool)
        self._add(np.concatenate([np.flatnonzero(cluster.was_pending), cluster.must_recover]))

    def on(self, drained: Sequence[int]) -> Iterator[LaterEvictions]:
        """In the order of eviction."""
        for owner in np.flatnonzero(self._may_be_on[list(drained)].any(axis=0)).tolist():
            yield self._steps[owner]

    def note(self, wave: PlannedWave, evicted: Ints) -> None:
        self._is_open[[*wave.drained, *wave.cordoned]] = False
        if self._is_open.any():
            self._add(evicted)

    def _add(self, pods: Ints) -> None:
        cluster = self._cluster
        pairs = zip(self._owner_of[pods].tolist(), cluster.running.replacement[pods].tolist(), strict=True)
        for (owner, signature), pod in dict(zip(pairs, pods.tolist(), strict=True)).items():
            # Where a pending pod's volume will be made is not known, so its rules in this layout say too little.
            is_free = cluster.was_pending[pod] and bool(cluster.snapshot.pods[pod].template.claims)
            allowed = is_free | cluster.encoding.rules(signature).allowed[cluster.old]
            self._may_be_on[:, owner] |= allowed & self._is_open
