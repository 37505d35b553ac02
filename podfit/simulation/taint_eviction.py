"""The controller that evicts pods from nodes with NoExecute taints."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from podfit.encoding.model import Node
from podfit.encoding.node_states import evicting_taints, seconds_until_evicted
from podfit.events.clock import Clock, Timer, TimerKind
from podfit.events.pods import PodRun
from podfit.scenarios.files.events import LATEST

_SHORTEST_STAY = 1
"""Seconds. Without it, a pod with `tolerationSeconds: 0` could be bound and evicted without end in one instant."""


class TaintEviction:
    """Calls `evict` for each pod once its `tolerationSeconds` are over."""

    def __init__(self, clock: Clock, evict: Callable[[PodRun], None]) -> None:
        self._clock = clock
        self._evict = evict
        self._timers: dict[PodRun, Timer] = {}

    def pod_bound(self, pod: PodRun, node: Node) -> None:
        seconds = seconds_until_evicted(pod.template, evicting_taints(node)) if node.taints else None
        if seconds is not None:
            self._set_timer(pod, max(seconds, _SHORTEST_STAY))

    def taints_changed(self, pod: PodRun, node: Node) -> None:
        """A countdown that has begun goes on, unless the pod may now stay or must go at once."""
        seconds = seconds_until_evicted(pod.template, evicting_taints(node))
        if not seconds:
            self.forget(pod)
        if seconds == 0:
            self._evict(pod)
        elif seconds and pod not in self._timers:
            self._set_timer(pod, seconds)

    def forget(self, pod: PodRun) -> None:
        if timer := self._timers.pop(pod, None):
            timer.cancel()

    def _set_timer(self, pod: PodRun, seconds: int) -> None:
        # A toleration may state more seconds than the clock can count.
        if self._clock.now + seconds <= LATEST:
            self._timers[pod] = self._clock.at(self._clock.now + seconds, TimerKind.POD_END, partial(self._evict, pod))
