"""Which running pods may be moved or evicted."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from podfit.encoding.arrays import Ints
from podfit.encoding.budgets import EvictionApi
from podfit.encoding.caveats import forbids_yes
from podfit.encoding.encode import Encoding
from podfit.encoding.gangs import Quorum, linked_groups
from podfit.encoding.model import Gang, Pod, Snapshot


class Pin(StrEnum):
    """Why a running pod stays where it is."""

    TERMINATING = "terminating"
    DAEMON = "daemonset"
    MIRROR = "mirror"
    OWNERLESS = "ownerless"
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


def pins_against_moving(encoding: Encoding, pods: Ints, assumed: Collection[str] = ()) -> list[Pin | None]:
    """For each of the running pods; None where it can move. Moves come one at a time, so a budget needs 1 to spare.

    A pod whose rules are not all known stays, unless the ids of its caveats are `assumed`.
    """
    snapshot = encoding.snapshot
    evictions = EvictionApi(encoding)
    job_sizes = Counter(pod.template.workload for pod in snapshot.pods if pod.node and pod.template.retries is not None)

    def pin(pod: Pod, signature: int) -> Pin | None:
        template = pod.template
        if fixed := _never_disrupted(pod):
            return fixed
        if template.workload is None:
            return Pin.OWNERLESS
        if template.irreplaceable:
            return Pin.IRREPLACEABLE
        if template.replacement:
            return Pin.CHANGED
        if template.retries is not None and template.retries < job_sizes[template.workload]:
            return Pin.FEW_RETRIES
        if template.local_storage or any(
            snapshot.claims[name].local for name in template.claims if name in snapshot.claims
        ):
            return Pin.LOCAL_VOLUME
        if template.spec.node_name:
            return Pin.NODE_NAME
        if template.gang:
            return Pin.GANG
        if evictions.evict(pod, signature).refusal:
            return Pin.BUDGET
        return Pin.CAVEAT if template.caveats and forbids_yes(template.caveats, assumed) else None

    return [
        pin(snapshot.pods[pod], each)
        for pod, each in zip(pods.tolist(), encoding.signatures.of_pod[pods].tolist(), strict=True)
    ]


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
    if template.do_not_disrupt:
        return Pin.DO_NOT_DISRUPT
    if template.mirror:
        return Pin.MIRROR
    return Pin.DAEMON if template.daemon else None


def mirror_pods_on_every_node(snapshot: Snapshot) -> set[str]:
    """The mirror pods that every node has a copy of, as with kube-proxy. Like DaemonSet pods, they go with the node."""
    copies = defaultdict(list)
    for pod in snapshot.pods:
        if pod.template.mirror and pod.node:
            copies[pod.name.removesuffix(f"-{pod.node}")].append(pod.name)
    return {name for names in copies.values() if len(names) >= max(len(snapshot.nodes), 2) for name in names}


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
