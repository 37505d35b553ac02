"""YAML to JSON, from libyaml's stream of events.

Kubernetes' own parser is a port of libyaml, so the two agree on syntax. Building the values here, and not with one of
PyYAML's loaders, is several times faster, holds one item of a list in memory at a time, enforces the limits before
the work is done, and leaves a scalar such as `yes`, `010` or `=` as text until the type of its field is known.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any

import yaml
from msgspec import Raw
from msgspec.json import encode

from podfit.encoding.errors import InputError
from podfit.scenarios.formats.decoding import PLACEMENT_FIELDS
from podfit.scenarios.limits import ALIASED_BYTES, ALIASED_PER_BYTE, MAX_DEPTH

_WORDS = {"": None, "~": None, "null": None, "Null": None, "NULL": None, "true": True, "false": False}
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,17})(?:\.[0-9]+)?(?:[eE][+-]?[0-9]{1,2})?").fullmatch
_NOT_ONLY_WORDS = frozenset([*"-0123456789", *(word[:1] for word in _WORDS)])
"""The first characters of scalars that may be something other than text."""
_NEVER_TWICE = PLACEMENT_FIELDS | {"apiVersion", "kind", "metadata", "spec", "items", "template"}


def yaml_to_json(text: bytes, warn: Callable[[str], None]) -> Iterator[bytes]:
    """Each document of a stream."""
    parser = yaml.CBaseLoader(text)
    builder = _Builder(parser.get_event, warn, ALIASED_BYTES + ALIASED_PER_BYTE * len(text))
    try:
        while (event := parser.get_event()) is not None:
            if type(event) is yaml.DocumentStartEvent:
                yield encode(builder.value(parser.get_event(), 0))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"line {line}: not valid YAML: {error.problem} {error.context or ''}".rstrip()) from None
    except yaml.YAMLError as error:
        raise InputError(f"not valid YAML: {str(error).splitlines()[0]}") from None


def _error(event: Any, message: str) -> InputError:
    return InputError(f"line {event.start_mark.line + 1}: {message}")


class _Builder:
    def __init__(self, next_event: Callable[[], Any], warn: Callable[[str], None], alias_limit: int) -> None:
        self.next_event, self.warn, self.alias_limit = next_event, warn, alias_limit
        self.anchors: dict[str, tuple[Any, int]] = {}
        """Each anchor's value, and its size as JSON once that has been needed."""
        self.aliased_bytes = 0

    def value(self, event: Any, depth: int) -> Any:
        kind = type(event)
        value: Any
        if kind is yaml.ScalarEvent:
            value = event.value
            if not event.style and not (event.tag or "").endswith(":str"):
                value = _WORDS[value] if value in _WORDS else Raw(value) if _NUMBER(value) else value
        elif kind is yaml.AliasEvent:
            return self.alias(event)
        elif depth >= MAX_DEPTH:
            raise _error(event, f"nested deeper than the limit of {MAX_DEPTH} levels")
        elif kind is yaml.MappingStartEvent:
            value = self.mapping(depth + 1)
        else:
            value = self.sequence(depth + 1)
        if event.anchor:
            self.anchors[event.anchor] = value, 0
        return value

    def alias(self, event: Any) -> Any:
        if event.anchor not in self.anchors:
            raise _error(event, f"the alias *{event.anchor} has no anchor before it")
        value, size = self.anchors[event.anchor]
        size = size or len(encode(value))
        self.anchors[event.anchor] = value, size
        self.aliased_bytes += size
        if self.aliased_bytes > self.alias_limit:
            raise _error(
                event,
                f"aliases expand to more than the limit of {self.alias_limit // 2**20} MiB for a file of this size",
            )
        return value

    def sequence(self, depth: int) -> list[Any]:
        items = []
        while type(event := self.next_event()) is not yaml.SequenceEndEvent:
            item = self.value(event, depth)
            # The items of a List are far smaller as JSON than as dicts.
            items.append(Raw(encode(item)) if depth <= 2 and type(item) is dict and "metadata" in item else item)
        return items

    def mapping(self, depth: int) -> dict[str, Any]:
        result: dict[str, Any] = {}
        merged: list[Any] = []
        next_event, scalar, end = self.next_event, yaml.ScalarEvent, yaml.MappingEndEvent
        while type(event := next_event()) is not end:
            key = event.value if type(event) is scalar and not event.anchor else self.key(event, depth)
            child = next_event()
            # Most values are words, which need no more looking at.
            is_word = type(child) is scalar and not child.anchor and child.value[:1] not in _NOT_ONLY_WORDS
            value = child.value if is_word else self.value(child, depth)
            if key == "<<":
                merged += value if type(value) is list else [value]
                if any(type(each) is not dict for each in merged):
                    raise _error(event, "the merge key << takes a mapping or a list of mappings")
                continue
            if key in result and result[key] != value:
                self.repeated(event, key)
            result[key] = value
        for other in merged:
            result = other | result
        return result

    def key(self, event: Any, depth: int) -> str:
        key = self.value(event, depth)
        if isinstance(key, dict | list):
            raise _error(event, "a key must be text; is this a {{ template }} that was never rendered?")
        return key if isinstance(key, str) else encode(key).decode()

    def repeated(self, event: Any, key: str) -> None:
        """Charts often repeat a label, and the last stands. Any key that could hide demand is refused."""
        if key in _NEVER_TWICE:
            hint = (
                "; is a --- missing between two objects?" if key in ("apiVersion", "kind", "metadata", "items") else ""
            )
            raise _error(event, f"the key {key!r} appears twice in one mapping{hint}")
        self.warn(f"line {event.start_mark.line + 1}: the key {key!r} appears twice, and the last value stands.")
