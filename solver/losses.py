"""What becomes of the pods when nodes are lost. It works on an encoded state, so many losses share one encoding."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs

from podfit.encoding.arrays import NO_INTS, Bools, Ints, ranks_within, split_by
from podfit.encoding.bindings import Bindings
from podfit.encoding.encode import Encoding
from podfit.encoding.model import Gang, Snapshot
from podfit.encoding.node_loss import Fate, fate
from podfit.encoding.nodes import NodeTable
from podfit.encoding.spec import HOSTNAME
from podfit.encoding.state import State
from podfit.solver.budget import Budget
from podfit.solver.goals import Goal
from podfit.solver.prepared import Prepared, prepare_in_queue_order
from podfit.solver.problem import Problem
from podfit.solver.running import Running, schedule_pending
from podfit.solver.sequential.scheduler import sequential_pass
from podfit.solver.sequential.uncontended import uncontended_plan
from podfit.solver.stages.placing import solve
from podfit.solver.verify.replay import check_plan

_FEW_PODS = 1000
"""Up to this many displaced pods in all, the plans are kube-scheduler's own even where any plan would do."""


def failure_domains(nodes: NodeTable, label: str) -> dict[str, Ints]:
    """The nodes with each value of a label. A node with no hostname label is still a host, under its own name."""
    column, codes = nodes.labels.column(label)
    if label == HOSTNAME:
        codes = {}
        hosts = (node.labels.get(HOSTNAME, node.name) for node in nodes.nodes)
        column = np.array([codes.setdefault(host, len(codes)) for host in hosts], np.int64)
    return dict(zip(codes, split_by(column, len(codes)), strict=False))


def _fates(encoding: Encoding) -> list[Fate]:
    """For each signature, what becomes of a pod whose node goes."""
    terminating = encoding.context.terminating[encoding.signatures.traits_of].tolist()
    return list(map(fate, encoding.templates, terminating))


def is_untested(prepared: Prepared, waiting: int) -> bool:
    """Whether doing without some nodes shows nothing, given that `waiting` pending pods have no node even with them.

    Pods that wait in a running cluster are its everyday state. If none runs yet, they are what was to be tested.
    """
    if not waiting:
        return False
    fates = _fates(prepared.encoding)
    return all(fates[each] is Fate.GOES_WITH_NODE for each in np.unique(prepared.bound.signature).tolist())


@dataclass(frozen=True)
class Loss:
    """What is known so far of the loss of some nodes."""

    nodes: Ints
    displaced: Ints
    """The rows of `Losses.running` that need another node, in queue order."""
    plan: Bindings
    """Valid for `Losses.problem` of this loss."""
    kube_placed: int | None = None
    """None until the kube policy has tried every pod."""
    impossible: bool = False
    """It is proved that some pod has no place."""
    optimal: bool = False
    """It is proved that no plan strands less, priority by priority."""

    @property
    def survives(self) -> bool | None:
        """Whether a plan places every displaced pod; None while that is open."""
        if len(self.plan) == len(self.displaced):
            return True
        return False if self.impossible else None

    def positions(self, queue: Ints) -> Ints:
        """Where in `displaced`, whose signatures are `queue`, each pod of the plan stands."""
        order = np.argsort(queue, kind="stable")
        found: Ints = order[np.searchsorted(queue[order], self.plan.signature) + ranks_within(self.plan.signature)]
        return found


