"""What happened, as rows."""

from __future__ import annotations

from collections import Counter
from typing import Any

from podfit.encoding.model import Node, Template
from podfit.encoding.spec import GPU, PODS, WHOLE_DEVICE
from podfit.events.pods import Condition
from podfit.events.queue import Place, Queue

DEPTHS: tuple[Place, ...] = ("active", "backoff", "unschedulable", "gated")


class History:
    def __init__(self) -> None:
        self.log: list[tuple[float, str, str, str, str]] = []
        self.conditions: list[tuple[float, str, str, str, str, str, str, float]] = []
        self.pod_groups: list[tuple[float, str, str, int, int, int, int]] = []
        self.bindings: list[tuple[float, str, str, str, dict[str, int], str]] = []
        self.utilisation: list[tuple[float, str, float, float]] = []
        self.queue: list[tuple[Any, ...]] = []
        self._requested: Counter[str] = Counter()
        self._allocatable: Counter[str] = Counter()
        """Both count GPUs in thousandths."""
        self._sampled: dict[str, tuple[int, int]] = {}
        self._asked = {"cpu": None, "memory": None, PODS: None, GPU: None}

    def note(self, time: float, event: str, name: str, node: str = "", message: str = "") -> None:
        self.log.append((time, event, name, node, message))

    def condition(self, time: float, kind: str, name: str, condition_type: str, condition: Condition) -> None:
        status, reason, message, since = condition
        self.conditions.append((time, kind, name, condition_type, str(status), reason, message, since))

    def count_node(self, node: Node, sign: int) -> None:
        for name, amount in node.allocatable.items():
            self._allocatable[name] += sign * amount * (WHOLE_DEVICE if name == GPU else 1)

    def count_pod(self, template: Template, node: Node, sign: int) -> None:
        self._requested[PODS] += sign
        for name, amount in template.spec.requests:
            self._requested[name] += sign * amount * (WHOLE_DEVICE if name == GPU else 1)
            self._asked[name] = None
        if share := template.spec.gpu_share:
            memory = share.memory + (share.memory_bytes * WHOLE_DEVICE // node.gpu_memory if node.gpu_memory else 0)
            self._requested[GPU] += sign * (share.compute or memory) * share.devices

    def sample(self, time: float, queue: Queue) -> None:
        """Adds a row for each figure that has changed. A later sample of the same instant takes the earlier's place."""
        rows = {}
        while self.utilisation and self.utilisation[-1][0] == time:
            rows[self.utilisation[-1][1]] = self.utilisation[-1]
            self.utilisation.pop()
        for name in self._asked:
            figures = self._requested[name], self._allocatable[name]
            if figures != self._sampled.get(name, (0, 0)):
                self._sampled[name], unit = figures, WHOLE_DEVICE if name == GPU else 1
                rows[name] = time, name, figures[0] / unit, figures[1] / unit
        self.utilisation += (rows[name] for name in self._asked if name in rows)
        if self.queue and self.queue[-1][0] == time:
            self.queue.pop()
        depths = tuple([queue.depth[place] for place in DEPTHS])
        if not self.queue or self.queue[-1][2:] != depths:
            self.queue.append((time, sum(depths), *depths))
