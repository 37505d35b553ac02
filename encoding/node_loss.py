"""The ways to lose a node, and what becomes of its pods in each."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from enum import Enum, StrEnum, auto

from podfit.encoding.model import Node, Template, Workload
from podfit.encoding.node_labels import BETA_FORMS
from podfit.encoding.nodes import CORDON, seconds_tolerated, tolerates
from podfit.encoding.spec import REGION, ZONE, Taint
from podfit.encoding.storage import Claim

UNREACHABLE = Taint("node.kubernetes.io/unreachable")
UNREACHABLE_EVICTING = Taint(UNREACHABLE.key, effect="NoExecute")
NOT_READY = "node.kubernetes.io/not-ready"
NOT_READY_KEYS = (NOT_READY, UNREACHABLE.key)
"""Of the taints of a node whose Ready condition is not true. Admission has every pod tolerate them for a while."""
KINDS_WITH_STABLE_NAMES = ("StatefulSet", "LeaderWorkerSet", "StrimziPodSet", "Cluster")
"""A replacement has the name of the pod that it replaces, so the two cannot exist at once. A `Cluster` is
CloudNativePG's."""

_NOT_COUNTED_LABEL = "node.kubernetes.io/exclude-disruption"
_UNHEALTHY_SHARE = 0.55
_MOST_DOWN_IN_ANY_ZONE = 2
_LARGEST_SMALL_ZONE = 50


class NodeLoss(StrEnum):
    """How nodes are lost."""

    DRAIN = "drain"
    """They are cordoned, and their pods are evicted within their budgets."""
    OUTAGE = "outage"
    """They are unreachable, and their Node objects remain."""
    DELETED = "deleted"
    """They are gone."""

    @property
    def taints(self) -> tuple[Taint, ...]:
        """What Kubernetes puts on the Node objects; none where those are gone."""
        if self is NodeLoss.OUTAGE:
            return UNREACHABLE, UNREACHABLE_EVICTING
        return (CORDON,) if self is NodeLoss.DRAIN else ()


class Fate(Enum):
    """What becomes of a pod when its node is lost."""

    GOES_WITH_NODE = auto()
    """A DaemonSet, mirror or terminating pod: nothing misses it."""
    LOST = auto()
    """Nothing creates it again: it has no owner, or it is `Template.irreplaceable`."""
    REPLACED = auto()
    """Its controller creates another, which needs a node."""
    REPLACED_ONCE_DELETED = auto()
    """A dead node never confirms that the pod has ended. The replacement needs its name, its disk or its claim, and
    so waits until someone deletes the pod by force, or the Node."""
    NEVER_ENDS = auto()
    """Its Job waits for it to end, which a dead node never confirms. The Job's finalizer outlasts a deletion by force,
    so it is replaced only once the Node is deleted or tainted as out of service."""
    NEVER_EVICTED = auto()
    """It tolerates an unreachable node for ever, so it stays there and is not replaced."""


def fate(
    template: Template,
    terminating: bool = False,
    loss: NodeLoss = NodeLoss.DELETED,
    claims: Mapping[str, Claim] | None = None,
) -> Fate:
    """What becomes of a pod of this template when its node is lost. `claims` matter only in an outage."""
    if terminating or template.daemon or template.mirror:
        return Fate.GOES_WITH_NODE
    if template.workload is None or template.irreplaceable:
        return Fate.LOST
    if loss is not NodeLoss.OUTAGE:
        return Fate.REPLACED
    if seconds_tolerated(template.spec.tolerations, UNREACHABLE_EVICTING) is None:
        return Fate.NEVER_EVICTED
    if template.awaits_end:
        return Fate.NEVER_ENDS
    holds_disk = any(claims[name].single_node for name in template.claims if claims and name in claims)
    holds_device = any(claim.is_node_local for claim in template.spec.device_claims)
    if holds_disk or holds_device or template.workload.kind in KINDS_WITH_STABLE_NAMES:
        return Fate.REPLACED_ONCE_DELETED
    return Fate.REPLACED


def failing_jobs(lost: Sequence[Template]) -> list[list[int]]:
    """For each Job that loses more pods than it has retries left, the indices of its pods among those that are lost."""
    by_job: defaultdict[tuple[Workload | None, str, int], list[int]] = defaultdict(list)
    for index, template in enumerate(lost):
        if template.retries is not None:
            by_job[template.workload, dict(template.labels).get("job-name", ""), template.retries].append(index)
    return [indices for (_, _, retries), indices in by_job.items() if len(indices) > retries]


def may_return(template: Template, loss: NodeLoss) -> bool:
    """Whether the scheduler may send a pod of this template to a node that is lost in that way."""
    return bool(loss.taints) and all(tolerates(template.spec.tolerations, taint) for taint in loss.taints)


class ZoneHealth:
    """Where the node controller stops evicting, since so many nodes are down that it suspects its own connection.

    That is in a zone of at most 50 nodes of which more than two, and at least 55%, are down, but not all. It is also
    everywhere once every node of the cluster is down.
    """

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._zone_of = {node.name: _zone_key(node) for node in nodes if _NOT_COUNTED_LABEL not in node.labels}
        self._sizes = Counter(self._zone_of.values())
        self._down = {node.name for node in nodes if any(taint.key in NOT_READY_KEYS for taint in node.taints)}

    def never_emptied(self, dead: Collection[str]) -> set[str]:
        """The names of those among the `dead` nodes whose pods are not evicted."""
        down = Counter(self._zone_of[name] for name in {*self._down, *dead} if name in self._zone_of)
        if down == self._sizes:
            return set(dead)
        halted = {zone for zone, count in down.items() if _is_halted(count, self._sizes[zone])}
        return {name for name in dead if self._zone_of.get(name) in halted}


def _zone_key(node: Node) -> tuple[str, str]:
    """The region and the zone. The controller reads the beta labels first."""
    labels = node.labels
    return (
        labels.get(BETA_FORMS[REGION], labels.get(REGION, "")),
        labels.get(BETA_FORMS[ZONE], labels.get(ZONE, "")),
    )


def _is_halted(down: int, size: int) -> bool:
    return _MOST_DOWN_IN_ANY_ZONE < down < size <= _LARGEST_SMALL_ZONE and down >= _UNHEALTHY_SHARE * size
