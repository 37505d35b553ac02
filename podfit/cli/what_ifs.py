"""The what-ifs that are options of every command that reads a cluster."""

from __future__ import annotations

from podfit.encoding.errors import InputError
from podfit.scenarios.cluster import Cluster
from podfit.scenarios.formats.sources import Source


def with_what_ifs(
    cluster: Cluster,
    right_size: Source = (),
    margin: str | None = None,
    demand: float | None = None,
    new_fleet: bool = False,
) -> Cluster:
    """The cluster after the what-ifs, in the order of a scenario file.

    Parameters
    ----------
    right_size
        Take requests from the input's VerticalPodAutoscalers, or from an export of KRR, Prometheus or kubectl top.
    margin
        What `right_size` adds, such as 20%. By default 15% to measured use, and nothing to recommendations.
    demand
        Multiply the total size of the workloads by this factor.
    new_fleet
        Take all nodes away and keep every workload, to size a whole fleet.
    """
    if right_size:
        cluster = cluster.right_size(right_size, margin=margin)
    elif margin is not None:
        raise InputError("--margin goes with --right-size")
    if demand is not None:
        cluster = cluster.scale_demand(demand)
    return cluster.new_fleet() if new_fleet else cluster
