"""The kinds of value in a scenario. Each has its reader and its JSON Schema in one place, so that the two agree."""

from __future__ import annotations

import inspect
import math
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Integral, Real
from types import NoneType, SimpleNamespace, UnionType
from typing import Any, Literal, NamedTuple, NoReturn, TypeAlias, Union, get_args, get_origin, get_type_hints

from podfit.encoding.errors import InputError
from podfit.scenarios.formats.decoding import suggestion
from podfit.scenarios.formats.quantity import Quantity
from podfit.scenarios.formats.sources import Source, flattened

Schema: TypeAlias = dict[str, Any]
REQUIRED = inspect.Parameter.empty
_ALIASES = {"Source": Source, "Quantity": Quantity}
"""Types that a module may import only for the type checker."""
_BOOLEANS = {"yes": True, "on": True, "true": True, "no": False, "off": False, "false": False}


class Kind(NamedTuple):
    read: Callable[[Any], Any]
    """Gives the value as the Python functions take it, or raises an InputError."""
    schema: Schema
    native: type | UnionType = NoneType
    """What it takes unconverted, which decides between alternatives."""


class Option(NamedTuple):
    kind: Kind
    default: Any = None
    description: str = ""


@dataclass(frozen=True)
class Named:
    """A file or a folder that a scenario names."""

    name: str
    path: str = ""
    """Where it is, if that does not follow from the name."""


@dataclass(frozen=True)
class Given:
    """A frame or a Cluster in a scenario that was written in Python."""

    value: Any


def mapped(value: Any, kind: type | UnionType, change: Callable[[Any], Any]) -> Any:
    """Nested lists and dicts, with each value of that kind changed."""
    if isinstance(value, kind):
        return change(value)
    if isinstance(value, dict):
        return {key: mapped(item, kind, change) for key, item in value.items()}
    return [mapped(item, kind, change) for item in value] if isinstance(value, list) else value


def spelled(key: object) -> str:
    """`time-limit`, `timeLimit` and `Time Limit` are all `time_limit`."""
    return re.sub(r"[-\s]|(?<=[a-z])(?=[A-Z])", "_", str(key).strip()).lower()


def written(name: str) -> str:
    return name.replace("_", "-")


def spellings(properties: Mapping[str, Schema]) -> dict[str, Schema]:
    return {key: schema for name, schema in properties.items() for key in (written(name), name)}


@contextmanager
def within(key: str) -> Iterator[None]:
    """Puts a key before the message of an InputError, even one that starts with the same letters."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{key}: {str(error).removeprefix(f'{key}: ')}") from None


def refuse(value: object, expected: str) -> NoReturn:
    shown = "a mapping" if isinstance(value, Mapping) else "a list" if isinstance(value, list) else repr(value)[:60]
    raise InputError(f"{shown} is not {expected}")


def unknown_key(key: object, known: Collection[str]) -> NoReturn:
    names = [written(name) for name in known]
    hint = suggestion(written(spelled(str(key)[:60])), names) or f"; the keys are {', '.join(names)}"
    raise InputError(f"unknown key {str(key)[:60]!r}{hint}")


def keyed(value: object) -> dict[str, Any]:
    """A mapping whose keys are podfit's own words, and so may be spelled in several ways."""
    if not isinstance(value, Mapping):
        refuse(value, "a mapping")
    keys: dict[str, Any] = {}
    for key, item in value.items():
        if spelled(key) in keys:
            raise InputError(f"the key {written(spelled(key))[:60]!r} appears twice")
        keys[spelled(key)] = item
    return keys


def read_keys(keys: Mapping[str, Any], options: Mapping[str, Option]) -> dict[str, Any]:
    """Those that are given, each read as its kind. An empty value is none."""
    result = {}
    for key, value in keys.items():
        if key not in options:
            unknown_key(written(key), options)
        if value is not None:
            with within(written(key)):
                result[key] = options[key].kind.read(value)
    return result


def _text(value: Any) -> str:
    return str(value) if isinstance(value, str | Real) and not isinstance(value, bool) else refuse(value, "text")


def _boolean(value: Any) -> bool:
    truth = _BOOLEANS.get(str(value).lower()) if not isinstance(value, Mapping | list) else None
    return refuse(value, "true or false") if truth is None else truth


