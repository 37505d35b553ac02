"""What is the least disruption that admits the pending pods?"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from podfit.answer import Answer, Frame, Section
from podfit.diagnosis.unplaced import why_section
from podfit.encoding.disruption import Pin
from podfit.output.tables import Table
from podfit.output.text import counted
from podfit.questions.parts.rearranged import pinned_section, such_as
from podfit.questions.parts.room import Room, room_by_evicting, room_by_moving
from podfit.searching import DEFAULT_TIME_LIMIT, one_of, searching, stop_warnings
from podfit.solver.placement import place_batch
from podfit.solver.prepared import Prepared

if TYPE_CHECKING:
    from podfit.scenarios.cluster import Cluster

By = Literal["moving", "evicting"]
_PLACING_SHARE, _SEARCH_SHARE = 0.2, 0.85


def make_room(
    cluster: Cluster,
    *,
    by: By = "moving",
    time_limit: float = DEFAULT_TIME_LIMIT,
    seed: int = 0,
    deterministic: bool = False,
) -> Disruption:
    """Admit as many pending pods as can be, the highest priority first, and disturb the fewest running pods.

    Parameters
    ----------
    by
        "moving" gives every pod that makes way another node. "evicting" preempts pods of lower priority: the fewest,
        and among those the lowest in priority.
    time_limit
        Seconds for the whole search.
    deterministic
        Count work in place of time, so that the same input and `seed` always give the same plan.
    """
    one_of("by", by, "moving", "evicting")
    with searching(time_limit, seed, deterministic) as budget:
        prepared, part = Prepared(cluster.snapshot), budget.part(_SEARCH_SHARE)
        undisturbed = place_batch(prepared.problem, part.part(_PLACING_SHARE), prefer=None, seed=seed).plan
        room = (room_by_moving if by == "moving" else room_by_evicting)(prepared, undisturbed, part, seed)
    return Disruption(room, by, len(prepared.daemons) + len(undisturbed), stop_warnings(budget))


class Disruption(Answer):
    """The answer of `make_room`. Carry out the moves or the evictions in order, and then the placements."""

    question = "make-room"
    moves = Frame()
    """`pod`, `from`, `to`. Each pod is running again before the next is evicted."""
    evictions = Frame()
    """`pod`, `node`, `priority`, `gang`, and `lost` for a pod that nothing will create again."""
    placements = Frame()
    """`pod`, `node`, in binding order."""
    unplaced = Frame()
    """`pod`, `reason`, `message`."""

    def __init__(self, room: Room, by: By, undisturbed: int, notes: list[str]) -> None:
        found, self.by, self._room, self._undisturbed = room.found, by, room, undisturbed
        self.prepared, self.own_nodes = found.prepared, len(found.prepared.snapshot.nodes)
        self._unmodelled, progress = found.prepared.snapshot.unmodelled, found.progress
        self.tables = {
            "moves": found.moves(),
            "evictions": self._evictions(),
            "placements": found.placements(),
            "unplaced": found.unplaced(),
        }
        self.placed = len(self.tables["placements"])
        self.wanted = self.placed + len(self.tables["unplaced"])
        self.disruptions = len(progress.best.steps)
        level = next(level for level, aim in enumerate(progress.task.aims) if aim.disturbed is not None)
        self.bound = -int(progress.bounds[level]) if room.stages_settled else 0
        """No plan that admits as much has fewer moves or evictions."""
        self.status = "optimal" if room.stages_settled and progress.optimal else "feasible"
        """"optimal" when it is proved that no plan admits more, and that none admits as much with less disruption."""
        self.fits: bool | None = None
        """True, False if that is proved, else None."""
        if self.placed == self.wanted:
            self.fits = None if self._unmodelled else True
        elif room.impossible or found.prepared.snapshot.refused:
            self.fits = False
        pins = zip(self.prepared.names(self.prepared.bound_pods), room.pins, strict=True)
        self._pinned = [(name, pin) for name, pin in pins if pin and pin is not Pin.DAEMON]
        self.warnings = found.prepared.warnings + self._losses() + notes

    def _evictions(self) -> Table:
        found = self._room.found
        rows = found.progress.best.steps[:, 0] if found.progress.task.evicting else np.zeros(0, np.int64)
        pods = sorted(
            map(found.prepared.snapshot.pods.__getitem__, found.pods[rows].tolist()),
            key=lambda pod: (pod.template.spec.priority, pod.template.gang),
        )
        return Table.of_rows(
            {"pod": str, "node": str, "priority": int, "gang": str, "lost": bool},
            [
                (
                    pod.name,
                    pod.node,
                    pod.template.spec.priority,
                    pod.template.gang or None,
                    pod.template.workload is None,
                )
                for pod in pods
            ],
        )

    def _losses(self) -> list[str]:
        evicted = self.tables["evictions"].columns
        lost = [name for name, is_lost in zip(evicted["pod"], evicted["lost"], strict=True) if is_lost]
        if not lost:
            return []
        return [f"An evicted pod with no owner is lost for good: {counted(len(lost), 'pod')}, such as {lost[0]}."]

    @property
    def proved_yes(self) -> bool:
        return self.fits is True

    @property
    def verdict(self) -> str:
        share = f"{self.placed:,} of {counted(self.wanted, 'pending pod')}"
        steps = counted(self.disruptions, "move" if self.by == "moving" else "eviction")
        if self.disruptions and self.bound:
            steps += (
                ", the fewest possible"
                if self.bound >= self.disruptions
                else f" (no fewer than {self.bound:,} could do)"
            )
        done = f"{share} placed with {steps}" if self.wanted else "there are no pending pods"
        if self.fits:
            return f"Fits: {done}."
        if self.placed == self.wanted:
            return f"Unknown: {done}, but not all of the input is modelled. {' '.join(self._unmodelled[:3])}"
        if self.fits is None:
            return f"Unknown: {done}. The search ended without proving that no plan places them all."
        text = f"Does not fit, even by {self.by}: {done}."
        if self._pinned:
            text += f" {counted(len(self._pinned), 'running pod')} cannot make way: {such_as(self._pinned)}."
        return text

    def figures(self) -> dict[str, Any]:
        return {
            "fits": self.fits,
            "status": self.status,
            "by": self.by,
            "placed": self.placed,
            "wanted": self.wanted,
            "bound": self.bound,
        }

    def summary(self) -> Iterator[str | Section]:
        if self.disruptions:
            yield f"With no pod disturbed, {self._undisturbed:,} would be placed."
        yield Section("Moves, in order", self.tables["moves"])
        yield Section("Evictions", self.tables["evictions"])
        yield Section("Placements", self.tables["placements"])
        yield why_section(self.tables["unplaced"])
        if self.placed < self.wanted:
            yield pinned_section("Running pods that cannot make way", self._pinned)
