"""Which nodes can go, or be replaced, and by which moves?"""

from __future__ import annotations

import math
from collections.abc import Sequence
from datetime import timedelta
from functools import partial
from typing import Literal

import numpy as np

from podfit.arguments import assumed_ids, catalog_options_of, fraction, one_of, search_options, whole_number
from podfit.encoding.caveat_kinds import CAVEAT_KINDS
from podfit.encoding.disruption import Pin
from podfit.encoding.errors import InputError
from podfit.encoding.model import Node
from podfit.encoding.node_labels import INSTANCE_TYPE, SPOT, capacity_type_of
from podfit.encoding.offerings import Offerings, price_scale
from podfit.encoding.spec import HOSTNAME, ZONE
from podfit.output.money import Money
from podfit.output.text import counted
from podfit.questions.accepting import accepted_owners
from podfit.questions.consolidate.answer import Consolidation, FoundSavings
from podfit.questions.consolidate.plans import NodeCosts, SavingPlan, kube_plan, packed_plan
from podfit.questions.node_market import NodeMarket
from podfit.questions.queueing import through_queues
from podfit.questions.rearrangement import moves_pinned_pods
from podfit.questions.shared_parameters import describes_shared_parameters
from podfit.questions.untried import keeps_time_limit
from podfit.scenarios.buying.allowed_kinds import without_burstable
from podfit.scenarios.cluster import Cluster, as_cluster
from podfit.scenarios.formats.prices import common_unit
from podfit.scenarios.formats.sources import Source
from podfit.searching import DEFAULT_TIME_LIMIT, FixedWork, searching, stop_warnings
from podfit.solver.budget import Budget
from podfit.solver.losses.domains import LABEL_OF_LOSS
from podfit.solver.moves.consolidating.drain_choices import SavingTerms
from podfit.solver.moves.consolidating.optimal import Consolidated, find_consolidation
from podfit.solver.moves.consolidating.outages_after import Resilience, compare_outages
from podfit.solver.moves.consolidating.problem import ConsolidationSetup
from podfit.solver.moves.consolidating.savings import SHARE_OF_KUBE, SHARE_OF_PACKING, find_savings
from podfit.solver.prepared import Prepared


@keeps_time_limit
@describes_shared_parameters
def consolidate(
    cluster: Cluster | Source,
    catalog: Source | None = None,
    *,
    policy: Literal["kube", "optimal"] = "kube",
    survive: Literal["zone", "node"] | None = None,
    accept: str | Sequence[str] = (),
    max_utilisation: float = 1.0,
    max_moves: int | None = None,
    region: str | None = None,
    arch: Sequence[str] | str | None = None,
    capacity_type: Sequence[str] | str | None = None,
    cloud: Literal["eks", "gke", "aks", "none"] | None = None,
    max_pods: int | None = None,
    currency: str | None = None,
    price_period: Literal["hour", "day", "week", "month", "year"] | None = None,
    assume: str | Sequence[str] = (),
    time_limit: float | timedelta = DEFAULT_TIME_LIMIT,
    seed: int = 0,
    deterministic: bool = False,
) -> Consolidation:
    """Find the most cost that can go or, where no node has a price, the most nodes; and then the fewest moves.

    Room is kept for the pending pods that the cluster's own nodes can hold, and no node is bought for the others.

    Parameters
    ----------
    catalog
        Priced node types that may replace nodes: a table, a frame or dicts. It also prices the nodes that have no
        price of their own, by their instance type.
    policy
        Whom the plan is for. "kube": you cordon the nodes and evict their pods in order, and kube-scheduler places the
        replacements. "optimal": you bind each pod as planned.
    survive
        "zone" or "node": keep enough that the pods come back after an outage of any one of them.
    accept
        The workloads, or ownerless pods, whose loss in an outage is accepted.
    max_utilisation
        The most of their CPU and memory that may be requested afterwards, of the nodes with the same taints together.
    max_moves
        The most pods to evict.
    """
    one_of("policy", policy, "kube", "optimal")
    one_of("survive", survive, None, "zone", "node")
    max_utilisation = fraction("max_utilisation", max_utilisation)
    max_moves = None if max_moves is None else whole_number("max_moves", max_moves)
    assumed = assumed_ids(assume)
    options = search_options(time_limit, seed, deterministic)
    catalog_options = catalog_options_of(cloud, max_pods, currency, price_period)
    market = NodeMarket(catalog, catalog_options, region, arch, capacity_type)
    cluster, _ = through_queues(as_cluster(cluster))
    notes: list[str] = []
    snapshot = cluster.snapshot
    if survive == "zone" and not any(ZONE in node.labels for node in snapshot.nodes):
        raise InputError(f"survive: no node has the label {ZONE}, so there is no zone to lose")
    accepted = accepted_owners(snapshot, accept)
    terms = SavingTerms(
        ceiling=max_utilisation, most_moves=max_moves, survive=LABEL_OF_LOSS.get(survive), accepted=accepted
    )
    known = [node.price for node in snapshot.nodes]
    offerings = Offerings([], np.zeros(0, np.int64), price_scale(filter(None, known)))
    if catalog is None:
        price_unit = common_unit([catalog_options.price_unit], cluster.inventory.price_unit)
    else:
        offers = market.offers(cluster, moves_pods=True)
        snapshot = offers.snapshot
        known = offers.node_prices
        price_unit = offers.price_unit
        notes += offers.notes
        if not known or any(price is not None for price in known):
            offerings = without_burstable(offers.offerings, snapshot.nodes, notes)
    costs = NodeCosts(_prices(snapshot.nodes, known, catalog is not None, notes), offerings, len(snapshot.nodes))
    uncreated = {pod.name for pod in snapshot.pods if not pod.node} - cluster.inventory.entries.keys()
    # A plan for binding has more moves to check and to name.
    fixed_work = FixedWork(cluster.snapshot, least=5, late=6 if policy == "optimal" else 3)
    with searching(options, fixed_work) as budget:
        prepared = Prepared(snapshot)
        setup = ConsolidationSetup(prepared, np.array(costs.scaled, np.int64), offerings, options.seed, assumed)
        savings = find_savings(setup, partial(_pack, setup), policy, terms, uncreated, budget)
        kube = savings.kube
        for_kube = kube_plan(savings, costs)
        for_binding = _better_for_binding(savings.packed, for_kube, costs)
        plan = for_binding if policy == "optimal" and kube.packed_keeps_terms else for_kube
        resilience = Resilience(unjudged=[ZONE, HOSTNAME])
        if plan.removed and kube.today:
            encoded = savings.choices.cluster.prepared
            resilience = compare_outages(encoded, kube.today, plan.outcome, accepted, options.seed, budget)
    found = FoundSavings(
        policy=policy,
        plan=plan,
        kube=for_kube,
        packed=for_binding,
        was_packed=savings.packed is not None,
        costs=costs,
        money=Money() if costs.prices is None else Money(*price_unit),
        has_terms=terms.are_set,
        survive=survive,
        failing_now=kube.failing_now,
        resilience=resilience,
        time_limit_wanted=_time_limit_for(kube.seconds_lacking, options.time_limit, policy),
    )
    return Consolidation(cluster, found, assumed, budget.used, [*prepared.warnings, *notes, *stop_warnings(budget)])


