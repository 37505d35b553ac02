"""What was read, before admission and before controllers have made their pods."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias, TypeVar

from msgspec import Struct

from podfit.encoding.errors import InputError
from podfit.encoding.model import Node, Phase, Workload
from podfit.encoding.spec import Labels, Value
from podfit.scenarios import api
from podfit.scenarios.decoding import Document, decode, located, plain

T = TypeVar("T")


class Options(Value, frozen=True):
    """How the input is to be read."""

    namespace: str = "default"
    """For objects that name none."""
    hpa: Literal["current", "min", "max"] = "current"
    """The size of workloads that have a HorizontalPodAutoscaler."""
    surge: bool = False
    """Add the extra pods of a rolling update of every Deployment."""
    training_gangs: bool = True
    """Take the pods of a training or serving kind, such as a PyTorchJob, as a gang."""
    release_terminating: bool = False
    """Count the room of terminating pods as free."""
    zones: tuple[str, ...] = ()
    """Dealt out in turn to table nodes that have no zone label."""


class Identity(NamedTuple):
    group: str
    kind: str
    namespace: str
    """Empty for a cluster-scoped kind."""
    name: str


class Manifest(Struct, frozen=True, gc=False):
    """Any object but a Pod or a Node."""

    identity: Identity
    metadata: api.Metadata
    json: bytes
    source: str
    live: bool = False
    """As the API server returned it."""
    replaced: Manifest | None = None
    """The live object that this one is to replace."""

    @property
    def kind(self) -> str:
        return self.identity.kind

    @property
    def name(self) -> str:
        return self.identity.name

    @property
    def namespace(self) -> str:
        return self.identity.namespace

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    @property
    def place(self) -> str:
        return f"{self.source}: {self.kind} {self.key}"

    def document(self) -> Document:
        document: Document = plain(self.json)
        return document

    def read(self, kind: type[T]) -> T:
        with located(self.place):
            return decode(self.json, kind, trusted=self.live)


class Draft(Struct, frozen=True, gc=False, eq=False):
    """A pod template before admission. Equal pods share one draft, and equal specs one `spec`."""

    spec: api.PodSpec
    namespace: str
    labels: Labels = ()
    annotations: Labels = ()
    """Only those that bear on placement."""
    owner: api.OwnerReference | None = None
    admitted: bool = False
    """The API server has already been through it."""
    place: str = ""
    """The file and the first object that had it, for errors."""
    row: Workload | None = None
    """The table row that it stands for."""


class PodRecord(Struct, frozen=True, gc=False):
    name: str
    draft: Draft
    source: str
    node: str = ""
    phase: Phase = "Pending"
    terminating: bool = False
    arrival: float = 0.0
    devices: tuple[int, ...] = ()


class NodeRecord(Struct, frozen=True, gc=False):
    node: Node
    source: str
    live: bool = False
    from_table: bool = False
    notes: tuple[str, ...] = ()


Entry: TypeAlias = PodRecord | Manifest


@dataclass
class Inventory:
    """Each object once, in the order in which they came."""

    nodes: dict[str, NodeRecord] = field(default_factory=dict)
    entries: dict[str | Identity, Entry] = field(default_factory=dict)
    """Pods by `namespace/name`, and the rest by identity."""
    warnings: list[str] = field(default_factory=list)
    optional_sources: set[str] = field(default_factory=set)
    """Files that were found in a folder, and so may be something else than manifests."""

    def copy(self) -> Inventory:
        return Inventory(dict(self.nodes), dict(self.entries), list(self.warnings))

    def manifests(self) -> Iterator[Manifest]:
        return (entry for entry in self.entries.values() if type(entry) is Manifest)

    def pods(self) -> Iterator[PodRecord]:
        return (entry for entry in self.entries.values() if type(entry) is PodRecord)

    def add_node(self, record: NodeRecord) -> None:
        old = self.nodes.get(record.node.name)
        if old is None or _wins(f"Node {record.node.name}", record.source, record.live, old.source, old.live):
            self.nodes[record.node.name] = record

    def add_pod(self, record: PodRecord) -> None:
        old = self.entries.setdefault(record.name, record)
        if old is record:
            return
        assert isinstance(old, PodRecord)
        if _wins(f"Pod {record.name}", record.source, record.draft.admitted, old.source, old.draft.admitted):
            self.entries[record.name] = record

    def add_manifest(self, manifest: Manifest, *, repeatable: bool = False) -> None:
        """A `repeatable` object may come twice, as when two charts bring the same Namespace. The later one stands."""
        old = self.entries.setdefault(manifest.identity, manifest)
        if old is manifest:
            return
        assert isinstance(old, Manifest)
        what = f"{manifest.kind} {manifest.key}"
        if (repeatable and manifest.live == old.live) or _wins(
            what, manifest.source, manifest.live, old.source, old.live
        ):
            self.entries[manifest.identity] = replacing(manifest, old)
        else:
            self.entries[manifest.identity] = replacing(old, manifest)


def replacing(new: Manifest, old: Manifest) -> Manifest:
    """The object once it has been applied over its namesake."""
    replaced = None if new.live else old if old.live else old.replaced
    return Manifest(new.identity, new.metadata, new.json, new.source, new.live, replaced)


def _wins(what: str, source: str, live: bool, old_source: str, old_live: bool) -> bool:
    """Whether an object replaces its earlier namesake. A manifest replaces a live object, and dumps may overlap."""
    if live != old_live:
        return old_live
    if live and source != old_source:
        return True
    also = "" if source == old_source else f"; the first is in {old_source}"
    raise InputError(f"{source}: {what}: metadata.name: duplicate name{also}")
