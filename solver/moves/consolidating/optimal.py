"""The most cost that can go, by moving pods off nodes and by buying cheaper nodes; and then the fewest moves."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from podfit.encoding.arrays import Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.spec import PODS
from podfit.solver.budget import Budget
from podfit.solver.local.packing import Packer
from podfit.solver.moves.consolidating.outages_after import Outcome
from podfit.solver.moves.consolidating.problem import ConsolidationSetup, Offer, SavingBounds
from podfit.solver.moves.room.optimal import RoomMade, room_by_moving
from podfit.solver.moves.snapshot_search import SnapshotSearch
from podfit.solver.objectives import admission_goals
from podfit.solver.placement import place_batch
from podfit.solver.prepared import Prepared
from podfit.solver.problem import NOWHERE, Problem
from podfit.solver.sequential.scheduler import sequential_pass
from podfit.solver.stages.moving import rearrange
from podfit.solver.stages.placing import solve
from podfit.solver.verify.replay import refused_steps

_PLACING_SHARE = 0.15
_SEARCH_SHARE = 0.9


@dataclass(frozen=True, kw_only=True)
class Consolidated:
    """Nodes are indices into `search.prepared`, which has the cluster's own first. Costs are scaled as prices are."""

    setup: ConsolidationSetup
    search: SnapshotSearch
    pending_tried: bool
    """False if the time ran out before each pending pod had been offered the cluster's own nodes."""
    pending_settled: bool
    """It is proved that the cluster's own nodes cannot hold more of the pending pods, even with moves."""
    kube_placed: int | None
    """What the kube policy places if the nodes simply go; None if the time ran out."""
    kube_wanted: int
    """The pods of the removed nodes, and the pending ones."""
    outer_bound: int
    """No plan saves more, whatever the search was shown."""

    @property
    def removed(self) -> Ints:
        return _removed(self.search)

    @property
    def offer(self) -> Offer:
        return Offer(self.search.prepared, self.search.best.problem.fleet, self.outcome.kept)

    @property
    def bounds(self) -> SavingBounds:
        return SavingBounds(
            self.setup.cluster, self.setup.pins, self.most_saving, self.saving, self.fewest_moves, self.pending_settled
        )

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
            return self.outer_bound
        return min(self._removable_cost + self.search.best.bounds[0], self.outer_bound)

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
        return self._removable_cost == self.setup.cost.sum() and not keeps_for_daemon and not withholds_node

    @property
    def _removable_cost(self) -> int:
        fleet = self.search.best.problem.fleet
        return int(fleet.cost[fleet.removable].sum())


def find_consolidation(setup: ConsolidationSetup, budget: Budget) -> Consolidated:
    """Room is kept for the pending pods that the cluster's own nodes can hold, and no node is bought for the others."""
    prepared = setup.cluster
    plan = Bindings()
    pending_tried = True
    if len(prepared.queued):
        plan, pending_tried = _place_pending(setup, prepared, budget)
    contested = prepared.contested_daemons()
    if len(contested) and (len(plan) < len(prepared.queued) or len(prepared.stuck_daemons)):
        prepared = prepared.with_queued(contested)
        plan, pending_tried = _place_pending(setup, prepared, budget)
        prepared, plan = _with_admitted_daemons_charged(prepared, plan)
    if setup.has_many_workloads:
        return _with_many_workloads(setup, prepared, plan, pending_tried, budget)
    room = None
    if len(plan) < len(prepared.queued):
        room = room_by_moving(prepared, plan, budget.part(0.2), setup.seed, setup.assumed)
    search = _first_solution(setup, prepared, setup.cost, plan, room, budget)
    rearrange(search.best, budget.part(_SEARCH_SHARE))

    budget.report("the kube policy")
    left_alone = _without_the_removed_nodes(search, contested)
    kube = sequential_pass(left_alone, budget.overtime(), setup.seed)
    return Consolidated(
        setup=setup,
        search=search,
        pending_tried=pending_tried,
        pending_settled=room is None or _admits_most(search, room),
        kube_placed=len(kube.plan) if kube.finished else None,
        kube_wanted=len(left_alone.queue),
        outer_bound=int(setup.cost.sum()),
    )


def _with_many_workloads(
    setup: ConsolidationSetup, prepared: Prepared, plan: Bindings, pending_tried: bool, budget: Budget
) -> Consolidated:
    """There is no time to make room for pending pods by moves. They keep the prospect of it."""
    admitted = prepared.pods_of(plan)
    budget.report("the bound")
    outer_bound = setup.bounds(admitted, budget).most_saving
    cost = setup.cost_with_room_for(np.setdiff1d(prepared.queued, admitted), budget)
    search = _first_solution(setup, prepared, cost, plan, None, budget)
    best = search.best
    best.tighten(0, outer_bound - int(best.problem.fleet.cost[best.problem.fleet.removable].sum()))
    rearrange(best, budget)
    return Consolidated(
        setup=setup,
        search=search,
        pending_tried=pending_tried,
        pending_settled=len(plan) == len(prepared.queued),
        kube_placed=None,
        kube_wanted=len(plan) + int(np.isin(best.problem.movable.node, _removed(search)).sum()),
        outer_bound=outer_bound,
    )


def _removed(search: SnapshotSearch) -> Ints:
    best = search.best
    return np.flatnonzero(best.problem.fleet.removable & ~best.problem.used(best.layout))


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


def _place_pending(setup: ConsolidationSetup, prepared: Prepared, budget: Budget) -> tuple[Bindings, bool]:
    """A plan on the cluster as it is, and whether there was time to offer each pod its nodes."""
    problem = prepared.problem
    if setup.has_many_workloads:
        budget.report("the pending pods")
        goals = admission_goals(problem, PODS)
        plan = Packer(problem, goals, setup.seed).complete(Bindings(), budget, snug=False)
        if not budget.left:
            return plan, False
        return solve(problem, goals, plan, budget.part(_PLACING_SHARE), setup.seed).plan, True
    placed = place_batch(problem, budget.part(_PLACING_SHARE), prefer=None, seed=setup.seed)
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
    needs_node = (problem.initial.node == NOWHERE) | ~kept[problem.initial.node]
    queued = prepared.by_priority(np.union1d(search.pods[needs_node], daemons))
    return Problem(state, prepared.signature_of[queued], problem.gangs)


def _first_solution(
    setup: ConsolidationSetup, prepared: Prepared, cost: Ints, plan: Bindings, room: RoomMade | None, budget: Budget
) -> SnapshotSearch:
    """A search whose solution places the pending pods of `plan` or, if it does better, those of `room`."""
    if room is not None:
        found = room.search
        admitted = found.admitted[np.isin(found.admitted, prepared.queued)]
        if len(found.best.solution.steps) or len(admitted) > len(plan):
            search = setup.search(prepared, cost, admitted, budget)
            search.offer(found.pods, found.best.layout, budget.overtime(2), thorough=True)
            if search.best.is_feasible:
                return search
    pending = prepared.pods_of(plan)
    search = setup.search(prepared, cost, pending, budget)
    search.offer(pending, plan, budget.overtime(2), thorough=True)
    if search.best.is_feasible:
        return search
    # The pending pods pass only while the empty nodes are not cordoned, so those stay.
    used = search.best.problem.used(search.layout_with(pending, plan))[: len(cost)]
    search = setup.search(prepared, cost * used, pending, budget)
    search.offer(pending, plan, budget.overtime(2), thorough=True)
    return search
