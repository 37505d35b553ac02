"""The fleet that each policy needs."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from podfit.encoding.arrays import Ints
from podfit.encoding.encode import Encoding
from podfit.encoding.model import Snapshot
from podfit.encoding.offerings import Offerings
from podfit.encoding.owners import Owner
from podfit.solver.budget import Budget
from podfit.solver.losses.casualties import placeholders
from podfit.solver.parallel import free_cores, side_by_side
from podfit.solver.prepared import prepare_in_queue_order
from podfit.solver.sizing.bought_fleet import BoughtFleet, Policy, bought_as_planned, bought_for_kube
from podfit.solver.sizing.cheapest_fleet import find_cheapest_fleet
from podfit.solver.sizing.fleet_problems import FleetProblems
from podfit.solver.sizing.fleet_trials import FleetTrials
from podfit.solver.sizing.grown_cluster import GrownCluster
from podfit.solver.sizing.kube_fleet import find_kube_fleet
from podfit.solver.sizing.pace import Pace
from podfit.solver.sizing.packed_fleet import PackedFleet
from podfit.solver.sizing.terms import FleetTerms
from podfit.solver.sizing.tied_down import tied_workloads
from podfit.solver.sizing.tried_fleet import MOST_TRIALS, TriedFleet
from podfit.solver.sizing.waiting_pods import with_waiting_pods_bound
from podfit.solver.steering.steered_fleet import cheaper_of, find_steered_fleet

_SHARES: dict[str, tuple[float, float, float, float]] = {
    "kube": (0.2, 0.47, 0.23, 0.1),
    "kube only": (0.18, 0.78, 0.0, 0.04),
    "steered": (0.15, 0.13, 0.67, 0.05),
    "optimal": (0.72, 0.12, 0.12, 0.04),
}
"""For each policy that may be asked for, the time for the packed, the kube and the steered fleet, and for the fleet
under a packing profile. What one search leaves goes to those after it. "kube only" is for
workloads of which none can be steered."""
_REHEARSAL_SHARE = 0.15
"""Of the time under `survive`, kept for playing each loss through on the chosen fleet."""
_PACKED_SHARE = 0.25
"""In a large cluster, of the time of the core that seeks the packed fleet for another policy."""
_AFTER_BINDING_SHARE = 0.45
"""Of what that core then has left, for the estimate of `Fleets.after_binding`."""
_LEAST_ENCODINGS = 2.5
"""With less time than for so many encodings of the cluster, no search would end."""
_ENCODINGS_FOR_A_PLAN = 3
"""The first packed fleet takes as long as so many encodings. It cannot be cut short."""
_PLAN_OVERTIME = 0.5
"""Seconds by which that fleet may be late."""
_TRIALS_BESIDE_OTHERS = 10
"""If one core has no time for so many trials of the fleet that was asked for, no third fleet is sought."""


@dataclass(frozen=True)
class Fleets:
    """A fleet is None if it was not sought, or not found."""

    packed: PackedFleet
    kube: TriedFleet | None
    steered: TriedFleet | None
    packing_profile: TriedFleet | None
    """What kube-scheduler needs if it scores by `MostAllocated`."""
    after_binding: TriedFleet | None
    """About what it needs if it first binds the waiting pods that the cluster's own nodes have room for."""
    bought: BoughtFleet
    """That of the policy which was asked for or, if none was found, the packed one."""
    tied: Mapping[Owner, str]
    """The workloads that no fleet saves from a loss, each with the reason. The fleets provide for the others."""
    has_sought_all: bool
    before_buying: GrownCluster

    def problems(self) -> FleetProblems:
        """The problems of buying nodes for the pending pods.

        They are encoded now, unless the packed search has done that.
        """
        return self.packed.problems or self.before_buying.problems()

    @property
    def tried(self) -> TriedFleet | None:
        """The fleet that is `bought`, unless that is the packed one."""
        return {"kube": self.kube, "steered": self.steered, "optimal": None}[self.bought.policy]

    @property
    def given_up(self) -> frozenset[Owner]:
        """The workloads that a loss fails on the fleet that is `bought`, and that another fleet might save."""
        return self.kube.given_up & self.tried.cannot_survive if self.kube and self.tried else frozenset()

    @property
    def bound(self) -> int:
        """No fleet costs less that places as many pods, and survives as much, as the one that is `bought`."""
        survival = self.bought.survival
        falls_short = self.tried and (self.tied or self.tried.cannot_survive or (survival and survival.failed_layouts))
        return self.packed.bound_without_losses if falls_short else self.packed.bound


