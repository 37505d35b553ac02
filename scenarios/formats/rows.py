"""The rows of a table, each with its cells by the column that they stand for."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from copy import copy
from difflib import get_close_matches
from fractions import Fraction
from functools import cached_property
from math import ceil
from pathlib import PurePath
from typing import Literal, TypeAlias, TypeVar

from podfit.encoding.caveats import caveat, listing
from podfit.encoding.errors import InputError
from podfit.encoding.spec import CPU, DISK, GPU, MEMORY, PODS
from podfit.scenarios.formats import columns
from podfit.scenarios.formats.columns import IGNORED, NODE_COLUMNS, POD_COLUMNS, Column, column_of
from podfit.scenarios.formats.decoding import located
from podfit.scenarios.formats.prices import unit_in
from podfit.scenarios.formats.sheets import TOTAL_NAMES, Sheet
from podfit.scenarios.formats.unknown_columns import (
    COUNT_TITLES,
    Guess,
    guess,
    looks_like_data,
    may_hold_times,
    plain_title,
)
from podfit.scenarios.inventory import Inventory
from podfit.scenarios.limits import MAX_AMOUNT

T = TypeVar("T")
TableKind: TypeAlias = Literal["node", "pod"]

WORKLOAD_KINDS = ("deployment", "statefulset", "replicaset", "replicationcontroller", "job")
"""Those that a row of pods may state, in lower case."""
_DEMAND_WORDS = {"v?cpu": CPU, "mem(ory)?": MEMORY, "ram": MEMORY, "gpu": GPU, "replica": "replicas"}
"""An unknown column with one of these words may be the table's only statement of that demand."""
_COLUMNS_THAT_MATTER = (*NODE_COLUMNS, *POD_COLUMNS, CPU, MEMORY, GPU, PODS, DISK)


