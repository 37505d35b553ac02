"""The cheapest fleet found on which kube-scheduler places every pod in any order, once the workloads are patched."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from podfit.encoding.arrays import UNLIMITED, Ints
from podfit.encoding.model import Snapshot
from podfit.encoding.nodes import tolerates
from podfit.encoding.offerings import Offerings
from podfit.encoding.owners import Owner, owner_of
from podfit.encoding.spec import Taint
from podfit.solver.budget import Budget
from podfit.solver.prepared import Prepared
from podfit.solver.sizing.filled_fleets import FilledFleets
from podfit.solver.sizing.fleet_trials import FleetTrials
from podfit.solver.sizing.kube_fleet import find_kube_fleet
from podfit.solver.sizing.pace import Pace
from podfit.solver.sizing.pool_estimates import PoolEstimates
from podfit.solver.sizing.terms import USUAL_POOLS, FleetTerms, under_ceiling
from podfit.solver.sizing.trial_results import TrialResults
from podfit.solver.sizing.tried_fleet import MOST_TRIALS, TriedFleet
from podfit.solver.steering.covering import covering_columns
from podfit.solver.steering.patches import (
    BoughtPool,
    even_counts,
    pool_names,
    pool_offerings,
    steering_for,
    toleration_of,
)
from podfit.solver.steering.pool_search import PoolSearch
from podfit.solver.steering.pools import OpenPool, Pool
from podfit.solver.steering.proof import pools_hold_in_any_order
from podfit.solver.steering.rules import STEERED_TAINT, Steering, steered
from podfit.solver.steering.slots import Sizes
from podfit.solver.steering.workloads import Steerable, WorkloadGroup

_NODES_ALWAYS_SCORED = 100
"""The scheduler looks for at least this many feasible nodes before it picks one."""
_MOST_PODS_FOR_TRIALS = 3000
"""With more, the search keeps to pools that can be proved to hold."""
_AMPLE_ROOM = 20
"""Times a workload's pods."""
_ENCODINGS = 4
"""About so many of the cluster go into one steered fleet."""
_SECONDS_PER_POD = 3e-5
"""Roughly, to patch a pod, add its node and check the proof."""


def find_steered_fleet(
    snapshot: Snapshot,
    offerings: Offerings,
    terms: FleetTerms,
    kube: TriedFleet | None,
    budget: Budget,
    seed: int = 0,
    *,
    bound: int = 0,
) -> TriedFleet | None:
    """A fleet that is shown to hold and is cheaper than `kube`, the one that needs no patch; or else that one.

    The search ends once a fleet costs `bound`.
    """
    if not len(offerings) or not budget.left or (kube and kube.is_a_yes and kube.cost <= bound):
        return kube
    if not terms.may_steer or not Pace.of(snapshot, terms).can_encode(budget, _ENCODINGS):
        return kube
    budget.report("pools to steer the workloads to")
    excused = kube.cannot_survive if kube else frozenset()
    fleet = _SteeredFleetSearch(snapshot, offerings, terms, excused, budget, seed).run(bound)
    return cheaper_of(fleet, kube)


def cheaper_of(patched: TriedFleet | None, kube: TriedFleet | None) -> TriedFleet | None:
    """The steered fleet, unless there is none or the one that needs no patch holds as surely for no more."""
    if patched is None or kube is None:
        return patched or kube
    is_as_sure = kube.is_a_yes if patched.is_a_yes else kube.is_shown_to_hold
    return kube if is_as_sure and kube.cost <= patched.cost else patched


class _Unsteered(NamedTuple):
    """What is provided for the pods that get no patch."""

    counts: Ints
    """(offerings,): the nodes that are bought for them."""
    groups: list[WorkloadGroup]
    """The workloads that are left to steer."""


