"""The limits of queues over time: a pod meets the scheduler once its queue has room for it.

It serves KAI's pods, and Volcano's under a scheduler that is not Volcano.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import TypeAlias

from podfit.encoding.caveats import Caveat, caveat
from podfit.encoding.queues import QueueHold
from podfit.events.pods import PodRun
from podfit.simulation.gates.api import GateApi
from podfit.simulation.gates.limit_backlog import ANY_AMOUNT, LimitBacklog
from podfit.solver.queues.limits import LimitLedger, limit_message

Limit: TypeAlias = tuple[str, int]
"""Its name, and the most that all pods may use."""


class LimitGate:
    """A pod counts against its limits from when it is let through until it ends."""

    def __init__(self, cluster: GateApi) -> None:
        self._cluster = cluster
        self._ledger = LimitLedger()
        self._charged: set[PodRun] = set()
        self._waiting: dict[str, dict[PodRun, None]] = {}
        """By gang, or else by the pod's name, in the order of arrival."""
        self._arrival_of: defaultdict[str, int] = defaultdict(count().__next__)
        self._backlog: LimitBacklog[str, Limit] = LimitBacklog(order_keys=2)
        self._to_try: dict[str, None] = {}
        self._has_freed = False
        self._let_through: list[PodRun] = []
        self.exceeded: set[str] = set()
        """The limits that have held a pod back."""

    def takes(self, pod: PodRun) -> bool:
        """Notes a new pod. Returns whether it has limits."""
        if not pod.template.limits:
            return False
        if pod.node:
            self._ledger.charge([pod.template])
            self._charged.add(pod)
        else:
            self._waiting.setdefault(_job_of(pod), {})[pod] = None
            self._to_try[_job_of(pod)] = None
        self._job_changed(_job_of(pod))
        return True

    def pod_gone(self, pod: PodRun) -> None:
        if pod in self._charged:
            self._charged.remove(pod)
            self._ledger.charge([pod.template], -1)
            self._has_freed = True
        elif pod in self._waiting.get(_job_of(pod), ()):
            self._stop_waiting(pod)
            self._job_changed(_job_of(pod))

    def gangs_redefined(self, names: Iterable[str]) -> None:
        for name in names:
            self._job_changed(name)

    def settle(self) -> None:
        if not (self._has_freed or self._to_try):
            return
        jobs: Iterable[str]
        if self._has_freed:
            jobs = self._backlog.may_start(self._room)
        else:
            jobs = sorted(filter(self._waiting.__contains__, self._to_try), key=lambda job: -self._priority(job))
        self._has_freed = False
        self._to_try = {}
        for job in jobs:
            self._try(job)

    def caveats(self) -> Iterator[Caveat]:
        """The real schedulers count only pods that have a node, so another pod might have passed one that had none."""
        for pod in self._let_through:
            if pod.bound_at is None or pod.bound_at > pod.held_until:
                yield from (
                    caveat("queue-room", each.name) for each in pod.template.limits if each.name in self.exceeded
                )

    def _try(self, job: str) -> None:
        pods = list(self._waiting[job])
        refusals = self._ledger.admit([pod.template for pod in pods], self._least(pods[0]))
        for pod, limit in zip(pods, refusals, strict=True):
            if limit:
                self.exceeded.add(limit)
                self._cluster.queueing.keep_waiting(pod, QueueHold("quota", limit_message(limit)))
            else:
                self._stop_waiting(pod)
                self._charged.add(pod)
                self._let_through.append(pod)
                self._cluster.queueing.let_through(pod, pod.template)
        if rest := list(self._waiting.get(job, ())):
            self._job_changed(job)
            self._backlog.set_needs(job, _needs(rest, self._least(rest[0])))

    def _least(self, pod: PodRun) -> int:
        """How many more pods of its job must be let through for any to be."""
        group = self._cluster.gangs.current.get(pod.template.gang)
        if group is None:
            return 1
        return group.minimum - sum(each in self._charged or each.phase == "Succeeded" for each in group.members)

    def _room(self, limit: Limit) -> int:
        """What is left of a limit. Any amount until it is in `exceeded`, as only a real attempt puts it there."""
        name, most = limit
        return max(most - self._ledger.used(name), 0) if name in self.exceeded else ANY_AMOUNT

    def _priority(self, job: str) -> int:
        return next(iter(self._waiting[job])).priority

    def _job_changed(self, job: str) -> None:
        if job in self._waiting:
            self._backlog.put(job, (-self._priority(job), self._arrival_of[job]))

    def _stop_waiting(self, pod: PodRun) -> None:
        job = _job_of(pod)
        del self._waiting[job][pod]
        if not self._waiting[job]:
            del self._waiting[job]
            self._arrival_of.pop(job, None)
            self._backlog.discard(job)


def _needs(pods: Sequence[PodRun], least: int) -> dict[Limit, int]:
    """The least of each limit with which `least` of the pods are let through."""
    usages: defaultdict[Limit, list[int]] = defaultdict(list)
    for pod in pods:
        for limit in pod.template.limits:
            usages[limit.name, limit.most].append(limit.usage)
    left_out = len(pods) - min(max(least, 1), len(pods))
    return {limit: sum(sorted(amounts, reverse=True)[left_out:]) for limit, amounts in usages.items()}


def _job_of(pod: PodRun) -> str:
    return pod.template.gang or pod.name
