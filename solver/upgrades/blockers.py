"""The pods that stop an upgrade, whatever its waves and its surge."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.verdicts import unavailable_message
from podfit.solver.losses.casualties import Cause
from podfit.solver.upgrades.upgraded_cluster import UpgradedCluster


class BlockerKind(StrEnum):
    """What kind of thing stops an upgrade."""

    EVICTION_REFUSED = Cause.EVICTION_REFUSED.value
    OWNERLESS = Cause.OWNERLESS.value
    NOT_REPLACED = Cause.NOT_REPLACED.value
    OVER_QUOTA = Cause.OVER_QUOTA.value
    LOCAL_VOLUME = "local_volume"
    NODE_NAME = "node_name"
    FITS_NO_NODE = "fits_no_node"
    """No node that the cluster has in the end would take its replacement, even when empty."""
    NO_ROOM = "no_room"
    """The nodes that the cluster has in the end have too little room for it and the pods like it."""
    SURGE = "surge"
    """Its node cannot be drained with no surge."""
    STRANDED = "stranded"
    """The scheduler found no node for its replacement in a trial."""


class Blocker(NamedTuple):
    """Pods and nodes are indices into the snapshot's."""

    node: int
    pod: int | None
    kind: BlockerKind
    reason: str
    proved: bool = True
    """False if other waves, or another layout of the pending pods, might get round it."""


def find_blockers(cluster: UpgradedCluster, *, complete: bool = True) -> list[Blocker]:
    """Each pod once, for the first reason found. Unless `complete`, the slow check is left out if a no is proved."""
    findings = [*_casualties(cluster), *_held_by_unready_pods(cluster)]
    if complete or not any(proved and _is_sure_to_be_evicted(cluster, pod) for pod, _, _, proved in findings):
        findings += _without_node(cluster)
    findings += _spent_budgets(cluster)
    found: dict[int, Blocker] = {}
    for pod, kind, reason, proved in findings:
        node = int(cluster.running.bindings.node[pod])
        found.setdefault(pod, Blocker(node, pod, kind, reason, proved and _is_sure_to_be_evicted(cluster, pod)))
    return sorted(found.values(), key=lambda each: (not each.proved, each.node, each.pod))


_Finding = tuple[int, BlockerKind, str, bool]


def _is_sure_to_be_evicted(cluster: UpgradedCluster, pod: int) -> bool:
    """A pod that is pending in the input might be placed on a node that stays."""
    if not cluster.was_pending[pod]:
        return True
    stays = cluster.remains.copy()
    stays[cluster.new] = False
    stays[cluster.added] = False
    template = cluster.snapshot.pods[pod].template
    if not template.claims:
        stays &= cluster.encoding.rules(int(cluster.running.bindings.signature[pod])).allowed
    return not stays.any()


def _casualties(cluster: UpgradedCluster) -> Iterator[_Finding]:
    waiting = {each for wait in cluster.waits for each in wait.casualties}
    for each in cluster.displacement.casualties:
        if each not in waiting:
            yield each.pod, BlockerKind(each.cause.value), each.message, True


def _held_by_unready_pods(cluster: UpgradedCluster) -> Iterator[_Finding]:
    """The pods that a drain of their node cannot move today, as they wait for an unready pod on another node."""
    if cluster.terms.unready_pods_recover:
        return
    running = cluster.running
    pods = cluster.snapshot.pods
    nodes = running.bindings.node
    for pod, budget in cluster.displacement.budget_of.items():
        if recovery := cluster.displacement.recoveries.get(budget):
            refusal = running.evictions.evict(pods[pod], int(running.bindings.signature[pod])).refusal
            if refusal and np.count_nonzero(nodes[recovery.pods] != nodes[pod]) >= recovery.allowed:
                yield pod, BlockerKind.EVICTION_REFUSED, refusal, True
    for pod, earlier in cluster.unready_before.items():
        elsewhere = [each for each in earlier if nodes[each] != nodes[pod]]
        if elsewhere and not running.expendable[pod]:
            reason = f"its StatefulSet waits for {pods[elsewhere[0]].name}, which is not ready"
            yield pod, BlockerKind.NOT_REPLACED, reason, True


def _without_node(cluster: UpgradedCluster) -> Iterator[_Finding]:
    """The pods whose replacements fit none of the nodes that the cluster has in the end."""
    running = cluster.running
    encoding = cluster.encoding
    emptied = cluster.emptied
    pods = cluster.displacement.pods
    pods = pods[~running.expendable[pods]]
    signatures, first = np.unique(running.replacement[pods], return_index=True)
    successors = cluster.new[cluster.position[running.bindings.node[pods[first]]]]
    has_enough: Bools = encoding.resources.demand[signatures] <= np.maximum(emptied.free[successors], 0)
    has_room = np.all(has_enough, axis=1)
    for signature, successor, fits in zip(signatures.tolist(), successors.tolist(), has_room.tolist(), strict=True):
        if (fits and encoding.rules(signature).allowed[successor]) or emptied.copies(signature)[cluster.remains].any():
            continue
        message = unavailable_message(emptied, signature, cluster.remains).removesuffix(".")
        for pod in pods[running.replacement[pods] == signature].tolist():
            kind, reason = _why_no_node(cluster, pod, message)
            yield pod, kind, reason, kind is not BlockerKind.FITS_NO_NODE or not cluster.terms.has_choice_of_types


def _why_no_node(cluster: UpgradedCluster, pod: int, message: str) -> tuple[BlockerKind, str]:
    template = cluster.snapshot.pods[pod].template.as_recreated
    for claim in cluster.snapshot.claims_of(template):
        if not (cluster.encoding.nodes.match_any(claim.node_affinity) & cluster.remains).any():
            return BlockerKind.LOCAL_VOLUME, f"the volume of its claim {claim.name} can be reached only from old nodes"
    if template.spec.node_name:
        return BlockerKind.NODE_NAME, "its template names the node in nodeName"
    return (
        BlockerKind.FITS_NO_NODE,
        f"its replacement fits no node of the upgraded cluster, even an empty one: {message}",
    )


def _spent_budgets(cluster: UpgradedCluster) -> Iterator[_Finding]:
    """A pod that is given up never gives its disruption back to its budget."""
    running = cluster.running
    members: defaultdict[int, list[int]] = defaultdict(list)
    for pod, budget in cluster.displacement.budget_of.items():
        members[budget].append(pod)
    for budget, pods in members.items():
        lost: Ints = running.never_return(np.array(pods, np.int64))
        lost = lost[running.expendable[lost]]
        allowed = running.evictions.standings[budget].allowed
        if len(lost) and allowed <= len(lost) and allowed < len(pods):
            name = cluster.snapshot.budgets[budget].name
            reason = f"the budget {name} allows {allowed:,} to be down, and {len(lost):,} would never come back"
            proved = len(lost) > allowed and budget not in cluster.displacement.recoveries
            yield int(lost[-1]), BlockerKind.EVICTION_REFUSED, reason, proved
