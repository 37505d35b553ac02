"""Pods that have preempted others, and wait for their victims to go."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Protocol

import numpy as np

from podfit.encoding.arrays import Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.caveats import listing
from podfit.encoding.encode import Encoding
from podfit.encoding.model import Snapshot, Template
from podfit.encoding.provisioning import with_pods_bound
from podfit.encoding.state import State, bound_state


class _AnyPod(Protocol):
    @property
    def template(self) -> Template: ...

    @property
    def terminating(self) -> bool: ...


def is_victim(pod: _AnyPod, nominee_priority: float) -> bool:
    """Whether the scheduler takes a pod for a victim of one that is nominated to its node."""
    return pod.terminating and pod.template.spec.priority < nominee_priority


def with_nominations_honoured(snapshot: Snapshot, nominated: Mapping[str, str]) -> Snapshot:
    """The snapshot once the victims have gone, and the pods are on the nodes that they are `nominated` to.

    A nominated pod stays pending, at the front of the queue, if it no longer passes the filters on its node, if a pod
    of higher priority could take its room, or if it needs the rest of its gang.
    """
    if not nominated:
        return snapshot
    names = {node.name for node in snapshot.nodes}
    nominees = [pod for pod in snapshot.pods if not pod.node and nominated.get(pod.name) in names]
    if not nominees:
        return snapshot
    nominees.sort(key=lambda pod: -pod.template.spec.priority)
    highest = {nominated[pod.name]: pod.template.spec.priority for pod in reversed(nominees)}
    moved = {pod.name for pod in nominees}
    others = [
        pod for pod in snapshot.pods if pod.name not in moved and not is_victim(pod, highest.get(pod.node, -np.inf))
    ]
    snapshot = dataclasses.replace(snapshot, pods=(*nominees, *others))

    encoding = Encoding(snapshot)
    state, _, _ = bound_state(encoding)
    signature_of = encoding.signatures.of_pod
    is_rival = encoding.node_of_pod == -1
    is_rival[: len(nominees)] = False
    outranking = _highest_priority_that_fits(state, np.flatnonzero(is_rival), nominees[-1].template.spec.priority)
    steps = []
    for index, pod in enumerate(nominees):
        signature = int(signature_of[index])
        node = encoding.nodes.index[nominated[pod.name]]
        is_sure = not pod.template.gang and outranking[node] <= pod.template.spec.priority
        if is_sure and state.feasible(signature)[node]:
            steps.append((index, node, state.bind(signature, node)))
    if not steps:
        return snapshot
    pods, nodes, devices = np.array(steps, np.int64).T
    bound = listing(nominees[index].name for index in pods.tolist())
    warning = (
        f"These pods count as running on the nodes that they are nominated to, and their victims as gone: {bound}."
    )
    snapshot = dataclasses.replace(snapshot, warnings=(*snapshot.warnings, warning))
    return with_pods_bound(snapshot, pods, Bindings(signature_of[pods], nodes, devices))


def _highest_priority_that_fits(state: State, pending: Ints, floor: int) -> Ints:
    """(nodes,): the highest priority among the `pending` pods that pass on each node, and at least `floor`."""
    encoding = state.encoding
    highest = np.full(len(encoding.nodes), floor, np.int64)
    pending = pending[encoding.priority[encoding.signatures.of_pod[pending]] > floor]
    pods = encoding.snapshot.pods
    kinds = {(int(encoding.signatures.of_pod[pod]), pods[pod].target) for pod in pending.tolist()}
    feasible = {signature: state.feasible(signature) for signature in {signature for signature, _ in kinds}}
    for signature, target in kinds:
        nodes = np.flatnonzero(feasible[signature])
        if target:
            nodes = nodes[nodes == encoding.nodes.index.get(target)]
        highest[nodes] = np.maximum(highest[nodes], encoding.priority[signature])
    return highest
