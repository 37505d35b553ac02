"""Files as text and as JSON documents."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec

from podfit.encoding.errors import InputError
from podfit.scenarios.limits import MAX_DEPTH, MAX_FILE_BYTES

STDIN = "-"
_LOOKS_LIKE_JSON = re.compile(rb'\s*(?:\[\s*)?(?:\{\s*["}]|\]\s*$)').match


def source_name(path: str | PathLike[str]) -> str:
    return "standard input" if path == STDIN else str(path)


def user_path(path: str | PathLike[str], base: str | PathLike[str] = ".") -> Path:
    """A path that a user gave: `~` is their home folder, and any other relative path starts from `base`."""
    return Path(os.path.expanduser(base), os.path.expanduser(path))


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
            chunks = []
            size = 0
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
def json_errors(place: str = "") -> Iterator[None]:
    """Turns a decoder's errors into InputErrors whose messages start with the place."""
    prefix = f"{place}: " if place else ""
    try:
        yield
    except RecursionError:
        raise InputError(f"{prefix}nested deeper than the limit of {MAX_DEPTH} levels") from None
    except msgspec.DecodeError as error:
        raise InputError(f"{prefix}not valid JSON: {error}") from None


def is_json(data: bytes) -> bool:
    return _LOOKS_LIKE_JSON(data) is not None


def _json_values(data: bytes) -> list[msgspec.Raw] | None:
    """Each value of a stream of JSON, such as the output of two `kubectl get` commands in one pipe; None for YAML."""
    if not is_json(data) or b"\n---" in data:
        return None
    return msgspec.json.Decoder(msgspec.Raw).decode_lines(data)


def json_documents(data: bytes, warn: Callable[[str], None]) -> Iterable[msgspec.Raw]:
    """The documents of UTF-8 manifests in YAML or JSON, each as JSON."""
    if (values := _json_values(data)) is not None:
        return values
    from podfit.scenarios.formats.yaml_text import manifests_to_json

    return map(msgspec.Raw, manifests_to_json(data, warn))


def read_documents(path: str | PathLike[str]) -> list[Any]:
    """The documents of one of podfit's own YAML or JSON files, as plain values. Empty ones are left out.

    Only `true` and `false` are Booleans here. Errors do not name the file.
    """
    from podfit.scenarios.formats.yaml_text import yaml_to_json

    data = to_utf8(read_bytes(path))
    with json_errors():
        documents = map(msgspec.json.decode, _json_values(data) or yaml_to_json(data))
        return [document for document in documents if document is not None]
