"""One loss as the cluster would live through it: evictions within budgets, scheduling in some order, and preemption."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from podfit.encoding.arrays import NO_INTS, Bools, Floats, Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.owners import Owner, owner_of
from podfit.encoding.resources import POD_SLOT
from podfit.encoding.state import State
from podfit.encoding.verdicts import unavailable_message
from podfit.solver.budget import Budget
from podfit.solver.losses.casualties import Casualty, Cause
from podfit.solver.losses.dead_nodes import WatchingPlacer
from podfit.solver.losses.displacement import Displacement, RunningCluster
from podfit.solver.losses.retries import Retries
from podfit.solver.problem import Problem
from podfit.solver.sequential.kube_placer import AWAY_FROM_DISK
from podfit.solver.sequential.randomised import arrival_order
from podfit.solver.sequential.residents import Resident
from podfit.solver.sequential.scheduler import Scheduler, runs_of
from podfit.solver.sequential.victims import Preemptor

_SMALLEST_FIRST = 1
"""The number of the trial in which small pods arrive first, and so take the room that large ones need."""
_UNLUCKY_DRAW = 2
"""The number of the trial in which a preemptor overlooks the few nodes on which placeholders would do as victims."""
_PREEMPTIONS_AFTER_FAILURE = 20
"""Preempting is slow, so a trial that has failed goes on only for so many."""


@dataclass(frozen=True)
class Trial:
    """How one loss went. Pods are indices into the snapshot's."""

    placed: int
    """How many of the displaced pods whose loss is not accepted have a node again."""
    preempted: list[int]
    """The running pods that made way for them."""
    casualties: list[Casualty]
    """Empty if the loss is survived."""
    preempts_more: bool
    """It had failed, and preemption was not followed to its end. Some pods with no node might yet take another's."""


class Rehearsal:
    """The trials of one loss.

    The pods of the signatures `unplayed` are known to find a node in any order. They are taken to arrive last, and
    count as placed. That is quick, but the kindest order for the others, and so no evidence that those find one too.
    """

    def __init__(self, cluster: RunningCluster, displacement: Displacement, unplayed: Collection[int] = ()) -> None:
        self.unplayed = unplayed
        self.cluster = cluster
        self.displacement = displacement
        start = cluster.state_after(displacement)
        self.released = _released(cluster, displacement, start)
        """Pods that were pending all along, and that the loss lets in. They compete for room."""
        self.arriving: Ints = np.append(displacement.pods, self.released)
        self.problem = Problem(start, cluster.replacement[self.arriving], cluster.prepared.problem.gangs)
        self.retries = Retries(self.problem)
        self.drawn_to_dead_nodes = cluster.drawn_to_dead_nodes.intersection(self.problem.queue.tolist())
        """The signatures among them that tolerate the taints of a dead node."""

    @property
    def has_only_required_pods(self) -> bool:
        """Whether `problem` is that of `RunningCluster.problem`."""
        return len(self.arriving) == len(self.displacement.required)

    def trial(self, number: int, seed: int, budget: Budget, sure_to_fail: bool = False) -> Trial | None:
        """Trial 0 takes the pods in queue order, and the others in any. None if the time ran out."""
        budget.count(3e-4)
        return _TrialRun(self, number, np.random.default_rng([seed, number]), budget, sure_to_fail).run()


def _released(cluster: RunningCluster, displacement: Displacement, start: State) -> Ints:
    """The pending pods that the loss lets in: they pass on some node at once, or are like a displaced pod."""
    pending = cluster.pending_for_rules
    if not len(pending):
        return NO_INTS
    signatures = cluster.replacement[pending]
    displaced = set(cluster.replacement[displacement.pods].tolist())
    let_in = [each for each in set(signatures.tolist()) if each in displaced or start.feasible(each).any()]
    released: Ints = pending[np.isin(signatures, let_in)]
    return released


