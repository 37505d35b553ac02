"""The most whole copies of a set of pods that fit, beside other pods that must all keep a place."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from podfit.encoding.arrays import UNLIMITED, Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.constraints import Capacity, Topology
from podfit.encoding.model import Gang
from podfit.encoding.rules.colocation import ColocatedGroup
from podfit.encoding.state import State
from podfit.solver.budget import Budget
from podfit.solver.couplings import Couplings
from podfit.solver.feasibility import place_all
from podfit.solver.models.capacity import usable_room
from podfit.solver.problem import Problem
from podfit.solver.sequential.kube_placer import KubePlacer
from podfit.solver.sequential.scheduler import QueueRun, Scheduler, runs_of, seeded_ties
from podfit.solver.sequential.uncontended import fill
from podfit.solver.verify.replay import check_plan


def most_copies(state: State, copy: Ints, following: Ints) -> int:
    """A bound by counting, from the signatures of the pods of one copy and of the same pods in the next."""
    members = Counter(copy.tolist())
    twins = dict(zip(copy.tolist(), following.tolist(), strict=True))
    room = {signature: state.copies(signature, twin) for signature, twin in twins.items()}
    alike = np.array_equal(copy, following)
    context = state.encoding.context
    most = int(_per_domain(state, members, room, context.whole_cluster(), alike).sum())
    groups: defaultdict[ColocatedGroup, Counter[int]] = defaultdict(Counter)
    for signature, count in members.items():
        for group in state.encoding.rules(signature).groups:
            if group.required:
                groups[group][signature] = count
    # Groups of one shape draw on the same domains: two to a copy, with room for seven, make three copies.
    slots: defaultdict[object, list[Ints]] = defaultdict(list)
    for group, inside in groups.items():
        topology = group.counter.topology
        alone = all(_is_exclusive(state, each) for each in inside)
        fitting = np.minimum(_per_domain(state, inside, room, topology, alike), 1 if alone else UNLIMITED)
        shape = Counter[object]()
        for signature, count in inside.items():
            shape[state.encoding.templates[signature].spec, room[signature].tobytes()] += count
        slots[topology, alone or frozenset(shape.items())].append(fitting)
        most = min(most, int(fitting.sum()))
    return min([most, *(int(np.max(each, axis=0).sum()) // len(each) for each in slots.values())])


def _is_exclusive(state: State, signature: int) -> bool:
    """Whether the pod's one required group has its domain to itself."""
    return [each.exclusive for each in state.encoding.templates[signature].colocations if each.required] == [True]


