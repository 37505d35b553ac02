"""For small fleets, where half a node matters: try the fleets whose totals suffice, cheapest first."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from podfit.encoding.bindings import Bindings
from podfit.solver.budget import Budget
from podfit.solver.incumbent import Incumbent
from podfit.solver.models.cpsat import CpSatSearch
from podfit.solver.models.linear import total
from podfit.solver.objectives import admission_goals
from podfit.solver.patterns.master import Master
from podfit.solver.sizing.fleet_problems import FleetProblems, Purchase
from podfit.solver.stages.placing import solve


class WholeFleets:
    """While every fleet that was set aside is proved too small, the cheapest that is left gives a bound."""

    def __init__(self, problems: FleetProblems, master: Master) -> None:
        self._problems = problems
        self._master = master
        self._proving = True
        classes = master.classes
        formulation = master.formulation
        affordable = np.where(master.cost > 0, -master.best.values[-1] // np.maximum(master.cost, 1), classes.stock)
        self._model = master.pooled_model(np.minimum(classes.stock, affordable).astype(np.int64))
        self._bought = [
            used for used, nodes in zip(master.used, classes.nodes, strict=True) if nodes[0] >= problems.own
        ]
        for region in filter(formulation.is_switched, range(int(classes.region.max()) + 1)):
            there = [master.used[each] for each in np.flatnonzero(classes.region == region).tolist()]
            self._model.only_if(there, formulation.in_use(region))
            self._model.at_least(total(there), 1, when=formulation.in_use(region))

    def cheapest_first(self, budget: Budget) -> Iterator[Purchase]:
        """Yields each fleet that was enough. The caller must offer it before asking for the next."""
        problems = self._problems
        master = self._master
        best = self._master.best
        level = len(best.goals) - 1
        # Once more is admitted than the master asks for, its fleets are no longer enough.
        while budget.left and not best.settled(level) and best.values[:level] == master.floors:
            value = best.values[level]
            self._model.at_least(master.objective, value + 1)
            response = CpSatSearch(self._model, master.objective, best.seed()).run(budget.part(0.7))
            if self._proving:
                best.tighten(level, max(response.bound, value), master.floors)
            if response.values is None:
                return
            counts = problems.counts_of(master.classes.nodes, response.values[master.used])
            problem = problems.with_nodes(counts)
            placed = solve(problem, admission_goals(problem), Bindings(), budget.part(0.4), best.seed())
            budget.count(5e-3)
            self._model.forbid({used: int(response.values[used]) for used in self._bought})
            if placed.values >= master.floors:
                yield problems.purchase(placed.plan, problems.offering_of(counts))
                if best.values[level] < -int(counts @ problems.offerings.price):
                    # Its plan needed a node on which it has no pod.
                    self._proving = False
            elif not _proves_too_small(placed, master.floors):
                self._proving = False


def _proves_too_small(placed: Incumbent, floors: tuple[int, ...]) -> bool:
    """Whether the bounds prove that no plan reaches every floor. Each assumes the values above it."""
    for value, bound, floor in zip(placed.values, placed.bounds, floors, strict=True):
        if bound < floor or value > floor:
            return bound < floor
    return False
