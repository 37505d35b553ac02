"""Pay for fewer nodes: close one or two, perhaps open a cheaper one, and swap the excess away."""

from __future__ import annotations

import numpy as np

from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.bindings import Bindings
from podfit.solver.budget import Budget
from podfit.solver.incumbent import Incumbent
from podfit.solver.local.packing import scarcity
from podfit.solver.local.swaps import Swapper, SwapRules

_PATIENCE = 60
_PROPOSALS = 50


def shrink(best: Incumbent, rules: SwapRules, cost: Ints, enough: float, failures: int, budget: Budget) -> Bindings:
    """The best plan's pods on cheaper nodes, in no order. It stops on saving `enough`, or at `failures` in a row."""
    search = _Shrink(best, rules, cost)
    saved = failed = 0
    while saved < enough and failed < failures and budget.left:
        saving = search.attempt(_PATIENCE * (1 + failed), budget)
        saved, failed = saved + saving, 0 if saving else failed + 1
    return Bindings(best.plan.signature, search.swapper.node[: len(best.plan)], best.plan.devices)


class _Shrink:
    def __init__(self, best: Incumbent, rules: SwapRules, cost: Ints) -> None:
        problem, plan = best.problem, best.plan
        self.problem, self.rules, self.cost, self.rng, self.signature = problem, rules, cost, best.rng, plan.signature
        used = np.bincount(plan.node, minlength=len(cost)) > 0
        is_open = problem.start.present & (used | ((cost == 0) & ~problem.optional))
        self.swapper = Swapper(best, rules, plan.signature, np.full(len(plan), -1), is_open)
        self.swapper.fill(np.arange(len(plan)), plan.node)
        self.closable = (cost > 0) & ~np.isin(np.arange(len(cost)), plan.node[rules.pinned[plan.signature]])
        # A new node, or a new region, would be a new domain for spread, which the swaps do not look at.
        self.openable: Bools = problem.start.present & np.isin(rules.region, rules.region[is_open])
        self.openable &= ~problem.optional | (not best.couplings.spreads_by_node)
        self.room = np.maximum(problem.start.free, 0).astype(float)
        self.demand, self.weights = problem.encoding.resources.demand[plan.signature].astype(float), scarcity(problem)

    def attempt(self, patience: int, budget: Budget) -> int:
        """What was saved: 0 if the change did not work out, and was undone."""
        swapper = self.swapper
        budget.count_arrays(300, len(self.cost))
        closing, opening = self._propose()
        if not closing:
            return 0
        before = swapper.node.copy()
        homeless = sorted(
            (pod for node in closing for pod in swapper.on[node]), key=lambda pod: -self.demand[pod] @ self.weights
        )
        for node in closing + opening:
            swapper.set_open(node, node in opening)
        for pod in homeless:
            allowed = swapper.open_to(pod)
            if self.rules.regional[self.signature[pod]]:
                allowed &= self.rules.region == self.rules.region[before[pod]]
            if (target := swapper.least_overfilled(pod, allowed)) is None:
                break
            swapper.put(pod, target)
        else:
            if swapper.settle(patience, budget):
                return int(self.cost[closing].sum() - self.cost[opening].sum())
        for node in closing + opening:
            swapper.set_open(node, node in closing)
        for pod in np.flatnonzero(before != swapper.node).tolist():
            swapper.put(pod, int(before[pod]))
        return 0

    def _propose(self) -> tuple[list[int], list[int]]:
        """Nodes to close and to open, so that the total room is still enough. Poorly used ones are the likeliest."""
        swapper, cost = self.swapper, self.cost
        load = np.zeros_like(self.room)
        np.add.at(load, swapper.node[: swapper.pods], self.demand)
        slack = self.room[swapper.is_open].sum(axis=0) - self.demand.sum(axis=0)
        candidates = np.flatnonzero(swapper.is_open & self.closable)
        spare = np.flatnonzero(~swapper.is_open & self.openable)
        idle = (1.02 - (load @ self.weights / (self.room @ self.weights + 1e-12))[candidates]) ** 2
        for _ in range(_PROPOSALS if len(candidates) else 0):
            closing = np.unique(self.rng.choice(candidates, self.rng.choice([1, 1, 2]), p=idle / idle.sum()))
            missing = self.room[closing].sum(axis=0) - slack
            if (
                (missing <= 0).all()
                and (len(closing) == 1 or self.rng.random() < 0.2)
                and (not len(spare) or self.rng.random() < 0.7)
            ):
                return closing.tolist(), []
            fitting = spare[(self.room[spare] >= missing).all(axis=1) & (cost[spare] < cost[closing].sum())]
            pods = [pod for node in closing.tolist() for pod in swapper.on[node]]
            if pods:
                fitting = fitting[~self.rules.closed[self.rules.kind[self.signature[self.rng.choice(pods)]], fitting]]
            if len(fitting):
                opening = int(
                    self.rng.choice(fitting, p=(cost[fitting] + 1.0) ** 2 / ((cost[fitting] + 1.0) ** 2).sum())
                )
                if self.problem.within_caps(np.setdiff1d([opening, *np.flatnonzero(swapper.is_open)], closing)):
                    return closing.tolist(), [opening]
        return [], []
