"""Room that is made with cordons and evictions alone, while kube-scheduler places every pod."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import chain, count, islice

import numpy as np
from msgspec import structs

from podfit.encoding.arrays import NO_INTS, Ints
from podfit.encoding.disruption import pins_against_evicting
from podfit.encoding.model import Pod, Snapshot
from podfit.encoding.node_loss import Fate, NodeLoss
from podfit.encoding.provisioning import with_pods_bound
from podfit.encoding.spec import PodSpec
from podfit.solver.budget import Budget
from podfit.solver.evidence import TRIALS_FOR_A_YES
from podfit.solver.losses.displacement import LossTerms, RunningCluster, with_foreseen_pods
from podfit.solver.moves.clearing import DirectMoves
from podfit.solver.moves.room.optimal import RoomMade, room_by_evicting, room_by_moving
from podfit.solver.moves.room.races import without_races
from podfit.solver.moves.room.steering import Judge, StepFinder, TriedSteps
from podfit.solver.moves.room.steps import EvictPod, RoomStep
from podfit.solver.moves.room.trials import RoomTrial, RoomTrials
from podfit.solver.moves.snapshot_search import SnapshotSearch
from podfit.solver.placement import place_batch
from podfit.solver.prepared import Prepared

_UNSEEN_BATCHES = (25, 75)
"""The second is played only if no trial of the first has failed."""
_CHOOSING_TRIALS = 8
_RELAXING_TRIALS = 16
"""Cordons are dropped only if the steps hold in this many more."""
_MOST_ROUNDS = 4
_FAILURES_KEPT_A_ROUND = 3
_EVICTING_SEARCHES = 3
_RESERVED_TRIALS = 1.5 * TRIALS_FOR_A_YES
"""Steps are given only after their unseen trials, so the time for this many is kept from the search for others."""


@dataclass(frozen=True)
class ScheduledRoom:
    cluster: RunningCluster
    """The trials' own, whose pods and nodes have the snapshot's indices."""
    tried: TriedSteps
    """With all their trials. In none does a moved pod lack a node."""
    unseen: int
    """How many of the trials played no part in choosing the steps."""
    failed: int
    """Those of them that admitted or spared less than each of the others."""
    harmful: RoomTrial | None
    """A trial for which other steps were refused."""
    cut_short: bool = False
    """The time ran out before all plans were tried."""


class ScheduledRoomSearch:
    """Each search's plan is turned into steps. Where they do not hold, another plan is sought.

    Parameters
    ----------
    absent
        The pending pods that are not in the cluster yet.
    assumed
        The ids of the caveats that pin no pod.
    """

    def __init__(self, prepared: Prepared, absent: Ints, evicts: bool, assumed: Collection[str], seed: int) -> None:
        self._prepared = prepared
        self._evicts = evicts
        self._assumed = assumed
        self._seed = seed
        snapshot = with_foreseen_pods(prepared.snapshot, NodeLoss.DRAIN)
        self._cluster = RunningCluster(
            prepared if snapshot is prepared.snapshot else Prepared(snapshot), LossTerms(NodeLoss.DRAIN)
        )
        self._trials = RoomTrials(self._cluster, absent, self._preemptible(), seed)
        self._judge = Judge(self._trials)
        self._first: RoomTrial | None = None
        self._numbers = count()
        """Of the trials that have not been played."""
        self._choosing = list(islice(self._numbers, _CHOOSING_TRIALS))
        """The trials on which steps are chosen."""
        self._relaxing = list(islice(self._numbers, _RELAXING_TRIALS))
        self._failures: list[int] = []
        """The unseen trials that went worse than expected in this round."""
        running = prepared.bound_pods
        ignores_cordons = self._trials.ignores_cordons[self._cluster.replacement[running]]
        self._unsteerable = NO_INTS if evicts else running[ignores_cordons]
        self._staying: list[int] = []
        """The running pods that no more plans of this round are to move."""

    def _preemptible(self) -> set[int]:
        """Where pods are to move, only those of negative priority, which are there to give way.

        No member of a gang is, since the scheduler would leave the others to hang.
        """
        prepared = self._prepared
        pins = pins_against_evicting(prepared.encoding, prepared.bound_pods, np.inf if self._evicts else 0)
        pods = zip(prepared.bound_pods.tolist(), pins, strict=True)
        return {pod for pod, pin in pods if pin is None and not prepared.snapshot.pods[pod].template.gang}

    def plays_first_trial(self, budget: Budget) -> bool:
        """Whether the time is enough for one trial before any step. Nothing else is to be asked unless it is."""
        self._first = self._trials.at_rest(0, budget)
        return self._first is not None

    def possible_victims(self) -> set[int]:
        """The running pods that the scheduler may preempt in a plan of moves, or does preempt before any step."""
        assert self._first is not None
        return {*self._placeholders(), *self._first.preempted}

    def _placeholders(self) -> list[int]:
        """Where pods are to move, the running pods of negative priority that some pending pod may preempt."""
        signatures = self._cluster.replacement[self._trials.pending]
        priorities = self._cluster.encoding.priority[signatures[self._trials.preempts[signatures]]]
        if self._evicts or not len(priorities):
            return []
        pods = self._prepared.snapshot.pods
        highest = priorities.max()
        return sorted(pod for pod in self._trials.preemptible if pods[pod].template.spec.priority < highest)

    @property
    def changes_by_itself(self) -> bool:
        """Whether pods that are pending get a node before any step, so that plans have to start from there."""
        assert self._first is not None
        return bool(self._first.landed)

    def run(self, best: RoomMade | None, budget: Budget) -> ScheduledRoom | None:
        """None if there was no time for any trial.

        `best` is the plan for pods that are bound as planned. It is of no use if the cluster `changes_by_itself`.
        Steps may pass their trials by luck. Unseen trials that they fail join those, and steps are chosen again.
        """
        found = None
        for _ in range(_MOST_ROUNDS):
            self._failures = []
            room = self._round(best, budget)
            if found is None or (room and room.unseen >= TRIALS_FOR_A_YES and room.tried.merit > found.tried.merit):
                found = room
            if not self._failures or not budget.left:
                break
            self._choosing = self._failures[:_FAILURES_KEPT_A_ROUND] + self._choosing
        return found

    def _round(self, best: RoomMade | None, budget: Budget) -> ScheduledRoom | None:
        judge = self._judge
        budget.report("what kube-scheduler does by itself")
        idle = judge.play(judge.no_steps, self._choosing, budget.part(0.3)) or judge.play(judge.no_steps, [0], budget)
        if idle is None:
            return None
        plans: list[tuple[TriedSteps, StepFinder]] = []
        leader = idle
        goal = self._admitted(best.search.admitted if best else self._trials.pending)
        searching = budget.part(0.65, most=max(budget.left - _RESERVED_TRIALS * idle.seconds_per_trial, 0))

        def has_time(leader: TriedSteps) -> bool:
            return bool(searching.left) and (leader is idle or _has_spare_time(leader, budget))

        if not self._reaches(idle, goal) and searching.left:
            for attempt, (search, aim) in enumerate(self._plans(best, idle, searching)):
                goal = goal if attempt else aim
                better = self._better_steps(search, aim, leader, searching)
                if not (attempt or self._evicts):
                    better = chain(better, self._steps_without_races(search, idle, searching))
                for tried, finder in better:
                    if tried.merit > leader.merit:
                        plans.append((tried, finder))
                        leader = tried
                    if not has_time(leader) or self._reaches(leader, aim):
                        break
                if not has_time(leader) or self._reaches(leader, goal):
                    break
                if attempt:
                    self._rule_out(search)
        everything = self._admitted(self._trials.pending)
        if leader.merit.admitted < everything and has_time(leader) and self._placeholders():
            search = self._plan_that_preempts(idle, searching.part(0.5))
            plans += self._better_steps(search, everything, leader, searching)
        cut_short = not has_time(leader)
        room = self._confirmed(idle, plans[::-1], budget)
        return replace(room, cut_short=cut_short or (room.tried.merit < leader.merit and not self._failures))

    def _better_steps(
        self, search: SnapshotSearch, aim: tuple[int, ...], leader: TriedSteps, budget: Budget
    ) -> Iterator[tuple[TriedSteps, StepFinder]]:
        """Ways to carry a search's plan out, each better than the `leader` and the last, until one admits `aim`."""
        finder = StepFinder(search, self._trials)
        budget.report("cordons that steer the scheduler")
        stranding: set[tuple[RoomStep, ...]] = set()
        for steps in finder.candidates():
            # The evictions come first, so if they strand a pod, no way to admit the pending ones helps.
            evictions = tuple(step for step in steps if isinstance(step, EvictPod))
            if evictions in stranding or not budget.left:
                continue
            harmful = self._judge.harmful
            tried = self._judge.play(steps, self._choosing, budget, least=leader.merit)
            if (refused := self._judge.harmful) and refused is not harmful and refused.stranded is not None:
                stranding.add(evictions)
            if tried and len(tried.trials) == len(self._choosing) and tried.merit > leader.merit:
                leader = tried
                yield tried, finder
                if self._reaches(tried, aim):
                    return

    def _steps_without_races(
        self, search: SnapshotSearch, leader: TriedSteps, budget: Budget
    ) -> Iterator[tuple[TriedSteps, StepFinder]]:
        """As `_better_steps`, for as much of a plan as the pods that wait in the cluster let through."""
        if safe := without_races(search, self._trials.absent, budget):
            yield from self._better_steps(safe, self._aim_of(safe, self._trials.start_of(leader.worst)), leader, budget)

    def _aim_of(self, search: SnapshotSearch, start: RoomTrial) -> tuple[int, ...]:
        """What a plan for the cluster at rest admits, with the pods that have landed by then."""
        return self._admitted(np.append(search.admitted, list(start.landed)).astype(np.int64))

    def _admitted(self, pods: Ints) -> tuple[int, ...]:
        return self._trials.by_priority(np.intersect1d(pods, self._trials.pending))

    def _reaches(self, tried: TriedSteps, aim: tuple[int, ...]) -> bool:
        """Whether the steps admit that much, while the scheduler preempts only what it does before any step."""
        at_rest = self._trials.start_of(tried.worst)
        return tried.merit.admitted >= aim and len(tried.worst.preempted) == len(at_rest.preempted)

    def _plans(
        self, best: RoomMade | None, idle: TriedSteps, budget: Budget
    ) -> Iterator[tuple[SnapshotSearch, tuple[int, ...]]]:
        """Plans for the cluster at rest, and what each would admit. The first is the best, and the others simpler."""
        start = self._trials.start_of(idle.worst)
        prepared = Prepared(self._snapshot_at_rest(start)) if start.landed else self._prepared
        self._staying = self._unmovable(start)
        undisturbed = place_batch(prepared.problem, budget, prefer=None, seed=self._seed, share=0.1).plan
        priorities = prepared.encoding.priority[prepared.problem.queue]
        highest = priorities.max(initial=np.iinfo(np.int64).min)
        simpler = [DirectMoves(snug, lowest) for snug in (False, True, False, True) for lowest in (-np.inf, highest)]
        for attempt, direct in enumerate([None] * _EVICTING_SEARCHES if self._evicts else [None, *simpler]):
            staying = np.array(self._staying, np.int64)
            seed = self._seed + attempt
            if best and not attempt and not np.isin(_disturbed(best.search), staying).any():
                room = best
            elif self._evicts:
                room = room_by_evicting(prepared, undisturbed, budget.part(0.4), seed, staying=staying)
            else:
                room = room_by_moving(prepared, undisturbed, budget.part(0.4), seed, self._assumed, staying, direct)
            yield room.search, self._aim_of(room.search, start)

    def _plan_that_preempts(self, idle: TriedSteps, budget: Budget) -> SnapshotSearch:
        """Moves for the cluster at rest, as if the pods of negative priority took no room and kept no pod away."""
        start = self._trials.start_of(idle.worst)
        snapshot = self._snapshot_at_rest(start) if start.landed else self._prepared.snapshot
        placeholders = [pod for pod in self._placeholders() if snapshot.pods[pod].node]
        pods = list(snapshot.pods)
        for pod in placeholders:
            template = pods[pod].template
            empty = structs.replace(template, spec=PodSpec(priority=template.spec.priority), labels=())
            pods[pod] = structs.replace(pods[pod], template=empty)
        prepared = Prepared(replace(snapshot, pods=tuple(pods)))
        undisturbed = place_batch(prepared.problem, budget, prefer=None, seed=self._seed, share=0.1).plan
        staying = np.array([*self._unmovable(start), *placeholders], np.int64)
        return room_by_moving(prepared, undisturbed, budget, self._seed, self._assumed, staying).search

    def _unmovable(self, start: RoomTrial) -> list[int]:
        """The pods that no cordon steers, those that land before any step on a node that varies, and their victims."""
        return [*self._unsteerable.tolist(), *start.landed, *start.preempted]

    def _snapshot_at_rest(self, start: RoomTrial) -> Snapshot:
        """Every pod keeps its index, so a victim that nothing creates again stays where it was."""
        snapshot = self._prepared.snapshot
        pods = list(snapshot.pods)
        for pod in self._cluster.with_fate(np.array(start.preempted, np.int64), Fate.REPLACED).tolist():
            template = pods[pod].template
            pods[pod] = Pod(pods[pod].name, template.as_recreated)
        landed = list(start.landed)
        return with_pods_bound(replace(snapshot, pods=tuple(pods)), np.array(landed), start.places(landed))

    def _rule_out(self, search: SnapshotSearch) -> None:
        """Keep the next search from the plan that did not hold: a pod that was stranded stays, or else its first."""
        harmful = self._judge.harmful
        if harmful and harmful.stranded is not None and harmful.stranded not in self._staying:
            self._staying.append(harmful.stranded)
        else:
            self._staying += _disturbed(search)[:1].tolist()

    def _confirmed(self, idle: TriedSteps, plans: list[tuple[TriedSteps, StepFinder]], budget: Budget) -> ScheduledRoom:
        """The first of the plans that holds in unseen trials, with its fewest cordons that do; or else the best."""
        judge = self._judge
        harmful = judge.harmful
        confirmed = []
        for tried, steering in plans:
            budget.report("fewer cordons")
            relaxing = budget.part(0.35 if _has_spare_time(tried, budget) else 0)
            versions = steering.with_fewer_cordons(tried, judge, self._choosing + self._relaxing, relaxing)
            budget.report("unseen trials")
            for version in versions[:0:-1][:2]:
                unseen = self._in_unseen_trials(version, budget.part(0.6), strict=True)
                if unseen and unseen.unseen >= TRIALS_FOR_A_YES:
                    return unseen
            unseen = self._in_unseen_trials(tried, budget.part(0.8), strict=False)
            if unseen and unseen.unseen >= TRIALS_FOR_A_YES:
                if not unseen.failed:
                    return unseen
                confirmed.append(unseen)
            harmful = judge.harmful or harmful
        judge.harmful = harmful
        unseen = self._in_unseen_trials(idle, budget, strict=False)
        fallback = unseen or ScheduledRoom(self._cluster, idle, 0, 0, harmful)
        return max([fallback, *confirmed], key=lambda room: room.tried.merit)

    def _in_unseen_trials(self, tried: TriedSteps, budget: Budget, *, strict: bool) -> ScheduledRoom | None:
        """None if a trial does harm or, if `strict`, is worse than those so far."""
        both = tried
        failures: list[int] = []
        for batch in _UNSEEN_BATCHES:
            harmful = self._judge.harmful
            unseen = self._judge.play(
                tried.steps, islice(self._numbers, batch), budget, tried.merit if strict else None
            )
            if unseen is None and budget.left:
                if not strict and self._judge.harmful and self._judge.harmful is not harmful:
                    self._failures.append(self._judge.harmful.number)
                return None
            if unseen:
                both = both.with_trials_of(unseen)
                failures = [
                    each.number for each, merit in zip(unseen.trials, unseen.merits, strict=True) if merit < tried.merit
                ]
            if failures or not budget.left:
                break
        self._failures += failures
        played = len(both.trials) - len(tried.trials)
        return ScheduledRoom(self._cluster, both, played, len(failures), self._judge.harmful)


def _has_spare_time(tried: TriedSteps, budget: Budget) -> bool:
    """Whether other steps like those can be tried, with time left for the unseen trials."""
    return budget.left > (_CHOOSING_TRIALS + _RESERVED_TRIALS) * tried.seconds_per_trial


def _disturbed(search: SnapshotSearch) -> Ints:
    """The pod of each move or eviction."""
    pods: Ints = search.pods[search.best.solution.steps[:, 0]]
    return pods
