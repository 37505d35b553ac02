"""Whatever `load` was given, as an inventory."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, TypeAlias

import msgspec
import numpy as np

from podfit.encoding.caveats import caveat, listing
from podfit.encoding.errors import InputError
from podfit.encoding.spec import Labels
from podfit.scenarios import merging
from podfit.scenarios.formats import sheets, workbooks
from podfit.scenarios.formats.columns import Column, column_of, job_columns
from podfit.scenarios.formats.decoding import located, plain
from podfit.scenarios.formats.documents import (
    STDIN,
    has_logs,
    is_json,
    json_documents,
    json_errors,
    read_bytes,
    refuse_json_after_text,
    source_name,
    to_utf8,
    unpacked,
    user_path,
)
from podfit.scenarios.formats.folders import (
    ARCHIVE_SUFFIXES,
    MANIFEST_SUFFIXES,
    TABLE_SUFFIXES,
    content_suffix,
    is_kustomization,
    list_folder,
    partition_of,
)
from podfit.scenarios.formats.in_memory import InMemoryFile
from podfit.scenarios.formats.kustomizations import Kustomizations
from podfit.scenarios.formats.listings import plain_table
from podfit.scenarios.formats.objects import NotAnObjectError, ObjectReader
from podfit.scenarios.formats.renaming import Renaming
from podfit.scenarios.formats.rows import TableKind, kind_by_name
from podfit.scenarios.formats.sheets import Sheet
from podfit.scenarios.formats.support_bundles import (
    Bundle,
    ClusterInfoDump,
    TroubleshootBundle,
    find_bundles,
    is_unapplied_workload,
)
from podfit.scenarios.formats.table_files import column_test, has_object_key, holds_workbook, numeric_test, table_in
from podfit.scenarios.formats.tables import TableReader
from podfit.scenarios.inventory import Inventory
from podfit.scenarios.traces import sacct, swf
from podfit.scenarios.traces.start_and_end import with_durations

Source: TypeAlias = Any
"""A path, a folder, `-`, a dict, a polars or pandas frame, a Cluster, or a list of these."""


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


def holds_table(path: Source) -> bool:
    """Whether a file whose name does not say so is a table or a trace, and so no YAML or JSON."""
    if content_suffix(path) in MANIFEST_SUFFIXES:
        return False
    if content_suffix(path) in TABLE_SUFFIXES:
        return True
    try:
        sheet = table_in(path, _content(path), expected=False)
    except InputError:
        return False
    return sheet is not None and len(sheet.header) > 1


def _with_home(path: Source) -> Source:
    """A path that starts with `~` in full. Any other stays as it was given, for messages."""
    if isinstance(path, InMemoryFile) or not os.fspath(path).startswith("~"):
        return path
    return user_path(path)


def _content(path: Source) -> bytes:
    return unpacked(path.data if isinstance(path, InMemoryFile) else read_bytes(path))


def file_content(path: Source) -> bytes:
    """The bytes of a path as a user gave it, of `-`, or of a file that a batch holds in memory."""
    return _content(_with_home(path))


def _documents(path: Source) -> list[Any]:
    """Those of a YAML or JSON file, as plain values."""
    with located(str(path)), json_errors(str(path)):
        return [plain(each) for each in json_documents(to_utf8(_content(path)), lambda _: None)]


def _is_of_chart(path: Source, names: str = r"Chart\.yaml") -> bool:
    """Whether a file is one of a Helm chart's, with such a name. A Kubernetes object may be saved under it too."""
    if not re.fullmatch(names, Path(path).name):
        return False
    with located(str(path)):
        return re.search(rb'(?m)^kind:|"kind":', to_utf8(_content(path))) is None


def _identity(path: Source) -> str:
    """A key that is the same for any two names of one file."""
    if isinstance(path, InMemoryFile):
        return path.identity
    return STDIN if path == STDIN else os.path.realpath(path)


def read_sheet(
    source: Source,
    meaning: Callable[[str], Column | None] = column_of,
    from_json: Callable[[bytes, str], Sheet] | None = None,
) -> Sheet:
    """One table, from a path, a frame or a list of dicts.

    `meaning` gives the column that a title stands for, by which a header is found. `from_json` reads a file of JSON.
    """
    if isinstance(source, str | os.PathLike):
        source = _with_home(source)
        with located(source_name(source)):
            data = _content(source)
            if from_json:
                refuse_json_after_text(data)
            if (sheet := table_in(source, data, expected=True, meaning=meaning)) is not None:
                return sheet
            if from_json and is_json(data := to_utf8(data)):
                return from_json(data, source_name(source))
            raise InputError("expected a table in CSV, TSV, .xlsx or Parquet")
    if sheets.is_frame(source):
        return sheets.from_frame(source, "the frame", numeric_test(meaning))
    rows = list(flattened([source]))
    if not all(isinstance(row, Mapping) for row in rows):
        raise InputError(f"expected a path, a frame or a list of dicts, not a {type(source).__name__}")
    return sheets.from_dicts(rows, "the dicts")


