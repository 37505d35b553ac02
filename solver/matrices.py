"""Where each kind of pending pod can go, and how each node scores, as arrays."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from podfit.encoding.arrays import Bools, Ints, split_by
from podfit.encoding.preferences import Preferences
from podfit.solver.prepared import Prepared


@dataclass(frozen=True)
class PodNodeMatrices:
    """A row for each signature of pending pods and a column for each node, before any of those pods is placed."""

    pods: list[list[str]]
    """The pods of each signature."""
    nodes: list[str]
    """The name of each node."""
    resources: list[str]
    """The name of each resource."""
    demand: Ints
    """(signatures, resources): millicores, bytes, devices; thousandths of a device where GPUs are shared."""
    free: Ints
    """(nodes, resources)."""
    feasible: Bools
    """(signatures, nodes): a pod passes every filter."""
    score: Ints
    """(signatures, nodes): kube-scheduler's total, and 0 where the pod is not feasible."""
    preference: Ints
    """(signatures, nodes): the part of the score that placing the batch does not change. The optimizer maximises it."""
    kinds: int
    """How many signatures there are, with any that have no row."""


def matrices_of(prepared: Prepared, most: int | None = None) -> PodNodeMatrices:
    """The matrices of the pending pods. With `most`, only that many signatures have rows: those with most pods."""
    state = prepared.problem.start
    resources = prepared.encoding.resources
    signatures, rows, sizes = np.unique(prepared.problem.queue, return_inverse=True, return_counts=True)
    kept = np.sort(np.argsort(-sizes, kind="stable")[:most])
    members = split_by(rows, len(signatures))
    signatures = signatures[kept]
    shape = (len(signatures), len(state.free))
    preferences = Preferences(state)
    feasible = np.zeros(shape, bool)
    score = np.zeros(shape, np.int64)
    preference = np.zeros(shape, np.int64)
    for row, signature in enumerate(signatures.tolist()):
        feasible[row] = state.feasible(signature)
        preference[row] = preferences(signature)
        if len(nodes := np.flatnonzero(feasible[row])):
            score[row, nodes] = np.sum(list(state.scores(signature, nodes).values()), axis=0)
    pods = [prepared.names(prepared.queued[members[each]]) for each in kept.tolist()]
    names = prepared.encoding.nodes.names
    demand = resources.demand[signatures]
    return PodNodeMatrices(
        pods, names, list(resources.names), demand, state.free, feasible, score, preference, len(sizes)
    )
