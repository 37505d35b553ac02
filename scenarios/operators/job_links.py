"""Jobs whose pods depend on other objects: a TrainJob's runtime, and the workloads that a job has made already."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from podfit.scenarios.formats.decoding import Unchecked
from podfit.scenarios.inventory import Identity, Manifest
from podfit.scenarios.kinds.known import is_ignored
from podfit.scenarios.workloads.app_wrappers import APP_WRAPPER, POD, components, has_started
from podfit.scenarios.workloads.controllers import Object
from podfit.scenarios.workloads.job_kinds import WRAPPED_KINDS
from podfit.scenarios.workloads.ray import RAY_JOB, RAY_SERVICE
from podfit.scenarios.workloads.train_jobs import RUNTIMES, TRAIN_JOB, runtime_of

LINKED_JOBS = (TRAIN_JOB, RAY_JOB, RAY_SERVICE, APP_WRAPPER)
_WITHOUT_PODS = (("", "Service"), ("", "ConfigMap"), ("", "PersistentVolumeClaim"))


class _Suspendable(Unchecked):
    suspend: bool = False


def link_jobs(manifests: Mapping[Identity, Manifest]) -> Iterator[Manifest]:
    """Each such job, once it knows of the others.

    What a job has made is the truth: its runtime may have changed since, and an autoscaler resizes a Ray cluster.
    """
    made = {
        (owner.kind, each.namespace, owner.name): each
        for each in manifests.values()
        if each.kind in ("JobSet", "RayCluster")
        for owner in each.metadata.owner_references
    }
    for identity, job in manifests.items():
        if identity[:2] not in LINKED_JOBS:
            continue
        child = made.get(identity[1:])
        if child and child.read(Object[_Suspendable]).spec.suspend:
            child = None  # Only the job tells whether it waits for Kueue.
        if identity[:2] == RAY_JOB:
            yield _based_on(job, child if child and not child.metadata.deletion_timestamp else None)
        elif identity[:2] == APP_WRAPPER:
            is_understood = all(map(_is_understood, components(job)))
            yield replace(job, delegated=has_started(job.replaced or job), lacks_template=not is_understood)
        elif child or identity[:2] == RAY_SERVICE:
            yield replace(job, delegated=child is not None)
        else:
            wanted = runtime_of(job)
            runtime = manifests.get(wanted) if wanted[:2] in RUNTIMES else None
            yield replace(_based_on(job, runtime), lacks_template=runtime is None, delegated=False)


def _based_on(job: Manifest, other: Manifest | None) -> Manifest:
    return replace(job, based_on=other, replaced=job.replaced and replace(job.replaced, based_on=other))


def _is_understood(component: Manifest) -> bool:
    kind = component.identity[:2]
    return kind in WRAPPED_KINDS or kind in (POD, *_WITHOUT_PODS) or is_ignored(*kind, component.json)
