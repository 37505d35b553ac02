"""Scenario files: a question, its input, what-ifs, a sweep and expectations."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from itertools import product
from pathlib import Path
from typing import Annotated, Any, NoReturn, TypeAlias

import msgspec
from msgspec import Meta

from podfit.encoding.errors import InputError
from podfit.scenarios.files.expectations import Expectation, read_expectations
from podfit.scenarios.files.keys import by_python_name, file_key, refuse_key
from podfit.scenarios.files.references import replaced
from podfit.scenarios.files.sweeps import Axis, read_sweep, with_value
from podfit.scenarios.files.values import Keys, fields_of, read_choice, read_value
from podfit.scenarios.files.what_ifs import READING_WHAT_IFS, WHAT_IFS, WhatIfKeys
from podfit.scenarios.formats.decoding import located, suggestion
from podfit.scenarios.formats.documents import read_documents
from podfit.scenarios.limits import MAX_SCENARIO_BYTES

VERSION = 1
"""The newest format that is read. A file that states none is version 1, whatever this becomes."""
_SOURCE_KEYS = ("files", "example", "nodes", "pods", "events")


class ScenarioKeys(Keys):
    """A question, its input, what-ifs, a sweep and expectations."""

    schema: Any = msgspec.field(name="$schema", default=None)
    version: Annotated[int, Meta(ge=1, le=VERSION)] = 1
    question: str = ""
    name: Annotated[str, Meta(description="Its name in the results; by default, that of the file.")] = ""
    description: str = ""
    what_if: Any = None
    sweep: Annotated[Any, Meta(description="Lists or ranges of values. Every combination is one run.")] = None
    expect: Any = None


OWN_KEYS = tuple(fields_of(ScenarioKeys))
"""The keys of every scenario, whatever it asks."""


@dataclass(frozen=True)
class QuestionKeys:
    """The keys that a scenario has because of its question."""

    struct: type[Keys]
    reading: tuple[str, ...]
    """Those that are the cluster's sources or options of `load`. Empty if the question reads no cluster."""

    @property
    def fields(self) -> Mapping[str, msgspec.structs.FieldInfo]:
        return fields_of(self.struct)


Questions: TypeAlias = Mapping[str, Callable[[], QuestionKeys]]
"""By the question's name. Getting a question's keys imports its code, so that is left until they are needed."""


@dataclass(frozen=True)
class Inputs:
    """All that the answer of one run depends on. Defaults are filled in."""

    question: str
    reading: dict[str, Any]
    """The cluster's sources and the options of `load`."""
    what_ifs: dict[str, Any]
    options: dict[str, Any]

    def replaced(self, kind: Any, change: Callable[[Any], Any]) -> Inputs:
        """A copy in which each value of that type, such as a file's reference, is what `change` makes of it."""
        return Inputs(self.question, *replaced([self.reading, self.what_ifs, self.options], kind, change))


@dataclass(frozen=True)
class Scenario:
    """A scenario whose keys are known. The values of its options and what-ifs are checked for each run."""

    question: str
    keys: QuestionKeys
    name: str
    """Empty if it gives none."""
    description: str
    given: dict[str, Any]
    """Options and what-ifs by their Python names, with the values as they were written."""
    axes: list[Axis]
    expectations: list[Expectation]

    def combinations(self) -> Iterator[tuple[Any, ...]]:
        """A value for each axis; the last changes fastest. With no sweep there is one, which is empty."""
        return product(*(axis.values for axis in self.axes))

    def inputs(self, combination: Iterable[Any] = (), overrides: Mapping[str, Any] | None = None) -> Inputs:
        """Swept values come before `overrides`, and those before the scenario's own."""
        given = {**self.given, **(overrides or {})}
        for axis, value in zip(self.axes, combination, strict=False):
            given = with_value(given, axis.path, value)
        # A question's own key comes before a what-if of the same name, as with the `apply` of `rollout`.
        names = [name for name in WHAT_IFS if name in given and name not in self.keys.fields]
        with located("what-if"):
            changes = read_value({name: given.pop(name) for name in names}, WhatIfKeys)
        what_ifs = {name: value for name, value in msgspec.structs.asdict(changes).items() if value is not None}
        options = msgspec.structs.asdict(read_value(given, self.keys.struct))
        if self.keys.reading and not any(options.get(name) for name in _SOURCE_KEYS):
            raise InputError("files: missing; name the cluster's files, or an example")
        if options.get("growth") and options["today"] is None:
            # The day is an input, so that a stored result is reused only where it would come out the same.
            options["today"] = date.today().isoformat()
        reading = {name: options.pop(name) for name in self.keys.reading}
        return Inputs(self.question, reading, what_ifs, options)


