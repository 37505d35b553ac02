"""The input files of a batch: read and hashed once here, and sent to the workers that need them."""

from __future__ import annotations

import os
import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec

from podfit.encoding.errors import InputError
from podfit.scenarios.files.scenario import Inputs
from podfit.scenarios.files.values import Given, Named
from podfit.scenarios.formats.decoding import located
from podfit.scenarios.formats.documents import STDIN, read_bytes, source_name
from podfit.scenarios.formats.held import Held
from podfit.scenarios.formats.sources import folder_files

SMALL_BYTES = 2**18
"""So much is cheaper to send with every run than to be asked for."""
_KEPT_BYTES = 2**28


@dataclass(frozen=True)
class Pickled:
    """Stands for a frame or a Cluster."""

    digest: str


def fingerprint(value: Any) -> str:
    """The same for the same content, on any machine and in any order of keys."""

    def plain(item: Any) -> Any:
        if isinstance(item, Mapping):
            return dict(item)
        if hasattr(item, "item"):
            return item.item()
        raise TypeError(f"a {type(item).__name__} cannot be part of a scenario")

    try:
        return sha256(msgspec.json.encode(value, enc_hook=plain, order="sorted")).hexdigest()
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(str(error)) from None


def digests(inputs: Inputs) -> set[str]:
    found: set[str] = set()

    def note(source: Held | Pickled) -> None:
        files = source.files if isinstance(source, Held) and source.files is not None else [source]
        found.update(each.digest for each in files)

    inputs.mapped(Held | Pickled, note)
    return found


class Shelf:
    """Past a limit, the content of a file is let go once it is hashed, and read again when a worker asks for it."""

    def __init__(self) -> None:
        self.folders: set[Path] = set()
        """The real paths of those that are read as input."""
        self.sizes: dict[str, int] = {}
        self._held: dict[tuple[Path, Named], Held] = {}
        self._pickled: dict[int, tuple[object, Pickled]] = {}
        self._digest_of: dict[str, str] = {}
        self._contents: dict[str, bytes | str] = {}
        """By digest, the bytes or else the path."""
        self._kept = 0

    def hold(self, inputs: Inputs, base: Path) -> Inputs:
        """The inputs with each file, frame and Cluster replaced by what identifies its content."""

        def held(source: Named | Given) -> Held | Pickled:
            if isinstance(source, Given):
                return self._pickle(source.value)
            if (base, source) not in self._held:
                self._held[base, source] = self._read(source, base)
            return self._held[base, source]

        return inputs.mapped(Named | Given, held)

    def content(self, digest: str) -> bytes:
        if isinstance(kept := self._contents[digest], bytes):
            return kept
        with located(kept):
            if sha256(data := read_bytes(kept)).hexdigest() != digest:
                raise InputError("it changed while the batch was running")
        return data

    def _read(self, source: Named, base: Path) -> Held:
        if source.name == STDIN:
            return Held(source_name(STDIN), self._digest(STDIN), STDIN)
        path = base / (source.path or source.name)
        root = os.path.realpath(path.parent if source.path else base)

        def file(name: str, where: Path) -> Held:
            real = os.path.realpath(where)
            with located(name):
                digest = self._digest(real if os.path.isfile(real) else str(where))
            return Held(name, digest, "example:" * bool(source.path) + Path(os.path.relpath(real, root)).as_posix())

        if not os.path.isdir(path):
            return file(source.name, path)
        self.folders.add(Path(os.path.realpath(path)))
        files = (file(Path(source.name, each.relative_to(path)).as_posix(), each) for each in folder_files(path))
        return Held(source.name, files=tuple(files))

    def _digest(self, path: str) -> str:
        if path not in self._digest_of:
            self._digest_of[path] = self._keep(read_bytes(path), path if path != STDIN and os.path.isfile(path) else "")
        return self._digest_of[path]

    def _pickle(self, value: object) -> Pickled:
        if id(value) not in self._pickled:
            try:
                data = pickle.dumps(value)
            except (pickle.PicklingError, TypeError, AttributeError) as error:
                raise InputError(f"a {type(value).__name__} cannot be sent to a worker: {error}") from None
            self._pickled[id(value)] = value, Pickled(self._keep(data, ""))
        return self._pickled[id(value)][1]

    def _keep(self, data: bytes, path: str) -> str:
        """`path` is empty for what cannot be read again."""
        digest = sha256(data).hexdigest()
        if digest not in self._contents:
            self._kept += len(data)
            self._contents[digest], self.sizes[digest] = path if path and self._kept > _KEPT_BYTES else data, len(data)
        return digest
