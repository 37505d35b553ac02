"""The commands that look at a cluster as it is."""

from typing import Annotated, Any, Literal

from typer import Option

import podfit
from podfit.cli.wiring import question


@question
def inspect(cluster: "podfit.Cluster") -> "podfit.Answer":
    """What did you read?"""
    return podfit.inspect(cluster)


@question
def place(
    cluster: "podfit.Cluster",
    search: dict[str, Any],
    policy: Annotated[
        Literal["optimal", "kube"], Option(help="The best plan, or what kube-scheduler would do.")
    ] = "optimal",
    maximize: Annotated[str, Option(metavar="pods|RESOURCE", help="What to admit most of in each tier.")] = "pods",
    prefer: Annotated[Literal["score", "pack"], Option(help="Then: the best scores, or the fewest nodes.")] = "score",
    fixes: Annotated[bool, Option(help="If pods are left out, look for the smallest fix.")] = True,
) -> "podfit.Answer":
    """Does it fit, and where?"""
    return podfit.place(cluster, policy=policy, maximize=maximize, prefer=prefer, fixes=fixes, **search)


@question
def explain(
    cluster: "podfit.Cluster", pod: Annotated[str, Option(metavar="NAME", help="A pod, or a workload.")]
) -> "podfit.Answer":
    """Why here, or why nowhere?"""
    return podfit.explain(cluster, pod)
