"""Place a run of equal pods that see each other, through spread or preferred affinity.

Such rules read a node only through a few counts, so the nodes fall into a few groups that the rules cannot tell apart.
Each step judges the groups and not the nodes, and takes the best node of the best group from a heap.
"""

from __future__ import annotations

import collections
import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from podfit.encoding.arrays import UNLIMITED, Ints, split_by
from podfit.encoding.constraints import Counter, Skew
from podfit.encoding.rules.pod_affinity import AffinityScore
from podfit.encoding.rules.topology_spread import IGNORED, SpreadScore
from podfit.encoding.scorers import Scorer
from podfit.encoding.state import State

_MOST_GROUPS = 40
Count = list[int]
"""One number, in a list so that the groups of a domain can share it."""


@dataclass(slots=True, eq=False)
class _Group:
    sample: int
    """A node that the rules cannot tell from those of the group, apart from the counts."""
    counts: list[Count]
    """For each counter."""
    size: int = 0
    heap: list[int] = field(default_factory=list)
    """Minus the rank of each node that could be picked."""
    following: _Group | None = None
    """Where a node goes once it has another pod."""


class _Floor:
    """The count of the emptiest domain of a spread constraint."""

    def __init__(self, state: State, skew: Skew) -> None:
        live = state.live_domains(skew.counter.topology)
        self.value = skew.floor(state)
        levels, domains = np.unique(state.tally(skew.counter)[live], return_counts=True)
        self._domains_at = collections.Counter(dict(zip(levels.tolist(), domains.tolist(), strict=True)))
        if len(live) < skew.min_domains:
            self._domains_at[0] = UNLIMITED

    def rise_from(self, level: int) -> None:
        self._domains_at[level] -= 1
        self._domains_at[level + 1] += 1
        if not self._domains_at[self.value]:
            self.value += 1


