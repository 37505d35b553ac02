"""Writing to a path that the user names, in place of nothing but bytes that podfit wrote.

Those bytes are known by their SHA-256. A file ends with it, and so is known on any machine. A table has no place for
it, so there it is the name of an empty file in the user's state folder.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from podfit.encoding.errors import InputError
from podfit.output.files import disk_errors, write_whole


class _Ending(NamedTuple):
    """How the files of one format end."""

    template: bytes
    """Has `%s` for the checksum of all that comes before."""
    replaces: bytes = b""

    def added_to(self, data: bytes) -> bytes:
        body = data.removesuffix(self.replaces)
        return body + self._after(body)

    def is_true_of(self, data: bytes) -> bool:
        length = len(self._after(b""))
        return data[-length:] == self._after(memoryview(data)[:-length])

    def _after(self, body: bytes | memoryview) -> bytes:
        return self.template % sha256(body).hexdigest().encode()


_ENDINGS = {
    **dict.fromkeys((".yaml", ".yml", ".sh"), _Ending(b"# podfit/checksum: %s\n")),
    **dict.fromkeys((".html", ".htm"), _Ending(b"<!-- podfit/checksum: %s -->\n")),
    ".json": _Ending(b', "podfit/checksum": "%s"}\n', replaces=b"}\n"),
}


def write_own_file(
    path: Path, data: bytes, option: str = "export", *, suffix: str = "", executable: bool = False
) -> None:
    """Writes a file in one step, with its checksum. `suffix` gives the format where the path's own need not."""
    ending = _ENDINGS.get(suffix or path.suffix.lower())
    if ending:
        data = ending.added_to(data)
    refuse_foreign_file(path, option, unless=data)
    if not ending:
        # With no home folder the table is still written. Only replacing it is refused.
        with suppress(OSError, RuntimeError):
            record = _record_of(data)
            record.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            record.touch()
    write_whole(path, data, option, executable=executable)


def refuse_foreign_file(path: Path, option: str = "export", unless: bytes = b"") -> None:
    """Refuses a file unless it is empty, is as podfit wrote it, or holds exactly the bytes `unless`."""
    if not os.path.isfile(path):
        return
    with disk_errors(f"{option}: {path}"):
        data = path.read_bytes()
    if any(each in (b"", unless) or _has_true_checksum(each) for each in with_any_line_ends(data)):
        return
    message = f"{option}: {path}: podfit did not write it as it is now; move or remove it, or choose another name"
    if option == "export" and path.suffix.lower() not in _ENDINGS:
        message += ". An earlier table is known only by its checksum in $XDG_STATE_HOME, by default ~/.local/state"
    raise InputError(message)


def with_any_line_ends(data: bytes) -> Iterator[bytes]:
    """A file's bytes, and what they may have been before git converted its line ends to CRLF or to LF."""
    yield data
    yield data.replace(b"\r\n", b"\n") if b"\r\n" in data else data.replace(b"\n", b"\r\n")


def _has_true_checksum(data: bytes) -> bool:
    if any(ending.is_true_of(data) for ending in set(_ENDINGS.values())):
        return True
    try:
        return _record_of(data).exists()
    except (OSError, RuntimeError):
        return False


def _record_of(data: bytes) -> Path:
    """Raises RuntimeError for a user who has no home folder."""
    state = Path(os.environ.get("XDG_STATE_HOME", ""))
    if not state.is_absolute():
        state = Path.home() / ".local" / "state"
    return state / "podfit" / "checksums" / sha256(data).hexdigest()
