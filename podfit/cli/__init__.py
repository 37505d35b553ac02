"""The command line. Each question's command is a thin wrapper over the Python function of the same name.

Only the command that runs is loaded, so `podfit --help` imports no numerical library.
"""

import gc
import io
import os
import sys
from contextlib import suppress
from typing import NoReturn

import click

from podfit.encoding.errors import InputError
from podfit.garbage_collection import collect_rarely
from podfit.questions.registry import QUESTIONS
from podfit.version import VERSION

_EXAMPLES = {
    "gpu-lab": "GPU racks with training gangs, priorities and shared GPUs",
    "shop": "Services in three zones, with spread rules, disruption budgets and an autoscaler",
    "training-queue": "A day of jobs that arrive and finish, among them three large gangs",
}


class _Commands(click.Group):
    """Lists a question by its name and sentence alone, and builds its real command once it is chosen."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if name is not None and name in QUESTIONS:
            from podfit.cli.asking import QuestionCommand

            command = QuestionCommand(QUESTIONS[name])
        return name, command, rest


@click.group(
    cls=_Commands,
    commands=[click.Command(each.name, short_help=each.sentence) for each in QUESTIONS.values() if each.is_command],
    context_settings={"max_content_width": 120},
)
@click.version_option(VERSION, message="podfit %(version)s", help="Print the version.")
def commands() -> None:
    """A Kubernetes capacity planner: plans that kube-scheduler accepts, with proved bounds."""


@commands.command()
def schema() -> None:
    """Print the JSON Schema of scenario files, for editors."""
    from podfit.batch.questions import schema_text

    print(schema_text(), end="", flush=True)


@commands.command()
def examples() -> None:
    """List the bundled examples, and where their files are."""
    from podfit.scenarios.bundled import EXAMPLES, example, example_names

    print("Clusters, as in `podfit place --example gpu-lab`:")
    for name in example_names():
        print(f"  {name:16}{_EXAMPLES.get(name, '')}")
    print(f"\nTheir files:         {EXAMPLES / 'clusters'}")
    print(f"Node types to buy:   {example('catalog.csv')}")
    print(f"Scenarios to run:    {EXAMPLES / 'scenarios'}")
    print("\nAll names, sizes and prices are made up.", flush=True)


def main() -> None:
    """Exit status: 0 answered; 1 not a proved yes, with --check; 2 bad input or a failed write; 3 failed runs."""
    collect_rarely()
    # A stream that the caller has closed, as with `>&-`, is None.
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        commands(prog_name="podfit")
    except InputError as error:
        _fail(str(error))
    except OSError as error:
        # click has dealt with a closed pipe. What is left is mostly a full disk under standard output.
        _fail(f"{error.filename}: {error.strerror}" if error.filename else f"{error.strerror or error}")
    finally:
        # Python would otherwise collect and free all the cluster's objects before it exits.
        gc.freeze()


def _fail(message: str) -> NoReturn:
    from podfit.output.text import printable

    with suppress(OSError):
        print("Error:", *map(printable, message.split("\n")), file=sys.stderr, flush=True)
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            # Or Python would try again as it exits, and report that.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(2)
