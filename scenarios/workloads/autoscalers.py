"""The size of a workload that does not simply state one."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from podfit.encoding.caveats import Caveat, caveat
from podfit.encoding.errors import InputError
from podfit.scenarios.formats.decoding import Record, Unchecked
from podfit.scenarios.inventory import Draft, Manifest, PodRecord
from podfit.scenarios.kinds import api
from podfit.scenarios.notes import Notes
from podfit.scenarios.workloads.controllers import Object

_SCALABLE = ("Deployment", "ReplicaSet", "ReplicationController", "StatefulSet", "LeaderWorkerSet")


class _ScaleTarget(Unchecked):
    kind: str
    name: str


class AutoscalerSpec(Record):
    scale_target_ref: _ScaleTarget
    max_replicas: api.Count
    min_replicas: api.Count = 1


class _ReplicaCount(Unchecked):
    replicas: api.Count | None = None


class Autoscalers:
    """The HorizontalPodAutoscalers of a cluster. `scenario` is `current`, `min` or `max`."""

    def __init__(self, manifests: Iterable[Manifest], scenario: str) -> None:
        self.scenario = scenario
        self._specs: dict[tuple[str, str, str], AutoscalerSpec] = {}
        self._unused: dict[tuple[str, str, str], Manifest] = {}
        self._scaled_objects: list[Manifest] = []
        """KEDA's. Once one is live it has made an autoscaler, which is read like any other."""
        for manifest in manifests:
            if manifest.identity[:2] == ("autoscaling", "HorizontalPodAutoscaler"):
                spec = manifest.read(Object[AutoscalerSpec]).spec
                if spec.min_replicas > spec.max_replicas:
                    raise InputError(f"{manifest.place}: spec.minReplicas: above spec.maxReplicas")
                target = (spec.scale_target_ref.kind, manifest.namespace, spec.scale_target_ref.name)
                self._specs[target] = spec
                self._unused[target] = manifest
            elif manifest.identity[:2] == ("keda.sh", "ScaledObject") and not manifest.live:
                self._scaled_objects.append(manifest)

    def sized(self, manifest: Manifest, pods: Sequence[PodRecord]) -> Manifest:
        """The workload at the size that its autoscaler gives it. Applied with no size, it keeps the live one."""
        autoscaler = self._specs.get(manifest.identity[1:])
        if manifest.kind not in _SCALABLE or not (autoscaler or manifest.replaced or (pods and not manifest.live)):
            return manifest
        self._unused.pop(manifest.identity[1:], None)
        if manifest.scale is not None:
            return manifest
        size = stated = manifest.read(Object[_ReplicaCount]).spec.replicas
        if size is None and manifest.replaced:
            size = manifest.replaced.read(Object[_ReplicaCount]).spec.replicas
        if size is None:
            size = sum(not pod.finished and not pod.terminating for pod in pods) or None
        if autoscaler and (size != 0 or autoscaler.min_replicas == 0):
            least = autoscaler.min_replicas
            most = autoscaler.max_replicas
            current = min(max(1 if size is None else size, least), most)
            size = {"min": least, "max": most, "current": current}[self.scenario]
        return manifest if size == stated else replace(manifest, scale=size)

    def report(self, drafts: Collection[Draft], unlisted: bool, warnings: Notes) -> list[Caveat]:
        """The caveats of the autoscalers that were not applied. One whose target has no pod gets only a warning."""
        caveat_id = "autoscaler-shrinkage" if self.scenario == "min" else "autoscaler-growth"
        caveats = [caveat("autoscaler-growth", f"ScaledObject {each.key}") for each in self._scaled_objects]
        if unlisted and self.scenario != "current":
            caveats.append(caveat(caveat_id, "the snapshot could not list them"))
        owners = _owner_names(drafts) if self._unused else set()
        for (_, namespace, name), manifest in self._unused.items():
            # The pods of a dump are already as many as a live autoscaler wants now.
            if f"{namespace}/{name}" in owners and not (manifest.live and self.scenario == "current"):
                caveats.append(caveat(caveat_id, f"{manifest.key} (its target is not a workload of the input)"))
            else:
                sentence = "The target is not in the input, so the bounds are not applied, of the autoscaler {}."
                warnings.add(sentence, manifest.key)
        return caveats


def _owner_names(drafts: Iterable[Draft]) -> set[str]:
    """The `namespace/name` of each owner of pods, and of what may own that, as `web` does the ReplicaSet `web-5d4f`."""
    names = set()
    for draft in drafts:
        if draft.row:
            names.add(draft.row.name)
        elif draft.owner:
            names.add(f"{draft.namespace}/{draft.owner.name}")
            if draft.owner.kind == "ReplicaSet":
                names.add(f"{draft.namespace}/{draft.owner.name.rpartition('-')[0]}")
    return names
