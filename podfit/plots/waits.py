"""Pictures of how long the jobs of one simulation wait, and those of several side by side."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from podfit.encoding.errors import InputError
from podfit.output.money import Money
from podfit.output.protocols import AnswerData
from podfit.output.text import cell, counted, duration
from podfit.output.waits import final_waits, job_sizes, percentile_name, size_name, wait_percentile
from podfit.plots.canvas import (
    BLUE,
    FAINT,
    GREY,
    ORANGE,
    PALETTE,
    RED,
    SKY,
    Canvas,
    NothingToShow,
    first_of,
    literal,
    time_unit,
)
from podfit.plots.protocols import StoredRuns

Waits: TypeAlias = Mapping[str, NDArray[np.float64]]
"""The seconds that each job waits, by the name of a run or of a group of jobs. Infinite for a wait that is not over."""

_TICKS = {
    **{0: "0", 60: "1 min", 600: "10 min", 3_600: "1 h", 21_600: "6 h"},
    **{86_400: "1 day", 604_800: "7 days", 2_592_000: "30 days", 31_536_000: "365 days"},
}
_PERCENTILES = {"median": (0.5, SKY), "95th percentile": (0.95, BLUE), "longest": (1.0, ORANGE)}
_MARKER_IF_MEETS = {True: "o", False: "x", None: "^"}
_CURVE_COLOURS = (BLUE, ORANGE, SKY)
_MOST_STEPS = 1_000


def waits(canvas: Canvas, answer: AnswerData, by: str = "size") -> None:
    """The share of jobs that wait no longer than a time. A curve that ends below 100% has jobs that did not start."""
    if by not in ("size", "queue", ""):
        raise InputError(f"plot: by: {by!r} is not one of 'size', 'queue' and ''")
    jobs = answer.tables["jobs"].columns
    seconds = final_waits(jobs)
    groups = {}
    if by == "size":
        sizes, unit = job_sizes(jobs)
        groups = {size_name(size, unit): seconds[np.equal(sizes, size)] for size in sorted(set(sizes))}
    elif by == "queue":
        names = np.array([name or "no queue" for name in jobs["queue"]])
        groups = {name: seconds[names == name] for name in sorted(set(names.tolist()))}
    groups = groups if len(groups) > 1 else {}
    _distributions(canvas, groups, f"Waits of {counted(len(seconds), 'job')}", seconds)


def policies(canvas: Canvas, answer: AnswerData, runs: Mapping[str, AnswerData] | Sequence[AnswerData] = ()) -> None:
    """The waits of this run beside those of other `runs`."""
    if not runs:
        raise NothingToShow("There is no other run to compare with; pass runs=[...].")
    if not isinstance(runs, Mapping | list | tuple):
        raise InputError("plot: runs: expected a list of simulations, or a dict of them by name")
    named: list[tuple[str, Any]] = list(runs.items()) if isinstance(runs, Mapping) else [("", run) for run in runs]
    if all(run is not answer for _, run in named):
        named.insert(0, ("", answer))
    compared: dict[str, NDArray[np.float64]] = {}
    for number, (name, run) in enumerate(named, 1):
        if "jobs" not in getattr(run, "tables", ()):
            raise InputError("plot: runs: expected a list of simulations, or a dict of them by name")
        label = str(name) or "{policy}, {discipline}".format_map(run.figures())
        compared[f"{label} (run {number})" if label in compared else label] = final_waits(run.tables["jobs"].columns)
    _percentile_bars(canvas, compared, "Waits side by side")


def cost_curve(canvas: Canvas, answer: AnswerData) -> None:
    """The wait on each fleet that was replayed, against its cost. A line joins the fleets of the same types."""
    figures = answer.figures()
    rows = [row for row in answer.tables["curve"].rows() if row["wait"] is not None]
    if not rows:
        raise NothingToShow("No fleet was replayed on which the jobs start.")
    money = Money.of_figures(figures)
    month = money.monthly(1) or 1
    ax = canvas.ax
    entries: dict[str, Any] = {}
    by_types = defaultdict(list)
    for row in sorted(rows, key=lambda row: not row["chosen"]):
        by_types[" and ".join(sorted(each.partition(" ")[2] for each in row["types"].split(", ")))].append(row)
    for number, (name, alike) in enumerate(by_types.items()):
        colour = _CURVE_COLOURS[number] if number < len(_CURVE_COLOURS) else GREY
        alike.sort(key=lambda row: row["cost"])
        (line,) = ax.plot([row["cost"] * month for row in alike], [row["wait"] for row in alike], color=colour)
        entries.setdefault((name or "no new node") if colour != GREY else "other types", line)
        for row in alike:
            place = (row["cost"] * month, row["wait"])
            marker, size = ("D", 9) if row["chosen"] else (_MARKER_IF_MEETS[row["meets"]], 6)
            ax.plot(*place, marker, color=colour, markersize=size, clip_on=False, zorder=3)
            if row["chosen"]:
                # Below a wait of 0 are the labels of the axis.
                offset, side = ((-9, -4), "top") if row["wait"] else ((-9, 4), "bottom")
                ax.annotate(literal(row["types"]), place, offset, textcoords="offset points", ha="right", va=side)
    for name, marker in {"chosen": "D", "meets the target": "o", "misses it": "x"}.items():
        (entries[name],) = ax.plot([], [], marker, color=GREY)
    if any(row["meets"] is None for row in rows):
        (entries["depends on the queues' weights"],) = ax.plot([], [], _MARKER_IF_MEETS[None], color=GREY)
    entries["target"] = ax.axhline(figures["target_wait"], color=RED, linestyle="--", linewidth=1)
    if figures["bound"]:
        entries["proved lower bound"] = ax.axvline(figures["bound"] * month, color=GREY, linestyle=":")
    top = 2 * max(30, figures["target_wait"], *(row["wait"] for row in rows))
    ax.set_yscale("symlog", linthresh=60, linscale=0.5)
    ticks = {seconds: text for seconds, text in _TICKS.items() if seconds <= top}
    ax.set_yticks(list(ticks), list(ticks.values()))
    ax.minorticks_off()
    ax.set_ylim(0, top)
    ax.set_xlim(0, 1.08 * rows[-1]["cost"] * month or 1)
    canvas.count_ticks(ax.xaxis, whole=False)
    ax.grid(color=FAINT)
    canvas.legend(entries)
    wait = percentile_name(figures["percentile"])
    canvas.label("Cost against wait", f"cost of the new nodes{money.axis_unit}", wait)


def policies_of_batch(canvas: Canvas, answer: StoredRuns, scenario: str = "") -> None:
    """The median, 95th percentile and longest wait of the jobs in each run of a simulation."""
    _percentile_bars(canvas, *_stored_waits(answer, scenario))


def waits_of_batch(canvas: Canvas, answer: StoredRuns, scenario: str = "") -> None:
    """For each run of a simulation, the share of jobs that wait no longer than a time."""
    _distributions(canvas, *_stored_waits(answer, scenario))


def _stored_waits(answer: StoredRuns, scenario: str) -> tuple[Waits, str]:
    """The waits of the first runs of one scenario, and a title for them."""
    rows = answer.tables["runs"].rows()
    if scenario and all(row["scenario"] != scenario for row in rows):
        raise InputError(f"plot: scenario: there is no scenario {scenario!r}")
    runs = {
        number: row
        for number, row in enumerate(rows)
        if row["question"] == "simulate" and row.get("jobs") and scenario in ("", row["scenario"])
    }
    if not runs:
        raise NothingToShow("No run is a simulation with jobs.")
    first = next(iter(runs.values()))["scenario"]
    of_first = {number: row for number, row in runs.items() if row["scenario"] == first}
    runs = of_first if len(of_first) > 1 else runs
    varied = [
        name for name in ("scenario", *answer.figures()["swept"]) if len({cell(row[name]) for row in runs.values()}) > 1
    ]
    compared = {}
    for number, row in list(runs.items())[: len(PALETTE)]:
        values = (row[name] if isinstance(row[name], str) else f"{name} {cell(row[name])}" for name in varied)
        compared[", ".join(values) or first] = final_waits(answer.details("jobs", number).to_dict(as_series=False))
    return compared, f"Waits side by side{first_of(len(compared), len(runs), 'runs')}"


def _longest_finite(groups: Sequence[NDArray[np.float64]]) -> float:
    if not any(each.any() for each in groups):
        raise NothingToShow("No job waits.")
    return max(float(each[np.isfinite(each)].max(initial=0)) for each in groups)


def _distributions(canvas: Canvas, groups: Waits, title: str, whole: NDArray[np.float64] | None = None) -> None:
    """`whole` holds all the groups' jobs, and is drawn over them."""
    right = max(_longest_finite([*groups.values()] if whole is None else [whole]) * 1.3, 60)
    ax = canvas.ax
    curves = [(name, seconds, colour) for (name, seconds), colour in zip(groups.items(), PALETTE, strict=False)]
    title += first_of(len(curves), len(groups), "groups")
    if whole is not None:
        curves.append(("all jobs", whole, GREY if groups else BLUE))
    lines = {}
    for name, seconds, colour in curves:
        times = np.unique(seconds[np.isfinite(seconds)])
        times = np.concatenate([[0], times[:: len(times) // _MOST_STEPS + 1], times[-1:], [right]])
        shares = np.sort(seconds).searchsorted(times, "right") / max(len(seconds), 1)
        width = 2.4 if seconds is whole else 1.3
        (lines[name],) = ax.step(times, shares, where="post", color=colour, linewidth=width)
    ax.set_xscale("symlog", linthresh=60, linscale=0.5)
    ticks = {seconds: text for seconds, text in _TICKS.items() if seconds <= right}
    ax.set_xticks(list(ticks), list(ticks.values()))
    ax.minorticks_off()
    ax.set_xlim(0, right)
    ax.set_ylim(0, 1.03)
    canvas.share_ticks(ax.yaxis)
    ax.grid(color=FAINT)
    canvas.legend(lines if len(lines) > 1 else {})
    if whole is not None and (unstarted := int(np.isinf(whole).sum())):
        title += f", of which {unstarted:,} did not start"
    canvas.label(title, "wait", "jobs that wait no longer")


def _percentile_bars(canvas: Canvas, runs: Waits, title: str) -> None:
    """A wait that is not over runs to the edge."""
    longest = _longest_finite(list(runs.values())) or 1.0
    unit_name, unit = time_unit(longest)
    ax = canvas.ax
    height = 0.8 / len(_PERCENTILES)
    for row, seconds in enumerate(runs.values()):
        for place, (share, colour) in enumerate(_PERCENTILES.values() if len(seconds) else ()):
            wait = wait_percentile(seconds, share)
            is_over = wait < math.inf
            middle = row + (place - 1) * height
            length = (wait if is_over else 1.05 * longest) / unit
            ax.barh(middle, length, height * 0.9, color=colour, hatch="" if is_over else "///", linewidth=0)
            note = duration(wait) if is_over else "not over"
            style: dict[str, Any] = {} if is_over else {"color": RED}
            ax.annotate(note, (length, middle), (4, 0), textcoords="offset points", va="center", fontsize=8.5, **style)
    canvas.rows(len(runs), list(runs), extra_height=0.35 * len(runs))
    ax.set_xlim(0, 1.25 * longest / unit)
    canvas.count_ticks(ax.xaxis, whole=False)
    ax.grid(axis="x", color=FAINT)
    canvas.legend({name: colour for name, (_, colour) in _PERCENTILES.items()})
    canvas.label(title, f"wait, in {unit_name}")
