"""A simulation's history as tables."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from podfit.diagnosis.reasons import Reason, Reasons
from podfit.encoding.bindings import Bindings, device_numbers
from podfit.encoding.model import workload_name
from podfit.events.history import DEPTHS
from podfit.events.pods import PodRun
from podfit.events.waking import ORDER
from podfit.output.tables import Table
from podfit.simulation.cluster import World
from podfit.simulation.placing import Engine

QUEUED = "queued"
"""The reason of a pod that waits for its turn or for its backoff to end, and not for room."""
_TIMES = dict.fromkeys(("created_at", "started_at", "ended_at", "wait"), float)
_PODS: dict[str, Any] = {
    **{"pod": str, "node": str, "bound_at": float, "attempts": int, "batched": bool, "device": int},
    **{"devices": list[int], "workload": str, "gang": str, "priority": int, **_TIMES},
    **{"outcome": str, "reason": str, "message": str},
}
_GANGS = {
    **{"group": str, "min_member": int, "phase": str, "created_at": float, "scheduled_at": float},
    **{"finished_at": float, "wait": float, "attempts": int},
}
_COUNTERS = dict.fromkeys(("scheduled", "running", "succeeded", "failed"), int)
_CONDITIONS = {
    "time": float,
    **dict.fromkeys(("kind", "name", "type", "status", "reason", "message"), str),
    "since": float,
}


def tables(world: World, engine: Engine, end: float) -> dict[str, Table]:
    history = world.history
    bindings = [
        (*row[:4], [{"name": name, "replicas": count} for name, count in row[4].items()], row[5])
        for row in history.bindings
    ]
    utilisation = [(*row, row[2] / row[3] if row[3] else None) for row in history.utilisation]
    return {
        "pods": Table.of_rows(_PODS, _pods(world, engine, end)),
        "gangs": Table.of_rows(_GANGS, _gangs(world, end)),
        "starved": Table.of_rows(
            {"name": str, "pods": int, "wait": float, "overtaken_by": int, "bound_at": float}, _starved(world, end)
        ),
        "pod_groups": Table.of_rows({"time": float, "group": str, "phase": str, **_COUNTERS}, history.pod_groups),
        "bindings": Table.of_rows(
            {"time": float, "binding": str, "status": str, "reason": str, "clusters": dict, "message": str}, bindings
        ),
        "conditions": Table.of_rows(_CONDITIONS, history.conditions),
        "events": Table.of_rows({"time": float, "event": str, "name": str, "node": str, "message": str}, history.log),
        "utilisation": Table.of_rows(
            {"time": float, "resource": str, "requested": float, "allocatable": float, "share": float}, utilisation
        ),
        "queue": Table.of_rows({"time": float, "waiting": int, **dict.fromkeys(DEPTHS, int)}, history.queue),
    }


def _waited_until(pod: PodRun, end: float) -> float:
    return next(time for time in (pod.bound_at, pod.ended_at, max(end, pod.created_at)) if time is not None)


def _pods(world: World, engine: Engine, end: float) -> Iterator[tuple[Any, ...]]:
    why = _why_waiting(world, engine)
    for pod in world.runs:
        template, devices = pod.template, device_numbers(pod.devices if pod.node else 0)
        state = "running" if pod.phase == "Running" else "starting" if pod.node else "waiting"
        yield (
            *(pod.name, pod.node or None, pod.bound_at, pod.attempts, pod.batched and bool(pod.node)),
            *(devices[0] if devices and template.spec.gpu_share else None, devices),
            *(workload_name(template), template.gang or None, pod.priority),
            *(pod.created_at, pod.started_at, pod.ended_at, _waited_until(pod, end) - pod.created_at),
            *(pod.outcome or state, *why.get(pod, (None, None))),
        )
    for name, time, new, message in world.not_admitted():
        template = new.pod.template
        yield (
            *(name, None, None, 0, False, None, [], workload_name(template), template.gang or None),
            *(template.spec.priority, time, None, None, max(end - time, 0), "refused", Reason.REFUSED.value, message),
        )


def _why_waiting(world: World, engine: Engine) -> dict[PodRun, tuple[str, str]]:
    if not (pods := [pod for pod in world.live.pods if pod.waiting]):
        return {}
    engine.sync()
    gangs = world.groups.rules({name for pod in pods if pod.entry for name in pod.entry.gangs})
    with world.live.without(pods):
        reasons = Reasons(engine.problem([pod for pod in pods if not pod.template.spec.gates], gangs), Bindings())
        why = cache(
            lambda signature, node: reasons.why(signature, world.live.only(node) if node in world.live.rows else None)
        )
        verdicts = [why(pod.signature, pod.target) for pod in pods]
    found = {}
    for pod, (reason, message) in zip(pods, verdicts, strict=True):
        tried = pod.condition and pod.entry and pod.entry.place != "gated"
        turn = reason == Reason.NOT_TRIED or (tried and pod.entry and ORDER in pod.entry.rejectors)
        message = pod.scheduled.message if tried and pod.scheduled else "It has not had its turn." if turn else message
        found[pod] = QUEUED if turn else reason.value, message
    return found


def _gangs(world: World, end: float) -> Iterator[tuple[Any, ...]]:
    for group in world.groups.every:
        if group.status and (created := group.created_at) is not None:
            until = next(time for time in (group.scheduled_at, group.gone_at, max(end, created)) if time is not None)
            attempts = group.attempts + (group.entry.all_attempts if group.entry else 0)
            yield (
                *(group.name, group.minimum, group.status.phase, created, group.scheduled_at, group.finished_at),
                *(until - created, attempts),
            )


def _starved(world: World, end: float) -> list[tuple[Any, ...]]:
    """A pod or a gang starves if room that it could use goes to a latecomer, is freed, and goes to a latecomer again.

    A latecomer was created after it and has no higher priority.
    """
    units: dict[object, list[PodRun]] = {}
    for pod in world.runs:
        if pod.usable is not None and pod.usable.any() and _waited_until(pod, end) > pod.created_at:
            units.setdefault((pod.template.gang, _waited_until(pod, end)) if pod.template.gang else pod, []).append(pod)
    if not units:
        return []
    numbers = world.live.numbers
    bound = sorted(
        (pod for pod in world.runs if pod.bound_at is not None and pod.node in numbers and not pod.target),
        key=lambda pod: pod.bound_at or 0,
    )
    bound_at, created, priority = (
        np.array([getattr(pod, name) for pod in bound]) for name in ("bound_at", "created_at", "priority")
    )
    ended = np.array([np.inf if pod.ended_at is None else pod.ended_at for pod in bound])
    nodes, rows = np.array([numbers[pod.node] for pod in bound], np.int64), []
    for pods in units.values():
        last, until = pods[-1], _waited_until(pods[-1], end)
        assert last.usable is not None
        span = slice(
            np.searchsorted(bound_at, last.created_at, "right"),
            np.searchsorted(bound_at, until, "right" if last.waiting else "left"),
        )
        usable = np.append(last.usable, False)[np.minimum(nodes[span], len(last.usable))]
        late = usable & (created[span] > last.created_at) & (priority[span] <= last.priority)
        if late.sum() > 1 and np.any(ended[span][late][:-1] <= bound_at[span][late][-1]):
            rows.append(
                (last.template.gang or last.name, len(pods), until - last.created_at, int(late.sum()), last.bound_at)
            )
    return sorted(rows, key=lambda row: -row[2])
