"""Requests against allocatable: the filter, the three strategies and balanced allocation."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np
from msgspec.structs import replace

from podfit.encoding.arrays import Bools, Floats, Ints
from podfit.encoding.constraints import Capacity, Filter, PlanSteps, StateView
from podfit.encoding.context import Rule
from podfit.encoding.model import Node
from podfit.encoding.profile import Profile
from podfit.encoding.resources import FIRST_COLUMNS, LARGEST, POD_SLOT, ResourceTable, RuleColumn
from podfit.encoding.signatures import Signatures, Traits
from podfit.encoding.spec import PodSpec
from podfit.encoding.versions import SCORES_CHANGE_IN_BALANCE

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
            is_short = state.free[:, column] < amount
            if column in state.encoding.resources.served_by_class:
                # There it is DynamicResources that refuses the pod.
                is_short &= ~state.encoding.resources.served_by_class[column]
            yield reason, is_short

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


class _NodeLoad(NamedTuple):
    """For one resource, what is used on each node before a pod comes, what the pod requests, and what there is."""

    used: Ints
    request: Ints | int
    capacity: Ints


class PlainLoad(NamedTuple):
    """Load scores of the default form: LeastAllocated and the balance, both of CPU and memory alike."""

    fit_weight: int
    balance_weight: int
    scores_change_in_balance: bool


class LoadScores:
    """The two scores that depend on how full a node is. Neither is scaled over the feasible nodes."""

    def __init__(self, resources: ResourceTable, profile: Profile, minor_version: int) -> None:
        self._scores_change_in_balance = minor_version >= SCORES_CHANGE_IN_BALANCE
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
        self.plain: PlainLoad | None = None
        """Set if the scores have that form on every node."""
        is_alike = sorted(self._scored) == [(0, 1), (1, 1)] and sorted(self._balanced) == [0, 1]
        if profile.strategy == "LeastAllocated" and is_alike and all(self._everywhere[:2]):
            self.plain = PlainLoad(self._fit_weight, self._balance_weight, self._scores_change_in_balance)

    def by_plugin(self, state: StateView, signature: int, nodes: Nodes, copies: int = 1) -> dict[str, Ints]:
        """Weighted scores for the last of `copies` more pods on each of the nodes."""
        scores = {}
        demand = self._resources.demand[signature].tolist()
        if self._fit_weight:
            scores[NodeResourcesFit.name] = self._fit_weight * self._fit(state, signature, demand, nodes, copies)
        if self._balance_weight and any(demand[column] for column in self._balanced):
            scores[BALANCED] = self._balance_weight * self._balance(state, demand, nodes, copies)
        return scores

    def total(self, state: StateView, signature: int, nodes: Ints, copies: int = 1) -> Ints:
        """The sum of `by_plugin`. The usual scores take both resources at once, in a third of the operations."""
        if self.plain is None or self._scores_change_in_balance:
            return sum(self.by_plugin(state, signature, nodes, copies).values(), np.zeros(len(nodes), np.int64))
        capacity = self._capacity.T[:POD_SLOT].take(nodes, axis=1)
        left = state.scoring_free.T.take(nodes, axis=1)
        incoming = self.incoming_requests(state.encoding.templates[signature].spec)
        left -= ((copies - 1) * self._resources.scoring_demand[signature] + incoming)[:, None]
        np.maximum(left, 0, out=left)
        left *= 100
        left //= capacity
        total: Ints = self._fit_weight * ((left[0] + left[1]) >> 1)
        demand = self._resources.demand[signature, :POD_SLOT, None]
        if demand.item(0) or demand.item(1):
            used = capacity - state.free.T[:POD_SLOT].take(nodes, axis=1) + copies * demand
            total += self._balance_weight * _balance_score(list(np.minimum(used / capacity, 1)), [True, True])
        return total

    def in_parallel(self, free: Ints, scoring_free: Ints, signatures: Ints, incoming: Ints, nodes: Ints) -> Ints:
        """(states, nodes): the sum of `by_plugin` for one more pod in each of many states.

        `free` and `scoring_free` are (resources, states, nodes). `signatures` has each state's pod, and `incoming`
        (states, 2) its `incoming_requests`.
        """
        demand = self._resources.demand[signatures].T[:, :, None]
        total = np.zeros(free.shape[1:], np.int64)

        def counted(column: int) -> Bools | bool:
            offered = self._offered(column, nodes)
            return offered if self._always_counts(column) else offered & (demand[column] > 0)

        if self._fit_weight:
            scored = []
            for column, weight in self._scored:
                if column < POD_SLOT:
                    left = scoring_free[column] - incoming[:, column, None]
                else:
                    left = free[column] - demand[column]
                scored.append((left, self._capacity[nodes, column], weight, counted(column)))
            total += self._fit_weight * self._strategy_score(scored)
        if self._balance_weight and self._balanced:
            usage = []
            for column in self._balanced:
                capacity = self._capacity[nodes, column]
                usage.append(_NodeLoad(capacity - free[column], demand[column], capacity))
            balance = self._balance_with_pod(usage, [counted(column) for column in self._balanced])
            total += self._balance_weight * demand[self._balanced].any(axis=0) * balance
        return total

    def incoming_requests(self, spec: PodSpec) -> tuple[int, int]:
        """The CPU and memory that a pod is scored with. kube-scheduler counts pod-level requests only later."""
        cpu, memory = spec.container_scoring_requests or spec.scoring_requests
        return min(cpu, LARGEST), min(memory, LARGEST)

    def _always_counts(self, column: int) -> bool:
        """An extended resource is scored only for pods that request it."""
        return column < len(FIRST_COLUMNS) or self._resources.names[column] == "ephemeral-storage"

    def _offered(self, column: int, nodes: Nodes) -> Bools | bool:
        return self._everywhere[column] or self._resources.allocatable[nodes, column] > 0

    def _fit(self, state: StateView, signature: int, demand: list[int], nodes: Nodes, copies: int) -> Ints:
        scored = []
        incoming = self.incoming_requests(state.encoding.templates[signature].spec)
        for column, weight in self._scored:
            if column < POD_SLOT:
                request = int(self._resources.scoring_demand[signature, column])
                left = state.scoring_free[:, column][nodes] - ((copies - 1) * request + incoming[column])
            elif demand[column] or self._always_counts(column):
                left = state.free[:, column][nodes] - copies * demand[column]
            else:
                continue
            scored.append((left, self._capacity[:, column][nodes], weight, self._offered(column, nodes)))
        return self._strategy_score(scored) if scored else np.zeros(len(state.free[:, 0][nodes]), np.int64)

    def _strategy_score(self, resources: list[tuple[Ints, Ints, int, Bools | bool]]) -> Ints:
        """For each resource: what would be left of it, the capacity, its weight, and the nodes on which it counts."""
        strategy = self._profile.strategy
        total: Ints | int = 0
        weights: Ints | int = 0
        for left, capacity, weight, counted in resources:
            np.maximum(left, 0, out=left)
            score = (left if strategy == "LeastAllocated" else capacity - left) * 100 // capacity
            if strategy == "RequestedToCapacityRatio":
                score = _shape_table(self._profile.ratio_shape)[score]
                counted = counted & (score > 0)
            total = total + score * (weight * counted)
            weights = weights + weight * counted
        if strategy == "RequestedToCapacityRatio":
            total = 2 * total + weights
            weights = 2 * weights  # It rounds to the nearest, and the others down.
        mean: Ints = total // np.maximum(weights, 1)
        return mean

    def _balance(self, state: StateView, demand: list[int], nodes: Nodes, copies: int) -> Ints:
        columns = [column for column in self._balanced if demand[column] or self._always_counts(column)]
        usage = []
        for column in columns:
            capacity = self._capacity[:, column][nodes]
            used = capacity - state.free[:, column][nodes]
            used += (copies - 1) * demand[column]
            usage.append(_NodeLoad(used, demand[column], capacity))
        return self._balance_with_pod(usage, [self._offered(column, nodes) for column in columns])

    def _balance_with_pod(self, usage: list[_NodeLoad], counted: list[Bools | bool]) -> Ints:
        """The node's balance with the pod or, from 1.36, 75 plus half of what the pod changes that by.

        A pod that takes a node from a balance of 80 to one of 100 scores 100 up to 1.35, and 85 from 1.36.
        """
        after = _balance_score([np.minimum((each.used + each.request) / each.capacity, 1) for each in usage], counted)
        if not self._scores_change_in_balance:
            return after
        before = _balance_score([np.minimum(each.used / each.capacity, 1) for each in usage], counted)
        return 50 + (50 + after - before) // 2


def _balance_score(fractions: list[Floats], counted: list[Bools | bool]) -> Ints:
    """100 x (1 - the standard deviation of the used fractions), in the scheduler's order of float operations."""
    if len(fractions) == 2 and all(each is True for each in counted):
        deviation = np.abs((fractions[0] - fractions[1]) / 2)
    else:
        table = np.array(fractions)
        offered = np.array([np.broadcast_to(each, table.shape[1:]) for each in counted])
        count = offered.sum(axis=0)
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
