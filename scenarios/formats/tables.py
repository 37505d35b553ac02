"""Tables of nodes, of pods and of node types."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from difflib import get_close_matches
from fractions import Fraction
from functools import cached_property
from math import ceil
from pathlib import PurePath
from typing import Literal, TypeAlias, TypeVar

from msgspec.structs import replace

from podfit.encoding.errors import InputError
from podfit.encoding.model import Node, NodeType, Phase, Workload
from podfit.encoding.spec import CPU, GPU, HOSTNAME, MEMORY, PODS, WHOLE_DEVICE, ZONE, GpuShare
from podfit.scenarios.formats import columns
from podfit.scenarios.formats.columns import NODE_COLUMNS, POD_COLUMNS, TRACE_ONLY, Column, column_of
from podfit.scenarios.formats.decoding import located
from podfit.scenarios.formats.quantity import format_amount
from podfit.scenarios.formats.sheets import Sheet
from podfit.scenarios.inventory import Draft, Inventory, NodeRecord, PodRecord
from podfit.scenarios.kinds import api
from podfit.scenarios.kinds.gangs import TABLE_GANG, TABLE_MINIMUM
from podfit.scenarios.kinds.nodes import DEFAULT_POD_SLOTS
from podfit.scenarios.kinds.podspec import pairs
from podfit.scenarios.limits import MAX_AMOUNT, MAX_NODES, MAX_PODS
from podfit.scenarios.notes import listing
from podfit.scenarios.workloads.expansion import counted
from podfit.scenarios.workloads.templates import DURATION

T = TypeVar("T")
TableKind: TypeAlias = Literal["node", "pod"]

ROW, GPU_MODEL = "Row", "gpu-model"
_SPEC_COLUMNS = ("priority", "node_selector", "tolerations", "gpu_spec", "gpu_milli", "gpu_memory")
_DEMAND_WORDS = {"v?cpu": CPU, "mem(ory)?": MEMORY, "ram": MEMORY, "gpu": GPU, "replica": "replicas"}
"""An unknown column with one of these words may be the table's only statement of that demand."""
_BEARING = (*NODE_COLUMNS, *POD_COLUMNS, CPU, MEMORY, GPU, PODS, columns.STORAGE)


class _Row:
    def __init__(self, table: _Table, place: str, cells: dict[str, str]) -> None:
        self.table, self.cells = table, cells
        self.place = f"{table.sheet.source}: {place}" + (f" ({cells['name'][:80]})" if "name" in cells else "")
        if "name" not in cells or "/" in cells["name"]:
            raise InputError(f"{self.place}: name: {'cannot hold a slash' if 'name' in cells else 'missing'}")
        self.name = cells["name"]
        if not self.name.isprintable():
            raise InputError(f"{table.sheet.source}: {place}: name: {self.name[:80]!r} holds a control character")

    def get(self, column: str, parse: Callable[[str], T], default: T) -> T:
        if column not in self.cells:
            return default
        try:
            return parse(self.cells[column])
        except InputError as error:
            raise InputError(f"{self.place}: {self.table.titles[column]}: {error}") from None

    def count(self, column: str) -> int | None:
        return self.get(column, lambda text: columns.whole(text, self.table.sheet.notation), None)

    def seconds(self, column: str) -> float | None:
        table = self.table
        return self.get(column, lambda text: columns.seconds(table.columns[column], text, table.sheet.notation), None)

    def quantity(self, column: str) -> Fraction | int:
        def parse(text: str) -> Fraction | int:
            value = columns.quantity(self.table.columns[column], text, self.table.sheet.notation)
            if value * (1000 if column == CPU else 1) > MAX_AMOUNT:
                raise InputError(f"{text!r} is too large")
            return value

        return self.get(column, parse, None) or 0

    def amounts(self, *, fractional: str = "") -> dict[str, int]:
        """The resources, without the `fractional` one."""
        result = {}
        for name in self.table.resources:
            if name in self.cells and name != fractional:
                value = self.quantity(name) * (1000 if name == CPU else 1)
                if value != int(value) and (name == PODS or "/" in name):
                    raise InputError(f"{self.place}: {name}: {self.cells[name]!r} is not a whole number")
                result[name] = ceil(value)
        return result

    def names(self, *count_columns: str) -> tuple[int, Iterator[str]]:
        """The row's own name for one copy, and numbered names for several."""
        count = next((count for count in map(self.count, count_columns) if count is not None), 1)
        return count, iter([self.name]) if count == 1 else (f"{self.name}-{index}" for index in range(count))


