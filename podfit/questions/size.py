"""What is cheapest to add?"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

import numpy as np

from podfit.arguments import assumed_ids, fraction, one_of, search_options
from podfit.diagnosis.reasons import Reason
from podfit.diagnosis.unplaced import unplaced_table
from podfit.encoding.arrays import NO_INTS, Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.errors import InputError
from podfit.encoding.model import Snapshot
from podfit.encoding.spec import HOSTNAME, ZONE
from podfit.encoding.verdicts import unavailable_message
from podfit.output.tables import Table
from podfit.questions.parts.buying import Bought, Shop, planning_view, shops
from podfit.questions.parts.fleet import Catalog, price_scale
from podfit.questions.parts.survival import Survival, Survivor
from podfit.questions.size_answer import FoundFleet, NewNode, Sized
from podfit.scenarios.catalog import load_catalog
from podfit.scenarios.cluster import Cluster, as_cluster
from podfit.scenarios.formats.sources import Source
from podfit.searching import DEFAULT_TIME_LIMIT, searching, stop_warnings
from podfit.solver.budget import Budget
from podfit.solver.couplings import Couplings
from podfit.solver.prepared import Prepared
from podfit.solver.sequential.scheduler import sequential_pass
from podfit.solver.sizing.fixed_fleet import enough_for, single_type_fleet
from podfit.solver.sizing.market import Market, Purchase
from podfit.solver.sizing.search import Sizing
from podfit.solver.verify.ordering import valid_part
from podfit.solver.verify.replay import check_plan, refused_steps

_KUBE_SHARE = 0.25
_MOST_DOUBLINGS = 8


@dataclass(frozen=True)
class KubeFleet:
    placed: int | None
    """On the cheapest fleet; None if the time ran out."""
    offers: Ints | None
    """Of each node of a fleet on which it places as many pods as the plan; None if none was found."""


def size(
    cluster: Cluster | Source,
    catalog: Source,
    *,
    policy: Literal["optimal"] | None = None,
    zones: Sequence[str] | str | None = None,
    max_utilisation: float = 1.0,
    survive: Literal["zone", "node"] | None = None,
    kube: bool = True,
    assume: str | Sequence[str] = (),
    time_limit: float | timedelta = DEFAULT_TIME_LIMIT,
    seed: int = 0,
    deterministic: bool = False,
) -> Sized:
    """Find the cheapest nodes to add so that the cluster's pending pods fit.

    Parameters
    ----------
    cluster
        A Cluster, or anything that `load` reads.
    catalog
        A table of node types with prices: a file, a frame or dicts.
    policy
        By default a yes also needs kube-scheduler to place every pod on the fleet. "optimal" is for those who bind
        each pod as planned.
    zones
        Where nodes can be bought. By default, those that the cluster was loaded with, or else those of its nodes.
    max_utilisation
        New pods fill no node beyond this part of its CPU and memory.
    survive
        "zone" or "node": add spares, so that the pods of any one of them fit on the rest.
    kube
        Also find a fleet on which kube-scheduler places as many pods as the plan does.
    assume
        The ids of caveats to accept, so that they no longer stand against the answer.
    time_limit
        Seconds for the whole search.
    seed
        Decides ties.
    deterministic
        Count work in place of time, so that the same input and `seed` always give the same answer.
    """
    one_of("policy", policy, None, "optimal")
    one_of("survive", survive, None, "zone", "node")
    max_utilisation = fraction("max_utilisation", max_utilisation)
    assumed = assumed_ids(assume)
    options = search_options(time_limit, seed, deterministic)
    seed = options.seed
    cluster = as_cluster(cluster)
    notes: list[str] = []
    loaded = load_catalog(catalog, cluster.snapshot)
    snapshot = loaded.noted_in(cluster.snapshot)
    offered = Catalog(loaded.types, _zones(cluster, zones))
    if survive == "zone" and not all(offer.zone for offer in offered.offers):
        raise InputError("survive: to survive the loss of a zone, new nodes need zones; name two or more in `zones`")
    with searching(options) as budget:
        planning, real, crowded = shops(snapshot, offered, max_utilisation, price_scale(offered.prices))
        notes += [f"Left out, since their DaemonSet pods do not fit on them: {', '.join(crowded)}."] * bool(crowded)
        nothing = Bought(planning_view(snapshot, max_utilisation), NO_INTS, Bindings())
        search, market = budget.part(1 - _KUBE_SHARE * kube), planning.market(nothing)
        purchase, sizing = planning.cheapest(market, nothing, search.part(0.3 if survive else 1), seed)
        bought, bound, survival = (
            planning.add(nothing, purchase.counts, purchase.plan),
            -int(sizing.best.bounds[-1]),
            None,
        )
        if survive:
            survivor = Survivor(planning, ZONE if survive == "zone" else HOSTNAME, seed)
            survival = survivor.cheapest(nothing, bought, sizing, search.part(0.8))
            bought = survival.bought
            if not survival.exposed and len(bought.plan) == len(market.sample.queue) and planning.cost(bought) > bound:
                bound = max(bound, survivor.bound(nothing, search))
        final, prepared = _realised(real, snapshot, bought, budget)
        under_kube, keep_all = None, bool(survive) or max_utilisation < 1
        if kube:
            under_kube, its_own = _kube_fleet(real, snapshot, final, prepared, keep_all, budget, seed)
            if its_own and real.cost(its_own) < real.cost(final):
                final, prepared = _realised(real, snapshot, its_own, budget)
                under_kube = KubeFleet(len(prepared.daemons) + len(final.plan), final.offers)
        elif policy is None:
            kube_pass = sequential_pass(prepared.problem, budget.overtime(), seed)
            placed = len(prepared.daemons) + len(kube_pass.plan) if kube_pass.finished else None
            under_kube = KubeFleet(placed, None)
    found = _found_fleet(real, final, prepared, sizing, bound, survival, under_kube)
    return Sized(cluster, found, policy, survive, assumed, budget.used, notes + stop_warnings(budget))


def _found_fleet(
    shop: Shop,
    bought: Bought,
    prepared: Prepared,
    sizing: Sizing,
    bound: int,
    survival: Survival | None,
    kube: KubeFleet | None,
) -> FoundFleet:
    """All that the answer reads of the search."""
    catalog = shop.catalog
    admission = list(zip(sizing.best.goals[:-1], sizing.best.bounds, strict=False))

    def new_nodes(offers: Ints) -> list[NewNode]:
        return [
            NewNode(
                catalog.types[catalog.offers[each].kind].node.name, catalog.offers[each].zone, int(shop.price[each])
            )
            for each in offers.tolist()
        ]

    survives = None
    if survival and survival.checked:
        survives = not survival.exposed
    return FoundFleet(
        prepared=prepared,
        plan=bought.plan,
        unplaced=_unplaced(prepared, bought.plan, sizing.market),
        nodes=new_nodes(bought.offers),
        bound=bound,
        price_scale=shop.scale,
        prices={each.node.name: each.node.price or 0.0 for each in catalog.types},
        zones={offer.zone for offer in catalog.offers},
        admits_most=all(goal.value(bought.plan) >= most for goal, most in admission),
        impossible=any(most < goal.worth(prepared.problem.asked) for goal, most in admission),
        survives=survives,
        exposed=survival.exposed if survival and survival.checked else [],
        kube_placed=kube.placed if kube else None,
        kube_nodes=None if kube is None or kube.offers is None else new_nodes(kube.offers),
    )


def _unplaced(prepared: Prepared, plan: Bindings, market: Market) -> Table:
    """Whether a pod could ever fit is a question about the catalog, not about the nodes that were bought."""
    table = unplaced_table(prepared, plan)
    if not len(table):
        return table
    kinds = np.zeros(len(market.sample.start.free), bool)
    kinds[market.sample_node] = True
    signature_of = dict(zip(prepared.names(prepared.queued), prepared.problem.queue.tolist(), strict=True))
    rows = []
    words = {}
    for pod, reason, message in zip(*table.columns.values(), strict=True):
        signature = signature_of.get(pod)
        if signature is not None and reason != Reason.GATED and market.sample.wanted[signature] and kinds.any():
            if not market.holds[signature].any() and signature not in words:
                words[signature] = unavailable_message(market.sample.start, signature, kinds).replace(
                    "nodes are available", "offers of the catalog can hold it"
                )
            if signature in words and reason in (Reason.NEVER_FITS, Reason.NO_ROOM):
                message = words[signature]
            elif reason == Reason.NEVER_FITS:
                reason = Reason.NO_ROOM.value
                message = f"A type in the catalog could hold it, but none was added for it. {message}"
        rows.append((pod, reason, message))
    return Table.of_rows(table.schema, rows)


def _zones(cluster: Cluster, zones: Sequence[str] | str | None) -> list[str]:
    given = [zone.strip() for zone in (zones.split(",") if isinstance(zones, str) else zones or ()) if zone.strip()]
    own = sorted({node.labels[ZONE] for node in cluster.snapshot.nodes if ZONE in node.labels})
    return given or list(cluster.options.zones) or own


def _realised(shop: Shop, snapshot: Snapshot, bought: Bought, budget: Budget) -> tuple[Bought, Prepared]:
    """The fleet with its true sizes, and the plan checked on it. Nodes are added for a gang's `minResources`."""
    offers, plan = bought.offers, bought.plan
    for doubling in range(_MOST_DOUBLINGS + 1):
        prepared = Prepared(shop.catalog.add(snapshot, offers).snapshot)
        held = plan.node[np.isin(plan.signature, list(prepared.problem.blocked))] - len(snapshot.nodes)
        more = np.append(offers, np.resize(offers[held[held >= 0]], 2**doubling * (held >= 0).any()))
        over = np.bincount(shop.catalog.kind_of[more], minlength=len(shop.catalog.most)) > shop.catalog.most
        if len(more) == len(offers) or over.any() or doubling == _MOST_DOUBLINGS:
            break
        offers = more
    problem = prepared.problem
    kept = plan[problem.wanted[plan.signature] > 0]
    if len(kept) < len(plan) or refused_steps(problem.start, plan).any():
        plan = valid_part(problem, Couplings(problem.encoding, problem.wanted), kept, budget.overtime())
    check_plan(problem, plan)
    return Bought(prepared.snapshot, offers, plan), prepared


