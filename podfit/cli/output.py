"""Print a result, and choose the exit status."""

import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from podfit.cli.options import OUTPUT

if TYPE_CHECKING:
    from podfit.result import Result


@dataclass(frozen=True)
class Output:
    json: Annotated[bool, Option("--json", help="Print one JSON object.", rich_help_panel=OUTPUT)] = False
    check: Annotated[
        bool, Option("--check", help="Exit with 1 unless the answer is a proved yes.", rich_help_panel=OUTPUT)
    ] = False

    def deliver(self, result: "Result") -> None:
        import msgspec

        from podfit.text import printable

        if self.json:
            sys.stdout.buffer.write(msgspec.json.encode(result.to_dict()) + b"\n")
        else:
            print(result.describe(warnings=False))
        sys.stdout.flush()
        for warning in result.warnings:
            print(f"Warning: {printable(warning)}", file=sys.stderr)
        if self.check and not result.proved_yes:
            raise Exit(1)
