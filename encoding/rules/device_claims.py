"""DynamicResources: a pod goes only where its ResourceClaims can be allocated, or already are.

Devices are counted in columns of the resource table. Where the choice of device matters, those only bound what fits,
and filters that follow the allocator decide.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.constraints import Attraction, Capacity, Filter, PlanSteps, Skew, StateView
from podfit.encoding.context import Rule
from podfit.encoding.dra.allocations import Allocations
from podfit.encoding.dra.table import NO_CLAIMS
from podfit.encoding.profile import Profile
from podfit.encoding.rules.node_resources import RequestsFit

PLUGIN = "DynamicResources"
NO_DEVICES = "cannot allocate all claims"
ELSEWHERE = "resourceclaim not available on the node"
IN_USE = "resourceclaim in use"
MOST_PODS_A_CLAIM = 256
_REPLAYED: WeakKeyDictionary[PlanSteps, Bools] = WeakKeyDictionary()
"""Each kind of pod has a filter of its own, and one pass over a plan answers for them all."""


def _allocations(state: StateView) -> Allocations:
    assert state.allocations is not None
    return state.allocations


@dataclass(frozen=True, eq=False)
class ClaimsAllocate(Filter):
    """The allocator finds devices for the pod, beside those that it chose for the pods before."""

    kind: int

    def passes(self, state: StateView, signature: int) -> Bools:
        allocations = _allocations(state)
        return allocations.can_allocate(self.kind) & allocations.reaches_shared(self.kind)

    def refusals(self, state: StateView, signature: int) -> Iterator[tuple[str, Bools]]:
        allocations = _allocations(state)
        has_devices = allocations.can_allocate(self.kind)
        yield NO_DEVICES, ~has_devices
        yield ELSEWHERE, has_devices & ~allocations.reaches_shared(self.kind)

    def refused_steps(self, replay: PlanSteps, steps: Ints) -> Bools:
        if replay not in _REPLAYED:
            _REPLAYED[replay] = _refused_devices(replay)
        return _REPLAYED[replay][steps]


def _refused_devices(replay: PlanSteps) -> Bools:
    """(plan's steps,): those whose claims the allocator would not serve, whatever their kind."""
    claims = replay.start.encoding.claims
    assert claims is not None
    allocations = _allocations(replay.start).copy()
    plan = replay.plan
    kinds = claims.kind_of[plan.signature]
    refused = np.zeros(len(plan), bool)
    for step in np.flatnonzero(kinds != NO_CLAIMS).tolist():
        node = int(plan.node[step])
        refused[step] = not allocations.admits(int(kinds[step]), node)
        claims.bind(allocations, int(plan.signature[step]), node)
    return refused


@dataclass(frozen=True, eq=False)
class ClaimsBound(Capacity):
    """What `ClaimsAllocate` implies for any choice of devices, so that bounds can use it. It refuses no other node.

    It counts as modelled, since nothing may be inferred from trying mixes of pods on it: each trial is one choice.
    """

    kind: int
    modelled = True

    def copies(self, state: StateView, signature: int) -> Ints:
        return _allocations(state).most_pods(self.kind)

    def refusals(self, state: StateView, signature: int) -> Iterator[tuple[str, Bools]]:
        yield from ()

    def refused_steps(self, replay: PlanSteps, steps: Ints) -> Bools:
        return np.zeros(len(steps), bool)


class DynamicResources(Rule):
    name = PLUGIN

    def filters(self, pod: int, profile: Profile) -> Iterator[Filter]:
        context = self.context
        claims = context.claims
        if claims is None or (kind := claims.table.kind_of(self.traits[pod].spec)) == NO_CLAIMS:
            return
        table = claims.table
        yield from context.mask(PLUGIN, NO_DEVICES, kind, lambda: table.possible[kind][table.layout_of])
        if table.tracked[kind].any():
            yield context.shared(ClaimsAllocate, PLUGIN, NO_DEVICES, kind)
            yield context.shared(ClaimsBound, PLUGIN, NO_DEVICES, kind)
        for name in claims.columns_of[kind]:
            column = context.resources.names.index(name)
            yield context.shared(RequestsFit, PLUGIN, NO_DEVICES, range(column, column + 1))
        for kinds, most in table.network_limits:
            if kind in kinds:
                yield self._at_most(
                    [traits for each in kinds for traits in self._traits_of_kind[each]], most, NO_DEVICES
                )
        for claim in table.kinds[kind]:
            terms = claim.allocated_on
            yield from context.mask(PLUGIN, ELSEWHERE, terms, lambda: self.nodes.match_any(terms))  # noqa: B023
            if claim.name:
                yield from self._of_shared_claim(claim.name, claim.is_node_local)

    def _of_shared_claim(self, name: str, is_node_local: bool) -> Iterator[Filter]:
        context = self.context
        users = self._traits_of_claim[name]
        if is_node_local:
            yield context.shared(Attraction, PLUGIN, ELSEWHERE, (context.counter(context.each_node(), users),), True)
        if not 0 < context.snapshot.claim_users.get(name, 0) <= MOST_PODS_A_CLAIM:
            yield self._at_most(users, MOST_PODS_A_CLAIM, IN_USE)

    def _at_most(self, members: list[int], most: int, reason: str) -> Filter:
        """With one domain and `min_domains` 2, a skew is measured from 0, and so is a plain maximum."""
        counter = self.context.counter(self.context.whole_cluster(), members)
        return self.context.shared(Skew, PLUGIN, reason, counter, True, most, 2)

    @cached_property
    def _traits_of_kind(self) -> defaultdict[int, list[int]]:
        assert self.context.claims is not None
        found = defaultdict(list)
        for number, traits in enumerate(self.traits):
            found[self.context.claims.table.kind_of(traits.spec)].append(number)
        return found

    @cached_property
    def _traits_of_claim(self) -> defaultdict[str, list[int]]:
        found = defaultdict(list)
        for number, traits in enumerate(self.traits):
            for claim in traits.spec.device_claims:
                found[claim.name].append(number)
        return found
