"""The recommendations of Robusta's KRR, in its formats `json`, `csv` and `csv-raw`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from podfit.encoding.spec import CPU, MEMORY
from podfit.scenarios.formats.decoding import Unchecked, located
from podfit.scenarios.formats.sheets import Notation, cell_text
from podfit.scenarios.usage.samples import Sample, amount_of, has_value, subject_of


class _ScannedContainer(Unchecked):
    name: str
    namespace: str
    container: str
    kind: str = ""
    cluster: str | None = None


class _RecommendedResources(Unchecked):
    requests: dict[str, Any] = {}


class _Scan(Unchecked):
    object: _ScannedContainer
    recommended: _RecommendedResources


class KrrReport(Unchecked):
    scans: tuple[_Scan, ...]

    def samples(self) -> Iterator[Sample]:
        """A recommendation is `?` where KRR had too little data."""
        for number, scan in enumerate(self.scans):
            found = scan.object
            labels = {"namespace": found.namespace, "workload": found.name, "container": found.container}
            with located(f"scans[{number}].object"):
                subject = subject_of(labels | {"kind": found.kind, "cluster": found.cluster or ""})
            for resource in (CPU, MEMORY):
                given = scan.recommended.requests.get(resource)
                text = cell_text(given.get("value") if isinstance(given, dict) else given)
                if has_value(text):
                    with located(f"{subject}: recommended.requests.{resource}"):
                        yield Sample(subject, resource, amount_of(resource, text, Notation()), is_recommendation=True)


def recommended_part(cell: str) -> str:
    """`100m` of `(-400m) 500m -> 100m`, which gives the difference, today's request and the recommendation."""
    return cell.rpartition("->")[2].strip()