class Losses:
    """`running` is every pod in `state`, which is never changed.

    Nothing creates an ownerless pod again, but room is sought for it too. It comes after all others, so that it never
    takes the place of a pod that does come back.
    """

    def __init__(self, state: State, running: Bindings, gangs: Mapping[str, Gang]) -> None:
        self.state = state
        self.running = running
        self.gangs = gangs
        encoding = state.encoding
        fates = _fates(encoding)
        self.vanishes: Bools = np.array([each is Fate.GOES_WITH_NODE for each in fates], bool)
        """(signatures,): the pods that go with their node."""
        self.ownerless: Bools = np.array([each is Fate.LOST for each in fates], bool)
        """(signatures,)."""
        priorities, tier = np.unique(-encoding.priority, return_inverse=True)
        self._tier = tier + len(priorities) * self.ownerless
        self._on_node = split_by(running.node, len(state.present))

    @staticmethod
    def after_plan(snapshot: Snapshot, plan: Bindings) -> Losses:
        """In a cluster whose pending pods are where a plan has them."""
        prepared = Prepared(snapshot)
        running = Bindings.join([prepared.bound, prepared.daemons, plan])
        return Losses(prepared.problem.after(plan), running, prepared.problem.gangs)

    @staticmethod
    def after_scheduling(prepared: Prepared, running: Running) -> Losses:
        """In a cluster whose pending pods are where kube-scheduler has put them."""
        started = {prepared.encoding.templates[one].gang for one in np.flatnonzero(running.state.bound).tolist()}
        gangs = {
            name: structs.replace(gang, satisfied=True) if name in started else gang
            for name, gang in prepared.problem.gangs.items()
        }
        return Losses(running.state, running.bindings, gangs)

    def domains(self, label: str) -> dict[str, Ints]:
        """The `failure_domains` of a label, the fullest first."""
        domains = failure_domains(self.state.encoding.nodes, label)
        requested = self.state.encoding.resources.allocatable - self.state.free
        share = (requested @ (1 / np.maximum(requested.sum(axis=0, dtype=float), 1))).tolist()
        return dict(sorted(domains.items(), key=lambda each: -sum(share[node] for node in each[1].tolist())))

    def pods_on(self, nodes: Ints) -> Ints:
        """The rows of `running` on those nodes."""
        return np.sort(np.concatenate([NO_INTS, *(self._on_node[node] for node in nodes.tolist())]))

    def untried(self, nodes: Ints) -> Loss:
        rows = self.pods_on(nodes)
        rows = rows[~self.vanishes[self.running.signature[rows]]]
        return Loss(nodes, rows[np.argsort(self._tier[self.running.signature[rows]], kind="stable")], Bindings())

    def problem(self, loss: Loss) -> Problem:
        """The displaced pods, on the nodes that are left."""
        state = self.state.copy()
        state.remove(self.running[self.pods_on(loss.nodes)])
        present = self.state.present.copy()
        present[loss.nodes] = False
        state.set_present(present)
        return Problem(state, self.running.signature[loss.displaced], self.gangs)

    def lose(self, nodes: Ints, budget: Budget, seed: int = 0) -> Loss:
        """The kube policy's outcome and then, if that strands a pod, the best that a search finds."""
        loss = self._if_uncontended(self.untried(nodes), budget, seed)
        if loss.kube_placed is None:
            loss = self._under_kube(loss, budget.part(0.6), seed)
        return self._at_best(loss, budget, seed)

    def lose_under_kube(self, nodes: Ints, budget: Budget, seed: int = 0) -> Loss:
        """The kube policy's outcome alone."""
        loss = self.untried(nodes)
        if not len(loss.displaced):
            return replace(loss, kube_placed=0, optimal=True)
        loss = self._if_uncontended(loss, budget, seed)
        return self._under_kube(loss, budget, seed) if loss.kube_placed is None else loss

    def lose_each(self, cases: Sequence[Ints], budget: Budget, seed: int = 0) -> list[Loss]:
        """Every case has the cheap steps before any has a dear one, so that a hard case cannot starve the rest."""
        losses = [self.untried(nodes) for nodes in cases]

        def take_step(
            name: str,
            step: Callable[[Loss, Budget, int], Loss],
            needs_it: Callable[[Loss], bool],
            within: Budget,
            shares: int,
        ) -> None:
            """The largest case first. Each may take up to `shares` even shares of the time that is left."""
            waiting = [number for number, loss in enumerate(losses) if len(loss.displaced) and needs_it(loss)]
            waiting.sort(key=lambda number: -len(losses[number].displaced))
            for done, number in enumerate(waiting):
                if not within.left:
                    return
                within.report(f"{name}: case {done + 1:,} of {len(waiting):,}")
                within.count(1e-3)
                losses[number] = step(losses[number], within.part(min(shares / (len(waiting) - done), 1)), seed)

        def lacks_kube(loss: Loss) -> bool:
            return loss.kube_placed is None

        def is_open(loss: Loss) -> bool:
            return loss.survives is None

        if sum(len(loss.displaced) for loss in losses) > _FEW_PODS:
            take_step("a first look", self._if_uncontended, lacks_kube, budget.part(0.9), 1)
        take_step("the kube policy", self._under_kube, lacks_kube, budget.part(0.5), 20)
        take_step("the search", self._at_best, is_open, budget.part(0.7), 1)
        take_step("the kube policy", self._under_kube, lacks_kube, budget.part(0.6), len(cases))
        take_step("the search", self._at_best, is_open, budget, 2)
        take_step("the search", self._at_best, lambda loss: not (loss.survives or loss.optimal), budget, 1)
        return losses

    def _if_uncontended(self, loss: Loss, budget: Budget, seed: int) -> Loss:
        """Settled for both policies if there is so much room that any scheduler would place every pod."""
        problem = self.problem(loss)
        if (plan := uncontended_plan(problem)) is None:
            return loss
        check_plan(problem, plan)
        return replace(loss, plan=plan, kube_placed=len(plan), optimal=True)

    def _under_kube(self, loss: Loss, budget: Budget, seed: int) -> Loss:
        problem = self.problem(loss)
        kube = sequential_pass(problem, budget, seed)
        check_plan(problem, kube.plan)
        loss = replace(loss, kube_placed=len(kube.plan) if kube.finished else None)
        places_all = len(kube.plan) == len(loss.displaced)
        return replace(loss, plan=kube.plan, optimal=places_all) if places_all or not len(loss.plan) else loss

    def _at_best(self, loss: Loss, budget: Budget, seed: int) -> Loss:
        if loss.survives or loss.optimal:
            return loss
        problem = self.problem(loss)
        tiers = np.unique(self._tier[problem.queue]).tolist()
        goals = [Goal("pods", (self._tier == tier).astype(np.int64)) for tier in tiers]
        best = solve(problem, goals, loss.plan, budget, seed)
        check_plan(problem, best.plan)
        impossible = loss.impossible or best.proves_pods_left_out
        return replace(loss, plan=best.plan, impossible=impossible, optimal=best.optimal)


