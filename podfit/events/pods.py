"""A pod as it lives through a simulation, and its conditions."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from podfit.controllers.manager import Replicas
    from podfit.encoding.arrays import Bools
    from podfit.encoding.model import Phase, Template
    from podfit.events.clock import Timer
    from podfit.events.queue import Entry
    from podfit.scenarios.applying import NewPod


class Condition(NamedTuple):
    status: bool
    reason: str
    message: str
    since: float
    """`lastTransitionTime`."""


def condition_after(old: Condition | None, now: float, status: bool, reason: str = "", message: str = "") -> Condition:
    """The time moves only when the status flips."""
    return Condition(status, reason, message, old.since if old and old.status == status else now)


@dataclass(eq=False, slots=True)
class PodRun:
    """One life of a pod. A StatefulSet's pod that is made again is another one of the same name."""

    name: str
    source: NewPod
    template: Template
    created_at: float
    number: int
    """The queue's stamp at its creation, which orders the pods of one instant."""
    target: str = ""
    """The node that a DaemonSet pod is for."""
    terminating: bool = False
    phase: Phase = "Pending"
    node: str = ""
    """Where it was bound."""
    seat: str = ""
    """The node on which it takes up room now, bound or not."""
    hold: Literal["", "nominated", "reserved"] = ""
    """Why it has a seat though it is not bound: it has preempted, or it waits for the rest of a NonStrict gang."""
    devices: int = 0
    signature: int = -1
    entry: Entry | None = None
    other_attempts: int = 0
    batched: bool = False
    bound_at: float | None = None
    started_at: float | None = None
    ended_at: float | None = None
    outcome: str = ""
    condition: Condition | None = None
    replicas: Replicas | None = None
    ordinal: int | None = None
    timer: Timer | None = None
    usable: Bools | None = None
    """Once it has been refused: by node number, the nodes on which it could start if other jobs ended."""

    @property
    def attempts(self) -> int:
        return self.other_attempts + (self.entry.all_attempts if self.entry else 0)

    @property
    def priority(self) -> int:
        return self.template.spec.priority

    @property
    def waiting(self) -> bool:
        return not self.node and self.ended_at is None

    @property
    def kind(self) -> Hashable:
        """All that decides which events wake it."""
        template = self.template
        return template.spec, template.namespace, template.labels if template.spec.spread else ()

    @property
    def scheduled(self) -> Condition | None:
        """`PodScheduled`, with the message of the latest attempt."""
        return self.verdict_of(self.entry.leader) if self.entry else self.condition

    def verdict_of(self, leader: Entry) -> Condition | None:
        """Its condition after the attempts that the leader of its crowd has made for it."""
        if self.condition and leader is not self.entry:
            return self.condition._replace(message=leader.message)
        return self.condition

    def queue_in(self, entry: Entry | None) -> None:
        self.other_attempts = self.attempts - (entry.all_attempts if entry else 0)
        self.entry = entry
