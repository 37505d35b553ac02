"""kube-scheduler in many states at once. Each step binds one pod in every state, in a few array operations."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from podfit.encoding.arrays import Bools, Floats, Ints, ranks_within
from podfit.encoding.rules.topology_spread import IGNORED
from podfit.encoding.spec import ZONE, Taint
from podfit.encoding.state import State
from podfit.solver.budget import Budget
from podfit.solver.sequential.randomised import ABOVE_ANY_SCORE, JoiningNodes, nodes_scored
from podfit.solver.sequential.rule_tables import NONE, RuleTables, ScoreTable

_ABOVE_ANY_COUNT = 2**30
NodesInReach: TypeAlias = Callable[[Ints], Bools]
"""From the position of one pod in each state's queue, (states, nodes) the nodes that it may use."""


def _slots(table: Ints, rows: Ints) -> Iterator[tuple[Ints, Ints]]:
    """For each slot of a table, the states whose pod has an entry there, and (fields, those states) the entries."""
    for slot in range(table.shape[1]):
        entries = table[:, slot, rows]
        states = (entries[0] != NONE).nonzero()[0]
        if not len(states):
            return
        yield states, entries[:, states]


class ParallelStates:
    """Copies of one `State` that then go their own ways. Only its present and closed nodes are kept.

    Arguments and results name signatures and nodes as the encoding does. `NONE` stands for no pod, or no node.
    """

    def __init__(self, tables: RuleTables, start: State, copies: int) -> None:
        self._tables = tables
        nodes = np.flatnonzero(start.present | start.closed)
        nodes = nodes[np.argsort(ranks_within(start.encoding.nodes.domains(ZONE)[nodes]), kind="stable")]
        self._nodes = nodes
        """In the order in which the scheduler goes through them: one from each zone in turn."""
        self._column_of: Ints = np.full(len(start.present) + 1, NONE)
        self._column_of[nodes] = np.arange(len(nodes))
        self._allowed = tables.allowed[:, nodes]
        self._checked = np.flatnonzero((tables.least_free > 0).any(axis=1)).tolist()
        topologies = [counter.topology for counter in tables.counters]
        shape = len(topologies), len(nodes)
        self._domain: Ints = np.array([each.domain[nodes] for each in topologies], np.int64).reshape(shape)
        counted = [np.where(start.in_domains(each), each.counted, NONE)[nodes] for each in topologies]
        self._counted: Ints = np.array(counted, np.int64).reshape(shape)
        self._forms_domain: Bools = self._counted >= 0
        self._live_domains = np.array([len(start.live_domains(each)) for each in topologies], np.int64)
        self._counts_closed = self._counting_nodes_with(start.closing_taints)
        in_domain = [start.tally(each)[domain] for each, domain in zip(tables.counters, self._domain, strict=True)]
        self._in_domain = np.tile(np.array(in_domain, np.int32).reshape(shape), (copies, 1, 1))
        """(states, counters, nodes): the counted pods in each node's domain."""
        self._free: Ints = np.repeat(start.free[nodes].T[:, None], copies, axis=1)
        self._scoring_free: Ints = np.repeat(start.scoring_free[nodes].T[:, None], copies, axis=1)
        self._open: Bools = np.tile(start.present[nodes], (copies, 1))
        self._bound = np.zeros((copies, len(tables.signatures) if tables.waits.size else 0), np.int32)
        """(states, rows): the pods that were bound since the start, if any pod waits for others."""
        self._joining: JoiningNodes | None = None
        self._members_of_domains = {
            id(each): (each.domain[nodes, None] == np.unique(each.domain[nodes])).astype(np.float32)
            for each in tables.soft_spreads
            if each.domain is not None
        }

    def __len__(self) -> int:
        return len(self._open)

    def taken(self, states: Ints) -> ParallelStates:
        """Copies of those states, which may repeat."""
        chosen = copy.copy(self)
        chosen._in_domain = self._in_domain[states]
        chosen._free = np.take(self._free, states, axis=1)
        chosen._scoring_free = np.take(self._scoring_free, states, axis=1)
        chosen._open = self._open[states]
        chosen._joining = None
        chosen._bound = self._bound[states]
        return chosen

    def let_nodes_join(self, joining: JoiningNodes) -> None:
        """Have the waiting pods take the nodes in the order of joining. Copies that are `taken` know nothing of it."""
        self._joining = JoiningNodes(joining.is_waiting[self._tables.signatures], joining.turn[:, self._nodes])

    def close(self, lost: Bools, taints: tuple[Taint, ...]) -> None:
        """As `State.close`, for the nodes that `lost` (states, the encoding's nodes) marks."""
        self._open &= ~lost[:, self._nodes]
        self._counts_closed = self._counting_nodes_with(taints)

    def _counting_nodes_with(self, taints: tuple[Taint, ...]) -> Bools:
        """(counters,): those in whose domains a node stays once it has the taints."""
        return np.array([counter.topology.keeps_nodes_with(taints) for counter in self._tables.counters], bool)

    def add(self, signatures: Ints, nodes: Ints, sign: int = 1) -> None:
        """Put (states, pods) pods on nodes with no check or, with a `sign` of -1, take them off."""
        rows = self._tables.row_of[signatures]
        columns = self._column_of[nodes]
        for step in range(rows.shape[1]):
            states = np.flatnonzero((rows[:, step] != NONE) & (columns[:, step] != NONE))
            self._bind(states, rows[states, step], columns[states, step], sign)

    def use_up(self, used: Ints, scoring_used: Ints) -> None:
        """Take the resources of pods that need not be in the tables. Both are (resources, states, encoded nodes)."""
        self._free -= used[:, :, self._nodes]
        self._scoring_free -= scoring_used[:, :, self._nodes]

    def count(self, counter: int, nodes: Ints) -> None:
        """Let the counter with that number count (states, pods) more pods on those nodes. See `use_up`."""
        columns = self._column_of[nodes]
        domains = np.where(columns == NONE, NONE, self._counted[counter, columns])
        tally = np.zeros((len(self), self._tables.counters[counter].topology.size + 1), np.int32)
        np.add.at(tally, (np.arange(len(self))[:, None], domains), 1)
        tally[:, NONE] = 0
        self._in_domain[:, counter] += tally[:, self._domain[counter]]

    def schedule(
        self, queues: Ints, random: np.random.Generator, budget: Budget, within: NodesInReach | None = None
    ) -> Ints | None:
        """(states, pods): the node of each pod of `queues`. None if the time ran out.

        A pod that finds no node is tried again while later bindings may have helped it.
        """
        rows = self._tables.row_of[queues]
        nodes = np.full(rows.shape, NONE)
        waiting = rows != NONE
        while waiting.any():
            positions = marked_positions(waiting)
            queued = np.where(positions == NONE, NONE, np.take_along_axis(rows, positions, axis=1))
            bound = np.full(queued.shape, NONE)
            for step in range(queued.shape[1]):
                if not budget.left:
                    return None
                budget.count_arrays(220, self._open.size)
                reach = within(positions[:, step])[:, self._nodes] if within else None
                bound[:, step] = self._place(queued[:, step], random, reach)
            states, steps = np.nonzero(bound != NONE)
            nodes[states, positions[states, steps]] = self._nodes[bound[states, steps]]
            waiting &= (nodes == NONE) & self._tables.others_can_help[rows.clip(0, len(self._allowed) - 1)]
            waiting &= (bound != NONE).any(axis=1, keepdims=True)
        return nodes

    def _place(self, rows: Ints, random: np.random.Generator, reach: Bools | None) -> Ints:
        """Bind one pod in each state, and return the column of its node."""
        if not len(self._nodes):
            return np.full(len(rows), NONE)
        has_pod = rows != NONE
        rows = np.maximum(rows, 0)
        feasible = self._feasible(rows)
        if reach is not None:
            feasible &= reach
        if nodes_scored(len(self._nodes)) < len(self._nodes):
            feasible[::2] = self._sampled(feasible[::2], random)
        rank = self._scores(rows, feasible) + random.random(feasible.shape)
        if self._joining:
            rank -= ABOVE_ANY_SCORE * self._joining.turn * self._joining.is_waiting[rows, None]
        columns = np.where(feasible, rank, -np.inf).argmax(axis=1)
        is_placed = has_pod & feasible[np.arange(len(rows)), columns]
        states = is_placed.nonzero()[0]
        self._bind(states, rows[states], columns[states], 1)
        return np.where(is_placed, columns, NONE)

    def _sampled(self, feasible: Bools, random: np.random.Generator) -> Bools:
        """In a large cluster the scheduler starts somewhere, and stops looking once it has found enough nodes."""
        rank = np.cumsum(feasible, axis=1)
        found = np.maximum(rank[:, -1:], 1)
        sampled: Bools = feasible & ((rank + random.integers(found)) % found < nodes_scored(len(self._nodes)))
        return sampled

    def _bind(self, states: Ints, rows: Ints, columns: Ints, sign: int) -> None:
        tables = self._tables
        resources = tables.encoding.resources
        signatures = tables.signatures[rows]
        self._free[:, states, columns] -= sign * resources.demand[signatures].T
        self._scoring_free[:, states, columns] -= sign * resources.scoring_demand[signatures].T
        if self._bound.size:
            self._bound[states, rows] += sign
        for chosen, (counters,) in _slots(tables.counted_in[None], rows):
            domain = self._counted[counters, columns[chosen]][:, None]
            in_same_domain = (self._domain[counters] == domain) & (domain >= 0)
            self._in_domain[states[chosen], counters] += np.int8(sign) * in_same_domain

    def _feasible(self, rows: Ints) -> Bools:
        tables = self._tables
        feasible: Bools = self._allowed[rows] & self._open
        for column in self._checked:
            feasible &= self._free[column] >= tables.least_free[column, rows, None]
        for states, (earlier, least) in _slots(tables.waits, rows):
            feasible[states] &= (self._bound[states, earlier] >= least)[:, None]
        for states, (counters,) in _slots(tables.exclusions, rows):
            feasible[states] &= self._in_domain[states, counters] == 0
        for states, (counters, most_above, least_domains) in _slots(tables.skews, rows):
            counts = self._in_domain[states, counters]
            feasible[states] &= counts <= (self._floor(states, counters, counts, least_domains) + most_above)[:, None]
        for table in tables.attractions:
            is_first = table[1, 0, rows] > 0
            has_company = np.ones_like(feasible)
            has_domains = np.ones_like(feasible)
            for states, (counters, _) in _slots(table, rows):
                meets = self._in_domain[states, counters] > 0
                is_first[states] &= ~meets.any(axis=1)
                has_company[states] &= meets
                has_domains[states] &= self._domain[counters] >= 0
            feasible &= np.where(is_first[:, None], has_domains, has_company)
        return feasible

    def _floor(self, states: Ints, counters: Ints, counts: Ints, least_domains: Ints) -> Ints:
        """As `Skew.floor`."""
        forms_domain = self._forms_domain[counters]
        live = self._live_domains[counters]
        if not self._counts_closed.all():
            forms_domain = forms_domain & (self._open[states] | self._counts_closed[counters, None])
            domains = np.sort(np.where(forms_domain, self._counted[counters], NONE), axis=1)
            live = np.count_nonzero(np.diff(domains, axis=1, prepend=NONE), axis=1)
        floor: Ints = np.where(forms_domain, counts, _ABOVE_ANY_COUNT).min(axis=1) * (live >= least_domains)
        return floor

    def _scores(self, rows: Ints, feasible: Bools) -> Ints:
        tables = self._tables
        total = tables.load.in_parallel(
            self._free, self._scoring_free, tables.signatures[rows], tables.incoming[rows], self._nodes
        )
        a_feasible_node = np.arange(len(rows)), feasible.argmax(axis=1)

        def scaled(table: ScoreTable, raw: Ints) -> Ints:
            """The other nodes take the value of a feasible one, so that they move neither the least nor the most."""
            raw = np.where(feasible, raw, raw[a_feasible_node][:, None])
            return table.weight[rows, None] * table.sample.scale(raw)

        for table in tables.fixed_scores:
            total += scaled(table, table.nodes[rows[:, None], self._nodes])
        if tables.spread_score:
            scored = tables.spread_score.nodes[rows[:, None], self._nodes] > 0
            cost = self._spread_cost(rows, feasible & scored)
            total += scaled(tables.spread_score, np.where(scored, (cost + 0.5).astype(np.int64), IGNORED))
        if tables.affinity_score:
            pull = np.zeros_like(total)
            for states, (counters, weights) in _slots(tables.affinity_terms, rows):
                pull[states] += weights[:, None] * self._in_domain[states, counters]
            total += scaled(tables.affinity_score, pull)
        return total

    def _spread_cost(self, rows: Ints, scored: Bools) -> Floats:
        """As `SpreadScore.raw`, before rounding."""
        cost = np.zeros(scored.shape)
        states = np.arange(len(rows))
        for each in self._tables.soft_spreads:
            labelled = each.labelled[self._nodes]
            if not labelled.any():
                continue
            in_domains = scored if each.domain is None else scored @ self._members_of_domains[id(each)]
            counters = each.counter[rows]
            weight = np.log((in_domains > 0).sum(axis=1) + 2) * (counters != NONE)
            cost += (self._in_domain[states, counters] * weight[:, None] + (each.max_skew[rows, None] - 1)) * labelled
        return cost


def marked_positions(marked: Bools) -> Ints:
    """(rows, the most that a row marks): the marked positions of each row in order, and then `NONE`."""
    counts = marked.sum(axis=1)
    positions = np.argsort(~marked, axis=1, kind="stable")[:, : counts.max(initial=0)]
    return np.where(np.arange(positions.shape[1]) < counts[:, None], positions, NONE)
