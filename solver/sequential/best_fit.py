"""Rank nodes by how little room a pod leaves on them, which keeps other nodes whole for large jobs."""

from __future__ import annotations

import numpy as np

from podfit.encoding.arrays import Ints
from podfit.encoding.encode import Encoding
from podfit.encoding.spec import GPU
from podfit.encoding.state import State
from podfit.solver.sequential.runs import KubeRanking

_MOST_SCORE = 100
"""For each of the two parts. Together they weigh as much as the two load scores of kube-scheduler that they replace."""


class BestFitRanking(KubeRanking):
    """The fewer free GPUs the better, and the less that is free of the pod's main resource. Preferences still count."""

    def __init__(self, encoding: Encoding) -> None:
        resources = encoding.resources
        self._demand = resources.demand
        self._largest = np.maximum(resources.allocatable.max(axis=0, initial=0), 1)
        self._gpu = resources.names.index(GPU) if GPU in resources.names else None
        self._main = (resources.demand / self._largest).argmax(axis=1)
        """(signatures,): GPUs if it asks for any, or else the resource of which it takes the largest part of a node."""
        if self._gpu is not None:
            self._main[resources.demand[:, self._gpu] > 0] = self._gpu

    def load(self, state: State, signature: int, nodes: Ints, copies: int) -> Ints:
        main = self._main[signature]
        left = np.zeros(len(nodes))
        for column in (main, main if self._gpu is None else self._gpu):
            left += (state.free[nodes, column] - copies * self._demand[signature, column]) / self._largest[column]
        return (-_MOST_SCORE * left).astype(np.int64)
