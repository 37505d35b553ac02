"""The size of a workload that does not simply state one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from podfit.encoding.errors import InputError
from podfit.scenarios.formats.decoding import Record, Unchecked
from podfit.scenarios.inventory import Manifest, PodRecord
from podfit.scenarios.kinds import api
from podfit.scenarios.notes import Notes
from podfit.scenarios.workloads.controllers import Object

_SCALABLE = ("Deployment", "ReplicaSet", "ReplicationController", "StatefulSet", "LeaderWorkerSet")


class _Target(Unchecked):
    kind: str
    name: str


class AutoscalerSpec(Record):
    scale_target_ref: _Target
    max_replicas: api.Count
    min_replicas: api.Count = 1


class _Sized(Unchecked):
    replicas: api.Count | None = None


class Autoscalers:
    def __init__(self, manifests: Iterable[Manifest], scenario: str) -> None:
        self.scenario = scenario
        self._specs: dict[tuple[str, str, str], AutoscalerSpec] = {}
        self._unused: dict[tuple[str, str, str], str] = {}
        for manifest in manifests:
            if manifest.identity[:2] == ("autoscaling", "HorizontalPodAutoscaler"):
                spec = manifest.read(Object[AutoscalerSpec]).spec
                if spec.min_replicas > spec.max_replicas:
                    raise InputError(f"{manifest.place}: spec.minReplicas: above spec.maxReplicas")
                target = (spec.scale_target_ref.kind, manifest.namespace, spec.scale_target_ref.name)
                self._specs[target], self._unused[target] = spec, manifest.key

    def sized(self, manifest: Manifest, pods: Sequence[PodRecord]) -> Manifest:
        """The workload at the size that its autoscaler gives it. Applied with no size, it keeps the live one."""
        autoscaler = self._specs.get(manifest.identity[1:])
        if manifest.kind not in _SCALABLE or not (autoscaler or manifest.replaced or (pods and not manifest.live)):
            return manifest
        self._unused.pop(manifest.identity[1:], None)
        if manifest.scale is not None:
            return manifest
        size = stated = manifest.read(Object[_Sized]).spec.replicas
        if size is None and manifest.replaced:
            size = manifest.replaced.read(Object[_Sized]).spec.replicas
        if size is None:
            size = sum(not pod.finished and not pod.terminating for pod in pods) or None
        if autoscaler and (size != 0 or autoscaler.min_replicas == 0):
            least, most = autoscaler.min_replicas, autoscaler.max_replicas
            current = min(max(1 if size is None else size, least), most)
            size = {"min": least, "max": most, "current": current}[self.scenario]
        return manifest if size == stated else replace(manifest, scale=size)

    def report(self, warnings: Notes) -> None:
        for name in self._unused.values():
            warnings.add("The target is not in the input, so the bounds are not applied, of the autoscaler {}.", name)
