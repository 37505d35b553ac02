"""Objects that arrive over time. Each batch is assembled with only what it depends on, so its cost is its own size."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from podfit.encoding.model import Claim, Gang, Node, Pod, Snapshot
from podfit.scenarios.admission.quotas import Quotas
from podfit.scenarios.assembly import Assembler
from podfit.scenarios.inventory import Draft, Entry, Identity, Inventory, Manifest, Options, PodRecord
from podfit.scenarios.kinds import api, selections
from podfit.scenarios.kinds.gangs import POD_GROUPS
from podfit.scenarios.kinds.known import BUILT_IN, SCHEDULER_CONFIGURATION
from podfit.scenarios.workloads.expansion import Part
from podfit.scenarios.workloads.ownership import is_workload
from podfit.scenarios.workloads.reconciling import Controller, Member, personal_draft
from podfit.scenarios.workloads.templates import Built

_SELECTING = ("Namespace", "Service", "PodDisruptionBudget")
_ONLY_FOR_NOW = ("no pod can start", "none can start", "No pending pod has it", "count as empty")
"""Warnings about what the input lacks, which a later event may bring."""


class NewPod(NamedTuple):
    pod: Pod
    built: Built
    claims: Mapping[str, Claim]
    """Has the pod's claims, as far as they are known."""
    refusal: str = ""
    part: Part | None = None
    ordinal: int | None = None
    created: bool = False
    """A controller made it, so it was not in the input."""

    def renamed(self, name: str, target: str = "") -> NewPod:
        """A pending copy."""
        return self._replace(pod=Pod(name, self.pod.template, target=target))


class _Assembler(Assembler):
    """Keeps what each pod was made from."""

    def __init__(self, inventory: Inventory, options: Options) -> None:
        super().__init__(inventory, options)
        self.made: dict[str, Built] = {}
        self.new_members: dict[str, Member] = {}
        self.daemons: list[Built] = []

    def gangs_implied_by(self, controller: Controller) -> tuple[str, ...]:
        keys = ((controller.manifest.identity, gang.name) for gang in controller.expansion.gangs)
        return tuple(self.implied[key] for key in keys if key in self.implied)

    def _add(self, record: PodRecord, built: Built, exists: bool) -> None:
        self.made[record.name] = built
        super()._add(record, built, exists)

    def _add_new(self, controller: Controller, member: Member) -> None:
        self.new_members[member.record.name] = member
        super()._add_new(controller, member)

    def _add_daemon_pods(self, built: Built, source: str, covered: set[str]) -> None:
        self.daemons.append(built)
        super()._add_daemon_pods(built, source, covered)


@dataclass(frozen=True)
class Recipe:
    """A workload, and the means to make more of its pods."""

    controller: Controller
    assembler: Assembler
    gangs: tuple[str, ...]
    """Those that it implies."""
    _drafts: dict[Part, Draft] = field(default_factory=dict)

    @property
    def manifest(self) -> Manifest:
        return self.controller.manifest

    @property
    def succeeded(self) -> int:
        """The completions that a Job has behind it, whether or not their pods still exist."""
        if self.manifest.identity[:2] != ("batch", "Job"):
            return 0
        return int((self.manifest.document().get("status") or {}).get("succeeded") or 0)

    def make(self, part: Part, ordinal: int, name: str) -> NewPod:
        if part not in self._drafts:
            self._drafts[part] = self.controller.draft(part)
        draft = personal_draft(self._drafts[part], part, name, ordinal) if part.index_labels else self._drafts[part]
        record = self.controller.record(name, draft, part)
        built = self.assembler.built.get(draft) or self.assembler.build(record, self.controller, part, ordinal)
        pod, claims = Pod(name, built.template, record.node, record.phase), self.assembler.builder.storage.claims
        return NewPod(pod, built, claims, built.admitted.refusal, part, ordinal, True)


@dataclass
class Change:
    """What a batch of objects amounts to."""

    nodes: list[Node] = field(default_factory=list)
    pods: list[NewPod] = field(default_factory=list)
    workloads: list[Recipe] = field(default_factory=list)
    daemon_sets: list[NewPod] = field(default_factory=list)
    """A pattern for the pods of each."""
    gangs: Mapping[str, Gang] = field(default_factory=dict)
    karmada: list[Manifest] = field(default_factory=list)
    setting: Snapshot | None = None
    """If they may have changed: the namespaces, Services, budgets and profiles."""
    storage: Assembler | None = None
    """If claims or volumes may have changed: what resolves them now."""
    quotas: Quotas | None = None
    """If they have changed. No pod is charged to them yet."""
    warnings: tuple[str, ...] = ()
    unmodelled: tuple[str, ...] = ()


