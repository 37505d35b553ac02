"""What is cheapest to add?"""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from typing import Literal

import numpy as np

from podfit.arguments import assumed_ids, catalog_options_of, fraction, one_of, search_options
from podfit.diagnosis.reasons import Reason
from podfit.diagnosis.unplaced import unplaced_table
from podfit.encoding.arrays import Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.errors import InputError
from podfit.encoding.model import NodeType
from podfit.encoding.node_loss import NodeLoss
from podfit.encoding.spec import HOSTNAME, ZONE
from podfit.encoding.verdicts import unavailable_message
from podfit.output.tables import Table
from podfit.questions.accepting import accepted_owners
from podfit.questions.size_answer import FoundFleet, NewNode, Sized
from podfit.scenarios.cluster import Cluster, as_cluster
from podfit.scenarios.formats.sources import Source
from podfit.scenarios.offers import offerings_for
from podfit.searching import DEFAULT_TIME_LIMIT, searching, stop_warnings
from podfit.solver.losses.displacement import LossTerms
from podfit.solver.losses.domains import failure_domains
from podfit.solver.losses.survival import Survival, judge_survival
from podfit.solver.prepared import Prepared, prepare_in_queue_order
from podfit.solver.sizing.cheapest_fleet import CheapestFleet, find_cheapest_fleet, holds_its_daemons
from podfit.solver.sizing.dominance import undominated
from podfit.solver.sizing.fleet_problems import FleetProblems

_LABEL_OF = {"zone": ZONE, "node": HOSTNAME}
_TRIALS_SHARE = 0.15
"""Of the time, for trying the losses as kube-scheduler would handle them."""