def _plain_value(value: Any) -> Any:
    """For what a dict may hold besides JSON's types, such as numpy's numbers."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, np.floating):
        return float(str(value))
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} cannot be part of a Kubernetes object")


class SourceReader:
    """Adds files, folders, dicts, frames and clusters to an inventory. A file that is named twice is read once.

    Call `finish` after the last `read`.
    """

    def __init__(self, inventory: Inventory, namespace: str, columns: Labels = ()) -> None:
        self.inventory = inventory
        self.renaming = Renaming(columns)
        self.objects = ObjectReader(inventory, namespace)
        self.tables = TableReader(inventory, namespace)
        self._seen: set[str] = set()
        self._bundles: list[Bundle] = []
        self._passed_over: list[str] = []
        """What folders hold that was not read. Such a file may yet be named by itself."""

    def read(self, sources: Iterable[Source], table: TableKind | None = None) -> None:
        """`table` says what any table among the sources holds."""
        for are_rows, group in groupby(flattened(sources), _is_row):
            if are_rows:
                self._read_table(read_sheet(list(group)), table)
                continue
            for source in group:
                if isinstance(source, str | os.PathLike):
                    self._read_path(_with_home(source), table)
                elif sheets.is_frame(source):
                    self._read_table(read_sheet(source), table)
                elif isinstance(source, Mapping):
                    self._read_dict(source)
                elif isinstance(other := getattr(source, "inventory", None), Inventory):
                    merging.merge(self.inventory, other)
                else:
                    raise InputError(
                        f"cannot load a {type(source).__name__}: give a path, a dict, a frame or a Cluster"
                    )

    def finish(self) -> None:
        """Notes what is still missing once every source has been read."""
        for bundle in self._bundles:
            bundle.report_gaps(self.inventory)
        for path in self._passed_over:
            if os.path.realpath(path) not in self._seen:
                self.inventory.caveats.append(caveat("files-passed-over", path))

    def _read_table(self, sheet: Sheet, table: TableKind | None) -> bool:
        sheet = self.renaming.renamed(sheet, of_nodes=(table or kind_by_name(sheet.source)) == "node")
        if sheet.header == swf.FIELDS:
            sheet = swf.jobs_of_swf(sheet, self.inventory)
        elif sacct.is_sacct(sheet.header):
            sheet = sacct.jobs_of_sacct(sheet, self.inventory)
        elif job_columns(sheet.header) is None:
            sheet, table = plain_table(sheet, table, self.inventory.warnings)
        return self.tables.read(with_durations(sheet, self.inventory), table)

    def _read_workbook(self, data: bytes, name: str, table: TableKind | None) -> bool:
        with located(name):
            tabs = workbooks.read_tabs(data, name, column_test(self.renaming.meaning))
        chosen = workbooks.cluster_tabs(tabs)
        has_rows = False
        for tab in tabs:
            if tab.table and tab in chosen:
                has_rows |= self._read_table(tab.table, tab.kind or table)
            elif (tab.table or tab.has_figures) and not tab.is_catalog:
                self.inventory.caveats.append(caveat("files-passed-over", f"{name}: sheet {tab.title!r}"))
            else:
                self.inventory.warnings.append(f"{name}: the sheet {tab.title!r} was not read as nodes or pods.")
        return has_rows

    def _read_dict(self, document: Mapping[str, Any]) -> None:
        with json_errors("input"):
            try:
                data = msgspec.json.encode(document, enc_hook=_plain_value)
            except (TypeError, ValueError, OverflowError) as error:
                raise InputError(f"input: {error}") from None
            self.objects.read(data, "input")

    def _read_path(self, path: Source, table: TableKind | None) -> None:
        if isinstance(path, InMemoryFile) and path.files is not None:
            self._read_folder(path, path.files, path.passed_over, path.unrelated, table)
        elif not isinstance(path, InMemoryFile) and path != STDIN and os.path.isdir(path):
            self._read_folder(path, *list_folder(Path(path)), table)
        elif is_kustomization(path) and Path(path).suffix:
            raise InputError(f"{path}: this is a kustomization; give podfit the output of `kubectl kustomize`")
        elif _is_of_chart(path, r"(Chart|values[\w.-]*)\.ya?ml"):
            raise InputError(f"{path}: this is a part of a Helm chart; give podfit the output of `helm template`")
        elif not self._read_file(path, table):
            of_nodes = table == "node" or (table is None and kind_by_name(source_name(path)) == "node")
            self.inventory.caveats.append(caveat("empty-node-input" if of_nodes else "empty-input", source_name(path)))

    def _read_folder(
        self,
        folder: Source,
        files: Sequence[Source],
        passed_over: Sequence[Source],
        unrelated: Sequence[Source],
        table: TableKind | None,
    ) -> None:
        if not files:
            others = listing([str(each) for each in (*passed_over, *unrelated)])
            hint = (
                f". It has {others}: render a template or unpack an archive, and name any other file" if others else ""
            )
            raise InputError(f"{folder}: the folder has no {', '.join(MANIFEST_SUFFIXES + TABLE_SUFFIXES)} files{hint}")
        paths = [Path(file) for file in files]
        if any(map(_is_of_chart, files)):
            raise InputError(f"{folder}: holds a Helm chart; give podfit the output of `helm template`")
        bundles = find_bundles(paths)
        self._bundles += bundles

        def bundle_of(path: Source) -> Bundle | None:
            return next((bundle for bundle in bundles if bundle.owns(Path(path))), None)

        for each in passed_over:
            # A bundle's archives and text files are its logs.
            if (bundle := bundle_of(each)) and str(each).endswith((*ARCHIVE_SUFFIXES, ".txt")):
                bundle.pass_over(Path(each))
            else:
                self._passed_over.append(str(each))
        unread = []
        for each in unrelated:
            if bundle := bundle_of(each):
                bundle.pass_over(Path(each))
            else:
                unread.append(str(each))
        if unread:
            self.inventory.warnings.append(f"These were not read, as they look like no input: {listing(unread)}.")
        kustomizations = Kustomizations((each for each in files if is_kustomization(each)), paths, _documents)
        kustomizations.report(self.inventory)
        for file in files:
            if bundle := bundle_of(file):
                self._read_bundle_file(file, bundle)
            elif not kustomizations.configures(Path(file)):
                with kustomizations.explaining_errors(Path(file)):
                    self._read_folder_file(file, table, partition_of(Path(file), Path(folder)))

    def _read_folder_file(self, file: Source, table: TableKind | None, partition: Labels) -> None:
        try:
            # A chart that is rendered into a folder leaves a file of comments for each template that is off.
            if not self._read_file(file, table, partition=partition) and not _content(file).strip():
                self.inventory.caveats.append(caveat("empty-input", str(file)))
        except workbooks.NoTableError:
            self.inventory.caveats.append(caveat("files-passed-over", str(file)))
        except NotAnObjectError as error:
            if has_object_key(to_utf8(_content(file))):
                raise InputError(str(error)) from None
            self.inventory.warnings.append(f"{file} was skipped: it holds no Kubernetes objects.")

    def _read_bundle_file(self, file: Source, bundle: Bundle) -> None:
        if content := bundle.take(Path(file)):
            if not self._read_file(file, None, content.kind) and not _content(file).strip():
                bundle.failed.add(content.resource)
            return
        with located(str(file)):
            data = _content(file)
        if isinstance(bundle, TroubleshootBundle):
            bundle.note_failure(Path(file), data)
        if content_suffix(file) in TABLE_SUFFIXES or is_unapplied_workload(data):
            self._passed_over.append(str(file))

    def _read_file(self, path: Source, table: TableKind | None, kind: str = "", partition: Labels = ()) -> bool:
        """Returns whether the file holds any row or object.

        `kind` is that of objects which state none, and `partition` has cells that every row of a table shares.
        """
        name = source_name(path)
        with located(name):
            if "\0" in name or "\n" in name:
                raise InputError("not a path; to load objects from text, parse it and pass the dicts")
            identity = _identity(path)
            if identity in self._seen:
                return True
            self._seen.add(identity)
            data = _content(path)
        if holds_workbook(path, data):
            return self._read_workbook(data, name, table)
        with located(name):
            sheet = table_in(path, data, expected=False, meaning=self.renaming.meaning)
        if sheet is not None:
            return self._read_table(sheets.with_constant_columns(sheet, partition), table)

        def warn(sentence: str) -> None:
            self.inventory.warnings.append(f"{name}: {sentence}")

        read_before = self.objects.objects_read
        with located(name), json_errors(name):
            data = to_utf8(data)
            documents = path.documents(warn) if isinstance(path, InMemoryFile) else json_documents(data, warn)
            for document in documents:
                self.objects.read(document, name, "v1" if kind in ("Pod", "Node") else "", kind)
        if has_logs(data):
            self._bundles.append(ClusterInfoDump.of_stream(name, data))
        return self.objects.objects_read > read_before
