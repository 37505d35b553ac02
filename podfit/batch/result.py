"""The answer of `run`."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from podfit.answer import Answer, Figure, Frame
from podfit.claims import Findings
from podfit.encoding.errors import InputError
from podfit.output.tables import Section, Table
from podfit.output.text import cell, counted, duration
from podfit.questions.registry import QUESTIONS
from podfit.scenarios.files.expectations import is_wait
from podfit.scenarios.formats.decoding import suggestion

if TYPE_CHECKING:
    import polars as pl


def _shown(column: str, value: object) -> object:
    return duration(value) if is_wait(column) and isinstance(value, float) else value


def _label(row: dict[str, Any], swept: Sequence[str]) -> str:
    values = ", ".join(f"{name} {cell(row[name])}" for name in swept if row[name] is not None)
    return f"{row['scenario']} ({values})" if values else str(row["scenario"])


class Batch(Answer):
    """A row for each run, and the way to each run's own tables."""

    question = "run"
    runs = Frame("What `summary.parquet` holds: `scenario`, `question`, the swept values, `error`, `verdict`, figures.")
    total = Figure[int]("The number of runs.")
    failed = Figure[int]("How many runs ended in an error.")
    unmet = Figure[int]("How many runs gave another answer than was expected or, with no `expect`, no proved yes.")
    reused = Figure[int]("How many runs were found finished in the folder.")
    swept = Figure[list[str]]("The columns of swept values. One is null where a scenario does not sweep it.")

    def __init__(
        self, runs: Table, swept: Sequence[str], out: Path, *, reused: int = 0, warnings: Sequence[str] = ()
    ) -> None:
        failed = sum(error is not None for error in runs.columns["error"])
        unmet = sum(passed is False for passed in runs.columns["passed"])
        super().__init__(Findings(shown=not failed and not unmet))
        self.tables = {"runs": runs}
        self.total = len(runs)
        self.failed = failed
        self.unmet = unmet
        self.reused = reused
        self.swept = list(swept)
        self.warnings = list(warnings)
        self.out = out
        """The folder of the results."""
        self.temporary: object = None
        """Owns the folder if the caller named none, which then lasts as long as this result."""

    def exit_status(self, check: bool) -> int:
        return 3 if self.failed else super().exit_status(check)

    def _say_found(self) -> str:
        parts = [f"{self.total - self.failed:,} of {counted(self.total, 'run')} answered"]
        if self.failed:
            parts.append(f"{self.failed:,} failed")
        if self.total > self.failed:
            parts.append(f"{self.unmet:,} did not pass the check" if self.unmet else "every answer passed the check")
        return f"{'; '.join(parts)}."

    def figures(self) -> dict[str, Any]:
        return {"out": str(self.out)} | super().figures()

    def summary(self) -> Iterator[str | Section]:
        if not self.temporary:
            sentence = f"The results are in {self.out / 'summary.parquet'}."
            if self.reused:
                sentence += f" {counted(self.reused, 'run was', 'runs were')} there already."
            yield sentence
        rows = self.tables["runs"].rows()
        varied = self._varied()
        answered: dict[str, list[dict[str, Any]]] = {}
        for row in rows:
            if row["error"] is None:
                answered.setdefault(row["scenario"], []).append(row)
        single = [own[0] for own in answered.values() if len(own) == 1]

        def section(title: str, remarks: list[tuple[dict[str, Any], str]], heading: str) -> Section:
            labelled = [(_label(row, varied[row["scenario"]]), remark) for row, remark in remarks]
            return Section(title, Table.of_rows({"run": str, heading: str}, labelled))

        yield section("Answers", [(row, row["verdict"]) for row in single], "verdict")
        for name, own in answered.items():
            if len(own) > 1:
                headlines = QUESTIONS[own[0]["question"]].headlines
                figures = [each for each in headlines if any(row.get(each) is not None for row in own)]
                figures = figures or ["verdict"]
                shown = dict.fromkeys([*varied[name], *figures, "proved_yes"], str)
                yield Section(name, Table.of_rows(shown, ([_shown(each, row[each]) for each in shown] for row in own)))
        yield section("Check not passed", [(row, "; ".join(row["unmet"])) for row in rows if row["unmet"]], "why")
        yield section("Failed", [(row, row["error"]) for row in rows if row["error"] is not None], "error")

    def _varied(self) -> dict[str, list[str]]:
        """For each scenario, the swept columns that tell its runs apart."""
        columns = self.tables["runs"].columns
        seen = defaultdict(set)
        for name in self.swept:
            for scenario, value in zip(columns["scenario"], columns[name], strict=True):
                if value is not None or name != "seed":  # A run that could not be read has no seed.
                    seen[scenario, name].add(value)
        return {each: [name for name in self.swept if len(seen[each, name]) > 1] for each in set(columns["scenario"])}

    def details(self, table: str, run: int | str | None = None) -> pl.DataFrame:
        """One of the runs' own tables, such as "placements", for a row number, a scenario's name, or all that have it.

        Unless a row number is given, the columns `run` (the row number), `scenario` and the swept values come first.
        """
        import polars as pl

        columns = self.tables["runs"].columns
        if isinstance(run, str) and run not in columns["scenario"]:
            raise InputError(f"there is no scenario {run!r}{suggestion(run, set(columns['scenario']))}")
        if run is None or isinstance(run, str):
            rows = [row for row, name in enumerate(columns["scenario"]) if run in (None, name)]
            folders = {row: self.folder(row) for row in rows if columns["folder"][row]}
        else:
            folders = {run: self.folder(run)}
        paths = {row: folder / f"{table}.parquet" for row, folder in folders.items()}
        frames = {row: pl.read_parquet(path, glob=False) for row, path in paths.items() if os.path.exists(path)}
        if not frames:
            known = sorted({path.stem for folder in folders.values() for path in folder.glob("*.parquet")})
            raise InputError(f"there is no table {table!r}; the tables are: {', '.join(known) or 'none'}")
        if run is not None and not isinstance(run, str):
            return frames[run]
        whole = pl.concat(frames.values(), how="diagonal_relaxed")
        numbers = [row for row, frame in frames.items() for _ in range(len(frame))]
        keys = self.runs.select("scenario", *self.swept).with_row_index("run")[numbers]
        return keys.rename({name: f"sweep.{name}" for name in keys.columns if name in whole.columns}).hstack(whole)

    def folder(self, run: int) -> Path:
        """Where the files of the run in that row are."""
        columns = self.tables["runs"].columns
        if not -len(columns["folder"]) <= run < len(columns["folder"]):
            raise InputError(f"there is no row {run}: the batch has {counted(len(columns['folder']), 'run')}")
        if not columns["folder"][run]:
            raise InputError(f"the run in row {run} failed: {columns['error'][run]}")
        return Path(self.out, columns["folder"][run])
