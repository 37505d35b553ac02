"""Files as text and as JSON documents."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec

from podfit.encoding.errors import InputError
from podfit.scenarios.formats.decoding import located
from podfit.scenarios.formats.yaml_bulk import without_bulk
from podfit.scenarios.limits import MAX_DEPTH, MAX_FILE_BYTES

STDIN = "-"
_LOOKS_LIKE_JSON = re.compile(rb'\s*(?:\[\s*)?(?:\{\s*["}]|\]\s*$)').match


def source_name(path: str | PathLike[str]) -> str:
    return "standard input" if path == STDIN else str(path)


files_read: set[Path] = set()
"""By this process, a scenario's own files included, so that no result is ever written over one."""


def read_bytes(path: str | PathLike[str]) -> bytes:
    """The content of a file or, for `-`, of standard input."""
    too_large = InputError(f"larger than the limit of {MAX_FILE_BYTES // 2**30} GiB for one file")
    try:
        if path != STDIN and Path(path).is_file():
            if Path(path).stat().st_size > MAX_FILE_BYTES:
                raise too_large
            files_read.add(Path(path).absolute())
            return Path(path).read_bytes()
        with _opened(path) as stream:
            chunks, size = [], 0
            while chunk := stream.read(2**24):
                chunks.append(chunk)
                if (size := size + len(chunk)) > MAX_FILE_BYTES:
                    raise too_large
            return b"".join(chunks)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from None
    except MemoryError:
        raise InputError("too large for the memory that is available") from None


@contextmanager
def _opened(path: str | PathLike[str]) -> Iterator[Any]:
    if path == STDIN:
        yield sys.stdin.buffer
    else:
        with open(path, "rb") as stream:
            yield stream


def to_utf8(data: bytes) -> bytes:
    encoding = json.detect_encoding(data)
    try:
        return data if encoding == "utf-8" and data.isascii() else data.decode(encoding).encode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line}: not valid {encoding.upper()} text; save the file as UTF-8") from None


@contextmanager
def json_errors(place: str) -> Iterator[None]:
    """Turns a decoder's errors into InputErrors."""
    try:
        yield
    except RecursionError:
        raise InputError(f"{place}: nested deeper than the limit of {MAX_DEPTH} levels") from None
    except msgspec.DecodeError as error:
        raise InputError(f"{place}: not valid JSON: {str(error).removeprefix('JSON is malformed: ')}") from None


def is_json(data: bytes) -> bool:
    return _LOOKS_LIKE_JSON(data) is not None


def _json_values(data: bytes) -> Iterator[msgspec.Raw]:
    """Each value of a stream, such as the output of two `kubectl get` commands in one pipe."""
    rest = memoryview(data)
    while True:
        try:
            yield msgspec.json.decode(rest, type=msgspec.Raw)
            return
        except msgspec.DecodeError as error:
            if (trailing := re.search(r"trailing characters \(byte ([0-9]+)\)", str(error))) is None:
                raise
        end = int(trailing[1]) - 1
        yield msgspec.json.decode(rest[:end], type=msgspec.Raw)
        rest = rest[end:]


def json_documents(
    data: bytes, warn: Callable[[str], None], *, for_placement: bool = False
) -> Iterator[bytes | msgspec.Raw]:
    """The documents of UTF-8 YAML or JSON, each as JSON.

    `for_placement` allows parts of a dump that do not bear on placement to be left out.
    """
    if is_json(data) and b"\n---" not in data:
        yield from _json_values(data)
    else:
        from podfit.scenarios.formats.yaml_text import yaml_to_json

        yield from yaml_to_json(without_bulk(data) if for_placement else data, warn)


def read_documents(path: str | PathLike[str]) -> list[Any]:
    """The documents of a YAML or JSON file as plain values, under the limits on input. Empty ones are left out.

    Only `true` and `false` are Booleans here. `decoding.convert` reads `yes` and `off` where a field is one.
    """

    def refuse(message: str) -> None:
        raise InputError(message.partition(", and")[0])

    with located(source_name(path)), json_errors(source_name(path)):
        documents = map(msgspec.json.decode, json_documents(to_utf8(read_bytes(path)), refuse))
        return [document for document in documents if document is not None]
