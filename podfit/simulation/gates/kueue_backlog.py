"""Kueue's cycles on a long queue, without those in which every head is sure to lack quota.

When quota is given back, Kueue tries all that wait, one head of each ClusterQueue in a cycle. A cycle in which all the
heads fail changes nothing but to set them aside, so a run of such cycles is made in one step. A head is sure
to fail if all that it may preempt is too little, or if one that Kueue cannot tell from it has just failed.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Hashable

import numpy as np

from podfit.encoding.arrays import Bools, Floats, Ints
from podfit.encoding.queues import ClusterQueue
from podfit.simulation.gates.kueue_outlook import QuotaOutlook, Standings, quota_keys, standing_of
from podfit.solver.queues.admission import KueueScheduler
from podfit.solver.queues.flavors import FlavorChooser, Proposal, charged_requests
from podfit.solver.queues.quota_tree import QuotaHolder
from podfit.solver.queues.waiting import WaitingWorkloads
from podfit.solver.queues.workloads import FlavorAssignment, QueuedWorkload

MANY_SHAPES = 8
"""With fewer shapes to try in every queue, all the cycles are run."""
_FIRST_SLOTS = 16
_FIRST_CHUNK = 128
_MOST_FAILURES = 64
"""How many failed workloads a queue remembers, which bounds the cost of comparing others with them."""
_UNLIKE_ANY = -1


class BackloggedKueue(KueueScheduler):
    """Decides as `KueueScheduler` does. For workloads that have no `TopologyRoom`."""

    def restore(
        self, workload: QueuedWorkload, queue: str, assignment: FlavorAssignment, since: float | None = None
    ) -> None:
        super().restore(workload, queue, assignment, since)
        self._usage_changed(workload)

    def withdraw(self, workload: QueuedWorkload) -> None:
        if workload.assignment:
            self._usage_changed(workload)
        super().withdraw(workload)

    def _usage_changed(self, workload: QueuedWorkload) -> None:
        holder = self.tree.of(workload)
        for each in holder.root.all_queues() if holder.parent else [holder]:
            self._backlog_of(each.name).forget_outlook()

    def _backlog_of(self, name: str) -> _QueueBacklog:
        backlog = self._waiting[name]
        assert isinstance(backlog, _QueueBacklog)
        return backlog

    def _propose(
        self, workload: QueuedWorkload, spared: Collection[QueuedWorkload] = (), only: FlavorAssignment | None = None
    ) -> Proposal:
        proposal = super()._propose(workload, spared, only)
        if not (proposal.can_start or spared or workload.next_flavors or proposal.next_flavors):
            self._backlog_of(workload.cluster_queue).note_failure(workload)
        return proposal

    def _waiting_workloads(self, name: str) -> WaitingWorkloads:
        fair = bool(self.queues.fair_strategies)
        return _QueueBacklog(
            self.queues.cluster_queues[name], self.tree.queues[name], self.choosers[name], shares_fairly=fair
        )

    def _heads(self) -> list[QueuedWorkload]:
        backlogs = [backlog for backlog in map(self._backlog_of, self._waiting) if backlog.head()]
        if any(backlog.to_try >= MANY_SHAPES and not backlog.is_strict for backlog in backlogs):
            cycles = math.inf
            for backlog in backlogs:
                if not (cycles := backlog.sure_failures(cycles)):
                    break
            for backlog in backlogs if cycles else ():
                backlog.set_first_aside(cycles)
        return super()._heads()


class _QueueBacklog(WaitingWorkloads):
    """The workloads that wait in one ClusterQueue. Each shape has a slot in arrays of what its first one needs."""

    def __init__(
        self, queue: ClusterQueue, holder: QuotaHolder, chooser: FlavorChooser, *, shares_fairly: bool
    ) -> None:
        super().__init__()
        self._queue = queue
        self._holder = holder
        self._chooser = chooser
        self.is_strict = queue.strict
        self._keys = quota_keys(queue)
        self._shares_fairly = shares_fairly
        self._outlook: QuotaOutlook | None = None
        self._failed: list[int] = []
        """The slots that have failed under the quota as it is used now."""
        self._slot_of: dict[Hashable, int] = {}
        self._first: dict[int, QueuedWorkload] = {}
        self._unused: list[int] = []
        self._orders: list[tuple[int, float, str, str]] = []
        self._slots: Ints = np.zeros(0, np.int64)
        """In the order of the queue, as are `_orders` and `_is_aside`."""
        self._is_aside: Bools = np.zeros(0, bool)
        self._needs: Floats = np.zeros((len(self._keys), _FIRST_SLOTS))
        """(keys, slots): the least quota with which it could start; infinite in a flavor that it cannot have."""
        self._standing: Standings = np.zeros(_FIRST_SLOTS, complex)
        self._asked: Ints = np.zeros(_FIRST_SLOTS, np.int64)
        """(slots,): a number for the resources that it names; `_UNLIKE_ANY` if `_needs` does not say all about it."""
        self._numbers_of_asked: dict[Hashable, int] = {}

    @property
    def to_try(self) -> int:
        return len(self._slots) - int(np.count_nonzero(self._is_aside))

    def remove(self, workload: QueuedWorkload) -> None:
        super().remove(workload)
        if workload.shape not in self._by_shape:
            slot = self._slot_of.pop(workload.shape)
            self._take_out(slot)
            self._unused.append(slot)

    def head(self) -> QueuedWorkload | None:
        if self.preemptor and not self._is_aside[self._position_of(self.preemptor)]:
            return self.preemptor
        if not self._orders or self._is_aside[first := self._is_aside.argmin()]:
            return None
        return self._first[self._slots[first]]

    def set_aside(self, workload: QueuedWorkload) -> None:
        self._is_aside[self._position_of(workload)] = True

    def wake(self) -> None:
        self._is_aside[:] = False

    def forget_outlook(self) -> None:
        self._outlook = None
        self._failed.clear()

    def note_failure(self, workload: QueuedWorkload) -> None:
        slot = self._slot_of[workload.shape]
        if self._first[slot] is workload and self._asked[slot] != _UNLIKE_ANY and len(self._failed) < _MOST_FAILURES:
            self._failed.append(slot)

    def set_first_aside(self, count: float) -> None:
        """Sets so many shapes aside, as if each had failed in a cycle. The head of a strict queue stays."""
        if not self.is_strict:
            self._is_aside[np.flatnonzero(~self._is_aside)[: int(min(count, len(self._slots)))]] = True

    def sure_failures(self, most: float) -> float:
        """For how many cycles, up to `most`, its head will lack quota. The queue must have a head."""
        head = self.head()
        assert head is not None
        if head is self.preemptor or head.next_flavors:
            return 0
        slots = self._slots[~self._is_aside][: 1 if self.is_strict else int(min(most, len(self._slots)))]
        start = 0
        while len(chunk := slots[start : 4 * start + _FIRST_CHUNK]):
            if (may_start := self._may_start(chunk)).any():
                return start + int(may_start.argmax())
            start += len(chunk)
        return most

    def _may_start(self, slots: Ints) -> Bools:
        if self._outlook is None:
            self._outlook = QuotaOutlook(self._queue, self._holder, shares_fairly=self._shares_fairly)
        may_start = self._outlook.may_start(self._needs.take(slots, axis=1), self._standing[slots])
        if self._failed and may_start.any():
            both = np.concatenate((self._failed, slots[may_start]))
            cases = np.vstack([self._outlook.cases(self._needs[:, both], self._standing[both]), self._asked[both]])
            failed, others = np.hsplit(cases, [len(self._failed)])
            may_start[may_start.nonzero()] = ~(failed[:, :, None] == others[:, None]).all(axis=0).any(axis=0)
        return may_start

    def _offer(self, shape: Hashable) -> None:
        first = self._by_shape[shape][0]
        was_aside = False
        if (slot := self._slot_of.get(shape)) is None:
            slot = self._slot_of[shape] = self._unused.pop() if self._unused else len(self._slot_of)
            if slot == len(self._standing):
                self._needs = np.tile(self._needs, 2)
                self._standing = np.tile(self._standing, 2)
                self._asked = np.tile(self._asked, 2)
            self._needs[:, slot] = self._least_quota(first)
            self._asked[slot] = self._number_of_asked(first)
        elif self._first[slot] is first:
            return
        else:
            was_aside = self._take_out(slot)
        self._first[slot] = first
        self._standing[slot] = standing_of(first)
        at = bisect_left(self._orders, first.order)
        self._orders.insert(at, first.order)
        self._slots = np.concatenate((self._slots[:at], (slot,), self._slots[at:]))
        self._is_aside = np.concatenate((self._is_aside[:at], (was_aside,), self._is_aside[at:]))

    def _position_of(self, workload: QueuedWorkload) -> int:
        """The index of a workload's shape in the order of the queue."""
        return int((self._slots == self._slot_of[workload.shape]).argmax())

    def _take_out(self, slot: int) -> bool:
        """Takes a slot out of the order of the queue. Returns whether it was set aside."""
        at = int((self._slots == slot).argmax())
        was_aside = bool(self._is_aside[at])
        self._failed.clear()
        del self._first[slot], self._orders[at]
        self._slots = np.concatenate((self._slots[:at], self._slots[at + 1 :]))
        self._is_aside = np.concatenate((self._is_aside[:at], self._is_aside[at + 1 :]))
        return was_aside

    def _number_of_asked(self, workload: QueuedWorkload) -> int:
        pod_sets = workload.pod_sets
        has_choice = len(pod_sets) > 1 and any(len(group.flavors) > 1 for group in self._queue.groups)
        if has_choice or any(each.least or not each.pods for each in pod_sets):
            return _UNLIKE_ANY
        asked = frozenset(resource for each in pod_sets for resource, _ in each.requests)
        return self._numbers_of_asked.setdefault(asked, len(self._numbers_of_asked))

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
