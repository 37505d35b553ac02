"""A request to store an object, as a validating policy or webhook would get it, as far as the input shows that."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import msgspec
from msgspec import inspect

from podfit.encoding.spec import Labels
from podfit.scenarios.admission.pods import AdmittedPod
from podfit.scenarios.admission.stored_objects import SET_BY_SERVER, as_stored, hidden_fields
from podfit.scenarios.admission.validating.expressions import fields_read, on_request_alone, truth_of
from podfit.scenarios.formats.decoding import Document
from podfit.scenarios.formats.quantity import format_amount
from podfit.scenarios.inventory import Draft, Identity, Manifest
from podfit.scenarios.kinds import api
from podfit.scenarios.kinds.known import plural_of
from podfit.scenarios.workloads import template_digests
from podfit.scenarios.workloads.expansion import digest
from podfit.scenarios.workloads.template_digests import TEMPLATE_DIGESTS, field_at, items_at

POD = ("", "Pod")
PASSED_VALIDATIONS = "podfit/passed-validations"
"""The annotation in which a snapshot keeps digests of what it could tell only from the whole pod."""
_OF_THE_REQUEST = frozenset(
    """apiVersion kind metadata spec namespace labels template jobTemplate operation resource group version
    subResource requestKind requestResource dryRun userInfo username groups""".split()  # noqa: SIM905
)
_READ_IN_PART = frozenset(
    """annotations ownerReferences generateName nodeName readOnly livenessProbe readinessProbe startupProbe lifecycle
    windowsOptions ephemeral""".split()  # noqa: SIM905
)
"""Fields that podfit's own record of a pod has, but not always, or not with all that they hold."""
_TOKEN_VOLUME = "kube-api-access"
_CONTROLLER_OF_PODS = {
    "Deployment": "replicaset",
    "ReplicaSet": "replicaset",
    "Rollout": "replicaset",
    "ReplicationController": "replication",
    "StatefulSet": "statefulset",
    "DaemonSet": "daemon-set",
    "Job": "job",
    "CronJob": "job",
}
"""By the kind of a workload: whose service account creates its pods."""
_KIND_OF_CONTROLLER = {
    "replicaset": ("apps/v1", "ReplicaSet"),
    "replication": ("v1", "ReplicationController"),
    "statefulset": ("apps/v1", "StatefulSet"),
    "daemon-set": ("apps/v1", "DaemonSet"),
    "job": ("batch/v1", "Job"),
    "cronjob": ("batch/v1", "CronJob"),
}
"""The `apiVersion` and kind of the owner of what each creates."""


class ShownObject(NamedTuple):
    document: Document
    shows: Callable[[frozenset[str]], bool]
    """Whether the document has the fields of those names wherever the real object does."""


@dataclass(frozen=True, eq=False)
class ApiRequest:
    identity: Identity
    labels: Mapping[str, str]
    namespace_labels: Mapping[str, str]
    content: Callable[[], ShownObject]
    """It is called only if an expression is evaluated."""
    version: str = "v1"
    operation: str = "CREATE"
    old: Document | None = None
    """For an update, the stored object if the input has all of it."""
    controller: str = ""
    """The built-in controller that sends it; empty if the sender is not known."""
    passed: frozenset[str] = frozenset()
    """The digests of expressions that are known to be true of the whole object."""

    @cached_property
    def resource(self) -> str:
        return plural_of(self.identity.kind)

    def truth_of(self, expression: str) -> bool | None:
        """The value of a CEL expression; None if it cannot be evaluated, or needs what the input does not show."""
        fields = fields_read(expression)
        reads_annotations_of_namespace = "annotations" in fields and "namespaceObject" in expression
        if not reads_annotations_of_namespace and self.shown.shows(fields):
            return truth_of(expression, self._values)
        if self.passed and digest(expression) in self.passed:
            return True
        # Without the object it still has a value if, say, it is about another kind or exempts the namespace.
        if self.identity.namespace:
            return truth_of(on_request_alone(expression), {"request": self._values["request"]})
        return None

    @cached_property
    def shown(self) -> ShownObject:
        return self.content()

    @cached_property
    def _values(self) -> dict[str, Any]:
        """What is not known is left out, so that an expression which depends on it fails."""
        group, kind, namespace, name = self.identity
        request: dict[str, Any] = {"operation": self.operation, "name": name, "namespace": namespace, "dryRun": False}
        request["kind"] = request["requestKind"] = {"group": group, "version": self.version, "kind": kind}
        resource = {"group": group, "version": self.version, "resource": self.resource}
        request["resource"] = request["requestResource"] = resource
        if self.controller:
            groups = ["system:serviceaccounts", "system:serviceaccounts:kube-system", "system:authenticated"]
            account = f"system:serviceaccount:kube-system:{self.controller}-controller"
            request["userInfo"] = {"username": account, "groups": groups}
        of_namespace = {"metadata": {"name": namespace, "labels": dict(self.namespace_labels)}} if namespace else None
        values = {"object": self.shown.document, "request": request, "namespaceObject": of_namespace}
        if self.operation == "CREATE" or self.old:
            values["oldObject"] = self.old
        return values


