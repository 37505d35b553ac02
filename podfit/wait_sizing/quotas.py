"""The quotas of Kueue, Volcano and KAI that a job counts against whatever nodes it gets, for the bound."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from podfit.encoding.model import Snapshot, Template
from podfit.encoding.queues import FlavorResource, Queues
from podfit.encoding.spec import GPU, PODS
from podfit.solver.queues.quota_tree import QuotaHolder, QuotaTree


class JobQuota(NamedTuple):
    name: str
    resource: str
    most: int


class JobQuotas:
    """Finds the quotas of a snapshot's pods."""

    def __init__(self, snapshot: Snapshot) -> None:
        queues = snapshot.queues
        self._has_rivals = len({pod.template.share.queue for pod in snapshot.pods if pod.template.share}) > 1
        self._queues = queues if queues and queues.is_complete else Queues()
        self._tree = QuotaTree(self._queues)
        self._of_kueue = cache(self._find_in_kueue)
        self._kueue_preempts = any(each.preemption.is_enabled for each in self._queues.cluster_queues.values())

    def may_evict(self, template: Template) -> bool:
        """Whether its queue may take a running pod's quota away."""
        if template.share:
            return self._has_rivals and template.share.is_reclaimable
        return template.submission is not None and self._kueue_preempts

    def of(self, templates: Sequence[Template], *, is_split: bool) -> Counter[JobQuota]:
        """What a job's pods count for against each quota.

        If the job `is_split` anew for each fleet, this is the least that any split counts for.
        """
        charges: Counter[JobQuota] = Counter()
        for template in templates:
            for quota, amount in self._of_pod(template):
                if not (is_split and quota.resource == PODS):
                    is_rounded = is_split and quota.resource != GPU
                    charges[quota] += amount - 1 if is_rounded else amount
        return +charges

    def _of_pod(self, template: Template) -> Iterator[tuple[JobQuota, int]]:
        for limit in template.limits:
            yield JobQuota(limit.name, limit.resource, limit.most), limit.usage
        if submission := template.submission:
            for resource, amount in submission.requests:
                yield from ((quota, amount) for quota in self._of_kueue(submission.local_queue, resource))

    def _find_in_kueue(self, local_queue: str, resource: str) -> list[JobQuota]:
        """What the ClusterQueue could borrow up to, and what its whole cohort has, over all flavors."""
        queue = self._queues.behind(local_queue)
        keys = [key for key in queue.quotas if key[1] == resource] if queue else []
        if not (queue and keys):
            return []
        member = self._tree.queues[queue.name]
        own = sum(map(member.most, keys))
        found = [JobQuota(f"the quota of {resource} that ClusterQueue {queue.name} can get", resource, own)]
        if member.parent:
            total = sum(amount for key, amount in _nominal_under(member.root).items() if key[1] == resource)
            found.append(JobQuota(f"the quota of {resource} in the cohort {member.root.name}", resource, total))
        return found


def _nominal_under(holder: QuotaHolder) -> Counter[FlavorResource]:
    total = Counter({key: quota.nominal for key, quota in holder.quotas.items()})
    for child in (*holder.cohorts, *holder.queues):
        total.update(_nominal_under(child))
    return total
