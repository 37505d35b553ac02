"""Which running pods may be moved or evicted, and which nodes may be emptied."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from podfit.encoding.arrays import Ints
from podfit.encoding.budgets import EvictionApi
from podfit.encoding.caveats import forbids_yes
from podfit.encoding.encode import Encoding
from podfit.encoding.gangs import Quorum, linked_groups
from podfit.encoding.model import Gang, Pod, Snapshot, ordinal_of
from podfit.encoding.node_labels import CONTROL_PLANE_KEYS, is_control_plane
from podfit.encoding.node_loss import NodeLoss, may_return

_CONTROL_PLANE_PODS = ("kube-system/kube-apiserver-", "kube-system/etcd-")
_OTHER_CONTROL_PLANE_LABELS = ("node-role.kubernetes.io/controlplane", "node-role.kubernetes.io/etcd")


class Pin(StrEnum):
    """Why a running pod cannot move, or why a node stays."""

    TERMINATING = "terminating"
    DAEMON = "daemonset"
    MIRROR = "mirror"
    OWNERLESS = "ownerless"
    DISPOSABLE = "disposable"
    """It has no owner and is annotated as safe to evict, so it cannot move but may end with its node."""
    IRREPLACEABLE = "irreplaceable"
    CHANGED = "replacement_differs"
    FEW_RETRIES = "job_retries"
    DO_NOT_DISRUPT = "do_not_disrupt"
    LOCAL_VOLUME = "local_volume"
    NODE_NAME = "node_name"
    GANG = "running_gang"
    BUDGET = "disruption_budget"
    PRIORITY = "priority"
    CAVEAT = "caveat"
    TOLERATES_CORDON = "tolerates_cordon"
    WANTED = "wanted_by_pending"
    CONTROL_PLANE = "control_plane"
    LAST_OF_ZONE = "last_of_zone"

    @property
    def holds_node(self) -> bool:
        """False for the pods that end with a node which is drained, and that nothing misses."""
        return self not in (Pin.DAEMON, Pin.MIRROR, Pin.TERMINATING, Pin.DISPOSABLE)


def pins_against_moving(
    encoding: Encoding, pods: Ints, assumed: Collection[str] = (), *, by_scheduler: bool = False
) -> list[Pin | None]:
    """For each of the running pods; None where it can move. Moves come one at a time, so a budget needs 1 to spare.

    A pod whose rules are not all known stays, unless the ids of its caveats are `assumed`. With `by_scheduler`, the
    pod is evicted from a cordoned node and the scheduler places its replacement. That may then differ from the pod, but
    must not tolerate the cordon.
    """
    snapshot = encoding.snapshot
    evictions = EvictionApi.of(encoding)
    job_sizes = Counter(pod.template.workload for pod in snapshot.pods if pod.node and pod.template.retries is not None)
    first_unready = _first_unready_ordinals(snapshot)

    def pin(pod: Pod, signature: int) -> Pin | None:
        template = pod.template
        if fixed := _never_disrupted(pod):
            return fixed
        if template.workload is None:
            # Nothing makes up for it, so its eviction would use up a budget's disruption for good.
            is_disposable = template.safe_to_evict and not template.gang and not evictions.selecting(signature)
            return Pin.DISPOSABLE if is_disposable else Pin.OWNERLESS
        waits_for = first_unready.get(template.workload.name) if template.workload.ordered else None
        if template.irreplaceable or (waits_for is not None and waits_for < ordinal_of(pod)):
            return Pin.IRREPLACEABLE
        if template.replacement and not by_scheduler:
            return Pin.CHANGED
        if template.retries is not None and template.retries < job_sizes[template.workload]:
            return Pin.FEW_RETRIES
        if template.local_storage or any(claim.local for claim in snapshot.claims_of(template)):
            return Pin.LOCAL_VOLUME
        if template.spec.node_name:
            return Pin.NODE_NAME
        if template.gang:
            return Pin.GANG
        if evictions.evict(pod, signature).refusal:
            return Pin.BUDGET
        new = template.as_recreated
        if by_scheduler and may_return(new, NodeLoss.DRAIN):
            return Pin.TOLERATES_CORDON
        caveats = template.caveats + new.caveats
        return Pin.CAVEAT if caveats and forbids_yes(caveats, assumed) else None

    by_likeness: dict[tuple[object, ...], Pin | None] = {}
    pins = []
    for number, signature in zip(pods.tolist(), encoding.signatures.of_pod[pods].tolist(), strict=True):
        pod = snapshot.pods[number]
        # All that `pin` reads of a pod. Its name gives its ordinal.
        name = pod.name if first_unready and pod.template.workload and pod.template.workload.ordered else ""
        key = id(pod.template), signature, pod.terminating, pod.protection_over, pod.unready, pod.phase, name
        if key not in by_likeness:
            by_likeness[key] = pin(pod, signature)
        pins.append(by_likeness[key])
    return pins


def _first_unready_ordinals(snapshot: Snapshot) -> dict[str, int]:
    """For each ordered workload with a pod that is not ready, the lowest such. No later pod is created again."""
    first: dict[str, int] = {}
    for pod in snapshot.pods:
        workload = pod.template.workload
        if workload and workload.ordered and (pod.unready or not pod.node):
            first[workload.name] = min(ordinal_of(pod), first.get(workload.name, ordinal_of(pod)))
    return first


def pins_against_evicting(encoding: Encoding, pods: Ints, below: float) -> list[Pin | None]:
    """For each of the running pods; None where pods of priority `below` may preempt it."""
    snapshot = encoding.snapshot
    groups = linked_groups(snapshot.gangs)
    waiting = {pod.template.gang for pod in snapshot.pods if not pod.node} - {""}
    growing = {name for gang in waiting for name in groups.get(gang, (gang,))}

    def pin(pod: Pod) -> Pin | None:
        if fixed := _never_disrupted(pod):
            return fixed
        if pod.template.spec.priority >= below:
            return Pin.PRIORITY
        return Pin.GANG if pod.template.gang in growing else None

    return [pin(snapshot.pods[pod]) for pod in pods.tolist()]


def _never_disrupted(pod: Pod) -> Pin | None:
    template = pod.template
    if pod.terminating:
        return Pin.TERMINATING
    if template.do_not_disrupt and not pod.protection_over:
        return Pin.DO_NOT_DISRUPT
    if template.mirror:
        return Pin.MIRROR
    return Pin.DAEMON if template.daemon else None


def control_plane_nodes(snapshot: Snapshot) -> set[str]:
    """The names of those that have the role's label or taint, or that run the API server or etcd as a static pod."""
    running = {pod.node for pod in snapshot.pods if pod.template.mirror and pod.name.startswith(_CONTROL_PLANE_PODS)}
    return {
        node.name
        for node in snapshot.nodes
        if node.name in running
        or is_control_plane(node.labels)
        or any(key in node.labels for key in _OTHER_CONTROL_PLANE_LABELS)
        or any(taint.key in CONTROL_PLANE_KEYS for taint in node.taints)
    }


