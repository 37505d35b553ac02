"""The problem of a consolidation: the pods that may move, the nodes that may go, and those that are on offer."""

from __future__ import annotations

from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple

import numpy as np

from podfit.encoding.arrays import Bools, Floats, Ints, ranks_within
from podfit.encoding.bindings import Bindings
from podfit.encoding.disruption import Pin, held_nodes, pins_against_moving
from podfit.encoding.offerings import Fleet, Offerings
from podfit.solver.bounds.node_sets import relax_node_sets
from podfit.solver.bounds.pooled import PooledBound
from podfit.solver.budget import Budget
from podfit.solver.goals import Goal
from podfit.solver.incumbent import Incumbent
from podfit.solver.moves.snapshot_search import SnapshotSearch
from podfit.solver.prepared import Prepared
from podfit.solver.problem import MovablePods, Problem
from podfit.solver.stages.moving import PACKING_WASTE

_MOST_LISTED = 150
"""Up to this many nodes that could be worth buying are all given to the search."""


class Offer(NamedTuple):
    """What the search for kube-scheduler starts from."""

    prepared: Prepared
    """With the nodes on offer after the cluster's own."""
    fleet: Fleet
    hint: Bools
    """(nodes,): those to keep and to buy, as a first proposal."""


class SavingBounds(NamedTuple):
    """Bounds on the saving and the moves of plans that move only the pods with no pin among `pins`, and keep room for
    the same pending pods.
    """

    cluster: Prepared
    pins: list[Pin | None]
    """For each of `cluster.bound_pods`."""
    most_saving: int
    saving: int = 0
    fewest_moves: int = 0
    """Of a plan that saves `saving`, or more."""
    pending_settled: bool = False
    """It is proved that the cluster's own nodes cannot hold more of the pending pods, even with moves."""


