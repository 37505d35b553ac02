"""What kube-scheduler does with an admitted job that lacks room: it knows no gang, and binds the pods that fit."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from podfit.encoding.model import Gang
from podfit.encoding.spec import DEFAULT_SCHEDULER
from podfit.solver.budget import Budget
from podfit.solver.prepared import Prepared
from podfit.solver.problem import Problem
from podfit.solver.queues.admitted import Admitted
from podfit.solver.sequential.scheduler import sequential_pass


class PartialStarts(NamedTuple):
    idle_pods: int = 0
    """How many pods would have a node while their job cannot start."""
    jobs: tuple[str, ...] = ()
    """Their jobs."""
    stranded: tuple[str, ...] = ()
    """The other admitted jobs that would then lack a node for some pod."""


def partial_starts(
    prepared: Prepared, admitted: Admitted, placed: Collection[str], budget: Budget, seed: int
) -> PartialStarts:
    """Schedules the admitted jobs pod by pod, and finds those that get only some of their nodes.

    `placed` are the pods that have a node if every job is all or nothing. Copies of `headroom` are left out.
    """
    queues = admitted.snapshot.queues
    jobs = [job for job in admitted.jobs if job.hold is None]
    if queues is None or all(name in placed for job in jobs for name in job.pods):
        return PartialStarts()
    templates = {pod.name: pod.template for pod in admitted.snapshot.pods if not pod.node}
    without_gang_scheduling = {
        templates[job.pods[0]].gang: job
        for job in jobs
        if templates[job.pods[0]].spec.scheduler_name == DEFAULT_SCHEDULER
        and not any(queues.flavors[name].topology for name in job.flavors if name in queues.flavors)
    }
    minimums = {
        name: gang.min_member for name, gang in prepared.problem.gangs.items() if name in without_gang_scheduling
    }
    if not minimums:
        return PartialStarts()
    own = prepared.queued[np.array([name in templates for name in prepared.names(prepared.queued)], bool)]
    gangs = {**prepared.problem.gangs, **{name: Gang(name, 1) for name in minimums}}
    problem = Problem(prepared.problem.start, prepared.signature_of[own], gangs)
    bound = set(prepared.names(own[problem.positions(sequential_pass(problem, budget, seed).plan)]))
    counts = {job: len(bound.intersection(job.pods)) for job in jobs}
    idle = [
        without_gang_scheduling[name]
        for name, least in minimums.items()
        if 0 < counts[without_gang_scheduling[name]] < min(least, len(without_gang_scheduling[name].pods))
    ]
    stranded = (job.job for job in jobs if job not in idle and job.pods[-1] in placed and counts[job] < len(job.pods))
    return PartialStarts(
        sum(counts[job] for job in idle), tuple(job.job for job in idle), tuple(stranded) if idle else ()
    )