def held_nodes(encoding: Encoding, pods: Ints, pins: Sequence[Pin | None]) -> dict[int, tuple[str, Pin]]:
    """For each node that cannot be emptied, the name of a pod that holds it, if a pod does, and why.

    `pins` are those of the running `pods`.
    """
    snapshot = encoding.snapshot
    control_plane = control_plane_nodes(snapshot)
    held = {number: ("", Pin.DO_NOT_DISRUPT) for number, node in enumerate(snapshot.nodes) if node.do_not_disrupt}
    held |= {encoding.nodes.index[name]: ("", Pin.CONTROL_PLANE) for name in control_plane}
    for pod, node, pin in zip(pods.tolist(), encoding.node_of_pod[pods].tolist(), pins, strict=True):
        if pin and pin.holds_node:
            held.setdefault(node, (snapshot.pods[pod].name, pin))
    return dict(sorted(held.items()))


def lone_static_pods(snapshot: Snapshot, nodes: Collection[str]) -> list[Pod]:
    """The mirror pods on those nodes of which no other node runs a copy. They would end for good with their nodes."""
    mirrors = [(pod.name.removesuffix(f"-{pod.node}"), pod) for pod in snapshot.pods if pod.template.mirror]
    elsewhere = {name for name, pod in mirrors if pod.node not in nodes}
    return [pod for name, pod in mirrors if name not in elsewhere]


@dataclass(frozen=True, eq=False)
class GangMinimum:
    """A running gang keeps enough of the members that could be evicted to meet `quorum`, or is lost whole."""

    quorum: Quorum
    expendable: bool
    """Every member could be evicted."""

    def broken(self, kept: Ints) -> bool:
        return self.quorum.broken(kept) if self.expendable else not self.quorum.met(kept)


def gang_minimums(encoding: Encoding, gangs: Mapping[str, Gang], running: Ints, evictable: Ints) -> list[GangMinimum]:
    """`running` and `evictable` are (signatures,). A gang that is below its minimum already can spare no member."""
    templates = encoding.templates
    signatures = encoding.signatures
    members = defaultdict(list)
    for each in np.flatnonzero(running).tolist():
        if templates[each].gang in gangs and not signatures.traits[encoding.traits_of[each]].terminating:
            members[templates[each].gang].append(each)
    found = []
    for name, own in members.items():
        parts = [(own, gangs[name].min_member)]
        parts += [
            ([each for each in own if templates[each].task == task], least) for task, least in gangs[name].task_minimums
        ]
        needs = []
        for part, least in parts:
            total = int(running[part].sum())
            pinned = total - int(evictable[part].sum())
            needed = min(least, total) - pinned
            if needed > 0:
                needs.append((tuple(each for each in part if evictable[each]), needed))
        if needs:
            quorum = Quorum(tuple(each for each in own if evictable[each]), tuple(needs), name)
            found.append(GangMinimum(quorum, bool((running[own] == evictable[own]).all())))
    return found
