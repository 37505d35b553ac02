"""Choose the nodes and pods that a step of the neighbourhood search frees."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from podfit.encoding.arrays import NO_INTS, Bools, Floats, Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.state import State
from podfit.solver.goals import Goal
from podfit.solver.incumbent import Incumbent
from podfit.solver.local.packing import scarcity

_WAITING_SIGNATURES = 6
_LARGEST_GANG_NODES = 64


@dataclass(frozen=True)
class Focus:
    nodes: Ints
    """All that the plan has on them is freed."""
    signatures: list[int]
    """Unplaced pods of these may come in."""


class Picker:
    def __init__(self, best: Incumbent) -> None:
        self.best, self.problem, self.rng = best, best.problem, best.rng
        self._weights = scarcity(self.problem)
        self._size = self.problem.encoding.resources.demand @ self._weights + 1e-9
        self._gang = {each: quorum for quorum in self.problem.quorums for each in quorum.members}
        self._hopeless = np.zeros(len(self._size), bool)

    def pick(self, pods: Bindings, state: State, level: int, size: int, taken: Bools) -> Focus:
        """About `size` nodes that are not `taken`, chosen to give the goal at `level` a chance to rise."""
        goal, free = self.best.goals[level], self.problem.start.present & ~taken
        slack = np.maximum(state.free, 0) @ self._weights
        if goal.per_pod is not None:
            return self._for_admission(goal.per_pod, pods, state, size, free, slack)
        if not len(pods):
            return Focus(NO_INTS, [])
        if goal.per_node is not None:
            return Focus(self._for_cost(goal.per_node, pods, size, free, slack), [])
        return Focus(self._for_preference(goal, pods, size, free, slack), [])

    def _draw(self, weights: Floats | Bools, count: int) -> Ints:
        """Without replacement, and never an entry of weight 0."""
        possible = np.flatnonzero(weights > 0)
        keys = self.rng.exponential(size=len(possible)) / weights[possible]
        return possible[np.argsort(keys)[:count]]

    def _roomy(self, slack: Floats, allowed: Bools, count: int) -> Ints:
        """Some nodes with room to spare, and some of any kind."""
        roomy = self._draw((slack ** self.rng.choice([1, 2, 4]) + 1e-12) * allowed, (2 * count + 2) // 3)
        others = allowed.copy()
        others[roomy] = False
        return np.concatenate([roomy, self._draw(others, count - len(roomy))])

    def _for_admission(self, worth: Ints, pods: Bindings, state: State, size: int, free: Bools, slack: Floats) -> Focus:
        problem = self.problem
        waiting = (problem.wanted > state.bound - problem.start.bound) & ~self._hopeless
        density = waiting * worth / self._size
        appeal = (density / max(density.max(), 1e-300)) ** self.rng.choice([1, 4])
        for target in self._draw(appeal, len(appeal)).tolist():
            limits = self.best.limits(target)
            if limits.any():
                break
            self._hopeless[target] = True
        else:
            return Focus(NO_INTS, [])
        usable = free & (limits > 0)
        for group in problem.encoding.rules(target).groups:
            if group.required and usable.any():
                domain = group.counter.topology.domain
                usable &= domain == domain[self._draw((slack + 1e-12) * usable, 1)[0]]
        count = (size + 1) // 2
        if (gang := self._gang.get(target)) and not gang.met(state.bound - problem.start.bound):
            count += min(int(np.ceil(problem.wanted[target] / limits.max())), _LARGEST_GANG_NODES)
        nodes = self._roomy(slack, usable, count)
        rest = free.copy()
        rest[nodes] = False
        nodes = np.concatenate([nodes, self._roomy(slack, rest, size // 2)])
        if self._gang and self.rng.random() < 0.7:
            nodes = self._with_a_whole_gang(nodes, pods, free)
        signatures = [target, *self._draw(appeal + 1e-9 * waiting, _WAITING_SIGNATURES).tolist()]
        knots, traits_of = self.best.couplings.ordering_groups, problem.encoding.signatures.traits_of
        if knot := knots.get(int(traits_of[target])):
            signatures += self._draw(waiting & np.isin(traits_of, list(knot)), _WAITING_SIGNATURES).tolist()
        signatures += [mate for each in signatures if each in self._gang for mate in self._gang[each].members]
        return Focus(nodes, signatures)

    def _with_a_whole_gang(self, nodes: Ints, pods: Bindings, free: Bools) -> Ints:
        """A gang can give way or change racks only if all its pods are freed."""
        there = np.isin(pods.node, nodes) & np.isin(pods.signature, list(self._gang))
        for step in self._draw(there, 1).tolist():
            held = np.unique(pods.node[np.isin(pods.signature, self._gang[int(pods.signature[step])].members)])
            if len(held) <= _LARGEST_GANG_NODES:
                return np.union1d(nodes, held[free[held]])
        return nodes

    def _for_cost(self, cost: Ints, pods: Bindings, size: int, free: Bools, slack: Floats) -> Ints:
        """Nodes that are paid for but poorly used, nodes with room for their pods, and unused ones that cost less."""
        used = np.bincount(pods.node, minlength=len(free)) > 0
        whole = np.maximum(self.problem.start.free, 0) @ self._weights + 1e-12
        wasteful = self._draw((cost * (slack / whole + 0.01)) ** 2 * (used & free), max(size // 2, 1))
        if not len(wasteful):
            return wasteful
        rest = free.copy()
        rest[wasteful] = False
        signatures = pods.signature[np.isin(pods.node, wasteful)]
        rest &= np.any(
            [self.problem.start.copies(each) > 0 for each in self.rng.choice(signatures, 3).tolist()], axis=0
        )
        cheaper = self._draw(rest & ~used & (cost > 0) & (cost < cost[wasteful].sum()), size // 2 + 1)
        return np.concatenate(
            [wasteful, self._roomy(slack / whole, rest & (used | (cost == 0)), size - len(wasteful)), cheaper]
        )

    def _for_preference(self, goal: Goal, pods: Bindings, size: int, free: Bools, slack: Floats) -> Ints:
        """A pod that would rather be elsewhere, where it would rather be, and room for the pods that it displaces."""
        if goal.per_placement is None:
            counter = goal.per_domain[self.rng.integers(len(goal.per_domain))]
            traits_of, domain = self.problem.encoding.signatures.traits_of, counter.topology.domain
            own = np.unique(pods.node[np.isin(traits_of[pods.signature], list(counter.members))])[:_LARGEST_GANG_NODES]
            better = np.isin(domain, domain[own]) * 1.0 + 0.01
        else:
            best_gain = np.zeros(len(self._size), np.int64)
            for signature in np.unique(pods.signature).tolist():
                best_gain[signature] = goal.per_placement(signature).max()
            steps = self._draw((best_gain[pods.signature] - goal.placement_values(pods)) * free[pods.node], 1)
            if not len(steps):
                return steps
            own, gains = pods.node[steps], goal.per_placement(int(pods.signature[steps[0]]))
            better = np.maximum(gains - gains[own[0]], 0)
        nodes = np.union1d(own[free[own]], self._draw(better * free, (size + 1) // 2))
        return np.union1d(nodes, self._roomy(slack, free, size // 2))
