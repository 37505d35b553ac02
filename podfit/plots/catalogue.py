"""Which pictures each question has."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeAlias

from podfit.encoding.errors import InputError
from podfit.plots import Plottable
from podfit.plots.canvas import Canvas, NothingToShow
from podfit.questions.registry import QUESTIONS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Chart: TypeAlias = Callable[..., None]
"""Takes a canvas, a result and options. The first line of its docstring is its caption in a report."""


def charts_of(result: Plottable) -> Mapping[str, Chart]:
    charts = {}
    for name, address in QUESTIONS[result.question].plots.items():
        module, function = address.split(".")
        charts[name] = getattr(import_module(f"podfit.plots.{module}"), function)
    return charts


def plot(result: Plottable, name: str | None, ax: Axes | None, options: Mapping[str, Any]) -> Axes:
    charts = charts_of(result)
    if not charts:
        raise InputError(f"plot: {result.question} has no plots")
    if name is not None and name not in charts:
        raise InputError(f"plot: {result.question} has no plot {name!r}. It has: {', '.join(charts)}")
    names = [name] if name else list(charts)[: 1 if options else None]
    known = list(inspect.signature(charts[names[0]]).parameters)[2:]
    for unknown in options.keys() - set(known):
        raise InputError(f"plot: {names[0]} has no option {unknown!r}. It has: {', '.join(known) or 'none'}")
    canvas, excuses = Canvas(ax), []
    for each in names:
        try:
            charts[each](canvas, result, **options)
        except NothingToShow as excuse:
            excuses.append(str(excuse))
        else:
            return canvas.ax
    canvas.say(excuses[0])
    return canvas.ax
