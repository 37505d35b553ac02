"""The room that the members of a NonStrict gang keep while they wait for the rest, and its time limit."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from podfit.encoding.arrays import Bools
from podfit.encoding.model import Gang
from podfit.events.clock import Timer, TimerKind
from podfit.events.pods import QueueEntry
from podfit.simulation.cluster import SimulatedCluster
from podfit.simulation.scheduling.placing import Placing

_SHORTEST_TIMEOUT = 1e-3


@dataclass
class _Timeout:
    seconds: float = 0.0
    due: float = 0.0
    timer: Timer | None = None
    progress: int = -1
    """`History.progress` when it last ran out."""


class Reservations:
    def __init__(self, cluster: SimulatedCluster, placing: Placing) -> None:
        self._cluster = cluster
        self._placing = placing
        self._timeouts: dict[QueueEntry, _Timeout] = {}
        self._paused: dict[QueueEntry, None] = {}
        """Gangs whose timeout is not running, since with nothing changed they would only take the same room again."""

    def reserve(self, entry: QueueEntry, gangs: Mapping[str, Gang], within: Bools | None) -> None:
        """The members that find a node keep it. The timeout starts when the first of them does."""
        cluster = self._cluster
        with cluster.occupancy.without(entry.pods):
            problem = self._placing.problem(entry.pods, gangs).without_quorums()
        held_before = any(pod.hold for pod in entry.pods)
        for pod in self._placing.place_all(entry.pods, problem, within):
            cluster.hold(pod, "reserved")
        if not held_before and any(pod.hold for pod in entry.pods):
            timeout = self._timeouts.setdefault(entry, _Timeout())
            timeout.seconds = max(min(gang.timeout for gang in gangs.values()), _SHORTEST_TIMEOUT)
            self._set_timer(entry, timeout, cluster.now + timeout.seconds)

    def resume(self) -> None:
        """Starts the paused timeouts again if the cluster has changed, as if they had been running all along."""
        for entry in list(self._paused):
            timeout = self._timeouts[entry]
            if timeout.progress != self._cluster.history.progress:
                periods = math.ceil((self._cluster.now - timeout.due) / timeout.seconds)
                self._set_timer(entry, timeout, timeout.due + periods * timeout.seconds)

    def _set_timer(self, entry: QueueEntry, timeout: _Timeout, due: float) -> None:
        if timeout.timer:
            timeout.timer.cancel()
        self._paused.pop(entry, None)
        timeout.due = due
        timeout.timer = self._cluster.clock.at(due, TimerKind.GANG_TIMEOUT, partial(self._time_out, entry, timeout))

    def _time_out(self, entry: QueueEntry, timeout: _Timeout) -> None:
        cluster = self._cluster
        if not any(pod.hold == "reserved" and pod.entry is entry for pod in entry.pods):
            del self._timeouts[entry]
        elif timeout.progress == cluster.history.progress:
            self._paused[entry] = None
        else:
            timeout.progress = cluster.history.progress
            cluster.history.note("TimedOut", entry.name)
            cluster.queue.restart_backoff(entry, cluster.now)
            cluster.release(entry.pods)
