"""A quick bound: nodes that the same pods can use are treated as one large node."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from podfit.encoding.arrays import Bools, Floats, Ints, group_rows, split_by
from podfit.solver.budget import Budget
from podfit.solver.couplings import Couplings, counters_of
from podfit.solver.incumbent import Incumbent
from podfit.solver.models.capacity import add_capacity
from podfit.solver.models.coupled import add_couplings
from podfit.solver.models.cpsat import CpSatSearch
from podfit.solver.models.device_flow import add_device_flow
from podfit.solver.models.formulation import Formulation, Scope
from podfit.solver.models.lp import Relaxation

_MOST_CELLS = 25_000
_MOST_COUPLED_CELLS = 3_000
_CUT_ROUNDS, _MOST_UNITS = 4, 48
_WHOLE_GANG_SECONDS = 0.5


def regions(couplings: Couplings, nodes: Ints) -> Ints:
    """(nodes,): a number that nodes share when no zone, rack or other wide domain of a constraint divides them."""
    topologies = dict.fromkeys(one.topology for each in couplings.holders for one in counters_of(each))
    region = np.zeros(len(nodes), np.int64)
    for topology in topologies:
        if not topology.per_node:
            region = group_rows(region, topology.domain[nodes], topology.counted[nodes])[1]
    return region


@dataclass(frozen=True)
class Shares:
    """The relaxation's answer, as a guide for packing."""

    pool_of: Ints
    """(nodes,); -1 for a node that is absent."""
    pods: Floats
    """(signatures, pools)."""

    @property
    def whole(self) -> Ints:
        """(signatures,)."""
        whole: Ints = np.floor(self.pods.sum(axis=1) + 1e-6).astype(np.int64)
        return whole

    def nodes_for(self, signature: int) -> Bools:
        used: Bools = np.append(self.pods[signature] > 1e-6, False)[self.pool_of]
        return used


class Pools:
    """Any division of the nodes gives a true bound. The finest one that keeps the model small is used."""

    def __init__(self, best: Incumbent, budget: Budget) -> None:
        self.best, problem = best, best.problem
        signatures, nodes = np.flatnonzero(problem.wanted).tolist(), np.flatnonzero(problem.start.present)
        masks = {id(mask): mask for mask in (problem.encoding.rules(each).allowed for each in signatures)}
        offered = problem.start.free[:, problem.encoding.resources.demand[signatures].any(axis=0)] > 0
        pool = np.zeros(len(nodes), np.int64)
        for column in [*offered.T[3:], *masks.values()]:
            finer = np.unique(2 * pool + column[nodes], return_inverse=True)[1]
            if (finer.max() + 1) * len(signatures) > _MOST_CELLS:
                break
            pool = finer
        finer = group_rows(pool, regions(best.couplings, nodes))[1]
        if (finer.max() + 1) * len(signatures) <= _MOST_COUPLED_CELLS:
            pool = finer
        self.sites = [nodes[rows] for rows in split_by(pool, int(pool.max()) + 1)]
        self.pool_of = np.full(len(problem.start.free), -1)
        self.pool_of[nodes] = pool
        order, starts = np.concatenate(self.sites), np.cumsum([0, *map(len, self.sites)])[:-1]
        sizes = np.diff(starts, append=len(order))
        self.limits = {}
        for signature in signatures:
            budget.count_arrays(20, len(nodes))
            self.limits[signature] = (
                np.add.reduceat(best.limits(signature)[order], starts)
                if budget.left
                else sizes * problem.wanted[signature]
            )
        self.placeable = np.zeros_like(problem.wanted)
        """(signatures,): the most pods of each, were there no others."""
        self.placeable[signatures] = np.minimum(
            [each.sum() for each in self.limits.values()], problem.wanted[signatures]
        )

    def relax(self, level: int, budget: Budget) -> Shares | None:
        """Tighten the bound of a goal that counts pods."""
        best, problem = self.best, self.best.problem
        if not budget.left:
            return None
        formulation = Formulation(problem, Scope(problem.start, np.zeros_like(problem.wanted), self.sites, self.limits))
        for earlier, value in zip(best.goals[:level], best.values, strict=False):
            formulation.model.at_least(formulation.terms(earlier), value)
        add_couplings(formulation, best.couplings)
        add_capacity(formulation)
        add_device_flow(formulation, formulation.model, [(problem.start.present.nonzero()[0], None)])
        budget.count(2e-5 * len(formulation.cells))
        objective = formulation.terms(best.goals[level])
        values: Floats | Ints | None = None
        for _ in range(_CUT_ROUNDS):
            relaxation = Relaxation(formulation.model, objective)
            if not relaxation.solve(budget, dual=True):
                break
            best.tighten(level, relaxation.bound(relaxation.duals))
            values = relaxation.values
            if best.settled(level) or not _add_rounding_cuts(formulation, relaxation.values):
                break
        if values is None:
            return None
        if formulation.model.switches and len(formulation.cells) <= _MOST_COUPLED_CELLS and not best.settled(level):
            # A part of a gang is no use, and whole ones may allow less.
            answer = CpSatSearch(formulation.model, objective, best.seed()).run(budget.part(0.25, _WHOLE_GANG_SECONDS))
            best.tighten(level, max(answer.bound, best.values[level]))
            values = values if answer.values is None else answer.values
        pods = np.zeros((len(problem.wanted), len(self.sites)))
        for cell in formulation.cells:
            pods[cell.signature, cell.site] = values[cell.variable]
        return Shares(self.pool_of, pods)


def _add_rounding_cuts(formulation: Formulation, values: Floats) -> bool:
    """Count in units of a common request, rounding down on every node, wherever that rules out the given solution.

    In units of 250m a node of 3,920m has 15, so pods of 250m and more fill 3,750m of it at most. Pooled totals miss
    that. Returns whether anything was added.
    """
    before, free = len(formulation.model.rows), formulation.scope.state.free
    for nodes, cells in zip(formulation.scope.sites, formulation.of_site, strict=True):
        variables = [cell.variable for cell in cells]
        demand, pods = formulation.encoding.resources.demand[[cell.signature for cell in cells]], values[variables]
        for amounts, room in zip(demand.T, np.maximum(free[nodes], 0).T, strict=True):
            units, unit_of = np.unique(amounts, return_inverse=True)
            units = units[np.argsort(-np.bincount(unit_of, pods * (amounts > 0)))[:_MOST_UNITS]]
            if not len(units := units[units > 0]):
                continue
            have = (room // units[:, None]).sum(axis=1, dtype=float)
            excess = ((amounts // units[:, None]) @ pods - have) / np.maximum(have, 1)
            if excess.max() > 1e-5:
                unit = units[excess.argmax()]
                terms = list(zip(variables, (amounts // unit).tolist(), strict=True))
                formulation.model.at_most(terms, sum((room // unit).tolist()))
    return len(formulation.model.rows) > before
