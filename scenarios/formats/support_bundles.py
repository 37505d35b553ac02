"""The folders of troubleshoot.sh, `kubectl cluster-info dump` and OpenShift's must-gather.

Each holds a cluster's objects among logs and reports, and lacks some of what a snapshot has.
"""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import ClassVar, NamedTuple

from podfit.encoding.caveats import caveat, listing
from podfit.scenarios.formats.excerpts import RESOURCES
from podfit.scenarios.inventory import Inventory

_BUDGETS = "poddisruptionbudgets.policy"
_AUTOSCALERS = "horizontalpodautoscalers.autoscaling"
_WANTED = {"configmaps", *(resource.name for resource in RESOURCES)}
_NAMESPACES_OF_EVERY_CLUSTER = {"default", "kube-system", "kube-public"}


class Content(NamedTuple):
    """What a file of a bundle holds."""

    resource: str
    """As `kubectl get` names it."""
    kind: str = ""
    """For objects that were saved without theirs."""


_TROUBLESHOOT_CONTENTS = {
    "nodes": Content("nodes", "Node"),
    "pods": Content("pods", "Pod"),
    "namespaces": Content("namespaces", "Namespace"),
    "services": Content("services", "Service"),
    "configmaps": Content("configmaps"),
    "deployments": Content("deployments.apps", "Deployment"),
    "replicasets": Content("replicasets.apps", "ReplicaSet"),
    "statefulsets": Content("statefulsets.apps", "StatefulSet"),
    "daemonsets": Content("daemonsets.apps", "DaemonSet"),
    "jobs": Content("jobs.batch", "Job"),
    "cronjobs": Content("cronjobs.batch", "CronJob"),
    "pod-disruption-budgets": Content(_BUDGETS, "PodDisruptionBudget"),
    "limitranges": Content("limitranges", "LimitRange"),
    "resource-quota": Content("resourcequotas", "ResourceQuota"),
    "priorityclasses": Content("priorityclasses.scheduling.k8s.io", "PriorityClass"),
    "storage-classes": Content("storageclasses.storage.k8s.io", "StorageClass"),
    "pvs": Content("persistentvolumes", "PersistentVolume"),
    "pvcs": Content("persistentvolumeclaims", "PersistentVolumeClaim"),
    "serviceaccounts": Content("serviceaccounts", "ServiceAccount"),
    "mutating-webhook-configurations": Content("mutatingwebhookconfigurations.admissionregistration.k8s.io"),
    "validating-webhook-configurations": Content("validatingwebhookconfigurations.admissionregistration.k8s.io"),
}
_TROUBLESHOOT_CONTENTS |= {
    former: _TROUBLESHOOT_CONTENTS[name]
    for former, name in (
        ("resource-quotas", "resource-quota"),
        ("pdb", "pod-disruption-budgets"),
        ("storage", "storage-classes"),
        ("namespace", "namespaces"),
        # Some releases save the ReplicaSets in a folder of this name.
        ("statefulsets-errors.json", "replicasets"),
    )
}
_CLUSTER_INFO_CONTENTS = {
    **{name: _TROUBLESHOOT_CONTENTS[name] for name in ("pods", "services", "deployments", "replicasets", "daemonsets")},
    "replication-controllers": Content("replicationcontrollers", "ReplicationController"),
    "events": Content("events"),
}


@dataclass
class Bundle(ABC):
    """A support bundle, and what has been seen of it so far."""

    name: ClassVar[str]
    marker: ClassVar[str]
    """Matches the path of a file that only such a bundle has. Its group is the bundle's folder."""
    how_to_complete: ClassVar[str]

    root: PurePath
    resources: set[str] = field(default_factory=set)
    namespaces: set[str] = field(default_factory=set)
    """Those whose pods were listed."""
    failed: set[str] = field(default_factory=set)
    """The resources that the collector could not list."""
    unread: list[str] = field(default_factory=list)

    def owns(self, path: PurePath) -> bool:
        return path.is_relative_to(self.root)

    def take(self, path: PurePath) -> Content | None:
        """Notes a file that the bundle owns. Returns what it holds, if it is to be read."""
        content = self._content(path.relative_to(self.root).with_suffix("").parts)
        if content is None or content.resource not in _WANTED or path.suffix not in (".json", ".yaml"):
            self.pass_over(path)
            return None
        self.resources.add(content.resource)
        return content

    def pass_over(self, path: PurePath) -> None:
        """Notes a file that the bundle owns, and that is not read."""
        self.unread.append(path.relative_to(self.root).as_posix())

    @abstractmethod
    def _content(self, parts: tuple[str, ...]) -> Content | None:
        """`parts` are those of a path from the root, without its suffix."""

    def report_gaps(self, inventory: Inventory) -> None:
        """Notes what the bundle lacks, unless the rest of the input has it."""
        manifests = [manifest for manifest in inventory.manifests() if manifest.live]
        namespaces = _NAMESPACES_OF_EVERY_CLUSTER | {each.name for each in manifests if each.kind == "Namespace"}
        if not inventory.is_whole and (not namespaces <= self.namespaces or "pods" in self.failed):
            inventory.caveats.append(caveat("namespaces-missing", f"{self.root} ({self.how_to_complete})"))
        kinds = {manifest.kind for manifest in manifests}
        lacking = self.failed - {"pods", "nodes"}
        for resource, kind in ((_BUDGETS, "PodDisruptionBudget"), (_AUTOSCALERS, "HorizontalPodAutoscaler")):
            if resource not in self.resources and kind not in kinds and not inventory.is_whole:
                lacking.add(resource)
        inventory.unlisted += sorted(lacking)
        sentence = f"{self.root} was read as {self.name}."
        if lacking:
            sentence += f" It lacks {', '.join(sorted(lacking))}."
        if self.unread:
            sentence += f" These files of it were not read: {listing(self.unread)}."
        inventory.warnings.append(sentence)


