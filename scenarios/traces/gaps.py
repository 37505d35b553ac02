"""The jobs of a log that cannot be replayed as they were."""

from __future__ import annotations

from dataclasses import dataclass, field

from podfit.encoding.caveats import caveat, listing
from podfit.scenarios.inventory import Inventory


@dataclass
class TraceGaps:
    """Each list holds the ids of jobs."""

    cancelled: list[str] = field(default_factory=list)
    """They never held any resources, and are left out."""
    unknown: list[str] = field(default_factory=list)
    """The log lacks their size or their run time, so they are left out."""
    uncounted_gpus: list[str] = field(default_factory=list)
    """They use GPUs, and the log does not say how many."""
    running: list[str] = field(default_factory=list)
    pending: list[str] = field(default_factory=list)
    dependent: list[str] = field(default_factory=list)
    """They cannot start before other jobs have ended, which a replay does not wait for."""

    def note_in(self, inventory: Inventory, source: str) -> None:
        sentences = (
            (self.cancelled, "these jobs were cancelled before they started, and are left out"),
            (self.running, "these jobs had not ended, and run for as long as they had by then"),
            (self.pending, "these jobs had not started, and run for their time limit"),
        )
        inventory.warnings += [f"{source}: {sentence}: {listing(jobs)}." for jobs, sentence in sentences if jobs]
        if self.unknown:
            subject = f"{source}: the size or the run time of {listing(self.unknown)}"
            inventory.caveats.append(caveat("trace-incomplete", subject))
        if self.uncounted_gpus:
            inventory.caveats.append(
                caveat("trace-incomplete", f"{source}: the GPUs of {listing(self.uncounted_gpus)}")
            )
        if self.dependent:
            inventory.caveats.append(caveat("trace-order", f"{source}: {listing(self.dependent)}"))
