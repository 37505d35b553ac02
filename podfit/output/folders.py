"""Writing a folder of files in one step, in place of nothing but an unedited one that podfit wrote."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from podfit.encoding.errors import InputError
from podfit.output.checksums import with_any_line_ends
from podfit.output.files import check_folder_is_writable, disk_errors, draft_in, write_synced

CHECKSUMS = ".podfit-export"
"""Lists the files that podfit wrote to a folder, as `sha256sum` would."""


def names_folder(path: Path) -> bool:
    return not path.suffix or os.path.isdir(path)


def check_folder(path: Path, inputs: Iterable[str | Path] = ()) -> None:
    """Refuse a path at which a folder cannot be put without loss, or that would change the input."""
    target = Path(os.path.realpath(path))
    if not os.path.isdir(target.parent):
        raise InputError(f"export: {path}: there is no folder {path.parent}")
    check_folder_is_writable(path, "export")
    for source in inputs:
        read = Path(os.path.realpath(source))
        if read.is_relative_to(target) and source != "-":
            raise InputError(f"export: {path}: the input {source} is in it; choose another folder")
        if os.path.isdir(read) and target.is_relative_to(read):
            raise InputError(f"export: {path}: the folder {source} is read as input; choose a path outside it")
    with disk_errors(f"export: {path}"):
        if not target.exists():
            return
        if not target.is_dir():
            raise InputError(f"export: {path}: that is a file, and a name with no extension is for a folder")
        if target.samefile(os.curdir):
            raise InputError(f"export: {path}: that is the working folder; name a new one in it")
        if foreign := _foreign_entries(target):
            raise InputError(
                f"export: {path}: podfit did not write {foreign[0]} as it is now; move that away, or name a new folder"
            )


def write_folder(path: Path, files: Mapping[str, bytes]) -> None:
    """A failure leaves the old folder. A reader never sees old files beside new ones."""
    target = Path(os.path.realpath(path))
    checksums = "".join(f"{_checksum_line(name, data)}\n" for name, data in files.items())
    with disk_errors(f"export: {path}"), draft_in(target.parent) as draft, draft_in(target.parent) as former:
        draft.mkdir()
        for name, data in {**files, CHECKSUMS: checksums.encode()}.items():
            with open(draft / name, "xb") as file:
                write_synced(file, data)
        try:
            if target.exists():
                draft.chmod(target.stat().st_mode)
                target.rename(former)
            draft.rename(target)
        finally:
            if former.exists() and not target.exists():
                former.rename(target)


def _checksum_line(name: str, data: bytes) -> str:
    return f"{hashlib.sha256(data).hexdigest()}  {name}"


def _foreign_entries(folder: Path) -> list[str]:
    listed = folder / CHECKSUMS
    lines = listed.read_text(errors="replace").splitlines() if listed.is_file() else []
    names = {line.partition("  ")[2] for line in lines}

    def is_as_written(entry: Path) -> bool:
        if entry.is_symlink() or not entry.is_file():
            return False
        if entry.name not in names:
            return entry == listed
        return any(_checksum_line(entry.name, data) in lines for data in with_any_line_ends(entry.read_bytes()))

    return sorted(entry.name for entry in folder.iterdir() if not is_as_written(entry))
