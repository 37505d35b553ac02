"""Arrivals that are dates or Unix times. The earliest of all the tables is time 0."""

from __future__ import annotations

import re

from msgspec.structs import replace

from podfit.encoding.errors import InputError
from podfit.scenarios.formats.dates import LEAST_UNIX_TIME, date_seconds, in_seconds, puts_day_first
from podfit.scenarios.formats.rows import TableRow, TableRows
from podfit.scenarios.inventory import Inventory, PodRecord

_is_serial_date = re.compile(r"4[0-9]{4}([.,][0-9]+)?").fullmatch
"""Spreadsheets count days from 1900. These are from 2009 to 2036."""


class ArrivalTimes:
    """A pod has its date as its arrival until `finish_table`. An inventory that has a time 0 already keeps it."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._given_start = inventory.clock_start
        self._dates: dict[str, float] = {}
        """By pod, in seconds since 1970."""
        self._day_first: bool | None = None
        self._first_rows: dict[bool, str] = {}
        """Of this table: the place of the first arrival that is a date, and of the first that is not."""

    def start_table(self, table: TableRows) -> None:
        self._first_rows = {}
        titles = [table.titles[name] for name in ("arrival", "deletion_time") if name in table.titles]
        indices = [table.sheet.header.index(title) for title in titles]
        cells = [cell for index in indices for _, row in table.sheet.rows for cell in row[index : index + 1] if cell]
        self._day_first = puts_day_first(cell for cell in cells if not cell.isdigit())
        has_unit = "arrival" in table.columns and table.columns["arrival"].unit
        if not has_unit and all(map(_is_serial_date, cells)) and not all(map(str.isdigit, cells)):
            raise InputError(
                f"{table.sheet.source}: {titles[0]}: {cells[0]} may be a spreadsheet's number for a date; if so, title "
                "the column `arrival (days)` or save it as dates, and otherwise title it `arrival (s)`"
            )

    def read(self, row: TableRow, column: str) -> tuple[float, bool]:
        """The seconds, and whether they count from 1970. An empty cell is time 0."""
        if column not in row.cells:
            return 0.0, False
        seconds = None
        if not row.cells[column].isdigit():
            seconds = row.get(column, lambda text: date_seconds(text, self._day_first), None)
        is_date = seconds is not None
        if seconds is None:
            seconds = in_seconds(row.seconds(column) or 0.0)
            is_date = seconds >= LEAST_UNIX_TIME
        self._first_rows.setdefault(is_date, row.place)
        if other := self._first_rows.get(not is_date):
            raise InputError(f"{row.place}: {row.table.titles[column]}: dates and spans of time are mixed; see {other}")
        return seconds, is_date

    def note_dated(self, pod: str, date: float) -> None:
        self._dates[pod] = date

    def finish_table(self) -> None:
        """Counts the arrivals of all dated pods from time 0."""
        if True not in self._first_rows or not self._dates:
            return
        entries = self._inventory.entries
        first = min(self._dates, key=self._dates.__getitem__)
        start = self._dates[first] if self._given_start is None else self._given_start
        if self._dates[first] < start:
            raise InputError(
                f"{entries[first].source}: it arrives before the cluster's time 0; load the tables together"
            )
        self._inventory.clock_start = start
        for name, date in self._dates.items():
            if isinstance(record := entries[name], PodRecord):
                entries[name] = replace(record, arrival=round(date - start, 6))
