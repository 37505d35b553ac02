"""The command that saves a live cluster."""

from pathlib import Path
from typing import Annotated

from typer import Option

import podfit
from podfit.cli.wiring import question


@question
def snapshot(
    out: Annotated[Path, Option(metavar="FILE", help="The file to write.", show_default=False)],
    context: Annotated[str | None, Option(metavar="NAME", help="A kubeconfig context, if not the current.")] = None,
) -> "podfit.Answer":
    """Save my live cluster: read-only, through kubectl, and only what placement needs."""
    return podfit.snapshot(out, context)
