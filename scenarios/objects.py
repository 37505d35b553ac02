"""From JSON documents to an inventory. Pods take a fast path: only the first of each shape is decoded."""

from __future__ import annotations

import re
from typing import Any

import msgspec
from msgspec import Raw, field

from podfit.encoding.errors import InputError
from podfit.encoding.spec import Labels
from podfit.scenarios import api, kinds
from podfit.scenarios.decoding import Record, convert, decode, plain
from podfit.scenarios.drafts import SpecPool, placement_annotations, resized
from podfit.scenarios.gpus import assigned_devices
from podfit.scenarios.inventory import Draft, Identity, Inventory, Manifest, PodRecord
from podfit.scenarios.nodes import NodeObject, read_node
from podfit.scenarios.podspec import pairs
from podfit.scenarios.quantity import unrendered

_ABSENT = Raw(b"null")
_PHASES: dict[str, Any] = {"": "Pending", "Unknown": "Running"}


class _RawMetadata(msgspec.Struct, rename="camel", gc=False, forbid_unknown_fields=True):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    labels: Raw = _ABSENT
    annotations: Raw = _ABSENT
    owner_references: Raw = _ABSENT
    deletion_timestamp: str | None = None
    creation_timestamp: Raw = _ABSENT
    deletion_grace_period_seconds: Raw = _ABSENT
    finalizers: Raw = _ABSENT
    generation: Raw = _ABSENT
    managed_fields: Raw = _ABSENT
    resource_version: Raw = _ABSENT
    self_link: Raw = _ABSENT


class _Head(msgspec.Struct, rename="camel", gc=False, forbid_unknown_fields=True):
    """A well-formed object, with its bulk left undecoded."""

    metadata: _RawMetadata
    api_version: str = ""
    kind: str = ""
    spec: Raw = _ABSENT
    status: Raw = _ABSENT


class _Envelope(msgspec.Struct, rename="camel"):
    api_version: Any = None
    kind: Any = None
    items: list[Raw] | msgspec.UnsetType | None = msgspec.UNSET


class _PodObject(Record):
    metadata: api.Metadata = field(default_factory=api.Metadata)
    spec: Any = None
    status: Any = None


class _AnyObject(api.Unchecked):
    metadata: api.Metadata = field(default_factory=api.Metadata)


_decode_head = msgspec.json.Decoder(_Head).decode


