"""Turn an assignment into a plan: an order of binding in which every step passes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from podfit.encoding.arrays import Ints, group_rows, ranks_within, split_by
from podfit.encoding.bindings import Bindings
from podfit.encoding.constraints import Attraction, Exclusion, Skew
from podfit.encoding.state import State
from podfit.solver.budget import Budget
from podfit.solver.couplings import Couplings, counters_of
from podfit.solver.problem import Problem
from podfit.solver.verify.device_packing import with_devices
from podfit.solver.verify.replay import refused_steps

_SPARE_STEPS = 400
"""How many more steps than there are pods the search for an order may take."""


@dataclass(frozen=True)
class Ordered:
    pods: Bindings
    """All the pods. Those of a knot that has no order come with the ones that do not pass last."""
    impossible: list[frozenset[int]]
    """The knots for which no order exists, as far as that was proved."""


def in_order(problem: Problem, couplings: Couplings, pods: Bindings, start: State, budget: Budget) -> Ordered:
    """Signatures come in queue order, but those of one knot come together, and in the order that it needs."""
    traits_of = problem.encoding.signatures.traits_of
    knots = couplings.ordering_groups
    place = np.zeros(len(traits_of), np.int64)
    place[problem.queue[::-1]] = np.arange(len(problem.queue))[::-1]
    place = place[pods.signature]
    turn = np.zeros(len(pods), np.int64)
    rows_of = split_by(traits_of[pods.signature], len(problem.encoding.signatures.traits))
    impossible = []
    scratch = None
    for knot in dict.fromkeys(knots[each] for each in np.unique(traits_of[pods.signature]).tolist() if each in knots):
        rows = np.concatenate([rows_of[traits] for traits in sorted(knot)])
        ties = [each for each in couplings.touching(sorted(knot)) if not isinstance(each, Exclusion)]
        place[rows] = place[rows].min()
        if not couplings.is_simple(knot):
            scratch = scratch or start.copy()
            order, has_none = _OrderSearch(scratch, couplings, ties, pods[rows], budget).run()
            turn[rows[order]] = np.arange(len(rows))
            impossible += [knot] * has_none
        elif isinstance(ties[0], Skew):
            domain = ties[0].counter.topology.counted[pods.node[rows]]
            turn[rows] = start.tally(ties[0].counter)[domain] + ranks_within(domain)
    return Ordered(pods[np.lexsort((turn, place))], impossible)


def valid_part(problem: Problem, couplings: Couplings, pods: Bindings, budget: Budget) -> Bindings:
    """A valid plan with as many of the pods as could be kept."""
    pods, fitted = with_devices(problem.start, pods)
    pods = in_order(problem, couplings, pods[fitted], problem.start_for(pods), budget).pods
    while True:
        dropped = refused_steps(problem.start_for(pods), pods)
        placed = pods[~dropped].counts(len(problem.wanted))
        for quorum in problem.quorums:
            if quorum.broken(placed):
                dropped |= np.isin(pods.signature, quorum.members)
        if not dropped.any():
            return pods
        pods = pods[~dropped]


class _OrderSearch:
    """A depth-first search that tries first the pod that lands in the emptiest domains."""

    def __init__(
        self, state: State, couplings: Couplings, ties: list[Attraction | Skew], pods: Bindings, budget: Budget
    ) -> None:
        self.state = state
        self.ties = ties
        self.budget = budget
        traits = state.encoding.signatures.traits_of[pods.signature]
        topologies = dict.fromkeys(counter.topology for each in ties for counter in counters_of(each))
        domains = [part[pods.node] for topology in topologies for part in (topology.domain, topology.counted)]
        # Pods with the same traits in the same domains are one choice.
        first, choice = group_rows(traits, *domains)
        self.choices = pods[first]
        self.rows = split_by(choice, len(first))
        self.left = np.bincount(choice)
        self.holds = [np.isin(traits[first], list(couplings.holders[each])) for each in ties]
        self.counts = [np.isin(traits[first], list(couplings.members[each])) for each in ties]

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
            self.state.bind(
                int(self.choices.signature[choice]), int(self.choices.node[choice]), int(self.choices.devices[choice])
            )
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
        self.state.remove(self.choices[choice : choice + 1])

    def _options(self) -> list[int]:
        """The choices that pass now, the most promising last."""
        state = self.state
        nodes = self.choices.node
        self.budget.count_arrays(30 * len(self.ties), len(state.free))
        passing = self.left > 0
        harm = np.zeros(len(nodes))
        for tie, holds, counts in zip(self.ties, self.holds, self.counts, strict=True):
            passing &= ~holds | tie.passes(state, 0)[nodes]
            if isinstance(tie, Skew):
                domain = tie.counter.topology.counted[nodes]
                harm += (counts & (domain >= 0)) * (state.tally(tie.counter)[domain] - tie.floor(state) + 0.5 * ~holds)
                # A domain that still has many pods to come cannot wait.
                harm -= counts * np.bincount(domain + 1, self.left * counts)[domain + 1] / (self.left.sum() + 1) / 4
            elif tie.is_first(state):
                harm += counts & ~holds
        options = np.flatnonzero(passing)
        best_last: list[int] = options[np.argsort(-harm[options], kind="stable")].tolist()
        return best_last
