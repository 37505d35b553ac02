"""From JSON documents to an inventory. Pods take a fast path: only the first of each shape is decoded."""

from __future__ import annotations

import re
from typing import Any, TypeAlias, get_args

import msgspec
from msgspec import Raw, field
from msgspec.structs import force_setattr, replace

from podfit.encoding.caveats import caveat
from podfit.encoding.errors import InputError
from podfit.encoding.model import Phase
from podfit.encoding.spec import Labels
from podfit.scenarios import merging
from podfit.scenarios.formats.dates import epoch_seconds
from podfit.scenarios.formats.decoding import Record, Unchecked, convert, decode, located, plain
from podfit.scenarios.formats.interning import interned, interned_texts
from podfit.scenarios.inventory import Draft, HeldGpu, Identity, Inventory, Manifest, NodeRecord, OldVersion, PodRecord
from podfit.scenarios.kinds import api
from podfit.scenarios.kinds import known as kinds
from podfit.scenarios.kinds.api_server import signs_of_node, signs_of_pod
from podfit.scenarios.kinds.held_gpus import held_gpus
from podfit.scenarios.kinds.nodes import NodeObject, read_node
from podfit.scenarios.kinds.numa import ALIGNMENT_FAILURES
from podfit.scenarios.kinds.podspec import bind_mount_note, pairs, unknown_fields
from podfit.scenarios.kinds.removed_versions import removed_in
from podfit.scenarios.versions import stated_version
from podfit.scenarios.workloads.drafts import SpecPool, placement_annotations, resized, without_target
from podfit.scenarios.workloads.eviction_marks import DO_NOT_DISRUPT
from podfit.scenarios.workloads.hooks import is_left_out_of_release
from podfit.scenarios.workloads.ownership import controller_of, is_node_agent
from podfit.scenarios.workloads.template_digests import LAST_APPLIED

SERVER_VERSION = "podfit/server-version"
"""The key of a snapshot's List that has the version of the API server."""
UNREAD = "podfit/unread"
"""The key of a List under which a snapshot names the resources that it lacks, if any."""
_NAMELESS = (kinds.KUEUE_CONFIGURATION, *kinds.ADMISSION_CONFIGURATIONS)
_ABSENT = Raw(b"null")
_NAMES_HOOK = re.compile(rb'/hook"').search
_PHASES: dict[str, Phase] = {phase: phase for phase in get_args(Phase)} | {"Unknown": "Running"}
_Shape: TypeAlias = tuple[Draft, str, tuple[HeldGpu, ...], str]
"""A pod's draft, node, devices and target."""


class NotAnObjectError(InputError):
    """A document that has neither a kind nor a version."""


class _RawMetadata(msgspec.Struct, rename="camel", gc=False, forbid_unknown_fields=True):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    labels: Raw = _ABSENT
    annotations: Raw = _ABSENT
    owner_references: Raw = _ABSENT
    deletion_timestamp: str | None = None
    creation_timestamp: str | None = None
    deletion_grace_period_seconds: Raw = _ABSENT
    finalizers: Raw = _ABSENT
    generation: int | None = None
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
    unread: tuple[str, ...] | None = field(default=None, name=UNREAD)
    server_version: Any = field(default=msgspec.UNSET, name=SERVER_VERSION)
    items: list[Raw] | msgspec.UnsetType | None = msgspec.UNSET
    metadata: Raw = _ABSENT


class _ListMetadata(Unchecked):
    next_page: str = field(default="", name="continue")
    remaining_item_count: int = 0


class _PodObject(Record):
    metadata: api.DatedMetadata = field(default_factory=api.DatedMetadata)
    spec: Any = None
    status: Any = None


class _AnyObject(Unchecked):
    metadata: api.Metadata = field(default_factory=api.Metadata)


class _UnreadMetadata(Unchecked):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class _UnreadObject(Unchecked):
    metadata: _UnreadMetadata


_decode_head = msgspec.json.Decoder(_Head).decode


