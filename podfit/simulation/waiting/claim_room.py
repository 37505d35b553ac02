"""How many waiting pods the devices of each node have room for, where pods claim devices."""

from __future__ import annotations

import numpy as np

from podfit.encoding.arrays import UNLIMITED, Bools, Ints
from podfit.encoding.dra.allocations import Allocations
from podfit.encoding.dra.table import NO_CLAIMS
from podfit.encoding.rules.device_claims import PLUGIN
from podfit.encoding.rules.node_resources import RequestsFit
from podfit.events.pods import PodRun
from podfit.simulation.occupancy import Occupancy


class ClaimRoom:
    """For one encoding, which has claims. A kind is as in the `ClaimTable`."""

    def __init__(self, occupancy: Occupancy) -> None:
        assert occupancy.encoding.claims is not None
        self._occupancy = occupancy
        self._claims = occupancy.encoding.claims
        self._signature_of: dict[int, int] = {}
        """For each kind, the signature of one pod."""
        self._held_above: dict[int, Allocations] = {}
        """By priority, the devices of the pods that have a higher one."""

    def kind_of(self, signatures: list[int]) -> int:
        """The kind of the claims that those pods make; `NO_CLAIMS` unless they all make the same."""
        kinds = set(map(self._kind_of, signatures))
        return kinds.pop() if len(kinds) == 1 else NO_CLAIMS

    def copies(self, kinds: Ints, levels: Ints, priorities: Ints, rows: Ints, *, outranks_nominees: bool) -> Ints:
        """(kinds, rows): the most pods that fit. A kind of level n has the devices of the first n `priorities`.

        The scheduler preempts only on a node that has the devices for one pod already. Those of nominated pods of
        lower priority count as free, so that rule is left aside if any pod `outranks_nominees`.
        """
        pairs, pair_of = np.unique(kinds * (len(priorities) + 1) + levels, return_inverse=True)
        copies = np.full((len(pairs), len(rows)), UNLIMITED)
        for index, pair in enumerate(pairs.tolist()):
            kind, level = divmod(pair, len(priorities) + 1)
            if kind == NO_CLAIMS:
                continue
            if now := self._occupancy.state.allocations:
                allocations = self._above(int(priorities[level - 1])) if level else now
                copies[index] = allocations.most_with_own_claims(kind, rows)
            if level and not outranks_nominees:
                copies[index] *= self._has_devices_now(kind, rows)
        of_each: Ints = copies[pair_of]
        return of_each

    def _kind_of(self, signature: int) -> int:
        if not any(each.plugin == PLUGIN for each in self._occupancy.encoding.rules(signature).changing):
            return NO_CLAIMS
        kind = int(self._claims.kind_of[signature])
        self._signature_of.setdefault(kind, signature)
        return kind

    def _has_devices_now(self, kind: int, rows: Ints) -> Bools:
        state = self._occupancy.state
        signature = self._signature_of[kind]
        has_devices = np.ones(len(rows), bool)
        if state.allocations:
            has_devices &= state.allocations.most_with_own_claims(kind, rows) > 0
        for rule in state.encoding.rules(signature).of_kind(RequestsFit):
            if rule.plugin == PLUGIN:
                has_devices &= rule.passes(state, signature)[rows]
        return has_devices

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
