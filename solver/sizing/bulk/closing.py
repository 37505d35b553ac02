"""Make a draft cheaper: do without a new node or a few, or take cheaper ones in their place.

Any cheaper node is a gain, but one that is poor value uses up room that could have saved more. So the search first
keeps to the types that the relaxation buys, and only then tries all, in short runs that each start from there.
"""

from __future__ import annotations

import numpy as np

from podfit.encoding.arrays import Bools, Floats, Ints
from podfit.solver.budget import Budget
from podfit.solver.sampling import draw
from podfit.solver.sizing.bulk.draft import FleetDraft
from podfit.solver.sizing.bulk.reseating import ChainReseater

_MOST_FAILED_RUNS = 12
_FAILURES_A_RUN = 12
_FIRST_SETBACKS = 8
_SETBACKS_PER_FAILURE = 4
_MOST_SETBACKS = 28
"""The setbacks that `ChainReseater` is allowed grow with each failure of a type, up to this."""
_MOST_NODES = 4
"""The most that are closed in one step."""
_SHARE_OF_SEVERAL_NODES = 0.4
_LEAST_EXCESS = 0.1
"""So that a type which is not in excess is tried too."""


class NodeCloser:
    """`size` is (rows,): how much a pod takes of what is scarce. `relaxed` is (types,): what the relaxation buys."""

    def __init__(self, draft: FleetDraft, size: Floats, relaxed: Floats, rng: np.random.Generator) -> None:
        self._start = draft
        self._table = draft.table
        self._type_of = draft.table.offerings.type_of
        self._size = size
        self._relaxed = relaxed
        self._rng = rng
        self._reseater = ChainReseater(draft, size, rng)

    def run(self, enough: float, budget: Budget) -> FleetDraft:
        """The cheapest draft, once one costs no more than `enough` or many runs in a row have found none."""
        start = self._start
        best = start
        failed_runs = 0
        while budget.left and best.cost > enough and failed_runs < _MOST_FAILED_RUNS:
            start = self._descend(start, enough, budget.part(0.85), any_type=False)
            found = self._descend(start, enough, budget, any_type=True)
            failed_runs = 0 if found.cost < best.cost else failed_runs + 1
            best = found if found.cost <= best.cost else best
        return best

    def _descend(self, draft: FleetDraft, enough: float, budget: Budget, *, any_type: bool) -> FleetDraft:
        """A draft of the same cost is taken too, since its free room is less scattered."""
        failures = np.zeros(len(self._relaxed), np.int64)
        in_a_row = 0
        while budget.left and draft.cost > enough and in_a_row < _FAILURES_A_RUN:
            budget.count_arrays(300, len(draft.row_of) // 10)
            nodes = self._draw_nodes(draft, failures)
            types = self._type_of[draft.host_of[nodes] - self._table.own]
            may_buy = (self._excess(draft) < 0) | any_type
            may_buy[types] = True
            setbacks = min(_FIRST_SETBACKS + _SETBACKS_PER_FAILURE * int(failures[types[0]]), _MOST_SETBACKS)
            trial = self._without(draft, nodes, may_buy[self._type_of], setbacks, budget) or draft
            has_failed = trial.cost == draft.cost
            failures[types[0]] = (failures[types[0]] + 1) * has_failed
            in_a_row = (in_a_row + 1) * has_failed
            draft = trial
        return draft

    def _excess(self, draft: FleetDraft) -> Floats:
        """(types,): how many more nodes the draft has than the relaxation."""
        return np.bincount(self._type_of, draft.counts, len(self._relaxed)) - self._relaxed

    def _draw_nodes(self, draft: FleetDraft, failures: Ints) -> Ints:
        """Rather one that is empty for its type, of a type that is in excess and has few `failures` (types,) in a row.

        Once that type has failed, it may be a few nodes, on which the same pods could run.
        """
        table = self._table
        bought = draft.bought
        offering = draft.host_of[bought] - table.own
        node_type = self._type_of[offering]
        load = np.bincount(draft.node_of + 1, self._size[draft.row_of], len(draft.host_of) + 1)[1:][bought]
        fullest = np.full(len(failures), 1e-12)
        np.maximum.at(fullest, node_type, load)
        appeal = (1.02 - load / fullest[node_type]) ** 2
        appeal *= (self._excess(draft).clip(0) + _LEAST_EXCESS)[node_type] / np.bincount(node_type, appeal)[node_type]
        first = draw(self._rng, appeal * table.offerings.price[offering] / (1 + failures[node_type]) ** 2)
        if not failures[node_type[first]] or self._rng.random() > _SHARE_OF_SEVERAL_NODES:
            return bought[first]
        rows = draft.row_of[draft.node_of == bought[first]]
        appeal *= (table.limits[rows, table.own :].max(axis=0) > 0)[offering]
        appeal[first] = 0
        return bought[np.append(first, draw(self._rng, appeal, int(self._rng.integers(1, _MOST_NODES))))]

    def _without(
        self, draft: FleetDraft, nodes: Ints, may_buy: Bools, setbacks: int, budget: Budget
    ) -> FleetDraft | None:
        """A draft that lacks the nodes and costs no more, if one is found. `may_buy` is (offerings,)."""
        trial = draft.copy()
        left = self._reseater.reseat(trial, trial.close(nodes), setbacks, budget)
        if len(left) and _buy_for(trial, left, may_buy, draft.cost - trial.cost):
            left = self._reseater.reseat(trial, left, setbacks, budget)
        if len(left):
            return None
        trial.close_empty_nodes()
        return trial


def _buy_for(draft: FleetDraft, pods: Ints, may_buy: Bools, most_cost: int) -> bool:
    """Buy the cheapest one or two nodes that have room for the pods. Returns whether that keeps to all limits."""
    table = draft.table
    rows, pods_of_row = np.unique(draft.row_of[pods], return_counts=True)
    takes = np.array([draft.allowed(row)[draft.spares] for row in rows.tolist()])
    usable = np.flatnonzero(may_buy & takes.any(axis=0) & draft.in_stock() & (table.offerings.price <= most_cost))
    usable = usable[np.argsort(draft.counts[usable], kind="stable")]
    # Each table has a row and a column for every usable offering, after a first one for no node.
    price = np.append(0, table.offerings.price[usable])
    cost = price[:, None] + price
    will_do = cost <= most_cost
    for amount, room in zip(pods_of_row @ table.demand[rows], table.room[table.own + usable].T, strict=True):
        will_do &= np.append(0, room)[:, None] + np.append(0, room) >= amount
    for refuses in ~takes[:, usable]:
        will_do &= ~(np.append(True, refuses)[:, None] & np.append(True, refuses))
    if not will_do.any():
        return False
    pair = np.argwhere(will_do)[cost[will_do].argmin()]
    draft.buy(usable[pair[pair > 0] - 1])
    return table.offerings.allows(draft.counts)
