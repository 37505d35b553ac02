"""What the trials of a fleet showed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from podfit.encoding.arrays import Ints
from podfit.solver.prepared import Prepared


class PodLayout(NamedTuple):
    """Where one trial put the pending pods, in the order of binding."""

    pods: Ints
    """Indices into the snapshot's pods."""
    nodes: Ints
    """The cluster's own come first, and then those of the fleet."""
    devices: Ints


@dataclass
class TrialResults:
    """Arrays are (pods of the snapshot,), and count the trials in which that pod was left with no node."""

    on_arrival: Ints
    after_loss: Ints
    trials: int = 0
    failed: int = 0
    failed_losses: int = 0
    """A trial may have several losses."""
    proved: bool = False
    """No order and no choice of nodes can leave a pod without one, so no trial was needed."""
    layout: PodLayout | None = None
    """Of a trial that placed every pod, if trials ran one by one."""
    prepared: Prepared | None = None
    """The cluster with just this fleet, if the trials encoded that."""

    def add(self, other: TrialResults) -> None:
        self.on_arrival += other.on_arrival
        self.after_loss += other.after_loss
        self.trials += other.trials
        self.failed += other.failed
        self.failed_losses += other.failed_losses
        self.layout = self.layout or other.layout

    def __getstate__(self) -> dict[str, object]:
        """An encoding takes longer to send to another process than to make again."""
        return {**vars(self), "prepared": None}

    @property
    def stranded(self) -> Ints:
        """How often each pod had no node, on arrival or after a loss."""
        return self.on_arrival + self.after_loss

    @property
    def holds(self) -> bool:
        return self.proved or (self.trials > 0 and not self.failed)
