"""Lists of pods and nodes as kubectl and people's scripts write them, as tables with podfit's own columns."""

from __future__ import annotations

from collections.abc import Sequence

from podfit.encoding.caveats import listing
from podfit.encoding.errors import InputError
from podfit.encoding.node_labels import INSTANCE_TYPE
from podfit.encoding.spec import GPU
from podfit.scenarios.formats import columns
from podfit.scenarios.formats.columns import Column, column_of
from podfit.scenarios.formats.container_rows import container_column, pod_rows
from podfit.scenarios.formats.decoding import located
from podfit.scenarios.formats.figure_titles import Meaning, figure_of
from podfit.scenarios.formats.rows import WORKLOAD_KINDS, TableKind, kind_by_name, refuse_cluster_frame
from podfit.scenarios.formats.sheets import Sheet
from podfit.scenarios.formats.unknown_columns import COUNT_TITLES, index_of_title, plain_title

_POD_TITLES = ("pod", "pod name")
_DEPLOYMENT_TITLES = ("deployment", "deployment name")
_POD_NAME_TITLES = (*_POD_TITLES, "workload", "workload name", *_DEPLOYMENT_TITLES)
_NODE_NAME_TITLES = ("node", "node name", "hostname")
_FINISHED = ("succeeded", "failed", "completed", "evicted")
_NO_LIMIT = ("", "-", "n/a", "none", "null", "unlimited")


def plain_table(sheet: Sheet, stated: TableKind | None, warnings: list[str]) -> tuple[Sheet, TableKind | None]:
    """A table that is not one of jobs in podfit's own terms, and what it holds if that is known by now."""
    refuse_cluster_frame(sheet)
    table = _Listing(sheet)
    kind = stated or kind_by_name(sheet.source) or table.implied_kind()
    with located(sheet.source):
        if kind == "node":
            return table.of_nodes(), kind
        sheet = table.of_pods(warnings)
    container = container_column(sheet)
    return (sheet, kind) if container is None else (pod_rows(sheet, container), "pod")


def _cell(cells: Sequence[str], index: int) -> str:
    return cells[index] if index < len(cells) else ""


