"""What-ifs, as changes to an inventory."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import count, islice
from math import ceil
from typing import NamedTuple

from msgspec.structs import replace

from podfit.encoding.errors import InputError
from podfit.encoding.nodes import CORDON
from podfit.encoding.spec import GPU, WHOLE_DEVICE, GpuShare
from podfit.scenarios.formats.decoding import located, suggestion
from podfit.scenarios.formats.quantity import parse_quantity
from podfit.scenarios.formats.tables import ROW
from podfit.scenarios.inventory import Draft, Identity, Inventory, Manifest, PodRecord, RequestChange
from podfit.scenarios.notes import listing
from podfit.scenarios.workloads.drafts import with_requests
from podfit.scenarios.workloads.expansion import counted
from podfit.scenarios.workloads.ownership import Ownership, is_workload, stated_workload


class Target(NamedTuple):
    """What a name stands for: an object, a workload known only by its pods, or one pod."""

    kind: str
    key: str
    manifest: Manifest | None = None
    records: tuple[PodRecord, ...] = ()

    def __str__(self) -> str:
        return f"{self.kind}/{self.key}"


class Directory:
    """Finds the target of `name`, `namespace/name`, `Kind/name` or `Kind/namespace/name`."""

    def __init__(self, inventory: Inventory, created: Iterable[PodRecord]) -> None:
        self.ownership, self._created = Ownership(inventory.manifests()), created
        owners: dict[Draft, tuple[str, str] | None] = {}
        groups: defaultdict[tuple[str, str] | None, list[PodRecord]] = defaultdict(list)
        self._pods: defaultdict[str, list[PodRecord]] = defaultdict(list)
        for record in inventory.pods():
            if record.draft not in owners:
                top = self.ownership.of_pod(record.draft)
                owners[record.draft] = (top.kind, top.key) if top else stated_workload(record.draft)
            groups[owners[record.draft]].append(record)
            self._pods[_short(record.name)].append(record)
        for record in inventory.idle.values():
            groups.setdefault(stated_workload(record.draft), [])
        self._workloads: defaultdict[str, list[Target]] = defaultdict(list)
        self._others: defaultdict[str, list[Target]] = defaultdict(list)
        self.below: defaultdict[Identity, list[Manifest]] = defaultdict(list)
        """The objects that each workload owns."""
        for each in inventory.manifests():
            if top := self.ownership.of_object(each):
                self.below[top.identity].append(each)
            if not is_workload(each):
                self._others[each.name].append(Target(each.kind, each.key, each))
            elif top is None:
                records = tuple(groups.pop((each.kind, each.key), ()))
                self._workloads[each.name].append(Target(each.kind, each.key, each, records))
        for owner, members in groups.items():
            if owner is not None:
                self._workloads[_short(owner[1])].append(Target(*owner, None, tuple(members)))

    def find(self, name: str, *, any_kind: bool = False) -> Target:
        """A workload comes before a pod of its name, and both before an object of `any_kind`, such as a Service."""
        short = _short(name)
        pods = [Target("Pod", record.name, None, (record,)) for record in self._pods.get(short, ())]
        for candidates in (self._workloads.get(short, ()), pods, self._others.get(short, ()) if any_kind else ()):
            found = [each for each in candidates if _answers_to(each, name)]
            if len(found) > 1:
                raise InputError(f"{name!r} could be {listing(map(str, found), 5)}; use one of these names")
            if found:
                return found[0]
        for record in self._created:
            if record.draft.owner and _answers_to(Target("Pod", record.name), name):
                raise InputError(f"{name!r} is a pod that {record.draft.owner.name!r} has yet to create; change that")
        namesakes = [*self._workloads.get(short, ()), *pods]
        hint = suggestion(short, [*self._workloads, *islice(self._pods, 10_000)])
        raise InputError(
            f"there is no workload or pod {name!r}{f'; did you mean {namesakes[0]}?' if namesakes else hint}"
        )


def _short(name: str) -> str:
    return name.rpartition("/")[2]


def _answers_to(target: Target, name: str) -> bool:
    kind, _, rest = name.partition("/")
    names = (_short(target.key), target.key)
    return name in names or (kind.lower() == target.kind.lower() and rest in names)


def _pending(record: PodRecord, name: str = "", draft: Draft | None = None) -> PodRecord:
    return PodRecord(name or record.name, draft or record.draft, record.source, arrival=record.arrival)


def scale(inventory: Inventory, target: Target, replicas: int) -> None:
    if target.manifest is not None:
        inventory.entries[target.manifest.identity] = replace(target.manifest, scale=replicas)
        return
    counted(replicas, str(target))
    if target.kind == "DaemonSet":
        raise InputError(f"{target}: a DaemonSet cannot be scaled: it has a pod on each eligible node")
    live = [each for each in target.records if not each.finished and not each.terminating]
    model = (live or target.records or [inventory.idle[target.key]])[-1]
    for record in sorted(live, key=lambda each: not each.node)[replicas:]:
        del inventory.entries[record.name]
    if replicas == 0:
        inventory.idle[target.key] = model
    draft = model.draft
    if replicas > len(live) and draft.admitted:
        if any(volume.persistent_volume_claim for volume in draft.spec.volumes) and target.kind == "StatefulSet":
            raise InputError(f"{target}: its pods have claims of their own, so add the StatefulSet itself to scale it")
        draft = replace(draft, admitted=False)
    names = (f"{target.key}-{index}" for index in count(len(live) if target.kind == ROW else 0))
    for name in islice((name for name in names if name not in inventory.entries), max(0, replicas - len(live))):
        inventory.entries[name] = _pending(model, name, draft)


def set_requests(inventory: Inventory, target: Target, change: RequestChange) -> None:
    if (manifest := target.manifest) is not None:
        inventory.entries[manifest.identity] = replace(manifest, requests=(*manifest.requests, change))
        return
    if change.role:
        raise InputError(f"{target}: it has no roles")
    drafts: dict[Draft, Draft] = {}
    for record in target.records:
        if record.finished or record.terminating:
            continue
        if record.draft not in drafts:
            with located(str(target)):
                drafts[record.draft] = with_changed_requests(record.draft, change)
        changed = _pending(record, draft=drafts[record.draft])
        is_daemon = target.kind == "DaemonSet"
        inventory.entries[record.name] = replace(changed, target=record.node or record.target) if is_daemon else changed


def with_changed_requests(draft: Draft, change: RequestChange) -> Draft:
    """A table row may ask for a part of a GPU, and so may a change to one."""
    requests, share = dict(change.requests), draft.share
    if draft.row is not None and GPU in requests:
        gpus = parse_quantity(requests[GPU])
        share = GpuShare(ceil(gpus * WHOLE_DEVICE), ceil(gpus * WHOLE_DEVICE)) if 0 < gpus < 1 else None
        requests[GPU] = 0 if share else requests[GPU]
    spec = with_requests(draft.spec, change._replace(requests=requests))
    return replace(draft, spec=spec, share=share, admitted=False)


def remove(inventory: Inventory, directory: Directory, names: Iterable[str]) -> None:
    """Each with all that it owns."""
    for name in names:
        target = directory.find(name, any_kind=True)
        if target.manifest is not None:
            for manifest in (target.manifest, *directory.below[target.manifest.identity]):
                inventory.entries.pop(manifest.identity, None)
        for record in target.records:
            inventory.entries.pop(record.name, None)
        inventory.idle.pop(target.key, None)


def checked_nodes(inventory: Inventory, names: Collection[str]) -> set[str]:
    for name in names:
        if name not in inventory.nodes:
            raise InputError(f"there is no node {name!r}{suggestion(name, inventory.nodes)}")
    return set(names)


def cordon(inventory: Inventory, names: Collection[str], unschedulable: bool) -> None:
    for name in checked_nodes(inventory, names):
        record = inventory.nodes[name]
        taints = tuple(taint for taint in record.node.taints if unschedulable or taint != CORDON)
        inventory.nodes[name] = replace(record, node=replace(record.node, unschedulable=unschedulable, taints=taints))


def is_mirror(record: PodRecord) -> bool:
    draft = record.draft
    return "kubernetes.io/config.mirror" in dict(draft.annotations) or bool(draft.owner and not stated_workload(draft))


def remove_nodes(inventory: Inventory, names: Collection[str]) -> None:
    """Mirror and DaemonSet pods go with their node, and ownerless pods are lost. The rest become pending."""
    gone, lost = checked_nodes(inventory, names), []
    for name in gone:
        del inventory.nodes[name]
    for record in list(inventory.pods()):
        if (record.node or record.target) not in gone:
            continue
        owner, mirror = stated_workload(record.draft), is_mirror(record)
        if owner and owner[0] != "DaemonSet" and not (mirror or record.finished or record.terminating):
            inventory.entries[record.name] = _pending(record)
        elif not (record.finished and owner):
            del inventory.entries[record.name]
            if not (owner or mirror or record.finished or record.terminating):
                lost.append(record.name)
    if lost:
        inventory.warnings.append(f"Nothing owns these pods, so they were lost with their nodes: {listing(lost)}.")


def bind(
    inventory: Inventory, placements: Mapping[str, str], devices: Mapping[str, object], created: Iterable[PodRecord]
) -> None:
    checked_nodes(inventory, set(placements.values()))
    made = {record.name: record for record in created}
    for name, node in placements.items():
        record = made.get(name) or inventory.entries.get(name)
        if not isinstance(record, PodRecord):
            known = [*islice(made, 5000), *(each.name for each in islice(inventory.pods(), 5000))]
            raise InputError(f"there is no pod {name!r}{suggestion(name, known)}")
        numbers = tuple(re.findall("[0-9]+", str(devices.get(name))))
        inventory.entries[name] = replace(record, node=node, phase="Running", devices=numbers)


def in_namespace(inventory: Inventory, namespace: str) -> Inventory:
    """The inventory with another namespace for all that named none."""
    result = inventory.copy()
    result.entries.clear()
    drafts: dict[Draft, Draft] = {}
    for entry in inventory.entries.values():
        if isinstance(entry, Manifest):
            if entry.namespace and not entry.metadata.namespace:
                entry = replace(entry, identity=entry.identity._replace(namespace=namespace), replaced=None)
            result.add_manifest(entry)
        elif entry.draft.implicit_namespace:
            if entry.draft not in drafts:
                row = entry.draft.row
                row = row and replace(row, name=f"{namespace}/{row.name.partition('/')[2]}")
                drafts[entry.draft] = replace(entry.draft, namespace=namespace, row=row)
            name = f"{namespace}/{entry.name.partition('/')[2]}"
            result.add_pod(replace(entry, name=name, draft=drafts[entry.draft]))
        else:
            result.add_pod(entry)
    return result
