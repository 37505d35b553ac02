"""What every answer has: a verdict, figures, tables and warnings."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from podfit.output.tables import Table
from podfit.output.text import aligned, printable
from podfit.plots import Plottable

if TYPE_CHECKING:
    import polars as pl

_SUMMARY_ROWS = 10


class Section(NamedTuple):
    """A table of the summary, with its figures already in the units that people read."""

    title: str
    table: Table


class Frame:
    """An attribute that gives the result's table of the same name as a polars frame."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, result: Answer | None, owner: type) -> pl.DataFrame:
        if result is None:
            raise AttributeError(self._name)
        return result.tables[self._name].frame


class Answer(Plottable, ABC):
    tables: dict[str, Table]
    warnings: list[str]
    """A sentence for each thing that was assumed or is not modelled."""

    @property
    @abstractmethod
    def verdict(self) -> str:
        """The answer in a sentence."""

    @property
    @abstractmethod
    def proved_yes(self) -> bool:
        """What `--check` asks for."""

    @abstractmethod
    def figures(self) -> dict[str, Any]:
        """All that `to_dict` has apart from the verdict, the tables and the warnings."""

    @abstractmethod
    def summary(self) -> Iterator[str | Section]:
        """What is shown between the verdict and the warnings: sentences and tables."""

    def exit_status(self, check: bool) -> int:
        """That of its command, with or without `--check`."""
        return int(check and not self.proved_yes)

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        rows = {name: table.rows() for name, table in self.tables.items()}
        return {"verdict": self.verdict, **self.figures(), **rows, "warnings": self.warnings}

    def export(self, path: str | PathLike[str], table: str | None = None, *, overwrite: bool = False) -> None:
        """Write the placements as Kubernetes Bindings (.yaml, .json), or a table (.csv, .parquet)."""
        from podfit.output.export import export

        export(self, Path(path), table, overwrite)

    def exported_objects(self) -> list[dict[str, Any]]:
        """What `export` writes as .yaml or .json."""
        from podfit.output.export import bindings

        return bindings(self)

    def report(self, path: str | PathLike[str], /, **asked: object) -> None:
        """Write one offline HTML page. It replaces an earlier report, and no other file.

        The keywords, such as `cluster="prod, 3 May"`, are listed under "What was asked".
        """
        from podfit.output.report import write_report

        write_report(self, Path(path), asked)

    def describe(self, warnings: bool = True) -> str:
        lines = [printable(self.verdict)]
        after_table = False
        for part in self.summary():
            if isinstance(part, str):
                lines += [""] * after_table + [printable(part)]
            elif len(part.table):
                lines += ["", printable(part.title), *(f"  {line}" for line in aligned(part.table, _SUMMARY_ROWS))]
            after_table = not isinstance(part, str)
        if warnings and self.warnings:
            lines += ["", *(f"Warning: {printable(each)}" for each in self.warnings)]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self.describe()

    def _repr_html_(self) -> str:
        from podfit.output.markup import for_notebook

        return for_notebook(self)
