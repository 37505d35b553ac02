"""Pictures of a rollout."""

from __future__ import annotations

from podfit.output.protocols import AnswerData
from podfit.plots.canvas import GREEN, GREY, MOST_ROWS, RED, Canvas, NothingToShow, first_of


def progress(canvas: Canvas, answer: AnswerData) -> None:
    """Each changed workload's pods where its rollout ends or, if it sticks in any trial, where it sticks."""
    every = [row for row in answer.tables["workloads"].rows() if row["pods"] is not None]
    if not every:
        raise NothingToShow("No workload was rolled out.")
    rows = every[:MOST_ROWS]
    trials = answer.figures()["trials"]
    layers = {
        "updated": [row["updated"] for row in rows],
        "old": [row["old"] for row in rows],
        "pending": [row["pending"] for row in rows],
    }
    notes = [
        f"sticks in {row['failed_trials']} of {trials} trials" if row["failed_trials"] else f"peak {row['peak_pods']:,}"
        for row in rows
    ]
    canvas.bars([row["workload"] for row in rows], layers, {"updated": GREEN, "old": GREY, "pending": RED}, notes=notes)
    canvas.label(f"How far the release gets{first_of(len(rows), len(every), 'workloads')}", "pods")
