"""Requests against allocatable: the filter, the three strategies and balanced allocation."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import TypeAlias

import numpy as np
from msgspec.structs import replace

from podfit.encoding.arrays import Bools, Floats, Ints
from podfit.encoding.constraints import Capacity, Filter, PlanSteps, StateView
from podfit.encoding.context import Rule
from podfit.encoding.model import Node
from podfit.encoding.profile import Profile
from podfit.encoding.resources import FIRST_COLUMNS, LARGEST, POD_SLOT, ResourceTable, RuleColumn
from podfit.encoding.signatures import Signatures, Traits

BALANCED = "NodeResourcesBalancedAllocation"
Nodes: TypeAlias = Ints | slice


@dataclass(frozen=True, eq=False)
class RequestsFit(Capacity):
    """Free amounts cover the requests, in the given columns. A resource that is not requested is not looked at."""

    columns: range
    modelled = True

    def _requests(self, state: StateView, signature: int) -> list[tuple[int, int]]:
        demand = state.encoding.resources.demand[signature].tolist()
        return [(column, demand[column]) for column in self.columns if demand[column]]

    def copies(self, state: StateView, signature: int) -> Ints:
        most = state.free[:, POD_SLOT]
        for column, amount in self._requests(state, signature):
            most = np.minimum(most, state.free[:, column] // amount)
        return np.maximum(most, 0)

    def passes(self, state: StateView, signature: int) -> Bools:
        if not (requests := self._requests(state, signature)):
            return np.ones(len(state.free), bool)
        (column, amount), *others = requests
        passing = state.free[:, column] >= amount
        for column, amount in others:
            passing &= state.free[:, column] >= amount
        return passing

    def refusals(self, state: StateView, signature: int) -> Iterator[tuple[str, Bools]]:
        for column, amount in self._requests(state, signature):
            name = state.encoding.resources.names[column]
            reason = self.reason or ("Too many pods" if column == POD_SLOT else f"Insufficient {name}")
            yield reason, state.free[:, column] < amount

    def refused_steps(self, replay: PlanSteps, steps: Ints) -> Bools:
        demand = replay.start.encoding.resources.demand
        refused = np.zeros(len(replay.plan), bool)
        for column in self.columns:
            refused |= replay.overdrawing(replay.start.free[:, column], demand[:, column][replay.plan.signature])
        return refused[steps]


class NodeResourcesFit(Rule):
    """The kubelet refuses what does not fit, so this holds even where a profile disables the filter."""

    name = "NodeResourcesFit"

    def filters(self, pod: int, profile: Profile) -> Iterator[Filter]:
        yield self.context.shared(RequestsFit, self.name, "", self.context.resources.spec_columns)


class ResourceRule(Rule):
    """A rule under which each node has an amount of something, and each pod on it uses up a part.

    It becomes a column of the resource table, so every model, bound and search knows it as it knows CPU. As with
    CPU, no profile can turn it off.
    """

    reason: str
    """What a node that has too little says."""

    @staticmethod
    def allocatable(node: Node) -> int:
        raise NotImplementedError

    @staticmethod
    def request(pod: Traits) -> int:
        """Here `pod.spec` has its requests and its priority too."""
        raise NotImplementedError

    @classmethod
    def column(cls, nodes: Sequence[Node], signatures: Signatures) -> RuleColumn:
        pods = (
            replace(signatures.traits[traits], spec=template.spec)
            for traits, template in zip(signatures.traits_of.tolist(), signatures.templates, strict=True)
        )
        allocatable = np.array([min(cls.allocatable(node), LARGEST) for node in nodes], np.int64)
        return RuleColumn(
            cls.name, allocatable, np.array([min(cls.request(pod), LARGEST + 1) for pod in pods], np.int64)
        )

    def filters(self, pod: int, profile: Profile) -> Iterator[Filter]:
        column = self.context.resources.names.index(self.name)
        yield self.context.shared(RequestsFit, self.name, self.reason, range(column, column + 1))


class LoadScores:
    """The two scores that depend on how full a node is. Neither is scaled over the feasible nodes."""

    def __init__(self, resources: ResourceTable, profile: Profile) -> None:
        self._resources = resources
        self._profile = profile
        weights = dict(profile.weights)
        self._fit_weight = weights.get(NodeResourcesFit.name, 0)
        self._balance_weight = weights.get(BALANCED, 0)
        column = {name: number for number, name in enumerate(resources.names) if number != POD_SLOT}
        self._scored = [(column[name], weight) for name, weight in profile.scored_resources if name in column]
        self._balanced = [column[name] for name in profile.balanced_resources if name in column]
        self._capacity: Ints = np.asfortranarray(np.maximum(resources.allocatable, 1))
        self._everywhere = [bool(amounts.all()) for amounts in resources.allocatable.T]

    def by_plugin(self, state: StateView, signature: int, nodes: Nodes, copies: int = 1) -> dict[str, Ints]:
        """Weighted scores for the last of `copies` more pods on each of the nodes."""
        scores = {}
        demand = self._resources.demand[signature].tolist()
        if self._fit_weight:
            scores[NodeResourcesFit.name] = self._fit_weight * self._fit(state, signature, demand, nodes, copies)
        if self._balance_weight and any(demand[column] for column in self._balanced):
            scores[BALANCED] = self._balance_weight * self._balance(state, demand, nodes, copies)
        return scores

    def _counts(self, column: int, demand: list[int]) -> bool:
        """An extended resource is scored only for pods that request it."""
        return column < len(FIRST_COLUMNS) or demand[column] > 0 or self._resources.names[column] == "ephemeral-storage"

    def _offered(self, column: int, nodes: Nodes) -> Bools | bool:
        return self._everywhere[column] or self._resources.allocatable[nodes, column] > 0

    def _fit(self, state: StateView, signature: int, demand: list[int], nodes: Nodes, copies: int) -> Ints:
        strategy = self._profile.strategy
        total = np.zeros(len(state.free[:, 0][nodes]), np.int64)
        weights: Ints | int = 0
        for column, weight in self._scored:
            if not self._counts(column, demand):
                continue
            capacity = self._capacity[:, column][nodes]
            if column < POD_SLOT:
                request = int(self._resources.scoring_demand[signature, column])
                # kube-scheduler 1.34 counts pod-level requests here only once the pod is on the node.
                incoming = state.encoding.templates[signature].spec.container_scoring_requests
                last = min(incoming[column], LARGEST) if incoming else request
                left = state.scoring_free[:, column][nodes] - ((copies - 1) * request + last)
            else:
                left = state.free[:, column][nodes] - copies * demand[column]
            np.maximum(left, 0, out=left)
            score = (left if strategy == "LeastAllocated" else capacity - left) * 100 // capacity
            counted = self._offered(column, nodes)
            if strategy == "RequestedToCapacityRatio":
                score = _shape_table(self._profile.ratio_shape)[score]
                counted = counted & (score > 0)
            total += score * (weight * counted)
            weights = weights + weight * counted
        if strategy == "RequestedToCapacityRatio":
            total = 2 * total + weights
            weights = 2 * weights  # It rounds to the nearest, and the others down.
        total //= np.maximum(weights, 1)
        return total

    def _balance(self, state: StateView, demand: list[int], nodes: Nodes, copies: int) -> Ints:
        """100 x (1 - the standard deviation of the used fractions), in the scheduler's order of float operations."""
        columns = [column for column in self._balanced if self._counts(column, demand)]
        fractions: list[Floats] = []
        for column in columns:
            capacity = self._capacity[:, column][nodes]
            used = capacity - state.free[:, column][nodes]
            used += copies * demand[column]
            fractions.append(np.minimum(used / capacity, 1))
        if len(columns) == 2 and all(self._everywhere[column] for column in columns):
            deviation = np.abs((fractions[0] - fractions[1]) / 2)
        else:
            offered = self._resources.allocatable[nodes][:, columns].T > 0
            count = offered.sum(axis=0)
            table = np.array(fractions)
            mean = (table * offered).sum(axis=0) / np.maximum(count, 1)
            deviation = np.sqrt(((table - mean) ** 2 * offered).sum(axis=0) / np.maximum(count, 1))
            extent = table.max(axis=0, where=offered, initial=0) - table.min(axis=0, where=offered, initial=1)
            deviation = np.where(count == 2, extent / 2, deviation)
        scores: Ints = ((1 - deviation) * 100).astype(np.int64)
        return scores


@cache
def _shape_table(shape: tuple[tuple[int, int], ...]) -> Ints:
    """The score of each utilisation from 0 to 100. Between points it is a line, cut towards the left one."""
    table = np.full(101, 10 * shape[-1][1])
    table[: shape[0][0] + 1] = 10 * shape[0][1]
    for (left, low), (right, high) in pairwise(shape):
        steps = np.arange(right - left + 1)
        table[left : right + 1] = 10 * low + np.sign(high - low) * (10 * abs(high - low) * steps // (right - left))
    return table
