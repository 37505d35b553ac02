"""Kubernetes quantities, read exactly."""

from __future__ import annotations

from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache
from math import ceil
from typing import TypeAlias

from podfit.encoding.errors import InputError
from podfit.encoding.quantities import SUFFIXES, quantity_value
from podfit.encoding.spec import CPU
from podfit.scenarios.limits import MAX_AMOUNT

Quantity: TypeAlias = str | int | float


def parse_quantity(value: Quantity) -> Fraction | int:
    """The exact value of a quantity such as `250m`, `1.5Gi` or `1e3`. A negative one is refused."""
    text = str(value).strip()
    number = quantity_value(text)
    if number is None:
        raise InputError(f"{text[:60]!r} is not a quantity{unrendered(text) or ' such as 250m, 2 or 1.5Gi'}")
    if number < 0:
        raise InputError(f"{text!r} is negative")
    return number


def unrendered(text: str) -> str:
    """A hint to append to a message, if the text holds a template's placeholder."""
    return " (a variable that was never substituted?)" if "$" in text or "{{" in text else ""


@lru_cache(maxsize=2**16, typed=True)
def amount(resource: str, value: Quantity) -> int:
    """A quantity in the model's unit, rounded up as Kubernetes does: millicores for `cpu`, else whole units."""
    whole = ceil(parse_quantity(value) * (1000 if resource == CPU else 1))
    if whole > MAX_AMOUNT:
        raise InputError(f"{value!r} is too large for a quantity")
    return whole


def amounts(quantities: Mapping[str, Quantity], field: str) -> dict[str, int]:
    """A resource list in the model's units. `field` names it in errors."""
    result = {}
    for resource, value in quantities.items():
        try:
            result[resource] = amount(resource, value)
        except InputError as error:
            raise InputError(f"{field}.{resource}: {error}") from None
    return result


def format_amount(resource: str, value: int) -> str:
    """The quantity that `amount` reads as `value`."""
    if resource == CPU:
        return f"{value}m" if value % 1000 else str(value // 1000)
    for suffix in ("Ti", "Gi", "Mi"):
        if value and value % SUFFIXES[suffix] == 0:
            return f"{value // SUFFIXES[suffix]}{suffix}"
    return str(value)
