"""What the queues in front of the scheduler need of the simulated cluster."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol

from podfit.controllers.manager import ControllerManager
from podfit.encoding.model import Node, Template
from podfit.encoding.queues import QueueHold
from podfit.events.gangs import GangTracker
from podfit.events.history import History
from podfit.events.pods import PodRun


class GateApi(Protocol):
    history: History
    gangs: GangTracker
    controllers: ControllerManager

    @property
    def nodes(self) -> Mapping[str, Node]: ...

    def let_through(self, pod: PodRun, template: Template) -> None: ...

    def terminate(self, pod: PodRun, outcome: str) -> None: ...

    def keep_waiting(self, pod: PodRun, hold: QueueHold) -> None: ...
