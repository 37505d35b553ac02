"""Refuses a simulation whose pods end and are made again for ever, or more often than can be simulated."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass

from podfit.controllers.replicas import Replicas
from podfit.encoding.errors import InputError
from podfit.encoding.model import workload_name
from podfit.events.clock import Clock, TimerKind
from podfit.events.pods import PodRun

MOST_RESTARTS = 1_000_000
"""Of all the pods of a simulation."""
_ROUNDS = 10
_LEAST_RESTARTS = 200
"""A workload is looked at once each of its pods has been made again `_ROUNDS` times, and so many in all."""
_CAUSES = {
    "succeeded": "end after their podfit/duration and are made again",
    "preempted": "are preempted and made again",
    "stopped": "are stopped with their gang and made again",
    "evicted": "go to {node} and are evicted",
}
"""By outcome."""


@dataclass
class _RestartSeries:
    """Restarts of one workload."""

    time: float
    """Of the first, as are the counts of `timers` and `advances`."""
    timers: int
    advances: int
    restarts: int = 0
    size: int = 0
    """The most pods that the workload has wanted."""


class Restarts:
    """A workload is in a loop if it restarts again and again while no event happens and no job comes or completes.

    Only a timer that was set before the loop began can break it: an event, an arrival, or the end of a long job.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.end = math.inf
        """Of the run."""
        self.outer_clock: Clock | None = None
        """For a member cluster, that of the control plane above it, whose next timer may also break a loop."""
        self._total = 0
        self._advances = 0
        """Events, arrivals and completions."""
        self._series: dict[Hashable, _RestartSeries] = {}
        self._refusal = ""

    def pod_ended(self, pod: PodRun, owner: Replicas | None) -> None:
        if pod.outcome == "succeeded" and (owner is None or owner.completions is not None):
            self._advances += 1
            if owner and owner.succeeded % _LEAST_RESTARTS == 1:
                self._check_job(pod, (owner.completions or 0) - owner.succeeded, max(owner.count, 1))
        elif pod.outcome in _CAUSES and (owner or pod.template.daemon):
            self._total += 1
            key = owner or (workload_name(pod.template), pod.node)
            if key not in self._series:
                self._series[key] = _RestartSeries(self._clock.now, self._clock.timers_set, self._advances)
            series = self._series[key]
            series.restarts += 1
            series.size = max(series.size, owner.count if owner else 1)
            if series.restarts >= max(_LEAST_RESTARTS, _ROUNDS * series.size):
                self._check_loop(pod, self._series.pop(key))

    def note_advance(self) -> None:
        """An event has happened, or a pod has arrived."""
        self._advances += 1

    def raise_if_endless(self) -> None:
        """For a moment at which the cluster is whole, so that a `Simulator` can go on once the cause is removed."""
        if refusal := self._refusal:
            self._refusal = ""
            raise InputError(refusal)

    def _check_loop(self, pod: PodRun, since: _RestartSeries) -> None:
        now = self._clock.now
        cause = f"the pods of {workload_name(pod.template)} {_CAUSES[pod.outcome].format(node=pod.node)}"
        if self._total > MOST_RESTARTS:
            self._refusal = f"until: {cause}, which by {now:,.0f} s is past the limit of {MOST_RESTARTS:,} restarts"
        elif self._advances != since.advances:
            return
        elif now == since.time:
            self._refusal = f"{cause} without end, at {now:g} s"
        elif (horizon := self._horizon(since.timers)) == math.inf:
            self._refusal = f"until: missing, and {cause} for ever"
        elif (more := since.restarts * (horizon - now) / (now - since.time)) > MOST_RESTARTS:
            self._refusal = _too_many(cause, more, horizon)

    def _check_job(self, pod: PodRun, completions: int, parallelism: int) -> None:
        """`completions` are those that it still needs."""
        if pod.template.duration is None or completions <= MOST_RESTARTS:
            return
        seconds = pod.template.duration + pod.template.startup
        horizon = min(self._horizon(0), self._clock.next_of_kind(TimerKind.EVENT))
        more = min(completions, parallelism * (horizon - self._clock.now) / seconds if seconds else math.inf)
        if more > MOST_RESTARTS:
            self._refusal = (
                f"{workload_name(pod.template)}: spec.completions: {more:,.0f} more pods would run, which is past the "
                f"limit of {MOST_RESTARTS:,}; lower it, or give an earlier until"
            )

    def _horizon(self, timers: int) -> float:
        """The end of the run, or when one of the first so many timers is due."""
        outer = self.outer_clock.next_time() if self.outer_clock else math.inf
        return min(self.end, outer, self._clock.next_among_first(timers))


def _too_many(cause: str, restarts: float, horizon: float) -> str:
    return (
        f"until: {cause}, about {restarts:,.0f} times by {horizon:,.0f} s, which is past the limit of "
        f"{MOST_RESTARTS:,} restarts; give an earlier end, or longer durations"
    )