def passed_by(draft: Draft) -> frozenset[str]:
    saved = dict(draft.annotations).get(PASSED_VALIDATIONS)
    return frozenset(saved.split(",") if saved else ())


def request_for_labels(namespace: str, labels: Labels, namespace_labels: Mapping[str, str]) -> ApiRequest:
    """To create a pod of which nothing else is known."""
    document = {"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": namespace, "labels": dict(labels)}}
    shown = ShownObject(document, (_OF_THE_REQUEST - {"spec"}).issuperset)
    return ApiRequest(Identity(*POD, namespace, ""), dict(labels), namespace_labels, lambda: shown)


class PodToAdmit(NamedTuple):
    """A new pod as it comes out of the mutating steps of admission."""

    draft: Draft
    spec: api.PodSpec
    """With its sidecars."""
    admitted: AdmittedPod
    workload: tuple[str, str] | None
    """A kind and `namespace/name`."""
    owner: Manifest | None
    """The object whose template it is made from, if that is in the input."""
    shows_contexts: bool
    """Whether the pod really lacks the security contexts that `spec` lacks."""


def request_for_pod(pod: PodToAdmit, name: str, namespace_labels: Mapping[str, str]) -> ApiRequest:
    controller = _CONTROLLER_OF_PODS.get(pod.workload[0], "") if pod.workload else ""
    identity = Identity(*POD, pod.draft.namespace, name)
    labels = dict(pod.draft.labels)
    content = partial(_shown_pod, pod, name, controller)
    return ApiRequest(identity, labels, namespace_labels, content, controller=controller)


def request_for_object(new: Manifest, old: Manifest | None, namespace_labels: Mapping[str, str]) -> ApiRequest:
    """To apply a manifest, over its stored namesake if it has one."""
    document = new.document()
    version = str(document.get("apiVersion") or "v1").rpartition("/")[2]
    # A snapshot keeps none of an object's own bookkeeping.
    stored = old.document() if old else None
    is_whole = bool(field_at(stored, "metadata", "creationTimestamp"))
    if new.identity[:2] == ("", "Namespace"):
        namespace_labels = new.metadata.labels
    return ApiRequest(
        new.identity,
        new.metadata.labels,
        namespace_labels,
        lambda: _shown_object(new, document, stored),
        version,
        "UPDATE" if old else "CREATE",
        stored if is_whole else None,
    )


