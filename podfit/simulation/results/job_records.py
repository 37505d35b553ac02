"""What became of each job: when it waited and ran, and what work it lost."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from podfit.encoding.model import Template
from podfit.encoding.spec import GPU, WHOLE_DEVICE
from podfit.events.jobs import INTERRUPTIONS, JobRun
from podfit.events.pods import PodRun
from podfit.output.tables import Table
from podfit.simulation.admission import RefusedPod
from podfit.simulation.cluster import SimulatedCluster

_HOUR = 3600
JOBS: dict[str, Any] = {
    "job": str,
    "queue": str,
    "pods": int,
    "gpus": float,
    "submitted_at": float,
    "started_at": float,
    "ended_at": float,
    "wait": float,
    "quota_wait": float,
    "preemptions": int,
    "gpu_hours_lost": float,
    "outcome": str,
}
WAITING = "waiting"
"""The outcome of a job that waits at the end, for its first start or for another."""
WITHDRAWN = "withdrawn"
"""The outcome of a job that was deleted before it ever started."""


class _Course(NamedTuple):
    pods: int
    """The most that it had at once."""
    gpus: float
    started_at: float | None
    """Its latest start."""
    wait: float
    still_waits: bool


def jobs_table(cluster: SimulatedCluster, end: float) -> Table:
    """A row for each job, in the order of submission. A job that only ran where the input had it has no row."""
    refused: defaultdict[JobRun, list[RefusedPod]] = defaultdict(list)
    jobs = dict.fromkeys(cluster.jobs.job_of.values())
    for job, pod in _refused_jobs(cluster):
        jobs[job] = None
        refused[job].append(pod)
    rows = [
        _row(job, refused.get(job, ()), end)
        for job in jobs
        if job in refused or any(_was_queued(pod, end) for pod in job.pods)
    ]
    return Table.of_rows(JOBS, sorted(rows, key=lambda row: row[4]))


def _refused_jobs(cluster: SimulatedCluster) -> Iterator[tuple[JobRun, RefusedPod]]:
    """The job of each pod that is wanted and not admitted."""
    gangs = dict(cluster.jobs.of_gang)
    interrupted = {owner: list(jobs) for owner, jobs in cluster.jobs.interrupted.items()}
    for name, refused in cluster.not_admitted():
        if gang := refused.new.pod.template.gang:
            yield gangs.setdefault(gang, JobRun(gang, is_gang=True)), refused
        elif jobs := interrupted.get(refused.owner):
            yield jobs.pop(0), refused
        else:
            yield JobRun(refused.owner.job_name(name) if refused.owner else name), refused


def _was_queued(pod: PodRun, end: float) -> bool:
    if pod.bound_at is not None:
        return bool(pod.attempts) or pod.bound_at > pod.wanted_at
    return pod.ended_at is None or min(pod.ended_at, end) > pod.wanted_at


def _row(job: JobRun, refused: Sequence[RefusedPod], end: float) -> tuple[Any, ...]:
    pods = job.pods
    course = _course(job, refused, end)
    first = pods[0].source if pods else refused[0].new
    if len(pods) == 1 and not refused and _ran_undisturbed(pod := pods[0]):
        times = pod.wanted_at, pod.bound_at, pod.ended_at, course.wait, 0.0
        return job.name, first.built.queue or None, 1, course.gpus, *times, 0, 0.0, pod.outcome
    ends = [time for time in map(_stopped_at, pods) if time is not None]
    is_over = len(ends) == len(pods) and not refused
    return (
        job.name,
        first.built.queue or None,
        course.pods,
        course.gpus,
        min([*(pod.wanted_at for pod in pods), *(each.time for each in refused)]),
        course.started_at,
        max(ends) if is_over else None,
        course.wait,
        min(_quota_wait(pods, refused, end), course.wait),
        len({pod.ended_at for pod in pods if pod.outcome == "preempted"}),
        sum(gpus_of(pod.template) * seconds for pod in pods if (seconds := _seconds_lost(pod))) / _HOUR,
        _outcome(pods, course, is_over),
    )


def _ran_undisturbed(pod: PodRun) -> bool:
    """As most do: no quota held it back, and it succeeded with no time lost."""
    is_unheld = pod.held_until <= pod.created_at == pod.wanted_at
    has_succeeded = pod.outcome == "succeeded" and pod.bound_at is not None and pod.terminating_at is None
    return is_unheld and has_succeeded and not _seconds_lost(pod)


def _course(job: JobRun, refused: Sequence[RefusedPod], end: float) -> _Course:
    """A job waits while any of its pods does and fewer than its minimum have a node."""
    if len(job.pods) == 1 and not refused and (pod := job.pods[0]).bound_at is not None:
        return _Course(1, gpus_of(pod.template), pod.bound_at, pod.bound_at - pod.wanted_at, still_waits=False)
    changes: defaultdict[float, Counter[str]] = defaultdict(Counter)
    for each in refused:
        changes[each.time].update(waiting=1, gpus=_thousandths(each.new.pod.template))
    for pod in job.pods:
        changes[pod.wanted_at].update(waiting=1, gpus=_thousandths(pod.template))
        if pod.bound_at is not None:
            changes[pod.bound_at].update(waiting=-1, bound=1, bindings=1)
        if (stopped_at := _stopped_at(pod)) is not None:
            changes[stopped_at]["waiting" if pod.bound_at is None else "bound"] -= 1
            changes[stopped_at].update(gpus=-_thousandths(pod.template), losses=pod.outcome != "succeeded")
    now: Counter[str] = Counter()
    most = (1, _thousandths(job.pods[0].template) if job.pods else 0)
    started_at = None
    waits_since = None
    wait = 0.0
    for time, change in sorted(changes.items()):
        had_stopped = now["bound"] + change["bound"] - change["bindings"] < job.minimum and change["losses"]
        now.update(change)
        most = max(most, (now["waiting"] + now["bound"], now["gpus"]))
        waits = now["waiting"] > 0 and now["bound"] < job.minimum
        if change["bindings"] and not waits and (started_at is None or waits_since is not None or had_stopped):
            started_at = time
        if waits_since is not None:
            wait += time - waits_since
        waits_since = time if waits else None
    if waits_since is not None:
        wait += max(end - waits_since, 0)
    return _Course(most[0], most[1] / WHOLE_DEVICE, started_at, wait, waits_since is not None)


def _quota_wait(pods: Sequence[PodRun], refused: Sequence[RefusedPod], end: float) -> float:
    """For how long a ResourceQuota or a batch queue kept any of a job's pods from the scheduler."""
    spans = [(each.time, end) for each in refused]
    for pod in pods:
        until = min(max(pod.created_at, pod.held_until), end if pod.ended_at is None else pod.ended_at)
        spans.append((pod.wanted_at, until))
    total = 0.0
    counted_to = 0.0
    for since, until in sorted(spans):
        total += max(until - max(since, counted_to), 0.0)
        counted_to = max(counted_to, until)
    return total


