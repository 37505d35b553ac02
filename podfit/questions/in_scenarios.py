"""Answering one run of a scenario, for a batch's workers and for `simulate`."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, cast

from podfit.encoding.errors import InputError
from podfit.scenarios.cluster import Cluster, load
from podfit.scenarios.files.expectations import CAVEATS_AGAINST_YES, DOUBTS_ABOUT_WAITS, ONE_BY_ONE
from podfit.scenarios.files.references import FileReference, ObjectReference
from podfit.scenarios.files.scenario import Inputs
from podfit.scenarios.files.what_ifs import changed
from podfit.scenarios.formats.documents import STDIN, user_path

if TYPE_CHECKING:
    from podfit.answer import Answer
    from podfit.simulation.results.answer import Simulation

_COUNTED = ("gangs",)
"""Figures that are mappings with the user's names for keys, of which there may be thousands."""


def load_cluster(reading: Mapping[str, Any]) -> Cluster:
    """The cluster that `Inputs.reading` describes."""
    options = dict(reading)
    return load(options.pop("files"), options.pop("example"), **options)


def on_disk(inputs: Inputs, base: str | os.PathLike[str]) -> Inputs:
    """The inputs with their references resolved: files become paths that start from the folder `base`."""

    def found(source: FileReference | ObjectReference) -> Any:
        if isinstance(source, ObjectReference):
            return source.value
        return source.name if source.name == STDIN else user_path(source.path or source.name, base)

    return inputs.replaced(FileReference | ObjectReference, found)


def ask(function: Callable[..., Answer], inputs: Inputs, cluster: Cluster) -> Answer:
    """The answer of the run's question. `cluster` is what the inputs' sources hold, before the what-ifs."""
    options = dict(inputs.options)
    if inputs.question == "simulate":
        del options["deterministic"]
        limits = [limit for name in ("time_limit", "cycle_limit") if (limit := options.pop(name)) is not None]
        if len(limits) > 1:
            raise InputError("time-limit and cycle-limit are one option; give one of them")
        if limits:
            options["cycle_limit"] = limits[0]
    return function(changed(cluster, inputs.what_ifs), **options)


def flat_figures(result: Answer) -> dict[str, Any]:
    """A result as single values. Nested figures have dotted names, and a list or a table is given by its length."""
    against_yes = [row for row in result.tables["caveats"].rows() if row["hides"] != "capacity" and not row["assumed"]]
    flat: dict[str, Any] = {"proved_yes": result.proved_yes, CAVEATS_AGAINST_YES: len(against_yes)}

    def add(name: str, value: Any) -> None:
        if isinstance(value, Mapping) and name not in _COUNTED:
            for key, item in value.items():
                add(f"{name}.{key}", item)
        else:
            flat[name] = len(value) if isinstance(value, Mapping | list | tuple) else value

    for name, value in result.figures().items():
        add(name, value)
    flat |= {name: len(table) for name, table in result.tables.items() if name not in flat}
    if result.question == "simulate":
        flat |= _other_outcomes(cast("Simulation", result), flat)
    return flat


def _other_outcomes(run: Simulation, figures: Mapping[str, Any]) -> dict[str, Any]:
    """The figures that say how else a simulation might turn out. Most runs have none."""
    found: dict[str, Any] = {}
    doubts = list(run.doubts_about_waits)
    if run.one_by_one:
        doubts += run.one_by_one.doubts_about_waits
        other = flat_figures(run.one_by_one)
        found = {ONE_BY_ONE + name: other[name] for name, value in figures.items() if other.get(name, value) != value}
    if doubts:
        found[DOUBTS_ABOUT_WAITS] = ", ".join(dict.fromkeys(doubts))
    return found
