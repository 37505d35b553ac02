"""A policy without the parts that may hold a credential, and that podfit could not evaluate in any case."""

from __future__ import annotations

import re
from typing import Any

import msgspec

REDACTED = "PODFIT_REDACTED"
"""It stands for a value that was left out. In CEL it is an unknown name, so an expression with it has no value."""
_SERVICE_CALL = re.compile(r"\bhttp\s*\.\s*(send|Get|Post|Client)\b")
_STRING_OR_COMMENT = re.compile(
    r"""\"\"\".*?\"\"\"|'''.*?'''|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|`[^`]*`|(?:#|//)[^\n]*""", re.DOTALL
)
_CREDENTIAL_NAME = re.compile(r"(token|passw(or)?d|(api|access|private)[-_]?key|secret|credentials?|authorization)s?$")
_ADDRESS_WITH_CREDENTIAL = re.compile(r"://[^/\s]*@|://\S*\?\S*=|^Bearer ")
_CODE = ("rego", "libs", "expression")


def redacted(part: Any) -> Any:
    """A policy, a constraint or a part of one, as plain data. Redacting it again changes nothing.

    Messages go, and so do the address, headers and data of a call to a service. A policy that makes such a call may
    have its token in any string or variable, so it loses all of those too.
    """
    plain = msgspec.to_builtins(part)
    return _redacted(plain, "", calls_service=_calls_service(plain))


def has_service_call(text: str) -> bool:
    """Whether Rego or CEL asks a service outside the cluster's API."""
    return _SERVICE_CALL.search(text) is not None


def _calls_service(value: Any) -> bool:
    if isinstance(value, dict):
        call = value.get("apiCall")
        return (isinstance(call, dict) and "service" in call) or _calls_service(list(value.values()))
    if isinstance(value, list | tuple):
        return any(map(_calls_service, value))
    return isinstance(value, str) and has_service_call(value)


def _redacted(value: Any, key: str, *, calls_service: bool) -> Any:
    """`value` is that of the field `key`."""
    if key in ("pattern", "anyPattern"):
        return value
    if key == "parameters":
        return _redacted_parameter(value, "")
    if key == "apiCall" and isinstance(value, dict):
        kept = {name: value[name] for name in ("urlPath", "jmesPath") if name in value}
        return kept | {"service": REDACTED} if "service" in value else kept
    if key == "variable" and calls_service:
        return REDACTED
    if isinstance(value, list | tuple):
        return [_redacted(item, key, calls_service=calls_service) for item in value]
    if isinstance(value, dict):
        items = ((name, item) for name, item in value.items() if name != "message")
        return {name: _redacted(item, name, calls_service=calls_service) for name, item in items}
    if key in _CODE and calls_service and isinstance(value, str):
        return _STRING_OR_COMMENT.sub(lambda found: "" if found[0][0] in "#/" else REDACTED, value)
    return value


def _redacted_parameter(value: Any, name: str) -> Any:
    """A constraint's parameters are free in form, so a credential is known only by its name or its look."""
    if isinstance(value, list | tuple):
        return [_redacted_parameter(item, name) for item in value]
    if isinstance(value, dict):
        return {key: _redacted_parameter(item, key) for key, item in value.items()}
    if isinstance(value, str) and (_CREDENTIAL_NAME.search(name.lower()) or _ADDRESS_WITH_CREDENTIAL.search(value)):
        return REDACTED
    return value
