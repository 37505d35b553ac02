"""An LP that deals groups of like pods out to sites, and buys parts of nodes.

A group asks for the mean of its pods' requests, so the LP's own value is no bound. Its duals are what a bound is worked
out from, and its solution is what a packing aims at.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from podfit.encoding.arrays import NO_INTS, Bools, Floats, Ints
from podfit.solver.budget import Budget
from podfit.solver.sizing.bulk.sites import Sites
from podfit.solver.sizing.bulk.table import FleetTable

_DEAREST_NODE = 1000.0
"""Prices are scaled to this."""
_POD_LEFT_OUT = 4 * _DEAREST_NODE
"""What the LP pays for a pod that it leaves out: more than any node costs."""
_PEAK_COST = 1e-5
"""Of a type's price, for each node in its fullest zone. It only breaks ties."""


@dataclass(frozen=True)
class RelaxedFleet:
    value: float
    nodes: Floats
    """(kinds,): those that are bought."""
    share: Floats
    """(rows, sites): the part of each row's pods that goes to each site."""
    room_price: Floats
    """(sites, measures): of one unit."""
    seat_price: Floats
    """(rows, kinds): what a pod pays on top, where few of its row can share a node."""

    @property
    def is_left_out(self) -> Bools:
        """(rows,): those of which some part has no site."""
        is_left_out: Bools = self.share.sum(axis=1) < 1 - 1e-6
        return is_left_out

    def pod_prices(self, sites: Sites) -> Floats:
        """(rows, sites): what one pod pays."""
        prices: Floats = sites.demand @ self.room_price.T
        prices[:, sites.own :] += self.seat_price
        return prices


class _Constraints(NamedTuple):
    """Each says that a sum of cells, less `supply @ nodes`, is at most `most`. The sums are given term by term."""

    constraint: Ints
    cell: Ints
    weight: Floats
    supply: Floats
    """(constraints, kinds)."""
    most: Floats


