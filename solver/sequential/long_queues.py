"""Trials of a queue that is too long for each to have an order of arrival of its own.

Several trials then share an order, and differ in their ties. To make up for that, every second order is the worst for
a scheduler that takes the emptiest node: the largest pods come last. The orders of a search are numbered by *turn*.
"""

from __future__ import annotations

import numpy as np

from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.state import State
from podfit.solver.budget import Budget
from podfit.solver.problem import NOWHERE, Problem
from podfit.solver.sequential.lockstep import LockstepTrials
from podfit.solver.sequential.order_trials import Layouts
from podfit.solver.sequential.randomised import RandomPlacer, arrival_order
from podfit.solver.sequential.rule_tables import can_tabulate
from podfit.solver.sequential.scheduler import Scheduler, runs_of

_LEAST_PODS = 100
_LEAST_CELLS = 100_000
"""Pods times nodes."""
_MOST_TRIALS_AN_ORDER = 10


class LongQueue:
    """No pod preempts, as in `OrderTrials`."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._among = problem.encoding.allowed_to_any(np.flatnonzero(problem.asked).tolist())
        self._trials_an_order = min(max(len(problem.queue) // _LEAST_PODS, 2), _MOST_TRIALS_AN_ORDER)

    @staticmethod
    def suits(problem: Problem) -> bool:
        """Whether the queue is long, mostly of different pods, and of a kind that can be tried in lockstep."""
        pods = len(problem.queue)
        signatures = np.flatnonzero(problem.asked).tolist()
        if pods <= _LEAST_PODS or pods * len(problem.start.free) <= _LEAST_CELLS or 20 * len(signatures) < pods:
            return False
        return not problem.has_gangs_or_quotas and can_tabulate(problem.encoding, signatures)

    def is_worst_order(self, orders: int, turn: int) -> Bools:
        """For each of so many orders, of which the first has that turn."""
        is_worst: Bools = (turn + np.arange(orders)) % 2 == 0
        return is_worst

    def orders(self, trials: int, random: np.random.Generator, turn: int) -> Ints:
        """(orders, pods): positions in the queue, in as many orders as those trials need."""
        problem = self._problem
        orders = []
        for is_worst in self.is_worst_order(-(-trials // self._trials_an_order), turn).tolist():
            if is_worst:
                sizes = problem.size * random.uniform(0.8, 1.25, len(problem.size))
                orders.append(np.argsort(sizes[problem.queue], kind="stable"))
            else:
                orders.append(arrival_order(problem.queue, random))
        return np.array(orders)

    def run(
        self, orders: Ints, trials: int, random: np.random.Generator, budget: Budget, start: State, turn: int
    ) -> Layouts | None:
        """The trials are dealt out to the orders. None if the time ran out."""
        queue = self._problem.queue
        nodes = np.full((trials, len(queue)), NOWHERE)
        for number, (order, rows) in enumerate(
            zip(orders, np.array_split(np.arange(trials), len(orders)), strict=True)
        ):
            samples = (turn + number) % 4 in (1, 2)
            if len(rows) == 1:
                # By itself a trial is quicker, as equal pods that arrive together are merged.
                runs = runs_of(queue[order])
                budget.count(1e-4 * len(runs))
                placer = RandomPlacer(start.copy(), random, budget, samples=samples)
                plan = Scheduler(Problem(start, queue, self._problem.gangs), placer).schedule(runs)
                if not budget.left:
                    return None
                nodes[rows[0], order[plan.positions_in(queue[order])]] = plan.node
                continue
            states = LockstepTrials(start, len(rows), random, budget, samples=samples, among=self._among)
            if (placed := states.schedule(queue[order], self._problem.quorums)) is None:
                return None
            nodes[np.ix_(rows, order)] = placed
        return Layouts(nodes, np.zeros_like(nodes), None)
