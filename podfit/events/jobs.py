"""Jobs: what a user submits and waits for, whichever pods it takes to run it."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass, field

from podfit.events.pods import PodRun

INTERRUPTIONS = frozenset({"preempted", "failed", "evicted", "node lost", "stopped"})
"""The outcomes of a pod whose work is lost. It is `stopped` when its gang has lost another member."""


@dataclass(eq=False, slots=True)
class JobRun:
    """A gang, or else a single pod, together with the pods that replace them."""

    name: str
    is_gang: bool = False
    minimum: int = 1
    """How many of its pods must have a node for it to run."""
    pods: list[PodRun] = field(default_factory=list)
    """Every life of each, in the order of their creation."""
    owners: tuple[Hashable, ...] = ()
    """Of a gang: what creates its pods."""


class JobTracker:
    """Tells which job each pod belongs to. An `owner` is the part of a workload that created the pod, or None."""

    def __init__(self) -> None:
        self.job_of: dict[PodRun, JobRun] = {}
        self.of_gang: dict[str, JobRun] = {}
        """The latest job of each gang."""
        self.interrupted: dict[Hashable, deque[JobRun]] = {}
        """For each owner, the single pods' jobs that its next pods go on with."""

    def join(self, pod: PodRun, owner: Hashable, name: str, minimum: int | None) -> None:
        """`name` is for a new job of one pod. `minimum` is that of the pod's gang, if it is known."""
        if pod.template.gang:
            job = self._job_of_gang(pod.template.gang, owner)
            job.minimum = job.minimum if minimum is None else max(minimum, 1)
        elif waiting := self.interrupted.get(owner):
            job = waiting.popleft()
            if not waiting:
                del self.interrupted[owner]
        else:
            job = JobRun(name)
        job.pods.append(pod)
        self.job_of[pod] = job

    def interrupt(self, pod: PodRun, owner: Hashable) -> None:
        """The pod's work is lost, and its owner will create another in its place."""
        job = self.job_of.get(pod)
        if job and not job.is_gang:
            self.interrupted.setdefault(owner, deque()).append(job)

    def clear(self) -> None:
        self.job_of.clear()
        self.of_gang.clear()
        self.interrupted.clear()

    def _job_of_gang(self, name: str, owner: Hashable) -> JobRun:
        """A gang's name starts a new job once all its pods have ended, unless the same owner makes more."""
        job = self.of_gang.get(name)
        if job is None or (owner not in job.owners and all(pod.ended_at is not None for pod in reversed(job.pods))):
            job = self.of_gang[name] = JobRun(name, is_gang=True)
        if owner is not None and owner not in job.owners:
            job.owners += (owner,)
        return job
