"""How much of each resource is requested."""

from __future__ import annotations

from podfit.encoding.bindings import Bindings
from podfit.encoding.encode import Encoding
from podfit.output.tables import Section, Table
from podfit.output.text import amount


def utilisation_table(encoding: Encoding, bound: Bindings, added: Bindings) -> Table:
    """CPU is in millicores, memory in bytes and GPUs in devices."""
    resources = encoding.resources
    allocatable = resources.allocatable.sum(axis=0, dtype=float)
    before, more = (each.counts(len(resources.demand)).astype(float) @ resources.demand for each in (bound, added))
    rows = [
        (name, *(float(each[column]) / resources.unit(name) for each in (allocatable, before, before + more)))
        for column, name in zip(resources.requested_columns, resources.names, strict=False)
        if (allocatable[column] or before[column]) and encoding.is_shown(name)
    ]
    return Table.of_rows({"resource": str, "allocatable": float, "before": float, "after": float}, rows)


def utilisation_section(table: Table) -> Section:
    rows = [
        (
            name,
            amount(name, whole),
            amount(name, after),
            *(f"{each / whole:.1%}" if whole else None for each in (before, after)),
        )
        for name, whole, before, after in zip(*table.columns.values(), strict=True)
    ]
    schema = dict.fromkeys(("resource", "allocatable", "requested", "before", "after"), str)
    return Section("Utilisation", Table.of_rows(schema, rows))
