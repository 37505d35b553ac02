"""The plans of `make_room` in names: the best one, and the one that kube-scheduler carries out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from functools import cache, reduce
from operator import and_

import numpy as np

from podfit.diagnosis.reasons import Reasons, node_mask, refused_rows
from podfit.diagnosis.unplaced import UNPLACED, unplaced_table
from podfit.encoding.arrays import Ints
from podfit.encoding.bindings import Bindings, device_numbers
from podfit.encoding.model import Pod
from podfit.encoding.node_loss import NodeLoss, may_return
from podfit.output.placements import placements_table
from podfit.output.tables import Table
from podfit.questions.rearrangement import Rearrangement
from podfit.runbooks.steps import Eviction, Wave
from podfit.solver.moves.room.kube import ScheduledRoom
from podfit.solver.moves.room.optimal import RoomMade
from podfit.solver.moves.room.steps import AdmitPods, EvictPod
from podfit.solver.moves.room.trials import RoomTrial
from podfit.solver.prepared import Prepared
from podfit.solver.problem import Problem


@dataclass(frozen=True, kw_only=True)
class RoomPlan:
    """What is done, and what comes of it. Where that differs between trials, it is the worst of them."""

    outcome: Rearrangement
    evicted: list[Pod] = field(default_factory=list)
    preempted: list[Pod] = field(default_factory=list)
    """Evicted by kube-scheduler itself."""
    waves: tuple[Wave, ...] = ()
    trials: int = 0
    failed_trials: int = 0
    most_placed: int = 0
    """In the best trial."""
    threat: str = ""
    """A sentence on a pod that is left out, and that would preempt."""
    refusal: str = ""
    """What went wrong in a trial of steps that are not given."""
    cut_short: bool = False
    """The time ran out before all plans were tried under kube-scheduler."""
    has_rivals: bool = False
    """Pods that wait in the cluster already, and so take any room that opens, may be why some are left out."""

    @property
    def disruptions(self) -> int:
        return len(self.outcome.moves) + len(self.evicted) + len(self.preempted)

    @property
    def placed_by_priority(self) -> list[int]:
        """The priority of each placed pod, the highest first. Of two plans, the better has the greater list."""
        priority = {pod.name: pod.template.spec.priority for pod in self.outcome.prepared.snapshot.pods if not pod.node}
        return sorted((priority[pod] for pod in self.outcome.placements.columns["pod"]), reverse=True)


def bound_as_planned(room: RoomMade) -> RoomPlan:
    """The best solution of a search."""
    search = room.search
    prepared = search.prepared
    pins = dict(zip(prepared.names(prepared.bound_pods), room.pins, strict=True))
    evicted = search.pods[search.best.solution.steps[:, 0]].tolist() if search.best.problem.eviction else []
    return RoomPlan(outcome=Rearrangement.of(search, pins), evicted=[prepared.snapshot.pods[pod] for pod in evicted])


def left_to_scheduler(best: RoomPlan, plan: Bindings, absent: Ints) -> RoomPlan:
    """No step, and no trial. `plan` is kube-scheduler's, in queue order."""
    prepared = best.outcome.prepared
    pods = np.concatenate([prepared.daemon_pods, prepared.pods_of(plan)])
    placements = placements_table(prepared, pods, Bindings.join([prepared.daemons, plan]))
    outcome = Rearrangement(
        prepared, best.outcome.pins, _moves(prepared, [], []), placements, unplaced_table(prepared, plan)
    )
    wave = Wave(applied=tuple(prepared.names(absent)), admitted=tuple(prepared.names(pods)))
    return RoomPlan(outcome=outcome, waves=(wave,), most_placed=len(pods))


def carried_out(best: RoomPlan, room: ScheduledRoom, absent: Ints) -> RoomPlan:
    """The steps that were found, with their worst trial."""
    prepared = room.cluster.prepared
    pods = prepared.snapshot.pods
    worst = room.tried.worst
    evictions = [step for step in room.tried.steps if isinstance(step, EvictPod)]
    placed = np.array([*prepared.daemon_pods.tolist(), *worst.admitted], np.int64)
    still_waiting = np.setdiff1d(prepared.queued, np.concatenate([absent, placed]))
    unsteerable = _beyond_cordons(best)
    outcome = Rearrangement(
        best.outcome.prepared,
        best.outcome.pins,
        _moves(prepared, [step for step in evictions if step.returns], worst.moved_to),
        placements_table(prepared, placed, Bindings.join([prepared.daemons, worst.places(worst.admitted)])),
        _unplaced(prepared, worst),
    )
    return RoomPlan(
        outcome=outcome,
        evicted=[pods[step.pod] for step in evictions if not step.returns],
        preempted=[pods[pod] for pod in dict.fromkeys(worst.preempted)],
        waves=tuple(wave for wave in _waves(room, absent) if wave != Wave()),
        trials=room.unseen,
        failed_trials=room.failed,
        most_placed=len(prepared.daemons) + max(len(trial.admitted) for trial in room.tried.trials),
        threat=next((_threat(prepared, trial) for trial in (worst, *room.tried.trials) if trial.threats), ""),
        refusal=unsteerable or (_harm(prepared, room.harmful) if room.harmful else ""),
        cut_short=room.cut_short,
        has_rivals=len(still_waiting) > 0 and not unsteerable,
    )