class _SteeredFleetSearch:
    def __init__(
        self,
        snapshot: Snapshot,
        offerings: Offerings,
        terms: FleetTerms,
        cannot_survive: frozenset[Owner],
        budget: Budget,
        seed: int,
    ) -> None:
        self._snapshot = snapshot
        self._offerings = offerings
        self._terms = terms
        self._cannot_survive = cannot_survive
        self._budget = budget
        self._seed = seed
        self._is_large = Pace.of(snapshot, terms).is_large(budget)
        self._steerable = Steerable(snapshot, offerings, terms)
        self._pending = sum(not pod.node for pod in snapshot.pods)
        budget.count(5e-3 + 1e-5 * len(snapshot.pods) + 2e-4 * len(self._steerable.groups))

    def run(self, bound: int) -> TriedFleet | None:
        if not self._steerable.groups or (unsteered := self._provide_for_unsteered()) is None or not unsteered.groups:
            return None
        rest = self._without(unsteered.groups)
        has_rivals = self._may_need_nodes(rest)
        pools = self._find_pools(unsteered, bound, needs_trials=has_rivals or bool(self._terms.survive))
        if pools is None:
            return None
        taint, steering = self._taint() if has_rivals else (None, {})
        if taint and not toleration_of(taint) and sum(pool.nodes for pool in pools) >= _NODES_ALWAYS_SCORED:
            return None
        offerings = self._offerings
        bought = [
            BoughtPool(pool.sizes.types[pool.type].offerings, counts, taint)
            for pool, counts in zip(pools, even_counts(pools, offerings), strict=True)
        ]
        for number in np.unique(offerings.type_of[unsteered.counts > 0]).tolist():
            own = np.flatnonzero(offerings.type_of == number)
            bought.append(BoughtPool(own, unsteered.counts[own]))
        names = pool_names(bought, offerings, self._snapshot)
        has_zones = all(offerings[int(pool.offerings[0])].zone for pool in bought)
        steering |= steering_for(pools, names, taint, self._steerable, has_zones)
        counts = np.concatenate([pool.counts for pool in bought])
        new_offerings = pool_offerings(bought, names, offerings)
        with_spare_room = [number for number, pool in enumerate(pools) if _has_room_to_roll(pool)]
        least = np.where(np.isin(new_offerings.type_of, with_spare_room), counts, 0)
        fleet = self._checked(new_offerings, counts, least, steering, any(map(_is_loose, pools)))
        origin = np.concatenate([pool.offerings for pool in bought])
        return fleet if fleet and offerings.allows(offerings.counts(np.repeat(origin, fleet.counts))) else None

    def _without(self, groups: Sequence[WorkloadGroup]) -> Snapshot:
        owners = {owner for group in groups for workload in group.workloads for owner in workload}
        pods = tuple(pod for pod in self._snapshot.pods if owner_of(pod) not in owners)
        return dataclasses.replace(self._snapshot, pods=pods)

    def _may_need_nodes(self, snapshot: Snapshot) -> bool:
        """Whether any pod but a DaemonSet's is pending, or could be displaced by a loss that must be survived."""
        return any(not pod.template.daemon and (self._terms.survive or not pod.node) for pod in snapshot.pods)

    def _trials(self, snapshot: Snapshot, offerings: Offerings) -> FleetTrials:
        trials = FleetTrials(snapshot, offerings, self._terms, self._seed + 1)
        if self._cannot_survive:
            trials.excused_after_loss = np.flatnonzero([owner_of(pod) in self._cannot_survive for pod in snapshot.pods])
        return trials

    def _provide_for_unsteered(self) -> _Unsteered | None:
        """Pools for the pods that cannot be steered. Those that can stay unpatched too, as far as there is room."""
        groups = self._steerable.groups
        terms = self._terms
        counts = np.zeros(len(self._offerings), np.int64)
        rest = self._without(groups)
        if self._is_large:
            return self._by_estimate()
        if self._may_need_nodes(rest):
            budget = self._budget.part(0.35)
            fleet = None
            for most_pools in dict.fromkeys([1, (terms.most_pools or USUAL_POOLS) - 1]):
                if most_pools and fleet is None:
                    own_terms = dataclasses.replace(terms, most_pools=most_pools)
                    fleet = find_kube_fleet(rest, self._offerings, own_terms, budget, self._seed)
            if fleet is None:
                return None
            counts = fleet.counts
        if self._snapshot.nodes or counts.any():
            groups = self._beyond_free_room(groups, counts, self._budget.part(0.3))
        return _Unsteered(counts, groups)

    def _by_estimate(self) -> _Unsteered | None:
        """For a large cluster. Workloads with ample room on its own nodes stay unpatched, and trials come later."""
        groups = [
            group
            for group in self._steerable.groups
            if self._steerable.room_on_own_nodes(group) < _AMPLE_ROOM * group.replicas * len(group.workloads)
        ]
        if not groups:
            return None
        rest = self._without(groups)
        terms = dataclasses.replace(self._terms, accepted={*self._terms.accepted, *self._cannot_survive})
        if terms.most_pools:
            terms = dataclasses.replace(terms, most_pools=max(terms.most_pools - 1, 1))
        estimates = PoolEstimates(rest, self._offerings, terms, np.array([not pod.node for pod in rest.pods], float))
        pools = FilledFleets(estimates, self._offerings, terms).cheapest(self._budget.part(0.15))
        return None if pools is None else _Unsteered(estimates.counts(pools), groups)

    def _beyond_free_room(self, groups: list[WorkloadGroup], counts: Ints, budget: Budget) -> list[WorkloadGroup]:
        """The workloads that are left once those with the smallest pods fill the nodes that there are in any case."""
        largest = np.array([group.demand for group in groups]).max(axis=0).clip(1)
        candidates = [group for group in groups if counts.any() or self._steerable.room_on_own_nodes(group)]
        candidates.sort(key=lambda group: float((group.demand / largest)[:2].sum()))
        others = [group for group in groups if group not in candidates]
        ends = np.cumsum([len(group.workloads) for group in candidates]).tolist()

        def beyond(staying: int) -> list[WorkloadGroup]:
            return others + [
                dataclasses.replace(group, workloads=group.workloads[-(end - staying) :])
                for group, end in zip(candidates, ends, strict=True)
                if end > staying
            ]

        fitting = 0
        too_many = ends[-1] + 1 if ends else 0
        seconds = budget.left / (too_many.bit_length() + 1)
        while too_many - fitting > 1 and budget.left:
            staying = (fitting + too_many) // 2
            trials = self._trials(self._without(beyond(staying)), self._offerings)
            if trials.screen(counts, MOST_TRIALS, budget, enough_after=seconds).holds:
                fitting = staying
            else:
                too_many = staying
        return beyond(fitting)

    def _find_pools(self, unsteered: _Unsteered, bound: int, *, needs_trials: bool) -> list[Pool] | None:
        offerings = self._offerings
        groups = unsteered.groups
        sizes = Sizes(self._steerable.types, groups, self._terms.survive)
        has_limits = bool((offerings.most < UNLIMITED).any())

        def excess(pools: Sequence[Pool]) -> float:
            """The part of the nodes that the limits do not allow."""
            if not has_limits:
                return 0
            counts = np.zeros(len(offerings), np.int64)
            for pool, own in zip(pools, even_counts(pools, offerings), strict=True):
                counts[sizes.types[pool.type].offerings] += own
            if offerings.allows(counts + unsteered.counts):
                return 0
            return 1.01 - float(offerings.within_limits(counts, unsteered.counts).sum() / counts.sum())

        has_spread = [group.rules.has_spread for group in groups]
        may_be_open = [self._pending <= _MOST_PODS_FOR_TRIALS or not each for each in has_spread]
        rolls_if_open = [not (group.rules.has_spread and group.needs_room_to_roll) for group in groups]
        is_safe_if_open = [allowed and rolls for allowed, rolls in zip(may_be_open, rolls_if_open, strict=True)]
        other_pools = len(np.unique(offerings.type_of[unsteered.counts > 0]))
        cost = np.full((len(groups), len(sizes.types)), np.inf)
        for number, group in enumerate(groups):
            cost[number, list(group.types)] = 1
        needed = other_pools + len(covering_columns(cost))
        most_pools = (self._terms.most_pools or max(USUAL_POOLS, needed)) - other_pools
        if most_pools < 1:
            return None
        share = 0.6 if needs_trials or any(has_spread) else 0.85
        if self._is_large:
            share = 0.15
        budget = self._budget.part(share, most=max(self._budget.left - _SECONDS_PER_POD * self._pending, 0))
        bound -= int(unsteered.counts @ offerings.price)
        pools = PoolSearch(sizes, most_pools, excess, is_safe_if_open, self._seed).run(budget, bound)
        if pools is None and is_safe_if_open != may_be_open:
            pools = PoolSearch(sizes, most_pools, excess, may_be_open, self._seed).run(budget, bound)
        return pools

    def _taint(self) -> tuple[Taint, dict[Owner, Steering]]:
        """What keeps other pods off the steered pools, and the tolerations that the DaemonSets then need.

        If a DaemonSet that cannot be patched would not run there, the taint only lowers the nodes' score.
        """
        running = {owner_of(pod) for pod in self._snapshot.pods if pod.node}
        patchable = self._terms.patchable
        steering = {}
        for template in self._snapshot.daemon_sets:
            if template.workload and not tolerates(template.spec.tolerations, STEERED_TAINT):
                owner = (template.workload.kind, template.workload.name)
                if owner in running or (patchable is not None and owner not in patchable):
                    return Taint(STEERED_TAINT.key, STEERED_TAINT.value, "PreferNoSchedule"), {}
                steering[owner] = Steering(tolerations=toleration_of(STEERED_TAINT))
        return STEERED_TAINT, steering

    def _checked(
        self, offerings: Offerings, counts: Ints, least: Ints, steering: dict[Owner, Steering], is_loose: bool
    ) -> TriedFleet | None:
        """With its evidence. Trials choose the counts anew if those fail, or if `is_loose` says that fewer may do.

        They know nothing of rollouts, so they may not go below the counts in `least`.
        """
        snapshot = steered(self._snapshot, steering)
        terms = dataclasses.replace(self._terms, most_pools=len(offerings.most))
        budget = self._budget
        budget.report("the evidence for the steered fleet")
        budget.count(_SECONDS_PER_POD * self._pending)
        may_be_proved = not terms.survive and not self._is_large
        if may_be_proved and _is_proved(offerings.add_to(snapshot, offerings.listed(counts)), terms.ceiling):
            nothing = np.zeros(len(snapshot.pods), np.int64)
            evidence = TrialResults(nothing, nothing, proved=True)
        else:
            judging = budget.part(1 if self._is_large else 0.6).overtime(0.1)
            evidence = self._trials(snapshot, offerings).judge(counts, MOST_TRIALS, judging)
        fleets = [TriedFleet(offerings, counts, evidence, self._cannot_survive, steering)]
        if budget.left and (evidence.failed or (is_loose and self._pending <= _MOST_PODS_FOR_TRIALS)):
            tried = find_kube_fleet(snapshot, offerings, terms, budget, self._seed, start=counts)
            if tried and (tried.counts < least).any():
                counts = np.maximum(tried.counts, least)
                evidence = self._trials(snapshot, offerings).judge(counts, MOST_TRIALS, budget.overtime(0.1))
                tried = TriedFleet(offerings, counts, evidence, self._cannot_survive)
            if tried and tried.cannot_survive <= self._cannot_survive:
                fleets.append(dataclasses.replace(tried, steering=steering))
        holding = (each for each in fleets if each.is_shown_to_hold)
        return min(holding, key=lambda each: (not each.is_a_yes, each.cost), default=None)


def _has_room_to_roll(pool: Pool) -> bool:
    return any(pool.sizes.groups[group].needs_room_to_roll for group, _ in pool.members())


def _is_loose(pool: Pool) -> bool:
    """Whether it is sized for a worst order that trials are unlikely to meet."""
    return isinstance(pool, OpenPool) and pool.fill() > 0.5 and pool.nodes > 3 and not _has_room_to_roll(pool)


def _is_proved(grown: Snapshot, ceiling: float) -> bool:
    prepared = Prepared(under_ceiling(grown, ceiling))
    return not len(prepared.waiting_daemons) and pools_hold_in_any_order(prepared.problem)
