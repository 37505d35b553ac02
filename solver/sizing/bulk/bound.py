"""A bound on a fleet's cost, from any prices for the room on nodes.

Give each unit of room on each site a price, and let every pod pay for what it takes. The pods on a node pay no more
than all its room is worth. So the new nodes are worth at least the least that the pods can pay, less what the cluster's
own nodes are worth. That is a linear inequality on the nodes bought, true for any prices that are not negative, and
also for any part of the pods. The bound is the cheapest whole number of nodes that meets all such inequalities.
"""

from __future__ import annotations

import math

import numpy as np

from podfit.encoding.arrays import Bools, Floats, Ints, group_rows
from podfit.solver.budget import Budget
from podfit.solver.models.cpsat import CpSatSearch
from podfit.solver.models.linear import Model
from podfit.solver.sizing.bulk.group_lp import RelaxedFleet
from podfit.solver.sizing.bulk.sites import Sites
from podfit.solver.sizing.bulk.table import FleetTable

_MOST_PARTS = 30
"""Beside all the pods, so many subsets get an inequality for each set of prices."""
_MOST_ROW_COUNTS = 100
"""So many rows, those that need most new nodes, get an inequality on their number of pods."""
_ROUNDING_ALLOWANCE = 1e-9
"""Each inequality is loosened by this part, so that floating point cannot make it false."""
_WHOLE_STEPS = 10**7
"""What the most valuable node counts as, in an inequality of whole numbers."""


class PriceBound:
    """No fleet that holds all the pods of the table costs less than `cost`."""

    def __init__(self, table: FleetTable, sites: Sites) -> None:
        self._table = table
        self._sites = sites
        self.cost = 0
        self.is_impossible = False
        """It is proved that no fleet holds them all."""
        self._model = Model()
        for _ in sites.price:
            self._model.variable(int(table.pods.sum()))
        for weights, most in zip(*sites.stock, strict=True):
            self._model.at_most(list(enumerate(weights.tolist())), int(most))
        per_node = sites.limits[:, sites.own :]
        beyond_own = table.pods - sites.limits[:, : sites.own].sum(axis=1)
        for row in np.argsort(-beyond_own / np.maximum(per_node.max(axis=1), 1), kind="stable")[:_MOST_ROW_COUNTS]:
            self._model.at_least(list(enumerate(per_node[row].tolist())), int(beyond_own[row]))
        self._parts = _parts(per_node > 0, table.pods)

    def add_prices(self, relaxed: RelaxedFleet) -> Floats:
        """Add the inequalities of those prices. Returns (rows,) the least that each row's pods pay, together."""
        sites = self._sites
        paid = least_paid(sites, self._table.pods, relaxed.pod_prices(sites))
        room_worth = (relaxed.room_price * sites.room).sum(axis=1)
        for rows in self._parts:
            worth = room_worth * sites.limits[rows].any(axis=0)
            worth[sites.own :] += (relaxed.seat_price[rows] * sites.limits[rows, sites.own :]).sum(axis=0)
            own_worth = worth[: sites.own].sum() * (1 + _ROUNDING_ALLOWANCE)
            self._require(worth[sites.own :], float(paid[rows].sum() * (1 - _ROUNDING_ALLOWANCE) - own_worth))
        return paid

    def _require(self, worth: Floats, least: float) -> None:
        """The new nodes, each of its kind's `worth` (kinds,), are worth `least` or more."""
        if least <= 0:
            return
        if not worth.any():
            self.is_impossible = True
            return
        is_worth = worth > 0
        self.cost = max(self.cost, math.ceil(least * (self._sites.price[is_worth] / worth[is_worth]).min()))
        step = worth.max() / _WHOLE_STEPS
        self._model.at_least(list(enumerate(np.ceil(worth / step).astype(np.int64).tolist())), math.ceil(least / step))

    def round_to_whole_nodes(self, budget: Budget) -> None:
        """Raise `cost` to that of the cheapest nodes which meet the inequalities, within the limits on buying."""
        response = CpSatSearch(self._model, list(enumerate((-self._sites.price).tolist()))).run(budget)
        self.is_impossible |= response.bound == -math.inf
        if math.isfinite(response.bound):
            self.cost = max(self.cost, -int(response.bound))


def least_paid(sites: Sites, pods: Ints, prices: Floats) -> Floats:
    """(rows,): what each row's pods pay if they take the cheapest sites first, each up to its limit."""
    order = np.argsort(prices, axis=1)
    reached = np.minimum(np.take_along_axis(sites.most_pods, order, axis=1).cumsum(axis=1), pods[:, None])
    paid: Floats = (np.diff(reached, axis=1, prepend=0) * np.take_along_axis(prices, order, axis=1)).sum(axis=1)
    return paid


def _parts(fits: Bools, pods: Ints) -> list[Bools]:
    """Sets of rows (rows,): all, and those that are confined to the kinds that some row `fits` (rows, kinds)."""
    first, choice = group_rows(fits)
    commonest = first[np.argsort(-np.bincount(choice, pods), kind="stable")[:_MOST_PARTS]]
    return [np.ones(len(fits), bool), *((fits & ~fits[row]).sum(axis=1) == 0 for row in commonest.tolist())]