def _per_domain(
    state: State, members: Mapping[int, int], room: Mapping[int, Ints], topology: Topology, alike: bool
) -> Ints:
    """(domains,): the most copies that each holds. Each member needs its slots, and all together their resources."""

    def totals(amounts: Ints) -> Ints:
        sums = np.zeros(topology.size + 1, object if amounts.sum(dtype=float) > 2**62 else np.int64)
        np.add.at(sums, topology.domain, amounts.astype(sums.dtype))
        return sums[:-1]

    demand = state.encoding.resources.demand[list(members)]
    most = np.min([totals(room[signature]) // count for signature, count in members.items()], axis=0)
    free = usable_room(state.free, demand)
    usable = np.array([room[signature] > 0 for signature in members])
    # What is proved of an opaque filter holds for the copies that are encoded, and maybe not for the others.
    implied = range(0) if alike else state.encoding.resources.implied_columns
    for column, amounts in enumerate(demand.T.tolist()):
        if column in implied:
            continue
        needed = sum(amount * count for amount, count in zip(amounts, members.values(), strict=True))
        if 0 < needed < 2**62:
            most = np.minimum(most, totals(free[:, column] * usable[demand[:, column] > 0].any(axis=0)) // needed)
    return np.asarray(most, np.int64)


@dataclass(frozen=True)
class Copies:
    """A number of copies that fit, with the plan that shows it."""

    count: int
    plan: Bindings
    """Of the other pods and of that many copies."""


class CopySearch:
    """Finds how many copies fit beside *the others*: the cluster's own pending pods that must keep a place.

    `copies` is (copies on offer, pods of one): their signatures. None of those is among the others'.
    """

    def __init__(self, start: State, gangs: Mapping[str, Gang], copies: Ints, seed: int) -> None:
        self.start = start
        self.gangs = gangs
        self.copies = copies
        self.seed = seed
        self._signatures = np.unique([copies[:2], copies[-2:]])

    def problem(self, others: Ints, count: int) -> Problem:
        return Problem(self.start, np.concatenate([others, self.copies[:count].ravel()]), self.gangs)

    def filled(self, others: Bindings) -> Copies | None:
        """The copies that fit on top of a plan. None unless their pods are all equal and any scheduler fits as many."""
        if len(self._signatures) != 1:
            return None
        if self.start.encoding.queue_limits and self.problem(others.signature, len(self.copies)).quotas:
            return None
        signature = int(self._signatures[0])
        size = self.copies.shape[1]
        state = self.start
        if len(others):
            state = state.copy()
            state.add(others)
        if (nodes := fill(state, signature, self.copies.size)) is None:
            return None
        added = Bindings.of(signature, nodes[: len(nodes) // size * size])
        if state.encoding.devices:
            added = state.copy().add(added)
        return Copies(len(nodes) // size, Bindings.join([others, added]))

    def under_kube(self, others: Bindings, budget: Budget) -> tuple[Copies, bool]:
        """Copies arrive one after another, until one is not placed whole. Also: whether the time was enough."""
        if filled := self.filled(others):
            return filled, True
        problem = self.problem(others.signature, len(self.copies))
        placer = KubePlacer(problem.after(others), seeded_ties(len(self.start.free), self.seed), budget)
        scheduler = Scheduler(problem, placer, others.counts(len(problem.wanted)))
        size = self.copies.shape[1]
        if len(self._signatures) == 1:
            added = scheduler.schedule([QueueRun(int(self._signatures[0]), self.copies.size)])
            count = len(added) // size
            parts = [added[: len(added) // size * size]]
        else:
            parts = []
            for copy in self.copies:
                if len(added := scheduler.schedule(runs_of(copy))) < size:
                    break
                parts.append(added)
            count = len(parts)
        return Copies(count, Bindings.join([others, *parts])), count == len(self.copies) or budget.left > 0

    def best(self, others: Bindings, found: Copies, bound: int, budget: Budget) -> tuple[Copies, int]:
        """Improve on what was `found` and on a bound. The others may go to other nodes than they have in their plan."""
        if (filled := self.filled(others)) and filled.count >= found.count:
            found = filled
            if not len(others) and filled.count < len(self.copies):
                bound = filled.count
        if found.count < min(bound, len(self.copies)):
            found, bound = self._search(others, found, bound, budget, greedy=filled is None)
        check_plan(self.problem(others.signature, found.count), found.plan)
        return found, bound

    def _search(self, others: Bindings, found: Copies, bound: int, budget: Budget, greedy: bool) -> tuple[Copies, int]:
        """Bisect by `greedy` packing, then by searching; then spend the time that is left on the ends of the gap."""
        monotone = self._is_monotone(others.signature)
        size = self.copies.shape[1]

        def attempt(count: int, part: Budget, search: bool = True) -> bool:
            nonlocal found, bound
            budget.report(f"copies: {found.count:,}, bound {bound:,}; trying {count:,}")
            budget.count_arrays(20, count * size + len(self.start.free))
            start = found.plan if search else others
            result = place_all(self.problem(others.signature, count), start, part, self.seed, search=search)
            if result.fits:
                found = Copies(count, result.plan)
            elif result.fits is False and (monotone or count == bound):
                # A smaller number of copies is a partial plan of this problem, so the bound on pods holds for it too.
                bound = min(bound, max((result.most - len(others)) // size, found.count))
            return bool(result.fits)

        for search in (False, True) if greedy else (True,):
            stage = budget.part(0.7 if search else 0.3)
            ceiling = min(bound, len(self.copies))
            count = ceiling
            while found.count < ceiling and stage.left:
                steps = math.log2(ceiling - found.count) + 1
                if not attempt(count, stage.part(min(1.5 / steps, 1) if search else 1), search):
                    ceiling = min(count - 1, bound)
                count = (found.count + ceiling + 1) // 2
        while found.count < min(bound, len(self.copies)) and budget.left:
            before = found.count, bound
            if not monotone and bound <= len(self.copies):
                attempt(bound, budget.part(0.5))
            if before == (found.count, bound):
                attempt(found.count + 1, budget)
            if before == (found.count, bound):
                break
        return found, bound

    def _is_monotone(self, others: Ints) -> bool:
        """Whether a plan stays valid without its last copy, so that a number that fails rules out all above it.

        It does unless spread or affinity ties a copy's pod to an unlike pod, which it may be needed by.
        """
        encoding = self.start.encoding
        pending = np.bincount(np.concatenate([others, self.copies[:2].ravel()]), minlength=len(encoding.signatures))
        if not all(isinstance(each, Capacity) for each in encoding.opaque_filters(np.flatnonzero(pending))):
            return False
        groups = Couplings(encoding, pending).ordering_groups
        traits_of = encoding.signatures.traits_of
        first = set(self.copies[0].tolist())
        second = set(self.copies[:2][-1].tolist())
        for signature in first:
            group = list(groups.get(encoding.traits_of[signature], ()))
            tied = np.flatnonzero(np.isin(traits_of, group) & (pending > 0))
            if len(tied) > 1 and not set(tied.tolist()) <= first - second:
                return False
        return True
