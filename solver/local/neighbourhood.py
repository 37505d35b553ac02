"""Free a few nodes and some unplaced pods, solve that part with CP-SAT, and keep what is no worse."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.constraints import Attraction, Exclusion
from podfit.solver.budget import Budget
from podfit.solver.goals import values_of
from podfit.solver.incumbent import Incumbent
from podfit.solver.local.focus import Focus, Picker
from podfit.solver.models.capacity import add_capacity
from podfit.solver.models.coupled import add_couplings
from podfit.solver.models.cpsat import CpSatSearch, Response, run_together
from podfit.solver.models.formulation import Formulation, Scope
from podfit.solver.models.linear import Terms
from podfit.solver.verify.device_packing import with_devices
from podfit.solver.verify.ordering import in_order, valid_part
from podfit.solver.verify.replay import refused_steps

_SECONDS_EACH = 0.08
_WIDEST_OBJECTIVE = 2**40


@dataclass(frozen=True)
class _Part:
    focus: Focus
    formulation: Formulation
    search: CpSatSearch


class NeighbourhoodSearch:
    """Works on its own copy of a plan, which may be worse than the best, and offers it when it stops."""

    def __init__(self, best: Incumbent, plan: Bindings) -> None:
        self.best, self.problem = best, best.problem
        self.pods, self.values = plan, values_of(best.goals, plan)
        self.state = self.problem.after(plan)
        self._picker = Picker(best)
        self._size = 4.0

    def run(self, level: int, budget: Budget) -> None:
        best, before = self.best, self.pods
        self._level = level
        # Putting the result in order takes time too.
        searching = budget.part(most=max(budget.left - 2e-6 * len(before) - 2e-4 * len(best.couplings.holders), 0))
        while searching.left and (self.values[:level] < best.values[:level] or self.values[level] < best.bounds[level]):
            taken = np.zeros(len(self.state.free), bool)
            parts = []
            for _ in range(budget.workers):
                behind = next((at for at in range(level) if self.values[at] < best.values[at]), level)
                focus = self._picker.pick(self.pods, self.state, behind, round(self._size), taken)
                if len(focus.nodes):
                    taken[focus.nodes] = True
                    parts.append(self._formulate(focus, searching))
            if not parts:
                break
            answers = run_together(
                [part.search for part in parts], searching.part(most=_SECONDS_EACH * max(self._size / 8, 1))
            )
            for part, answer in zip(parts, answers, strict=True):
                self._size = min(max(self._size * (1.04 if answer.finished else 0.93), 2), len(taken) + 1)
                self._apply(part, answer, budget)
        if self.pods is not before:
            best.offer(valid_part(self.problem, best.couplings, self.pods, budget.overtime()))

    def _formulate(self, focus: Focus, budget: Budget) -> _Part:
        problem, state = self.problem, self.state
        freed = self.pods[_on(self.pods, focus.nodes, len(state.free))]
        present = state.present
        state.remove(freed)
        if problem.optional.any():
            state.set_present(present | np.isin(np.arange(len(present)), focus.nodes))
        signatures = sorted({*freed.signature.tolist(), *focus.signatures})
        limits = {signature: state.copies(signature)[focus.nodes] for signature in signatures}
        for signature in signatures:
            for each in problem.encoding.rules(signature).of_kind(Attraction):
                for counter in each.counters:
                    limits[signature] *= counter.topology.domain[focus.nodes] >= 0
        scope = Scope(state, state.bound - problem.start.bound, list(focus.nodes[:, None]), limits)
        formulation = Formulation(problem, scope)
        objective = self._objective(formulation)
        tangled = any(not self.best.couplings.is_simple(knot) for knot in self._ordering_groups(freed.signature))
        add_couplings(formulation, self.best.couplings, cautious=tangled and self.best.rng.random() < 0.5)
        add_capacity(formulation)
        search = CpSatSearch(formulation.model, objective, self.best.seed(), formulation.hint(freed))
        search.parameters.num_workers = 1
        search.parameters.cp_model_probing_level = search.parameters.symmetry_level = 0
        search.parameters.max_presolve_iterations = 1
        state.add(freed)
        if problem.optional.any():
            state.set_present(present)
        budget.count_arrays(30 * len(signatures), len(present))
        return _Part(focus, formulation, search)

    def _ordering_groups(self, signatures: Ints) -> set[frozenset[int]]:
        knots, traits_of = self.best.couplings.ordering_groups, self.problem.encoding.traits_of
        return {knots[traits_of[each]] for each in signatures.tolist() if traits_of[each] in knots}

    def _objective(self, formulation: Formulation) -> Terms:
        """The goals in one sum, each outweighing all that follow. Those that would not fit in it are left out."""
        objective: list[tuple[int, int]] = []
        for level, goal in enumerate(self.best.goals):
            if level > self._level and goal.per_pod is None:
                break
            terms = [(variable, gain // goal.step) for variable, gain in formulation.terms(goal)]
            weight = 1 + sum(abs(gain) * formulation.model.upper[variable] for variable, gain in terms)
            if max((abs(gain) for _, gain in objective), default=0) * weight > _WIDEST_OBJECTIVE:
                if level > self._level:
                    break
                freed = self.pods[_on(self.pods, np.concatenate(formulation.scope.sites), len(self.state.free))]
                for earlier in self.best.goals[:level]:
                    if not earlier.per_domain:
                        formulation.model.at_least(formulation.terms(earlier), earlier.value(freed))
                objective = []
            objective = [(variable, gain * weight) for variable, gain in objective] + terms
        return objective

    def _apply(self, part: _Part, answer: Response, budget: Budget) -> None:
        """Another part may have changed the plan since this one was modelled, so all is checked again."""
        if answer.values is None:
            return
        problem, inside = self.problem, _on(self.pods, part.focus.nodes, len(self.state.free))
        old = self.pods[inside]
        new, fitted = with_devices(problem.start, part.formulation.bindings(answer.values))
        pairs = [pods.signature * len(self.state.free) + pods.node for pods in (old, new)]
        cells, where = np.unique(np.concatenate(pairs), return_inverse=True)
        changed = cells[np.bincount(where, np.repeat([-1, 1], [len(old), len(new)]), len(cells)) != 0] // len(
            self.state.free
        )
        if not len(changed) or not fitted.all():
            return
        pods = Bindings.join([self.pods[~inside], new])
        placed, values = pods.counts(len(problem.wanted)), values_of(self.best.goals[: self._level + 1], pods)
        budget.count_arrays(20, len(pods))
        if (
            values < self.values[: self._level + 1]
            or (placed > problem.wanted).any()
            or not problem.within_caps(pods.node)
        ):
            return
        if any(quorum.broken(placed) for quorum in problem.quorums) or not self._passes(pods, changed, budget):
            return
        self.state.remove(old)
        self.state.add(new)
        if problem.optional.any():
            self.state.set_present(problem.start_for(pods).present)
        self.pods, self.values = pods, values

    def _passes(self, pods: Bindings, changed: Ints, budget: Budget) -> bool:
        """Whether the pods that are tied to the changed ones across nodes can still be bound in some order."""
        problem, couplings = self.problem, self.best.couplings
        traits_of = problem.encoding.signatures.traits_of
        tied = set(traits_of[changed].tolist())
        if problem.optional.any() and not np.array_equal(np.unique(pods.node), np.unique(self.pods.node)):
            tied |= couplings.ordering_groups.keys()
        wide = [
            each
            for each in couplings.touching(tied)
            if not isinstance(each, Exclusion) or not each.counter.topology.per_node
        ]
        tied = {traits for each in wide for traits in couplings.involved(each)}
        if not tied:
            return True
        tied = tied.union(*(couplings.ordering_groups.get(traits, ()) for traits in tied))
        budget.count(3e-4 * len(tied))
        start = problem.start_for(pods)
        ordered = in_order(problem, couplings, pods[np.isin(traits_of[pods.signature], list(tied))], start, budget)
        return not refused_steps(start, ordered.pods).any()


def _on(pods: Bindings, nodes: Ints, size: int) -> Bools:
    chosen = np.zeros(size, bool)
    chosen[nodes] = True
    return chosen[pods.node]
