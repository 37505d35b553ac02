"""The Standard Workload Format of the Parallel Workloads Archive: a line of 18 numbers for each job."""

from __future__ import annotations

import re
from collections.abc import Sequence

from podfit.encoding.errors import InputError
from podfit.scenarios.formats.sheets import Sheet
from podfit.scenarios.inventory import Inventory
from podfit.scenarios.traces.gaps import TraceGaps

FIELDS = [
    *("job number", "submit time", "wait time", "run time", "allocated processors", "average CPU time"),
    *("used memory", "requested processors", "requested time", "requested memory", "status", "user", "group"),
    *("executable", "queue number", "partition number", "preceding job", "think time"),
]
_NUMBER = r"-?[0-9]{1,15}(?:\.[0-9]*)?(?:[eE][-+]?[0-9]{1,2})?"
_FIRST_LINE = re.compile(r"^[ \t]*([^;\s].*)", re.MULTILINE).search
_is_job = re.compile(rf"{_NUMBER}(?:\s+{_NUMBER}){{{len(FIELDS) - 1}}}\s*").fullmatch
_PARTIAL_RUNS = (2, 3, 4)
"""The statuses of the further lines of a job that was swapped out. It also has one line for its whole run."""
_CANCELLED = 5
_HEADER = ["job", "arrival", "duration", "time_limit", "cpu", "memory", "queue"]


def looks_like_swf(text: str) -> bool:
    found = _FIRST_LINE(text)
    return found is not None and _is_job(found[1]) is not None


def swf_sheet(text: str, source: str) -> Sheet:
    """Under the header `FIELDS`. A semicolon starts a comment."""
    rows = []
    for number, line in enumerate(text.splitlines(), 1):
        if line := line.partition(";")[0].strip():
            if not _is_job(line):
                raise InputError(f"line {number}: expected the {len(FIELDS)} numbers of a job, not {line[:60]!r}")
            rows.append((f"line {number}", line.split()))
    return Sheet(source, FIELDS, rows)


def jobs_of_swf(sheet: Sheet, inventory: Inventory) -> Sheet:
    """The lines of an SWF log as a table of jobs. What cannot be replayed is noted in `inventory`."""
    gaps = TraceGaps()
    rows: list[tuple[str, Sequence[str]]] = []
    replayed: set[float] = set()
    preceding: dict[str, float] = {}
    for place, cells in sheet.rows:
        text = dict(zip(FIELDS, cells, strict=True))
        job = {name: float(cell) for name, cell in text.items()}
        # A value that is not known is -1.
        processors = _first_known(job["allocated processors"], job["requested processors"])
        if job["status"] in _PARTIAL_RUNS:
            continue
        if job["status"] == _CANCELLED and job["run time"] <= 0:
            gaps.cancelled.append(text["job number"])
        elif job["run time"] < 0 or job["submit time"] < 0 or not processors:
            gaps.unknown.append(text["job number"])
        else:
            kibibytes = processors * _first_known(job["requested memory"], job["used memory"])
            queue = text["queue number"] if job["queue number"] >= 0 else ""
            times = (text["submit time"], text["run time"], text["requested time"] if job["requested time"] > 0 else "")
            rows.append((place, (text["job number"], *times, f"{processors:.0f}", f"{kibibytes:.0f}Ki", queue)))
            replayed.add(job["job number"])
            if job["preceding job"] > 0:
                preceding[text["job number"]] = job["preceding job"]
    # A job that is not replayed cannot end later than it did, so the submit time of its successor stands.
    gaps.dependent += [name for name, number in preceding.items() if number in replayed]
    gaps.note_in(inventory, sheet.source)
    return Sheet(sheet.source, _HEADER, rows, omits_defaults=True)


def _first_known(*amounts: float) -> float:
    return next((amount for amount in amounts if amount > 0), 0)
