"""The search in bulk: an LP, a bound from its prices, a draft from its solution, and then fewer nodes."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from podfit.encoding.arrays import Ints
from podfit.encoding.bindings import Bindings
from podfit.solver.budget import Budget
from podfit.solver.parallel import free_cores, side_by_side
from podfit.solver.sizing.bulk.bound import PriceBound
from podfit.solver.sizing.bulk.closing import NodeCloser
from podfit.solver.sizing.bulk.draft import FleetDraft
from podfit.solver.sizing.bulk.group_lp import RelaxedFleet
from podfit.solver.sizing.bulk.packing import DraftPacker
from podfit.solver.sizing.bulk.relaxation import FleetRelaxation
from podfit.solver.sizing.bulk.reseating import ChainReseater
from podfit.solver.sizing.bulk.sites import Sites
from podfit.solver.sizing.bulk.table import FleetTable

_MOST_SMALL_GAINS = 4
_SMALL_GAIN = 1.002
"""The LP is refined until `_MOST_SMALL_GAINS` rounds have raised the bound by less than this factor."""
_WHOLE_NODE_SECONDS = 0.8
"""For rounding the bound to whole nodes. Most of it is for loading CP-SAT."""
_PACKING_OVERTIME = 0.5
"""Seconds by which the first draft may be late."""
_WORTH_ROUNDING = 0.01
"""The bound is rounded to whole nodes only if that may raise it by this part."""
_MOST_SETBACKS = 200
_CLOSE_ENOUGH = 1.001
"""The search ends at this many times the bound."""
_LEAST_SECONDS_TO_FORK = 0.3


class BulkFleet(NamedTuple):
    pods: Bindings
    """In no valid order, and some may break a rule that a draft ignores."""
    offering_of: Ints
    """(nodes,): -1 for the cluster's own."""
    cost: int
    bound: int
    """No fleet that holds all the table's pods costs less."""
    is_impossible: bool
    """It is proved that no fleet holds them all."""


def search_in_bulk(table: FleetTable, budget: Budget, first_plan: Budget, seed: int) -> BulkFleet | None:
    """The cheapest fleet found, with its bound.

    None if no LP was solved in time. The first draft may go on until the end of `first_plan`.
    """
    sites = Sites(table)
    bound = PriceBound(table, sites)
    relaxed = _relax(FleetRelaxation(table, sites), bound, budget.part(0.2), first_plan)
    if relaxed is None:
        return None
    draft = FleetDraft(table)
    packer = DraftPacker(draft, sites, relaxed)
    packer.pack(first_plan.overtime(_PACKING_OVERTIME))
    if len(draft.waiting) and not relaxed.is_left_out.any():
        reseater = ChainReseater(draft, packer.size, np.random.default_rng(seed))
        reseater.reseat(draft, draft.waiting, _MOST_SETBACKS, budget.part(0.3))
    # The most that whole nodes are likely to add to the bound. It takes longer to load CP-SAT than to solve that model.
    rounding = sites.price @ np.ceil(relaxed.nodes - 1e-6) - bound.cost
    if relaxed.is_left_out.any():
        bound.round_to_whole_nodes(first_plan.overtime().part(most=_WHOLE_NODE_SECONDS))
    elif budget.left and draft.cost > bound.cost and rounding > _WORTH_ROUNDING * bound.cost:
        bound.round_to_whole_nodes(budget.part(most=_WHOLE_NODE_SECONDS))
    enough = _CLOSE_ENOUGH * bound.cost
    if len(draft.waiting):
        # The bound is for all the pods, and the caller has better uses for most of the time.
        enough = 0
        budget = budget.part(0.3)
    of_types = np.bincount(sites.type_of, relaxed.nodes, len(table.offerings.most)).astype(float)

    def cheapened(core: int, budget: Budget) -> BulkFleet:
        best = NodeCloser(draft, packer.size, of_types, np.random.default_rng([seed, core])).run(enough, budget)
        return BulkFleet(*best.as_bindings(), best.cost, bound.cost, bound.is_impossible)

    cores = free_cores(budget) if draft.cost > enough and budget.left > _LEAST_SECONDS_TO_FORK else 1
    found = side_by_side(budget, [partial(cheapened, core) for core in range(cores)], lambda each: each.cost <= enough)
    return min(filter(None, found), key=lambda fleet: fleet.cost)


def _relax(relaxation: FleetRelaxation, bound: PriceBound, budget: Budget, first: Budget) -> RelaxedFleet | None:
    """Solve the LP within `first`, and refine it for as long as that gains and `budget` lasts."""
    relaxed = relaxation.solve(first)
    if relaxed is None:
        return None
    paid = bound.add_prices(relaxed)
    small_gains = 0
    while small_gains < _MOST_SMALL_GAINS and budget.left and relaxation.refine(relaxed, paid):
        if (finer := relaxation.solve(budget)) is None:
            break
        before = bound.cost
        relaxed = finer
        paid = bound.add_prices(relaxed)
        small_gains += bound.cost <= _SMALL_GAIN * before
    return relaxed
