"""By how much a workload's requests could differ from one that Kueue has tried, and still get the same decision.

Kueue looks at a request only to compare it, or a share that includes it, with a limit. If none of those comparisons
turns out differently, it takes the same steps. So one failed attempt speaks for a whole range of requests.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator

from podfit.encoding.queues import FlavorResource
from podfit.solver.queues.fair_sharing import borrowed_by_resource
from podfit.solver.queues.quota_tree import QuotaHolder, Share
from podfit.solver.queues.workloads import Usage

ROUNDING = 1 + 1e-12
"""A factor that covers the rounding of shares, and of amounts above 2**53."""


class RequestMargins:
    """Observes one dry run for a workload that waits in `queue`, as a `TrialObserver`.

    If it asks for 10 CPUs, and is found to exceed 6 and to be within 12, then its range is from 7 to 12.
    """

    def __init__(self, queue: QuotaHolder) -> None:
        self._queue = queue
        self._more: defaultdict[FlavorResource, float] = defaultdict(lambda: math.inf)
        """How much more it could ask of each quota."""
        self._less: defaultdict[FlavorResource, float] = defaultdict(lambda: math.inf)

    def range_of(self, key: FlavorResource, amount: float) -> tuple[float, float]:
        """The least and the most that it could ask of a quota, of which it has asked that amount."""
        return max(amount - self._less[key], 0), amount + self._more[key]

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

        What a member borrows changes by no more than the request does. The flavors of a resource share its margin.
        """
        assert member.parent is not None
        lendable = member.parent.lendable
        borrowed = borrowed_by_resource(member)
        part = _part_with_share(member, other)
        excess = {name: borrowed[name] - part * most * ROUNDING for name, most in lendable.items() if most}
        dominant = max(excess, key=lambda name: excess[name] / lendable[name], default="")
        is_larger = excess.get(dominant, 0) > 0
        flavors = Counter(name for _, name in keys)
        for key in keys:
            _, name = key
            if is_larger and name == dominant:
                self._less[key] = min(self._less[key], (math.ceil(excess[name]) - 1) // flavors[name])
            if is_larger or not lendable[name] or part == math.inf:
                continue
            gap = math.ceil(part * lendable[name] / ROUNDING - borrowed[name])
            unused = max(member.total[key] - member.used[key], 0)
            self._more[key] = min(self._more[key], unused + max(gap - 1, 0) // flavors[name])
            if gap <= 0 and borrowed[name]:
                # The shares are equal by this resource.
                self._less[key] = 0

    def _note_limit(self, key: FlavorResource, amount: int, limit: int) -> None:
        if amount <= limit:
            self._more[key] = min(self._more[key], limit - amount)
        else:
            self._less[key] = min(self._less[key], amount - limit - 1)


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
