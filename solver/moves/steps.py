"""The cluster while a plan is carried out, and the check of every step.

Bought nodes exist first, and the nodes that are to go are cordoned first. Then each step evicts one pod and binds
its replacement, which passes the filters with every other pod where it is at that moment. The pending pods come last.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.bindings import Bindings, device_numbers
from podfit.encoding.constraints import Skew
from podfit.solver.moves.task import NOWHERE, Task
from podfit.solver.verify.replay import InvalidPlanError, refused_steps

Step = tuple[int, int, int]
"""A pod of the task, the node that it goes to and its devices there. An eviction goes `NOWHERE`."""


@dataclass(frozen=True, eq=False)
class Itinerary:
    layout: Bindings
    steps: Ints
    """(steps, 3), each row a `Step`."""
    admitted: Ints
    """The pending pods that are placed, in binding order."""


class Walk:
    """Starts with every pod at home, and with the nodes that a layout leaves open."""

    def __init__(self, task: Task, used: Bools) -> None:
        self.task, self.state = task, task.now.copy()
        self.node, self.devices = task.initial.node.copy(), task.initial.devices.copy()
        unbought = task.optional & ~used
        self.state.remove(task.bought_daemons[unbought[task.bought_daemons.node]])
        self.state.set_present(task.now.present & ~unbought)
        self.open: Bools = self.state.present & (used | ~task.choices.closable)

    def lift(self, pod: int) -> None:
        self.state.unbind(int(self.task.signature[pod]), int(self.node[pod]), int(self.devices[pod]))

    def put(self, pod: int, node: int, devices: int) -> None:
        self.node[pod], self.devices[pod] = node, self.state.bind(int(self.task.signature[pod]), node, devices)

    def put_back(self, pod: int) -> None:
        self.put(pod, int(self.node[pod]), int(self.devices[pod]))

    def options(self, pod: int) -> Bools:
        """(nodes,): where a pod that is on no node passes."""
        signature = int(self.task.signature[pod])
        passing = self.state.feasible(signature) & self.open
        if self.task.minding_cordons[signature]:
            for skew in self.task.encoding.rules(signature).of_kind(Skew):
                passing &= self._passes_among_open(skew)
        return passing

    def _passes_among_open(self, skew: Skew) -> Bools:
        """A cordon brings a taint, and a constraint that honours taints sees neither that node nor its pods."""
        context, topology = self.task.encoding.context, skew.counter.topology
        on_node = self.state.tally(context.counter(context.each_node(), skew.counter.members))[:-1]
        tally = np.bincount(topology.counted + 1, on_node * self.open, topology.size + 1)[1:]
        live = np.setdiff1d(topology.counted[self.open], [-1])
        floor = tally[live].min() if len(live) >= skew.min_domains else 0
        passing: Bools = np.append(tally, 0)[topology.domain] + skew.own - floor <= skew.max_skew
        return passing

    def accepts(self, pod: int, node: int, bits: int) -> bool:
        if not self.options(pod)[node]:
            return False
        if not (devices := self.task.encoding.devices):
            return True
        signature, numbers = int(self.task.signature[pod]), device_numbers(bits)
        roomy = (self.state.devices[node, numbers] >= devices.need(signature, node)).all()
        return bool(roomy and len(numbers) == devices.count[signature])

    def move(self, pod: int, node: int, devices: int) -> bool:
        """Carry out a step if it passes."""
        self.lift(pod)
        if passes := self.accepts(pod, node, devices):
            self.put(pod, node, devices)
        else:
            self.put_back(pod)
        return passes

    def lift_all(self, pods: Ints) -> None:
        self.state.remove(Bindings(self.task.signature[pods], self.node[pods], self.devices[pods]))
        self.node[pods], self.devices[pods] = NOWHERE, 0

    def refused(self, pods: Ints, layout: Bindings) -> Ints:
        """Those of the pods, which are on no node, that fail when all are bound in turn. It ends the walk."""
        if not self.task.minding_cordons[self.task.signature[pods]].any():
            refused: Ints = pods[refused_steps(self.state, layout[pods]) | ~self.open[layout.node[pods]]]
            return refused
        failed = []
        for step in zip(pods.tolist(), layout.node[pods].tolist(), layout.devices[pods].tolist(), strict=True):
            failed += [step[0]] * (not self.accepts(*step))
            self.put(*step)
        return np.array(failed, np.int64)


def check_itinerary(task: Task, itinerary: Itinerary) -> None:
    """Carry it out step by step."""
    layout, steps = itinerary.layout, itinerary.steps
    if breach := task.breach(layout):
        raise InvalidPlanError(f"the plan {breach}")
    walk = Walk(task, task.used(layout))
    if task.evicting:
        walk.lift_all(steps[:, 0])
    else:
        for number, step in enumerate(steps.tolist(), 1):
            if not walk.move(*step):
                raise InvalidPlanError(f"move {number} of the plan does not pass the filters")
    reached = (walk.node == layout.node) & (walk.devices == layout.devices)
    if not np.array_equal(np.flatnonzero(~reached), np.sort(itinerary.admitted)) or not reached[task.runs].all():
        raise InvalidPlanError("the steps of the plan do not lead to its outcome")
    if len(walk.refused(itinerary.admitted, layout)):
        raise InvalidPlanError("a pending pod of the plan does not pass the filters")
