"""The master problem: how many nodes of each class hold each pattern, and which pods fill the patterns' slots."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from podfit.encoding.arrays import Floats, Ints, ranks_within
from podfit.encoding.bindings import Bindings
from podfit.solver.budget import Budget
from podfit.solver.goals import Goal
from podfit.solver.incumbent import Incumbent
from podfit.solver.models.coupled import add_couplings
from podfit.solver.models.cpsat import CpSatSearch
from podfit.solver.models.device_flow import add_device_flow
from podfit.solver.models.formulation import Formulation, ModelScope
from podfit.solver.models.linear import Model, Row, Terms, total
from podfit.solver.models.lp import Relaxation
from podfit.solver.patterns.node_classes import NodeClasses
from podfit.solver.patterns.pricing import Patterns

_SHORTFALL_PENALTY = 20
_MOST_POOLED_CELLS = 20_000
_MOST_LIMIT_ROWS = 1_000


@dataclass(frozen=True)
class PatternAssignment:
    """Pods on nodes that are numbered from 0, each a copy of a node of the problem."""

    pods: Bindings
    original: Ints


@dataclass(frozen=True)
class PooledRelaxation:
    """The solution of the relaxation of `Master.pooled_model`."""

    bound: float
    duals: Floats
    """For the master's rows."""
    nodes: Floats
    """(classes,): how many are in use."""