class ObjectReader:
    """Adds the objects of documents to an inventory."""

    def __init__(self, inventory: Inventory, namespace: str) -> None:
        self.inventory, self.namespace = inventory, namespace
        self.specs = SpecPool()
        self._by_text: dict[tuple[str, bytes, bytes, bytes, bytes], tuple[Draft, str]] = {}
        self._drafts: dict[tuple[Any, ...], Draft] = {}
        self._labels: dict[bytes, Labels] = {}
        self._owners: dict[bytes, api.OwnerReference | None] = {}
        self._generated = len(inventory.entries) + len(inventory.nodes)

    def read(self, document: bytes | Raw, source: str, version: str = "", kind: str = "") -> None:
        """Reads an object, a List or an array of objects. Items that lack a version and a kind take those given."""
        start = re.match(rb"\s*(.?)", document)[1]  # type: ignore[index]
        if start == b"[":
            self._read_items(msgspec.json.decode(document, type=list[Raw]), source, "", "")
        elif start == b"{":
            try:
                envelope = msgspec.json.decode(document, type=_Envelope)
            except msgspec.ValidationError:
                envelope = _Envelope(*map(plain(document).get, ("apiVersion", "kind")))
                if str(envelope.kind).endswith("List"):
                    raise InputError(f"{source}: items: expected a list") from None
            version, kind = str(envelope.api_version or version), str(envelope.kind or kind)
            if kind == "List" or (envelope.items is not msgspec.UNSET and (not kind or kind.endswith("List"))):
                items = envelope.items if isinstance(envelope.items, list) else []
                self._read_items(items, source, version if kind != "List" else "", kind.removesuffix("List"))
            else:
                self._read_object(document, source, version, kind)
        elif (value := plain(document)) is not None:
            raise InputError(f"{source}: expected a Kubernetes object, but found {str(value)[:60]!r}")

    def _read_items(self, items: list[Raw], source: str, version: str, kind: str) -> None:
        for item in items:
            try:
                head = _decode_head(item)
            except msgspec.ValidationError:
                self.read(item, source, version, kind)
                continue
            if (head.kind or kind) == "Pod" and (head.api_version or version) == "v1":
                self._read_pod(head, source)
            else:
                self._read_object(item, source, head.api_version or version, head.kind or kind, head)

    def _read_object(self, data: bytes | Raw, source: str, version: str, kind: str, head: _Head | None = None) -> None:
        try:
            group = kinds.group_of(version, kind)
            if kinds.is_ignored(group, kind, data):
                return
            if (group, kind) == ("", "Node"):
                node = decode(data, NodeObject, trusted=bool(head and head.metadata.uid))
                name = self._name(node.metadata)
                record = read_node(name, node, source)
            elif (group, kind) == ("", "Pod"):
                head = _tidied_pod(data)
            else:
                metadata = decode(data, _AnyObject).metadata
                name = self._name(metadata)
        except InputError as error:
            if not kind and not version and source in self.inventory.optional_sources:
                self.inventory.warnings.append(f"{source} was skipped: it holds no Kubernetes objects.")
                return
            raise InputError(f"{source}: {_describe(data, kind)}: {error}") from None
        if (group, kind) == ("", "Node"):
            self.inventory.add_node(record)
        elif (group, kind) == ("", "Pod"):
            assert head is not None
            self._read_pod(head, source)
        else:
            namespace = "" if kinds.is_cluster_scoped(group, kind) else metadata.namespace or self.namespace
            manifest = Manifest(
                Identity(group, kind, namespace, name), metadata, bytes(data), source, bool(metadata.uid)
            )
            self.inventory.add_manifest(manifest, repeatable=kinds.is_repeatable(group, kind))

    def _name(self, metadata: api.Metadata | _RawMetadata) -> str:
        if metadata.name:
            if "/" in metadata.name or (unrendered(metadata.name) and "{{" in metadata.name):
                raise InputError(f"metadata.name: {metadata.name!r} is not a name{unrendered(metadata.name)}")
            return metadata.name
        if not metadata.generate_name:
            raise InputError("metadata.name: missing")
        self._generated += 1
        return f"{metadata.generate_name}{self._generated:05}"

    def _read_pod(self, head: _Head, source: str) -> None:
        metadata = head.metadata
        namespace = metadata.namespace or self.namespace
        name = f"{namespace}/{metadata.name}"
        try:
            if not metadata.name or "/" in metadata.name:
                name = f"{namespace}/{self._name(metadata)}"
            status = None
            if head.status is not _ABSENT:
                status = decode(head.status, api.PodStatus, "status", trusted=True)
            if metadata.uid and status is not None:
                spec = decode(head.spec, api.PodSpec, "spec", trusted=True)
                draft, node = self._draft(resized(spec, status), metadata, name, source, True), spec.node_name
            else:
                text = (
                    namespace,
                    bytes(head.spec),
                    bytes(metadata.labels),
                    bytes(metadata.annotations),
                    bytes(metadata.owner_references),
                )
                if (known := self._by_text.get(text)) is None:
                    spec = decode(head.spec, api.PodSpec, "spec")
                    known = self._by_text[text] = self._draft(spec, metadata, name, source, False), spec.node_name
                draft, node = known
            devices = assigned_devices(metadata.annotations) if node and metadata.annotations is not _ABSENT else ()
        except InputError as error:
            raise InputError(f"{source}: Pod {name}: {error}") from None
        phase = _PHASES.get(status.phase, status.phase) if status and status.phase else "Running" if node else "Pending"
        terminating = metadata.deletion_timestamp is not None
        self.inventory.add_pod(PodRecord(name, draft, source, node, phase, terminating, 0.0, devices))

    def _draft(self, spec: api.PodSpec, metadata: _RawMetadata, name: str, source: str, admitted: bool) -> Draft:
        spec, namespace = self.specs.shared(spec), metadata.namespace or self.namespace
        if (text := bytes(metadata.labels)) not in self._labels:
            self._labels[text] = pairs(decode(text, dict[str, str], "metadata.labels", trusted=True))
        labels = self._labels[text]
        if (text := bytes(metadata.owner_references)) not in self._owners:
            owners = decode(text, tuple[api.OwnerReference, ...] | None, "metadata.ownerReferences", trusted=True)  # type: ignore[arg-type,var-annotated]
            self._owners[text] = controller_of(owners or ())
        owner = self._owners[text]
        annotations: Labels = ()
        if metadata.annotations is not _ABSENT:
            given = decode(metadata.annotations, dict[str, str], "metadata.annotations", trusted=True)
            annotations = placement_annotations(given)
        key = (id(spec), namespace, labels, annotations, owner, admitted)
        if (draft := self._drafts.get(key)) is None:
            if not spec.containers:
                raise InputError("spec.containers: a pod needs at least one container")
            draft = Draft(spec, namespace, labels, annotations, owner, admitted, f"{source}: Pod {name}")
            self._drafts[key] = draft
        return draft


def controller_of(owners: tuple[api.OwnerReference, ...]) -> api.OwnerReference | None:
    return next((owner for owner in owners if owner.controller), None)


def _tidied_pod(data: bytes | Raw) -> _Head:
    """The head of a pod that the fast path cannot take as it is."""
    pod = convert(plain(data), _PodObject)
    parts = {"metadata": pod.metadata, "spec": pod.spec} | ({} if pod.status is None else {"status": pod.status})
    return _decode_head(msgspec.json.encode(parts))


def _describe(data: bytes | Raw, kind: str) -> str:
    """An object's kind and name, as far as it has them."""
    metadata = plain(data).get("metadata")
    given = metadata if isinstance(metadata, dict) else {}
    name = "/".join(str(given[key])[:253] for key in ("namespace", "name") if given.get(key))
    return f"{kind[:80] or 'object'} {name or 'with no name'}"
