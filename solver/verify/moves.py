"""The cluster while moves or evictions are carried out, and the check of every step.

Bought nodes exist first, and the nodes that are to go are cordoned first. Then each step evicts one pod and binds
its replacement, which passes the filters with every other pod where it is at that moment. The pending pods come last.
"""

from __future__ import annotations

import numpy as np

from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.bindings import Bindings, device_numbers
from podfit.encoding.constraints import Skew
from podfit.encoding.dra.devices import Allocation
from podfit.solver.layouts import layout_violation
from podfit.solver.problem import NOWHERE, Problem
from podfit.solver.solution import Solution
from podfit.solver.verify.replay import InvalidPlanError, refused_steps


class MoveReplay:
    """Starts with every pod where it is now, and with the nodes bought and cordoned that `layout` calls for."""

    def __init__(self, problem: Problem, layout: Bindings) -> None:
        self.problem = problem
        self.signature = layout.signature
        self.node = problem.initial.node.copy()
        self.devices = problem.initial.devices.copy()
        self.state = problem.now.copy()
        self.state.set_present(problem.present_with(layout))
        self.is_open = problem.kept_by(layout)
        self._claimed: dict[int, Allocation | None] = {}
        """The devices that the claims of each moved pod were given."""
        if self.state.allocations:
            self.state.allocations.restores = False

    def lift(self, pod: int) -> None:
        """Take a pod off its node. Its place is remembered, for `put_back`."""
        signature = int(self.signature[pod])
        node = int(self.node[pod])
        if self.state.allocations:
            self.state.allocations.make_last(signature, node, self._claimed_by(pod))
        self.state.unbind(signature, node, int(self.devices[pod]))

    def put(self, pod: int, node: int, devices: int, claimed: Allocation | None = None) -> None:
        """Its claims get the `claimed` devices. By default it is a new pod, and gets the scheduler's choice."""
        signature = int(self.signature[pod])
        self.node[pod] = node
        self.devices[pod] = self.state.bind(signature, node, devices)
        claims = self.problem.encoding.claims
        allocations = self.state.allocations
        if claims and allocations and claims.is_tracked_on(signature, node):
            if claimed is not None:
                allocations.release(signature, node)
                allocations.take(signature, int(claims.kind_of[signature]), node, claimed)
            self._claimed[pod] = allocations.last_on(node)

    def put_back(self, pod: int) -> None:
        self.put(pod, int(self.node[pod]), int(self.devices[pod]), self._claimed_by(pod))

    def restore(self, pod: int, node: int, devices: int) -> None:
        """As `put`, but on its own node the pod is as if it had never left."""
        is_home = node == self.problem.initial.node[pod]
        self.put(pod, node, devices, self._claimed_at_home(pod) if is_home else None)

    def _claimed_by(self, pod: int) -> Allocation | None:
        return self._claimed[pod] if pod in self._claimed else self._claimed_at_home(pod)

    def _claimed_at_home(self, pod: int) -> Allocation | None:
        claims = self.problem.encoding.claims
        return claims.held_by(int(self.signature[pod])) if claims else None

    def feasible(self, pod: int) -> Bools:
        """(nodes,): where a pod that is on no node passes."""
        signature = int(self.signature[pod])
        passing = self.state.feasible(signature) & self.is_open
        if self.problem.sees_cordons[signature]:
            for skew in self.problem.encoding.rules(signature).of_kind(Skew):
                passing &= self._passes_among_open(skew)
        return passing

    def _passes_among_open(self, skew: Skew) -> Bools:
        """A cordon brings a taint, and a constraint that honours taints sees neither that node nor its pods."""
        context = self.problem.encoding.context
        topology = skew.counter.topology
        on_node = self.state.tally(context.counter(context.each_node(), skew.counter.members))[:-1]
        tally = np.bincount(topology.counted + 1, on_node * self.is_open, topology.size + 1)[1:]
        live = np.setdiff1d(topology.counted[self.is_open], [-1])
        floor = tally[live].min() if len(live) >= skew.min_domains else 0
        passing: Bools = np.append(tally, 0)[topology.domain] + skew.own - floor <= skew.max_skew
        return passing

    def _accepts(self, pod: int, node: int, bits: int) -> bool:
        if not self.feasible(pod)[node]:
            return False
        if not (devices := self.problem.encoding.devices):
            return True
        signature = int(self.signature[pod])
        numbers = device_numbers(bits)
        roomy = (self.state.devices[node, numbers] >= devices.need(signature, node)).all()
        return bool(roomy and len(numbers) == devices.count[signature])

    def move(self, pod: int, node: int, devices: int) -> bool:
        """Carry out a step if it passes. Returns whether it did."""
        self.lift(pod)
        if self._accepts(pod, node, devices):
            self.put(pod, node, devices)
            return True
        self.put_back(pod)
        return False

    def evict(self, pods: Ints) -> None:
        if self.state.allocations:
            for pod in pods.tolist():
                self.lift(pod)
        else:
            self.state.remove(Bindings(self.signature[pods], self.node[pods], self.devices[pods]))
        self.node[pods] = NOWHERE
        self.devices[pods] = 0

    def refused(self, pods: Ints, layout: Bindings) -> Ints:
        """Those of the pods, which are on no node, that fail when each in turn is bound where the layout has it.

        The pods are not left bound.
        """
        if not self.problem.sees_cordons[self.signature[pods]].any():
            refused: Ints = pods[refused_steps(self.state, layout[pods]) | ~self.is_open[layout.node[pods]]]
            return refused
        failed = []
        for pod, node, bits in zip(
            pods.tolist(), layout.node[pods].tolist(), layout.devices[pods].tolist(), strict=True
        ):
            if not self._accepts(pod, node, bits):
                failed.append(pod)
            self.put(pod, node, bits)
        self.evict(pods)
        return np.array(failed, np.int64)


def check_moves(problem: Problem, solution: Solution) -> None:
    """Carry a solution out step by step, and raise `InvalidPlanError` if anything fails."""
    layout = solution.layout
    assert layout is not None
    if violation := layout_violation(problem, layout):
        raise InvalidPlanError(f"the plan {violation}")
    replay = MoveReplay(problem, layout)
    if problem.eviction:
        replay.evict(solution.steps[:, 0])
    else:
        for number, step in enumerate(solution.steps.tolist(), 1):
            if not replay.move(*step):
                raise InvalidPlanError(f"move {number} of the plan does not pass the filters")
    reached = (replay.node == layout.node) & (replay.devices == layout.devices)
    if (
        not np.array_equal(np.flatnonzero(~reached), np.sort(solution.admitted))
        or not reached[problem.is_running].all()
    ):
        raise InvalidPlanError("the steps of the plan do not lead to its outcome")
    if len(replay.refused(solution.admitted, layout)):
        raise InvalidPlanError("a pending pod of the plan does not pass the filters")
