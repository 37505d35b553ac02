"""A layout that a local search changes in place, together with the state that it leads to."""

from __future__ import annotations

import numpy as np

from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.bindings import Bindings
from podfit.solver.layouts import state_of
from podfit.solver.problem import NOWHERE, Problem

_FEW_PODS = 8
"""Up to this many pods are quicker to take off one by one than as an array."""


class Assignment:
    """The node and devices of each pod, and the `state` that they make. A pod is a row of the layout.

    Nothing here checks a filter, or whether steps lead to the layout.
    """

    def __init__(self, problem: Problem, layout: Bindings) -> None:
        self.problem = problem
        self.state = state_of(problem, layout)
        self.signature = layout.signature
        self.node = layout.node.copy()
        self.devices = layout.devices.copy()
        self.is_open: Bools = problem.kept_by(layout)
        """(nodes,): those that may take pods. The others are not bought, or are to be removed."""

    @property
    def layout(self) -> Bindings:
        """A copy of it as it is now."""
        return Bindings(self.signature, self.node.copy(), self.devices.copy())

    def set_open(self, is_open: Bools) -> None:
        """A node that is to be removed exists until the end of the plan. One that is not bought never does."""
        self.is_open = is_open
        if self.problem.optional.any():
            self.state.set_present(self.problem.now.present & (is_open | ~self.problem.optional))

    def pods_on(self, nodes: Ints | list[int]) -> Ints:
        chosen = np.zeros(len(self.is_open) + 1, bool)
        chosen[nodes] = True
        return np.flatnonzero(chosen[self.node])

    def without_node(self, pods: Ints | None = None) -> Ints:
        """Those of the pods, or of all, that are on no node."""
        if pods is None:
            return np.flatnonzero(self.node == NOWHERE)
        return pods[np.flatnonzero(self.node[pods] == NOWHERE)]

    def lift(self, pods: Ints) -> None:
        """Take the pods off their nodes."""
        pods = pods[self.node[pods] != NOWHERE]
        lifted = Bindings(self.signature[pods], self.node[pods], self.devices[pods])
        if len(pods) > _FEW_PODS:
            self.state.remove(lifted)
        else:
            for row in lifted.rows():
                self.state.unbind(*row)
        self.node[pods] = NOWHERE
        self.devices[pods] = 0

    def put(self, pod: int, node: int, devices: int = 0) -> None:
        """Put a pod that is on no node on one: on those devices, or else on the tightest fit."""
        self.node[pod] = node
        self.devices[pod] = self.state.bind(int(self.signature[pod]), node, devices)

    def put_back(self, layout: Bindings, pods: Ints | None = None) -> None:
        """Put those pods, or all, where a layout has them."""
        if pods is None:
            pods = np.flatnonzero((self.node != layout.node) | (self.devices != layout.devices))
        self.lift(pods)
        self.state.add(layout[pods[layout.node[pods] != NOWHERE]])
        self.node[pods] = layout.node[pods]
        self.devices[pods] = layout.devices[pods]

    def reset(self, layout: Bindings) -> None:
        """Become that layout, with just the nodes open that it keeps."""
        self.put_back(layout)
        self.set_open(self.problem.kept_by(layout))
