"""Files that are held in memory, so that `load` can read them on a machine that does not have them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import msgspec

from podfit.scenarios.formats.documents import json_documents, to_utf8, unpacked


@dataclass(frozen=True)
class InMemoryFile:
    """A file or a folder that stands where a path would. Two that are equal have the same name and content."""

    name: str
    digest: str = ""
    identity: str = ""
    """The same for two names of one file."""
    files: tuple[InMemoryFile, ...] | None = None
    """A folder's files; None for a file."""
    data: bytes = field(default=b"", compare=False, repr=False)
    passed_over: tuple[str, ...] = ()
    """What the folder holds that cannot be read, and may have been meant to be."""
    unrelated: tuple[str, ...] = field(default=(), compare=False)
    """The rest of what it holds and is not read."""

    def __fspath__(self) -> str:
        return self.name

    def __str__(self) -> str:
        return self.name

    def documents(self, warn: Callable[[str], None]) -> Iterator[bytes | msgspec.Raw]:
        """The file's YAML or JSON, which is parsed once however many clusters it is a part of."""
        documents, notes = self._parsed
        for note in notes:
            warn(note)
        return iter(documents)

    @cached_property
    def _parsed(self) -> tuple[list[bytes | msgspec.Raw], list[str]]:
        notes: list[str] = []
        return list(json_documents(to_utf8(unpacked(self.data)), notes.append)), notes
