"""CEL for device selectors and admission: the standard extensions, and Kubernetes' quantity and semver functions.

The library has no opaque types for Python, so a quantity and a version are maps of one entry. Like the real types,
they then support `==` and refuse `<`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from typing import Any, TypeAlias

from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_lists, ext_optional, ext_strings

from podfit.encoding.quantities import quantity_value

Boxed: TypeAlias = Mapping[str, str]
_NUMBER = r"(0|[1-9][0-9]{0,17})"
_IDENTIFIERS = r"[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*"
_VERSION = re.compile(rf"({_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-({_IDENTIFIERS}))?)(?:\+{_IDENTIFIERS})?")
_LOOSE_VERSION = re.compile(r"v?([0-9]{1,18})(?:\.([0-9]{1,18})(?:\.([0-9]{1,18})([-+].*)?)?)?")


def boxed_quantity(value: Fraction | int) -> Boxed:
    return {"quantity": str(value)}


def boxed_version(text: str, normalize: bool = False) -> Boxed:
    """Build metadata is dropped, as no comparison reads it. With `normalize`, `v1.02` stands for 1.2.0."""
    if normalize and (loose := _LOOSE_VERSION.fullmatch(text)):
        text = ".".join(str(int(part or 0)) for part in loose.groups()[:3]) + (loose[4] or "")
    found = _VERSION.fullmatch(text)
    if found is None:
        raise ValueError(f"{text!r} is not a semantic version")
    return {"version": found[1]}


def _is_version(text: str, normalize: bool = False) -> bool:
    try:
        boxed_version(text, normalize)
    except ValueError:
        return False
    return True


def _quantity(text: str) -> Boxed:
    value = quantity_value(text)
    if value is None:
        raise ValueError(f"{text!r} is not a quantity")
    return boxed_quantity(value)


def _amount(value: Boxed | int) -> Fraction:
    return Fraction(value if isinstance(value, int) else value["quantity"])


def _is_integer(value: Boxed) -> bool:
    return _amount(value).denominator == 1 and abs(_amount(value)) < 2**63


def _as_integer(value: Boxed) -> int:
    if not _is_integer(value):
        raise ValueError("the quantity is not an integer")
    return int(_amount(value))


def _precedence(version: Boxed) -> tuple[Any, ...]:
    """A pre-release comes before its release. Among its identifiers, numbers come before words."""
    release, _, suffix = version["version"].partition("-")
    identifiers = [(0, int(each), "") if each.isdecimal() else (1, 0, each) for each in suffix.split(".")]
    return (*map(int, release.split(".")), not suffix, identifiers)


def _compare(one: Boxed, other: Boxed) -> int:
    key: Callable[[Boxed], Any] = _precedence if "version" in one else _amount
    return int(key(one) > key(other)) - int(key(one) < key(other))


def environment() -> cel.Env:
    """The CEL environment of device selectors."""
    return _environment({"device": cel.Type.Map(cel.Type.STRING, cel.Type.DYN)})


def environment_of(variables: Iterable[str]) -> cel.Env:
    """A CEL environment with those variables, of any type."""
    return _environment(dict.fromkeys(variables, cel.Type.DYN))


def _environment(variables: Mapping[str, cel.Type]) -> cel.Env:
    boolean = cel.Type.BOOL
    integer = cel.Type.INT
    text = cel.Type.STRING
    boxed = cel.Type.Map(text, text)

    def declare(
        name: str, code: Callable[..., Any], result: cel.Type, *signatures: list[cel.Type], is_member: bool = True
    ) -> cel.FunctionDecl:
        overloads = [
            cel.Overload(f"kubernetes_{name}_{number}", result, parameters, is_member=is_member, impl=code)
            for number, parameters in enumerate(signatures)
        ]
        return cel.FunctionDecl(name, overloads)

    functions = [
        declare("quantity", _quantity, boxed, [text], is_member=False),
        declare("isQuantity", lambda given: quantity_value(given) is not None, boolean, [text], is_member=False),
        declare("semver", boxed_version, boxed, [text], [text, boolean], is_member=False),
        declare("isSemver", _is_version, boolean, [text], [text, boolean], is_member=False),
        declare("compareTo", _compare, integer, [boxed, boxed]),
        declare("isGreaterThan", lambda a, b: _compare(a, b) > 0, boolean, [boxed, boxed]),
        declare("isLessThan", lambda a, b: _compare(a, b) < 0, boolean, [boxed, boxed]),
        declare("add", lambda a, b: boxed_quantity(_amount(a) + _amount(b)), boxed, [boxed, boxed], [boxed, integer]),
        declare("sub", lambda a, b: boxed_quantity(_amount(a) - _amount(b)), boxed, [boxed, boxed], [boxed, integer]),
        declare("sign", lambda value: _compare(value, boxed_quantity(0)), integer, [boxed], is_member=False),
        declare("isInteger", _is_integer, boolean, [boxed]),
        declare("asInteger", _as_integer, integer, [boxed]),
        declare("asApproximateFloat", lambda value: float(_amount(value)), cel.Type.DOUBLE, [boxed]),
        declare("major", lambda version: _precedence(version)[0], integer, [boxed]),
        declare("minor", lambda version: _precedence(version)[1], integer, [boxed]),
        declare("patch", lambda version: _precedence(version)[2], integer, [boxed]),
    ]
    extensions = [
        ext_bindings.ExtBindings(),
        ext_lists.ExtLists(),
        ext_optional.ExtOptional(),
        ext_strings.ExtStrings(),
    ]
    return cel.NewEnv(variables=variables, extensions=extensions, functions=functions)
