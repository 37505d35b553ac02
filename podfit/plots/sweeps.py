"""Pictures of a batch."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np

from podfit.encoding.errors import InputError
from podfit.output.protocols import AnswerData
from podfit.output.text import cell
from podfit.plots.answers import count_bars
from podfit.plots.canvas import FAINT, GREEN, ORANGE, PALETTE, RED, Canvas, NothingToShow, bands, first_of, literal
from podfit.questions.registry import QUESTIONS

_OUTCOMES = {"passed": ("passed the check", GREEN), "unmet": ("did not pass", ORANGE), "error": ("failed", RED)}
_MOST_CATEGORIES = 12


def sweep(canvas: Canvas, answer: AnswerData, x: str = "", y: str = "", scenario: str = "") -> None:
    """A figure against a swept value, with a curve for each combination of the other swept values."""
    columns = answer.tables["runs"].columns
    swept = answer.figures()["swept"]
    for option, value, known in (("x", x, columns), ("y", y, columns), ("scenario", scenario, columns["scenario"])):
        if value and value not in known:
            raise InputError(f"plot: {option}: {value!r} is not one of {', '.join(list(dict.fromkeys(known))[:60])}")
    rows = [row for row in answer.tables["runs"].rows() if not row["error"] and scenario in ("", row["scenario"])]
    rows = [row for row in rows if all(row[name] is not None for name in (x, y) if name)]
    if not (rows := [row for row in rows if x or any(row[name] is not None for name in swept)]):
        raise NothingToShow("Nothing is swept.")
    rows = [row for row in rows if row["scenario"] == rows[0]["scenario"]]
    values = {name: {cell(row[name]) for row in rows} for name in swept if rows[0][name] is not None}
    x = x or max(values, key=lambda name: (name != "seed", _is_number(rows[0][name]), len(values[name])))
    question = QUESTIONS[rows[0]["question"]]
    compared = [] if y else [name for name in question.compared if any(row.get(name) is not None for row in rows)]
    y = y or next((name for name in question.headlines if name in columns), "proved_yes")
    if not all(isinstance(row[y], int | float | None) for row in rows):
        raise InputError(f"plot: y: {y!r} does not hold numbers")
    others = [name for name in values if name not in (x, "seed") and len(values[name]) > 1]
    combinations = {tuple(cell(row[name]) for name in others) for row in rows}
    if "policy" in values or len(combinations) * len(compared) > len(PALETTE):
        compared = []
    numeric = all(_is_number(row[x]) for row in rows)
    places = {name: at for at, name in enumerate(dict.fromkeys(cell(row[x]) for row in rows))}
    curves: defaultdict[str, defaultdict[float, list[float]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        combination = [cell(row[name]) for name in others]
        for column in compared or [y]:
            if row[column] is not None:
                label = [*combination, column.rpartition(".")[2]] if compared else combination
                curves[", ".join(label)][row[x] if numeric else places[cell(row[x])]].append(row[column])
    ax = canvas.ax
    lines = {}
    for (name, curve), colour, marker in zip(curves.items(), PALETTE, "osD^v<>pPX", strict=False):
        across = sorted(curve)
        low, mean, high = (np.array([of(curve[at]) for at in across], float) for of in (np.min, np.mean, np.max))
        style = marker + ("-" if numeric else ":")
        (lines[name],) = ax.plot(across, mean, style, color=colour, markersize=5 if len(across) < 40 else 2)
        ax.vlines(across, low, high, color=colour, linewidth=1)
    if numeric:
        canvas.count_ticks(ax.xaxis, whole=all(row[x] % 1 == 0 for row in rows))
    else:
        shown = bands(len(places), _MOST_CATEGORIES)[:-1].tolist()
        names = [literal(name, 24) for name, at in places.items() if at in shown]
        crowded = max(map(len, names)) * len(names) > 60
        ax.set_xticks(shown, names, rotation=30 if crowded else 0, ha="right" if crowded else "center")
    canvas.count_ticks(ax.yaxis, whole=all((row[y] or 0) % 1 == 0 for row in rows))
    ax.update_datalim([(ax.dataLim.x0 if curves else 0, 0)])
    ax.autoscale_view()
    ax.grid(color=FAINT)
    canvas.legend(lines if others or compared else {}, ", ".join(others))
    if any(len(each) > 1 for curve in curves.values() for each in curve.values()):
        y += " (mean and range)"
    canvas.label(f"{rows[0]['scenario']}{first_of(len(lines), len(curves), 'curves')}", x, y)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def outcomes(canvas: Canvas, answer: AnswerData) -> None:
    """How the runs of each scenario ended."""
    rows = answer.tables["runs"].rows()
    if not rows:
        raise NothingToShow("There are no runs.")
    rows.sort(key=lambda row: (not row["error"], bool(row["passed"])))
    shown = count_bars(canvas, [(row["scenario"], _outcome(row)) for row in rows], "scenarios", _OUTCOMES)
    canvas.label(f"Runs by scenario{shown}", "runs")


def _outcome(run: dict[str, Any]) -> str:
    if run["error"]:
        return "error"
    return "passed" if run["passed"] else "unmet"
