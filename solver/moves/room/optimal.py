"""The least disruption that admits the pending pods, by moving running pods or by evicting them."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from podfit.encoding.arrays import NO_INTS, Bools, Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.budgets import EvictionApi, EvictionLimit
from podfit.encoding.disruption import (
    Pin,
    gang_minimums,
    pins_against_evicting,
    pins_against_moving,
)
from podfit.encoding.state import State
from podfit.solver.budget import Budget
from podfit.solver.goals import Goal
from podfit.solver.incumbent import Incumbent
from podfit.solver.layouts import indirect_victims
from podfit.solver.moves.clearing import DirectMoves, admit_by_clearing
from podfit.solver.moves.room.stages import search_for_room
from podfit.solver.moves.snapshot_search import SnapshotSearch
from podfit.solver.objectives import daemon_goals
from podfit.solver.prepared import Prepared
from podfit.solver.problem import NOWHERE, EvictionRules, MovablePods, Problem

_PREEMPTS_NOTHING = np.iinfo(np.int64).min


@dataclass(frozen=True)
class RoomMade:
    search: SnapshotSearch
    pins: list[Pin | None]
    """For each of `Prepared.bound_pods`, why it cannot make way."""
    impossible: bool
    """It is proved that no plan admits every pending pod."""
    earlier_ranks_optimal: bool = True
    """The searches for the pods of higher priority, on which the last one builds, were proved optimal."""

    @property
    def optimal(self) -> bool:
        return self.earlier_ranks_optimal and self.search.best.optimal

    @property
    def fewest_steps(self) -> int:
        """No plan that admits as much has fewer moves or evictions."""
        best = self.search.best
        level = next(level for level, goal in enumerate(best.goals) if goal.per_disruption is not None)
        return -best.bounds[level] if self.earlier_ranks_optimal else 0


class _Rank(NamedTuple):
    """Pending pods that follow one another in the queue, and may preempt the same running pods."""

    preempts_below: int
    tiers: list[Bools]
    """For each priority among them, highest first, (signatures,): its pods."""


def room_by_moving(
    prepared: Prepared,
    undisturbed: Bindings,
    budget: Budget,
    seed: int,
    assumed: Collection[str] = (),
    staying: Ints = NO_INTS,
    direct: DirectMoves | None = None,
) -> RoomMade:
    """`undisturbed` is a plan for `prepared.problem`, and `assumed` has the ids of the caveats that pin no pod.

    The running pods among `staying` do not move, whatever their pins. With `direct`, nodes are only cleared in that
    way, which is quick and proves nothing.
    """
    priority = prepared.encoding.priority
    pins = pins_against_moving(prepared.encoding, prepared.bound_pods, assumed)
    pending = _pending(prepared)
    tiers = np.unique(priority[prepared.signature_of[pending]])[::-1].tolist()
    waiting = np.bincount(prepared.signature_of[pending], minlength=len(priority)) > 0
    goals = [goal for tier in tiers for goal in _tier_goals(prepared, waiting & (priority == tier))]
    goals.append(Goal("moves", per_disruption=np.ones_like(priority)))
    search = _new_search(prepared, _unpinned(pins) & ~np.isin(prepared.bound_pods, staying), pending, goals, seed)
    search.offer_plan(prepared.pods_of(undisturbed), undisturbed)
    if direct:
        admit_by_clearing(search.best, search.best.problem.initial, budget, direct)
    else:
        search_for_room(search.best, budget)
    return RoomMade(search, pins, search.best.proves_pods_left_out)


def room_by_evicting(
    prepared: Prepared, undisturbed: Bindings, budget: Budget, seed: int, fewest: bool = True, staying: Ints = NO_INTS
) -> RoomMade:
    """`undisturbed` is a plan for `prepared.problem`. Without `fewest`, any evictions do for the last rank.

    The running pods among `staying` are not evicted, whatever their pins.

    Each rank of pending pods is solved together with those before it. The pods that it may not preempt are evicted
    only for those: no more than they needed in all, and on the nodes that they take.
    """
    encoding = prepared.encoding
    priority = encoding.priority
    pending = _pending(prepared)
    ranks = _ranks(prepared, pending)
    running = prepared.bound.counts(len(priority))
    preempts_below = np.full(len(priority), _PREEMPTS_NOTHING)
    queued = NO_INTS
    admission: list[Goal] = []
    rank_limits: list[tuple[int, EvictionLimit]] = []
    placed_undisturbed = prepared.pods_of(undisturbed)
    # What the search for the rank before has left.
    last_pods = placed_undisturbed
    last_places = undisturbed
    last_evictions = 0
    last_indirect = NO_INTS
    earlier_ranks_optimal = True
    impossible = False
    for rank, following in zip(ranks, [*ranks[1:], None], strict=True):
        # What a pod that may not preempt could not get, the evictions for a later pod do not give it.
        may_preempt_as_much = preempts_below[prepared.signature_of[queued]] >= rank.preempts_below
        queued = queued[may_preempt_as_much | np.isin(queued, last_pods[last_places.node != NOWHERE])]
        for signatures in rank.tiers:
            preempts_below[signatures] = rank.preempts_below
            admission += _tier_goals(prepared, signatures)
            queued = np.union1d(queued, pending[signatures[prepared.signature_of[pending]]])

        out_of_reach = priority >= rank.preempts_below
        rank_limits = [(below, limit) for below, limit in rank_limits if below >= rank.preempts_below]
        rank_limits.append((rank.preempts_below, EvictionLimit(out_of_reach, last_evictions)))
        if following and not budget.left:
            earlier_ranks_optimal = False
            continue
        pins = pins_against_evicting(encoding, prepared.bound_pods, int(preempts_below.max(initial=_PREEMPTS_NOTHING)))
        may_go = _unpinned(pins) & ~np.isin(prepared.bound_pods, staying)
        evictable = prepared.bound[may_go].counts(len(running))
        rules = EvictionRules(
            preempts_below.copy(),
            limits=[*EvictionApi.of(encoding).limits, *(limit for _, limit in rank_limits)],
            gang_minimums=gang_minimums(encoding, prepared.problem.gangs, running, evictable),
            indirect=EvictionLimit(out_of_reach, int(np.count_nonzero(out_of_reach[last_indirect]))),
        )
        goals = admission + (_eviction_goals(priority, evictable) if fewest or following else [])
        search = _new_search(prepared, may_go, pending[np.isin(pending, queued)], goals, seed, rules)
        if last_places is not undisturbed:
            search.offer(last_pods, last_places, budget.overtime())
        if np.isin(placed_undisturbed, queued).all():
            search.offer_plan(placed_undisturbed, undisturbed)
        else:
            search.offer(placed_undisturbed, undisturbed, budget.overtime())
        best = search.best
        search_for_room(best, budget.part(0.6 if following else 1))

        # Under spread or affinity, a pod of a later rank may yet let one of these in.
        may_be_helped = following and following.preempts_below <= rank.preempts_below
        if earlier_ranks_optimal and not (may_be_helped and best.problem.couplings.ordering_groups):
            impossible |= best.proves_pods_left_out
        if following:
            earlier_ranks_optimal &= best.optimal
        last_pods = search.pods
        last_places = best.layout
        last_evictions = len(best.solution.steps)
        last_indirect = last_places.signature[indirect_victims(best.problem, last_places)]
    return RoomMade(search, pins, impossible, earlier_ranks_optimal)


def _pending(prepared: Prepared) -> Ints:
    """The pods that want room. The DaemonSet pods that are not charged to their nodes come last."""
    is_daemon = prepared.encoding.is_queued_daemon[prepared.problem.queue]
    return np.concatenate([prepared.queued[~is_daemon], prepared.queued[is_daemon], prepared.stuck_daemons])


def _tier_goals(prepared: Prepared, signatures: Bools) -> list[Goal]:
    priority = prepared.encoding.priority[signatures].min()
    goals = daemon_goals(prepared.encoding, signatures)
    return [*goals, Goal(f"pods at priority {priority}", signatures.astype(np.int64))]


def _ranks(prepared: Prepared, pending: Ints) -> list[_Rank]:
    """The pending pods' ranks, in queue order. There is at least one.

    A gang has the priority of its lowest member, and preempts only if all its members may.
    """
    encoding = prepared.encoding
    priority = encoding.priority.copy()
    preempts = np.array([template.spec.preempts for template in encoding.templates], bool)
    for quorum in prepared.problem.quorums:
        members = list(quorum.members)
        priority[members] = priority[members].min()
        preempts[members] = preempts[members].all()
    running = np.unique(encoding.priority[prepared.bound.signature])
    waiting = np.bincount(prepared.signature_of[pending], minlength=len(priority)) > 0

    def preempts_below(tier: tuple[int, bool]) -> int:
        tier_priority, may = tier
        below = running[running < tier_priority]
        return int(below.max()) + 1 if may and len(below) else _PREEMPTS_NOTHING

    tiers = set(zip(priority[waiting].tolist(), preempts[waiting].tolist(), strict=True))
    ranks = [
        _Rank(below, [waiting & (priority == tier) & (preempts == may) for tier, may in alike])
        for below, alike in groupby(sorted(tiers, key=lambda tier: (-tier[0], tier[1])), preempts_below)
    ]
    return ranks or [_Rank(_PREEMPTS_NOTHING, [])]


def _eviction_goals(priority: Ints, evictable: Ints) -> list[Goal]:
    """The fewest; then the fewest of the highest priority, and so on down."""
    goals = [Goal("evictions", per_disruption=np.ones_like(priority))]
    for tier in np.unique(priority[evictable > 0])[:0:-1].tolist():
        goals.append(Goal(f"evictions at priority {tier}", per_disruption=(priority == tier).astype(np.int64)))
    return goals


def _unpinned(pins: list[Pin | None]) -> Bools:
    return np.array([pin is None for pin in pins], bool)


def _new_search(
    prepared: Prepared,
    may_go: Bools,
    pending: Ints,
    goals: list[Goal],
    seed: int,
    eviction: EvictionRules | None = None,
) -> SnapshotSearch:
    """`may_go` says of each of `prepared.bound_pods` whether it may make way."""
    problem = Problem(
        prepared.problem.start,
        prepared.signature_of[pending],
        prepared.problem.gangs,
        movable=MovablePods(prepared.bound[may_go], eviction),
        targets=prepared.targets_or_nowhere(pending),
    )
    pods = np.concatenate([prepared.bound_pods[may_go], pending])
    return SnapshotSearch(prepared, Incumbent(problem, goals, seed=seed), pods)


def some_pod_fits_no_node(prepared: Prepared, plan: Bindings, budget: Budget) -> bool:
    """Whether a pod that the plan leaves out is found to pass on no node, even with every running pod gone."""
    empty = State(prepared.encoding)
    for signature in np.flatnonzero(plan.counts(len(empty.bound)) < prepared.problem.asked).tolist():
        if not budget.left:
            break
        budget.count_arrays(20, len(empty.free))
        if not empty.copies(signature).any():
            return True
    return False


def may_preempt(prepared: Prepared, plan: Bindings | None = None) -> bool:
    """Whether a pod that the plan leaves out, or without one any pending pod, outranks a running pod."""
    if not len(prepared.bound):
        return False
    encoding = prepared.encoding
    left = np.bincount(prepared.signature_of[_pending(prepared)], minlength=len(encoding.priority))
    if plan is not None:
        left -= plan.counts(len(left))
    higher = np.flatnonzero((left > 0) & (encoding.priority > encoding.priority[prepared.bound.signature].min()))
    return any(encoding.templates[each].spec.preempts for each in higher.tolist())


def preemption_admits_all(prepared: Prepared, plan: Bindings, budget: Budget, seed: int = 0) -> bool:
    """Whether evictions are found that admit every pod, of which the plan leaves some out."""
    if prepared.snapshot.refused or not budget.left or not may_preempt(prepared, plan):
        return False
    budget.report("whether preemption would help")
    if _is_short_of_room_without_lower_priorities(prepared, plan):
        return False
    search = room_by_evicting(prepared, plan, budget, seed, fewest=False).search
    return len(search.admitted) == len(_pending(prepared)) and len(search.best.solution.steps) > 0


def _is_short_of_room_without_lower_priorities(prepared: Prepared, plan: Bindings) -> bool:
    """Whether some workload that the plan leaves out would not fit by itself, with all pods that it outranks gone."""
    problem = prepared.problem
    priority = prepared.encoding.priority
    left_out = np.flatnonzero(plan.counts(len(priority)) < problem.asked)
    for tier in np.unique(priority[left_out]).tolist():
        state = problem.start.copy()
        state.remove(prepared.bound[priority[prepared.bound.signature] < tier])
        for signature in left_out[priority[left_out] == tier].tolist():
            asked = problem.asked[signature]
            if state.copies(signature).clip(max=asked).sum() < asked:
                return True
    return False
