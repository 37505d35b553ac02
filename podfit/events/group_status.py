"""A PodGroup's phase and counters."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from podfit.events.pods import PodRun


class GroupStatus(NamedTuple):
    phase: str
    scheduled: int = 0
    running: int = 0
    succeeded: int = 0
    failed: int = 0


def status_of(members: Iterable[PodRun], minimum: int) -> GroupStatus:
    """A function of the members as they are now, so it is never stale."""
    queued = gated = refused = bound = running = succeeded = failed = 0
    for pod in members:
        if pod.phase == "Running":
            running += 1
        elif pod.phase == "Succeeded":
            succeeded += 1
        elif pod.phase == "Failed":
            failed += 1
        elif pod.node:
            bound += 1
        else:
            queued += 1
            if pod.is_gated:
                gated += 1
            if pod.condition and pod.condition.reason == "Unschedulable":
                refused += 1
    placed = bound + running + succeeded
    minimum = max(minimum, 1)
    if succeeded >= minimum and not (queued or bound or running):
        phase = "Finished"
    elif failed and queued + placed < minimum:
        phase = "Failed"
    elif running + succeeded >= minimum:
        phase = "Running"
    elif placed >= minimum:
        phase = "Scheduled"
    elif placed and refused:
        phase = "Unknown"
    elif placed:
        phase = "Scheduling"
    elif queued - gated >= minimum:
        phase = "PreScheduling"
    else:
        phase = "Pending"
    return GroupStatus(phase, placed, running, succeeded, failed)
