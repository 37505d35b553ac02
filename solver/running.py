"""The cluster once kube-scheduler has dealt with its pending pods."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from podfit.encoding.arrays import Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.state import State
from podfit.solver.budget import Budget
from podfit.solver.prepared import Prepared
from podfit.solver.sequential.scheduler import sequential_pass


@dataclass(frozen=True)
class Running:
    """Every pod that has a node: those that were bound, then the DaemonSet pods charged first, then the queue's."""

    state: State
    pods: Ints
    """Indices into the snapshot's pods. `bindings` says where they are."""
    bindings: Bindings
    placed: int
    """How many pending pods were given a node, not counting DaemonSet pods."""
    left_out: int
    """How many of them have none."""
    finished: bool
    """False if the search ended first, so that pods which would hold room are missing."""


def schedule_pending(prepared: Prepared, budget: Budget, seed: int, before: int | None = None) -> Running:
    """Place the pending pods as kube-scheduler would; with `before`, only those ahead of that index in the snapshot."""
    queued = prepared.queued if before is None else prepared.queued[prepared.queued < before]
    problem = prepared.problem_of(queued)
    budget.report("the pending pods")
    kube = sequential_pass(problem, budget, seed) if len(queued) else None
    plan = kube.plan if kube else Bindings()
    is_daemon = prepared.encoding.is_queued_daemon
    placed = int(np.count_nonzero(~is_daemon[plan.signature]))
    return Running(
        state=problem.after(plan) if len(plan) else problem.start,
        pods=np.concatenate([prepared.bound_pods, prepared.daemon_pods, queued[problem.positions(plan)]]),
        bindings=Bindings.join([prepared.bound, prepared.daemons, plan]),
        placed=placed,
        left_out=int(np.count_nonzero(~is_daemon[problem.queue])) - placed,
        finished=kube is None or kube.finished,
    )
