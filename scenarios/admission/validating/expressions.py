"""The CEL expressions of admission policies and webhooks, on objects of which the input may show only a part."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cel_expr_python import cel

_VARIABLES = ("object", "oldObject", "request", "namespaceObject", "params")
_LONGEST = 200_000
"""Of an expression with its variables written out."""
_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_STRING_OR_COMMENT = re.compile(rf"({_STRING})|//[^\n]*")
_VARIABLE = r"variables\s*\.\s*(\w+)"
_STRING_OR_VARIABLE = re.compile(rf"{_STRING}|(?<![\w.])(?:has\(\s*{_VARIABLE}\s*\)|{_VARIABLE})")
_STRING_OR_PATH = re.compile(rf"{_STRING}|(?<![\w.])object\.(kind|metadata\.namespace)\b")
_MAP = r"\b(labels|annotations|requests|limits|nodeSelector|matchLabels|overhead|data)\b"
_MAP_KEY = re.compile(rf"{_MAP}(?:\.orValue\(\{{\}}\)|[\s)])*(?:\.\??\w+\b(?!\()|\[\??(?:{_STRING})\])")
_KEY_IN_MAP = re.compile(rf"(?:{_STRING})\s+in\s+(?=[\w.?(]*{_MAP})")
_FIELD = re.compile(
    rf"""\[\??\s*['"](\w+)['"]\s*\]|['"]([a-z]\w*)['"]\s+in\s+[\w(]|{_STRING}|\.\s*\??([A-Za-z_]\w*)\b(?!\s*\()"""
)


def written_out(expression: str, variables: Mapping[str, str]) -> str:
    """The expression without comments, and with the expressions of a policy's `variables` in place of their names."""

    def inlined(found: re.Match[str]) -> str:
        tested, read = found.groups()
        if tested in variables:
            # A variable is always present, but the test fails if its expression does.
            return f"([{variables[tested]}].size() == 1)"
        return f"({variables[read]})" if read in variables else found[0]

    text = _STRING_OR_VARIABLE.sub(inlined, _STRING_OR_COMMENT.sub(lambda found: found[1] or "", expression))
    # One that still names `variables` does not compile, and so has no value.
    return text if len(text) <= _LONGEST else expression


@lru_cache(maxsize=4096)
def on_request_alone(expression: str) -> str:
    """The expression with the object's kind and namespace read from the request, which has the same."""
    in_request = {"kind": "request.kind.kind", "metadata.namespace": "request.namespace"}
    return _STRING_OR_PATH.sub(lambda found: in_request.get(found[1], found[0]), expression)


@lru_cache(maxsize=4096)
def fields_read(expression: str) -> frozenset[str]:
    """The names of the fields that it reads, of whichever object. The keys of labels and the like are no fields."""
    text = _MAP_KEY.sub(r"\1", _KEY_IN_MAP.sub("", expression))
    return frozenset(name for names in _FIELD.findall(text) for name in names if name)


def truth_of(expression: str, values: Mapping[str, Any]) -> bool | None:
    """Whether a CEL expression is true.

    None if it fails, as when it needs a function that podfit lacks, or a variable that is not among the `values`.
    """
    program = _compiled(expression)
    if program is None:
        return None
    try:
        result = program.eval(data=values).value()
    except (RuntimeError, ValueError, TypeError):
        return None
    return result if isinstance(result, bool) else None


@cache
def _environment() -> cel.Env:
    from podfit.encoding.dra.cel_environment import environment_of  # Loading the library takes a tenth of a second.

    return environment_of(_VARIABLES)


@lru_cache(maxsize=4096)
def _compiled(expression: str) -> cel.Expression | None:
    try:
        return _environment().compile(expression)
    except RuntimeError:
        return None
