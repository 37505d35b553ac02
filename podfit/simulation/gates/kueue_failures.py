"""How many cycles Kueue would spend on each workload that waits in a ClusterQueue, if it is sure to fail.

A workload takes more than one cycle if its search stops at a flavor, fails for another reason, and goes on with the
next flavor. Most failures follow from the `QuotaOutlook`. The others take a dry run, which then speaks for all the
workloads that are within its `RequestMargins`.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Mapping
from itertools import combinations
from typing import NamedTuple, TypeAlias

import numpy as np

from podfit.encoding.arrays import NO_INTS, Bools, Floats, Ints
from podfit.encoding.queues import ClusterQueue
from podfit.simulation.gates.kueue_margins import RequestMargins
from podfit.simulation.gates.kueue_outlook import QuotaOutlook, Standings, quota_keys, standing_of
from podfit.solver.queues.flavors import FlavorChooser, Proposal, charged_requests
from podfit.solver.queues.quota_tree import QuotaHolder
from podfit.solver.queues.workloads import QueuedWorkload

DryRun: TypeAlias = Callable[[QueuedWorkload, RequestMargins | None], Proposal]
"""Gives Kueue's proposal for a workload, and changes nothing but the margins."""
_FIRST_SLOTS = 16
_FIRST_CHUNK = 128
_MOST_POD_SETS = 4
"""A dry run of a workload with more speaks for no other, as each sum of its pod sets would have to be noted."""
_MOST_CYCLES = 16
"""A search through the flavors that takes longer is left to the real cycles."""
_UNLIKE_ANY = -1


class _KnownFailure(NamedTuple):
    """What a dry run has shown about the workloads of the same kind and standing."""

    cycles: int
    kind: int
    standing: Floats
    """(facts, 1), as from `QuotaOutlook.standing_facts`."""
    requests: Floats
    """(pod sets, resources, 1)."""
    more: Floats
    """(resources, 1), as in `RequestMargins`; and so is `less`."""
    less: Floats