def _threat(prepared: Prepared, trial: RoomTrial) -> str:
    pod, victim = prepared.names(np.array(trial.threats[0]))
    return f"kube-scheduler would preempt running pods for {pod} by itself, such as {victim}"


def _beyond_cordons(best: RoomPlan) -> str:
    """A phrase on a pod that the best plan moves and that no cordon steers, if there is one."""
    moved = set(best.outcome.moves.columns["pod"])
    pods = (pod for pod in best.outcome.prepared.snapshot.pods if pod.name in moved)
    return next((f"{pod.name} tolerates a cordon" for pod in pods if may_return(pod.template, NodeLoss.DRAIN)), "")


def _harm(prepared: Prepared, trial: RoomTrial) -> str:
    if trial.stranded is None:
        return _threat(prepared, trial)
    return f"the replacement of {prepared.snapshot.pods[trial.stranded].name} may not get the node that it needs"


def _moves(prepared: Prepared, steps: list[EvictPod], places: list[tuple[int, int]]) -> Table:
    names = prepared.encoding.nodes.names
    schema: dict[str, type] = {"pod": str, "from": str, "to": str}
    if prepared.encoding.devices:
        schema["device"] = int
    rows = []
    for step, (node, devices) in zip(steps, places, strict=True):
        pod = prepared.snapshot.pods[step.pod]
        device = device_numbers(devices)[0] if pod.template.spec.gpu_share else None
        rows.append((pod.name, names[step.node], names[node], device)[: len(schema)])
    return Table.of_rows(schema, rows)


def _unplaced(prepared: Prepared, trial: RoomTrial) -> Table:
    """The pending pods that a trial ends with, judged as it leaves the nodes."""
    pending = np.concatenate([prepared.stuck_daemons, prepared.queued])
    left = pending[~np.isin(pending, trial.admitted)]
    targets = prepared.targets_or_nowhere(left)
    problem = Problem(trial.state, prepared.signature_of[left[targets < 0]], prepared.problem.gangs)
    reasons = Reasons(problem, Bindings())

    @cache
    def why(signature: int, target: int) -> tuple[str, str]:
        reason, message = reasons.why(signature, None if target < 0 else node_mask(problem, target))
        return reason.value, message

    kinds = zip(prepared.signature_of[left].tolist(), targets.tolist(), strict=True)
    rows = [(name, *why(*kind)) for name, kind in zip(prepared.names(left), kinds, strict=True)]
    rows += refused_rows(prepared.snapshot)
    return Table.of_rows(UNPLACED, rows)


def _waves(room: ScheduledRoom, absent: Ints) -> Iterator[Wave]:
    """One for each `AdmitPods`. It waits for as many pods of each workload as every trial has placed by then."""
    prepared = room.cluster.prepared
    pods = prepared.snapshot.pods

    def nodes(numbers: frozenset[int]) -> tuple[str, ...]:
        return tuple(prepared.encoding.nodes.names[node] for node in sorted(numbers))

    def workload_of(pod: int) -> Hashable:
        workload = pods[pod].template.workload
        return (workload.kind, workload.name) if workload else pod

    steps = room.tried.steps
    evictions = tuple(
        Eviction(pods[step.pod].name, prepared.encoding.nodes.names[step.node], nodes(step.cordoned), step.returns)
        for step in steps
        if isinstance(step, EvictPod)
    )
    admissions = [step for step in steps if isinstance(step, AdmitPods)]
    # The trials have the DaemonSet pods that are charged to their nodes there from the start.
    daemons = prepared.daemon_pods.tolist()
    if len(new_daemons := np.intersect1d(prepared.daemon_pods, absent)):
        yield Wave(applied=tuple(prepared.names(new_daemons)), admitted=tuple(prepared.names(prepared.daemon_pods)))
        daemons = []
    awaited: set[int] = set()
    for number, step in enumerate(admissions):
        certain = reduce(and_, (Counter(map(workload_of, each.admitted_by[number])) for each in room.tried.trials))
        certain.subtract(map(workload_of, awaited))
        admitted = []
        for pod in room.tried.worst.admitted_by[number]:
            if pod not in awaited and certain[workload_of(pod)] > 0:
                certain[workload_of(pod)] -= 1
                admitted.append(pod)
        awaited.update(admitted)
        yield Wave(
            evictions=evictions,
            reserved=nodes(step.cordoned),
            applied=tuple(pods[pod].name for pod in step.applied),
            admitted=tuple(pods[pod].name for pod in (*daemons, *admitted)),
        )
        evictions = ()
        daemons = []
