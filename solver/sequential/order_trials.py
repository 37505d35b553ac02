"""Where kube-scheduler puts a problem's pods, in many orders of arrival and with random ties."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from podfit.encoding.arrays import Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.state import State
from podfit.solver.budget import Budget
from podfit.solver.problem import NOWHERE, Problem
from podfit.solver.sequential.parallel_states import ParallelStates
from podfit.solver.sequential.plain_rules import PlainRuleReader
from podfit.solver.sequential.randomised import JoiningNodes, JoiningRanking, RandomPlacer, arrival_order
from podfit.solver.sequential.rule_tables import RuleTables, can_tabulate
from podfit.solver.sequential.scheduler import Scheduler, runs_of

_MOST_PARALLEL_CELLS = 4_000_000
"""Pods times nodes. Beyond this, a trial is quicker by itself, where equal pods that arrive together are merged."""
MOST_PARALLEL_PODS = 1000
"""With more, a batch takes seconds, and trials are best asked for one at a time."""
_BEST_BATCH_CELLS = 8_000
"""States times nodes. Arrays of this size outweigh the cost of a call, and stay in the processor's cache."""
_MOST_BATCH_COUNTS = 2**24
_INTERLEAVING = (0.0, 0.05, 1000.0)
"""Over how much of the whole arrival the pods of one controller are spread: none, a little, or all of it."""


class Layouts(NamedTuple):
    """The outcome of some trials."""

    nodes: Ints
    """(trials, pods): the node of each pod of the queue, or `NOWHERE`."""
    devices: Ints
    """(trials, pods), as in `Bindings`."""
    states: ParallelStates | None
    """As the trials left them; None if they ran one by one."""
    plans: Sequence[Bindings] = ()
    """Of each trial, in the order of binding, if they ran one by one."""


class OrderTrials:
    """No pod preempts, so a trial in which all are placed holds whatever their priorities.

    Trials run side by side where that is quicker, and one by one for gangs, shared GPUs and users' plugins.

    Parameters
    ----------
    later
        More signatures that the caller will schedule on `Layouts.states`.
    counted
        More signatures that it will only put on nodes, or take off them.
    one_by_one
        Never run trials side by side.
    """

    def __init__(
        self, problem: Problem, later: Sequence[int] = (), counted: Sequence[int] = (), *, one_by_one: bool = False
    ) -> None:
        self.problem = problem
        self._one_by_one = one_by_one
        self._placed = [*np.flatnonzero(problem.asked).tolist(), *later]
        self._counted = counted
        self._reader = PlainRuleReader(problem.encoding)

    @cached_property
    def _tables(self) -> RuleTables | None:
        """They hold signatures times nodes, so they are made only once trials are to run side by side."""
        problem = self.problem
        if not self._placed or problem.has_gangs_or_quotas or not can_tabulate(problem.encoding, self._placed):
            return None
        return RuleTables(problem.encoding, self._placed, self._counted, problem.quorums)

    def batch_size(self, start: State | None = None) -> int:
        """How many trials are best asked for at a time."""
        start = start or self.problem.start
        if not self._is_parallel(start) or len(self.problem.queue) > MOST_PARALLEL_PODS or self._tables is None:
            return 1
        nodes = max(int(np.count_nonzero(start.present)), 1)
        return max(min(_BEST_BATCH_CELLS, _MOST_BATCH_COUNTS // (len(self._tables.counters) + 1)) // nodes, 2)

    def build_rules(self, budget: Budget) -> None:
        """Those of the queue's pods, which the first trial would build. Processes that are forked later share them."""
        for signature in np.flatnonzero(self.problem.asked).tolist():
            if budget.left:
                self._reader.of(signature)

    def can_run_in_parallel(self) -> bool:
        return self._is_parallel(self.problem.start) and self._tables is not None

    def _is_parallel(self, start: State) -> bool:
        cells = len(self.problem.queue) * int(np.count_nonzero(start.present))
        return not self._one_by_one and cells <= _MOST_PARALLEL_CELLS

    def orders(self, trials: int, random: np.random.Generator, start: State | None = None) -> Ints:
        """(trials, pods): random orders of arrival, as positions in the queue."""
        queue = self.problem.queue
        if self.batch_size(start) == 1:
            orders = [arrival_order(queue, random) for _ in range(trials)]
            return np.array(orders, np.int64).reshape(trials, len(queue))
        return interleaved_orders(np.tile(queue, (trials, 1)), random)

    def with_large_pods_last(self, orders: Ints, random: np.random.Generator) -> Ints:
        """Every other order now ends with the pods of one large signature. Such orders are rare, and fail most."""
        queue = self.problem.queue
        if not orders.size:
            return orders
        signatures = np.unique(queue)
        largest = signatures[np.argsort(-self.problem.size[signatures], kind="stable")]
        last = largest[(len(largest) * random.random(len(orders)) ** 4).astype(np.int64)]
        last[1::2] = NOWHERE
        return np.take_along_axis(orders, np.argsort(queue[orders] == last[:, None], axis=1, kind="stable"), axis=1)

    def run(
        self,
        orders: Ints,
        random: np.random.Generator,
        budget: Budget,
        start: State | None = None,
        *,
        needs_states: bool = False,
        joining: JoiningNodes | None = None,
    ) -> Layouts | None:
        """A trial for each order, from `start` or else the problem's own state. None if the time ran out.

        A single trial is quicker by itself, unless the caller `needs_states`.
        """
        start = start or self.problem.start
        queues = self.problem.queue[orders]
        nodes = np.full((len(orders), len(self.problem.queue)), NOWHERE)
        devices = np.zeros(nodes.shape, np.int64)
        is_batch = len(orders) > 1 and self.batch_size(start) > 1
        if (needs_states or is_batch) and self._is_parallel(start) and self._tables is not None:
            states = ParallelStates(self._tables, start, len(orders))
            if joining:
                states.let_nodes_join(joining)
            placed = states.schedule(queues, random, budget)
            if placed is None:
                return None
            np.put_along_axis(nodes, orders, placed, axis=1)
            return Layouts(nodes, devices, states)
        problem = self.problem
        if start is not problem.start:
            problem = Problem(start, problem.queue, problem.gangs, quotas=problem.quotas)
        plans = []
        for trial, queue in enumerate(queues):
            placer = RandomPlacer(start.copy(), random, budget, samples=True, reader=self._reader)
            if joining:
                placer.ranking = JoiningRanking(joining._replace(turn=joining.turn[trial]))
            runs = runs_of(queue)
            budget.count(1e-4 * len(runs))
            plan = Scheduler(problem, placer).schedule(runs)
            if not budget.left:
                return None
            pods = orders[trial, plan.positions_in(queue)]
            nodes[trial, pods] = plan.node
            devices[trial, pods] = plan.devices
            plans.append(plan)
        return Layouts(nodes, devices, None, plans)


def interleaved_orders(queues: Ints, random: np.random.Generator) -> Ints:
    """For each of the (trials, pods) queues of signatures, a random order of its positions.

    Controllers create their pods in bursts. In some orders each burst ends before the next, and in others they mix.
    """
    signatures, numbers = np.unique(queues, return_inverse=True)
    bursts = random.random((len(queues), len(signatures)))
    begins = np.take_along_axis(bursts, numbers.reshape(queues.shape), axis=1)
    spans = random.choice(_INTERLEAVING, (len(queues), 1))
    return np.argsort(begins + spans * random.random(queues.shape), axis=1)
