"""Print an answer, write the files that were asked for, and choose the exit status."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import click
import msgspec

from podfit.answer import Answer
from podfit.encoding.errors import InputError
from podfit.output import export, folders, report
from podfit.output.checksums import refuse_foreign_file
from podfit.output.text import printable
from podfit.scenarios.formats.documents import user_path

_EXPORT_HELP = "Also write Bindings (.yaml, .json) or a table (.csv, .parquet)."
_SCRIPT_EXPORT_HELP = (
    "Also write a script that carries the plan out with kubectl (.sh), Bindings (.yaml, .json) or a table (.csv, "
    ".parquet)."
)
_FLEET_EXPORT_HELP = (
    "Also write a folder with all that you apply (a name with no extension), Karpenter NodePools (.yaml, .json; "
    "Bindings under the optimal policy) or a table (.csv, .parquet)."
)


def delivery_options(exports_fleet: bool = False, exports_script: bool = False) -> list[click.Option]:
    """The options that every question's command has: one for each field of `Delivery`."""
    export_help = _SCRIPT_EXPORT_HELP if exports_script else _EXPORT_HELP
    return [
        click.Option(["--json"], is_flag=True, help="Print one JSON object."),
        click.Option(["--check"], is_flag=True, help="Exit with 1 unless the answer is a proved yes."),
        click.Option(
            ["--export"],
            type=user_path,
            metavar="FILE",
            help=_FLEET_EXPORT_HELP if exports_fleet else export_help,
        ),
        click.Option(["--table"], metavar="NAME", help="The table to export, by its JSON key."),
        click.Option(
            ["--report"], type=user_path, metavar="FILE.html", help="Also write one offline page with figures."
        ),
    ]


@dataclass(frozen=True)
class Delivery:
    """How the user wants the answer."""

    json: bool
    check: bool
    export: Path | None
    table: str | None
    report: Path | None

    @staticmethod
    def chosen_in(options: Mapping[str, Any]) -> Delivery:
        return Delivery(**{field.name: options[field.name] for field in fields(Delivery)})

    def check_targets(self, inputs: Iterable[str], exports_fleet: bool = False, exports_script: bool = False) -> None:
        """Refuse a file that cannot be written, is among the inputs or is the user's own, before any work is done."""
        if self.report:
            report.check_target(self.report)
            refuse_foreign_file(self.report, "report")
        if self.export and exports_fleet and folders.names_folder(self.export):
            folders.check_folder(self.export, inputs)
        elif self.export:
            export.check_target(self.export, inputs, scripts=exports_script)
            refuse_foreign_file(self.export)
        elif self.table:
            raise InputError("table: it names what --export writes, so give that too")

    def deliver(self, answer: Answer, asked: Mapping[str, Any]) -> int:
        """Returns the exit status. `asked` holds the command's other options, for the report."""
        answer.export_target = None if self.table else self.export
        try:
            self._print(answer)
        except OSError:
            # A reader such as `head` has seen enough, or the output's disk is full, and the files are still wanted.
            self._write_files(answer, asked)
            raise
        self._write_files(answer, asked)
        return answer.exit_status(self.check)

    def _print(self, answer: Answer) -> None:
        if self.json:
            sys.stdout.buffer.write(msgspec.json.encode(answer.to_dict()) + b"\n")
        else:
            print(answer.describe(warnings=False))
        sys.stdout.flush()
        for warning in answer.warnings:
            print(f"Warning: {printable(warning)}", file=sys.stderr)

    def _write_files(self, answer: Answer, asked: Mapping[str, Any]) -> None:
        if self.export:
            with warnings.catch_warnings(record=True, action="always", category=export.ExportWarning) as caught:
                answer.export(self.export, self.table, overwrite=True)
            for each in caught:
                print(f"Warning: {printable(str(each.message))}", file=sys.stderr)
        if self.report:
            answer.report(self.report, **asked)
