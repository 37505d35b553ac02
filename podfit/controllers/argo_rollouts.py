"""The Argo Rollouts controller. Pauses and analyses only delay a rollout, so they are left out."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import NamedTuple

from podfit.controllers.deployments import Deployment


class StepSizes(NamedTuple):
    """How many new and old pods there are at the end of a step."""

    canary: int
    stable: int


class ArgoRollout(Deployment):
    """The controller of one Rollout.

    It goes through the weights of its steps, and begins a step only once the pods of the one before are ready.
    """

    def sync(self) -> None:
        if self.strategy.paused:
            return
        step = self._current_step()
        old_pods = sum(each.count for each in self.old)
        if self.strategy.type == "RollingUpdate":
            most_new = self._size_of_new()
            fewest_old = self.size - self.strategy.unavailable(self.size, round_up=False) - self.new.available
        else:
            most_new = self.size
            fewest_old = 0 if self.new.available >= step.canary else old_pods
        size = min(max(self.new.count, step.canary), most_new)
        if size != self.new.count:
            self.resize(self.new, size)
            return
        surplus = old_pods - max(step.stable, fewest_old)
        for each in self.old:
            if (fewer := min(each.count, surplus)) > 0:
                surplus -= fewer
                self.resize(each, each.count - fewer)

    def _current_step(self) -> StepSizes:
        """The first that is not complete. With no old pods, the steps are skipped."""
        if old_pods := sum(each.count for each in self.old):
            for weight in self.strategy.canary_weights:
                if self.strategy.type == "RollingUpdate":
                    step = sizes_nearest_to(weight, self.size, may_surge=self.strategy.surge(self.size) > 0)
                else:
                    step = StepSizes(math.ceil(self.size * weight / 100), math.ceil(self.size * (100 - weight) / 100))
                if self.new.available < step.canary or old_pods > step.stable:
                    return step
        return StepSizes(self.size, 0)


def sizes_nearest_to(weight: int, size: int, *, may_surge: bool) -> StepSizes:
    """The sizes of a canary that gets its share of the traffic by its share of the pods.

    Each version keeps a pod if it can.

    It may take one pod more than `size`: 20% of 3 is 1 new pod beside 3 old ones, as 1/4 is nearer than 1/3.
    """
    if weight in (0, 100) or not size:
        return StepSizes(size * weight // 100, size - size * weight // 100)
    may_be_empty = size == 1 and not may_surge
    rounded_up = math.ceil(size * weight / 100)
    rounded_down = size * weight // 100
    options = []
    for total in (size, size + 1) if may_surge else (size,):
        if rounded_up < total or may_be_empty:
            options.append(StepSizes(rounded_up, total - rounded_up))
        is_halfway = total * weight % 100 == 50
        if not is_halfway and (rounded_down or may_be_empty):
            options.append(StepSizes(rounded_down, total - rounded_down))
    return min(
        options, key=lambda each: abs(Fraction(100 * each.canary, sum(each)) - weight), default=StepSizes(0, size)
    )
