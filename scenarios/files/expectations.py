"""What a scenario expects of its answer's figures."""

from __future__ import annotations

import json
import math
import operator
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from podfit.encoding.errors import InputError
from podfit.scenarios.files.keys import python_name, refuse
from podfit.scenarios.files.values import Number, Schema, read_value
from podfit.scenarios.formats.dates import span_seconds
from podfit.scenarios.formats.decoding import located, suggestion

_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_LIMITS = {"min": ">=", "max": "<="}
_ABOUT_FITTING = {"fits", "placed", "unplaced", "proved_yes"}
CAVEATS_AGAINST_YES = "caveats_against_yes"
"""The figure that counts the caveats which may hide demand or a rule, and are not assumed."""
DOUBTS_ABOUT_WAITS = "doubts_about_waits"
"""The figure that names the caveats which may change a simulation's waits, and are not assumed."""
ONE_BY_ONE = "one_by_one."
"""Before the name of a simulation's figure: its value if jobs reach Kueue one by one, where that differs."""
EXPECTATIONS_SCHEMA: Schema = {
    "type": "object",
    "description": "Figures of the answer, each with its value, {min: ..., max: ...}, or a comparison such as '< 10'.",
    "properties": {key: {"type": ["number", "string"], "pattern": "[0-9]"} for key in _LIMITS},
    "additionalProperties": {
        "anyOf": [{"type": ["boolean", "number", "string", "null"]}, {"$ref": "#/definitions/expectations"}]
    },
}


class Expectation(NamedTuple):
    figure: str
    comparison: str
    """Empty for equality."""
    value: Any

    def holds(self, found: Any) -> bool:
        """An unknown figure meets only an expectation of null."""
        if found is None or self.value is None:
            return found is self.value
        if isinstance(found, bool) and not self.comparison:
            return bool(found == read_value(self.value, bool))
        if isinstance(found, str) and not self.comparison:
            return found == str(self.value)
        if isinstance(found, bool | str):
            raise InputError(f"it is {json.dumps(found)}, which is not a number")
        value = _limit(self.figure, self.value)
        is_equal = found == value if isinstance(found, int) else math.isclose(found, value, rel_tol=1e-9)
        if is_equal or not self.comparison:
            return is_equal and self.comparison in ("", ">=", "<=")
        return bool(_COMPARISONS[self.comparison](found, value))


def read_expectations(given: object, question: str) -> list[Expectation]:
    if not isinstance(given, Mapping):
        refuse(given, "a mapping such as {fits: true}")
    expectations = [each for name, value in given.items() for each in _read(str(name), value)]
    if question == "simulate":
        # In version 1 of the format, `bound` counts a simulation's pods that got a node. A simulation has no other.
        expectations = [
            each._replace(figure="bound_pods") if python_name(each.figure) == "bound" else each for each in expectations
        ]
    if (
        question == "size"
        and expectations
        and _ABOUT_FITTING.isdisjoint(python_name(each.figure) for each in expectations)
    ):
        # A fleet that leaves pods out is cheap, and would pass any limit on its cost.
        expectations.append(Expectation("fits", "", True))
    return expectations


def _read(figure: str, value: Any) -> Iterator[Expectation]:
    if isinstance(value, Mapping) and value:
        for key, item in value.items():
            if python_name(key) in _LIMITS:
                with located(f"{figure}: {key}"):
                    yield Expectation(figure, _LIMITS[python_name(key)], _limit(figure, item))
            else:
                yield from _read(f"{figure}.{key}", item)
        return
    with located(figure):
        if isinstance(value, Mapping | list | tuple):
            refuse(value, "a value, {min: ..., max: ...}, or a comparison such as '< 10'")
        if isinstance(value, str) and (found := re.fullmatch(r"\s*([<>]=?)(.*)", value)):
            yield Expectation(figure, found[1], _limit(figure, found[2].strip()))
        else:
            yield Expectation(figure, "", value)


def unmet(expectations: Sequence[Expectation], figures: Mapping[str, Any]) -> list[str]:
    """A phrase for each that does not hold. With none, the answer is expected to be a proved yes."""
    if not expectations:
        return [] if figures["proved_yes"] else ["the answer is not a proved yes"]
    names = {python_name(name): name for name in figures}
    phrases = []
    for each in expectations:
        if (name := names.get(python_name(each.figure))) is None:
            hint = suggestion(each.figure[:60], figures) or f"; it has {', '.join(figures)}"
            if python_name(each.figure.rpartition(".")[0]) in names:
                hint = "; the limits of a figure are min and max"
            raise InputError(f"expect: the answer has no figure {each.figure[:60]!r}{hint}")
        with located(f"expect: {name}"):
            if phrase := _failure(each, name, figures):
                phrases.append(phrase)
    if not phrases and figures.get(CAVEATS_AGAINST_YES) and not any(map(_allows_caveats, expectations)):
        # With demand or a rule unseen, `copies: {min: 5}` or `waiting: 0` would be a yes that the answer does not give.
        phrases.append("the figures are as expected, but a caveat may hide demand or a rule")
    return phrases


def _failure(expectation: Expectation, name: str, figures: Mapping[str, Any]) -> str:
    """Why it is not sure to hold of the figure of that name; empty if it is."""
    expected = f"{expectation.comparison} {_shown(expectation.value)}".strip()
    if not expectation.holds(figures[name]):
        return f"{name} is {_shown(figures[name])}, expected {expected}"
    if not expectation.holds(other := figures.get(ONE_BY_ONE + name, figures[name])):
        return f"{name} is {_shown(other)} if the jobs reach Kueue one by one (queue-arrival), expected {expected}"
    if is_wait(name) and expectation.value is not None and (doubts := figures.get(DOUBTS_ABOUT_WAITS)):
        return f"{name} is as expected, but a caveat may change the waits ({doubts})"
    return ""


def is_wait(figure: str) -> bool:
    """Whether a figure is the seconds that jobs wait, such as `p95_wait`."""
    return python_name(figure).rpartition(".")[2].rpartition("_")[2] == "wait"


def _limit(figure: str, given: Any) -> Any:
    """A number. A wait may also be written like `1h30m`."""
    is_span = is_wait(figure) and isinstance(given, str) and math.isfinite(seconds := span_seconds(given))
    return read_value(seconds if is_span else given, Number)


def _allows_caveats(expectation: Expectation) -> bool:
    """Whether it expects a no, an unknown, or the caveats themselves."""
    is_about_caveats = python_name(expectation.figure) in ("caveats", CAVEATS_AGAINST_YES)
    return is_about_caveats or expectation.value is None or expectation.value is False


def _shown(value: Any) -> str:
    if value is None:
        return "unknown"
    return f"{value:.12g}" if isinstance(value, float) else json.dumps(value, default=str)
