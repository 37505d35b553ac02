"""Whether a file holds a table, and which reader its format needs."""

from __future__ import annotations

import os
import re
from collections.abc import Callable

from podfit.encoding.errors import InputError
from podfit.scenarios.formats import sheets, workbooks
from podfit.scenarios.formats.aligned_columns import aligned_sheet
from podfit.scenarios.formats.columns import Column, column_of
from podfit.scenarios.formats.documents import (
    is_json,
    source_name,
    to_utf8,
)
from podfit.scenarios.formats.figure_titles import figure_of
from podfit.scenarios.formats.folders import (
    MANIFEST_SUFFIXES,
    SPREADSHEET_SUFFIXES,
    TABLE_SUFFIXES,
    content_suffix,
)
from podfit.scenarios.formats.sheets import Sheet
from podfit.scenarios.formats.wrong_files import refuse_binary_format, refuse_text_format
from podfit.scenarios.traces import sacct, sacct_text, swf

has_object_key = re.compile(rb"^[- ]*[\"']?(?:apiVersion|kind|items)[\"']? *:", re.MULTILINE).search


def table_in(
    path: str | os.PathLike[str], data: bytes, expected: bool, meaning: Callable[[str], Column | None] = column_of
) -> Sheet | None:
    """The table in a file, if it holds one. A file whose name does not say, such as a pipe, is told by its content."""
    name = source_name(path)
    suffix = content_suffix(path)
    is_numeric = numeric_test(meaning)
    is_column = column_test(meaning)
    if suffix in SPREADSHEET_SUFFIXES:
        raise InputError("save the sheet as CSV or .xlsx, and give podfit that")
    if holds_workbook(path, data):
        return workbooks.single_table(workbooks.read_tabs(data, name, is_column))
    if suffix == ".parquet" or data.startswith(b"PAR1"):
        return sheets.from_parquet(data, name, is_numeric)
    refuse_binary_format(data)
    data = to_utf8(data)
    refuse_text_format(data)
    if suffix in MANIFEST_SUFFIXES and not expected:
        return None
    if not data.strip():
        return Sheet(name, [], [])
    if suffix not in TABLE_SUFFIXES and (
        is_json(data) or has_object_key(data) or re.fullmatch(rb"(\s|#.*+|---)*+", data)
    ):
        return None
    text = data.decode()
    if suffix == ".swf" or swf.looks_like_swf(text):
        return swf.swf_sheet(text, name)
    return (
        sacct_text.sacct_sheet(text, name)
        or aligned_sheet(text, name, is_column, is_numeric)
        or sheets.from_text(text, name, is_column, is_numeric)
    )


def column_test(meaning: Callable[[str], Column | None]) -> Callable[[str], bool]:
    return lambda title: meaning(title) is not None or figure_of(title) is not None or sacct.is_sacct_field(title)


def numeric_test(meaning: Callable[[str], Column | None]) -> Callable[[str], bool]:
    return lambda title: (column := meaning(title)) is not None and column.is_numeric


def holds_workbook(path: str | os.PathLike[str], data: bytes) -> bool:
    """Whether a file is a workbook. One that is cut short has lost the list of its parts, and only its name tells."""
    return workbooks.is_workbook(data) or (content_suffix(path) == ".xlsx" and data.startswith(b"PK"))
