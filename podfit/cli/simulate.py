"""The command that adds time."""

from typing import Annotated, Literal

from typer import Argument, Option

import podfit
from podfit.cli.wiring import question


@question
def simulate(
    scenario: Annotated[str, Argument(metavar="SCENARIO", help="A scenario file. Options override its keys.")],
    until: Annotated[str | None, Option(metavar="TIME", help="Seconds of virtual time, or like 1h30m.")] = None,
    policy: Annotated[
        Literal["kube", "optimal"] | None, Option(help="One pod or gang at a time, or each cycle's whole batch.")
    ] = None,
    queue: Annotated[Literal["backfill", "strict"] | None, Option(help="Whether pods may overtake.")] = None,
    scoring: Annotated[
        Literal["kube", "fragmentation"] | None, Option(help="kube-scheduler's scores, or the least stranded GPU.")
    ] = None,
    preemption: Annotated[bool | None, Option("--preemption/--no-preemption", help="Evict by priority.")] = None,
    seed: Annotated[int | None, Option(help="Decides ties.")] = None,
    cycle_limit: Annotated[
        float | None,
        Option("--cycle-limit", "--time-limit", metavar="SECONDS", help="Counted work for each cycle's search."),
    ] = None,
) -> "podfit.Answer":
    """What happens over time?"""
    options = {
        "until": until,
        "policy": policy,
        "queue": queue,
        "scoring": scoring,
        "preemption": preemption,
        "seed": seed,
        "cycle_limit": cycle_limit,
    }
    return podfit.simulate(scenario, **{name: value for name, value in options.items() if value is not None})
