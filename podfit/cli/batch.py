"""The commands for scenario files."""

import sys
from typing import Annotated

from typer import Argument, Option

import podfit
from podfit.cli.wiring import question


@question
def run(
    scenario: Annotated[list[str], Argument(metavar="SCENARIO...", help="Scenario files, and folders of them.")],
    out: Annotated[str, Option(metavar="DIR", help="For the results. Runs that it holds are not repeated.")],
    jobs: Annotated[int | None, Option(metavar="N", help="Runs at once; by default, one a core.")] = None,
    dask: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")] = None,
    threads: Annotated[int | None, Option(metavar="N", help="Solver threads for each run.")] = None,
    time_limit: Annotated[float | None, Option(metavar="SECONDS", help="For each run, in place of its own.")] = None,
    seed: Annotated[int | None, Option(help="For each run, in place of its own.")] = None,
    deterministic: Annotated[bool, Option("--deterministic", help="Count work in place of time in every run.")] = False,
) -> "podfit.Answer":
    """Run scenario files in parallel. With --check, exit with 1 unless each answer is what its file expects."""
    try:
        return podfit.run(
            scenario,
            out=out,
            jobs=jobs,
            dask=dask,
            threads=threads,
            time_limit=time_limit,
            seed=seed,
            deterministic=deterministic or None,
        )
    except KeyboardInterrupt:
        print("Stopped. The finished runs are kept: the same command goes on from there.", file=sys.stderr)
        raise


def schema() -> None:
    """Print the JSON Schema of scenario files, for editors and linters."""
    from podfit.batch.questions import schema_text

    print(schema_text(), end="")
