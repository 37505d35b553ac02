"""Can these nodes be replaced, one wave at a time?"""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from typing import Literal

import numpy as np

from podfit.arguments import assumed_ids, catalog_options_of, search_options
from podfit.encoding.errors import InputError
from podfit.questions.accepting import accepted_owners
from podfit.questions.node_market import NodeMarket
from podfit.questions.queueing import through_queues
from podfit.questions.shared_parameters import describes_shared_parameters
from podfit.questions.untried import keeps_time_limit
from podfit.questions.upgrade.answer import Upgrade
from podfit.questions.upgrade.cures import find_upgrade_cures
from podfit.questions.upgrade.nodes import chosen_nodes, number_of_nodes
from podfit.scenarios.cluster import Cluster, as_cluster
from podfit.scenarios.formats.sources import Source
from podfit.searching import DEFAULT_TIME_LIMIT, FixedWork, searching, stop_warnings
from podfit.solver.prepared import prepare_in_queue_order
from podfit.solver.sizing.cheapest_fleet import holds_its_daemons
from podfit.solver.upgrades.replacements import like_for_like, of_catalog
from podfit.solver.upgrades.search import plan_upgrade
from podfit.solver.upgrades.upgraded_cluster import UpgradeTerms

__all__ = ["Upgrade", "upgrade"]


@keeps_time_limit
@describes_shared_parameters
def upgrade(
    cluster: Cluster | Source,
    catalog: Source | None = None,
    *,
    selector: str | Sequence[str] = (),
    node: str | Sequence[str] = (),
    max_surge: int | str | None = None,
    max_unavailable: int | str | None = None,
    accept: str | Sequence[str] = (),
    region: str | None = None,
    arch: Sequence[str] | str | None = None,
    capacity_type: Sequence[str] | str | None = None,
    cloud: Literal["eks", "gke", "aks", "none"] | None = None,
    max_pods: int | None = None,
    assume: str | Sequence[str] = (),
    time_limit: float | timedelta = DEFAULT_TIME_LIMIT,
    seed: int = 0,
    deterministic: bool = False,
) -> Upgrade:
    """Replace nodes in waves, within the disruption budgets, while the cluster's own scheduler places the pods.

    It finds the least surge, and the fewest waves for several surges; or else the blockers, and their cures.

    Parameters
    ----------
    catalog
        Node types for the replacements: a table, a frame or dicts. By default, each is like the node that it replaces.
    selector
        The labels of the nodes to replace, as for kubectl: "pool=web", "pool!=gpu" or "zone in (a,b)". By default,
        every worker.
    node
        The node, or the nodes, to replace.
    max_surge
        The most extra nodes at once, or a share of those to replace such as "25%". The plan has the fewest waves
        within that. By default 10%, or the least surge if that is more.
    max_unavailable
        The most nodes that a wave drains before their replacements have joined, or a share. By default, any number.
    accept
        The workloads, or ownerless pods, that may be lost.
    region
        Whose types count, if the catalog has several. By default, that of the cluster's nodes.
    seed
        Decides ties and the orders that are tried.
    """
    assumed = assumed_ids(assume)
    options = search_options(time_limit, seed, deterministic)
    market = NodeMarket(catalog, catalog_options_of(cloud, max_pods, None, None), region, arch, capacity_type)
    cluster, _ = through_queues(as_cluster(cluster))
    snapshot = cluster.snapshot
    nodes, notes = chosen_nodes(snapshot, selector, node)
    most_surge = number_of_nodes("max_surge", max_surge, len(nodes))
    most_unavailable = number_of_nodes("max_unavailable", max_unavailable, len(nodes))
    if most_surge == 0 and most_unavailable == 0:
        raise InputError("max_surge and max_unavailable: they cannot both be 0, or no node could ever be drained")
    with searching(options, FixedWork(cluster.snapshot, least=7.5, late=3)) as budget:
        has_choice_of_types = False
        may_add_nodes = most_surge != 0
        if catalog is None:
            replacements = like_for_like(snapshot, nodes)
        else:
            offers = market.offers(cluster, moves_pods=True)
            snapshot = offers.snapshot
            notes += offers.notes
            offerings = offers.offerings.only(holds_its_daemons(snapshot, offers.offerings, 1.0))
            replacements = of_catalog(snapshot, nodes, offerings)
            has_choice_of_types = len({each.node.name for each in offerings}) > 1
            may_add_nodes &= offerings.allows(np.full(len(offerings), 2 * len(nodes)))
        terms = UpgradeTerms(
            nodes,
            replacements,
            accepted=accepted_owners(snapshot, accept),
            max_surge=most_surge,
            max_unavailable=most_unavailable,
            has_choice_of_types=has_choice_of_types,
            unready_pods_recover="unready-pods" in assumed,
            may_add_nodes=may_add_nodes,
        )
        prepared = prepare_in_queue_order(snapshot)
        outcome = plan_upgrade(prepared, terms, budget.part(0.9), options.seed)
        cures = find_upgrade_cures(prepared, outcome, budget.overtime(), options.seed)
    return Upgrade(cluster, outcome, cures, assumed, budget.used, [*prepared.warnings, *notes, *stop_warnings(budget)])
