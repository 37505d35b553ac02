"""Whatever `load` was given, as an inventory."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from pathlib import Path
from typing import Any, TypeAlias

import msgspec

from podfit.encoding.errors import InputError
from podfit.scenarios.formats import sheets
from podfit.scenarios.formats.columns import column_of
from podfit.scenarios.formats.decoding import located
from podfit.scenarios.formats.documents import (
    STDIN,
    is_json,
    json_documents,
    json_errors,
    read_bytes,
    source_name,
    to_utf8,
)
from podfit.scenarios.formats.in_memory import InMemoryFile
from podfit.scenarios.formats.objects import NotAnObjectError, ObjectReader
from podfit.scenarios.formats.sheets import Sheet
from podfit.scenarios.formats.tables import TableKind, TableReader
from podfit.scenarios.inventory import Inventory

Source: TypeAlias = Any
"""A path, a folder, `-`, a dict, a polars or pandas frame, a Cluster, or a list of these."""

MANIFEST_SUFFIXES = (".yaml", ".yml", ".json")
TABLE_SUFFIXES = (".csv", ".tsv", ".parquet")
_SPREADSHEETS = (".xlsx", ".xls", ".ods", ".numbers")
_YAML_KEY = re.compile(rb"^[- ]*[\"']?(?:apiVersion|kind|items)[\"']? *:", re.MULTILINE).search


def flattened(sources: Iterable[Source]) -> Iterator[Source]:
    for source in sources:
        if isinstance(source, list | tuple | Iterator):
            yield from flattened(source)
        elif source is not None:
            yield source


def _is_row(source: Source) -> bool:
    return isinstance(source, Mapping) and not {"apiVersion", "metadata", "spec", "items", "profiles"}.intersection(
        source
    )


def _is_numeric(title: str) -> bool:
    return (column := column_of(title)) is not None and column.is_numeric


def _sheet(path: Source, data: bytes, expected: bool) -> Sheet | None:
    """The table in a file, if it holds one. A file whose name does not say, such as a pipe, is told by its content."""
    name, suffix = source_name(path), Path(path).suffix.lower()
    if suffix in _SPREADSHEETS:
        raise InputError("save the sheet as CSV, and give podfit that")
    if suffix == ".parquet" or data.startswith(b"PAR1"):
        return sheets.from_parquet(data, name)
    if suffix in MANIFEST_SUFFIXES and not expected:
        return None
    data = to_utf8(data)
    if not data.strip():
        return Sheet(name, [], [])
    if suffix not in TABLE_SUFFIXES and (is_json(data) or _YAML_KEY(data) or re.fullmatch(rb"(\s|#.*+|---)*+", data)):
        return None
    return sheets.from_text(data.decode(), name, lambda title: column_of(title) is not None, _is_numeric)


def _content(path: Source) -> bytes:
    return path.data if isinstance(path, InMemoryFile) else read_bytes(path)


def read_sheet(source: Source) -> Sheet:
    """One table, from a path, a frame or a list of dicts."""
    if isinstance(source, str | os.PathLike):
        with located(source_name(source)):
            if (sheet := _sheet(source, _content(source), expected=True)) is None:
                raise InputError("expected a table in CSV, TSV or Parquet")
            return sheet
    if sheets.is_frame(source):
        return sheets.from_frame(source, "the frame")
    rows = list(flattened([source]))
    if not all(isinstance(row, Mapping) for row in rows):
        raise InputError(f"expected a path, a frame or a list of dicts, not a {type(source).__name__}")
    return sheets.from_dicts(rows, "the dicts")


def folder_files(folder: Path) -> Iterator[Path]:
    """In a fixed order, leaving out hidden files and folders, and not following links to folders."""
    for root, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            if not name.startswith(".") and name.lower().endswith(MANIFEST_SUFFIXES + TABLE_SUFFIXES):
                yield Path(root, name)


def _plain_value(value: Any) -> Any:
    """For what a dict may hold besides JSON's types, such as numpy's numbers."""
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "item"):
        return value.item()
    raise TypeError(f"a {type(value).__name__} cannot be part of a Kubernetes object")


class SourceReader:
    def __init__(self, inventory: Inventory, namespace: str) -> None:
        self.inventory = inventory
        self.objects, self.tables = ObjectReader(inventory, namespace), TableReader(inventory, namespace)
        self._seen: set[str] = set()

    def read(self, sources: Iterable[Source], table: TableKind | None = None) -> None:
        """`table` says what any table among the sources holds."""
        for are_rows, group in groupby(flattened(sources), _is_row):
            if are_rows:
                self.tables.read(read_sheet(list(group)), table)
                continue
            for source in group:
                if isinstance(source, str | os.PathLike):
                    self._read_path(source, table)
                elif sheets.is_frame(source):
                    self.tables.read(read_sheet(source), table)
                elif isinstance(source, Mapping):
                    self._read_dict(source)
                elif isinstance(other := getattr(source, "inventory", None), Inventory):
                    self.inventory.merge(other)
                else:
                    raise InputError(
                        f"cannot load a {type(source).__name__}: give a path, a dict, a frame or a Cluster"
                    )

    def _read_dict(self, document: Mapping[str, Any]) -> None:
        try:
            with json_errors("input"):
                data = msgspec.json.encode(document, enc_hook=_plain_value)
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(f"input: {error}".replace("input: input:", "input:")) from None
        with json_errors("input"):
            self.objects.read(data, "input")

    def _read_path(self, path: Source, table: TableKind | None) -> None:
        in_memory = isinstance(path, InMemoryFile)
        if path.files is None if in_memory else path == STDIN or not os.path.isdir(path):
            self._read_file(path, table)
            return
        if not (files := list(path.files if in_memory else folder_files(Path(path)))):
            raise InputError(f"{path}: the folder has no {', '.join(MANIFEST_SUFFIXES + TABLE_SUFFIXES)} files")
        templates = {Path(file).with_name("templates") for file in files if Path(file).name == "Chart.yaml"}
        if templates and any(not templates.isdisjoint(Path(file).parents) for file in files):
            raise InputError(f"{path}: holds a Helm chart; give podfit the output of `helm template`")
        for file in files:
            if Path(file).stem.lower() == "kustomization":
                self.inventory.warnings.append(
                    f"{file} was not applied; give podfit the output of `kubectl kustomize`."
                )
                continue
            try:
                self._read_file(file, table)
            except NotAnObjectError as error:
                if _YAML_KEY(to_utf8(_content(file))):
                    raise InputError(str(error)) from None
                self.inventory.warnings.append(f"{file} was skipped: it holds no Kubernetes objects.")

    def _read_file(self, path: Source, table: TableKind | None) -> None:
        name = source_name(path)
        with located(name):
            if "\0" in name or "\n" in name:
                raise InputError("not a path; to load objects from text, parse it and pass the dicts")
            identity = (
                path.identity if isinstance(path, InMemoryFile) else STDIN if path == STDIN else os.path.realpath(path)
            )
            if identity in self._seen:
                return
            self._seen.add(identity)
            data = _content(path)
            sheet = _sheet(path, data, expected=False)
        if not data or data.isspace():
            self.inventory.warnings.append(f"{name} is empty; did the command that wrote it fail?")
        if sheet is not None:
            self.tables.read(sheet, table)
            return

        def warn(sentence: str) -> None:
            self.inventory.warnings.append(f"{name}: {sentence}")

        with located(name), json_errors(name):
            in_memory = isinstance(path, InMemoryFile)
            for document in path.documents(warn) if in_memory else json_documents(to_utf8(data), warn):
                self.objects.read(document, name)
