"""The rules of some signatures as tables, so that each of many states can look up those of a different pod."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.constraints import Attraction, Counter, Exclusion, Filter, Skew
from podfit.encoding.encode import Encoding
from podfit.encoding.gangs import Quorum
from podfit.encoding.rules.node_resources import RequestsFit
from podfit.encoding.rules.pod_affinity import AffinityScore
from podfit.encoding.rules.topology_spread import SpreadScore
from podfit.encoding.rules.volumes import AttachLimit
from podfit.encoding.scorers import FixedScore, Scorer

NONE = -1
"""Pads a table where a signature has fewer entries than others."""


def can_tabulate(encoding: Encoding, signatures: Iterable[int]) -> bool:
    """Whether `RuleTables` can hold every filter and scorer of those signatures."""
    rule_sets = {encoding.rules(signature) for signature in signatures}
    if encoding.devices or any(profile.plugins for profile in encoding.snapshot.profiles):
        return False
    if len({rules.load for rules in rule_sets}) > 1 or any(rules.groups for rules in rule_sets):
        return False
    scorers = (each for rules in rule_sets for each in rules.scorers)
    filters = (each for rules in rule_sets for each in rules.changing)
    is_known = all(isinstance(each, FixedScore | SpreadScore | AffinityScore) for each in scorers)
    return is_known and all(map(_is_tabular, filters))


def _is_tabular(rule: Filter) -> bool:
    if isinstance(rule, AttachLimit):
        return not rule.volumes
    return type(rule) in (RequestsFit, Exclusion, Attraction, Skew)


@dataclass(frozen=True)
class ScoreTable:
    """One plugin's scorers. `sample` is any of them, for its `scale`."""

    sample: Scorer
    weight: Ints
    """(rows,): 0 for a signature that has no such scorer."""
    nodes: Ints
    """(rows, nodes): the values of a `FixedScore`, or the nodes that a `SpreadScore` scores."""


@dataclass(frozen=True)
class SoftSpreadTable:
    """The soft spread constraints over one topology key."""

    counter: Ints
    """(rows,)."""
    max_skew: Ints
    """(rows,)."""
    labelled: Bools
    """(nodes,)."""
    domain: Ints | None
    """(nodes,); None for hosts."""


