"""The most pods of a signature that any valid plan puts on each node."""

from __future__ import annotations

import numpy as np

from podfit.encoding.arrays import Ints, split_by
from podfit.encoding.constraints import Attraction, Skew
from podfit.solver.problem import Problem


class NodeLimits:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.couplings = problem.couplings
        traits_of = problem.encoding.signatures.traits_of
        self._pending = np.bincount(traits_of, problem.wanted, len(problem.encoding.signatures.traits)).astype(np.int64)
        self._movable_of = split_by(problem.movable.signature, len(problem.wanted)) if problem.rearranges else []

    def __call__(self, signature: int) -> Ints:
        """(nodes,): the most of the problem's pods of a signature that each ends with."""
        problem = self.problem
        start = problem.start
        most: Ints = np.minimum(problem.copies(start, signature), problem.wanted[signature])
        if problem.rearranges:
            # A pod that stays passes no filter, and spread and affinity are judged while other pods come and go.
            staying = problem.movable.node[self._movable_of[signature]]
            return np.maximum(most, np.bincount(staying, minlength=len(most)))
        for each in problem.encoding.rules(signature).changing:
            if isinstance(each, Attraction):
                members = self.couplings.members[each]
                if not members or (members == self.couplings.holders[each] and not self._may_be_first(each)):
                    most *= each.passes(start, signature)
            elif isinstance(each, Skew) and (floor := self._highest_floor(each, signature, most)) is not None:
                slack = (floor + each.max_skew - start.tally(each.counter))[each.counter.topology.domain]
                most *= slack >= each.own
                if problem.encoding.traits_of[signature] in each.counter.members:
                    np.minimum(most, np.maximum(slack, 0), out=most, where=each.counter.topology.counted >= 0)
        return most

    def _may_be_first(self, attraction: Attraction) -> bool:
        """Pods on optional nodes may never exist."""
        return attraction.is_first(self.problem.start) or (attraction.own and bool(self.problem.optional.any()))

    def _highest_floor(self, skew: Skew, signature: int, most: Ints) -> int | None:
        """The most that the emptiest domain can come to hold, if that is known."""
        problem = self.problem
        topology = skew.counter.topology
        if problem.optional.any():
            return None
        live = problem.start.live_domains(topology)
        tally = problem.start.tally(skew.counter)
        if len(live) < skew.min_domains:
            return 0
        members = self.couplings.members[skew]
        arriving = int(self._pending[list(members)].sum())
        floor = min((int(tally[live].sum()) + arriving) // len(live), int(tally[live].min()) + arriving)
        if problem.encoding.traits_of[signature] in members and arriving == problem.wanted[signature]:
            room = np.bincount(topology.counted + 1, most, topology.size + 1)[1:]
            floor = min(floor, int((tally[live] + room[live]).min()))
        return floor
