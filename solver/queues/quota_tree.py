"""Quota and its use in ClusterQueues and the cohorts above them.

A member keeps to itself what its lending limit leaves, and pools the rest of its quota in its cohort. What it uses
comes first out of what it keeps, and then out of the pool. With 10 GPUs and a lending limit of 4, a queue keeps 6; if
it uses 7, its cohort sees a quota of 4, of which 1 is used.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple

from podfit.encoding.queues import FlavorQuota, FlavorResource, Queues
from podfit.solver.queues.workloads import QueuedWorkload, Usage

_NO_QUOTA = FlavorQuota()


class Share(NamedTuple):
    """A member's share under fair sharing. Shares compare as tuples. A borrower of weight 0 has more than any other."""

    is_weightless: bool
    value: float


class QuotaHolder:
    """A ClusterQueue or a cohort."""

    def __init__(self, name: str, quotas: Mapping[FlavorResource, FlavorQuota], weight: float) -> None:
        self.name = name
        self.quotas = quotas
        self.weight = weight
        self.parent: QuotaHolder | None = None
        self.cohorts: list[QuotaHolder] = []
        self.queues: list[QuotaHolder] = []
        self.used: Counter[FlavorResource] = Counter()
        self.admitted: dict[QueuedWorkload, None] = {}
        """Of a ClusterQueue: the workloads that hold its quota."""
        self.is_active = True
        """The workloads of a ClusterQueue that is not active keep their quota, and are never preempted."""

    @cached_property
    def total(self) -> Counter[FlavorResource]:
        """Its own quota, and all that its members pool."""
        total = Counter({key: quota.nominal for key, quota in self.quotas.items()})
        for child in (*self.cohorts, *self.queues):
            total.update({key: amount - child.kept[key] for key, amount in child.total.items()})
        return total

    @cached_property
    def kept(self) -> Counter[FlavorResource]:
        """The part of `total` that it does not lend."""
        limits = {key: quota.lending_limit for key, quota in self.quotas.items() if quota.lending_limit is not None}
        return Counter({key: max(self.total[key] - limit, 0) for key, limit in limits.items()})

    @cached_property
    def ancestors(self) -> tuple[QuotaHolder, ...]:
        """Its cohort first, and the root last."""
        return (self.parent, *self.parent.ancestors) if self.parent else ()

    @cached_property
    def root(self) -> QuotaHolder:
        return self.parent.root if self.parent else self

    @cached_property
    def height(self) -> int:
        """0 for a ClusterQueue, 1 for a cohort of ClusterQueues, and so on."""
        return max((child.height + 1 for child in (*self.cohorts, *self.queues)), default=0)

    @cached_property
    def lendable(self) -> Counter[str]:
        """By resource, over all flavors: the most that its members could draw from it."""
        amounts: Counter[str] = Counter()
        for key in self.root.total:
            amounts[key[1]] += self.most(key)
        return amounts

    def all_queues(self) -> Iterator[QuotaHolder]:
        """The ClusterQueues of a cohort and of the cohorts below it."""
        yield from self.queues
        for cohort in self.cohorts:
            yield from cohort.all_queues()

    def quota(self, key: FlavorResource) -> FlavorQuota:
        return self.quotas.get(key, _NO_QUOTA)

    def kept_unused(self, key: FlavorResource) -> int:
        return max(self.kept[key] - self.used[key], 0)

    def available(self, key: FlavorResource) -> int:
        """What it could use beside what is used now, with borrowing. It is negative if the quota is overdrawn."""
        own = self.total[key] - self.used[key]
        if self.parent is None:
            return own
        pooled = self.kept_unused(key) + self.parent.available(key)
        limit = self.quota(key).borrowing_limit
        return pooled if limit is None else min(pooled, own + limit)

    def most(self, key: FlavorResource) -> int:
        """What it could use if nothing else ran."""
        if self.parent is None:
            return self.total[key]
        pooled = self.kept[key] + self.parent.most(key)
        limit = self.quota(key).borrowing_limit
        return pooled if limit is None else min(pooled, self.total[key] + limit)

    def has_quota_for(self, usage: Usage) -> bool:
        return all(amount <= max(self.available(key), 0) for key, amount in usage.items())

    def borrows(self, keys: Iterable[FlavorResource]) -> bool:
        """Whether it uses more than its `total` of any of them."""
        return any(self.used[key] > self.total[key] for key in keys)

    def would_borrow(self, usage: Usage) -> bool:
        return any(self.used[key] + amount > self.total[key] for key, amount in usage.items())

    def lender(self, key: FlavorResource, amount: int) -> QuotaHolder:
        """The lowest member, itself or above, whose `total` has that much unused; else the root."""
        if self.parent is None or self.used[key] + amount <= self.total[key]:
            return self
        return self.parent.lender(key, amount - self.kept_unused(key))

    def charge(self, usage: Usage, times: int = 1) -> None:
        """Negative `times` give the quota back."""
        for key, amount in usage.items():
            member: QuotaHolder | None = self
            change = amount * times
            while member and change:
                pooled_before = max(member.used[key] - member.kept[key], 0)
                member.used[key] += change
                change = max(member.used[key] - member.kept[key], 0) - pooled_before
                member = member.parent

    @contextmanager
    def charged(self, usage: Usage, times: int = 1) -> Iterator[None]:
        self.charge(usage, times)
        try:
            yield
        finally:
            self.charge(usage, -times)


class QuotaTree:
    """The `queues` by name, each linked to its cohorts."""

    def __init__(self, queues: Queues) -> None:
        cohorts = {name: QuotaHolder(name, each.quotas, each.weight) for name, each in queues.cohorts.items()}
        for name, cohort in queues.cohorts.items():
            if cohort.parent:
                cohorts[name].parent = cohorts[cohort.parent]
                cohorts[cohort.parent].cohorts.append(cohorts[name])
        self.queues: dict[str, QuotaHolder] = {}
        for name, queue in queues.cluster_queues.items():
            member = self.queues[name] = QuotaHolder(name, queue.quotas, queue.weight)
            member.is_active = queue.stop_policy == "None" and not queue.fault
            if queue.cohort:
                member.parent = cohorts[queue.cohort]
                member.parent.queues.append(member)

    def of(self, workload: QueuedWorkload) -> QuotaHolder:
        return self.queues[workload.cluster_queue]

    def charge(self, workloads: Iterable[QueuedWorkload], times: int = 1) -> None:
        for workload in workloads:
            self.of(workload).charge(workload.usage, times)

    @contextmanager
    def without(self, workloads: Collection[QueuedWorkload]) -> Iterator[None]:
        """As if they had given their quota back."""
        self.charge(workloads, -1)
        try:
            yield
        finally:
            self.charge(workloads)
