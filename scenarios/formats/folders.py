"""Which files of a folder are read, and which of the others may hold something that was meant to be."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from podfit.encoding.spec import Labels

MANIFEST_SUFFIXES = (".yaml", ".yml", ".json")
TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".swf", ".xlsx")
SPREADSHEET_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers")
"""Those that are not read."""
ARCHIVE_SUFFIXES = (".gz", ".tgz", ".tar", ".zip", ".7z", ".rar", ".bz2", ".xz", ".zst")
_UNREADABLE_SUFFIXES = (*SPREADSHEET_SUFFIXES, *ARCHIVE_SUFFIXES, ".xlsm", ".jsonnet", ".cue", ".jsonl", ".ndjson")
_TEMPLATE = re.compile(r"\.(ya?ml|json|csv|tsv|swf)\.(j2|jinja2?|tpl|tmpl|gotmpl|template|erb)$")
_PROSE_CODE_AND_BACKUPS = (".md", ".rst", ".html", ".log", ".py", ".go", ".sh", ".ipynb", ".bak", ".orig", ".swp", "~")
_LOOKS_LIKE_INPUT = re.compile(
    rb'^[-\s{\[]{0,20}"?apiVersion"?:|^(?=.{0,200}\b(?i:name|pod|node)\b).{0,200}(  |[,;\t|])"?(?i:v?cpu|mem)',
    re.MULTILINE,
).search


class FolderListing(NamedTuple):
    files: list[Path]
    """The manifests and tables, in a fixed order."""
    passed_over: list[Path]
    """What may hold workloads: archives, templates, links to other folders, folders that cannot be listed, and files
    that look like input under another name."""
    unrelated: list[Path]
    """All the rest, such as a README or a hidden folder."""


def content_suffix(path: str | os.PathLike[str]) -> str:
    """The suffix that says what a file holds, in lower case: `.json` for `dump.JSON.gz`."""
    return Path(os.fspath(path).lower().removesuffix(".gz")).suffix


def is_kustomization(path: str | os.PathLike[str]) -> bool:
    return Path(path).name.lower() in ("kustomization", "kustomization.yaml", "kustomization.yml", "kustomization.json")


def list_folder(folder: Path) -> FolderListing:
    """All that is in a folder and below it. Hidden folders and links to folders are not entered."""
    listing = FolderListing([], [], [])
    for root, folders, names in os.walk(folder, onerror=lambda error: listing.passed_over.append(Path(error.filename))):
        listing.unrelated.extend(Path(root, name) for name in sorted(folders) if _is_hidden(name) and name != ".git")
        folders[:] = sorted(name for name in folders if not _is_hidden(name))
        listing.passed_over.extend(Path(root, name) for name in folders if not _is_walked(Path(root, name), folder))
        for name in sorted(names):
            path = Path(root, name)
            if not _is_hidden(name) and (
                content_suffix(name) in MANIFEST_SUFFIXES + TABLE_SUFFIXES or is_kustomization(name)
            ):
                listing.files.append(path)
            elif _may_be_input(path):
                listing.passed_over.append(path)
            else:
                listing.unrelated.append(path)
    return listing


def _is_hidden(name: str) -> bool:
    """Excel keeps a file whose name starts with `~$` beside a workbook that is open."""
    return name.startswith((".", "~$"))


def _is_walked(path: Path, folder: Path) -> bool:
    """Whether a folder, or the one that it links to, is among those that are entered."""
    target = path.resolve()
    top = folder.resolve()
    return target.is_relative_to(top) and not any(map(_is_hidden, target.relative_to(top).parts))


def _may_be_input(path: Path) -> bool:
    name = path.name.lower()
    if name.endswith(_PROSE_CODE_AND_BACKUPS):
        return False
    if not _is_hidden(name) and (name.endswith(_UNREADABLE_SUFFIXES) or _TEMPLATE.search(name)):
        return True
    if not os.path.isfile(path):
        return not os.path.exists(path) and not _is_hidden(name)  # A broken link may have led to a folder.
    try:
        with open(path, "rb") as file:
            return _LOOKS_LIKE_INPUT(file.read(4096).replace(b"\0", b"").lstrip(b"\xff\xfe\xef\xbb\xbf")) is not None
    except OSError:
        return True


def partition_of(file: Path, folder: Path) -> Labels:
    """The cells that Spark, pyarrow and others keep in the path of a Parquet file: `folder/gpu=8/part-0.parquet`."""
    if content_suffix(file) != ".parquet" or not file.is_relative_to(folder):
        return ()
    pairs = (name.split("=", 1) for name in file.relative_to(folder).parent.parts if "=" in name)
    return tuple((unquote(title), unquote(cell)) for title, cell in pairs if cell != "__HIVE_DEFAULT_PARTITION__")
