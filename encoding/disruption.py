"""Which running pods may be moved or evicted, and how many at a time."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, StrEnum, auto

import numpy as np

from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.caveats import forbids_yes
from podfit.encoding.encode import Encoding
from podfit.encoding.gangs import Quorum, linked_groups
from podfit.encoding.labels import LabelIndex
from podfit.encoding.model import DisruptionBudget, Gang, Pod, Snapshot, Template, Workload

_KINDS_WITHOUT_SCALE = ("DaemonSet", "Job", "CronJob", "JobSet")
"""Their pods' controllers have no scale subresource. Any other kind is taken to have one."""
_KINDS_WITH_STABLE_NAMES = ("StatefulSet", "LeaderWorkerSet")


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


def disruptions_allowed(budgets: Collection[DisruptionBudget], pods: Iterable[Pod]) -> dict[str, int]:
    """Each budget's `status.disruptionsAllowed`, by its name, as Kubernetes' disruption controller works it out.

    `pods` are all that exist, finished ones too, and a pending one for each that a controller has yet to create.
    """
    templates: dict[int, Template] = {}
    healthy: Counter[int] = Counter()
    wanted: Counter[int] = Counter()
    for pod in pods:
        key = id(pod.template)
        templates[key] = pod.template
        healthy[key] += _is_healthy(pod)
        wanted[key] += _counts_towards_scale(pod)
    scales: Counter[Workload] = Counter()
    for key, template in templates.items():
        if template.workload:
            scales[template.workload] += wanted[key]
    distinct = list(templates.values())
    labels = LabelIndex([template.labels for template in distinct])
    namespaces = np.array([template.namespace for template in distinct], str)
    allowed = {}
    for budget in budgets:
        rows = np.flatnonzero(labels.select(budget.selector) & (namespaces == _namespace_of(budget)))
        selected = [distinct[row] for row in rows.tolist()]
        desired = _desired_healthy(budget, selected, scales)
        current = sum(healthy[id(template)] for template in selected)
        allowed[budget.name] = 0 if desired is None else max(current - desired, 0)
    return allowed


def _is_healthy(pod: Pod) -> bool:
    return bool(pod.node) and pod.phase == "Running" and not pod.unready and not pod.terminating


def _counts_towards_scale(pod: Pod) -> bool:
    """A terminating pod has been replaced already, unless its replacement must have its name."""
    if pod.phase in ("Succeeded", "Failed"):
        return False
    workload = pod.template.workload
    return not pod.terminating or (workload is not None and workload.kind in _KINDS_WITH_STABLE_NAMES)


def _desired_healthy(budget: DisruptionBudget, selected: list[Template], scales: Counter[Workload]) -> int | None:
    """The pods that must stay healthy. None where the controller cannot tell, and so allows no disruption.

    `maxUnavailable` and a percentage are taken of the whole scale of every workload that has a selected pod. Pods with
    no owner add nothing to that. Percentages round up: 25% of 10 is 3, in either field.
    """
    if budget.max_unavailable is None and isinstance(budget.min_available, int):
        return budget.min_available
    owners = {template.workload for template in selected if template.workload}
    if any(owner.kind in _KINDS_WITHOUT_SCALE for owner in owners) or any(each.mirror for each in selected):
        return None
    expected = sum(scales[owner] for owner in owners)
    if not expected:
        return None
    if budget.max_unavailable is not None:
        return max(expected - _pods_of(budget.max_unavailable, expected), 0)
    return None if budget.min_available is None else _pods_of(budget.min_available, expected)


def _pods_of(value: int | str, total: int) -> int:
    return value if isinstance(value, int) else -(-int(value.removesuffix("%")) * total // 100)


def _namespace_of(budget: DisruptionBudget) -> str:
    return budget.name.partition("/")[0]


def budget_limits(encoding: Encoding) -> list[EvictionLimit]:
    """What each PodDisruptionBudget of the snapshot allows, as a limit on the signatures that it selects."""
    snapshot = encoding.snapshot
    if not snapshot.budgets:
        return []
    pods = (*snapshot.pods, *snapshot.finished, *(each.pod for each in snapshot.refused))
    allowed = disruptions_allowed(snapshot.budgets, pods)
    context = encoding.context
    limits = []
    for budget in snapshot.budgets:
        traits = context.pod_labels.select(budget.selector) & context.pods_in([_namespace_of(budget)])
        limits.append(EvictionLimit(traits[encoding.signatures.traits_of], allowed[budget.name]))
    return limits


def pins_against_moving(encoding: Encoding, pods: Ints, assumed: Collection[str] = ()) -> list[Pin | None]:
    """For each of the running pods; None where it can move. Moves come one at a time, so a budget needs 1 to spare.

    A pod whose rules are not all known stays, unless the ids of its caveats are `assumed`.
    """
    snapshot = encoding.snapshot
    budgets = np.zeros(len(encoding.signatures), np.int64)
    spent = np.zeros(len(encoding.signatures), bool)
    for limit in budget_limits(encoding):
        budgets += limit.signatures
        if not limit.most:
            spent |= limit.signatures
    # The eviction API refuses a pod that two budgets select.
    barred = spent | (budgets > 1)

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
