"""The waves of an upgrade, by the names of their nodes and pods."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from podfit.encoding.arrays import Bools, Ints
from podfit.runbooks.steps import Eviction, LaterEvictions, Runbook, Wave
from podfit.solver.upgrades.upgraded_cluster import PlannedWave, UpgradedCluster


def upgrade_runbook(cluster: UpgradedCluster, planned: Sequence[PlannedWave]) -> Runbook:
    """A last wave drains nothing. In it the last old nodes go, and any replacements that are still owed join."""
    nodes = cluster.snapshot.nodes
    pods = cluster.snapshot.pods
    newcomers = _Newcomers(cluster)
    joined: set[int] = set()
    gone: tuple[int, ...] = ()
    waves: list[Wave] = []

    def names(positions: Sequence[int]) -> tuple[str, ...]:
        return tuple(nodes[node].name for node in cluster.old[sorted(positions)].tolist())

    for wave in (*planned, PlannedWave((), ())):
        joining = sorted({*gone, *wave.surged} - joined)
        named = cluster.named_evictions(wave, is_first=not waves)
        evictions = (
            Eviction(pods[pod].name, pods[pod].node, returns=bool(cluster.must_return[pod])) for pod in named.tolist()
        )
        waves.append(
            Wave(
                gone=names(gone),
                new_nodes=tuple(nodes[node] for node in cluster.new[joining].tolist()),
                cordoned=names(wave.cordoned),
                drained=names(wave.drained),
                evictions=tuple(evictions),
                later_evictions=tuple(newcomers.on(wave.drained)),
            )
        )
        newcomers.note(wave, named)
        joined.update(joining)
        gone = wave.drained
    return Runbook("upgrade", tuple(waves))


class _Newcomers:
    """The workloads that may have put pods on each old node since the snapshot, whatever the scheduler's ties."""

    def __init__(self, cluster: UpgradedCluster) -> None:
        self._cluster = cluster
        self._owners, self._owner_of = cluster.owners
        self._may_be_on: Bools = np.zeros((len(cluster.old), len(self._owners)), bool)
        self._returns: Bools = np.zeros(len(self._owners), bool)
        self._returns[self._owner_of[cluster.must_return]] = True
        self._is_open: Bools = np.ones(len(cluster.old), bool)
        self._add(np.concatenate([cluster.placed_first, cluster.competing]))

    def on(self, drained: Sequence[int]) -> Iterator[LaterEvictions]:
        """In the order of eviction."""
        for owner in np.flatnonzero(self._may_be_on[list(drained)].any(axis=0)).tolist():
            yield LaterEvictions(*self._owners[owner], returns=bool(self._returns[owner]))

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
