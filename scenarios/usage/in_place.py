"""Keeps right-sized pods on their nodes, as a resize in place would, so that a running cluster stays one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from podfit.encoding.model import Pod, Snapshot
from podfit.encoding.spec import CPU, MEMORY
from podfit.scenarios.assembly import Assembly
from podfit.scenarios.inventory import Draft, Inventory, PodRecord

_RESOURCES = (CPU, MEMORY)


def keep_in_place(inventory: Inventory, earlier: Inventory, before: Snapshot, after: Assembly) -> None:
    """Each pod that ran `before` and was replaced by a pending one takes that one's size, if its node has the room.

    `earlier` is the inventory of `before`, and `inventory`, which is changed, that of `after`.
    """
    drafts = {record.name: record.draft for record in (*inventory.pods(), *after.created)}
    replaced: dict[Draft, PodRecord] = {}
    for old, new in _with_room(list(_replacements(before, after)), after.snapshot):
        if isinstance(record := earlier.entries.get(old.name), PodRecord):
            inventory.entries[old.name] = replace(record, draft=drafts[new.name])
            replaced[record.draft] = record
    remaining = {pod.name for pod in after.snapshot.pods} | {each.pod.name for each in after.snapshot.refused}
    remaining -= {record.name for record in after.created}
    for pod in before.pods:
        record = inventory.entries.get(pod.name)
        if isinstance(record, PodRecord) and not record.node and pod.name not in remaining:
            del inventory.entries[pod.name]
            replaced[record.draft] = record
    for draft, record in replaced.items():
        if draft.admitted and draft.owner:
            # Only the old pods show what admission adds to new ones, so one of each kind stays as a pod that has ended.
            name = f"{record.name}-before-resize"
            inventory.entries[name] = PodRecord(name, draft, record.source, phase="Failed")


def _replacements(before: Snapshot, assembly: Assembly) -> Iterator[tuple[Pod, Pod]]:
    """Each running pod that has gone, with its namesake or with another pod that its controller has created."""
    after = assembly.snapshot
    created = {record.name for record in assembly.created}
    staying = {pod.name for pod in after.pods if pod.node}
    gone = {pod.name: pod for pod in before.pods if pod.node and not pod.terminating and pod.name not in staying}
    unpaired: defaultdict[object, list[Pod]] = defaultdict(list)
    for pod in after.pods:
        if pod.node:
            continue
        if pod.name in gone and pod.target in ("", gone[pod.name].node):
            yield gone.pop(pod.name), pod
        elif pod.name in created:
            unpaired[_role(pod)].append(pod)
    for pod in gone.values():
        if alike := unpaired[_role(pod)]:
            yield pod, alike.pop()


def _role(pod: Pod) -> tuple[object, ...]:
    """What a pod shares with one that can take its place on its node."""
    template = pod.template
    workload = template.workload and (template.workload.kind, template.workload.name)
    if template.daemon:
        return workload, pod.node or pod.target
    return workload, template.gang, template.task, template.spec.node_selector, template.spec.required_nodes


def _with_room(pairs: Sequence[tuple[Pod, Pod]], after: Snapshot) -> Iterator[tuple[Pod, Pod]]:
    """Every pod keeps what it has and still needs. Those that grow take what is left, DaemonSet pods first."""
    free = {node.name: {name: node.allocatable.get(name, 0) for name in _RESOURCES} for node in after.nodes}
    held = [(pod.node, _requests(pod)) for pod in after.pods if pod.node]
    for old, new in pairs:
        had = _requests(old)
        held.append((old.node, {name: min(had[name], asked) for name, asked in _requests(new).items()}))
    for node, requests in held:
        for name in free.get(node, ()):
            free[node][name] -= requests[name]
    for old, new in sorted(pairs, key=lambda pair: not pair[0].template.daemon):
        if old.node not in free:
            # The input lacks its node, which a caveat goes on saying as long as the pod stays there.
            yield old, new
            continue
        room = free[old.node]
        had = _requests(old)
        more = {name: asked - had[name] for name, asked in _requests(new).items() if asked > had[name]}
        if all(amount <= room[name] for name, amount in more.items()):
            for name, amount in more.items():
                room[name] -= amount
            yield old, new


def _requests(pod: Pod) -> dict[str, int]:
    requests = dict(pod.template.spec.requests)
    return {name: requests.get(name, 0) for name in _RESOURCES}
