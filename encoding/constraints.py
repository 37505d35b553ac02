"""The forms that a filter can take. Rules are written in them, and the solver knows only them.

Every array is `(nodes,)` unless it says otherwise.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from podfit.encoding.arrays import Bools, Ints

if TYPE_CHECKING:
    from podfit.encoding.state import State


@dataclass(frozen=True, eq=False)
class Topology:
    """A division of the nodes into `size` domains. -1 stands for no domain."""

    domain: Ints
    counted: Ints
    """As `domain`, but also -1 on nodes whose pods do not count."""
    size: int
    per_node: bool
    """No domain has two nodes."""


@dataclass(frozen=True, eq=False)
class Counter:
    """Counts, in each domain, the pods whose traits are among `members`."""

    topology: Topology
    members: frozenset[int]


@dataclass(frozen=True, eq=False)
class Filter(ABC):
    plugin: str
    reason: str

    @abstractmethod
    def passes(self, state: State, signature: int) -> Bools:
        """The nodes on which one more pod passes."""

    def refusals(self, state: State, signature: int) -> Iterator[tuple[str, Bools]]:
        """Each of the scheduler's reasons, with the nodes that it holds for."""
        yield self.reason, ~self.passes(state, signature)


@dataclass(frozen=True, eq=False)
class Mask(Filter):
    """A verdict that no placement changes."""

    allowed: Bools
    up_front: bool = False
    """The scheduler refuses the pod before it looks at any node."""

    def passes(self, state: State, signature: int) -> Bools:
        return self.allowed


@dataclass(frozen=True, eq=False)
class Capacity(Filter):
    """Something that pods use up on their own node."""

    @abstractmethod
    def copies(self, state: State, signature: int) -> Ints:
        """How many more pods of the signature each node has room for."""

    def passes(self, state: State, signature: int) -> Bools:
        return self.copies(state, signature) > 0


@dataclass(frozen=True, eq=False)
class Exclusion(Filter):
    """The node's domain holds no counted pod. Rules make these in pairs, so the order of binding does not matter."""

    counter: Counter

    def passes(self, state: State, signature: int) -> Bools:
        clear: Bools = (state.tally(self.counter) == 0)[self.counter.topology.domain]
        return clear


@dataclass(frozen=True, eq=False)
class Attraction(Filter):
    """In each counter, the node's domain already holds a counted pod.

    A pod that is counted itself (`own`) may go to any node that has the domains while none is counted anywhere.
    """

    counters: tuple[Counter, ...]
    own: bool

    def is_first(self, state: State) -> bool:
        return self.own and not any(state.tally(counter).any() for counter in self.counters)

    def passes(self, state: State, signature: int) -> Bools:
        if self.is_first(state):
            parts = [counter.topology.domain >= 0 for counter in self.counters]
        else:
            parts = [(state.tally(counter) > 0)[counter.topology.domain] for counter in self.counters]
        passing: Bools = np.logical_and.reduce(parts)
        return passing


@dataclass(frozen=True, eq=False)
class Skew(Filter):
    """With the pod (if `own`), the node's domain is at most `max_skew` above the emptiest domain.

    With fewer than `min_domains` domains the emptiest counts as 0. Nodes with no domain are left to a `Mask`.
    """

    counter: Counter
    own: bool
    max_skew: int
    min_domains: int

    def floor(self, state: State) -> int:
        live = state.live_domains(self.counter.topology)
        return int(state.tally(self.counter)[live].min()) if len(live) >= self.min_domains else 0

    def passes(self, state: State, signature: int) -> Bools:
        within = state.tally(self.counter) <= self.floor(state) + self.max_skew - self.own
        passing: Bools = within[self.counter.topology.domain]
        return passing


@dataclass(frozen=True, eq=False)
class Scorer(ABC):
    """A score that is scaled over the feasible nodes."""

    plugin: str
    weight: int

    @abstractmethod
    def raw(self, state: State, feasible: Ints) -> Ints:
        """The value of each feasible node before scaling."""

    def scale(self, raw: Ints) -> Ints:
        """To 0..100. The result for a node may depend on the least and the greatest value, and on nothing else."""
        return raw

    @property
    def counters(self) -> tuple[Counter, ...]:
        """What `raw` reads of the state."""
        return ()

    @property
    def reads_feasible_set(self) -> bool:
        """Whether a node's raw value depends on which other nodes are feasible."""
        return False

    def score(self, state: State, feasible: Ints) -> Ints:
        return self.weight * self.scale(self.raw(state, feasible))


@dataclass(frozen=True, eq=False)
class FixedScore(Scorer):
    """A value for each node that no placement changes."""

    values: Ints

    def raw(self, state: State, feasible: Ints) -> Ints:
        return self.values[feasible]


def share_of_best(raw: Ints) -> Ints:
    """The scheduler's usual scaling: the greatest value becomes 100, rounding down."""
    return raw * 100 // max(int(raw.max(initial=0)), 1)
