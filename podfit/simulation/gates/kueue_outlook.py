"""Which of the workloads that wait in a ClusterQueue are sure to lack quota, found for many at once.

A *standing* is a workload's priority and then its age, as a complex number, since numpy sorts those in that way.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from podfit.encoding.arrays import Bools, Floats, Ints
from podfit.encoding.queues import ClusterQueue, FlavorResource, PreemptionPolicy
from podfit.simulation.gates.kueue_margins import ROUNDING, unused_quotas
from podfit.solver.queues.fair_sharing import dominant_share
from podfit.solver.queues.quota_tree import QuotaHolder
from podfit.solver.queues.workloads import QueuedWorkload

Standings: TypeAlias = NDArray[np.complex128]


def quota_keys(queue: ClusterQueue) -> list[FlavorResource]:
    return [(flavor, name) for group in queue.groups for flavor in group.flavors for name in group.resources]


def standing_of(workload: QueuedWorkload) -> complex:
    return complex(workload.priority, -workload.created)


class QuotaOutlook:
    """The quota that one ClusterQueue could get by preemption. It is valid until any workload gains or loses quota.

    Keys are numbered as in `quota_keys`.
    """

    def __init__(self, queue: ClusterQueue, holder: QuotaHolder, *, shares_fairly: bool) -> None:
        self._holder = holder
        self._keys = keys = quota_keys(queue)
        self._available = _column(holder.available(key) for key in keys)
        policy = queue.preemption
        self._own = None if policy.within_queue == "Never" else _Preemptible(holder.admitted, policy.within_queue, keys)
        self._reclaimable: _Preemptible | None = None
        """The workloads of the other queues that borrow."""
        self._outranked: _Preemptible | None = None
        """The reclaimable workloads that may be evicted even without a claim to their quota."""
        if policy.reclaim == "Never":
            return
        borrowing = [each for each in holder.root.all_queues() if each is not holder and each.borrows(each.used)]
        others = [workload for each in borrowing for workload in each.admitted]
        if not others:
            return
        self._reclaimable = _Preemptible(others, policy.reclaim, keys)
        self._claim = self._claim_by_share(borrowing) if shares_fairly else self._claim_by_quota()
        """(keys, 1): the most that a workload can need, beyond what it preempts in its own queue, and still reclaim."""
        if policy.while_borrowing and not shares_fairly:
            highest = math.inf if policy.borrowing_threshold is None else policy.borrowing_threshold
            self._outranked = _Preemptible((each for each in others if each.priority <= highest), "LowerPriority", keys)

    def lacks_quota(self, usages: Floats, standings: Standings) -> Bools:
        """(workloads,): its usage is too much even without all that it may preempt. `usages` is (keys, workloads)."""
        quota = self._available
        if self._reclaimable:
            quota = np.maximum(quota, np.minimum(quota + self._reclaimable.usage_below(standings), self._claim))
        if self._outranked:
            quota = np.maximum(quota, self._available + self._outranked.usage_below(standings))
        if self._own:
            quota = quota + self._own.usage_below(standings)
        lacks_quota: Bools = np.logical_or.reduce(usages > np.maximum(quota, 0) * ROUNDING)
        return lacks_quota

    def standing_classes(self, standings: Standings) -> Ints:
        """(workloads,): equal where Kueue takes the same from a standing, which is a priority and whom it may preempt.

        None of those falls as the standing rises, so their sum tells them apart.
        """
        victims = [each.count_below(standings) for each in (self._own, self._reclaimable) if each]
        classes: Ints = sum(victims, standings.real.astype(np.int64))
        return classes

    def _claim_by_quota(self) -> Floats:
        """The most that the queue, or a cohort between it and the root, has without borrowing."""
        claim: Floats = np.max([unused for _, unused in self._unused_quotas()], axis=0)
        return claim

    def _claim_by_share(self, borrowing: list[QuotaHolder]) -> Floats:
        """The queue's unused quota, or what it or a cohort above it can borrow before it has the largest share.

        A cohort's share falls by what is evicted from the `borrowing` queues within it.
        """
        claims = []
        for member, unused in self._unused_quotas():
            parent = member.parent
            assert parent is not None
            if member is self._holder:
                claims.append(unused)
            rivals = [
                each for each in (*parent.cohorts, *parent.queues) if each is not member and each.borrows(each.used)
            ]
            if not rivals:
                continue
            largest = max(map(dominant_share, rivals))
            if largest.is_weightless:
                return _column([math.inf])
            part = largest.value * member.weight / 1000 * ROUNDING
            within = [each for each in borrowing if member in each.ancestors]
            lendable = _column(parent.lendable[resource] for _, resource in self._keys)
            evicted = _column(sum(each.used[key] for each in within) for key in self._keys)
            claims.append(unused + np.where(lendable > 0, part * lendable, math.inf) + evicted)
        claim: Floats = np.max(claims, axis=0)
        return claim

    def _unused_quotas(self) -> list[tuple[QuotaHolder, Floats]]:
        """The queue and each cohort below the root, with how much more the queue can use before that one borrows."""
        members = (self._holder, *self._holder.ancestors[:-1])
        by_key = [list(unused_quotas(self._holder, key)) for key in self._keys]
        return [(member, _column(each[level] for each in by_key)) for level, member in enumerate(members)]


class _Preemptible:
    """Admitted workloads, by the standing that a waiting one must exceed to preempt them."""

    def __init__(
        self, admitted: Iterable[QueuedWorkload], policy: PreemptionPolicy, keys: list[FlavorResource]
    ) -> None:
        workloads = list(admitted)
        standings = np.array([_standing_to_exceed(each, policy) for each in workloads], complex)
        order = standings.argsort()
        self._standings = standings[order]
        usages = [workloads[index].usage for index in order.tolist()]
        amounts = np.array([[0, *(each.get(key, 0) for each in usages)] for key in keys], float)
        self._usage = amounts.reshape(len(keys), len(usages) + 1).cumsum(axis=1)

    def count_below(self, standings: Standings) -> Ints:
        """(standings,): how many each may preempt."""
        return self._standings.searchsorted(standings)

    def usage_below(self, standings: Standings) -> Floats:
        """(keys, standings): the quota of all that each may preempt."""
        return self._usage.take(self.count_below(standings), axis=1)


def _standing_to_exceed(workload: QueuedWorkload, policy: PreemptionPolicy) -> complex:
    """A waiting workload may preempt this one if its standing is higher, as in `QueuedWorkload.may_preempt`."""
    if policy == "Any":
        return complex(-math.inf, 0)
    return complex(workload.priority, -workload.created if policy == "LowerOrNewerEqualPriority" else math.inf)


def _column(amounts: Iterable[float]) -> Floats:
    return np.fromiter(amounts, float)[:, None]
