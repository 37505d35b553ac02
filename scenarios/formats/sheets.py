"""Tables as people save them, as rows of text under a header."""

from __future__ import annotations

import csv
import io
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from itertools import chain, islice
from typing import Any, Literal, NamedTuple

import numpy as np

from podfit.encoding.errors import InputError
from podfit.scenarios.formats.dates import timedelta_seconds
from podfit.scenarios.formats.prices import split_price, unit_in
from podfit.scenarios.formats.units import BYTES, CORES, SECONDS
from podfit.scenarios.limits import MAX_PODS

_DELIMITERS = ",;\t|"
_SHOWS_DECIMAL_MARK = re.compile(r"0([.,])[0-9]+|[0-9]+([.,])(?:[0-9]{1,2}|[0-9]{4,})").fullmatch
_may_have_thousands = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}").fullmatch
_HAS_CURRENCY = re.compile(r"[$€£¥₹]|\b[A-Z]{3}\b").search
_UNITS = frozenset((*BYTES, *CORES, *SECONDS))
_TEXT = (str, bytes)
_END = "\0end"
"""Follows the last line. It ends up inside a cell only if a quote is never closed."""
_ROWS_THAT_SHOW_HABIT = 5
"""A table that was typed by hand may have fewer full rows than this by chance."""
TOTAL_NAMES = ("total", "totals", "sum", "grand total")
HEADER_SEARCH = 50
"""How many lines may stand above the header."""


class Notation(NamedTuple):
    """What a separator means in a number that does not show it, such as `1,500`. None is for not known."""

    dot: Literal["decimal", "thousands"] | None = "decimal"
    comma: Literal["decimal", "thousands", "list"] | None = None
    """In kubectl's columns it parts the figures of a pod's containers."""


class Sheet(NamedTuple):
    source: str
    header: list[str]
    rows: Iterable[tuple[str, Sequence[str]]]
    """Each with its place, such as `line 3`."""
    notation: Notation = Notation()
    above_header: Sequence[tuple[str, Sequence[str]]] = ()
    """The lines that were taken for a title."""
    omits_defaults: bool = False
    """An empty cell is a key that a dict leaves out, and not one that somebody has yet to fill in."""
    hides_spreading: bool = False
    """It is a log of jobs that does not say which of them could run on more nodes than they ask for."""

    @property
    def is_from_kubectl(self) -> bool:
        """Whether kubectl printed it, so that its rows are objects of a live cluster."""
        return self.notation.comma == "list"


def from_text(text: str, source: str, is_column: Callable[[str], bool], is_numeric: Callable[[str], bool]) -> Sheet:
    """The header is the line, under whichever delimiter, that names the most known columns."""
    text = normalized(text)
    most_known = 0
    header_number = 0
    delimiter = ","
    for candidate in _DELIMITERS:
        top = []
        with suppress(InputError):
            for _, cells in islice(_lines(text, candidate), HEADER_SEARCH):
                top.append(cells)
        number, known = header_among(top, is_column)
        if known > most_known:
            most_known = known
            header_number = number
            delimiter = candidate
    if not most_known:
        raise InputError(
            "no header was found: a table needs a first line such as `name,cpu,memory`. "
            "If its headers are others, say what they mean with --columns. "
            "With kubectl, use `-o custom-columns` and leave out --no-headers"
        )
    lines = list(_lines(text, delimiter))
    (_, header), *rows = lines[header_number:]
    if rows and not text.endswith(("\n", "\r")):
        _check_last_row(header, rows)
    numeric = [index for index, title in enumerate(header) if is_numeric(title)]
    numbers = {cells[index] for _, cells in rows for index in numeric if index < len(cells)}
    return with_units_in_header(Sheet(source, header, rows, notation_of(numbers, delimiter), lines[:header_number]))


def _check_last_row(header: Sequence[str], rows: Sequence[tuple[str, Sequence[str]]]) -> None:
    """In a file that lacks its last newline, a row may have lost its end if the writer gave all others every cell."""
    *others, (place, last) = rows
    is_remark = len(last) == 1 or last[0].lower().rstrip(":") in TOTAL_NAMES or re.match(r"\D\S* ", last[0])
    if is_remark or not any(header[len(last) :]) or any(len(cells) < len(header) for _, cells in others):
        return
    if len(others) >= _ROWS_THAT_SHOW_HABIT or any(not cells[-1] for _, cells in others):
        raise InputError(
            f"{place}: it has {len(last)} of the {len(header)} cells that every other row has; is the file cut short? "
            "If not, end it with a line break"
        )


