"""The linear model of which node each of some pods ends on, while the other pods stay where a layout has them."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Sequence
from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from podfit.encoding.arrays import Bools, Ints, split_by
from podfit.encoding.bindings import Bindings
from podfit.encoding.constraints import Exclusion, Skew
from podfit.encoding.state import State
from podfit.solver.couplings import Coupling, Couplings
from podfit.solver.goals import Goal
from podfit.solver.layouts import dealt, victim_groups
from podfit.solver.models.capacity import add_capacity
from podfit.solver.models.coupled import add_couplings
from podfit.solver.models.formulation import Formulation, ModelScope
from podfit.solver.models.linear import Terms, total
from podfit.solver.problem import NOWHERE, EvictionRules, Problem
from podfit.solver.verify.device_packing import with_devices


class Strictness(Enum):
    """How much a model asks of spread, of affinity and of the pods that move. The strictest comes first."""

    ANY_ORDER = auto()
    """Spread holds as if every other counted pod came first. Nearly every outcome can be reached."""
    FINAL_STATE = auto()
    """Spread and affinity hold at the end. Most such outcomes can be reached, and with moves so can some others."""
    REACHABLE = auto()
    """Allows every outcome that can be reached, so its optimum is a true bound."""
    ARRIVALS_ONLY = auto()
    """As `REACHABLE`, but a pod that moves needs no new place. It is much smaller."""


class Objective(NamedTuple):
    """The terms and the constant add up to what the pods in a model give a goal."""

    terms: Terms
    constant: int = 0


def holds_after_moves(problem: Problem, coupling: Coupling) -> bool:
    """Whether what the model says of a constraint at the end follows from every step having passed.

    A pod that moves away can leave a domain emptier than an earlier pod found it, or without the pod that it was
    attracted to. Under `maxSkew: 1` it cannot: a pod that leaves an emptiest domain is accepted in no other.
    """
    if not problem.rearranges or problem.eviction or isinstance(coupling, Exclusion):
        return True
    couplings = problem.couplings
    traits_of = problem.encoding.signatures.traits_of
    if not couplings.holders[coupling].isdisjoint(traits_of[problem.sees_cordons].tolist()):
        return False
    moving = couplings.members[coupling].intersection(traits_of[problem.running > 0].tolist())
    if not moving or not isinstance(coupling, Skew):
        return not moving
    return coupling.max_skew == 1 and coupling.own and moving <= couplings.holders[coupling]


class LayoutModel:
    """A variable for each signature on each node, and one for the running pods that stay there.

    Parameters
    ----------
    layout, state
        Where all pods are, and the state of that layout without `pods`.
    pods, nodes
        The rows of the layout to decide, and the nodes that they may go to. A running pod may also stay on its node if
        that is among them, unless a pod outside the model has come there.
    goals
        Those that `objectives` are wanted for.
    limits
        For a signature, (nodes,): the most pods that may come to each. By default, what `state` has room for.
    """

    def __init__(
        self,
        problem: Problem,
        layout: Bindings,
        state: State,
        pods: Ints,
        nodes: Ints,
        goals: Sequence[Goal],
        strictness: Strictness,
        limits: Callable[[int], Ints] | None = None,
    ) -> None:
        self.problem = problem
        self.layout = layout
        self.pods = pods
        self.nodes = nodes
        signatures = len(problem.wanted)
        self._outside: Bools = np.ones(len(layout), bool)
        self._outside[pods] = False
        self._arrivals_only = problem.eviction is not None or strictness is Strictness.ARRIVALS_ONLY
        self._running = layout[pods[problem.is_running[pods]]].counts(signatures)
        self._waiting = np.minimum(layout[pods[~problem.is_running[pods]]].counts(signatures), problem.waiting)
        fixed = layout[self._outside & (layout.node != NOWHERE)]
        self._occupied = problem.used(fixed)

        arriving = self._waiting if self._arrivals_only else self._waiting + self._running
        most = {}
        for signature in np.flatnonzero(arriving).tolist():
            room = limits(signature) if limits else problem.copies(state, signature)
            most[signature] = np.minimum(room[nodes], arriving[signature])
        optional = np.zeros_like(problem.optional)
        optional[nodes] = (problem.optional & ~self._occupied)[nodes]
        staying, baseline = self._staying_and_baseline(state)
        scope = ModelScope(state, fixed.counts(signatures), list(nodes[:, None]), most, staying, baseline, optional)
        self.formulation = Formulation(problem, scope)
        self.model = self.formulation.model

        self._add_demand()
        if problem.eviction:
            self._add_eviction_limits(problem.eviction)
            self._limit_indirect_victims(problem.eviction)
        self.objectives = [self._objective(goal) for goal in goals]
        add_couplings(self.formulation, self._couplings(strictness), cautious=strictness is Strictness.ANY_ORDER)
        if len(pods) == len(layout):
            self._buy_in_order()
        add_capacity(self.formulation)

    def _staying_and_baseline(self, state: State) -> tuple[Bindings, State]:
        """The running pods that may stay, and the state before any pod came to a node."""
        problem = self.problem
        layout = self.layout
        if not problem.rearranges:
            return Bindings(), problem.start
        arrived = self._outside & (problem.displaced(layout) | ~problem.is_running) & (layout.node != NOWHERE)
        may_stay = np.zeros(len(state.free) + 1, bool)
        may_stay[self.nodes] = True
        may_stay[layout.node[arrived]] = False
        staying = problem.initial[self.pods[may_stay[problem.initial.node[self.pods]]]]
        if not (problem.couplings.ordering_groups and arrived.any()):
            return staying, state
        baseline = state.copy()
        baseline.remove(layout[arrived])
        return staying, baseline

    def _cells(self, signatures: Sequence[int], stays: bool) -> list[tuple[int, int]]:
        cells = (cell for each in signatures for cell in self.formulation.of_signature.get(each, ()))
        return total(cell.variable for cell in cells if cell.stays == stays)

    def _add_demand(self) -> None:
        """No more pods are placed than there are, and a pod that must end on a node does."""
        for signature in np.flatnonzero(self._running + self._waiting).tolist():
            waiting = int(self._waiting[signature])
            needed = waiting if self.problem.must_place_all else 0
            optional = waiting - needed
            if self._arrivals_only:
                placed = self._cells([signature], stays=False)
            else:
                placed = self.formulation.placed([signature])
                needed += int(self._running[signature])
            if needed + optional < self.formulation.left[signature]:
                self.model.at_most(placed, needed + optional)
            self.model.at_least(placed, needed)

    def _add_eviction_limits(self, rules: EvictionRules) -> None:
        """Budgets hold, and a gang keeps its minimum or no member at all. It is in the model whole or not at all."""
        model = self.model
        layout = self.layout
        evicted_outside = self._outside & self.problem.is_running & (layout.node == NOWHERE)
        for limit in rules.limits:
            covered = np.flatnonzero(limit.signatures & (self._running > 0)).tolist()
            left = limit.most - int(limit.signatures[layout.signature[evicted_outside]].sum())
            model.at_least(self._cells(covered, stays=True), int(self._running[covered].sum()) - left)
        for minimum in rules.gang_minimums:
            members = list(minimum.quorum.members)
            if not self._running[members].any():
                continue
            alive = model.switch() if minimum.expendable else None
            if alive is not None:
                model.only_if((variable for variable, _ in self._cells(members, stays=True)), alive)
            for signatures, least in minimum.quorum.needs:
                model.at_least(self._cells(signatures, stays=True), least, when=alive)

    def _limit_indirect_victims(self, rules: EvictionRules) -> None:
        """A pod stays, or a pod that may preempt it comes to a node of its group, or it counts against the limit."""
        problem = self.problem
        formulation = self.formulation
        movable = problem.movable
        pods = self.pods[problem.is_running[self.pods]]
        pods = pods[rules.indirect.signatures[movable.signature[pods]]]
        if not len(pods):
            return
        groups = victim_groups(problem)
        places = zip(movable.signature[pods].tolist(), movable.node[pods].tolist(), strict=True)
        group_at = dict(zip(places, groups[pods].tolist(), strict=True))
        members = split_by(groups, int(groups.max()) + 1)
        site_of = {node: site for site, node in enumerate(self.nodes.tolist())}
        indirect = []
        for cell in formulation.cells:
            group = group_at.get((cell.signature, int(self.nodes[cell.site])))
            if group is None or not cell.stays:
                continue
            sites = [site_of[node] for node in set(movable.node[members[group]].tolist()) if node in site_of]
            priority = problem.encoding.priority[cell.signature]
            preemptors = [
                other.variable
                for site in sites
                for other in formulation.of_site[site]
                if not other.stays and rules.preempts_below[other.signature] > priority
            ]
            count = self.model.upper[cell.variable]
            indirect.append(self.model.variable(min(count, rules.indirect.most)))
            self.model.at_least([(cell.variable, 1), (indirect[-1], 1), *total(preemptors, count)], count)
        self.model.at_most(total(indirect), rules.indirect.most)

    def _buy_in_order(self) -> None:
        """Of the nodes of one offering, the first are bought first."""
        formulation = self.formulation
        offering_of = self.problem.fleet.offering_of[self.nodes]
        for first, second in pairwise(np.flatnonzero(offering_of >= 0).tolist()):
            if offering_of[first] == offering_of[second]:
                self.model.at_most([(formulation.in_use(second), 1), (formulation.in_use(first), -1)], 0)

    def _couplings(self, strictness: Strictness) -> Couplings:
        problem = self.problem
        couplings = problem.couplings
        if not problem.rearranges or strictness in (Strictness.ANY_ORDER, Strictness.FINAL_STATE):
            return couplings
        if strictness is Strictness.REACHABLE:
            return couplings.only(lambda each: holds_after_moves(problem, each))
        moving = set(problem.encoding.signatures.traits_of[problem.running > 0].tolist())
        return couplings.only(lambda each: isinstance(each, Exclusion) or moving.isdisjoint(couplings.members[each]))

    def _objective(self, goal: Goal) -> Objective:
        cells = self.formulation.cells
        if goal.per_disruption is not None:
            gains = goal.per_disruption.tolist()
            terms = [(cell.variable, gains[cell.signature]) for cell in cells if cell.stays and gains[cell.signature]]
            return Objective(terms, -int(goal.per_disruption @ self._running))
        if goal.per_node is not None:
            return Objective(
                self.formulation.terms(dataclasses.replace(goal, per_node=goal.per_node * ~self._occupied))
            )
        if goal.per_pod is None:
            return Objective(self.formulation.terms(goal))
        # Running pods share their signature's cells with pending ones, and gain nothing.
        worth = goal.per_pod * (self._waiting > 0)
        gains = worth.tolist()
        counted = [cell for cell in cells if gains[cell.signature] and not (cell.stays and self._arrivals_only)]
        terms = [(cell.variable, gains[cell.signature]) for cell in counted]
        return Objective(terms, 0 if self._arrivals_only else -int(worth @ self._running))

    def hint(self) -> dict[int, int]:
        """The value of each cell in the layout."""
        problem = self.problem
        layout = self.layout
        pods = self.pods[layout.node[self.pods] != NOWHERE]
        stays = problem.is_running[pods] & ~problem.displaced(layout)[pods]
        hint = self.formulation.hint(layout[pods[~stays]])
        kept = layout[pods[stays]]
        counts = Counter(kept.rows())
        for cell in self.formulation.cells:
            if cell.stays:
                hint[cell.variable] = counts[cell.signature, int(self.nodes[cell.site]), cell.devices]
        return hint

    def layout_of(self, values: Ints, layout: Bindings, state: State, pods: Ints) -> tuple[Bindings, bool]:
        """The layout with a solution's places dealt to `pods`, and whether every share of a GPU found a device.

        `state` is that of `layout` without `pods`. A pod that gets no place, or needs none, is left `NOWHERE`.
        """
        problem = self.problem
        stays = self.formulation.bindings(values, stays=True)
        arrivals = self.formulation.bindings(values)
        all_fitted = True
        if problem.encoding.devices:
            state.add(stays)
            arrivals, fitted = with_devices(state, arrivals)
            state.remove(stays)
            arrivals = arrivals[fitted]
            all_fitted = bool(fitted.all())
        if not self._arrivals_only:
            return dealt(problem, layout, pods, Bindings.join([stays, arrivals])), all_fitted
        layout = dealt(problem, layout, pods[problem.is_running[pods]], stays)
        return dealt(problem, layout, pods[~problem.is_running[pods]], arrivals), all_fitted
