"""Cordons under which kube-scheduler carries out a plan for making room, and the trials that judge them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from podfit.encoding.arrays import Ints
from podfit.solver.budget import Budget
from podfit.solver.moves.room.steps import AdmitPods, EvictPod, RoomStep
from podfit.solver.moves.room.trials import RoomTrial, RoomTrials
from podfit.solver.moves.snapshot_search import SnapshotSearch
from podfit.solver.problem import NOWHERE


class Merit(NamedTuple):
    """How a trial went. The greater is the better."""

    admitted: tuple[int, ...]
    """The pending pods that have a node, for each priority from the highest down."""
    ended: int
    """Minus the running pods that were evicted with no node in view, or preempted."""
    preempted: int
    """Minus those of them that the scheduler chose."""
    moved: int
    """Minus the moves."""


@dataclass(frozen=True)
class TriedSteps:
    """Steps, and how they went in one trial at least."""

    steps: tuple[RoomStep, ...]
    trials: list[RoomTrial]
    merits: list[Merit]
    seconds_per_trial: float

    @cached_property
    def merit(self) -> Merit:
        """The merit of the worst trial."""
        return min(self.merits)

    @property
    def worst(self) -> RoomTrial:
        return self.trials[self.merits.index(self.merit)]

    def with_trials_of(self, other: TriedSteps) -> TriedSteps:
        return replace(self, trials=self.trials + other.trials, merits=self.merits + other.merits)


class Judge:
    """Plays steps through, and refuses those that do more harm than applying the pods and leaving it at that."""

    def __init__(self, trials: RoomTrials) -> None:
        self.trials = trials
        self.no_steps = (AdmitPods(applied=tuple(trials.absent.tolist())),)
        self.harmful: RoomTrial | None = None
        """The last trial for which steps were refused."""
        self._preempt_anyway: set[int] = set()
        """The signatures of the pods that preempt whatever is done."""

    def play(
        self, steps: Sequence[RoomStep], numbers: Iterable[int], budget: Budget, least: Merit | None = None
    ) -> TriedSteps | None:
        """The trials that there is time for. None if there are none, or one does harm or falls below `least`."""
        signature_of = self.trials.cluster.replacement
        steps = tuple(steps)
        evictions = sum(isinstance(step, EvictPod) and not step.returns for step in steps)
        trials = []
        merits = []
        started = budget.used
        for number in numbers:
            trial = self.trials.play(steps, number, budget)
            if trial is None:
                break
            preempting = {int(signature_of[threat.pod]) for threat in trial.threats}
            if steps == self.no_steps:
                self._preempt_anyway |= preempting
            if trial.stranded is not None or not preempting <= self._preempt_anyway:
                self.harmful = trial
                return None
            preempted = len(trial.preempted)
            admitted = self.trials.by_priority(trial.admitted)
            merits.append(Merit(admitted, -evictions - preempted, -preempted, -len(trial.moved_to)))
            trials.append(trial)
            if least is not None and merits[-1] < least:
                return None
        return TriedSteps(steps, trials, merits, (budget.used - started) / len(trials)) if trials else None


class StepFinder:
    """The ways to carry out the best solution of a search, on the cluster as it is or as a trial has it at rest."""

    def __init__(self, search: SnapshotSearch, trials: RoomTrials) -> None:
        self._search = search
        self._trials = trials
        best = search.best
        nodes = search.prepared.snapshot.nodes
        self._open = frozenset(number for number, node in enumerate(nodes) if not node.unschedulable)
        self._node_of = dict(zip(search.admitted.tolist(), best.plan.node.tolist(), strict=True))
        self._cleared = self._open.intersection(best.problem.initial.node[best.solution.steps[:, 0]].tolist())
        """The nodes that pods leave."""
        self.evictions = list(self._evictions())
        """For each move or eviction, the step under ever more cordons. Each has the same number of them."""

    def _evictions(self) -> Iterator[list[EvictPod]]:
        search = self._search
        problem = search.best.problem
        state = problem.now.copy()
        node_of = problem.initial.node.copy()
        devices_of = problem.initial.devices.copy()
        for row, node, devices in search.best.solution.steps.tolist():
            pod = int(search.pods[row])
            source = int(node_of[row])
            levels: list[Collection[int]] = [{source}, self._cleared]
            if node != NOWHERE:
                signature = int(problem.initial.signature[row])
                state.unbind(signature, source, int(devices_of[row]))
                feasible = np.flatnonzero(state.feasible(signature))
                score = sum(state.scores(signature, feasible).values(), np.zeros_like(feasible))
                preferred = feasible[score >= score[feasible == node]]
                needed = np.intersect1d(preferred, search.best.plan.node)
                levels += [self._cleared.union(each.tolist(), [source]) for each in (needed, preferred, feasible)]
                levels.append(self._open)
                node_of[row] = node
                devices_of[row] = state.bind(signature, node, devices)
            yield [EvictPod(pod, source, self._open.intersection(each) - {node}, node != NOWHERE) for each in levels]

    def candidates(self) -> Iterator[tuple[RoomStep, ...]]:
        """The simplest first."""
        strongest = [levels[-1] for levels in self.evictions]
        admissions = list(dict.fromkeys(self._admissions()))
        lightest = [levels[0] for levels in self.evictions]
        # Left to the scheduler, a replacement also finds a node in the trials where the planned one is taken.
        unsteered = [levels[1] for levels in self.evictions]
        # In a large cluster, the nodes that have room for a replacement are far fewer than all.
        among_feasible = [levels[-2] for levels in self.evictions]
        plans: list[tuple[RoomStep, ...]] = [(*lightest, *admissions[0]), (*among_feasible, *admissions[0])]
        for admission in admissions:
            plans += [(*strongest, *admission), (*unsteered, *admission)]
        yield from dict.fromkeys(plans)
        if self._search.best.problem.eviction and self._node_of:
            # The scheduler picks the victims, on the planned nodes. A preemptor's room is kept for it.
            elsewhere = self._open.difference(self._node_of.values())
            yield AdmitPods(elsewhere, tuple(self._trials.absent.tolist())), AdmitPods()

    def _admissions(self) -> Iterator[tuple[AdmitPods, ...]]:
        absent = tuple(self._trials.absent.tolist())
        yield (AdmitPods(applied=absent),)
        if not self._node_of:
            return
        workloads = self._workloads()
        if len(workloads) > 1:
            yield self._in_turn(workloads, frozenset())
        planned = frozenset(self._node_of.values())
        if absent and self._cleared:
            # The new pods are in the queue before the room opens, and ahead of the pods of lower priority.
            yield AdmitPods(self._cleared, absent), AdmitPods()
            yield AdmitPods(self._open, absent), AdmitPods(self._open - planned), AdmitPods()
        yield self._in_turn(workloads, self._cleared)
        yield self._in_turn(workloads, self._open)
        # Small pods that wait already take any room that opens, so they get their own first.
        waiting = [pods for pods in workloads if pods[0] not in absent]
        small_first = waiting[::-1] + [pods for pods in workloads if pods[0] in absent]
        yield self._in_turn(small_first, self._cleared)
        yield self._in_turn(small_first, self._open)

    def _workloads(self) -> list[list[int]]:
        """The pods of each workload that the plan admits any of, the highest priority first and then the largest."""
        prepared = self._search.prepared
        problem = self._search.best.problem
        pods = prepared.snapshot.pods
        pending: Ints = self._search.pods[~problem.is_running]
        signatures = prepared.signature_of[pending]
        order = np.lexsort((-problem.size[signatures], -prepared.encoding.priority[signatures]))
        absent = set(self._trials.absent.tolist())
        workloads: dict[object, list[int]] = {}
        for pod in pending[order].tolist():
            template = pods[pod].template
            key = template.gang or (template.workload.name if template.workload else pod)
            workloads.setdefault((key, pod in absent), []).append(pod)
        return [each for each in workloads.values() if not self._node_of.keys().isdisjoint(each)]

    def _in_turn(self, workloads: list[list[int]], closed: frozenset[int]) -> tuple[AdmitPods, ...]:
        """One workload after another. Of the `closed` nodes, only those that the plan has for it are open meanwhile."""
        absent = dict.fromkeys(self._trials.absent.tolist())
        steps = []
        for pods in workloads:
            cordoned = closed.difference(self._node_of.get(pod) for pod in pods)
            steps.append(AdmitPods(cordoned, tuple(pod for pod in pods if pod in absent)))
        applied = {pod for step in steps for pod in step.applied}
        rest = tuple(pod for pod in absent if pod not in applied)
        if rest or not steps or steps[-1].cordoned:
            steps.append(AdmitPods(applied=rest))
        return tuple(step for at, step in enumerate(steps) if not at or step != steps[at - 1])

    def with_fewer_cordons(
        self, tried: TriedSteps, judge: Judge, numbers: Sequence[int], budget: Budget
    ) -> list[TriedSteps]:
        """Versions of the steps that do as well in the trials, each with fewer cordons than the one before.

        The weakest cordons are tried for all steps at once, then for each half of them, and so on.
        """
        versions = [tried]
        spans = [range(len(tried.steps))]
        while spans and budget.left:
            halves = []
            latest = versions[-1]
            for span in spans:
                for steps in self._relaxed(latest.steps, span):
                    found = judge.play(steps, numbers, budget, least=tried.merit)
                    if found and len(found.trials) == len(numbers):
                        latest = found
                        break
                if len(span) > 1:
                    halves += [span[: len(span) // 2], span[len(span) // 2 :]]
            if latest is not versions[-1]:
                versions.append(latest)
            spans = halves
        return versions

    def _relaxed(self, steps: tuple[RoomStep, ...], span: range) -> Iterator[tuple[RoomStep, ...]]:
        """The steps with fewer cordons in those of the span, the fewest first."""

        def at_level(at: int, level: int) -> RoomStep:
            step = steps[at]
            if at not in span:
                return step
            if isinstance(step, EvictPod):
                cordoned = self.evictions[at][min(level, len(self.evictions[at]) - 1)].cordoned
            else:
                cordoned = step.cordoned & self._cleared if level else frozenset()
            return replace(step, cordoned=cordoned) if len(cordoned) < len(step.cordoned) else step

        levels = max(map(len, self.evictions), default=2)
        relaxed = dict.fromkeys(tuple(at_level(at, level) for at in range(len(steps))) for level in range(levels))
        return (each for each in relaxed if each != steps)
