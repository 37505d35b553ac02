"""The command line. Each command is a thin wrapper over the Python function of the same name."""

import gc
import io
import sys
from typing import Annotated

import typer

import podfit
from podfit.cli import batch, capacity, examples, gpus, moving, placing, simulate, sizing, snapshot
from podfit.encoding.errors import InputError

# Plain help is printed in half the time that Rich takes.
app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

for _command in (
    placing.inspect,
    placing.place,
    placing.explain,
    sizing.size,
    capacity.headroom,
    capacity.drain,
    gpus.largest_gang,
    gpus.fragmentation,
    moving.consolidate,
    moving.make_room,
    snapshot.snapshot,
    simulate.simulate,
    batch.run,
    batch.schema,
    examples.examples,
):
    app.command()(_command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"podfit {podfit.__version__}")
        raise typer.Exit


@app.callback()
def _podfit(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """A Kubernetes capacity planner: plans that kube-scheduler accepts, with proved bounds."""


def main() -> None:
    """Exit status: 0 answered; 1 not a proved yes, with --check; 2 bad input; 3 some runs of a batch failed."""
    # A large cluster is millions of objects that live to the end, and frequent collections would only rescan them.
    gc.set_threshold(200_000, 50, 50)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="podfit")
    except InputError as error:
        from podfit.output.text import printable

        print("Error:", *map(printable, str(error).split("\n")), file=sys.stderr)
        sys.exit(2)
