"""Work through a queue one pod or gang at a time. With a `KubePlacer` this is what kube-scheduler does."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.gangs import Quorum
from podfit.encoding.rules.colocation import ColocatedGroup
from podfit.solver.budget import Budget
from podfit.solver.problem import Problem
from podfit.solver.sequential.kube_placer import KubePlacer
from podfit.solver.sequential.runs import Placer, Ranking

_MOST_DOMAINS_TRIED = 8


class QueueRun(NamedTuple):
    """Equal pods that stand together in a queue."""

    signature: int
    pods: int
    place: int = 0
    """Where the first of them stands."""


def runs_of(queue: Ints) -> list[QueueRun]:
    starts = np.flatnonzero(np.diff(queue, prepend=-1))
    return list(map(QueueRun, queue[starts].tolist(), np.diff(starts, append=len(queue)).tolist(), starts.tolist()))


def seeded_ties(nodes: int, seed: int) -> Ints:
    return np.random.default_rng(seed).permutation(nodes)


class Scheduler:
    """Adds to a valid plan, so that each step is valid too. `placer.state` must hold what is `placed` so far."""

    def __init__(self, problem: Problem, placer: Placer, placed: Ints | None = None, explain: bool = False) -> None:
        self.problem = problem
        self.placer = placer
        self.state = placer.state
        self.placed = np.zeros_like(problem.wanted) if placed is None else placed.copy()
        self.refusals: dict[int, str] | None = {} if explain else None
        """For the run at each place in the queue, why its last attempt ended."""
        self._gang_of = problem.gang_of
        self._wait_of = {quorum.members[0]: quorum for quorum in problem.quorums if not quorum.is_gang}
        self._within: Mapping[int, Bools] = {}

    def schedule(self, runs: list[QueueRun], within: Mapping[int, Bools] | None = None) -> Bindings:
        """Try each run, on the nodes `within` for its signature. Try again what a later binding may have helped."""
        self._within = within or {}
        runs = [run for run in runs if self.problem.wanted[run.signature]]
        parts = []
        while runs:
            retry = []
            last_binding = -1
            for number, unit in enumerate(self._units(runs)):
                if not self.placer.budget.left:
                    break
                bound, rest = self._try(unit)
                if len(bound):
                    parts.append(bound)
                    last_binding = number
                if any(self._others_can_help(run.signature) for run in rest):
                    retry.append((number, rest))
            runs = [run for _, rest in retry for run in rest] if retry and retry[0][0] <= last_binding else []
        return Bindings.join(parts)

    def trial(self, runs: list[QueueRun]) -> int:
        """How many of a gang's pods find a node, whatever its minimum. None of them stays bound."""
        bound, _ = self._until_stuck(runs)
        self._undo(bound)
        return len(bound)

    def _others_can_help(self, signature: int) -> bool:
        return signature in self._wait_of or self.state.encoding.rules(signature).others_can_help

    def _units(self, runs: list[QueueRun]) -> list[list[QueueRun]]:
        """A gang is tried whole, where its first member stands."""
        units: dict[Quorum | int, list[QueueRun]] = {}
        for number, run in enumerate(runs):
            units.setdefault(self._gang_of.get(run.signature, number), []).append(run)
        return list(units.values())

    def _try(self, unit: list[QueueRun]) -> tuple[Bindings, list[QueueRun]]:
        """What was bound, and what is left of the unit."""
        quorum = self._gang_of.get(unit[0].signature)
        if quorum is None:
            return self._in_one_domain(unit)
        attempts = [unit]
        if len(unit) > 1:
            # In queue order the optional members, or the small ones, may take the room that the others need.
            size = self.state.encoding.resources.demand / np.maximum(self.state.free.max(axis=0, initial=0), 1)
            largest_first = sorted(unit, key=lambda run: -size[run.signature].max())
            attempts += [self._needed_first(largest_first, quorum), self._needed_first(largest_first[::-1], quorum)]
        for runs in dict.fromkeys(map(tuple, attempts)):
            bound, rest = self._until_stuck(list(runs))
            if quorum.met(self.placed):
                return bound, rest
            self._undo(bound)
        return Bindings(), unit

    def _needed_first(self, runs: list[QueueRun], quorum: Quorum) -> list[QueueRun]:
        """The runs, split so that just the pods that the gang's minimums need come first."""
        taken = dict.fromkeys(runs, 0)
        for signatures, least in sorted(quorum.needs, key=lambda need: len(need[0])):
            members = [run for run in runs if run.signature in signatures]
            short = least - sum(taken[run] for run in members)
            for run in members:
                more = max(min(short, run.pods - taken[run]), 0)
                taken[run] = taken[run] + more
                short = short - more
        parts = [run._replace(pods=count) for run, count in taken.items()]
        parts += [run._replace(pods=run.pods - count) for run, count in taken.items()]
        return [run for run in parts if run.pods]

    def _until_stuck(self, runs: list[QueueRun]) -> tuple[Bindings, list[QueueRun]]:
        """Members of a gang may need each other, so go round until no more can be placed."""
        parts = []
        while True:
            blocks: dict[tuple[ColocatedGroup, ...], list[QueueRun]] = {}
            for run in runs:
                blocks.setdefault(self.state.encoding.rules(run.signature).groups, []).append(run)
            results = [self._in_one_domain(block) for block in blocks.values()]
            parts += [bound for bound, _ in results]
            runs = [run for _, rest in results for run in rest]
            if not any(len(bound) for bound, _ in results) or not any(
                self._others_can_help(run.signature) for run in runs
            ):
                return Bindings.join(parts), runs

    def _in_one_domain(self, runs: list[QueueRun]) -> tuple[Bindings, list[QueueRun]]:
        """Place runs that share their topology requests: all in one domain if any has room, else as many as can be."""
        if not self.state.encoding.rules(runs[0].signature).groups:
            return self._place_runs(runs, None)
        for domain in self._roomy_domains(runs):
            bound, rest = self._place_runs(runs, domain)
            if not rest:
                return bound, rest
            self._undo(bound)
        groups = self.state.encoding.rules(runs[0].signature).groups
        fixed = next((each for each in groups if each.required and not self.state.tally(each.counter).any()), None)
        if fixed is None or not fixed.counter.topology.size:
            return self._place_runs(runs, None)
        most = sum(np.minimum(self._slots(run, fixed), run.pods) for run in runs)
        return self._place_runs(runs, fixed.counter.topology.domain == np.argmax(most))

    def _roomy_domains(self, runs: list[QueueRun]) -> Iterator[Bools]:
        """The domains that could hold all the runs: the narrowest level first, and within it the tightest fit."""
        for group in self.state.encoding.rules(runs[0].signature).groups:
            slots = np.array([self._slots(run, group) / run.pods for run in runs]).min(axis=0)
            if (started := self.state.tally(group.counter)[:-1]).any():
                slots *= started > 0
            roomy = np.flatnonzero(slots >= 1)
            for domain in roomy[np.argsort(slots[roomy], kind="stable")][:_MOST_DOMAINS_TRIED]:
                yield group.counter.topology.domain == domain

    def _slots(self, run: QueueRun, group: ColocatedGroup) -> Ints:
        """(domains,): how many pods of the run each could take."""
        topology = group.counter.topology
        copies = self.state.copies(run.signature)
        if run.signature in self._within:
            copies *= self._within[run.signature]
        return np.bincount(topology.domain + 1, copies, topology.size + 1)[1:].astype(np.int64)

    def _place_runs(self, runs: list[QueueRun], domain: Bools | None) -> tuple[Bindings, list[QueueRun]]:
        """Place each run on the nodes of `domain`, or on any. Returns what was bound, and what is left."""
        parts = []
        rest = []
        for run in runs:
            wait = self._wait_of.get(run.signature)
            within = self._within.get(run.signature)
            if domain is not None:
                within = domain if within is None else domain & within
            if wait and not wait.met(self.placed):
                rest.append(run)
                continue
            allowed = min(run.pods, self.problem.quota_left(run.signature, self.placed))
            parts.append(self.placer.place(run.signature, allowed, within))
            self.placed[run.signature] += len(parts[-1])
            if len(parts[-1]) < run.pods:
                rest.append(run._replace(pods=run.pods - len(parts[-1])))
                if self.refusals is not None and self.placer.budget.left:
                    self.refusals[run.place] = self.placer.why_refused(run.signature)
        return parts[0] if len(parts) == 1 else Bindings.join(parts), rest

    def _undo(self, bound: Bindings) -> None:
        self.state.remove(bound)
        np.subtract.at(self.placed, bound.signature, 1)


@dataclass(frozen=True)
class SequentialPass:
    """What one pass through the queue gives."""

    plan: Bindings
    finished: bool
    """False if the time ran out before the end of the queue."""
    refusals: dict[int, str]
    """With `explain`: for the run at each place in the queue, the message of its last attempt."""
    away_from_disk: bool = False
    """Whether pods are left out since kube-scheduler may bind them to a node that cannot attach their disk."""


def sequential_pass(
    problem: Problem, budget: Budget, seed: int = 0, *, ranking: Ranking | None = None, explain: bool = False
) -> SequentialPass:
    """Place the problem's queue in order: by default, as kube-scheduler would."""
    state = problem.start.copy()
    ties = seeded_ties(len(state.free), seed)
    placer = Placer(state, ranking, ties, budget) if ranking else KubePlacer(state, ties, budget)
    scheduler = Scheduler(problem, placer, explain=explain)
    plan = scheduler.schedule(runs_of(problem.queue))
    finished = budget.left > 0 or len(plan) == problem.wanted.sum()
    away_from_disk = isinstance(placer, KubePlacer) and bool(placer.away_from_disk)
    return SequentialPass(plan, finished, scheduler.refusals or {}, away_from_disk)
