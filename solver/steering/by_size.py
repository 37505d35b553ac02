"""A smaller problem to search first, in which the workloads whose pods are of one size count as so many single pods."""

from __future__ import annotations

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

from podfit.solver.steering.pools import Pool
from podfit.solver.steering.slots import Sizes
from podfit.solver.steering.workloads import OwnRules, WorkloadGroup


class PodsBySize:
    """The search's smaller problem of single pods by size.

    It leaves out anti-affinity, which matters little in a large pool. A group with a hard spread stays whole.
    """

    def __init__(self, sizes: Sizes) -> None:
        self._whole = sizes
        alike: dict[Hashable, list[int]] = defaultdict(list)
        for number, group in enumerate(sizes.groups):
            alike[number if group.rules.has_spread else (group.namespace, group.demand, group.types)].append(number)
        self.parts = list(alike.values())
        """For each group of this problem, those of the whole one that it stands for."""
        groups = [_as_single_pods([sizes.groups[each] for each in part]) for part in self.parts]
        self.sizes = Sizes(sizes.types, groups, sizes.survive)

    def with_whole_workloads(self, pools: Sequence[Pool]) -> tuple[list[Pool], Counter[int]]:
        """The same pools with as many workloads as have slots in them, and how many of each group are left over."""
        groups = self._whole.groups
        waiting = Counter({number: len(group.workloads) for number, group in enumerate(groups)})
        filled = []
        # Anti-affinity costs the fewest slots in a pool of many nodes, so such a pool has the first choice.
        for pool in sorted(pools, key=lambda each: -each.nodes):
            whole = type(pool)(self._whole, pool.type, pool.nodes)
            hosts = self._whole.hosts(pool.type, pool.nodes)
            for slot_class in pool.classes:
                slots = slot_class.slots(hosts)
                members: dict[int, int] = {}
                for merged, count in slot_class.members.items():
                    pods = count * self.sizes.groups[merged].replicas
                    for group in sorted(self.parts[merged], key=lambda each: _hardest_first(groups[each])):
                        taken = min(waiting[group], pods // groups[group].replicas)
                        while taken and not _holds(whole, {**members, group: taken}, slots):
                            taken //= 2
                        if taken:
                            members[group] = taken
                            waiting[group] -= taken
                            pods -= taken * groups[group].replicas
                if members:
                    whole.classes.append(whole.class_of(members))
            if whole.classes:
                whole.nodes = whole.least_nodes(whole.type) or whole.nodes
                filled.append(whole)
        return filled, +waiting


def _holds(pool: Pool, members: dict[int, int], slots: int) -> bool:
    """Whether a class of those workloads can do with the pool's nodes, and so many slots on each."""
    slot_class = pool.class_of(members)
    hosts = pool.sizes.hosts(pool.type, pool.nodes)
    return slot_class.needs.least_nodes <= pool.nodes and slot_class.slots(hosts) <= slots


def _hardest_first(group: WorkloadGroup) -> tuple[bool, int]:
    return not group.rules.one_per_node, -group.replicas


def _as_single_pods(groups: Sequence[WorkloadGroup]) -> WorkloadGroup:
    if groups[0].rules.has_spread:
        return groups[0]
    pods = [workload for group in groups for workload in group.workloads * group.replicas]
    surge = max(group.surge for group in groups)
    return dataclasses.replace(groups[0], workloads=pods, replicas=1, rules=OwnRules(), surge=surge)
