"""Which pictures each question has."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from podfit.encoding.errors import InputError
from podfit.plots import Plottable, answers, heat, packing, sweeps, timelines
from podfit.plots.canvas import Canvas, NothingToShow

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Chart: TypeAlias = Callable[..., None]
"""Takes a canvas, a result and options. The first line of its docstring is its caption in a report."""

CHARTS: Mapping[str, Mapping[str, Chart]] = {
    "inspect": {"demand": answers.demand, "workloads": answers.inventory},
    "place": {
        "packing": packing.packing,
        "why": answers.why,
        "kube": packing.against_kube,
        "utilisation": packing.utilisation,
        "tiers": answers.tiers,
        "feasibility": heat.plan_feasibility,
        "scores": heat.plan_scores,
    },
    "matrices": {"feasibility": heat.feasibility, "scores": heat.scores},
    "explain": {"scores": answers.scores, "refusals": answers.refusals},
    "size": {"cost": answers.cost, "packing": packing.packing, "utilisation": packing.utilisation, "why": answers.why},
    "headroom": {"nodes": answers.room_by_node, "copies": answers.copies},
    "drain": {"cases": answers.cases},
    "largest-gang": {"domains": answers.domains},
    "fragmentation": {"sizes": answers.fragments},
    "consolidate": {"moves": packing.before_and_after, "saving": answers.saving},
    "make-room": {"moves": packing.before_and_after, "why": answers.why},
    "simulate": {
        "gangs": timelines.gangs,
        "queue": timelines.queue,
        "utilisation": timelines.utilisation,
        "pods": timelines.pods,
        "why": timelines.why_still_waiting,
        "bindings": timelines.bindings,
    },
    "run": {"sweep": sweeps.sweep, "outcomes": sweeps.outcomes},
}


def charts_of(result: Plottable) -> Mapping[str, Chart]:
    return CHARTS.get(result.question, {})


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
