"""A layout to work on: pods are lifted off nodes, and seated again by pushing others aside where need be."""

from __future__ import annotations

import numpy as np

from podfit.encoding.arrays import Bools, Floats, Ints, split_by
from podfit.encoding.bindings import Bindings
from podfit.encoding.constraints import Attraction, Exclusion, Skew
from podfit.solver.budget import Budget
from podfit.solver.moves.task import NOWHERE, Task
from podfit.solver.sequential.runs import Placer

_NODES_FOR_SWAPS, _NODES_FOR_CLEARING = 150, 3
_HOME_ADVANTAGE = 1.5
"""Pushing aside a pod that has not moved yet costs a move, so it counts as this many times its size."""


class Board:
    """The filters are asked as if the pods that are on no node were pending. Whether steps lead there is left open."""

    def __init__(self, task: Task, layout: Bindings, rng: np.random.Generator) -> None:
        self.task, self.rng, self.state = task, rng, task.state_of(layout)
        self.node, self.devices = layout.node.copy(), layout.devices.copy()
        self.demand = task.encoding.resources.demand
        self.open: Bools = self.state.present & (task.used(layout) | ~task.choices.closable)
        self.loose: Bools = np.ones(len(layout), bool)
        """(pods,): those that may be pushed aside."""
        self.loose[len(layout) - len(task.targets) :] = False
        self._ties = rng.permutation(len(self.open))

    @property
    def layout(self) -> Bindings:
        return Bindings(self.task.signature, self.node.copy(), self.devices.copy())

    def set_open(self, is_open: Bools) -> None:
        self.open = is_open
        if self.task.optional.any():
            self.state.set_present(self.task.now.present & (is_open | ~self.task.optional))

    def on(self, nodes: Ints | list[int]) -> Ints:
        chosen = np.zeros(len(self.open) + 1, bool)
        chosen[nodes] = True
        return np.flatnonzero(chosen[self.node])

    def waiting(self, pods: Ints) -> Ints:
        return pods[np.flatnonzero(self.node[pods] == NOWHERE)]

    def lift(self, pods: Ints) -> None:
        pods = pods[self.node[pods] != NOWHERE]
        lifted = Bindings(self.task.signature[pods], self.node[pods], self.devices[pods])
        if len(pods) > 8:
            self.state.remove(lifted)
        else:
            for row in zip(lifted.signature.tolist(), lifted.node.tolist(), lifted.devices.tolist(), strict=True):
                self.state.unbind(*row)
        self.node[pods], self.devices[pods] = NOWHERE, 0

    def put(self, pod: int, node: int, devices: int = 0) -> None:
        self.node[pod], self.devices[pod] = node, self.state.bind(int(self.task.signature[pod]), node, devices)

    def reset(self, layout: Bindings, pods: Ints | None = None) -> None:
        """Put those pods, or all, where a layout has them."""
        if pods is None:
            pods = np.flatnonzero((self.node != layout.node) | (self.devices != layout.devices))
        self.lift(pods)
        self.state.add(layout[pods[layout.node[pods] != NOWHERE]])
        self.node[pods], self.devices[pods] = layout.node[pods], layout.devices[pods]

    def restore(self, nodes: Ints) -> Ints:
        """Open nodes and give them back the pods that they have now. Returns the pods that made way.

        So do the moved pods whose spread or affinity was judged while those were away.
        """
        task, is_open = self.task, self.open.copy()
        is_open[nodes] = True
        self.set_open(is_open)
        there, natives = self.on(nodes), np.flatnonzero(np.isin(task.initial.node, nodes))
        traits_of, away = task.encoding.signatures.traits_of, self.node != task.initial.node
        if tied := [
            one
            for each in set(traits_of[task.signature[natives[away[natives]]]].tolist())
            for one in task.couplings.ordering_groups.get(each, ())
        ]:
            there = np.union1d(there, np.flatnonzero(away & np.isin(traits_of, tied)[task.signature]))
        self.lift(there)
        self.reset(task.initial, natives)
        return self.waiting(there)

    def fill(self, pods: Ints, budget: Budget, snug: bool = True) -> Ints:
        """Seat the pods that fit as things are, the largest first. Returns the others."""
        task = self.task
        placer = Placer(self.state, task.ranking(snug), self._ties, budget)
        signatures, group = np.unique(task.signature[pods], return_inverse=True)
        rows = split_by(group, len(signatures))
        for index in np.argsort(-task.size[signatures], kind="stable").tolist():
            bound = placer.place(int(signatures[index]), len(rows[index]), self.open)
            seated = pods[rows[index][: len(bound)]]
            self.node[seated], self.devices[seated] = bound.node, bound.devices
        return self.waiting(pods)

    def seat(self, pods: Ints, patience: int, budget: Budget) -> Ints:
        """Each pod that finds no room takes that of smaller ones, which then look for room in turn.

        A pod that often finds none counts as larger each time, so that the search does not go round in circles. It
        ends when that many turns have not brought the waiting pods' size to a new low, and returns those pods.
        """
        task, waiting = self.task, self.fill(pods, budget).tolist()
        weight, ranking = task.size**1.3, task.ranking(True)
        lowest, waited, at_lowest = np.inf, 0, self.layout
        while waiting and waited < patience and budget.left:
            sizes = task.size[task.signature[waiting]]
            if sizes.sum() < lowest * 0.999:
                lowest, waited, at_lowest = sizes.sum(), 0, self.layout
            pod = waiting.pop(int((sizes * self.rng.uniform(0.3, 1, len(sizes))).argmax()))
            signature = int(task.signature[pod])
            budget.count_arrays(60, len(self.open))
            if len(nodes := np.flatnonzero(self.state.feasible(signature) & self.open)):
                self.put(pod, int(nodes[ranking.load(self.state, signature, nodes, 1).argmax()]))
                continue
            waited += 1
            weight[signature] *= 1.15
            budget.count_arrays(300, len(self.node) // 30)
            waiting += self._push_in(pod, weight)
        if waiting and task.size[task.signature[waiting]].sum() > lowest:
            involved = np.union1d(waiting, np.flatnonzero(self.node != at_lowest.node))
            self.reset(at_lowest)
            waiting = np.union1d(involved, pods).tolist()
        return np.array([pod for pod in waiting if self.node[pod] == NOWHERE], np.int64)

    def hopeful(self, signature: int) -> Bools:
        """(nodes,): the open ones on which only the pods that are there could keep a pod off."""
        rules, start = self.task.encoding.rules(signature), self.task.problem.start
        hopeful: Bools = rules.allowed & self.open
        for column in np.flatnonzero(self.demand[signature]).tolist():
            hopeful &= start.free[:, column] >= self.demand[signature, column]
        for each in rules.changing:
            if isinstance(each, Exclusion) and each.counter.topology.per_node:
                hopeful &= each.passes(start, signature)
            elif isinstance(each, Attraction | Skew | Exclusion):
                hopeful &= each.passes(self.state, signature)
        return hopeful

    def _push_in(self, pod: int, weight: Floats) -> list[int]:
        """Returns the pods that are left waiting: the pod itself, if it found no place."""
        task, signature = self.task, int(self.task.signature[pod])
        nodes = np.flatnonzero(self.hopeful(signature))
        slack = np.clip(self.state.free[nodes], 0, self.demand[signature]) @ task.weights + 0.01 * task.size[signature]
        nodes = nodes[np.argsort(self.rng.exponential(size=len(nodes)) / slack**2)[:_NODES_FOR_SWAPS]]
        others = self.on(nodes)
        others = others[self.loose[others] & (task.signature[others] != signature)]
        theirs, where = task.signature[others], self.node[others]
        cost = weight[theirs] * np.where(where == task.initial.node[others], _HOME_ADVANTAGE, 1)
        cost *= self.rng.uniform(1, 1.1, len(cost))
        enough = np.ones(len(others), bool)
        for column in np.flatnonzero(self.demand[signature]).tolist():
            enough &= (
                self.state.free[:, column][where] + self.demand[:, column][theirs] >= self.demand[signature, column]
            )
        for each in task.encoding.rules(signature).of_kind(Exclusion):
            enough &= (
                self.state.tally(each.counter)[each.counter.topology.domain[where]]
                == task.members(each.counter)[theirs]
            )
        swap = [int(np.flatnonzero(enough)[cost[enough].argmin()])] if enough.any() else []
        options = [np.array(swap)] if swap and not task.encoding.devices else []
        for node in {*nodes[:_NODES_FOR_CLEARING].tolist(), *where[swap * bool(task.encoding.devices)].tolist()}:
            there = np.flatnonzero(where == node)
            if (chosen := self.in_the_way(signature, node, others[there], cost[there])) is not None and len(chosen):
                options.append(there[chosen])
        if not options:
            return [pod]
        rows = min(options, key=lambda rows: cost[rows].sum())
        pushed: list[int] = others[rows].tolist()
        return pushed if self.replace(pod, int(where[rows[0]]), others[rows]) else [pod]

    def replace(self, pod: int, node: int, others: Ints) -> bool:
        """Lift the others and put the pod on the node, if it passes then."""
        before = list(zip(others.tolist(), self.node[others].tolist(), self.devices[others].tolist(), strict=True))
        self.lift(others)
        if passes := bool(self.state.feasible(int(self.task.signature[pod]))[node]):
            self.put(pod, node)
        else:
            for place in before:
                self.put(*place)
        return passes

    def in_the_way(self, signature: int, node: int, residents: Ints, cost: Floats) -> Ints | None:
        """Positions of cheap residents that free enough of a node for a pod; None if not even all of them do."""
        task, need = self.task, self.demand[signature]
        theirs = task.signature[residents]
        taken = self._on_the_devices(signature, node, residents) if task.encoding.devices else np.zeros(len(cost), bool)
        for each in task.encoding.rules(signature).of_kind(Exclusion):
            taken |= task.members(each.counter)[theirs] & (each.counter.topology.domain[node] >= 0)
        short = np.where(need > 0, need - self.state.free[node] - self.demand[theirs[taken]].sum(axis=0), 0)
        columns = np.flatnonzero(short > 0)
        if not len(columns):
            return np.flatnonzero(taken)
        gives, short = self.demand[theirs][:, columns] / short[columns], np.ones(len(columns)) - 1e-12
        chosen = []
        while short.max() > 0:
            relief = np.minimum(gives, np.maximum(short, 0)).sum(axis=1) * ~taken
            if not relief.any():
                return None
            chosen.append(int((relief / cost).argmax()))
            taken[chosen[-1]], short = True, short - gives[chosen[-1]]
        for spared in sorted(chosen[:-1], key=lambda row: -cost[row]):
            if (short + gives[spared]).max() <= 0:
                taken[spared], short = False, short + gives[spared]
        return np.flatnonzero(taken)

    def _on_the_devices(self, signature: int, node: int, residents: Ints) -> Bools:
        """The residents to lift from the emptiest GPUs, the largest shares first."""
        devices, taken = self.task.encoding.devices, np.zeros(len(residents), bool)
        assert devices is not None
        free, need = self.state.devices[node, : devices.installed[node]].copy(), devices.need(signature, node)
        shares = devices.need(self.task.signature[residents], np.full(len(residents), node))
        for number in np.argsort(-free[:, -1], kind="stable")[: devices.count[signature]].tolist():
            users = np.flatnonzero(self.devices[residents] >> number & 1)
            for row in users[np.argsort(-shares[users, -1], kind="stable")].tolist():
                if (free[number] < need).any():
                    taken[row], free[number] = True, free[number] + shares[row]
        return taken
