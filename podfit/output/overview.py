"""What a report opens with, for a reader who decides and does not run the cluster."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from podfit.output.tables import Section


class KeyFigure(NamedTuple):
    label: str
    value: str
    note: str = ""


@dataclass(frozen=True)
class Overview:
    """It claims no more than the verdict. The rest of the report leaves out what is shown here."""

    headline: str
    figures: Sequence[KeyFigure]
    remarks: Sequence[str]
    steps: Section
    """What to do next, in a table whose last column has the steps."""
    plots: Sequence[str]
    """By name."""
    parts: Sequence[str | Section]
    """Sentences and tables of the summary."""
