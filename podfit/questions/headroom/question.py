"""How many more copies of this pod, workload or gang?"""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date, timedelta

from podfit.arguments import assumed_ids, names_of, search_options
from podfit.encoding.errors import InputError
from podfit.questions.growth.answer import RoomToGrow
from podfit.questions.growth.question import room_to_grow
from podfit.questions.headroom.answer import Headroom
from podfit.questions.headroom.counting import count_copies, offer_copies
from podfit.questions.queueing import through_queues
from podfit.questions.shared_parameters import describes_shared_parameters
from podfit.questions.untried import keeps_time_limit
from podfit.scenarios.cluster import Cluster, as_cluster
from podfit.scenarios.formats.sources import Source
from podfit.scenarios.originals import read_original
from podfit.searching import DEFAULT_TIME_LIMIT, FixedWork, searching, stop_warnings
from podfit.solver.queues.partial_starts import PartialStarts, partial_starts

__all__ = ["Headroom", "headroom"]


@keeps_time_limit
@describes_shared_parameters
def headroom(
    cluster: Cluster | Source,
    add: Source = None,
    *,
    growth: str | None = None,
    today: date | str | None = None,
    fixed: str | Sequence[str] = (),
    assume: str | Sequence[str] = (),
    time_limit: float | timedelta = DEFAULT_TIME_LIMIT,
    seed: int = 0,
    deterministic: bool = False,
) -> Headroom | RoomToGrow:
    """Count the whole copies of some pods that fit, once the cluster's own pending pods have their places.

    Without `add`, find how much all demand can grow, as `room_to_grow` does.

    Parameters
    ----------
    add
        Anything that `load` reads: a pod, a workload, a gang or a mix. All the pods that it wants are one copy.
    growth
        Without `add`: a rate such as 8%/month, to learn when the room runs out.
    today
        The day from which `growth` counts, as in 2026-03-31; by default the present one.
    fixed
        Without `add`: workloads that keep their size.
    """
    if add is None:
        return room_to_grow(
            cluster,
            growth=growth,
            today=today,
            fixed=fixed,
            assume=assume,
            time_limit=time_limit,
            seed=seed,
            deterministic=deterministic,
        )
    if growth is not None or today is not None or names_of("fixed", fixed):
        raise InputError("growth, today and fixed are about all demand, and do not go with add")
    assumed = assumed_ids(assume)
    options = search_options(time_limit, seed, deterministic)
    cluster, admitted = through_queues(as_cluster(cluster))
    with searching(options, FixedWork(cluster.snapshot, least=5.5, late=3)) as budget:
        offer = offer_copies(cluster, admitted, read_original(cluster, add))
        count = count_copies(offer, budget, options.seed)
        partial = PartialStarts()
        if count.own_placed < len(offer.own_pods):
            partial = partial_starts(offer.prepared, admitted, (), budget.overtime(), options.seed)
    return Headroom(cluster, offer, count, partial, assumed, budget.used, stop_warnings(budget))
