"""The pictures of how much all demand can grow."""

from __future__ import annotations

from podfit.output.protocols import AnswerData
from podfit.output.text import number
from podfit.plots.canvas import BLUE, GREY, ORANGE, Canvas, NothingToShow, first_of

_MOST_LIMITS = 12
_AXIS = "growth over today's demand"


def _note(factor: float, day: str | None) -> str:
    growth = f"+{number(round((factor - 1) * 100, 1))}%"
    return f"{growth}, until {day}" if day else growth


def growth(canvas: Canvas, answer: AnswerData) -> None:
    """How much all demand can grow under kube-scheduler, with each new pod bound as planned, and at most."""
    figures = answer.figures()
    factors = {"kube-scheduler": figures["growth"], "best plan found": figures["value"]}
    if figures["bound"] is not None:
        factors["proved upper bound"] = figures["bound"]
    if max(factors.values()) == 1:
        raise NothingToShow("No room to grow was found.")
    notes = [_note(factor, figures["runs_out"] if at == 0 else None) for at, factor in enumerate(factors.values())]
    canvas.bars(list(factors), {"": [each - 1 for each in factors.values()]}, {"": BLUE}, notes=notes)
    if figures["bound"] is not None:
        canvas.ax.patches[-1].set_facecolor(GREY)
    canvas.share_ticks(canvas.ax.xaxis)
    canvas.label(f"Room to grow, limited by {figures['limited_by']}", _AXIS)


def limits(canvas: Canvas, answer: AnswerData) -> None:
    """The growth at which each resource, quota or workload would end it. The nearest comes first."""
    every = answer.tables["limits"].rows()
    rows = every[:_MOST_LIMITS]
    if not any(row["growth"] > 1 for row in rows):
        raise NothingToShow("No room to grow was found.")
    names = [f"{row['limited_by']}: {row['subject']}" for row in rows]
    notes = [_note(row["growth"], row["runs_out"]) for row in rows]
    canvas.bars(names, {"": [row["growth"] - 1 for row in rows]}, {"": BLUE}, notes=notes, longest=44)
    canvas.ax.patches[0].set_facecolor(ORANGE)
    canvas.share_ticks(canvas.ax.xaxis)
    canvas.label(f"What ends the growth{first_of(len(rows), len(every), 'limits')}", _AXIS)
