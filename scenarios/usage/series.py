"""Prometheus series, as its query API returns them and as Grafana writes them. Each counts by its peak."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from podfit.encoding.errors import InputError
from podfit.encoding.spec import MEMORY
from podfit.scenarios.formats.decoding import Unchecked, located
from podfit.scenarios.formats.sheets import Notation
from podfit.scenarios.usage.samples import Sample, amount_of, has_value, resource_named, subject_of

_LABEL = re.compile(r'([\w.]+)="([^"]*)"')
_SURELY_BYTES = re.compile(r"[0-9]{7}.*|.*[0-9] ?(?:[kKMGT]i?B|[KMGT]i)|.*[eE]\+?0*[6-9]")
PAUSE_CONTAINER = "POD"


class Series(NamedTuple):
    place: str
    labels: Mapping[str, str]
    values: Sequence[str]


class QueryResult(Unchecked):
    """One series of an instant query, with `value`, or of a range query, with `values`."""

    metric: dict[str, str]
    value: tuple[Any, str] | None = None
    values: tuple[tuple[Any, str], ...] = ()

    def series(self, number: int) -> Series:
        points = (self.value,) if self.value else self.values
        return Series(f"series {number}", self.metric, [value for _, value in points])


class _QueryData(Unchecked):
    result: tuple[QueryResult, ...] = ()


class QueryResponse(Unchecked):
    data: _QueryData | None = None
    error: str = ""


def labels_of_legend(legend: str) -> dict[str, str]:
    """From `metric{pod="web-0", namespace="shop"}`, or from just a name such as `web-0` or `shop/web-0`."""
    metric, brace, labels = legend.partition("{")
    if not brace:
        return {"name": legend}
    return {"__name__": metric.strip(), **dict(_LABEL.findall(labels))}


def samples_of_series(every: Sequence[Series], source: str, notation: Notation) -> Iterator[Sample]:
    """A query drops the metric's name, so the file's name may have to say which resource it is about."""
    unnamed = None
    for series in every:
        labels = series.labels
        values = set(filter(has_value, series.values))
        if not values or PAUSE_CONTAINER in (labels.get("container"), labels.get("container_name")):
            continue
        with located(series.place):
            resource = resource_named(labels.get("resource") or labels.get("__name__", ""))
            if resource is None:
                resource = unnamed = unnamed or _resource_of_file(every, source)
            yield Sample(subject_of(labels), resource, max(amount_of(resource, each, notation) for each in values))


def _resource_of_file(every: Sequence[Series], source: str) -> str:
    if resource := resource_named(Path(source).name):
        return resource
    if any(_SURELY_BYTES.fullmatch(value) for series in every for value in series.values):
        return MEMORY
    raise InputError("nothing says whether its values are CPU or memory; put `cpu` or `memory` in the file's name")
