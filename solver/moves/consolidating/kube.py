"""The most cost that can go if nodes are only cordoned and their pods evicted, and kube-scheduler does the rest."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from podfit.encoding.arrays import NO_INTS, Bools, Ints
from podfit.encoding.disruption import Pin
from podfit.encoding.node_loss import NodeLoss
from podfit.encoding.owners import Owner
from podfit.solver.budget import Budget
from podfit.solver.evidence import AMPLE_TRIALS
from podfit.solver.losses.displacement import LossTerms, RunningCluster, is_untested, with_foreseen_pods
from podfit.solver.moves.consolidating.drain_choices import DrainChoices, SavingTerms
from podfit.solver.moves.consolidating.drain_limits import DrainLimits, Limit, zone_keepers
from podfit.solver.moves.consolidating.drain_orders import PodOrders
from podfit.solver.moves.consolidating.drain_search import Best, DrainSearch
from podfit.solver.moves.consolidating.drain_trials import DrainTrials
from podfit.solver.moves.consolidating.optimal import Consolidated
from podfit.solver.moves.consolidating.outages_after import Outage, Outages, Outcome
from podfit.solver.moves.consolidating.pending_needs import PendingNeeds
from podfit.solver.moves.consolidating.problem import ConsolidationSetup, Offer
from podfit.solver.moves.consolidating.separate_pools import SeparatePool, separate_pools
from podfit.solver.parallel import side_by_side
from podfit.solver.prepared import Prepared

_SHARE_OF_ANY_ORDER = 0.45
_NEARLY_AS_MUCH = 0.95
"""A plan for any order of arrival is preferred if it saves this part of what an order of applying would."""
_MOST_PODS_OF_ONE_SEARCH = 500
"""With more to evict or to place, pools whose pods never meet are planned one by one."""
_SHARE_OF_SMALLER_POOLS = 0.25


@dataclass(frozen=True)
class KubeConsolidated:
    """What the search found for some pools, or for all. Nodes and pods are indices into the offer's snapshot."""

    kept: Bools
    holds: dict[int, tuple[str, Pin]]
    """For each node that must stay, the pod that holds it, if one does, and why."""
    today: Outcome | None
    """The cluster as it is; None if the time ran out before its pending pods were tried."""
    placed_by_luck: int = 0
    """As for `PendingNeeds`."""
    outcome: Outcome | None = None
    """That of one trial of the plan; None if no saving was found."""
    trials: int = 0
    """How many the plan has passed; 0 if it is proved."""
    evictions: Ints = field(default_factory=NO_INTS.copy)
    """The pods that the plan moves, in order."""
    obstacles: Collection[Limit | None] | None = None
    """If no node can go, what rules out each that is not held: a limit, or None for a failed trial."""
    failing_now: Collection[Outage] = ()
    """The outages that the terms ask the cluster to survive, and that it does not survive as it is."""
    packed_keeps_terms: bool = False
    seconds_lacking: float = 0.0
    """As for `DrainSearch`."""
    apply_order: Sequence[Owner] = ()
    """Set if the plan needs these workloads applied in turn."""
    kept_in_any_order: Bools | None = None
    """With an `apply_order`, the best choice that was found without it."""


