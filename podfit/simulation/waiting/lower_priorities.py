"""What preemption could take away beside requests: the pods that rules count, and their shares of GPUs."""

from __future__ import annotations

import collections
from collections import defaultdict

import numpy as np

from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.bindings import device_numbers
from podfit.encoding.constraints import Attraction, Counter, Skew
from podfit.events.pods import PodRun
from podfit.simulation.occupancy import Occupancy
from podfit.solver.couplings import Coupling


class LowerPriorities:
    """The pods on the nodes by their priority, for one encoding. It follows them once it is first asked.

    A single pod evicts only on the node that it takes. With `anywhere`, the victims may be on all nodes at once.
    """

    def __init__(self, occupancy: Occupancy) -> None:
        self._occupancy = occupancy
        self._is_following = False
        self._places: defaultdict[int, collections.Counter[tuple[int, int]]] = defaultdict(collections.Counter)
        """For each set of traits, its pods by priority and row."""
        self._counted: dict[Counter, defaultdict[int, Ints]] = {}
        """By priority, (rows,): the pods that have one of the counter's traits."""
        self._counters_of: defaultdict[int, list[Counter]] = defaultdict(list)
        """By the traits that they count."""
        self._shares: defaultdict[int, Ints] = defaultdict(lambda: np.zeros_like(occupancy.state.devices))
        """By priority, (rows, devices, parts): what the pods take of each GPU."""

    def shares(self, priority: int) -> Ints:
        """(rows, devices, parts): what the pods of that very priority take of each GPU."""
        self._follow()
        return self._shares[priority]

    def may_pass(self, rule: Coupling, signature: int, priority: int, *, anywhere: bool) -> Bools:
        """(rows,): those on which a pod passes the rule now, or might once pods below that priority are evicted."""
        state = self._occupancy.state
        if isinstance(rule, Attraction):
            passing = rule.passes(state, signature)
            if not rule.own:
                return passing
            # It may start a group of its own if all that it could join are gone.
            is_first = np.ones(len(passing), bool)
            for counter in rule.counters:
                victims = self._on_rows(counter, priority)
                is_first &= state.tally(counter).sum() <= (victims.sum() if anywhere else victims)
                is_first &= counter.topology.domain >= 0
            return passing | is_first
        counter = rule.counter
        domain = counter.topology.domain
        victims = self.in_domains(counter, priority)[domain] if anywhere else self._on_rows(counter, priority)
        most = rule.floor(state) + rule.max_skew - rule.own if isinstance(rule, Skew) else 0
        may_pass: Bools = state.tally(counter)[domain] - victims <= most
        return may_pass

    def in_domains(self, counter: Counter, priority: int) -> Ints:
        """As `State.tally`, for the pods below that priority."""
        tally = np.zeros(counter.topology.size + 1, np.int64)
        np.add.at(tally, counter.topology.counted, self._on_rows(counter, priority))
        return tally

    def _on_rows(self, counter: Counter, priority: int) -> Ints:
        """(rows,): the counted pods below that priority."""
        self._follow()
        if counter not in self._counted:
            self._add_counter(counter)
        lower = (pods for each, pods in self._counted[counter].items() if each < priority)
        counted: Ints = sum(lower, self._no_pods()) * (counter.topology.counted >= 0)
        return counted

    def _add_counter(self, counter: Counter) -> None:
        by_priority = self._counted[counter] = defaultdict(self._no_pods)
        for traits in counter.members:
            self._counters_of[traits].append(counter)
            for (priority, row), pods in self._places.get(traits, {}).items():
                by_priority[priority][row] += pods

    def _no_pods(self) -> Ints:
        return np.zeros(len(self._occupancy.ties), np.int64)

    def _follow(self) -> None:
        if not self._is_following:
            self._is_following = True
            self._occupancy.watch(self._count)

    def _count(self, pod: PodRun, row: int, sign: int) -> None:
        encoding = self._occupancy.encoding
        traits = encoding.traits_of[pod.signature]
        self._places[traits][pod.priority, row] += sign
        for counter in self._counters_of.get(traits, ()):
            self._counted[counter][pod.priority][row] += sign
        if encoding.devices and pod.devices:
            share = encoding.devices.need(pod.signature, row)
            self._shares[pod.priority][row, device_numbers(pod.devices)] += sign * share
