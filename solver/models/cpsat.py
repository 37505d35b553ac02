"""Solve a `Model` with CP-SAT."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

import numpy as np

from podfit.encoding.arrays import Ints
from podfit.solver.budget import Budget
from podfit.solver.models.linear import Model, Terms

_POLL_SECONDS = 0.02
_SECONDS_PER_WORK_UNIT = 2.0
"""Roughly what a unit of CP-SAT's deterministic time takes on these models."""
_LOWEST = -(2**62)
_EXACT_FLOATS = 2**52


@dataclass(frozen=True)
class Response:
    values: Ints | None
    """(variables,): the best solution found."""
    bound: float
    """No solution is worth more: -inf if none exists, and inf if nothing is known."""
    finished: bool
    """The solution is the best, or there is none."""


class CpSatSearch:
    """Maximises the objective. `hint` suggests values, and `least` sets lower limits."""

    def __init__(
        self,
        model: Model,
        objective: Terms,
        seed: int = 0,
        hint: Mapping[int, int] | None = None,
        least: Mapping[int, int] | None = None,
    ) -> None:
        # The friendlier `cp_model` imports pandas, which takes longer than most of these searches.
        from ortools.sat.python import cp_model_helper as sat

        self._proto, self.parameters = sat.CpModelProto(), sat.SatParameters()
        self._solver: Any = sat.SolveWrapper()
        self.parameters.random_seed, self.parameters.catch_sigint_signal = seed % 2**31, False
        # These models are mostly knapsacks, which propagation alone does not prune.
        self.parameters.linearization_level = 2
        proto, least = self._proto, least or {}
        for variable, most in enumerate(model.upper):
            proto.variables.add().domain.extend((least.get(variable, 0), most))
        for terms, most in model.rows:
            linear = proto.constraints.add().linear
            linear.vars.extend([variable for variable, _ in terms])
            linear.coeffs.extend([coefficient for _, coefficient in terms])
            linear.domain.extend((_LOWEST, most))
        self._step = math.gcd(*[coefficient for _, coefficient in objective]) or 1
        proto.objective.vars.extend([variable for variable, _ in objective])
        proto.objective.coeffs.extend([-coefficient // self._step for _, coefficient in objective])
        if hint:
            proto.solution_hint.vars.extend(list(hint))
            proto.solution_hint.values.extend(list(hint.values()))
        self._work = 2e-3 + 1e-5 * (len(model.upper) + sum(len(row.terms) for row in model.rows))

    def run(self, budget: Budget) -> Response:
        return run_together([self], budget)[0]

    def _solve(self) -> Response:
        self._solver.set_parameters(self.parameters)
        response = self._solver.solve(self._proto)
        status = response.status.name
        self._work += response.deterministic_time * _SECONDS_PER_WORK_UNIT
        if status == "INFEASIBLE":
            return Response(None, -math.inf, True)
        if status not in ("OPTIMAL", "FEASIBLE"):
            return Response(None, math.inf, False)
        bound = -response.best_objective_bound
        bound = round(bound) * self._step if abs(bound) < _EXACT_FLOATS else math.inf
        return Response(np.array(list(response.solution), np.int64), bound, status == "OPTIMAL")


def run_together(searches: Sequence[CpSatSearch], budget: Budget) -> list[Response]:
    """Run the searches side by side. They run in threads, so that this one can notice a stop or a Ctrl-C."""
    if not budget.left:
        return [Response(None, math.inf, False)] * len(searches)
    for search in searches:
        search.parameters.num_workers = search.parameters.num_workers or max(budget.workers // len(searches), 1)
        if budget.deterministic:
            search.parameters.max_deterministic_time = budget.left / _SECONDS_PER_WORK_UNIT
        else:
            search.parameters.max_time_in_seconds = budget.left
    with ThreadPoolExecutor(len(searches)) as pool:
        futures = [pool.submit(search._solve) for search in searches]
        try:
            while wait(futures, _POLL_SECONDS).not_done and (budget.left or not budget.stop.is_set()):
                pass
        finally:
            # A stop that comes before a solver has started is lost, so it is repeated.
            while wait(futures, 1e-3).not_done:
                for search in searches:
                    search._solver.stop_search()
    budget.count(sum(search._work for search in searches))
    return [future.result() for future in futures]
