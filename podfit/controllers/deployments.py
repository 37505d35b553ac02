"""The Deployment controller, which moves replicas from old ReplicaSets to the new one."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from podfit.controllers.replicas import Replicas
from podfit.scenarios.workloads.updates import UpdateStrategy


@dataclass(eq=False)
class Deployment:
    """The controller of one Deployment.

    It only sets the sizes of its ReplicaSets, through `resize`. They create and delete the pods.
    """

    resize: Callable[[Replicas, int], None]
    new: Replicas
    size: int
    strategy: UpdateStrategy
    old: list[Replicas] = field(default_factory=list)
    """The oldest first."""

    @property
    def replica_sets(self) -> list[Replicas]:
        return [*self.old, self.new]

    def change(self, size: int, strategy: UpdateStrategy) -> None:
        """A new size first goes to the ReplicaSets that have pods, even where the template changes with it."""
        most_before = self.size + self.strategy.surge(self.size)
        is_scaled = size != self.size
        self.size = size
        self.strategy = strategy
        active = [each for each in self.replica_sets if each.count]
        if not is_scaled:
            return
        if len(active) == 1:
            self.resize(active[0], size)
        elif active and strategy.type == "RollingUpdate":
            self._scale_in_proportion(active, most_before)

    def sync(self) -> None:
        """Takes one step. It is to be called again whenever a ReplicaSet's size or pods have changed."""
        if self.strategy.paused:
            return
        if self.strategy.type == "Recreate":
            self._recreate()
        elif (size := self._size_of_new()) != self.new.count:
            self.resize(self.new, size)
        else:
            self._scale_down_old()

    def _recreate(self) -> None:
        for each in self.old:
            if each.count:
                self.resize(each, 0)
        if self.new.count != self.size and not any(each.has_pods for each in self.old):
            self.resize(self.new, self.size)

    def _size_of_new(self) -> int:
        room = self.size + self.strategy.surge(self.size) - sum(each.count for each in self.replica_sets)
        return min(self.new.count + max(room, 0), self.size)

    def _scale_down_old(self) -> None:
        """Old pods that are unavailable go first. New ones that are unavailable count against the allowance."""
        least_available = self.size - self.strategy.unavailable(self.size, round_up=False)
        allowance = sum(each.count for each in self.old) + self.new.available - least_available
        if allowance <= 0:
            return
        spare = sum(each.available for each in self.replica_sets) - least_available
        for each in self.old:
            if unhealthy := min(allowance, max(each.count - each.available, 0)):
                allowance -= unhealthy
                self.resize(each, each.count - unhealthy)
        for each in self.old:
            if (healthy := min(each.count, spare)) > 0:
                spare -= healthy
                self.resize(each, each.count - healthy)

    def _scale_in_proportion(self, active: list[Replicas], most_before: int) -> None:
        """The largest ReplicaSet takes what rounding leaves over."""
        most = self.size + self.strategy.surge(self.size) if self.size else 0
        left = most - sum(each.count for each in active)
        is_growing = left > 0
        largest_first = sorted(reversed(active) if is_growing else active, key=lambda each: -each.count)
        sizes = []
        for each in largest_first:
            share = math.floor(each.count * most / max(most_before, 1) + 0.5) - each.count
            if not left:
                share = 0
            share = min(share, left) if is_growing else max(share, left)
            left -= share
            sizes.append(each.count + share)
        sizes[0] = max(sizes[0] + left, 0)
        for each, size in zip(largest_first, sizes, strict=True):
            self.resize(each, size)