def size(
    cluster: Cluster | Source,
    catalog: Source | None = None,
    *,
    policy: Literal["optimal"] | None = None,
    zones: Sequence[str] | str | None = None,
    region: str | None = None,
    arch: Sequence[str] | str | None = None,
    capacity_type: Sequence[str] | str | None = None,
    cloud: Literal["eks", "gke", "aks", "none"] | None = None,
    max_pods: int | None = None,
    currency: str | None = None,
    price_period: Literal["hour", "day", "week", "month", "year"] | None = None,
    max_utilisation: float = 1.0,
    survive: Literal["zone", "node"] | None = None,
    accept: str | Sequence[str] = (),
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
        A table of node types with prices: a file, a frame or dicts. By default, the types of the cluster's own nodes.
    policy
        By default a yes also needs kube-scheduler to place every pod on the fleet and, with `survive`, to bring them
        back after each loss. "optimal" is for those who bind each pod as planned.
    zones
        Where nodes can be bought. By default, those that the cluster was loaded with, or else those of its nodes.
    region
        Whose prices count, if the catalog has several. By default, that of the zones or of the cluster's nodes.
    arch
        The architectures that may be bought, such as "amd64,arm64", or "any". By default, those of the cluster's nodes.
    capacity_type
        Which of "on-demand", "spot" and "reserved" may be bought, or "any". By default, those of the cluster's nodes.
    cloud
        Whose formula turns the catalog's raw sizes into room for pods, or "none" if they are allocatable already. By
        default, the catalog and the cluster tell.
    max_pods
        The most pods on a new node whose row does not say. By default, what its cloud allows at the least.
    currency
        That of the prices, such as "EUR", if they do not say.
    price_period
        What a price is for, if it does not say. The catalog's prices for other periods are converted.
    max_utilisation
        New pods fill no node beyond this part of its CPU and memory.
    survive
        "zone" or "node": add spares, so that in an outage of any one of them its pods fit on the rest.
    accept
        With `survive`, the workloads whose loss is accepted, and that so need no spares.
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
    catalog_options = catalog_options_of(cloud, max_pods, currency, price_period)
    cluster = as_cluster(cluster)
    accepted = accepted_owners(cluster.snapshot, accept)
    if accepted and not survive:
        raise InputError("accept: it needs `survive`, which says what loss to accept it in")
    offers = offerings_for(
        cluster,
        catalog,
        zones=zones,
        region=region,
        arch=arch,
        capacity_type=capacity_type,
        catalog_options=catalog_options,
    )
    notes = list(offers.notes)
    snapshot = offers.snapshot
    types = offers.types
    offerings = offers.offerings
    if survive == "zone" and not all(offering.zone for offering in offerings):
        raise InputError("survive: to survive the loss of a zone, new nodes need zones; name two or more in `zones`")
    with searching(options) as budget:
        offerings = offerings.only(undominated(snapshot, offerings))
        usable = holds_its_daemons(snapshot, offerings, max_utilisation)
        if too_small := dict.fromkeys(offering.node.name for offering in offerings.only(~usable)):
            notes.append(f"Left out, since their DaemonSet pods do not fit on them: {', '.join(too_small)}.")
        fleet = find_cheapest_fleet(
            snapshot,
            offerings.only(usable),
            budget.part(1 - _TRIALS_SHARE) if survive else budget,
            options.seed,
            ceiling=max_utilisation,
            survive=None if survive is None else _LABEL_OF[survive],
            accepted=accepted,
            kube_fleet=kube,
        )
        survival = None
        if survive:
            bought = prepare_in_queue_order(fleet.prepared.snapshot)
            domains = failure_domains(bought.encoding.nodes, _LABEL_OF[survive])
            terms = LossTerms(NodeLoss.OUTAGE, accepted)
            survival = judge_survival(bought, domains, terms, budget.overtime(), options.seed, plans=False)
    found = _found_fleet(fleet, types, survival)
    return Sized(cluster, found, policy, survive, assumed, budget.used, notes + stop_warnings(budget))


def _found_fleet(fleet: CheapestFleet, types: Sequence[NodeType], kube_survival: Survival | None) -> FoundFleet:
    """All that the answer reads of the search."""
    offerings = fleet.cluster.offerings
    plan = fleet.cluster.plan
    spares = fleet.spares if fleet.spares and fleet.spares.checked else None

    def new_nodes(offering_of: Ints) -> list[NewNode]:
        return [
            NewNode(offerings[each].node.name, offerings[each].zone, int(offerings.price[each]))
            for each in offering_of.tolist()
        ]

    return FoundFleet(
        prepared=fleet.prepared,
        plan=plan,
        unplaced=_unplaced(fleet.prepared, plan, fleet.search.problems),
        nodes=new_nodes(fleet.cluster.offering_of),
        bound=fleet.bound,
        price_scale=offerings.scale,
        prices={each.node.name: each.node.price or 0.0 for each in types},
        zones={offering.zone for offering in offerings},
        admits_most=fleet.admits_most,
        impossible=fleet.impossible,
        survives=None if spares is None else not spares.exposed,
        exposed=[] if spares is None else spares.exposed,
        kube_placed=fleet.kube_placed,
        kube_survival=kube_survival,
        kube_nodes=None if fleet.kube_offering_of is None else new_nodes(fleet.kube_offering_of),
    )


def _unplaced(prepared: Prepared, plan: Bindings, problems: FleetProblems) -> Table:
    """Whether a pod could ever fit is a question about the catalog, not about the nodes that were bought."""
    table = unplaced_table(prepared, plan)
    if not len(table):
        return table
    on_offer = np.zeros(len(problems.sample.start.free), bool)
    on_offer[problems.sample_node] = True
    queued = prepared.queued[~prepared.encoding.is_queued_daemon[prepared.problem.queue]]
    signature_of = dict(zip(prepared.names(queued), prepared.signature_of[queued].tolist(), strict=True))
    rows = []
    words = {}
    for pod, reason, message in zip(*table.columns.values(), strict=True):
        signature = signature_of.get(pod)
        if signature is not None and reason != Reason.GATED and problems.sample.wanted[signature] and on_offer.any():
            if not problems.pods_per_node[signature].any() and signature not in words:
                words[signature] = unavailable_message(problems.sample.start, signature, on_offer).replace(
                    "nodes are available", "offers of the catalog can hold it"
                )
            if signature in words and reason in (Reason.NEVER_FITS, Reason.NO_ROOM):
                message = words[signature]
            elif reason == Reason.NEVER_FITS:
                reason = Reason.NO_ROOM.value
                message = f"A type in the catalog could hold it, but none was added for it. {message}"
        rows.append((pod, reason, message))
    return Table.of_rows(table.schema, rows)
