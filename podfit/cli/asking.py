"""The command of a question: it loads the cluster, calls the question's function and delivers the answer."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click
from click.core import ParameterSource

from podfit.cli.options import InputOption, options_for
from podfit.cli.output import Delivery, delivery_options
from podfit.cli.what_ifs import with_what_ifs
from podfit.encoding.errors import InputError
from podfit.questions.loading import function_of
from podfit.questions.parameters import introduction_of, parameters_of
from podfit.questions.registry import Question
from podfit.scenarios.bundled import example
from podfit.scenarios.cluster import Cluster, load
from podfit.searching import Surroundings, surroundings

_INTERRUPTED = 130
_FILES_HELP = "FILE... are manifests, dumps, tables and folders; - is standard input."
_SCENARIO_HELP = "A single FILE may also be a scenario, whose keys the options override."
_SCENARIOS_HELP = (
    "SCENARIO... are scenario files, and folders of them. "
    "With --check, exit with 1 unless each answer is what its file expects."
)


class QuestionCommand(click.Command):
    """The function's first parameter gives the arguments, if it is a cluster or scenarios. The others are options."""

    def __init__(self, question: Question) -> None:
        self._function = function_of(question)
        self._exports_fleet = question.name == "size"
        self._exports_script = question.name in ("consolidate", "make-room", "upgrade")
        first = parameters_of(self._function)[0]
        paragraphs = [question.sentence, introduction_of(self._function)]
        self._arguments: list[click.Argument] = []
        self._loading: list[click.Option] = []
        self._what_ifs: list[click.Option] = []
        self._takes_scenario = first.name == "scenario"
        if first.name in ("cluster", "scenario"):
            self._what_ifs = options_for(with_what_ifs, leave_out=["cluster"])
            self._arguments = [click.Argument(["files"], nargs=-1, metavar="[FILE...]")]
            self._loading = options_for(load, leave_out=["sources"])
            self._loading.append(click.Option(["--example"], metavar="NAME", help="See `podfit examples`."))
            paragraphs.append(_FILES_HELP)
            if self._takes_scenario:
                paragraphs.append(_SCENARIO_HELP)
        elif first.name == "scenarios":
            self._arguments = [click.Argument(["scenarios"], nargs=-1, required=True, metavar="SCENARIO...")]
            paragraphs.append(_SCENARIOS_HELP)
        taken = [str(each.name) for each in self._loading]
        if self._arguments:
            taken.append(first.name)
        self._own = [_adjusted(question, option) for option in options_for(self._function, taken)]
        super().__init__(
            question.name,
            params=[
                *self._arguments,
                *self._own,
                *self._loading,
                *self._what_ifs,
                *delivery_options(self._exports_fleet, self._exports_script),
            ],
            help="\n\n".join(paragraphs),
        )

    def invoke(self, ctx: click.Context) -> None:
        delivery = Delivery.chosen_in(ctx.params)
        delivery.check_targets(self._input_paths(ctx), self._exports_fleet, self._exports_script)
        try:
            arguments, options = self._call_in(ctx)
            has_search = bool(self._loading) and "time_limit" in ctx.params
            with _interrupt_ends_search(has_search):
                answer = self._function(*arguments, **options)
        except KeyboardInterrupt:
            if "scenarios" in ctx.params:
                print("Stopped. The finished runs are kept: the same command goes on from there.", file=sys.stderr)
            ctx.exit(_INTERRUPTED)
        inputs = (*self._arguments, *self._own, *self._loading, *self._what_ifs)
        asked = {str(each.name): ctx.params[str(each.name)] for each in inputs}
        ctx.exit(delivery.deliver(answer, asked))

    def _input_paths(self, ctx: click.Context) -> list[str]:
        options = [each for each in self.params if isinstance(each, InputOption)]
        return [os.path.expanduser(path) for path in _values(ctx, [*self._arguments, *options])]

    def _call_in(self, ctx: click.Context) -> tuple[list[Any], dict[str, Any]]:
        """The function's arguments and keywords."""
        options = _given(ctx, self._own)
        if not self._loading:
            return _values(ctx, self._arguments), options
        loading = _given(ctx, self._loading)
        if self._takes_scenario and _names_scenario(ctx.params["files"], has_tables=bool(loading)):
            for name in ("nodes", "pods"):
                if name in loading:
                    # In a scenario a path starts from its own folder.
                    loading[name] = [os.path.abspath(os.path.expanduser(path)) for path in ctx.params[name]]
            return list(ctx.params["files"]), options | loading | self._what_ifs_of_scenario(ctx)
        return [self._load_cluster(ctx)], options

    def _what_ifs_of_scenario(self, ctx: click.Context) -> dict[str, Any]:
        what_ifs = _given(ctx, self._what_ifs)
        if what_ifs.keys() & {"right_size", "margin"}:
            raise InputError("--right-size: with a scenario, write it in the file, under what-if")
        return what_ifs

    def _load_cluster(self, ctx: click.Context) -> Cluster:
        options = _given(ctx, self._loading)
        sources: list[Any] = list(ctx.params["files"])
        if "example" in options:
            sources.append(example(options.pop("example")))
        if not (sources or "nodes" in options or "pods" in options):
            raise InputError("no input: name a file or a folder, - for standard input, or an --example")
        return with_what_ifs(load(*sources, **options), **_given(ctx, self._what_ifs))


def _names_scenario(files: Sequence[str], *, has_tables: bool) -> bool:
    """A pipe can be read only once, so it is a scenario unless options for loading a cluster come with it."""
    from podfit.questions.simulate import is_scenario  # Only for that command, to keep the others' start quick.

    if len(files) != 1:
        return False
    path = os.path.expanduser(files[0])
    return (os.path.isfile(path) or not has_tables) and is_scenario(path)


def _adjusted(question: Question, option: click.Option) -> click.Option:
    """The two ways in which a command differs from its function."""
    if (question.name, option.name) == ("run", "out"):
        # The function's temporary folder would go when the command ends, and the results with it.
        description = "The folder for the results. Runs that it holds already are not repeated."
        return click.Option(["--out"], metavar="DIR", required=True, help=description)
    if option.name == "cycle_limit":
        option.opts.append("--time-limit")
    return option


def _values(ctx: click.Context, parameters: Iterable[click.Parameter]) -> list[str]:
    """All the values of these parameters, in one list."""
    values: list[str] = []
    for parameter in parameters:
        value = ctx.params[str(parameter.name)]
        values += value if isinstance(value, tuple) else [value]
    return values


def _given(ctx: click.Context, options: Iterable[click.Option]) -> dict[str, Any]:
    """The options that were typed, as keywords. The function applies its own defaults to the others."""
    keywords = {}
    for option in options:
        name = str(option.name)
        if ctx.get_parameter_source(name) is ParameterSource.COMMANDLINE:
            value = ctx.params[name]
            keywords[name] = value[0] if option.multiple and len(value) == 1 else value
    return keywords


@contextmanager
def _interrupt_ends_search(has_search: bool) -> Iterator[None]:
    """The first Ctrl-C ends a search with the best that it has. A second one ends the program."""
    around = Surroundings(progress=True)

    def interrupt(*_: object) -> None:
        if around.stop.is_set() or not has_search:
            raise KeyboardInterrupt
        around.stop.set()

    token = surroundings.set(around)
    earlier_handler = signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, earlier_handler)
        surroundings.reset(token)
