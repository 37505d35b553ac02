"""Assembled objects, split by workload, so that each workload can be applied, or put back, on its own."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from podfit.controllers.replicas import WorkloadKey
from podfit.scenarios.over_time.applying import AppliedObjects, NewPod

BARE_POD = "Pod"


def key_of(new: NewPod) -> WorkloadKey:
    """A pod that has no owner is a workload of its own."""
    return WorkloadKey.of_pod(new) or WorkloadKey(BARE_POD, new.pod.name)


def by_workload(applied: AppliedObjects) -> dict[WorkloadKey, AppliedObjects]:
    """Each workload's object, pods and gangs. The pods that exist already come before those to be created."""
    groups: defaultdict[WorkloadKey, AppliedObjects] = defaultdict(AppliedObjects)
    gangs: defaultdict[WorkloadKey, set[str]] = defaultdict(set)
    for workload in applied.workloads:
        key = WorkloadKey.of_manifest(workload.manifest)
        groups[key].workloads.append(workload)
        gangs[key].update(workload.gangs)
    for pattern in applied.daemon_sets:
        groups[key_of(pattern)].daemon_sets.append(pattern)
    for new in sorted(applied.pods, key=lambda new: new.created):
        groups[key_of(new)].pods.append(new)
        if new.pod.template.gang:
            gangs[key_of(new)].add(new.pod.template.gang)
    for key, names in gangs.items():
        groups[key].gangs = {name: applied.gangs[name] for name in sorted(names) if name in applied.gangs}
    return dict(groups)


def without_workloads(applied: AppliedObjects) -> AppliedObjects:
    """What `by_workload` leaves: nodes, quotas, Services, claims and the like."""
    implied = {name for workload in applied.workloads for name in workload.gangs}
    gangs = {name: gang for name, gang in applied.gangs.items() if name not in implied}
    return replace(applied, pods=[], workloads=[], daemon_sets=[], gangs=gangs)
