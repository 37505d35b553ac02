"""The rules that nearly all workloads have: requests, and their own pods counted by host and by zone."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.constraints import Counter, Exclusion, Filter, Skew, is_host_exclusion
from podfit.encoding.encode import Encoding, RuleSet
from podfit.encoding.rules.node_resources import RequestsFit
from podfit.encoding.rules.pod_affinity import AffinityScore
from podfit.encoding.rules.topology_spread import SpreadScore
from podfit.encoding.rules.volumes import AttachLimit
from podfit.encoding.scorers import FixedScore

MOST_ZONES = 8


@dataclass
class PlainRules:
    """A rule set in that form. A *zone* is a domain of the one label, besides the host, by which it counts."""

    columns: list[int]
    """The resources that must have room."""
    unmoved: list[Filter]
    """The other filters whose verdict the pods do not change, but for closing their own host."""
    one_per_node: bool = False
    skew: Skew | None = None
    """Over zones."""
    spread: SpreadScore | None = None
    affinity: AffinityScore | None = None
    bonus: Ints | None = None
    """(nodes,): fixed scores that need no scaling."""
    zone: Ints | None = None
    """(nodes,)."""
    by_host: tuple[Counter, ...] = ()
    """The scorers' counters."""


class PlainRuleReader:
    """Finds the `PlainRules` of signatures. It remembers what it has seen of the arrays that rule sets share."""

    def __init__(self, encoding: Encoding) -> None:
        self._encoding = encoding
        self._read: dict[RuleSet, PlainRules | None] = {}
        self._facts: dict[tuple[int, int, object], bool] = {}

    def of(self, signature: int) -> PlainRules | None:
        """None if the signature has any other rule, or a node that it may use lacks a label that it counts by."""
        rules = self._encoding.rules(signature)
        if rules not in self._read:
            self._read[rules] = self._plain(rules, self._encoding.traits_of[signature]) if rules.load.plain else None
        return self._read[rules]

    def _holds(self, fact: Callable[[Ints | Bools], bool], values: Ints | Bools, allowed: Bools) -> bool:
        key = id(values), id(allowed), fact
        if key not in self._facts:
            self._facts[key] = fact(values[allowed])
        return self._facts[key]

    def _plain(self, rules: RuleSet, traits: int) -> PlainRules | None:
        plain = PlainRules([], [])
        counters = []
        for rule in rules.changing:
            if type(rule) is RequestsFit:
                plain.columns += rule.columns
            elif isinstance(rule, AttachLimit) and not rule.volumes:
                plain.columns.append(rule.column)
            elif not isinstance(rule, Exclusion | Skew):
                return None
            elif traits not in rule.counter.members:
                plain.unmoved.append(rule)
            elif isinstance(rule, Skew) and plain.skew is None and not rule.counter.topology.per_node:
                plain.skew = rule
                counters.append(rule.counter)
            elif is_host_exclusion(rule):
                plain.unmoved.append(rule)
                plain.one_per_node = True
                counters.append(rule.counter)
            else:
                return None
        scored = self._read_scorers(rules, plain)
        if scored is None:
            return None
        for counter in (*counters, *scored):
            topology = counter.topology
            if traits not in counter.members or not self._holds(_has_domains, topology.counted, rules.allowed):
                return None
            if not topology.per_node:
                if topology.size > MOST_ZONES or not (plain.zone is None or plain.zone is topology.domain):
                    return None
                plain.zone = topology.domain
        plain.by_host = tuple(dict.fromkeys(each for each in scored if each.topology.per_node))
        return plain

    def _read_scorers(self, rules: RuleSet, plain: PlainRules) -> list[Counter] | None:
        """Returns their counters, or None if one has another form."""
        for scorer in rules.scorers:
            if isinstance(scorer, FixedScore) and self._holds(_are_equal, scorer.values, rules.allowed):
                continue
            if type(scorer) is FixedScore:
                plain.bonus = scorer.weight * scorer.values + (0 if plain.bonus is None else plain.bonus)
            elif isinstance(scorer, AffinityScore) and plain.affinity is None:
                plain.affinity = scorer
            elif isinstance(scorer, SpreadScore) and plain.spread is None:
                plain.spread = scorer
                masks = [scorer.scored, *(each.labelled for each in scorer.constraints)]
                if not all(self._holds(_are_true, each, rules.allowed) for each in masks):
                    return None
                if any(each.by_host != each.counter.topology.per_node for each in scorer.constraints):
                    return None
                if len({each.by_host for each in scorer.constraints}) < len(scorer.constraints):
                    return None
            else:
                return None
        return [counter for scorer in (plain.spread, plain.affinity) if scorer for counter in scorer.counters]


def _has_domains(domains: Ints | Bools) -> bool:
    return bool(np.all(domains >= 0))


def _are_true(values: Ints | Bools) -> bool:
    return bool(values.all())


def _are_equal(values: Ints | Bools) -> bool:
    return not (values != values[:1]).any()
