"""Whether each workload of a cluster has room to be restarted by its own strategy, one workload at a time.

A workload has room if its restart finishes and preempts no other pod. That is judged in several of the layouts that
kube-scheduler may make: by counting where the workload's rules allow it, and else by rolling it out.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

import numpy as np
from msgspec.structs import replace

from podfit.controllers.replicas import WorkloadKey
from podfit.encoding.arrays import Ints, distinct_objects
from podfit.encoding.bindings import Bindings
from podfit.encoding.model import Snapshot, Template
from podfit.encoding.state import State
from podfit.releases.remedies import Amendment
from podfit.releases.restart_proofs import counted_room
from podfit.releases.trials import RolloutTrials
from podfit.scenarios.cluster import Cluster
from podfit.scenarios.workloads.updates import ROLLING_KINDS, UpdateStrategy, update_strategy
from podfit.solver.budget import Budget
from podfit.solver.evidence import LEAST_TRIALS, TRIALS_FOR_A_YES
from podfit.solver.losses.layouts import random_layout
from podfit.solver.prepared import Prepared

_MOST_LAYOUTS = 21
_SECONDS_TO_ENCODE_POD = 2e-5
_SECONDS_TO_SIMULATE_POD = 1e-4
_NO_SURGE_ROOM = "No node has room for the extra pod that must start before an old one stops."
_PREEMPTS = "It finds room only by preempting pods of other workloads."
_RESTARTED_KINDS = {"Rollout", *(kind for _, kind in ROLLING_KINDS)}


@dataclass
class RestartRoom:
    """What the restarts of one workload showed."""

    key: WorkloadKey
    strategy: UpdateStrategy | None
    """None if the input does not show it, or it is not modelled."""
    pods: Ints
    """Indices into the snapshot's pods."""
    templates: Sequence[Template]
    trials: int = 0
    obstacles: list[str] = field(default_factory=list)
    """Why it had no room, for each trial in which it had none."""
    is_proved: bool = False
    """No pod was pending, so there is one layout, and counting decided it."""
    cured: int = 0
    """In how many of the trials that had no room the `remedy` gave it room."""

    @property
    def has_room(self) -> bool | None:
        """False if it lacked room in any trial, and None if there were too few."""
        if self.obstacles:
            return False
        return True if self.is_proved or self.trials >= LEAST_TRIALS else None

    @property
    def remedy(self) -> tuple[str, UpdateStrategy] | None:
        """The least change of strategy that lets an old pod go first, in words and as it is; None if one may now."""
        strategy = self.strategy
        if strategy is None or strategy.type != "RollingUpdate":
            return None
        if self.key.kind == "DaemonSet":
            without_surge = replace(strategy, max_surge=0, max_unavailable=1)
            return ("maxSurge: 0, maxUnavailable: 1", without_surge) if strategy.surge(len(self.pods)) else None
        if strategy.unavailable(len(self.pods), round_up=False):
            return None
        return "maxUnavailable: 1", replace(strategy, max_unavailable=1)

    @property
    def fix(self) -> str | None:
        """The words of the `remedy`, if it gave room wherever there was none."""
        return self.remedy[0] if self.remedy and self.obstacles and self.cured == len(self.obstacles) else None


def has_restartable_workloads(snapshot: Snapshot) -> bool:
    return any(pod.template.workload and pod.template.workload.kind in _RESTARTED_KINDS for pod in snapshot.pods)


def room_for_restarts(cluster: Cluster, budget: Budget, seed: int) -> list[RestartRoom]:
    """For each workload that has pods and whose controller restarts them. Pending pods are placed first."""
    budget.report("room for rollouts")
    rooms = _restartable(cluster)
    undecided = [room for room in rooms if room.strategy]
    budget.count(_SECONDS_TO_ENCODE_POD * len(cluster.snapshot.pods))
    if not undecided or not budget.left:
        return rooms
    prepared = Prepared(cluster.snapshot)
    near_quota = {room.key for room in undecided if _may_meet_quota(room, cluster)}
    layouts = _layouts(cluster, prepared, budget, seed)
    while undecided and (batch := list(islice(layouts, LEAST_TRIALS))):
        # Counting is cheap, so it comes first. A workload then has all its trials before the next has any.
        to_roll = []
        for room in sorted(undecided, key=lambda each: len(each.pods)):
            for layout in batch:
                if not budget.left:
                    return rooms
                if room.key in near_quota or not _count(room, layout, budget):
                    to_roll.append((room, layout))
        for room, layout in to_roll:
            for _ in range(TRIALS_FOR_A_YES if layout.is_the_only_one else 1):
                _roll(room, layout, budget)
        undecided = [room for room in undecided if not room.obstacles]
    return rooms


def _may_meet_quota(room: RestartRoom, cluster: Cluster) -> bool:
    """Whether a ResourceQuota could hold the restart up.

    It needs quota for at most one extra pod, unless pods that were refused take what it gives back.
    """
    snapshot = cluster.snapshot
    namespace = room.templates[0].namespace
    if any(each.pod.template.namespace == namespace for each in snapshot.refused):
        return True
    names = (snapshot.pods[pod].name for pod in room.pods.tolist())
    return room.key.kind != "StatefulSet" and not cluster.pods_at_quota.isdisjoint(names)


