"""Quick bounds from totals: nodes that the same pods can use are one large node, of which parts can be closed."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from podfit.encoding.arrays import Floats, Ints, group_rows, split_by
from podfit.encoding.resources import POD_SLOT
from podfit.solver.budget import Budget
from podfit.solver.models.capacity import usable_room
from podfit.solver.models.cpsat import CpSatSearch
from podfit.solver.models.linear import Model, Terms, total
from podfit.solver.models.lp import Relaxation
from podfit.solver.moves.task import Task

_MOST_CELLS = 4_000
_MOST_LIMITS = 10_000_000
"""Signatures times nodes. Beyond it, each pod is taken to be allowed everywhere."""
_FEW_A_NODE = 8
_WASTE = 0.25
_MOST_WHOLE_VARIABLES = 2_500


class Totals:
    """A pod that stays passes no filter, so each node has room for at least the pods that it has now."""

    def __init__(self, task: Task, budget: Budget, wasteful: bool = False) -> None:
        """With `wasteful`, each node loses part of a pod's room, as it does in a packing. That gives no bounds, but
        a better choice among types whose prices go by their size.
        """
        self.task, self.model = task, Model()
        choices, demand, wanted = task.choices, task.encoding.resources.demand, task.problem.wanted
        signatures, size = np.flatnonzero(wanted), len(choices.cost)
        load = np.zeros((size, demand.shape[1]), np.int64)
        np.add.at(load, task.homes.node, demand[task.homes.signature])
        room = usable_room(task.problem.start.free, demand[signatures])
        if wasteful:
            room -= (_WASTE * (wanted.astype(float) @ demand) / max(wanted.sum(), 1)).astype(np.int64)
        self._room = np.maximum(room, load)
        self._residents = load[:, POD_SLOT]
        self._switched = choices.closable | task.optional
        limits = self._limits(signatures, budget) if len(signatures) * size <= _MOST_LIMITS else None
        pool = np.zeros(size, np.int64) if limits is None else self._pools(signatures)

        nodes = np.flatnonzero(self._switched)
        first, kind = group_rows(
            pool[nodes], self._room[nodes], choices.cost[nodes], choices.offer_of[nodes], self._residents[nodes]
        )
        self._kinds = [nodes[rows] for rows in split_by(kind, len(first))]
        """Nodes that are alike. A variable of the same number counts those that stay or are bought."""
        for alike in self._kinds:
            self.model.variable(len(alike) + int(choices.unlisted[alike].sum()))
        for cap in choices.caps:
            self.model.at_most(total(np.flatnonzero(np.isin(nodes[first], cap.nodes)).tolist()), cap.most)
        self._admitted = {
            each: self.model.variable(int(task.waiting[each]))
            for each in np.flatnonzero(task.waiting).tolist()
            if not task.admits_all
        }
        self._needed = wanted if task.admits_all else task.running * (not task.evicting)
        if limits is None:
            loads = [(variable, demand[each]) for each, variable in self._admitted.items()]
            self._add_room(
                np.arange(size), list(range(len(first))), loads, self._needed.astype(object) @ demand.astype(object)
            )
            return
        placed: defaultdict[int, list[int]] = defaultdict(list)
        for number, members in enumerate(split_by(pool, int(pool.max()) + 1)):
            cells = self._add_pool(members, np.flatnonzero(pool[nodes[first]] == number).tolist(), signatures, limits)
            for signature, variable in cells.items():
                placed[signature].append(variable)
        for each in signatures.tolist():
            admitted = [(self._admitted[each], -1)] if each in self._admitted else []
            self.model.at_least([*total(placed[each]), *admitted], int(self._needed[each]))
        budget.count(2e-5 * len(self.model.upper))

    def _limits(self, signatures: Ints, budget: Budget) -> Ints:
        """(signatures, nodes): the most pods that each node can end with."""
        task = self.task
        limits = np.zeros((len(signatures), len(self._room)), np.int64)
        np.add.at(limits, (np.searchsorted(signatures, task.homes.signature), task.homes.node), 1)
        for limit, each in zip(limits, signatures.tolist(), strict=True):
            budget.count_arrays(20, len(limit))
            most = task.copies(task.problem.start, each) if budget.left else self._room[:, POD_SLOT]
            np.maximum(limit, np.minimum(most, task.problem.wanted[each]), out=limit)
        return limits

    def _pools(self, signatures: Ints) -> Ints:
        """Any division of the nodes gives a true bound. The finest that keeps the model small is used."""
        encoding = self.task.encoding
        masks = {id(mask): mask for mask in (encoding.rules(each).allowed for each in signatures.tolist())}
        allocatable = encoding.resources.allocatable
        pool = np.zeros(len(self._room), np.int64)
        cpu, memory = np.log2(np.maximum(allocatable[:, :2], 1)).T
        shapes = [np.round(memory - cpu), cpu // 2, group_rows(allocatable)[1], group_rows(self._room)[1]]
        for column in [*(self._room > 0).T[3:], *masks.values(), *shapes]:
            finer = group_rows(pool, column)[1]
            if (finer.max() + 1) * len(signatures) <= _MOST_CELLS:
                pool = finer
        return pool

    def _add_pool(self, nodes: Ints, kinds: list[int], signatures: Ints, limits: Ints) -> dict[int, int]:
        """Returns the variable that counts each signature's pods there."""
        model, task, switched = self.model, self.task, self._switched[nodes]
        stock = sum(model.upper[kind] for kind in kinds)
        opened = model.variable(stock)
        model.at_most([(opened, 1), *total(kinds, -1)], 0)
        certain, each_open = limits[:, nodes[~switched]].sum(axis=1), limits[:, nodes[switched]].max(axis=1, initial=0)
        possible = np.minimum(limits[:, nodes] @ (1 + task.choices.unlisted[nodes]), task.problem.wanted[signatures])
        cells = {}
        for signature, most, sure, more in zip(
            signatures.tolist(), possible.tolist(), certain.tolist(), each_open.tolist(), strict=True
        ):
            if most:
                cells[signature] = model.variable(most)
                if more <= _FEW_A_NODE:
                    model.at_most([(cells[signature], 1), (opened, -more)], sure)
        demand = task.encoding.resources.demand
        self._add_room(nodes, kinds, [(variable, demand[each]) for each, variable in cells.items()], demand[0] * 0)
        return cells

    def _add_room(self, nodes: Ints, kinds: list[int], loads: list[tuple[int, Ints]], taken: Ints) -> None:
        for column, room in enumerate(self._room[nodes[~self._switched[nodes]]].T.tolist()):
            terms = [(variable, int(demand[column])) for variable, demand in loads if demand[column]]
            opening = [(kind, -int(self._room[self._kinds[kind][0], column])) for kind in kinds]
            self.model.at_most(terms + [term for term in opening if term[1]], sum(room) - int(taken[column]))

    def _objective(self, level: int) -> tuple[Terms, int]:
        aim = self.task.aims[level]
        if aim.admitted is not None:
            return [
                (variable, int(aim.admitted[each])) for each, variable in self._admitted.items() if aim.admitted[each]
            ], 0
        if aim.paid is not None:
            return [(kind, -int(aim.paid[nodes[0]])) for kind, nodes in enumerate(self._kinds)], 0
        # Each pod of a node that is closed must move.
        kept = [(kind, int(self._residents[nodes[0]])) for kind, nodes in enumerate(self._kinds)]
        return kept, -int(self._residents[self._switched].sum())

    def _model_for(self, level: int, values: tuple[int, ...]) -> Model:
        model = self.model.copy()
        for earlier, value in enumerate(values[:level]):
            terms, constant = self._objective(earlier)
            model.at_least(terms, value - constant)
        return model

    def relax(self, level: int, values: tuple[int, ...], budget: Budget) -> tuple[float, Floats | None]:
        """A bound on an aim while those before it reach `values`; and (nodes,) how much of each node it keeps."""
        objective, constant = self._objective(level)
        relaxation = Relaxation(self._model_for(level, values), objective)
        if not relaxation.solve(budget, dual=True):
            return np.inf, None
        return relaxation.bound(relaxation.duals) + constant, self._kept(relaxation.values)

    def in_whole_nodes(self, level: int, values: tuple[int, ...], budget: Budget) -> tuple[float, Floats | None]:
        """As `relax`, but tighter, for models that are small."""
        if len(self.model.upper) > _MOST_WHOLE_VARIABLES:
            return np.inf, None
        objective, constant = self._objective(level)
        answer = CpSatSearch(self._model_for(level, values), objective).run(budget)
        return (
            (np.inf, None)
            if answer.values is None
            else (answer.bound + constant, self._kept(answer.values.astype(float)))
        )

    def _kept(self, values: Floats) -> Floats:
        """The last node of a kind also stands for those that are not listed, and so may be above 1."""
        kept: Floats = (~self._switched).astype(float)
        for nodes, count in zip(self._kinds, values.tolist(), strict=False):
            kept[nodes] = np.clip(count - np.arange(len(nodes)), 0, 1)
            kept[nodes[-1]] += max(count - len(nodes), 0)
        return kept
