"""The controller that evicts pods from nodes with NoExecute taints."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from functools import partial

from podfit.encoding.model import Node, workload_name
from podfit.encoding.node_states import evicting_taints, seconds_until_evicted
from podfit.events.clock import Clock, Timer, TimerKind
from podfit.events.pods import PodRun
from podfit.scenarios.files.events import LATEST

_SHORTEST_STAY = 1
"""Seconds. Without it, a pod with `tolerationSeconds: 0` could be bound and evicted without end in one instant."""
_MOST_ROUNDS = 100


class TaintEviction:
    """Calls `evict` for each pod once its `tolerationSeconds` are over."""

    def __init__(self, clock: Clock, evict: Callable[[PodRun], None]) -> None:
        self._clock = clock
        self._evict = evict
        self._timers: dict[PodRun, Timer] = {}
        self._returns: defaultdict[tuple[str, str], set[float]] = defaultdict(set)
        """For each workload and node, when pods were evicted that had come to the node in spite of its taint."""
        self.endless: tuple[str, str] | None = None
        """A workload whose pods keep going to a node that evicts them, and that node."""

    def pod_bound(self, pod: PodRun, node: Node) -> None:
        seconds = seconds_until_evicted(pod.template, evicting_taints(node))
        if seconds is not None:
            self._set_timer(pod, max(seconds, _SHORTEST_STAY), self._evict_newcomer)

    def taints_changed(self, pod: PodRun, node: Node) -> None:
        """A countdown that has begun goes on, unless the pod may now stay or must go at once."""
        seconds = seconds_until_evicted(pod.template, evicting_taints(node))
        if not seconds:
            self.forget(pod)
        if seconds == 0:
            self._evict(pod)
        elif seconds and pod not in self._timers:
            self._set_timer(pod, seconds, self._evict)

    def forget(self, pod: PodRun) -> None:
        if timer := self._timers.pop(pod, None):
            timer.cancel()

    def _set_timer(self, pod: PodRun, seconds: int, action: Callable[[PodRun], None]) -> None:
        # A toleration may state more seconds than the clock can count.
        if self._clock.now + seconds <= LATEST:
            self._timers[pod] = self._clock.at(self._clock.now + seconds, TimerKind.POD_END, partial(action, pod))

    def _evict_newcomer(self, pod: PodRun) -> None:
        key = (workload_name(pod.template), pod.node)
        self._returns[key].add(self._clock.now)
        if pod.template.workload and len(self._returns[key]) > _MOST_ROUNDS:
            self.endless = key
        self._evict(pod)