def read_scenario(source: Mapping[str, Any] | str | os.PathLike[str], questions: Questions, only: str = "") -> Scenario:
    """A file or a dict. With `only`, it asks that question or states none. Errors name the key, but not the file."""
    given = {name: value for name, value in by_python_name(_document(source)).items() if value is not None}
    with located("version"):
        if (version := read_value(given.get("version", 1), int)) > VERSION:
            raise InputError(f"{version} is newer than this podfit reads, which is up to {VERSION}; upgrade podfit")
    own = read_value({name: given.pop(name) for name in OWN_KEYS if name in given}, ScenarioKeys)
    if only and own.question and own.question.strip().lower() != only:
        raise InputError(f"question: {own.question[:60]!r} is not {only}; give the scenario to `podfit run`")
    if not own.question and not only:
        for name in given:
            if suggestion(name[:60], ["question"]):
                refuse_key(name, ["question"])
        raise InputError(f"question: missing; it is one of {', '.join(questions)}")
    with located("question"):
        question = read_choice(own.question or only, list(questions))
    keys = questions[question]()
    for name in given:
        if name not in keys.fields:
            _refuse_option(name, question, questions)
    if own.what_if is not None:
        with located("what-if"):
            given |= _what_ifs(own.what_if, keys, given)
    with located("sweep"):
        sweepable = [*keys.fields, *WHAT_IFS] if keys.reading else list(keys.fields)
        axes = [] if own.sweep is None else read_sweep(own.sweep, sweepable)
    with located("expect"):
        expectations = [] if own.expect is None else read_expectations(own.expect, question)
    return Scenario(question, keys, own.name, own.description, given, axes, expectations)


def _document(source: Mapping[str, Any] | str | os.PathLike[str]) -> Mapping[str, Any]:
    documents: list[Any] = [source]
    if not isinstance(source, Mapping):
        if os.path.isfile(source) and Path(source).stat().st_size > MAX_SCENARIO_BYTES:
            raise InputError(f"larger than the limit of {MAX_SCENARIO_BYTES // 2**20} MiB for a scenario")
        documents = read_documents(source)
    if len(documents) != 1 or not isinstance(documents[0], Mapping) or "apiVersion" in documents[0]:
        raise InputError("expected a scenario: one mapping with keys such as question and files")
    return documents[0]


def _refuse_option(name: str, question: str, questions: Questions) -> NoReturn:
    """Raises an error that says where the key belongs, if it belongs anywhere."""
    keys = questions[question]()
    key = file_key(name)
    if name in WHAT_IFS and keys.reading:
        raise InputError(f"unknown key {key!r}; it belongs under what-if")
    for other, keys_of_other in questions.items():
        if name in keys_of_other().fields:
            hint = suggestion(key, map(file_key, keys.fields)) or f"; it is an option of {other}"
            raise InputError(f"unknown key {key!r} for {question}{hint}")
    refuse_key(key, [*OWN_KEYS[1:], *keys.fields])


def _what_ifs(value: object, keys: QuestionKeys, options: Mapping[str, Any]) -> dict[str, Any]:
    if not keys.reading:
        raise InputError("this question has no cluster to change")
    what_ifs = by_python_name(value)
    for name in what_ifs:
        if name == "add":
            raise InputError("unknown key 'add'; did you mean 'apply' or 'add-nodes'?")
        if name not in WHAT_IFS and name not in READING_WHAT_IFS:
            refuse_key(file_key(name), [*WHAT_IFS, *READING_WHAT_IFS])
        if name in options:
            raise InputError(f"{name} is also given outside what-if")
    return what_ifs
