"""Solve a `Model` with CP-SAT."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass

import numpy as np

from podfit.encoding.arrays import Ints
from podfit.solver.budget import Budget
from podfit.solver.models.linear import Model, Row, Terms

_POLL_SECONDS = 0.02
_SECONDS_PER_WORK_UNIT = 2.0
"""Roughly what a unit of CP-SAT's deterministic time takes on these models."""
_LOWEST = -(2**62)
_LARGEST_SUM = 2**60
"""CP-SAT refuses a model in which a sum could reach 2**62. This leaves a margin for rounding and for its presolve."""
_EXACT_FLOATS = 2**52


class InvalidModelError(RuntimeError):
    """A fault in podfit: CP-SAT refused a model. It is raised so that it cannot pass for a time-out."""


@dataclass(frozen=True)
class Response:
    values: Ints | None
    """(variables,): the best solution found."""
    bound: float
    """No solution is worth more: -inf if none exists, and inf if nothing is known."""
    finished: bool
    """The solution is the best, or there is none."""


_NOTHING_KNOWN = Response(None, math.inf, False)


class CpSatSearch:
    """Maximises the objective. `hint` suggests values, and `least` sets lower limits.

    A model's numbers may be of any size. A row or an objective that could overflow 64 bits is divided down and rounded
    in the solutions' favour, so the bound stays true, and a solution is returned only if it meets the exact rows.
    A model whose variables alone are too large is not solved, and nothing is claimed of it.
    """

    def __init__(
        self,
        model: Model,
        objective: Terms,
        seed: int = 0,
        hint: Mapping[int, int] | None = None,
        least: Mapping[int, int] | None = None,
    ) -> None:
        # It imports pandas, which questions that need no CP-SAT should not wait for.
        from ortools.sat.python import cp_model

        self._model = cp_model.CpModel()
        self._solver = cp_model.CpSolver()
        self.parameters = self._solver.parameters
        self.parameters.random_seed = seed % 2**31
        self.parameters.catch_sigint_signal = False
        # These models are mostly knapsacks, which propagation alone does not prune.
        self.parameters.linearization_level = 2
        self._work = 2e-3 + 1e-5 * (len(model.upper) + sum(len(row.terms) for row in model.rows))
        self._rounded_rows: list[Row] = []
        self._too_large = sum(model.upper) > _LARGEST_SUM
        if self._too_large:
            return
        # Filling in the model's proto is several times quicker than building an expression for each row.
        least = least or {}
        add_variable = self._model.proto.variables.add
        for variable, most in enumerate(model.upper):
            add_variable().domain.extend((least.get(variable, 0), most))
        self._add_rows(model)
        self._set_objective(model, objective)
        if hint:
            self._model.proto.solution_hint.vars.extend(list(hint))
            self._model.proto.solution_hint.values.extend(list(hint.values()))

    def _add_rows(self, model: Model) -> None:
        add_constraint = self._model.proto.constraints.add
        widest = max(model.upper, default=0) + 1
        for terms, most in model.rows:
            coefficients = [coefficient for _, coefficient in terms]
            may_overflow = sum(map(abs, coefficients)) * widest + abs(most) > _LARGEST_SUM
            if may_overflow and (divisor := _divisor(model, terms, most)) > 1:
                # No variable is negative, so rounding a coefficient down cannot raise the sum.
                self._rounded_rows.append(Row(terms.copy(), most))
                coefficients = [coefficient // divisor for coefficient in coefficients]
                most //= divisor
            linear = add_constraint().linear
            linear.vars.extend([variable for variable, _ in terms])
            linear.coeffs.extend(coefficients)
            linear.domain.extend((_LOWEST, most))

    def _set_objective(self, model: Model, objective: Terms) -> None:
        """CP-SAT minimises, so the gains are negated. Rounding those down rounds the objective up."""
        step = math.gcd(*[gain for _, gain in objective]) or 1
        divisor = _divisor(model, [(variable, gain // step) for variable, gain in objective])
        self._objective_unit = step * divisor
        self._objective_is_exact = divisor == 1
        self._model.proto.objective.vars.extend([variable for variable, _ in objective])
        self._model.proto.objective.coeffs.extend([-gain // self._objective_unit for _, gain in objective])

    def run(self, budget: Budget) -> Response:
        return run_together([self], budget)[0]

    def _solve(self) -> Response:
        from ortools.sat.python import cp_model

        if self._too_large:
            return _NOTHING_KNOWN
        status = self._solver.solve(self._model)
        self._work += self._solver.deterministic_time * _SECONDS_PER_WORK_UNIT
        if status == cp_model.MODEL_INVALID:
            raise InvalidModelError(f"CP-SAT refused a model: {self._solver.solution_info()}")
        if status == cp_model.INFEASIBLE:
            return Response(None, -math.inf, True)
        if status == cp_model.UNKNOWN:
            return _NOTHING_KNOWN
        bound = -self._solver.best_objective_bound
        bound = round(bound) * self._objective_unit if abs(bound) < _EXACT_FLOATS else math.inf
        values = list(self._solver.response_proto.solution)
        for terms, most in self._rounded_rows:
            if sum(coefficient * values[variable] for variable, coefficient in terms) > most:
                return Response(None, bound, False)
        # CP-SAT judges optimality in floating point, so its word holds only where that is exact.
        finished = status == cp_model.OPTIMAL and self._objective_is_exact and bound < math.inf
        return Response(np.array(values, np.int64), bound, finished)


def _divisor(model: Model, terms: Terms, constant: int = 0) -> int:
    """What a sum must be divided by to stay within `_LARGEST_SUM` for any values of its variables."""
    size = abs(constant) + sum([abs(coefficient) * max(model.upper[variable], 1) for variable, coefficient in terms])
    return size // _LARGEST_SUM + 1


def run_together(searches: Sequence[CpSatSearch], budget: Budget) -> list[Response]:
    """Run the searches side by side. They run in threads, so that this one can notice a stop or a Ctrl-C."""
    if not budget.left:
        return [_NOTHING_KNOWN] * len(searches)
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
