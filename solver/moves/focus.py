"""Choose what a step of the neighbourhood search frees, where running pods may move or be evicted."""

from __future__ import annotations

import numpy as np

from podfit.encoding.arrays import NO_INTS, Bools, Ints
from podfit.solver.bounds.removals import fewest_removals_by_node
from podfit.solver.goals import Goal
from podfit.solver.local.focus import Focus, FocusPicker
from podfit.solver.problem import NOWHERE
from podfit.solver.sampling import draw

_MOST_RECEIVERS = 12


class MoveFocusPicker(FocusPicker):
    """The pods of the freed nodes may also go to a few more nodes, the *receivers*, whose own pods stay."""

    def pick(self, goal: Goal, size: int, available: Bools) -> Focus:
        problem = self.problem
        assignment = self.assignment
        pending = NO_INTS
        if goal.per_node is not None:
            freed = self._for_cost(goal.per_node, size + 1, available)
        elif goal.per_pod is not None:
            worth = (goal.per_pod * (problem.waiting > 0))[assignment.signature]
            waiting = ~problem.is_running & (assignment.node == NOWHERE)
            freed, pending = self._nodes_for(draw(self.rng, worth * waiting), size)
        else:
            freed, pending = self._for_disruption(size)
        came_from_there = np.flatnonzero(np.isin(problem.initial.node, freed))
        pods = np.union1d(np.union1d(assignment.pods_on(freed), came_from_there), pending)
        if problem.eviction:
            return self._with_whole_gangs(pods, freed)
        nodes = np.concatenate([freed, self._receivers(pods), assignment.node[pods]])
        return Focus(pods, np.setdiff1d(nodes, [NOWHERE]))

    def _for_disruption(self, size: int) -> tuple[Ints, Ints]:
        """Nodes that pods left though they stay open, and others to try instead; and any pending pods to free too."""
        problem = self.problem
        assignment = self.assignment
        left_nodes = problem.initial.node[problem.displaced(assignment.layout)]
        freed = draw(self.rng, np.bincount(left_nodes, minlength=len(assignment.is_open)) * assignment.is_open, size)
        if problem.fleet.removable.any():
            removed = ~assignment.is_open & problem.fleet.removable
            freed = np.union1d(freed, draw(self.rng, removed, int(self.rng.integers(2))))
            roomy = draw(self.rng, (self._slack + 1e-9) * assignment.is_open, max(size + 1 - len(freed), 1))
            return np.union1d(freed, roomy), NO_INTS
        there = assignment.pods_on(freed)
        others, pending = self._nodes_for(self.rng.permutation(there[~problem.is_running[there]])[:1], size)
        return np.union1d(freed, others), pending

    def _receivers(self, pods: Ints) -> Ints:
        """Open nodes with room to spare, most of them with room for one of the pods."""
        assignment = self.assignment
        appeal = np.full(len(assignment.is_open), 0.01)
        for signature in self.rng.choice(assignment.signature[pods], 3).tolist() if len(pods) else ():
            appeal += self.problem.copies(assignment.state, signature) > 0
        return draw(self.rng, (self._slack + 1e-9) * appeal * assignment.is_open, _MOST_RECEIVERS)

    def _nodes_for(self, pods: Ints, size: int) -> tuple[Ints, Ints]:
        """For one pending pod or none: nodes that few removals would open to it; and it with its gang and its like."""
        if not len(pods):
            return NO_INTS, pods
        problem = self.problem
        layout = self.assignment.layout
        signature = int(layout.signature[pods[0]])
        pending = ~problem.is_running
        gang = self._quorum_of[signature].members if signature in self._quorum_of else ()
        alike = np.flatnonzero((layout.signature == signature) & pending & (layout.node == NOWHERE))
        pods = np.union1d(np.flatnonzero(np.isin(layout.signature, gang) & pending), [*pods, *alike[:size]])
        limits = problem.copies(problem.start, signature)
        residents = layout[problem.surviving(layout)]
        removals = fewest_removals_by_node(problem, self.assignment.state.free, residents, signature)[:, 0]
        appeal = (limits > 0) * (1.0 + np.minimum(removals, 100)) ** -self.rng.choice([1, 4])
        for group in problem.encoding.rules(signature).groups:
            if group.required and appeal.any():
                domain = group.counter.topology.domain
                appeal *= domain == domain[draw(self.rng, appeal)]
        needed = int(np.ceil(np.count_nonzero(layout.signature[pods] == signature) / max(limits.max(), 1)))
        nodes = np.append(draw(self.rng, appeal, size + needed), layout.node[pods])
        return np.setdiff1d(nodes, [NOWHERE]), pods

    def _with_whole_gangs(self, pods: Ints, nodes: Ints) -> Focus:
        """All running members of their gangs too, and the pending pods that are placed where those run."""
        problem = self.problem
        assignment = self.assignment
        assert problem.eviction is not None
        signatures = set(assignment.signature[pods].tolist())
        gangs = (minimum.quorum.members for minimum in problem.eviction.gang_minimums)
        mates = [member for members in gangs if not signatures.isdisjoint(members) for member in members]
        pods = np.union1d(pods, np.flatnonzero(np.isin(assignment.signature, mates) & problem.is_running))
        nodes = np.setdiff1d(np.concatenate([nodes, problem.initial.node[pods], assignment.node[pods]]), [NOWHERE])
        there = assignment.pods_on(nodes)
        return Focus(np.union1d(pods, there[~problem.is_running[there]]), nodes)