class NodeGroups:
    """The nodes, in groups that the spread constraints and scorers of a run of equal pods cannot tell apart.

    `nodes` pass every filter but `skews`, the constraints that count the pods of the run.
    """

    def __init__(
        self, state: State, traits: int, nodes: Ints, skews: Sequence[Skew], scorers: Sequence[Scorer]
    ) -> None:
        self._state = state
        self._traits = traits
        self._nodes = nodes
        read = [each.counter for each in skews]
        read += [one for each in scorers for one in each.counters if each.reads_feasible_set or traits in one.members]
        self._counters = list(dict.fromkeys(read))
        self._skews = [
            (self._counters.index(each.counter), each.max_skew - each.own, _Floor(state, each)) for each in skews
        ]
        self._scorers = scorers
        self._columns = list[Ints]()
        for counter in self._counters:
            domain = counter.topology.domain[nodes]
            counted = counter.topology.counted[nodes]
            # Where each node is its own domain, only its count matters, with -1 for having no domain.
            self._columns.append(
                np.where(domain < 0, -1, state.tally(counter)[domain]) if counter.topology.per_node else domain
            )
            self._columns.append((counted < 0).astype(np.int64))
        self._raws = [self._raw_function(scorer) for scorer in scorers]
        self._group_of = np.zeros(len(nodes), np.int64)
        for column in self._columns:
            if (width := int(np.ptp(column.astype(np.int64))) + 1) > 1:
                self._group_of = self._group_of * width + (column - column.min().astype(np.int64))
                if self._group_of.max() >= _MOST_GROUPS:
                    self._group_of = np.unique(self._group_of, return_inverse=True)[1]
        self.are_few = bool(self._group_of.max() < _MOST_GROUPS)
        """Whether the groups are few enough for this to be quicker than ranking the nodes for each pod."""

    def _raw_function(self, scorer: Scorer) -> Callable[[list[_Group]], tuple[int, ...]]:
        """The scorer's `raw` for groups, given that they hold the feasible nodes. It also notes what splits groups."""
        if isinstance(scorer, SpreadScore):
            return self._spread_raw_function(scorer)
        values = np.zeros(len(self._state.free), np.int64)
        values[self._nodes] = scorer.raw(self._state, self._nodes)
        terms = scorer.terms if isinstance(scorer, AffinityScore) else ()
        own = [(self._counters.index(counter), weight) for counter, weight in terms if counter in self._counters]
        for place, weight in own:
            values -= weight * self._state.tally(self._counters[place])[self._counters[place].topology.domain]
        self._columns.append(values[self._nodes])
        return lambda groups: tuple(
            [
                values.item(group.sample) + sum([weight * group.counts[place][0] for place, weight in own])
                for group in groups
            ]
        )

    def _spread_raw_function(self, scorer: SpreadScore) -> Callable[[list[_Group]], tuple[int, ...]]:
        self._columns += [
            scorer.scored[self._nodes] * 1,
            *(each.labelled[self._nodes] * 1 for each in scorer.constraints),
        ]
        self._columns += [
            each.counter.topology.domain[self._nodes]
            for each in scorer.constraints
            if each.counter.topology.per_node and not each.by_host
        ]
        parts = [(each, self._counters.index(each.counter)) for each in scorer.constraints]

        def raw(groups: list[_Group]) -> tuple[int, ...]:
            scored = [group for group in groups if scorer.scored[group.sample]]
            totals = [0.0] * len(scored)
            for each, place in parts:
                domain = each.counter.topology.domain
                labelled = each.labelled
                size = (
                    sum([group.size for group in scored])
                    if each.by_host
                    else len({domain.item(group.sample) for group in scored})
                )
                weight = each.weight(size)
                base = each.max_skew - 1
                totals = [
                    total + (group.counts[place][0] * weight + base) if labelled[group.sample] else total
                    for total, group in zip(totals, scored, strict=True)
                ]
            if len(scored) == len(groups):
                return tuple([int(total + 0.5) for total in totals])
            rest = iter(totals)
            return tuple(int(next(rest) + 0.5) if scorer.scored[group.sample] else IGNORED for group in groups)

        return raw

    def take(
        self, count: int, room: Ints, rank: Callable[[Ints, int], Ints], scaled: dict[object, list[int]]
    ) -> list[int]:
        """The nodes of up to `count` pods. `rank(nodes, n)` is for the n-th more pod, before the scorers, times the
        number of nodes and plus a tie-break. `scaled` keeps scaled scores from run to run.
        """
        span = len(room)
        first = rank(self._nodes, 1)
        shared: dict[tuple[int, int], Count] = {}
        groups = []
        candidates = []
        for rows in split_by(self._group_of, int(self._group_of.max()) + 1):
            if size := len(rows):
                rows = rows[np.argpartition(first[rows], -count)[-count:]] if size > count else rows
                groups.append(
                    self._first_group(int(self._nodes[rows[0]]), size, np.sort(-first[rows]).tolist(), shared)
                )
                candidates.append(rows)
        rows = np.concatenate(candidates)
        nodes = self._nodes[rows]
        place_of = dict(zip((first[rows] % span).tolist(), range(len(rows)), strict=True))
        most = room[nodes].tolist()
        taken = [0] * len(rows)
        layers = list[list[int]]()
        chosen: list[int] = []
        while len(chosen) < count:
            allowed = groups
            for place, slack, floor in self._skews:
                allowed = [group for group in allowed if group.counts[place][0] <= floor.value + slack]
            if not allowed:
                break
            heads = [-group.heap[0] for group in allowed]
            for scorer, raw in zip(self._scorers, self._raws, strict=True) if len(allowed) > 1 else ():
                key = type(scorer), scorer.weight, raw(allowed)
                if key not in scaled:
                    scaled[key] = (scorer.weight * span * scorer.scale(np.array(key[2]))).tolist()
                heads = list(map(int.__add__, heads, scaled[key]))
            group = allowed[heads.index(max(heads))]
            row = place_of[-heapq.heappop(group.heap) % span]
            chosen.append(row)
            self._count_in(group)
            taken[row] += 1
            if taken[row] < most[row]:
                if taken[row] > len(layers):
                    layers.append((-rank(nodes, taken[row] + 1)).tolist())
                following = group.following or self._follow(group)
                following.size += 1
                heapq.heappush(following.heap, layers[taken[row] - 1][row])
                if following.size == 1 and following is not group:
                    groups.append(following)
            if not group.size:
                groups.remove(group)
        picks: list[int] = nodes[chosen].tolist()
        return picks

    def _first_group(self, sample: int, size: int, heap: list[int], shared: dict[tuple[int, int], Count]) -> _Group:
        counts = []
        for place, counter in enumerate(self._counters):
            domain = int(counter.topology.domain[sample])
            count = [int(self._state.tally(counter)[domain])]
            counts.append(count if counter.topology.per_node else shared.setdefault((place, domain), count))
        return _Group(sample, counts, size, heap)

    def _is_counted(self, counter: Counter, group: _Group) -> bool:
        return self._traits in counter.members and counter.topology.counted.item(group.sample) >= 0

    def _count_in(self, group: _Group) -> None:
        """Take a node that gets a pod out of its group, and count the pod in the domains that several nodes share."""
        group.size -= 1
        for place, _, floor in self._skews:
            if self._is_counted(self._counters[place], group):
                floor.rise_from(group.counts[place][0])
        for counter, count in zip(self._counters, group.counts, strict=True):
            if not counter.topology.per_node and self._is_counted(counter, group):
                count[0] += 1

    def _follow(self, group: _Group) -> _Group:
        """Make the group that a node joins once it has another pod. It is the same one if no count is per node."""
        rises = [each.topology.per_node and self._is_counted(each, group) for each in self._counters]
        group.following = group
        if any(rises):
            counts = [[count[0] + 1] if rise else count for count, rise in zip(group.counts, rises, strict=True)]
            group.following = _Group(group.sample, counts)
        return group.following