class ConsolidationSetup:
    """Costs are scaled as the offerings' prices are.

    Parameters
    ----------
    cost
        (nodes,): what each of the cluster's nodes costs. One that costs 0 stays.
    assumed
        The ids of the caveats that pin no pod.
    """

    def __init__(
        self, cluster: Prepared, cost: Ints, offerings: Offerings, seed: int = 0, assumed: Collection[str] = ()
    ) -> None:
        self.cluster = cluster
        self.own_cost = cost
        self.offerings = offerings
        self.seed = seed
        self.assumed = assumed
        self.pins = pins_against_moving(cluster.encoding, cluster.bound_pods, assumed)
        self.holds = held_nodes(cluster.encoding, cluster.bound_pods, self.pins)
        self.cost = cost.copy()
        """With 0 for the nodes that are held."""
        self.cost[list(self.holds)] = 0
        self.movable: Ints = cluster.bound_pods[np.array([pin is None for pin in self.pins], bool)]
        self.has_many_workloads = cluster.problem.has_many_workloads
        self._offered: tuple[Ints, Prepared] | None = None

    def empty_offer(self) -> Offer:
        """No new node, and no proposal. It takes no time."""
        fleet = self.offerings.fleet(self.cost, np.zeros(len(self.offerings), np.int64))
        return Offer(self.cluster, fleet, np.ones(len(self.cost), bool))

    def offer(self, budget: Budget) -> Offer:
        """The nodes that a relaxation would keep and buy, with no search for a plan."""
        counts, prepared = self._offer_of(budget)
        pending = self._pending_with_room
        fleet = self.offerings.fleet(self.cost, counts, self._most_worth_buying(self.cost, pending))
        hint = fleet.offering_of < 0
        if (kept := self._kept_by_sets(prepared, counts, counts, pending, budget)) is not None:
            hint = kept > 0.5
        return Offer(prepared, fleet, hint)

    def _offer_of(self, budget: Budget) -> tuple[Ints, Prepared]:
        """How many nodes of each offering are encoded, and the cluster with those."""
        if self._offered is None:
            pending = self._pending_with_room
            most = self._most_worth_buying(self.cost, pending)
            counts = self._likely_counts(self.cluster, self.cost, most, pending, budget)
            self._offered = counts, self._with_nodes(self.cluster, counts)
        return self._offered

    def cost_with_room_for(self, waiting: Ints, budget: Budget) -> Ints:
        """`cost`, with 0 for as many nodes as leave pending pods the free room that moves might gather for them."""
        counts, prepared = self._offer_of(budget)
        waiting = np.intersect1d(waiting, self._pending_with_room)
        kept = self._kept_by_sets(prepared, counts, counts, self._pending_with_room, budget) if len(waiting) else None
        wanted = self.cluster.encoding.allowed_to_any(self.cluster.signature_of[waiting].tolist())
        cost: Ints = self.cost * ~(wanted if kept is None else wanted & (kept[: len(wanted)] > 0))
        return cost

    def bounds(self, pending: Ints, budget: Budget) -> SavingBounds:
        """By the sets of nodes alone, for plans that place those pending pods."""
        most_saving = int(self.cost.sum())
        counts, prepared = self._offer_of(budget)
        pending = np.intersect1d(pending, prepared.queued)
        fleet = self.offerings.fleet(self.cost, counts, self._most_worth_buying(self.cost, pending))
        # A plan may give the room of a pending DaemonSet pod to a pod that outranks it.
        now = prepared.problem.start.copy()
        now.remove(prepared.daemons[np.isin(prepared.daemon_pods, self.cluster.contested_daemons())])
        movable = self._movable_in(prepared)
        if relaxed := relax_node_sets(now, movable, prepared.signature_of[pending], fleet, budget.overtime()):
            most_saving -= min(relaxed.least_cost, most_saving)
        return SavingBounds(self.cluster, self.pins, most_saving)

    def search(self, cluster: Prepared, cost: Ints, pending: Ints, budget: Budget) -> SnapshotSearch:
        """A search that must place those pending pods.

        `cluster` may queue other DaemonSet pods than the setup's does.
        """
        most = self._most_worth_buying(cost, pending)
        if self.has_many_workloads:
            counts, _ = self._offer_of(budget)
        else:
            counts = self._likely_counts(cluster, cost, most, pending, budget)
        return self._search_with(cluster, cost, counts, most, pending)

    @cached_property
    def _pending_with_room(self) -> Ints:
        """The pending pods of each signature, as many as the cluster's nodes could take with the movable pods gone."""
        cluster = self.cluster
        problem = cluster.problem
        emptied = problem.start.copy()
        emptied.remove(self._movable_in(cluster))
        room = np.zeros_like(problem.waiting)
        for signature in np.flatnonzero(problem.waiting).tolist():
            room[signature] = np.minimum(emptied.copies(signature), len(problem.queue)).sum()
        with_room: Ints = cluster.queued[ranks_within(problem.queue) < room[problem.queue]]
        return with_room

    def _most_worth_buying(self, cost: Ints, pending: Ints) -> Ints:
        """(offerings,): more nodes than this would cost more than all that can go, or leave one empty."""
        offerings = self.offerings
        most = np.minimum(cost.sum() // np.maximum(offerings.price, 1e-9), len(self.movable) + len(pending))
        worth_buying: Ints = np.minimum(most.astype(np.int64), offerings.most[offerings.type_of])
        return worth_buying

    def _likely_counts(self, cluster: Prepared, cost: Ints, most: Ints, pending: Ints, budget: Budget) -> Ints:
        """(offerings,): somewhat more than a relaxation buys of each type, in every zone, and a few of the others."""
        if most.sum() <= _MOST_LISTED:
            return most
        budget = budget.part(0.15)
        type_of = self.offerings.type_of
        counts = np.full(len(most), max(_MOST_LISTED // len(most), 1))
        samples = np.minimum(most, 1)
        if self.has_many_workloads:
            kept = self._kept_by_sets(self._with_nodes(cluster, samples), samples, most, pending, budget)
        else:
            best = self._search_with(cluster, cost, samples, most, pending).best
            relaxed = PooledBound(best, budget, PACKING_WASTE).relax(0, budget)
            kept = relaxed.kept if relaxed else None
        if kept is not None:
            bought = np.bincount(type_of[self.offerings.listed(samples)], kept[len(cost) :], len(self.offerings.most))
            counts += np.ceil(1.3 * bought[type_of] / np.bincount(type_of)[type_of]).astype(np.int64)
        likely: Ints = np.minimum(counts, most)
        return likely

    def _kept_by_sets(
        self, prepared: Prepared, counts: Ints, most: Ints, pending: Ints, budget: Budget
    ) -> Floats | None:
        """(nodes,): how much of each a relaxation keeps or buys, in which nodes lose room as in a real packing."""
        fleet = self.offerings.fleet(self.cost, counts, most)
        now = prepared.problem.start
        signatures = prepared.signature_of[pending]
        relaxed = relax_node_sets(now, self._movable_in(prepared), signatures, fleet, budget.overtime(), PACKING_WASTE)
        return relaxed.kept if relaxed else None

    def _movable_in(self, prepared: Prepared) -> Bindings:
        return prepared.bound[np.isin(prepared.bound_pods, self.movable)]

    def _with_nodes(self, cluster: Prepared, counts: Ints) -> Prepared:
        if self._offered and cluster is self.cluster and counts is self._offered[0]:
            return self._offered[1]
        if not counts.any():
            return cluster
        return Prepared(self.offerings.add_to(cluster.snapshot, self.offerings.listed(counts)))

    def _search_with(self, cluster: Prepared, cost: Ints, counts: Ints, most: Ints, pending: Ints) -> SnapshotSearch:
        """With `counts` nodes of each offering in the encoding, of the `most` that could be worth buying."""
        prepared = self._with_nodes(cluster, counts)
        fleet = self.offerings.fleet(cost, counts, most)
        now = prepared.problem.start.copy()
        # A type that cannot even hold its DaemonSet pods is not bought.
        has_stuck_daemon = np.isin(np.arange(len(fleet.cost)), prepared.targets(prepared.stuck_daemons))
        now.set_present(~(has_stuck_daemon & (fleet.offering_of >= 0)))
        unpinned = np.isin(prepared.bound_pods, self.movable)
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
            Goal("cost", per_node=fleet.cost, scale=self.offerings.scale),
            Goal("moves", per_disruption=np.ones_like(now.bound)),
        ]
        pods = np.concatenate([prepared.bound_pods[unpinned], pending])
        return SnapshotSearch(prepared, Incumbent(problem, goals, seed=self.seed), pods)