def _restartable(cluster: Cluster) -> list[RestartRoom]:
    """The workloads to judge. One that is paused, or updated `OnDelete`, is left out: a restart replaces no pod."""
    pods = cluster.snapshot.pods
    pods_of = defaultdict(list)
    for number, pod in enumerate(pods):
        workload = pod.template.workload
        if workload and workload.kind in _RESTARTED_KINDS and not pod.terminating:
            pods_of[WorkloadKey(workload.kind, workload.name)].append(number)
    manifests = {WorkloadKey.of_manifest(each): each for each in cluster.inventory.manifests()}
    rooms = []
    for key, own in pods_of.items():
        strategy = update_strategy(manifests[key]) if key in manifests else None
        if strategy is None or not (strategy.paused or strategy.type == "OnDelete"):
            templates = distinct_objects(pods[pod].template for pod in own)
            rooms.append(RestartRoom(key, strategy, np.array(own, np.int64), templates))
    return rooms


@dataclass
class _RestartLayout:
    """The cluster once its pending pods have nodes."""

    cluster: Cluster
    prepared: Prepared
    state: State
    bindings: Bindings
    """Of each of the snapshot's pods, in their order. The node is -1 for a pod that has none."""
    seed: int

    @property
    def is_the_only_one(self) -> bool:
        return not len(self.prepared.queued)

    @cached_property
    def trials(self) -> RolloutTrials:
        placed = np.flatnonzero((self.prepared.encoding.node_of_pod == -1) & (self.bindings.node >= 0))
        nodes = [self.prepared.encoding.nodes.names[node] for node in self.bindings.node[placed].tolist()]
        placements = dict(zip(self.prepared.names(placed), nodes, strict=True))
        return RolloutTrials(self.cluster.bind(placements) if placements else self.cluster, self.seed)

    def can_simulate(self, budget: Budget) -> bool:
        """Setting the simulated cluster up cannot be interrupted, so it is begun only with time to spare."""
        if "trials" in vars(self):
            return bool(budget.left)
        seconds = _SECONDS_TO_SIMULATE_POD * len(self.bindings)
        if budget.left < 2 * seconds:
            return False
        budget.count(seconds)
        return True


def _layouts(cluster: Cluster, prepared: Prepared, budget: Budget, seed: int) -> Iterator[_RestartLayout]:
    """In random orders of arrival, with random ties. With no pod pending there is one."""
    problem = prepared.problem
    pods = len(prepared.signature_of)
    for number in range(_MOST_LAYOUTS if len(problem.queue) else 1):
        random = np.random.default_rng([seed, number])
        plan = random_layout(prepared, budget, random, by_priority=False)
        if not budget.left:
            return
        if len(plan) < len(problem.queue):
            continue
        state = problem.start.copy()
        state.add(plan)
        placed = Bindings.join([prepared.bound, prepared.daemons, plan])
        order = np.concatenate([prepared.bound_pods, prepared.daemon_pods, prepared.pods_of(plan)])
        bindings = Bindings(prepared.signature_of, np.full(pods, -1), np.zeros(pods, np.int64))
        bindings.node[order] = placed.node
        bindings.devices[order] = placed.devices
        yield _RestartLayout(cluster, prepared, state, bindings, int(random.integers(2**31)))


def _count(room: RestartRoom, layout: _RestartLayout, budget: Budget) -> bool:
    """Adds a trial by counting, and returns whether that decided it."""
    assert room.strategy is not None
    own = layout.bindings[room.pods]
    pods = [layout.prepared.snapshot.pods[pod] for pod in room.pods.tolist()]
    if (own.node < 0).any() or any(pod.template.gang for pod in pods):
        return False
    # A Deployment stops its unready pods first, so they take no more room than ready ones. The others wait for them.
    if room.key.kind != "Deployment" and any(pod.unready for pod in pods):
        return False
    if any(each.replacement or each.irreplaceable for each in room.templates):
        return False
    has_room = counted_room(room.key.kind, room.strategy, room.templates, own, layout.state, budget)
    if has_room is None:
        return False
    if not has_room:
        cured = room.remedy and counted_room(room.key.kind, room.remedy[1], room.templates, own, layout.state, budget)
        if room.remedy and not cured:
            return False
        room.obstacles.append(_NO_SURGE_ROOM)
        if cured:
            room.cured += 1
    room.trials += 1
    room.is_proved = layout.is_the_only_one
    return True


def _roll(room: RestartRoom, layout: _RestartLayout, budget: Budget) -> None:
    """Adds a trial of the rollout itself, unless the time runs out."""
    if not layout.can_simulate(budget):
        return
    trials = layout.trials
    number = room.trials
    obstacle = _obstacle(trials, room.key, {}, number, budget)
    if obstacle is None:
        return
    room.trials += 1
    if obstacle:
        room.obstacles.append(obstacle)
        if room.remedy and _obstacle(trials, room.key, {room.key: room.remedy}, number, budget) == "":
            room.cured += 1


def _obstacle(
    trials: RolloutTrials,
    key: WorkloadKey,
    strategies: Mapping[WorkloadKey, tuple[str, UpdateStrategy]],
    number: int,
    budget: Budget,
) -> str | None:
    """Why a restart has no room; empty if it has, and None if that was not found out."""
    release = trials.restart_of(key)
    if release is None:
        return None
    trial = trials.run(Amendment(dict(strategies)).applied_to(release), number, budget)
    if trial is None:
        return None
    if obstacle := trial.progress[key].obstacle:
        return obstacle.reason
    return _PREEMPTS if trial.preempted else ""
