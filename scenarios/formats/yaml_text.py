"""YAML to JSON, from libyaml's stream of events.

kubectl's parser is a port of libyaml, so the two agree on syntax. The values are built here, and not by one of PyYAML's
loaders, for three reasons: only one item of a List is in memory at a time, the limits are enforced before the work is
done, and a word such as `yes` or `=` stays text until the type of its field is known.
"""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import msgspec
import yaml
from yaml import AliasEvent, MappingEndEvent, MappingStartEvent, ScalarEvent, SequenceEndEvent

from podfit.encoding.errors import InputError
from podfit.scenarios.formats.decoding import BOOLEAN_WORDS, PLACEMENT_FIELDS, yaml_integer
from podfit.scenarios.formats.dump_ends import DumpEnd
from podfit.scenarios.formats.wrong_files import CUT_SHORT, NO_BREAK_SPACES, common_yaml_slip
from podfit.scenarios.limits import ALIASED_BYTES, ALIASED_PER_BYTE, MAX_DEPTH

_CONSTANTS = {"": None, "~": None, "null": None, "Null": None, "NULL": None, "true": True, "false": False}
_BOOLEAN_KEYS = {
    spelling: str(truth).lower()
    for word, truth in BOOLEAN_WORDS.items()
    for spelling in (word, word.title(), word.upper())
}
_NUMBER_STARTS = frozenset("+-0123456789")
_is_json_number = re.compile(r"-?(?:0|[1-9][0-9]{0,17})(?:\.[0-9]+)?(?:[eE][+-]?[0-9]{1,2})?").fullmatch

_TEXT_MAPPINGS = frozenset(["annotations", "labels", "matchLabels", "nodeLabels", "nodeSelector", "selector"])
_is_text_field = re.compile(r"key|name|namespaces?|values?|\w+Name").fullmatch
"""Where Kubernetes takes only text, `010` stays as it is written. Elsewhere it is 8."""

_OBJECT_KEYS = ("apiVersion", "kind", "metadata", "items")
_LISTS_OF_OBJECTS = ((0, ""), (1, "items"))
"""By depth and key: a document that is a sequence, and the items of a List."""
_NEVER_TWICE = PLACEMENT_FIELDS | {*_OBJECT_KEYS, "spec", "template"}
_starts_as_dump = re.compile(rb"(---\s+)?apiVersion: \S+\s+items:").match
_encoder = msgspec.json.Encoder()


def manifests_to_json(text: bytes, warn: Callable[[str], None]) -> Iterator[bytes | bytearray]:
    """Each document of a stream of Kubernetes objects, as kubectl reads it."""
    return _ManifestReader(text, warn).documents()


def yaml_to_json(text: bytes) -> Iterator[bytes | bytearray]:
    """Each document of one of podfit's own files. Keys stay as they are written, and none may be repeated."""
    return _Reader(text).documents()


def _error(event: Any, message: str) -> InputError:
    return InputError(f"line {event.start_mark.line + 1}: {message}")


def _syntax_message(error: yaml.MarkedYAMLError, text: bytes) -> str:
    """libyaml's message and, if the line or the one before it shows a common cause, that too."""
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    message = f"line {line}: not valid YAML: {error.problem}"
    if error.context and error.context_mark and error.context_mark.line + 1 != line:
        message += f" {error.context} that starts on line {error.context_mark.line + 1}"
    nearby = b"".join(islice(io.BytesIO(text), max(line - 2, 0), line)).decode(errors="replace")
    # A first line that is wrong may pass for the start of a long scalar, so that the error comes much later.
    if cause := common_yaml_slip(nearby) or common_yaml_slip(_first_line(text)):
        return f"{message}; {cause}"
    if _starts_as_dump(text) and not re.search(rb"^kind: \w*List", text, re.MULTILINE):
        return f"{message}; {CUT_SHORT}"
    return message


def _first_line(text: bytes) -> str:
    """Empty if it is a comment."""
    return io.BytesIO(text).readline(200).decode(errors="replace").partition("#")[0]


