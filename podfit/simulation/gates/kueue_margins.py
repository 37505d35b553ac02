"""By how much a workload's requests could differ from one that Kueue has tried, and still get the same decision.

Kueue looks at a request only to compare it, or a share that includes it, with a limit. If none of those comparisons
turns out differently, it takes the same steps. So one failed attempt speaks for a whole range of requests.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterator

from podfit.encoding.queues import FlavorResource
from podfit.solver.queues.fair_sharing import borrowed_by_resource
from podfit.solver.queues.quota_tree import QuotaHolder, Share
from podfit.solver.queues.workloads import Usage

ROUNDING = 1 + 1e-12
"""A factor that covers the rounding of shares, and of amounts above 2**53."""


class RequestMargins:
    """Observes the attempts of a workload that waits in `queue`, as a `TrialObserver`.

    If it asks for 10 CPUs, and is found to exceed 6 and to be within 12, then `less` is 3 and `more` is 2.
    """

    def __init__(self, queue: QuotaHolder) -> None:
        self._queue = queue
        self.more: defaultdict[str, float] = defaultdict(lambda: math.inf)
        """By resource, how much more its pod sets could ask for in all."""
        self.less: defaultdict[str, float] = defaultdict(lambda: math.inf)

    def note_request(self, key: FlavorResource, amount: int) -> None:
        """The amount may be compared with any limit of the queue or of its cohorts, as the quota is used now."""
        queue = self._queue
        for limit in (max(queue.available(key), 0), queue.most(key), queue.total[key], *unused_quotas(queue, key)):
            self._note_limit(key, amount, limit)

    def note_fit_test(self, usage: Usage) -> None:
        """One resource that is short decides the test. That of which the largest part is missing leaves most margin."""
        available = {key: max(self._queue.available(key), 0) for key in usage}
        if short := [key for key, amount in usage.items() if amount > available[key]]:
            key = min(short, key=lambda each: available[each] / usage[each])
            self._note_limit(key, usage[key], available[key])
            return
        for key, amount in usage.items():
            self.note_request(key, amount)

    def note_share_test(self, member: QuotaHolder, other: Share, keys: Collection[FlavorResource]) -> None:
        """The larger share stays so by its dominant resource alone, and the smaller only if every resource does.

        What a member borrows changes by no more than the request does.
        """
        assert member.parent is not None
        lendable = member.parent.lendable
        borrowed = borrowed_by_resource(member)
        part = _part_with_share(member, other)
        excess = {name: borrowed[name] - part * most * ROUNDING for name, most in lendable.items() if most}
        dominant = max(excess, key=lambda name: excess[name] / lendable[name], default="")
        if excess.get(dominant, 0) > 0:
            self.less[dominant] = min(self.less[dominant], math.ceil(excess[dominant]) - 1)
            return
        for key in keys:
            name = key[1]
            if not lendable[name] or part == math.inf:
                continue
            gap = math.ceil(part * lendable[name] / ROUNDING - borrowed[name])
            unused = max(member.total[key] - member.used[key], 0)
            self.more[name] = min(self.more[name], unused + max(gap - 1, 0))
            if gap <= 0 and borrowed[name]:
                # The shares are equal by this resource.
                self.less[name] = 0

    def _note_limit(self, key: FlavorResource, amount: int, limit: int) -> None:
        _, resource = key
        if amount <= limit:
            self.more[resource] = min(self.more[resource], limit - amount)
        else:
            self.less[resource] = min(self.less[resource], amount - limit - 1)


def unused_quotas(queue: QuotaHolder, key: FlavorResource) -> Iterator[int]:
    """For a queue and then each cohort above it: how much more the queue can use before that one borrows."""
    kept = 0
    for member in (queue, *queue.ancestors):
        yield kept + member.total[key] - member.used[key]
        kept += member.kept_unused(key)


def _part_with_share(member: QuotaHolder, share: Share) -> float:
    """The part of what its cohort can lend, beyond which a member would have more than that share."""
    if share.is_weightless:
        return math.inf if member.weight else share.value / 1000
    return share.value * member.weight / 1000
