"""The most cost that can go, by moving pods off nodes and by buying cheaper nodes; and then the fewest moves."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.disruption import Pin, held_nodes, pins_against_moving
from podfit.encoding.offerings import Offerings
from podfit.solver.bounds.pooled import PooledBound
from podfit.solver.budget import Budget
from podfit.solver.goals import Goal
from podfit.solver.incumbent import Incumbent
from podfit.solver.moves.making_room import RoomMade, room_by_moving
from podfit.solver.moves.outages_after import Outcome
from podfit.solver.moves.snapshot_search import SnapshotSearch
from podfit.solver.placement import place_batch
from podfit.solver.prepared import Prepared
from podfit.solver.problem import NOWHERE, MovablePods, Problem
from podfit.solver.sequential.scheduler import sequential_pass
from podfit.solver.stages.moving import PACKING_WASTE, rearrange
from podfit.solver.verify.replay import refused_steps

_PLACING_SHARE = 0.15
_SEARCH_SHARE = 0.9
_MOST_LISTED = 150
"""Up to this many nodes that could be worth buying are all given to the search."""


@dataclass(frozen=True)
class Consolidated:
    """Nodes are indices into `search.prepared`, which has the cluster's own first. Costs are scaled as prices are."""

    cluster: Prepared
    """With no node on offer."""
    search: SnapshotSearch
    pins: list[Pin | None]
    """For each of the cluster's bound pods, why it cannot move."""
    holds: dict[int, tuple[str, Pin]]
    """For each node that must stay, the pod that holds it and why. There is no pod if it stays for its own sake."""
    pending_tried: bool
    """False if the time ran out before each pending pod had been offered the cluster's own nodes."""
    pending_settled: bool
    """It is proved that the cluster's own nodes cannot hold more of the pending pods, even with moves."""
    kube_placed: int | None
    """What the kube policy places if the nodes simply go; None if the time ran out."""
    kube_wanted: int
    """The pods of the removed nodes, and the pending ones."""
    unpinned_cost: int
    """Of the cluster's nodes that no pinned pod or annotation holds."""

    @property
    def removed(self) -> Ints:
        best = self.search.best
        return np.flatnonzero(best.problem.fleet.removable & ~best.problem.used(best.layout))

    @property
    def bought(self) -> Ints:
        best = self.search.best
        return np.flatnonzero(best.problem.optional & best.problem.used(best.layout))

    @property
    def outcome(self) -> Outcome:
        best = self.search.best
        changed = best.problem.displaced(best.layout) | best.problem.admitted(best.layout)
        return Outcome(best.problem.kept_by(best.layout), self.search.pods[changed], best.layout[changed])

    @property
    def left_out(self) -> int:
        """How many pending pods no room is kept for, not counting DaemonSet pods."""
        prepared = self.search.prepared
        left = np.setdiff1d(prepared.queued, self.search.admitted)
        return int(np.count_nonzero(~prepared.encoding.is_queued_daemon[prepared.signature_of[left]]))

    @property
    def saving(self) -> int:
        return self._removable_cost + self.search.best.values[0]

    @property
    def most_saving(self) -> int:
        """No plan saves more."""
        if not self._searched_every_plan:
            return self.unpinned_cost
        return self._removable_cost + self.search.best.bounds[0]

    @property
    def fewest_moves(self) -> int:
        """No plan that saves as much has fewer moves."""
        return -self.search.best.bounds[1] if self._searched_every_plan else 0

    @property
    def optimal(self) -> bool:
        if not (self.pending_tried and self.pending_settled):
            return False
        return self.saving >= self.most_saving and len(self.search.best.solution.steps) <= self.fewest_moves

    @property
    def _searched_every_plan(self) -> bool:
        """False if the search had to keep a node that might go, or could not buy one that might serve.

        Its bounds then say nothing of the plans that it was not shown.
        """
        problem = self.search.best.problem
        prepared = self.search.prepared
        # A DaemonSet pod that had to be placed keeps its node, though it would go with that node.
        keeps_for_daemon = problem.fleet.removable[problem.target[problem.target != NOWHERE]].any()
        withholds_node = problem.optional[prepared.targets(prepared.waiting_daemons)].any()
        return self._removable_cost == self.unpinned_cost and not keeps_for_daemon and not withholds_node

    @property
    def _removable_cost(self) -> int:
        fleet = self.search.best.problem.fleet
        return int(fleet.cost[fleet.removable].sum())