class _FoundFleets(NamedTuple):
    packed: PackedFleet | None = None
    kube: TriedFleet | None = None
    steered: TriedFleet | None = None
    packing_profile: TriedFleet | None = None
    after_binding: TriedFleet | None = None

    def or_else(self, other: _FoundFleets) -> _FoundFleets:
        """With the other's fleet wherever it has none."""
        return _FoundFleets._make(own or theirs for own, theirs in zip(self, other, strict=True))


def find_fleets(
    snapshot: Snapshot,
    offerings: Offerings,
    terms: FleetTerms,
    policy: Policy,
    budget: Budget,
    seed: int = 0,
    *,
    packed_only: bool = False,
) -> Fleets:
    """The policy that is asked for gets most of the time."""
    if any(pod.target and not pod.node for pod in snapshot.pods):
        snapshot = prepare_in_queue_order(snapshot).snapshot
    if terms.survive:
        terms = dataclasses.replace(terms, accepted={*terms.accepted, *placeholders(snapshot)})
    searches = _PolicySearches(snapshot, offerings, terms, policy, seed)
    is_large = searches.pace.is_large(budget)
    searching = budget.part(1 - _REHEARSAL_SHARE if terms.survive else 0.97)
    is_plan_asked = packed_only or policy == "optimal"
    if is_plan_asked and not searches.pace.can_encode(searching.overtime(_PLAN_OVERTIME), _ENCODINGS_FOR_A_PLAN):
        found = _FoundFleets()
    elif packed_only:
        found = _FoundFleets(searches.packed(searching))
    else:
        found = searches.side_by_side(searching) if is_large else searches.in_turn(searching)
    packed = found.packed or PackedFleet.none(snapshot, offerings)
    kube = found.kube
    layout_is_plan = not terms.survive and terms.ceiling == 1
    is_cheaper = kube is not None and kube.cost < packed.cost and layout_is_plan
    if kube and is_cheaper and policy == "optimal" and searches.pace.can_encode(budget.overtime()):
        packed = _better_of(packed, bought_for_kube("kube", kube, snapshot, terms, budget, seed))
    if (kube is None or kube.given_up) and policy == "kube" and budget.left and not is_large:
        kube = searches.packed_if_it_holds(packed, budget.part(0.5).overtime()) or kube
    if chosen := {"kube": kube, "steered": found.steered, "optimal": None}[policy]:
        bought = bought_for_kube(policy, chosen, snapshot, terms, budget, seed)
        if is_large and layout_is_plan and not chosen.steering:
            packed = _better_of(packed, bought)
    else:
        bought = bought_as_planned(packed, snapshot, terms, budget, seed)
    return Fleets(
        packed=packed,
        kube=kube,
        steered=found.steered,
        packing_profile=found.packing_profile,
        after_binding=found.after_binding,
        bought=bought,
        tied=searches.tied,
        has_sought_all=not packed_only,
        before_buying=GrownCluster(offerings, snapshot, ceiling=terms.ceiling),
    )


