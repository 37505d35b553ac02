"""From JSON to typed records, forgiving what Kubernetes forgives and refusing what would change the answer unseen."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable
from difflib import get_close_matches
from fractions import Fraction
from functools import cache, lru_cache
from types import TracebackType
from typing import Any, ClassVar, TypeAlias, TypeVar, cast, get_origin

import msgspec
from msgspec import inspect

from podfit.encoding.errors import InputError
from podfit.scenarios.formats.faults import find_fault
from podfit.scenarios.formats.quantity import unrendered

T = TypeVar("T")
Document: TypeAlias = dict[str, Any]
_Cleaner: TypeAlias = Callable[[Any], Any]

# Decimals stay as they were written, so that a quantity is exact and the label value 1.10 is not 1.1.
plain = msgspec.json.Decoder(float_hook=str).decode

PLACEMENT_FIELDS = frozenset(
    """affinity allocatable containers cpu hostNetwork hostPort initContainers limits memory nodeAffinity nodeName
    nodeSelector nvidia.com/gpu parallelism podAffinity podAntiAffinity priorityClassName replicaCount replicas
    requests resources runtimeClassName taints tolerations topologySpreadConstraints unschedulable""".split()  # noqa: SIM905
)
UNKNOWN_KEYS = "podfit/unknownKeys"
BOOLEAN_WORDS = {
    "y": True,
    "yes": True,
    "on": True,
    "true": True,
    "n": False,
    "no": False,
    "off": False,
    "false": False,
}
"""Those of YAML 1.1, which Kubernetes reads."""
_YAML_INTEGER = re.compile(
    r"[+-]?(?:(?P<octal>0[0-7]{1,21})|0b[01]{1,63}|0o[0-7]{1,21}|0x[0-9a-f]{1,16}|(?P<decimal>[0-9]{1,19}))"
)
_DECIMAL = re.compile(r"[+-]?[0-9]{1,19}(?:\.[0-9]{0,19})?(?:[eE][+]?[01]?[0-9])?")


class Record(msgspec.Struct, rename="camel", gc=False, omit_defaults=True):
    """The fields of an API type that podfit reads. Others are skipped, unless they look like a slip for one that
    bears on placement."""

    unread: ClassVar[Collection[str]] = ()
    """Real fields of the type that would be taken for slips."""
    checked: ClassVar[bool] = True
    harmless: ClassVar[frozenset[str]] = frozenset()
    """If the type has a field named `UNKNOWN_KEYS`, that lists the skipped keys which are not like one of these."""


class Unchecked(Record):
    """A type whose other fields are never slips, such as a status."""

    checked = False


class Closed(Record, forbid_unknown_fields=True):
    """A type all of whose fields bear on placement, so that any other is an error."""


class located:
    """Puts the place where it happened before the message of an InputError, unless the message starts with it."""

    def __init__(self, place: str) -> None:
        self.place = place

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if isinstance(error, InputError) and not re.match(rf"{re.escape(self.place)}(?!\w)", str(error)):
            raise type(error)(f"{self.place}: {error}") from None


def suggestion(name: str, known: Iterable[str]) -> str:
    """A hint to append to a message, if one of the known names is close."""
    close = get_close_matches(name, list(known), n=1)
    return f"; did you mean {close[0]!r}?" if close else ""


class _FieldError(Exception):
    def __init__(self, message: str) -> None:
        self.message = message
        self.path = ""


def convert(value: Any, kind: type[T], field: str = "") -> T:
    """A plain document as a record. `field` is its path, for errors."""
    try:
        cleaned = _cleaner(kind)(value)  # type: ignore[arg-type]
        return msgspec.convert(cleaned, kind)
    except _FieldError as error:
        message = error.message
        path = error.path
    except msgspec.ValidationError:
        fault = find_fault(cleaned, kind)
        message = fault.message
        path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in fault.path)
    path = (field + path).lstrip(".")
    raise InputError(f"{path}: {message}" if path else message)


def decode_if_regular(data: bytes, kind: type[T]) -> T | None:
    """A record that the API server wrote, at the least cost. None if it needs `decode`, which says what is wrong."""
    try:
        return cast(T, _decoder(cast(type, kind)).decode(data))
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None


def decode(data: bytes | msgspec.Raw, kind: type[T], field: str = "", *, trusted: bool = False) -> T:
    """JSON as a record. What the API server wrote is `trusted`, and so is not searched for slips."""
    if trusted:
        try:
            return cast(T, _decoder(cast(type, kind)).decode(data))
        except msgspec.ValidationError:
            pass
    value = plain(data)
    return convert({} if value is None else value, kind, field)


@cache
def _decoder(kind: type) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind)


@cache
def _cleaner(kind: type) -> _Cleaner:
    return _compile(inspect.type_info(kind))


def _compile(kind: inspect.Type) -> _Cleaner:
    """A function that drops nulls and unread fields, and reads each scalar as the type that its field has."""
    match kind:
        case inspect.StructType():
            return _record_cleaner(kind)
        case inspect.ListType() | inspect.VarTupleType():
            return _list_cleaner(_compile(kind.item_type))
        case inspect.DictType():
            return _mapping_cleaner(kind.value_type)
        case inspect.UnionType():
            options = [each for each in kind.types if not isinstance(each, inspect.NoneType)]
            return _compile(options[0]) if len(options) == 1 else _same
        case inspect.StrType():
            return _text
        case inspect.IntType():
            return _integer
        case inspect.BoolType():
            return _boolean
    return _same


@lru_cache(maxsize=10_000)
def objection(kind: type[msgspec.Struct], key: str) -> str:
    """What is wrong with a key that a record has no field for; empty if it can be skipped."""
    record: Any = get_origin(kind) or kind
    fields = record.__struct_encode_fields__
    if record.__struct_config__.forbid_unknown_fields:
        return "unknown field" + (suggestion(key, fields) or f"; expected one of {', '.join(fields)}")
    if not getattr(record, "checked", False) or key in record.unread:
        return ""
    spellings = {name.lower(): name for name in fields}
    if close := get_close_matches(re.sub("[-_ ]", "", key[:80].lower()), spellings, n=1, cutoff=0.86):
        return f"unknown field; did you mean {spellings[close[0]]!r}?"
    return "this field does not belong here; check its indentation" if key in PLACEMENT_FIELDS else ""


@lru_cache(maxsize=10_000)
def _is_like_any(key: str, names: frozenset[str]) -> bool:
    return key in names or bool(get_close_matches(key[:80], names, n=1, cutoff=0.86))


def _record_cleaner(kind: inspect.StructType) -> _Cleaner:
    fields = {field.encode_name: _compile(field.type) for field in kind.fields}
    harmless: frozenset[str] = getattr(kind.cls, "harmless", frozenset())

    def clean(value: Any) -> Any:
        if type(value) is not dict:
            return value
        result = {}
        try:
            for key, item in value.items():
                if item is None:
                    continue
                if key in fields:
                    result[key] = fields[key](item)
                elif message := objection(kind.cls, key):
                    raise _FieldError(message)
                elif UNKNOWN_KEYS in fields and item not in ("", [], {}) and not _is_like_any(key, harmless):
                    result[UNKNOWN_KEYS] = [*result.get(UNKNOWN_KEYS, ()), key[:80]]
        except _FieldError as error:
            error.path = f".{key}{error.path}"
            raise
        return result

    return clean


def _list_cleaner(inner: _Cleaner) -> _Cleaner:
    def clean(value: Any) -> Any:
        if type(value) is not list:
            return value
        result: list[Any] = []
        try:
            for item in value:
                if item is not None:
                    result.append(inner(item))
        except _FieldError as error:
            error.path = f"[{len(result)}]{error.path}"
            raise
        return result

    return clean


def _mapping_cleaner(kind: inspect.Type) -> _Cleaner:
    inner = _compile(kind)
    textual = isinstance(kind, inspect.StrType)

    def clean(value: Any) -> Any:
        if type(value) is not dict:
            return value
        result = {}
        try:
            for key, item in value.items():
                if item is not None or textual:
                    result[key] = item if textual and type(item) is str else inner(item)
        except _FieldError as error:
            error.path = f".{key}{error.path}"
            raise
        return result

    return clean


def _same(value: Any) -> Any:
    return value


def _text(value: Any) -> str:
    if isinstance(value, dict | list):
        raise _FieldError("expected text, but found a mapping or a list")
    if value is None:
        return ""
    return str(value).lower() if isinstance(value, bool) else str(value)


def yaml_integer(text: str) -> int | None:
    """The integer that kubectl makes of unquoted text such as `010`, `0x1F` or `1_000`, if it makes one."""
    found = None if text.startswith("_") else _YAML_INTEGER.fullmatch(text.replace("_", "").lower())
    if found is None:
        return None
    return int(found[0], 8 if found["octal"] else 10 if found["decimal"] else 0)


def _integer(value: Any) -> Any:
    if type(value) is not str:
        return value
    if (number := yaml_integer(value.strip())) is not None:
        return number
    if _DECIMAL.fullmatch(value.strip()) and (exact := Fraction(value)).denominator == 1:
        return int(exact)  # kubectl sends 2.0 and 1e3 as whole numbers.
    raise _FieldError(f"{value[:60]!r} is not a whole number{unrendered(value)}")


def _boolean(value: Any) -> Any:
    return BOOLEAN_WORDS.get(value.lower(), value) if type(value) is str else value
