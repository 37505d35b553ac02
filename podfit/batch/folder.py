"""The folder of a batch's results.

    podfit-results.json    the format's version, and which summary.parquet is podfit's
    summary.parquet
    runs/HASH/             run.json, answer.json and a Parquet file for each table

A run's folder appears whole, by one rename, and is never changed or removed. Only the first two files are ever
replaced: the summary only while it is as podfit wrote it, and of the marker only podfit's own keys. Readers skip keys
that they do not know, so adding one needs no new version.
"""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from itertools import count
from pathlib import Path
from typing import Any, Literal

import msgspec
from filelock import FileLock, Timeout

from podfit.encoding.errors import InputError
from podfit.output.files import disk_errors, draft_in, remove_drafts, write_whole

FORMAT = 1
MARKER = "podfit-results.json"
SUMMARY = "summary.parquet"
RUNS = "runs"
RECORD = "run.json"
_LOCK = ".podfit-lock"
_HASH_LENGTH = 16


class SummaryRecord(msgspec.Struct):
    """A summary that podfit wrote."""

    sha256: str
    swept: list[str] = []
    warnings: list[str] = []


class _AnyMarker(msgspec.Struct):
    """The part of the marker that every version of the format has."""

    kind: Literal["podfit results"]
    format: int


class Marker(_AnyMarker):
    """What `podfit-results.json` holds."""

    summaries: list[SummaryRecord] = []
    """The one in the folder and, while that is being replaced, the next."""


class RunRecord(msgspec.Struct):
    """What a run's `run.json` holds."""

    format: int
    version: str
    """Of podfit."""
    inputs_hash: str
    question: str
    verdict: str
    figures: dict[str, Any]
    warnings: list[str]
    seconds: float
    files: dict[str, str]
    """The SHA-256 of each, by name."""


def read_marker(out: Path) -> Marker | None:
    if not os.path.lexists(path := out / MARKER):
        return None
    try:
        if path.is_symlink() or not path.is_file():
            raise msgspec.DecodeError
        if (version := msgspec.json.decode(data := path.read_bytes(), type=_AnyMarker).format) > FORMAT:
            raise InputError(f"{out}: its results have format {version}, and this podfit reads up to {FORMAT}; upgrade")
        return msgspec.json.decode(data, type=Marker)
    except msgspec.DecodeError:
        raise _not_ours_error(path) from None


def _not_ours_error(path: Path) -> InputError:
    return InputError(f"{path}: podfit did not write this, or it has been changed; move it, or choose another folder")


def own_summary(out: Path, marker: Marker | None) -> SummaryRecord | None:
    """What is known of the folder's summary, if it has one. One that is not podfit's is an error."""
    if not os.path.lexists(path := out / SUMMARY):
        return None
    digest = sha256(path.read_bytes()).hexdigest() if path.is_file() and not path.is_symlink() else ""
    for each in reversed(marker.summaries if marker else ()):
        if each.sha256 == digest:
            return each
    raise _not_ours_error(path)


class ResultFolder:
    """A folder of results, locked against other batches for as long as the `with` lasts."""

    def __init__(self, out: Path) -> None:
        self.out = out
        self._lock = FileLock(out / _LOCK)
        self._names: defaultdict[str, list[str]] = defaultdict(list)
        """The folders in `runs`, by the hash that they start with."""

    def __enter__(self) -> ResultFolder:
        out = self.out
        with disk_errors(out):
            if os.path.lexists(out) and not out.is_dir():
                raise InputError(f"{out}: not a folder")
            if (out / RUNS).is_symlink() or (os.path.lexists(out / RUNS) and not (out / RUNS).is_dir()):
                raise _not_ours_error(out / RUNS)
            if (out / _LOCK).is_symlink():
                raise _not_ours_error(out / _LOCK)
            own_summary(out, read_marker(out))
            out.mkdir(parents=True, exist_ok=True)
            # The system releases the lock when the process ends, so a killed batch leaves none behind.
            try:
                self._lock.acquire(blocking=False)
            except Timeout:
                raise InputError(f"{out}: another batch is writing to this folder") from None
            try:
                self._prepare()
            except BaseException:
                self._lock.release()
                raise
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def _prepare(self) -> None:
        if read_marker(self.out) is None:
            self._write_marker([])
        remove_drafts(self.out)
        (self.out / RUNS).mkdir(exist_ok=True)
        for name in sorted(os.listdir(self.out / RUNS)):
            self._names[name[:_HASH_LENGTH]].append(name)

    def finished(self, inputs_hash: str, version: str) -> tuple[str, RunRecord] | None:
        """The folder and the record of such a run, if all its files are there and are as they were written."""
        for name in self._names.get(inputs_hash[:_HASH_LENGTH], ()):
            folder = self.out / RUNS / name
            with suppress(OSError, msgspec.DecodeError):
                record = msgspec.json.decode((folder / RECORD).read_bytes(), type=RunRecord)
                if (record.format, record.version, record.inputs_hash) == (FORMAT, version, inputs_hash) and all(
                    _is_plain_name(file) and sha256((folder / file).read_bytes()).hexdigest() == digest
                    for file, digest in record.files.items()
                ):
                    return f"{RUNS}/{name}", record
        return None

    def store(self, record: RunRecord, files: Mapping[str, bytes]) -> str:
        """Gives the run's folder. Where its usual name is taken, as by a damaged run, it gets a number."""
        stem = record.inputs_hash[:_HASH_LENGTH]
        with disk_errors(self.out), draft_in(self.out) as draft:
            draft.mkdir()
            for name, data in {**files, RECORD: _json(record)}.items():
                if not _is_plain_name(name):
                    raise InputError(f"a worker sent a file named {name!r}")
                (draft / name).write_bytes(data)
            names = (f"{RUNS}/{stem}-{number}" if number > 1 else f"{RUNS}/{stem}" for number in count(1))
            name = next(name for name in names if not os.path.lexists(self.out / name))
            draft.rename(self.out / name)
        return name

    def write_summary(self, data: bytes, swept: Sequence[str], warnings: Sequence[str]) -> None:
        """The marker names both the old and the new first, so either is known as podfit's wherever this is cut off."""
        new = SummaryRecord(sha256(data).hexdigest(), list(swept), list(warnings))
        with disk_errors(self.out):
            old = own_summary(self.out, read_marker(self.out))
            self._write_marker([old, new] if old else [new])
            write_whole(self.out / SUMMARY, data, "out")
            self._write_marker([new])

    def _write_marker(self, summaries: list[SummaryRecord]) -> None:
        """Keeps the keys that a user or a later release has added."""
        path = self.out / MARKER
        present = msgspec.json.decode(path.read_bytes(), type=dict[str, msgspec.Raw]) if path.exists() else {}
        own = msgspec.structs.asdict(Marker("podfit results", FORMAT, summaries))
        write_whole(path, _json(present | own), "out")


def _is_plain_name(name: str) -> bool:
    return re.fullmatch(r"\w[\w.-]*", name) is not None


def _json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value), indent=1) + b"\n"