def _shelf(manifest: Manifest) -> str:
    group, kind = manifest.identity[:2]
    if is_workload(manifest):
        return "workloads"
    if (group, kind) in POD_GROUPS:
        return "groups"
    if group.endswith("karmada.io"):
        return "karmada"
    if BUILT_IN.get(kind) == group and kind != "HorizontalPodAutoscaler":
        return "quotas" if kind == "ResourceQuota" else "selecting" if kind in _SELECTING else "admission"
    return "admission" if group == "kueue.x-k8s.io" or kind in (SCHEDULER_CONFIGURATION, "ConfigMap") else "others"


class Store:
    """The objects, other than pods and nodes, that exist now."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self._shelves: dict[str, dict[Identity, Manifest]] = {
            name: {} for name in ("workloads", "groups", "karmada", "quotas", "selecting", "admission", "others")
        }
        self._by_key: dict[str, tuple[Manifest, ...]] = {}
        self._frame = Inventory()
        """Holds the nodes that there have been, and the profiles that a what-if has chosen."""
        self._learnt: dict[tuple[str, str], api.PodSpec] = {}
        self._dumped: set[str] = set()
        self._first_members: dict[str, Entry] = {}
        """For each gang whose PodGroup is yet to come, an object that names it."""
        self._started = False

    def copy(self) -> Store:
        twin = copy.copy(self)
        twin._shelves = {name: dict(shelf) for name, shelf in self._shelves.items()}
        twin._by_key, twin._frame, twin._learnt = dict(self._by_key), self._frame.copy(), dict(self._learnt)
        twin._dumped, twin._first_members = set(self._dumped), dict(self._first_members)
        return twin

    def named(self, key: str) -> tuple[Manifest, ...]:
        return self._by_key.get(key, ())

    def names(self) -> Iterable[str]:
        return self._by_key

    def apply(self, batch: Inventory) -> Change:
        """Nothing is stored if the batch is at fault."""
        batch, first = batch.copy(), not self._started
        for manifest in list(batch.manifests()):
            # Applied with no size, a workload keeps the one that it has.
            if (old := self._shelves["workloads"].get(manifest.identity)) and not manifest.live:
                sized = manifest.scale is not None or "replicas" in (manifest.document().get("spec") or {})
                scale = manifest.scale if sized else old.scale
                batch.entries[manifest.identity] = replace(manifest, replaced=replace(old, replaced=None), scale=scale)
        manifests = list(batch.manifests())
        change = self._assemble(batch)
        shelves = {"selecting", "admission"} if first else set()
        self._refresh(change, shelves | set(map(_shelf, manifests)), manifests)
        for manifest in (*manifests, *(recipe.manifest for recipe in change.workloads)):
            self.put(manifest)
        self._frame.nodes |= batch.nodes
        self._frame.profiles, self._started = batch.profiles or self._frame.profiles, True
        return change

    def put(self, manifest: Manifest) -> None:
        self._shelves[_shelf(manifest)][manifest.identity] = manifest
        others = (each for each in self.named(manifest.key) if each.identity != manifest.identity)
        self._by_key[manifest.key] = (*others, manifest)

    def delete(self, manifest: Manifest) -> Change:
        del self._shelves[shelf := _shelf(manifest)][manifest.identity]
        self._by_key[manifest.key] = tuple(each for each in self.named(manifest.key) if each is not manifest)
        if shelf not in ("selecting", "admission", "quotas"):
            return Change()
        change = self._assemble(Inventory())
        self._refresh(change, {shelf}, [])
        return change

    def gangs_of(self, manifest: Manifest) -> list[str]:
        """The gangs that an object declares."""
        if _shelf(manifest) != "groups":
            return []
        return list(Assembler(Inventory(entries={manifest.identity: manifest}), self.options).run().snapshot.gangs)

    def _refresh(self, change: Change, shelves: set[str], new: list[Manifest]) -> None:
        def on(shelf: str) -> list[Manifest]:
            return list(
                (self._shelves[shelf] | {each.identity: each for each in new if _shelf(each) == shelf}).values()
            )

        assert change.setting is not None
        if shelves & {"selecting", "admission"}:
            selecting = on("selecting")
            change.setting = Snapshot(
                namespaces=selections.namespaces(selecting, ()),
                services=selections.services(selecting),
                budgets=selections.budgets(selecting),
                profiles=change.setting.profiles,
            )
        else:
            change.setting = None
        if "admission" not in shelves:
            change.storage = None
        if "quotas" in shelves:
            change.quotas = Quotas(on("quotas"), self._dumped)

    def _assemble(self, batch: Inventory) -> Change:
        for draft in dict.fromkeys(record.draft for record in batch.pods() if record.draft.admitted):
            self._learnt.setdefault((draft.spec.priority_class_name, draft.spec.runtime_class_name), draft.spec)
            self._dumped.add(draft.namespace)
        groups = [each for each in batch.manifests() if _shelf(each) == "groups"]
        context: list[Entry] = [self._first_members[each.key] for each in groups if each.key in self._first_members]
        assembler, snapshot = self._run(batch, context)
        if named := [each for each in self._groups_named(assembler) if each.identity not in batch.entries]:
            assembler, snapshot = self._run(batch, [*context, *named])
        recipes = {
            identity: Recipe(each, assembler, assembler.gangs_implied_by(each))
            for identity, each in assembler.controllers.items()
            if identity in batch.entries
        }
        pods = list(self._pods(assembler, snapshot, batch, recipes))
        relevant = {each.pod.template.gang for each in pods}.union(*(each.gangs for each in recipes.values()))
        claims = assembler.builder.storage.claims
        return Change(
            [assembler.nodes[name] for name in batch.nodes],
            pods,
            list(recipes.values()),
            [NewPod(Pod("", each.template), each, claims, each.admitted.refusal) for each in assembler.daemons],
            {name: gang for name, gang in snapshot.gangs.items() if groups or name in relevant},
            [each for each in batch.manifests() if _shelf(each) == "karmada"],
            snapshot,
            assembler,
            warnings=tuple(each for each in snapshot.warnings if not any(text in each for text in _ONLY_FOR_NOW)),
            unmodelled=snapshot.unmodelled,
        )

    def _run(self, batch: Inventory, context: list[Entry]) -> tuple[_Assembler, Snapshot]:
        """Quotas are left out: they are charged as pods come and go."""
        inventory, hosts = batch.copy(), {record.node for record in batch.pods()}
        inventory.profiles = batch.profiles or self._frame.profiles
        inventory.nodes = {name: self._frame.nodes[name] for name in hosts if name in self._frame.nodes} | batch.nodes
        shared = [*self._shelves["admission"].values(), *context]
        inventory.entries = {
            **{each.identity if isinstance(each, Manifest) else each.name: each for each in shared},
            **{key: each for key, each in batch.entries.items() if type(each) is PodRecord or _shelf(each) != "quotas"},  # type: ignore[arg-type]
        }
        assembler = _Assembler(inventory, replace(self.options, surge=self.options.surge and not self._started))
        for spec in self._learnt.values():
            assembler.builder.admission.learn(spec)
        return assembler, assembler.run().snapshot

    def _groups_named(self, assembler: _Assembler) -> Iterator[Manifest]:
        """The stored PodGroups that pods may name. A Workload's gangs have its name and more."""
        built = {id(each.template): each for each in assembler.made.values()} if self._shelves["groups"] else {}
        for each in built.values():
            if name := each.template.gang:
                keys = [name, *(f"{each.template.namespace}/{value}" for _, value in each.draft.labels)]
                keys += [name[:at] for at, letter in enumerate(name) if letter == "-" and each.draft.spec.workload_ref]
                yield from (found for key in keys for found in self.named(key) if _shelf(found) == "groups")

    def _pods(
        self, assembler: _Assembler, snapshot: Snapshot, batch: Inventory, recipes: Mapping[Identity, Recipe]
    ) -> Iterator[NewPod]:
        claims, owners = (
            assembler.builder.storage.claims,
            {each[1:]: recipe.manifest for each, recipe in recipes.items()},
        )
        refused = [(each.pod, each.message) for each in snapshot.refused]
        for pod, refusal in (*((pod, "") for pod in (*snapshot.finished, *snapshot.pods)), *refused):
            built, made = assembler.made[pod.name], assembler.new_members.get(pod.name)
            owner, given = built.draft.owner, not made and pod.name in batch.entries
            maker = owners.get((owner.kind, built.draft.namespace, owner.name)) if owner else None
            if given or maker or pod.target:
                _, part, ordinal = made or assembler.members.get(pod.name) or (None, None, None)
                yield NewPod(pod, built, claims, refusal, part, ordinal, not given)
                source = batch.entries[pod.name] if given else maker
                if source and pod.template.gang and pod.template.gang not in snapshot.gangs:
                    self._first_members.setdefault(pod.template.gang, source)
