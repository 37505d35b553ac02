"""Writing files so that a reader sees the old content or the new, and a failure leaves the old."""

from __future__ import annotations

import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from podfit.encoding.errors import InputError

_DRAFT_PREFIX = ".podfit-draft-"


def write_whole(path: Path, data: bytes, option: str = "export", *, executable: bool = False) -> None:
    """Writes a file in one step, keeping its permissions and any link to it. `option` names the path in errors."""
    target = Path(os.path.realpath(path))
    with disk_errors(f"{option}: {path}"):
        if target.exists() and not target.is_file():
            raise InputError(f"{option}: {path}: not a regular file")
        with draft_in(target.parent) as draft:
            with open(draft, "xb") as file:
                if target.exists():
                    shutil.copymode(target, draft)
                if executable:
                    mode = draft.stat().st_mode
                    draft.chmod(mode | (mode & 0o444) >> 2)  # For whoever may read it.
                write_synced(file, data)
            draft.replace(target)


def write_synced(file: BinaryIO, data: bytes) -> None:
    """Returns once the data is on the disk, so that a crash after a rename leaves no empty file."""
    file.write(data)
    file.flush()
    os.fsync(file.fileno())


def check_file_path(path: Path, option: str) -> None:
    """Refuses a path whose folder is missing or read-only, or at which there is something other than a file."""
    if not os.path.isdir(path.parent):
        raise InputError(f"{option}: {path}: there is no folder {path.parent}")
    if os.path.exists(path) and not os.path.isfile(path):
        raise InputError(f"{option}: {path}: not a regular file")
    check_folder_is_writable(path, option)


def check_folder_is_writable(path: Path, option: str) -> None:
    """Refuses a path beside which no draft can be made."""
    folder = os.path.dirname(os.path.realpath(path))
    if not os.path.isdir(folder):
        raise InputError(f"{option}: {path}: it is a link into {folder}, and there is no such folder")
    if not os.access(folder, os.W_OK):
        raise InputError(f"{option}: {path}: the folder {folder} cannot be written to; choose another")


@contextmanager
def disk_errors(place: object) -> Iterator[None]:
    """Turns an OSError into an InputError whose message starts with the place."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{place}: {error.strerror or error}") from None


@contextmanager
def draft_in(folder: Path) -> Iterator[Path]:
    """An unused path at which to make a file or a folder, and then rename it. Whatever is left there is removed."""
    draft = folder / f"{_DRAFT_PREFIX}{secrets.token_hex(16)}"
    try:
        yield draft
    finally:
        _remove(draft)


def remove_drafts(folder: Path) -> None:
    """Removes the drafts that a killed process left in a folder."""
    for name in os.listdir(folder):
        if re.fullmatch(rf"{re.escape(_DRAFT_PREFIX)}[0-9a-f]{{32}}", name):
            _remove(folder / name)


def _remove(draft: Path) -> None:
    if draft.is_dir() and not draft.is_symlink():
        shutil.rmtree(draft)
    else:
        draft.unlink(missing_ok=True)
