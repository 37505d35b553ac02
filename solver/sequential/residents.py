"""The pods that preemption may evict, and the harm of preempting on each of many nodes, worked out at once."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from podfit.encoding.arrays import Bools, Floats, Ints, ranks_within, split_by

Harm: TypeAlias = tuple[float, ...]
"""Budgets broken, top priority, sum of priorities, victims, and minus the earliest start at the top priority."""
_PRIORITY_OFFSET = 2**31
"""The scheduler adds it to each priority, so that one more victim never lowers the sum."""
_NO_POD = np.iinfo(np.int64).max
_NO_BUDGET = -1
SEVERAL_BUDGETS = -2


class Resident(NamedTuple):
    """A bound pod."""

    pod: Hashable
    """The caller's name for it."""
    signature: int
    node: int
    devices: int
    priority: int
    started: float
    budgets: tuple[str, ...]
    """The PodDisruptionBudgets that select it."""


def importance(pod: Resident) -> tuple[int, float]:
    """Sorts pods as the scheduler tries to spare them: by priority, and then the oldest first."""
    return -pod.priority, pod.started


def harm_of(victims: Sequence[Resident], violations: int) -> Harm:
    """The scheduler preempts on the candidate with the least."""
    top = max(each.priority for each in victims)
    total = sum(each.priority + _PRIORITY_OFFSET for each in victims)
    return violations, top, total, len(victims), -min(each.started for each in victims if each.priority == top)


class LowerPods(NamedTuple):
    """The residents below some priority, node by node and by `importance`. Each array is (pods,)."""

    position: Ints
    """Of the pod's node, among the nodes that were asked about."""
    signature: Ints
    priority: Ints
    started: Floats
    budget: Ints
    """The table's number for the one that selects it; negative if none does, or `SEVERAL_BUDGETS`."""


class ResidentTable:
    """Keeps each node's residents from one preemption to the next. Call `forget` for a node whose pods change."""

    def __init__(self, nodes: int, list_residents: Callable[[int], Sequence[Resident]]) -> None:
        self._list_residents = list_residents
        self._residents: dict[int, Sequence[Resident]] = {}
        self._budget_numbers: dict[str, int] = {}
        self._budget_names: list[str] = []
        self._is_in_arrays = np.zeros(nodes, bool)
        self._priority = np.zeros((nodes, 0), np.int64)
        """(nodes, most pods on one), as are the next three. Each row is filled up with `_NO_POD`."""
        self._signature = np.zeros((nodes, 0), np.int64)
        self._started = np.zeros((nodes, 0))
        self._budget = np.zeros((nodes, 0), np.int64)

    def on(self, node: int) -> Sequence[Resident]:
        if node not in self._residents:
            self._residents[node] = self._list_residents(node)
        return self._residents[node]

    def forget(self, node: int) -> None:
        self._residents.pop(node, None)
        self._is_in_arrays[node] = False

    def below(self, priority: int, nodes: Ints) -> LowerPods:
        for node in nodes[~self._is_in_arrays[nodes]].tolist():
            self._put_in_arrays(node)
        position, slot = np.divmod(np.flatnonzero(self._priority[nodes] < priority), max(self._priority.shape[1], 1))
        cells = nodes[position], slot
        return LowerPods(
            position, self._signature[cells], self._priority[cells], self._started[cells], self._budget[cells]
        )

    def protected(self, pods: LowerPods, allowed: Callable[[str], int]) -> Bools:
        """(pods,): those that would break their one budget, if all of their node's were evicted in this order."""
        selected = np.flatnonzero(pods.budget >= 0)
        budget = pods.budget[selected]
        disruptions = np.bincount(budget)
        numbers = np.flatnonzero(disruptions)
        disruptions[numbers] = [allowed(self._budget_names[number]) for number in numbers.tolist()]
        earlier = ranks_within(pods.position[selected] * len(disruptions) + budget)
        is_protected = np.zeros(len(pods.budget), bool)
        is_protected[selected] = earlier >= disruptions[budget]
        return is_protected

    def _put_in_arrays(self, node: int) -> None:
        pods = sorted(self.on(node), key=importance)
        if (missing := len(pods) - self._priority.shape[1]) > 0:
            widening = (0, 0), (0, missing)
            self._priority = np.pad(self._priority, widening, constant_values=_NO_POD)
            self._signature = np.pad(self._signature, widening)
            self._started = np.pad(self._started, widening)
            self._budget = np.pad(self._budget, widening)
        self._priority[node, len(pods) :] = _NO_POD
        self._priority[node, : len(pods)] = [each.priority for each in pods]
        self._signature[node, : len(pods)] = [each.signature for each in pods]
        self._started[node, : len(pods)] = [each.started for each in pods]
        self._budget[node, : len(pods)] = [self._number_of(each.budgets) for each in pods]
        self._is_in_arrays[node] = True

    def _number_of(self, budgets: tuple[str, ...]) -> int:
        if len(budgets) != 1:
            return SEVERAL_BUDGETS if budgets else _NO_BUDGET
        (name,) = budgets
        if name not in self._budget_numbers:
            self._budget_numbers[name] = len(self._budget_names)
            self._budget_names.append(name)
        return self._budget_numbers[name]


def victims_by_requests(pods: LowerPods, is_protected: Bools, demand: Ints, spare: Ints) -> Bools:
    """(pods,): those that must go if each in turn stays where it can, the protected ones first.

    `demand` (resources, pods) is what each holds. `spare` (resources, nodes) is what a node would have left with the
    preemptor and none of these pods, and is used up.
    """
    order = np.argsort(2 * pods.position + ~is_protected, kind="stable")
    turns = np.arange(len(order)) - np.searchsorted(pods.position, pods.position)
    is_victim = np.zeros(len(order), bool)
    for places in split_by(turns, int(turns.max(initial=-1)) + 1):
        tried = order[places]
        nodes = pods.position[tried]
        left = spare.take(nodes, axis=1) - demand.take(tried, axis=1)
        stays = left.min(axis=0, initial=0) == 0
        spare[:, nodes[stays]] = left[:, stays]
        is_victim[tried] = ~stays
    return is_victim


def harm_by_node(pods: LowerPods, is_protected: Bools, is_victim: Bools, nodes: int) -> Floats:
    """(nodes, 5): `harm_of` each node's victims, and infinity where it has none."""
    harm = np.full((nodes, 5), np.inf)
    position = pods.position[is_victim]
    priority = pods.priority[is_victim]
    positions, first, counts = np.unique(position, return_index=True, return_counts=True)
    harm[positions, 0] = np.bincount(position, is_protected[is_victim])[positions]
    harm[positions, 1] = priority[first]
    harm[positions, 2] = np.bincount(position, priority + _PRIORITY_OFFSET)[positions]
    harm[positions, 3] = counts
    harm[positions, 4] = -pods.started[is_victim][first]
    return harm