def _better_for_binding(packed: Consolidated | None, for_kube: SavingPlan, costs: NodeCosts) -> SavingPlan:
    """What kube-scheduler does in a trial is a plan for binding too, and may be better if packing was cut short."""
    if packed is None:
        return for_kube
    plan = packed_plan(packed, costs)
    is_comparable = Pin.CHANGED not in packed.setup.pins and for_kube.pending_placed >= plan.pending_placed
    return for_kube if is_comparable and for_kube.saving > plan.saving else plan


def _time_limit_for(seconds_lacking: float, time_limit: float, policy: str) -> int | None:
    """A limit, in whole tens of seconds, that leaves the kube policy's search that much more time."""
    if not seconds_lacking:
        return None
    share = (1 - SHARE_OF_PACKING[policy]) * SHARE_OF_KUBE
    return 10 * math.ceil((time_limit + seconds_lacking / share) / 10)


def _pack(setup: ConsolidationSetup, budget: Budget) -> Consolidated:
    """The best plan with each pod bound as planned, and the bounds."""
    found = find_consolidation(setup, budget)
    if Pin.CAVEAT in found.setup.pins and found.most_saving <= 0 and not setup.has_many_workloads:
        # If nothing can be saved even by moving the pods whose rules are not known, those rules do not matter.
        assuming_all = ConsolidationSetup(setup.cluster, setup.own_cost, setup.offerings, setup.seed, CAVEAT_KINDS)
        unpinned = find_consolidation(assuming_all, budget)
        if unpinned.most_saving <= 0 and not moves_pinned_pods(unpinned.search, setup.cluster, found.setup.pins):
            return unpinned
    return found


def _prices(
    nodes: Sequence[Node], prices: list[float | None], has_catalog: bool, notes: list[str]
) -> list[float | None] | None:
    """The `prices` of the nodes, or None if none is known."""
    spot = [node.name for node, price in zip(nodes, prices, strict=True) if price is None and _is_spot(node)]
    if has_catalog and spot:
        notes.append(f"The catalog has no spot price for {counted(len(spot), 'spot node')}, such as {spot[0]}.")
    unknown = [node.name for node, price in zip(nodes, prices, strict=True) if price is None]
    if len(unknown) < len(nodes):
        if unknown:
            notes.append(
                f"A node is kept if its price is not known: {counted(len(unknown), 'node')}, such as {unknown[0]}."
            )
        return prices
    if has_catalog and spot:
        notes.append("No node has a price, so nodes are counted, and none is replaced.")
    elif has_catalog and unknown:
        raise InputError(
            f"catalog: the price of no node is known, so nothing can be compared with it. Node {unknown[0]} needs "
            f"a price of its own, or a {INSTANCE_TYPE} label that names a type of the catalog"
        )
    return None


def _is_spot(node: Node) -> bool:
    return capacity_type_of(node.labels) == SPOT
