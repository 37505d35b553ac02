"""Where in a document lies the value that msgspec refuses.

msgspec gives that only as part of its message. So the parts are converted one by one, down to the smallest that fails.
"""

from __future__ import annotations

from collections.abc import Iterator
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin

import msgspec


class Fault(NamedTuple):
    path: tuple[str | int, ...]
    """The keys and list positions that lead to the value."""
    value: Any
    kind: Any
    """The type that the value should have."""
    message: str


def find_fault(value: Any, kind: Any) -> Fault:
    """The first fault of a value that does not convert to `kind`."""
    fault = _fault(value, kind, ())
    assert fault is not None
    return fault


def alternatives(kind: Any) -> list[Any]:
    """The members of a union other than None, or the type itself, without their annotations."""
    if get_origin(kind) is Annotated:
        return alternatives(get_args(kind)[0])
    if get_origin(kind) in (Union, UnionType):
        return [each for member in get_args(kind) for each in alternatives(member)]
    return [] if kind in (NoneType, msgspec.UnsetType) else [kind]


def is_struct(kind: Any) -> bool:
    base = get_origin(kind) or kind
    return isinstance(base, type) and issubclass(base, msgspec.Struct)


def _fault(value: Any, kind: Any, path: tuple[str | int, ...]) -> Fault | None:
    try:
        msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        message = str(error)
    else:
        return None
    for step, part, part_kind in _parts(value, kind):
        if part is msgspec.UNSET:
            return Fault((*path, step), part, part_kind, "missing")
        if fault := _fault(part, part_kind, (*path, step)):
            return fault
    return Fault(path, value, kind, message)


def _parts(value: Any, kind: Any) -> Iterator[tuple[str | int, Any, Any]]:
    """The key or position, value and type of each part. The value of a required field that is missing is UNSET."""
    for option in alternatives(kind):
        if isinstance(value, dict) and is_struct(option):
            for field in msgspec.structs.fields(option):
                if field.required or field.encode_name in value:
                    yield field.encode_name, value.get(field.encode_name, msgspec.UNSET), field.type
        elif isinstance(value, dict) and get_origin(option) is dict:
            yield from ((key, item, get_args(option)[1]) for key, item in value.items())
        elif isinstance(value, list) and get_origin(option) in (list, tuple):
            yield from ((position, item, get_args(option)[0]) for position, item in enumerate(value))
