"""The forms that a score can take."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

from podfit.encoding.arrays import Ints
from podfit.encoding.constraints import Counter, StateView


@dataclass(frozen=True, eq=False)
class Scorer(ABC):
    """A score that is scaled over the feasible nodes."""

    plugin: str
    weight: int

    @abstractmethod
    def raw(self, state: StateView, feasible: Ints) -> Ints:
        """The value of each feasible node before scaling."""

    def scale(self, raw: Ints) -> Ints:
        """To 0..100, along the last axis. A node's result may depend on the least and the greatest value alone."""
        return raw

    @property
    def counters(self) -> tuple[Counter, ...]:
        """What `raw` reads of the state."""
        return ()

    @property
    def reads_feasible_set(self) -> bool:
        """Whether a node's raw value depends on which other nodes are feasible."""
        return False

    def score(self, state: StateView, feasible: Ints) -> Ints:
        return self.weight * self.scale(self.raw(state, feasible))


@dataclass(frozen=True, eq=False)
class FixedScore(Scorer):
    """A value for each node that no placement changes."""

    values: Ints

    def raw(self, state: StateView, feasible: Ints) -> Ints:
        return self.values[feasible]


def share_of_best(raw: Ints) -> Ints:
    """The scheduler's usual scaling: the greatest value becomes 100, rounding down."""
    share: Ints = raw * 100 // raw.max(axis=-1, keepdims=True, initial=1)
    return share
