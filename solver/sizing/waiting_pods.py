"""The cluster once kube-scheduler has bound the pods that are pending in it, as far as its own nodes have room."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection

import numpy as np
from msgspec.structs import replace

from podfit.encoding.model import Snapshot
from podfit.solver.budget import Budget
from podfit.solver.prepared import Prepared
from podfit.solver.sequential.scheduler import sequential_pass


def with_waiting_pods_bound(snapshot: Snapshot, waiting: Collection[str], budget: Budget, seed: int) -> Snapshot | None:
    """`waiting` names those pods. None if none of them has room, or the time ran out.

    It is one of the layouts that the scheduler may make, and provisions no volume, so it serves only for an estimate.
    """
    prepared = Prepared(snapshot)
    queued = prepared.queued[np.array([name in waiting for name in prepared.names(prepared.queued)], bool)]
    problem = prepared.problem_of(queued)
    kube = sequential_pass(problem, budget, seed)
    if not kube.finished or not len(kube.plan):
        return None
    pods = list(snapshot.pods)
    for pod, node in zip(queued[problem.positions(kube.plan)].tolist(), kube.plan.node.tolist(), strict=True):
        pods[pod] = replace(pods[pod], node=snapshot.nodes[node].name)
    return dataclasses.replace(snapshot, pods=tuple(pods))
