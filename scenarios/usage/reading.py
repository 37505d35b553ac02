"""Any export of use or of recommendations, told by its content."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import groupby

import msgspec

from podfit.encoding.caveats import listing
from podfit.encoding.errors import InputError
from podfit.encoding.spec import CPU, MEMORY
from podfit.scenarios.formats import sheets, workbooks
from podfit.scenarios.formats.decoding import decode, located
from podfit.scenarios.formats.documents import (
    is_json,
    json_documents,
    json_errors,
    refuse_json_after_text,
    source_name,
    to_utf8,
)
from podfit.scenarios.formats.sources import Source, file_content, read_sheet
from podfit.scenarios.usage import tables
from podfit.scenarios.usage.krr import KrrReport
from podfit.scenarios.usage.kubectl_top import top_sheet
from podfit.scenarios.usage.samples import Sample
from podfit.scenarios.usage.series import QueryResponse, QueryResult, samples_of_series

_MOST_CORES = 1000
_LEAST_BYTES = 2**20


def read_samples(sources: Iterable[Source], namespaces: Collection[str]) -> list[Sample]:
    """From files, frames and rows. `namespaces` are those of the cluster."""
    samples = []
    for are_rows, group in groupby(sources, lambda source: isinstance(source, Mapping)):
        for source in [list(group)] if are_rows else group:
            if isinstance(source, str | os.PathLike):
                with located(source_name(source)):
                    samples += _checked(list(_of_file(source, namespaces)))
            else:
                with located("the table of use"):
                    samples += _checked(list(tables.samples_of_sheet(read_sheet(source))))
    if len(clusters := sorted({each.subject.cluster for each in samples} - {""})) > 1:
        raise InputError(f"the figures are of several clusters: {listing(clusters)}; export those of this one")
    return samples


def _of_file(path: Source, namespaces: Collection[str]) -> Iterator[Sample]:
    name = source_name(path)
    data = file_content(path)
    if data.startswith(b"PAR1"):
        return tables.samples_of_sheet(sheets.from_parquet(data, name, tables.is_numeric))
    if workbooks.is_workbook(data):
        return tables.samples_of_sheet(workbooks.single_table(workbooks.read_tabs(data, name, tables.is_column)))
    data = to_utf8(data)
    if is_json(data):
        return _of_json(data, name)
    if b"Running Robusta's KRR" in data:
        raise InputError("KRR's log is mixed into it; run KRR with --logtostderr")
    refuse_json_after_text(data)
    text = data.decode()
    if not text.strip():
        raise InputError("the file is empty")
    sheet = top_sheet(text, name, namespaces) or sheets.from_text(text, name, tables.is_column, tables.is_numeric)
    return tables.samples_of_sheet(sheet)


def _of_json(data: bytes, name: str) -> Iterator[Sample]:
    with json_errors():
        for document in json_documents(data, lambda _: None):
            top = decode(document, dict[str, msgspec.Raw] | list[msgspec.Raw], trusted=True)  # type: ignore[arg-type]
            if isinstance(top, list):
                results = [decode(each, QueryResult, trusted=True) for each in top]
            elif "scans" in top:
                yield from decode(document, KrrReport, trusted=True).samples()
                continue
            else:
                response = decode(document, QueryResponse, trusted=True)
                if response.error:
                    raise InputError(f"the query failed: {response.error[:200]}")
                if response.data is None:
                    raise InputError("expected the JSON of KRR or of a Prometheus query")
                results = list(response.data.result)
            series = [each.series(number) for number, each in enumerate(results, 1)]
            yield from samples_of_series(series, name, sheets.Notation())


def _checked(samples: list[Sample]) -> list[Sample]:
    """Figures in a unit that the file does not name would be wrong by a factor of a thousand or more."""
    if not samples:
        raise InputError("it holds no figure of CPU or memory")
    for sample in samples:
        if sample.resource == CPU and sample.amount > _MOST_CORES:
            raise InputError(
                f"{sample.subject}: {float(sample.amount):g} cores are too many; give a unit, as in 250m, or in the "
                "column's title, as in `cpu (millicores)`"
            )
    if 0 < max((each.amount for each in samples if each.resource == MEMORY), default=0) < _LEAST_BYTES:
        raise InputError("all memory is below 1Mi; give bytes, or a unit, as in 128Mi or the title `memory (MiB)`")
    return samples
