"""The node types that can be bought."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

from msgspec.structs import replace

from podfit.encoding.caveats import Caveat, merged
from podfit.encoding.errors import InputError
from podfit.encoding.model import NodeType, Snapshot
from podfit.scenarios.formats.columns import NODE_COLUMNS
from podfit.scenarios.formats.rows import TableRows
from podfit.scenarios.formats.sources import Source, read_sheet
from podfit.scenarios.formats.tables import node_of
from podfit.scenarios.inventory import Inventory
from podfit.scenarios.pod_caveats import UnreadNodeColumns, UnsizedNodes


class LoadedCatalog(NamedTuple):
    """The node types of a catalog, and what was not read of it."""

    types: tuple[NodeType, ...]
    warnings: tuple[str, ...]
    caveats: tuple[Caveat, ...]

    def noted_in(self, snapshot: Snapshot) -> Snapshot:
        """The snapshot with the catalog's warnings and caveats. A rule of a type matters only once nodes are bought."""
        caveats = [replace(each, occasion="adding nodes") if each.hides == "rule" else each for each in self.caveats]
        return dataclasses.replace(
            snapshot, warnings=snapshot.warnings + self.warnings, caveats=(*snapshot.caveats, *caveats)
        )


def load_catalog(source: Source, snapshot: Snapshot | None = None) -> LoadedCatalog:
    """Reads node types from a table, a frame or dicts.

    A column that may be a label or a resource is a caveat only if a pod of `snapshot` needs what no type has.
    """
    findings = Inventory()
    table = TableRows(read_sheet(source), findings, catalog=True)
    types: dict[str, NodeType] = {}
    for row in table.rows():
        table.check_cells(row, tuple(name for name in NODE_COLUMNS if name != "count"), "catalog")
        if "price" not in row.cells:
            raise InputError(f"{row.place}: price: missing; every type in a catalog needs one")
        if row.name in types:
            raise InputError(f"{row.place}: name: duplicate name")
        types[row.name] = NodeType(node_of(row), row.count("max_count"))
    table.report_unread(["node"])
    if snapshot is not None:
        nodes = [each.node for each in types.values()]
        columns = UnreadNodeColumns(findings.unread_node_columns, nodes)
        unsized = UnsizedNodes(nodes)
        for spec in dict.fromkeys(pod.template.spec for pod in snapshot.pods if not pod.node):
            findings.caveats += unsized.caveats_of(spec)
            if findings.unread_node_columns:
                findings.caveats += columns.caveats_of(spec)
    return LoadedCatalog(tuple(types.values()), tuple(findings.warnings), tuple(merged(findings.caveats)))
