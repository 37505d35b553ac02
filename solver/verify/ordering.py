"""Turn an assignment into a plan: an order of binding in which every step passes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from podfit.encoding.arrays import Ints, group_rows, ranks_within, split_by
from podfit.encoding.bindings import Bindings
from podfit.encoding.constraints import Attraction, Capacity, Exclusion, Skew
from podfit.encoding.state import State
from podfit.solver.budget import Budget
from podfit.solver.couplings import Couplings, counters_of
from podfit.solver.problem import Problem
from podfit.solver.verify.device_packing import with_devices
from podfit.solver.verify.replay import refused_steps

_SPARE_STEPS = 400
"""How many more steps than there are pods the search for an order may take."""
_MOST_PODS_IN_TRIAL = 64


@dataclass(frozen=True)
class Ordered:
    pods: Bindings
    """All the pods. Where some have no valid order, those that do not pass come after those that do."""
    impossible: list[frozenset[int]]
    """Sets of traits whose pods are proved to have no valid order on their nodes, wherever the other pods are."""


def in_order(problem: Problem, pods: Bindings, start: State, budget: Budget) -> Ordered:
    """Signatures come in queue order, but those of an ordering group come together, in the order that it needs."""
    couplings = problem.couplings
    traits_of = problem.encoding.signatures.traits_of
    first_in_queue = np.zeros(len(traits_of), np.int64)
    first_in_queue[problem.queue[::-1]] = np.arange(len(problem.queue))[::-1]
    place = first_in_queue[pods.signature]
    rank_in_group = np.zeros(len(pods), np.int64)
    rows_of = split_by(traits_of[pods.signature], len(problem.encoding.signatures.traits))
    groups = (couplings.ordering_groups.get(each) for each in np.unique(traits_of[pods.signature]).tolist())
    impossible = []
    scratch = None
    for group in dict.fromkeys(filter(None, groups)):
        rows = np.concatenate([rows_of[traits] for traits in sorted(group)])
        constraints = [each for each in couplings.touching(sorted(group)) if not isinstance(each, Exclusion)]
        place[rows] = place[rows].min()
        if not couplings.is_simple(group):
            scratch = scratch or start.copy()
            order, has_none = _OrderSearch(scratch, couplings, constraints, pods[rows], budget).run()
            rank_in_group[rows[order]] = np.arange(len(rows))
            if has_none:
                impossible.append(group)
        elif isinstance(constraints[0], Skew):
            domain = constraints[0].counter.topology.counted[pods.node[rows]]
            rank_in_group[rows] = start.tally(constraints[0].counter)[domain] + ranks_within(domain)
    ordered = Ordered(pods[np.lexsort((rank_in_group, place))], impossible)
    return _reordered_within_nodes(ordered, start, budget) if start.encoding.opaque_filters(pods.signature) else ordered


def _reordered_within_nodes(ordered: Ordered, start: State, budget: Budget) -> Ordered:
    """Change the order among the pods of each node that refuses one. Under an opaque `Capacity`, that may help."""
    pods = ordered.pods
    budget.count_arrays(10 * len(pods), len(start.free))
    order = np.arange(len(pods))
    impossible = ordered.impossible.copy()
    state = start.copy()
    for node in np.unique(pods.node[refused_steps(start, pods)]).tolist():
        if not budget.left:
            break
        steps = np.flatnonzero(pods.node == node)
        within = _order_on_node(state, pods[steps], budget)
        if within is None:
            impossible.append(frozenset(start.encoding.signatures.traits_of[pods.signature[steps]].tolist()))
        else:
            order[steps] = steps[within]
            order[steps] = order[steps][_order_by_trial(state, pods[order[steps]], budget)]
    return Ordered(pods[order], impossible)


def _order_on_node(state: State, pods: Bindings, budget: Budget) -> list[int] | None:
    """An order in which one node's pods pass every opaque `Capacity`; None if there is none. `state` ends unchanged.

    It is built from the end. A pod that passes beside all the others may as well come last, because the others then
    find no less room.
    """
    pods = state.add(pods)
    node = int(pods.node[0])
    signatures = pods.signature.tolist()
    devices = pods.devices.tolist()

    def can_be_last(row: int) -> bool:
        budget.count_arrays(20, len(state.free))
        state.unbind(signatures[row], node, devices[row])
        opaque = state.encoding.rules(signatures[row]).opaque
        passes = all(each.passes(state, signatures[row])[node] for each in opaque if isinstance(each, Capacity))
        state.bind(signatures[row], node, devices[row])
        return passes

    left = list(range(len(pods)))
    backwards = []
    while (last := next(filter(can_be_last, reversed(left)), None)) is not None:
        state.unbind(signatures[last], node, devices[last])
        left.remove(last)
        backwards.append(last)
    state.remove(pods[np.array(left, np.int64)])
    return None if left else backwards[::-1]


def _order_by_trial(state: State, pods: Bindings, budget: Budget) -> list[int]:
    """An order in which one node's pods pass their other opaque filters, or else as given. `state` ends unchanged.

    Under such a filter a pod's effect may depend on when it comes, as when it takes the first device that suits it.
    """
    node = int(pods.node[0])
    signatures = pods.signature.tolist()
    devices = pods.devices.tolist()
    as_given = list(range(len(pods)))
    filters = state.encoding.opaque_filters(pods.signature)
    if len(pods) > _MOST_PODS_IN_TRIAL or all(isinstance(each, Capacity) for each in filters):
        return as_given
    steps = iter(range(_MOST_PODS_IN_TRIAL * 2))

    def complete(left: list[int]) -> list[int] | None:
        if not left:
            return []
        for signature, row in {signatures[row]: row for row in reversed(left)}.items():
            if next(steps, None) is None or not budget.left:
                break
            budget.count_arrays(40, len(state.free))
            if all(each.passes(state, signature)[node] for each in state.encoding.rules(signature).opaque):
                bound = state.bind(signature, node, devices[row])
                rest = complete([each for each in left if each != row])
                state.unbind(signature, node, bound)
                if rest is not None:
                    return [row, *rest]
        return None

    return complete(as_given) or as_given


def valid_part(problem: Problem, pods: Bindings, budget: Budget) -> Bindings:
    """A valid plan with as many of the pods as could be kept."""
    pods, fitted = with_devices(problem.start, pods)
    pods = in_order(problem, pods[fitted], problem.start_for(pods), budget).pods
    while True:
        dropped = refused_steps(problem.start_for(pods), pods)
        for quota in problem.quotas:
            usage = quota.usage[pods.signature] * ~dropped
            dropped |= (usage > 0) & (np.cumsum(usage) > quota.most)
        placed = pods[~dropped].counts(len(problem.wanted))
        for quorum in problem.quorums:
            if quorum.broken(placed):
                dropped |= np.isin(pods.signature, quorum.members)
        if not dropped.any():
            return pods
        pods = pods[~dropped]


class _OrderSearch:
    """A depth-first search for the order of an ordering group. It tries first the pod for the emptiest domains."""

    def __init__(
        self, state: State, couplings: Couplings, constraints: list[Attraction | Skew], pods: Bindings, budget: Budget
    ) -> None:
        self.state = state
        self.constraints = constraints
        self.budget = budget
        traits = state.encoding.signatures.traits_of[pods.signature]
        topologies = dict.fromkeys(counter.topology for each in constraints for counter in counters_of(each))
        domains = [part[pods.node] for topology in topologies for part in (topology.domain, topology.counted)]
        # Pods with the same traits in the same domains are one choice.
        first, choice = group_rows(traits, *domains)
        self.choices = pods[first]
        self.rows = split_by(choice, len(first))
        self.left = np.bincount(choice)
        self.holds = [np.isin(traits[first], list(couplings.holders[each])) for each in constraints]
        self.counts = [np.isin(traits[first], list(couplings.members[each])) for each in constraints]

    def run(self) -> tuple[Ints, bool]:
        """An order of all the pods that passes for as long as could be found; and whether none passes throughout."""
        size = int(self.left.sum())
        path: list[int] = []
        best: list[int] = []
        seen: set[bytes] = set()
        stack = [self._options()]
        while stack and len(path) < size and len(seen) < size + _SPARE_STEPS and self.budget.left:
            if not stack[-1]:
                best = max(best, path.copy(), key=len)
                stack.pop()
                if path:
                    self._take_back(path.pop())
                continue
            choice = stack[-1].pop()
            self.left[choice] -= 1
            self.state.bind(*self._binding(choice))
            path.append(choice)
            key = self.left.tobytes()
            stack.append([] if key in seen else self._options())
            seen.add(key)
        best = max(best, path.copy(), key=len)
        for choice in path:
            self._take_back(choice)
        chosen = np.array(best, np.int64)
        order = np.array(
            [self.rows[choice][rank] for choice, rank in zip(best, ranks_within(chosen), strict=True)], np.int64
        )
        return np.concatenate([order, np.setdiff1d(np.arange(size), order)]), not stack

    def _take_back(self, choice: int) -> None:
        self.left[choice] += 1
        self.state.unbind(*self._binding(choice))

    def _binding(self, choice: int) -> tuple[int, int, int]:
        """The signature, the node and the devices of one pod of a choice."""
        return int(self.choices.signature[choice]), int(self.choices.node[choice]), int(self.choices.devices[choice])

    def _options(self) -> list[int]:
        """The choices that pass now, the most promising last."""
        state = self.state
        nodes = self.choices.node
        self.budget.count_arrays(30 * len(self.constraints), len(state.free))
        passing = self.left > 0
        harm = np.zeros(len(nodes))
        for constraint, holds, counts in zip(self.constraints, self.holds, self.counts, strict=True):
            passing &= ~holds | constraint.passes(state, 0)[nodes]
            if isinstance(constraint, Skew):
                domain = constraint.counter.topology.counted[nodes]
                harm += (counts & (domain >= 0)) * (
                    state.tally(constraint.counter)[domain] - constraint.floor(state) + 0.5 * ~holds
                )
                # A domain that still has many pods to come cannot wait.
                harm -= counts * np.bincount(domain + 1, self.left * counts)[domain + 1] / (self.left.sum() + 1) / 4
            elif constraint.is_first(state):
                harm += counts & ~holds
        options = np.flatnonzero(passing)
        best_last: list[int] = options[np.argsort(-harm[options], kind="stable")].tolist()
        return best_last
