"""The linear model of where some of a task's pods end up, while the others stay where a layout has them."""

from __future__ import annotations

import copy
from collections import Counter
from enum import Enum, auto
from itertools import pairwise

import numpy as np

from podfit.encoding.arrays import Ints, split_by
from podfit.encoding.bindings import Bindings
from podfit.encoding.constraints import Exclusion, Skew
from podfit.encoding.state import State
from podfit.solver.couplings import Coupling, Couplings
from podfit.solver.goals import Goal
from podfit.solver.models.capacity import add_capacity
from podfit.solver.models.coupled import add_couplings
from podfit.solver.models.formulation import Formulation, Scope
from podfit.solver.models.linear import Terms, total
from podfit.solver.moves.task import NOWHERE, Aim, Preemption, Task
from podfit.solver.verify.device_packing import with_devices


class Rigour(Enum):
    GUIDE = auto()
    """Spread and affinity hold at the end. Most such outcomes can be reached, and so can some others."""
    PROOF = auto()
    """Allows every outcome that steps can reach, so its optimum is a true bound."""
    VANISH = auto()
    """As `PROOF`, but a pod that moves needs no new place. It is much smaller."""


def outlasts_moves(task: Task, coupling: Coupling) -> bool:
    """Whether what the model says of a constraint at the end follows from every step having passed.

    A pod that moves away can leave a domain emptier, or without company, than an earlier pod found it. Under
    `maxSkew: 1` it cannot: a pod that leaves an emptiest domain is accepted in no other.
    """
    if task.evicting or isinstance(coupling, Exclusion):
        return True
    couplings, traits_of = task.couplings, task.encoding.signatures.traits_of
    if not couplings.holders[coupling].isdisjoint(traits_of[task.minding_cordons].tolist()):
        return False
    moving = couplings.members[coupling].intersection(traits_of[task.running > 0].tolist())
    if not moving or not isinstance(coupling, Skew):
        return not moving
    return coupling.max_skew == 1 and coupling.own and moving <= couplings.holders[coupling]


