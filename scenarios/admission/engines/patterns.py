"""Kyverno's `pattern`: a document that an object has to match, with wildcards, operators and anchors."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterable
from fractions import Fraction
from functools import lru_cache
from typing import Any, Literal, TypeAlias

from podfit.encoding.errors import InputError
from podfit.scenarios.admission.engines.wildcards import is_like
from podfit.scenarios.formats.dates import go_duration
from podfit.scenarios.formats.quantity import parse_quantity

Outcome: TypeAlias = Literal["pass", "fail", "skip"]
"""`skip`: a condition of the pattern does not hold, so that the rule has nothing to say."""
_ANCHOR = re.compile(r"\s*([+<=X^]?)\((.+)\)\s*")
_AMOUNT = r"[-+]?\d+(?:\.\d+)?[A-Za-z]*"
_RANGE = re.compile(rf"({_AMOUNT})(!?)-({_AMOUNT})")
_QUANTITY = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?\d+)?")
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
    "!": operator.ne,
    "": operator.eq,
}


def has_variables(part: Any) -> bool:
    """Whether a part of a rule has a variable, or a reference to another part."""
    return any(mark in repr(part) for mark in ("{{", "$("))


def matches_any(value: Any, patterns: Iterable[Any]) -> bool:
    outcomes = {outcome_of(value, each) for each in patterns}
    return "pass" in outcomes or "fail" not in outcomes


def amounts_of(one: str, other: str) -> tuple[Any, Any] | None:
    """Two texts as durations, or else as quantities; None if they are neither."""
    for parse in (go_duration, _quantity):
        if (first := parse(one)) is not None and (second := parse(other)) is not None:
            return first, second
    return None


def outcome_of(value: Any, pattern: Any) -> Outcome:
    """How a value fares under a pattern that has no variable and no reference."""
    if isinstance(pattern, dict):
        return _of_mapping(value, pattern) if isinstance(value, dict) else "fail"
    if not isinstance(pattern, list):
        items = value if isinstance(value, list) else [value]
        return "pass" if all(_matches(each, pattern) for each in items) else "fail"
    if not isinstance(value, list) or not pattern:
        return "fail"
    return _combined(outcome_of(each, pattern[0]) for each in value)


def _combined(outcomes: Iterable[Outcome]) -> Outcome:
    found = set(outcomes)
    if "fail" in found:
        return "fail"
    return "skip" if found == {"skip"} else "pass"


def _of_mapping(value: dict[str, Any], pattern: dict[str, Any]) -> Outcome:
    """Conditions come first, and then the parts that have one further down, as either may skip the rest."""
    parts = [(*_anchor_of(key, value), inner) for key, inner in sorted(pattern.items())]
    anchored = [_of_anchor(mark, key, value, inner) for mark, key, inner in parts if mark not in (None, "<")]
    if "skip" in anchored and any(mark == "" and _of_anchor("", key, value, at) == "skip" for mark, key, at in parts):
        return "skip"
    if (outcome := _combined(anchored)) != "pass":
        return outcome
    rest = [part for part in parts if part[0] in (None, "<")]
    for mark, key, inner in sorted(rest, key=lambda part: part[0] is None and not _has_anchor(part[2])):
        if mark:
            outcome = _of_anchor(mark, key, value, inner)
        elif inner == "*":
            outcome = "fail" if value.get(key) is None else "pass"
        else:
            outcome = outcome_of(value.get(key), inner)
        if outcome != "pass":
            return outcome
    return "pass"


def _anchor_of(key: str, value: dict[str, Any]) -> tuple[str | None, str]:
    """The mark before its brackets, None if it has none; and the key of `value` that it stands for."""
    found = _ANCHOR.fullmatch(key)
    mark, name = found.groups() if found else (None, key)
    if "*" in name or "?" in name:
        name = next((each for each in value if is_like(each, name)), name)
    return mark, name


def _has_anchor(pattern: Any) -> bool:
    if isinstance(pattern, dict):
        return any(_ANCHOR.fullmatch(key) or _has_anchor(inner) for key, inner in pattern.items())
    return isinstance(pattern, list) and any(map(_has_anchor, pattern))


def _of_anchor(mark: str, key: str, value: dict[str, Any], pattern: Any) -> Outcome:
    if key not in value:
        return "pass" if mark else "skip"
    given = value[key]
    if mark == "X":
        return "fail"
    if mark == "^":
        are_lists = isinstance(given, list) and isinstance(pattern, list)
        exists = are_lists and all(any(outcome_of(item, each) == "pass" for item in given) for each in pattern)
        return "pass" if exists else "fail"
    outcome = outcome_of(given, pattern)
    return "skip" if mark in ("", "<") and outcome != "pass" else outcome


def _matches(value: Any, pattern: Any) -> bool:
    if pattern is None:
        return not value and not isinstance(value, dict | list)
    if isinstance(pattern, bool):
        return value is pattern
    if not isinstance(pattern, str):
        return str(value) == str(pattern)
    alternatives = (each.split("&") for each in pattern.split("|"))
    return value == pattern or any(all(_meets(value, each.strip()) for each in terms) for terms in alternatives)


def _meets(value: Any, term: str) -> bool:
    """`term` is a range such as `1-5` or `1!-5`, or a text with or without an operator before it."""
    if found := _RANGE.fullmatch(term):
        least, outside, most = found.groups()
        if outside:
            return _meets(value, f"<{least}") or _meets(value, f">{most}")
        return _meets(value, f">={least}") and _meets(value, f"<={most}")
    sign = next(each for each in _COMPARISONS if term.startswith(each))
    wanted = term.removeprefix(sign).strip()
    if isinstance(value, dict | list):
        return False
    text = str(value).lower() if isinstance(value, bool) else str(0 if value is None else value)
    if amounts := amounts_of(text, wanted):
        return _COMPARISONS[sign](*amounts)
    return value is not None and sign in ("", "!") and is_like(text, wanted) != (sign == "!")


@lru_cache(maxsize=4096)
def _quantity(text: str) -> Fraction | None:
    try:
        return Fraction(parse_quantity(text)) if _QUANTITY.fullmatch(text) else None
    except InputError:
        return None
