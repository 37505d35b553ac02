"""The feasibility and score matrices as heat maps."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from podfit.plots.canvas import BLUE, FAINT, MOST_ROWS, Canvas, NothingToShow, and_others, bands, first_of, literal
from podfit.questions.matrices import Matrices, matrices_of

if TYPE_CHECKING:
    from podfit.questions.place import Plan

_MOST_KINDS, _MOST_BANDS = 30, 300


def feasibility(canvas: Canvas, result: Matrices) -> None:
    """The nodes on which each kind of pending pod passes every filter, before any of them is placed."""
    from matplotlib.colors import LinearSegmentedColormap

    rows, columns, edges = _layout(result)
    share = np.add.reduceat(result.feasible[np.ix_(rows, columns)], edges[:-1], axis=1, dtype=float) / np.diff(edges)
    _draw(canvas, result, share, LinearSegmentedColormap.from_list("", [FAINT, BLUE]), vmin=0, vmax=1)
    canvas.legend({"passes": BLUE, "is refused": FAINT})
    _label(canvas, result, "Where pods can go")


def scores(canvas: Canvas, result: Matrices) -> None:
    """kube-scheduler's score of each node for each kind of pending pod, before any is placed. Grey nodes refuse it."""
    from matplotlib import colormaps

    rows, columns, edges = _layout(result)
    cells = np.ix_(rows, columns)
    passing = np.add.reduceat(result.feasible[cells], edges[:-1], axis=1, dtype=int)
    if not passing.any():
        raise NothingToShow("No pending pod passes on any node.")
    below = (result.score[cells] - result.score[cells].max(axis=1, keepdims=True)) * result.feasible[cells]
    mean = np.ma.masked_where(passing == 0, np.add.reduceat(below, edges[:-1], axis=1) / np.maximum(passing, 1))
    palette = colormaps["viridis"].with_extremes(bad=FAINT)
    mesh = _draw(canvas, result, mean, palette, vmin=min(mean.min(), -1), vmax=0)
    bar = canvas.ax.figure.colorbar(mesh, cax=canvas.ax.inset_axes((1.02, 0, 0.025, 1)))
    bar.set_label("points from the pod's best", fontsize=9)
    bar.ax.tick_params(labelsize=9)
    canvas.count_ticks(bar.ax.yaxis)
    _label(canvas, result, "Which nodes pods prefer")


def plan_feasibility(canvas: Canvas, result: Plan) -> None:
    feasibility(canvas, matrices_of(result.prepared, _MOST_KINDS))


def plan_scores(canvas: Canvas, result: Plan) -> None:
    scores(canvas, matrices_of(result.prepared, _MOST_KINDS))


plan_feasibility.__doc__, plan_scores.__doc__ = feasibility.__doc__, scores.__doc__


def _layout(result: Matrices) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The signatures with most pods; the nodes, with like next to like if they are many; and the edges of bands."""
    if not result.feasible.size:
        raise NothingToShow("There are no pending pods." if result.nodes else "There are no nodes.")
    rows = np.argsort([-len(each) for each in result.pods], kind="stable")[:_MOST_KINDS]
    columns = np.arange(len(result.nodes))
    if len(columns) > MOST_ROWS:
        columns = np.lexsort([-result.score[rows].sum(axis=0), *~result.feasible[rows[::-1]]])
    return rows, columns, bands(len(columns), _MOST_BANDS)


def _draw(canvas: Canvas, result: Matrices, values: np.ndarray, palette: Any, vmin: float, vmax: float) -> Any:
    ax, (rows, columns, edges) = canvas.ax, _layout(result)
    named = len(columns) <= MOST_ROWS
    lines = {"edgecolors": ax.get_facecolor(), "linewidth": 1} if named else {"rasterized": True}
    mesh = ax.pcolormesh(edges, np.arange(len(rows) + 1) - 0.5, values, cmap=palette, vmin=vmin, vmax=vmax, **lines)
    names = [and_others(result.pods[row][0], len(result.pods[row])) for row in rows]
    canvas.rows(len(rows), names, extra_height=0.09 * min(max(map(len, result.nodes)), 20) * named)
    if named:
        ax.set_xticks(columns + 0.5, [literal(name, 20) for name in result.nodes], rotation=90)
        ax.tick_params(axis="x", length=0)
    else:
        canvas.count_ticks(ax.xaxis)
    ax.spines[["left", "bottom"]].set_visible(False)
    return mesh


def _label(canvas: Canvas, result: Matrices, title: str) -> None:
    across = "nodes, with like next to like" * (len(result.nodes) > MOST_ROWS)
    canvas.label(title + first_of(_MOST_KINDS, result.kinds, "kinds, those with most pods"), across)