class _Listing:
    """A table whose titles and cells are changed in place."""

    def __init__(self, sheet: Sheet) -> None:
        self._sheet = sheet
        self._header = list(sheet.header)
        self._titles = [plain_title(title) for title in sheet.header]
        self._figures = [figure_of(title) for title in sheet.header]
        self._rows = [(place, list(cells)) for place, cells in sheet.rows if list(cells) != sheet.header]
        self._dropped: set[int] = set()

    def implied_kind(self) -> TableKind | None:
        """Only pods have requests and limits, and only nodes have allocatable resources."""
        meanings = {figure.meaning for figure in self._figures if figure}
        if meanings & {"allocatable", "alloc", "capacity"}:
            return "node"
        if meanings or (not self._has("name") and index_of_title(self._sheet.header, _POD_NAME_TITLES) is not None):
            return "pod"
        is_named_by_node = not self._has("name") and index_of_title(self._sheet.header, _NODE_NAME_TITLES) is not None
        return "node" if is_named_by_node and self._sheet.is_from_kubectl else None

    def of_nodes(self) -> Sheet:
        for title, figure in zip(self._header, self._figures, strict=True):
            if figure and figure.meaning == "request" and not self._has("kind"):
                raise InputError(
                    f"column {title[:60]!r}: a node's requests are the room in use, and a table of nodes gives all "
                    "that is allocatable; remove the column, and give podfit the pods"
                )
        # No field of a Node holds what is allocated, so kubectl cannot have printed that.
        allocatable = self._take_as_resources("allocatable", *(("alloc",) if self._sheet.is_from_kubectl else ()))
        for index, figure in enumerate(self._figures):
            if figure and figure.meaning == "capacity" and figure.resource.name in allocatable:
                self._dropped.add(index)
        instance_type = index_of_title(self._sheet.header, ("instance type",))
        name = index_of_title(self._sheet.header, ("name", *_NODE_NAME_TITLES))
        if name is not None and instance_type is not None:
            self._header[name] = "name"
            self._make_label(instance_type, INSTANCE_TYPE)
        else:
            self._find_names(_NODE_NAME_TITLES)
        return self._result()

    def of_pods(self, warnings: list[str]) -> Sheet:
        name_title = self._find_names(_POD_NAME_TITLES)
        self._take_as_resources("request")
        for index, figure in enumerate(self._figures):
            if figure and figure.meaning == "limit":
                self._take_limits(index, figure.resource)
        # Elsewhere a status may be that of past work, which the user wants room for.
        is_live = self._sheet.is_from_kubectl or name_title in _POD_TITLES or self._has("namespace", "node")
        if is_live and not self._has("arrival", "duration") and (finished := self._drop_finished()):
            warnings.append(f"{self._sheet.source}: these pods have finished, and were left out: {listing(finished)}.")
        has_count = self._has("count", "replicas") or index_of_title(self._sheet.header, COUNT_TITLES) is not None
        if not has_count and name_title not in _POD_TITLES and self._lists_workloads(name_title):
            # The empty cells make it a caveat that nobody has said how many pods each has.
            table = self._result()
            rows = [(place, [*cells[:1], "", *cells[1:]]) for place, cells in table.rows]
            return table._replace(header=[table.header[0], "replicas", *table.header[1:]], rows=rows)
        return self._result()

    def _index(self, name: str) -> int | None:
        """Of the column that podfit knows by that name."""
        named = (index for index, title in enumerate(self._header) if (column_of(title) or Column("")).name == name)
        return next(named, None)

    def _has(self, *names: str) -> bool:
        return any(self._index(name) is not None for name in names)

    def _find_names(self, titles: Sequence[str]) -> str:
        """In a table with no `name`, takes the first of those titles for it, and returns that title."""
        index = index_of_title(self._sheet.header, titles)
        has_figures = any(self._figures) or any((each := column_of(t)) and each.is_resource for t in self._header)
        if index is None or self._has("name") or not has_figures:
            return ""
        self._header[index] = "name"
        return self._titles[index]

    def _take_as_resources(self, *meanings: Meaning) -> set[str]:
        """Takes those figures for the resources that have no column, and returns the names of these."""
        taken = set()
        for index, figure in enumerate(self._figures):
            if figure and figure.meaning in meanings and not self._has(figure.resource.name):
                self._retitle(index, figure.resource)
                taken.add(figure.resource.name)
        return taken

    def _retitle(self, index: int, resource: Column) -> None:
        self._header[index] = f"{resource.name} ({resource.unit})" if resource.unit else resource.name

    def _take_limits(self, index: int, resource: Column) -> None:
        """As in Kubernetes, a limit is the request where none is stated. GPUs are usually given only as limits."""
        request = self._index(resource.name)
        if request is None:
            if resource.name == GPU:
                self._retitle(index, resource)
            return
        self._dropped.add(index)
        for place, cells in self._rows:
            if not _cell(cells, request) and request < len(cells) and _cell(cells, index).lower() not in _NO_LIMIT:
                with located(f"{place}: {self._header[index]}"):
                    columns.check_unit(resource)
                    limit = columns.quantity(resource, cells[index], self._sheet.notation)
                cells[request] = columns.cell_of(resource, limit)

    def _drop_finished(self) -> list[str]:
        """Returns the names of the pods. Their rows hold no room."""
        state = index_of_title(self._sheet.header, ("phase", "pod phase", "status", "pod status"))
        name = self._index("name")
        if state is None or name is None:
            return []
        if self._titles[state].endswith("phase"):
            self._dropped.add(state)
        finished = []
        kept = []
        has_finished = False
        for place, cells in self._rows:
            # A row with no name is of another container of the pod above.
            if _cell(cells, name):
                has_finished = _cell(cells, state).lower() in _FINISHED
                if has_finished:
                    finished.append(cells[name])
            if not has_finished:
                kept.append((place, cells))
        self._rows = kept
        return list(dict.fromkeys(finished))

    def _lists_workloads(self, name_title: str) -> bool:
        kind = self._index("kind")
        kinds = set() if kind is None else {_cell(cells, kind).lower() for _, cells in self._rows}
        return name_title in _DEPLOYMENT_TITLES or not kinds.isdisjoint(WORKLOAD_KINDS)

    def _make_label(self, index: int, key: str) -> None:
        labels = self._index("labels")
        for _, cells in self._rows:
            if value := _cell(cells, index):
                cells[index] = f"{key}={value}"
                if labels is not None:
                    cells.extend([""] * (labels + 1 - len(cells)))
                    cells[labels] = f"{cells[index]},{cells[labels]}"
        if labels is None:
            self._header[index] = "labels"
        else:
            self._dropped.add(index)

    def _result(self) -> Sheet:
        def kept(cells: Sequence[str]) -> list[str]:
            return [cell for index, cell in enumerate(cells) if index not in self._dropped]

        return self._sheet._replace(header=kept(self._header), rows=[(place, kept(row)) for place, row in self._rows])
