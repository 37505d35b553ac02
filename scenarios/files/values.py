"""Reading a scenario's values as msgspec types.

A value is first normalised, from any of the ways in which people write it to the one that msgspec takes: `"2.0"` to 2,
`No` to False, `Kube` to `kube`, an item to a list of it. Then msgspec validates it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cache, partial
from numbers import Integral, Real
from typing import Annotated, Any, Literal, TypeAlias, get_args, get_origin

import msgspec
import numpy as np

from podfit.encoding.errors import InputError
from podfit.scenarios.files.keys import by_python_name, file_key, python_name, refuse, refuse_key
from podfit.scenarios.formats.dates import timedelta_seconds
from podfit.scenarios.formats.decoding import BOOLEAN_WORDS, located, suggestion
from podfit.scenarios.formats.faults import alternatives, find_fault, is_struct

Number: TypeAlias = int | float
Schema: TypeAlias = dict[str, Any]
_Normalise: TypeAlias = Callable[[Any], Any]


class Keys(msgspec.Struct, rename="kebab", forbid_unknown_fields=True, kw_only=True):
    """A mapping in a scenario file whose keys are podfit's own words."""


@dataclass(frozen=True)
class NormalisedBy:
    """In `Annotated`, a function that takes the place of the type's usual normalising. It may raise an InputError."""

    function: _Normalise


def read_value(value: Any, kind: Any) -> Any:
    """The value as that msgspec type. An error names the keys that lead to what is wrong."""
    normal = _normaliser(kind)(value)
    try:
        return msgspec.convert(normal, kind)
    except msgspec.ValidationError:
        fault = find_fault(normal, kind)
    keys = [step[:60] for step in fault.path if isinstance(step, str)]
    message = fault.message
    if isinstance(fault.value, str | Real):
        message += f" ({repr(fault.value)[:60]})"
    raise InputError(": ".join([*keys, message]))


def read_choice(value: Any, choices: Sequence[str]) -> str:
    """The one of the choices that the value spells."""
    by_name = {python_name(choice): choice for choice in choices}
    if not isinstance(value, str) or python_name(value) not in by_name:
        refuse(value, f"one of {', '.join(choices)}{suggestion(str(value)[:60].lower(), choices)}")
    return by_name[python_name(value)]


@cache
def fields_of(kind: type[Keys]) -> dict[str, msgspec.structs.FieldInfo]:
    """By the Python name of their keys."""
    return {python_name(field.encode_name): field for field in msgspec.structs.fields(kind)}


def as_text(value: Any) -> Any:
    """A number as text. Anything else stays as it is."""
    return str(value) if isinstance(value, str | Real) and not isinstance(value, bool) else value


def _as_boolean(value: Any) -> Any:
    return value if isinstance(value, Mapping | list) else BOOLEAN_WORDS.get(str(value).lower(), value)


def _as_number(value: Any) -> Any:
    """A whole number becomes an int, so that 2.0 and 2 are one input."""
    if isinstance(value, timedelta | np.timedelta64):
        value = timedelta_seconds(value)
    if isinstance(value, bool) or not isinstance(value, str | Real):
        return value
    if isinstance(value, Integral) and abs(int(value)) < 2**63:
        return int(value)
    try:
        number = float(value)
    except (ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        refuse(value, "a number")
    return int(number) if number.is_integer() and abs(number) < 2**63 else number


def _as_list(normalise_item: _Normalise, value: Any) -> list[Any]:
    return [normalise_item(item) for item in (value if _is_list(value) else [value])]


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | Mapping)


def _as_dict(normalise_item: _Normalise, value: Any) -> Any:
    """The keys are the user's names. An empty value counts as none."""
    if not isinstance(value, Mapping):
        refuse(value, "a mapping of names")
    result = {}
    for name, item in value.items():
        if item is not None:
            with located(str(name)[:60]):
                result[str(name)] = normalise_item(item)
    return result


def _as_keys(fields: Mapping[str, tuple[str, _Normalise]], value: Any) -> dict[str, Any]:
    """`fields` gives the key and the normaliser for each Python name. An empty value counts as none."""
    result = {}
    for name, item in by_python_name(value).items():
        if name not in fields:
            refuse_key(file_key(name), fields)
        if item is not None:
            key, normalise = fields[name]
            with located(key):
                result[key] = normalise(item)
    return result


def _as_alternative(normalisers: Mapping[Any, _Normalise], value: Any) -> Any:
    """As the member of a union that has the value's own type, or else as the most forgiving member."""
    if _is_list(value):
        fitting: tuple[Any, ...] = (list,)
    elif isinstance(value, Mapping):
        fitting = (dict,)
    elif isinstance(value, bool):
        fitting = (bool,)
    elif isinstance(value, Real | timedelta):
        fitting = (float, int)
    else:
        fitting = ()
    order = (*fitting, str, Literal, float, int, bool, list, dict)
    return next(normalisers[each] for each in order if each in normalisers)(value)


@cache
def _normaliser(kind: Any) -> _Normalise:
    origin = get_origin(kind)
    arguments = get_args(kind)
    if origin is Annotated:
        own = [each.function for each in arguments if isinstance(each, NormalisedBy)]
        return own[0] if own else _normaliser(arguments[0])
    if origin is Literal:
        return partial(read_choice, choices=arguments)
    if origin is list:
        return partial(_as_list, _normaliser(arguments[0]))
    if origin is dict:
        return partial(_as_dict, _normaliser(arguments[1]))
    if origin is not None:
        return partial(_as_alternative, {get_origin(each) or each: _normaliser(each) for each in alternatives(kind)})
    if is_struct(kind):
        fields = {name: (field.encode_name, _normaliser(field.type)) for name, field in fields_of(kind).items()}
        return partial(_as_keys, fields)
    return _SCALAR_NORMALISERS[kind]


_SCALAR_NORMALISERS: dict[Any, _Normalise] = {
    str: as_text,
    bool: _as_boolean,
    int: _as_number,
    float: _as_number,
    Any: lambda value: value,
}
