"""More or less demand for a trace: the same jobs, coming faster or slower."""

from __future__ import annotations

from msgspec.structs import replace

from podfit.scenarios.inventory import Inventory, PodRecord
from podfit.scenarios.kinds.gangs import TABLE_GANG
from podfit.scenarios.workloads.expansion import DURATION


def trace_pods(inventory: Inventory) -> list[PodRecord]:
    """The pods of rows that have a duration, if they come over time and any is of a gang or a table of jobs."""
    timed = [
        record
        for record in inventory.pods()
        if record.draft.row and not record.node and DURATION in dict(record.draft.annotations)
    ]
    has_jobs = any(record.draft.whole_job or TABLE_GANG in dict(record.draft.annotations) for record in timed)
    return timed if has_jobs and len({record.arrival for record in timed}) > 1 else []


def scale_arrivals(inventory: Inventory, records: list[PodRecord], factor: float) -> None:
    """So many times as many jobs come in an hour."""
    for record in records:
        inventory.entries[record.name] = replace(record, arrival=round(record.arrival / factor, 3))
