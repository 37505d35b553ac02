"""The cluster once kube-scheduler has dealt with its pending pods."""

from __future__ import annotations

import numpy as np

from podfit.encoding.arrays import Ints
from podfit.encoding.bindings import Bindings
from podfit.output.text import counted
from podfit.solver.budget import Budget
from podfit.solver.prepared import Prepared
from podfit.solver.problem import Problem
from podfit.solver.sequential.scheduler import sequential_pass


class Running:
    """With `before`, only the pods that stand before that index in the snapshot get their turn."""

    def __init__(self, prepared: Prepared, budget: Budget, seed: int, before: int | None = None) -> None:
        queued = prepared.queued if before is None else prepared.queued[prepared.queued < before]
        problem = Problem(prepared.problem.start, prepared.signature_of[queued], prepared.problem.gangs)
        budget.report("the pending pods")
        kube = sequential_pass(problem, budget, seed) if len(queued) else None
        plan = kube.plan if kube else Bindings()
        self.state = problem.after(plan) if len(plan) else problem.start
        self.pods: Ints = np.concatenate([prepared.bound_pods, prepared.daemon_pods, queued[problem.positions(plan)]])
        """Indices into the snapshot's pods. `bindings` says where they are."""
        self.bindings = Bindings.join([prepared.bound, prepared.daemons, plan])
        self.finished = kube is None or kube.finished
        """False if the time ran out first, so that pods which would hold room are missing."""
        self.left_out = len(queued) - len(plan)
        """How many pending pods have no node."""
        self.warnings = []
        if len(plan):
            self.warnings.append(f"Placed first, as kube-scheduler would: {counted(len(plan), 'pending pod')}.")
        if left := self.left_out:
            why = "kube-scheduler finds no node for them" if self.finished else "the time ran out before their turn"
            self.warnings.append(f"Left out of the answer, as {why}: {counted(left, 'pending pod')}.")
