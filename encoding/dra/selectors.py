"""CEL selectors. Each is evaluated once for all the devices that are alike in the attributes which it reads."""

from __future__ import annotations

import re
from collections.abc import Iterable
from fractions import Fraction
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from podfit.encoding.dra.devices import MILLI, Device

if TYPE_CHECKING:
    from cel_expr_python import cel

_STRING = r"""\s*['"]([\w./-]+)['"]\s*"""
_ONE_ATTRIBUTE = re.compile(rf"\bdevice\.attributes\[{_STRING}\](?:\.\??(\w+)\b(?!\s*\()|\[\??{_STRING}\])")
_READS_ATTRIBUTES = re.compile(r"\bdevice\b(?!\.(?:driver|capacity|allowMultipleAllocations)\b)")


@lru_cache(maxsize=4096)
def attributes_read(expression: str) -> frozenset[str] | None:
    """The names with their domains. None if it reads attributes in any other way than one at a time, by name."""
    if _READS_ATTRIBUTES.search(_ONE_ATTRIBUTE.sub("", expression)):
        return None
    return frozenset(f"{domain}/{field or key}" for domain, field, key in _ONE_ATTRIBUTE.findall(expression))


class SelectorVerdict(NamedTuple):
    passes: bool
    """A selector that cannot be evaluated refuses nothing, so that no bound rests on it."""
    failure: str = ""
    """Why the first such selector failed. The scheduler would give up on the pod."""


def verdict(selectors: Iterable[str], device: Device) -> SelectorVerdict:
    """Like the scheduler, it stops at the first selector that is false."""
    failure = ""
    for expression in selectors:
        result = _evaluate(expression, device.with_only(attributes_read(expression)))
        if result is False:
            return SelectorVerdict(False, failure)
        if isinstance(result, str):
            failure = failure or result
    return SelectorVerdict(True, failure)


@cache
def _environment() -> cel.Env:
    from podfit.encoding.dra.cel_environment import environment  # Loading the library takes a tenth of a second.

    return environment()


@lru_cache(maxsize=4096)
def _compile(expression: str) -> cel.Expression | str:
    try:
        return _environment().compile(expression)
    except RuntimeError as error:
        return _first_line(str(error))


@lru_cache(maxsize=2**16)
def _evaluate(expression: str, device: Device) -> bool | str:
    program = _compile(expression)
    if isinstance(program, str):
        return program
    try:
        result = program.eval(data={"device": _variable(device, re.findall(_STRING, expression))}).value()
    except (RuntimeError, ValueError) as error:
        return _first_line(str(error))
    return result if isinstance(result, bool) else _first_line(str(result))


def _variable(device: Device, domains: Iterable[str]) -> dict[str, Any]:
    """A domain that the device lacks reads as an empty map, so each of the `domains` is given one."""
    from podfit.encoding.dra.cel_environment import boxed_quantity, boxed_version

    attributes: dict[str, dict[str, Any]] = {domain: {} for domain in domains}
    capacity: dict[str, dict[str, Any]] = {domain: {} for domain in attributes}
    for name, kind, value in device.attributes:
        if kind == "unknown":
            raise ValueError(f"the type of the attribute {name} is not modelled")
        domain, _, key = name.partition("/")
        attributes.setdefault(domain, {})[key] = boxed_version(str(value)) if kind == "version" else value
    for each in device.capacities:
        domain, _, key = each.name.rpartition("/")
        capacity.setdefault(domain or device.driver, {})[key] = boxed_quantity(Fraction(each.value, MILLI))
    return {
        "driver": device.driver,
        "allowMultipleAllocations": device.is_shared,
        "attributes": attributes,
        "capacity": capacity,
    }


def _first_line(message: str) -> str:
    """Without the library's status code and position."""
    return re.sub(r"^(?:[A-Z_]+: |<input>:[0-9:]+ )*", "", message.partition("\n")[0])[:120] or "it has no value"
