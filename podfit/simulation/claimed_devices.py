"""Each simulated pod keeps the devices that its claims were given.

A `State` knows only how many equal pods a node has. Which of them leaves decides which devices come free.
"""

from __future__ import annotations

from podfit.encoding.dra.allocations import Allocations
from podfit.encoding.dra.devices import Allocation, HeldDevices
from podfit.encoding.dra.table import NO_CLAIMS
from podfit.encoding.encode import Encoding
from podfit.encoding.state import State
from podfit.events.pods import PodRun


class ClaimedDevices:
    """The devices that pods hold, in one encoding.

    It follows every claim, since a pod that comes later may make the choice of device matter.
    """

    def __init__(self, encoding: Encoding) -> None:
        self._claims = encoding.claims
        self._allocations = Allocations(encoding.claims.table) if encoding.claims else None

    def _kind(self, pod: PodRun) -> int:
        return int(self._claims.kind_of[pod.signature]) if self._claims else NO_CLAIMS

    def take(self, pod: PodRun, row: int) -> None:
        """Sets the pod's `held_devices`: those that it had here if they are free, or else the first that suit."""
        if self._allocations and (kind := self._kind(pod)) != NO_CLAIMS:
            table = self._allocations.table
            had = self._held(pod)
            had = had if had is not None and table.is_on(row, had, table.kinds[kind]) else None
            pod.held_devices = HeldDevices(pod.host, self._allocations.take(pod, kind, row, had))

    def release(self, pod: PodRun, row: int) -> None:
        if self._allocations:
            self._allocations.release(pod, row)

    def bind(self, state: State, pod: PodRun, row: int) -> int:
        """As `State.bind`, with the devices that the pod holds."""
        devices = state.bind(pod.signature, row, pod.devices)
        if state.allocations and (kind := self._kind(pod)) != NO_CLAIMS and state.allocations.table.tracked[kind, row]:
            state.allocations.release(pod.signature, row)
            state.allocations.take(pod.signature, kind, row, self._held(pod))
        return devices

    def unbind(self, state: State, pod: PodRun, row: int) -> None:
        if state.allocations:
            state.allocations.make_last(pod.signature, row, self._held(pod))
        state.unbind(pod.signature, row, pod.devices)

    def mark(self, pod: PodRun) -> Allocation | None:
        """What tells the pod from an equal one on its node, if that can matter."""
        return self._held(pod) if self._claims and self._claims.is_tracked else None

    @staticmethod
    def _held(pod: PodRun) -> Allocation | None:
        held = pod.held_devices
        return held.allocation if held and held.node == pod.host else None
