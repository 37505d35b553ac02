"""The free GPUs that pods get by claims, and the free MIG partitions, for `fragmentation`."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from podfit.encoding.dra.allocations import Allocations, running_allocations
from podfit.encoding.dra.devices import Device, Grant
from podfit.encoding.dra.gpus import (
    MIG_RESOURCE,
    compute_slices,
    is_whole_gpu,
    mig_profile,
    slices_of_parent,
    slices_of_plugin_gpus,
)
from podfit.encoding.dra.table import NO_CLAIMS, ClaimTable
from podfit.encoding.dra.usage import DeviceUsage
from podfit.encoding.model import Node
from podfit.encoding.spec import GPU, WHOLE_DEVICE
from podfit.solver.prepared import Prepared
from podfit.solver.running import Running


class FreeDevices(NamedTuple):
    """The free devices of one node, beside the whole GPUs of its device plugin."""

    installed: int
    whole: int
    gaps: list[int]
    """The thousandths that are left of each GPU that is partitioned or shared, and not free as a whole."""
    partitions: Counter[str]
    """For each MIG profile, how many more there could be if no other were asked for."""


def free_devices(prepared: Prepared, running: Running) -> dict[int, FreeDevices]:
    """By node, for those that have any such device."""
    nodes = prepared.snapshot.nodes
    resources = prepared.encoding.resources
    allocations = _allocations(prepared, running) if any(node.devices for node in nodes) else None
    known: dict[Hashable, FreeDevices] = {}
    found = {}
    for row, node in enumerate(nodes):
        if allocations and node.devices and not node.allocatable.get(GPU):
            parents = _parents(node.devices.devices)
            key = (allocations.usage_number(row), node.devices.hardware, parents)
            if key not in known:
                known[key] = _claimed(node.devices.devices, parents, allocations.usage_of(row))
            if known[key].installed:
                found[row] = known[key]
        if row not in found and (names := [name for name in node.allocatable if name.startswith(MIG_RESOURCE)]):
            free = {
                name: max(int(running.state.free[row, resources.names.index(name)]), 0)
                if name in resources.names
                else node.allocatable[name]
                for name in names
            }
            found[row] = _of_plugin(node, free)
    return found


def _allocations(prepared: Prepared, running: Running) -> Allocations:
    """With the devices of every pod, also where they are otherwise only counted."""
    claims = prepared.encoding.claims
    if claims is None:
        return Allocations(ClaimTable(prepared.snapshot, prepared.encoding.nodes, ()))
    allocations, _ = running_allocations(claims.table, everywhere=True)
    placed = running.bindings[len(prepared.bound) :]
    for kind, node in zip(claims.kind_of[placed.signature].tolist(), placed.node.tolist(), strict=True):
        if kind != NO_CLAIMS:
            allocations.take(None, kind, node)
    return allocations


def _parents(devices: Iterable[Device]) -> tuple[int, ...]:
    """For each device, a number for the GPU that it is, or is a partition of."""
    numbers: dict[Hashable, int] = {}
    parents = []
    for index, device in enumerate(devices):
        parent: Hashable = (index,) if is_whole_gpu(device) else device.attribute(f"{device.driver}/parentUUID")
        parents.append(
            numbers.setdefault(device.counters[0][0].counter_set if device.counters else parent, len(numbers))
        )
    return tuple(parents)


def _claimed(devices: tuple[Device, ...], parents: tuple[int, ...], usage: DeviceUsage) -> FreeDevices:
    """A tainted device is not free."""
    by_parent = defaultdict(list)
    for number, device in enumerate(devices):
        if is_whole_gpu(device) or mig_profile(device):
            by_parent[parents[number]].append(number)
    whole = 0
    gaps = []
    partitions: Counter[str] = Counter()
    for numbers in by_parent.values():
        healthy = [number for number in numbers if not devices[number].taints]
        profiles = {number: profile for number in healthy if (profile := mig_profile(devices[number]))}
        for profile in {mig_profile(devices[number]) for number in numbers} - {""}:
            partitions[profile] += len(_one_by_one(usage, [each for each in profiles if profiles[each] == profile]))
        gpus = [number for number in healthy if number not in profiles]
        if any(map(usage.is_free, gpus)):
            whole += 1
        elif profiles:
            largest_first = sorted(profiles, key=lambda number: -compute_slices(profiles[number]))
            slices = sum(compute_slices(profiles[number]) for number in _one_by_one(usage, largest_first))
            gaps += _in_gpus(slices, min(slices_of_parent(devices[number]) for number in numbers))
        else:
            gaps += [_part_left(usage, number) for number in gpus if devices[number].is_shared]
    return FreeDevices(len(by_parent), whole, gaps, partitions)


def _one_by_one(usage: DeviceUsage, numbers: Iterable[int]) -> list[int]:
    """Those of the devices that can be allocated in that order. `usage` ends unchanged."""
    taken = []
    for number in numbers:
        if usage.is_free(number):
            usage.charge_counters(usage.layout.devices[number], 1)
            usage.record(Grant(number), 1)
            taken.append(number)
    for number in taken:
        usage.charge_counters(usage.layout.devices[number], -1)
        usage.record(Grant(number), -1)
    return taken


def _part_left(usage: DeviceUsage, number: int) -> int:
    """The part that is left of a shared device, by the capacity of which least is left."""
    capacities = (each for each in usage.layout.devices[number].capacities if each.value)
    left = (WHOLE_DEVICE * (each.value - usage.consumed[number, each.name]) // each.value for each in capacities)
    return max(min(left, default=0), 0)


def _of_plugin(node: Node, free: dict[str, int]) -> FreeDevices:
    """A device plugin counts the partitions of each profile, and does not say which GPU each is on."""
    installed = sum(compute_slices(name) * node.allocatable[name] for name in free)
    per_gpu = slices_of_plugin_gpus(node)
    gaps = _in_gpus(sum(compute_slices(name) * count for name, count in free.items()), per_gpu)
    partitions = Counter({name.removeprefix(MIG_RESOURCE): count for name, count in free.items()})
    return FreeDevices(-(-installed // per_gpu), 0, gaps, partitions)


def _in_gpus(slices: int, per_gpu: int) -> list[int]:
    """That many compute slices, as thousandths of as few GPUs as have them."""
    full, rest = divmod(min(slices, 2**10), per_gpu)
    return [WHOLE_DEVICE] * full + [rest * WHOLE_DEVICE // per_gpu]