class _TrialRun:
    """One trial. A pod under a budget stays on its node until the replacement of one before it has a node."""

    def __init__(
        self, rehearsal: Rehearsal, number: int, random: np.random.Generator, budget: Budget, has_failed: bool
    ) -> None:
        self._rehearsal = rehearsal
        self._cluster = rehearsal.cluster
        self._number = number
        self._random = random
        self._state = rehearsal.problem.start.copy()
        self._placer = WatchingPlacer(self._state, random, budget, number % 2 == 1, rehearsal.drawn_to_dead_nodes)
        self._scheduler = Scheduler(rehearsal.problem, self._placer)
        self._placed: dict[int, tuple[int, int]] = {}
        """The node and the devices of each replacement, by the pod that it replaces."""
        self._preempted: dict[int, int] = {}
        """The pod that each victim made way for."""
        self._replacement_preempted: dict[int, int] = {}
        """The same for the displaced pods whose replacement was a victim."""
        self._placed_on: defaultdict[int, list[int]] = defaultdict(list)
        """The keys of `_placed`, by node."""
        self._unplayed: set[int] = set()
        """The pods that have arrived, and count as placed without being scheduled."""
        self._held_below: dict[int, Floats] = {}
        """As `RunningCluster.held_below`, with the replacements. Pods that were preempted since are not taken off."""
        self._has_failed = has_failed
        self._preemptions = 0
        self._preemptions_left = _PREEMPTIONS_AFTER_FAILURE

    def run(self) -> Trial | None:
        """None if the time ran out."""
        cluster = self._cluster
        budget_of = self._rehearsal.displacement.budget_of
        not_yet_evicted: defaultdict[int, list[int]] = defaultdict(list)
        leaving: list[int] = []
        for pod in self._in_order(self._rehearsal.arriving).tolist():
            budget = budget_of.get(pod)
            (leaving if budget is None else not_yet_evicted[budget]).append(pod)
        self._state.add(cluster.bindings[np.array(list(budget_of), np.int64)])
        down: defaultdict[int, list[int]] = defaultdict(list)
        most_down = {budget: cluster.evictions.standings[budget].allowed for budget in not_yet_evicted}
        for number, recovery in self._rehearsal.displacement.recoveries.items():
            down[number] = recovery.pods
            most_down[number] = recovery.allowed
        waiting = NO_INTS
        while True:
            evicted = []
            for budget, pods in not_yet_evicted.items():
                down[budget] = [pod for pod in down[budget] if not self._is_back(pod)]
                while pods and len(down[budget]) < most_down[budget]:
                    down[budget].append(pods.pop(0))
                    evicted.append(down[budget][-1])
            if not evicted and not leaving:
                break
            self._state.remove(cluster.bindings[np.array(evicted, np.int64)])
            gone = np.array(leaving + evicted, np.int64)
            arriving = np.setdiff1d(gone, self._never_created(gone), assume_unique=True)
            waiting = self._next_round(waiting, gone, self._in_order(arriving) if evicted else arriving)
            leaving = []
        if not self._placer.budget.left:
            return None
        required = self._rehearsal.displacement.required.tolist()
        placed = sum(map(self._is_back, required))
        casualties = list(self._casualties(waiting, not_yet_evicted))
        return Trial(placed, list(self._preempted), casualties, not self._preemptions_left)

    def _next_round(self, waiting: Ints, gone: Ints, arriving: Ints) -> Ints:
        """Returns the pods that wait once more have `gone` from their nodes, and their replacements are `arriving`.

        One that waited before is tried again only after a preemption, or once a pod that its rules count has moved.
        """
        cluster = self._cluster
        moved = gone
        while True:
            signatures = np.append(cluster.bindings.signature[moved], cluster.replacement[moved])
            is_retried = self._rehearsal.retries.may_succeed(cluster.replacement[waiting], signatures)
            retried = waiting[is_retried]
            if not len(retried) and not len(arriving):
                return waiting
            preemptions = self._preemptions
            left = self._schedule_or_preempt(np.append(retried, arriving))
            others = waiting[~is_retried]
            waiting = np.append(others, left)
            if not len(others):
                return waiting
            if self._preemptions > preemptions:
                return self._schedule_or_preempt(waiting)
            moved = np.setdiff1d(retried, left)
            arriving = NO_INTS

    def _is_back(self, pod: int) -> bool:
        return pod in self._placed or pod in self._unplayed

    def _never_created(self, pods: Ints) -> Ints:
        """Those of the displaced pods that are expendable and get no replacement.

        Any other pod with no replacement fails the loss anyway, and is offered a node to show whether there is one.
        """
        cluster = self._cluster
        running = cluster.bindings.node[pods] >= 0
        return cluster.never_return(pods[running & cluster.expendable[pods]])

    def _in_order(self, pods: Ints) -> Ints:
        signatures = self._cluster.replacement[pods]
        if self._number == 0:
            order = np.lexsort((pods, self._cluster.tier[signatures]))
        elif self._number == _SMALLEST_FIRST:
            order = np.lexsort((signatures, self._rehearsal.problem.size[signatures]))
        else:
            order = arrival_order(signatures, self._random)
        return pods[order]

    def _schedule(self, pods: Ints) -> Ints:
        """Returns the pods that found no node."""
        if unplayed := self._rehearsal.unplayed:
            is_played = np.array([each not in unplayed for each in self._cluster.replacement[pods].tolist()], bool)
            self._unplayed.update(pods[~is_played].tolist())
            pods = pods[is_played]
        signatures = self._cluster.replacement[pods]
        plan = self._scheduler.schedule(runs_of(signatures))
        positions = plan.positions_in(signatures)
        self._record(pods[positions].tolist(), plan)
        waiting = np.delete(pods, positions)
        return self._credited_to_displaced(waiting) if len(self._rehearsal.released) else waiting

    def _credited_to_displaced(self, waiting: Ints) -> Ints:
        """A released pod that got a node changes places with a displaced one of its workload that still waits.

        The workload has as many pods either way.
        """
        cluster = self._cluster
        every = cluster.snapshot.pods
        stand_ins: defaultdict[tuple[Owner, int], list[int]] = defaultdict(list)
        for pod in self._rehearsal.released.tolist():
            if pod in self._placed:
                stand_ins[owner_of(every[pod]), int(cluster.replacement[pod])].append(pod)
        for at, pod in enumerate(waiting.tolist()):
            alike = stand_ins[owner_of(every[pod]), int(cluster.replacement[pod])]
            if alike and cluster.bindings.node[pod] >= 0:
                stand_in = alike.pop()
                waiting[at] = stand_in
                node, devices = self._placed.pop(stand_in)
                self._placed[pod] = node, devices
                self._placed_on[node].remove(stand_in)
                self._placed_on[node].append(pod)
        return waiting

    def _record(self, pods: list[int], plan: Bindings) -> None:
        for pod, node, devices in zip(pods, plan.node.tolist(), plan.devices.tolist(), strict=True):
            self._placed[pod] = node, devices
            self._placed_on[node].append(pod)
        for priority, held in self._held_below.items():
            self._cluster.add_held_below(held, plan, priority)

    def _schedule_or_preempt(self, pods: Ints) -> Ints:
        """Returns the pods that are left with no node. A replacement that is preempted in its turn is made again."""
        waiting = self._schedule(pods)
        while len(waiting) and (after := self._preempt_for(waiting)) is not None:
            waiting = self._schedule(after)
        return waiting

    def _preempt_for(self, waiting: Ints) -> Ints | None:
        """Lets each pod preempt, the highest priority first. Returns those that then wait; None if none preempted."""
        cluster = self._cluster
        problem = self._rehearsal.problem
        hopeless = {*problem.blocked, *(each for quorum in problem.quorums for each in quorum.members)}
        hopeless |= self._placer.away_from_disk
        waiting = waiting[np.argsort(-cluster.encoding.priority[cluster.replacement[waiting]], kind="stable")]
        still_waiting = []
        has_preempted = False
        for pod, signature in zip(waiting.tolist(), cluster.replacement[waiting].tolist(), strict=True):
            if signature in hopeless or not self._preemptions_left or not self._placer.budget.left:
                still_waiting.append(pod)
            elif has_preempted and self._state.feasible(signature).any():
                still_waiting += self._schedule(np.array([pod])).tolist()
            elif (made_again := self._preempt(pod, signature)) is None:
                hopeless.add(signature)
                still_waiting.append(pod)
            else:
                has_preempted = True
                self._preemptions += 1
                self._preemptions_left -= self._has_failed
                still_waiting += made_again
        return np.array(still_waiting, np.int64) if has_preempted else None

    def _preempt(self, pod: int, signature: int) -> list[int] | None:
        """Binds the pod's replacement in place of others. Returns the replacements among those; None if none helps."""
        cluster = self._cluster
        spec = cluster.encoding.templates[signature].spec
        if not cluster.snapshot.may_preempt(spec):
            return None
        if spec.priority <= cluster.encoding.priority.min():
            return None
        nodes = self._worth_preempting(signature, spec.priority)
        if not nodes.any():
            return None
        self._placer.budget.count(2e-4 + 4e-5 * min(int(nodes.sum()), 200))
        with_replacements = {node for node, pods in self._placed_on.items() if pods}
        preemptor = Preemptor(
            self._placer,
            self._residents,
            cluster.evictions.allowed.__getitem__,
            with_replacements,
            is_unlucky=self._number == _UNLUCKY_DRAW,
        )
        on_placeholders = self._worth_preempting(signature, 0) if spec.priority > 0 else None
        found = preemptor.for_pod(signature, nodes, on_placeholders)
        if found is None:
            return None
        made_again = []
        for victim in found.victims:
            assert isinstance(victim.pod, int)
            self._state.unbind(victim.signature, victim.node, victim.devices)
            if self._placed.pop(victim.pod, None):
                self._scheduler.placed[victim.signature] -= 1
                self._placed_on[victim.node].remove(victim.pod)
                made_again.append(victim.pod)
                self._replacement_preempted[victim.pod] = pod
            else:
                self._preempted[victim.pod] = pod
            self._has_failed |= not cluster.expendable[victim.pod]
        self._state.add(found.plan)
        self._scheduler.placed[signature] += 1
        self._record([pod], found.plan)
        return made_again

    def _worth_preempting(self, signature: int, priority: int) -> Bools:
        """(nodes,): those that have pods below that priority, and without them the resources for the pod."""
        cluster = self._cluster
        encoding = cluster.encoding
        if priority not in self._held_below:
            nodes = [node for node, _ in self._placed.values()]
            self._held_below[priority] = cluster.held_below(priority).copy(order="F")
            cluster.add_held_below(
                self._held_below[priority], Bindings.of(cluster.replacement[list(self._placed)], nodes), priority
            )
        held = self._held_below[priority]
        demand = encoding.resources.demand[signature]
        worth: Bools = encoding.rules(signature).allowed & self._state.present & (held[:, POD_SLOT] > 0)
        for column in np.flatnonzero(demand).tolist():
            worth &= self._state.free[:, column] + held[:, column] * (1 + 1e-9) >= demand[column]
        self._placer.budget.count_arrays(20, len(worth))
        return worth

    def _residents(self, node: int) -> list[Resident]:
        """The pods of a node that may be preempted. Replacements count as the last to have started."""
        cluster = self._cluster
        residents = [each for each in cluster.residents(node) if each.pod not in self._preempted]
        for pod in self._placed_on[node]:
            residents.append(cluster.resident(pod, int(cluster.replacement[pod]), *self._placed[pod], started=1))
        return residents

    def _casualties(self, waiting: Ints, not_yet_evicted: dict[int, list[int]]) -> Iterator[Casualty]:
        cluster = self._cluster
        every = cluster.snapshot.pods
        displaced = self._rehearsal.displacement.pods
        mattering = displaced[~cluster.expendable[displaced]]
        why = cache(self._why_no_node)
        for pod in np.intersect1d(waiting, mattering).tolist():
            signature = int(cluster.replacement[pod])
            if signature in self._placer.away_from_disk:
                yield Casualty(pod, Cause.AWAY_FROM_DISK, AWAY_FROM_DISK)
            else:
                yield Casualty(pod, Cause.NO_NODE, why(signature))
        for budget, pods in not_yet_evicted.items():
            name = cluster.snapshot.budgets[budget].name
            reason = f"the budget {name} waits for an evicted pod that does not come back"
            yield from (Casualty(pod, Cause.EVICTION_REFUSED, reason) for pod in pods)
        for victim, pod in self._preempted.items():
            if not cluster.expendable[victim]:
                yield Casualty(victim, Cause.PREEMPTED, f"it is preempted for the replacement of {every[pod].name}")
        for victim, pod in self._replacement_preempted.items():
            if victim in self._placed and not cluster.expendable[victim]:
                reason = f"its replacement starts, and is then preempted for that of {every[pod].name}"
                yield Casualty(victim, Cause.PREEMPTED, reason)
        for signature in sorted(self._placer.sent_to_dead_node):
            reason = "its replacement tolerates an unreachable node, and the scheduler picks one"
            alike = mattering[cluster.replacement[mattering] == signature]
            yield from (Casualty(pod, Cause.SENT_TO_DEAD_NODE, reason) for pod in alike[:1].tolist())

    def _why_no_node(self, signature: int) -> str:
        if self._state.feasible(signature).any():
            return "its gang cannot reach its minimum again"
        return unavailable_message(self._state, signature)
