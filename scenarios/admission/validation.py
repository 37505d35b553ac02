"""What the API server refuses of an applied object: fields that contradict each other, or that cannot change.

A field counts as changed only if the input shows that it has. The stored object has the server's defaults, and a
snapshot's lacks some fields, so one that only one side states is seldom compared.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from podfit.scenarios.formats.decoding import located
from podfit.scenarios.formats.quantity import amounts
from podfit.scenarios.inventory import Identity, Manifest
from podfit.scenarios.kinds import api, volumes
from podfit.scenarios.kinds.podspec import selector
from podfit.scenarios.workloads.controllers import JobSpec, Object, StatefulSetSpec, percentage
from podfit.scenarios.workloads.field_ownership import field_ownership
from podfit.scenarios.workloads.ownership import Selecting
from podfit.scenarios.workloads.template_digests import TEMPLATE_DIGESTS, field_at, is_same_template, items_at
from podfit.scenarios.workloads.updates import update_strategy

IMMUTABLE = "field is immutable"
_IMMUTABLE_FIELDS = {
    ("apps", "StatefulSet"): ("spec.serviceName",),
    ("batch", "Job"): ("spec.completionMode", "spec.backoffLimitPerIndex"),
    ("", "Service"): ("spec.clusterIP",),
    ("", "PersistentVolumeClaim"): ("spec.volumeName", "spec.volumeMode"),
    ("", "PersistentVolume"): ("spec.volumeMode", "spec.csi.driver", "spec.csi.volumeHandle"),
    ("scheduling.k8s.io", "PriorityClass"): ("value", "preemptionPolicy"),
    ("storage.k8s.io", "StorageClass"): ("provisioner", "volumeBindingMode", "reclaimPolicy", "parameters.type"),
    ("node.k8s.io", "RuntimeClass"): ("handler",),
}
"""Plain fields, which are compared where both objects state them."""
_WITH_FIXED_SELECTOR = ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet")
_POD_SPECS = {
    **{("apps", kind): "spec.template.spec" for kind in _WITH_FIXED_SELECTOR},
    ("batch", "Job"): "spec.template.spec",
    ("batch", "CronJob"): "spec.jobTemplate.spec.template.spec",
}


class Objection(NamedTuple):
    """A reason for the API server to refuse an object."""

    reason: str
    is_certain: bool = True
    """False if the input lacks what would decide it."""


def objections_to_object(manifest: Manifest) -> Iterator[Objection]:
    """The API server's objections to an object that hold whether it is new or not."""
    yield from _template_objections(manifest)
    yield from _strategy_objections(manifest)


def _template_objections(manifest: Manifest) -> Iterator[Objection]:
    """Slips in the pod template of a manifest. The API server has passed that of a dump, which may lack fields."""
    path = _POD_SPECS.get(manifest.identity[:2])
    if path is None or manifest.metadata.uid or _has_digests(manifest):
        return
    document = manifest.document()
    spec = field_at(document, *path.split("."))
    policies = ("OnFailure", "Never") if manifest.identity.group == "batch" else ("Always",)
    if (field_at(spec, "restartPolicy") or "Always") not in policies:
        yield Objection(f"{path}.restartPolicy must be {' or '.join(policies)}")
    containers = [*items_at(spec, "containers"), *items_at(spec, "initContainers")]
    volume_names = _names(items_at(spec, "volumes"))
    for what, names in (("containers", _names(containers)), ("volumes", volume_names)):
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            yield Objection(f"{path} has two {what} named {repeated[0]}")
    volume_names += _names(field_at(each, "metadata") for each in items_at(document["spec"], "volumeClaimTemplates"))
    for name in _names(mount for each in containers for mount in items_at(each, "volumeMounts")):
        if name not in volume_names:
            yield Objection(f"a container mounts {name}, which is not in {path}.volumes")


def _names(documents: Iterable[Any]) -> list[str]:
    return [str(name) for each in documents if (name := field_at(each, "name"))]


