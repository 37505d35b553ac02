"""The questions that a scenario can ask. Their keys are the parameters of their Python functions."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import podfit
from podfit.encoding.errors import InputError
from podfit.scenarios.cluster import Cluster, load
from podfit.scenarios.files import values
from podfit.scenarios.files.events import ACTIONS
from podfit.scenarios.files.scenario import Inputs, Question, Questions
from podfit.scenarios.files.schema import scenario_schema
from podfit.scenarios.files.values import Given, Kind, Named, Option, options_of, refuse, within
from podfit.scenarios.files.what_ifs import changed
from podfit.scenarios.formats.documents import STDIN

if TYPE_CHECKING:
    from podfit.answer import Answer

_NAMES = (
    *("inspect", "place", "explain", "size", "headroom", "drain", "largest-gang", "fragmentation"),
    *("consolidate", "make-room", "simulate", "snapshot"),
)
_FILE_NAME = r"^(?!run\.json$|answer\.json$)[a-z0-9][a-z0-9._-]{0,99}\.(json|yaml|yml)$"
_COUNTED = ("gangs",)
"""Figures that are mappings with the user's names for keys, of which there may be thousands."""


def _events(given: Any) -> Any:
    """Finds the files among them. The simulator checks the rest."""
    if isinstance(given, str | Mapping) or not hasattr(given, "__iter__"):
        return given
    events = [values.keyed(event) if isinstance(event, Mapping) else event for event in given]
    for number, event in enumerate(events):
        if isinstance(event, dict) and "apply" in event:
            with within(f"[{number}].apply"):
                event["apply"] = values.SOURCES.read(event["apply"])
    return events


def _file_name(given: Any) -> str:
    if not isinstance(given, str) or not re.fullmatch(_FILE_NAME, given):
        refuse(given, "a plain name in lower case such as prod.json; a batch saves the file in the run's own folder")
    return given


_EVENT_SCHEMA = {
    "type": "object",
    "properties": {"at": {"type": ["number", "string"]}, "replicas": {"type": "integer", "minimum": 0}}
    | {name: (values.SOURCES if name == "apply" else values.list_of(values.TEXT)).schema for name in ACTIONS},
    "required": ["at"],
    "oneOf": [{"required": [name]} for name in ACTIONS],
    "dependencies": {"scale": ["replicas"], "replicas": ["scale"]},
    "additionalProperties": False,
}
_SPECIAL = {
    "cluster": None,
    "base": None,
    "events": Kind(_events, {"type": "array", "items": _EVENT_SCHEMA}),
    "out": Kind(_file_name, {"type": "string", "pattern": _FILE_NAME}),
}


def _function(name: str) -> Callable[..., Answer]:
    if name == "simulate":
        from podfit.questions.simulate import simulate_cluster

        return simulate_cluster
    function: Callable[..., Answer] = getattr(podfit, name.replace("-", "_"))
    return function


@cache
def _question(name: str) -> Question:
    options = options_of(_function(name), _SPECIAL)
    if name == "snapshot":
        options["out"] = Option(options["out"].kind, "snapshot.json", "The name of the file in the run's folder.")
    if name == "simulate":
        options["cycle_limit"] = options["cycle_limit"]._replace(default=None)
        options["time_limit"] = Option(values.NUMBER, None, "Another name for cycle-limit, as on the command line.")
        options["deterministic"] = Option(values.BOOLEAN, True, "A simulation always is.")
    return Question(options, has_cluster=name != "snapshot")


QUESTIONS: Questions = {name: partial(_question, name) for name in _NAMES}


def schema_text() -> str:
    """What `scenario.schema.json` holds."""
    return json.dumps(scenario_schema(QUESTIONS), indent=1) + "\n"


def load_cluster(reading: Mapping[str, Any]) -> Cluster:
    options = dict(reading)
    return load(options.pop("files"), options.pop("example"), **options)


def on_disk(inputs: Inputs, base: str | os.PathLike[str]) -> Inputs:
    """With its files as paths from a folder."""

    def found(source: Named | Given) -> Any:
        if isinstance(source, Given):
            return source.value
        return source.name if source.name == STDIN else Path(base, source.path or source.name)

    return inputs.mapped(Named | Given, found)


def ask(inputs: Inputs, cluster: Cluster) -> Answer:
    """`cluster` is what the inputs' sources hold, before the what-ifs."""
    options = dict(inputs.options)
    if inputs.question == "simulate":
        del options["deterministic"]
        limits = [limit for name in ("time_limit", "cycle_limit") if (limit := options.pop(name)) is not None]
        if len(limits) > 1:
            raise InputError("time-limit and cycle-limit are one option; give one of them")
        options |= {"cycle_limit": limits[0]} if limits else {}
    return _function(inputs.question)(changed(cluster, inputs.what_ifs), **options)


def flat_figures(result: Answer) -> dict[str, Any]:
    """A result as single values. Nested figures have dotted names, and a list or a table is given by its length."""
    flat: dict[str, Any] = {"proved_yes": result.proved_yes}

    def add(name: str, value: Any) -> None:
        if isinstance(value, Mapping) and name not in _COUNTED:
            for key, item in value.items():
                add(f"{name}.{key}", item)
        else:
            flat[name] = len(value) if isinstance(value, Mapping | list | tuple) else value

    for name, value in result.figures().items():
        add(name, value)
    return flat | {name: len(table) for name, table in result.tables.items() if name not in flat}
