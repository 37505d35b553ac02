"""Whether batch queues could hold back the pods of a release. Trials do not simulate them."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from podfit.controllers.replicas import WorkloadKey
from podfit.encoding.caveats import Caveat, caveat
from podfit.encoding.model import Pod, Snapshot, Template
from podfit.releases.release import Release, WorkloadChange
from podfit.solver.queues.admitted import admit
from podfit.solver.queues.limits import held_at_limits


def queue_caveats(release: Release, cluster: Snapshot, existing: Mapping[WorkloadKey, Sequence[Pod]]) -> list[Caveat]:
    """The caveats of queues that may hold a release back.

    There are none if the queues take all pods both at the start of the release's surge and at its end.

    `cluster` has the nodes, the namespaces and the queues.
    """
    templates = [new.pod.template for change in release.changes for new in change.new_pods()]
    queued = [each for each in templates if each.submission or each.limits]
    if not queued:
        return []
    if cluster.queues and not cluster.queues.is_complete:
        return list(_may_wait(queued))
    changed = {change.key for change in release.changes}
    at_start = [pod for pods in existing.values() for pod in pods]
    at_end = [pod for key, pods in existing.items() if key not in changed for pod in pods]
    for change in release.changes:
        wanted = list(_pods_at_peak(change))
        at_start += islice(wanted, len(existing.get(change.key, ())), None)
        at_end += wanted
    found: list[Caveat] = []
    for pods in (at_start, at_end):
        snapshot = held_at_limits(admit(dataclasses.replace(cluster, pods=tuple(pods)), sees_nodes=False).snapshot)
        waiting = [pod.template for pod in snapshot.pods if not pod.node]
        if any(each.hold for each in waiting):
            return list(_may_wait(queued))
        found += (each for template in waiting for each in template.caveats if each.id == "admission-checks")
    return found


def _pods_at_peak(change: WorkloadChange) -> Iterator[Pod]:
    """The workload's new pods, with those of a surge."""
    workload = change.workload
    if workload is None:
        yield from (new.pod for new in change.objects.pods)
        return
    surge = workload.controller.expansion.surge if change.kind == "updated" else 0
    for part in workload.parts:
        stem = f"{workload.manifest.namespace}/{part.prefix}"
        template = workload.pod_at(part, part.first).pod.template
        yield from (Pod(f"{stem}-new-{number}", template) for number in range(part.count + surge))


def _may_wait(templates: Sequence[Template]) -> Iterator[Caveat]:
    for template in templates:
        yield caveat("queue-quota", template.submission.local_queue if template.submission else template.limits[0].name)
