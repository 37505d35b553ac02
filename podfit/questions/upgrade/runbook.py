"""The waves of an upgrade, by the names of their nodes and pods."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.node_loss import Fate
from podfit.runbooks.steps import Eviction, LaterEvictions, Runbook, Wave
from podfit.solver.upgrades.plan import UpgradePlan
from podfit.solver.upgrades.upgraded_cluster import PlannedWave, UpgradedCluster


def upgrade_runbook(cluster: UpgradedCluster, plan: UpgradePlan) -> Runbook:
    """A last wave drains nothing. In it the last old nodes go, and any replacements that are still owed join.

    Nor do the first ones, if they add nodes for pending pods or replace unready pods before any node can go.
    """
    nodes = cluster.snapshot.nodes
    pods = cluster.snapshot.pods
    newcomers = _Newcomers(cluster)
    in_order = _WorkloadsInOrder(cluster)
    joined: set[int] = set()
    gone: tuple[int, ...] = ()
    waves: list[Wave] = []

    def names(positions: Sequence[int]) -> tuple[str, ...]:
        return tuple(nodes[node].name for node in cluster.old[sorted(positions)].tolist())

    def evictions(evicted: Ints) -> tuple[Eviction, ...]:
        returns = cluster.must_return
        return tuple(Eviction(pods[pod].name, pods[pod].node, returns=bool(returns[pod])) for pod in evicted.tolist())

    if len(cluster.added):
        # The script counts each workload's pods on nodes, so those that found one by themselves are awaited too.
        owners = cluster.order.owner_of
        placed = cluster.placed_first[np.isin(owners[cluster.placed_first], owners[plan.started_first])]
        admitted = tuple(pods[pod].name for pod in np.union1d(placed, plan.started_first).tolist())
        waves.append(Wave(new_nodes=tuple(nodes[node] for node in cluster.added.tolist()), admitted=admitted))
    if len(cluster.must_recover):
        waves.append(Wave(evictions=evictions(cluster.must_recover)))
    for wave in (*plan.waves, PlannedWave((), ())):
        joining = sorted({*gone, *wave.surged} - joined)
        named = cluster.named_evictions(wave)
        later = newcomers.on(wave.drained)
        waves.append(
            Wave(
                gone=names(gone),
                new_nodes=tuple(nodes[node] for node in cluster.new[joining].tolist()),
                cordoned=names(wave.cordoned),
                drained=names(wave.drained),
                evictions=() if wave.by_workload else evictions(named),
                later_evictions=tuple(in_order.of(named, later) if wave.by_workload else newcomers.steps(later)),
            )
        )
        newcomers.note(wave, named)
        joined.update(joining)
        gone = wave.drained
    return Runbook(tuple(waves), evicts_protected_pods=True)


class _WorkloadsInOrder:
    """The steps of a wave that evicts by workload. Each pod that has a replacement is proved to get a node."""

    def __init__(self, cluster: UpgradedCluster) -> None:
        self._cluster = cluster
        owners, owner_of = cluster.order_by_need
        replaced = cluster.running.with_fate(np.arange(len(owner_of)), Fate.REPLACED)
        returning = set(owner_of[replaced].tolist())
        self._steps = [LaterEvictions(*owner, returns=number in returning) for number, owner in enumerate(owners)]
        self._place: Ints = np.zeros(len(owners), np.int64)
        """For each owner of the usual order, its place in this one."""
        self._place[cluster.order.owner_of] = owner_of

    def of(self, named: Ints, newcomers: Ints) -> Iterator[LaterEvictions]:
        """For the `named` pods, and the owners that `_Newcomers.on` gives."""
        owners = np.union1d(self._cluster.order_by_need.owner_of[named], self._place[newcomers])
        return (self._steps[owner] for owner in owners.tolist())


class _Newcomers:
    """The workloads that may have put pods on each old node since the snapshot, whatever the scheduler's ties."""

    def __init__(self, cluster: UpgradedCluster) -> None:
        self._cluster = cluster
        self._owners, self._owner_of = cluster.order
        self._may_be_on: Bools = np.zeros((len(cluster.old), len(self._owners)), bool)
        returning = set(self._owner_of[cluster.must_return].tolist())
        self._steps = [LaterEvictions(*owner, returns=number in returning) for number, owner in enumerate(self._owners)]
        self._is_open: Bools = np.ones(len(cluster.old), bool)
        self._add(np.concatenate([np.flatnonzero(cluster.was_pending), cluster.must_recover]))

    def on(self, drained: Sequence[int]) -> Ints:
        """Their places in the order of eviction."""
        return np.flatnonzero(self._may_be_on[list(drained)].any(axis=0))

    def steps(self, owners: Ints) -> Iterator[LaterEvictions]:
        return (self._steps[owner] for owner in owners.tolist())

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