class _PolicySearches:
    """The searches for one cluster, of which that for `policy` matters most."""

    def __init__(self, snapshot: Snapshot, offerings: Offerings, terms: FleetTerms, policy: Policy, seed: int) -> None:
        self._snapshot = snapshot
        self._offerings = offerings
        self._as_asked = terms
        self._policy = policy
        self._seed = seed
        self.pace = Pace.of(snapshot, terms)
        self.tied: dict[Owner, str] = {}
        if terms.survive:
            sample = Encoding(offerings.add_to(snapshot, offerings.listed(np.full(len(offerings), 2))))
            tied = tied_workloads(sample, terms.survive)
            self.tied = {owner: reason for owner, reason in tied.items() if owner not in terms.accepted}
        self._terms = dataclasses.replace(terms, accepted={*terms.accepted, *self.tied})

    def packed(self, budget: Budget, terms: FleetTerms | None = None, first_plan: Budget | None = None) -> PackedFleet:
        fleet = find_cheapest_fleet(
            self._snapshot, self._offerings, terms or self._as_asked, budget, self._seed, first_plan
        )
        return PackedFleet.of(fleet)

    def in_turn(self, budget: Budget) -> _FoundFleets:
        """Each search starts from what those before it found."""
        shares = list(_SHARES[self._policy if self._terms.may_steer or self._policy == "optimal" else "kube only"])

        def next_part() -> Budget:
            share = shares.pop(0)
            return budget.part(share / (share + sum(shares)))

        offerings = self._offerings
        terms = self._terms
        seed = self._seed
        packed = self.packed(next_part(), first_plan=budget.part(_SHARES["optimal"][0]))
        bound = packed.bound_without_losses if self.tied else packed.bound
        placeable = _without(self._snapshot, packed.left_out)
        reserve = budget if self._policy == "kube" or (self._policy == "steered" and not terms.may_steer) else None
        kube = find_kube_fleet(
            placeable, offerings, terms, next_part(), seed, start=packed.counts, bound=bound, reserve=reserve
        )
        steered = kube
        for_steering = next_part()
        if not (kube and kube.is_a_yes and kube.cost <= packed.cost):
            steered = find_steered_fleet(placeable, offerings, terms, kube, for_steering, seed, bound=bound)
        for_profile = None
        packing = _with_packing_profile(placeable)
        has_time = budget.left > (self.pace.evidence(budget) if self.pace.is_running else 0)
        if has_time and packing and kube and kube.cost > packed.cost:
            for_profile = find_kube_fleet(packing, offerings, terms, next_part(), seed, start=kube.counts, bound=bound)
        return _FoundFleets(packed, _of_whole_cluster(kube, packed), _of_whole_cluster(steered, packed), for_profile)

    def side_by_side(self, budget: Budget) -> _FoundFleets:
        """For a large cluster. This process seeks the fleet that was asked for, and so keeps its encoding."""
        has_second_core = free_cores(budget) > 1
        seconds = _TRIALS_BESIDE_OTHERS * self.pace.trial + 4 * self.pace.encoding
        may_steer = self._terms.may_steer
        has_spare_time = has_second_core and budget.left > seconds
        seeks_all = has_spare_time and (may_steer or self._policy == "optimal")
        for_packed = budget.part(_PACKED_SHARE if has_second_core else _PACKED_SHARE / 2).with_workers(1)
        # The packed fleet is found by the time that trials begin, so those take every core unless a third is sought.
        for_asked = budget.with_workers(budget.workers - 1) if seeks_all else budget

        def asked(_: Budget) -> _FoundFleets:
            if self._policy == "optimal":
                return _FoundFleets(self.packed(for_asked))
            if self._policy == "steered" and may_steer and ((steered := self._steered(for_asked)) or seeks_all):
                return _FoundFleets(steered=steered)
            return _FoundFleets(kube=self._kube(for_asked))

        def others(own: Budget) -> _FoundFleets:
            rest = own.part(0.9).with_workers(1)
            if self._policy == "optimal":
                return _FoundFleets(kube=self._kube(rest))
            # Where some workloads cannot survive, the bound is that without losses.
            terms = dataclasses.replace(self._as_asked, survive=None) if self.tied else None
            packed = self.packed(for_packed, terms, rest if has_second_core else None)
            if has_spare_time and not seeks_all and packed.cost:
                return _FoundFleets(packed, after_binding=self._after_binding(rest.part(_AFTER_BINDING_SHARE)))
            if not seeks_all:
                return _FoundFleets(packed)
            if self._policy == "kube":
                return _FoundFleets(packed, steered=self._steered(rest))
            return _FoundFleets(packed, self._kube(rest))

        if self._policy != "optimal" and not self.pace.can_encode(budget, _LEAST_ENCODINGS):
            return _FoundFleets()
        if self._policy == "optimal" and not seeks_all:
            return asked(budget)
        parts = side_by_side(budget, [asked, others]) if has_second_core else [others(budget), asked(budget)]
        found = reduce(_FoundFleets.or_else, filter(None, parts), _FoundFleets())
        has_sought_steered = not may_steer or self._policy == "steered" or (self._policy == "kube" and seeks_all)
        return found._replace(steered=cheaper_of(found.steered, found.kube)) if has_sought_steered else found

    def _kube(self, budget: Budget) -> TriedFleet | None:
        return find_kube_fleet(self._snapshot, self._offerings, self._terms, budget, self._seed)

    def _after_binding(self, budget: Budget) -> TriedFleet | None:
        """Pods that are bound before any node joins do not spread over the new nodes, so far fewer may do."""
        if not self._terms.waiting or self._terms.survive or self._terms.ceiling < 1:
            return None
        snapshot = with_waiting_pods_bound(self._snapshot, self._terms.waiting, budget, self._seed)
        fleet = find_kube_fleet(snapshot, self._offerings, self._terms, budget, self._seed) if snapshot else None
        return fleet if fleet and fleet.is_shown_to_hold else None

    def _steered(self, budget: Budget) -> TriedFleet | None:
        return find_steered_fleet(self._snapshot, self._offerings, self._terms, None, budget, self._seed)

    def packed_if_it_holds(self, packed: PackedFleet, budget: Budget) -> TriedFleet | None:
        """The packed fleet as one for kube-scheduler, if it passes its trials.

        It may have more pools than usual, or uneven ones, and yet be the only fleet that the limits allow.
        """
        most_pools = self._terms.most_pools
        if most_pools and len(np.unique(packed.offerings.type_of[packed.offering_of])) > most_pools:
            return None
        trials = FleetTrials(_without(self._snapshot, packed.left_out), packed.offerings, self._terms, self._seed)
        fleet = TriedFleet(packed.offerings, packed.counts, trials.judge(packed.counts, MOST_TRIALS, budget))
        return _of_whole_cluster(fleet, packed) if fleet.is_shown_to_hold else None


