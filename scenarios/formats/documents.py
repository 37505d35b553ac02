"""Files as text and as JSON documents."""

from __future__ import annotations

import gzip
import io
import json
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec

from podfit.encoding.errors import InputError
from podfit.scenarios.formats.wrong_files import CUT_SHORT, refuse_binary_format
from podfit.scenarios.limits import MAX_DEPTH, MAX_FILE_BYTES, MAX_UNPACKED_BYTES

STDIN = "-"
_LOG_START = b"\n==== START logs for container "
_LOOKS_LIKE_JSON = re.compile(rb'\s*(?:\[\s*)?(?:\{\s*["}]|\]\s*$)').match
_JSON_AT_LINE_START = re.compile(rb'\n(?:\[\s*)?\{\s*"\w+"\s*:').search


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
        with nullcontext(sys.stdin.buffer) if path == STDIN else open(path, "rb") as stream:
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


def unpacked(data: bytes) -> bytes:
    """What a gzip file holds. Any other content stays as it is."""
    if not data.startswith(b"\x1f\x8b"):
        return data
    try:
        content = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_UNPACKED_BYTES + 1)
    except EOFError:
        raise InputError(f"not a whole gzip file: {CUT_SHORT}") from None
    except (OSError, zlib.error) as error:
        raise InputError(f"not a valid gzip file: {error}") from None
    if len(content) > MAX_UNPACKED_BYTES:
        raise InputError(
            f"unpacks to more than the limit of {MAX_UNPACKED_BYTES // 2**20} MiB; run `gunzip` on it first"
        )
    return content


def has_logs(data: bytes) -> bool:
    """Whether it is what `kubectl cluster-info dump` prints: lists of objects, with the pods' logs between them."""
    return _LOG_START in data


def without_logs(data: bytes) -> bytes:
    kept = []
    position = 0
    while (start := data.find(_LOG_START, position)) >= 0:
        title = data[start + len(_LOG_START) : data.find(b"\n", start + 1)].strip()
        last_line = b"==== END logs for container " + title
        if (end := data.find(last_line, start)) < 0:
            raise InputError(f"it ends within the log of a container: {CUT_SHORT}")
        kept.append(data[position:start])
        position = end + len(last_line)
    return b"".join([*kept, data[position:]]) if kept else data


def to_utf8(data: bytes) -> bytes:
    encoding = json.detect_encoding(data)
    try:
        return data if encoding == "utf-8" and data.isascii() else data.decode(encoding).encode()
    except UnicodeDecodeError as error:
        refuse_binary_format(data)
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
        cause = f"; {CUT_SHORT}" if "truncated" in str(error) else ""
        raise InputError(f"{prefix}not valid JSON: {error}{cause}") from None


def is_json(data: bytes) -> bool:
    return _LOOKS_LIKE_JSON(data) is not None


def refuse_json_after_text(data: bytes) -> None:
    """Raises InputError for a file that is either a table or JSON, and has other text above its JSON."""
    if not is_json(data) and (found := _JSON_AT_LINE_START(data)) and not data.startswith((b"PAR1", b"PK")):
        line = data.count(b"\n", 0, found.start()) + 2
        raise InputError(f"line {line}: JSON starts here; remove the log, comment or Markdown fence around it")


def _json_values(data: bytes) -> list[msgspec.Raw] | None:
    """Each value of a stream of JSON, such as the output of two `kubectl get` commands in one pipe; None for YAML."""
    if not is_json(data) or b"\n---" in data:
        return None
    return msgspec.json.Decoder(msgspec.Raw).decode_lines(data)


def json_documents(data: bytes, warn: Callable[[str], None]) -> Iterable[msgspec.Raw]:
    """The documents of UTF-8 manifests in YAML or JSON, each as JSON."""
    data = without_logs(data)
    if (values := _json_values(data)) is not None:
        return values
    from podfit.scenarios.formats.yaml_text import manifests_to_json

    return map(msgspec.Raw, manifests_to_json(data, warn))


def read_documents(path: str | PathLike[str]) -> list[Any]:
    """The documents of one of podfit's own YAML or JSON files, as plain values. Empty ones are left out.

    Only `true` and `false` are Booleans here. Errors do not name the file.
    """
    from podfit.scenarios.formats.yaml_text import yaml_to_json

    data = without_logs(to_utf8(unpacked(read_bytes(path))))
    with json_errors():
        documents = map(msgspec.json.decode, _json_values(data) or yaml_to_json(data))
        return [document for document in documents if document is not None]