def with_units_in_header(sheet: Sheet) -> Sheet:
    """If the first row holds only units, the sheet without it, and with titles such as `memory (GiB)`."""
    rows = list(sheet.rows)
    place, cells = rows[0] if rows else ("", [])
    units = [cell.strip("()[]-") for cell in cells]
    stated = [
        (index, title, unit) for index, (title, unit) in enumerate(zip(sheet.header, units, strict=False)) if unit
    ]
    is_all_units = all(unit.lower() in _UNITS or _is_price_unit(title, unit) for _, title, unit in stated)
    # A row that starts with a name, such as `m`, is data.
    if not cells or units[0] or not is_all_units:
        return sheet._replace(rows=rows)
    header = list(sheet.header)
    for index, title, unit in stated:
        own = re.split(r"[\s_()\[\]-]+", title.lower().rstrip(")]"))[1:]
        if not own or own[-1] not in _UNITS:
            header[index] = f"{title} ({unit})"
        elif own[-1] != unit.lower():
            raise InputError(f"{place}: {title}: the row of units says {unit!r}; name the unit in one place")
    return sheet._replace(header=header, rows=rows[1:])


def with_constant_columns(sheet: Sheet, cells: Iterable[tuple[str, str]]) -> Sheet:
    """The sheet with a column for each of those titles that it lacks, which has the same cell in every row."""
    added = {title: cell for title, cell in cells if title not in sheet.header}
    if not added:
        return sheet
    rows = ((place, [*added.values(), *row]) for place, row in sheet.rows)
    return sheet._replace(header=[*added, *sheet.header], rows=rows)


def _is_price_unit(title: str, unit: str) -> bool:
    return "price" in title.lower() and not unit_in(unit)[1]


def normalized(text: str) -> str:
    """The text with plain digits, spaces and minus signs in place of their look-alikes."""
    return unicodedata.normalize("NFKC", text).replace("\u2212", "-")


def header_among(lines: Iterable[Sequence[str]], is_column: Callable[[str], bool]) -> tuple[int, int]:
    """The index of the first line that names the most known columns, and how many it names."""
    counts = [len({cell for cell in cells if is_column(cell)}) for cells in lines] or [0]
    return counts.index(max(counts)), max(counts)


def notation_of(numbers: Iterable[str], delimiter: str = ",") -> Notation:
    """From the numbers that show which mark is the decimal one, and from the custom that semicolons go with commas."""
    plain = (split_price(text)[0] if _HAS_CURRENCY(text) else text for text in numbers)
    marks = {found[1] or found[2] for found in map(_SHOWS_DECIMAL_MARK, plain) if found}
    if len(marks) == 2:
        return Notation(None, None)
    if marks == {"."}:
        return Notation("decimal", None if delimiter == ";" else "thousands")
    if marks == {","}:
        return Notation("thousands", "decimal")
    return Notation(None, "decimal") if delimiter == ";" else Notation()


def settle_notation(rows: Sequence[tuple[Sequence[Any], list[str]]], columns: Sequence[int]) -> Notation:
    """That of the figures which those columns store as text. Each row has its stored values, and its cells.

    Under decimal commas, the cell of a stored number such as 1.125 is rewritten as 1.1250.
    """
    notation = notation_of({cells[at] for values, cells in rows for at in columns if isinstance(values[at], _TEXT)})
    if notation.dot == "decimal":
        return Notation()
    for values, cells in rows:
        for at in columns:
            if not isinstance(values[at], _TEXT) and _may_have_thousands(cells[at]):
                cells[at] += "0"
    return notation


