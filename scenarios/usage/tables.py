"""Tables of use or of recommendations: a row for each pod, container or workload, or a column for each series."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from podfit.encoding.errors import InputError
from podfit.encoding.spec import CPU, MEMORY
from podfit.scenarios.formats.decoding import located
from podfit.scenarios.formats.sheets import TOTAL_NAMES, Sheet
from podfit.scenarios.usage.krr import recommended_part
from podfit.scenarios.usage.samples import SUBJECT_LABELS, Sample, amount_of, has_value, is_unit, subject_of
from podfit.scenarios.usage.series import PAUSE_CONTAINER, Series, labels_of_legend, samples_of_series

_RESOURCES = {"cpu": CPU, "memory": MEMORY, "mem": MEMORY}
_WORDS_FOR_USE = frozenset(("usage", "use", "used", "peak", "max", "p90", "p95", "p99", "wss", "working", "set"))
_VALUE = re.compile(r"value(_\w+)?").fullmatch


class _AmountColumn(NamedTuple):
    resource: str
    unit: str
    is_recommendation: bool


def _key(title: str) -> str:
    return "_".join(re.findall(r"[a-z0-9%]+", title.lower()))


def _amount_column(title: str, is_krr: bool = True) -> _AmountColumn | None:
    """Only in KRR's table is `CPU Requests` a recommendation. In a dashboard's it is today's request."""
    words = re.findall(r"[A-Za-z0-9%]+", title)
    resource = next((_RESOURCES[word.lower()] for word in words if word.lower() in _RESOURCES), None)
    if resource is None:
        return None
    units = [word for word in words if is_unit(resource, word) and word.lower() not in _RESOURCES]
    rest = {word.lower() for word in words if word not in units} - _RESOURCES.keys()
    is_recommendation = rest - {"request", "requests"} == {"recommended"} or (is_krr and rest == {"requests"})
    if is_recommendation or rest <= _WORDS_FOR_USE:
        return _AmountColumn(resource, units[0] if units else "", is_recommendation)
    return None


def is_column(title: str) -> bool:
    key = _key(title)
    return key in SUBJECT_LABELS or key in ("time", "metric") or bool(_VALUE(key) or _amount_column(title))


def is_numeric(title: str) -> bool:
    return _key(title) not in (*SUBJECT_LABELS, "time", "metric")


def samples_of_sheet(sheet: Sheet) -> Iterator[Sample]:
    keys = ["__name__" if title == "__name__" else _key(title) for title in sheet.header]
    rows = [(place, cells) for place, cells in sheet.rows if list(cells) != sheet.header and not _is_total(keys, cells)]
    for place, cells in rows:
        if any(cells[len(keys) :]):
            raise InputError(f"{place}: it has more cells than the header; put quotes around a value with a comma")
    rows = [(place, [*cells, *[""] * len(keys)][: len(keys)]) for place, cells in rows]
    is_krr = "cpu_diff" in keys or any("->" in cell for _, cells in rows for cell in cells)
    amounts = {at: column for at, title in enumerate(sheet.header) if (column := _amount_column(title, is_krr))}
    values = [at for at, key in enumerate(keys) if _VALUE(key)]
    has_subjects = not SUBJECT_LABELS.isdisjoint(keys)
    if has_subjects and amounts:
        return _samples_of_rows(sheet, keys, rows, amounts, is_krr)
    if len(values) > 1:
        raise InputError("it has several columns of values; name them `cpu` and `memory`")
    if values:
        series = [_series_of_row(place, dict(zip(keys, cells, strict=True)), cells[values[0]]) for place, cells in rows]
    elif "time" in keys and not has_subjects:
        series = [
            Series(f"column {at + 1}", labels_of_legend(title), [cells[at] for _, cells in rows])
            for at, title in enumerate(sheet.header)
            if keys[at] not in ("time", "") and any(cells[at][:1].isdigit() for _, cells in rows)
        ]
    else:
        raise InputError("expected a column `pod` or `workload`, and a column `cpu` or `memory`")
    return samples_of_series(series, sheet.source, sheet.notation)


def _is_total(keys: Sequence[str], cells: Sequence[str]) -> bool:
    """Whether it is a spreadsheet's row of sums: it says so first, and names nothing else."""
    others = (cell for key, cell in zip(keys[1:], cells[1:], strict=False) if key in SUBJECT_LABELS)
    return cells[0].lower().rstrip(":") in TOTAL_NAMES and not any(others)


def _series_of_row(place: str, cells: dict[str, str], value: str) -> Series:
    return Series(place, labels_of_legend(cells["metric"]) if "metric" in cells else cells, [value])


def _samples_of_rows(
    sheet: Sheet,
    keys: Sequence[str],
    rows: Sequence[tuple[str, Sequence[str]]],
    amounts: dict[int, _AmountColumn],
    is_krr: bool,
) -> Iterator[Sample]:
    above: dict[str, str] = {}
    for place, cells in rows:
        labels = dict(zip(keys, cells, strict=True))
        if is_krr and not labels.get("name"):
            # KRR names a workload only in the row of its first container.
            labels |= {key: above.get(key, "") for key in ("namespace", "name", "type")}
        above = labels
        for at, column in amounts.items():
            text = recommended_part(cells[at])
            if has_value(text) and labels.get("container") != PAUSE_CONTAINER:
                with located(f"{place}: {sheet.header[at]}"):
                    amount = amount_of(column.resource, text, sheet.notation, column.unit)
                    yield Sample(subject_of(labels), column.resource, amount, column.is_recommendation)
