"""New places for the pending pods of nodes that close: they overfill other nodes, and the excess is swapped away."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from podfit.encoding.arrays import NO_INTS, Bools, Floats, Ints
from podfit.encoding.bindings import Bindings
from podfit.solver.budget import Budget
from podfit.solver.incumbent import Incumbent
from podfit.solver.local.node_exchange import Exchange
from podfit.solver.local.swaps import Swapper, SwapRules
from podfit.solver.sampling import draw

_PATIENCE = 60


class SwapReseater:
    """A `Reseater` for the best plan. `offer` is given its pods on their new nodes, in no order."""

    def __init__(
        self, best: Incumbent, rules: SwapRules, cost: Ints, offer: Callable[[Bindings, Budget], object]
    ) -> None:
        problem = best.problem
        plan = best.plan
        self._problem = problem
        self._rules = rules
        self._rng = best.rng
        self._plan = plan
        self._cost = cost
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

    def _replacement(self, exchange: Exchange, pods: list[int]) -> Ints:
        """One node or none. Swaps cannot tell what is left over, so it is a guess: a dear node is likely to do."""
        if not pods or (not exchange.needs_replacement and self._rng.random() < 0.7):
            return NO_INTS
        kind = self._rules.kind[self._plan.signature[self._rng.choice(pods)]]
        nodes = exchange.replacements
        usable = self._openable[nodes] & ~self._rules.closed[kind, nodes]
        return nodes[draw(self._rng, usable * (self._cost[nodes] + 1.0) ** 2)]

    def try_exchange(self, exchange: Exchange, tries: int, budget: Budget) -> bool:
        swapper = self._swapper
        pods = self._pods_on(exchange.closing)
        opening = self._replacement(exchange, pods)
        if exchange.needs_replacement and not len(opening):
            return False
        before = swapper.node.copy()
        self._set_open(opening, exchange.closing)
        if self._force(pods) and swapper.settle(_PATIENCE * (1 + self._failures), budget):
            self._failures = 0
            return True
        self._failures += 1
        self._set_open(exchange.closing, opening)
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
        swapper = self._swapper
        rules = self._rules
        signature = self._plan.signature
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
