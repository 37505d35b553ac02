"""The kustomizations in a folder. podfit does not apply them, so it says where that makes a difference."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from podfit.encoding.caveats import caveat, listing
from podfit.encoding.errors import InputError
from podfit.scenarios.formats.folders import is_kustomization
from podfit.scenarios.inventory import Inventory

_KEYS_THAT_ROLL = ("images", "configMapGenerator", "secretGenerator")
"""They change no request and no rule, but give a pod template another image or another name of a ConfigMap."""
_INERT_KEYS = {
    *("apiVersion", "kind", "metadata", "resources", "buildMetadata", "sortOptions", "generatorOptions"),
    *_KEYS_THAT_ROLL,
}
_KEYS_OF_INSTRUCTIONS = (
    *("patches", "patchesStrategicMerge", "patchesJson6902", "replacements"),
    *("configurations", "transformers", "generators", "validators", "openapi"),
)
"""The files that these name tell kustomize what to do. They may look like objects, but never reach a cluster."""


class Kustomizations:
    """`files` are the kustomizations among the `paths` of a folder, and `read` gives the documents of one."""

    def __init__(self, files: Iterable[Any], paths: Sequence[Path], read: Callable[[Any], list[Any]]) -> None:
        self._paths = paths
        self._fields = {
            Path(file): {key: value for each in read(file) if isinstance(each, dict) for key, value in each.items()}
            for file in files
        }
        self._instructions = {
            named
            for path, fields in self._fields.items()
            for key in _KEYS_OF_INSTRUCTIONS
            for named in _paths_in(fields.get(key), path.parent)
        }

    def report(self, inventory: Inventory) -> None:
        """Gives each its caveat. One that only lists the files which are read anyway does no harm."""
        for path, fields in self._fields.items():
            if changes := list(self._changes(path, fields)):
                inventory.caveats.append(caveat("kustomization", f"{path} ({listing(changes)})"))
                continue
            if rolling := [key for key in _KEYS_THAT_ROLL if fields.get(key)]:
                inventory.caveats.append(caveat("kustomized-templates", f"{path} ({listing(rolling)})"))
            inventory.warnings.append(f"{path} was not applied, and changes no request, count or rule of placement.")

    def configures(self, path: Path) -> bool:
        """Whether a file is a kustomization, or a patch or the like that one names."""
        return path in self._fields or os.path.normpath(path) in self._instructions

    @contextmanager
    def explaining_errors(self, path: Path) -> Iterator[None]:
        """For reading a file. One in the folder of a kustomization need not make sense without it."""
        try:
            yield
        except InputError as error:
            if folders := [each.parent for each in self._fields if path.is_relative_to(each.parent)]:
                hint = f"{folders[-1]} has a kustomization, so give podfit the output of `kubectl kustomize`"
                raise InputError(f"{error}; {hint}") from None
            raise

    def _changes(self, path: Path, fields: Mapping[str, Any]) -> Iterator[str]:
        """What one may add to the files that are read as they are, change in them, or leave out of them."""
        yield from (key for key, value in fields.items() if value and key not in _INERT_KEYS)
        read = {os.path.normpath(each) for file in self._paths for each in (file, *file.parents)}
        resources = fields.get("resources")
        if isinstance(resources, list):
            yield from (each for each in map(str, resources) if os.path.normpath(path.parent / each) not in read)
        named = self._named_from(path)
        for each in self._paths:
            is_manifest = each.suffix in (".yaml", ".yml") and not is_kustomization(each)
            if is_manifest and each.is_relative_to(path.parent) and os.path.normpath(each) not in named:
                yield f"it leaves out {each.relative_to(path.parent)}"

    def _named_from(self, path: Path) -> set[str]:
        """The paths that a kustomization names, itself or through the kustomizations of the folders that it names."""
        unvisited = {os.path.normpath(each.parent): each for each in self._fields if each != path}
        named: set[str] = set()
        reached = [path]
        for each in reached:
            named.update(_paths_in(self._fields[each], each.parent))
            reached += [unvisited.pop(folder) for folder in named & unvisited.keys()]
        return named


def _paths_in(value: Any, folder: Path) -> Iterator[str]:
    """Each text in a value, taken as a path from the folder. A generator may name a file as `key=path`."""
    if isinstance(value, str):
        yield os.path.normpath(folder / value.rpartition("=")[2])
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _paths_in(each, folder)