def _kube_fleet(
    shop: Shop, snapshot: Snapshot, final: Bought, prepared: Prepared, keep_all: bool, budget: Budget, seed: int
) -> tuple[KubeFleet, Bought | None]:
    """What the kube policy does on the final fleet; and the fleet that it needs with its own plan, if that differs."""
    budget.report("what kube-scheduler would do")
    kube = sequential_pass(prepared.problem, budget, seed)
    pods = final.plan.counts(len(prepared.problem.wanted))
    placed = len(prepared.daemons) + len(kube.plan) if kube.finished else None
    if len(kube.plan) >= len(final.plan):
        return KubeFleet(placed, final.offers), None
    base = final if keep_all else Bought(snapshot, NO_INTS, Bindings())
    market = shop.market(base)
    starts = [np.bincount(final.offers[len(base.offers) :], minlength=len(shop.price))]
    starts += [] if keep_all else single_type_fleet(market, pods)
    best: Purchase | None = None
    for number, counts in enumerate(starts):
        if best is None or counts @ shop.price < best.counts @ shop.price:
            share = budget.part(1 if number == len(starts) - 1 else 0.8)
            found = enough_for(market, counts, pods, share, seed)
            best = min(filter(None, (best, found)), key=lambda each: int(each.counts @ shop.price), default=None)
    needed = None if best is None else shop.add(base, best.counts, best.plan)
    return KubeFleet(placed, None if needed is None else needed.offers), needed
