"""Fair sharing: a member's share is what it borrows, over what its cohort can lend and over its weight."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence

from podfit.encoding.queues import FairStrategy
from podfit.solver.queues.preemption import PreemptionTrial
from podfit.solver.queues.quota_tree import QuotaHolder, Share
from podfit.solver.queues.workloads import QueuedWorkload, Usage


def borrowed_by_resource(member: QuotaHolder) -> Counter[str]:
    """What a queue or a cohort uses beyond its quota, over all flavors."""
    borrowed: Counter[str] = Counter()
    for key, quota in member.total.items():
        borrowed[key[1]] += max(member.used[key] - quota, 0)
    return borrowed


def dominant_share(member: QuotaHolder) -> Share:
    """A queue's or a cohort's share of the resource of which it borrows the largest part, in thousandths."""
    if member.parent is None:
        return Share(False, 0.0)
    borrowed = borrowed_by_resource(member)
    lendable = member.parent.lendable
    largest = max((amount * 1000.0 / lendable[name] for name, amount in borrowed.items() if lendable[name]), default=0)
    if not largest:
        return Share(False, 0.0)
    return Share(False, largest / member.weight) if member.weight else Share(True, largest)


def next_in_turn(heads: Mapping[QuotaHolder, tuple[QueuedWorkload, Usage]]) -> QuotaHolder:
    """Which of some ClusterQueues goes next, given the head of each and what that would use.

    In each cohort, from the lowest up, the winner is the member whose share would be the lowest with its head admitted.
    """

    def rank(queue: QuotaHolder, member: QuotaHolder) -> tuple[bool, Share, int, float]:
        workload, usage = heads[queue]
        with queue.charged(usage):
            borrows = member.borrows(key for key, amount in usage.items() if amount)
            return borrows, dominant_share(member), -workload.priority, workload.created

    def winner(cohort: QuotaHolder) -> QuotaHolder | None:
        contenders = [(queue, child) for child in cohort.cohorts if (queue := winner(child))]
        contenders += [(queue, queue) for queue in cohort.queues if queue in heads]
        return min(contenders, key=lambda each: rank(*each))[0] if contenders else None

    first = next(iter(heads))
    return winner(first.root) or first


def victims_by_share(trial: PreemptionTrial, strategies: Sequence[FairStrategy]) -> list[QueuedWorkload]:
    """The victims under fair sharing; none if no eviction that is allowed makes the workload fit."""
    own_queue = trial.own_queue
    candidates = trial.candidates_in(own_queue)
    for queue in own_queue.root.all_queues():
        if queue is not own_queue and queue.borrows(trial.scarce):
            candidates += trial.candidates_in(queue)
    if not candidates:
        return []

    def evict_until_it_fits(victims: Iterable[QueuedWorkload]) -> bool:
        for victim in victims:
            trial.evict(victim)
            with own_queue.charged(trial.usage, -1):
                if trial.fits(may_borrow=True):
                    return True
        return False

    # Shares are compared as they would be with the workload admitted.
    with own_queue.charged(trial.usage):
        passed_over: list[QueuedWorkload] = []
        allowed = _allowed_by(strategies[0], trial, sorted(candidates, key=trial.rank), passed_over)
        is_enough = evict_until_it_fits(allowed)
        if not is_enough and len(strategies) > 1:
            is_enough = evict_until_it_fits(_one_of_each_larger_share(trial, passed_over))
    if is_enough:
        trial.drop_needless_victims(lambda: trial.fits(may_borrow=True))
    victims = trial.finish()
    return victims if is_enough else []


def _allowed_by(
    strategy: FairStrategy, trial: PreemptionTrial, candidates: list[QueuedWorkload], passed_over: list[QueuedWorkload]
) -> Iterator[QueuedWorkload]:
    """The candidates that the strategy allows, each once those before it are evicted. The rest are `passed_over`."""
    own_queue = trial.own_queue
    is_within_quota = not own_queue.borrows(trial.scarce)
    remaining = _by_queue(trial, candidates)
    for queue in _largest_share_first(trial, remaining):
        if queue is own_queue or is_within_quota:
            yield remaining[queue].popleft()
            continue
        ours, theirs = _competing_branches(own_queue, queue)
        our_share = dominant_share(ours)
        while remaining[queue]:
            candidate = remaining[queue].popleft()
            if strategy == "LessThanInitialShare":
                their_share = dominant_share(theirs)
                is_allowed = our_share < their_share
            else:
                with queue.charged(candidate.usage, -1):
                    their_share = dominant_share(theirs)
                is_allowed = our_share <= their_share
            trial.note_share_test(ours, their_share)
            if is_allowed:
                yield candidate
                break
            passed_over.append(candidate)


def _one_of_each_larger_share(trial: PreemptionTrial, candidates: list[QueuedWorkload]) -> Iterator[QueuedWorkload]:
    """The strategy LessThanInitialShare, as a second try: the first candidate of each queue with a larger share."""
    remaining = _by_queue(trial, candidates)
    for queue in _largest_share_first(trial, remaining):
        ours, theirs = _competing_branches(trial.own_queue, queue)
        first = remaining.pop(queue)[0]
        their_share = dominant_share(theirs)
        trial.note_share_test(ours, their_share)
        if dominant_share(ours) < their_share:
            yield first


def _by_queue(trial: PreemptionTrial, candidates: Iterable[QueuedWorkload]) -> dict[QuotaHolder, deque[QueuedWorkload]]:
    by_queue: dict[QuotaHolder, deque[QueuedWorkload]] = {}
    for candidate in candidates:
        by_queue.setdefault(trial.tree.of(candidate), deque()).append(candidate)
    return by_queue


def _competing_branches(ours: QuotaHolder, theirs: QuotaHolder) -> tuple[QuotaHolder, QuotaHolder]:
    """The two members of the lowest common cohort under which two ClusterQueues lie."""
    our_path = {member.parent: member for member in (ours, *ours.ancestors)}
    member = next(each for each in (theirs, *theirs.ancestors) if each.parent in our_path)
    return our_path[member.parent], member


def _largest_share_first(
    trial: PreemptionTrial, remaining: Mapping[QuotaHolder, deque[QueuedWorkload]]
) -> Iterator[QuotaHolder]:
    """Again and again, the ClusterQueue with candidates that is reached by following the largest share down."""
    own_queue = trial.own_queue
    own_path = {own_queue, *own_queue.ancestors}

    def below(cohort: QuotaHolder) -> QuotaHolder | None:
        queues = [each for each in cohort.queues if remaining.get(each) and may_lose_workloads(each)]
        queues.sort(key=lambda each: trial.rank(remaining[each][0]))
        cohorts = [each for each in cohort.cohorts if may_lose_workloads(each)]
        shares = {member: dominant_share(member) for member in (*cohorts, *queues)}
        for ours in own_path.intersection(shares):
            for theirs in shares.keys() - {ours}:
                trial.note_share_test(ours, shares[theirs])
        # The sort is stable, so a cohort goes before a queue of the same share.
        for member in sorted(shares, key=shares.__getitem__, reverse=True):
            if found := (member if member in queues else below(member)):
                return found
        return None

    def may_lose_workloads(member: QuotaHolder) -> bool:
        return member in own_path or member.borrows(member.total)

    if own_queue.parent is None:
        while remaining.get(own_queue):
            yield own_queue
        return
    while queue := below(own_queue.root):
        yield queue
