"""The size of a workload that does not simply state one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, TypeAlias

from msgspec import field
from msgspec.structs import replace

from podfit.encoding.caveats import Caveat, caveat
from podfit.encoding.errors import InputError
from podfit.scenarios.caveats.unlisted import AUTOSCALERS
from podfit.scenarios.formats.decoding import Record, Unchecked, located
from podfit.scenarios.inventory import Draft, Manifest, PodRecord
from podfit.scenarios.kinds import api
from podfit.scenarios.notes import Notes
from podfit.scenarios.workloads import keda
from podfit.scenarios.workloads.controllers import Object
from podfit.scenarios.workloads.expansion import annotated_count
from podfit.scenarios.workloads.field_ownership import field_ownership
from podfit.scenarios.workloads.ownership import controller_of, is_workload, stated_workload
from podfit.scenarios.workloads.pod_sets import POD_SET
from podfit.scenarios.workloads.postgres import POSTGRES_CLUSTER
from podfit.scenarios.workloads.reconciling import stated_size
from podfit.scenarios.workloads.spark import SPARK_APPLICATION, executor_bounds

HORIZONTAL = ("autoscaling", "HorizontalPodAutoscaler")
_SCALABLE = ("Deployment", "ReplicaSet", "ReplicationController", "StatefulSet", "LeaderWorkerSet", "Rollout")
_SCALED_AS_ITS_WORKLOAD = ("Deployment", "Rollout", "Alertmanager", "Pooler", "Kibana", "KafkaConnect", "KafkaNodePool")
"""The kinds whose scale is the size of the one workload that they control. A Prometheus's is its shards."""
_Key: TypeAlias = tuple[str, str, str]
"""A kind, a namespace and a name."""


class _ScaleTarget(Unchecked):
    kind: str
    name: str


class _MetricTarget(Unchecked):
    average_utilization: api.Count = 0


class _ResourceMetric(Unchecked):
    name: str = ""
    target: _MetricTarget | None = None
    target_average_utilization: api.Count = 0


class _Metric(Unchecked):
    type: str = ""
    resource: _ResourceMetric | None = None
    container_resource: _ResourceMetric | None = None


class AutoscalerSpec(Record):
    scale_target_ref: _ScaleTarget
    max_replicas: api.Count
    min_replicas: api.Count = 1
    metrics: tuple[_Metric, ...] = ()
    target_cpu_utilization_percentage: api.Count = field(default=0, name="targetCPUUtilizationPercentage")


class _ReplicaCount(Unchecked):
    replicas: api.Count | None = None


class _Autoscaler(NamedTuple):
    """The bounds within which one object keeps its target."""

    manifest: Manifest
    target: _Key
    least: int
    most: int
    idle: int | None = None
    """The size, below `least`, that KEDA goes to while there is no work."""
    wakes: bool = False
    """It scales a workload up from 0. A plain HorizontalPodAutoscaler takes that size as being switched off."""
    may_be_idle: bool = False
    """KEDA made it, and may have taken the workload to 0 for now."""
    grows: bool = True
    shrinks: bool = True

    def size(self, present: int, scenario: str, *, is_live: bool) -> int:
        wakes = self.wakes or (self.may_be_idle and scenario == "max")
        if present == 0 and self.least > 0 and not wakes:
            return 0
        if scenario == "min":
            wanted = self.least if self.idle is None else self.idle
        elif scenario == "max":
            wanted = self.most
        elif is_live and present == self.idle:
            wanted = present
        else:
            wanted = min(max(present, self.least), self.most)
        is_paused = not self.grows if wanted > present else not self.shrinks
        return present if is_paused else wanted


def _horizontal(manifest: Manifest) -> _Autoscaler:
    spec = manifest.read(Object[AutoscalerSpec]).spec
    if spec.min_replicas > spec.max_replicas:
        raise InputError(f"{manifest.place}: spec.minReplicas: above spec.maxReplicas")
    target = (spec.scale_target_ref.kind, manifest.namespace, spec.scale_target_ref.name)
    is_made_by_keda = any(owner.kind == keda.SCALED_OBJECT[1] for owner in manifest.metadata.owner_references)
    return _Autoscaler(manifest, target, spec.min_replicas, spec.max_replicas, may_be_idle=is_made_by_keda)


