"""Tables whose columns are lined up with spaces, as `kubectl get -o custom-columns` prints them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from podfit.encoding.errors import InputError
from podfit.scenarios.formats.figure_titles import figure_of
from podfit.scenarios.formats.sheets import HEADER_SEARCH, Notation, Sheet, header_among, normalized
from podfit.scenarios.formats.wrong_files import DUMP_COMMAND

_NONE = "<none>"
_CELL = re.compile(r"\S+(?: \S+)*")
_GO_MAP = re.compile(r"map\[([^\[\]]*)\]")
_is_list_or_decimal = re.compile(r"[0-9]+,[0-9]+m?").fullmatch


def aligned_sheet(
    text: str, source: str, is_column: Callable[[str], bool], is_numeric: Callable[[str], bool]
) -> Sheet | None:
    """The table in text whose columns are lined up.

    None for text whose header has a delimiter, or that has no header.
    """
    top = normalized(text[: 2**16]).splitlines()[:HEADER_SEARCH]
    start, known = header_among(map(_CELL.findall, top), is_column)
    if not known or re.search(r"[,;\t|]", top[start]) or len(header := _CELL.findall(top[start])) < 2:
        return None
    numeric = [index for index, title in enumerate(header) if is_numeric(title) or figure_of(title)]
    is_kubectl = top[start].isupper() or _NONE in text
    if is_kubectl and not numeric:
        raise InputError(
            "these columns of `kubectl get` show no requests and no allocatable resources; "
            f"use {DUMP_COMMAND}, or `-o custom-columns` with NAME, CPU and MEMORY"
        )
    lines = normalized(text).splitlines()
    _refuse_second_table(lines)
    rows = list(_rows(lines, start))
    figures = [(place, cells[index]) for place, cells in rows for index in numeric if cells[index]]
    if not is_kubectl:
        for place, figure in figures:
            if _is_list_or_decimal(figure):
                raise InputError(f"{place}: {figure!r} could be one figure or those of two containers; write it as one")
    if not text.endswith("\n") and len(header) - 1 in numeric:
        _check_last_figure(rows)
    above = [(f"line {number}", [line]) for number, line in enumerate(lines[:start], 1)]
    notation = Notation("decimal", "list" if is_kubectl else None)
    # A mistyped JSONPath gives <none> in every row, so a table with no figure at all is in doubt.
    return Sheet(source, header, rows, notation, above, omits_defaults=is_kubectl and bool(figures))


def _refuse_second_table(lines: Sequence[str]) -> None:
    """For the output of two commands in one file. A header may be repeated."""
    first: list[str] = []
    for number, line in enumerate(lines, 1):
        if line.isupper() and "NAME" in (titles := _CELL.findall(line)):
            if first and titles != first:
                raise InputError(f"line {number}: another table starts here; save each in a file of its own")
            first = titles


def _rows(lines: Sequence[str], header_index: int) -> Iterator[tuple[str, list[str]]]:
    header = _CELL.findall(lines[header_index])
    starts = [title.start() for title in _CELL.finditer(lines[header_index])]
    for number, line in enumerate(lines[header_index + 1 :], header_index + 2):
        cells = _CELL.findall(line)
        if not cells or cells == header or line.startswith("# ") or re.fullmatch(r"[-=\s]+", line):
            continue
        if len(cells) != len(header):
            # kubectl pads an empty cell, so its columns still start where their titles do.
            if len(line) < starts[-1] or any(start and line[start - 1] != " " for start in starts):
                raise InputError(
                    f"line {number}: it has {len(cells)} of the header's {len(header)} columns; is the file cut short?"
                )
            cells = [line[start:end].strip() for start, end in pairwise([*starts, len(line)])]
        yield f"line {number}", [_plain_cell(cell) for cell in cells]


def _check_last_figure(rows: Sequence[tuple[str, Sequence[str]]]) -> None:
    """In a file that lacks its last newline, the last figure may have lost its end."""
    figures = [cells[-1] for _, cells in rows]
    if len(figures) > 1 and figures[-1].isdigit() and all(figure[-1:].isalpha() for figure in figures[:-1]):
        raise InputError(f"{rows[-1][0]}: {figures[-1]!r} lacks the unit of the other rows; is the file cut short?")


def _plain_cell(cell: str) -> str:
    """Labels, taints and tolerations, which kubectl prints as Go's maps, as they are written in any table."""
    if cell == _NONE:
        return ""
    if found := _GO_MAP.fullmatch(cell):
        return ",".join(f"{key}={value}" for key, value in _fields(found[1]).items())
    if cell.startswith("[map["):
        return ",".join(_taint_or_toleration(_fields(each)) for each in _GO_MAP.findall(cell))
    return cell


def _fields(go_map: str) -> dict[str, str]:
    return {key: value for key, _, value in (item.partition(":") for item in go_map.split())}


def _taint_or_toleration(fields: dict[str, str]) -> str:
    value = "" if fields.get("operator") == "Exists" else f"={fields.get('value', '')}"
    effect = f":{fields['effect']}" if "effect" in fields else ""
    return f"{fields.get('key', '*')}{value}{effect}"
