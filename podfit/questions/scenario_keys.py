"""The keys that each question has in a scenario file: the parameters of its Python function, and those of `load`."""

from __future__ import annotations

import operator
import os
import re
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from datetime import timedelta
from functools import cache, reduce
from numbers import Integral, Real
from typing import (
    Annotated,
    Any,
    Literal,
    NamedTuple,
    SupportsFloat,
    SupportsIndex,
    get_args,
    get_origin,
    get_type_hints,
)

import msgspec
from msgspec import Meta

from podfit.questions.parameters import parameters_of
from podfit.questions.registry import SCENARIO_QUESTIONS
from podfit.scenarios.cluster import Cluster, load
from podfit.scenarios.files.events import Events
from podfit.scenarios.files.keys import refuse
from podfit.scenarios.files.references import Example, Sources
from podfit.scenarios.files.scenario import QuestionKeys
from podfit.scenarios.files.values import Keys, NormalisedBy, Number
from podfit.scenarios.formats.faults import alternatives
from podfit.scenarios.formats.quantity import Quantity

_FILE_NAME = r"^(?!run\.json$|answer\.json$)[a-z0-9][a-z0-9._-]{0,99}\.(json|yaml|yml)$"
_TYPE_NAMES = {"Source": Any, "Cluster": Cluster, "Quantity": Quantity, "Executor": Executor}
"""Types that a module may import only for the type checker."""
_SCALAR_TYPES: dict[Any, Any] = {
    str: str,
    bool: bool,
    **dict.fromkeys((int, Integral, SupportsIndex), int),
    **dict.fromkeys((float, Real, SupportsFloat, timedelta), Number),
}


class _Key(NamedTuple):
    kind: Any
    """A msgspec type."""
    default: Any
    description: str


def _file_name(value: Any) -> str:
    if not isinstance(value, str) or not re.fullmatch(_FILE_NAME, value):
        refuse(value, "a plain name in lower case such as prod.json; a batch saves the file in the run's own folder")
    return value


_OWN_TYPES = {"events": Events, "out": Annotated[str, NormalisedBy(_file_name), Meta(pattern=_FILE_NAME)]}
"""Of the parameters whose annotations do not say what a file may hold."""
_CLUSTER_KEYS = {
    "files": _Key(Sources, (), "Manifests, dumps, tables and folders, or objects written in place."),
    "example": _Key(Example, None, "A bundled cluster."),
}


def file_type(hint: Any) -> Any:
    """The msgspec type of what a file can hold for a parameter with that annotation; None if it can hold nothing.

    Members of a union that only Python can give, such as numpy's numbers, are left out.
    """
    members = alternatives(hint)
    if any((get_origin(each) or each) in (Any, os.PathLike, Cluster) for each in members):
        return Sources
    kinds = [_SCALAR_TYPES[each] for each in members if each in _SCALAR_TYPES]
    choices = tuple(choice for each in members if get_origin(each) is Literal for choice in get_args(each))
    if choices and str not in kinds:
        kinds.append(Literal[choices])
    for member in members:
        origin = get_origin(member)
        if getattr(origin, "__module__", "") not in ("builtins", "collections.abc"):
            continue
        if issubclass(origin, Mapping) and (item := file_type(get_args(member)[1])):
            kinds.append(dict[str, item])  # type: ignore[valid-type]
        elif issubclass(origin, Iterable) and (item := file_type(get_args(member)[0])):
            kinds.append(list[item])  # type: ignore[valid-type]
    return reduce(operator.or_, kinds) if kinds else None


def _keys_of(function: Callable[..., Any], skipped: int) -> dict[str, _Key]:
    """A key for each parameter after the first `skipped`. Paths start from the file's own folder, so `base` is none."""
    hints = get_type_hints(function, localns=_TYPE_NAMES)
    keys = {}
    for parameter in parameters_of(function)[skipped:]:
        kind = _OWN_TYPES.get(parameter.name) or file_type(hints[parameter.name])
        if kind is None or parameter.name == "base":
            continue
        default = parameter.default
        if parameter.is_required:
            default = msgspec.NODEFAULT
        elif isinstance(default, float) and default.is_integer():
            default = int(default)  # As the same value in a file is read.
        keys[parameter.name] = _Key(kind, default, parameter.description)
    return keys


@cache
def question_keys(name: str, function: Callable[..., Any]) -> QuestionKeys:
    """The keys of the question of that name, which `function` answers."""
    reads_cluster = SCENARIO_QUESTIONS[name].reads_cluster
    keys = _keys_of(function, skipped=1 if reads_cluster else 0)
    if name == "snapshot":
        keys["out"] = _Key(keys["out"].kind, "snapshot.json", "The name of the file in the run's folder.")
    if name == "simulate":
        keys["cycle_limit"] = keys["cycle_limit"]._replace(default=None)
        keys["time_limit"] = _Key(Number, None, "Another name for cycle-limit, as on the command line.")
        keys["deterministic"] = _Key(bool, True, "A simulation always is.")
    # An option that `load` has too, such as `zones`, goes to `load`.
    reading = _CLUSTER_KEYS | _keys_of(load, skipped=1) if reads_cluster else {}
    fields = [
        (key, Annotated[each.kind, Meta(description=each.description or None)], each.default)
        for key, each in (keys | reading).items()
    ]
    struct = msgspec.defstruct(name, fields, bases=(Keys,), kw_only=True)
    return QuestionKeys(struct, tuple(reading))  # type: ignore[arg-type]