def _outcome(pods: Sequence[PodRun], course: _Course, is_over: bool) -> str:
    if course.still_waits:
        return WAITING
    if course.started_at is None:
        return WITHDRAWN
    if not is_over:
        return "running"
    # Of the pods that ended last, one that was lost tells more than those that were stopped for it.
    last = max(pods, key=lambda pod: (_stopped_at(pod), pod.outcome not in ("succeeded", "stopped")))
    return last.outcome or "evicted"


def _stopped_at(pod: PodRun) -> float | None:
    return pod.ended_at if pod.terminating_at is None else pod.terminating_at


def _seconds_lost(pod: PodRun) -> float:
    """For how long a pod with a duration held its node to no purpose. One that is interrupted starts from nothing."""
    duration = pod.template.duration
    stopped_at = _stopped_at(pod)
    if duration is None or pod.started_at is None or stopped_at is None:
        return 0.0
    if pod.outcome == "succeeded":
        return max(round(stopped_at - pod.started_at - duration, 3), 0.0)
    return stopped_at - pod.started_at if pod.outcome in INTERRUPTIONS or not pod.outcome else 0.0


def gpus_of(template: Template) -> float:
    return _thousandths(template) / WHOLE_DEVICE


def _thousandths(template: Template) -> int:
    """The thousandths of a GPU that a pod asks for. A share that is stated only in bytes counts as none."""
    if share := template.spec.gpu_share:
        return (share.compute or share.memory) * share.devices
    return dict(template.spec.requests).get(GPU, 0) * WHOLE_DEVICE
