"""Kyverno's `preconditions`, `deny` and `foreach`: comparisons of values that JMESPath takes from a request.

Only standard JMESPath on the object, its namespace and the operation is evaluated. Kyverno's own functions and other
variables give no verdict, and nor does a missing field, which is an error there.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError

from podfit.encoding.unknowns import negated, of_all, of_any
from podfit.scenarios.admission.api_requests import ApiRequest
from podfit.scenarios.admission.engines.fields_read import FieldsRead
from podfit.scenarios.admission.engines.patterns import amounts_of, has_variables, matches_any
from podfit.scenarios.admission.engines.wildcards import is_like
from podfit.scenarios.admission.stored_objects import SET_BY_SERVER

_VARIABLE = re.compile(r"\{\{([^{}]*)\}\}")
_READS_SERVER_FIELD = re.compile(rf"""metadata\W{{1,2}}name\b|\.\W?({"|".join(sorted(SET_BY_SERVER))})\b""")
_READS_UNNAMED_FIELDS = re.compile(r"\b(keys|values|to_string|length)\s*\(|\.\s*\*")
_ONLY_IN_WHOLE_OBJECTS = frozenset(("env", "configMap"))
_NOT_PLAIN_TEXT = re.compile(r"^[-+\d.\[{\"]|^(true|false|null)$")
"""Where a list is expected, Kyverno may read such a text as a range or as JSON."""
_ORDERINGS: dict[str, Callable[[Any, Any], bool]] = {
    "greaterthan": operator.gt,
    "greaterthanorequals": operator.ge,
    "lessthan": operator.lt,
    "lessthanorequals": operator.le,
}


class _NotEvaluatedError(Exception):
    pass


class _Variables(dict[str, Any]):
    """JMESPath would take a variable that podfit does not know for an empty one."""

    def get(self, key: str, default: Any = None) -> Any:
        if key not in self:
            raise _NotEvaluatedError
        return self[key]


class Conditions:
    """The conditions in one part of a rule, of which `text` is the JSON."""

    def __init__(self, text: str) -> None:
        self._reads = FieldsRead(text)
        self._reads_server_field = _READS_SERVER_FIELD.search(text) is not None
        self._reads_unnamed_fields = _READS_UNNAMED_FIELDS.search(text) is not None

    def are_met(self, conditions: Any, request: ApiRequest) -> bool | None:
        return _are_met(conditions, _variables_of(request)) if self._is_shown_by(request) else None

    def is_valid(self, validation: Any, request: ApiRequest) -> bool | None:
        """`validation` has `deny` or `foreach`."""
        return _is_valid(validation, _variables_of(request)) if self._is_shown_by(request) else None

    def _is_shown_by(self, request: ApiRequest) -> bool:
        if self._reads_server_field or not self._reads.is_shown_by(request):
            return False
        return not self._reads_unnamed_fields or request.shown.shows(_ONLY_IN_WHOLE_OBJECTS)


def _variables_of(request: ApiRequest) -> _Variables:
    known = _Variables(object=request.shown.document, operation=request.operation)
    if request.identity.namespace:
        known["namespace"] = request.identity.namespace
    return _Variables(request=known)


def _is_valid(validation: Any, variables: _Variables) -> bool | None:
    if isinstance(deny := validation.get("deny"), dict):
        return negated(_are_met(deny.get("conditions") or [], variables))
    if "pattern" in validation or "anyPattern" in validation:
        patterns = [validation["pattern"]] if "pattern" in validation else validation["anyPattern"]
        element = variables["element"]
        is_plain = isinstance(element, dict) and isinstance(patterns, list) and not has_variables(patterns)
        return matches_any(element, patterns) if is_plain and validation.get("elementScope", True) else None
    loops = validation.get("foreach")
    if not isinstance(loops, list):
        return None
    return of_all([verdict for loop in loops for verdict in _verdicts_on_elements(loop, variables)])


def _verdicts_on_elements(loop: Any, variables: _Variables) -> Iterator[bool | None]:
    try:
        found = _search(loop.get("list") if isinstance(loop, dict) else None, variables)
    except _NotEvaluatedError:
        yield None
        return
    for element in found if isinstance(found, list) else [found]:
        if element is not None:
            inner = _Variables(variables, element=element)
            is_skipped = negated(_are_met(loop.get("preconditions") or [], inner))
            yield of_any([is_skipped, _is_valid(loop, inner)])


def _are_met(conditions: Any, variables: _Variables) -> bool | None:
    """They are a list that must all hold, or have such a list under `all` and alternatives under `any`."""
    groups = conditions if isinstance(conditions, dict) else {"all": conditions}
    verdicts = []
    for key, combined in (("any", of_any), ("all", of_all)):
        if (group := groups.get(key)) is not None:
            verdicts.append(combined([_holds(each, variables) for each in group]) if isinstance(group, list) else None)
    return of_all(verdicts)


def _holds(condition: Any, variables: _Variables) -> bool | None:
    if not isinstance(condition, dict):
        return None
    try:
        key = _substituted(condition.get("key"), variables)
        value = _substituted(condition.get("value"), variables)
        return _compared(key, str(condition.get("operator")).lower(), value)
    except _NotEvaluatedError:
        return None


def _search(expression: Any, variables: _Variables) -> Any:
    if not isinstance(expression, str):
        raise _NotEvaluatedError
    try:
        return jmespath.search(expression, variables)
    except (JMESPathError, TypeError) as error:  # The library lets a comparison of unlike types through.
        raise _NotEvaluatedError from error


def _substituted(given: Any, variables: _Variables) -> Any:
    if isinstance(given, list):
        return [_substituted(each, variables) for each in given]
    if isinstance(given, str) and (whole := _VARIABLE.fullmatch(given)):
        given = _search(whole[1], variables)
    if given is None or has_variables(given):
        raise _NotEvaluatedError
    return given


def _compared(key: Any, name: str, value: Any) -> bool | None:
    if name in ("equal", "equals"):
        return _is_equal(key, value)
    if name in ("notequal", "notequals"):
        return negated(_is_equal(key, value))
    if name in _ORDERINGS:
        amounts = amounts_of(str(key), str(value))
        return _ORDERINGS[name](*amounts) if amounts and type(key) is type(value) else None
    if name not in ("anyin", "allin", "anynotin", "allnotin"):
        return None
    if isinstance(value, list):
        found = [_is_among(each, _texts(value)) for each in _texts(key)]
    elif isinstance(value, str) and not _NOT_PLAIN_TEXT.search(value):
        found = [_is_among(each, [value]) if isinstance(key, list) else is_like(each, value) for each in _texts(key)]
    else:
        return None
    combined = any if name.startswith("any") else all
    return combined(each != name.endswith("notin") for each in found)


def _is_equal(key: Any, value: Any) -> bool | None:
    if type(key) is not type(value):
        return None
    if not isinstance(key, str):
        return bool(key == value)
    if amounts := amounts_of(key, value):
        return bool(amounts[0] == amounts[1])
    if not is_like(key, value):
        return False
    return None if amounts_of(key, key) else True  # No wildcard matches a key that is a quantity.


def _is_among(text: str, others: Sequence[str]) -> bool:
    return any(is_like(text, each) or is_like(each, text) for each in others)


def _texts(given: Any) -> list[str]:
    items = given if isinstance(given, list) else [given]
    if not all(isinstance(each, str | int) for each in items):
        raise _NotEvaluatedError
    return [str(each).lower() if isinstance(each, bool) else str(each) for each in items]