def find_consolidation(
    prepared: Prepared, cost: Ints, offerings: Offerings, budget: Budget, seed: int = 0, assumed: Collection[str] = ()
) -> Consolidated:
    """Room is kept for the pending pods that the cluster's own nodes can hold, and no node is bought for the others.

    Parameters
    ----------
    cost
        (nodes,): what each of the cluster's nodes costs, on the scale of the offerings' prices. One that costs 0 stays.
    assumed
        The ids of the caveats that pin no pod.
    """
    cluster = prepared
    pins = pins_against_moving(prepared.encoding, prepared.bound_pods, assumed)
    holds = held_nodes(prepared.encoding, prepared.bound_pods, pins)
    cost = cost.copy()
    cost[list(holds)] = 0
    plan = Bindings()
    pending_tried = True
    if len(prepared.queued):
        plan, pending_tried = _place_pending(prepared, budget, seed)
    contested = prepared.contested_daemons()
    if len(contested) and (len(plan) < len(prepared.queued) or len(prepared.stuck_daemons)):
        prepared = prepared.with_queued(contested)
        plan, pending_tried = _place_pending(prepared, budget, seed)
        prepared, plan = _with_admitted_daemons_charged(prepared, plan)
    setup = _Setup(prepared, np.array([pin is None for pin in pins], bool), offerings, seed)
    room = None
    if len(plan) < len(prepared.queued):
        room = room_by_moving(prepared, plan, budget.part(0.2), seed, assumed)
    search = setup.first_solution(cost, plan, room, budget)
    rearrange(search.best, budget.part(_SEARCH_SHARE))

    budget.report("the kube policy")
    left_alone = _without_the_removed_nodes(search, contested)
    kube = sequential_pass(left_alone, budget.overtime(), seed)
    kube_placed = len(kube.plan) if kube.finished else None
    settled = room is None or _admits_most(search, room)
    return Consolidated(
        cluster, search, pins, holds, pending_tried, settled, kube_placed, len(left_alone.queue), int(cost.sum())
    )


def _admits_most(search: SnapshotSearch, room: RoomMade) -> bool:
    """Whether the pending pods that the search keeps room for meet the bounds that `room` has proved."""
    prepared = room.search.prepared
    best = room.search.best
    # No room is made for a DaemonSet pod that its node cannot hold, so those count as `room` has them.
    pods = np.union1d(
        np.intersect1d(search.admitted, prepared.queued), np.intersect1d(room.search.admitted, prepared.stuck_daemons)
    )
    counts = np.bincount(prepared.signature_of[pods], minlength=len(best.problem.wanted))
    goals = zip(best.goals, best.bounds, strict=True)
    return all(goal.worth(counts) >= bound for goal, bound in goals if goal.per_pod is not None)


def _place_pending(prepared: Prepared, budget: Budget, seed: int) -> tuple[Bindings, bool]:
    """A plan on the cluster as it is, and whether there was time to offer each pod its nodes."""
    placed = place_batch(prepared.problem, budget.part(_PLACING_SHARE), prefer=None, seed=seed)
    return placed.plan, placed.kube.finished or placed.optimal


def _with_admitted_daemons_charged(prepared: Prepared, plan: Bindings) -> tuple[Prepared, Bindings]:
    """The cluster in which the plan's DaemonSet pods come first, and the rest of the plan, if that is still valid.

    A charged pod goes with its node, whereas one that is in the queue must be placed and so keeps it.
    """
    pods = prepared.pods_of(plan)
    is_daemon = prepared.encoding.is_queued_daemon[plan.signature]
    still_queued = prepared.snapshot.queued_daemons.difference(prepared.names(pods[is_daemon]))
    charged = Prepared(replace(prepared.snapshot, queued_daemons=still_queued))
    rest = Bindings(charged.signature_of[pods], plan.node, plan.devices)[~is_daemon]
    if (
        not np.isin(np.append(prepared.daemon_pods, pods[is_daemon]), charged.daemon_pods).all()
        or charged.problem.violation(rest)
        or refused_steps(charged.problem.start, rest).any()
    ):
        return prepared, plan
    return charged, rest


def _without_the_removed_nodes(search: SnapshotSearch, contested: Ints) -> Problem:
    """The pods that want a node if the plan's nodes are added and removed, and no pod is told where to go.

    The `contested` DaemonSet pods that the plan counts on wait in the queue too, as others may take their room.
    """
    problem = search.best.problem
    kept = problem.kept_by(search.best.layout)
    daemons = np.intersect1d(contested, search.prepared.daemon_pods[kept[search.prepared.daemons.node]])
    prepared = search.prepared.with_queued(daemons)
    state = prepared.problem.start.copy()
    for pods in (prepared.bound, prepared.daemons):
        state.remove(pods[~kept[pods.node]])
    state.set_present(kept)
    homeless = (problem.initial.node == NOWHERE) | ~kept[problem.initial.node]
    queued = prepared.by_priority(np.union1d(search.pods[homeless], daemons))
    return Problem(state, prepared.signature_of[queued], problem.gangs)


