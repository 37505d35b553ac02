"""Place a run of pods with `PlainRules` under the default scores, with the same result as one by one.

This is `NodeGroups` for the common case, in which a group is the nodes of one zone with one number of such pods. It
takes a few dozen array operations for a run of any length, and scores a node again in plain Python once it has a pod.
"""

from __future__ import annotations

import heapq
import math

import numpy as np

from podfit.encoding.arrays import Bools, Floats, Ints
from podfit.encoding.rules.node_resources import PlainLoad
from podfit.encoding.state import State
from podfit.solver.sequential.plain_rules import MOST_ZONES, PlainRuleReader, PlainRules

LEAST_NODES = 100
"""With fewer, the general way is about as quick."""
MOST_NODES = 16_000
_MOST_ON_A_HOST = 15
_ABOVE_ANY_RANK = 2**35
"""With those three limits, a node's group, rank and tie-break fit in one integer."""
_LONGEST_UNCOUNTED_RUN = 150
"""Where no spread or affinity counts its pods, a longer run is merged sooner by array operations."""


class _PodLoad:
    """The two load scores of one signature, as in `LoadScores`."""

    def __init__(self, state: State, signature: int, weights: PlainLoad, capacity: Floats) -> None:
        encoding = state.encoding
        self._state = state
        self._capacity = capacity
        self._weights = weights
        self._incoming = encoding.rules(signature).load.incoming_requests(encoding.templates[signature].spec)
        self._scoring: list[int] = encoding.resources.scoring_demand[signature].tolist()
        self.demand: list[int] = encoding.resources.demand[signature].tolist()
        self._balance_weight = weights.balance_weight if self.demand[0] or self.demand[1] else 0

    def first(self, nodes: Ints) -> Ints:
        """Of the first pod on each of the nodes. Floats are exact here, and several times as quick to divide."""
        capacity = self._capacity.take(nodes, axis=1)
        left = self._state.scoring_free.T.take(nodes, axis=1).astype(float)
        _add_to_rows(left, -self._incoming[0], -self._incoming[1])
        percent = np.floor(np.maximum(left, 0) * 100 / capacity)
        score = np.floor((percent[0] + percent[1]) * 0.5) * self._weights.fit_weight
        if self._balance_weight:
            used = capacity - self._state.free.T[:2].take(nodes, axis=1).astype(float)
            with_pod = used.copy()
            _add_to_rows(with_pod, self.demand[0], self.demand[1])
            balance = _balances(with_pod / capacity)
            if self._weights.scores_change_in_balance:
                balance = 50 + np.floor((50 + balance - _balances(used / capacity)) * 0.5)
            score += balance * self._balance_weight
        whole: Ints = score.astype(np.int64)
        return whole

    def following(self, node: int, free: list[int], earlier: int) -> int:
        """Of the next pod on a node that had so much `free` before the `earlier` pods of the run."""
        cpu = int(self._capacity.item(0, node))
        memory = int(self._capacity.item(1, node))
        scoring_free = self._state.scoring_free
        cpu_left = max(scoring_free.item(node, 0) - earlier * self._scoring[0] - self._incoming[0], 0)
        memory_left = max(scoring_free.item(node, 1) - earlier * self._scoring[1] - self._incoming[1], 0)
        score = (cpu_left * 100 // cpu + memory_left * 100 // memory) // 2 * self._weights.fit_weight
        if not self._balance_weight:
            return int(score)
        cpu_used = cpu - free[0] + earlier * self.demand[0]
        memory_used = memory - free[1] + earlier * self.demand[1]
        balance = _balance((cpu_used + self.demand[0]) / cpu, (memory_used + self.demand[1]) / memory)
        if self._weights.scores_change_in_balance:
            balance = 50 + (50 + balance - _balance(cpu_used / cpu, memory_used / memory)) // 2
        return int(score + balance * self._balance_weight)


def _add_to_rows(amounts: Floats, cpu: int, memory: int) -> None:
    amounts[0] += float(cpu)
    amounts[1] += float(memory)


def _balances(fractions: Floats) -> Floats:
    np.minimum(fractions, 1, out=fractions)
    scores: Floats = np.floor((1 - np.abs((fractions[0] - fractions[1]) / 2)) * 100)
    return scores


def _balance(cpu: float, memory: float) -> int:
    return int((1 - abs((min(cpu, 1) - min(memory, 1)) / 2)) * 100)


def _has_room(free: list[int], requests: list[tuple[int, int]], pods: int) -> bool:
    """`requests` has the column and the amount of each resource that a pod needs."""
    for column, amount in requests:  # noqa: SIM110  (a generator takes three times as long)
        if free[column] < pods * amount:
            return False
    return True


class _HostGroup:
    """The feasible nodes of one zone that have one number of counted pods."""

    __slots__ = ("heap", "on_host", "size", "spread", "zone")

    def __init__(self, zone: int, on_host: int, size: int, heap: list[int]) -> None:
        self.zone = zone
        self.on_host = on_host
        self.size = size
        self.spread = 0
        """The spread scorer's raw score for the pod at hand."""
        self.heap = heap
        """For each node that could be picked: minus its rank times the number of nodes, less its tie-break."""


class _ZoneCounts:
    """The spread filter and the two scorers, which read a group's counts alone."""

    def __init__(self, state: State, rules: PlainRules) -> None:
        self._rules = rules
        self._span = len(state.present)
        self._host_base: int | None = None
        """What the spread scorer's constraint over hosts adds to each count; None if it has none."""
        self._zone_base: int | None = None
        self._spread_in_zone = [0] * MOST_ZONES
        for each in rules.spread.constraints if rules.spread else ():
            if each.by_host:
                self._host_base = each.max_skew - 1
            else:
                self._zone_base = each.max_skew - 1
                self._spread_in_zone = state.tally(each.counter).tolist()
        self._host_pull = 0
        self._pull_of_a_pod = 0
        """On its zone."""
        self._zone_pull = [0] * MOST_ZONES
        for counter, weight in rules.affinity.terms if rules.affinity else ():
            if counter.topology.per_node:
                self._host_pull += weight
                continue
            self._pull_of_a_pod += weight
            for zone, pods in enumerate(state.tally(counter)[:-1].tolist()):
                self._zone_pull[zone] += weight * pods
        if skew := rules.skew:
            self._in_zone = state.tally(skew.counter).tolist()
            live = state.live_domains(skew.counter.topology).tolist()
            self._live = live if len(live) >= skew.min_domains else []

    def count(self, zone: int) -> None:
        self._spread_in_zone[zone] += 1
        self._zone_pull[zone] += self._pull_of_a_pod
        if self._rules.skew:
            self._in_zone[zone] += 1

    def passing(self, groups: list[_HostGroup]) -> list[_HostGroup]:
        skew = self._rules.skew
        if skew is None:
            return groups
        in_zone = self._in_zone
        most = min([in_zone[zone] for zone in self._live], default=0) + skew.max_skew - skew.own
        return [group for group in groups if in_zone[group.zone] <= most]

    def best(self, groups: list[_HostGroup]) -> _HostGroup:
        """The group with the best node. This runs for each pod, so it has few calls and no comprehension."""
        spread = self._rules.spread
        affinity = self._rules.affinity
        if spread:
            self._note_spread(groups)
            least = most = groups[0].spread
            for group in groups:
                if group.spread < least:
                    least = group.spread
                elif group.spread > most:
                    most = group.spread
            most = most or 1
            weight = spread.weight * self._span
        bonuses = self._affinity_bonuses(groups, affinity.weight) if affinity else None
        best = groups[0]
        lowest = None
        for group in groups:
            head = group.heap[0]
            if spread:
                head -= weight * (100 * (most + least - group.spread) // most)
            if bonuses:
                head -= bonuses[group]
            if lowest is None or head < lowest:
                lowest = head
                best = group
        return best

    def _note_spread(self, groups: list[_HostGroup]) -> None:
        nodes = 0
        zones = 0
        for group in groups:
            nodes += group.size
            zones |= 1 << group.zone
        host_weight = 0 if self._host_base is None else math.log(nodes + 2)
        zone_weight = 0 if self._zone_base is None else math.log(zones.bit_count() + 2)
        host_base = self._host_base or 0
        zone_base = self._zone_base or 0
        in_zone = self._spread_in_zone
        for group in groups:
            by_zone = in_zone[group.zone] * zone_weight + zone_base
            group.spread = int(group.on_host * host_weight + host_base + by_zone + 0.5)

    def _affinity_bonuses(self, groups: list[_HostGroup], weight: int) -> dict[_HostGroup, int] | None:
        """None if they are all the same."""
        raws = [self._host_pull * group.on_host + self._zone_pull[group.zone] for group in groups]
        least = min(raws)
        extent = max(raws) - least
        if not extent:
            return None
        weight *= self._span
        return {group: weight * int(100 * ((raw - least) / extent)) for group, raw in zip(groups, raws, strict=True)}


class PlainRuns:
    """Finds the nodes for runs of equal pods in one state, which it reads and does not change."""

    def __init__(self, state: State, reader: PlainRuleReader | None = None) -> None:
        self._state = state
        self._reader = reader or PlainRuleReader(state.encoding)
        self._capacity: Floats = np.ascontiguousarray(state.encoding.resources.allocatable[:, :2].T, float)
        self._numbers = np.arange(len(state.present))

    def nodes_for(
        self, signature: int, count: int, ties: Ints, within: Bools | None, delay: Ints | None
    ) -> list[int] | None:
        """The nodes that up to `count` pods would take in turn; None if it has other rules, or a quicker way.

        `delay` (nodes,) is taken off each node's rank. Equal ranks go to the greater entry in `ties`, a permutation.
        """
        state = self._state
        rules = self._reader.of(signature)
        rule_set = state.encoding.rules(signature)
        if rules is None or rule_set.load.plain is None:
            return None
        if count > _LONGEST_UNCOUNTED_RUN and not (rules.skew or rules.spread or rules.affinity):
            return None
        load = _PodLoad(state, signature, rule_set.load.plain, self._capacity)
        requests = [(column, load.demand[column]) for column in rules.columns if load.demand[column]]
        feasible = rule_set.allowed & state.present
        if within is not None:
            feasible &= within
        for column, amount in requests:
            feasible &= state.free[:, column] >= amount
        for rule in rules.unmoved:
            feasible &= rule.passes(state, signature)
        nodes = feasible.nonzero()[0]
        if not len(nodes):
            return []
        fixed = rules.bonus if delay is None else -delay if rules.bonus is None else rules.bonus - delay
        rank = load.first(nodes) if fixed is None else load.first(nodes) + fixed.take(nodes)
        groups = self._groups(rules, nodes, rank * len(ties) + ties.take(nodes), count)
        if groups is None:
            return None
        node_of_tie = np.empty_like(ties)
        node_of_tie[ties] = self._numbers
        span = len(ties)
        counts = _ZoneCounts(state, rules)
        known = {(group.zone, group.on_host): group for group in groups}
        taken: dict[int, int] = {}
        picks: list[int] = []
        while passing := counts.passing(groups):
            group = counts.best(passing) if len(passing) > 1 else passing[0]
            tie = -heapq.heappop(group.heap) % span
            node = node_of_tie.item(tie)
            picks.append(node)
            if len(picks) == count:
                break
            counts.count(group.zone)
            group.size -= 1
            if not group.size:
                groups.remove(group)
            earlier = taken[node] = taken.get(node, 0) + 1
            free = state.free[node].tolist()
            if rules.one_per_node or not _has_room(free, requests, earlier + 1):
                continue
            key = group.zone, group.on_host + bool(rules.by_host)
            if key not in known:
                known[key] = _HostGroup(*key, 0, [])
            following = known[key]
            if not following.size:
                groups.append(following)
            following.size += 1
            score = load.following(node, free, earlier) + (0 if fixed is None else fixed.item(node))
            heapq.heappush(following.heap, -score * span - tie)
        return picks

    def _groups(self, rules: PlainRules, nodes: Ints, ranks: Ints, count: int) -> list[_HostGroup] | None:
        """Each with its best `count` nodes. None if the scorers count different pods on a host, or very many."""
        state = self._state
        group = np.zeros(len(nodes), np.int64) if rules.zone is None else rules.zone.take(nodes)
        if rules.by_host:
            on_host, *others = (state.tally(each).take(each.topology.domain.take(nodes)) for each in rules.by_host)
            if on_host.max() > _MOST_ON_A_HOST or any((each != on_host).any() for each in others):
                return None
            group += on_host * MOST_ZONES
        step = _ABOVE_ANY_RANK * len(self._numbers)
        keys = group * step - ranks
        keys.sort()
        groups = []
        start = 0
        for number, size in enumerate(np.bincount(group).tolist()):
            if size:
                heap = (keys[start : start + min(size, count)] - number * step).tolist()
                groups.append(_HostGroup(number % MOST_ZONES, number // MOST_ZONES, size, heap))
                start += size
        return groups
