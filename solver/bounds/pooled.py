"""A quick bound: nodes that the same pods can use are treated as one large node, of which parts can come and go."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from podfit.encoding.arrays import Bools, Floats, Ints, group_rows, split_by
from podfit.solver.bounds.pooling import PooledNodes, pool_nodes
from podfit.solver.budget import Budget
from podfit.solver.goals import Goal
from podfit.solver.incumbent import Incumbent
from podfit.solver.models.coupled import add_couplings
from podfit.solver.models.cpsat import CpSatSearch
from podfit.solver.models.device_flow import add_device_flow
from podfit.solver.models.formulation import Formulation, ModelScope
from podfit.solver.models.layout_model import Objective
from podfit.solver.models.linear import Model, total
from podfit.solver.models.lp import Relaxation

_CUT_ROUNDS = 4
_MOST_UNITS = 48
_FEW_PODS_A_NODE = 8
_MOST_WHOLE_VARIABLES = 2_500
_MOST_CELLS_FOR_WHOLE_GANGS = 3_000
_WHOLE_GANG_SECONDS = 0.5


@dataclass(frozen=True)
class PooledSolution:
    """The relaxation's answer, as a guide for packing and for the choice of nodes."""

    site_of: Ints
    """(nodes,): the site that each is pooled into; -1 for a node that is absent."""
    pods: Floats
    """(signatures, sites)."""
    kept: Floats
    """(nodes,): how much of each is bought or kept. It is above 1 for a node that stands for unlisted ones too."""

    @property
    def whole(self) -> Ints:
        """(signatures,): the whole pods of each."""
        whole: Ints = np.floor(self.pods.sum(axis=1) + 1e-6).astype(np.int64)
        return whole

    def nodes_for(self, signature: int) -> Bools:
        """(nodes,): those of the sites that take some of the signature's pods."""
        used: Bools = np.append(self.pods[signature] > 1e-6, False)[self.site_of]
        return used


class PooledBound:
    """The problem and each of its losses is a *block* of the model. The blocks share only the choice of nodes.

    With `waste`, each node loses that part of an average pod's room, as it does in a real packing. That gives no
    bounds, but a better choice among types whose prices go by their size. Nor does `listed_only`, with which it buys
    only nodes that are encoded.
    """

    def __init__(self, best: Incumbent, budget: Budget, waste: float = 0.0, listed_only: bool = False) -> None:
        problem = best.problem
        self.best = best
        self.problem = problem
        self.unlisted = np.zeros_like(problem.fleet.unlisted) if listed_only else problem.fleet.unlisted
        self._gives_bounds = not waste and not listed_only
        self.blocks = [pool_nodes(block, budget, waste) for block in (problem, *problem.losses)]

    @property
    def placeable(self) -> Ints:
        """(signatures,): the most pods of each that the nodes could take, were there no others."""
        return self.blocks[0].placeable

    @cached_property
    def kinds(self) -> list[Ints]:
        """The nodes that may be bought or removed, in groups that the model cannot tell apart."""
        problem = self.problem
        fleet = self.problem.fleet
        nodes = np.flatnonzero(fleet.chosen & problem.now.present)
        if not len(nodes):
            return []
        residents = np.bincount(problem.movable.node, minlength=len(fleet.cost))
        columns = [each[nodes] for block in self.blocks for each in (block.site_of, block.room)]
        first, kind = group_rows(fleet.cost[nodes], fleet.offering_of[nodes], residents[nodes], *columns)
        return [nodes[rows] for rows in split_by(kind, len(first))]

    def relax(self, level: int, budget: Budget, whole: bool = False) -> PooledSolution | None:
        """Tighten a goal's bound. With `whole`, a small model is solved in whole nodes and pods, which is tighter."""
        best = self.best
        if not budget.left:
            return None
        pooled = _PooledModel(self)
        model = pooled.model
        floors = best.values[:level]
        for goal, value in zip(best.goals, floors, strict=False):
            terms, constant = pooled.objective(goal)
            model.at_least(terms, value - constant)
        terms, constant = pooled.objective(best.goals[level])
        if whole and len(model.upper) > _MOST_WHOLE_VARIABLES:
            return None
        budget.count(2e-5 * len(model.upper))
        values: Floats | None = None
        for _ in range(_CUT_ROUNDS):
            relaxation = Relaxation(model, terms)
            if not relaxation.solve(budget, dual=True):
                break
            values = relaxation.values
            if not self._gives_bounds:
                return pooled.solution(values)
            best.tighten(level, relaxation.bound(relaxation.duals) + constant, floors)
            if best.settled(level) or not pooled.add_rounding_cuts(values):
                break
        if values is None:
            return None
        # A part of a gang is no use, and whole ones may allow less.
        has_gangs = model.switches and len(pooled.formulations[0].cells) <= _MOST_CELLS_FOR_WHOLE_GANGS
        if (whole or has_gangs) and not best.settled(level):
            response = CpSatSearch(model, terms, best.seed()).run(
                budget if whole else budget.part(0.25, _WHOLE_GANG_SECONDS)
            )
            if response.values is not None:
                best.tighten(level, response.bound + constant, floors)
                values = response.values.astype(float)
        return pooled.solution(values)