class RuleTables:
    """Each signature has a row, and each counter a number.

    A table of rules is (fields, slots, rows): a signature's first rule of that form is in slot 0, and so on.

    Parameters
    ----------
    placed
        The signatures whose pods are to be scheduled. `can_tabulate` must hold for them.
    counted
        Further signatures, whose pods are only put on nodes or taken off them.
    waits
        The quorums by which a StatefulSet's pods wait for its earlier ones.
    """

    def __init__(
        self, encoding: Encoding, placed: Sequence[int], counted: Sequence[int] = (), waits: Sequence[Quorum] = ()
    ) -> None:
        self.encoding = encoding
        self.signatures: Ints = np.array(list(dict.fromkeys([*placed, *counted])), np.int64)
        self.row_of: Ints = np.full(len(encoding.signatures) + 1, NONE)
        """(signatures + 1,): the last entry keeps `NONE` as it is."""
        self.row_of[self.signatures] = np.arange(len(self.signatures))
        self._placed = list(dict.fromkeys(placed))
        self._rules = [encoding.rules(signature) for signature in self._placed]
        self._numbers: dict[Counter, int] = {}
        self.load = self._rules[0].load
        specs = [encoding.templates[signature].spec for signature in self._placed]
        self.incoming: Ints = np.array([self.load.incoming_requests(spec) for spec in specs], np.int64)
        self.allowed: Bools = np.array([rules.allowed for rules in self._rules])
        self.others_can_help: Bools = np.array([rules.others_can_help for rules in self._rules])
        self.waits = self._waits(waits)
        """The row of the earlier pods, and how many of them must have been bound."""
        self.others_can_help |= (self.waits[0] != NONE).any(axis=0)
        self.least_free = self._least_free()
        """(resources, rows): what a node must have free."""
        self.exclusions = self._table(
            [[(self._number(each.counter),) for each in rules.of_kind(Exclusion)] for rules in self._rules], 1
        )
        """The one field is the counter."""
        self.skews = self._table([list(map(self._skew, rules.of_kind(Skew))) for rules in self._rules], 3)
        """The counter, the most that a domain may be above the emptiest before the pod, and the least domains."""
        self.attractions = self._attractions()
        """For each slot, a table of its counters, with the fields counter and `own`."""
        self.fixed_scores = self._fixed_scores()
        self.spread_score, self.soft_spreads = self._spread_score()
        self.affinity_score, self.affinity_terms = self._affinity_score()
        """The terms have the fields counter and weight."""
        self.counters = list(self._numbers)
        self.counted_in = self._counted_in()
        """(slots, rows): the counters that count a pod."""

    def _number(self, counter: Counter) -> int:
        return self._numbers.setdefault(counter, len(self._numbers))

    def _skew(self, rule: Skew) -> tuple[int, int, int]:
        return self._number(rule.counter), rule.max_skew - rule.own, rule.min_domains

    @staticmethod
    def _table(entries: Sequence[Sequence[tuple[int, ...]]], fields: int) -> Ints:
        table = np.full((fields, max(map(len, entries), default=0), len(entries)), NONE)
        for row, own in enumerate(entries):
            if own:
                table[:, : len(own), row] = np.array(own).T
        return table

    def _waits(self, waits: Sequence[Quorum]) -> Ints:
        entries: list[list[tuple[int, int]]] = [[] for _ in self._rules]
        for wait in waits:
            entries[self.row_of[wait.members[0]]] = [
                (int(self.row_of[earlier]), least) for (earlier,), least in wait.needs
            ]
        return self._table(entries, 2)

    def _least_free(self) -> Ints:
        """A resource that a pod does not request is not looked at, even on a node that is overfull."""
        demand = self.encoding.resources.demand[self._placed]
        is_checked = np.zeros(demand.shape, bool)
        for row, rules in enumerate(self._rules):
            is_checked[row, [column for each in rules.of_kind(RequestsFit) for column in each.columns]] = True
            is_checked[row, [each.column for each in rules.of_kind(AttachLimit)]] = True
        return np.where(is_checked & (demand > 0), demand, np.iinfo(np.int64).min).T

    def _attractions(self) -> list[Ints]:
        own = [rules.of_kind(Attraction) for rules in self._rules]

        def counters(rules: list[Attraction], slot: int) -> list[tuple[int, int]]:
            return [(self._number(each), rule.own) for rule in rules[slot : slot + 1] for each in rule.counters]

        return [self._table([counters(rules, slot) for rules in own], 2) for slot in range(max(map(len, own)))]

    def _scorers(self, kind: type[Scorer]) -> dict[Hashable, dict[int, Scorer]]:
        """For each plugin that has scorers of that kind, the scorer of each row."""
        found: defaultdict[Hashable, dict[int, Scorer]] = defaultdict(dict)
        for row, rules in enumerate(self._rules):
            for each in rules.scorers:
                if isinstance(each, kind):
                    found[each.plugin, type(each)][row] = each
        return found

    def _score_table(self, scorers: dict[int, Scorer]) -> ScoreTable:
        weight = np.zeros(len(self._rules), np.int64)
        nodes = np.zeros(self.allowed.shape, np.int64)
        for row, each in scorers.items():
            weight[row] = each.weight
            if isinstance(each, FixedScore):
                nodes[row] = each.values
            elif isinstance(each, SpreadScore):
                nodes[row] = each.scored
        return ScoreTable(next(iter(scorers.values())), weight, nodes)

    def _fixed_scores(self) -> list[ScoreTable]:
        """The scores that could tell two nodes apart."""
        tables = map(self._score_table, self._scorers(FixedScore).values())
        return [each for each in tables if (each.nodes != each.nodes[:, :1]).any()]

    def _spread_score(self) -> tuple[ScoreTable | None, list[SoftSpreadTable]]:
        scorers = next(iter(self._scorers(SpreadScore).values()), None)
        if scorers is None:
            return None, []
        tables: dict[Hashable, SoftSpreadTable] = {}
        rows = len(self._rules)
        for row, scorer in scorers.items():
            assert isinstance(scorer, SpreadScore)
            earlier: list[Hashable] = []
            for each in scorer.constraints:
                domain = None if each.by_host else each.counter.topology.domain
                earlier.append((id(domain), id(each.labelled)))
                key = earlier[-1], earlier.count(earlier[-1])
                if key not in tables:
                    tables[key] = SoftSpreadTable(np.full(rows, NONE), np.ones(rows, np.int64), each.labelled, domain)
                tables[key].counter[row] = self._number(each.counter)
                tables[key].max_skew[row] = each.max_skew
        return self._score_table(scorers), list(tables.values())

    def _affinity_score(self) -> tuple[ScoreTable | None, Ints]:
        scorers = next(iter(self._scorers(AffinityScore).values()), {})
        terms: list[list[tuple[int, int]]] = [[] for _ in self._rules]
        for row, scorer in scorers.items():
            assert isinstance(scorer, AffinityScore)
            terms[row] = [(self._number(counter), weight) for counter, weight in scorer.terms]
        return self._score_table(scorers) if scorers else None, self._table(terms, 2)

    def _counted_in(self) -> Ints:
        of_traits: defaultdict[int, list[tuple[int]]] = defaultdict(list)
        for counter, number in self._numbers.items():
            for traits in counter.members:
                of_traits[traits].append((number,))
        traits_of = self.encoding.traits_of
        counters: Ints = self._table([of_traits[traits_of[each]] for each in self.signatures.tolist()], 1)[0]
        return counters
