"""From files and folders of scenarios to the list of runs."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from podfit.batch.folder import MARKER, RUNS
from podfit.batch.identity import inputs_hash
from podfit.batch.input_cache import InputCache
from podfit.batch.messages import message_of
from podfit.batch.questions import QUESTION_KEYS
from podfit.encoding.errors import InputError
from podfit.scenarios.files.expectations import Expectation
from podfit.scenarios.files.keys import python_name
from podfit.scenarios.files.scenario import Inputs, Scenario, read_scenario
from podfit.scenarios.formats.decoding import suggestion
from podfit.scenarios.formats.documents import STDIN, read_bytes, read_documents, to_utf8
from podfit.scenarios.formats.folders import MANIFEST_SUFFIXES
from podfit.scenarios.formats.sources import flattened
from podfit.scenarios.limits import MAX_SCENARIO_BYTES

_SCENARIO_KEYS = ("question", "files", "sweep", "expect", "what_if", "events")
_mentions_scenario_key = re.compile(
    rb"""(?im)^["']?(?:question|files|example|sweep)["']? *:|[{,]\s*["']?question["']? *:"""
).search
_mentions_api_version = re.compile(rb"""\bapiVersion["']? *:""").search


@dataclass
class PlannedRun:
    """A row of the summary. It has inputs, or else an error."""

    scenario: str
    question: str | None = None
    description: str = ""
    swept: dict[str, Any] = field(default_factory=dict)
    expectations: Sequence[Expectation] = ()
    inputs: Inputs | None = None
    inputs_hash: str | None = None
    error: str | None = None


class ScenarioSource(NamedTuple):
    source: Path | Mapping[str, Any]
    name: str
    """Its name if it gives itself none."""


def find_scenarios(sources: Iterable[Any], warnings: list[str]) -> list[ScenarioSource]:
    """Each file once, in the order given, and in a folder by name."""
    found: dict[object, ScenarioSource] = {}
    for number, source in enumerate(flattened(sources)):
        if isinstance(source, str | os.PathLike):
            source = os.path.expanduser(source)
        if isinstance(source, Mapping):
            found[number] = ScenarioSource(source, f"scenario-{len(found) + 1}")
        elif not isinstance(source, str | os.PathLike):
            raise InputError(f"cannot run a {type(source).__name__}: give a scenario file, a folder or a dict")
        elif os.path.isdir(source):
            if not (files := [each for each in _candidates(Path(source)) if _is_scenario(each, warnings)]):
                raise InputError(f"{source}: the folder has no scenario files")
            for file in files:
                name = file.relative_to(source).with_suffix("").as_posix()
                found.setdefault(os.path.abspath(file), ScenarioSource(file, name))
        elif os.path.lexists(source) or source == STDIN:
            found.setdefault(os.path.abspath(source), ScenarioSource(Path(source), Path(source).stem))
        else:
            raise InputError(f"{source}: there is no such file or folder")
    if not found:
        raise InputError("no scenarios: name a scenario file, or a folder of them")
    return list(found.values())


def _candidates(folder: Path) -> Iterator[Path]:
    """Hidden files and podfit's own results are left out."""

    def unreadable(error: OSError) -> None:
        raise InputError(f"{error.filename}: cannot be read: {error.strerror}")

    for root, folders, names in os.walk(folder, onerror=unreadable):
        folders[:] = sorted(each for each in folders if each[0] != "." and not (each == RUNS and MARKER in names))
        for name in sorted(names):
            if name[0] != "." and name != MARKER and name.lower().endswith(MANIFEST_SUFFIXES):
                yield Path(root, name)


def _is_scenario(path: Path, warnings: list[str]) -> bool:
    """Manifests may lie beside the scenarios that use them. A file that may be a broken scenario counts as one."""
    try:
        if path.exists() and (not path.is_file() or path.stat().st_size > MAX_SCENARIO_BYTES):
            return False
        text = to_utf8(read_bytes(path))
        if _mentions_api_version(text) and not _mentions_scenario_key(text):
            return False
        documents = [each for each in read_documents(path) if not (isinstance(each, dict) and "apiVersion" in each)]
    except InputError:
        return True
    keys = [python_name(key[:60]) for each in documents if isinstance(each, dict) for key in each]
    if any(key in _SCENARIO_KEYS or suggestion(key, ["question"]) for key in keys) or (
        documents and _mentions_scenario_key(text)
    ):
        return True
    if not _mentions_api_version(text) and "$schema" not in keys:
        warnings.append(f"{path} was skipped: it is not a scenario.")
    return False


def plan_runs(
    found: Sequence[ScenarioSource], overrides: Mapping[str, Any], input_cache: InputCache
) -> list[PlannedRun]:
    """The runs of all the scenarios. A scenario that cannot be read is one run with an error."""
    scenarios = [_read(each) for each in found]
    names = [
        (scenario.name if isinstance(scenario, Scenario) else "") or each.name
        for scenario, each in zip(scenarios, found, strict=True)
    ]
    counts = Counter(names)
    runs: list[PlannedRun] = []
    for number, (each, scenario, name) in enumerate(zip(found, scenarios, names, strict=True)):
        if counts[name] > 1:
            name = each.source.as_posix() if isinstance(each.source, Path) else f"{name}-{number + 1}"
        # A file's name need not be valid text, and a Parquet string must be.
        name = name.encode(errors="replace").decode()
        if isinstance(scenario, Scenario):
            base = each.source.parent if isinstance(each.source, Path) else Path()
            runs += _runs(scenario, name, base, overrides, input_cache)
        else:
            runs.append(PlannedRun(name, error=scenario))
    return runs


def _read(found: ScenarioSource) -> Scenario | str:
    try:
        return read_scenario(STDIN if found.source == Path(STDIN) else found.source, QUESTION_KEYS)
    except Exception as error:
        return message_of(error)


def _runs(
    scenario: Scenario, name: str, base: Path, overrides: Mapping[str, Any], input_cache: InputCache
) -> Iterator[PlannedRun]:
    taken = {key: value for key, value in overrides.items() if key in scenario.keys.fields}
    if scenario.question == "simulate":
        taken.pop("time_limit", None)  # Its limit is for each of many searches, and not for the whole.
    for combination in scenario.combinations():
        swept = {axis.column: value for axis, value in zip(scenario.axes, combination, strict=True)}
        run = PlannedRun(name, scenario.question, scenario.description, swept, scenario.expectations)
        try:
            inputs = input_cache.add(scenario.inputs(combination, taken), base)
            run.inputs_hash = inputs_hash(inputs, scenario.keys)
            run.inputs = inputs
            read = inputs.reading | inputs.options
            run.swept |= {key: read[key] for key in swept if isinstance(read.get(key), bool | int)}
        except Exception as error:
            run.error = message_of(error)
        yield run
