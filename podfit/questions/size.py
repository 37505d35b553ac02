"""What is cheapest to add?"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from podfit.encoding.arrays import NO_INTS
from podfit.encoding.bindings import Bindings
from podfit.encoding.errors import InputError
from podfit.encoding.model import Snapshot
from podfit.encoding.spec import HOSTNAME, ZONE
from podfit.questions.parts.buying import Bought, Shop, planning_view, shops
from podfit.questions.parts.fleet import Catalog, price_scale
from podfit.questions.parts.size_result import Findings, KubeFleet, Sized
from podfit.questions.parts.survival import Survivor
from podfit.scenarios.cluster import load_catalog
from podfit.searching import DEFAULT_TIME_LIMIT, searching, stop_warnings
from podfit.solver.budget import Budget
from podfit.solver.couplings import Couplings
from podfit.solver.prepared import Prepared
from podfit.solver.sequential.scheduler import sequential_pass
from podfit.solver.sizing.fixed_fleet import enough_for, single_type_fleet
from podfit.solver.sizing.market import Purchase
from podfit.solver.verify.ordering import valid_part
from podfit.solver.verify.replay import check_plan, refused_steps

if TYPE_CHECKING:
    from podfit.scenarios.cluster import Cluster
    from podfit.scenarios.formats.sources import Source

_KUBE_SHARE = 0.25
_MOST_DOUBLINGS = 8


def size(
    cluster: Cluster,
    catalog: Source,
    *,
    zones: Sequence[str] | str | None = None,
    max_utilisation: float = 1.0,
    survive: str | None = None,
    kube: bool = True,
    time_limit: float = DEFAULT_TIME_LIMIT,
    seed: int = 0,
    deterministic: bool = False,
) -> Sized:
    """Find the cheapest nodes to add so that the cluster's pending pods fit.

    Parameters
    ----------
    catalog
        A table of node types with prices: a file, a frame or dicts.
    zones
        Where nodes can be bought. By default, those that the cluster was loaded with, or else those of its nodes.
    max_utilisation
        New pods fill no node beyond this part of its CPU and memory.
    survive
        "zone" or "node": add spares, so that the pods of any one of them fit on the rest.
    kube
        Also find what kube-scheduler places on the fleet, and a fleet on which it places as many.
    """
    if not isinstance(max_utilisation, int | float) or not 0 < max_utilisation <= 1:
        raise InputError(f"max_utilisation: {max_utilisation!r} is not above 0 and at most 1; write 80% as 0.8")
    if survive not in (None, "zone", "node"):
        raise InputError(f"survive: {survive!r} is not one of zone, node")
    notes: list[str] = []
    snapshot, types = cluster.snapshot, load_catalog(catalog, notes.append)
    offered = Catalog(types, _zones(cluster, zones))
    if survive == "zone" and not all(offer.zone for offer in offered.offers):
        raise InputError("survive: to survive the loss of a zone, new nodes need zones; name two or more in `zones`")
    with searching(time_limit, seed, deterministic) as budget:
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
    findings = Findings(real, final, prepared, sizing, bound, survive, survival, under_kube)
    return Sized(cluster, findings, notes + stop_warnings(budget))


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
