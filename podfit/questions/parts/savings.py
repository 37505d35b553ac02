"""The task behind `consolidate`: which nodes could go, what each costs, and what could be bought in their place."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np

from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.disruption import Pin, mirror_pods_on_every_node, pins_against_moving
from podfit.encoding.errors import InputError
from podfit.encoding.model import Node, NodeType, Snapshot
from podfit.encoding.spec import ZONE
from podfit.output.text import counted
from podfit.questions.parts.fleet import INSTANCE_TYPE, Catalog, Fleet, price_scale
from podfit.questions.parts.rearranged import Rearranged
from podfit.questions.parts.room import room_by_moving
from podfit.solver.budget import Budget
from podfit.solver.moves.progress import Progress
from podfit.solver.moves.task import Aim, NodeChoices, Task
from podfit.solver.moves.totals import Totals
from podfit.solver.placement import place_batch
from podfit.solver.prepared import Prepared
from podfit.solver.problem import Cap

_OLD_INSTANCE_TYPE = "beta.kubernetes.io/instance-type"
_ALL_LISTED = 150
"""Up to this many nodes that could be worth buying are all given to the search."""
_MOST_COST = 10**13


class Savings:
    """Arrays by node are of the cluster's own nodes."""

    def __init__(
        self, snapshot: Snapshot, types: Sequence[NodeType] | None, zones: Sequence[str], assumed: Collection[str] = ()
    ) -> None:
        self.snapshot, self.prepared = snapshot, Prepared(snapshot)
        self.prices = [_price(node, types or ()) for node in snapshot.nodes]
        unknown = [node.name for node, price in zip(snapshot.nodes, self.prices, strict=True) if price is None]
        self.priced = len(unknown) < len(self.prices)
        if types is not None and unknown and not self.priced:
            raise InputError(
                f"catalog: the price of no node is known, so nothing can be compared with it. Node {unknown[0]} needs "
                f"a price of its own, or a {INSTANCE_TYPE} label that names a type of the catalog"
            )
        self.warnings = []
        if self.priced and unknown:
            self.warnings.append(
                f"A node is kept if its price is not known: {counted(len(unknown), 'node')}, such as {unknown[0]}."
            )
        own_zones = sorted({node.labels[ZONE] for node in snapshot.nodes if ZONE in node.labels})
        self.catalog = Catalog(types or (), zones or own_zones)
        prices = [*(price or 0.0 for price in self.prices), *self.catalog.prices]
        self.scale = price_scale(prices) if self.priced else 1
        if sum(prices) > _MOST_COST:
            raise InputError(f"price: the prices of the nodes and the catalog add up to more than {_MOST_COST:.0e}")
        while sum(prices) * self.scale > _MOST_COST:
            self.scale //= 10
        self.cost: Ints = np.array(
            [round((price or 0) * self.scale) if self.priced else 1 for price in self.prices], np.int64
        )
        self.offer_cost: Ints = np.array([round(price * self.scale) for price in self.catalog.prices], np.int64)
        self.pins = pins_against_moving(self.prepared.encoding, self.prepared.bound_pods, assumed)
        self.assumed = assumed
        self.pending_tried = True
        """False if the time ran out before each pending pod had been offered the cluster's own nodes."""

    @cached_property
    def holds(self) -> dict[int, tuple[str, Pin]]:
        """For each node that must stay, the pod that holds it and why. There is no pod if the node is annotated."""
        snapshot, leaving = self.snapshot, mirror_pods_on_every_node(self.snapshot)
        holds = {number: ("", Pin.DO_NOT_DISRUPT) for number, node in enumerate(snapshot.nodes) if node.do_not_disrupt}
        for pod, node, pin in zip(
            self.prepared.bound_pods.tolist(), self.prepared.bound.node.tolist(), self.pins, strict=True
        ):
            if pin and pin not in (Pin.DAEMON, Pin.TERMINATING) and snapshot.pods[pod].name not in leaving:
                holds.setdefault(node, (snapshot.pods[pod].name, pin))
        return holds

    @cached_property
    def closable(self) -> Bools:
        closable: Bools = self.cost > 0
        closable[list(self.holds)] = False
        return closable

    def begin(self, budget: Budget, seed: int) -> tuple[Rearranged, Fleet]:
        """A search that starts with the pending pods placed: all that the cluster's nodes can hold."""
        prepared, plan = self.prepared, Bindings()
        if len(prepared.queued):
            outcome = place_batch(prepared.problem, budget.part(0.15), prefer=None, seed=seed)
            plan = outcome.plan
            self.pending_tried = outcome.kube.finished or outcome.optimal
        if len(plan) < len(prepared.queued):
            room = room_by_moving(prepared, plan, budget.part(0.2), seed, self.assumed).found
            if len(room.progress.best.steps):
                pending = room.admitted[np.isin(room.admitted, prepared.queued)]
                found, fleet = self._start(pending, room.pods, room.progress.layout, budget, seed)
                if found.progress.valid:
                    return found, fleet
        pending = prepared.queued[prepared.problem.positions(plan)]
        found, fleet = self._start(pending, pending, plan, budget, seed)
        if found.progress.valid:
            return found, fleet
        # The pending pods pass only while the empty nodes are not cordoned.
        self.closable &= found.progress.task.used(found.layout_with(pending, plan))[: len(self.closable)]
        return self._start(pending, pending, plan, budget, seed)

    def _start(
        self, pending: Ints, pods: Ints, places: Bindings, budget: Budget, seed: int
    ) -> tuple[Rearranged, Fleet]:
        """A search that must place `pending`, and has been offered those pods in those places."""
        # More nodes of an offer than this would cost more than all that can go, or leave one empty.
        worthwhile = self.cost[self.closable].sum() // np.maximum(self.offer_cost, 1e-9)
        most = np.minimum(worthwhile, self.pins.count(None) + len(pending)).astype(np.int64)
        most = np.minimum(most, self.catalog.most[self.catalog.kind_of])
        counts = most if most.sum() <= _ALL_LISTED else self._likely(most, pending, budget.part(0.15), seed)
        found, fleet = self._search(counts, most, pending, seed)
        found.progress.offer(found.layout_with(pods, places), budget.overtime(2), thorough=True)
        return found, fleet

    def _likely(self, most: Ints, pending: Ints, budget: Budget, seed: int) -> Ints:
        """(offers,): somewhat more than a relaxation buys of each type, in every zone, and a few of all the others."""
        found, fleet = self._search(np.minimum(most, 1), most, pending, seed)
        _, kept = Totals(found.progress.task, budget, wasteful=True).relax(0, (), budget)
        kind_of, counts = self.catalog.kind_of, np.full(len(most), max(_ALL_LISTED // len(most), 1))
        if kept is not None:
            bought = np.bincount(kind_of[fleet.offer_of[fleet.new]], kept[fleet.new], len(self.catalog.types))
            counts += np.ceil(1.3 * bought[kind_of] / np.bincount(kind_of)[kind_of]).astype(np.int64)
        likely: Ints = np.minimum(counts, most)
        return likely

    def _search(self, counts: Ints, most: Ints, pending: Ints, seed: int) -> tuple[Rearranged, Fleet]:
        """With `counts` nodes of each offer in the encoding."""
        fleet = self.catalog.extend(self.snapshot, counts)
        prepared = Prepared(fleet.snapshot) if counts.any() else self.prepared
        offers, padding = fleet.offer_of[fleet.new], (0, int(counts.sum()))
        unlisted = np.zeros(len(fleet.new), np.int64)
        unlisted[len(self.cost) + np.cumsum(counts)[counts > 0] - 1] = (most - counts)[counts > 0]
        kind = np.append(np.full(len(self.cost), -1), self.catalog.kind_of[offers])
        caps = [
            Cap(np.flatnonzero(kind == number), each.max_count)
            for number, each in enumerate(self.catalog.types)
            if each.max_count
        ]
        cost = np.append(self.cost * self.closable, self.offer_cost[offers])
        choices = NodeChoices(np.pad(self.closable, padding), fleet.offer_of, cost, unlisted, caps)
        now = prepared.problem.start
        # A type that cannot even hold its DaemonSet pods is not bought.
        now.set_present(~(fleet.new & np.isin(np.arange(len(cost)), prepared.targets(prepared.stuck_daemons))))
        loose = np.isin(prepared.bound_pods, self.prepared.bound_pods[[pin is None for pin in self.pins]])
        aims = [
            Aim("cost" if self.priced else "nodes", paid=cost, scale=self.scale),
            Aim("moves", disturbed=np.ones_like(now.bound)),
        ]
        daemons = prepared.daemons[fleet.new[prepared.daemons.node]]
        task = Task(
            now,
            prepared.bound[loose],
            prepared.signature_of[pending],
            prepared.problem.gangs,
            aims,
            choices,
            bought_daemons=daemons,
        )
        return Rearranged(prepared, Progress(task, seed), np.concatenate([prepared.bound_pods[loose], pending])), fleet


def _price(node: Node, types: Sequence[NodeType]) -> float | None:
    """Its own, or that of the catalog's type which its label names or, if it has no label, which has the same room."""
    if node.price is not None:
        return node.price
    name = node.labels.get(INSTANCE_TYPE, node.labels.get(_OLD_INSTANCE_TYPE))
    rows = [each.node for each in types]
    if name is None:
        prices = {row.price for row in rows if row.allocatable == node.allocatable}
        return prices.pop() if len(prices) == 1 else None
    named = [row for row in rows if name in (row.name, row.labels.get(INSTANCE_TYPE))]
    return min(named, key=lambda row: len(row.labels.items() - node.labels.items())).price if named else None
