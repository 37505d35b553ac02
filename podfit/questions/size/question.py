"""What is cheapest to add?"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from datetime import timedelta
from typing import Literal, get_args

from podfit.arguments import assumed_ids, catalog_options_of, fraction, one_of, search_options, whole_number
from podfit.claims import pending_templates
from podfit.encoding.errors import InputError
from podfit.encoding.model import Snapshot
from podfit.encoding.owners import owner_of
from podfit.output.patches import patches_for
from podfit.questions.accepting import accepted_owners
from podfit.questions.node_market import NodeMarket, require_zones
from podfit.questions.queueing import through_queues
from podfit.questions.shared_parameters import describes_shared_parameters
from podfit.questions.size.answer import Sized
from podfit.questions.size.findings import FleetFindings
from podfit.questions.size.for_wait import REPLAYS_TIME_LIMIT, SizedForWait, size_for_wait
from podfit.questions.size.rollouts import has_time_for_restarts, restarts_on_fleet
from podfit.questions.untried import keeps_time_limit
from podfit.releases.room import has_restartable_workloads
from podfit.releases.surges import surges
from podfit.scenarios.cluster import Cluster, as_cluster
from podfit.scenarios.formats.sources import Source
from podfit.scenarios.patching import PatchTarget, patch_targets, pods_that_wait
from podfit.searching import DEFAULT_TIME_LIMIT, FixedWork, searching, stop_warnings
from podfit.simulation.settings import Discipline
from podfit.solver.losses.domains import LABEL_OF_LOSS
from podfit.solver.sizing.cheapest_fleet import holds_its_daemons
from podfit.solver.sizing.dominance import undominated
from podfit.solver.sizing.policies import find_fleets
from podfit.solver.sizing.terms import FleetTerms
from podfit.wait_sizing.demand import comes_over_time

_ROLLOUT_SHARE = 0.08
"""Of the time limit, kept for judging whether rollouts have room on the fleet."""
_MOST_ROLLOUT_SHARE = 0.25
"""The same, where the search for fleets has left time over."""
_SECONDS_PER_RUNNING_POD = 4e-6
"""Taken off the time for the search, as the offers before it and the answer after it take about so long."""


@keeps_time_limit
@describes_shared_parameters
def size(
    cluster: Cluster | Source,
    catalog: Source | None = None,
    *,
    policy: Literal["kube", "steered", "optimal"] = "kube",
    wait: str | float | timedelta | None = None,
    queue: Discipline = "backfill",
    all_at_once: bool = False,
    pools: int | None = None,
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
    time_limit: float | timedelta | None = None,
    seed: int = 0,
    deterministic: bool = False,
) -> Sized | SizedForWait:
    """Find the cheapest nodes to add so that the cluster's pending pods fit.

    Pods that have arrivals and durations are replayed over time, as `size_for_wait` does.

    Parameters
    ----------
    catalog
        A table of node types with prices: a file, a frame or dicts. By default, the types of the cluster's own nodes.
    policy
        Whom the fleet is for. "kube": the workloads stay as they are, and kube-scheduler places them. "steered": you
        also apply the answer's patches. "optimal": you bind each pod as planned.
    wait
        For pods with arrivals and durations: a percentile of the jobs' waits and its limit, such as "p95=1h". By
        default no job waits.
    queue
        For such pods: which may go ahead of others, as in a simulation.
    all_at_once
        Ignore arrivals and durations, and buy room for all the pods together.
    pools
        The most pools, each of one type, under "kube" and "steered". By default 3, or as many as the workloads need.
    zones
        Where nodes can be bought. By default, those that the cluster was loaded with, or else those of its nodes.
    max_utilisation
        The pending pods must fit in this part of each node's CPU and memory. After a loss they may use it all.
    survive
        "zone" or "node": buy enough that the pods come back after an outage of any one of them.
    accept
        With `survive`, the workloads whose loss is accepted, and that so need no spares.
    kube
        False gives the packed fleet all the time, and seeks no other.
    time_limit
        Seconds for the whole search: by default 10, or 60 where jobs are replayed.
    """
    one_of("policy", policy, "kube", "steered", "optimal")
    if not kube and policy == "steered":
        raise InputError("kube: without it only the packed fleet is sought, so the policy cannot be steered")
    pools = None if pools is None else whole_number("pools", pools, least=1)
    one_of("survive", survive, None, "zone", "node")
    max_utilisation = fraction("max_utilisation", max_utilisation)
    assumed = assumed_ids(assume)
    one_of("queue", queue, *get_args(Discipline))
    options = search_options(DEFAULT_TIME_LIMIT if time_limit is None else time_limit, seed, deterministic)
    catalog_options = catalog_options_of(cloud, max_pods, currency, price_period)
    market = NodeMarket(catalog, catalog_options, region, arch, capacity_type, zones)
    cluster = as_cluster(cluster)
    accepted = accepted_owners(cluster.snapshot, accept)
    if accepted and not survive:
        raise InputError("accept: it needs `survive`, which says what loss to accept it in")
    static_options = {
        "all_at_once": all_at_once,
        "survive": survive,
        "max_utilisation": max_utilisation < 1,
        "the steered policy": policy == "steered",
    }
    static_option = next((name for name, is_given in static_options.items() if is_given), None)
    if (all_at_once or accepted or policy == "steered") and (wait is not None or queue != "backfill"):
        raise InputError("wait and queue are about jobs over time, and do not go with all_at_once, accept or steered")
    if wait is not None or queue != "backfill" or (comes_over_time(cluster) and not static_option):
        return size_for_wait(
            cluster,
            catalog,
            wait=wait,
            policy="kube" if policy == "kube" and kube else "optimal",
            queue=queue,
            pools=pools,
            zones=zones,
            region=region,
            arch=arch,
            capacity_type=capacity_type,
            cloud=cloud,
            max_pods=max_pods,
            currency=currency,
            price_period=price_period,
            max_utilisation=max_utilisation,
            survive=survive,
            assume=assume,
            time_limit=REPLAYS_TIME_LIMIT if time_limit is None else time_limit,
            seed=seed,
            deterministic=deterministic,
        )
    cluster, admitted = through_queues(market.fitted(cluster), adds_nodes=True)
    offers = market.offers(cluster)
    notes = list(offers.notes)
    if not all_at_once and comes_over_time(cluster):
        notes.append(f"With {static_option} the pods are taken all at once, though they have arrivals and durations.")
    snapshot = offers.snapshot
    offerings = offers.offerings
    require_zones(offers, survive)
    with searching(options, FixedWork(cluster.snapshot, least=6 if survive else 3, late=3)) as budget:
        waiting = pods_that_wait(cluster.inventory)
        may_steer = _has_new_workloads(snapshot, waiting)
        targets = _steerable_targets(cluster) if may_steer else {}
        terms = FleetTerms(
            ceiling=max_utilisation,
            survive=LABEL_OF_LOSS.get(survive),
            accepted=accepted,
            most_pools=pools,
            patchable=targets.keys(),
            surges=surges(cluster) if may_steer else {},
            waiting=waiting,
        )
        offerings = offerings.only(undominated(snapshot, offerings))
        usable = holds_its_daemons(snapshot, offerings, max_utilisation)
        if too_small := dict.fromkeys(offering.node.name for offering in offerings.only(~usable)):
            notes.append(f"Left out, since their DaemonSet pods do not fit on them: {', '.join(too_small)}.")
        judges_rollouts = has_restartable_workloads(snapshot)
        if judges_rollouts and not has_time_for_restarts(snapshot, options.time_limit):
            judges_rollouts = False
            notes.append("The time limit is too short to judge whether rollouts have room in a cluster of this size.")
        outside = _SECONDS_PER_RUNNING_POD * sum(bool(pod.node) for pod in snapshot.pods)
        for_fleets = budget.part(1 - _ROLLOUT_SHARE * judges_rollouts, most=max(budget.left - outside, 0))
        fleets = find_fleets(
            snapshot, offerings.only(usable), terms, policy, for_fleets, options.seed, packed_only=not kube
        )
        patches = patches_for(fleets.tried.steering, targets) if fleets.tried else []
        restarts = []
        if judges_rollouts:
            for_rollouts = budget.part(most=_MOST_ROLLOUT_SHARE * options.time_limit).overtime()
            restarts = restarts_on_fleet(cluster, fleets.bought, patches, for_rollouts, options.seed)
    notes += stop_warnings(budget)
    found = FleetFindings(cluster, admitted, fleets, policy, survive)
    return Sized(found, offers, patches, restarts, max_utilisation, assumed, budget.used, notes)


def _has_new_workloads(snapshot: Snapshot, waiting: Collection[str]) -> bool:
    """Whether some workload has no pod in the cluster yet. Only such a one can be steered."""
    new = {owner_of(pod) for pod in snapshot.pods if not pod.node and pod.name not in waiting}
    return bool(new and new - {owner_of(pod) for pod in snapshot.pods if pod.node or pod.name in waiting})


def _steerable_targets(cluster: Cluster) -> dict[tuple[str, str], PatchTarget]:
    """A patch may add a toleration, for which a namespace that lists the allowed ones would refuse the pod."""
    templates = (*pending_templates(cluster.snapshot), *cluster.snapshot.daemon_sets)
    restricted = {each.namespace for each in templates if each.imposed.allowed_tolerations}
    return {owner: each for owner, each in patch_targets(cluster.inventory).items() if each.namespace not in restricted}
