"""For small fleets, where half a node matters: try the fleets whose totals suffice, cheapest first."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from podfit.encoding.bindings import Bindings
from podfit.solver.budget import Budget
from podfit.solver.models.cpsat import CpSatSearch
from podfit.solver.models.linear import total
from podfit.solver.objectives import admission_goals
from podfit.solver.patterns.master import Master
from podfit.solver.search import solve
from podfit.solver.sizing.market import Market, Purchase


class WholeFleets:
    """While every fleet that was set aside is proved too small, the cheapest that is left gives a bound."""

    def __init__(self, market: Market, master: Master) -> None:
        self._market, self._master, best, classes = market, master, master.best, master.classes
        affordable = np.where(master.cost > 0, -best.values[-1] // np.maximum(master.cost, 1), classes.stock)
        self._model = model = master.pooled_model(np.minimum(classes.stock, affordable).astype(np.int64))
        self._bought = [used for used, nodes in zip(master.used, classes.nodes, strict=True) if nodes[0] >= market.own]
        for region in filter(master.formulation.is_switched, range(int(classes.region.max()) + 1)):
            there = [master.used[each] for each in np.flatnonzero(classes.region == region).tolist()]
            model.only_if(there, master.formulation.in_use(region))
            model.at_least(total(there), 1, when=master.formulation.in_use(region))
        self._proving = True

    def cheapest_first(self, budget: Budget) -> Iterator[Purchase]:
        """Yields each fleet that was enough. The caller must record it before asking for the next."""
        master, best, market = self._master, self._master.best, self._market
        level = len(best.goals) - 1
        while budget.left and not best.settled(level):
            value = best.values[level]
            self._model.at_least(master.objective, value + 1)
            answer = CpSatSearch(self._model, master.objective, best.seed()).run(budget.part(0.7))
            if self._proving:
                best.tighten(level, max(answer.bound, value), master.floors)
            if answer.values is None:
                return
            counts = market.fleet_of(master.classes.nodes, answer.values[master.used])
            problem = market.build(counts)
            placed = solve(problem, admission_goals(problem), Bindings(), budget.part(0.4), best.seed())
            budget.count(5e-3)
            enough = placed.values >= master.floors
            self._proving &= enough or _falls_short(placed.values, placed.bounds, master.floors)
            self._model.forbid({used: int(answer.values[used]) for used in self._bought})
            if enough:
                yield market.purchase(placed.plan, market.offers(counts))


def _falls_short(values: tuple[int, ...], bounds: list[float], floors: tuple[int, ...]) -> bool:
    """Whether the bounds prove that no plan reaches every floor. Each assumes the values above it."""
    for value, bound, floor in zip(values, bounds, floors, strict=True):
        if bound < floor or value > floor:
            return bound < floor
    return False
