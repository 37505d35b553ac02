"""A PodGroup's phase and counters."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container
from typing import NamedTuple

from podfit.events.pods import PodRun


class GroupStatus(NamedTuple):
    phase: str
    scheduled: int = 0
    running: int = 0
    succeeded: int = 0
    failed: int = 0


class MemberCounts:
    """How many members of a group are in each state. A status costs only as much as the changes since the last."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._counted_as: dict[PodRun, tuple[str, ...]] = {}
        self._changed: set[PodRun] = set()

    def note_change(self, pod: PodRun) -> None:
        """For a pod that has joined, left, or may be in another state."""
        self._changed.add(pod)

    def status(self, members: Container[PodRun], minimum: int) -> GroupStatus:
        self._recount(members)
        counts = self._counts
        queued, gated, refused = counts["queued"], counts["gated"], counts["refused"]
        bound, running, succeeded, failed = counts["bound"], counts["Running"], counts["Succeeded"], counts["Failed"]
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

    def _recount(self, members: Container[PodRun]) -> None:
        for pod in self._changed:
            for state in self._counted_as.pop(pod, ()):
                self._counts[state] -= 1
            if pod in members:
                states = self._counted_as[pod] = _states_of(pod)
                for state in states:
                    self._counts[state] += 1
        self._changed = set()


def _states_of(pod: PodRun) -> tuple[str, ...]:
    if pod.phase in ("Running", "Succeeded", "Failed"):
        return (pod.phase,)
    if pod.node:
        return ("bound",)
    states: tuple[str, ...] = ("queued", "gated") if pod.is_gated else ("queued",)
    if pod.condition and pod.condition.reason == "Unschedulable":
        states += ("refused",)
    return states
