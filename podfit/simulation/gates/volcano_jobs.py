"""Volcano's jobs and queues in a simulation, and what each has asked for, been promised and been given."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping
from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias

from podfit.encoding.model import Template
from podfit.encoding.queues import QueueLimit
from podfit.encoding.spec import PODS, Amounts
from podfit.encoding.volcano import JOB_ORDER_PLUGINS, VolcanoTerms
from podfit.events.pods import PodRun
from podfit.simulation.gates.limit_backlog import LimitBacklog

Charges: TypeAlias = Mapping[str, int]
"""By the name of a resource, or of a `QueueLimit`."""
Check: TypeAlias = tuple[Literal["limit", "capability", "overcommit", "share", "node"], str]
"""A kind of room that a job needs, and the name of the limit or the resource."""
_ORDER_KEYS = len(JOB_ORDER_PLUGINS) + 2
"""A job's age and its tie-break follow."""


class VolcanoUsage(NamedTuple):
    """Of a job, or summed over many."""

    requested: dict[str, int]
    """By the pods that exist."""
    allocated: dict[str, int]
    """To those that have a node."""
    committed: dict[str, int]
    """The minimum of a job that is enqueued or runs, whatever it has been given."""
    reserved: dict[str, int]
    """The part of that which it has yet to be given."""

    @classmethod
    def empty(cls) -> VolcanoUsage:
        return cls(defaultdict(int), defaultdict(int), defaultdict(int), defaultdict(int))


class VolcanoQueueRun:
    def __init__(self, terms: VolcanoTerms) -> None:
        self.spec = terms.queue
        self.usage = VolcanoUsage.empty()
        self.jobs = 0
        """How many have pods."""
        self.pending: LimitBacklog[VolcanoJobRun, Check] = LimitBacklog(_ORDER_KEYS)
        """The jobs that are not enqueued."""
        self.enqueued: LimitBacklog[VolcanoJobRun, Check] = LimitBacklog(_ORDER_KEYS)
        """Those that are, and have pods with no node."""
        self.priorities: defaultdict[int, int] = defaultdict(int)
        """How many pods have a node, by the priority of their job."""


class VolcanoJobRun:
    """A PodGroup: a gang, or else the pods of one controller, or else one pod."""

    def __init__(self, queue: VolcanoQueueRun, terms: VolcanoTerms, first: PodRun, *, exists_early: bool) -> None:
        self.queue = queue
        self.terms = terms
        self.gang = first.template.gang
        self.priority = first.priority if terms.priority is None else terms.priority
        self.age: tuple[float, float] = (first.created_at, first.number)
        self.exists_early = exists_early
        self.is_enqueued = False
        self.has_pods = exists_early
        """Whether Volcano sees its waiting pods."""
        self.min_member = 1
        self.minimum: Charges = {}
        self.waiting: dict[PodRun, Charges] = {}
        self.bound: dict[PodRun, Charges] = {}
        self.bound_of_task: defaultdict[str, int] = defaultdict(int)
        self.succeeded = 0
        self.untold: dict[PodRun, None] = {}
        """The waiting pods that have not been given a reason since they came, or since the job was enqueued."""
        self.held: dict[PodRun, None] = {}
        """Those that wait for quota."""
        self.asked: dict[str, int] = defaultdict(int)
        """By the waiting pods."""
        self.allocated: dict[str, int] = defaultdict(int)
        self.counted: VolcanoUsage | None = None
        """What it adds to the usage of its queue; None while it has no pods."""

    @property
    def is_ready(self) -> bool:
        return len(self.bound) + self.succeeded >= self.min_member

    def usage(self) -> VolcanoUsage:
        allocated = dict(self.allocated) if self.bound else {}
        requested = dict(allocated)
        if self.has_pods and self.waiting:
            add_charges(requested, self.asked, 1)
        if not self.is_enqueued:
            return VolcanoUsage(requested, allocated, {}, {})
        if self.is_ready and len(self.bound) < self.min_member:
            in_use = {name: min(amount, allocated.get(name, 0)) for name, amount in self.minimum.items()}
            return VolcanoUsage(requested, allocated, in_use, {})
        lacking = {name: rest for name, amount in self.minimum.items() if (rest := amount - allocated.get(name, 0)) > 0}
        return VolcanoUsage(requested, allocated, dict(self.minimum), lacking)

    def order(self, total: Mapping[str, int]) -> tuple[float, ...]:
        """The lowest goes first in its queue: by priority, a job that lacks its minimum, and the one that has least."""
        shares = [amount / total[name] for name, amount in self.allocated.items() if total.get(name)]
        keys = {"priority": -self.priority, "gang": self.is_ready, "drf": max(shares, default=0.0)}
        stated = [keys[name] for name in self.terms.rules.job_order]
        return (*stated, *[0] * (len(keys) - len(stated)), *self.age)


def job_key(pod: PodRun) -> Hashable:
    """Equal for the pods of one PodGroup."""
    template = pod.template
    if template.gang:
        return template.gang
    if template.workload is None or template.is_row:
        return pod
    return template.workload.kind, template.workload.name, pod.revision


def charges_of(template: Template) -> Charges:
    return _charges(template.spec.requests, template.limits)


def add_charges(total: dict[str, int], charges: Charges, times: int) -> None:
    for name, amount in charges.items():
        total[name] = total.get(name, 0) + times * amount


@lru_cache(maxsize=4096)
def _charges(requests: Amounts, limits: tuple[QueueLimit, ...]) -> Charges:
    return (
        {each.name: each.usage for each in limits} | {PODS: 1} | {name: amount for name, amount in requests if amount}
    )
