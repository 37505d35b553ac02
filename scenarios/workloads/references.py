"""The objects that a workload's pods name, and without which they are not created or do not start."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from podfit.scenarios.formats.decoding import Document
from podfit.scenarios.inventory import Manifest
from podfit.scenarios.workloads.expansion import digest
from podfit.scenarios.workloads.template_digests import field_at, items_at

REFERENCE_DIGESTS = "podfit/reference-digests"
"""The annotation by which a snapshot, which leaves out these names, can still tell whether a workload has one."""
_IN_CONTAINERS = {
    "configMapRef": "ConfigMap",
    "configMapKeyRef": "ConfigMap",
    "secretRef": "Secret",
    "secretKeyRef": "Secret",
}
_IN_VOLUMES = {"configMap": "ConfigMap", "secret": "Secret"}


class Reference(NamedTuple):
    kind: str
    name: str

    @property
    def digest(self) -> str:
        return digest(self.kind, self.name)


def references_in(document: Document) -> list[Reference]:
    """The objects that an object's pod templates name, each once. Optional ones are left out."""
    return list(dict.fromkeys(each for spec in _pod_specs(document.get("spec")) for each in _of_pod(spec)))


def reference_digests(workload: Manifest) -> list[str]:
    if saved := workload.metadata.annotations.get(REFERENCE_DIGESTS):
        return saved.split(",")
    return [each.digest for each in references_in(workload.document())]


def _pod_specs(value: Any) -> Iterator[Document]:
    if isinstance(value, dict) and "containers" in value:
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _pod_specs(item)


def _of_pod(spec: Document) -> Iterator[Reference]:
    if account := spec.get("serviceAccountName") or spec.get("serviceAccount"):
        yield Reference("ServiceAccount", str(account))
    if priority_class := spec.get("priorityClassName"):
        yield Reference("PriorityClass", str(priority_class))
    containers = [*items_at(spec, "initContainers"), *items_at(spec, "containers")]
    for container in containers:
        variables = (field_at(each, "valueFrom") for each in items_at(container, "env"))
        for source in (*items_at(container, "envFrom"), *variables):
            yield from _required(source, _IN_CONTAINERS)
    # The kubelet sets up only the volumes that a container uses.
    mounted = [field_at(mount, "name") for each in containers for mount in items_at(each, "volumeMounts")]
    for volume in items_at(spec, "volumes"):
        if field_at(volume, "name") in mounted:
            for source in (volume, *items_at(field_at(volume, "projected"), "sources")):
                yield from _required(source, _IN_VOLUMES)


def _required(source: Any, kinds: dict[str, str]) -> Iterator[Reference]:
    for key, kind in kinds.items():
        name = field_at(source, key, "name") or field_at(source, key, "secretName")
        if name and not field_at(source, key, "optional"):
            yield Reference(kind, str(name))
