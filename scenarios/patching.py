"""Which workloads a patch of their pod templates would take effect on, and the cluster once they are patched."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple, TypeAlias

import msgspec
from msgspec.structs import replace

from podfit.encoding.model import ROW
from podfit.scenarios.formats.decoding import Document
from podfit.scenarios.inventory import Draft, Inventory, Manifest, PodRecord
from podfit.scenarios.kinds import api
from podfit.scenarios.kinds.podspec import pairs
from podfit.scenarios.workloads.ownership import Ownership, is_workload
from podfit.scenarios.workloads.reconciling import expand

FieldPath: TypeAlias = tuple[str | int, ...]
"""The keys and list indices that lead from an object to one of its fields."""
Additions: TypeAlias = Mapping[tuple[str, str], dict[str, str] | list[Document]]
"""What to add to the maps and lists of a pod template, by their paths within it."""

LABELS = ("metadata", "labels")
NODE_SELECTOR = ("spec", "nodeSelector")
TOLERATIONS = ("spec", "tolerations")
SPREAD = ("spec", "topologySpreadConstraints")

_MUTABLE_KINDS = (
    *("Deployment", "ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet", "CronJob"),
    *("Rollout", "ScaledJob", "LeaderWorkerSet", "RayCluster"),
)
"""Those whose pod templates can be changed once the object exists."""
_WITHOUT_OWN_TEMPLATES = ("TrainJob", "SparkApplication", "RayJob", "AppWrapper")
"""Some of their pods come from no template in the object."""
_ADDON_MODE = "addonmanager.kubernetes.io/mode"


class PatchTarget(NamedTuple):
    """The object to patch for one workload. It is the workload itself, except for a Rollout with a `workloadRef`."""

    group: str
    kind: str
    namespace: str
    name: str
    states_namespace: bool
    manifest: Manifest | None
    """None for an ownerless pod or a table row."""
    records: Sequence[PodRecord]
    """The workload's pods that the input lists, all of which are pending."""

    def document(self) -> Document:
        """A fresh copy of the object. That of a pod or a row has only the fields that a patch adds to."""
        return self.manifest.as_written() if self.manifest else _pod_document(self.records[0].draft)

    def template_paths(self) -> list[FieldPath]:
        """Where `document` has its pod templates. A pod is its own."""
        return _template_paths(self.manifest) if self.manifest else [()]


def patch_targets(inventory: Inventory) -> dict[tuple[str, str], PatchTarget]:
    """The workloads that can be patched, by their kind and `namespace/name`. An ownerless pod is its own workload.

    None of their pods exists yet. One that runs would be restarted, and one that is pending could still be bound as
    it is, since a rolling update keeps most old pods until new ones are ready.
    """
    ownership = Ownership(inventory.manifests())
    records = _records_by_workload(inventory, ownership)
    workloads = [each for each in inventory.manifests() if is_workload(each)]
    namesakes = Counter((each.kind, each.key) for each in workloads)
    borrowers = Counter(each.referenced.identity for each in workloads if each.referenced)
    by_identity = {each.identity: each for each in workloads}
    targets = {}
    for workload in workloads:
        owner = (workload.kind, workload.key)
        patched = by_identity[workload.referenced.identity] if workload.referenced else workload
        if workload.referenced:
            has_own_pods = (patched.kind, patched.key) in records or any(part.count for part in expand(patched).parts)
            shares_template = has_own_pods or borrowers[patched.identity] > 1
        else:
            shares_template = workload.identity in borrowers
        own = records.get(owner, [])
        if shares_template or namesakes[owner] > 1 or any(map(_exists, own)):
            continue
        if _accepts_patches(workload, own) and _accepts_patches(patched, own):
            targets[owner] = PatchTarget(*patched.identity, bool(patched.metadata.namespace), patched, own)
    for owner, own in records.items():
        kind, key = owner
        draft = own[0].draft
        if kind not in ("Pod", ROW) or draft.admitted or any(map(_exists, own)):
            continue
        # The name of a pod with a `generateName` is made up, and ends in a number of five digits.
        if kind == "Pod" and inventory.generated and re.search(r"[0-9]{5}$", key):
            continue
        namespace, _, name = key.partition("/")
        targets[owner] = PatchTarget("", kind, namespace, name, not draft.implicit_namespace, None, own)
    return targets


