"""The tables of an Excel workbook."""

from __future__ import annotations

import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from podfit.encoding.caveats import listing
from podfit.encoding.errors import InputError
from podfit.scenarios.formats.rows import TableKind, kind_by_name
from podfit.scenarios.formats.sheets import (
    HEADER_SEARCH,
    Sheet,
    cell_text,
    header_among,
    normalized,
    settle_notation,
    with_units_in_header,
)
from podfit.scenarios.formats.unknown_columns import looks_like_data
from podfit.scenarios.limits import MAX_WORKBOOK_BYTES, MAX_WORKBOOK_CELLS

if TYPE_CHECKING:
    import openpyxl
    from openpyxl.worksheet.worksheet import Worksheet

_CELL_RANGE = re.compile(rb"(?:mergeCell|hyperlink)\s[^<>]*?ref=[\"']([A-Z]+[0-9]+:[A-Z]+[0-9]+)")
_FORMULA = re.compile(rb"<(?:\w+:)?f[ >/]")
_TOO_MANY_CELLS = f"spans more than the limit of {MAX_WORKBOOK_CELLS:,} cells; save the table as CSV"


class NoTableError(InputError):
    """A workbook in which no sheet has a header."""


class Tab(NamedTuple):
    """A sheet of a workbook that is not empty."""

    title: str
    table: Sheet | None
    """None if it is hidden, or has no header."""
    has_figures: bool

    @property
    def kind(self) -> TableKind | None:
        return kind_by_name(f"{self.title}.xlsx")

    @property
    def is_catalog(self) -> bool:
        return self.kind is None and re.search("catalog|pric", self.title.lower()) is not None


class _WorksheetRow(NamedTuple):
    number: int
    cells: list[str]
    values: list[object]
    """As they are stored, as text or as numbers."""


def is_workbook(data: bytes) -> bool:
    return data.startswith(b"PK\x03\x04") and b"xl/workbook.xml" in data


def read_tabs(data: bytes, source: str, is_column: Callable[[str], bool]) -> list[Tab]:
    """At least one of them has a table."""
    values, formulas = _load(data)
    tabs = []
    for worksheet in values.worksheets:
        if not (lines := list(_lines(worksheet, formulas[worksheet.title]))):
            continue
        start, known = header_among((line.cells for line in lines[:HEADER_SEARCH]), is_column)
        table = None
        if known and worksheet.sheet_state == "visible":
            columns = [index for index, title in enumerate(lines[start].cells) if is_column(title)]
            notation = settle_notation([(line.values, line.cells) for line in lines[start + 1 :]], columns)
            rows = [(f"sheet {worksheet.title!r}, row {line.number}", line.cells) for line in lines]
            table = with_units_in_header(Sheet(source, lines[start].cells, rows[start + 1 :], notation, rows[:start]))
        tabs.append(Tab(worksheet.title, table, any(looks_like_data(" ".join(line.cells)) for line in lines)))
    if not any(tab.table for tab in tabs):
        raise NoTableError("no header was found in any visible sheet: a table needs a `name` column")
    return tabs


def cluster_tabs(tabs: list[Tab]) -> list[Tab]:
    """The tables that are titled as nodes or pods or, if none is, all that are no catalog."""
    tables = [tab for tab in tabs if tab.table]
    return [tab for tab in tables if tab.kind] or [tab for tab in tables if not tab.is_catalog]


def single_table(tabs: list[Tab]) -> Sheet:
    """The only table or else the only one that is titled as a catalog."""
    tables = [tab for tab in tabs if tab.table]
    chosen = [tab for tab in tables if tab.is_catalog] or tables
    if len(chosen) > 1:
        titles = listing([repr(tab.title) for tab in chosen])
        raise InputError(f"one table is expected, and there are the sheets {titles}; save the one that is meant as CSV")
    assert chosen[0].table is not None
    return chosen[0].table


def _load(data: bytes) -> tuple[openpyxl.Workbook, openpyxl.Workbook]:
    """The workbook with the stored result of each formula, and with the formulas themselves."""
    import openpyxl
    from openpyxl.worksheet.cell_range import CellRange

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_WORKBOOK_BYTES:
                limit = f"{MAX_WORKBOOK_BYTES // 2**20} MiB"
                raise InputError(f"unpacks to more than the limit of {limit} for a workbook; save the table as CSV")
            xml = b"".join(archive.read(name) for name in archive.namelist() if name.endswith(".xml"))
        # openpyxl makes an object for each cell of these ranges.
        sizes = (CellRange(cells.decode()).size for cells in _CELL_RANGE.findall(xml))
        if sum(size["rows"] * size["columns"] for size in sizes) > MAX_WORKBOOK_CELLS:
            raise InputError(_TOO_MANY_CELLS)
        with warnings.catch_warnings(action="ignore"):  # Of styles and extensions, which hold no cell.
            values = openpyxl.load_workbook(io.BytesIO(data), data_only=True)
            return values, openpyxl.load_workbook(io.BytesIO(data)) if _FORMULA.search(xml) else values
    except InputError:
        raise
    except Exception as error:  # openpyxl lets through whatever zipfile, zlib and its XML parser raise.
        raise InputError(f"not a valid .xlsx workbook, or one that is cut short: {str(error)[:200]}") from None


def _lines(values: Worksheet, formulas: Worksheet) -> Iterator[_WorksheetRow]:
    """The rows that are not empty. A cell that is merged over several rows stands in each."""
    if values.max_row * values.max_column > MAX_WORKBOOK_CELLS:
        raise InputError(f"sheet {values.title!r}: {_TOO_MANY_CELLS}")
    merged = {
        (row, cells.min_col): values.cell(cells.min_row, cells.min_col).value
        for cells in values.merged_cells.ranges
        for row in range(cells.min_row, cells.max_row + 1)
    }
    for number, row in enumerate(values.iter_rows(min_col=values.min_column), 1):
        contents: list[object] = []
        for column, cell in enumerate(row, values.min_column):
            if cell.value is None and cell.data_type == "n" and formulas.cell(number, column).data_type == "f":
                raise InputError(
                    f"sheet {values.title!r}, cell {cell.coordinate}: the formula has no stored result; "
                    "open the workbook in a spreadsheet program and save it"
                )
            contents.append(merged.get((number, column), cell.value))
        texts = [normalized(cell_text(each)) for each in contents]
        if any(texts) and not texts[0].startswith("# "):
            yield _WorksheetRow(number, texts, contents)
