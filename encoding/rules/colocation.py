"""Gangs that stay within one rack, block or clique."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from podfit.encoding.constraints import Attraction, Counter, Exclusion, Filter, Mask, Topology
from podfit.encoding.context import Rule
from podfit.encoding.profile import Profile
from podfit.encoding.rules.pod_affinity import AffinityScore
from podfit.encoding.scorers import Scorer
from podfit.encoding.topology import Colocation

_WEIGHT = 10
"""Above all the default scores together: the schedulers that know topology choose the domain before the node."""


@dataclass(frozen=True)
class ColocatedGroup:
    """The pods of `counter` belong in one of its domains."""

    counter: Counter
    required: bool


class GangTopology(Rule):
    """A group is affine to itself: its first pod goes anywhere, and the rest follow."""

    name = "GangTopology"

    @cached_property
    def _members(self) -> dict[str, dict[str, set[int]]]:
        """By topology key and then by group."""
        members: defaultdict[str, defaultdict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
        for pod, traits in enumerate(self.traits):
            for each in () if traits.terminating else traits.colocations:
                members[each.key][each.group].add(pod)
        return {key: dict(groups) for key, groups in members.items()}

    def _counter(self, colocation: Colocation) -> Counter:
        members = self._members.get(colocation.key, {}).get(colocation.group, ())
        return self.context.counter(self.context.level(colocation.key, colocation.level), members)

    def groups(self, pod: int) -> tuple[ColocatedGroup, ...]:
        """Narrowest level first."""
        groups = (ColocatedGroup(self._counter(each), each.required) for each in self.traits[pod].colocations)
        return tuple(sorted(groups, key=lambda each: -each.counter.topology.size))

    def filters(self, pod: int, profile: Profile) -> Iterator[Filter]:
        for each in self.traits[pod].colocations:
            counter = self._counter(each)
            if each.required:
                reason = f"node(s) were not in the same {each.key} as the rest of the group"
                yield self.context.shared(Attraction, self.name, reason, (counter,), True)
            elif each.level and each.level.of_kai:
                yield from self._in_some_domain(counter.topology)
            if each.exclusive:
                rivals = self.context.counter(counter.topology, self._exclusive(each.key) - counter.members)
                reason = f"node(s) were in a {each.key} that another group holds exclusively"
                yield self.context.shared(Exclusion, self.name, reason, rivals)

    def _in_some_domain(self, topology: Topology) -> tuple[Mask, ...]:
        reason = "node(s) lacked a label of the group's topology"
        return self.context.mask(self.name, reason, topology, lambda: topology.domain >= 0)

    def _exclusive(self, key: str) -> set[int]:
        def find() -> set[int]:
            return {
                pod
                for pod, traits in enumerate(self.traits)
                if any(each.exclusive and each.key == key for each in traits.colocations)
            }

        return self.context.once((self.name, key), find)

    def scorers(self, pod: int, profile: Profile, weight: int) -> Iterator[Scorer]:
        if terms := tuple((each.counter, 1) for each in self.groups(pod) if not each.required):
            yield AffinityScore(self.name, _WEIGHT, terms)