class SureFailures:
    """The caller gives each waiting workload a slot, and calls `forget` whenever the use of quota changes."""

    def __init__(
        self, queue: ClusterQueue, holder: QuotaHolder, chooser: FlavorChooser, dry_run: DryRun, *, shares_fairly: bool
    ) -> None:
        self._queue = queue
        self._holder = holder
        self._chooser = chooser
        self._dry_run = dry_run
        self._shares_fairly = shares_fairly
        self._keys = quota_keys(queue)
        self._resources = [name for group in queue.groups for name in group.resources]
        self._has_choice = any(len(group.flavors) > 1 for group in queue.groups)
        self._outlook: QuotaOutlook | None = None
        self._failures: list[_KnownFailure] = []
        self._needs: Floats = np.zeros((len(self._keys), _FIRST_SLOTS))
        """(keys, slots): the least quota with which it could start; infinite in a flavor that it cannot have."""
        self._requests: Floats = np.zeros((_MOST_POD_SETS, len(self._resources), _FIRST_SLOTS))
        """(pod sets, resources, slots)."""
        self._standing: Standings = np.zeros(_FIRST_SLOTS, complex)
        self._chooses_twice: Bools = np.zeros(_FIRST_SLOTS, bool)
        """(slots,): it has several pod sets, and the queue has a choice of flavors for them."""
        self._kind: Ints = np.zeros(_FIRST_SLOTS, np.int64)
        """(slots,): equal for workloads that differ only in standing and in the amounts that they ask for."""
        self._kind_numbers: dict[Hashable, int] = {}

    def set_shape(self, slot: int, workload: QueuedWorkload) -> None:
        """For a slot that has been in use, or the next new one."""
        if slot == len(self._kind):
            for name in ("_needs", "_requests", "_standing", "_chooses_twice", "_kind"):
                setattr(self, name, np.tile(getattr(self, name), 2))
        self._needs[:, slot] = self._least_quota(workload)
        self._chooses_twice[slot] = self._has_choice and len(workload.pod_sets) > 1
        self._kind[slot] = self._kind_of(workload)
        self._requests[:, :, slot] = 0
        for number, pod_set in enumerate(workload.pod_sets[:_MOST_POD_SETS]):
            requests = charged_requests(pod_set, self._queue)
            self._requests[number, :, slot] = [requests.get(name, 0) for name in self._resources]

    def set_standing(self, slot: int, workload: QueuedWorkload) -> None:
        self._standing[slot] = standing_of(workload)

    def forget(self) -> None:
        self._outlook = None
        self._failures.clear()

    def cycles(self, slots: Ints, workloads: Mapping[int, QueuedWorkload], resuming: Collection[int]) -> Ints:
        """The cycles that each of the slots takes to fail, up to the first that may start.

        The workloads of the `resuming` slots are in the middle of their search through the flavors.
        """
        found = [NO_INTS]
        start = 0
        while len(chunk := slots[start : 4 * start + _FIRST_CHUNK]):
            found.append(self._cycles_of_chunk(chunk, workloads, resuming))
            if len(found[-1]) < len(chunk):
                break
            start += len(chunk)
        return np.concatenate(found)

    def cycles_by_dry_run(
        self, workload: QueuedWorkload, *, from_first_flavor: bool = False, margins: RequestMargins | None = None
    ) -> int:
        """The cycles until a workload has failed with every flavor; 0 if it may start."""
        next_flavors = workload.next_flavors
        if from_first_flavor:
            workload.next_flavors = {}
        try:
            for cycles in range(1, _MOST_CYCLES + 1):
                proposal = self._dry_run(workload, margins)
                if proposal.can_start:
                    break
                if not proposal.next_flavors:
                    return cycles
                workload.next_flavors = proposal.next_flavors
            return 0
        finally:
            workload.next_flavors = next_flavors

    def _cycles_of_chunk(self, slots: Ints, workloads: Mapping[int, QueuedWorkload], resuming: Collection[int]) -> Ints:
        if self._outlook is None:
            self._outlook = QuotaOutlook(self._queue, self._holder, shares_fairly=self._shares_fairly)
        fails_at_once = self._outlook.fails_at_once(self._needs.take(slots, axis=1), self._standing[slots])
        cycles = (fails_at_once & ~self._chooses_twice[slots]).astype(np.int64)
        is_fresh = np.isin(slots, list(resuming), invert=True) if resuming else np.ones(len(slots), bool)
        cycles *= is_fresh
        for failure in self._failures:
            self._apply(failure, slots, cycles, is_fresh)
        while not cycles.all():
            first = int(cycles.argmin())
            slot = int(slots[first])
            is_like_others = is_fresh[first] and self._kind[slot] != _UNLIKE_ANY
            margins = RequestMargins(self._holder) if is_like_others else None
            cycles[first] = self.cycles_by_dry_run(workloads[slot], margins=margins)
            if not cycles[first]:
                return cycles[:first]
            if margins:
                self._failures.append(self._failure(slot, workloads[slot], int(cycles[first]), margins))
                self._apply(self._failures[-1], slots, cycles, is_fresh)
        return cycles

    def _failure(self, slot: int, workload: QueuedWorkload, cycles: int, margins: RequestMargins) -> _KnownFailure:
        """The margins are narrowed by the choice of flavors, in which any of the pod sets may add up."""
        assert self._outlook is not None
        requests = [charged_requests(each, self._queue) for each in workload.pod_sets]
        for key in self._keys:
            amounts = [each[key[1]] for each in requests if key[1] in each]
            for size in range(1, len(amounts) + 1):
                for total in set(map(sum, combinations(amounts, size))):
                    margins.note_request(key, total)
        return _KnownFailure(
            cycles,
            int(self._kind[slot]),
            self._outlook.standing_facts(self._standing[[slot]]),
            self._requests[:, :, [slot]],
            np.array([margins.more[name] for name in self._resources], float)[:, None],
            np.array([margins.less[name] for name in self._resources], float)[:, None],
        )

    def _apply(self, failure: _KnownFailure, slots: Ints, cycles: Ints, is_fresh: Bools) -> None:
        """Fills in the `cycles` of those of the slots that fail in the same way."""
        assert self._outlook is not None
        (unknown,) = (is_fresh & (cycles == 0) & (self._kind[slots] == failure.kind)).nonzero()
        slots = slots[unknown]
        difference = self._requests.take(slots, axis=2) - failure.requests
        is_alike = (np.maximum(difference, 0).sum(axis=0) <= failure.more).all(axis=0)
        is_alike &= (np.maximum(-difference, 0).sum(axis=0) <= failure.less).all(axis=0)
        is_alike &= (self._outlook.standing_facts(self._standing[slots]) == failure.standing).all(axis=0)
        cycles[unknown[is_alike]] = failure.cycles

    def _kind_of(self, workload: QueuedWorkload) -> int:
        pod_sets = workload.pod_sets
        if len(pod_sets) > _MOST_POD_SETS or any(each.least or not each.pods for each in pod_sets):
            return _UNLIKE_ANY
        flavors = [flavor for group in self._queue.groups for flavor in group.flavors]
        key = tuple(
            (tuple(name for name, _ in each.requests), tuple(self._chooser.objection(name, each) for name in flavors))
            for each in pod_sets
        )
        return self._kind_numbers.setdefault(key, len(self._kind_numbers))

    def _least_quota(self, workload: QueuedWorkload) -> list[float]:
        """A column of `_needs`. Pod sets may get different flavors, so given a choice only the largest is counted."""
        pod_sets = [each.scaled_to(min(each.least or each.pods, each.pods)) for each in workload.pod_sets if each.pods]
        if any(map(self._chooser.uncovered, pod_sets)):
            return [math.inf] * len(self._keys)
        least: list[float] = []
        for group in self._queue.groups:
            asking = [(each, charged_requests(each, self._queue)) for each in pod_sets]
            asking = [(each, requests) for each, requests in asking if not requests.keys().isdisjoint(group.resources)]
            if len(group.flavors) > 1:
                asking = sorted(asking, key=lambda pair: pair[0].pods)[-1:]
            total: Counter[str] = Counter()
            for _, requests in asking:
                total.update(requests)
            for flavor in group.flavors:
                is_refused = any(self._chooser.objection(flavor, each) for each, _ in asking)
                least += [math.inf if is_refused else total[name] for name in group.resources]
        return least