@dataclass(frozen=True)
class KubeSurvival:
    """What kube-scheduler makes of the loss of each domain, as far as they were tried."""

    stranding: list[str]
    """The domains after whose loss it finds no node for some pod."""
    losing: list[str]
    """The domains with an ownerless pod, which nothing creates again."""
    finished: bool
    """False if the time ran out before every loss was tried."""

    @property
    def survives(self) -> bool | None:
        if self.stranding or self.losing:
            return False
        return True if self.finished else None


def survival_under_kube(snapshot: Snapshot, label: str, budget: Budget, seed: int = 0) -> KubeSurvival:
    """Let kube-scheduler place the pending pods, and then lose the nodes with each value of a label in turn."""
    prepared = prepare_in_queue_order(snapshot)
    running = schedule_pending(prepared, budget, seed)
    if not running.finished:
        return KubeSurvival([], [], finished=False)
    budget.report("each loss under kube-scheduler")
    losses = Losses.after_scheduling(prepared, running)
    stranding: list[str] = []
    losing: list[str] = []
    for name, nodes in losses.domains(label).items():
        loss = losses.lose_under_kube(nodes, budget, seed) if budget.left else None
        if loss is None or loss.kube_placed is None:
            return KubeSurvival(stranding, losing, finished=False)
        budget.count(1e-3)
        if loss.kube_placed < len(loss.displaced):
            stranding.append(name)
        if losses.ownerless[running.bindings.signature[loss.displaced]].any():
            losing.append(name)
    return KubeSurvival(stranding, losing, finished=True)


def after_losing(label: str, domain: str, plan: Bindings, snapshot: Snapshot) -> Problem:
    """The pods that the loss of the nodes with that value of a label displaces, once a plan is carried out."""
    losses = Losses.after_plan(snapshot, plan)
    return losses.problem(losses.untried(losses.domains(label).get(domain, NO_INTS)))
