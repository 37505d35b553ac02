"""The jobs that wait at the limits of Volcano's and KAI's queues, as a table of what each needs to start."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import TypeAlias

import numpy as np

from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.model import Template

Limit: TypeAlias = tuple[str, int]
"""Its name, and the most that all pods may use."""
ANY_AMOUNT = 2**63 - 1
_FIRST_SLOTS = 16


class LimitBacklog:
    """A job is known by its name. One of which no needs are known may always start."""

    def __init__(self) -> None:
        self._slot_of: dict[str, int] = {}
        self._job_in: dict[int, str] = {}
        self._unused: list[int] = []
        self._arrivals = count()
        self._numbers: dict[Limit, int] = {("", ANY_AMOUNT): 0}
        self._is_used: Bools = np.zeros(_FIRST_SLOTS, bool)
        self._order: Ints = np.zeros((2, _FIRST_SLOTS), np.int64)
        """(2, slots): the arrival and the negated priority, as `lexsort` takes them."""
        self._needs: Ints = np.zeros((2, 1, _FIRST_SLOTS), np.int64)
        """(2, limits of one job, slots): the number of a limit, and the least of it with which the job starts."""

    def put(self, job: str, priority: int) -> None:
        """Adds a job, or forgets the needs of one that has changed."""
        if (slot := self._slot_of.get(job)) is None:
            slot = self._slot_of[job] = self._unused.pop() if self._unused else len(self._slot_of)
            if slot == len(self._is_used):
                self._is_used = np.concatenate((self._is_used, np.zeros_like(self._is_used)))
                self._order = np.tile(self._order, 2)
                self._needs = np.tile(self._needs, 2)
            self._job_in[slot] = job
            self._is_used[slot] = True
            self._order[0, slot] = next(self._arrivals)
        self._order[1, slot] = -priority
        self._needs[:, :, slot] = 0

    def remove(self, job: str) -> None:
        slot = self._slot_of.pop(job)
        self._is_used[slot] = False
        self._unused.append(slot)

    def set_needs(self, job: str, pods: Sequence[Template], least: int) -> None:
        """None of the pods is let through unless `least` of them are."""
        usages: defaultdict[Limit, list[int]] = defaultdict(list)
        for pod in pods:
            for limit in pod.limits:
                usages[limit.name, limit.most].append(limit.usage)
        if (missing := len(usages) - self._needs.shape[1]) > 0:
            self._needs = np.pad(self._needs, ((0, 0), (0, missing), (0, 0)))
        slot = self._slot_of[job]
        left_out = len(pods) - min(max(least, 1), len(pods))
        self._needs[:, :, slot] = 0
        for index, (key, amounts) in enumerate(usages.items()):
            number = self._numbers.setdefault(key, len(self._numbers))
            self._needs[:, index, slot] = number, sum(sorted(amounts, reverse=True)[left_out:])

    def may_start(self, room: Callable[[Limit], int]) -> Iterator[str]:
        """The jobs within the room of each limit, by priority and then by arrival. The room may shrink meanwhile."""
        slots = self._within(np.flatnonzero(self._is_used), room)
        slots = slots[np.lexsort(self._order.take(slots, axis=1))]
        while len(slots):
            yield self._job_in[slots[0]]
            slots = self._within(slots[1:], room)

    def _within(self, slots: Ints, room: Callable[[Limit], int]) -> Ints:
        if not len(slots):
            return slots
        left = np.array([room(limit) for limit in self._numbers])
        limits, amounts = self._needs.take(slots, axis=2)
        within: Ints = slots[(amounts <= left[limits]).all(axis=0)]
        return within