class Master:
    """Rows tie each shape's pods to the slots that patterns have for it, in each region if the shape is regional."""

    def __init__(self, best: Incumbent, level: int, classes: NodeClasses) -> None:
        self.best = best
        self.classes = classes
        problem = best.problem
        regions = int(classes.region.max()) + 1
        limit = classes.knapsacks.limit
        sites = [
            np.concatenate([classes.nodes[each] for each in np.flatnonzero(classes.region == region)])
            for region in range(regions)
        ]
        sites.append(np.concatenate(sites))
        self._site = np.where(classes.regional, classes.region[:, None], regions)
        """(classes, shapes): the site whose pods a slot takes."""
        slots = np.zeros((regions + 1, limit.shape[1]), np.int64)
        np.add.at(slots, (self._site, np.arange(limit.shape[1])), limit * classes.stock[:, None])
        limits = {
            each: slots[:, shape] for shape, members in enumerate(classes.signatures) for each in members.tolist()
        }
        self.formulation = Formulation(problem, ModelScope(problem.start, np.zeros_like(problem.wanted), sites, limits))
        model = self.formulation.model
        self.model = model
        add_couplings(self.formulation, best.problem.couplings)
        self.region_switches = [
            self.formulation.in_use(site) for site in range(regions) if self.formulation.is_switched(site)
        ]
        """Each says that a region has any nodes, which spread depends on. No row ties them to the patterns."""
        self.used = [model.variable(stock) for stock in classes.stock.tolist()]
        self.class_row = np.arange(len(self.used)) + len(model.rows)
        model.rows += [Row([(used, -1)], 0) for used in self.used]
        rows = np.zeros_like(slots)
        for site, shape in np.argwhere(slots).tolist():
            cells = [
                cell for each in classes.signatures[shape].tolist() for cell in self.formulation.of_signature[each]
            ]
            rows[site, shape] = len(model.rows)
            model.rows.append(Row(total(cell.variable for cell in cells if cell.site == site), 0))
        self.slot_row = rows[self._site, np.arange(limit.shape[1])]
        """(classes, shapes). It means nothing where the limit is 0."""
        for cap in problem.fleet.limits:
            weights = cap.weights_of(np.array([nodes[0] for nodes in classes.nodes], np.int64)).tolist()
            model.at_most([term for term in zip(self.used, weights, strict=True) if term[1]], cap.most)
        self.objective = self._terms(best.goals[level])
        self.unit = min((abs(gain) for _, gain in self.objective), default=1)
        """The least that a pod or a node is worth to the goal."""
        # The first patterns may not reach the earlier goals' values, so falling short is allowed, at a price.
        dearest = max((abs(gain) for _, gain in self.objective), default=1)
        self.floors = best.values[:level]
        self._shortfalls = []
        for goal, value in zip(best.goals, self.floors, strict=False):
            terms = [(variable, -gain // goal.step) for variable, gain in self._terms(goal)]
            lightest = min((abs(gain) for _, gain in terms), default=1)
            self._shortfalls.append((len(model.rows), -_SHORTFALL_PENALTY * dearest // lightest - 1))
            model.rows.append(Row(terms, -value // goal.step))
        self.relaxation = self._relax(model)
        self.first_pattern = len(model.upper) + len(self._shortfalls)
        """The relaxation's variable for pattern 0."""
        self.node_class: list[int] = []
        self.contents: list[Ints] = []
        self._known: set[tuple[int, bytes]] = set()
        self.cost: Floats = np.zeros(len(self.used))
        """(classes,): what the goal pays for a node."""
        if (per_node := best.goals[level].per_node) is not None:
            self.cost = per_node[[nodes[0] for nodes in classes.nodes]].astype(float)

    def _relax(self, model: Model) -> Relaxation:
        relaxation = Relaxation(model, self.objective)
        for row, gain in self._shortfalls:
            relaxation.add_column(np.array([row]), np.array([-1.0]), gain)
        return relaxation

    def pooled_model(self, most_nodes: Ints | None = None) -> Model:
        """The model as if pods could be split over the nodes of a class, which needs no patterns.

        `most_nodes` (classes,) narrows the ranges, for a solver of whole numbers.
        """
        knapsacks = self.classes.knapsacks
        model = self.model.copy()
        few = most_nodes is not None or np.count_nonzero(knapsacks.limit) <= _MOST_LIMIT_ROWS
        for node_class, (used, limit) in enumerate(zip(self.used, knapsacks.limit, strict=True)):
            model.upper[used] = int((self.classes.stock if most_nodes is None else most_nodes)[node_class])
            shapes = np.flatnonzero(limit)
            slots = [model.variable(most * model.upper[used]) for most in limit[shapes].tolist()]
            for slot, row in zip(slots, self.slot_row[node_class, shapes].tolist(), strict=True):
                model.rows[row].terms.append((slot, -1))
            for amounts, room in zip(
                knapsacks.demand[shapes].T.tolist(), knapsacks.room[node_class].tolist(), strict=True
            ):
                model.at_most([*zip(slots, amounts, strict=True), (used, -room)], 0)
            for slot, most in zip(slots, limit[shapes].tolist(), strict=True) if few else ():
                model.at_most([(slot, 1), (used, -most)], 0)
        supply = [(nodes[:1], used) for nodes, used in zip(self.classes.nodes, self.used, strict=True)]
        add_device_flow(self.formulation, model, supply)
        return model

    def pooled(self, budget: Budget, switched_on: Sequence[int] = ()) -> PooledRelaxation | None:
        """The relaxation of `pooled_model`."""
        if np.count_nonzero(self.classes.knapsacks.limit) > _MOST_POOLED_CELLS:
            return None
        model = self.pooled_model()
        budget.count(2e-5 * len(model.upper))
        relaxation = self._relax(model)
        for switch in switched_on:
            relaxation.confine(switch, 1, 1)
        if not relaxation.solve(budget, dual=True):
            return None
        duals = relaxation.duals[: len(self.model.rows)]
        return PooledRelaxation(relaxation.bound(relaxation.duals), duals, relaxation.values[self.used])

    def _terms(self, goal: Goal) -> Terms:
        if goal.per_node is None:
            return self.formulation.terms(goal)
        costs = goal.per_node[[nodes[0] for nodes in self.classes.nodes]].tolist()
        return [(used, -cost) for used, cost in zip(self.used, costs, strict=True) if cost]

    def add(self, patterns: Patterns) -> int:
        """Add patterns as columns of the relaxation. Returns how many were new."""
        before = len(self.contents)
        for node_class, counts in zip(patterns.node_class.tolist(), patterns.counts, strict=True):
            key = node_class, counts.tobytes()
            if key not in self._known and counts.any():
                self._known.add(key)
                self.node_class.append(node_class)
                self.contents.append(counts)
                self.relaxation.add_column(*self._column(len(self.contents) - 1))
        return len(self.contents) - before

    def _column(self, pattern: int) -> tuple[Ints, Ints]:
        node_class = self.node_class[pattern]
        shapes = np.flatnonzero(self.contents[pattern])
        rows = np.append(self.slot_row[node_class, shapes], self.class_row[node_class])
        return rows, np.append(-self.contents[pattern][shapes], 1)

    def nodes_taken(self, counts: Ints) -> Ints:
        """(classes,): the nodes that the first patterns use, given (patterns,) how many there are of each."""
        owners = np.array(self.node_class[: len(counts)], np.int64)
        return np.bincount(owners, counts, len(self.used)).astype(np.int64)

    def values(self, duals: Floats) -> Floats:
        """(classes, shapes): what a slot is worth."""
        worth: Floats = duals[self.slot_row] * (self.classes.knapsacks.limit > 0)
        return worth

    def prices(self, duals: Floats) -> Floats:
        """(classes,): what a pattern must be worth to gain."""
        return np.maximum(duals[self.class_row], self.cost)

    def bound(self, duals: Floats, most_worth: Floats) -> float:
        """A bound on the goal, given that no pattern of a class is worth more than `most_worth` at these duals.

        With that as the price of a node, no pattern gains, listed or not. Where nodes are plentiful, scaling the
        duals down until no node is worth more than it costs gives the better bound.
        """
        duals = duals.copy()
        duals[self.class_row] = most_worth
        paid = (self.cost > 0) & (most_worth > self.cost)
        scales = np.sort(self.cost[paid] / most_worth[paid])[:8].tolist()
        return min(self.relaxation.bound(scale * duals) for scale in [1.0, *scales])

    def solve_whole(
        self, least: Ints, usable: Ints, switched_on: Sequence[int], budget: Budget
    ) -> tuple[Ints, Ints] | None:
        """CP-SAT chooses whole numbers of the `usable` patterns, at least `least` (patterns,) of each.

        Returns the values of the model's own variables, and (patterns,) the counts.
        """
        model = self.model.copy()
        objective = list(self.objective)
        for row, gain in self._shortfalls:
            objective.append((model.variable(max(-model.rows[row].most, 0)), gain))
            model.rows[row].terms.append((objective[-1][0], -1))
        spare = self.classes.stock - self.nodes_taken(least)
        lower = dict.fromkeys(switched_on, 1)
        variables = []
        for pattern in usable.tolist():
            variables.append(
                model.variable(int(least[pattern] + min(spare[self.node_class[pattern]], len(self.best.problem.queue))))
            )
            lower[variables[-1]] = int(least[pattern])
            for row, coefficient in zip(*(part.tolist() for part in self._column(pattern)), strict=True):
                model.rows[row].terms.append((variables[-1], coefficient))
        values = CpSatSearch(model, objective, self.best.seed(), least=lower).run(budget).values
        if values is None:
            return None
        counts = np.zeros_like(least)
        counts[usable] = values[variables]
        return values, counts

    def fill(self, values: Ints, counts: Ints) -> PatternAssignment:
        """Give each chosen pattern a node, and its slots the pods that `values` puts at its site."""
        chosen = np.repeat(np.arange(len(counts)), counts)
        node_class = np.array(self.node_class, np.int64)[chosen]
        ranks = ranks_within(node_class).tolist()
        original = [
            self.classes.nodes[each][rank % len(self.classes.nodes[each])]
            for each, rank in zip(node_class.tolist(), ranks, strict=True)
        ]
        contents = np.array(self.contents, np.int64).reshape(-1, len(self.classes.signatures))[chosen]
        parts = []
        for shape, members in enumerate(self.classes.signatures):
            slots = np.repeat(np.arange(len(chosen)), contents[:, shape])
            cells = [cell for each in members.tolist() for cell in self.formulation.of_signature[each]]
            for site in {cell.site for cell in cells}:
                here = [cell for cell in cells if cell.site == site]
                pods = np.repeat([cell.signature for cell in here], values[[cell.variable for cell in here]])
                nodes = slots[self._site[node_class[slots], shape] == site][: len(pods)]
                parts.append(Bindings.of(pods[: len(nodes)], nodes))
        return PatternAssignment(Bindings.join(parts), np.array(original, np.int64))
