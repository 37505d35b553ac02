"""The files, frames and Clusters that a scenario refers to."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from types import UnionType
from typing import Annotated, Any, TypeAlias

from msgspec import Meta

from podfit.scenarios.bundled import example
from podfit.scenarios.files.keys import refuse
from podfit.scenarios.files.values import NormalisedBy, read_value
from podfit.scenarios.formats.sources import flattened

SOURCES_SCHEMA = {"type": ["string", "object", "array"], "items": {"type": ["string", "object"]}}


@dataclass(frozen=True)
class FileReference:
    """A file or a folder that a scenario names."""

    name: str
    path: str = ""
    """Where it is, if that does not follow from the name, as for a bundled example."""


@dataclass(frozen=True)
class ObjectReference:
    """A frame or a Cluster in a scenario that was written in Python."""

    value: Any


def read_sources(value: Any) -> Any:
    """Whatever `load` reads, with references for all but dicts. One source stays single, and several are a list."""
    sources = [_source(each) for each in flattened([value])]
    return sources[0] if len(sources) == 1 else sources


def _source(source: Any) -> Any:
    if isinstance(source, str | os.PathLike):
        name = os.fspath(source)
        if not name.strip() or not name.isprintable():
            refuse(name, "the name of a file")
        return FileReference(name)
    if isinstance(source, Real):
        refuse(source, "a path, an object or a row of a table")
    return dict(source) if isinstance(source, Mapping) else ObjectReference(source)


def _example(value: Any) -> FileReference:
    name = read_value(value, str)
    return FileReference(name, str(example(name)))


Sources: TypeAlias = Annotated[Any, NormalisedBy(read_sources), Meta(extra_json_schema=SOURCES_SCHEMA)]
Example: TypeAlias = Annotated[Any, NormalisedBy(_example), Meta(extra_json_schema={"type": "string"})]


def replaced(value: Any, kind: type | UnionType, change: Callable[[Any], Any]) -> Any:
    """A copy of nested lists and dicts, in which each value of that type is what `change` makes of it."""
    if isinstance(value, kind):
        return change(value)
    if isinstance(value, dict):
        return {key: replaced(item, kind, change) for key, item in value.items()}
    if isinstance(value, list):
        return [replaced(item, kind, change) for item in value]
    return value
