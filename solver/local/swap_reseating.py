"""New places for the pending pods of nodes that close: they overfill other nodes, and the excess is swapped away."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from podfit.encoding.arrays import Bools, Floats, Ints
from podfit.encoding.bindings import Bindings
from podfit.solver.budget import Budget
from podfit.solver.incumbent import Incumbent
from podfit.solver.local.node_exchange import Exchange
from podfit.solver.local.swaps import Swapper, SwapRules

_PATIENCE = 60


class SwapReseater:
    """A `Reseater` for the best plan. `offer` is given its pods on their new nodes, in no order."""

    def __init__(
        self, best: Incumbent, rules: SwapRules, cost: Ints, offer: Callable[[Bindings, Budget], object]
    ) -> None:
        problem, plan = best.problem, best.plan
        self._problem = problem
        self._rules = rules
        self._rng = best.rng
        self._plan = plan
        self._offer = offer
        is_open = problem.start.present & (problem.used(plan) | ((cost == 0) & ~problem.optional))
        self._swapper = Swapper(best, rules, plan.signature, np.full(len(plan), -1), is_open)
        self._swapper.fill(np.arange(len(plan)), plan.node)
        self.closable: Bools = ~problem.used(plan[rules.pinned[plan.signature]])
        # A new node, or a new region, would be a new domain for spread, which the swaps do not look at.
        self._openable: Bools = problem.start.present & np.isin(rules.region, rules.region[is_open])
        if problem.couplings.spreads_by_node:
            self._openable &= ~problem.optional
        self._demand = problem.encoding.resources.demand[plan.signature].astype(float)
        self._failures = 0

    @property
    def is_open(self) -> Bools:
        return self._swapper.is_open

    @property
    def _nodes(self) -> Ints:
        return self._swapper.node[: len(self._plan)]

    @property
    def load(self) -> Floats:
        return np.column_stack([np.bincount(self._nodes, amounts, len(self.closable)) for amounts in self._demand.T])

    def _pods_on(self, nodes: Ints) -> list[int]:
        return [pod for node in nodes.tolist() for pod in self._swapper.on[node]]

    def openable(self, closing: Ints) -> Bools:
        openable = self._openable & ~self.is_open
        if pods := self._pods_on(closing):
            signature = self._plan.signature[self._rng.choice(pods)]
            openable &= ~self._rules.closed[self._rules.kind[signature]]
        return openable

    def try_exchange(self, exchange: Exchange, tries: int, budget: Budget) -> bool:
        swapper = self._swapper
        before = swapper.node.copy()
        pods = self._pods_on(exchange.closing)
        self._set_open(exchange.opening, exchange.closing)
        if self._force(pods) and swapper.settle(_PATIENCE * (1 + self._failures), budget):
            self._failures = 0
            return True
        self._failures += 1
        self._set_open(exchange.closing, exchange.opening)
        for pod in np.flatnonzero(before != swapper.node).tolist():
            swapper.put(pod, int(before[pod]))
        return False

    def _set_open(self, opening: Ints, closing: Ints) -> None:
        for node in closing.tolist():
            self._swapper.set_open(node, False)
        for node in opening.tolist():
            self._swapper.set_open(node, True)

    def _force(self, pods: list[int]) -> bool:
        """Put each pod, the largest first, on the open node that it overfills least. Returns whether each had one."""
        swapper, rules, signature = self._swapper, self._rules, self._plan.signature
        for pod in sorted(pods, key=lambda pod: -self._problem.size[signature[pod]]):
            allowed = swapper.open_to(pod)
            if rules.regional[signature[pod]]:
                allowed &= rules.region == rules.region[swapper.node[pod]]
            target = swapper.least_overfilled(pod, allowed)
            if target is None:
                return False
            swapper.put(pod, target)
        return True

    def finish(self, budget: Budget) -> None:
        self._offer(Bindings(self._plan.signature, self._nodes.copy(), self._plan.devices), budget)
