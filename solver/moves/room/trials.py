"""A plan for making room as the cluster would live through it, with kube-scheduler placing every pod.

Unlike `eviction_trials`, it lifts cordons, lets pods preempt, keeps gangs whole and has the user create pods along the
way. Pods and nodes are indices into the snapshot's.
"""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from podfit.encoding.arrays import Bools, Floats, Ints, marked
from podfit.encoding.bindings import Bindings
from podfit.encoding.node_loss import Fate, NodeLoss, may_return
from podfit.encoding.state import State
from podfit.solver.budget import Budget
from podfit.solver.losses.displacement import RunningCluster
from podfit.solver.moves.room.steps import EvictPod, RoomStep, Threat
from podfit.solver.problem import NOWHERE, Problem
from podfit.solver.sequential.randomised import RandomPlacer, arrival_order
from podfit.solver.sequential.residents import Resident
from podfit.solver.sequential.scheduler import Scheduler, runs_of
from podfit.solver.sequential.victims import Nomination, Preemptor

_MOST_OPENINGS = 6
"""Cordons are lifted one after another. A trial takes them in at most this many groups."""
_PROMPT_OWNERS = ("Deployment", "ReplicaSet", "ReplicationController", "Rollout")
"""They replace a pod as soon as it is terminating. Others wait until it has gone, and a Job then backs off."""


class RoomTrials:
    """What the trials of all plans for one cluster share.

    Parameters
    ----------
    cluster
        With `NodeLoss.DRAIN` as its way.
    absent
        The pending pods that are not in the cluster until a step applies them.
    preemptible
        The running pods that the scheduler may preempt as part of a plan, within their budgets.
    """

    def __init__(self, cluster: RunningCluster, absent: Ints, preemptible: Collection[int], seed: int) -> None:
        prepared = cluster.prepared
        encoding = cluster.encoding
        self.cluster = cluster
        self.preemptible = preemptible
        self.seed = seed
        self.pending = prepared.by_priority(np.concatenate([prepared.stuck_daemons, prepared.queued]))
        """In queue order. The DaemonSet pods that are charged to their nodes are not among them."""
        self.absent = self.pending[np.isin(self.pending, absent)]
        self.target: Ints = np.full(len(cluster.snapshot.pods), NOWHERE)
        self.target[self.pending] = prepared.targets_or_nowhere(self.pending)
        self.ignores_cordons: Bools = np.array(
            [each.daemon or may_return(each, NodeLoss.DRAIN) for each in encoding.templates], bool
        )
        """(signatures,)."""
        self.preempts: Bools = np.array(
            [not each.gang and cluster.snapshot.may_preempt(each.spec) for each in encoding.templates],
            bool,
        )
        """(signatures,). Whether a gang does is up to its scheduler, so no plan counts on that."""
        self.preempts &= encoding.priority > encoding.priority.min(initial=np.iinfo(np.int64).max)
        self.goes_alone: Bools = np.array([not each.gang for each in encoding.templates], bool)
        """(signatures,): no other pod's start depends on its own."""
        self.goes_alone[list(encoding.signatures.follows.values())] = False
        self._priorities = np.unique(encoding.priority[cluster.replacement[self.pending]])
        self._at_rest: dict[int, RoomTrial] = {}

    def by_priority(self, pods: Sequence[int] | Ints) -> tuple[int, ...]:
        """How many of the pending pods have each priority, the highest first."""
        priority = self.cluster.encoding.priority[self.cluster.replacement[np.asarray(pods, np.int64)]]
        counts = np.bincount(np.searchsorted(self._priorities, priority), minlength=len(self._priorities))
        return tuple(counts[::-1].tolist())

    def at_rest(self, number: int, budget: Budget) -> RoomTrial | None:
        """A trial before any step, once the pods that are pending have taken what they can. Do not change it."""
        if number not in self._at_rest:
            trial = RoomTrial(self, number, budget)
            if not budget.left:
                return None
            self._at_rest[number] = trial
        return self._at_rest[number]

    def start_of(self, trial: RoomTrial) -> RoomTrial:
        """The same trial at rest."""
        return self._at_rest[trial.number]

    def play(self, steps: Sequence[RoomStep], number: int, budget: Budget) -> RoomTrial | None:
        """Trials with the same number have the same start. None if the time ran out."""
        start = self.at_rest(number, budget)
        if start is None:
            return None
        trial = start.after(steps, budget)
        return trial if budget.left else None