@dataclass(frozen=True)
class _Setup:
    """Makes the problem. Its methods take `cost`, by own node, in which a node that must stay costs 0."""

    prepared: Prepared
    unpinned: Bools
    """For each of `prepared.bound_pods`."""
    offerings: Offerings
    seed: int

    def first_solution(self, cost: Ints, plan: Bindings, room: RoomMade | None, budget: Budget) -> SnapshotSearch:
        """A search whose solution places the pending pods of `plan` or, if it does better, those of `room`."""
        prepared = self.prepared
        if room is not None:
            found = room.search
            admitted = found.admitted[np.isin(found.admitted, prepared.queued)]
            if len(found.best.solution.steps) or len(admitted) > len(plan):
                search = self._search(cost, admitted, budget)
                search.offer(found.pods, found.best.layout, budget.overtime(2), thorough=True)
                if search.best.is_feasible:
                    return search
        pending = prepared.pods_of(plan)
        search = self._search(cost, pending, budget)
        search.offer(pending, plan, budget.overtime(2), thorough=True)
        if search.best.is_feasible:
            return search
        # The pending pods pass only while the empty nodes are not cordoned, so those stay.
        used = search.best.problem.used(search.layout_with(pending, plan))[: len(cost)]
        search = self._search(cost * used, pending, budget)
        search.offer(pending, plan, budget.overtime(2), thorough=True)
        return search

    def _search(self, cost: Ints, pending: Ints, budget: Budget) -> SnapshotSearch:
        """One that must place those pending pods of the snapshot."""
        offerings = self.offerings
        # More nodes of an offering than this would cost more than all that can go, or leave one empty.
        most = np.minimum(
            cost.sum() // np.maximum(offerings.price, 1e-9), np.count_nonzero(self.unpinned) + len(pending)
        )
        most = np.minimum(most.astype(np.int64), offerings.most[offerings.type_of])
        counts = most if most.sum() <= _MOST_LISTED else self._likely_nodes(cost, most, pending, budget.part(0.15))
        return self._search_with(cost, counts, most, pending)

    def _likely_nodes(self, cost: Ints, most: Ints, pending: Ints, budget: Budget) -> Ints:
        """(offerings,): somewhat more than a relaxation buys of each type, in every zone, and a few of the others."""
        type_of = self.offerings.type_of
        counts = np.full(len(most), max(_MOST_LISTED // len(most), 1))
        best = self._search_with(cost, np.minimum(most, 1), most, pending).best
        if relaxed := PooledBound(best, budget, PACKING_WASTE).relax(0, budget):
            new = best.problem.optional
            bought = np.bincount(
                type_of[best.problem.fleet.offering_of[new]], relaxed.kept[new], len(self.offerings.most)
            )
            counts += np.ceil(1.3 * bought[type_of] / np.bincount(type_of)[type_of]).astype(np.int64)
        likely: Ints = np.minimum(counts, most)
        return likely

    def _search_with(self, cost: Ints, counts: Ints, most: Ints, pending: Ints) -> SnapshotSearch:
        """With `counts` nodes of each offering in the encoding, of the `most` that could be worth buying."""
        prepared = self.prepared
        offerings = self.offerings
        if counts.any():
            prepared = Prepared(offerings.add_to(prepared.snapshot, offerings.listed(counts)))
        fleet = offerings.fleet(cost, counts, most)
        now = prepared.problem.start.copy()
        # A type that cannot even hold its DaemonSet pods is not bought.
        too_small = np.isin(np.arange(len(fleet.cost)), prepared.targets(prepared.stuck_daemons)) & (
            fleet.offering_of >= 0
        )
        now.set_present(~too_small)
        unpinned = np.isin(prepared.bound_pods, self.prepared.bound_pods[self.unpinned])
        problem = Problem(
            now,
            prepared.signature_of[pending],
            prepared.problem.gangs,
            fleet=fleet,
            movable=MovablePods(prepared.bound[unpinned]),
            targets=prepared.targets_or_nowhere(pending),
            must_place_all=True,
        )
        goals = [
            Goal("cost", per_node=fleet.cost, scale=offerings.scale),
            Goal("moves", per_disruption=np.ones_like(now.bound)),
        ]
        pods = np.concatenate([prepared.bound_pods[unpinned], pending])
        return SnapshotSearch(prepared, Incumbent(problem, goals, seed=self.seed), pods)
