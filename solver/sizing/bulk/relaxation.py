"""Which groups of pods and which measures the LP has. It starts coarse, and is refined where that matters."""

from __future__ import annotations

import numpy as np

from podfit.encoding.arrays import Bools, Floats, Ints, group_rows
from podfit.solver.budget import Budget
from podfit.solver.sizing.bulk.group_lp import GroupLp, RelaxedFleet
from podfit.solver.sizing.bulk.sites import Sites
from podfit.solver.sizing.bulk.table import FleetTable

_MOST_CELLS = 12_000
_STEPS_PER_DOUBLING = (3, 2, 1.5, 1, 0.5, 0.25, 0)
"""Pods are grouped by their requests, with so many sizes to a doubling. The first that gives few enough cells is
taken."""
_MOST_SPARSE_ROWS = 20
_MOST_SPLITS = 25
"""So many groups are halved in one refinement."""


class FleetRelaxation:
    def __init__(self, table: FleetTable, sites: Sites) -> None:
        self._table = table
        self._sites = sites
        self._sparse_rows = _sparse_rows(table, sites)
        self._group = _first_groups(table, sites, self._sparse_rows)
        self._is_enforced: Bools = np.zeros(sites.room.shape, bool)
        """(sites, measures)."""
        self._is_enforced[:, : table.demand.shape[1]] = True

    def solve(self, budget: Budget) -> RelaxedFleet | None:
        """None if the time ran out."""
        return GroupLp(self._table, self._sites, self._group, self._is_enforced, self._sparse_rows).solve(budget)

    def refine(self, relaxed: RelaxedFleet, paid: Floats) -> bool:
        """Returns whether anything was changed. `paid` is (rows,): the least that each row's pods pay, together."""
        has_split = self._split_groups(relaxed, paid)
        return self._enforce_measures(relaxed) or has_split

    def _enforce_measures(self, relaxed: RelaxedFleet) -> bool:
        """On each site, the two that the solution exceeds most."""
        sites = self._sites
        load = (relaxed.share * self._table.pods[:, None]).T @ sites.demand
        room = sites.room * np.append(np.ones(sites.own), relaxed.nodes)[:, None]
        excess = (load - room) / np.maximum(load, 1) * ~self._is_enforced
        is_exceeded = (excess > 1e-3) & (excess >= np.sort(excess, axis=1)[:, -2:][:, :1])
        self._is_enforced |= is_exceeded
        return bool(is_exceeded.any())

    def _split_groups(self, relaxed: RelaxedFleet, paid: Floats) -> bool:
        """Halve the groups whose rows would pay least if each chose its own sites."""
        pods = self._table.pods
        group = self._group
        saving = (relaxed.share * relaxed.pod_prices(self._sites)).sum(axis=1) * pods - paid
        of_group = np.bincount(group, saving)
        worst = np.argsort(-of_group, kind="stable")[:_MOST_SPLITS]
        worst = worst[of_group[worst] > 1e-4 * relaxed.value]
        leaves = np.isin(group, worst) & (saving / pods > (of_group / np.bincount(group, pods))[group])
        self._group = np.unique(2 * group + leaves, return_inverse=True)[1]
        return bool(self._group.max() > group.max())


def _sparse_rows(table: FleetTable, sites: Sites) -> Ints:
    """The rows that need most new nodes because a rule, and not their size, keeps their pods apart."""
    asked = table.demand[:, None, :]
    by_size = np.where(asked > 0, table.room[table.own + sites.first_offering] // np.maximum(asked, 1), np.inf).min(
        axis=2
    )
    per_node = sites.limits[:, sites.own :]
    is_kept_apart = ((per_node > 0) & (per_node < np.minimum(by_size, table.pods[:, None]))).any(axis=1)
    nodes = (
        is_kept_apart
        * (table.pods - sites.limits[:, : sites.own].sum(axis=1) / 4)
        / np.maximum(per_node.max(axis=1), 1)
    )
    rows = np.argsort(-nodes, kind="stable")[:_MOST_SPARSE_ROWS]
    sparse: Ints = rows[nodes[rows] > 0]
    return sparse


def _first_groups(table: FleetTable, sites: Sites, sparse_rows: Ints) -> Ints:
    """(rows,): the finest grouping, by size and by the sites that pods may use, that keeps the LP small."""
    alone = np.zeros(len(table.pods), np.int64)
    alone[sparse_rows] = 1 + np.arange(len(sparse_rows))
    is_usable = sites.limits > 0
    pools = np.column_stack([is_usable[:, sites.pool_of == pool].any(axis=1) for pool in np.unique(sites.pool_of)])
    reach = group_rows(alone, pools, is_usable[:, sites.own :], table.demand > 0)[1]
    sizes = np.log2(np.maximum(table.demand, 1))
    for steps in _STEPS_PER_DOUBLING:
        first, group = group_rows(reach, np.floor(sizes * steps).astype(np.int64))
        if is_usable[first].sum() <= _MOST_CELLS:
            break
    return group
