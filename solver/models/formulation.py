"""A placement problem as a linear model: how many pods of each signature go to each site.

A site is one node or a set of nodes. The model judges the final state, and allows every plan that kube-scheduler
would accept in some order, so its optimum is a true bound. What it allows beyond that is caught when the plan is
put in order.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.constraints import Topology
from podfit.encoding.state import State
from podfit.solver.goals import Goal
from podfit.solver.models.linear import Model, Terms, total
from podfit.solver.problem import Problem

MIXED = -2
"""The domain of a site whose nodes are in several."""


@dataclass(frozen=True)
class ModelScope:
    """The part of a problem that a model decides."""

    state: State
    """The problem's start and the pods that stay where a plan has them."""
    placed: Ints
    """(signatures,): those pods."""
    sites: Sequence[Ints]
    """The nodes of each site."""
    limits: Mapping[int, Ints]
    """For each signature to decide, (sites,): the most pods that each can take."""
    staying: Bindings = field(default_factory=Bindings)
    """Wanted pods that are on a site of one node now, and may stay there without passing any filter."""
    baseline: State | None = None
    """The state before any pod that had to pass the filters came. By default, the problem's start."""
    optional: Bools | None = None
    """(nodes,): those that exist only if the model gives them a pod. By default, the problem's optional nodes."""


class Cell(NamedTuple):
    """A variable that counts the pods of a signature at a site."""

    variable: int
    signature: int
    site: int
    stays: bool = False
    devices: int = 0
    """Those that the staying pods have."""


