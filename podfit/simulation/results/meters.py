"""The use of each resource and the length of the queue, over time."""

from __future__ import annotations

from collections import defaultdict
from operator import itemgetter
from typing import Any

from podfit.encoding.model import Node, Template
from podfit.encoding.spec import GPU, PODS, WHOLE_DEVICE
from podfit.events.pods import Place
from podfit.events.queue import SchedulingQueue

WAITING_PLACES: tuple[Place, ...] = ("active", "backoff", "unschedulable", "gated")
_DEPTHS = itemgetter(*WAITING_PLACES)
_UNITS = {GPU: WHOLE_DEVICE}


class Meters:
    """A `sign` of 1 adds a node or a pod, and -1 takes it off. GPUs are counted in thousandths."""

    def __init__(self) -> None:
        self.utilisation: list[tuple[float, str, float, float]] = []
        """Time, resource, requested, allocatable."""
        self.queue: list[tuple[Any, ...]] = []
        """Time, the waiting pods, and those in each of `WAITING_PLACES`."""
        self._requested: defaultdict[str, int] = defaultdict(int)
        self._allocatable: defaultdict[str, int] = defaultdict(int)
        self._last_sample: dict[str, tuple[int, int]] = {}
        self._changed = False
        """Since the last sample."""
        self._reported = dict.fromkeys(("cpu", "memory", PODS, GPU))
        """These resources, and any other that a pod has asked for."""

    def allocatable(self, resource: str) -> int:
        """What all nodes have, in the unit of a pod's requests."""
        return self._allocatable[resource] // _UNITS.get(resource, 1)

    def requested(self, resource: str) -> int:
        """What all bound pods request, in that unit."""
        return self._requested[resource] // _UNITS.get(resource, 1)

    def count_node(self, node: Node, sign: int) -> None:
        self._changed = True
        for name, amount in node.allocatable.items():
            self._allocatable[name] += sign * amount * _UNITS.get(name, 1)

    def count_pod(self, template: Template, node: Node, sign: int) -> None:
        self._changed = True
        self._requested[PODS] += sign
        for name, amount in template.spec.requests:
            self._requested[name] += sign * amount * _UNITS.get(name, 1)
            self._reported[name] = None
        if share := template.spec.gpu_share:
            memory = share.memory
            if node.gpu_memory:
                memory += share.memory_bytes * WHOLE_DEVICE // node.gpu_memory
            self._requested[GPU] += sign * (share.compute or memory) * share.devices

    def sample(self, time: float, queue: SchedulingQueue) -> None:
        """Adds a row for each figure that has changed. A later sample of the same instant takes the earlier's place."""
        if self._changed:
            self._changed = False
            self._sample_utilisation(time)
        if self.queue and self.queue[-1][0] == time:
            self.queue.pop()
        depths = _DEPTHS(queue.depth)
        if not self.queue or self.queue[-1][2:] != depths:
            self.queue.append((time, sum(depths), *depths))

    def _sample_utilisation(self, time: float) -> None:
        rows = self.utilisation
        earlier = {}
        while rows and rows[-1][0] == time:
            row = rows.pop()
            earlier[row[1]] = row
        for name in self._reported:
            amounts = (self._requested[name], self._allocatable[name])
            if amounts != self._last_sample.get(name, (0, 0)):
                self._last_sample[name] = amounts
                unit = _UNITS.get(name, 1)
                rows.append((time, name, amounts[0] / unit, amounts[1] / unit))
            elif name in earlier:
                rows.append(earlier[name])
