"""The linear relaxation of a `Model`, with bounds that do not rely on the LP solver being right or finishing."""

from __future__ import annotations

import numpy as np

from podfit.encoding.arrays import Floats, Ints, split_by
from podfit.solver.budget import Budget
from podfit.solver.models.linear import Model, Terms

_SLICE_SECONDS = 0.5
"""GLOP cannot be stopped from outside, so it is given this long at a time."""
_SECONDS_PER_WORK_UNIT = 3.0
_ROUNDING_ALLOWANCE = 1e-12


class Relaxation:
    """Maximises the objective. Columns can be added, and each solve starts from the last basis."""

    def __init__(self, model: Model, objective: Terms) -> None:
        from ortools.linear_solver import pywraplp

        shape = len(model.rows), len(model.upper)
        entries = np.array([term for row in model.rows for term in row.terms], float).reshape(-1, 2)
        rows = np.repeat(np.arange(shape[0]), [len(row.terms) for row in model.rows])
        cells, cell_of = np.unique(entries[:, 0].astype(np.int64) * shape[0] + rows, return_inverse=True)
        self._column_of, self._row_of = np.divmod(cells, max(shape[0], 1))
        self._coefficients = np.bincount(cell_of, entries[:, 1]).astype(float)
        self._most = np.array([row.most for row in model.rows], float)
        self._upper = np.array(model.upper, float)
        self._gain = np.zeros(shape[1])
        for variable, coefficient in objective:
            self._gain[variable] += coefficient
        self._gain_scale = max(float(np.abs(self._gain).max(initial=0)), 1.0)
        self._row_scale = np.ones(shape[0])
        np.maximum.at(self._row_scale, rows, np.abs(entries[:, 1]))

        self._solver = pywraplp.Solver.CreateSolver("GLOP")
        self._solver.Objective().SetMaximization()
        self._rows = [self._solver.Constraint(-np.inf, most) for most in (self._most / self._row_scale).tolist()]
        self._variables: list[pywraplp.Variable] = []
        self._entries = 0
        for variable, own in enumerate(split_by(self._column_of, shape[1])):
            self.add_column(self._row_of[own], self._coefficients[own], self._gain[variable], self._upper[variable])
        self.values: Floats = np.zeros(shape[1])
        self.duals: Floats = np.zeros(shape[0])
        self.value = -np.inf

    def add_column(self, rows: Ints, coefficients: Floats | Ints, gain: float = 0.0, most: float = np.inf) -> int:
        """A variable that `bound` does not know: the caller vouches that it cannot gain at the duals it passes."""
        variable = self._solver.NumVar(0, float(most), "")
        for row, coefficient in zip(rows.tolist(), (coefficients / self._row_scale[rows]).tolist(), strict=True):
            self._rows[row].SetCoefficient(variable, coefficient)
        if gain:
            self._solver.Objective().SetCoefficient(variable, gain / self._gain_scale)
        self._variables.append(variable)
        self._entries += len(rows) + 1
        return len(self._variables) - 1

    def confine(self, variable: int, least: float, most: float = np.inf) -> None:
        """Change a variable's range for `solve`. `bound` goes on using the model's."""
        self._variables[variable].SetBounds(float(least), float(most))

    def solve(self, budget: Budget, dual: bool = False) -> bool:
        """Whether it reached an optimum. Only then do `values`, `duals` and `value` change."""
        from ortools.linear_solver import linear_solver_pb2, pywraplp

        status = pywraplp.Solver.NOT_SOLVED
        while budget.left:
            seconds = min(budget.left, _SLICE_SECONDS)
            limit = (
                f"max_deterministic_time: {seconds / _SECONDS_PER_WORK_UNIT}"
                if budget.deterministic
                else f"max_time_in_seconds: {seconds}"
            )
            self._solver.SetSolverSpecificParametersAsString(
                f"use_preprocessing: false, use_dual_simplex: {str(dual).lower()}, {limit}"
            )
            status = self._solver.Solve()
            iterations = self._solver.iterations()
            budget.count(2e-7 * self._entries + iterations * (1e-5 + 2e-9 * self._entries))
            if status not in (pywraplp.Solver.FEASIBLE, pywraplp.Solver.NOT_SOLVED) or not iterations:
                break
        if status != pywraplp.Solver.OPTIMAL:
            return False
        response = linear_solver_pb2.MPSolutionResponse()
        self._solver.FillSolutionResponseProto(response)
        self.values = np.array(response.variable_value)
        self.duals = np.maximum(np.array(response.dual_value), 0) * self._gain_scale / self._row_scale
        self.value = response.objective_value * self._gain_scale
        return True

    def bound(self, duals: Floats) -> float:
        """No solution is worth more, whatever the `duals` are, so long as none is negative.

        Adding duals x (most - row) to the objective cannot lower it for a solution, and what results is greatest
        when each variable is at one end of its range.
        """
        charged = np.bincount(self._column_of, self._coefficients * duals[self._row_of], len(self._gain))
        gained = np.maximum(self._gain - charged, 0) @ self._upper
        near_gain = self._gain - charged > -1e-6 * np.abs(self._gain)
        size = duals @ np.abs(self._most) + ((np.abs(self._gain) + np.abs(charged)) * near_gain) @ np.minimum(
            self._upper, 1e6
        )
        return float(duals @ self._most + gained + _ROUNDING_ALLOWANCE * (size + 1))