class _Reader:
    """Builds plain values. Only `true` and `false` are Booleans, and only what JSON calls a number is one.

    `depth` is how many collections lie around a value, `key` is the nearest key above it, and `parent` the next.
    """

    def __init__(self, text: bytes) -> None:
        self._text = text
        self._next_event: Callable[[], Any] = yaml.CBaseLoader(text).get_event
        self._anchors: dict[str, Any] = {}
        self._anchor_sizes: dict[str, int] = {}
        self._aliased_bytes = 0
        self._alias_limit = ALIASED_BYTES + ALIASED_PER_BYTE * len(text)

    def documents(self) -> Iterator[bytes | bytearray]:
        try:
            while (event := self._next_event()) is not None:
                if type(event) is yaml.DocumentStartEvent:
                    self._anchors.clear()
                    yield self._document(self._next_event())
        except yaml.MarkedYAMLError as error:
            raise InputError(_syntax_message(error, self._text)) from None
        except yaml.reader.ReaderError as error:
            line = self._text.count(b"\n", 0, error.position) + 1
            raise InputError(f"line {line}: not valid YAML: {error.reason}") from None

    def _document(self, event: Any) -> bytes | bytearray:
        document = self._value(event, 0, "", "")
        self._check_whole(document if type(document) is dict and not getattr(event, "flow_style", False) else {})
        if type(document) is bytearray:
            return document
        if type(document) is not dict or type(document.get("items")) is not bytearray:
            return _encoder.encode(document)
        # The items may be most of the memory in use, so the rest is written around them and they are not copied.
        items: bytearray = document.pop("items")
        items[:0] = _encoder.encode(document | {"items": None}).removesuffix(b"null}")
        items += b"}"
        return items

    def _check_whole(self, document: dict[str, Any]) -> None:
        """Raises InputError for a document that has lost its end, which block style does not show.

        It gets an empty one in place of any that is no mapping in block style.
        """

    def _value(self, event: Any, depth: int, key: str, parent: str) -> Any:
        kind = type(event)
        if kind is ScalarEvent:
            value = self._unquoted(event.value, key, parent) if _is_unquoted(event) else event.value
        elif kind is AliasEvent:
            return self._alias(event)
        elif depth >= MAX_DEPTH:
            raise _error(event, f"nested deeper than the limit of {MAX_DEPTH} levels")
        elif kind is MappingStartEvent:
            value = self._mapping(depth + 1, key)
        elif (depth, key) in _LISTS_OF_OBJECTS and not event.anchor:
            value = self._encoded_sequence(depth + 1, key)
        else:
            value = self._sequence(depth + 1, key, parent)
        if event.anchor:
            self._anchors[event.anchor] = value
            self._anchor_sizes.pop(event.anchor, None)
        return value

    def _unquoted(self, text: str, key: str, parent: str) -> Any:
        if text in _CONSTANTS:
            return _CONSTANTS[text]
        # A number keeps its digits, so that a quantity is exact and the label value 1.10 is not 1.1.
        return msgspec.Raw(text) if _is_json_number(text) else self._other_unquoted(text, key, parent)

    def _other_unquoted(self, text: str, key: str, parent: str) -> Any:
        return text

    def _alias(self, event: Any) -> Any:
        name = event.anchor
        if name not in self._anchors:
            raise _error(event, f"the alias *{name} has no anchor before it in its document")
        if name not in self._anchor_sizes:
            self._anchor_sizes[name] = len(_encoder.encode(self._anchors[name]))
        self._aliased_bytes += self._anchor_sizes[name]
        if self._aliased_bytes > self._alias_limit:
            limit = f"{self._alias_limit // 2**20} MiB"
            raise _error(event, f"aliases expand to more than the limit of {limit} for a file of this size")
        return self._anchors[name]

    def _sequence(self, depth: int, key: str, parent: str) -> list[Any]:
        items = []
        while type(event := self._next_event()) is not SequenceEndEvent:
            items.append(self._value(event, depth, key, parent))
        return items

    def _encoded_sequence(self, depth: int, key: str) -> bytearray:
        """A sequence as JSON, which is far smaller than its values."""
        text = bytearray(b"[")
        while type(event := self._next_event()) is not SequenceEndEvent:
            if len(text) > 1:
                text += b","
            _encoder.encode_into(self._value(event, depth, key, ""), text, -1)
        text += b"]"
        return text

    def _mapping(self, depth: int, parent: str) -> dict[str, Any]:
        """Most of the time goes here, so the commonest keys and values are taken without a call."""
        own: dict[str, Any] = {}
        merged = None
        next_event = self._next_event
        while type(event := next_event()) is not MappingEndEvent:
            # A key that starts with a letter is neither a number nor the merge key.
            key = event.value if type(event) is ScalarEvent else ""
            if not "A" <= key < "{" or key in _BOOLEAN_KEYS or event.anchor:
                if type(event) is ScalarEvent and event.value == "<<" and _is_unquoted(event):
                    merged = self._merge(event, own, merged or {}, self._merged(event, depth, parent))
                    continue
                key = self._key(event, depth)
            child = next_event()
            kind = type(child)
            if kind is ScalarEvent and not child.anchor:
                value = child.value
                if value in _CONSTANTS or value[0] in _NUMBER_STARTS:
                    value = self._unquoted(value, key, parent) if _is_unquoted(child) else value
            elif kind is MappingStartEvent and not child.anchor and depth < MAX_DEPTH:
                value = self._mapping(depth + 1, key)
            else:
                value = self._value(child, depth, key, parent)
            if key in own and own[key] != value:
                self._repeated(event, key)
            own[key] = value
        return merged | own if merged else own

    def _key(self, event: Any, depth: int) -> str:
        key = self._value(event, depth, "key", "")
        if type(event) is ScalarEvent:
            if not event.style and event.value.startswith("\xa0"):
                raise _error(event, NO_BREAK_SPACES)
            return str(event.value)
        if isinstance(key, dict | list):
            raise _error(event, "a key must be text; is this a {{ template }} that was never rendered?")
        return key if isinstance(key, str) else _encoder.encode(key).decode()

    def _merged(self, event: Any, depth: int, parent: str) -> dict[str, Any]:
        """The value of a merge key as one mapping. In a list, an earlier mapping wins."""
        value = self._value(self._next_event(), depth, parent, "")
        result: dict[str, Any] = {}
        for mapping in reversed(value) if type(value) is list else [value]:
            if type(mapping) is not dict:
                raise _error(event, "the merge key << takes a mapping or a list of mappings")
            result |= mapping
        return result

    def _merge(self, event: Any, own: dict[str, Any], earlier: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
        """All that has been merged into a mapping so far. Its `own` keys win over that."""
        return new | earlier

    def _repeated(self, event: Any, key: str) -> None:
        hint = "; is a --- missing between two objects?" if key in _OBJECT_KEYS else ""
        raise _error(event, f"the key {key!r} appears twice in one mapping{hint}")


class _ManifestReader(_Reader):
    """Follows kubectl where it departs from `_Reader`: in the integers and keys of YAML 1.1, and in merging."""

    def __init__(self, text: bytes, warn: Callable[[str], None]) -> None:
        super().__init__(text)
        self._warn = warn
        self._end = DumpEnd()

    def documents(self) -> Iterator[bytes | bytearray]:
        yield from super().documents()
        self._end.check()

    def _check_whole(self, document: dict[str, Any]) -> None:
        """kubectl sorts the keys of a List, so `kind` follows the items and shows that they are all there."""
        is_sorted_list = list(document) in (["apiVersion", "items"], ["apiVersion", "items", "kind"])
        if is_sorted_list and not str(document.get("kind")).endswith("List"):
            raise InputError(f"its items are not followed by `kind: List`, so {CUT_SHORT}")
        self._end.note(document)

    def _other_unquoted(self, text: str, key: str, parent: str) -> Any:
        number = yaml_integer(text)
        return text if number is None or parent in _TEXT_MAPPINGS or _is_text_field(key) else number

    def _key(self, event: Any, depth: int) -> str:
        """kubectl makes `on` the key "true", `010` the key "8" and `1.10` the key "1.1"."""
        key = super()._key(event, depth)
        if type(event) is not ScalarEvent or not _is_unquoted(event):
            return key
        if (number := yaml_integer(key)) is not None:
            return str(number)
        return f"{float(key):.7g}" if _is_json_number(key) else _BOOLEAN_KEYS.get(key, key)

    def _merge(self, event: Any, own: dict[str, Any], earlier: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
        """To kubectl, what a merge key brings replaces all that stands above it."""
        for key in [key for key in own if key in new]:
            if own.pop(key) != new[key]:
                line = event.start_mark.line + 1
                self._warn(f"line {line}: kubectl lets the merge key << replace {key!r} above it; put << first.")
        return earlier | new

    def _repeated(self, event: Any, key: str) -> None:
        """Charts often repeat a label, and the last stands. Any key that could hide demand is refused."""
        if key in _NEVER_TWICE:
            super()._repeated(event, key)
        self._warn(f"line {event.start_mark.line + 1}: the key {key!r} appears twice, and the last value stands.")


def _is_unquoted(event: Any) -> bool:
    return not event.style and event.tag != "tag:yaml.org,2002:str"
