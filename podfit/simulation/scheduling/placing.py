"""Finds nodes for waiting pods by asking the solver. A pod that is placed takes up room, and is not bound yet."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from msgspec.structs import replace

from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.constraints import Capacity
from podfit.encoding.model import Gang
from podfit.encoding.state import State
from podfit.events.pods import PodRun
from podfit.scenarios.over_time.applying import NewPod
from podfit.simulation.cluster import SimulatedCluster
from podfit.simulation.settings import Settings
from podfit.solver.budget import Budget
from podfit.solver.objectives import admission_goals
from podfit.solver.problem import Problem
from podfit.solver.sequential.batching import BatchingPlacer
from podfit.solver.sequential.best_fit import BestFitRanking
from podfit.solver.sequential.fragmentation import FragmentationRanking
from podfit.solver.sequential.randomised import nodes_scored
from podfit.solver.sequential.runs import KubeRanking, Placer, Ranking
from podfit.solver.sequential.scheduler import Scheduler, runs_of
from podfit.solver.stages.placing import solve
from podfit.solver.verify.replay import check_plan

T = TypeVar("T")
_MOST_REMEMBERED = 50_000
_MOST_REMEMBERED_CELLS = 2**24
"""Answers times rows, as an answer may have a byte for each."""
_MOST_ARRIVALS_PER_MIX = 500
_SECONDS_PER_PLACEMENT = 1e-4
"""The work that is counted for finding one pod's node."""


def signatures_of(pods: Sequence[PodRun]) -> Ints:
    return np.array([pod.signature for pod in pods], np.int64)