def _scaled_object(manifest: Manifest) -> _Autoscaler:
    spec = manifest.read(Object[keda.ScaledObjectSpec]).spec
    target = (spec.scale_target_ref.kind, manifest.namespace, spec.scale_target_ref.name)
    with located(manifest.place):
        if spec.min_replica_count > spec.max_replica_count:
            raise InputError("spec.minReplicaCount: above spec.maxReplicaCount")
        if spec.idle_replica_count is not None and spec.idle_replica_count > spec.min_replica_count:
            raise InputError("spec.idleReplicaCount: above spec.minReplicaCount")
        fixed = annotated_count(manifest.metadata.annotations, keda.KEDA_ANNOTATIONS + "paused-replicas")
    if fixed is not None:
        return _Autoscaler(manifest, target, fixed, fixed, wakes=True)
    is_paused = keda.is_on(manifest, "paused")
    is_active = keda.is_on(manifest, "force-activation")
    return _Autoscaler(
        manifest,
        target,
        max(spec.min_replica_count, 1) if is_active else spec.min_replica_count,
        spec.max_replica_count,
        None if is_active else spec.idle_replica_count,
        wakes=True,
        grows=not (is_paused or keda.is_on(manifest, "paused-scale-out")),
        shrinks=not (is_paused or keda.is_on(manifest, "paused-scale-in")),
    )


def _scaled_job(manifest: Manifest) -> _Autoscaler:
    """A ScaledJob is its own autoscaler. Its bounds count Jobs, and these count pods."""
    spec = manifest.read(Object[keda.ScaledJobSpec]).spec
    pods = keda.pods_of_one_job(spec)
    least = min(spec.min_replica_count, spec.max_replica_count)
    grows = not keda.is_on(manifest, "paused")
    return _Autoscaler(
        manifest, manifest.identity[1:], least * pods, spec.max_replica_count * pods, wakes=True, grows=grows
    )


def _read_autoscalers(manifests: Sequence[Manifest]) -> Iterator[_Autoscaler]:
    """Of two for one target the later stands, as a ScaledObject does over the autoscaler that KEDA has made for it."""
    readers = {HORIZONTAL: _horizontal, keda.SCALED_OBJECT: _scaled_object, keda.SCALED_JOB: _scaled_job}
    for kind, read in readers.items():
        yield from (read(manifest) for manifest in manifests if manifest.identity[:2] == kind)


def _owner_key(manifest: Manifest) -> _Key | None:
    """Some operators, such as Strimzi, do not mark their reference as the controller's."""
    owners = manifest.metadata.owner_references
    owner = controller_of(owners) or next(iter(owners), None)
    return None if owner is None else (owner.kind, manifest.namespace, owner.name)


