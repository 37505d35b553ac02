"""Which empty cells of a table plainly mean a default, and which may be waiting for a figure."""

from __future__ import annotations

from collections.abc import Iterator

from podfit.encoding.caveats import Caveat, caveat
from podfit.encoding.spec import CPU, MEMORY
from podfit.scenarios.formats.rows import TableKind, TableRow, TableRows


class BlankCells:
    """Notes the rows of one kind in a table, and then gives the caveats of their empty cells."""

    def __init__(self, table: TableRows, kind: TableKind) -> None:
        self._table = table
        self._kind = kind
        self._without_requests: list[str] = []
        self._without_count: list[str] = []
        self._counts: list[int] = []
        self._times = [name for name in ("arrival", "duration") if table.holds_jobs and name in table.columns]
        self._without_times: list[str] = []

    def note(self, row: TableRow) -> None:
        count = row.count("replicas" if "replicas" in row.cells else "count")
        if count is not None:
            self._counts.append(count)
        elif "node" not in row.cells:
            self._without_count.append(row.name)
        if self._kind == "pod" and count != 0 and row.cells.keys().isdisjoint((*self._table.resources, "gpu_memory")):
            self._without_requests.append(row.name)
        self._without_times += [f"the {name} of {row.name}" for name in self._times if name not in row.cells]

    def caveats(self, *, is_mixed: bool) -> Iterator[Caveat]:
        """`is_mixed` says that the table has both nodes and pods, so that a column may be for the other kind."""
        table = self._table
        source = table.sheet.source
        if table.sheet.omits_defaults and not table.sheet.is_from_kubectl:
            return
        has_requests = table.holds_jobs or CPU in table.columns or MEMORY in table.columns
        if self._without_requests and has_requests and not table.sheet.omits_defaults:
            yield caveat("blank-pod-cells", *(f"{source}: the requests of {name}" for name in self._without_requests))
        if self._without_times:
            yield caveat("trace-times", *(f"{source}: {each}" for each in self._without_times))
        if self._without_count and self._counts_are_doubtful(is_mixed):
            subjects = (f"{source}: the count of {name}" for name in self._without_count)
            yield caveat("blank-pod-cells" if self._kind == "pod" else "unread-node-capacity", *subjects)

    def _counts_are_doubtful(self, is_mixed: bool) -> bool:
        """An empty count is plainly 1 in a table of single things, which gives a count only where there are more."""
        if not self._counts:
            return self._table.has_count() and not is_mixed
        return 1 in self._counts or len(self._counts) > len(self._without_count)
