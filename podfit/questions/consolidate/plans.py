"""The plans of `consolidate` under each policy, in the cluster's names and prices."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from podfit.encoding.arrays import Bools
from podfit.encoding.disruption import Pin
from podfit.encoding.model import Node
from podfit.encoding.offerings import Fleet, Offerings
from podfit.encoding.owners import Owner
from podfit.questions.rearrangement import Rearrangement
from podfit.solver.losses.displacement import is_untested
from podfit.solver.moves.consolidating.drain_limits import Limit
from podfit.solver.moves.consolidating.optimal import Consolidated
from podfit.solver.moves.consolidating.outages_after import Outcome
from podfit.solver.moves.consolidating.savings import Savings
from podfit.solver.prepared import Prepared


@dataclass(frozen=True)
class NodeCosts:
    """What the cluster's nodes cost, and what may replace them."""

    prices: list[float | None] | None
    """Of each of the cluster's nodes; None if no node has one, and nodes are counted."""
    offerings: Offerings
    nodes: int

    @property
    def scaled(self) -> list[int]:
        """The cost of each node as the solver has it. A node whose price is not known costs 0, and so stays."""
        if self.prices is None:
            return [1] * self.nodes
        return [round((price or 0) * self.offerings.scale) for price in self.prices]

    def in_units(self, cost: int) -> float:
        return cost if self.prices is None else cost / self.offerings.scale


@dataclass(frozen=True, kw_only=True)
class SavingPlan:
    """Nodes are indices into the cluster's. Savings are prices, or else nodes."""

    by_scheduler: bool
    """kube-scheduler places the pods, and `rearrangement` shows where it does in one trial."""
    rearrangement: Rearrangement
    outcome: Outcome
    removed: list[int]
    added: list[tuple[Node, str]]
    """Each new node, and the name of its type."""
    disposed_of: list[int]
    """The pods, as indices into the snapshot's, that are evicted and that nothing replaces."""
    holds: dict[int, tuple[str, Pin]]
    """For each node that must stay, why, and the pod that holds it if one does."""
    saving: float
    bound: float
    moves_bound: int
    optimal: bool
    pending_placed: int
    """How many pending pods room is kept for."""
    pending_tried: bool
    """False if the search ended before each pending pod had been offered the cluster's own nodes."""
    waiting: int
    """How many pending pods found no node in the cluster as it is, not counting DaemonSet pods."""
    fewest_waiting: int
    """The same in the best trial of kube-scheduler, where `waiting` is of the worst."""
    is_untested: bool
    """Some pods wait and no workload runs yet, so that a node which is left empty is not shown to be spare."""
    kube: dict[str, int | None]
    """How many pods kube-scheduler has `placed`, of those `wanted`, once the nodes take no more."""
    trials: int | None = None
    obstacles: Collection[Limit | None] | None = None
    """As for `KubeConsolidated`."""
    apply_order: Sequence[Owner] = ()
    """Set if the plan holds only when these workloads are created one after another."""
    removed_in_any_order: Sequence[int] = ()
    """With an `apply_order`, the nodes that can go without it, with none added."""


def packed_plan(found: Consolidated, costs: NodeCosts) -> SavingPlan:
    """The plan for a user who binds each pod."""
    prepared = found.search.prepared
    own = found.setup.cluster
    outcome = found.outcome
    waiting = found.left_out + len(prepared.snapshot.refused)
    pins = zip(own.bound_pods.tolist(), own.bound.node.tolist(), found.setup.pins, strict=True)
    return SavingPlan(
        by_scheduler=False,
        rearrangement=Rearrangement.of(found.search, _by_name(own, found.setup.pins)),
        outcome=outcome,
        removed=found.removed.tolist(),
        added=_added(found.offer.prepared, found.offer.fleet, outcome, costs),
        disposed_of=[pod for pod, node, pin in pins if pin is Pin.DISPOSABLE and not outcome.kept[node]],
        holds=found.setup.holds,
        saving=costs.in_units(found.saving),
        bound=costs.in_units(found.most_saving),
        moves_bound=found.fewest_moves,
        optimal=found.optimal,
        pending_placed=len(found.search.best.problem.queue),
        pending_tried=found.pending_tried,
        waiting=waiting,
        fewest_waiting=waiting,
        is_untested=is_untested(own, waiting),
        kube={"placed": found.kube_placed, "wanted": found.kube_wanted},
    )


