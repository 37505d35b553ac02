"""How many waiting pods the devices of each node have room for, where it matters which devices a claim gets."""

from __future__ import annotations

import numpy as np

from podfit.encoding.arrays import UNLIMITED, Ints
from podfit.encoding.dra.allocations import Allocations
from podfit.encoding.dra.table import NO_CLAIMS
from podfit.encoding.rules.device_claims import ClaimsBound
from podfit.events.pods import PodRun
from podfit.simulation.occupancy import Occupancy


class ClaimRoom:
    """For one encoding, which has claims. A kind is as in the `ClaimTable`."""

    def __init__(self, occupancy: Occupancy) -> None:
        assert occupancy.encoding.claims is not None
        self._occupancy = occupancy
        self._claims = occupancy.encoding.claims
        self._held_above: dict[int, Allocations] = {}
        """By priority, the devices of the pods that have a higher one."""

    def kind_of(self, signatures: list[int]) -> int:
        """The kind of the claims that those pods make; `NO_CLAIMS` unless they all make the same."""
        kinds = set(map(self._kind_of, signatures))
        return kinds.pop() if len(kinds) == 1 else NO_CLAIMS

    def copies(self, kinds: Ints, levels: Ints, priorities: Ints, rows: Ints) -> Ints:
        """(kinds, rows): the most pods that fit. A kind of level n has the devices of the first n `priorities`."""
        pairs, pair_of = np.unique(kinds * (len(priorities) + 1) + levels, return_inverse=True)
        copies = np.full((len(pairs), len(rows)), UNLIMITED)
        for index, pair in enumerate(pairs.tolist()):
            kind, level = divmod(pair, len(priorities) + 1)
            allocations = self._above(int(priorities[level - 1])) if level else self._occupancy.state.allocations
            if allocations and kind != NO_CLAIMS:
                copies[index] = allocations.most_with_own_claims(kind, rows)
        of_each: Ints = copies[pair_of]
        return of_each

    def _kind_of(self, signature: int) -> int:
        return next((each.kind for each in self._occupancy.encoding.rules(signature).of_kind(ClaimsBound)), NO_CLAIMS)

    def _above(self, priority: int) -> Allocations:
        """The devices that would stay in use if the pods of that priority and below were evicted."""
        if priority in self._held_above:
            return self._held_above[priority]
        allocations = self._held_above[priority] = Allocations(self._claims.table)

        def follow(pod: PodRun, row: int, sign: int) -> None:
            held = pod.held_devices
            if sign < 0:
                allocations.release(pod, row)
            elif pod.priority > priority and held and self._claims.is_tracked_on(pod.signature, row):
                allocations.take(pod, int(self._claims.kind_of[pod.signature]), row, held.allocation)

        self._occupancy.watch(follow)
        return allocations
