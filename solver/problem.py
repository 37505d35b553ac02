"""A batch of pods to place on a state."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from podfit.encoding.arrays import Bools, Ints, ranks_within
from podfit.encoding.bindings import Bindings
from podfit.encoding.gangs import GangRules
from podfit.encoding.model import Gang
from podfit.encoding.state import State


class Cap(NamedTuple):
    """A plan may use at most `most` of these nodes."""

    nodes: Ints
    most: int


class Problem:
    """The solver's input. It never changes `start`."""

    def __init__(
        self,
        start: State,
        queue: Ints,
        gangs: Mapping[str, Gang],
        optional: Bools | None = None,
        caps: Sequence[Cap] = (),
    ) -> None:
        self.start, self.encoding, self.gangs = start, start.encoding, gangs
        self.queue = queue
        """(pods,): the signature of each pending pod, in the order in which the scheduler would try them."""
        self.optional = np.zeros_like(start.present) if optional is None else optional
        """(nodes,): those that exist only in a plan that uses them."""
        self.caps = caps
        self.asked: Ints = np.bincount(queue, minlength=len(start.bound))
        """(signatures,)."""
        rules = GangRules(start, self.asked, gangs)
        self.quorums = rules.quorums
        self.blocked = rules.blocked
        """Why, for each signature whose gang cannot start on any nodes."""
        self.wanted: Ints = self.asked.copy()
        """(signatures,): as `asked`, less those that are blocked."""
        self.wanted[list(self.blocked)] = 0

    def positions(self, plan: Bindings) -> Ints:
        """Where in the queue each pod of a plan stands. A signature's pods take its placements in queue order."""
        by_signature = np.argsort(self.queue, kind="stable")
        first = np.cumsum(self.asked) - self.asked
        return by_signature[first[plan.signature] + ranks_within(plan.signature)]

    def within_caps(self, nodes: Ints) -> bool:
        """Whether a plan may use all these nodes."""
        return all(np.isin(cap.nodes, nodes).sum() <= cap.most for cap in self.caps)

    def start_for(self, plan: Bindings) -> State:
        """The start, without the optional nodes that the plan leaves unused. Copy it before changing it."""
        if not self.optional.any():
            return self.start
        present = self.start.present & ~self.optional
        present[plan.node] = True
        state = self.start.copy()
        state.set_present(present)
        return state

    def after(self, plan: Bindings) -> State:
        state = self.start_for(plan).copy()
        state.add(plan)
        return state