def kind_by_name(source: str) -> TableKind | None:
    """What a file holds, if its name says."""
    stem = PurePath(source).stem
    words = set(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", stem).lower()))
    stem = stem.lower()
    by_plural = _one_kind("nodes" in stem, "pods" in stem or "workloads" in stem)
    return by_plural or _one_kind("node" in words, bool(words & {"pod", "workload"}))


def _one_kind(suggests_nodes: bool, suggests_pods: bool) -> TableKind | None:
    if suggests_nodes == suggests_pods:
        return None
    return "node" if suggests_nodes else "pod"


def refuse_cluster_frame(sheet: Sheet) -> None:
    """`Cluster.nodes` and `Cluster.pods` leave out rules, so loading them back would give another cluster."""
    titles = set(sheet.header)
    if "name" not in titles and (titles >= {"node", "unschedulable"} or titles >= {"pod", "status", "workload"}):
        raise InputError(
            f"{sheet.source}: the frames `Cluster.nodes` and `Cluster.pods` are for looking at, and lack such things "
            "as tolerations, affinity, volumes and budgets; pass the cluster itself, and change it with its methods, "
            "such as `scale`, `set_requests`, `remove`, `add_nodes` and `remove_nodes`"
        )


def _with_price_column(header: Sequence[str]) -> list[Column | None]:
    """What each title stands for. One such as `Monthly price` or `price_usd` is the price, if it is the only one."""
    meanings = [column_of(title) for title in header]
    prices = [index for index, title in enumerate(header) if "price" in title.lower()]
    if len(prices) == 1 and meanings[prices[0]] is None and unit_in(header[prices[0]])[1] == ["price"]:
        meanings[prices[0]] = Column("price", header[prices[0]])
    return meanings


class TableRow:
    """One row of a table. Its methods parse a cell, and name the row and the column in any error."""

    def __init__(self, table: TableRows, place: str, cells: dict[str, str]) -> None:
        self.table = table
        self.cells = cells
        self.place = f"{table.sheet.source}: {place}" + (f" ({cells['name'][:80]})" if "name" in cells else "")
        if "name" not in cells or "/" in cells["name"]:
            raise InputError(f"{self.place}: name: {'cannot hold a slash' if 'name' in cells else 'missing'}")
        self.name = cells["name"]
        if not self.name.isprintable():
            raise InputError(f"{table.sheet.source}: {place}: name: {self.name[:80]!r} holds a control character")

    def with_cells(self, cells: dict[str, str]) -> TableRow:
        """A row at the same place with other cells, among them a name."""
        row = copy(self)
        row.cells = cells
        row.name = cells["name"]
        return row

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


class TableRows:
    """A table whose header has been understood. What it does not read is noted in `inventory`.

    A catalog has titles of its own, and comes with `catalog_columns`: what each title stands for.
    """

    def __init__(
        self, sheet: Sheet, inventory: Inventory, *, catalog_columns: Sequence[Column | None] | None = None
    ) -> None:
        refuse_cluster_frame(sheet)
        self.sheet = sheet
        self._inventory = inventory
        self._catalog = catalog_columns is not None
        self.columns: dict[str, Column] = {}
        self.titles: dict[str, str] = {}
        of_jobs = None if self._catalog else columns.job_columns(sheet.header)
        self.holds_jobs = of_jobs is not None
        """Each row is a whole job, and its resources are those of all its pods together."""
        meanings = catalog_columns or of_jobs or _with_price_column(sheet.header)
        self._order = [self._column(title, column) for title, column in zip(sheet.header, meanings, strict=True)]
        """The column that each title stands for; empty for an unknown one."""
        self._stated = set(self.columns)
        """The columns that go by their proper names, and so tell what kind of table this is."""
        if not (self._catalog or self.holds_jobs):
            self._adopt_count_column()
        self._unknown_cells: dict[int, set[str]] = {
            index: set()
            for index, title in enumerate(sheet.header)
            if title and not self._order[index] and meanings[index] != IGNORED
        }
        self._skipped = [place for place, cells in sheet.above_header if looks_like_data(" ".join(cells))]
        """The places of the lines that were skipped, and that may be rows all the same."""
        self.resources = [name for name, column in self.columns.items() if column.is_resource]
        if "name" not in self.columns and sheet.header:
            hint = "title one so" if self._catalog else "say which it is with --columns name=HEADER, or job=HEADER"
            raise InputError(
                f"{sheet.source}: a table needs a `name` column, and has {listing(sheet.header, 8)}; {hint}"
            )
        if self.holds_jobs and self.has_count():
            raise InputError(
                f"{sheet.source}: a job's row gives its resources in all, and has no count; give the least number of "
                "its pods as `nodes`, or title the first column `name` if the resources are those of each pod"
            )
        unknown = [sheet.header[index][:60] for index in self._unknown_cells]
        for title in unknown:
            for word, name in _DEMAND_WORDS.items():
                if name not in self.columns and re.search(rf"(?<![a-z]){word}s?(?![a-z])", title.lower()):
                    hint = f"if it holds the {name} to plan for, call it `{name}`, and otherwise remove it"
                    raise InputError(f"{sheet.source}: column {title!r}: unknown column; {hint}")
        if unknown:
            self.warn(f"these columns are unknown and were not read: {listing(map(repr, unknown), 20)}")

    def warn(self, sentence: str) -> None:
        warning = f"{self.sheet.source}: {sentence}."
        if warning not in self._inventory.warnings[-50:]:
            self._inventory.warnings.append(warning)

    def _adopt_count_column(self) -> None:
        """Takes a column such as `Instances` for the count, if it is the only one that could be."""
        found = [index for index, title in enumerate(self.sheet.header) if plain_title(title) in COUNT_TITLES]
        if len(found) == 1 and not self.has_count():
            self._order[found[0]] = "count"
            self.columns["count"] = Column("count")
            self.titles["count"] = self.sheet.header[found[0]]

    def has_count(self) -> bool:
        return "count" in self.columns or "replicas" in self.columns

    def _column(self, title: str, column: Column | None) -> str:
        if column == IGNORED:
            return ""
        with located(f"{self.sheet.source}: column {title[:60]!r}"):
            if column is None:
                stem = re.split(r"\s*[(\[]", title.lower())[0]
                if close := get_close_matches(stem, _COLUMNS_THAT_MATTER, n=1, cutoff=0.8):
                    raise InputError(
                        f"unknown column; did you mean {close[0]!r}? If not, give it a name less like that"
                    )
                return ""
            if column.name in self.columns:
                raise InputError(f"means the same as the column {self.titles[column.name]!r}")
            columns.check_unit(column)
        self.columns[column.name] = column
        self.titles[column.name] = title
        return column.name

    def rows(self) -> Iterator[TableRow]:
        """The rows that stand for something: not repeated headers, totals or notes."""
        previous = None
        with located(self.sheet.source):
            for place, cells in self.sheet.rows:
                self._check_width(place, cells)
                given = {name: cell for name, cell in zip(self._order, cells, strict=False) if name and cell}
                if not given or list(cells) == self.sheet.header:
                    continue
                if "name" not in given and cells[0].lower().rstrip(":") in TOTAL_NAMES:
                    given["name"] = cells[0]
                name = given.get("name", "")
                if name.lower().rstrip(":") in TOTAL_NAMES:
                    self.warn(f"{place} was taken for a row of totals, and skipped")
                    if not self._may_be_total(TableRow(self, place, given), previous):
                        self._skipped.append(place)
                elif len(given) == 1 and name and self.resources and not re.fullmatch(r"[\w.-]+", name):
                    self.warn(f"{place} was taken for a note, and skipped")
                    if looks_like_data(name):
                        self._skipped.append(place)
                else:
                    for index, seen in self._unknown_cells.items():
                        seen.update(filter(None, cells[index : index + 1]))
                    previous = TableRow(self, place, given)
                    yield previous

    def _check_width(self, place: str, cells: Sequence[str]) -> None:
        header = self.sheet.header
        untitled = "" in header[1:] and any(cell and not title for title, cell in zip(header, cells, strict=False))
        if untitled or any(cells[len(header) :]):
            raise InputError(f"{place}: more cells than the header has columns; quote a cell that holds a comma")
        if any(header[len(cells) :]) and self._order[len(cells)] in self.resources:
            raise InputError(f"{place}: the row ends before the column {header[len(cells)]!r}")

    def _may_be_total(self, row: TableRow, previous: TableRow | None) -> bool:
        """A total has no less of anything than the row before it. One that has less is a row with such a name."""
        for name in self.resources:
            # A total is often written in its own way, such as `96 cores in all`.
            with suppress(InputError):
                if previous and name in row.cells and row.quantity(name) < previous.quantity(name):
                    return False
        return True

    def report_unread(self, kinds: Collection[TableKind]) -> None:
        """Notes a caveat for each column or line that was not read and may matter. The rows were of these `kinds`."""
        source = self.sheet.source
        caveats = self._inventory.caveats
        for kind in kinds:
            for place in self._skipped:
                caveats.append(
                    caveat("unread-pod-data" if kind == "pod" else "unread-node-capacity", f"{source}: {place}")
                )
            for index, cells in self._unknown_cells.items():
                title = self.sheet.header[index][:60]
                subject = f"{source}: column {title!r}"
                self._report_column(subject, guess(title, cells, of_pods=kind == "pod"), kind)
                if kind == "pod" and self._lacks_times() and may_hold_times(title, cells):
                    caveats.append(caveat("trace-times", subject))

    def _lacks_times(self) -> bool:
        """Whether it is a trace with no arrivals or no durations."""
        stated = ["arrival" in self.columns, "duration" in self.columns or "deletion_time" in self.columns]
        return (self.holds_jobs or any(stated)) and not all(stated)

    def _report_column(self, subject: str, holds: Guess, kind: TableKind) -> None:
        caveats = self._inventory.caveats
        lacks_count = not (self._catalog or self.has_count())
        if holds is Guess.HARMLESS:
            return
        if kind == "pod":
            # In `kubectl get pods`, a row is one pod, and READY counts its containers.
            lists_pods = not {"node", "node_name"}.isdisjoint(self.columns) or "restarts" in map(
                str.lower, self.sheet.header
            )
            if holds is Guess.READY_COUNT and (lists_pods or not lacks_count):
                return
            if holds is Guess.PER_NODE and "node" in self.columns:
                return
            if holds is not Guess.TEXT:
                caveats.append(caveat("unread-pod-data", subject))
        elif holds is Guess.RULE:
            caveats.append(caveat("unread-node-rule", subject))
        elif holds in (Guess.COUNT, Guess.AMOUNT) and lacks_count:
            caveats.append(caveat("unread-node-capacity", subject))
        else:
            self._inventory.unread_node_columns.append(subject)

    def kind(self, row: TableRow, stated: TableKind | None) -> TableKind:
        """From the row's own `kind`, the caller's word, the file's name, or else columns that only one kind has."""
        if "kind" in row.cells:
            kind = row.cells["kind"].lower().removesuffix("s")
            if kind == "daemonset" and "node" not in row.cells:
                raise InputError(
                    f"{row.place}: kind: a table cannot give a pod to every node; remove the row, and give podfit the "
                    "DaemonSet's manifest, as from `kubectl get daemonsets -A -o json`"
                )
            if kind not in ("node", "pod", "daemonset", *WORKLOAD_KINDS):
                raise InputError(f"{row.place}: kind: {row.cells['kind'][:60]!r} is neither node nor pod")
            return "node" if kind == "node" else "pod"
        return "pod" if self.holds_jobs else stated or self.implied_kind

    @cached_property
    def implied_kind(self) -> TableKind:
        own = self._stated
        kind = (
            _one_kind("sn" in map(str.lower, self.sheet.header), "gpu_milli" in own)
            or kind_by_name(self.sheet.source)
            or _one_kind(
                bool(own & {"count", "taints", "price", PODS}), bool(own & set(POD_COLUMNS) - set(NODE_COLUMNS))
            )
        )
        if kind:
            return kind
        raise InputError(
            f"{self.sheet.source}: cannot tell whether this table holds nodes or pods; add a `kind` column, put "
            "`nodes` or `pods` in the file's name, or pass it as --nodes or --pods (nodes= or pods= in Python)"
        )

    def check_cells(self, row: TableRow, allowed: tuple[str, ...], what: str) -> None:
        for name in row.cells:
            if name not in allowed and not (name in self.resources and (name != PODS or what != "pod")):
                if name in ("count", "replicas", "max_count", PODS, "taints", "tolerations", "zone", "model"):
                    raise InputError(f"{row.place}: {self.titles[name]}: a {what} has no such column")
                if what == "pod" and name in columns.TOPOLOGY_COLUMNS:
                    unread = caveat("unread-pod-data", f"{self.sheet.source}: column {self.titles[name]!r}")
                    if unread not in self._inventory.caveats:
                        self._inventory.caveats.append(unread)
                self.warn(f"the column {self.titles[name]!r} is not for a {what}, and was not read")
