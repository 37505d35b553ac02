"""A lower bound on the cost of a fleet that meets a wait target, or the proof that none does."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from podfit.encoding.arrays import Floats
from podfit.encoding.model import Template
from podfit.encoding.resources import POD_SLOT
from podfit.encoding.spec import GPU
from podfit.wait_sizing.demand import TimedDemand
from podfit.wait_sizing.least_capacity import least_capacity
from podfit.wait_sizing.quotas import JobQuota, JobQuotas
from podfit.wait_sizing.target import WaitTarget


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
    """The least that a fleet costs on which at most `most_late` jobs wait too long, under any scheduler.

    Each resource of the nodes, and each quota, is bounded by itself.
    """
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


def _jobs_that_hold_nodes(demand: TimedDemand, target: WaitTarget) -> _Jobs:
    """The jobs that surely have all their pods on nodes from start to end. Leaving out the others is safe."""
    encoding = demand.prepared.encoding
    gangs = demand.prepared.problem.gangs
    requests = encoding.resources.demand[demand.signature].astype(float)
    # Another split of a job may round its pods' requests up by less, and have fewer pods.
    is_split = demand.is_of_whole_job & np.array([bool(pod.template.gang) for pod in demand.pods], bool)
    is_rounded = np.array([name != GPU for name in encoding.resources.names], bool)
    requests[is_split] = (requests[is_split] - is_rounded).clip(0)
    requests[is_split, POD_SLOT] = 0
    # When a running pod ends, its Job may create another, which can preempt as a pending pod can.
    preemptors = (pod for pod in demand.prepared.snapshot.pods if not pod.node or _may_have_successor(pod.template))
    top_priority = max((_preempting_priority(pod.template) for pod in preemptors), default=0)
    members: defaultdict[str | int, list[int]] = defaultdict(list)
    for number, pod in enumerate(demand.pods):
        members[pod.template.gang or number].append(number)
    quotas = JobQuotas(demand.prepared.snapshot)
    rows = []
    charges = []
    for name, numbers in members.items():
        pods = [demand.pods[each] for each in numbers]
        is_row = all(pod.template.is_row for pod in pods)
        starts_whole = isinstance(name, int) or (name in gangs and gangs[name].min_member >= len(pods))
        may_be_evicted = (pod.template.spec.priority < top_priority or quotas.may_evict(pod.template) for pod in pods)
        may_be_interrupted = target.seconds > 0 and any(may_be_evicted)
        if is_row and starts_whole and not may_be_interrupted and len({pod.arrival for pod in pods}) == 1:
            rows.append((pods[0].arrival, demand.duration[numbers].min(), *requests[numbers].sum(axis=0)))
            charges.append(quotas.of([pod.template for pod in pods], is_split=bool(is_split[numbers[0]])))
    table = np.array(rows, float).reshape(len(rows), 2 + requests.shape[1])
    return _Jobs(table[:, 0], table[:, 1], table[:, 2:], charges)


def _preempting_priority(template: Template) -> int:
    """Volcano and KAI preempt by the priority of the job, which may be above that of its pods."""
    own = template.spec.priority
    if (share := template.share) is None or template.is_row:
        return own
    of_job = share.volcano.priority if share.volcano else share.priority
    return own if of_job is None else max(own, of_job)


def _may_have_successor(template: Template) -> bool:
    return template.duration is not None and template.workload is not None and not template.is_row
