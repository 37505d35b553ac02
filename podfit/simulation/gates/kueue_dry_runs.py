"""The two questions that Kueue asks of the quota, answered for many workloads by a few dry runs.

One is how an amount of one resource could be had in one flavor. The other is whether preemption frees all that a
workload has chosen. A dry run of either speaks for all the requests that are within its `RequestMargins`.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from podfit.encoding.arrays import Floats, Ints
from podfit.encoding.queues import ClusterQueue, FlavorResource
from podfit.simulation.gates.kueue_margins import RequestMargins
from podfit.simulation.gates.kueue_outlook import QuotaOutlook, Standings, quota_keys
from podfit.solver.queues.flavors import FlavorChooser, Prospect
from podfit.solver.queues.quota_tree import QuotaHolder
from podfit.solver.queues.workloads import QueuedWorkload, Usage

FindVictims: TypeAlias = Callable[
    [QueuedWorkload, Usage, Collection[FlavorResource], RequestMargins], list[QueuedWorkload]
]
"""Whom a workload would evict for a usage, of which some quotas are scarce. It changes nothing but the margins."""
NOT_ASKED = -1
"""In place of an amount. Kueue tells that from a request of 0."""


class Askers(NamedTuple):
    """The workloads for which a question is asked. Each array has an entry for each question."""

    slots: Ints
    standings: Standings
    classes: Ints
    """As from `QuotaOutlook.standing_classes`."""

    def take(self, indices: Ints) -> Askers:
        return Askers(self.slots[indices], self.standings[indices], self.classes[indices])


class _FailedPreemption(NamedTuple):
    standing_class: int
    least: Floats
    """(keys,): the smallest usage that fails in the same way; and so is `most`."""
    most: Floats


class DryRuns:
    """For the workloads of one ClusterQueue, by slot. It is valid until any workload gains or loses quota.

    Keys are numbered as in `quota_keys`, and prospects by their places in `prospects`.
    """

    def __init__(
        self,
        queue: ClusterQueue,
        holder: QuotaHolder,
        chooser: FlavorChooser,
        find_victims: FindVictims,
        workloads: Mapping[int, QueuedWorkload],
        prospects: Sequence[Prospect],
        *,
        shares_fairly: bool,
    ) -> None:
        self.outlook = QuotaOutlook(queue, holder, shares_fairly=shares_fairly)
        self._holder = holder
        self._chooser = chooser
        self._find_victims = find_victims
        self._workloads = workloads
        self._prospects = prospects
        self._keys = quota_keys(queue)
        self._only_flavors = {group.flavors[0] for group in queue.groups if len(group.flavors) == 1}
        self._least: Standings = np.array([-np.inf], complex)
        """The sorted starts of the ranges whose prospects are known: class and key, and then the amount."""
        self._most: Standings = self._least.copy()
        self._numbers: Ints = np.zeros(1, np.int64)
        """The prospect in each of those ranges."""
        self._failed: list[_FailedPreemption] = []

    def prospects(self, askers: Askers, keys: Ints, amounts: Floats) -> Ints:
        """How each could get its amount of its key. Where the flavor is the only one, no victims are looked for."""
        points = askers.classes * len(self._keys) + keys + 1j * amounts
        ranges = self._least.searchsorted(points, "right") - 1
        numbers: Ints = self._numbers[ranges]
        (unknown,) = (points > self._most[ranges]).nonzero()
        while len(unknown):
            first = unknown[0]
            key = self._keys[keys[first]]
            margins = RequestMargins(self._holder)
            number = self._prospect(self._workloads[askers.slots[first]], key, int(amounts[first]), margins)
            least, most = (complex(points[first].real, each) for each in margins.range_of(key, amounts[first]))
            at = self._least.searchsorted(least, "right")
            self._least = np.concatenate((self._least[:at], [least], self._least[at:]))
            self._most = np.concatenate((self._most[:at], [most], self._most[at:]))
            self._numbers = np.concatenate((self._numbers[:at], [number], self._numbers[at:]))
            is_alike = (least <= points[unknown]) & (points[unknown] <= most)
            numbers[unknown[is_alike]] = number
            unknown = unknown[~is_alike]
        return numbers

    def first_to_start(self, askers: Askers, usages: Floats) -> int | None:
        """The first that has its usage now or by preemption. `usages` is (askers, keys)."""
        (unknown,) = (~self.outlook.lacks_quota(usages.T, askers.standings)).nonzero()
        applied = 0
        while len(unknown):
            if applied == len(self._failed):
                first = int(unknown[0])
                if not self._fails(self._workloads[askers.slots[first]], askers.classes[first], usages[first]):
                    return first
            failed = self._failed[applied]
            applied += 1
            rest = usages[unknown]
            is_alike = ((failed.least <= rest) & (rest <= failed.most)).all(axis=1)
            unknown = unknown[~is_alike | (askers.classes[unknown] != failed.standing_class)]
        return None

    def _prospect(self, workload: QueuedWorkload, key: FlavorResource, amount: int, margins: RequestMargins) -> int:
        def victims_for(key: FlavorResource, amount: int) -> list[QueuedWorkload]:
            flavor, _ = key
            return [] if flavor in self._only_flavors else self._find_victims(workload, {key: amount}, [key], margins)

        margins.note_request(key, amount)
        return self._prospects.index(self._chooser.prospect(key, amount, victims_for, []))

    def _fails(self, workload: QueuedWorkload, standing_class: int, amounts: Floats) -> bool:
        """Makes a dry run, and notes it if it fails."""
        usage = {key: int(amount) for key, amount in zip(self._keys, amounts, strict=True) if amount != NOT_ASKED}
        scarce = {key for key, amount in usage.items() if amount > max(self._holder.available(key), 0)}
        margins = RequestMargins(self._holder)
        if not scarce or self._find_victims(workload, usage, scarce, margins):
            return False
        for key, amount in usage.items():
            margins.note_request(key, amount)
        ranges = [margins.range_of(key, usage[key]) if key in usage else (NOT_ASKED, NOT_ASKED) for key in self._keys]
        self._failed.append(_FailedPreemption(standing_class, *np.array(ranges, float).T))
        return True
