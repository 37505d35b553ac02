"""What a controller needs of the cluster that it runs in."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from typing import Protocol

from podfit.controllers.replicas import Replicas
from podfit.encoding.model import Node
from podfit.events.pods import PodRun
from podfit.scenarios.over_time.applying import NewPod


class ClusterApi(Protocol):
    @property
    def now(self) -> float: ...

    @property
    def nodes(self) -> Mapping[str, Node]: ...

    @property
    def pods(self) -> Mapping[str, PodRun]:
        """The pods that exist, finished ones too."""

    @property
    def used_names(self) -> Container[str]:
        """The names of all the pods that there have been."""

    def create(self, new: NewPod, replicas: Replicas | None) -> PodRun | None:
        """None if the pod is not admitted."""

    def delete(self, pod: PodRun, outcome: str) -> None:
        """The pod is gone at once."""

    def terminate(self, pod: PodRun, outcome: str) -> None:
        """The pod keeps its room until its kubelet has stopped it."""

    def tie_break(self, pod: PodRun) -> float:
        """Of pods that a controller has no reason to choose between, it takes the one with the lowest value."""

    def forget_refusal(self, replicas: Replicas) -> None:
        """The workload no longer lacks a pod that was not admitted."""

    def expect_soon(self, pods: Iterable[NewPod]) -> None:
        """Says that pods like these will be created. It only saves time."""