def pods_that_wait(inventory: Inventory) -> set[str]:
    """The names of the pods that exist in a cluster and have no node."""
    return {record.name for record in inventory.pods() if not record.node and not record.finished and _exists(record)}


def _records_by_workload(inventory: Inventory, ownership: Ownership) -> dict[tuple[str, str], list[PodRecord]]:
    records = defaultdict(list)
    for record in inventory.pods():
        if not record.finished:
            records[ownership.workload_of(record.draft) or ("Pod", record.name)].append(record)
    return dict(records)


def _exists(record: PodRecord) -> bool:
    return bool(record.node or record.draft.copied) or (record.draft.admitted and not record.recreated)


def _accepts_patches(manifest: Manifest, records: Sequence[PodRecord]) -> bool:
    """Whether the object has a name, and a change to its templates would be allowed, would last and would be used."""
    metadata = manifest.metadata
    if not metadata.name or manifest.made or metadata.owner_references or manifest.kind in _WITHOUT_OWN_TEMPLATES:
        return False
    if metadata.labels.get(_ADDON_MODE) == "Reconcile" or not expand(manifest).parts:
        return False
    has_had_pods = any(record.draft.admitted for record in records)
    if manifest.kind == "CronJob":
        # Its pods belong to Jobs that it has made already.
        return not has_had_pods
    if not (manifest.live or has_had_pods or (manifest.replaced and manifest.replaced.live)):
        return True
    return manifest.kind in _MUTABLE_KINDS and not manifest.document()["spec"].get("paused")


def _template_paths(manifest: Manifest) -> list[FieldPath]:
    fields = dict.fromkeys(part.field for part in expand(manifest).parts)
    steps = (re.findall(r"\[([0-9]+)\]|([^.\[]+)", field) for field in fields)
    return [tuple(key or int(index) for index, key in each) for each in steps]


def _pod_document(draft: Draft) -> Document:
    spread = msgspec.json.decode(msgspec.json.encode(draft.spec.topology_spread_constraints))
    spec = {
        "nodeSelector": dict(draft.spec.node_selector),
        "tolerations": msgspec.json.decode(msgspec.json.encode(draft.spec.tolerations)),
        "topologySpreadConstraints": [{"whenUnsatisfiable": "DoNotSchedule", **each} for each in spread],
    }
    return {"metadata": {"labels": dict(draft.labels)}, "spec": spec}


def value_at_path(document: Document, path: FieldPath) -> Any:
    return reduce(getitem, path, document)  # type: ignore[arg-type]


def add_to_templates(document: Document, templates: Sequence[FieldPath], additions: Additions) -> None:
    """Changes the object in place. What a template has already stays, and comes first in a list."""
    for path in templates:
        template = value_at_path(document, path)
        for (section, name), added in additions.items():
            parent = template[section] = template.get(section) or {}
            if isinstance(added, dict):
                parent[name] = (parent.get(name) or {}) | added
            else:
                parent[name] = (parent.get(name) or []) + added


def apply_additions(inventory: Inventory, target: PatchTarget, additions: Additions) -> None:
    """Patches a workload and its pending pods, which keep their names."""
    if target.manifest:
        inventory.entries[target.manifest.identity] = _patched_manifest(target.manifest, additions)
    drafts = {draft: _patched_draft(draft, additions) for draft in {record.draft for record in target.records}}
    for record in target.records:
        inventory.entries[record.name] = replace(record, draft=drafts[record.draft])


def _patched_manifest(manifest: Manifest, additions: Additions) -> Manifest:
    """The object that it was applied over is patched too, so that the patch makes no pod count as outdated."""
    document = manifest.document()
    add_to_templates(document, _template_paths(manifest), additions)
    replaced = manifest.replaced and _patched_manifest(manifest.replaced, additions)
    return replace(manifest, json=msgspec.json.encode(document), replaced=replaced)


def _patched_draft(draft: Draft, additions: Additions) -> Draft:
    document = _pod_document(draft)
    add_to_templates(document, [()], additions)
    spec = replace(
        draft.spec,
        node_selector=value_at_path(document, NODE_SELECTOR),
        tolerations=msgspec.convert(value_at_path(document, TOLERATIONS), tuple[api.Toleration, ...]),
        topology_spread_constraints=msgspec.convert(value_at_path(document, SPREAD), tuple[api.SpreadConstraint, ...]),
    )
    return replace(draft, spec=spec, labels=pairs(value_at_path(document, LABELS)))
