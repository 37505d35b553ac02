"""Linear conditions on the nodes that a consolidation keeps. They are quick to test, and spare most trials."""

from __future__ import annotations

from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from podfit.encoding.arrays import Bools, Floats, Ints
from podfit.encoding.disruption import control_plane_nodes
from podfit.encoding.node_loss import Fate
from podfit.encoding.spec import ZONE
from podfit.solver.bounds.node_sets import node_sets
from podfit.solver.budget import Budget
from podfit.solver.losses.domains import failure_domains
from podfit.solver.moves.consolidating.drain_choices import DrainChoices, SavingTerms, hard_taints
from podfit.solver.moves.consolidating.pending_needs import PendingNeeds
from podfit.solver.problem import NOWHERE

_CAUTIOUS_SHARE_OF_ROOM = 0.9
_CAUTIOUS_SHARE_OF_SLOTS = 0.8
_QUANTILES_OF_LARGE_PODS = (0.8, 0.9, 0.95, 0.98, 1)
_CAUTIOUS_WASTE = 0.5
"""The part of an average pod's room that a cautious plan expects to lose on each node."""
_MOST_SIZES = 40
_ROUNDING = 1e-9


class Limit(StrEnum):
    """What a condition stands for."""

    ZONE = "zone"
    ROOM = "room"
    BOUND = "bound"
    PENDING = "pending"
    MOVES = "moves"
    UTILISATION = "utilisation"
    SURVIVAL = "survival"


class _Condition(NamedTuple):
    """`worth @ kept >= least`."""

    limit: Limit
    worth: Floats
    least: float


def zone_keepers(choices: DrainChoices) -> list[Bools]:
    """For each zone that has schedulable workers, the nodes of which one must stay or be bought.

    Where the zone has workers that any pod may use, a tainted one does not stand in for them.
    """
    snapshot = choices.cluster.snapshot
    control_plane = control_plane_nodes(snapshot)
    is_worker = choices.is_schedulable & np.array([node.name not in control_plane for node in snapshot.nodes], bool)
    is_open = is_worker & np.array([not hard_taints(node) for node in snapshot.nodes], bool)
    keepers = []
    for nodes in failure_domains(choices.cluster.encoding.nodes, ZONE).values():
        in_zone = np.isin(np.arange(len(is_worker)), nodes)
        workers = in_zone & (is_open if (in_zone & is_open & choices.own).any() else is_worker)
        if (workers & choices.own).any():
            keepers.append(workers)
    return keepers