class _Table:
    def __init__(self, sheet: Sheet, warn: Callable[[str], None]) -> None:
        self.sheet, self.warn = sheet, warn
        self.columns: dict[str, Column] = {}
        self.titles: dict[str, str] = {}
        self._order = [self._column(title) for title in sheet.header]
        self.resources = [name for name, column in self.columns.items() if column.is_resource]
        if "name" not in self.columns and sheet.header:
            raise InputError(f"{sheet.source}: a table needs a `name` column, and has {listing(sheet.header, 8)}")
        unknown = [title[:60] for title, name in zip(sheet.header, self._order, strict=True) if title and not name]
        for title in unknown:
            for word, name in _DEMAND_WORDS.items():
                if name not in self.columns and re.search(rf"(?<![a-z]){word}s?(?![a-z])", title.lower()):
                    hint = f"if it holds the {name} to plan for, call it `{name}`, and otherwise remove it"
                    raise InputError(f"{sheet.source}: column {title!r}: unknown column; {hint}")
        if unknown:
            warn(f"{sheet.source}: these columns are unknown and were not read: {listing(map(repr, unknown), 20)}.")

    def _column(self, title: str) -> str:
        with located(f"{self.sheet.source}: column {title[:60]!r}"):
            if (column := column_of(title)) is None:
                stem = re.split(r"\s*[(\[]", title.lower())[0]
                if close := get_close_matches(stem, _BEARING, n=1, cutoff=0.8):
                    raise InputError(
                        f"unknown column; did you mean {close[0]!r}? If not, give it a name less like that"
                    )
                return ""
            if column.name in self.columns:
                raise InputError(f"means the same as the column {self.titles[column.name]!r}")
            columns.check_unit(column)
        self.columns[column.name], self.titles[column.name] = column, title
        return column.name

    def rows(self) -> Iterator[_Row]:
        width, header = len(self._order), self.sheet.header
        with located(self.sheet.source):
            for place, cells in self.sheet.rows:
                if any(cells[width:]) or any(
                    cell for title, cell in zip(header, cells, strict=False) if not title and cell and "" in header[1:]
                ):
                    raise InputError(
                        f"{place}: more cells than the header has columns; quote a cell that holds a comma"
                    )
                if len(cells) < width and any(header[len(cells) :]) and self._order[len(cells)] in self.resources:
                    raise InputError(f"{place}: the row ends before the column {header[len(cells)]!r}")
                if list(cells) != header:
                    given = {name: cell for name, cell in zip(self._order, cells, strict=False) if name and cell}
                    if given.get("name", "").lower().rstrip(":") in ("total", "totals", "sum", "grand total"):
                        self.warn(f"{self.sheet.source}: {place} was taken for a row of totals, and skipped.")
                    elif list(given) == ["name"] and self.resources and not re.fullmatch(r"[\w.-]+", given["name"]):
                        self.warn(f"{self.sheet.source}: {place} was taken for a note, and skipped.")
                    elif given:
                        yield _Row(self, place, given)

    def kind(self, row: _Row, stated: TableKind | None) -> TableKind:
        """From the row's own `kind`, the caller's word, the file's name, or else columns that only one kind has."""
        if "kind" in row.cells:
            kind = row.cells["kind"].lower().removesuffix("s")
            if kind not in ("node", "pod"):
                raise InputError(f"{row.place}: kind: {row.cells['kind'][:60]!r} is neither node nor pod")
            return "node" if kind == "node" else "pod"
        return stated or self.implied_kind

    @cached_property
    def implied_kind(self) -> TableKind:
        words = set(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", PurePath(self.sheet.source).stem).lower()))
        stem, own = PurePath(self.sheet.source).stem.lower(), set(self.columns)
        clues = (
            ("sn" in map(str.lower, self.sheet.header), "gpu_milli" in own),
            ("nodes" in stem, "pods" in stem or "workloads" in stem),
            ("node" in words, bool(words & {"pod", "workload"})),
            (bool(own & {"count", "taints", "price", PODS}), bool(own & set(POD_COLUMNS) - set(NODE_COLUMNS))),
        )
        for nodes, pods in clues:
            if nodes != pods:
                return "node" if nodes else "pod"
        raise InputError(
            f"{self.sheet.source}: cannot tell whether this table holds nodes or pods; add a `kind` column, put "
            "`nodes` or `pods` in the file's name, or pass it as --nodes or --pods (nodes= or pods= in Python)"
        )

    def check_cells(self, row: _Row, allowed: tuple[str, ...], what: str) -> None:
        for name in row.cells:
            if name not in allowed and not (name in self.resources and (name != PODS or what != "pod")):
                if name in ("count", "replicas", "max_count", PODS, "taints", "tolerations", "zone", "model"):
                    raise InputError(f"{row.place}: {self.titles[name]}: a {what} has no such column")
                self.warn(
                    f"{self.sheet.source}: the column {self.titles[name]!r} is not for a {what}, and was not read."
                )


def _node(row: _Row) -> Node:
    labels: dict[str, str] = row.get("labels", columns.labels, {})
    labels |= {label: row.cells[name] for name, label in (("zone", ZONE), ("model", GPU_MODEL)) if name in row.cells}
    room = row.amounts()
    return Node(
        row.name,
        {name: value for name, value in room.items() if value or name in (CPU, MEMORY)}
        | {PODS: room.get(PODS, DEFAULT_POD_SLOTS)},
        labels,
        row.get("taints", columns.taints, ()),
        gpu_memory=ceil(row.quantity("gpu_memory")),
        price=row.get("price", lambda text: columns.price(text, row.table.sheet.notation), None),
    )


def _pod_spec(row: _Row) -> tuple[api.PodSpec, GpuShare | None]:
    requests, gpus, share = row.amounts(fractional=GPU), row.quantity(GPU), None
    if gpus == 1 and 0 < (milli := row.count("gpu_milli") or 0) < WHOLE_DEVICE:
        gpus = Fraction(milli, WHOLE_DEVICE)
    if gpus > 1 and gpus != int(gpus):
        raise InputError(f"{row.place}: {GPU}: a pod takes a part of one GPU or whole GPUs, not {row.cells[GPU]}")
    if memory := ceil(row.quantity("gpu_memory")):
        share = GpuShare(ceil(gpus * WHOLE_DEVICE) if gpus < 1 else 0, 0, memory, max(1, int(gpus)))
    elif 0 < gpus < 1:
        share = GpuShare(ceil(gpus * WHOLE_DEVICE), ceil(gpus * WHOLE_DEVICE))
    elif gpus:
        requests[GPU] = int(gpus)
    affinity = None
    if models := sorted(set(filter(None, map(str.strip, row.cells.get("gpu_spec", "").split("|"))))):
        term = api.NodeSelectorTerm((api.NodeRequirement(GPU_MODEL, "In", tuple(models)),))
        affinity = api.Affinity(api.NodeAffinity(api.NodeSelector((term,))))
    priority = row.get("priority", lambda text: columns.whole(text, row.table.sheet.notation, signed=True), None)
    if priority is not None and abs(priority) >= 2**31:
        raise InputError(f"{row.place}: priority: {priority} is out of range")
    stated = {name: format_amount(name, value) for name, value in requests.items()}
    spec = api.PodSpec(
        (api.Container("main", resources=api.Resources(dict(stated), dict(stated))),),
        node_selector=row.get("node_selector", columns.labels, {}),
        affinity=affinity,
        tolerations=row.get("tolerations", columns.tolerations, ()),
        priority=priority,
    )
    return spec, share


class TableReader:
    """Adds the rows of tables to an inventory."""

    def __init__(self, inventory: Inventory, namespace: str) -> None:
        self.inventory, self.namespace = inventory, namespace

    def read(self, sheet: Sheet, stated: TableKind | None = None) -> None:
        table = _Table(sheet, self._warn)
        specs: dict[tuple[str | None, ...], tuple[api.PodSpec, GpuShare | None]] = {}
        shaping = (*table.resources, *_SPEC_COLUMNS)
        blanks = []
        for row in table.rows():
            blanks += [
                f"{name} of {row.name}" for name in (CPU, MEMORY) if name in table.columns and name not in row.cells
            ]
            if table.kind(row, stated) == "node":
                table.check_cells(row, NODE_COLUMNS[:-1], "node")
                self._add_nodes(row)
            else:
                table.check_cells(row, (*POD_COLUMNS, *TRACE_ONLY, "count"), "pod")
                if (key := tuple(map(row.cells.get, shaping))) not in specs:
                    specs[key] = _pod_spec(row)
                self._add_pods(row, *specs[key])
        if blanks:
            self._warn(f"{sheet.source}: these cells are empty, and count as none: {listing(blanks)}.")

    def _warn(self, sentence: str) -> None:
        if sentence not in self.inventory.warnings[-50:]:
            self.inventory.warnings.append(sentence)

    def _add_nodes(self, row: _Row) -> None:
        node, (count, names) = _node(row), row.names("count")
        if len(self.inventory.nodes) + count > MAX_NODES:
            raise InputError(f"{row.place}: count: more than the limit of {MAX_NODES:,} nodes")
        for name in names:
            labels = {HOSTNAME: name, **node.labels} if count == 1 else {**node.labels, HOSTNAME: name}
            self.inventory.add_node(NodeRecord(replace(node, name=name, labels=labels), row.place, from_table=True))

    def _add_pods(self, row: _Row, spec: api.PodSpec, share: GpuShare | None) -> None:
        cells, (count, names) = row.cells, row.names("replicas", "count")
        if len(self.inventory.entries) + counted(count, f"{row.place}: replicas") > MAX_PODS:
            raise InputError(f"{row.place}: replicas: the input asks for more than the limit of {MAX_PODS:,} pods")
        arrival, duration, end = row.seconds("arrival") or 0.0, row.seconds("duration"), row.seconds("deletion_time")
        if duration is None and end is not None:
            duration = max(0.0, end - arrival)
        if "min_member" in cells and "gang" not in cells and row.count("min_member"):
            cells["gang"] = row.name
        annotations = {DURATION: duration, TABLE_GANG: cells.get("gang"), TABLE_MINIMUM: row.count("min_member")}
        namespace, node = row.get("namespace", columns.namespace, self.namespace), cells.get("node", "")
        draft = Draft(
            spec,
            namespace,
            pairs(row.get("labels", columns.labels, {})),
            tuple((key, str(value)) for key, value in annotations.items() if value is not None),
            place=row.place,
            row=Workload(ROW, f"{namespace}/{row.name}"),
            share=share,
            implicit_namespace="namespace" not in cells,
        )
        phase: Phase = "Running" if node else "Pending"
        for name in names:
            self.inventory.add_pod(PodRecord(f"{namespace}/{name}", draft, row.place, node, phase, False, arrival))
        if not count:
            self.inventory.idle[f"{namespace}/{row.name}"] = PodRecord(f"{namespace}/{row.name}", draft, row.place)


def read_catalog(sheet: Sheet, warn: Callable[[str], None]) -> tuple[NodeType, ...]:
    table, types = _Table(sheet, warn), {}
    for row in table.rows():
        table.check_cells(row, tuple(name for name in NODE_COLUMNS if name != "count"), "catalog")
        if "price" not in row.cells:
            raise InputError(f"{row.place}: price: missing; every type in a catalog needs one")
        if row.name in types:
            raise InputError(f"{row.place}: name: duplicate name")
        types[row.name] = NodeType(_node(row), row.count("max_count"))
    return tuple(types.values())
