"""What-ifs, as changes to an inventory."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import reduce
from itertools import chain, count, islice
from math import ceil

from msgspec.structs import replace

from podfit.encoding.errors import InputError
from podfit.encoding.model import ROW, Node
from podfit.encoding.nodes import CORDON
from podfit.encoding.queues import ADMISSION_GATE
from podfit.encoding.spec import GPU, WHOLE_DEVICE, GpuShare
from podfit.scenarios import merging
from podfit.scenarios.formats.decoding import located
from podfit.scenarios.formats.quantity import parse_quantity
from podfit.scenarios.inventory import (
    Draft,
    HeldGpu,
    Identity,
    Inventory,
    Manifest,
    NodeRecord,
    PodRecord,
    RequestChange,
)
from podfit.scenarios.kinds import api
from podfit.scenarios.names import Candidate, find_nodes, lookup, not_found, short_name
from podfit.scenarios.operators.making import made_by
from podfit.scenarios.targets import Target, TargetIndex
from podfit.scenarios.workloads.drafts import with_requests
from podfit.scenarios.workloads.expansion import checked_pod_count


def _is_replica(record: PodRecord) -> bool:
    """Whether a pod counts towards the size of a workload that is known only by its pods."""
    return record.awaits_replacement or not (record.finished or record.terminating)


def scale(inventory: Inventory, target: Target, replicas: int) -> list[str]:
    """Returns the names of the pods that it adds itself, for a workload that has no controller to create them."""
    if target.manifest is not None:
        inventory.entries[target.manifest.identity] = replace(target.manifest, scale=replicas)
        return []
    checked_pod_count(replicas, str(target))
    if target.kind == "DaemonSet":
        raise InputError(f"{target}: a DaemonSet cannot be scaled: it has a pod on each eligible node")
    live = [each for each in target.records if _is_replica(each)]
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
    added = list(islice((name for name in names if name not in inventory.entries), max(0, replicas - len(live))))
    for name in added:
        inventory.entries[name] = model.as_pending(name, draft)
    return added


def set_requests(inventory: Inventory, target: Target, *changes: RequestChange) -> None:
    if (manifest := target.manifest) is not None:
        inventory.entries[manifest.identity] = replace(manifest, requests=(*manifest.requests, *changes))
        return
    if any(change.role for change in changes):
        raise InputError(f"{target}: it has no roles")
    drafts: dict[Draft, Draft] = {}
    for record in target.records:
        if not _is_replica(record):
            continue
        if record.draft not in drafts:
            with located(str(target)):
                drafts[record.draft] = reduce(with_changed_requests, changes, record.draft)
        changed = record.as_pending(draft=drafts[record.draft])
        is_daemon = target.kind == "DaemonSet"
        inventory.entries[record.name] = replace(changed, target=record.node or record.target) if is_daemon else changed


def with_changed_requests(draft: Draft, change: RequestChange) -> Draft:
    """A table row may ask for a part of a GPU, and so may a change to one."""
    if draft.copied:
        raise InputError("a copy that headroom placed cannot be changed; change what was copied, and ask again")
    requests = dict(change.requests)
    share = draft.share
    if draft.row is not None and GPU in requests:
        gpus = parse_quantity(requests[GPU])
        share = GpuShare(ceil(gpus * WHOLE_DEVICE), ceil(gpus * WHOLE_DEVICE)) if 0 < gpus < 1 else None
        requests[GPU] = 0 if share else requests[GPU]
    spec = with_requests(draft.spec, change._replace(requests=requests))
    return replace(draft, spec=spec, share=share, admitted=False, whole_job=None)


def remove(inventory: Inventory, targets: TargetIndex, names: Iterable[str]) -> None:
    """Each with all that it owns."""
    for name in names:
        target = targets.find(name, any_kind=True)
        if target.manifest is not None and target.manifest.operated:
            made = made_by(target.manifest, inventory.manifests())
            remove(inventory, targets, [f"{each.kind}/{each.key}" for each in made])
        if target.manifest is not None:
            for manifest in (target.manifest, *targets.owned[target.manifest.identity]):
                inventory.entries.pop(manifest.identity, None)
        for record in target.records:
            inventory.entries.pop(record.name, None)
        inventory.idle.pop(target.key, None)


def requeue(inventory: Inventory, pods: Iterable[str], workloads: Iterable[str]) -> None:
    """Takes pods off their nodes, and drops the Workload objects of Kueue's with those `namespace/name`s."""
    for name in pods:
        record = inventory.entries.get(name)
        if isinstance(record, PodRecord) and record.node:
            gated = replace(record.draft.spec, scheduling_gates=(api.Named(ADMISSION_GATE),))
            inventory.entries[name] = record.as_pending(draft=replace(record.draft, spec=gated))
            inventory.pods_changed = True
    for key in workloads:
        inventory.entries.pop(Identity("kueue.x-k8s.io", "Workload", *key.split("/")), None)


