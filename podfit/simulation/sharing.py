"""Whether Volcano's or KAI's queues competed for room during a run, so that their weights would have mattered."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from podfit.encoding.caveats import Caveat, caveat
from podfit.encoding.queues import QueueShare
from podfit.events.pods import PodRun
from podfit.solver.queues.sharing import are_rivals, sharing_caveat

Span: TypeAlias = tuple[float, float]
"""From when to when."""


def caveats_of_sharing(runs: Sequence[PodRun]) -> Iterator[Caveat]:
    """A pod competes with a queue if, while it waits for room, a pod of that queue gets a node or could lose one."""
    bound: dict[QueueShare, list[Span]] = {}
    waits: dict[QueueShare, list[Span]] = {}
    for pod in runs:
        if not (share := pod.template.share):
            continue
        end = math.inf if pod.ended_at is None else pod.ended_at
        since = max(pod.created_at, pod.held_until)
        until = end if pod.bound_at is None else pod.bound_at
        if pod.bound_at is not None:
            bound.setdefault(share, []).append((pod.bound_at, end))
        if since < until and pod.attempts and (pod.usable_nodes is None or pod.usable_nodes.any()):
            waits.setdefault(share, []).append((since, until))
    waited = {share: np.array(spans).T for share, spans in waits.items()}
    exceeded = _quotas_ever_exceeded(bound)
    for rival, spans in bound.items():
        starts, ends = np.sort(np.array(spans), axis=0).T
        is_beyond_quota = rival.quotas is None or any(each.name in exceeded for each in rival.quotas)
        may_lose_nodes = rival.is_reclaimable and is_beyond_quota
        for share, (begins, stops) in waited.items():
            if not are_rivals(share, rival):
                continue
            # Of the rival's pods that started before a wait was over, those that had no bearing on it.
            earlier = np.searchsorted(ends, begins, "right") if may_lose_nodes else np.searchsorted(starts, begins)
            competes = np.searchsorted(starts, stops) > earlier
            if competes.any():
                yield sharing_caveat([share, rival])
            if may_lose_nodes and np.isinf(stops[competes]).any():
                yield sharing_caveat([rival], "queue-reclaim")


def caveats_of_limits(runs: Sequence[PodRun], exceeded: Collection[str]) -> Iterator[Caveat]:
    """Of pods that were held back by one of the `exceeded` limits, where others might have had to give way.

    Queues share the limit of a parent by weight, and within a queue KAI preempts by priority.
    """
    bound: dict[str, dict[QueueShare, list[Span]]] = {name: {} for name in exceeded}
    held: dict[tuple[str, QueueShare], list[Span]] = {}
    for pod in runs:
        if not (share := pod.template.share):
            continue
        end = math.inf if pod.ended_at is None else pod.ended_at
        for name in (limit.name for limit in pod.template.limits if limit.name in exceeded):
            if pod.bound_at is not None:
                bound[name].setdefault(share, []).append((pod.bound_at, end))
            if pod.created_at < pod.held_until:
                held.setdefault((name, share), []).append((pod.created_at, min(pod.held_until, end)))
    for (name, share), waits in held.items():
        for other, spans in bound[name].items():
            if are_rivals(share, other) and _overlap(waits, spans):
                yield sharing_caveat([share, other])
            elif other.is_reclaimable and other.priority < share.priority and _overlap(waits, spans):
                yield caveat("queue-order", f"preemption at {name}")


def _overlap(some: Sequence[Span], others: Sequence[Span]) -> bool:
    begins, stops = np.array(some).T
    starts, ends = np.sort(np.array(others), axis=0).T
    return bool((np.searchsorted(starts, stops) > np.searchsorted(ends, begins, "right")).any())


def _quotas_ever_exceeded(bound: Mapping[QueueShare, Sequence[Span]]) -> set[str]:
    """`bound` has from when to when each pod had a node."""
    changes = sorted(
        (time, sign * quota.usage, quota.name, quota.most)
        for share, spans in bound.items()
        for quota in share.quotas or ()
        for start, end in spans
        for time, sign in ((start, 1), (end, -1))
    )
    used: Counter[str] = Counter()
    exceeded = set()
    for _, change, name, most in changes:
        used[name] += change
        if used[name] > most:
            exceeded.add(name)
    return exceeded
