"""The option `columns`, which says what the headers of a user's tables stand for."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from podfit.encoding.errors import InputError
from podfit.encoding.spec import Labels
from podfit.scenarios.formats.columns import (
    JOB_COLUMNS,
    NODE_COLUMNS,
    POD_COLUMNS,
    Column,
    column_of,
    column_or_job_column,
)
from podfit.scenarios.formats.decoding import suggestion
from podfit.scenarios.formats.sheets import Sheet

IGNORE = "ignore"


def column_pairs(given: Mapping[str, str] | Sequence[str] | Labels | str) -> Labels:
    """Each column of podfit's with the header that holds it, from a mapping or from text like `job=id,gpu=cards`."""
    pairs: list[tuple[str, str]] = []
    entries: Iterable[object] = given.items() if isinstance(given, Mapping) else given
    for entry in [given] if isinstance(given, str) else entries:
        if isinstance(entry, tuple):
            title, headers = map(str, entry)
            pairs += [(title, header) for header in (headers.split(",") if title == IGNORE else [headers])]
        else:
            pairs += [(title, header) for title, _, header in (item.partition("=") for item in str(entry).split(","))]
    pairs = [(title.strip(), header.strip()) for title, header in pairs]
    for title, header in pairs:
        if not header:
            raise InputError(f"columns: {title[:60]!r} is not of the form COLUMN=HEADER, as in arrival=submitted")
        if title != IGNORE and column_or_job_column(title) is None:
            hint = suggestion(title, (*POD_COLUMNS, *NODE_COLUMNS, *JOB_COLUMNS, IGNORE))
            raise InputError(f"columns: podfit has no column {title[:60]!r}{hint}; write COLUMN=HEADER")
    return tuple(pairs)


class Renaming:
    """Headers are matched whatever their letter case."""

    def __init__(self, pairs: Labels = ()) -> None:
        self._titles = {header.casefold(): title for title, header in pairs}
        self._unseen = {header.casefold(): header for _, header in pairs}

    def meaning(self, header: str) -> Column | None:
        return column_or_job_column(self._titles.get(header.casefold(), header))

    def renamed(self, sheet: Sheet, *, of_nodes: bool) -> Sheet:
        """Without the columns to ignore, and without those whose place a named one takes."""
        titles = [self._titles.get(header.casefold()) for header in sheet.header]
        if of_nodes:
            # A trace beside it may have the same headers in another sense.
            titles = [None if column_of(header) else title for header, title in zip(sheet.header, titles, strict=True)]
        if not any(titles):
            return sheet
        taken = {column.name for title in titles if title and (column := column_or_job_column(title))}
        kept = {}
        for index, (header, title) in enumerate(zip(sheet.header, titles, strict=True)):
            self._unseen.pop(header.casefold(), None)
            own = column_or_job_column(header)
            if title != IGNORE and (title or own is None or own.name not in taken):
                kept[index] = title or header
        width = len(sheet.header)
        rows = (
            (place, [cell for index, cell in enumerate(cells) if index in kept or index >= width])
            for place, cells in sheet.rows
            if list(cells) != sheet.header
        )
        return sheet._replace(header=list(kept.values()), rows=rows)

    def check_all_seen(self) -> None:
        for header in self._unseen.values():
            raise InputError(f"columns: no table has the header {header[:60]!r}")
