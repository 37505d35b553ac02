"""Which running pods may be moved or evicted, and how many at a time."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import Enum, StrEnum, auto

import numpy as np

from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.caveats import forbids_yes
from podfit.encoding.encode import Encoding
from podfit.encoding.gangs import Quorum, linked_groups
from podfit.encoding.labels import matches
from podfit.encoding.model import DisruptionBudget, Gang, Pod, Snapshot, Template


class Fate(Enum):
    """What becomes of a pod when its node is taken away."""

    GOES_WITH_NODE = auto()
    """A DaemonSet, mirror or terminating pod: nothing misses it."""
    LOST = auto()
    """It has no owner, so nothing creates it again."""
    REPLACED = auto()
    """Its controller creates another, which needs a node."""


def fate(template: Template, terminating: bool = False) -> Fate:
    """What becomes of a pod of this template when its node is taken away."""
    if terminating or template.daemon or template.mirror:
        return Fate.GOES_WITH_NODE
    return Fate.LOST if template.workload is None else Fate.REPLACED


class Pin(StrEnum):
    """Why a running pod stays where it is."""

    TERMINATING = "terminating"
    DAEMON = "daemonset"
    MIRROR = "mirror"
    OWNERLESS = "ownerless"
    DO_NOT_DISRUPT = "do_not_disrupt"
    LOCAL_VOLUME = "local_volume"
    GANG = "running_gang"
    BUDGET = "disruption_budget"
    PRIORITY = "priority"
    CAVEAT = "caveat"


@dataclass(frozen=True, eq=False)
class EvictionLimit:
    """At most `most` pods of these signatures are down at once."""

    signatures: Bools
    most: int


def budget_limits(encoding: Encoding) -> list[EvictionLimit]:
    """What each PodDisruptionBudget has left, once the pods that are already unavailable are counted."""
    snapshot, signatures = encoding.snapshot, encoding.signatures
    if not snapshot.budgets:
        return []
    live = np.array([not pod.terminating for pod in snapshot.pods], bool)
    ready = np.array([bool(pod.node) and pod.phase == "Running" and not pod.unready for pod in snapshot.pods], bool)
    expected, healthy = (
        np.bincount(signatures.of_pod[pods], minlength=len(signatures)) for pods in (live, live & ready)
    )
    refused = Counter((each.pod.template.namespace, each.pod.template.labels) for each in snapshot.refused)
    found = []
    for budget in snapshot.budgets:
        namespace, context = budget.name.partition("/")[0], encoding.context
        covered = (context.pod_labels.select(budget.selector) & context.pods_in([namespace]))[signatures.traits_of]
        missing = sum(
            count
            for (theirs, labels), count in refused.items()
            if theirs == namespace and matches(budget.selector, dict(labels))
        )
        needed = _needed(budget, int(expected[covered].sum()) + missing)
        found.append(EvictionLimit(covered, max(int(healthy[covered].sum()) - needed, 0)))
    return found


def _needed(budget: DisruptionBudget, expected: int) -> int:
    """The pods that must stay available. Percentages round up: 25% of 10 is 3, in either field."""

    def pods(value: int | str) -> int:
        return value if isinstance(value, int) else -(-int(value.removesuffix("%")) * expected // 100)

    if budget.max_unavailable is not None:
        return max(expected - pods(budget.max_unavailable), 0)
    return pods(budget.min_available or 0)


def pins_against_moving(encoding: Encoding, pods: Ints, assumed: Collection[str] = ()) -> list[Pin | None]:
    """For each of the running pods; None where it can move. Moves come one at a time, so a budget needs 1 to spare.

    A pod whose rules are not all known stays, unless the ids of its caveats are `assumed`.
    """
    snapshot, budgets = encoding.snapshot, budget_limits(encoding)
    # The eviction API refuses a pod that two budgets cover, so a spent budget counts as two.
    barred = sum((each.signatures * (1 if each.most else 2) for each in budgets), np.zeros_like(encoding.priority)) > 1

    def pin(pod: Pod, signature: int) -> Pin | None:
        template = pod.template
        if fixed := _never_disrupted(pod):
            return fixed
        if template.workload is None:
            return Pin.OWNERLESS
        if template.local_storage or any(
            snapshot.claims[name].local for name in template.claims if name in snapshot.claims
        ):
            return Pin.LOCAL_VOLUME
        if template.gang:
            return Pin.GANG
        if barred[signature]:
            return Pin.BUDGET
        return Pin.CAVEAT if template.caveats and forbids_yes(template.caveats, assumed) else None

    return [
        pin(snapshot.pods[pod], each)
        for pod, each in zip(pods.tolist(), encoding.signatures.of_pod[pods].tolist(), strict=True)
    ]


def pins_against_evicting(encoding: Encoding, pods: Ints, below: float) -> list[Pin | None]:
    """For each of the running pods; None where pods of priority `below` may preempt it."""
    snapshot, groups = encoding.snapshot, linked_groups(encoding.snapshot.gangs)
    waiting = {pod.template.gang for pod in snapshot.pods if not pod.node} - {""}
    growing = {name for gang in waiting for name in groups.get(gang, (gang,))}

    def pin(pod: Pod) -> Pin | None:
        if fixed := _never_disrupted(pod):
            return fixed
        return (
            Pin.PRIORITY if pod.template.spec.priority >= below else Pin.GANG if pod.template.gang in growing else None
        )

    return [pin(snapshot.pods[pod]) for pod in pods.tolist()]


def _never_disrupted(pod: Pod) -> Pin | None:
    template = pod.template
    if pod.terminating:
        return Pin.TERMINATING
    if template.do_not_disrupt:
        return Pin.DO_NOT_DISRUPT
    return Pin.MIRROR if template.mirror else Pin.DAEMON if template.daemon else None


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
    templates, signatures = encoding.templates, encoding.signatures
    members = defaultdict(list)
    for each in np.flatnonzero(running).tolist():
        if templates[each].gang in gangs and not signatures.traits[encoding.traits_of[each]].terminating:
            members[templates[each].gang].append(each)
    found = []
    for name, theirs in members.items():
        parts = [(theirs, gangs[name].min_member)]
        parts += [
            ([each for each in theirs if templates[each].task == task], least)
            for task, least in gangs[name].task_minimums
        ]
        needs = []
        for part, least in parts:
            total, loose = int(running[part].sum()), int(evictable[part].sum())
            if (needed := min(least, total) - (total - loose)) > 0:
                needs.append((tuple(each for each in part if evictable[each]), needed))
        if needs:
            quorum = Quorum(tuple(each for each in theirs if evictable[each]), tuple(needs), name)
            found.append(GangMinimum(quorum, bool((running[theirs] == evictable[theirs]).all())))
    return found