class Autoscalers:
    """The HorizontalPodAutoscalers of a cluster, and KEDA's objects. `scenario` is `current`, `min` or `max`."""

    def __init__(self, manifests: Sequence[Manifest], scenario: str) -> None:
        self.scenario = scenario
        self._unbounded: list[str] = []
        self._by_target = {each.target: each for each in _read_autoscalers(manifests)}
        self._unused = dict(self._by_target)
        self._manifests = manifests
        self._mapped = {each.identity[1:] for each in manifests if each.operated and each.kind != "Prometheus"}

    @cached_property
    def _controlled(self) -> Counter[_Key | None]:
        """How many workloads with pods each target controls."""
        owned = [each for each in self._manifests if is_workload(each) and _owner_key(each) in self._by_target]
        return Counter(_owner_key(each) for each in owned if stated_size(each))

    def _of(self, manifest: Manifest) -> _Autoscaler | None:
        """The workload's own autoscaler, or that of its owner if it is the only one that the owner sizes."""
        if own := self._by_target.get(manifest.identity[1:]):
            return own
        owner = _owner_key(manifest)
        if owner is None or owner not in self._by_target or self._controlled[owner] != 1 or not stated_size(manifest):
            return None
        return self._by_target[owner] if owner[0] in _SCALED_AS_ITS_WORKLOAD or owner in self._mapped else None

    def sized(self, manifest: Manifest, pods: Sequence[PodRecord], *, under_load: bool = False) -> Manifest:
        """The workload at the size that its autoscaler gives it. Applied with no size, it keeps the live one.

        `under_load`, an autoscaler also brings back the pods that a smaller stated size takes away.
        """
        if manifest.identity[:2] == SPARK_APPLICATION and self.scenario != "current" and manifest.scale is None:
            return self._at_executor_bound(manifest)
        autoscaler = self._of(manifest)
        live_pods = sum(not pod.finished and not pod.terminating for pod in pods)
        stated: int | None = None
        if manifest.identity[:2] == keda.SCALED_JOB:
            is_new = not (manifest.live or manifest.replaced or pods or keda.is_on(manifest, "paused"))
            size = stated_size(manifest) if is_new else live_pods
        elif autoscaler and manifest.identity[:2] in (POD_SET, POSTGRES_CLUSTER):
            size = stated = stated_size(manifest)
        elif manifest.kind in _SCALABLE and (autoscaler or manifest.replaced or (pods and not manifest.live)):
            stated = manifest.read(Object[_ReplicaCount]).spec.replicas
            size = _size_if_unstated(manifest, live_pods, is_autoscaled=bool(autoscaler)) if stated is None else stated
        else:
            return manifest
        if autoscaler:
            self._unused.pop(autoscaler.target, None)
            if under_load and size and manifest.replaced and manifest.replaced.live:
                size = max(size, live_pods)
            size = autoscaler.size(size, self.scenario, is_live=manifest.live or manifest.replaced is not None)
        return manifest if manifest.scale is not None or size == stated else replace(manifest, scale=size)

    def _at_executor_bound(self, manifest: Manifest) -> Manifest:
        """Dynamic allocation is Spark's own autoscaler."""
        with located(manifest.place):
            bounds = executor_bounds(manifest)
        if bounds is None:
            return manifest
        size = bounds[0] if self.scenario == "min" else bounds[1]
        if size is None:
            self._unbounded.append(f"{manifest.key} (it has no maxExecutors)")
        return replace(manifest, scale=size)

    def report(self, drafts: Collection[Draft], unlisted: Collection[str], warnings: Notes) -> list[Caveat]:
        """The caveats of the autoscalers that were not applied. One whose target has no pod gets only a warning."""
        caveat_id = "autoscaler-shrinkage" if self.scenario == "min" else "autoscaler-growth"
        caveats = [caveat(caveat_id, each) for each in self._unbounded]
        if self.scenario != "current":
            caveats += [
                caveat(caveat_id, f"the snapshot could not list {each}") for each in AUTOSCALERS if each in unlisted
            ]
        known = self._known_names(drafts) if self._unused else set()
        for (_, namespace, name), autoscaler in self._unused.items():
            manifest = autoscaler.manifest
            # The pods of a dump are already as many as a live autoscaler wants now.
            if f"{namespace}/{name}" in known and not (manifest.live and self.scenario == "current"):
                caveats.append(caveat(caveat_id, f"{manifest.key} (its target is not a workload of the input)"))
            else:
                sentence = "The target is not in the input, so the bounds are not applied, of the autoscaler {}."
                warnings.add(sentence, manifest.key)
        return caveats

    def _known_names(self, drafts: Iterable[Draft]) -> set[str]:
        """The `namespace/name` of each owner of pods or workloads, and of `web` for a ReplicaSet `web-5d4f`."""
        owners = filter(None, map(_owner_key, filter(is_workload, self._manifests)))
        names = {f"{namespace}/{name}" for _, namespace, name in owners}
        for draft in drafts:
            if workload := stated_workload(draft):
                names.add(workload[1])
            if draft.owner and draft.owner.kind == "ReplicaSet":
                names.add(f"{draft.namespace}/{draft.owner.name}")
                names.add(f"{draft.namespace}/{draft.owner.name.rpartition('-')[0]}")
        return names


def _size_if_unstated(manifest: Manifest, live_pods: int, *, is_autoscaled: bool) -> int:
    """The size of the object that it replaces, or else as many pods as it has, or else the API server's default.

    To drop a size that the last manifest stated is to ask for the default, which an autoscaler then undoes.
    """
    if manifest.replaced and not is_autoscaled and field_ownership(manifest.replaced.document()).resets_replicas:
        return 1
    old = manifest.replaced.read(Object[_ReplicaCount]).spec.replicas if manifest.replaced else None
    return (live_pods or 1) if old is None else old


class _ScaledWorkload(Unchecked):
    name: str = ""
    kind: str = "Deployment"


class _Autoscaling(Unchecked):
    scale_target_ref: _ScaledWorkload


def scaled_workload(manifest: Manifest) -> tuple[str, str] | None:
    """The kind and the name of what an autoscaler is for. None for any other object."""
    if manifest.kind not in ("HorizontalPodAutoscaler", "ScaledObject"):
        return None
    target = manifest.read(Object[_Autoscaling]).spec.scale_target_ref
    return target.kind, target.name
