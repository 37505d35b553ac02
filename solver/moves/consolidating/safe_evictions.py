"""Where kube-scheduler puts, in one trial, the replacements that are proved to find a node."""

from __future__ import annotations

import itertools

import numpy as np

from podfit.encoding.arrays import Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.constraints import Skew
from podfit.encoding.state import State
from podfit.solver.budget import Budget
from podfit.solver.losses.displacement import RunningCluster
from podfit.solver.problem import NOWHERE
from podfit.solver.sequential.lockstep import LockstepTrials
from podfit.solver.sequential.randomised import RandomPlacer
from podfit.solver.sequential.rule_tables import can_tabulate

_SECONDS_A_POD = 2.2e-4
_SECONDS_A_POD_AND_NODE = 3.6e-8
_PODS_AS_SLOW_AS_A_RUN = 5
"""A run of equal pods that are placed together takes about as long as this many that are placed one by one."""


def seconds_to_evict(cluster: RunningCluster, pods: Ints) -> float:
    """About what `evict_safely` takes."""
    seconds_a_pod = _SECONDS_A_POD + _SECONDS_A_POD_AND_NODE * len(cluster.encoding.nodes)
    return seconds_a_pod * min(len(pods), _PODS_AS_SLOW_AS_A_RUN * len(np.unique(cluster.replacement[pods])))


def evict_safely(
    cluster: RunningCluster, state: State, pods: Ints, random: np.random.Generator, budget: Budget
) -> Bindings:
    """The places of the replacements, if the pods are evicted in turn from cordoned nodes. It may change `state`."""
    signatures = np.unique(cluster.replacement[pods]).tolist()
    if len(pods) < _PODS_AS_SLOW_AS_A_RUN * len(signatures) and can_tabulate(cluster.encoding, signatures):
        places = _one_by_one(cluster, state, pods, random, budget)
    else:
        places = _in_runs(cluster, state, pods, random, budget)
    if len(places) < len(pods) or (places.node == NOWHERE).any():
        raise RuntimeError("no node takes a pod that was proved to find one")
    return places


def _one_by_one(
    cluster: RunningCluster, state: State, pods: Ints, random: np.random.Generator, budget: Budget
) -> Bindings:
    signatures = cluster.replacement[pods]
    among = cluster.encoding.allowed_to_any(signatures.tolist())
    trial = LockstepTrials(state, 1, random, budget, samples=True, among=among)
    running = cluster.bindings[pods]
    nodes = []
    for position, signature in enumerate(signatures.tolist()):
        trial.remove(int(running.signature[position]), running.node[position : position + 1])
        nodes.append(trial.place(signature, np.ones(1, bool)))
    return Bindings.of(signatures, np.concatenate(nodes))


def _in_runs(
    cluster: RunningCluster, state: State, pods: Ints, random: np.random.Generator, budget: Budget
) -> Bindings:
    placer = RandomPlacer(state, random, budget, samples=False)
    places = []
    for signature, run in itertools.groupby(pods.tolist(), cluster.replacement.item):
        alike = np.array(list(run))
        # Where equal pods leave from matters to a spread constraint, so those go one by one.
        is_spread = bool(cluster.encoding.rules(signature).of_kind(Skew))
        for together in np.split(alike, len(alike) if is_spread else 1):
            state.remove(cluster.bindings[together])
            places.append(placer.place(signature, len(together)))
    return Bindings.join(places)
