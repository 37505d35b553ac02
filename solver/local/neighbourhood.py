"""Free the pods of a few nodes and some that wait, solve that part with CP-SAT, and keep what is no worse."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from podfit.encoding.arrays import Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.constraints import is_host_exclusion
from podfit.solver.assignment import Assignment
from podfit.solver.budget import Budget
from podfit.solver.incumbent import Incumbent
from podfit.solver.layouts import layout_values, layout_violation
from podfit.solver.local.focus import Focus, FocusPicker
from podfit.solver.models.cpsat import CpSatSearch, Response, run_together
from podfit.solver.models.layout_model import LayoutModel, Strictness
from podfit.solver.models.linear import Terms
from podfit.solver.moves.focus import MoveFocusPicker
from podfit.solver.problem import NOWHERE
from podfit.solver.verify.ordering import in_order
from podfit.solver.verify.replay import refused_steps

_SECONDS_EACH = 0.08
_SECONDS_EACH_WITH_MOVES = 0.15
_WIDEST_OBJECTIVE = 2**40


class _Neighbourhood(NamedTuple):
    model: LayoutModel
    search: CpSatSearch


class NeighbourhoodSearch:
    """Works on its own copy of a layout, which may be worse than the best.

    Where only pending pods are placed, it walks through layouts of equal value, checks just the order of the pods
    that changed, and offers the result when it stops. Moves can depend on each other anywhere, so with moves each
    better layout is offered at once.
    """

    def __init__(self, best: Incumbent, layout: Bindings) -> None:
        self.best = best
        self.problem = best.problem
        self._assignment = Assignment(self.problem, layout)
        self._picker = (MoveFocusPicker if self.problem.rearranges else FocusPicker)(best, self._assignment)
        self._size = 4.0
        """About how many nodes to free. It grows while CP-SAT finishes in time, and shrinks when it does not."""
        self._changed = False
        self._level = 0
        self._values: tuple[int, ...] = ()

    def run(self, level: int, budget: Budget, most_failures: float = math.inf) -> None:
        """Until the goal meets its bound, or `most_failures` rounds in a row have brought nothing."""
        best = self.best
        problem = self.problem
        self._level = level
        searching = budget
        if problem.rearranges:
            self._assignment.reset(best.layout)
        else:
            ordering_seconds = 2e-6 * len(problem.queue) + 2e-4 * len(problem.couplings.holders)
            searching = budget.part(most=max(budget.left - ordering_seconds, 0))
        self._values = self._values_of(self._assignment.layout)
        failures = 0
        while searching.left and failures < most_failures and not self._is_done():
            before = self._values
            neighbourhoods = self._neighbourhoods(searching)
            if not neighbourhoods and not problem.rearranges:
                break
            self._solve(neighbourhoods, searching, budget)
            failures = 0 if self._values > before else failures + 1
        if self._changed:
            best.offer_layout(self._assignment.layout, budget.overtime())
            self._changed = False

    def _is_done(self) -> bool:
        best = self.best
        level = self._level
        if self.problem.rearranges:
            return best.settled(level)
        return self._values[:level] >= best.values[:level] and self._values[level] >= best.bounds[level]

    def _values_of(self, layout: Bindings) -> tuple[int, ...]:
        goals = self.best.goals if self.problem.rearranges else self.best.goals[: self._level + 1]
        return layout_values(self.problem, goals, layout)

    def _neighbourhoods(self, budget: Budget) -> list[_Neighbourhood]:
        """One for each core, on different nodes. Moves tie far nodes together, so with moves there is just one."""
        best = self.best
        behind = next((at for at in range(self._level) if self._values[at] < best.values[at]), self._level)
        available = self.problem.now.present.copy()
        neighbourhoods = []
        for _ in range(1 if self.problem.rearranges else budget.workers):
            budget.count_arrays(40, len(self._assignment.node))
            focus = self._picker.pick(best.goals[behind], round(self._size), available)
            if len(focus.nodes) and len(focus.pods):
                available[focus.nodes] = False
                neighbourhoods.append(self._formulate(focus, budget))
        return neighbourhoods

    def _formulate(self, focus: Focus, budget: Budget) -> _Neighbourhood:
        problem = self.problem
        assignment = self._assignment
        layout = assignment.layout
        assignment.lift(focus.pods)
        if problem.optional.any():
            bought = problem.present_with(assignment.layout)
            present = bought.copy()
            present[focus.nodes] = True
            assignment.state.set_present(present, on_offer=present & ~bought)
        # A later goal that counts pods or moves breaks ties well. The others would only slow the search down.
        goals = list(self.best.goals[: self._level + 1])
        for goal in self.best.goals[self._level + 1 :]:
            if goal.per_pod is None and goal.per_disruption is None:
                break
            goals.append(goal)
        strictness = self._strictness(layout.signature[focus.pods[layout.node[focus.pods] != NOWHERE]])
        model = LayoutModel(problem, layout, assignment.state, focus.pods, focus.nodes, goals, strictness)
        search = CpSatSearch(model.model, self._one_objective(model), self.best.seed(), model.hint())
        search.parameters.num_workers = 1
        search.parameters.cp_model_probing_level = 0
        search.parameters.symmetry_level = 0
        search.parameters.max_presolve_iterations = 1
        assignment.put_back(layout, focus.pods)
        assignment.set_open(assignment.is_open)
        budget.count_arrays(30 * len(model.formulation.of_signature), len(assignment.is_open))
        return _Neighbourhood(model, search)

    def _strictness(self, signatures: Ints) -> Strictness:
        """Where a model's outcome may well have no order of binding, half of the models ask for more."""
        couplings = self.problem.couplings
        traits = set(self.problem.encoding.signatures.traits_of[signatures].tolist())
        groups = {couplings.ordering_groups[each] for each in traits if each in couplings.ordering_groups}
        if not self.problem.rearranges and not all(map(couplings.is_simple, groups)) and self.best.rng.random() < 0.5:
            return Strictness.ANY_ORDER
        return Strictness.FINAL_STATE

    def _one_objective(self, model: LayoutModel) -> Terms:
        """The goals in one sum, each outweighing all that follow.

        Where the sum would grow too wide, the goals above the one in hand become constraints, and those below it are
        left out.
        """
        objective: list[tuple[int, int]] = []
        for level, (goal, (terms, _)) in enumerate(zip(self.best.goals, model.objectives, strict=False)):
            terms = [(variable, gain // goal.step) for variable, gain in terms]
            weight = 1 + sum(abs(gain) * model.model.upper[variable] for variable, gain in terms)
            if max((abs(gain) for _, gain in objective), default=0) * weight > _WIDEST_OBJECTIVE:
                if level > self._level:
                    break
                self._keep_earlier_goals(model, level)
                objective = []
            objective = [(variable, gain * weight) for variable, gain in objective] + terms
        return objective

    def _keep_earlier_goals(self, model: LayoutModel, level: int) -> None:
        """Each goal before the level gets at least as much from the model's pods as it does now."""
        problem = self.problem
        layout = model.layout
        pods = model.pods
        plan = layout[pods[problem.admitted(layout)[pods]]]
        running_nodes = layout.node[pods[problem.surviving(layout)[pods]]]
        disrupted = layout.signature[pods[problem.displaced(layout)[pods]]]
        for goal, (terms, constant) in zip(self.best.goals[:level], model.objectives, strict=False):
            if not goal.per_domain:
                model.model.at_least(terms, goal.value(plan, running_nodes, disrupted) - constant)

    def _solve(self, neighbourhoods: list[_Neighbourhood], searching: Budget, budget: Budget) -> None:
        if not neighbourhoods:
            return
        seconds = _SECONDS_EACH_WITH_MOVES if self.problem.rearranges else _SECONDS_EACH * max(self._size / 8, 1)
        responses = run_together([each.search for each in neighbourhoods], searching.part(most=seconds))
        for neighbourhood, response in zip(neighbourhoods, responses, strict=True):
            self._resize(response)
            if response.values is not None:
                self._apply(neighbourhood.model, response.values, budget)

    def _resize(self, response: Response) -> None:
        if self.problem.rearranges:
            size = max(self._size * (1.08 if response.finished else 0.85), 1)
        else:
            size = max(self._size * (1.04 if response.finished else 0.93), 2)
        self._size = min(size, len(self._assignment.is_open) + 1)

    def _apply(self, model: LayoutModel, solution: Ints, budget: Budget) -> None:
        """Another neighbourhood may have changed the layout since this one was modelled, so all is checked again."""
        problem = self.problem
        assignment = self._assignment
        before = assignment.layout
        pods = (
            model.pods if problem.rearranges else self._picker.focus_on(model.nodes, before.signature[model.pods]).pods
        )
        if problem.encoding.devices:
            assignment.lift(pods)
        layout, all_fitted = model.layout_of(solution, before, assignment.state, pods)
        if problem.encoding.devices:
            assignment.put_back(before, pods)
        budget.count_arrays(20, len(layout))
        changed = _changed_signatures(before[pods], layout[pods])
        if not all_fitted or not (len(changed) or problem.rearranges):
            return
        values = self._values_of(layout)
        if problem.rearranges:
            if values > self._values:
                self.best.offer_layout(layout, budget.overtime())
                assignment.reset(self.best.layout)
                self._values = self._values_of(self.best.layout)
            return
        if (
            values >= self._values
            and not layout_violation(problem, layout)
            and self._has_order(layout, changed, budget)
        ):
            assignment.reset(layout)
            self._values = values
            self._changed = True

    def _has_order(self, layout: Bindings, changed: Ints, budget: Budget) -> bool:
        """Whether the pods that are tied to the changed ones across nodes can still be bound in some order."""
        problem = self.problem
        couplings = problem.couplings
        traits_of = problem.encoding.signatures.traits_of
        touched = couplings.touching(set(traits_of[changed].tolist()))
        if problem.optional.any() and not np.array_equal(problem.kept_by(layout), self._assignment.is_open):
            # A node that comes or goes is a domain more or less, and brings or takes its DaemonSet pods.
            touched = list(couplings.holders)
        wide = [each for each in touched if not is_host_exclusion(each)]
        tied = {traits for each in wide for traits in couplings.involved(each)}
        if not tied:
            return True
        tied = tied.union(*(couplings.ordering_groups.get(traits, ()) for traits in tied))
        budget.count(3e-4 * len(tied))
        pods = layout[problem.admitted(layout)]
        start = problem.start_for(pods)
        ordered = in_order(problem, pods[np.isin(traits_of[pods.signature], list(tied))], start, budget)
        return not refused_steps(start, ordered.pods).any()


def _changed_signatures(before: Bindings, after: Bindings) -> Ints:
    """The signatures of which some node has another number of pods. Both have the same rows."""
    old = np.lexsort((before.node, before.signature))
    new = np.lexsort((after.node, after.signature))
    return np.unique(before.signature[old][before.node[old] != after.node[new]])
