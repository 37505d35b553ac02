"""Unbound claims use up the volumes that exist, and the space for new ones."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.constraints import Counter, Filter, Mask, Skew, StateView, Topology
from podfit.encoding.context import Rule
from podfit.encoding.model import Snapshot
from podfit.encoding.nodes import NodeTable
from podfit.encoding.profile import Profile
from podfit.encoding.resources import LARGEST, RuleColumn
from podfit.encoding.rules.node_resources import RequestsFit
from podfit.encoding.signatures import Signatures, Traits
from podfit.encoding.storage import Claim
from podfit.encoding.volume_supply import StorageLimit, VolumeSupply

_PLUGIN = "VolumeBinding"


def _own_claims(traits: Traits) -> list[Claim]:
    """A claim that pods share is not counted. It has a caveat wherever that could matter."""
    return [claim for claim in traits.claims if claim.provisioning and not claim.name]


def _limits(snapshot: Snapshot, nodes: NodeTable, traits: Sequence[Traits]) -> list[StorageLimit]:
    wanted = [claim.provisioning for each in traits for claim in _own_claims(each) if claim.provisioning]
    if not any(each.volumes or each.capacities for each in wanted):
        return []
    return VolumeSupply(snapshot.claims.values(), nodes).limits(wanted)[0]


def _amounts(limit: StorageLimit, snapshot: Snapshot, nodes: NodeTable) -> Ints:
    """(domains + 1,): with what the ephemeral volumes of running pods hold, since those pods are charged for it."""
    amounts = limit.amounts.copy()
    for claim in snapshot.claims.values():
        if claim.held_on in nodes.index and (domain := limit.domain[nodes.index[claim.held_on]]) >= 0:
            amounts[domain] = min(amounts[domain] + limit.demand_of([claim]), LARGEST - 1)
    return amounts


def storage_columns(snapshot: Snapshot, nodes: NodeTable, signatures: Signatures) -> list[RuleColumn]:
    """Storage that only one node reaches is a resource of that node, so that every model and bound knows it."""
    columns = []
    for limit in _limits(snapshot, nodes, signatures.traits):
        if limit.per_node:
            demand = np.array([limit.demand_of(_own_claims(each)) for each in signatures.traits], np.int64)
            allocatable = _amounts(limit, snapshot, nodes)[limit.domain]
            columns.append(RuleColumn(limit.name, allocatable, demand[signatures.traits_of]))
    return columns


@dataclass(frozen=True, eq=False)
class SharedStorage(Filter):
    """With the pod's `own` demand, the pods of a domain of several nodes take no more than the domain has."""

    own: int
    pods_by_demand: tuple[tuple[int, Counter], ...]
    """For each demand that some pod has, those pods."""
    domain: Ints
    amounts: Ints

    def passes(self, state: StateView, signature: int) -> Bools:
        used = sum(demand * state.tally(counter).astype(float) for demand, counter in self.pods_by_demand)
        passing: Bools = (used + self.own <= self.amounts)[self.domain]
        return passing


class StorageLimits(Rule):
    """The scheduler checks a claim against the published space alone. The driver then fails on those too many."""

    name = "StorageLimits"

    @cached_property
    def _limits(self) -> list[StorageLimit]:
        return _limits(self.context.snapshot, self.nodes, self.traits)

    def filters(self, pod: int, profile: Profile) -> Iterator[Filter]:
        claims = _own_claims(self.traits[pod])
        for limit in self._limits if claims else ():
            if not (demand := limit.demand_of(claims)):
                continue
            if limit.per_node:
                column = self.context.resources.names.index(limit.name)
                yield self.context.shared(RequestsFit, _PLUGIN, limit.reason, range(column, column + 1))
            else:
                yield from self.context.shared(self._shared_storage, limit, demand)

    def _shared_storage(self, limit: StorageLimit, own: int) -> list[Filter]:
        amounts = _amounts(limit, self.context.snapshot, self.nodes)
        if limit.demand_of(self.context.snapshot.claims.values()) <= amounts[:-1].min():
            return []
        demands = np.array([limit.demand_of(_own_claims(each)) for each in self.traits], np.int64)
        distinct = np.unique(demands[demands > 0]).tolist()
        if distinct == [own]:
            users = np.flatnonzero(demands).tolist()
            return [self._at_most(limit, domain, amount // own, users) for domain, amount in enumerate(amounts[:-1])]
        topology = Topology(limit.domain, limit.domain, len(amounts) - 1, per_node=False)
        counters = tuple(
            (demand, self.context.counter(topology, np.flatnonzero(demands == demand).tolist())) for demand in distinct
        )
        return [SharedStorage(_PLUGIN, limit.reason, own, counters, limit.domain, amounts)]

    def _at_most(self, limit: StorageLimit, domain: int, pods: int, users: list[int]) -> Filter:
        """A filter that lets at most that many `pods` with the traits of `users` into one domain of the limit.

        It is written as a `Skew`, which the optimizer's models express: with one domain and `min_domains` 2, the skew
        is measured from 0, so `max_skew` is a plain maximum.
        """
        if not pods:
            return Mask(_PLUGIN, limit.reason, limit.domain != domain)
        inside = np.where(limit.domain == domain, 0, -1)
        counter = self.context.counter(Topology(inside, inside, 1, per_node=False), users)
        return Skew(_PLUGIN, limit.reason, counter, own=True, max_skew=int(pods), min_domains=2)
