"""Figures of how long jobs wait. A wait that is not over counts as longer than any that is."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from podfit.output.tables import Table

_FIGURES = {
    "jobs": int,
    "not_started": int,
    **dict.fromkeys(("mean_wait", "median_wait", "p95_wait", "max_wait", "gpu_hours_lost"), float),
}


class WaitFigures(NamedTuple):
    """Statistics of the jobs' waits, in seconds.

    Each is None if it rests on a job that has not started, or if there are no jobs.
    """

    mean: float | None
    median: float | None
    p95: float | None
    longest: float | None


def final_waits(jobs: Mapping[str, Sequence[Any]]) -> NDArray[np.float64]:
    """(jobs,): from the columns of a `jobs` table. Infinite for a job that still waits, or was deleted unstarted."""
    waits = np.array(jobs["wait"], float)
    waits[[outcome in ("waiting", "withdrawn") for outcome in jobs["outcome"]]] = math.inf
    return waits


def percentile_rank(jobs: int, share: float) -> int:
    """The index of a percentile among the sorted waits. Between two jobs, it is that of the longer wait."""
    return math.ceil(round(share * (jobs - 1), 9))


def percentile_name(percent: float) -> str:
    return "longest wait" if percent == 100 else f"p{percent:g} wait"


def wait_percentile(waits: NDArray[np.float64], share: float) -> float:
    """The wait at `percentile_rank`. It may be infinite."""
    return float(np.sort(waits)[percentile_rank(len(waits), share)])


def wait_figures(waits: NDArray[np.float64]) -> WaitFigures:
    if not len(waits):
        return WaitFigures(None, None, None, None)
    figures = (float(waits.mean()), wait_percentile(waits, 0.5), wait_percentile(waits, 0.95), float(waits.max()))
    return WaitFigures(*(each if each < math.inf else None for each in figures))


def waits_by_queue(jobs: Table) -> Table:
    """Jobs with no queue come last."""
    rows = _grouped(jobs, jobs.columns["queue"])
    return Table.of_rows({"queue": str, **_FIGURES}, sorted(rows, key=lambda row: (row[0] is None, row[0] or "")))


def waits_by_size(jobs: Table) -> Table:
    sizes, unit = job_sizes(jobs.columns)
    rows = [(size_name(size, unit), *figures) for size, *figures in sorted(_grouped(jobs, sizes))]
    return Table.of_rows({"size": str, **_FIGURES}, rows)


def job_sizes(jobs: Mapping[str, Sequence[Any]]) -> tuple[list[int], str]:
    """Each job's size, rounded up to a power of two; and the column that it is of: GPUs or, if none has any, pods."""
    unit = "gpus" if any(jobs["gpus"]) else "pods"
    return [1 << (math.ceil(each) - 1).bit_length() if each else 0 for each in jobs[unit]], unit


def size_name(size: int, unit: str) -> str:
    noun = "GPU" if unit == "gpus" else "pod"
    if size <= 2:
        return (f"no {noun}", f"1 {noun}", f"2 {noun}s")[size]
    return f"{size // 2 + 1:,}-{size:,} {noun}s"


def _grouped(jobs: Table, keys: Sequence[Hashable]) -> list[tuple[Any, ...]]:
    waits = final_waits(jobs.columns)
    lost = np.array(jobs.columns["gpu_hours_lost"], float)
    members: defaultdict[Hashable, list[int]] = defaultdict(list)
    for row, key in enumerate(keys):
        members[key].append(row)
    return [
        (key, len(rows), int(np.isinf(waits[rows]).sum()), *wait_figures(waits[rows]), float(lost[rows].sum()))
        for key, rows in members.items()
    ]
