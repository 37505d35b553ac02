"""The feasibility and score matrices as heat maps."""

from __future__ import annotations

from typing import Any

import numpy as np

from podfit.plots.canvas import BLUE, FAINT, MOST_ROWS, Canvas, NothingToShow, and_others, bands, first_of, literal
from podfit.plots.protocols import EncodedAnswer
from podfit.solver.matrices import PodNodeMatrices, matrices_of

_MOST_KINDS = 30
_MOST_BANDS = 300


def feasibility(canvas: Canvas, matrices: PodNodeMatrices) -> None:
    """The nodes on which each kind of pending pod passes every filter, before any of them is placed."""
    from matplotlib.colors import LinearSegmentedColormap

    rows, columns, edges = _layout(matrices)
    share = np.add.reduceat(matrices.feasible[np.ix_(rows, columns)], edges[:-1], axis=1, dtype=float) / np.diff(edges)
    _draw(canvas, matrices, share, LinearSegmentedColormap.from_list("", [FAINT, BLUE]), vmin=0, vmax=1)
    canvas.legend({"passes": BLUE, "is refused": FAINT})
    _label(canvas, matrices, "Where pods can go")


def scores(canvas: Canvas, matrices: PodNodeMatrices) -> None:
    """kube-scheduler's score of each node for each kind of pending pod, before any is placed. Grey nodes refuse it."""
    from matplotlib import colormaps

    rows, columns, edges = _layout(matrices)
    cells = np.ix_(rows, columns)
    passing = np.add.reduceat(matrices.feasible[cells], edges[:-1], axis=1, dtype=int)
    if not passing.any():
        raise NothingToShow("No pending pod passes on any node.")
    below = (matrices.score[cells] - matrices.score[cells].max(axis=1, keepdims=True)) * matrices.feasible[cells]
    mean = np.ma.masked_where(passing == 0, np.add.reduceat(below, edges[:-1], axis=1) / np.maximum(passing, 1))
    palette = colormaps["viridis"].with_extremes(bad=FAINT)
    mesh = _draw(canvas, matrices, mean, palette, vmin=min(mean.min(), -1), vmax=0)
    bar = canvas.ax.figure.colorbar(mesh, cax=canvas.ax.inset_axes((1.02, 0, 0.025, 1)))
    bar.set_label("points from the pod's best", fontsize=9)
    bar.ax.tick_params(labelsize=9)
    canvas.count_ticks(bar.ax.yaxis)
    _label(canvas, matrices, "Which nodes pods prefer")


def plan_feasibility(canvas: Canvas, answer: EncodedAnswer) -> None:
    feasibility(canvas, matrices_of(answer.prepared, _MOST_KINDS))


def plan_scores(canvas: Canvas, answer: EncodedAnswer) -> None:
    scores(canvas, matrices_of(answer.prepared, _MOST_KINDS))


plan_feasibility.__doc__ = feasibility.__doc__
plan_scores.__doc__ = scores.__doc__


def _layout(matrices: PodNodeMatrices) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The signatures with most pods; the nodes, with like next to like if they are many; and the edges of bands."""
    if not matrices.feasible.size:
        raise NothingToShow("There are no pending pods." if matrices.nodes else "There are no nodes.")
    rows = np.argsort([-len(each) for each in matrices.pods], kind="stable")[:_MOST_KINDS]
    columns = np.arange(len(matrices.nodes))
    if len(columns) > MOST_ROWS:
        columns = np.lexsort([-matrices.score[rows].sum(axis=0), *~matrices.feasible[rows[::-1]]])
    return rows, columns, bands(len(columns), _MOST_BANDS)


def _draw(canvas: Canvas, matrices: PodNodeMatrices, values: np.ndarray, palette: Any, vmin: float, vmax: float) -> Any:
    ax = canvas.ax
    rows, columns, edges = _layout(matrices)
    named = len(columns) <= MOST_ROWS
    lines = {"edgecolors": ax.get_facecolor(), "linewidth": 1} if named else {"rasterized": True}
    mesh = ax.pcolormesh(edges, np.arange(len(rows) + 1) - 0.5, values, cmap=palette, vmin=vmin, vmax=vmax, **lines)
    names = [and_others(matrices.pods[row][0], len(matrices.pods[row])) for row in rows]
    canvas.rows(len(rows), names, extra_height=0.09 * min(max(map(len, matrices.nodes)), 20) if named else 0)
    if named:
        ax.set_xticks(columns + 0.5, [literal(name, 20) for name in matrices.nodes], rotation=90)
        ax.tick_params(axis="x", length=0)
    else:
        canvas.count_ticks(ax.xaxis)
    ax.spines[["left", "bottom"]].set_visible(False)
    return mesh


def _label(canvas: Canvas, matrices: PodNodeMatrices, title: str) -> None:
    across = "nodes, with like next to like" if len(matrices.nodes) > MOST_ROWS else ""
    canvas.label(title + first_of(_MOST_KINDS, matrices.kinds, "kinds, those with most pods"), across)