class DrainLimits:
    """`worth @ kept >= least`, row by row. The cluster as it is meets every row, as none asks for more than it has.

    With `cautious`, the rows leave room to spare, so that a choice which meets them seldom fails a trial.
    """

    def __init__(
        self,
        choices: DrainChoices,
        pending: PendingNeeds,
        terms: SavingTerms,
        most_saving: float,
        budget: Budget,
        *,
        cautious: bool = False,
    ) -> None:
        self._choices = choices
        self._pending = pending
        self._is_cautious = cautious
        self._pods = choices.may_move
        self._required = pending.signatures[pending.is_required & ~pending.is_daemon]
        rows = [_Condition(Limit.ZONE, keepers.astype(float), 1) for keepers in zone_keepers(choices)]
        if terms.most_moves is not None:
            rows.append(
                _Condition(Limit.MOVES, choices.evictions.astype(float), choices.evictions.sum() - terms.most_moves)
            )
        if terms.ceiling < 1:
            rows += self._under_ceiling(terms.ceiling)
        if terms.survive == ZONE:
            rows += self._room_without_each_zone()
        rows += self._room_in_node_sets()
        rows += self._slots_for_large_pods()
        if cautious:
            rows += self._slots_left_by_pending_pods()
        rows += self._room_for_waiting_pods()
        rows.append(
            _Condition(Limit.BOUND, choices.cost.astype(float), float(choices.cost @ choices.own) - most_saving)
        )
        worth = np.array([row.worth for row in rows], float).reshape(len(rows), len(choices.own))
        least = np.minimum([row.least for row in rows], worth @ choices.own)
        can_bind = worth @ (choices.own & ~choices.may_go) + np.minimum(worth, 0) @ choices.may_buy < least
        scale = np.abs(worth[can_bind]).max(axis=1, initial=1e-300)
        self.limits = [row.limit for row, binds in zip(rows, can_bind.tolist(), strict=True) if binds]
        self.worth: Floats = worth[can_bind] / scale[:, None]
        """(rows, nodes)."""
        self._least: Floats = least[can_bind] / scale - _ROUNDING
        budget.count(1e-3 + 2e-5 * len(self._pods) + 2e-8 * worth.size)

    def slack(self, kept: Bools) -> Floats:
        """(rows,): negative where a choice breaks the row."""
        slack: Floats = self.worth @ kept - self._least
        return slack

    def broken_by(self, kept: Bools) -> Limit | None:
        """The first limit that a choice breaks."""
        rows = np.flatnonzero(self.slack(kept) < 0)
        return self.limits[rows[0]] if len(rows) else None

    def _allowed(self, signature: int) -> Bools:
        return self._choices.cluster.encoding.rules(signature).allowed

    def _room_in_node_sets(self) -> Iterator[_Condition]:
        """The displaced and pending pods that are held to a set of nodes fit in what is free on those that are kept."""
        choices = self._choices
        cluster = choices.cluster
        demand = cluster.encoding.resources.demand
        signatures = np.append(cluster.replacement[self._pods], self._required)
        for nodes, is_within in node_sets(cluster.encoding, signatures):
            displaced = choices.demand_by_node(self._pods[is_within[cluster.replacement[self._pods]]])
            wanted = displaced.sum(axis=0) + demand[self._required[is_within[self._required]]].sum(axis=0, dtype=float)
            room = choices.free * nodes[:, None]
            if self._is_cautious:
                held = demand[signatures[is_within[signatures]]]
                typical = held.mean(axis=0) * (held > 0).all(axis=0)
                room = np.maximum(_CAUTIOUS_SHARE_OF_ROOM * room - _CAUTIOUS_WASTE * typical, 0)
            for column in cluster.encoding.resources.requested_columns:
                yield _Condition(Limit.ROOM, room[:, column] + displaced[:, column], wanted[column])

    def _slots_for_large_pods(self) -> Iterator[_Condition]:
        """A pod that asks for k times some CPU or memory takes k slots of that size, and a node has whole ones."""
        choices = self._choices
        cluster = choices.cluster
        demand = cluster.encoding.resources.demand
        signatures = np.unique(np.append(cluster.replacement[self._pods], self._required))
        in_reach = cluster.encoding.allowed_to_any(signatures.tolist())
        for column in (0, 1):
            sizes = np.unique(demand[signatures, column])
            for size in sizes[sizes > 0][-_MOST_SIZES:].tolist():
                slots = demand[:, column] // size
                nodes = cluster.bindings.node[self._pods]
                displaced = np.bincount(nodes, slots[cluster.replacement[self._pods]], len(in_reach))
                worth = choices.free[:, column] // size * in_reach + displaced
                yield _Condition(Limit.ROOM, worth, displaced.sum() + slots[self._required].sum())

    def _slots_left_by_pending_pods(self) -> Iterator[_Condition]:
        """The pending pods come first, and take the emptiest nodes. What they leave today must hold the large pods."""
        choices = self._choices
        cluster = choices.cluster
        demand = cluster.encoding.resources.demand
        signatures = cluster.replacement[self._pods]
        used = self._used_by_pending()
        left = np.maximum(choices.free - used, 0)
        for nodes, is_within in node_sets(cluster.encoding, signatures):
            sources = cluster.bindings.node[self._pods[is_within[signatures]]]
            for column in (0, 1):
                requests = demand[signatures[is_within[signatures]], column]
                sizes = np.unique(np.quantile(requests, _QUANTILES_OF_LARGE_PODS, method="lower"))
                for size in sizes[sizes > 0].tolist():
                    # The pending pods of a drained node go elsewhere, and take slots there.
                    displaced = np.bincount(sources, requests // size, len(nodes)) + used[:, column] / size * nodes
                    slots = _CAUTIOUS_SHARE_OF_SLOTS * (left[:, column] // size) * nodes
                    yield _Condition(Limit.ROOM, slots + displaced, displaced.sum())

    def _room_for_waiting_pods(self) -> Iterator[_Condition]:
        """A pending pod that has no node, and that moves could make room for, keeps that prospect.

        Enough nodes that could hold it stay, and so does as much free room on the nodes that it may use.
        """
        choices = self._choices
        pending = self._pending
        cluster = choices.cluster
        demand = cluster.encoding.resources.demand
        room = choices.free + choices.displaced
        signatures, counts = np.unique(pending.signatures[pending.waiting], return_counts=True)
        wanted: dict[bytes, tuple[Bools, Floats]] = {}
        for signature, count in zip(signatures.tolist(), counts.tolist(), strict=True):
            asked = demand[signature] > 0
            allowed = self._allowed(signature)
            copies = (room[:, asked] // demand[signature, asked]).min(axis=1) * allowed
            if signature not in cluster.prepared.problem.blocked and copies[choices.own].any():
                yield _Condition(Limit.PENDING, copies, count)
                _, amounts = wanted.setdefault(allowed.tobytes(), (allowed, np.zeros(demand.shape[1])))
                amounts += count * demand[signature].astype(float)
        used = self._used_by_pending()
        for allowed, amounts in wanted.values():
            for column in np.flatnonzero(amounts).tolist():
                taken = (choices.displaced[:, column] + used[:, column]) @ allowed
                yield _Condition(Limit.PENDING, room[:, column] * allowed, taken + amounts[column])

    def _used_by_pending(self) -> Floats:
        """(nodes, resources): what the pending pods take in the cluster as it is."""
        today = self._pending.today[(self._pending.today.node != NOWHERE) & ~self._pending.is_daemon]
        used = np.zeros(self._choices.free.shape)
        np.add.at(used, today.node, self._choices.cluster.encoding.resources.demand[today.signature])
        return used

    def _under_ceiling(self, ceiling: float) -> Iterator[_Condition]:
        """As if every pod stayed in its taint group. The trials tell whether it does."""
        choices = self._choices
        allocatable = choices.cluster.encoding.resources.allocatable
        moving = choices.displaced + self._used_by_pending()
        staying = allocatable - choices.free - choices.displaced
        worth = np.where(choices.is_schedulable[:, None], ceiling * allocatable - staying, choices.displaced)
        for group in choices.taint_groups:
            for column in (0, 1):
                yield _Condition(Limit.UTILISATION, worth[:, column] * group, moving[:, column] @ group)

    def _room_without_each_zone(self) -> Iterator[_Condition]:
        """The nodes outside a zone hold all the pods that must come back."""
        choices = self._choices
        cluster = choices.cluster
        running = np.flatnonzero(cluster.bindings.node >= 0)
        replaced = cluster.with_fate(running, Fate.REPLACED)
        room = choices.free + choices.demand_by_node(np.union1d(replaced, running[cluster.expendable[running]]))
        pending = self._pending
        required: Ints = np.append(replaced, pending.pods[pending.is_required & ~pending.is_daemon])
        required = required[~cluster.expendable[required]]
        wanted = cluster.encoding.resources.demand[cluster.replacement[required]].sum(axis=0, dtype=float)
        for nodes in failure_domains(cluster.encoding.nodes, ZONE).values():
            outside = ~np.isin(np.arange(len(room)), nodes)
            for column in (0, 1):
                yield _Condition(Limit.SURVIVAL, room[:, column] * outside, wanted[column])