def add_bought_nodes(inventory: Inventory, nodes: Iterable[Node]) -> None:
    """Adds nodes as the search had them, with their attach limits and less what their static pods take."""
    inventory.nodes.update((node.name, NodeRecord(node, "the answer", is_bought=True)) for node in nodes)


def cordon(inventory: Inventory, names: Collection[str], unschedulable: bool) -> None:
    for name in find_nodes(names, inventory.nodes):
        record = inventory.nodes[name]
        taints = tuple(taint for taint in record.node.taints if unschedulable or taint != CORDON)
        inventory.nodes[name] = replace(record, node=replace(record.node, unschedulable=unschedulable, taints=taints))


def bind(
    inventory: Inventory, placements: Mapping[str, str], devices: Mapping[str, object], created: Iterable[PodRecord]
) -> None:
    inventory.pods_changed |= bool(placements)
    node_named = {name: find_nodes([name], inventory.nodes)[0] for name in set(placements.values())}
    records = {record.name: record for record in (*inventory.pods(), *created)}
    namesakes: defaultdict[str, list[Candidate[PodRecord]]] = defaultdict(list)
    if not records.keys() >= placements.keys():
        for record in records.values():
            namesakes[short_name(record.name)].append(Candidate("Pod", record.name, record))
    first_turn = 1 + max((record.turn for record in records.values()), default=0)
    for turn, (name, node) in enumerate(placements.items(), first_turn):
        if name in records:
            record = records[name]
        elif found := lookup(name, namesakes.get(short_name(str(name)), ())):
            record = found.value
        else:
            raise not_found(name, chain(*namesakes.values()), "pod")
        numbers = tuple(map(HeldGpu, re.findall("[0-9]+", str(devices.get(name)))))
        inventory.entries[record.name] = replace(
            record, node=node_named[node], phase="Running", devices=numbers, turn=turn
        )


def in_namespace(inventory: Inventory, namespace: str) -> Inventory:
    """The inventory with another namespace for all that named none."""
    result = inventory.copy()
    result.entries.clear()
    drafts: dict[Draft, Draft] = {}
    for entry in inventory.entries.values():
        if isinstance(entry, Manifest):
            if entry.namespace and not entry.metadata.namespace:
                entry = replace(entry, identity=entry.identity._replace(namespace=namespace), replaced=None)
            merging.add_manifest(result, entry)
        elif entry.draft.implicit_namespace:
            if entry.draft not in drafts:
                row = entry.draft.row
                row = row and replace(row, name=f"{namespace}/{row.name.partition('/')[2]}")
                drafts[entry.draft] = replace(entry.draft, namespace=namespace, row=row)
            name = f"{namespace}/{entry.name.partition('/')[2]}"
            merging.add_pod(result, replace(entry, name=name, draft=drafts[entry.draft]))
        else:
            merging.add_pod(result, entry)
    return result