class Formulation:
    """The variables, the demand, the gangs and the quotas. `capacity` and `coupled` add the other constraints.

    Several formulations may be written into one `model`.
    """

    def __init__(self, problem: Problem, scope: ModelScope, model: Model | None = None) -> None:
        self.problem = problem
        self.scope = scope
        self.encoding = problem.encoding
        self.model = model or Model()
        self.baseline = scope.baseline or problem.start
        self.optional = problem.optional if scope.optional is None else scope.optional
        self.cells: list[Cell] = []
        self.of_signature: defaultdict[int, list[Cell]] = defaultdict(list)
        self.of_traits: defaultdict[int, list[Cell]] = defaultdict(list)
        self.of_site: list[list[Cell]] = [[] for _ in scope.sites]
        self._in_use: dict[int, int] = {}
        self._domains: dict[Topology, list[tuple[int, int]]] = {}
        self.left: Ints = problem.wanted - scope.placed
        """(signatures,): the pods that the model may place."""
        left = self.left.tolist()
        for signature, limits in scope.limits.items():
            for site, most in enumerate(limits.tolist()):
                if most and left[signature]:
                    self._add_cell(Cell(self.model.variable(min(most, left[signature])), signature, site))
        if len(staying := scope.staying):
            site_of = {int(nodes[0]): site for site, nodes in enumerate(scope.sites)}
            rows, counts = np.unique([staying.signature, staying.node, staying.devices], axis=1, return_counts=True)
            for (signature, node, devices), count in zip(rows.T.tolist(), counts.tolist(), strict=True):
                self._add_cell(Cell(self.model.variable(count), signature, site_of[node], True, devices))
        for signature in self.of_signature:
            self.model.at_most(self.placed([signature]), left[signature])
        self._add_quorums()
        for quota in problem.quotas:
            self.model.at_most(self._weighted(quota.usage), quota.most - int(quota.usage @ scope.placed))

    def _add_cell(self, cell: Cell) -> None:
        self.cells.append(cell)
        self.of_signature[cell.signature].append(cell)
        self.of_traits[self.encoding.traits_of[cell.signature]].append(cell)
        self.of_site[cell.site].append(cell)

    def placed(self, signatures: Iterable[int]) -> list[tuple[int, int]]:
        """The sum of the pods of those signatures that the model places."""
        return total(cell.variable for signature in signatures for cell in self.of_signature.get(signature, ()))

    def _weighted(self, per_pod: Ints) -> list[tuple[int, int]]:
        """The sum over the placed pods of a weight for each signature."""
        weights = per_pod.tolist()
        return [(cell.variable, weights[cell.signature]) for cell in self.cells if weights[cell.signature]]

    def _add_quorums(self) -> None:
        """A gang's pods are placed only if it starts, and it starts only with enough of them."""
        fixed = self.scope.placed
        model = self.model
        for quorum in self.problem.quorums:
            counted = {each for signatures, _ in quorum.needs for each in signatures}
            if self.scope.limits.keys().isdisjoint((*quorum.members, *counted)):
                continue
            started = None if fixed[list(quorum.members)].any() else model.switch()
            for signatures, least in quorum.needs:
                model.at_least(self.placed(signatures), least - int(fixed[list(signatures)].sum()), when=started)
            if started is not None:
                for member in quorum.members:
                    model.at_most([*self.placed([member]), (started, -int(self.problem.wanted[member]))], 0)

    def in_use(self, site: int) -> int:
        """A switch that is on when the site takes a pod."""
        if site not in self._in_use:
            self._in_use[site] = self.model.switch()
            self.model.only_if((cell.variable for cell in self.of_site[site]), self._in_use[site])
        return self._in_use[site]

    def is_switched(self, site: int) -> bool:
        return site in self._in_use

    def domains(self, topology: Topology) -> list[tuple[int, int]]:
        """For each site, its domain and the domain that its pods count in; `MIXED` where its nodes differ."""
        if topology not in self._domains:
            nodes = np.concatenate(self.scope.sites)
            starts = np.cumsum([0, *map(len, self.scope.sites)])[:-1]
            both = np.stack([topology.domain[nodes], topology.counted[nodes]], axis=1)
            low = np.minimum.reduceat(both, starts)
            high = np.maximum.reduceat(both, starts)
            self._domains[topology] = list(map(tuple, np.where(low == high, low, MIXED).tolist()))
        return self._domains[topology]

    def terms(self, goal: Goal) -> Terms:
        """What the pods in scope add to a goal. All but `per_pod` need sites of one node."""
        terms: list[tuple[int, int]] = []
        if goal.per_pod is not None:
            return self._weighted(goal.per_pod)
        nodes = [int(nodes[0]) for nodes in self.scope.sites]
        if goal.per_node is not None:
            terms += [(self.in_use(site), -cost) for site, cost in enumerate(goal.per_node[nodes].tolist()) if cost]
        if goal.per_placement is not None:
            for signature, cells in self.of_signature.items():
                gains = goal.per_placement(signature)[nodes].tolist()
                terms += [(cell.variable, gains[cell.site]) for cell in cells if gains[cell.site]]
        for counter in goal.per_domain:
            paid = self.scope.state.tally(counter) > self.baseline.tally(counter)
            arriving = defaultdict(list)
            for cell in (cell for traits in counter.members for cell in self.of_traits.get(traits, ())):
                arriving[self.domains(counter.topology)[cell.site][0]].append(cell.variable)
            terms += [(self.model.any_of(each), -1) for domain, each in arriving.items() if not paid[domain]]
        return terms

    def hint(self, plan: Bindings) -> dict[int, int]:
        """The cells' values in a plan on sites of one node."""
        counts: defaultdict[tuple[int, int], int] = defaultdict(int)
        for key in zip(plan.signature.tolist(), plan.node.tolist(), strict=True):
            counts[key] += 1
        nodes = [int(nodes[0]) for nodes in self.scope.sites]
        return {cell.variable: counts[cell.signature, nodes[cell.site]] for cell in self.cells if not cell.stays}

    def bindings(self, values: Ints, stays: bool = False) -> Bindings:
        """The pods that a solution puts on sites of one node, or those that it lets stay, in no order."""
        rows = [
            (cell.signature, self.scope.sites[cell.site][0], cell.devices, values[cell.variable])
            for cell in self.cells
            if cell.stays == stays and values[cell.variable]
        ]
        table = np.array(rows, np.int64).reshape(-1, 4)
        return Bindings(*np.repeat(table[:, :3], table[:, 3], axis=0).T)
