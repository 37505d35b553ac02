"""Print a result, and choose the exit status."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from podfit.encoding.errors import InputError

if TYPE_CHECKING:
    from podfit.answer import Answer

_INPUT_OPTIONS = ("files", "nodes", "pods", "add", "catalog", "scenario")


@dataclass(frozen=True)
class Output:
    json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False
    check: Annotated[bool, Option("--check", help="Exit with 1 unless the answer is a proved yes.")] = False
    export: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Also write Bindings (.yaml, .json) or a table (.csv, .parquet).",
        ),
    ] = None
    table: Annotated[str | None, Option(metavar="NAME", help="The table to export, by its JSON key.")] = None
    report: Annotated[
        Path | None,
        Option(metavar="FILE.html", help="Also write one offline page with figures."),
    ] = None

    def check_export(self, given: Mapping[str, Any]) -> None:
        """Before any work is done. `given` holds the command's other options."""
        if self.report:
            from podfit.output import report

            report.check_target(self.report)
        if self.export is None:
            if self.table:
                raise InputError("table: it names what --export writes, so give that too")
            return
        from podfit.output.export import check_target

        values = (given.get(name) or () for name in _INPUT_OPTIONS)
        check_target(
            self.export, [one for each in values for one in ([each] if isinstance(each, str | Path) else each)]
        )

    def deliver(self, result: "Answer", asked: Mapping[str, Any] | None = None) -> None:
        """`asked` holds the command's other options, for the report."""
        import msgspec

        from podfit.output.text import printable

        try:
            if self.json:
                sys.stdout.buffer.write(msgspec.json.encode(result.to_dict()) + b"\n")
            else:
                print(result.describe(warnings=False))
            sys.stdout.flush()
            for warning in result.warnings:
                print(f"Warning: {printable(warning)}", file=sys.stderr)
        except BrokenPipeError:
            # A reader such as `head` has seen enough, and the files are still wanted.
            self._write_files(result, asked or {})
            raise
        self._write_files(result, asked or {})
        if status := result.exit_status(self.check):
            raise Exit(status)

    def _write_files(self, result: "Answer", asked: Mapping[str, Any]) -> None:
        if self.export:
            result.export(self.export, self.table, overwrite=True)
        if self.report:
            result.report(self.report, **asked)
