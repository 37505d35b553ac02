"""The most cost that can go if nodes are only cordoned and their pods evicted, and kube-scheduler does the rest."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np

from podfit.encoding.arrays import NO_INTS, Ints
from podfit.encoding.disruption import Pin
from podfit.encoding.node_loss import NodeLoss
from podfit.solver.budget import Budget
from podfit.solver.losses.displacement import LossTerms, RunningCluster, with_foreseen_pods
from podfit.solver.moves.consolidation import Consolidated
from podfit.solver.moves.drain_choices import DrainChoices, SavingTerms
from podfit.solver.moves.drain_limits import DrainLimits, Limit, zone_keepers
from podfit.solver.moves.drain_orders import PodOrders
from podfit.solver.moves.drain_search import AMPLE_TRIALS, Best, DrainSearch, KubePlan
from podfit.solver.moves.drain_trials import DrainTrials
from podfit.solver.moves.outages_after import Outage, Outages, Outcome
from podfit.solver.moves.pending_needs import PendingNeeds
from podfit.solver.prepared import Prepared

_SHARE_OF_ANY_ORDER = 0.45
_NEARLY_AS_MUCH = 0.95
"""A plan for any order of arrival is preferred if it saves this part of what an order of applying would."""


@dataclass(frozen=True)
class KubeConsolidated:
    choices: DrainChoices
    pending: PendingNeeds
    today: Outcome | None
    """The cluster as it is; None if the time ran out before its pending pods were tried."""
    plan: KubePlan | None = None
    """None if no saving was found."""
    evictions: Ints = field(default_factory=NO_INTS.copy)
    """The pods that the plan moves, in order."""
    disposed_of: Ints = field(default_factory=NO_INTS.copy)
    """The pods that it evicts and that nothing replaces."""
    obstacles: Collection[Limit | None] | None = None
    """If no node can go, what rules out each that is not held: a limit, or None for a failed trial."""
    failing_now: Collection[Outage] = ()
    """The outages that the terms ask the cluster to survive, and that it does not survive as it is."""
    packed_keeps_terms: bool = False
    seconds_lacking: float = 0.0
    """As for `DrainSearch`."""
    in_any_order: KubePlan | None = None
    """If `plan` needs the workloads applied in turn, the best that was found without that."""

    @property
    def saving(self) -> int:
        return self.choices.saving(self.plan.outcome.kept) if self.plan else 0


def kube_consolidation(
    packed: Consolidated,
    own_cost: Ints,
    terms: SavingTerms,
    budget: Budget,
    *,
    seed: int = 0,
    assumed: Collection[str] = (),
    uncreated: Collection[str] = (),
) -> KubeConsolidated:
    """`packed` gives the nodes on offer, a first proposal and a bound. `uncreated` is as for `DrainTrials`.

    If nothing runs yet, the plan says in which order to apply the workloads, unless that gains next to nothing.
    """
    budget.report("the kube policy")
    cluster = RunningCluster(_encoded(packed.search.prepared, budget), LossTerms(NodeLoss.DRAIN, terms.accepted))
    fleet = packed.search.best.problem.fleet
    choices = DrainChoices(cluster, fleet, own_cost, assumed)
    pending = PendingNeeds(cluster, choices.own)
    if not _can_be_applied_in_turn(cluster, pending, uncreated):
        return _search(packed, choices, pending, terms, uncreated, seed, budget)
    in_any_order = _search(packed, choices, pending, terms, uncreated, seed, budget.part(_SHARE_OF_ANY_ORDER))
    if in_any_order.saving >= _NEARLY_AS_MUCH * packed.most_saving:
        return in_any_order
    choices = DrainChoices(cluster, fleet, own_cost, assumed)
    pending = PendingNeeds(cluster, choices.own, PodOrders(choices).workloads(pending.pods[~pending.is_daemon]))
    in_turn = _search(packed, choices, pending, terms, uncreated, seed, budget)
    places_all = not len(pending.waiting) and not pending.contested
    if places_all and _NEARLY_AS_MUCH * in_turn.saving > in_any_order.saving:
        return replace(in_turn, in_any_order=None if in_any_order.pending.contested else in_any_order.plan)
    return in_any_order


def _can_be_applied_in_turn(cluster: RunningCluster, pending: PendingNeeds, uncreated: Collection[str]) -> bool:
    """Whether nothing runs yet, and the user decides when each pod comes. A gang may wait for a later workload."""
    names = cluster.prepared.names(pending.pods[~pending.is_daemon])
    has_gangs = any(quorum.is_gang for quorum in cluster.prepared.problem.quorums)
    return pending.is_first_start and not has_gangs and all(name in uncreated for name in names)


def _search(
    packed: Consolidated,
    choices: DrainChoices,
    pending: PendingNeeds,
    terms: SavingTerms,
    uncreated: Collection[str],
    seed: int,
    budget: Budget,
) -> KubeConsolidated:
    cluster = choices.cluster
    if not pending.measure(np.random.default_rng(seed), budget):
        return KubeConsolidated(choices, pending, None, packed_keeps_terms=not terms.are_set)
    for node, pod in pending.contested.items():
        choices.hold(node, cluster.snapshot.pods[pod].name, Pin.WANTED)
    for keepers in zone_keepers(choices):
        if np.count_nonzero(keepers & (choices.own | choices.may_buy)) == 1:
            choices.hold(int(np.argmax(keepers & choices.own)), "", Pin.LAST_OF_ZONE)
    trials = DrainTrials(choices, pending, terms, uncreated, seed, budget)
    found = KubeConsolidated(choices, pending, trials.today)
    if terms.survive:
        outages = Outages(trials.today.snapshot(cluster.prepared), terms.accepted, budget)
        judged = outages.judge(terms.survive, AMPLE_TRIALS, seed, budget.part(0.2))
        found = replace(found, failing_now=[each for each in judged if each.survives is False])
    found = replace(found, packed_keeps_terms=_keeps_terms(packed, trials, terms, budget.part(0.2)))
    if found.failing_now and not choices.may_buy.any():
        return found
    # That search leaves in place the pods whose replacements differ, so its bounds say nothing of moving them.
    ideal = Best() if Pin.CHANGED in packed.pins else Best(packed.most_saving, packed.fewest_moves)
    search = DrainSearch(choices, DrainLimits(choices, pending, terms, ideal.saving, budget), trials, ideal, seed)
    plan = search.run(packed.outcome.kept, budget)
    if plan is None:
        return replace(found, obstacles=search.obstacles(), seconds_lacking=search.seconds_lacking)
    kept = plan.outcome.kept
    return replace(
        found,
        plan=plan,
        evictions=np.append(trials.played_evictions(kept, plan.order), trials.safe_evictions(kept)),
        disposed_of=choices.on_drained_nodes(choices.disposable, kept),
        seconds_lacking=search.seconds_lacking,
    )


def _encoded(prepared: Prepared, budget: Budget) -> Prepared:
    """With the replacements that differ from their pods, and with the DaemonSet pods queued whose room is contested."""
    snapshot = with_foreseen_pods(prepared.snapshot, NodeLoss.DRAIN)
    if snapshot is not prepared.snapshot:
        budget.count(2e-5 * len(snapshot.pods))
        prepared = Prepared(snapshot)
    return prepared.with_queued(prepared.contested_daemons())


def _keeps_terms(packed: Consolidated, trials: DrainTrials, terms: SavingTerms, budget: Budget) -> bool:
    if terms.most_moves is not None and len(packed.search.best.solution.steps) > terms.most_moves:
        return False
    if terms.ceiling == 1 and terms.survive is None:
        return True
    if not trials.is_under_ceiling(packed.outcome):
        return False
    played = trials.through_outages(packed.outcome, AMPLE_TRIALS, budget)
    return played is not None and not played.failed
