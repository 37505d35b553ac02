"""One object for equal values. A dump repeats its names, labels and images, and a decoder makes a copy each time."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from functools import lru_cache
from typing import TypeVar, cast

Value = TypeVar("Value", bound=Hashable)


@lru_cache(maxsize=2**15)
def _first_seen(value: Hashable) -> Hashable:
    return value


def interned(value: Value) -> Value:
    """An equal value that was seen lately, or else this one."""
    return cast(Value, _first_seen(value))


def interned_texts(mapping: Mapping[str, str]) -> dict[str, str]:
    """A copy of labels or annotations, with each key and value `interned`."""
    return {interned(key): interned(value) for key, value in mapping.items()}
