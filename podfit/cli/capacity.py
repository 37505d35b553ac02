"""The commands that ask how much more a cluster takes, and how much it can lose."""

from typing import Annotated, Any

from typer import Option

import podfit
from podfit.cli.wiring import question


@question
def headroom(
    cluster: "podfit.Cluster",
    search: dict[str, Any],
    add: Annotated[list[str], Option(metavar="FILE", help="What to copy: all its pods together are one copy.")],
) -> "podfit.Answer":
    """How many more copies of this pod, workload or gang?"""
    return podfit.headroom(cluster, add, **search)


@question
def drain(
    cluster: "podfit.Cluster",
    search: dict[str, Any],
    node: Annotated[list[str] | None, Option(metavar="NAME", help="A node to lose; repeat it for several.")] = None,
    each: Annotated[str | None, Option(metavar="LABEL", help="Lose the nodes with each value of it in turn.")] = None,
) -> "podfit.Answer":
    """Can I lose these nodes, or any one zone or host?"""
    return podfit.drain(cluster, node or (), each=each, **search)
