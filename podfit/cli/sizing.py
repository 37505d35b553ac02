"""The command that buys nodes."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

import podfit
from podfit.cli.wiring import question


@question
def size(
    cluster: "podfit.Cluster",
    search: dict[str, Any],
    catalog: Annotated[Path, Option(metavar="FILE", help="A table of node types with prices.")],
    max_utilisation: Annotated[float, Option(help="Fill no node beyond this part of its CPU and memory.")] = 1.0,
    survive: Annotated[Literal["zone", "node"] | None, Option(help="Add spares for the loss of any one.")] = None,
    kube: Annotated[bool, Option(help="Also find the fleet that kube-scheduler needs.")] = True,
) -> "podfit.Answer":
    """What is cheapest to add?"""
    return podfit.size(cluster, catalog, max_utilisation=max_utilisation, survive=survive, kube=kube, **search)
