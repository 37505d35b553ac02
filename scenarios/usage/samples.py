"""One figure of an export, and how its resource and its unit are told."""

from __future__ import annotations

import re
from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

from podfit.encoding.errors import InputError
from podfit.encoding.spec import CPU, MEMORY
from podfit.scenarios.formats.quantity import parse_quantity
from podfit.scenarios.formats.sheets import Notation, normalized, plain_number
from podfit.scenarios.formats.units import BYTES, CORES, Units

_NO_VALUE = frozenset(
    ("", "-", "?", "unset", "none", "null", "nan", "n/a", "undefined", "no data", "+inf", "<unknown>")
)
_NUMBER_AND_UNIT = re.compile(r"([0-9.,][0-9.,' \u2019]*?(?:[eE][+-]?[0-9]+)?) ?([A-Za-z]*)")
_GRAFANA_SHORT = {"mil": 10**6, "bil": 10**9}
_UNITS: Mapping[str, Units] = {CPU: CORES, MEMORY: {**BYTES, **_GRAFANA_SHORT}}
_LABELS = {
    "namespace": ("namespace", "k8s_namespace_name", "kubernetes_namespace"),
    "pod": ("pod", "pod_name", "k8s_pod_name", "kubernetes_pod_name"),
    "workload": ("workload", "workload_name", "deployment", "statefulset", "daemonset"),
    "kind": ("kind", "type", "workload_type"),
    "container": ("container", "container_name", "k8s_container_name"),
    "cluster": ("cluster",),
}
SUBJECT_LABELS = frozenset(name for names in _LABELS.values() for name in names) | {"name"}


class Subject(NamedTuple):
    """What a figure is about. A field is empty where the export does not say."""

    namespace: str = ""
    pod: str = ""
    workload: str = ""
    kind: str = ""
    container: str = ""
    cluster: str = ""

    def __str__(self) -> str:
        return "/".join(filter(None, (self.namespace, self.pod or self.workload, self.container)))


class Sample(NamedTuple):
    subject: Subject
    resource: str
    amount: Fraction | int
    """Cores or bytes."""
    is_recommendation: bool = False
    """It is a request that a tool advises, and so has a margin in it already."""


def subject_of(labels: Mapping[str, str]) -> Subject:
    """From the labels of a series or the cells of a row. A plain `name` may be a pod's or a workload's."""
    labels = {name.lower(): normalized(text).strip() for name, text in labels.items()}
    fields = {field: next((labels[name] for name in names if labels.get(name)), "") for field, names in _LABELS.items()}
    if not fields["pod"] and not fields["workload"]:
        fields["workload" if fields["kind"] else "pod"] = labels.get("name", "")
    for field in ("pod", "workload"):
        if "/" in fields[field]:
            fields["namespace"], _, fields[field] = fields[field].partition("/")
    if not fields["pod"] and not fields["workload"]:
        raise InputError("it names no pod and no workload; in a query, keep the labels namespace, pod and container")
    return Subject(**{field: name.lower() for field, name in fields.items()})


def resource_named(text: str) -> str | None:
    """The one resource that a metric's, a column's or a file's name speaks of."""
    if re.search(r"cpu\w*_seconds_total$", text) and ":" not in text:
        raise InputError(f"{text} counts seconds since the start; export its rate(...)")
    found = [resource for resource, word in ((CPU, "cpu"), (MEMORY, "mem")) if word in text.lower()]
    return found[0] if len(found) == 1 else None


def has_value(text: str) -> bool:
    return text.lower() not in _NO_VALUE


def is_unit(resource: str, word: str) -> bool:
    """After an amount of memory, `m` would be thousandths of a byte."""
    return word.lower() in _UNITS[resource] and (resource, word) != (MEMORY, "m")


def amount_of(resource: str, text: str, notation: Notation, unit: str = "") -> Fraction | int:
    """Cores or bytes, from text such as `250m`, `0.25` or `1.5 GiB`. `unit` is for a number that has none."""
    found = _NUMBER_AND_UNIT.fullmatch(text)
    if found is None or (found[2] and not is_unit(resource, found[2])):
        example = "250m or 0.25" if resource == CPU else "128Mi or 1.5 GiB"
        raise InputError(f"{text[:60]!r} is not an amount of {resource} such as {example}")
    return parse_quantity(plain_number(found[1], notation)) * _UNITS[resource].get((found[2] or unit).lower(), 1)