class RoomTrial:
    """One course of events. A replacement goes by the index of the pod that it replaces."""

    def __init__(self, trials: RoomTrials, number: int, budget: Budget) -> None:
        self._trials = trials
        self._cluster = trials.cluster
        self.number = number
        self._budget = budget
        self._random = np.random.default_rng([trials.seed, number])
        self.state: State = self._cluster.state.copy()
        self.landed: dict[int, tuple[int, int]] = {}
        """The node and the devices of each pod that the scheduler has placed, in that order."""
        self._landed_on: dict[int, tuple[int, ...]] = {}
        """The same pods, by node."""
        self._held: dict[int, Floats] = {}
        """For some priorities, (nodes, resources): no less than the pods below it request, the landed ones too."""
        self.moved_to: list[tuple[int, int]] = []
        """The same for the replacement of each eviction that `returns`."""
        self.admitted_by: list[list[int]] = []
        """For each `AdmitPods`, the pending pods that have a node after it."""
        self.preempted: list[int] = []
        """The running pods that the scheduler has preempted."""
        self.threats: list[Threat] = []
        """The trial goes on without such a pod and its equals, and with the victim in place."""
        self.stranded: int | None = None
        """The moved pod whose replacement found no node, or not the one that a later step expects. The trial ends."""
        self._waiting: list[int] = trials.pending[~np.isin(trials.pending, trials.absent)].tolist()
        self._too_large: set[int] = set()
        """The signatures for which no node has the resources, unless it is one of `_freed`."""
        self._freed: set[int] = set()
        self._late: list[int] = []
        """The evicted pods whose replacements are yet to be created. No step waits for those."""
        self._gone: set[int] = set()
        """The running pods that were evicted or preempted."""
        self._running: set[int] = set()
        """The landed pods that have had the time to start, so that preempting one does harm."""
        self._spent: Counter[int] = Counter()
        """For each budget, its pods that are down."""
        self._cordoned: frozenset[int] = frozenset()
        self._has_begun = False
        budget.count(3e-4)
        self._settle(self.state.present)
        self._has_begun = True
        self._running.update(self.landed)

    @property
    def admitted(self) -> list[int]:
        """The pending pods of the snapshot that have a node, in binding order."""
        landed = np.array(list(self.landed), np.int64)
        admitted: list[int] = landed[self._cluster.bindings.node[landed] == NOWHERE].tolist()
        return admitted

    def places(self, pods: list[int]) -> Bindings:
        """Of pods that have landed."""
        nodes, devices = np.array([self.landed[pod] for pod in pods], np.int64).reshape(-1, 2).T
        return Bindings(self._cluster.replacement[pods], nodes, devices)

    def after(self, steps: Sequence[RoomStep], budget: Budget) -> RoomTrial:
        later = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, list | dict | set | State):
                setattr(later, name, value.copy())
        later._held = {}
        later._budget = budget
        later._random = np.random.default_rng([self._trials.seed, self.number, 1])
        for at, step in enumerate(steps, 1):
            budget.count(3e-4)
            later._change_cordons(step.cordoned)
            later._create_late_pods(chance=0.5)
            if isinstance(step, EvictPod):
                later._evict(step)
            else:
                later._waiting += step.applied
                later._settle(later.state.present)
                later._create_late_pods(chance=1 if at == len(steps) else 0.5)
                later.admitted_by.append(later.admitted)
            if later.stranded is not None or not budget.left:
                break
        return later

    def _marked(self, nodes: Collection[int]) -> Bools:
        return marked(nodes, len(self.state.present))

    def _set_cordons(self, nodes: frozenset[int]) -> None:
        if nodes != self._cordoned:
            self.state.reopen(np.flatnonzero(self.state.closed))
            self.state.close(np.array(list(nodes), np.int64), NodeLoss.DRAIN.taints)
            self._cordoned = nodes

    def _change_cordons(self, nodes: frozenset[int]) -> None:
        """The new ones are set first. A waiting pod takes the first node to open that passes, whatever its score."""
        opening = self._marked(self._cordoned - nodes)
        wanted = np.zeros_like(opening)
        for signature in set(self._cluster.replacement[self._waiting].tolist()):
            wanted |= self._may_hold(signature, opening, preempting=bool(self._trials.preempts[signature]))
        in_turn = self._random.permutation(np.flatnonzero(wanted))
        groups = min(len(in_turn), _MOST_OPENINGS) if self.number % 4 < 3 else 1
        closed = nodes.union(in_turn.tolist())
        for group in np.array_split(in_turn, max(groups, 1)):
            closed = closed.difference(group.tolist())
            self._set_cordons(closed)
            self._settle(self._marked(group.tolist()))

    def _evict(self, step: EvictPod) -> None:
        pod = step.pod
        cluster = self._cluster
        node = self.landed.get(pod, (NOWHERE if pod in self._gone else cluster.bindings.node[pod], 0))[0]
        if node != step.node:
            self.stranded = pod
            return
        self._take_off(pod)
        freed = self._marked([step.node])
        if not step.returns:
            self._spent.update(cluster.evictions.selecting(int(cluster.bindings.signature[pod])))
            owner = cluster.snapshot.pods[pod].template.workload
            if owner and owner.kind not in _PROMPT_OWNERS and self._random.random() < 0.5:
                self._late.append(pod)
            else:
                self._create_again(pod)
            self._settle(freed)
            return
        if self.number % 4 in (1, 2):
            self._settle(freed)
        self._place([pod])
        if pod not in self.landed:
            self.stranded = pod
            return
        self.moved_to.append(self.landed[pod])
        self._running.add(pod)
        self._settle(freed)

    def _take_off(self, pod: int) -> None:
        if pod in self.landed:
            node, devices = self.landed.pop(pod)
            self.state.unbind(int(self._cluster.replacement[pod]), node, devices)
            self._landed_on[node] = tuple(each for each in self._landed_on[node] if each != pod)
            self._running.discard(pod)
        else:
            node = int(self._cluster.bindings.node[pod])
            self.state.remove(self._cluster.bindings[np.array([pod])])
            self._gone.add(pod)
        self._freed.add(node)

    def _record(self, pods: list[int], plan: Bindings) -> None:
        """Note that the pods have landed, once the state has their bindings."""
        for pod, node, devices in zip(pods, plan.node.tolist(), plan.devices.tolist(), strict=True):
            self.landed[pod] = node, devices
            self._landed_on[node] = (*self._landed_on.get(node, ()), pod)
        for priority, held in self._held.items():
            self._cluster.add_held_below(held, plan, priority)

    def _held_below(self, priority: int) -> Floats:
        if priority not in self._held:
            self._held[priority] = self._cluster.held_below(priority).copy()
            self._cluster.add_held_below(self._held[priority], self.places(list(self.landed)), priority)
            self._budget.count_arrays(30, len(self.state.free) * 4 + 30 * len(self.landed))
        return self._held[priority]

    def _create_again(self, pod: int) -> None:
        self._waiting += self._cluster.with_fate(np.array([pod]), Fate.REPLACED).tolist()

    def _create_late_pods(self, chance: float) -> None:
        due = [pod for pod in self._late if self._random.random() < chance]
        for pod in due:
            self._late.remove(pod)
            self._create_again(pod)
        if due:
            self._settle(self.state.present)

    def _settle(self, changed: Bools) -> None:
        """Schedule the waiting pods until none finds a node. Preemption is tried only on the `changed` nodes."""
        while self._waiting and self._budget.left:
            if not self._schedule_waiting() and not self._preempt(changed):
                break

    def _may_hold(self, signature: int, among: Bools, *, preempting: bool = False) -> Bools:
        """(nodes,): all of `among` that could have the resources for a pod, and perhaps some more."""
        encoding = self._cluster.encoding
        demand = encoding.resources.demand
        nodes = np.flatnonzero(among & encoding.rules(signature).allowed)
        free = self.state.free[nodes].astype(float)
        self._budget.count_arrays(15, len(nodes) * 4)
        if preempting and len(nodes):
            free += self._held_below(int(encoding.priority[signature]))[nodes]
        has_room = (free * (1 + 1e-9) >= demand[signature]) | (demand[signature] == 0)
        return self._marked(nodes[has_room.all(axis=1)].tolist())

    def _open_to(self, pod: int) -> Bools:
        """(nodes,): those that the scheduler considers for a pod."""
        if (target := self._trials.target[pod]) != NOWHERE:
            return self._marked([target])
        if self._trials.ignores_cordons[self._cluster.replacement[pod]]:
            return self.state.present | self.state.closed
        return self.state.present

    def _kinds(self, pods: list[int]) -> dict[tuple[int, int], int]:
        """The first pod of each signature and target."""
        kinds: dict[tuple[int, int], int] = {}
        keys = zip(self._cluster.replacement[pods].tolist(), self._trials.target[pods].tolist(), strict=True)
        for key, pod in zip(keys, pods, strict=True):
            kinds.setdefault(key, pod)
        return kinds

    def _lack_room(self, signatures: Ints) -> Bools:
        """Those for which no node has the resources, open or not. One that had none can find them only where pods left.

        So the hundreds of pods that wait for a full pool are not tried again after every eviction.
        """
        encoding = self._cluster.encoding
        columns = slice(encoding.resources.requested_columns.stop)
        demand = encoding.resources.demand[:, columns]
        known = np.array(sorted(self._too_large), np.int64)
        for node in self._freed:
            fitting = known[(demand[known] <= np.maximum(self.state.free[node, columns], 0)).all(axis=1)]
            self._too_large.difference_update(each for each in fitting.tolist() if encoding.rules(each).allowed[node])
        self._freed = set()
        # Most pods have room when they are first tried.
        if self.landed or self._has_begun:
            free = np.maximum(self.state.free[:, columns], 0)
            for signature in set(signatures.tolist()) - self._too_large:
                self._budget.count_arrays(5, free.size)
                if not ((demand[signature] <= free).all(axis=1) & encoding.rules(signature).allowed).any():
                    self._too_large.add(signature)
        return np.isin(signatures, list(self._too_large))

    def _schedule_waiting(self) -> bool:
        """Returns whether any pod found a node."""
        pods = np.array(self._waiting, np.int64)
        signatures = self._cluster.replacement[pods]
        lacks_room = self._lack_room(signatures)
        kinds = self._kinds(pods[~lacks_room].tolist()).items()
        if not any(self._may_hold(signature, self._open_to(pod)).any() for (signature, _), pod in kinds):
            return False
        pods = pods[~(lacks_room & self._trials.goes_alone[signatures])]
        if self._has_begun:
            # Pods that were refused lately are in backoff, from which they do not come in the order of priority.
            pods = pods[arrival_order(self._cluster.replacement[pods], self._random)]
        priority = self._cluster.encoding.priority[self._cluster.replacement[pods]]
        if not self._has_begun or self.number % 2 == 0:
            pods = pods[np.argsort(-priority, kind="stable")]
        before = len(self.landed)
        is_apart = self._trials.target[pods] != NOWHERE
        if self._cordoned:
            is_apart |= self._trials.ignores_cordons[self._cluster.replacement[pods]]
        priority = self._cluster.encoding.priority[self._cluster.replacement[pods]]
        is_left = ~is_apart
        # Such a pod comes first among those of its own priority.
        for level in np.unique(priority[is_apart])[::-1].tolist():
            self._place(pods[is_left & (priority > level)].tolist())
            is_left &= priority <= level
            self._place_despite_cordons(pods[is_apart & (priority == level)])
        self._place(pods[is_left].tolist())
        self._waiting = [pod for pod in self._waiting if pod not in self.landed]
        return len(self.landed) > before

    def _place_despite_cordons(self, pods: Ints) -> None:
        cordoned = self._cordoned
        self._set_cordons(frozenset())
        is_daemon = self._trials.target[pods] != NOWHERE
        for pod in pods[is_daemon].tolist():
            self._place([pod], self._open_to(pod))
        self._place(pods[~is_daemon].tolist())
        self._set_cordons(cordoned)

    def _placer(self) -> RandomPlacer:
        return RandomPlacer(self.state, self._random, self._budget, samples=self.number % 2 == 1)

    def _place(self, pods: list[int], within: Bools | None = None) -> None:
        if not pods:
            return
        queue = self._cluster.replacement[pods]
        self._budget.count(3e-4 + 5e-7 * len(self.state.bound) + 1e-4 * np.count_nonzero(np.diff(queue)))
        scheduler = Scheduler(Problem(self.state, queue, self._cluster.prepared.problem.gangs), self._placer())
        plan = scheduler.schedule(runs_of(queue), None if within is None else {int(queue[0]): within})
        self._record(np.array(pods)[plan.positions_in(queue)].tolist(), plan)

    def _preempt(self, changed: Bools) -> bool:
        """Lets the waiting pod of the highest priority preempt that can. Returns whether one did."""
        cluster = self._cluster
        follows = cluster.encoding.signatures.follows
        kinds = self._kinds(self._waiting)
        waiting = {signature for signature, _ in kinds}
        for kind, pod in sorted(kinds.items(), key=lambda item: -cluster.encoding.priority[item[0][0]]):
            signature = kind[0]
            if not self._trials.preempts[signature] or follows.get(signature) in waiting:
                continue
            found = self._nomination(
                signature, self._may_hold(signature, changed & self._open_to(pod), preempting=True)
            )
            if found is None:
                continue
            victims = [each.pod for each in found.victims if isinstance(each.pod, int)]
            running = [each for each in victims if each in self._running or each not in self.landed]
            if self._has_begun and not self._may_preempt(running):
                self.threats.append(Threat(pod, running[0]))
                self._waiting = [each for each in self._waiting if kind not in self._kinds([each])]
                continue
            self._waiting.remove(pod)
            for victim in victims:
                self._take_off(victim)
                self._create_again(victim)
            self.preempted += running
            self._spent += self._disruptions(running)
            self.state.add(found.plan)
            self._record([pod], found.plan)
            return True
        return False

    def _nomination(self, signature: int, nodes: Bools) -> Nomination | None:
        if not nodes.any():
            return None
        evictions = self._cluster.evictions
        spent = {evictions.budgets[number].name: count for number, count in self._spent.items()}
        cordoned = self._cordoned
        if self._trials.ignores_cordons[signature]:
            self._set_cordons(frozenset())
        preemptor = Preemptor(
            self._placer(), self._residents, lambda name: evictions.allowed[name] - spent.get(name, 0)
        )
        found = preemptor.for_pod(signature, nodes)
        self._set_cordons(cordoned)
        return found

    def _residents(self, node: int) -> list[Resident]:
        """Among equal victims the scheduler takes the one that started last, which may be any by the time it looks."""
        cluster = self._cluster
        residents = [each for each in cluster.residents(node) if each.pod not in self._gone]
        for pod in self._landed_on.get(node, ()):
            residents.append(cluster.resident(pod, int(cluster.replacement[pod]), *self.landed[pod], started=0))
        self._random.shuffle(residents)
        self._budget.count(5e-5 + 2e-5 * len(residents))
        return residents

    def _disruptions(self, pods: list[int]) -> Counter[int]:
        cluster = self._cluster
        signatures = cluster.bindings.signature[pods].tolist()
        return Counter(budget for signature in signatures for budget in cluster.evictions.selecting(signature))

    def _may_preempt(self, running: list[int]) -> bool:
        limits = self._cluster.evictions.limits
        return all(pod in self._trials.preemptible for pod in running) and all(
            self._spent[budget] + more <= limits[budget].most for budget, more in self._disruptions(running).items()
        )
