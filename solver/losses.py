"""What becomes of the pods when nodes are lost. It works on an encoded state, so many losses share one encoding."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from podfit.encoding.arrays import Bools, Ints, ranks_within
from podfit.encoding.bindings import Bindings
from podfit.encoding.model import Gang
from podfit.encoding.state import State
from podfit.solver.budget import Budget
from podfit.solver.goals import Goal
from podfit.solver.problem import Problem
from podfit.solver.search import solve
from podfit.solver.sequential.scheduler import sequential_pass
from podfit.solver.sequential.uncontended import uncontended_plan
from podfit.solver.verify.replay import check_plan


@dataclass(frozen=True)
class Loss:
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
        return True if len(self.plan) == len(self.displaced) else False if self.impossible else None

    @property
    def kube_survives(self) -> bool | None:
        return None if self.kube_placed is None else self.kube_placed == len(self.displaced)

    def positions(self, queue: Ints) -> Ints:
        """Where in `displaced`, whose signatures are `queue`, each pod of the plan stands."""
        order = np.argsort(queue, kind="stable")
        found: Ints = order[np.searchsorted(queue[order], self.plan.signature) + ranks_within(self.plan.signature)]
        return found


class Losses:
    """`running` is every pod in `state`, which is never changed.

    DaemonSet, mirror and terminating pods vanish with their node. Nothing creates an ownerless pod again, but room is
    sought for it too, after all others, so that it never takes the place of a pod that does come back.
    """

    def __init__(self, state: State, running: Bindings, gangs: Mapping[str, Gang]) -> None:
        self.state, self.running, self.gangs = state, running, gangs
        encoding = state.encoding
        terminating = encoding.context.terminating[encoding.signatures.traits_of]
        self.vanishes: Bools = terminating | np.array([each.daemon or each.mirror for each in encoding.templates], bool)
        self.ownerless: Bools = np.array([each.workload is None for each in encoding.templates], bool) & ~self.vanishes
        """Both are (signatures,)."""
        tiers, tier = np.unique(-encoding.priority, return_inverse=True)
        self._turn = tier + len(tiers) * self.ownerless
        self._by_node = np.argsort(running.node, kind="stable")
        self._first = np.searchsorted(running.node[self._by_node], np.arange(len(state.present) + 1))

    def held_by(self, nodes: Ints) -> Ints:
        """The rows of `running` on those nodes."""
        parts = (self._by_node[self._first[node] : self._first[node + 1]] for node in nodes.tolist())
        return np.sort(np.concatenate([self._by_node[:0], *parts]))

    def untried(self, nodes: Ints) -> Loss:
        rows = self.held_by(nodes)
        rows = rows[~self.vanishes[self.running.signature[rows]]]
        return Loss(nodes, rows[np.argsort(self._turn[self.running.signature[rows]], kind="stable")], Bindings())

    def problem(self, loss: Loss) -> Problem:
        state, present = self.state.copy(), self.state.present.copy()
        state.remove(self.running[self.held_by(loss.nodes)])
        present[loss.nodes] = False
        state.set_present(present)
        return Problem(state, self.running.signature[loss.displaced], self.gangs)

    def lose(self, nodes: Ints, budget: Budget, seed: int = 0) -> Loss:
        """The kube policy's outcome and then, if that strands a pod, the best that a search finds."""
        loss = self.at_a_glance(self.untried(nodes))
        if loss.kube_placed is None:
            loss = self.under_kube(loss, budget.part(0.6), seed)
        return self.at_best(loss, budget, seed)

    def at_a_glance(self, loss: Loss) -> Loss:
        """Settled for both policies if the room is ample, and otherwise unchanged."""
        problem = self.problem(loss)
        if (plan := uncontended_plan(problem)) is None:
            return loss
        check_plan(problem, plan)
        return replace(loss, plan=plan, kube_placed=len(plan), optimal=True)

    def under_kube(self, loss: Loss, budget: Budget, seed: int = 0) -> Loss:
        problem = self.problem(loss)
        kube = sequential_pass(problem, budget, seed)
        check_plan(problem, kube.plan)
        whole = len(kube.plan) == len(loss.displaced)
        loss = replace(loss, kube_placed=len(kube.plan) if kube.finished else None)
        return replace(loss, plan=kube.plan, optimal=whole) if whole or not len(loss.plan) else loss

    def at_best(self, loss: Loss, budget: Budget, seed: int = 0) -> Loss:
        if loss.survives or loss.optimal:
            return loss
        problem = self.problem(loss)
        goals = [Goal("pods", 1 * (self._turn == turn)) for turn in np.unique(self._turn[problem.queue]).tolist()]
        best = solve(problem, goals, loss.plan, budget, seed)
        check_plan(problem, best.plan)
        short = any(bound < goal.worth(problem.asked) for bound, goal in zip(best.bounds, goals, strict=True))
        optimal = all(map(best.settled, range(len(goals))))
        return replace(loss, plan=best.plan, impossible=loss.impossible or short, optimal=optimal)
