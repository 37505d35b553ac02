"""What it takes at least to meet a wait target, whatever the scheduler does: of the nodes, and of each quota.

Give each moment a weight, with a sum of 1. A fleet has at least the weighted mean of what is in use. A job that starts
in time is sure to run from its latest start to its earliest end, and so adds at least the weight of that span times its
request. Leave out as many jobs as may be late, those that add most: the rest is a bound, for any weights.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from podfit.encoding.arrays import Floats
from podfit.encoding.resources import POD_SLOT
from podfit.encoding.spec import CPU, MEMORY
from podfit.scenarios.formats.tables import ROW
from podfit.wait_sizing.demand import TimedDemand
from podfit.wait_sizing.quotas import JobQuota, JobQuotas
from podfit.wait_sizing.target import WaitTarget

_ROUNDS = 150
_STEP = 0.5


class _Jobs(NamedTuple):
    arrival: Floats
    duration: Floats
    demand: Floats
    """(jobs, resources)."""
    charges: list[Counter[JobQuota]]
    """What each counts for against quotas."""


class WaitBound(NamedTuple):
    cost: float
    """In the unit of `Offerings.price`. Infinite if no fleet meets the target."""
    shortage: str = ""
    """Why none does, as a clause."""


def wait_bound(demand: TimedDemand, target: WaitTarget, most_late: int) -> WaitBound:
    jobs = _jobs_that_hold_nodes(demand, target)

    def needed(sizes: Floats) -> float:
        return least_capacity(jobs.arrival, jobs.duration, sizes, target.seconds, most_late) * (1 - 1e-9)

    for quota in dict.fromkeys(quota for each in jobs.charges for quota in each):
        if needed(np.array([each[quota] for each in jobs.charges], float)) > quota.most:
            return WaitBound(math.inf, f"the jobs need more than {quota.name}")
    resources = demand.prepared.encoding.resources
    allocatable = resources.allocatable.astype(float)
    offerings = demand.offerings
    cost = 0.0
    for column in np.flatnonzero(jobs.demand.any(axis=0)).tolist():
        lacking = needed(jobs.demand[:, column]) - allocatable[: demand.own, column].sum()
        sizes = allocatable[demand.own :, column]
        largest = np.zeros(len(offerings.most))
        np.maximum.at(largest, offerings.type_of, sizes)
        if lacking > largest @ offerings.most:
            name = resources.names[column]
            return WaitBound(math.inf, f"the jobs need more {name} than all the nodes that may be bought would give")
        if lacking > 0:
            cost = max(cost, lacking * (offerings.price[sizes > 0] / sizes[sizes > 0]).min())
    step = int(np.gcd.reduce(offerings.price, initial=0)) or 1
    return WaitBound(math.ceil(cost / step) * step)


def least_capacity(arrival: Floats, duration: Floats, size: Floats, wait: float, most_late: int) -> float:
    """The least capacity of one resource with which all jobs run, and at most `most_late` wait over `wait`."""
    best = float(size.max())
    ends = arrival + duration
    if np.isfinite(ends).any():
        # With even weights over a time that holds every run, a job adds the same wherever it starts.
        work = np.where(np.isfinite(ends), duration, 0) * size
        span = ends[np.isfinite(ends)].max() + wait - arrival.min()
        best = max(best, float(work @ _in_time(work, most_late)) / span if span else 0.0)
    # Rounded as the clock is, so that a job that ends as another starts is not counted beside it.
    latest_starts = (arrival + wait).round(9)
    moments = np.unique(latest_starts)
    first = moments.searchsorted(latest_starts)
    last = np.maximum(moments.searchsorted(ends.round(9)), first)

    def in_use(sizes: Floats) -> Floats:
        changes = np.bincount(first, sizes, len(moments) + 1) - np.bincount(last, sizes, len(moments) + 1)
        return changes.cumsum()[:-1]

    weights = np.zeros(len(moments))
    weights[in_use(size).argmax()] = 1
    scores = np.zeros(len(moments))
    for _ in range(_ROUNDS if most_late else 1):
        summed = np.concatenate([[0], weights.cumsum()])
        added = size * (summed[last] - summed[first])
        kept = _in_time(added, most_late)
        best = max(best, float(added @ kept))
        load = in_use(size * kept)
        scores += _STEP * load / max(load.max(), 1e-9)
        weights = np.exp(scores - scores.max())
        weights /= weights.sum()
    return best


def _in_time(added: Floats, most_late: int) -> Floats:
    """(jobs,): 1, apart from those that add most."""
    kept = np.ones(len(added))
    if most_late:
        kept[np.argsort(-added, kind="stable")[:most_late]] = 0
    return kept


def _jobs_that_hold_nodes(demand: TimedDemand, target: WaitTarget) -> _Jobs:
    """Those that are sure to have all their pods on nodes from their start to their end. Leaving out others is safe."""
    encoding = demand.prepared.encoding
    gangs = demand.prepared.problem.gangs
    requests = encoding.resources.demand[demand.signature].astype(float)
    # Another split of a job may round its pods' requests up by less, and have fewer pods.
    is_split = demand.is_of_whole_job & np.array([bool(pod.template.gang) for pod in demand.pods], bool)
    for resource in (CPU, MEMORY):
        column = encoding.resources.names.index(resource)
        requests[is_split, column] = (requests[is_split, column] - 1).clip(0)
    requests[is_split, POD_SLOT] = 0
    top_priority = encoding.priority[demand.signature].max(initial=np.iinfo(np.int64).min)
    members: defaultdict[str | int, list[int]] = defaultdict(list)
    for number, pod in enumerate(demand.pods):
        members[pod.template.gang or number].append(number)
    quotas = JobQuotas(demand.prepared.snapshot)
    rows = []
    charges = []
    for name, numbers in members.items():
        pods = [demand.pods[each] for each in numbers]
        is_row = all(pod.template.workload and pod.template.workload.kind == ROW for pod in pods)
        starts_whole = isinstance(name, int) or (name in gangs and gangs[name].min_member >= len(pods))
        may_be_evicted = (pod.template.spec.priority < top_priority or quotas.may_evict(pod.template) for pod in pods)
        may_be_interrupted = target.seconds > 0 and any(may_be_evicted)
        if is_row and starts_whole and not may_be_interrupted and len({pod.arrival for pod in pods}) == 1:
            rows.append((pods[0].arrival, demand.duration[numbers].min(), *requests[numbers].sum(axis=0)))
            charges.append(quotas.of([pod.template for pod in pods], is_split=bool(is_split[numbers[0]])))
    table = np.array(rows, float).reshape(len(rows), 2 + requests.shape[1])
    return _Jobs(table[:, 0], table[:, 1], table[:, 2:], charges)
