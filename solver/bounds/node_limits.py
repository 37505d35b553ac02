"""The most pods of a signature that any valid plan puts on each node."""

from __future__ import annotations

import numpy as np

from podfit.encoding.arrays import UNLIMITED, Floats, Ints, split_by
from podfit.encoding.constraints import Attraction, Skew, Topology
from podfit.solver.problem import Problem


class NodeLimits:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.couplings = problem.couplings
        traits_of = problem.encoding.signatures.traits_of
        self._pending = np.bincount(traits_of, problem.wanted, len(problem.encoding.signatures.traits)).astype(np.int64)
        self._movable_of = split_by(problem.movable.signature, len(problem.wanted)) if problem.rearranges else []
        self._buys_nodes = bool(problem.optional.any())
        self._certain: dict[Topology, Ints] = {}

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
        return attraction.is_first(self.problem.start) or (attraction.own and self._buys_nodes)

    def in_all(self, signature: int, most: Ints) -> int:
        """The most pods of a signature that spread over zones or the like allows. `most` is its limit on each node."""
        problem = self.problem
        total = int(problem.wanted[signature])
        for each in problem.encoding.rules(signature).changing:
            if not isinstance(each, Skew) or problem.encoding.traits_of[signature] not in each.counter.members:
                continue
            topology = each.counter.topology
            domains = np.unique(topology.counted[most > 0])
            if topology.per_node or (domains < 0).any():
                continue
            if (floor := self._highest_floor(each, signature, most)) is not None:
                slack = np.maximum(floor + each.max_skew - problem.start.tally(each.counter)[:-1], 0)
                total = min(total, int(np.minimum(slack, self._room_in_domains(topology, most)).sum()))
        return total

    def _highest_floor(self, skew: Skew, signature: int, most: Ints) -> int | None:
        """The most that the emptiest domain can come to hold, if that is known.

        A domain that has only nodes on offer may never exist, so it is the others that hold the floor down.
        """
        problem = self.problem
        topology = skew.counter.topology
        live = problem.start.live_domains(topology)
        tally = problem.start.tally(skew.counter)
        if self._buys_nodes and not skew.counter.members.isdisjoint(problem.encoding.daemon_traits):
            return None
        if len(live) < skew.min_domains and not (self._buys_nodes and topology.per_node):
            return 0
        if self._buys_nodes:
            live = self._certain_domains(topology)
        if not len(live):
            return None
        members = self.couplings.members[skew]
        arriving = int(self._pending[list(members)].sum())
        floor = min((int(tally[live].sum()) + arriving) // len(live), int(tally[live].min()) + arriving)
        if problem.encoding.traits_of[signature] in members and arriving == problem.wanted[signature]:
            floor = min(floor, int((tally[live] + self._room_in_domains(topology, most)[live]).min()))
        return floor

    def _certain_domains(self, topology: Topology) -> Ints:
        """The domains that exist whatever is bought."""
        if topology not in self._certain:
            exists = self.problem.start.in_domains(topology) & ~self.problem.optional
            self._certain[topology] = np.unique(topology.counted[exists & (topology.counted >= 0)])
        return self._certain[topology]

    def _room_in_domains(self, topology: Topology, most: Ints) -> Floats:
        """(domains,): the sum of `most` (nodes,). A node on offer may stand for any number."""
        room = np.where(self.problem.optional & (most > 0), UNLIMITED, most) if self._buys_nodes else most
        return np.bincount(topology.counted + 1, room, topology.size + 1)[1:].astype(float)
