"""A table of jobs that says when each started and ended, and not how long it ran."""

from __future__ import annotations

from collections.abc import Sequence

from podfit.encoding.caveats import caveat
from podfit.encoding.errors import InputError
from podfit.scenarios.formats import columns
from podfit.scenarios.formats.columns import Column
from podfit.scenarios.formats.dates import date_seconds, in_seconds, puts_day_first
from podfit.scenarios.formats.decoding import located
from podfit.scenarios.formats.sheets import Notation, Sheet
from podfit.scenarios.formats.unknown_columns import may_hold_times
from podfit.scenarios.inventory import Inventory
from podfit.scenarios.traces.gaps import TraceGaps

_NO_TIME = ("", "none", "null", "nan", "nat", "n/a", "na", "unknown", "-", "-1")


def with_durations(sheet: Sheet, inventory: Inventory) -> Sheet:
    """Such a table with `duration` in place of the ends; any other as it is. A job that lacks either is left out.

    The starts are the arrivals, if no other column may hold those.
    """
    meanings = [columns.column_or_job_column(title) for title in sheet.header]
    names = [column.name if column else "" for column in meanings]
    if columns.job_columns(sheet.header) is None or "duration" in names or not {"start", "end"} <= set(names):
        return sheet
    job, start, end = map(names.index, ("job", "start", "end"))
    padded = [
        (place, [*cells, *[""] * (len(names) - len(cells))]) for place, cells in sheet.rows if cells != sheet.header
    ]
    day_first = puts_day_first(cells[index] for _, cells in padded for index in (start, end))
    may_have_arrivals = "arrival" in names or any(
        may_hold_times(title, {cells[index] for _, cells in padded})
        for index, title in enumerate(sheet.header)
        if not names[index]
    )
    header = list(sheet.header)
    header[end] = "duration"
    if may_have_arrivals:
        del header[start]
    else:
        header[start] = "arrival"
        inventory.caveats.append(caveat("start-arrivals", sheet.source))
    gaps = TraceGaps()
    rows: list[tuple[str, Sequence[str]]] = []
    for place, cells in padded:
        if cells[start].lower() in _NO_TIME or cells[end].lower() in _NO_TIME:
            gaps.unknown.append(cells[job] or place)
            continue
        with located(f"{sheet.source}: {place}: {sheet.header[start]} and {sheet.header[end]}"):
            cells[end] = f"{_span(cells[start], cells[end], day_first, sheet.notation):.6f}s"
        if may_have_arrivals:
            del cells[start]
        rows.append((place, cells))
    gaps.note_in(inventory, sheet.source)
    return sheet._replace(header=header, rows=rows)


def _span(start: str, end: str, day_first: bool | None, notation: Notation) -> float:
    """The seconds between two dates, Unix times, or times from the start of the trace."""
    first, last = (
        date_seconds(text, day_first) or in_seconds(columns.seconds(Column("duration"), text, notation))
        for text in (start, end)
    )
    if last < first:
        raise InputError(f"{end[:60]!r} is before {start[:60]!r}")
    return last - first
