"""A quick proof that a loss leaves too little of some resource, whoever is preempted."""

from __future__ import annotations

import numpy as np

from podfit.encoding.arrays import Bools, Floats
from podfit.solver.losses.displacement import Displacement, RunningCluster

_MOST_NODE_SETS = 50


def is_short_of_resources(cluster: RunningCluster, displacement: Displacement) -> bool:
    """Whether the displaced pods that matter ask for more than their nodes have, even with no expendable pod there.

    It looks at all the nodes together, and at each set of nodes to which fixed rules hold some of the pods.
    """
    encoding = cluster.encoding
    demand = encoding.resources.demand
    pods = displacement.pods[~cluster.expendable[displacement.pods]]
    signatures, counts = np.unique(cluster.replacement[pods], return_counts=True)
    # Signatures with the same fixed rules share one mask of nodes, so its identity groups them.
    asked: dict[int, Floats] = {}
    masks: dict[int, Bools] = {}
    for signature, count in zip(signatures.tolist(), counts.tolist(), strict=True):
        mask = encoding.rules(signature).allowed
        masks[id(mask)] = mask
        asked[id(mask)] = asked.get(id(mask), 0) + demand[signature] * float(count)
    if not masks:
        return False
    remaining = np.ones(len(encoding.nodes), bool)
    remaining[displacement.nodes] = False
    allowed = np.array(list(masks.values())) & remaining
    demands = np.array(list(asked.values()))
    for nodes in (allowed.any(axis=0), *allowed[:_MOST_NODE_SETS]):
        confined = ~(allowed & ~nodes).any(axis=1)
        if (demands[confined].sum(axis=0) > cluster.free_at_most[nodes].sum(axis=0) * (1 + 1e-9)).any():
            return True
    return False