class TroubleshootBundle(Bundle):
    name = "a support bundle of troubleshoot.sh"
    marker = r"(.*/|)cluster-resources/(?:nodes|nodes-errors)\.json"
    how_to_complete = "collect `clusterResources` with no `namespaces`, and with the right to list all pods"

    def _content(self, parts: tuple[str, ...]) -> Content | None:
        match parts:
            case ("cluster-resources", "custom-resources", resource, *_):
                return Content(resource)
            case ("cluster-resources", "pods", namespace):
                self.namespaces.add(namespace)
                return _TROUBLESHOOT_CONTENTS["pods"]
            case ("cluster-resources", name) | ("cluster-resources", name, _):
                return _TROUBLESHOOT_CONTENTS.get(name)
        return None

    def note_failure(self, path: PurePath, data: bytes) -> None:
        """Notes a file that is not read, if it is the collector's record of an error."""
        content = _TROUBLESHOOT_CONTENTS.get(re.sub(r"-(errors|info)\.json$", "", path.name))
        if content and data.strip() not in (b"", b"null", b"[]", b"{}"):
            self.failed.add(content.resource)
        elif path.name == "custom-resources-errors.json":
            self.failed |= {resource for resource in _WANTED if f'"{resource}"'.encode() in data}
            if b'"crdList"' in data:
                # Without their definitions, the collector has listed no custom resource.
                self.failed.add("customresourcedefinitions.apiextensions.k8s.io")


class ClusterInfoDump(Bundle):
    name = "the output of `kubectl cluster-info dump`"
    marker = r"(.*/|)[^/]+/replication-controllers\.(?:json|yaml)"
    how_to_complete = "dump with --all-namespaces"

    def owns(self, path: PurePath) -> bool:
        """Only its own few files, since it may be written into any folder."""
        if path.parent == self.root:
            return path.stem == "nodes"
        is_log = path.name == "logs.txt" and path.is_relative_to(self.root)
        return is_log or (path.parent.parent == self.root and path.stem in _CLUSTER_INFO_CONTENTS)

    def _content(self, parts: tuple[str, ...]) -> Content | None:
        if parts[1:] == ("pods",):
            self.namespaces.add(parts[0])
        return _TROUBLESHOOT_CONTENTS["nodes"] if len(parts) == 1 else _CLUSTER_INFO_CONTENTS.get(parts[-1])

    @classmethod
    def of_stream(cls, source: str, data: bytes) -> ClusterInfoDump:
        """For the dump in one file, as it is printed without --output-directory."""
        named = {each.decode() for each in re.findall(rb'namespace"?: "?([a-z0-9-]+)', data)}
        expected = named | _NAMESPACES_OF_EVERY_CLUSTER | {"kube-node-lease"}
        # Each namespace has a PodList, but an empty one does not say which it is of.
        lists = len(re.findall(rb'^(?: {4}"kind": "|kind: )PodList\b', data, re.MULTILINE))
        return cls(PurePath(source), namespaces=expected if lists >= len(expected) else set())


class MustGather(Bundle):
    name = "a must-gather of OpenShift"
    marker = r"(.*/|)cluster-scoped-resources/core/nodes(?:/[^/]+)?\.yaml"
    how_to_complete = "it gathers only the platform's own"

    def _content(self, parts: tuple[str, ...]) -> Content | None:
        match parts:
            case ("namespaces", namespace, "pods", pod, name) if name == pod:
                # The namespace's list of pods comes first in the folder, and has the same.
                return None if namespace in self.namespaces else Content("pods")
            case ("namespaces", namespace, name) if name == namespace:
                return Content("namespaces")
            case ("namespaces", namespace, "core", "pods"):
                self.namespaces.add(namespace)
                return Content("pods")
            case ("namespaces", _, group, plural, *_) | ("cluster-scoped-resources", group, plural, *_):
                return Content(plural if group == "core" else f"{plural}.{group}")
        return None


def find_bundles(files: Iterable[PurePath]) -> list[Bundle]:
    """The bundles that these files of a folder belong to, the innermost first."""
    paths = [file.as_posix() for file in files]
    bundles = [
        layout(PurePath(root))
        for layout in (TroubleshootBundle, MustGather, ClusterInfoDump)
        for root in sorted({found[1] for found in map(re.compile(layout.marker).fullmatch, paths) if found})
    ]
    present = {PurePath(path).with_suffix("") for path in paths}
    # A repository of manifests may have a file called replication-controllers.yaml too.
    bundles = [each for each in bundles if not isinstance(each, ClusterInfoDump) or each.root / "nodes" in present]
    return sorted(bundles, key=lambda bundle: -len(bundle.root.parts))


def is_unapplied_workload(data: bytes) -> bool:
    """Whether a file among a bundle's reports looks like a manifest that somebody put there to be planned for."""
    return re.search(rb'\bcontainers"?:', data) is not None and re.search(rb'\buid"?:', data) is None
