"""The keys of a scenario file: their spellings, and the errors that name them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

from podfit.encoding.errors import InputError
from podfit.scenarios.formats.decoding import suggestion


def python_name(key: object) -> str:
    """`time-limit`, `timeLimit` and `Time Limit` are all `time_limit`. `as`, a keyword of Python, is `as_`."""
    name = re.sub(r"[-\s]|(?<=[a-z])(?=[A-Z])", "_", str(key).strip()).lower()
    return "as_" if name == "as" else name


def file_key(name: str) -> str:
    """A Python name as the manual and the messages write it: `time-limit`."""
    return name.removesuffix("_").replace("_", "-")


def by_python_name(value: object) -> dict[str, Any]:
    """A mapping whose keys are podfit's own words, and so may be spelled in several ways, under their Python names."""
    if not isinstance(value, Mapping):
        refuse(value, "a mapping")
    result: dict[str, Any] = {}
    for key, item in value.items():
        name = python_name(key)
        if name in result:
            raise InputError(f"the key {file_key(name)[:60]!r} appears twice")
        result[name] = item
    return result


def refuse(value: object, expected: str) -> NoReturn:
    """Raises "`value` is not `expected`"."""
    if isinstance(value, Mapping):
        raise InputError(f"a mapping is not {expected}")
    if isinstance(value, list):
        raise InputError(f"a list is not {expected}")
    raise InputError(f"{repr(value)[:60]} is not {expected}")


def refuse_key(key: object, known: Iterable[str]) -> NoReturn:
    """Raises an error for an unknown key, with the nearest of the known ones, or else with all of them."""
    keys = [file_key(name) for name in known]
    hint = suggestion(file_key(python_name(str(key)[:60])), keys) or f"; the keys are {', '.join(keys)}"
    raise InputError(f"unknown key {str(key)[:60]!r}{hint}")
