"""Whom kube-scheduler's DefaultPreemption evicts, and from which node."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.gangs import Quorum
from podfit.encoding.rules.device_claims import DynamicResources
from podfit.encoding.rules.node_resources import NodeResourcesFit
from podfit.encoding.state import State
from podfit.solver.problem import Problem
from podfit.solver.sequential.runs import Placer
from podfit.solver.sequential.scheduler import Scheduler, runs_of

_LEAST_CANDIDATES = 100
_CANDIDATE_PERCENT = 10


class Resident(NamedTuple):
    """A bound pod."""

    pod: Hashable
    """The caller's name for it."""
    signature: int
    node: int
    devices: int
    priority: int
    started: float
    budgets: tuple[str, ...]
    """The PodDisruptionBudgets that select it."""


@dataclass(frozen=True)
class Nomination:
    plan: Bindings
    """Where the preemptors are nominated. It is valid once the victims are gone."""
    victims: list[Resident]


class Preemptor:
    """For one search. It leaves the placer's state as it found it.

    `residents` lists the pods of a node that may be evicted, and `allowed` says how many disruptions a budget allows.
    """

    def __init__(
        self, placer: Placer, residents: Callable[[int], Sequence[Resident]], allowed: Callable[[str], int]
    ) -> None:
        self.placer = placer
        self.state = placer.state
        self._residents = residents
        self._allowed = allowed
        self._evicted: dict[Hashable, Resident] = {}
        self._spent: Counter[str] = Counter()

    def for_pod(self, signature: int, nodes: Bools) -> Nomination | None:
        """`nodes` are those on which evicting might help."""
        return self._place_or_evict([(signature, nodes, nodes)], None)

    def for_gang(self, problem: Problem, nodes: Bools, within: Bools) -> Nomination | None:
        """Each member preempts as a lone pod would, but no one is evicted unless the gang can then start."""
        encoding = self.state.encoding
        quorum = next((each for each in problem.quorums if each.is_gang), None)
        emptied = self.state.copy()
        lowest = encoding.priority[problem.queue].min()
        for node in np.flatnonzero(nodes).tolist():
            for each in self._residents(node):
                if each.priority < lowest:
                    emptied.unbind(each.signature, node, each.devices)
        scheduler = Scheduler(problem, Placer(emptied, self.placer.ranking, self.placer.ties, self.placer.budget))
        trial = scheduler.schedule(runs_of(problem.queue), dict.fromkeys(problem.queue.tolist(), within))
        steps = list(zip(trial.signature.tolist(), trial.node.tolist(), strict=True))
        # The trial settles the order and the topology domains. Its very nodes are the last resort.
        for scope in (self._domain, lambda _, node: np.arange(len(nodes)) == node):
            scopes = ((signature, within & scope(signature, node)) for signature, node in steps)
            if found := self._place_or_evict(
                [(signature, scope, scope & nodes) for signature, scope in scopes], quorum
            ):
                return found
        return None

    def _domain(self, signature: int, node: int) -> Bools:
        same = self.state.present
        for group in self.state.encoding.rules(signature).groups:
            if group.required:
                same = same & (group.counter.topology.domain == group.counter.topology.domain[node])
        return same

    def _place_or_evict(self, steps: list[tuple[int, Bools, Bools]], quorum: Quorum | None) -> Nomination | None:
        """Each step is a signature, the nodes that it may take, and those on which it may evict."""
        parts = []
        placed = np.zeros_like(self.state.bound)
        for signature, within, nodes in steps:
            if quorum and all(placed[list(part)].sum() >= least for part, least in quorum.needs if signature in part):
                continue
            bound = self.placer.place(signature, 1, within)
            parts.append(bound if len(bound) else self._evict_for(signature, nodes))
            placed[signature] += len(parts[-1])
        found = Nomination(Bindings.join(parts), list(self._evicted.values()))
        self.state.remove(found.plan)
        for each in found.victims:
            self.state.bind(each.signature, each.node, each.devices)
        self._evicted = {}
        self._spent = Counter()
        return found if found.victims and (quorum is None or quorum.met(placed)) else None

    def _evict_for(self, signature: int, nodes: Bools) -> Bindings:
        """Like the scheduler, it stops looking once it has enough candidates, one of which breaks no budget."""
        state = self.state
        candidates: list[tuple[tuple[float, ...], int, list[Resident]]] = []
        for rule in state.encoding.rules(signature).changing:
            if rule.plugin == DynamicResources.name:
                # The scheduler does not count on the devices of victims, whose claims outlast their removal.
                nodes = nodes & rule.passes(state, signature)
        rows = np.flatnonzero(nodes & state.present & state.encoding.rules(signature).allowed)
        enough = max(_LEAST_CANDIDATES, int(state.present.sum()) * _CANDIDATE_PERCENT // 100)
        harmless = False
        for node in rows[np.argsort(-self.placer.ties[rows])].tolist():
            victims, violations = self._victims_on(signature, node)
            if victims:
                candidates.append((_harm(victims, violations), len(candidates), victims))
                harmless |= not violations
                if harmless and len(candidates) >= enough:
                    break
        if not candidates:
            return Bindings()
        victims = min(candidates)[-1]
        for each in victims:
            state.unbind(each.signature, each.node, each.devices)
            self._evicted[each.pod] = each
            self._spent.update(each.budgets)
        return state.add(Bindings.of(signature, [victims[0].node]))

    def _victims_on(self, signature: int, node: int) -> tuple[list[Resident], int]:
        """Takes off every pod of lower priority, and puts back all that it can: first those that a budget protects."""
        state = self.state
        priority = self.state.encoding.priority[signature]
        lower = [each for each in self._residents(node) if each.priority < priority and each.pod not in self._evicted]
        lower.sort(key=lambda each: (-each.priority, each.started))
        spent = self._spent.copy()
        protected = set()
        for each in lower:
            state.unbind(each.signature, node, each.devices)
            if each.budgets:
                spent.update(each.budgets)
                if any(spent[budget] > self._allowed(budget) for budget in each.budgets):
                    protected.add(each.pod)
        fits = _fit_test(state, signature, node)
        victims = []
        evicting_helps = bool(lower) and fits()
        for each in sorted(lower, key=lambda each: each.pod not in protected):
            state.bind(each.signature, node, each.devices)
            if evicting_helps and not fits():
                state.unbind(each.signature, node, each.devices)
                victims.append(each)
        for each in victims:
            state.bind(each.signature, node, each.devices)
        return victims, sum(each.pod in protected for each in victims)


def _fit_test(state: State, signature: int, node: int) -> Callable[[], bool]:
    """Requests are checked on the one node, and the other filters only if they pass."""
    demand: Ints = state.encoding.resources.demand[signature]
    asked = [(column, int(demand[column])) for column in state.encoding.resources.requested_columns if demand[column]]
    others = [each for each in state.encoding.rules(signature).changing if each.plugin != NodeResourcesFit.name]
    free = state.free[node]
    return lambda: (
        all(free[column] >= amount for column, amount in asked)
        and all(each.passes(state, signature)[node] for each in others)
    )


def _harm(victims: list[Resident], violations: int) -> tuple[float, ...]:
    """Fewest budgets broken; lowest top priority; lowest sum of priorities; fewest victims; latest start."""
    top = max(each.priority for each in victims)
    total = sum(each.priority + 2**31 for each in victims)
    return violations, top, total, len(victims), -min(each.started for each in victims if each.priority == top)
