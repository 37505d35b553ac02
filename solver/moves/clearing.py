"""Admit pending pods one at a time, each on the node from which the fewest running pods must be cleared."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from podfit.encoding.arrays import UNLIMITED, Bools, Floats, Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.gangs import Quorum
from podfit.solver.bounds.removals import fewest_removals_by_node
from podfit.solver.budget import Budget
from podfit.solver.incumbent import Incumbent
from podfit.solver.layouts import layout_values, layout_violation
from podfit.solver.moves.ejection import EjectionSearch
from podfit.solver.problem import NOWHERE

_NODES_TRIED = 6
_DOMAINS_TRIED = 4
_MOST_CHECKPOINTS = 16
_RESEATING_PATIENCE = 10


class _Estimate(NamedTuple):
    """What it costs to make room for a pod of one signature on each node, while that much is free."""

    signature: int
    free: Ints
    cost: Floats


class DirectMoves(NamedTuple):
    """No node both loses and gains a running pod, so a node that is cleared can stay cordoned until all have moved."""

    snug: bool
    """Moved pods go to the fullest nodes. Otherwise they go to the emptiest, which leaves room for error."""
    lowest_priority: float
    """No node is cleared for a pod below it."""


def admit_by_clearing(best: Incumbent, layout: Bindings, budget: Budget, direct: DirectMoves | None = None) -> None:
    """Admit what a layout leaves waiting, the highest priority first, and offer the result."""
    problem = best.problem
    clearing = _Clearing(best, layout, direct)
    fits_nowhere: set[int] = set()
    checkpoints = []
    for pods, is_gang in clearing.pods_and_gangs():
        if not budget.left:
            break
        signature = int(layout.signature[pods[0]])
        if not is_gang and signature in fits_nowhere:
            continue
        if clearing.admit_together(pods, budget):
            checkpoints.append(clearing.seating.layout)
        elif problem.target[pods[0]] == NOWHERE:
            fits_nowhere.add(signature)
        if len(checkpoints) > _MOST_CHECKPOINTS:
            del checkpoints[-2::-2]
    # If no steps lead to the last layout, some may lead to an earlier one.
    finishing = budget.overtime()
    for checkpoint in reversed(checkpoints):
        if not finishing.left or best.offer_layout(checkpoint, finishing).solution:
            break


class _Clearing:
    def __init__(self, best: Incumbent, layout: Bindings, direct: DirectMoves | None) -> None:
        problem = best.problem
        self._direct = direct
        self.problem = problem
        self.goals = best.goals
        self.seating = EjectionSearch(problem, layout, best.rng)
        self.seating.pushable &= problem.is_running
        self._goes_in_a_group: Bools = np.array([bool(each.colocations) for each in problem.encoding.templates], bool)
        self._goes_in_a_group[[each for quorum in problem.quorums for each in quorum.members]] = True
        minimums = problem.eviction.gang_minimums if problem.eviction else ()
        self._minimum_of = {member: minimum for minimum in minimums for member in minimum.quorum.members}
        self._cost = self._removal_costs()
        self._estimate: _Estimate | None = None

    def _removal_costs(self) -> Floats:
        """(signatures,): of removing one pod. A gang with no member to spare goes whole."""
        problem = self.problem
        if problem.eviction is None:
            return 1 + 0.1 * problem.size / float(problem.size.max())
        rank = np.unique(problem.encoding.priority, return_inverse=True)[1]
        cost: Floats = 1 + 0.1 * rank / (rank.max() + 1)
        for minimum in problem.eviction.gang_minimums:
            if any(problem.running[list(signatures)].sum() == least for signatures, least in minimum.quorum.needs):
                members = list(minimum.quorum.members)
                cost[members] *= problem.running[members].sum() if minimum.expendable else 1e6
        return cost

    def pods_and_gangs(self) -> Iterator[tuple[Ints, bool]]:
        """The waiting pods, each alone or with the rest of its gang; and whether they are a gang."""
        problem = self.problem
        signature = self.seating.signature
        waiting = self.seating.without_node(np.flatnonzero(~problem.is_running & (problem.waiting > 0)[signature]))
        theirs = signature[waiting]
        waiting = waiting[np.lexsort((-problem.size[theirs], -problem.encoding.priority[theirs]))]
        gang_of = problem.gang_of
        seen: set[Quorum] = set()
        for pod in waiting.tolist():
            gang = gang_of.get(int(signature[pod]))
            if gang is None:
                yield np.array([pod]), False
            elif gang not in seen:
                seen.add(gang)
                yield waiting[np.isin(signature[waiting], gang.members)], True

    def admit_together(self, pods: Ints, budget: Budget) -> bool:
        """Try the most promising domains, and keep the best. Returns whether any pod was admitted."""
        problem = self.problem
        seating = self.seating
        if not self._goes_in_a_group[seating.signature[pods[0]]]:
            return self._admit(int(pods[0]), seating.is_open, budget)
        before = seating.layout
        best = before
        best_values = layout_values(problem, self.goals, before)
        for within in self._domains(pods):
            seating.put_back(before)
            refused = set()
            for pod in pods.tolist():
                if seating.signature[pod] not in refused and not self._admit(pod, within, budget):
                    refused.add(seating.signature[pod])
            layout = seating.layout
            values = layout_values(problem, self.goals, layout)
            if values > best_values and not layout_violation(problem, layout):
                best = layout
                best_values = values
        seating.put_back(best)
        return best is not before

    def _removable_for(self, signature: int, pods: Ints) -> Ints:
        """Those of the pods that could make way for a pending one."""
        problem = self.problem
        chosen = problem.is_running[pods]
        if problem.eviction:
            priority = problem.encoding.priority[self.seating.signature[pods]]
            chosen &= priority < problem.eviction.preempts_below[signature]
        return pods[np.flatnonzero(chosen)]

    def _clearing_costs(self, signature: int, within: Bools) -> Floats:
        """(nodes,): about what it costs to make room for one pod. Only nodes that changed are judged again."""
        seating = self.seating
        free = seating.state.free
        known = self._estimate if self._estimate and self._estimate.signature == signature else None
        changed = (free != known.free).any(axis=1) if known else np.ones(len(free), bool)
        pods = self._removable_for(signature, seating.pods_on(np.flatnonzero(changed)))
        residents = Bindings.of(seating.signature[pods], seating.node[pods])
        removals = fewest_removals_by_node(self.problem, free, residents, signature)[:, 0]
        counts = np.bincount(residents.node, minlength=len(free))
        typical = np.bincount(residents.node, self._cost[residents.signature], len(free)) / np.maximum(counts, 1)
        cost = np.where(removals < UNLIMITED, removals * np.maximum(typical, 1), np.inf)
        if known:
            cost = np.where(changed, cost, known.cost)
        self._estimate = _Estimate(signature, free.copy(), cost)
        return np.where(seating.clearable_nodes(signature) & within, cost, np.inf)

    def _domains(self, pods: Ints) -> Iterator[Bools]:
        """The nodes of each rack or block in which the pods are cheapest to admit, or else all the open nodes."""
        problem = self.problem
        seating = self.seating
        signature = int(seating.signature[pods[0]])
        group = next((each for each in problem.encoding.rules(signature).groups if each.required), None)
        if group is None or seating.state.tally(group.counter).any():
            yield seating.is_open
            return
        domain = group.counter.topology.domain
        count = np.count_nonzero(seating.signature[pods] == signature)
        cost = self._clearing_costs(signature, seating.is_open)
        slots = problem.copies(problem.start, signature)
        totals = {}
        for each in np.unique(domain[cost < np.inf]).tolist():
            nodes = np.flatnonzero((domain == each) & (cost < np.inf))
            places = np.sort(np.repeat(cost[nodes], np.minimum(slots[nodes], count)))[:count]
            totals[each] = -len(places), places.sum()
        for each in sorted(totals, key=totals.__getitem__)[:_DOMAINS_TRIED]:
            yield domain == each

    def _admit(self, pod: int, within: Bools, budget: Budget) -> bool:
        problem = self.problem
        seating = self.seating
        signature = int(seating.signature[pod])
        if problem.quotas and not problem.quota_left(signature, seating.state.bound - problem.start.bound):
            return False
        if problem.target[pod] != NOWHERE:
            within = within & (np.arange(len(within)) == problem.target[pod])
        budget.count_arrays(60, len(within))
        if seating.put_if_feasible(pod, within):
            return True
        if not budget.left:
            return False
        if self._direct:
            if problem.encoding.priority[signature] < self._direct.lowest_priority:
                return False
            within = within & ~problem.used(seating.layout[problem.displaced(seating.layout)])
        budget.count_arrays(200, len(seating.node) // 8)
        estimate = self._clearing_costs(signature, within)
        options = []
        for node in np.argsort(estimate, kind="stable")[: _NODES_TRIED * (4 if self._direct else 1)].tolist():
            if estimate[node] == np.inf:
                break
            residents = self._removable_for(signature, seating.pods_on([node]))
            # A pod that has moved already can move elsewhere for nothing.
            cost = self._cost[seating.signature[residents]] * np.where(problem.initial.node[residents] == node, 1, 0.01)
            chosen = seating.pods_in_the_way(signature, node, residents, cost)
            if chosen is not None:
                victims = self._with_their_gangs(residents[chosen])
                options.append((len(victims) if problem.eviction else 0, cost[chosen].sum(), node, victims))
        before = seating.layout
        for *_, node, victims in sorted(options, key=lambda option: option[:3]):
            if seating.replace(pod, node, victims) and self._can_go(victims, budget):
                return True
            seating.put_back(before)
        return False

    def _with_their_gangs(self, victims: Ints) -> Ints:
        """The victims, and the rest of each gang that they leave below its minimum."""
        signature = self.seating.signature
        touched = {self._minimum_of[each] for each in signature[victims].tolist() if each in self._minimum_of}
        if not touched:
            return victims
        alive = np.setdiff1d(np.flatnonzero(self.problem.is_running & (self.seating.node != NOWHERE)), victims)
        kept = np.bincount(signature[alive], minlength=len(self.problem.running))
        lost = [member for minimum in touched if minimum.broken(kept) for member in minimum.quorum.members]
        return np.union1d(victims, alive[np.isin(signature[alive], lost)])

    def _can_go(self, victims: Ints, budget: Budget) -> bool:
        """Whether the pods that were lifted may be evicted or, if they are to move, find other places."""
        problem = self.problem
        seating = self.seating
        if self._direct:
            cleared = problem.used(problem.initial[problem.displaced(seating.layout)])
            return not len(seating.fill(victims, budget, self._direct.snug, seating.is_open & ~cleared))
        if (rules := problem.eviction) is None:
            return not len(seating.seat(victims, _RESEATING_PATIENCE, budget))
        evicted = seating.signature[problem.is_running & (seating.node == NOWHERE)]
        gone = np.bincount(evicted, minlength=len(problem.running))
        if not rules.allows(gone):
            return False
        return not any(each.broken(problem.running - gone) for each in rules.gang_minimums if not each.expendable)
