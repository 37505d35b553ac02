"""The events of a simulation, as a scenario gives them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from numbers import Integral
from typing import Annotated, Any, TypeAlias

from msgspec import Meta

from podfit.encoding.errors import InputError
from podfit.encoding.spec import Labels
from podfit.scenarios.files.keys import by_python_name
from podfit.scenarios.files.references import SOURCES_SCHEMA, read_sources
from podfit.scenarios.files.values import NormalisedBy
from podfit.scenarios.formats.dates import span_seconds
from podfit.scenarios.formats.decoding import located, suggestion
from podfit.scenarios.formats.documents import STDIN, user_path
from podfit.scenarios.formats.in_memory import InMemoryFile
from podfit.scenarios.formats.sources import Source, SourceReader, flattened
from podfit.scenarios.inventory import Inventory
from podfit.scenarios.limits import MAX_EVENTS
from podfit.scenarios.workloads.expansion import checked_pod_count

ACTIONS = ("apply", "delete", "fail", "complete", "scale", "cordon", "uncordon", "drain", "outage", "recover")
LATEST = 1e11
"""Seconds of virtual time: about three thousand years."""
_NAMES_SCHEMA = {"type": ["string", "array"], "items": {"type": "string"}}
_EVENT_SCHEMA = {
    "type": "object",
    "properties": {
        "at": {"type": ["number", "string"]},
        "replicas": {"type": "integer", "minimum": 0},
        **dict.fromkeys(ACTIONS, _NAMES_SCHEMA),
        "apply": SOURCES_SCHEMA,
    },
    "required": ["at"],
    "oneOf": [{"required": [name]} for name in ACTIONS],
    "dependencies": {"scale": ["replicas"], "replicas": ["scale"]},
    "additionalProperties": False,
}


def _listed(events: Iterable[Any]) -> list[Any]:
    """A generator of events may never end."""
    listed = list(islice(events, MAX_EVENTS + 1))
    if len(listed) > MAX_EVENTS:
        raise InputError(f"events: there are more than the limit of {MAX_EVENTS:,}")
    return listed


def _with_references(given: Any) -> Any:
    """Finds the files among a scenario's events. `EventReader` checks the rest, as it does for events from Python."""
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        return given
    events = [by_python_name(event) if isinstance(event, Mapping) else event for event in _listed(given)]
    for number, event in enumerate(events):
        if isinstance(event, dict) and "apply" in event:
            with located(f"[{number}].apply"):
                event["apply"] = read_sources(event["apply"])
    return events


Events: TypeAlias = Annotated[
    Any, NormalisedBy(_with_references), Meta(extra_json_schema={"type": ["array"], "items": _EVENT_SCHEMA})
]


@dataclass(frozen=True)
class ScenarioEvent:
    at: float
    action: str
    place: str
    """Where it was given, for errors."""
    names: tuple[str, ...] = ()
    objects: Inventory | None = None
    """What is applied."""
    replicas: int = 0


def instant(value: object, field: str) -> float:
    """A time in a simulation, in seconds from its start."""
    seconds = span_seconds(value)
    if not 0 <= seconds <= LATEST:
        raise InputError(f"{field}: {str(value)[:60]!r} is not a number of seconds from 0 to {LATEST:g}, or like 1h30m")
    return seconds


def in_folder(sources: Source, base: str | os.PathLike[str]) -> list[Source]:
    """The sources, with their paths taken from a folder."""
    return [
        user_path(each, base)
        if isinstance(each, str | os.PathLike) and not isinstance(each, InMemoryFile) and each != STDIN
        else each
        for each in flattened([sources])
    ]


class EventReader:
    def __init__(
        self, namespace: str, base: str | os.PathLike[str] = ".", generated: int = 0, columns: Labels = ()
    ) -> None:
        """`generated` names have been made up already, so those of a `generateName` go on from there."""
        self._namespace = namespace
        self._columns = columns
        self._base = base
        self._generated = generated

    def read_all(self, events: Iterable[Any]) -> list[ScenarioEvent]:
        """In the order of time, and otherwise as given."""
        if isinstance(events, str | Mapping) or not isinstance(events, Iterable):
            raise InputError("events: expected a list, as in [{at: 0, apply: job.yaml}]")
        read = [self.read(event, f"events[{number}]") for number, event in enumerate(_listed(events))]
        return sorted(read, key=lambda event: event.at)

    def read(self, given: Any, place: str) -> ScenarioEvent:
        with located(place):
            if not isinstance(given, Mapping):
                raise InputError("expected a mapping, as in {at: 0, apply: job.yaml}")
            known = ("at", "replicas", *ACTIONS)
            for key in given.keys() - set(known):
                raise InputError(f"unknown key {str(key)[:60]!r}{suggestion(str(key).lower(), known)}")
            if len(actions := [key for key in ACTIONS if key in given]) != 1:
                raise InputError(f"an event needs exactly one of {', '.join(ACTIONS)}")
            if "at" not in given:
                raise InputError("at: missing")
            at = instant(given["at"], "at")
            action = actions[0]
            if ("replicas" in given) != (action == "scale"):
                raise InputError("scale and replicas go together, as in {at: 60, scale: web, replicas: 5}")
            if not (values := list(flattened([given[action]]))):
                raise InputError(f"{action}: empty")
            if action == "apply":
                return ScenarioEvent(at, action, place, objects=self._objects(values))
            if not all(isinstance(each, str) and each for each in values):
                raise InputError(f"{action}: expected a name such as Pod/default/web-0, or a list of names")
            replicas = given.get("replicas", 0)
            if isinstance(replicas, bool) or not isinstance(replicas, Integral | int) or replicas < 0:
                raise InputError(f"replicas: {replicas!r} is not a whole number of 0 or more")
            return ScenarioEvent(
                at, action, place, tuple(values), replicas=checked_pod_count(int(replicas), "replicas")
            )

    def _objects(self, sources: list[Source]) -> Inventory:
        inventory = Inventory(generated=self._generated)
        reader = SourceReader(inventory, self._namespace, self._columns)
        reader.read(in_folder(sources, self._base))
        reader.finish()
        self._generated = inventory.generated
        return inventory