class Placing:
    """Call `sync` before anything else, whenever the cluster may have changed.

    A parameter `within` is (rows,): the nodes that may be used. None stands for all.
    """

    placer: BatchingPlacer
    _ranking: Ranking
    _job_ranking: Ranking
    """For pods that have a duration."""

    def __init__(self, cluster: SimulatedCluster, settings: Settings) -> None:
        self._cluster = cluster
        self._occupancy = cluster.occupancy
        self._settings = settings
        self._random = np.random.default_rng(settings.seed)
        self.solves = 0
        """How often the optimizer has run."""
        self.work = Budget(math.inf, deterministic=True)
        """Counts all the work of scheduling, and sets no limit."""
        self.remembered: dict[Hashable, Any] = {}
        """Answers of this epoch. A key holds the fingerprint of the state that its answer is about."""
        self._encodings = -1
        self._epoch = -1
        self._ranking_expires = math.inf
        """The number of arrivals at which the ranking is made again."""

    def sync(self) -> None:
        occupancy = self._occupancy
        occupancy.refresh(self._cluster.now)
        encoded_again = occupancy.encodings != self._encodings
        if encoded_again:
            self._encodings = occupancy.encodings
            self._cluster.queue.separate_all(pod.entry for pod in occupancy.pods if pod.entry)
        if encoded_again or occupancy.arrivals >= self._ranking_expires:
            self._ranking = self._new_ranking()
            packs = self._settings.policy == "optimal" and isinstance(self._ranking, KubeRanking)
            self._job_ranking = BestFitRanking(occupancy.encoding) if packs else self._ranking
            self.placer = BatchingPlacer(
                occupancy.state, self._ranking, occupancy.ties, self.work, rescoring=self._settings.rescoring
            )
        answers = len(self.remembered)
        is_full = answers > _MOST_REMEMBERED or answers * len(occupancy.ties) > _MOST_REMEMBERED_CELLS
        if is_full or occupancy.epoch != self._epoch:
            self._epoch = occupancy.epoch
            self.remembered = {}
        if self._settings.random_ties:
            self._random.shuffle(occupancy.ties)
        self.placer.now = self._cluster.now

    def once(self, key: Hashable, work_out: Callable[[], T]) -> T:
        """The remembered answer for a key, so that the same question about the same state is free."""
        if key not in self.remembered:
            self.remembered[key] = work_out()
        answer: T = self.remembered[key]
        return answer

    def problem(self, pods: Sequence[PodRun], gangs: Mapping[str, Gang]) -> Problem:
        return Problem(self._occupancy.state, signatures_of(pods), gangs)

    def trial_placer(self, state: State, ranking: Ranking | None = None) -> Placer:
        """For placements that will not be bound. It leaves the scheduler's cached ranking alone."""
        return Placer(state, ranking or KubeRanking(), self._occupancy.ties, self.work)

    def place_one(self, pod: PodRun, within: Bools | None) -> bool:
        occupancy = self._occupancy
        self.placer.ranking = self.ranking_for(pod)
        if occupancy.encoding.rules(pod.signature).groups:
            return bool(self.place_all([pod], self.problem([pod], {}), within))
        fits_nowhere = ("fits nowhere", occupancy.fingerprint, pod.signature)
        if fits_nowhere in self.remembered:
            self.placer.forget()
            return False
        self.work.count(_SECONDS_PER_PLACEMENT)
        placed = self.placer.place_one(pod.signature, self._by_chance(pod) if within is None else within)
        if placed is None:
            if within is None:
                self.remembered[fits_nowhere] = True
            return False
        row, devices, pod.batched = placed
        occupancy.occupy(pod, occupancy.encoding.nodes.names[row], devices, in_state=True)
        self._note_other_nodes(pod)
        return True

    def ranking_for(self, pod: PodRun) -> Ranking:
        return self._ranking if pod.template.duration is None else self._job_ranking

    def _note_other_nodes(self, pod: PodRun) -> None:
        """For a placed pod that has a disk, notes whether the filters left the scheduler a choice."""
        occupancy = self._occupancy
        if not pod.template.claims or occupancy.encoder.follows_disks or not occupancy.encoder.disks_of(pod):
            return
        others = occupancy.state.feasible(pod.signature)
        others[occupancy.rows[pod.host]] = False
        if others.any():
            self._cluster.attachments.had_other_nodes.add(pod)

    def _by_chance(self, pod: PodRun) -> Bools | None:
        """In a trial, draws the ties anew and the nodes that the scheduler stops at in a large cluster."""
        chance = self._cluster.chance
        if chance is None:
            return None
        occupancy = self._occupancy
        self.placer.forget()
        occupancy.ties[:] = chance.random.permutation(len(occupancy.ties))
        scored = nodes_scored(len(occupancy.nodes))
        if scored >= len(occupancy.nodes):
            return None
        feasible = np.flatnonzero(occupancy.state.feasible(pod.signature))
        rows = occupancy.no_rows()
        rows[chance.random.permutation(feasible)[:scored]] = True
        return rows

    def place_all(self, pods: Sequence[PodRun], problem: Problem, within: Bools | None) -> list[PodRun]:
        """Places what the sequential policy can, and returns those pods. Any that have a host count for their gang."""
        rest = [pod for pod in pods if not pod.host]
        if rest:
            self.placer.ranking = self.ranking_for(rest[0])
        hosted = np.bincount(signatures_of([pod for pod in pods if pod.host]), minlength=len(problem.wanted))
        scopes = None if within is None else dict.fromkeys((pod.signature for pod in rest), within)
        self.work.count(len(rest) * _SECONDS_PER_PLACEMENT)
        plan = Scheduler(problem, self.placer, hosted).schedule(runs_of(signatures_of(rest)), scopes)
        placed = self.follow_plan(rest, plan, in_state=True)
        for pod, batched in zip(placed, self.placer.batched(plan), strict=True):
            pod.batched = batched
            self._note_other_nodes(pod)
        return placed

    def follow_plan(self, pods: Sequence[PodRun], plan: Bindings, *, in_state: bool = False) -> list[PodRun]:
        """A signature's pods take its placements in queue order. Returns those that got one, in the plan's order."""
        waiting: defaultdict[int, list[PodRun]] = defaultdict(list)
        for pod in reversed(pods):
            waiting[pod.signature].append(pod)
        placed = [waiting[signature].pop() for signature in plan.signature.tolist()]
        names = self._occupancy.encoding.nodes.names
        for pod, row, devices in zip(placed, plan.node.tolist(), plan.devices.tolist(), strict=True):
            pod.held_devices = None
            self._occupancy.occupy(pod, names[row], devices, in_state=in_state)
            pod.batched = False
        return placed

    def plan_of(self, pods: Sequence[PodRun]) -> Bindings:
        rows = np.array([self._occupancy.rows[pod.host] for pod in pods], np.int64)
        devices = np.array([pod.devices for pod in pods], np.int64)
        return Bindings(signatures_of(pods), rows, devices)

    def undo(self, pods: Iterable[PodRun]) -> None:
        """Takes placed pods off their nodes again."""
        for pod in pods:
            self._occupancy.vacate(pod)
            pod.devices = 0

    def most_pods(self, signature: int) -> int:
        """No plan could place more such pods."""
        occupancy = self._occupancy
        key = ("most pods", occupancy.fingerprint, signature)
        return self.once(key, lambda: int(occupancy.state.copies(signature).sum()))

    def shape(self, pods: Sequence[PodRun], gangs: Mapping[str, Gang]) -> Hashable:
        """Equal for entries that succeed and fail alike, as do like gangs that have no member bound."""
        if not pods[0].template.gang:
            return pods[0].signature
        group = self._cluster.gangs.current[pods[0].template.gang]
        if len(gangs) != 1 or group.satisfied or not group.gang or group.gang.linked:
            return tuple([pod.signature for pod in pods]), tuple(gangs.values()), group.status
        traits = self._occupancy.encoding.traits_of
        members = tuple([(traits[pod.signature], pod.template.spec, pod.template.task) for pod in pods])
        return members, replace(gangs[group.name], name="")

    def room_for(self, pattern: NewPod) -> int:
        """How many more such pods the sequential policy would place."""
        occupancy = self._occupancy
        probe = PodRun("", pattern, pattern.pod.template, created_at=0, number=-1)
        occupancy.add(probe)
        self.sync()
        occupancy.remove(probe)
        most = int(occupancy.state.copies(probe.signature).sum())
        if all(isinstance(each, Capacity) for each in occupancy.encoding.rules(probe.signature).changing):
            return most
        return len(self.trial_placer(occupancy.state.copy()).place(probe.signature, most))

    def better_plan(self, pods: Sequence[PodRun], gangs: Mapping[str, Gang], plan: Bindings) -> Bindings | None:
        """The optimizer's plan, if it admits more than this one."""
        asked = tuple(sorted(pod.signature for pod in pods))
        key = ("optimize", self._occupancy.fingerprint, asked, tuple(gangs.values()), len(plan))
        better = self.once(key, lambda: self._optimize(self.problem(pods, gangs), plan))
        if better is not None:
            self.placer.forget()
        return better

    def _optimize(self, problem: Problem, plan: Bindings) -> Bindings | None:
        if problem.wanted.sum() == len(plan):
            return None
        self.solves += 1
        budget = Budget(self._settings.cycle_limit, deterministic=True)
        best = solve(problem, admission_goals(problem), plan, budget, self._settings.seed).plan
        self.work.count(budget.used)
        if best is plan:
            return None
        check_plan(problem, best)
        return best

    def _new_ranking(self) -> Ranking:
        """Scoring by fragmentation needs the mix of the pods' shapes. It is that of the pods that are there now."""
        occupancy = self._occupancy
        if self._settings.scoring == "fragmentation":
            self._ranking_expires = occupancy.arrivals + min(occupancy.arrivals // 4 + 1, _MOST_ARRIVALS_PER_MIX)
            mix = np.bincount(signatures_of(list(occupancy.pods)), minlength=len(occupancy.encoding.signatures))
            if FragmentationRanking.applies(occupancy.encoding, mix):
                return FragmentationRanking(occupancy.encoding, mix)
        return KubeRanking()
