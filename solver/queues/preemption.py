"""Whom a workload evicts to get quota, by priority and by reclaiming what its queue has lent."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from podfit.encoding.queues import FlavorResource, Preemption, PreemptionPolicy
from podfit.solver.queues.quota_tree import QuotaHolder, QuotaTree, Share
from podfit.solver.queues.workloads import QueuedWorkload, Usage


class TrialObserver(Protocol):
    """Is told of each test in a trial whose result depends on how much the workload asks for."""

    def note_fit_test(self, usage: Usage) -> None:
        """The workload's usage is compared with the quota that its queue could have now."""

    def note_share_test(self, member: QuotaHolder, other: Share, keys: Collection[FlavorResource]) -> None:
        """The share of its queue or of a cohort above, which has its usage of those keys, is compared with another."""


@dataclass
class PreemptionTrial:
    """Evicts workloads on trial. `finish` gives them their quota back, and must end every trial."""

    tree: QuotaTree
    workload: QueuedWorkload
    policy: Preemption
    usage: Usage
    """All that the workload needs."""
    scarce: Collection[FlavorResource]
    """The part of that which is not to be had without preemption."""
    already_evicted: Collection[QueuedWorkload] = ()
    """The victims of other workloads in the same cycle."""
    has_room: Callable[[Collection[QueuedWorkload]], bool] | None = None
    """Whether the nodes would hold the workload without some others, if that matters."""
    observer: TrialObserver | None = None
    victims: list[QueuedWorkload] = field(default_factory=list)

    @property
    def own_queue(self) -> QuotaHolder:
        return self.tree.of(self.workload)

    def candidates_in(self, queue: QuotaHolder) -> list[QueuedWorkload]:
        policy: PreemptionPolicy = self.policy.within_queue if queue is self.own_queue else self.policy.reclaim
        if policy == "Never" or not queue.is_active:
            return []
        return [
            each
            for each in queue.admitted
            if self.workload.may_preempt(each, policy)
            and not each.usage.keys().isdisjoint(self.scarce)
            and each not in self.already_evicted
        ]

    def rank(self, candidate: QueuedWorkload) -> tuple[bool, int, float, str]:
        """The lowest goes first: of another queue, then of the lowest priority, then the latest to be admitted."""
        is_own = candidate.cluster_queue == self.workload.cluster_queue
        return is_own, candidate.priority, -candidate.reserved_at, candidate.uid

    def evict(self, candidate: QueuedWorkload) -> None:
        self.tree.charge([candidate], -1)
        self.victims.append(candidate)

    def note_share_test(self, member: QuotaHolder, other: Share) -> None:
        if self.observer:
            self.observer.note_share_test(member, other, self.usage)

    def fits(self, *, may_borrow: bool) -> bool:
        if self.observer:
            self.observer.note_fit_test(self.usage)
        if not self.own_queue.has_quota_for(self.usage) or (not may_borrow and self.own_queue.would_borrow(self.usage)):
            return False
        return self.has_room is None or self.has_room(self.victims)

    def drop_needless_victims(self, fits: Callable[[], bool]) -> None:
        """Spares each victim without which the workload still `fits`, the latest first. The very last is needed."""
        for victim in self.victims[-2::-1]:
            self.victims.remove(victim)
            self.tree.charge([victim])
            if not fits():
                self.evict(victim)

    def finish(self) -> list[QueuedWorkload]:
        victims = self.victims
        self.victims = []
        self.tree.charge(victims)
        return victims


class _PossibleVictim(NamedTuple):
    workload: QueuedWorkload
    borrowers: tuple[QuotaHolder, ...] = ()
    """Its queue and the cohorts below the one that it shares with the preemptor. It is evicted only if all borrow."""
    while_borrowing: bool = True
    """It may be evicted for a workload that would itself borrow."""


def victims_by_priority(trial: PreemptionTrial) -> list[QueuedWorkload]:
    """The victims without fair sharing; none if no eviction that is allowed makes the workload fit."""
    own_queue = trial.own_queue
    own = [_PossibleVictim(each) for each in trial.candidates_in(own_queue)]
    # Looking through the other queues is dear, and most workloads that wait would have to borrow whoever went.
    net = {key: amount - sum(each.workload.usage.get(key, 0) for each in own) for key, amount in trial.usage.items()}
    may_outrank = trial.policy.while_borrowing or not own_queue.would_borrow(net)
    reclaimed, outranked = _candidates_in_cohort(trial, may_outrank=may_outrank)
    candidates = [
        each for part in (reclaimed, outranked, own) for each in sorted(part, key=lambda one: trial.rank(one.workload))
    ]
    is_under_quota = all(own_queue.used[key] < own_queue.total[key] for key in trial.scarce)
    attempts: tuple[bool, ...] = (True, False)
    if not (reclaimed or outranked) or not (trial.policy.while_borrowing or is_under_quota):
        attempts = (True,)
    elif not (trial.policy.while_borrowing or reclaimed):
        attempts = (False, True)
    for may_borrow in attempts:
        if victims := _evict_until_it_fits(trial, candidates, may_borrow):
            return victims
    return []


def _evict_until_it_fits(
    trial: PreemptionTrial, candidates: list[_PossibleVictim], may_borrow: bool
) -> list[QueuedWorkload]:
    for candidate in candidates:
        if may_borrow and not candidate.while_borrowing:
            continue
        if all(member.borrows(trial.scarce) for member in candidate.borrowers):
            trial.evict(candidate.workload)
            if trial.fits(may_borrow=may_borrow):
                trial.drop_needless_victims(lambda: trial.fits(may_borrow=may_borrow))
                return trial.finish()
    trial.finish()
    return []


def _candidates_in_cohort(
    trial: PreemptionTrial, *, may_outrank: bool
) -> tuple[list[_PossibleVictim], list[_PossibleVictim]]:
    """The possible victims in other queues that borrow, in two lists.

    The first use quota that the preemptor's queue, or a cohort above it, could take back without borrowing. The
    second can be evicted only for their priority, and are looked for only if it `may_outrank` them.
    """
    reclaimed: list[_PossibleVictim] = []
    outranked: list[_PossibleVictim] = []
    policy = trial.policy
    if policy.reclaim == "Never":
        return reclaimed, outranked
    below = trial.own_queue
    needed = trial.usage
    has_claim = False
    for cohort in trial.own_queue.ancestors:
        has_claim = has_claim or not below.would_borrow(needed)
        needed = {key: max(amount - below.kept_unused(key), 0) for key, amount in needed.items()}
        for borrowers in _borrowers(cohort, trial.scarce, skipped=below) if has_claim or may_outrank else ():
            for each in trial.candidates_in(borrowers[-1]):
                if has_claim:
                    reclaimed.append(_PossibleVictim(each, borrowers))
                    continue
                is_lower = each.priority < trial.workload.priority
                is_low = policy.borrowing_threshold is None or each.priority <= policy.borrowing_threshold
                outranked.append(_PossibleVictim(each, borrowers, policy.while_borrowing and is_lower and is_low))
        below = cohort
    return reclaimed, outranked


def _borrowers(
    cohort: QuotaHolder, scarce: Collection[FlavorResource], skipped: QuotaHolder | None = None
) -> Iterator[tuple[QuotaHolder, ...]]:
    """Each path from below a cohort down to a ClusterQueue on which every member borrows."""
    for child in cohort.cohorts:
        if child is not skipped and child.borrows(scarce):
            yield from ((child, *path) for path in _borrowers(child, scarce))
    yield from ((child,) for child in cohort.queues if child is not skipped and child.borrows(scarce))
