"""The commands that look at a cluster's free GPUs."""

from typing import Annotated, Any

from typer import Option

import podfit
from podfit.cli.wiring import question

Levels = Annotated[list[str] | None, Option(metavar="LABEL", help="A topology level; repeat it for nested ones.")]


@question
def largest_gang(
    cluster: "podfit.Cluster",
    search: dict[str, Any],
    add: Annotated[list[str] | None, Option(metavar="FILE", help="The pod or the job to scale.")] = None,
    gpus: Annotated[int | None, Option(help="In place of --add: the GPUs of each worker.")] = None,
    level: Levels = None,
) -> "podfit.Answer":
    """What is the largest gang that can start now in each rack or block?"""
    return podfit.largest_gang(cluster, add or (), gpus=gpus, level=level or (), **search)


@question
def fragmentation(
    cluster: "podfit.Cluster",
    search: dict[str, Any],
    sizes: Annotated[str, Option(metavar="0.5,1,8", help="The sizes of request, in GPUs.")] = "",
    cpu_per_gpu: Annotated[str | None, Option(metavar="QUANTITY", help="By default, as the cluster's pods.")] = None,
    memory_per_gpu: Annotated[str | None, Option(metavar="QUANTITY", help="By default, as the cluster's pods.")] = None,
    level: Levels = None,
) -> "podfit.Answer":
    """How many free GPUs can a request of each size use, and what strands the rest?"""
    per_gpu: dict[str, Any] = {"cpu_per_gpu": cpu_per_gpu, "memory_per_gpu": memory_per_gpu}
    return podfit.fragmentation(cluster, sizes=sizes, level=level or (), **per_gpu, **search)
