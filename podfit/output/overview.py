"""What a report opens with, for a reader who decides and does not run the cluster."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from podfit.output.tables import Section, Table


class KeyFigure(NamedTuple):
    label: str
    value: str
    note: str = ""


class Topic(NamedTuple):
    """A plot, by name, and the sentences and tables of the summary that go with it."""

    title: str
    plot: str
    parts: Sequence[str | Section]


@dataclass(frozen=True)
class Overview:
    """The opening of a report.

    It claims no more than the verdict. The rest of the report leaves out what is shown here.
    """

    headline: str
    figures: Sequence[KeyFigure]
    remarks: Sequence[str]
    steps: Section
    """As `steps_section` makes it."""
    topics: Sequence[Topic]


def steps_section(phrases: Iterable[str]) -> Section:
    """What to do next. The phrases are in the order in which to act."""
    rows = [(number, f"{phrase[0].upper()}{phrase[1:]}.") for number, phrase in enumerate(phrases, 1)]
    return Section("What to do next", Table.of_rows({"step": int, "action": str}, rows), is_list=True)
