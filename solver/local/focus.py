"""Choose the nodes and pods that a step of the neighbourhood search frees."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from podfit.encoding.arrays import NO_INTS, Bools, Floats, Ints, ranks_within
from podfit.encoding.resources import POD_SLOT
from podfit.solver.assignment import Assignment
from podfit.solver.goals import Goal
from podfit.solver.incumbent import Incumbent
from podfit.solver.problem import NOWHERE
from podfit.solver.sampling import draw

_WAITING_SIGNATURES = 6
_LARGEST_GANG_NODES = 64


class Focus(NamedTuple):
    pods: Ints
    """The rows of the layout that are decided again."""
    nodes: Ints
    """Where they may go."""


class FocusPicker:
    """Looks at `assignment` as it is at each call."""

    def __init__(self, best: Incumbent, assignment: Assignment) -> None:
        self.best = best
        self.problem = best.problem
        self.assignment = assignment
        self.rng = best.rng
        self._quorum_of = {each: quorum for quorum in self.problem.quorums for each in quorum.members}
        self._fits_nowhere = np.zeros(len(self.problem.wanted), bool)

    def pick(self, goal: Goal, size: int, available: Bools) -> Focus:
        """About `size` of the `available` nodes, chosen to give the goal a chance to rise."""
        if goal.per_pod is not None:
            return self._for_admission(goal.per_pod, size, available)
        if (self.assignment.node == NOWHERE).all():
            return Focus(NO_INTS, NO_INTS)
        if goal.per_node is not None:
            return self.focus_on(self._for_cost(goal.per_node, size, available), NO_INTS)
        return self.focus_on(self._for_preference(goal, size, available), NO_INTS)

    def focus_on(self, nodes: Ints, signatures: Ints) -> Focus:
        """All pods on the nodes, and as many waiting pods of each of those signatures as the nodes have slots."""
        assignment = self.assignment
        chosen = np.zeros(len(self.problem.wanted), bool)
        chosen[signatures] = True
        waiting = np.flatnonzero((assignment.node == NOWHERE) & chosen[assignment.signature])
        slots = np.maximum(self.problem.start.free[nodes, POD_SLOT], 0).sum()
        waiting = waiting[ranks_within(assignment.signature[waiting]) < slots]
        return Focus(np.concatenate([assignment.pods_on(nodes), waiting]), nodes)

    @property
    def _slack(self) -> Floats:
        """(nodes,): what is free on each, on one scale."""
        slack: Floats = np.maximum(self.assignment.state.free, 0) @ self.problem.scarcity
        return slack

    def _roomy(self, slack: Floats, allowed: Bools, count: int) -> Ints:
        """Some nodes with room to spare, and some of any kind."""
        roomy = draw(self.rng, (slack ** self.rng.choice([1, 2, 4]) + 1e-12) * allowed, (2 * count + 2) // 3)
        others = allowed.copy()
        others[roomy] = False
        return np.concatenate([roomy, draw(self.rng, others, count - len(roomy))])

    def _for_admission(self, worth: Ints, size: int, available: Bools) -> Focus:
        """A waiting pod that is worth much for its size, nodes that it could use, and nodes for those it displaces."""
        problem = self.problem
        placed = self.assignment.state.bound - problem.start.bound
        waiting = (problem.wanted > placed) & ~self._fits_nowhere
        density = waiting * worth / problem.size
        appeal = (density / max(density.max(), 1e-300)) ** self.rng.choice([1, 4])
        for target in draw(self.rng, appeal, len(appeal)).tolist():
            limits = self.best.limits(target)
            if limits.any():
                break
            self._fits_nowhere[target] = True
        else:
            return Focus(NO_INTS, NO_INTS)
        slack = self._slack
        usable = available & (limits > 0)
        for group in problem.encoding.rules(target).groups:
            if group.required and usable.any():
                domain = group.counter.topology.domain
                usable &= domain == domain[draw(self.rng, (slack + 1e-12) * usable)[0]]
        count = (size + 1) // 2
        if (quorum := self._quorum_of.get(target)) and not quorum.met(placed):
            count += min(int(np.ceil(problem.wanted[target] / limits.max())), _LARGEST_GANG_NODES)
        nodes = self._roomy(slack, usable, count)
        rest = available & np.isin(problem.component, problem.component[limits > 0])
        rest[nodes] = False
        nodes = np.concatenate([nodes, self._roomy(slack, rest, size // 2)])
        if self._quorum_of and self.rng.random() < 0.7:
            nodes = self._with_a_whole_gang(nodes, available)
        signatures = [target, *draw(self.rng, appeal + 1e-9 * waiting, _WAITING_SIGNATURES).tolist()]
        traits_of = problem.encoding.signatures.traits_of
        if tied := problem.couplings.ordering_groups.get(int(traits_of[target])):
            signatures += draw(self.rng, waiting & np.isin(traits_of, list(tied)), _WAITING_SIGNATURES).tolist()
        signatures += [mate for each in signatures if each in self._quorum_of for mate in self._quorum_of[each].members]
        return self.focus_on(nodes, np.array(signatures, np.int64))

    def _with_a_whole_gang(self, nodes: Ints, available: Bools) -> Ints:
        """A gang can give way or change racks only if all its pods are freed."""
        assignment = self.assignment
        there = assignment.signature[assignment.pods_on(nodes)]
        for signature in there[draw(self.rng, np.isin(there, list(self._quorum_of)))].tolist():
            members = np.isin(assignment.signature, self._quorum_of[signature].members)
            hosts = np.setdiff1d(assignment.node[members], [NOWHERE])
            if len(hosts) <= _LARGEST_GANG_NODES:
                return np.union1d(nodes, hosts[available[hosts]])
        return nodes

    def _for_cost(self, cost: Ints, size: int, available: Bools) -> Ints:
        """Nodes that are paid for but poorly used, nodes with room for their pods, and unused ones that cost less."""
        problem = self.problem
        assignment = self.assignment
        used = problem.used(assignment.layout)
        idle = self._slack / (np.maximum(problem.start.free, 0) @ problem.scarcity + 1e-12)
        wasteful = draw(self.rng, (cost * (idle + 0.01)) ** 2 * (used & available), max(size // 2, 1))
        if not len(wasteful):
            return wasteful
        rest = available.copy()
        rest[wasteful] = False
        signatures = self.rng.choice(assignment.signature[assignment.pods_on(wasteful)], 3).tolist()
        rest &= np.any([problem.start.copies(each) > 0 for each in signatures], axis=0)
        cheaper = draw(self.rng, rest & ~used & (cost > 0) & (cost < cost[wasteful].sum()), size // 2 + 1)
        roomy = self._roomy(idle, rest & (used | (cost == 0)), size - len(wasteful))
        return np.concatenate([wasteful, roomy, cheaper])

    def _for_preference(self, goal: Goal, size: int, available: Bools) -> Ints:
        """A pod that would rather be elsewhere, where it would rather be, and room for the pods that it displaces."""
        layout = self.assignment.layout
        pods = layout[layout.node != NOWHERE]
        if goal.per_placement is None:
            counter = goal.per_domain[self.rng.integers(len(goal.per_domain))]
            domain = counter.topology.domain
            own = np.unique(pods.node[self.problem.counted_by(counter)[pods.signature]])[:_LARGEST_GANG_NODES]
            better = np.isin(domain, domain[own]) + 0.01
        else:
            best_gain = np.zeros(len(self.problem.wanted), np.int64)
            for signature in np.unique(pods.signature).tolist():
                best_gain[signature] = goal.per_placement(signature).max()
            regret = best_gain[pods.signature] - goal.placement_values(pods)
            steps = draw(self.rng, regret * available[pods.node])
            if not len(steps):
                return steps
            own = pods.node[steps]
            gains = goal.per_placement(int(pods.signature[steps[0]]))
            better = np.maximum(gains - gains[own[0]], 0)
        nodes = np.union1d(own[available[own]], draw(self.rng, better * available, (size + 1) // 2))
        return np.union1d(nodes, self._roomy(self._slack, available, size // 2))