def _lines(text: str, delimiter: str) -> Iterator[tuple[str, list[str]]]:
    reader = csv.reader(chain(io.StringIO(text, newline=None), [_END]), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            if cells == [_END]:
                return
            if cells and cells[-1].endswith(_END):
                raise InputError(f"a quote is never closed, in the row of {cells[0][:40]!r}")
            stripped = [cell.strip() for cell in cells]
            is_rule = delimiter == "|" and not "".join(stripped).strip("-:+")  # Markdown has one under its header.
            if any(stripped) and not stripped[0].startswith(("# ", "```")) and not is_rule:
                yield f"line {reader.line_num}", ["" if cell == "<none>" else cell for cell in stripped]
    except csv.Error as error:
        raise InputError(f"line {reader.line_num}: {error}") from None


def from_parquet(data: bytes, source: str, is_numeric: Callable[[str], bool]) -> Sheet:
    import polars

    try:
        if polars.scan_parquet(data).select(polars.len()).collect().item() > MAX_PODS:
            raise InputError(f"more rows than the limit of {MAX_PODS:,}")
        return from_frame(polars.read_parquet(data), source, is_numeric)
    except (polars.exceptions.PolarsError, polars.exceptions.PanicException, OSError) as error:
        raise InputError(f"not a valid Parquet file: {str(error).splitlines()[0]}") from None


def is_frame(source: object) -> bool:
    return hasattr(source, "columns") and (hasattr(source, "iter_rows") or hasattr(source, "itertuples"))


def from_frame(frame: Any, source: str, is_numeric: Callable[[str], bool]) -> Sheet:
    """A polars or a pandas frame. A pandas index that has a name is a column."""
    if hasattr(frame, "iter_rows"):
        rows = frame.iter_rows()
    else:
        frame = frame.reset_index() if frame.index.name else frame
        rows = frame.astype(object).where(frame.notna(), None).itertuples(index=False, name=None)
    is_single = [str(dtype).lower() == "float32" for dtype in frame.dtypes]
    if any(is_single):
        # Both libraries widen such a number, which shows its rounding error.
        rows = (
            [np.float32(cell) if single and cell else cell for cell, single in zip(row, is_single, strict=True)]
            for row in rows
        )
    header = [normalized(str(name)).strip() for name in frame.columns]
    lines = [(values, [normalized(cell_text(value)) for value in values]) for values in rows]
    notation = settle_notation(lines, [index for index, title in enumerate(header) if is_numeric(title)])
    return with_units_in_header(Sheet(source, header, _numbered(cells for _, cells in lines), notation))


def from_dicts(rows: Sequence[Mapping[str, Any]], source: str) -> Sheet:
    keys = list(dict.fromkeys(key for row in rows for key in row))
    cells = ([cell_text(row.get(key)) for key in keys] for row in rows)
    return Sheet(source, [str(key).strip() for key in keys], _numbered(cells), omits_defaults=True)


def _numbered(rows: Iterable[list[str]]) -> Iterator[tuple[str, list[str]]]:
    """The rows that are not empty, each with its place."""
    return ((f"row {number}", cells) for number, cells in enumerate(rows, 1) if any(cells))


def cell_text(value: Any) -> str:
    """A Python or numpy value as it would be written in a table."""
    match value:
        case str():
            return value.strip()
        case timedelta() | np.timedelta64():
            # With its unit, which wins over any that the column's title has.
            seconds = timedelta_seconds(value)
            return "" if math.isnan(seconds) else f"{seconds:.9f}s"
        case np.floating():
            # Through its text, so that 0.1 in single precision does not become 0.10000000149.
            return cell_text(float(str(value)))
        case np.generic() | np.ndarray():
            return cell_text(value.tolist())
        case None:
            return ""
        case bool():
            return str(value).lower()
        case float() if math.isnan(value):
            return ""
        case float():
            # Twelve digits drop the noise of binary arithmetic, which would round 0.1 + 0.2 CPUs up to 301m.
            return str(int(value)) if value.is_integer() else f"{value:.12g}"
        case Mapping():
            return ",".join(f"{key}={cell_text(item)}" for key, item in value.items() if item is not None)
        case list() | tuple():
            return ",".join(map(_item_text, value))
        case bytes():
            # Some writers of Parquet do not mark text as such.
            return value.decode(errors="backslashreplace").strip()
    return str(value).strip()


def _item_text(item: Any) -> str:
    """A map of Parquet comes as a list of its keys and values."""
    if isinstance(item, Mapping) and item.keys() == {"key", "value"}:
        return f"{cell_text(item['key'])}={cell_text(item['value'])}"
    return cell_text(item)


def plain_number(text: str, notation: Notation) -> str:
    """A number without the separators that a spreadsheet adds."""
    if text.isdigit():
        return text
    if re.fullmatch(r"[0-9]{1,3}([ '\u2019\u00a0\u202f][0-9]{3})+([.,][0-9]+)?", text):
        return re.sub(r"[^0-9.,]", "", text).replace(",", ".")
    if _may_have_thousands(text):
        whole = re.sub("[.,]", "", text)
        decimal = text.replace(",", ".").rstrip("0").rstrip(".")
        if (meaning := notation.dot if "." in text else notation.comma) is None:
            raise InputError(f"{text!r} could be {whole} or {decimal}; write {whole} or {text}0")
        return decimal if meaning == "decimal" else whole
    for group, point in (",.", ".,"):
        if re.fullmatch(rf"[0-9]{{1,3}}(\{group}[0-9]{{3}})+(\{point}[0-9]+|\{group}[0-9]{{3}})", text):
            return text.replace(group, "").replace(point, ".")
    return text.replace(",", ".")
