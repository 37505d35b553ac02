"""Columns of a result. polars is loaded only when someone asks for a frame."""

from __future__ import annotations

import io
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import islice
from types import GenericAlias
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

if TYPE_CHECKING:
    import polars as pl

Schema: TypeAlias = Mapping[str, type | GenericAlias]
"""Each column's Python type: `str`, `int`, `float`, `bool`, `list[str]`, or `dict` for a struct."""
_ROWS_AT_A_TIME = 4096


class Table:
    def __init__(self, schema: Schema, columns: Sequence[Sequence[Any]]) -> None:
        self.schema = schema
        self.columns = dict(zip(schema, columns, strict=True))

    @staticmethod
    def of_rows(schema: Schema, rows: Iterable[Sequence[Any]]) -> Table:
        """It holds only a few of the rows at a time, as they take more memory than their columns."""
        columns: list[list[Any]] = [[] for _ in schema]
        remaining = iter(rows)
        while batch := list(islice(remaining, _ROWS_AT_A_TIME)):
            for column, values in zip(columns, zip(*batch, strict=True), strict=True):
                column.extend(values)
        return Table(schema, [tuple(columns.pop(0)) for _ in schema])

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def rows(self) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = [{} for _ in range(len(self))]
        for name, column in self.columns.items():
            for row, value in zip(rows, column, strict=True):
                row[name] = value
        return rows

    @cached_property
    def frame(self) -> pl.DataFrame:
        import polars as pl

        kinds: dict[str, Any] = {name: None if kind is dict else kind for name, kind in self.schema.items()}
        return pl.DataFrame([pl.Series(name, list(self.columns[name]), kinds[name], strict=False) for name in kinds])

    def as_parquet(self) -> bytes:
        self.frame.write_parquet(data := io.BytesIO())
        return data.getvalue()


class LogTable(Table):
    """A long table that is seldom read. It shares its rows with a log, and makes columns when they are asked for."""

    def __init__(self, schema: Schema, log: Iterable[Sequence[Any]], rows: int) -> None:
        """It has the first `rows` of the log, which may go on growing."""
        self.schema = schema
        self._log = log
        self._rows = rows

    def __len__(self) -> int:
        return self._rows

    @cached_property
    def columns(self) -> dict[str, Sequence[Any]]:  # type: ignore[override]
        return Table.of_rows(self.schema, islice(self._log, self._rows)).columns


class Section(NamedTuple):
    """A table of a summary, with its figures already in the units that people read."""

    title: str
    table: Table
    is_list: bool = False
    """Its last column is shown whole, as a numbered list."""

    @property
    def items(self) -> Sequence[str]:
        """Of a list."""
        *_, last = self.table.columns.values()
        return last
