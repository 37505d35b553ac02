"""DaemonSets whose update can be tried on all nodes at once, which takes far fewer instants than one node at a time.

Without surge, a node's old pod goes before its new one comes. Let the new pod have no rule on other nodes' pods, no
claim and no quota, and let it outrank every other pod that wants a node. It then gets its node if the pods that it
cannot preempt leave it room, and those stay where they are. So no node's outcome depends on when its turn comes.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from msgspec import structs

from podfit.encoding.model import Template
from podfit.events.pods import PodRun
from podfit.releases.release import Release, WorkloadChange
from podfit.simulation.cluster import SimulatedCluster

MANY_DAEMON_PODS = 50
"""A DaemonSet with fewer pods is always rolled by its own strategy."""


def widened(release: Release, cluster: SimulatedCluster) -> Release | None:
    """The release with no limit on the unavailable pods of such DaemonSets; None if it has none.

    Beside other changes, a DaemonSet counts only if its pods take no more than before, and so preempt nothing.
    """
    if release.background.quotas:
        return None
    wide = [each for each in release.changes if _is_local_to_nodes(each, cluster)]
    if len(release.changes) > 1:
        wide = [each for each in wide if not _takes_more(_template(each), cluster.controllers.pods_of(each.key))]
    if not wide:
        return None
    rivals = [new.pod.template for each in release.changes if each not in wide for new in each.new_pods()]
    rivals += [pod.template for pod in cluster.occupancy.pods if pod.waiting]
    priority = min(_template(each).spec.priority for each in wide)
    if any(each.spec.priority >= priority for each in rivals):
        return None
    return replace(release, changes=tuple(_all_at_once(each) if each in wide else each for each in release.changes))


def _template(change: WorkloadChange) -> Template:
    return next(change.new_pods()).pod.template


def _is_local_to_nodes(change: WorkloadChange, cluster: SimulatedCluster) -> bool:
    workload = change.workload
    if change.key.kind != "DaemonSet" or change.kind != "updated" or change.objection or not change.objects.daemon_sets:
        return False
    pods = cluster.controllers.pods_of(change.key)
    strategy = workload.strategy if workload else None
    if strategy is None or strategy.type != "RollingUpdate" or strategy.surge(len(pods)):
        return False
    template = _template(change)
    spec = template.spec
    has_rules = spec.affinity or spec.anti_affinity or spec.spread or spec.device_claims or spec.gpu_share
    has_ties = template.claims or template.gang or template.namespace in cluster.admission.quotas.namespaces
    can_preempt = cluster.occupancy.encoder.background.may_preempt(spec)
    return len(pods) >= MANY_DAEMON_PODS and can_preempt and not (has_rules or has_ties)


def _takes_more(new: Template, pods: Sequence[PodRun]) -> bool:
    """Whether the new pod asks for more than an old one, or has other ports or another node selector."""
    for old in {pod.template.spec for pod in pods}:
        held = dict(old.requests)
        if any(amount > held.get(name, 0) for name, amount in new.spec.requests):
            return True
        if (old.host_ports, old.node_selector) != (new.spec.host_ports, new.spec.node_selector):
            return True
    return False


def _all_at_once(change: WorkloadChange) -> WorkloadChange:
    (workload,) = change.objects.workloads
    assert workload.strategy is not None
    workload = replace(workload, strategy=structs.replace(workload.strategy, max_unavailable="100%"))
    return change.with_workload(workload)