def kube_plan(savings: Savings, costs: NodeCosts) -> SavingPlan:
    """The plan for a user who only cordons and evicts."""
    choices, found, bounds, _ = savings
    prepared = choices.cluster.prepared
    outcome = found.outcome or found.today or Outcome.unchanged(choices.own)
    saving = choices.saving(outcome.kept)
    # The bounds leave in place the pods whose replacements differ, so they say nothing of moving them.
    is_bounded = Pin.CHANGED not in bounds.pins and saving <= bounds.most_saving
    may_go = choices.may_go.copy()
    may_go[list(found.holds)] = False
    bound = bounds.most_saving if is_bounded else int(choices.cost[may_go].sum())
    moves_bound = bounds.fewest_moves if is_bounded and saving >= bounds.saving else 0
    has_node = np.isin(prepared.queued, outcome.pods)
    is_daemon = prepared.encoding.is_queued_daemon[prepared.problem.queue]
    has_node_today = np.isin(prepared.queued, (found.today or outcome).pods)
    waiting = int(np.count_nonzero(~has_node_today & ~is_daemon)) + len(prepared.snapshot.refused)
    wanted = len(found.evictions) + int(np.count_nonzero(has_node))
    # If no plan saves anything, packing may have proved so with more pods free to move.
    pins = _by_name(prepared, choices.pins) if bound > 0 or not is_bounded else _by_name(bounds.cluster, bounds.pins)
    return SavingPlan(
        by_scheduler=True,
        rearrangement=Rearrangement.by_scheduler(choices.cluster, pins, found.evictions, outcome),
        outcome=outcome,
        removed=np.flatnonzero(choices.own & ~outcome.kept).tolist(),
        added=_added(prepared, choices.fleet, outcome, costs),
        disposed_of=choices.on_drained_nodes(choices.disposable, outcome.kept).tolist(),
        holds=dict(sorted(found.holds.items())),
        saving=costs.in_units(saving),
        bound=costs.in_units(bound),
        moves_bound=min(moves_bound, len(found.evictions)),
        optimal=(
            found.today is not None
            and bounds.pending_settled
            and saving >= bound
            and len(found.evictions) <= moves_bound
        ),
        pending_placed=int(np.count_nonzero(has_node & ~is_daemon)),
        pending_tried=found.today is not None,
        waiting=waiting,
        fewest_waiting=waiting - found.placed_by_luck,
        is_untested=is_untested(prepared, waiting),
        kube={"placed": wanted if found.today else None, "wanted": wanted},
        trials=found.trials,
        obstacles=found.obstacles,
        apply_order=found.apply_order,
        removed_in_any_order=_removed_with_none_added(found.kept_in_any_order, choices.own),
    )


def _removed_with_none_added(kept: Bools | None, own: Bools) -> list[int]:
    if kept is None or (kept & ~own).any():
        return []
    removed: list[int] = np.flatnonzero(own & ~kept).tolist()
    return removed


def _by_name(prepared: Prepared, pins: Sequence[Pin | None]) -> dict[str, Pin | None]:
    return dict(zip(prepared.names(prepared.bound_pods), pins, strict=True))


def _added(prepared: Prepared, fleet: Fleet, outcome: Outcome, costs: NodeCosts) -> list[tuple[Node, str]]:
    nodes = prepared.snapshot.nodes
    offering_of = fleet.offering_of
    bought = np.flatnonzero(outcome.kept & (offering_of >= 0)).tolist()
    return [(nodes[node], costs.offerings[offering_of[node]].node.name) for node in bought]
