"""Results as files: placements as Kubernetes Bindings, and any table as CSV or Parquet."""

from __future__ import annotations

import csv
import io
import json
import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Protocol

from podfit.encoding.errors import InputError
from podfit.output.bindings import left_out_of_bindings
from podfit.output.checksums import write_own_file
from podfit.output.files import check_file_path
from podfit.output.protocols import AnswerData, AnswerText
from podfit.output.tables import Table
from podfit.output.text import printable
from podfit.scenarios.formats.documents import files_read
from podfit.scenarios.formats.folders import MANIFEST_SUFFIXES

TABLE_SUFFIXES = (".csv", ".parquet")
SCRIPT_SUFFIX = ".sh"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


class ExportWarning(UserWarning):
    """A file was written, and lacks a part of the plan."""


class Exportable(AnswerText, Protocol):
    def exported_objects(self) -> list[dict[str, Any]]: ...


def check_target(path: Path, inputs: Iterable[str | Path] = (), *, scripts: bool = False) -> None:
    """Refuse a path that cannot be written, or that is among the inputs or would be on the next run.

    With `scripts` it may name a script.
    """
    suffixes = (*MANIFEST_SUFFIXES, *TABLE_SUFFIXES, *([SCRIPT_SUFFIX] if scripts else []))
    if path.suffix.lower() not in suffixes:
        raise InputError(f"export: {path}: the name must end in one of {', '.join(suffixes)}")
    check_file_path(path, "export")
    for source in inputs:
        if os.path.isdir(source):
            if Path(os.path.realpath(path)).is_relative_to(os.path.realpath(source)):
                raise InputError(f"export: {path}: the folder {source} is read as input; choose a path outside it")
            files = (Path(root, name) for root, _, names in os.walk(source) for name in names)
            same = os.path.exists(path) and any(each.exists() and each.samefile(path) for each in files)
        else:
            file: str | Path | int = 0 if source == "-" else source
            same = os.path.exists(path) and os.path.exists(file) and os.path.samestat(os.stat(file), path.stat())
        if same:
            raise InputError(f"export: {path}: that is one of the inputs")


def check_writable(path: Path, overwrite: bool, *, scripts: bool = False) -> None:
    """Refuses a path that podfit has read as input, as `check_target` does, or that exists unless `overwrite`."""
    check_target(path, list(files_read), scripts=scripts)
    if not overwrite and os.path.lexists(path):
        raise InputError(f"export: {path}: the file exists; pass overwrite=True to replace it")


def export(answer: Exportable, path: Path, table: str | None = None, overwrite: bool = False) -> None:
    check_writable(path, overwrite)
    suffix = path.suffix.lower()
    left_out = []
    if suffix in TABLE_SUFFIXES:
        chosen = _table(answer, table)
        data = csv_file(chosen) if suffix == ".csv" else chosen.as_parquet()
    elif table not in (None, "placements"):
        raise InputError(f"export: {path}: {suffix} is for Bindings; the table {table} exports as .csv or .parquet")
    else:
        objects = answer.exported_objects()
        left_out = left_out_of_bindings(answer)
        data = json_list(objects) if suffix == ".json" else yaml_list(objects, answer.caveat_sentences() + left_out)
    write_own_file(path, data)
    warn_of_omissions(left_out)


def warn_of_omissions(sentences: Iterable[str]) -> None:
    for sentence in sentences:
        warnings.warn(sentence, ExportWarning, stacklevel=4)


def _table(answer: AnswerData, name: str | None) -> Table:
    """The one that is named or else the one that is the answer's plan, if it has one, or its first."""
    if not name and answer.tables.get("evictions"):
        name = "evictions"
    name = name or next(each for each in ("cases", "moves", "placements", *answer.tables) if each in answer.tables)
    if name not in answer.tables:
        raise InputError(f"table: {answer.question} has no table {name!r}. It has: {', '.join(answer.tables)}")
    return answer.tables[name]


def json_list(objects: list[dict[str, Any]]) -> bytes:
    """One object to a line."""
    items = ",\n".join(map(json.dumps, objects))
    return f'{{"apiVersion": "v1", "kind": "List", "items": [\n{items}\n]}}\n'.encode()


def yaml_list(objects: list[dict[str, Any]], comments: Iterable[str]) -> bytes:
    """One object to a line. YAML takes JSON as it is, and quoted names cannot turn into numbers or Booleans."""
    head = "".join(f"# {printable(each)}\n" for each in comments)
    items = "".join(f"\n- {json.dumps(each)}" for each in objects) or " []"
    return f"{head}apiVersion: v1\nkind: List\nitems:{items}\n".encode()


def csv_file(table: Table) -> bytes:
    text = io.StringIO()
    rows = ([_cell(value) for value in row] for row in zip(*table.columns.values(), strict=True))
    csv.writer(text).writerows([[_cell(name) for name in table.columns], *rows])
    return text.getvalue().encode()


def _cell(value: object) -> object:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    if isinstance(value, bool | dict):
        return json.dumps(value)
    if isinstance(value, list | tuple):
        value = " ".join(map(str, value))
    return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS) else value