def _strategy_objections(manifest: Manifest) -> Iterator[Objection]:
    strategy = update_strategy(manifest)
    if strategy is None or manifest.identity.group != "apps":
        return
    key = "strategy" if manifest.kind == "Deployment" else "updateStrategy"
    if strategy.type != "RollingUpdate":
        limits = field_at(manifest.document(), "spec", key, "rollingUpdate")
        # A snapshot writes an empty one where the live object has none.
        is_stated = bool(limits) if manifest.metadata.uid or _has_digests(manifest) else limits is not None
        if is_stated and manifest.kind != "DaemonSet":
            yield Objection(f"spec.{key}.rollingUpdate may not be specified when the type is {strategy.type}")
        return
    surge = percentage(strategy.max_surge, 100, "maxSurge")
    unavailable = percentage(strategy.max_unavailable, 100, "maxUnavailable")
    if not surge and not unavailable:
        yield Objection("maxUnavailable may not be 0 when maxSurge is 0")
    if manifest.kind == "DaemonSet" and surge and unavailable:
        yield Objection("maxSurge may not be set when maxUnavailable is non-zero")
    if str(strategy.max_unavailable).endswith("%") and unavailable > 100:
        yield Objection("maxUnavailable must not be greater than 100%")


def _objections_to_new_strategy(new: Manifest, old: Manifest) -> Iterator[Objection]:
    if new.identity[:2] not in (("apps", "Deployment"), ("apps", "StatefulSet")):
        return
    strategy = update_strategy(new)
    if strategy and strategy.type != "RollingUpdate" and field_ownership(old.document()).keeps_rolling_update:
        yield Objection(
            f"server-side apply keeps its default rollingUpdate, which the type {strategy.type} forbids; "
            "first apply a manifest that states the rollingUpdate"
        )


class UpdateValidation:
    """Compares objects with their stored namesakes. `objects` are the cluster's once the release is applied."""

    def __init__(self, objects: Mapping[Identity, Manifest], *, from_snapshot: bool) -> None:
        self._objects = objects
        self._from_snapshot = from_snapshot
        self._checks: dict[tuple[str, str], Callable[[Manifest, Manifest], Iterator[Objection]]] = {
            ("apps", "StatefulSet"): _stateful_set_objections,
            ("batch", "Job"): self._job_objections,
            ("", "PersistentVolumeClaim"): self._claim_objections,
        }

    def objections(self, new: Manifest, old: Manifest) -> Iterator[Objection]:
        """The API server's objections to changing `old` into `new`."""
        if new.json == old.json:
            return
        if new.identity.group == "apps" and new.kind in _WITH_FIXED_SELECTOR:
            selectors = [selector(each.read(Object[Selecting]).spec.selector) for each in (new, old)]
            if _differ(*selectors):
                yield _immutable("spec.selector")
        for path in _IMMUTABLE_FIELDS.get(new.identity[:2], ()):
            if _differ(*(field_at(each.document(), *path.split(".")) for each in (new, old))):
                yield _immutable(path)
        yield from _objections_to_new_strategy(new, old)
        if check := self._checks.get(new.identity[:2]):
            yield from check(new, old)

    def _job_objections(self, new: Manifest, old: Manifest) -> Iterator[Objection]:
        job = new.read(Object[JobSpec]).spec
        stored = old.read(Object[JobSpec]).spec
        if stored.completion_mode != "Indexed" and _differ(job.completions, stored.completions):
            yield _immutable("spec.completions")
        if is_same_template(new, old):
            return
        # A suspended Job that has never run may be given other scheduling rules.
        may_be_allowed = stored.suspend or lacks_environment(old, from_snapshot=self._from_snapshot)
        has_other_images = _images(job.template.spec) != _images(stored.template.spec)
        yield _immutable("spec.template")._replace(is_certain=has_other_images or not may_be_allowed)

    def _claim_objections(self, new: Manifest, old: Manifest) -> Iterator[Objection]:
        stored = old.read(volumes.ClaimObject)
        before = volumes.claim_spec(old.metadata, stored.spec)
        after = volumes.claim_spec(new.metadata, new.read(volumes.ClaimObject).spec)
        classes = {before.storage_class_name, after.storage_class_name}
        if len(classes) > 1 and None not in classes:
            yield _immutable("spec.storageClassName")
        if _differ(set(before.access_modes), set(after.access_modes)):
            yield _immutable("spec.accessModes")
        size = _size(new, after)
        old_size = _size(old, before)
        if not _differ(size, old_size):
            return
        if stored.status.phase == "Pending":
            yield Objection("only a bound claim can be resized")
        elif size > old_size:
            yield from self._growth_objections(before.storage_class_name)
        else:
            # A growth that has not come about may be taken back in part.
            with located(old.place):
                capacity = amounts(stored.status.capacity, "status.capacity").get("storage", old_size)
            if size <= capacity:
                yield Objection("spec.resources.requests.storage: a claim cannot shrink")

    def _growth_objections(self, class_name: str | None) -> Iterator[Objection]:
        if class_name == "":
            yield Objection("a claim with no storage class cannot grow")
        elif found := self._objects.get(Identity("storage.k8s.io", "StorageClass", "", class_name or "")):
            allows = found.read(volumes.StorageClass).allow_volume_expansion
            may_be_left_out = allows is None and found.live and self._from_snapshot
            if not allows:
                yield Objection(f"StorageClass {class_name} does not allow volume expansion", not may_be_left_out)