def _number(value: Any) -> float:
    """2.0 is given as 2, so that the two are one input."""
    try:
        number = float(value) if isinstance(value, str | Real) and not isinstance(value, bool) else math.nan
    except (ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        refuse(value, "a number")
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def _integer(value: Any) -> int:
    whole = int(value) if isinstance(value, Integral) and not isinstance(value, bool) else _number(value)
    return int(whole) if whole == int(whole) and abs(whole) < 2**63 else refuse(value, "a whole number")


def _sources(value: Any) -> Any:
    """One source stays as it is, and several are a flat list."""

    def one(source: Any) -> Any:
        if isinstance(source, str | os.PathLike):
            name = os.fspath(source)
            return Named(name) if name.strip() and name.isprintable() else refuse(name, "the name of a file")
        if isinstance(source, Real):
            refuse(source, "a path, an object or a row of a table")
        return dict(source) if isinstance(source, Mapping) else Given(source)

    sources = [one(source) for source in flattened([value])]
    return sources[0] if len(sources) == 1 else sources


TEXT = Kind(_text, {"type": "string"}, str)
BOOLEAN = Kind(_boolean, {"type": "boolean"}, bool)
NUMBER = Kind(_number, {"type": "number"}, float | int)
INTEGER = Kind(_integer, {"type": "integer"}, int)
SOURCES = Kind(_sources, {"$ref": "#/definitions/sources"})
SOURCES_SCHEMA = {"type": ["string", "object", "array"], "items": {"type": ["string", "object"]}}


def choice(*choices: str) -> Kind:
    def read(value: Any) -> str:
        names = {spelled(each): each for each in choices}
        if not isinstance(value, str) or spelled(value) not in names:
            refuse(value, f"one of {', '.join(choices)}{suggestion(str(value)[:60].lower(), choices)}")
        return names[spelled(value)]

    return Kind(read, {"enum": list(choices)}, str)


def list_of(item: Kind) -> Kind:
    """One item may stand for a list of it."""

    def read(value: Any) -> list[Any]:
        is_list = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
        return [item.read(each) for each in (value if is_list else [value])]

    return Kind(read, {"anyOf": [item.schema, {"type": "array", "items": item.schema}]}, list | tuple)


def by_name(item: Kind) -> Kind:
    """A mapping whose keys are the user's names."""

    def read(value: Any) -> dict[str, Any]:
        result = {}
        for name, each in value.items() if isinstance(value, Mapping) else refuse(value, "a mapping of names"):
            if each is not None:
                with within(str(name)[:60]):
                    result[str(name)] = item.read(each)
        return result

    return Kind(read, {"type": "object", "additionalProperties": item.schema}, Mapping)


def either(*kinds: Kind) -> Kind:
    def read(value: Any) -> Any:
        return next((kind for kind in kinds if isinstance(value, kind.native)), kinds[0]).read(value)

    return kinds[0] if len(kinds) == 1 else Kind(read, {"anyOf": [kind.schema for kind in kinds]})


def kind_of(hint: Any) -> Kind:
    """The kind for a Python type. There is none for a path to write to, which a scenario may not choose."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return either(*(kind_of(each) for each in arguments if each is not NoneType))
    if origin is Literal:
        return choice(*arguments)
    if isinstance(origin, type) and issubclass(origin, Mapping):
        return by_name(kind_of(arguments[1]))
    if isinstance(origin, type) and issubclass(origin, Iterable):
        return list_of(kind_of(arguments[0]))
    kinds: dict[object, Kind] = {str: TEXT, bool: BOOLEAN, float: NUMBER, int: INTEGER, Any: SOURCES}
    if hint not in kinds:
        raise TypeError(f"a scenario cannot hold a {hint}")
    return kinds[hint]


def options_of(function: Callable[..., Any], special: Mapping[str, Kind | None]) -> dict[str, Option]:
    """A function's parameters. `special` gives the kinds that the types do not show, or None to leave one out."""
    options = {}
    described = re.findall(r"^([a-z_, ]+)\n((?:    .+\n?)+)", inspect.getdoc(function) or "", re.MULTILINE)
    descriptions = {name: " ".join(text.split()) for names, text in described for name in names.split(", ")}
    for name, parameter in inspect.signature(function).parameters.items():
        if name in special:
            kind = special[name]
        else:
            annotated = SimpleNamespace(__annotations__={name: parameter.annotation})
            kind = kind_of(get_type_hints(annotated, function.__globals__, _ALIASES)[name])
        if kind is not None:
            default = _number(parameter.default) if isinstance(parameter.default, float) else parameter.default
            options[name] = Option(kind, default, descriptions.get(name, ""))
    return options
