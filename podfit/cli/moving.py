"""The commands that move running pods."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

import podfit
from podfit.cli.wiring import question


@question
def consolidate(
    cluster: "podfit.Cluster",
    search: dict[str, Any],
    catalog: Annotated[Path | None, Option(metavar="FILE", help="Priced node types that may replace nodes.")] = None,
) -> "podfit.Answer":
    """Which nodes can go, or be replaced, and by which moves?"""
    return podfit.consolidate(cluster, catalog, **search)


@question
def make_room(
    cluster: "podfit.Cluster",
    search: dict[str, Any],
    by: Annotated[
        Literal["moving", "evicting"], Option(help="Move running pods to other nodes, or preempt them by priority.")
    ] = "moving",
) -> "podfit.Answer":
    """What is the least disruption that admits the pending pods?"""
    return podfit.make_room(cluster, by=by, **search)