class KubeConsolidation:
    """`uncreated` is as for `DrainTrials`. With `packed`, the search stops at its bounds."""

    def __init__(
        self,
        setup: ConsolidationSetup,
        offer: Offer,
        terms: SavingTerms,
        uncreated: Collection[str],
        budget: Budget,
        packed: Consolidated | None = None,
    ) -> None:
        self._hint = offer.hint
        self._terms = terms
        self._uncreated = uncreated
        self._packed = packed
        self._seed = setup.seed
        self._cluster = RunningCluster(_encoded(offer.prepared, budget), LossTerms(NodeLoss.DRAIN, terms.accepted))
        self.choices = DrainChoices(self._cluster, offer.fleet, setup.own_cost, setup.assumed)
        self._whole = SeparatePool(np.ones_like(offer.hint), self._cluster.prepared.queued)

    def untried(self) -> KubeConsolidated:
        """What is known before any trial."""
        return KubeConsolidated(self.choices.own, self.choices.holds, None, packed_keeps_terms=not self._terms.are_set)

    def run(self, budget: Budget) -> KubeConsolidated:
        """If nothing runs yet, the plan says in which order to apply the workloads, unless that gains little."""
        budget.report("the kube policy")
        if not budget.left and len(self._whole.pending) > _MOST_PODS_OF_ONE_SEARCH:
            return self.untried()
        if self._can_be_applied_in_turn():
            return self._in_turn_or_any_order(budget)
        largest, *others = self._pools()
        pending = self._needs(largest)
        if not others:
            return self._search(largest, pending, budget)

        def measure(_: Budget) -> list[KubeConsolidated]:
            pending.measure(self._seed, budget)
            return []

        # The trials of the largest pool then have every core.
        tasks: list[Callable[[Budget], list[KubeConsolidated]]] = [measure, lambda share: self._each(others, share)]
        _, smaller = side_by_side(budget.part(_SHARE_OF_SMALLER_POOLS), tasks)
        found = self._search(largest, pending, budget.part(0.8 if smaller is None else 1))
        return self._joined([found, *self._with_no_pool_untried(others, smaller, budget)])

    def _each(self, pools: list[SeparatePool], budget: Budget) -> list[KubeConsolidated]:
        """The pending pods are tried first. The time that is left is shared by the pools that can save anything."""
        needs = [self._needs(pool) for pool in pools]
        for pending in needs:
            pending.measure(self._seed, budget)
        is_open = [
            bool((pool.nodes & self.choices.may_go).sum() > len(each.contested))
            for pool, each in zip(pools, needs, strict=True)
        ]
        return [
            self._search(pool, pending, budget.part(1 / max(sum(is_open[number:]), 1)))
            for number, (pool, pending) in enumerate(zip(pools, needs, strict=True))
        ]

    def _with_no_pool_untried(
        self, pools: list[SeparatePool], found: list[KubeConsolidated] | None, budget: Budget
    ) -> list[KubeConsolidated]:
        if found is None or not all(each.today for each in found):
            return self._each(pools, budget.overtime())
        return found

    def _pools(self) -> list[SeparatePool]:
        """The terms are about the whole cluster, so with any of them it is one pool."""
        choices = self.choices
        leaving = choices.on_drained_nodes(np.append(choices.movable, choices.disposable), ~choices.may_go)
        if self._terms.are_set or len(leaving) + len(self._whole.pending) <= _MOST_PODS_OF_ONE_SEARCH:
            return [self._whole]
        tied = [
            np.flatnonzero(each) for each in zone_keepers(choices) if not (each & choices.own & ~choices.may_go).any()
        ]
        tied += [limit.nodes for limit in choices.fleet.limits]
        return separate_pools(self._cluster, leaving, choices.may_buy, tied)

    def _needs(self, pool: SeparatePool, apply_order: Sequence[Owner] = ()) -> PendingNeeds:
        return PendingNeeds(self._cluster, self.choices.own, pool.pending, apply_order)

    def _joined(self, found: list[KubeConsolidated]) -> KubeConsolidated:
        """No pool's pods can tell whether those of another have moved, so their trials make trials of the whole."""
        todays = [each.today for each in found if each.today]
        if len(todays) < len(found):
            return self.untried()
        own = self.choices.own
        kept = own ^ np.any([each.kept != own for each in found], axis=0)
        outcomes = [each.outcome or today for each, today in zip(found, todays, strict=True)]
        obstacles = [each.obstacles for each in found if each.obstacles is not None]
        return KubeConsolidated(
            kept,
            {node: hold for each in found for node, hold in each.holds.items()},
            Outcome.join(own, todays),
            sum(each.placed_by_luck for each in found),
            Outcome.join(kept, outcomes) if any(each.outcome for each in found) else None,
            trials=min((each.trials for each in found if each.trials), default=0),
            evictions=np.concatenate([each.evictions for each in found]),
            obstacles=[one for each in obstacles for one in each] if len(obstacles) == len(found) else None,
            packed_keeps_terms=True,
            seconds_lacking=sum(each.seconds_lacking for each in found),
        )

    def _can_be_applied_in_turn(self) -> bool:
        """Whether nothing runs yet, and the user decides when each pod comes. A gang may wait for a later workload."""
        prepared = self._cluster.prepared
        if not is_untested(prepared, len(prepared.queued)) or prepared.problem.gang_of:
            return False
        is_daemon = prepared.encoding.is_queued_daemon[prepared.problem.queue]
        return all(name in self._uncreated for name in prepared.names(prepared.queued[~is_daemon]))

    def _in_turn_or_any_order(self, budget: Budget) -> KubeConsolidated:
        choices = self.choices
        unordered = self._needs(self._whole)
        in_any_order = self._search(self._whole, unordered, budget.part(_SHARE_OF_ANY_ORDER))
        saving = choices.saving(in_any_order.kept)
        if self._packed and saving >= _NEARLY_AS_MUCH * self._packed.most_saving:
            return in_any_order
        pending = self._needs(self._whole, PodOrders(choices).workloads(unordered.pods[~unordered.is_daemon]))
        in_turn = self._search(self._whole, pending, budget)
        places_all = not len(pending.waiting) and not pending.contested
        if places_all and _NEARLY_AS_MUCH * choices.saving(in_turn.kept) > saving:
            kept = None if unordered.contested else in_any_order.kept
            return replace(in_turn, apply_order=pending.apply_order, kept_in_any_order=kept)
        return in_any_order

    def _search(self, pool: SeparatePool, pending: PendingNeeds, budget: Budget) -> KubeConsolidated:
        cluster = self._cluster
        terms = self._terms
        if not pending.measure(self._seed, budget):
            return self.untried()
        choices = self.choices.within(pool.nodes)
        for node, pod in pending.contested.items():
            choices.hold(node, cluster.snapshot.pods[pod].name, Pin.WANTED)
        for keepers in zone_keepers(choices):
            if np.count_nonzero(keepers & (choices.own | self.choices.may_buy)) == 1:
                choices.hold(int(np.argmax(keepers & choices.own)), "", Pin.LAST_OF_ZONE)
        trials = DrainTrials(choices, pending, terms, self._uncreated, self._seed, budget)
        found = KubeConsolidated(choices.own, choices.holds, trials.today, pending.placed_by_luck)
        if terms.survive:
            outages = Outages(trials.today.snapshot(cluster.prepared), terms.accepted, budget)
            judged = outages.judge(terms.survive, AMPLE_TRIALS, self._seed, budget.part(0.2))
            found = replace(found, failing_now=[each for each in judged if each.survives is False])
        found = replace(found, packed_keeps_terms=self._packed_keeps_terms(trials, budget.part(0.2)))
        if found.failing_now and not choices.may_buy.any():
            return found
        ideal = self._ideal(is_whole=bool(pool.nodes.all()))
        limits = DrainLimits(choices, pending, terms, ideal.saving, budget)
        cautious = (
            DrainLimits(choices, pending, terms, ideal.saving, budget, cautious=True) if trials.are_long else None
        )
        search = DrainSearch(choices, limits, trials, ideal, self._seed, cautious)
        plan = search.run(np.where(pool.nodes, self._hint, choices.own), budget)
        if plan is None:
            return replace(found, obstacles=search.obstacles(), seconds_lacking=search.seconds_lacking)
        kept = plan.outcome.kept
        return replace(
            found,
            kept=kept,
            outcome=plan.outcome,
            trials=plan.trials,
            evictions=trials.evictions(kept, plan.order),
            seconds_lacking=search.seconds_lacking,
        )

    def _ideal(self, *, is_whole: bool) -> Best:
        """Packing leaves in place the pods whose replacements differ, so its bounds say nothing of moving them."""
        packed = self._packed
        if packed is None or Pin.CHANGED in packed.setup.pins:
            return Best()
        return Best(packed.most_saving, packed.fewest_moves if is_whole else 0)

    def _packed_keeps_terms(self, trials: DrainTrials, budget: Budget) -> bool:
        packed = self._packed
        terms = self._terms
        if packed is None or not terms.are_set:
            return not terms.are_set
        if terms.most_moves is not None and len(packed.search.best.solution.steps) > terms.most_moves:
            return False
        if not trials.is_under_ceiling(packed.outcome):
            return False
        played = trials.through_outages(packed.outcome, AMPLE_TRIALS, budget)
        return played is not None and not played.failed


def _encoded(prepared: Prepared, budget: Budget) -> Prepared:
    """With the replacements that differ from their pods, and with the DaemonSet pods queued whose room is contested."""
    snapshot = with_foreseen_pods(prepared.snapshot, NodeLoss.DRAIN)
    if snapshot is not prepared.snapshot:
        budget.count(2e-5 * len(snapshot.pods))
        prepared = Prepared(snapshot)
    return prepared.with_queued(prepared.contested_daemons())