class MoveModel:
    """`state` has the layout without `pods`, which may go to `nodes`. Those at home on one of `nodes` may stay there,
    unless a pod that is left out has come to that node.
    """

    def __init__(self, task: Task, layout: Bindings, state: State, pods: Ints, nodes: Ints, rigour: Rigour) -> None:
        self.task, self.layout, self.state, self.pods, self.nodes = task, layout, state, pods, nodes
        size, outside = len(task.running), np.ones(len(layout), bool)
        outside[pods] = False
        rest = layout[outside & (layout.node != NOWHERE)]
        self._occupied = task.used(rest)
        self._arrivals_only = task.evicting or rigour is Rigour.VANISH
        self._running, asked = (layout[pods[part]].counts(size) for part in (task.runs[pods], ~task.runs[pods]))
        self._waiting = np.minimum(asked, task.waiting)
        self._evicted_outside = layout[outside & task.runs & (layout.node == NOWHERE)].counts(size)
        restful = np.zeros(len(state.free) + 1, bool)
        restful[nodes] = True
        arrived = outside & (task.displaced(layout) | ~task.runs) & (layout.node != NOWHERE)
        restful[layout.node[arrived]] = False
        self._homes = task.initial[pods[restful[task.initial.node[pods]]]]

        arriving = self._waiting + self._running * (not self._arrivals_only)
        limits = {
            each: np.minimum(task.copies(state, each)[nodes], arriving[each])
            for each in np.flatnonzero(arriving).tolist()
        }
        problem = copy.copy(task.problem)
        problem.start, problem.optional = state, np.zeros_like(task.optional)
        if task.couplings.ordering_groups and arrived.any():
            # The constraints of the pods that have come to a node must go on holding.
            problem.start = state.copy()
            problem.start.remove(layout[arrived])
        problem.optional[nodes] = (task.optional & ~self._occupied)[nodes]
        self.formulation = Formulation(
            problem, Scope(state, rest.counts(size), list(nodes[:, None]), limits, self._homes)
        )
        self.model = self.formulation.model
        self._add_demand()
        if task.preemption:
            self._add_eviction_limits()
            self._limit_strays(task.preemption)
        self.objectives = [self._objective(aim) for aim in task.aims]
        """For each aim, terms and a constant that add up to what the pods in the model give it."""
        self._break_symmetry()
        add_couplings(self.formulation, self._couplings(rigour))
        add_capacity(self.formulation)

    def _cells(self, signatures: list[int], stays: bool, coefficient: int = 1) -> list[tuple[int, int]]:
        cells = (cell for each in signatures for cell in self.formulation.of_signature.get(each, ()))
        return total((cell.variable for cell in cells if cell.stays == stays), coefficient)

    def _add_demand(self) -> None:
        """A running pod that may not be evicted ends on a node."""
        for each in np.flatnonzero(self._running + self._waiting).tolist():
            running, waiting, placed = (
                int(self._running[each]),
                int(self._waiting[each]),
                self.formulation.placed([each]),
            )
            if self._arrivals_only:
                self.model.at_most(self._cells([each], stays=False), waiting)
                self.model.at_least(self._cells([each], stays=False), waiting * self.task.admits_all)
            else:
                self.model.at_most(placed, running + waiting)
                self.model.at_least(placed, running + waiting * self.task.admits_all)

    def _add_eviction_limits(self) -> None:
        """Budgets hold, and a gang keeps its minimum or no member at all. It is in the model whole or not at all."""
        model = self.model
        for allowance in self.task.allowances:
            covered = np.flatnonzero(allowance.signatures & (self._running > 0)).tolist()
            left = allowance.most - int(self._evicted_outside[allowance.signatures].sum())
            model.at_least(self._cells(covered, stays=True), int(self._running[covered].sum()) - left)
        for survival in self.task.survivals:
            members = list(survival.quorum.members)
            if self._running[members].any():
                alive = model.switch() if survival.expendable else None
                if alive is not None:
                    model.only_if((variable for variable, _ in self._cells(members, stays=True)), alive)
                for signatures, least in survival.quorum.needs:
                    model.at_least(self._cells(list(signatures), stays=True), least, when=alive)

    def _limit_strays(self, preemption: Preemption) -> None:
        task, formulation, strays = self.task, self.formulation, []
        priority, powers = task.encoding.priority, preemption.powers
        pods = self.pods[task.runs[self.pods] & preemption.strays.signatures[task.signature[self.pods]]]
        if not len(pods):
            return
        site_of = {node: site for site, node in enumerate(self.nodes.tolist())}
        fates = dict(
            zip(
                zip(task.signature[pods].tolist(), task.homes.node[pods].tolist(), strict=True),
                task.fate[pods].tolist(),
                strict=True,
            )
        )
        near = split_by(task.fate, int(task.fate.max()) + 1)
        for cell in formulation.cells:
            if cell.stays and (fate := fates.get((cell.signature, int(self.nodes[cell.site])))) is not None:
                sites = [site_of[node] for node in set(task.homes.node[near[fate]].tolist()) if node in site_of]
                coming = (each for site in sites for each in formulation.of_site[site] if not each.stays)
                entitled = [each.variable for each in coming if powers[each.signature] > priority[cell.signature]]
                count = self.model.upper[cell.variable]
                strays.append(self.model.variable(min(count, preemption.strays.most)))
                self.model.at_least([(cell.variable, 1), (strays[-1], 1), *total(entitled, count)], count)
        self.model.at_most(total(strays), preemption.strays.most)

    def _break_symmetry(self) -> None:
        """Of nodes that are alike, the first are bought first."""
        choices, formulation = self.task.choices, self.formulation
        sites = np.flatnonzero(formulation.problem.optional[self.nodes])
        for first, second in pairwise(sites.tolist()):
            if choices.offer_of[self.nodes[first]] == choices.offer_of[self.nodes[second]]:
                self.model.at_most([(formulation.in_use(second), 1), (formulation.in_use(first), -1)], 0)

    def _couplings(self, rigour: Rigour) -> Couplings:
        task = self.task
        if rigour is Rigour.GUIDE:
            return task.couplings
        if rigour is Rigour.PROOF:
            return task.couplings.only(lambda each: outlasts_moves(task, each))
        moving = set(task.encoding.signatures.traits_of[task.running > 0].tolist())
        return task.couplings.only(
            lambda each: isinstance(each, Exclusion) or moving.isdisjoint(task.couplings.members[each])
        )

    def _objective(self, aim: Aim) -> tuple[Terms, int]:
        if aim.paid is not None:
            return self.formulation.terms(Goal(aim.name, per_node=aim.paid * ~self._occupied)), 0
        cells = self.formulation.cells
        if aim.disturbed is not None:
            gains = aim.disturbed.tolist()
            terms = [(cell.variable, gains[cell.signature]) for cell in cells if cell.stays and gains[cell.signature]]
            return terms, -int(aim.disturbed @ self._running)
        assert aim.admitted is not None
        worth = aim.admitted * (self._waiting > 0)
        gains, counted = worth.tolist(), (cell for cell in cells if not (cell.stays and self._arrivals_only))
        terms = [(cell.variable, gains[cell.signature]) for cell in counted if gains[cell.signature]]
        return terms, 0 if self._arrivals_only else -int(worth @ self._running)

    def hint(self) -> dict[int, int]:
        """The cells' values in the layout."""
        task, pods = self.task, self.pods[self.layout.node[self.pods] != NOWHERE]
        stays = task.runs[pods] & ~task.displaced(self.layout)[pods]
        hint, kept = self.formulation.hint(self.layout[pods[~stays]]), self.layout[pods[stays]]
        counts = Counter(zip(kept.signature.tolist(), kept.node.tolist(), kept.devices.tolist(), strict=True))
        for cell in self.formulation.cells:
            if cell.stays:
                hint[cell.variable] = counts[cell.signature, int(self.nodes[cell.site]), cell.devices]
        return hint

    def layout_of(self, values: Ints) -> Bindings | None:
        """None if the shares of a node could not be dealt out to its GPUs. A pod that vanished is left `NOWHERE`."""
        task, state, pods = self.task, self.state, self.pods
        stays, arrivals = self.formulation.bindings(values, stays=True), self.formulation.bindings(values)
        if task.encoding.devices:
            state.add(stays)
            arrivals, fitted = with_devices(state, arrivals)
            state.remove(stays)
            if not fitted.all():
                return None
        if self._arrivals_only:
            return task.dealt(task.dealt(self.layout, pods[task.runs[pods]], stays), pods[~task.runs[pods]], arrivals)
        return task.dealt(self.layout, pods, Bindings.join([stays, arrivals]))
