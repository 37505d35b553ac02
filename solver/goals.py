"""What a plan is worth. A search maximises a list of goals, each before the next."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from podfit.encoding.arrays import Ints, split_by
from podfit.encoding.bindings import Bindings
from podfit.encoding.constraints import Counter


@dataclass(frozen=True, eq=False)
class Goal:
    name: str
    per_pod: Ints | None = None
    """(signatures,): gained for each pod that is placed."""
    per_node: Ints | None = None
    """(nodes,): paid for each node that takes a pod."""
    per_placement: Callable[[int], Ints] | None = None
    """For a signature, (nodes,): gained for each of its pods there."""
    per_domain: tuple[Counter, ...] = ()
    """1 is paid for each domain in which one of these counts a placed pod."""
    traits_of: Ints | None = None
    """(signatures,): needed with `per_domain`."""
    patience: float = math.inf
    """The most seconds to spend on it."""

    def value(self, plan: Bindings) -> int:
        value = 0
        if self.per_pod is not None:
            value += self.worth(plan.counts(len(self.per_pod)))
        if self.per_node is not None:
            value -= int(self.per_node[np.unique(plan.node)].sum())
        if self.per_placement is not None:
            value += int(self.placement_values(plan).sum())
        if self.traits_of is not None:
            for counter in self.per_domain:
                counted = np.isin(self.traits_of[plan.signature], list(counter.members))
                value -= len(np.unique(counter.topology.domain[plan.node[counted]]))
        return value

    def worth(self, counts: Ints) -> int:
        """Of that many pods of each signature, wherever they are. The sum may pass 64 bits."""
        assert self.per_pod is not None
        return int((self.per_pod // self.step) @ counts) * self.step

    def placement_values(self, plan: Bindings) -> Ints:
        """(steps,)."""
        assert self.per_placement is not None
        values = np.zeros(len(plan), np.int64)
        for signature, steps in enumerate(split_by(plan.signature, int(plan.signature.max(initial=-1)) + 1)):
            if len(steps):
                values[steps] = self.per_placement(signature)[plan.node[steps]]
        return values

    @cached_property
    def step(self) -> int:
        """Every value is a multiple of this."""
        if self.per_placement or self.per_domain:
            return 1
        return math.gcd(*(int(np.gcd.reduce(each)) for each in (self.per_pod, self.per_node) if each is not None)) or 1

    def round_down(self, bound: float) -> float:
        """The greatest value that a bound allows."""
        return int(bound // self.step) * self.step if math.isfinite(bound) else bound


def values_of(goals: Sequence[Goal], plan: Bindings) -> tuple[int, ...]:
    return tuple(goal.value(plan) for goal in goals)
