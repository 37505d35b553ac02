"""Scenario files: a question, its input, what-ifs, a sweep and expectations."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any, TypeAlias

from podfit.encoding.errors import InputError
from podfit.scenarios.bundled import example
from podfit.scenarios.cluster import load
from podfit.scenarios.files import values
from podfit.scenarios.files.expectations import Expectation, read_expectations
from podfit.scenarios.files.sweeps import Axis, read_sweep, with_value
from podfit.scenarios.files.values import REQUIRED, Kind, Named, Option, keyed, read_keys, within, written
from podfit.scenarios.files.what_ifs import READING_WHAT_IFS, WHAT_IF_OPTIONS, WHAT_IFS
from podfit.scenarios.formats.decoding import suggestion
from podfit.scenarios.formats.documents import read_documents
from podfit.scenarios.limits import MAX_SCENARIO_BYTES

VERSION = 1
"""The newest format that is read. A file that states none is version 1, whatever this becomes."""
OWN_KEYS = ("$schema", "version", "question", "name", "description", "what_if", "sweep", "expect")
SOURCE_KEYS = ("files", "example", "nodes", "pods")


@dataclass(frozen=True)
class Question:
    """What a scenario needs to know of one."""

    options: Mapping[str, Option]
    has_cluster: bool = True

    @property
    def keys(self) -> dict[str, Option]:
        """An option that `load` has too, such as `zones`, goes to `load`."""
        return {**self.options, **(reading_options() if self.has_cluster else {})}


Questions: TypeAlias = Mapping[str, Callable[[], Question]]
"""By command. Only the one that is asked is looked at."""


@cache
def reading_options() -> dict[str, Option]:
    bundled = Kind(lambda name: Named(values.TEXT.read(name), str(example(str(name)))), values.TEXT.schema)
    return {
        "files": Option(values.SOURCES, (), "Manifests, dumps, tables and folders, or objects written in place."),
        "example": Option(bundled, None, "A bundled cluster."),
        **values.options_of(load, {"sources": None}),
    }


@dataclass(frozen=True)
class Inputs:
    """All that the answer of one run depends on. Defaults are filled in."""

    question: str
    reading: dict[str, Any]
    """The cluster's sources and the options of `load`."""
    what_ifs: dict[str, Any]
    options: dict[str, Any]

    def mapped(self, kind: Any, change: Callable[[Any], Any]) -> Inputs:
        """With each file or other value of that kind changed."""
        return Inputs(self.question, *values.mapped([self.reading, self.what_ifs, self.options], kind, change))


@dataclass(frozen=True)
class Scenario:
    question: str
    asked: Question
    name: str
    """Empty if it gives none."""
    description: str
    keys: dict[str, Any]
    """Options and what-ifs, as they were written."""
    axes: list[Axis]
    expectations: list[Expectation]

    def combinations(self) -> Iterator[tuple[Any, ...]]:
        """A value for each axis; the last changes fastest. With no sweep there is one, which is empty."""
        return product(*(axis.values for axis in self.axes))

    def inputs(self, combination: Iterable[Any] = (), overrides: Mapping[str, Any] | None = None) -> Inputs:
        """Swept values come before `overrides`, and those before the scenario's own."""
        keys, known = {**self.keys, **(overrides or {})}, self.asked.keys
        for axis, value in zip(self.axes, combination, strict=False):
            keys = with_value(keys, axis.path, value)
        with within("what-if"):
            what_ifs = read_keys({name: keys.pop(name) for name in WHAT_IFS if name in keys}, WHAT_IF_OPTIONS)
        given = read_keys(keys, known)
        if self.asked.has_cluster and not any(given.get(name) for name in (*SOURCE_KEYS, "events")):
            raise InputError("files: missing; name the cluster's files, or an example")
        for name, option in known.items():
            if name not in given and option.default is REQUIRED:
                raise InputError(f"{written(name)}: missing; {self.question} needs it")
        every = {name: given.get(name, option.default) for name, option in known.items()}
        reading = {name: every.pop(name) for name in reading_options() if self.asked.has_cluster}
        return Inputs(self.question, reading, what_ifs, every)


def read_scenario(
    source: Mapping[str, Any] | str | os.PathLike[str], questions: Questions, usual: str = ""
) -> Scenario:
    """A file or a dict. `usual` is the question of one that states none. Errors name the key, but not the file."""
    keys = {key: value for key, value in keyed(_document(source)).items() if value is not None}
    with within("version"):
        if (version := values.INTEGER.read(keys.get("version", 1))) > VERSION:
            raise InputError(f"{version} is newer than this podfit reads, which is up to {VERSION}; upgrade podfit")
        if version < 1:
            raise InputError(f"there is no version {version}")
    if not (question := keys.get("question", usual)):
        for key in keys:
            if suggestion(key[:60], ["question"]):
                values.unknown_key(key, ["question"])
        raise InputError(f"question: missing; it is one of {', '.join(questions)}")
    with within("question"):
        question = values.choice(*questions).read(question)
    asked = questions[question]()
    own = {key: keys.pop(key) for key in OWN_KEYS if key in keys}
    for key in keys:
        if key not in asked.keys:
            _refuse_key(key, question, questions)
    if "what_if" in own:
        with within("what-if"):
            keys |= _what_ifs(own["what_if"], asked, keys)
    with within("sweep"):
        axes = read_sweep(own.get("sweep", {}), [*asked.keys, *(WHAT_IFS if asked.has_cluster else ())])
    with within("expect"):
        expectations = read_expectations(own.get("expect", {}), question)
    texts = read_keys({key: own.get(key, "") for key in _TEXTS}, _TEXTS)
    return Scenario(question, asked, texts["name"], texts["description"], keys, axes, expectations)


_TEXTS = dict.fromkeys(("name", "description"), Option(values.TEXT))


def _document(source: Mapping[str, Any] | str | os.PathLike[str]) -> Mapping[str, Any]:
    documents: list[Any] = [source]
    if not isinstance(source, Mapping):
        if os.path.isfile(source) and Path(source).stat().st_size > MAX_SCENARIO_BYTES:
            raise InputError(f"larger than the limit of {MAX_SCENARIO_BYTES // 2**20} MiB for a scenario")
        documents = read_documents(source)
    if len(documents) != 1 or not isinstance(documents[0], Mapping) or "apiVersion" in documents[0]:
        raise InputError("expected a scenario: one mapping with keys such as question and files")
    return documents[0]


def _refuse_key(key: str, question: str, questions: Questions) -> None:
    asked = questions[question]()
    if key in WHAT_IFS and asked.has_cluster:
        raise InputError(f"unknown key {written(key)!r}; it belongs under what-if")
    if others := [name for name, other in questions.items() if key in other().keys]:
        hint = suggestion(written(key), map(written, asked.keys)) or f"; it is an option of {others[0]}"
        raise InputError(f"unknown key {written(key)!r} for {question}{hint}")
    values.unknown_key(written(key), [*OWN_KEYS[1:], *asked.keys])


def _what_ifs(given: object, asked: Question, options: Mapping[str, Any]) -> dict[str, Any]:
    if not asked.has_cluster:
        raise InputError("this question has no cluster to change")
    what_ifs = keyed(given)
    for key in what_ifs:
        if key == "add":
            raise InputError("unknown key 'add'; did you mean 'apply' or 'add-nodes'?")
        if key not in WHAT_IFS and key not in READING_WHAT_IFS:
            values.unknown_key(written(key), [*WHAT_IFS, *READING_WHAT_IFS])
        if key in options:
            raise InputError(f"{key} is also given outside what-if")
    return what_ifs
