"""An index of the constraints that tie pending pods to each other."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TypeAlias

import numpy as np

from podfit.encoding.arrays import Ints, group_rows
from podfit.encoding.constraints import Attraction, Counter, Exclusion, Skew, Topology, is_host_skew
from podfit.encoding.encode import Encoding

Coupling: TypeAlias = Exclusion | Attraction | Skew


def counters_of(coupling: Coupling) -> tuple[Counter, ...]:
    return coupling.counters if isinstance(coupling, Attraction) else (coupling.counter,)


class Couplings:
    """A pod *holds* a constraint that filters it, and is a *member* of one that counts it. Both are sets of traits."""

    def __init__(self, encoding: Encoding, pending: Ints) -> None:
        """`pending` is (signatures,), and not 0 for those to index."""
        sample = {encoding.traits_of[signature]: signature for signature in np.flatnonzero(pending).tolist()}
        holders: defaultdict[Coupling, set[int]] = defaultdict(set)
        for traits, signature in sample.items():
            for each in encoding.rules(signature).changing:
                if isinstance(each, Coupling):
                    holders[each].add(traits)
        self._encoding = encoding
        waiting = frozenset(sample)
        self.holders = {each: frozenset(traits) for each, traits in holders.items()}
        self.members = {each: counters_of(each)[0].members & waiting for each in holders}
        """Only the members that are pending."""
        self._involving: defaultdict[int, list[Coupling]] = defaultdict(list)
        for each in holders:
            for traits in self.involved(each):
                self._involving[traits].append(each)

    def only(self, wanted: Callable[[Coupling], bool]) -> Couplings:
        """An index of some of the constraints."""
        part = Couplings.__new__(Couplings)
        part.holders = {each: traits for each, traits in self.holders.items() if wanted(each)}
        part.members = self.members
        part._encoding = self._encoding
        part._involving = defaultdict(list)
        for traits, involving in self._involving.items():
            part._involving[traits] = [each for each in involving if each in part.holders]
        return part

    def kept_apart(self, exclusion: Exclusion) -> frozenset[int]:
        """The members that cannot join a holder either. One whose profile has that filter off could come second."""
        snapshot = self._encoding.snapshot
        traits = self._encoding.signatures.traits
        return frozenset(
            each
            for each in self.members[exclusion]
            if exclusion.plugin not in snapshot.profile_of(traits[each].spec).disabled_filters
        )

    def involved(self, coupling: Coupling) -> frozenset[int]:
        """The holders and the members of a coupling."""
        return self.holders[coupling] | self.members[coupling]

    def touching(self, traits: Iterable[int]) -> list[Coupling]:
        """The constraints that filter or count any of the traits."""
        return list(dict.fromkeys(each for one in traits for each in self._involving.get(one, ())))

    @cached_property
    def ordering_groups(self) -> dict[int, frozenset[int]]:
        """For each set of traits under spread or affinity, its *ordering group*: all whose order depends on its own."""
        groups: dict[int, frozenset[int]] = {}
        for each in self.holders:
            if not isinstance(each, Exclusion):
                tied = self.involved(each).union(*{groups.get(traits, frozenset()) for traits in self.involved(each)})
                groups.update(dict.fromkeys(tied, tied))
        return groups

    @cached_property
    def _wide_topologies(self) -> list[Topology]:
        """The topologies of zones, racks and other domains of several nodes, which some constraint counts pods in."""
        topologies = dict.fromkeys(counter.topology for each in self.holders for counter in counters_of(each))
        return [topology for topology in topologies if not topology.per_node]

    def regions(self, nodes: Ints) -> Ints:
        """For each of the nodes, a number that nodes share when no wide domain of a constraint divides them."""
        region = np.zeros(len(nodes), np.int64)
        for topology in self._wide_topologies:
            region = group_rows(region, topology.domain[nodes], topology.counted[nodes])[1]
        return region

    @cached_property
    def wide_domains(self) -> list[Ints]:
        """Ways to number the nodes (nodes,) by their wide domains: by all of them together, and then by each."""
        each = list({topology.domain.tobytes(): topology.domain + 1 for topology in self._wide_topologies}.values())
        return [group_rows(*each)[1], *each] if len(each) > 1 else each

    @property
    def spreads_by_node(self) -> bool:
        """Whether each new node would be a new domain of some spread constraint."""
        return any(is_host_skew(each) for each in self.holders)

    def is_simple(self, group: frozenset[int]) -> bool:
        """Whether an ordering group has one constraint, which counts just its holders. Then an order exists."""
        first, *others = (each for each in self.touching(group) if not isinstance(each, Exclusion))
        return not others and len(counters_of(first)) == 1 and self.holders[first] == self.members[first]