def request_for_job(cron_job: Manifest, namespace_labels: Mapping[str, str]) -> ApiRequest:
    """To create one of a CronJob's Jobs."""
    template = field_at(cron_job.document(), "spec", "jobTemplate")
    labels = field_at(template, "metadata", "labels") or {}
    metadata = {"name": cron_job.name, "namespace": cron_job.namespace, "labels": labels}
    metadata["annotations"] = field_at(template, "metadata", "annotations")
    metadata["ownerReferences"] = [_owner_reference("cronjob") | {"name": cron_job.name}]
    given = {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": field_at(template, "spec")}
    shown = ShownObject(as_stored(given, ""), hidden_fields(given).isdisjoint)
    identity = Identity("batch", "Job", cron_job.namespace, cron_job.name)
    return ApiRequest(identity, labels, namespace_labels, lambda: shown, controller="cronjob")


def request_for_template(workload: Manifest, pod: ApiRequest) -> ApiRequest:
    """The request for one of a workload's pods, with the bare template in the pod's place."""
    template = template_digests.pod_template(workload.document()) or {}
    metadata = (field_at(template, "metadata") or {}) | {"name": workload.name, "namespace": workload.namespace}
    document = as_stored(
        {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": field_at(template, "spec")}, ""
    )
    is_whole = TEMPLATE_DIGESTS not in workload.metadata.annotations
    shown = ShownObject(document, SET_BY_SERVER.isdisjoint if is_whole else fields_of_pods().issuperset)
    return ApiRequest(pod.identity, pod.labels, pod.namespace_labels, lambda: shown)


def _owner_reference(controller: str) -> Document:
    version, kind = _KIND_OF_CONTROLLER[controller]
    return {"apiVersion": version, "kind": kind, "controller": True, "blockOwnerDeletion": True}


def _shown_object(manifest: Manifest, given: Document, stored: Document | None) -> ShownObject:
    document = as_stored(given, "")
    metadata = {"name": manifest.name, "namespace": manifest.namespace, "labels": manifest.metadata.labels}
    document["metadata"] = as_stored((given.get("metadata") or {}) | metadata, "metadata")
    if isinstance(spec := document.get("spec"), dict):
        if manifest.identity.group == "apps" and manifest.kind != "DaemonSet":
            spec.setdefault("replicas", field_at(stored, "spec", "replicas") or 1)
        elif manifest.identity[:2] == ("", "Service"):
            spec.setdefault("type", "ClusterIP")
    if (
        manifest.identity[:2] in (("", "ConfigMap"), ("", "Secret"))
        or TEMPLATE_DIGESTS in manifest.metadata.annotations
    ):
        return ShownObject(document, (_OF_THE_REQUEST | {"name", "replicas"}).issuperset)
    return ShownObject(document, hidden_fields(document).isdisjoint)


def _shown_pod(pod: PodToAdmit, name: str, controller: str) -> ShownObject:
    template = _whole_template(pod)
    spec = as_stored(field_at(template, "spec") if template else msgspec.to_builtins(pod.spec), "spec")
    _add_what_admission_sets(spec, pod.admitted)
    metadata: Document = {"name": name, "namespace": pod.draft.namespace, "labels": dict(pod.draft.labels)}
    metadata["annotations"] = field_at(template, "metadata", "annotations")
    if controller:
        # The owner's name is left out, so that an expression which reads it fails.
        metadata["ownerReferences"] = [_owner_reference(controller)]
    document = {"apiVersion": "v1", "kind": "Pod", "metadata": as_stored(metadata, "metadata"), "spec": spec}
    hidden = set(SET_BY_SERVER)
    if pod.workload and pod.workload[0] == "DaemonSet":
        hidden.add("affinity")
    if template:
        hidden.update(("generateName", "finalizers", "imagePullSecrets"))
        if not controller:
            hidden.add("ownerReferences")
        return ShownObject(document, hidden.isdisjoint)
    if not all(each.image for each in pod.spec.init_containers + pod.spec.containers):
        hidden.update(("image", "securityContext"))
    if not pod.shows_contexts:
        hidden.add("securityContext")
    kept = fields_of_pods() - hidden
    if controller:
        kept |= {"ownerReferences", "controller", "blockOwnerDeletion"}
    return ShownObject(document, lambda fields: fields <= kept and not {"ports", "name"} <= fields)


def _whole_template(pod: PodToAdmit) -> Document | None:
    """The template of a pod's owner, if the input has all of it and admission adds no container."""
    owner = pod.owner
    if owner is None or owner.made or not pod.shows_contexts or TEMPLATE_DIGESTS in owner.metadata.annotations:
        return None
    template = template_digests.pod_template(owner.document()) if owner.kind in _CONTROLLER_OF_PODS else None
    names = {field_at(each, "name") for each in _containers(field_at(template, "spec"))}
    return template if names == {each.name for each in pod.admitted.needs} else None


def _containers(spec: Any) -> list[Document]:
    return [each for key in ("initContainers", "containers") for each in items_at(spec, key) if isinstance(each, dict)]


def _add_what_admission_sets(spec: Document, admitted: AdmittedPod) -> None:
    needs = {each.name: each for each in admitted.needs}
    has_token = spec.get("automountServiceAccountToken") is not False
    for container in _containers(spec):
        if need := needs.get(container.get("name", "")):
            sides = {"requests": need.requests, "limits": need.limits}
            container["resources"] = {
                side: {name: format_amount(name, amount) for name, amount in given.items()}
                for side, given in sides.items()
                if given
            }
        if has_token:
            path = "/var/run/secrets/kubernetes.io/serviceaccount"
            mount = {"name": _TOKEN_VOLUME, "mountPath": path, "readOnly": True}
            container["volumeMounts"] = [*items_at(container, "volumeMounts"), mount]
    if has_token:
        spec["volumes"] = [
            *spec.get("volumes", ()),
            {"name": _TOKEN_VOLUME, "projected": {"defaultMode": 420, "sources": []}},
        ]
    tolerations = [
        {"key": each.key, "operator": each.operator, "value": each.value, "effect": each.effect}
        | {"tolerationSeconds": each.seconds}
        for each in admitted.spec.tolerations
    ]
    added = {
        "tolerations": tolerations,
        "nodeSelector": dict(admitted.spec.node_selector),
        "priorityClassName": admitted.priority_class,
        "priority": admitted.spec.priority,
        "preemptionPolicy": "PreemptLowerPriority" if admitted.spec.preempts else "Never",
        "serviceAccountName": spec.get("serviceAccountName") or spec.get("serviceAccount") or "default",
    }
    spec.update(as_stored(added, ""))
    spec.setdefault("enableServiceLinks", True)


@cache
def fields_of_pods() -> frozenset[str]:
    """The names of the fields that podfit's record of a pod has whenever the pod does."""
    names = {"ephemeralContainers"}  # No pod is created with any.
    types = [inspect.type_info(api.PodSpec)]
    while types:
        match types.pop():
            case inspect.StructType(fields=fields):
                kept = [each for each in fields if each.encode_name not in _READ_IN_PART]
                names.update(each.encode_name for each in kept)
                types += (each.type for each in kept)
            case inspect.UnionType(types=options):
                types += options
            case inspect.VarTupleType(item_type=item):
                types.append(item)
    return _OF_THE_REQUEST | names
