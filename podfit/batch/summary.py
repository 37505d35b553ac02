"""The table with a row for each run."""

from __future__ import annotations

import json
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from podfit.batch.folder import RunRecord
from podfit.batch.planning import PlannedRun
from podfit.encoding.caveats import listing
from podfit.encoding.errors import InputError
from podfit.output.tables import Table
from podfit.scenarios.files.expectations import unmet
from podfit.version import VERSION

RunOutcome = tuple[str, RunRecord] | str
"""A run's folder and record, or its error."""

_FIRST_COLUMNS = {"scenario": str, "question": str}
_MIDDLE_COLUMNS = {"error": str, "verdict": str, "proved_yes": bool, "passed": bool, "unmet": list[str]}
_LAST_COLUMNS = {
    "warnings": list[str],
    "description": str,
    "seed": int,
    "inputs_hash": str,
    "version": str,
    "folder": str,
}
_MOST_WARNINGS = 20


def summary_table(runs: Sequence[PlannedRun], outcomes: Mapping[str, RunOutcome]) -> tuple[Table, list[str]]:
    """The table, and the names of its swept columns."""
    rows, figures = zip(*(_row(run, outcomes) for run in runs), strict=True)
    columns: dict[str, tuple[Any, list[Any]]] = {}

    def add_fixed(kinds: Mapping[str, Any]) -> None:
        columns.update((name, (kind, [row.get(name) for row in rows])) for name, kind in kinds.items())

    add_fixed(_FIRST_COLUMNS)
    swept = {name: [run.swept.get(name) for run in runs] for name in _names([run.swept for run in runs])}
    columns |= {name: _typed(values) for name, values in swept.items()}
    add_fixed(_MIDDLE_COLUMNS)
    for name in _names(figures):
        values = [each.get(name) for each in figures]
        if name in swept and _echoes(values, swept[name]):
            columns[name] = _typed([a if a is not None else b for a, b in zip(swept[name], values, strict=True)])
        elif name != "proved_yes":
            columns[f"answer.{name}" if name in columns or name in _LAST_COLUMNS else name] = _typed(values)
    add_fixed(_LAST_COLUMNS)
    return Table({name: each[0] for name, each in columns.items()}, [each[1] for each in columns.values()]), [*swept]


def _row(run: PlannedRun, outcomes: Mapping[str, RunOutcome]) -> tuple[dict[str, Any], dict[str, Any]]:
    """A run's values for the fixed columns, and its figures."""
    seed = run.inputs.options.get("seed") if run.inputs else run.swept.get("seed")
    row: dict[str, Any] = {
        "scenario": run.scenario,
        "question": run.question,
        "description": run.description or None,
        "seed": seed if isinstance(seed, int) and abs(seed) < 2**63 else None,
        "inputs_hash": run.inputs_hash,
        "version": VERSION,
        "unmet": [],
        "warnings": [],
    }
    outcome = outcomes[run.inputs_hash] if run.inputs_hash else run.error or ""
    if isinstance(outcome, str):
        return row | {"error": outcome.encode(errors="replace").decode()}, {}
    folder, record = outcome
    row |= {"folder": folder, "verdict": record.verdict, "warnings": record.warnings}
    row["proved_yes"] = record.figures["proved_yes"]
    try:
        row["unmet"] = unmet(run.expectations, record.figures)
        row["passed"] = not row["unmet"]
    except InputError as error:
        row["error"] = str(error)
    return row, record.figures


def _names(mappings: Sequence[Mapping[str, Any]]) -> list[str]:
    return list({name: None for mapping in mappings for name in mapping})


def _echoes(figures: Sequence[Any], swept: Sequence[Any]) -> bool:
    """Whether a figure only repeats the option of its name, as `policy` does."""
    pairs = [pair for pair in zip(figures, swept, strict=True) if pair[0] is not None and pair[1] is not None]
    return bool(pairs) and all(figure == value for figure, value in pairs)


def _typed(values: Sequence[Any]) -> tuple[type, list[Any]]:
    """A column has one type: whole numbers among decimals become decimals, and any other mix becomes text."""
    kinds = {type(each) for each in values if each is not None}
    if kinds == {bool}:
        return bool, list(values)
    if kinds == {int} and all(abs(each or 0) < 2**63 for each in values):
        return int, list(values)
    if kinds <= {int, float} and all(abs(each or 0) < 1e300 for each in values):
        return float, [None if each is None else float(each) for each in values]
    return str, [None if each is None else _label(each) for each in values]


def _label(value: Any) -> str:
    """A list is given by its items, and a mapping as JSON."""
    if isinstance(value, str | os.PathLike):
        return str(value)
    if isinstance(value, list | tuple):
        return ", ".join(map(_label, value)) or "none"
    return json.dumps(value, default=repr, skipkeys=True)


def run_warnings(table: Table) -> list[str]:
    """Each of the runs' warnings once, with the scenarios that it is about."""
    scenarios: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for name, warnings in zip(table.columns["scenario"], table.columns["warnings"], strict=True):
        for warning in warnings:
            scenarios[warning][name] = None
    sentences = [f"{listing(names)}: {warning}" for warning, names in scenarios.items()]
    more = len(sentences) - _MOST_WARNINGS
    if more > 0:
        sentences[_MOST_WARNINGS:] = [f"The summary's warnings column has {more:,} more."]
    return sentences
