"""A simulation's history as tables."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from itertools import chain
from typing import Any

from podfit.diagnosis.reasons import REASON_OF_HOLD, Reason, Reasons
from podfit.encoding.bindings import Bindings, device_numbers
from podfit.encoding.model import workload_name
from podfit.events.pods import PodRun
from podfit.events.waking import ORDER
from podfit.output.tables import LogTable, Table
from podfit.output.waits import waits_by_queue, waits_by_size
from podfit.simulation.cluster import SimulatedCluster
from podfit.simulation.results.job_records import jobs_table
from podfit.simulation.results.meters import WAITING_PLACES
from podfit.simulation.results.starvation import starved, waited_until
from podfit.simulation.scheduling.placing import Placing

QUEUED = "queued"
"""The reason of a pod that waits for its turn or for its backoff to end, and not for room."""
_PODS: dict[str, Any] = {
    "pod": str,
    "node": str,
    "bound_at": float,
    "attempts": int,
    "batched": bool,
    "device": int,
    "devices": list[int],
    "workload": str,
    "gang": str,
    "priority": int,
    "created_at": float,
    "started_at": float,
    "ended_at": float,
    "wait": float,
    "outcome": str,
    "reason": str,
    "message": str,
}
_GANGS = {
    "group": str,
    "min_member": int,
    "phase": str,
    "created_at": float,
    "scheduled_at": float,
    "finished_at": float,
    "wait": float,
    "attempts": int,
}
_STARVED = {"name": str, "pods": int, "wait": float, "overtaken_by": int, "bound_at": float}
_POD_GROUPS = {"time": float, "group": str, "phase": str} | dict.fromkeys(
    ("scheduled", "running", "succeeded", "failed"), int
)
_BINDINGS = {"time": float, "binding": str, "status": str, "reason": str, "clusters": dict, "message": str}
_CONDITIONS = {
    "time": float,
    **dict.fromkeys(("kind", "name", "type", "status", "reason", "message"), str),
    "since": float,
}
_EVENTS = {"time": float, "event": str, "name": str, "node": str, "message": str}
_UTILISATION = {"time": float, "resource": str, "requested": float, "allocatable": float, "share": float}
_QUEUE = {"time": float, "waiting": int, **{str(place): int for place in WAITING_PLACES}}


def history_tables(cluster: SimulatedCluster, placing: Placing, end: float) -> dict[str, Table]:
    """Waits that are not over are counted up to `end`."""
    history = cluster.history
    bindings = [
        (time, name, status, reason, [{"name": each, "replicas": count} for each, count in clusters.items()], message)
        for time, name, status, reason, clusters, message in history.bindings
    ]
    utilisation = [
        (time, resource, requested, allocatable, requested / allocatable if allocatable else None)
        for time, resource, requested, allocatable in cluster.meters.utilisation
    ]
    jobs = jobs_table(cluster, end)
    return {
        "jobs": jobs,
        "waits_by_queue": waits_by_queue(jobs),
        "waits_by_size": waits_by_size(jobs),
        "pods": Table.of_rows(_PODS, chain(_pod_rows(cluster, placing, end), _refused_rows(cluster, end))),
        "gangs": Table.of_rows(_GANGS, _gang_rows(cluster, end)),
        "starved": Table.of_rows(_STARVED, starved(cluster.runs, cluster.occupancy.versions.numbers, end)),
        "pod_groups": Table.of_rows(_POD_GROUPS, history.pod_groups),
        "bindings": Table.of_rows(_BINDINGS, bindings),
        "conditions": LogTable(_CONDITIONS, history.conditions, len(history.conditions)),
        "events": LogTable(_EVENTS, history.log, len(history.log)),
        "utilisation": Table.of_rows(_UTILISATION, utilisation),
        "queue": Table.of_rows(_QUEUE, cluster.meters.queue),
    }


def _pod_rows(cluster: SimulatedCluster, placing: Placing, end: float) -> Iterator[tuple[Any, ...]]:
    why = _why_waiting(cluster, placing)
    for pod in cluster.runs:
        template = pod.template
        devices = device_numbers(pod.devices if pod.node else 0)
        yield (
            pod.name,
            pod.node or None,
            pod.bound_at,
            pod.attempts,
            pod.batched and bool(pod.node),
            devices[0] if devices and template.spec.gpu_share else None,
            devices,
            workload_name(template),
            template.gang or None,
            pod.priority,
            pod.created_at,
            pod.started_at,
            pod.ended_at,
            waited_until(pod, end) - pod.wanted_at,
            _outcome(pod),
            *why.get(pod, (None, None)),
        )


def _refused_rows(cluster: SimulatedCluster, end: float) -> Iterator[tuple[Any, ...]]:
    for name, refused in cluster.not_admitted():
        template = refused.new.pod.template
        row = {
            "pod": name,
            "attempts": 0,
            "batched": False,
            "devices": [],
            "workload": workload_name(template),
            "gang": template.gang or None,
            "priority": template.spec.priority,
            "created_at": refused.time,
            "wait": max(end - refused.time, 0),
            "outcome": "refused",
            "reason": Reason.REFUSED.value,
            "message": refused.message,
        }
        yield tuple(row.get(column) for column in _PODS)


def _outcome(pod: PodRun) -> str:
    if pod.outcome:
        return pod.outcome
    if pod.terminating:
        return "terminating"
    if pod.phase == "Running":
        return "running"
    return "starting" if pod.node else "waiting"


def _why_waiting(cluster: SimulatedCluster, placing: Placing) -> dict[PodRun, tuple[str, str]]:
    """The reason and the message of each pod that has no node."""
    occupancy = cluster.occupancy
    pods = [pod for pod in occupancy.pods if pod.waiting]
    if not pods:
        return {}
    placing.sync()
    gangs = cluster.gangs.for_solver({name for pod in pods if pod.entry for name in pod.entry.gangs})
    with occupancy.without(pods):
        reasons = Reasons(placing.problem([pod for pod in pods if not pod.is_gated], gangs), Bindings())
        diagnose = cache(lambda signature, target: reasons.why(signature, occupancy.only(target)))
        return {
            pod: (REASON_OF_HOLD[pod.queue_hold.reason].value, pod.queue_hold.message)
            if pod.queue_hold
            else _with_last_attempt(pod, *diagnose(pod.signature, pod.target))
            for pod in pods
        }


def _with_last_attempt(pod: PodRun, reason: Reason, message: str) -> tuple[str, str]:
    """A pod that has been tried keeps the scheduler's message, in place of the diagnosis of the final state."""
    entry = pod.entry
    scheduled = pod.scheduled
    if entry and scheduled and entry.place != "gated":
        awaits_turn = reason == Reason.NOT_TRIED or ORDER in entry.rejectors
        return QUEUED if awaits_turn else reason.value, scheduled.message
    if reason == Reason.NOT_TRIED:
        return QUEUED, "It has not had its turn."
    return reason.value, message


def _gang_rows(cluster: SimulatedCluster, end: float) -> Iterator[tuple[Any, ...]]:
    for group in cluster.gangs.runs:
        created_at = group.created_at
        if group.status is None or created_at is None:
            continue
        until = next(time for time in (group.scheduled_at, group.gone_at, max(end, created_at)) if time is not None)
        yield (
            group.name,
            group.minimum,
            group.status.phase,
            created_at,
            group.scheduled_at,
            group.finished_at,
            until - created_at,
            group.earlier_attempts + (group.entry.all_attempts if group.entry else 0),
        )
