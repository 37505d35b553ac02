"""Admit more pods by forcing them on to nodes and then swapping the excess away."""

from __future__ import annotations

import numpy as np

from podfit.encoding.arrays import Bools, Ints, group_rows, ranks_within
from podfit.encoding.bindings import Bindings
from podfit.encoding.constraints import Attraction, Exclusion, Skew
from podfit.solver.bounds.pooled import PooledSolution
from podfit.solver.budget import Budget
from podfit.solver.incumbent import Incumbent
from podfit.solver.local.packing import Packer
from podfit.solver.local.swaps import Swapper, SwapRules

_PATIENCE = 150


class OverfillRepair:
    """Works on the pods that the goals up to `level` count, starting from where a valid plan has them."""

    def __init__(self, best: Incumbent, rules: SwapRules, packer: Packer, level: int, plan: Bindings) -> None:
        problem = best.problem
        self.problem = problem
        self._rules = rules
        self._packer = packer
        in_quorum = np.zeros(len(problem.wanted), bool)
        for quorum in problem.quorums:
            in_quorum[[*quorum.members, *(each for signatures, _ in quorum.needs for each in signatures)]] = True
        self._independent = ~in_quorum
        """(signatures,): no gang or StatefulSet depends on whether its pods are placed."""
        plain = self._independent & ~rules.regional & ~rules.pinned
        plan = plan[~(plain & (packer.level > level))[plan.signature]]
        counts = np.where(packer.level <= level, problem.wanted, plan.counts(len(plain)))
        self._signature = np.repeat(np.arange(len(counts)), counts)
        self._first = np.cumsum(counts) - counts
        exchange_class = np.where(plain, group_rows(packer.level, packer.worth)[1], -1)
        # The state only answers for counts by region, so it need not follow the swaps.
        self._state = problem.after(plan)
        self.swapper = Swapper(best, rules, self._signature, exchange_class[self._signature], self._state.present)
        self._entered = np.full(len(self._signature), -1)
        self._devices = np.zeros(len(self._signature), np.int64)
        pods = self._first[plan.signature] + ranks_within(plan.signature)
        self._entered[pods] = plan.node
        self._devices[pods] = plan.devices
        self.swapper.fill(pods, plan.node)
        self._candidates = (packer.level == level) & ~rules.pinned
        self._remember()

    @property
    def pods(self) -> Bindings:
        """The best assignment in which no node was overfull."""
        placed = self._best_nodes != self.swapper.outside
        return Bindings(self._signature[placed], self._best_nodes[placed], self._devices[placed])

    def _remember(self) -> None:
        self._best_nodes = self.swapper.node[: self.swapper.pods].copy()
        self._value = self._worth()

    def _worth(self) -> tuple[int, ...]:
        placed = self._signature[self.swapper.node[: self.swapper.pods] != self.swapper.outside]
        return tuple(
            np.bincount(self._packer.level[placed], self._packer.worth[placed], self._packer.level.max() + 1).tolist()
        )

    def _waiting(self) -> Ints:
        return np.flatnonzero(self.swapper.node[: self.swapper.pods] == self.swapper.outside)

    def aim_at(self, shares: PooledSolution, budget: Budget) -> None:
        """Go for all the pods of `shares` at once, and give up pods whenever the swaps stall."""
        swapper = self.swapper
        signature = self._signature
        placed = np.flatnonzero(swapper.node[: swapper.pods] != swapper.outside)
        target = shares.whole
        for quorum in self.problem.quorums:
            if quorum.broken(target):
                target[list(quorum.members)] = 0
        # Taking one pod out of a spread may break it, but taking out all of them cannot.
        loose = (~self._rules.regional & ~self._rules.pinned) | (target == 0)
        surplus = ranks_within(signature[placed]) >= target[signature[placed]]
        for pod in placed[surplus & loose[signature[placed]]].tolist():
            self._evict(pod)
        waiting = self._waiting()
        short = target - np.bincount(np.delete(signature, waiting), minlength=len(target))
        waiting = waiting[ranks_within(signature[waiting]) < (short * ~self._rules.pinned)[signature[waiting]]]
        forcing = budget.part(0.3)
        for pod in waiting[np.argsort(-self._packer.size[signature[waiting]], kind="stable")].tolist():
            if forcing.left:
                self._force(
                    pod, forcing, None if self._independent[signature[pod]] else shares.nodes_for(signature[pod])
                )
        whole = budget.left + 1e-9
        while not swapper.settle(_PATIENCE, budget.part(most=whole / 12)):
            # Giving up a large pod makes room for the excess of several nodes.
            share = 1 - budget.left / whole
            nodes = sorted(swapper.overfull, key=lambda node: -swapper.excess[:, node].max())
            count = len(nodes)
            if budget.left:
                count = max(int(swapper.total_excess() * share**2 / 2), int(len(nodes) * share**4 / 8), 1)
            for node in nodes[:count]:
                self._evict(max(swapper.on[node], key=self._dispensable))
        if self._worth() >= self._value:
            self._remember()

    def climb(self, most: float, failures: int, budget: Budget) -> None:
        """Add one pod at a time, the most worth for its size first, until `failures` in a row or `most` worth."""
        swapper = self.swapper
        packer = self._packer
        failed = 0
        tries = np.zeros(len(self._candidates))
        self._restore()
        while failed < failures and budget.left:
            waiting = self._waiting()
            waiting = waiting[(self._candidates & self._independent)[self._signature[waiting]]]
            if not len(waiting) or self._value[packer.level[self._signature[waiting[0]]]] >= most:
                return
            kinds = self._rules.kind[self._signature[waiting]]
            cost = (packer.size / packer.worth)[self._signature[waiting]] * (1 + tries[kinds])
            pod = int(waiting[cost.argmin()])
            budget.count_arrays(20, swapper.pods)
            if not self._force(pod, budget):
                tries[kinds[cost.argmin()]] += 1
                self._candidates[self._signature[pod]] = False
            elif swapper.settle(_PATIENCE * (1 + failed), budget):
                self._remember()
                failed = 0
            else:
                failed += 1
                tries[kinds[cost.argmin()]] += 1
                self._restore()

    def _restore(self) -> None:
        """Go back to the best assignment in which no node was overfull."""
        for pod in np.flatnonzero(self._best_nodes != self.swapper.node[: self.swapper.pods]).tolist():
            self._evict(pod)
            if self._best_nodes[pod] != self.swapper.outside:
                self._enter(pod, int(self._best_nodes[pod]))

    def _dispensable(self, pod: int) -> tuple[bool, int, bool, float]:
        """A key that is greatest for the pod that it costs least to leave out."""
        signature = self._signature[pod]
        packer = self._packer
        free = self._independent[signature] and not self._rules.pinned[signature]
        return (
            free,
            packer.level[signature],
            not self._rules.regional[signature],
            packer.size[signature] / packer.worth[signature],
        )

    def _force(self, pod: int, budget: Budget, within: Bools | None = None) -> bool:
        """Put a pod on the node that it overfills least. False if some rule keeps it off every node."""
        signature = int(self._signature[pod])
        allowed = self.swapper.open_to(pod)
        budget.count_arrays(20, len(allowed))
        if within is not None:
            allowed &= within
        if self._rules.regional[signature]:
            for each in self.problem.encoding.rules(signature).changing:
                if isinstance(each, Attraction | Skew) or (
                    isinstance(each, Exclusion) and not each.counter.topology.per_node
                ):
                    allowed &= each.passes(self._state, signature)
        node = self.swapper.least_overfilled(pod, allowed)
        if node is not None:
            self._enter(pod, node)
        return node is not None

    def _enter(self, pod: int, node: int) -> None:
        self.swapper.put(pod, node)
        if self._rules.regional[self._signature[pod]]:
            self._state.bind(int(self._signature[pod]), node, int(self._devices[pod]))
            self._entered[pod] = node

    def _evict(self, pod: int) -> None:
        if self._rules.regional[self._signature[pod]] and self.swapper.node[pod] != self.swapper.outside:
            self._state.remove(Bindings(self._signature[[pod]], self._entered[[pod]], self._devices[[pod]]))
        self.swapper.put(pod, self.swapper.outside)
