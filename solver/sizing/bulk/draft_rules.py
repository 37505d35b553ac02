"""Anti-affinity, host ports and spread among the pods of a draft, as limits on where they end up.

Each limit is enough for an order of binding to exist, and may be more than is needed. A rule that has no such form here
is ignored, and the replay then drops the pods that break it.
"""

from __future__ import annotations

from collections import defaultdict
from functools import cache
from typing import NamedTuple

import numpy as np

from podfit.encoding.arrays import NO_INTS, UNLIMITED, Bools, Ints, split_by
from podfit.encoding.constraints import Attraction, Exclusion, Skew, Topology
from podfit.solver.problem import Problem
from podfit.solver.sizing.bulk.table import FleetTable

_FEW_PODS = 0.01
"""The part of the pods that may be under rules which a draft ignores."""


class DomainLimit(NamedTuple):
    """A pod may join a domain that has fewer than `most` counted pods, if each domain can still reach `least`."""

    members: Ints
    """The counted pods of the draft."""
    domain: Ints
    """(hosts,), as in `Topology`."""
    counted: Ints
    """(hosts,)."""
    per_node: bool
    before: Ints
    """(domains + 1,): the counted pods that run already."""
    most: int
    least: Ints = NO_INTS
    """(domains,); empty if no domain needs a pod."""

    def allows(self, node_of: Ints, host_of: Ints) -> Bools:
        """(nodes,), with the draft's pods on `node_of` (pods,) and its nodes like `host_of` (nodes,)."""
        nodes = node_of[self.members]
        nodes = nodes[nodes >= 0]
        domain = self.domain[host_of]
        counted = self.counted[host_of[nodes]]
        if self.per_node:
            tally = self.before[domain] + np.bincount(nodes[counted >= 0], minlength=len(host_of))
            allowed: Bools = tally < self.most
            return allowed
        tally = self.before + np.bincount(counted[counted >= 0], minlength=len(self.before))
        is_open = tally < self.most
        if len(self.least):
            lacking = np.maximum(self.least - tally[:-1], 0)
            if 0 < lacking.sum() >= len(self.members) - len(nodes):
                is_open = np.append(lacking > 0, False)
        return is_open[domain]


def suits_drafts(problem: Problem) -> bool:
    """Whether nearly all of a draft is sure to pass the replay: few pods, if any, are under a rule that it ignores."""
    encoding = problem.encoding
    if problem.quotas:
        return False
    is_ignored = encoding.devices.count > 0 if encoding.devices else np.zeros(len(problem.wanted), bool)
    for quorum in problem.quorums:
        is_ignored[list(quorum.members)] = True
    holders = (
        traits for rule, held in problem.couplings.holders.items() if isinstance(rule, Attraction) for traits in held
    )
    is_ignored |= np.isin(encoding.signatures.traits_of, list(holders))
    return bool(problem.wanted[is_ignored].sum() <= _FEW_PODS * problem.wanted.sum())


def domain_limits(table: FleetTable, row_of: Ints) -> dict[int, list[DomainLimit]]:
    """The limits of each row that has any. `row_of` is (pods,)."""
    sample = table.sample
    traits_of = sample.encoding.signatures.traits_of[table.signatures]
    traits = len(sample.encoding.signatures.traits)
    rows_with = split_by(traits_of, traits)
    pods_with = split_by(traits_of[row_of], traits)
    limits = defaultdict(list)

    @cache
    def of_hosts(topology: Topology) -> tuple[Ints, Ints]:
        return topology.domain[table.sample_node], topology.counted[table.sample_node]

    for rule, holders in sample.couplings.holders.items():
        if not isinstance(rule, Exclusion | Skew):
            continue
        members = np.concatenate([NO_INTS, *(pods_with[each] for each in sorted(sample.couplings.members[rule]))])
        if not len(members):
            continue
        topology = rule.counter.topology
        domain, counted = of_hosts(topology)
        before = sample.start.tally(rule.counter)
        if isinstance(rule, Exclusion):
            # The table's own limits keep pods away from those that run already.
            limit = DomainLimit(members, domain, counted, topology.per_node, np.broadcast_to(0, before.shape), 1)
        elif topology.per_node:
            limit = DomainLimit(members, domain, counted, True, before, rule.max_skew + 1 - rule.own)
        else:
            live = sample.start.live_domains(topology)
            floor = _highest_floor(table, rule, row_of[members], live, before)
            least = floor * np.isin(np.arange(topology.size), live)
            limit = DomainLimit(members, domain, counted, False, before, floor + rule.max_skew + 1 - rule.own, least)
        for each in sorted(holders):
            for row in rows_with[each].tolist():
                limits[row].append(limit)
    return dict(limits)


def _highest_floor(table: FleetTable, skew: Skew, member_rows: Ints, live: Ints, before: Ints) -> int:
    """What the emptiest domain holds if each of the members goes to the emptiest that has room for it."""
    if len(live) < max(skew.min_domains, 1):
        return 0
    topology = skew.counter.topology
    room = table.limits[np.unique(member_rows)].sum(axis=0, dtype=np.int64)
    room[table.own :] *= UNLIMITED // 2**20
    room_in = np.bincount(topology.counted[table.sample_node] + 1, room, topology.size + 1)[1:]
    lowest_first = np.sort(before[live])
    levels = (lowest_first.cumsum() + len(member_rows)) // np.arange(1, len(live) + 1)
    return int(min(levels.min(), (before[live] + room_in[live]).min()))
