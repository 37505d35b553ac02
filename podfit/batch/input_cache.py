"""The input files of a batch: read and hashed once here, and sent to the workers that need them."""

from __future__ import annotations

import os
import pickle
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from podfit.encoding.errors import InputError
from podfit.scenarios.files.references import FileReference, ObjectReference
from podfit.scenarios.files.scenario import Inputs
from podfit.scenarios.formats.decoding import located
from podfit.scenarios.formats.documents import STDIN, read_bytes, source_name, user_path
from podfit.scenarios.formats.folders import list_folder
from podfit.scenarios.formats.in_memory import InMemoryFile

SMALL_BYTES = 2**18
"""Files up to this size in all are sent with every run, which is cheaper than waiting for a worker to ask."""
_KEPT_BYTES = 2**28


@dataclass(frozen=True)
class PickledObject:
    """Stands for a frame or a Cluster."""

    digest: str


def digests(inputs: Inputs) -> set[str]:
    """The digests of all the files, frames and Clusters among the inputs."""
    found: set[str] = set()

    def note(source: InMemoryFile | PickledObject) -> None:
        files = source.files if isinstance(source, InMemoryFile) and source.files is not None else [source]
        found.update(each.digest for each in files)

    inputs.replaced(InMemoryFile | PickledObject, note)
    return found


class InputCache:
    """Past a limit, the content of a file is dropped once it is hashed, and read again when a worker asks for it."""

    def __init__(self) -> None:
        self.folders: set[Path] = set()
        """The real paths of the folders that are read as input."""
        self.sizes: dict[str, int] = {}
        """In bytes, by digest."""
        self._files: dict[tuple[Path, FileReference], InMemoryFile] = {}
        self._pickled: dict[int, tuple[object, PickledObject]] = {}
        self._digest_of: dict[str, str] = {}
        self._contents: dict[str, bytes | str] = {}
        """By digest, the bytes or else the path."""
        self._total_bytes = 0

    def add(self, inputs: Inputs, base: Path) -> Inputs:
        """Reads what the inputs refer to, and gives them with a digest in place of each file, frame and Cluster."""

        def with_digest(source: FileReference | ObjectReference) -> InMemoryFile | PickledObject:
            if isinstance(source, ObjectReference):
                return self._pickle(source.value)
            if (base, source) not in self._files:
                self._files[base, source] = self._read(source, base)
            return self._files[base, source]

        return inputs.replaced(FileReference | ObjectReference, with_digest)

    def content(self, digest: str) -> bytes:
        if isinstance(kept := self._contents[digest], bytes):
            return kept
        with located(kept):
            if sha256(data := read_bytes(kept)).hexdigest() != digest:
                raise InputError("it changed while the batch was running")
        return data

    def _read(self, source: FileReference, base: Path) -> InMemoryFile:
        if source.name == STDIN:
            return InMemoryFile(source_name(STDIN), self._digest(STDIN), STDIN)
        path = user_path(source.path or source.name, base)
        root = os.path.realpath(path.parent if source.path else base)

        def file(name: str, where: Path) -> InMemoryFile:
            real = os.path.realpath(where)
            with located(name):
                digest = self._digest(real if os.path.isfile(real) else str(where))
            identity = Path(os.path.relpath(real, root)).as_posix()
            return InMemoryFile(name, digest, f"example:{identity}" if source.path else identity)

        if not os.path.isdir(path):
            return file(source.name, path)
        self.folders.add(Path(os.path.realpath(path)))
        listing = list_folder(path)

        def name_of(each: Path) -> str:
            return Path(source.name, each.relative_to(path)).as_posix()

        files = tuple(file(name_of(each), each) for each in listing.files)
        passed_over = tuple(map(name_of, listing.passed_over))
        unrelated = tuple(map(name_of, listing.unrelated))
        return InMemoryFile(source.name, files=files, passed_over=passed_over, unrelated=unrelated)

    def _digest(self, path: str) -> str:
        if path not in self._digest_of:
            self._digest_of[path] = self._keep(read_bytes(path), path if path != STDIN and os.path.isfile(path) else "")
        return self._digest_of[path]

    def _pickle(self, value: object) -> PickledObject:
        if id(value) not in self._pickled:
            try:
                data = pickle.dumps(value)
            except (pickle.PicklingError, TypeError, AttributeError) as error:
                raise InputError(f"a {type(value).__name__} cannot be sent to a worker: {error}") from None
            self._pickled[id(value)] = value, PickledObject(self._keep(data, ""))
        return self._pickled[id(value)][1]

    def _keep(self, data: bytes, path: str) -> str:
        """Stores the content and gives its digest. `path` is empty for what cannot be read again."""
        digest = sha256(data).hexdigest()
        if digest not in self._contents:
            self._total_bytes += len(data)
            self._contents[digest] = path if path and self._total_bytes > _KEPT_BYTES else data
            self.sizes[digest] = len(data)
        return digest
