"""Which files of a folder are read, and which of the others may hold something that was meant to be."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

MANIFEST_SUFFIXES = (".yaml", ".yml", ".json")
TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".swf")
SPREADSHEET_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers")
_UNREADABLE_SUFFIXES = (*SPREADSHEET_SUFFIXES, ".tgz", ".tar", ".tar.gz", ".zip", ".jsonnet", ".jsonl", ".ndjson")
_PACKED_OR_TEMPLATED = re.compile(
    r"\.(ya?ml|json|csv|tsv|swf)\.(gz|bz2|xz|zst|j2|jinja2?|tpl|tmpl|gotmpl|template|erb)$"
)
_INERT_KUSTOMIZE_KEYS = {
    *("apiVersion", "kind", "metadata", "resources", "images", "buildMetadata", "sortOptions"),
    *("configMapGenerator", "secretGenerator", "generatorOptions"),
}


class FolderListing(NamedTuple):
    files: list[Path]
    """The manifests and tables, in a fixed order."""
    passed_over: list[Path]
    """Archives, workbooks, templates, links to other folders, and folders that cannot be listed."""


def list_folder(folder: Path) -> FolderListing:
    """All that is in a folder and below it, but for hidden files and folders."""
    listing = FolderListing([], [])
    for root, folders, names in os.walk(folder, onerror=lambda error: listing.passed_over.append(Path(error.filename))):
        folders[:] = _visible(folders)
        for name in folders:
            if not Path(root, name).resolve().is_relative_to(folder.resolve()):
                listing.passed_over.append(Path(root, name))
        for name in _visible(names):
            if name.lower().endswith(MANIFEST_SUFFIXES + TABLE_SUFFIXES):
                listing.files.append(Path(root, name))
            elif name.lower().endswith(_UNREADABLE_SUFFIXES) or _PACKED_OR_TEMPLATED.search(name.lower()):
                listing.passed_over.append(Path(root, name))
    return listing


def _visible(names: list[str]) -> list[str]:
    return sorted(name for name in names if not name.startswith("."))


def kustomize_changes(document: Any, path: Path, files: list[Path]) -> Iterator[str]:
    """What the kustomization at `path` may add to, or change in, the `files` that are read as they are."""
    if not isinstance(document, dict):
        return
    yield from (key for key, value in document.items() if value and key not in _INERT_KUSTOMIZE_KEYS)
    read = {os.path.normpath(each) for file in files for each in (file, *file.parents)}
    resources = document.get("resources")
    if isinstance(resources, list):
        yield from (each for each in map(str, resources) if os.path.normpath(path.parent / each) not in read)
