"""The rows of the cost by namespace that a summary and a plot show."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from podfit.output.tables import Table

DAEMON_SETS = "(DaemonSets)"
IDLE = "(idle)"
_MOST_NAMESPACES = 7
"""With DaemonSets, idle room and the total, they fill the rows that a summary shows."""


def largest_namespaces(table: Table) -> list[dict[str, Any]]:
    """The rows of an answer's `namespaces`. The cheapest share a row, so that those shown add up to the total."""
    rows = table.rows()
    count = sum(row["namespace"] not in (DAEMON_SETS, IDLE) for row in rows)
    if count > _MOST_NAMESPACES:
        others = rows[_MOST_NAMESPACES - 1 : count]
        rows[_MOST_NAMESPACES - 1 : count] = [summed_rows(f"({len(others):,} others)", others)]
    return rows


def summed_rows(name: str, rows: Sequence[dict[str, Any]]) -> dict[str, Any]:
    return {"namespace": name, **{key: sum(row[key] for row in rows) for key in ("pods", "cost", "share")}}
