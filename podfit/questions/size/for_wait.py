"""What is cheapest to add, so that jobs that come and go start in time?"""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from typing import Literal, get_args

import numpy as np

from podfit.arguments import assumed_ids, catalog_options_of, fraction, one_of, search_options, whole_number
from podfit.encoding.errors import InputError
from podfit.questions.node_market import NodeMarket, require_zones
from podfit.questions.shared_parameters import describes_shared_parameters
from podfit.questions.size.wait_answer import SizedForWait as SizedForWait
from podfit.questions.size.wait_findings import WaitFindings
from podfit.scenarios.cluster import Cluster, as_cluster
from podfit.scenarios.formats.sources import Source
from podfit.searching import searching, stop_warnings
from podfit.simulation.settings import Discipline, Settings
from podfit.solver.evidence import TRIALS_FOR_A_YES
from podfit.solver.prepared import Prepared
from podfit.solver.sizing.cheapest_fleet import holds_its_daemons
from podfit.solver.sizing.dominance import undominated
from podfit.wait_sizing.demand import TimedDemand
from podfit.wait_sizing.margins import Margins
from podfit.wait_sizing.replays import Replayer
from podfit.wait_sizing.search import WaitSearch
from podfit.wait_sizing.target import WaitTarget

REPLAYS_TIME_LIMIT = 60.0
_PODS_IN_TRIALS = 5_000
"""A short trace has more trials, so that they have about so many pods in all."""
_MOST_TRIALS = 20


@describes_shared_parameters
def size_for_wait(
    cluster: Cluster | Source,
    catalog: Source | None = None,
    *,
    wait: str | float | timedelta | None = None,
    policy: Literal["kube", "optimal"] = "kube",
    queue: Discipline = "backfill",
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
    assume: str | Sequence[str] = (),
    time_limit: float | timedelta = REPLAYS_TIME_LIMIT,
    seed: int = 0,
    deterministic: bool = False,
) -> SizedForWait:
    """Find the cheapest nodes to add so that jobs with arrivals and durations start in time. `size` calls it for those.

    Parameters
    ----------
    wait
        A percentile of the jobs' waits and its limit, such as "p95=1h" or "max=1d". By default no job waits.
    policy, queue
        As for `simulate`: how the jobs are scheduled.
    catalog, pools, zones, region, arch, capacity_type
        As for `size`: what may be bought.
    cloud, max_pods, currency, price_period
        As for `size`: how to read the catalog.
    max_utilisation
        The target must also be met with only this part of each node's CPU and memory.
    survive
        "zone" or "node": the target must also be met with any one of them out for the whole trace.
    time_limit
        Seconds for all the replays.
    """
    target = WaitTarget() if wait is None else WaitTarget.parse(wait)
    one_of("policy", policy, "kube", "optimal")
    one_of("queue", queue, *get_args(Discipline))
    pools = None if pools is None else whole_number("pools", pools, least=1)
    margins = Margins(one_of("survive", survive, None, "zone", "node"), fraction("max_utilisation", max_utilisation))
    assumed = assumed_ids(assume)
    options = search_options(time_limit, seed, deterministic)
    cluster = as_cluster(cluster)
    if all(pod.template.duration is None for pod in cluster.snapshot.pods if not pod.node):
        raise InputError("wait: no pending pod ever ends; give the jobs a `duration` column, and an `arrival` column")
    catalog_options = catalog_options_of(cloud, max_pods, currency, price_period)
    market = NodeMarket(catalog, catalog_options, region, arch, capacity_type, zones)
    fitted = market.fitted(cluster)
    offers = market.offers(fitted)
    require_zones(offers, survive)
    with searching(options) as budget:
        offerings = offers.offerings.only(undominated(offers.snapshot, offers.offerings))
        offerings = offerings.only(holds_its_daemons(offers.snapshot, offerings, margins.max_utilisation))
        sample = Prepared(offerings.add_to(offers.snapshot, np.arange(len(offerings))))
        demand = TimedDemand(fitted, sample, offerings)
        settings = Settings(policy=policy, queue=queue, seed=options.seed)
        replayer = Replayer(cluster, offerings, target, margins, settings, assumed)
        trials = min(max(_PODS_IN_TRIALS // max(len(demand.pods), 1), TRIALS_FOR_A_YES), _MOST_TRIALS)
        search = WaitSearch(replayer, demand, target, trials)
        if not demand.never_fitting():
            search.run(demand.fleets_for_the_peak(pools), budget)
    found = WaitFindings(offers.snapshot, demand, target, replayer, search)
    notes = [*offers.notes, *stop_warnings(budget)]
    return SizedForWait(cluster, found, offers, policy, queue, assumed, budget.used, notes)
