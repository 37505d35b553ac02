"""The groups of options that commands share. Each is a function whose parameters are the options."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

import podfit
from podfit.encoding.errors import InputError

if TYPE_CHECKING:
    from podfit.scenarios.cluster import Cluster


def cluster(
    files: Annotated[
        list[str] | None,
        Argument(
            metavar="FILE...", help="Manifests, dumps, tables and folders; - is standard input.", show_default=False
        ),
    ] = None,
    nodes: Annotated[list[Path] | None, Option(metavar="FILE", help="A table of nodes.")] = None,
    pods: Annotated[list[Path] | None, Option(metavar="FILE", help="A table of pods.")] = None,
    example: Annotated[str | None, Option(metavar="NAME", help="A bundled cluster: see `podfit examples`.")] = None,
    namespace: Annotated[str, Option(help="For objects that name none.")] = "default",
    hpa: Annotated[Literal["current", "min", "max"], Option(help="The size of autoscaled workloads.")] = "current",
    surge: Annotated[bool, Option("--surge", help="Add the pods of a rolling update.")] = False,
    training_gangs: Annotated[bool, Option(help="Take training jobs as gangs.")] = True,
    release_terminating: Annotated[
        bool, Option("--release-terminating", help="Count terminating pods' room as free.")
    ] = False,
    zones: Annotated[str, Option(metavar="A,B,C", help="Zones for nodes from tables and catalogs.")] = "",
) -> "Cluster":
    if not (files or nodes or pods or example):
        raise InputError("no input: name a file or a folder, - for standard input, or an --example")
    return podfit.load(
        *(files or ()),
        *([podfit.example(example)] if example else ()),
        nodes=nodes or (),
        pods=pods or (),
        namespace=namespace,
        hpa=hpa,
        surge=surge,
        training_gangs=training_gangs,
        release_terminating=release_terminating,
        zones=zones,
    )


def search(
    time_limit: Annotated[float, Option(metavar="SECONDS", help="For the whole search.")] = 10,
    seed: Annotated[int, Option(help="Decides ties.")] = 0,
    deterministic: Annotated[
        bool,
        Option("--deterministic", help="Count work in place of time: the same bytes every run."),
    ] = False,
) -> dict[str, Any]:
    return {"time_limit": time_limit, "seed": seed, "deterministic": deterministic}
