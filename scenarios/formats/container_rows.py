"""Inventories that have a row for each container, as tables with a row for each pod."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

from podfit.encoding.errors import InputError
from podfit.scenarios.formats import columns
from podfit.scenarios.formats.columns import column_of
from podfit.scenarios.formats.decoding import BOOLEAN_WORDS, located
from podfit.scenarios.formats.sheets import TOTAL_NAMES, Sheet
from podfit.scenarios.formats.unknown_columns import COUNT_TITLES, index_of_title, plain_title

_CONTAINER_TITLES = ("container", "container name")
_INIT_TITLES = ("init", "is init", "init container", "container type")
_ROLES = {
    **{word: "init" if is_true else "app" for word, is_true in BOOLEAN_WORDS.items()},
    **dict.fromkeys(("", "0", "app", "main", "regular", "container"), "app"),
    **dict.fromkeys(("1", "init", "initcontainer", "init container"), "init"),
    "sidecar": "sidecar",
}


class _ContainerRow(NamedTuple):
    place: str
    cells: list[str]


def container_column(sheet: Sheet) -> int | None:
    """The index of the column that names each row's container. Only a table with a row for each container has one."""
    return index_of_title(sheet.header, _CONTAINER_TITLES)


def pod_rows(sheet: Sheet, container: int) -> Sheet:
    """The table with the containers of each pod in one row, which has the pod's effective requests."""
    with located(sheet.source):
        return _ContainerTable(sheet, container).pod_rows()


class _ContainerTable:
    def __init__(self, sheet: Sheet, container: int) -> None:
        self._sheet = sheet
        self._rows = [_ContainerRow(place, list(cells)) for place, cells in sheet.rows if list(cells) != sheet.header]
        self._header = sheet.header
        self._columns = [column_of(title) or columns.IGNORED for title in self._header]
        self._index = {column.name: index for index, column in enumerate(self._columns)}
        self._container = container
        self._role_column = index_of_title(sheet.header, _INIT_TITLES)
        # A column called `type` may hold anything else.
        type_column = index_of_title(sheet.header, ["type"])
        if self._role_column is None and all(self._role(row, type_column) for row in self._rows):
            self._role_column = type_column

    def _role(self, row: _ContainerRow, index: int | None) -> str | None:
        return _ROLES.get("".join(row.cells[index : index + 1]).lower()) if index is not None else "app"

    def pod_rows(self) -> Sheet:
        if "name" not in self._index:
            raise InputError("a table with a row for each container needs a `name`, `pod` or `workload` column")
        dropped = (self._container, self._role_column)

        def kept(cells: Sequence[str]) -> list[str]:
            return [cell for index, cell in enumerate(cells) if index not in dropped]

        rows = [(group[0].place, kept(self._pod_cells(group))) for group in self._groups()]
        return self._sheet._replace(header=kept(self._header), rows=rows)

    def _groups(self) -> Iterator[list[_ContainerRow]]:
        """The rows of each pod. A row that names no container, such as a total, stays by itself."""
        name_index = self._index["name"]
        groups: dict[object, list[_ContainerRow]] = {}
        name = ""
        namespace = ""
        for row in self._rows:
            if any(row.cells[len(self._header) :]):
                raise InputError(
                    f"{row.place}: more cells than the header has columns; quote a cell that holds a comma"
                )
            if any(column.is_resource for column in self._columns[len(row.cells) :][:1]) and any(row.cells[1:]):
                raise InputError(f"{row.place}: the row ends before the column {self._header[len(row.cells)]!r}")
            row.cells.extend([""] * (len(self._header) - len(row.cells)))
            if not row.cells[self._container]:
                if not row.cells[name_index] and row.cells[0].lower().rstrip(":") in TOTAL_NAMES:
                    row.cells[name_index] = row.cells[0]
                groups[row.place] = [row]
                continue
            # A pod's name and namespace are often written only beside its first container.
            stated = row.cells[self._index["namespace"]].lower() if "namespace" in self._index else ""
            if stated or row.cells[name_index].lower() not in ("", name.lower()):
                namespace = stated
            name = row.cells[name_index] or name
            if row.cells[self._container].lower() not in (*TOTAL_NAMES, "subtotal"):
                groups.setdefault((namespace, name.lower()), []).append(row)
        return iter(groups.values())

    def _pod_cells(self, group: list[_ContainerRow]) -> list[str]:
        containers = [row.cells[self._container] for row in group]
        for number, row in enumerate(group):
            if containers[number] in containers[:number]:
                raise InputError(f"{row.place}: its pod has the container {containers[number][:60]!r} already")
            if self._role(row, self._role_column) is None:
                raise InputError(f"{row.place}: {self._header[self._role_column or 0]}: write init, sidecar or app")
        cells = []
        for index, column in enumerate(self._columns):
            stated = [row for row in group if row.cells[index]]
            if len(stated) > 1 and (column.is_resource or column.name == "gpu_memory"):
                cells.append(columns.cell_of(column, self._effective_request(stated, index)))
                continue
            cell = stated[0].cells[index] if stated else ""
            if column.name or plain_title(self._header[index]) in COUNT_TITLES:
                for row in stated:
                    if row.cells[index].lower() != cell.lower():
                        difference = f"{row.cells[index][:60]!r} differs from {cell[:60]!r}"
                        raise InputError(f"{row.place}: {self._header[index]}: {difference} in another row of its pod")
            cells.append(cell)
        return cells

    def _effective_request(self, rows: list[_ContainerRow], index: int) -> Fraction:
        """The sum of the containers or, if that is more, an init container with the sidecars above it."""
        running = Fraction(0)
        sidecars = Fraction(0)
        starting = Fraction(0)
        for row in rows:
            with located(f"{row.place}: {self._header[index]}"):
                request = columns.quantity(self._columns[index], row.cells[index], self._sheet.notation)
            role = self._role(row, self._role_column)
            if role == "init":
                starting = max(starting, sidecars + request)
            else:
                running += request
            if role == "sidecar":
                sidecars += request
        return max(running, starting)