class _PooledModel:
    """Variable k counts the nodes of kind k that are bought or kept. Each block has cells for its pods in its sites."""

    def __init__(self, bound: PooledBound) -> None:
        self.problem = bound.problem
        self.blocks = bound.blocks
        self.kinds = bound.kinds
        self._samples: Ints = np.array([nodes[0] for nodes in self.kinds], np.int64)
        self.model = Model()
        fleet = self.problem.fleet
        for nodes in self.kinds:
            self.model.variable(len(nodes) + int(bound.unlisted[nodes].sum()))
        for limit in fleet.limits:
            weights = limit.weights_of(self._samples).tolist()
            self.model.at_most([(kind, weight) for kind, weight in enumerate(weights) if weight], limit.most)
        self.formulations = [self._add_block(block) for block in self.blocks]

    def _add_block(self, block: PooledNodes) -> Formulation:
        problem = block.problem
        model = self.model
        scope = ModelScope(problem.start, np.zeros_like(problem.wanted), block.sites, block.limits)
        formulation = Formulation(problem, scope, model)
        for signature in np.flatnonzero(block.needed).tolist():
            model.at_least(formulation.placed([signature]), int(block.needed[signature]))
        for site, cells in enumerate(formulation.of_site):
            demand = problem.encoding.resources.demand[[cell.signature for cell in cells]]
            for column, amounts in enumerate(demand.T):
                self._add_room(formulation, block, site, amounts, block.room[:, column])
            self._add_pods_per_node(formulation, block, site)
        # A running pod that stays passes no filter, and a node that comes or goes changes the domains.
        if not problem.rearranges and not self.kinds:
            add_couplings(formulation, problem.couplings)
            add_device_flow(formulation, model, [(np.flatnonzero(problem.start.present), None)])
        return formulation

    def _kinds_in(self, block: PooledNodes, site: int) -> Ints:
        return np.flatnonzero(block.site_of[self._samples] == site)

    def _add_room(self, formulation: Formulation, block: PooledNodes, site: int, amounts: Ints, room: Ints) -> None:
        """The site's pods take at most what its nodes have. `amounts` is by cell of the site, and `room` by node."""
        cells = formulation.of_site[site]
        terms = [(cell.variable, amount) for cell, amount in zip(cells, amounts.tolist(), strict=True) if amount]
        if not terms:
            return
        kinds = self._kinds_in(block, site)
        supply = zip(kinds.tolist(), room[self._samples[kinds]].tolist(), strict=True)
        terms += [(kind, -amount) for kind, amount in supply if amount]
        nodes = block.sites[site]
        self.model.at_most(terms, sum(room[nodes[~self.problem.fleet.chosen[nodes]]].tolist()))

    def _add_pods_per_node(self, formulation: Formulation, block: PooledNodes, site: int) -> None:
        """Pods of which a node takes only a few, as under anti-affinity, need enough nodes however small they are."""
        kinds = self._kinds_in(block, site).tolist()
        if not kinds:
            return
        model = self.model
        nodes = model.variable(model.greatest(total(kinds)))
        model.at_most([(nodes, 1), *total(kinds, -1)], 0)
        for cell in formulation.of_site[site]:
            on_fixed_nodes, on_each_other = block.per_node[cell.signature][:, site].tolist()
            if on_each_other <= _FEW_PODS_A_NODE:
                model.at_most([(cell.variable, 1), (nodes, -on_each_other)], on_fixed_nodes)

    def objective(self, goal: Goal) -> Objective:
        problem = self.problem
        if goal.per_node is not None:
            return Objective(list(enumerate((-goal.per_node[self._samples]).tolist())))
        if goal.per_disruption is not None:
            # Each pod of a node that goes must move.
            weights = goal.per_disruption[problem.movable.signature]
            on_node = np.bincount(problem.movable.node, weights, len(problem.optional)).astype(np.int64)
            return Objective(
                list(enumerate(on_node[self._samples].tolist())), -int(on_node[problem.fleet.chosen].sum())
            )
        return Objective(self.formulations[0].terms(goal), 0 if problem.eviction else -goal.worth(problem.running))

    def add_rounding_cuts(self, values: Floats) -> bool:
        """Count in units of a common request, rounding down on every node, wherever that rules out the given solution.

        In units of 250m a node of 3,920m has 15, so pods of 250m and more fill 3,750m of it at most. Pooled totals miss
        that. Returns whether anything was added.
        """
        before = len(self.model.rows)
        kept = self._kept(values)
        for block, formulation in zip(self.blocks, self.formulations, strict=True):
            for site, (nodes, cells) in enumerate(zip(block.sites, formulation.of_site, strict=True)):
                demand = self.problem.encoding.resources.demand[[cell.signature for cell in cells]]
                pods = values[[cell.variable for cell in cells]]
                for amounts, room in zip(demand.T, block.room.T, strict=True):
                    if unit := _most_violated_unit(amounts, pods, room[nodes], kept[nodes]):
                        self._add_room(formulation, block, site, amounts // unit, room // unit)
        return len(self.model.rows) > before

    def _kept(self, values: Floats) -> Floats:
        kept: Floats = (~self.problem.fleet.chosen).astype(float)
        for nodes, count in zip(self.kinds, values.tolist(), strict=False):
            kept[nodes] = np.clip(count - np.arange(len(nodes)), 0, 1)
            kept[nodes[-1]] += max(count - len(nodes), 0)
        return kept

    def solution(self, values: Floats) -> PooledSolution:
        block = self.blocks[0]
        pods = np.zeros((len(self.problem.wanted), len(block.sites)))
        for cell in self.formulations[0].cells:
            pods[cell.signature, cell.site] = values[cell.variable]
        return PooledSolution(block.site_of, pods, self._kept(values))


def _most_violated_unit(amounts: Ints, pods: Floats, room: Ints, kept: Floats) -> int:
    """Among the commonest requests, the unit in which the pods most exceed the nodes' room; 0 if they do in none."""
    units, unit_of = np.unique(amounts, return_inverse=True)
    units = units[np.argsort(-np.bincount(unit_of, pods * (amounts > 0)))[:_MOST_UNITS]]
    units = units[units > 0]
    if not len(units):
        return 0
    supply = (room // units[:, None]) @ kept
    excess = ((amounts // units[:, None]) @ pods - supply) / np.maximum(supply, 1)
    return int(units[excess.argmax()]) if excess.max() > 1e-5 else 0