def lacks_environment(workload: Manifest, *, from_snapshot: bool) -> bool:
    """Whether it is from a snapshot that has neither its whole template nor a digest of that."""
    return from_snapshot and workload.live and not _has_digests(workload)


def _has_digests(workload: Manifest) -> bool:
    return TEMPLATE_DIGESTS in workload.metadata.annotations


def _stateful_set_objections(new: Manifest, old: Manifest) -> Iterator[Objection]:
    spec = new.read(Object[StatefulSetSpec]).spec
    stored = old.read(Object[StatefulSetSpec]).spec
    if spec.pod_management_policy != stored.pod_management_policy:
        yield _immutable("spec.podManagementPolicy")
    claims = spec.volume_claim_templates
    stored_claims = stored.volume_claim_templates
    if [each.metadata.name for each in claims] != [each.metadata.name for each in stored_claims]:
        yield _immutable("spec.volumeClaimTemplates")
        return
    for claim, before in zip(claims, stored_claims, strict=True):
        sizes = (_size(new, claim.spec), _size(old, before.spec))
        # A snapshot that lacks the size lacks these two as well.
        is_complete = all(sizes)
        changes = {
            "storageClassName": claim.spec.storage_class_name != before.spec.storage_class_name,
            "accessModes": _differ(claim.spec.access_modes, before.spec.access_modes),
            "size": _differ(*sizes),
            "volumeMode": is_complete and claim.spec.volume_mode != before.spec.volume_mode,
            "selector": is_complete and selector(claim.spec.selector) != selector(before.spec.selector),
            # A webhook may have added labels to the stored one, and would add them again.
            "labels": not claim.metadata.labels.items() <= before.metadata.labels.items(),
            "annotations": any(
                _differ(text, before.metadata.annotations.get(key)) for key, text in claim.metadata.annotations.items()
            ),
        }
        for name, has_changed in changes.items():
            if has_changed:
                yield Objection(f"spec.volumeClaimTemplates: the {name} of {claim.metadata.name} cannot be changed")


def _immutable(path: str) -> Objection:
    return Objection(f"{path}: {IMMUTABLE}")


def _differ(one: Any, other: Any) -> bool:
    """Whether both values are stated, and are not the same."""
    return bool(one and other and one != other)


def _images(spec: api.PodSpec) -> list[str]:
    return [each.image for each in spec.init_containers + spec.containers]


def _size(manifest: Manifest, claim: api.ClaimSpec) -> int:
    """In bytes; 0 if it is not stated."""
    with located(manifest.place):
        return amounts(claim.resources.requests, "resources.requests").get("storage", 0)
