"""The output of `kubectl top pods`, with any of `-A`, `--containers`, `--no-headers`, `--sum` and `--show-swap`."""

from __future__ import annotations

import re
from collections.abc import Collection

from podfit.encoding.errors import InputError
from podfit.scenarios.formats.sheets import Sheet

_HEADER = re.compile(r"(NAMESPACE +)?(POD +)?NAME +CPU\(cores\) .*")
_ROW = re.compile(r"((?:[a-z0-9][a-z0-9.-]* +|POD +){1,3})([0-9]+m) +([0-9]+Mi)(?: +\S+)?")
_TOTAL = re.compile(r"[_ ]+|[0-9]+m +[0-9]+Mi.*")


def top_sheet(text: str, source: str, namespaces: Collection[str]) -> Sheet | None:
    """The table in the output of `kubectl top`; None for other text.

    `namespaces` are the cluster's, which tell `-A` from `--containers` with no header.
    """
    lines = [(number, " ".join(line.split())) for number, line in enumerate(text.splitlines(), 1)]
    lines = [(number, line) for number, line in lines if line and not line.startswith("#")]
    start = next((at for at, (_, line) in enumerate(lines) if _HEADER.fullmatch(line)), None)
    if start is None and not (lines and _ROW.fullmatch(lines[0][1])):
        return None
    header = "" if start is None else lines[start][1]
    if "%" in header:
        raise InputError("this is the use of nodes; give the output of `kubectl top pods -A --containers`")
    rows: list[tuple[str, list[str]]] = []
    for number, line in lines[start:]:
        if line == header or _TOTAL.fullmatch(line):
            continue
        found = _ROW.fullmatch(line)
        cells = [*found[1].split(), found[2], found[3]] if found else []
        if not cells or (rows and len(cells) != len(rows[0][1])):
            raise InputError(f"line {number}: {line[:60]!r} is not a row of this output of `kubectl top pods`")
        rows.append((f"line {number}", cells))
    names = len(rows[0][1]) - 2 if rows else 1
    if header:
        has_namespace = header.startswith("NAMESPACE")
    else:
        has_namespace = names == 3 or (names == 2 and _starts_with_namespaces(rows, namespaces))
    columns = ["namespace", "pod", "container"] if has_namespace else ["pod", "container"]
    return Sheet(source, [*columns[:names], "cpu", "memory"], rows)


def _starts_with_namespaces(rows: list[tuple[str, list[str]]], namespaces: Collection[str]) -> bool:
    """A pod may be named like a namespace, but then it is not followed by a name that a controller made."""
    return any(cells[0] in namespaces and "-" in cells[1] for _, cells in rows) or all(
        cells[0] in namespaces for _, cells in rows
    )
