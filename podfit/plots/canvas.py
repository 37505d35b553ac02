"""What all pictures share: size, colours, labels, legends and stacked bars."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from podfit.output.text import number, printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BLUE = "#3b75af"
ORANGE = "#ef9b36"
GREEN = "#4f9d69"
RED = "#c8443c"
PURPLE = "#8e6bb8"
TEAL = "#62bfc0"
PINK = "#e58fbe"
YELLOW = "#d9c94a"
BROWN = "#94684f"
SKY = "#a3c4e8"
PALETTE = (BLUE, ORANGE, GREEN, PURPLE, TEAL, PINK, YELLOW, BROWN, RED, SKY)
GREY = "#8c929b"
FAINT = "#8c929b30"
"""Like `GREY`, it shows on light and on dark backgrounds."""
MOST_ROWS = 40
"""The most rows that a picture names one by one."""
_TIME_UNITS = (("days", 86_400), ("hours", 3_600), ("minutes", 60))
# Inches.
_WIDTH = 8.5
_HEIGHT = 3.6
_ROW_HEIGHT = 0.22
_MARGINS = 1.15


class NothingToShow(Exception):
    """Raised before anything is drawn, with a sentence for the reader."""


def literal(text: object, longest: int = 36) -> str:
    """Text that matplotlib shows as it is. Long names lose their middle, since they often differ at the end."""
    shown = printable(str(text))
    if len(shown) > longest:
        shown = f"{shown[: longest // 2]}…{shown[1 - (longest + 1) // 2 :]}"
    return shown.replace("$", r"\$")


def rounded(value: float) -> str:
    """A number as text, with one decimal from 100 on and two below."""
    if abs(value) < 1:
        return number(float(value))
    return number(round(float(value), 1 if abs(value) >= 100 else 2))


def time_unit(longest: float) -> tuple[str, int]:
    """The name and the seconds of the unit for an axis that reaches to so many seconds."""
    return next(((name, unit) for name, unit in _TIME_UNITS if longest >= 3 * unit), ("seconds", 1))


def colours_for(names: Sequence[str]) -> dict[str, str]:
    return {name: PALETTE[at % len(PALETTE)] for at, name in enumerate(names)}


class Canvas:
    """One pair of axes, made when first used. The caller's own axes keep their size."""

    def __init__(self, ax: Axes | None = None, *, pyplot: bool = True) -> None:
        self._given = ax
        self._pyplot = pyplot

    @cached_property
    def ax(self) -> Axes:
        ax = self._given
        if ax is None:
            if self._pyplot:
                from matplotlib.pyplot import figure
            else:
                from matplotlib.figure import Figure as figure  # type: ignore[assignment]
            ax = figure(figsize=(_WIDTH, _HEIGHT), layout="constrained").add_subplot()
        ax.spines[["top", "right"]].set_visible(False)
        ax.spines[["left", "bottom"]].set_color(GREY)
        ax.tick_params(labelsize=9, color=GREY)
        ax.set_axisbelow(True)
        return ax

    def _resize(self, height: float, *, only_grow: bool = False) -> None:
        if self._given is None:
            figure: Any = self.ax.figure
            figure.set_size_inches(_WIDTH, max(height, figure.get_figheight()) if only_grow else height)

    def say(self, sentence: str) -> None:
        self._resize(0.7)
        self.ax.set_axis_off()
        self.ax.text(0.5, 0.5, literal(sentence, 120), ha="center", va="center", transform=self.ax.transAxes)

    def label(self, title: str, x: str = "", y: str = "") -> None:
        self.ax.set_title(literal(title, 100), loc="left", fontsize=11, fontweight="bold", wrap=True)
        self.ax.set_xlabel(literal(x, 100), fontsize=9)
        self.ax.set_ylabel(literal(y, 60), fontsize=9)

    def footnote(self, sentence: str) -> None:
        """A line below all else."""
        if self._given is None:
            figure: Any = self.ax.figure
            self._resize(figure.get_figheight() + _ROW_HEIGHT)
        above = self.ax.xaxis.label if self.ax.axison else self.ax
        self.ax.annotate(
            literal(sentence, 90),
            (0.5, 0),
            (0, -4),
            xycoords=above,
            textcoords="offset points",
            ha="center",
            va="top",
            fontsize=8.5,
            color=RED,
        )

    def legend(self, entries: Mapping[str, Any], title: str = "") -> None:
        """Each entry is a colour or an artist. It stands to the right, where it hides nothing."""
        from matplotlib.patches import Patch

        if entries:
            lines = len(entries) + 1 if title else len(entries)
            self._resize(0.19 * lines + 0.7, only_grow=True)
            self.ax.legend(
                [Patch(facecolor=each) if isinstance(each, str) else each for each in entries.values()],
                [literal(name, 32) for name in entries],
                title=literal(title, 32),
                loc="upper left",
                bbox_to_anchor=(1.01, 1),
                frameon=False,
                fontsize=8.5,
                title_fontsize=8.5,
                borderaxespad=0,
            )

    def rows(self, count: int, names: Sequence[str] | None = None, longest: int = 36, extra_height: float = 0) -> None:
        """Rows 0 to `count` - 1, from the top. Without names they share a fixed height."""
        self.ax.set_ylim(count - 0.5, -0.5)
        if names is None:
            self._resize(4.5)
            self.count_ticks(self.ax.yaxis)
        else:
            self._resize(_MARGINS + extra_height + max(_ROW_HEIGHT * count, min(0.38 * count, 2.6)))
            self.ax.set_yticks(range(count), [literal(name, longest) for name in names])
            self.ax.tick_params(axis="y", length=0)

    @staticmethod
    def count_ticks(axis: Any, whole: bool = True) -> None:
        from matplotlib.ticker import MaxNLocator

        axis.set_major_locator(MaxNLocator(6, integer=whole, steps=[1, 2, 5, 10], min_n_ticks=1))
        axis.set_major_formatter(lambda value, _: number(float(value) + 0.0))

    @staticmethod
    def share_ticks(axis: Any) -> None:
        axis.set_major_formatter(lambda value, _: f"{number(float(value) * 100)}%")

    def bars(
        self,
        names: Sequence[str],
        layers: Mapping[str, ArrayLike],
        colours: Mapping[str, str] | None = None,
        *,
        notes: Sequence[str] | None = None,
        longest: int = 36,
        legend: str = "",
    ) -> None:
        """A stacked bar for each name, with a note at its end: by default, its length. Empty layers are left out."""
        ax = self.ax
        total = np.zeros(len(names))
        colours = colours or colours_for(list(layers))
        shown = {name: np.asarray(values, float) for name, values in layers.items() if np.any(values)}
        for name, values in shown.items():
            ax.barh(range(len(names)), values, 0.7, total, color=colours[name], linewidth=0)
            total = total + values
        notes = list(map(rounded, total)) if notes is None else notes
        for row, note in enumerate(notes):
            ax.annotate(literal(note), (total[row], row), (4, 0), textcoords="offset points", va="center", fontsize=8.5)
        self.rows(len(names), names, longest)
        ax.set_xlim(0, (total.max() or 1) * (1.04 + 0.02 * min(max(map(len, notes)), 36)))
        ax.grid(axis="x", color=FAINT)
        self.count_ticks(ax.xaxis, whole=not np.any(total % 1))
        self.legend({name: colours[name] for name in shown if name}, legend)


def and_others(name: str, count: int) -> str:
    return f"{name} (+{count - 1:,})" if count > 1 else name


def first_of(shown: int, total: int, noun: str) -> str:
    """The words that own up to rows that are left out."""
    return f" ({shown:,} of {total:,} {noun})" if total > shown else ""


def bands(count: int, most: int) -> np.ndarray:
    """The edges of at most so many nearly equal runs of `count` rows."""
    return np.linspace(0, count, min(count, most) + 1).round().astype(int)