def _better_of(packed: PackedFleet, bought: BoughtFleet) -> PackedFleet:
    """The packed fleet, or kube-scheduler's with its layout as the plan if that is cheaper or places more.

    The bound is kept: one for the packed fleet's pods holds for more pods too.
    """
    places_all = len(bought.plan) == len(bought.prepared.queued)
    is_cheaper = int(bought.offerings.price[bought.offering_of].sum()) < packed.cost
    if len(bought.plan) < len(packed.plan) or not (is_cheaper or (places_all and len(bought.plan) > len(packed.plan))):
        return packed
    return dataclasses.replace(
        packed,
        offerings=bought.offerings,
        offering_of=bought.offering_of,
        plan=bought.plan,
        queued_daemons=bought.prepared.snapshot.queued_daemons,
        admits_most=packed.admits_most or places_all,
        prepared=bought.prepared,
        is_found=True,
    )


def _of_whole_cluster(fleet: TriedFleet | None, packed: PackedFleet) -> TriedFleet | None:
    """Drops the layout of trials that ran without the `left_out` pods, as those trials number the others anew."""
    if fleet and len(packed.left_out):
        fleet.evidence.layout = None
        fleet.evidence.prepared = None
    return fleet


def _without(snapshot: Snapshot, pods: Ints) -> Snapshot:
    if not len(pods):
        return snapshot
    kept = np.delete(np.arange(len(snapshot.pods)), pods).tolist()
    return dataclasses.replace(snapshot, pods=tuple(snapshot.pods[pod] for pod in kept))


def _with_packing_profile(snapshot: Snapshot) -> Snapshot | None:
    """None if the scheduler does not spread pods as it is."""
    if all(profile.strategy != "LeastAllocated" for profile in snapshot.profiles):
        return None
    profiles = tuple(replace(profile, strategy="MostAllocated") for profile in snapshot.profiles)
    return dataclasses.replace(snapshot, profiles=profiles)