class GroupLp:
    """A *cell* counts the pods of one group on one site. Each group has one more, for the pods that are left out.

    `group` is (rows,), and `is_enforced` (sites, measures). Each of the `sparse_rows` is a group of its own, and is
    held to its limit on each new node.
    """

    def __init__(self, table: FleetTable, sites: Sites, group: Ints, is_enforced: Bools, sparse_rows: Ints) -> None:
        self._sites = sites
        self._group = group
        self._pods = np.bincount(group, table.pods)
        """(groups,)."""
        self._demand = self._by_group(sites.demand * table.pods[:, None]) / self._pods[:, None]
        """(groups, measures)."""
        self._most = self._by_group(sites.most_pods)
        """(groups, sites)."""
        self._cell_group, self._cell_site = np.nonzero(self._most)
        self._unit = np.maximum(self._demand.max(axis=0), 1e-9)
        """(measures,): what counts as 1 in the LP."""
        own_room = sites.room * (np.arange(len(sites)) < sites.own)[:, None]
        self._room_site, self._room_measure = np.nonzero(is_enforced & (self._most.T @ self._demand > own_room))
        sparse_row, self._seat_kind = np.nonzero(sites.limits[sparse_rows, sites.own :])
        self._seat_row = sparse_rows[sparse_row]

    def _by_group(self, by_row: Floats | Ints) -> Floats:
        sums = np.zeros((len(self._pods), by_row.shape[1]))
        np.add.at(sums, self._group, by_row.astype(float))
        return sums

    def _room(self) -> _Constraints:
        """The pods on a site take no more of a measure than its nodes have."""
        sites = self._sites
        number = np.full(sites.room.shape, -1)
        number[self._room_site, self._room_measure] = np.arange(len(self._room_site))
        cell, measure = np.nonzero((number[self._cell_site] >= 0) & (self._demand[self._cell_group] > 0))
        taken = (self._demand / self._unit)[self._cell_group[cell], measure]
        room = (sites.room / self._unit)[self._room_site, self._room_measure]
        supply = self._for_kinds(room, self._room_site - sites.own)
        most = room * (self._room_site < sites.own)
        return _Constraints(number[self._cell_site[cell], measure], cell, taken, supply, most)

    def _seats(self) -> _Constraints:
        """A new node takes only so many pods of a sparse row."""
        sites = self._sites
        site = sites.own + self._seat_kind
        cell_keys = self._cell_group * len(sites) + self._cell_site
        cell = np.searchsorted(cell_keys, self._group[self._seat_row] * len(sites) + site)
        supply = self._for_kinds(sites.limits[self._seat_row, site], self._seat_kind)
        return _Constraints(np.arange(len(cell)), cell, np.ones(len(cell)), supply, np.zeros(len(cell)))

    def _stock(self) -> _Constraints:
        """No more nodes are bought than there are."""
        weights, most = self._sites.stock
        return _Constraints(NO_INTS, NO_INTS, np.zeros(0), -weights.astype(float), most.astype(float))

    def _all_pods(self) -> _Constraints:
        """Each pod is on a site, or is left out."""
        groups = len(self._pods)
        group = np.append(self._cell_group, np.arange(groups))
        supply = np.zeros((groups, len(self._sites.price)))
        return _Constraints(group, np.arange(len(group)), -np.ones(len(group)), supply, -self._pods.astype(float))

    def _peaks(self, first_cell: int) -> _Constraints:
        """A cell for each type is at least its nodes of any one kind. Its small cost evens a type out over zones."""
        kinds = len(self._sites.price)
        return _Constraints(
            np.arange(kinds), first_cell + self._sites.type_of, -np.ones(kinds), -np.eye(kinds), np.zeros(kinds)
        )

    def _for_kinds(self, amounts: Floats | Ints, kind: Ints) -> Floats:
        """(amounts, kinds): each amount in the column of its kind, if it has one."""
        return np.where(kind[:, None] == np.arange(len(self._sites.price)), amounts[:, None], 0.0)

    def solve(self, budget: Budget) -> RelaxedFleet | None:
        """None if the time ran out."""
        from scipy.optimize import linprog
        from scipy.sparse import coo_array, hstack, vstack

        sites = self._sites
        placed = len(self._cell_group)
        peak_cost = np.bincount(sites.type_of, sites.price) * _PEAK_COST
        cells = placed + len(self._pods) + len(peak_cost)
        parts = [self._room(), self._seats(), self._stock(), self._all_pods(), self._peaks(cells - len(peak_cost))]
        sums = [coo_array((each.weight, (each.constraint, each.cell)), (len(each.most), cells)) for each in parts]
        matrix = hstack([vstack(sums), coo_array(-np.vstack([each.supply for each in parts]))])
        price_unit = max(int(sites.price.max()), 1) / _DEAREST_NODE
        cost = np.concatenate(
            [
                np.zeros(placed),
                np.full(len(self._pods), _POD_LEFT_OUT),
                peak_cost / price_unit,
                sites.price / price_unit,
            ]
        )
        ranges = np.tile([0, np.inf], (len(cost), 1))
        ranges[:placed, 1] = self._most[self._cell_group, self._cell_site]
        result = linprog(  # type: ignore[call-overload]  # The stubs know no sparse matrix.
            cost,
            A_ub=matrix,
            b_ub=np.concatenate([each.most for each in parts]),
            bounds=ranges,
            method="highs-ds",
            options={"presolve": False, "time_limit": np.inf if budget.deterministic else budget.overtime().left},
        )
        budget.count(5e-3 + 1e-6 * matrix.nnz + result.nit * (1e-5 + 1e-9 * matrix.nnz))
        if not result.success:
            return None
        duals = np.maximum(-result.ineqlin.marginals, 0) * price_unit
        of_room, of_seats, _ = np.split(duals, np.cumsum([len(each.most) for each in parts[:2]]))
        room_price = np.zeros(sites.room.shape)
        room_price[self._room_site, self._room_measure] = of_room / self._unit[self._room_measure]
        seat_price = np.zeros((len(self._group), len(sites.price)))
        seat_price[self._seat_row, self._seat_kind] = of_seats
        share = np.zeros(self._most.shape)
        share[self._cell_group, self._cell_site] = result.x[:placed].clip(0) / self._pods[self._cell_group]
        return RelaxedFleet(result.fun * price_unit, result.x[cells:], share[self._group], room_price, seat_price)