class ObjectReader:
    """Adds the objects of documents to an inventory."""

    def __init__(self, inventory: Inventory, namespace: str) -> None:
        self.inventory = inventory
        self.namespace = namespace
        self.specs = SpecPool()
        self.objects_read = 0
        self._running_namespaces: set[str] = set()
        self._has_node_agents = False
        self._by_text: dict[tuple[str, bytes, bytes, bytes, bytes], _Shape] = {}
        self._drafts: dict[tuple[Any, ...], Draft] = {}
        self._labels: dict[bytes, Labels] = {}
        self._owners: dict[bytes, api.OwnerReference | None] = {}

    def read(self, document: bytes | Raw, source: str, version: str = "", kind: str = "") -> None:
        """Reads an object, a List or an array of objects. Items that lack a version and a kind take those given."""
        start = re.match(rb"\s*(.?)", document)[1]  # type: ignore[index]
        if start == b"[":
            self._read_items(msgspec.json.decode(document, type=list[Raw]), source, version, kind)
        elif start == b"{":
            try:
                envelope = msgspec.json.decode(document, type=_Envelope)
            except msgspec.ValidationError:
                envelope = _Envelope(*map(plain(document).get, ("apiVersion", "kind")))
                if str(envelope.kind).endswith("List"):
                    raise InputError(f"{source}: items: expected a list") from None
            version = str(envelope.api_version or version)
            if kind and not envelope.kind and envelope.items is not msgspec.UNSET:
                kind += "List"
            kind = str(envelope.kind or kind)
            _refuse_other_document(document, source, version, kind)
            if kind == "List" or (envelope.items is not msgspec.UNSET and (not kind or kind.endswith("List"))):
                self._note_extent(envelope, source, kind)
                items = envelope.items if isinstance(envelope.items, list) else []
                self._read_items(items, source, version if kind != "List" else "", kind.removesuffix("List"))
            else:
                self._read_object(document, source, version, kind)
        elif (value := plain(document)) is not None:
            raise NotAnObjectError(f"{source}: expected a Kubernetes object, but found {str(value)[:60]!r}")

    def _note_extent(self, envelope: _Envelope, source: str, kind: str) -> None:
        """Notes what a List says of how much of the cluster it holds."""
        inventory = self.inventory
        # A snapshot of podfit 0.1 lacks many kinds. It has no version, and `unread` only where that is not empty.
        if envelope.unread == () or (envelope.unread and envelope.server_version is not msgspec.UNSET):
            inventory.is_whole = True
        if envelope.server_version:
            inventory.version = stated_version(str(envelope.server_version), f"{source}: {SERVER_VERSION}")
        if kind == "PodList" and not envelope.items:
            inventory.has_running_pods = True
        if envelope.unread:
            inventory.unlisted += envelope.unread
            inventory.warnings.append(f"{source} lacks what could not be listed: {', '.join(envelope.unread)}.")
        with located(source):
            page = decode(envelope.metadata, _ListMetadata, "metadata")
        if page.next_page or page.remaining_item_count:
            if kind == "NodeList":
                inventory.caveats.append(caveat("unread-node-capacity", f"the pages that follow {source}"))
            else:
                inventory.caveats.append(caveat("list-incomplete", source))

    def _read_items(self, items: list[Raw], source: str, version: str, kind: str) -> None:
        for item in items:
            try:
                head = _decode_head(item)
            except msgspec.ValidationError:
                self.read(item, source, version, kind)
                continue
            if (head.kind or kind) == "Pod" and (head.api_version or version) == "v1":
                self.objects_read += 1
                self._read_pod(head, source)
            else:
                self._read_object(item, source, head.api_version or version, head.kind or kind, head)

    def _read_object(self, data: bytes | Raw, source: str, version: str, kind: str, head: _Head | None = None) -> None:
        self.objects_read += 1
        try:
            kind = kind or kinds.guess_kind(plain(data))
            group = kinds.group_of(version, kind)
            if release := removed_in(version, kind):
                self._note_unserved(data, group, kind, version, release)
            if kinds.is_ignored(group, kind, data):
                if kind in kinds.NAMED_BY_PODS or not (head and head.metadata.uid):
                    self._note_unread(data, source, version, group, kind)
                return
            found: _Head | NodeRecord | Manifest
            if (group, kind) == ("", "Pod"):
                found = _tidied_pod(data)
            elif (group, kind) == ("", "Node"):
                node = decode(data, NodeObject, trusted=bool(head and head.metadata.uid))
                self.inventory.admission_signs |= signs_of_node(node.metadata.annotations)
                found = read_node(self._name(node.metadata), node, source)
            else:
                metadata = decode(data, _AnyObject, trusted=bool(head and head.metadata.uid)).metadata
                if not metadata.uid and self._is_unused_hook(metadata.annotations):
                    return
                is_nameless = kind == kinds.SCHEDULER_CONFIGURATION or (group, kind) in _NAMELESS
                name = self._name(api.Metadata(generate_name="number-") if is_nameless else metadata)
                namespace = self._namespace_of(group, kind, metadata)
                identity = Identity(interned(group), interned(kind), interned(namespace), name)
                found = Manifest(identity, _compacted(metadata), bytes(data), source, bool(metadata.uid))
        except InputError as error:
            problem = NotAnObjectError if not kind and not version else InputError
            raise problem(f"{source}: {_describe(data, kind)}: {error}") from None
        if isinstance(found, _Head):
            self._read_pod(found, source)
        elif isinstance(found, NodeRecord):
            merging.add_node(self.inventory, found)
        else:
            merging.add_manifest(self.inventory, found)

    def _note_unserved(self, data: bytes | Raw, group: str, kind: str, version: str, release: int) -> None:
        """A live object shows that its cluster does serve the version."""
        metadata = decode(data, _AnyObject, trusted=True).metadata
        if not metadata.uid and not is_left_out_of_release(metadata.annotations):
            is_ignored = kinds.is_ignored(group, kind, data)
            namespace = metadata.namespace if is_ignored else self._namespace_of(group, kind, metadata)
            self.inventory.unserved += (OldVersion(Identity(group, kind, namespace, metadata.name), version, release),)

    def _note_unread(self, data: bytes | Raw, source: str, version: str, group: str, kind: str) -> None:
        """Keeps the name and labels of a ConfigMap or a Secret, and nothing that it holds."""
        try:
            given = decode(data, _UnreadObject, trusted=True).metadata
        except InputError:
            return  # No pod depends on the object, so its faults stop no answer.
        namespace = "" if kinds.is_unread_and_cluster_scoped(group, kind) else given.namespace or self.namespace
        identity = Identity(group, kind, namespace, given.name)
        if not group and kind in kinds.NAMED_BY_PODS:
            self.inventory.only_named[identity] = None
        if not given.uid and not is_left_out_of_release(given.annotations):
            metadata = api.Metadata(given.name, namespace=given.namespace, labels=given.labels)
            if kind in ("ConfigMap", "Secret"):
                data = msgspec.json.encode({"apiVersion": version, "kind": kind, "metadata": metadata})
            self.inventory.only_validated.append(Manifest(identity, metadata, bytes(data), source))

    def _namespace_of(self, group: str, kind: str, metadata: api.Metadata) -> str:
        return "" if kinds.is_cluster_scoped(group, kind) else metadata.namespace or self.namespace

    def _is_unused_hook(self, annotations: dict[str, str]) -> bool:
        if not is_left_out_of_release(annotations):
            return False
        self.inventory.warnings.append("Hooks for tests, deletion, rollback or failure are not counted.")
        return True

    def _name(self, metadata: api.Metadata | _RawMetadata) -> str:
        if metadata.name:
            if "/" in metadata.name:
                raise InputError(f"metadata.name: {metadata.name!r} is not a name")
            return metadata.name
        if not metadata.generate_name:
            raise InputError("metadata.name: missing")
        self.inventory.generated += 1
        return f"{metadata.generate_name}{self.inventory.generated:05}"

    def _read_pod(self, head: _Head, source: str) -> None:
        metadata = head.metadata
        namespace = metadata.namespace or self.namespace
        name = f"{namespace}/{metadata.name}"
        try:
            if not metadata.name or "/" in metadata.name:
                name = f"{namespace}/{self._name(metadata)}"
            is_hook = metadata.annotations is not _ABSENT and not metadata.uid and _NAMES_HOOK(metadata.annotations)
            if is_hook and self._is_unused_hook(decode(metadata.annotations, dict[str, str], "metadata.annotations")):
                return
            status = None if head.status is _ABSENT else decode(head.status, api.PodStatus, "status", trusted=True)
            if metadata.uid and status is not None:
                spec = resized(decode(head.spec, api.PodSpec, "spec", trusted=True), status)
                known = self._shape(spec, metadata, f"{source}: Pod {name}", head.spec, admitted=True)
            else:
                text = (
                    metadata.namespace,
                    bytes(head.spec),
                    bytes(metadata.labels),
                    bytes(metadata.annotations),
                    bytes(metadata.owner_references),
                )
                if text not in self._by_text:
                    spec = decode(head.spec, api.PodSpec, "spec")
                    self._by_text[text] = self._shape(
                        spec, metadata, f"{source}: Pod {name}", head.spec, admitted=False
                    )
                known = self._by_text[text]
        except InputError as error:
            raise InputError(f"{source}: Pod {name}: {error}") from None
        draft, node, devices, target = known
        if metadata.creation_timestamp and metadata.creation_timestamp > draft.last_created:
            force_setattr(draft, "last_created", metadata.creation_timestamp)
        phase: Phase = "Running" if node else "Pending"
        if status and status.phase:
            phase = _PHASES[status.phase]
        terminating = metadata.deletion_timestamp is not None
        unready = status is not None and any(
            each.type == "Ready" and each.status != "True" for each in status.conditions
        )
        record = PodRecord(name, draft, source, node, phase, terminating, 0.0, devices, target, unready)
        if status and status.reason in ALIGNMENT_FAILURES:
            self.inventory.known_to_align |= {node}
        if status and status.nominated_node_name and not node:
            record = replace(record, nominated=status.nominated_node_name)
        if status and status.start_time and draft.annotations and DO_NOT_DISRUPT in dict(draft.annotations):
            started_at = epoch_seconds(status.start_time, f"{source}: Pod {name}: status.startTime")
            record = replace(record, started_at=started_at)
        merging.add_pod(self.inventory, record)
        if (node or draft.admitted) and not record.finished:
            self.inventory.has_running_pods = True
            if node and not self.inventory.has_system_pods:
                self._note_running(draft)

    def _note_running(self, draft: Draft) -> None:
        """A real cluster runs pods in kube-system or else, as OpenShift does, node agents in namespaces of theirs."""
        self._running_namespaces.add(draft.namespace)
        self._has_node_agents |= is_node_agent(draft)
        spans_namespaces = self._has_node_agents and len(self._running_namespaces) > 1
        if draft.namespace == "kube-system" or spans_namespaces or not draft.admitted:
            self.inventory.has_system_pods = True

    def _shape(self, spec: api.PodSpec, metadata: _RawMetadata, place: str, whole: Raw, *, admitted: bool) -> _Shape:
        """`whole` is the spec as it was given. The API server has `admitted` a live pod."""
        if (text := bytes(metadata.labels)) not in self._labels:
            self._labels[text] = pairs(decode(text, dict[str, str], "metadata.labels", trusted=True))
        labels = self._labels[text]
        if (text := bytes(metadata.owner_references)) not in self._owners:
            owners = [] if text == b"null" else decode(text, list[api.OwnerReference], "metadata.ownerReferences")
            self._owners[text] = controller_of(owners)
        owner = self._owners[text]
        node = interned(spec.node_name)
        target = ""
        if owner is not None and owner.kind == "DaemonSet":
            spec, target = without_target(spec)
        given = {}
        if metadata.annotations is not _ABSENT:
            given = decode(metadata.annotations, dict[str, str], "metadata.annotations", trusted=True)
        spec = self.specs.shared(spec)
        annotations = placement_annotations(given)
        generation = min(metadata.generation or 0, 2) if admitted else 0
        key = (id(spec), metadata.namespace, labels, annotations, owner, admitted, generation)
        if (draft := self._drafts.get(key)) is None:
            if not spec.containers:
                raise InputError("spec.containers: a pod needs at least one container")
            if admitted and metadata.namespace == "kube-system":
                self.inventory.admission_signs |= signs_of_pod(metadata.namespace, dict(labels), given, whole)
            if notes := bind_mount_note(whole) | (unknown_fields(whole) if admitted else {}):
                annotations = pairs(dict(annotations) | notes)
            draft = self._drafts[key] = Draft(
                spec,
                interned(metadata.namespace or self.namespace),
                labels,
                annotations,
                owner,
                admitted,
                f"{place}: spec",
                implicit_namespace=not metadata.namespace,
                generation=generation,
            )
        return draft, node, held_gpus(spec, labels, given) if node and given else (), interned(target)


def _refuse_other_document(document: bytes | Raw, source: str, version: str, kind: str) -> None:
    """For the documents that have a kind and yet describe nothing in a cluster."""
    if (version, kind) == ("v1", "Status"):
        message = str(plain(document).get("message"))[:200]
        raise InputError(f"{source}: this is an error of the API server, {message!r}; mend that, and dump again")
    if (version, kind) == ("v1", "Config") and "clusters" in plain(document):
        raise InputError(f"{source}: this is a kubeconfig; set KUBECONFIG to it, and run `podfit snapshot`")


def _compacted(metadata: api.Metadata) -> api.Metadata:
    """Without kubectl's copy of the object, which stays in the manifest's JSON, and with its texts shared."""
    metadata.annotations.pop(LAST_APPLIED, None)
    return replace(
        metadata,
        namespace=interned(metadata.namespace),
        labels=interned_texts(metadata.labels),
        annotations=interned_texts(metadata.annotations),
        owner_references=interned(metadata.owner_references),
    )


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
