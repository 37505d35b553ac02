"""Check every step of a plan, with array operations over all its steps at once."""

from __future__ import annotations

import numpy as np

from podfit.encoding.arrays import NO_INTS, Bools, Ints, ranks_within, split_by
from podfit.encoding.bindings import Bindings, device_numbers
from podfit.encoding.constraints import Attraction, Counter, Exclusion, Skew
from podfit.encoding.rules.volumes import AttachLimit
from podfit.encoding.state import State
from podfit.solver.couplings import Couplings
from podfit.solver.problem import Problem


class InvalidPlanError(RuntimeError):
    """A fault in podfit: it is raised in place of giving a wrong answer."""


def check_plan(problem: Problem, plan: Bindings) -> None:
    placed = plan.counts(len(problem.wanted))
    if (placed > problem.wanted).any():
        raise InvalidPlanError("the plan places a pod that is not waiting")
    if not problem.within_caps(plan.node):
        raise InvalidPlanError("the plan uses more nodes of a type than there are")
    for quorum in problem.quorums:
        if quorum.broken(placed):
            raise InvalidPlanError(f"the plan starts {quorum.name} below its minimum")
    if (refused := refused_steps(problem.start_for(plan), plan)).any():
        raise InvalidPlanError(f"step {refused.argmax() + 1} of the plan does not pass the filters")


def refused_steps(start: State, plan: Bindings) -> Bools:
    """(steps,): those that a filter refuses, given that every earlier step was carried out."""
    return _Replay(start, plan).refused if len(plan) else np.zeros(0, bool)


class _Replay:
    def __init__(self, start: State, plan: Bindings) -> None:
        self.start, self.plan, encoding = start, plan, start.encoding
        self.refused = ~start.present[plan.node]
        self._steps = split_by(encoding.signatures.traits_of[plan.signature], len(encoding.signatures.traits))
        attaching = False
        for steps in self._steps:
            if len(steps):
                rules = encoding.rules(int(plan.signature[steps[0]]))
                self.refused[steps] |= ~rules.allowed[plan.node[steps]]
                attaching |= bool(rules.of_kind(AttachLimit))
        self._check_room()
        if encoding.devices:
            self._check_devices()
        if attaching:
            self._check_attachments()
        couplings = Couplings(encoding, plan.counts(len(start.bound)))
        for each, holders in couplings.holders.items():
            held, counted = self._steps_of(holders), self._steps_of(couplings.members[each])
            if isinstance(each, Exclusion):
                self.refused[held] |= self._count_before(each.counter, counted, held) > 0
            elif isinstance(each, Attraction):
                self.refused[held] |= ~self._attracted(each, counted, held)
            else:
                above = self._count_before(each.counter, counted, held) - self._floor_before(each, counted, held)
                self.refused[held] |= above + each.own > each.max_skew

    def _steps_of(self, traits: frozenset[int]) -> Ints:
        return np.sort(np.concatenate([NO_INTS, *(self._steps[each] for each in traits)]))

    def _check_room(self) -> None:
        resources, nodes = self.start.encoding.resources, self.plan.node
        for column in resources.requested_columns:
            asked, free = resources.demand[:, column][self.plan.signature], self.start.free[:, column].copy()
            np.subtract.at(free, nodes, asked)
            for step in np.flatnonzero((free < 0)[nodes])[::-1].tolist():
                self.refused[step] |= asked[step] > 0 > free[nodes[step]]
                free[nodes[step]] += asked[step]

    def _check_devices(self) -> None:
        devices, free = self.start.encoding.devices, self.start.devices.copy()
        assert devices is not None
        for step in np.flatnonzero(devices.count[self.plan.signature]).tolist():
            signature, node = int(self.plan.signature[step]), int(self.plan.node[step])
            numbers = device_numbers(int(self.plan.devices[step]))
            free[node, numbers] -= devices.need(signature, node)
            self.refused[step] |= len(numbers) != devices.count[signature] or (free[node, numbers] < 0).any()

    def _check_attachments(self) -> None:
        """Only a node that ends above a limit can have refused a volume, so those alone are gone through."""
        encoding, end = self.start.encoding, self.start.copy()
        end.add(self.plan)
        limits = {
            each for one in np.unique(self.plan.signature).tolist() for each in encoding.rules(one).of_kind(AttachLimit)
        }
        over = np.zeros(len(end.free), bool)
        for limit in limits:
            over |= end.free[:, limit.column] < sum(end.tally(volume)[:-1] > 0 for volume in limit.volumes)
        state = self.start.copy()
        for step in np.flatnonzero(over[self.plan.node]).tolist():
            signature, node = int(self.plan.signature[step]), int(self.plan.node[step])
            checks = encoding.rules(signature).of_kind(AttachLimit)
            self.refused[step] |= not all(limit.passes(state, signature)[node] for limit in checks)
            state.bind(signature, node)

    def _count_before(self, counter: Counter, counted: Ints, held: Ints) -> Ints:
        """For each step of `held`, the counted pods that its domain has by then."""
        span, topology = len(self.plan), counter.topology
        events = np.sort(topology.counted[self.plan.node[counted]] * span + counted)
        domain = topology.domain[self.plan.node[held]]
        earlier = np.searchsorted(events, domain * span + held) - np.searchsorted(events, domain * span)
        count: Ints = self.start.tally(counter)[domain] + earlier * (domain >= 0)
        return count

    def _attracted(self, attraction: Attraction, counted: Ints, held: Ints) -> Bools:
        counters, nodes = attraction.counters, self.plan.node
        passing: Bools = np.all([self._count_before(counter, counted, held) > 0 for counter in counters], axis=0)
        if attraction.is_first(self.start):
            noticed = np.any([counter.topology.counted[nodes[counted]] >= 0 for counter in counters], axis=0)
            labelled = np.all([counter.topology.domain[nodes[held]] >= 0 for counter in counters], axis=0)
            passing |= labelled & (held <= counted[noticed].min(initial=len(nodes)))
        return passing

    def _floor_before(self, skew: Skew, counted: Ints, held: Ints) -> Ints:
        """For each step of `held`, the count of the emptiest domain. It rises when the last domain reaches a level."""
        topology, floor = skew.counter.topology, skew.floor(self.start)
        live, tally = self.start.live_domains(topology), self.start.tally(skew.counter)
        if len(live) < skew.min_domains:
            return np.zeros(len(held), np.int64)
        counted = counted[topology.counted[self.plan.node[counted]] >= 0]
        domain = topology.counted[self.plan.node[counted]]
        level = tally[domain] + ranks_within(domain) + 1
        top = int((tally + np.bincount(domain, minlength=len(tally)))[live].min())
        reached = np.zeros(top + 1, np.int64)
        np.maximum.at(reached, level[level <= top], counted[level <= top])
        return floor + np.searchsorted(reached[floor + 1 :], held)
