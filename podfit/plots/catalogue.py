"""Find a question's plots by name, and draw one."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

from podfit.encoding.errors import InputError
from podfit.plots.canvas import Canvas, NothingToShow
from podfit.questions.registry import QUESTIONS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Chart: TypeAlias = Callable[..., None]
"""Takes a canvas, an answer and options. Its docstring is its caption in a report."""


def charts_of(question: str) -> dict[str, Chart]:
    """By name, the most useful first."""
    charts = {}
    for name, address in QUESTIONS[question].plots.items():
        module, function = address.split(".")
        charts[name] = getattr(import_module(f"podfit.plots.{module}"), function)
    return charts


def chart_options(chart: Chart) -> list[str]:
    return list(inspect.signature(chart).parameters)[2:]


class Plottable:
    """A result that has the plots which the registry lists for its question."""

    question: ClassVar[str]
    """The command or the function that gives it."""

    @property
    def plots(self) -> list[str]:
        """The names that `plot` takes, the most useful first."""
        return list(QUESTIONS[self.question].plots)

    def plot(self, name: str | None = None, *, ax: Axes | None = None, **options: Any) -> Axes:
        """Draw one of `plots`, on `ax` or in a new pyplot figure. With no name, the first that has anything to show."""
        canvas = Canvas(ax)
        reasons = []
        for chart in _charts_to_try(self.question, name, options):
            try:
                chart(canvas, self, **options)
                break
            except NothingToShow as reason:
                reasons.append(str(reason))
        else:
            canvas.say(reasons[0])
        if caveats := self._open_caveat_ids():
            canvas.footnote(f"Subject to caveats: {', '.join(caveats)}")
        return canvas.ax

    def _open_caveat_ids(self) -> list[str]:
        """The caveats that are not assumed. A picture names them, since it is often shown without its verdict."""
        return []


def _charts_to_try(question: str, name: str | None, options: Mapping[str, Any]) -> list[Chart]:
    """The one that is named; else the first if there are options for it, or all of them."""
    charts = charts_of(question)
    if not charts:
        raise InputError(f"plot: {question} has no plots")
    if name is None and not options:
        return list(charts.values())
    name = next(iter(charts)) if name is None else name
    if name not in charts:
        raise InputError(f"plot: {question} has no plot {name!r}. It has: {', '.join(charts)}")
    known = chart_options(charts[name])
    for option in options:
        if option not in known:
            raise InputError(f"plot: {name} has no option {option!r}. It has: {', '.join(known) or 'none'}")
    return [charts[name]]
