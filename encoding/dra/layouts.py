"""Group the nodes whose devices no claim can tell apart."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from podfit.encoding.arrays import Ints
from podfit.encoding.dra.devices import Attribute, CounterId, Device, DeviceSet, Grant
from podfit.encoding.dra.selectors import attributes_read, verdict
from podfit.encoding.nodes import NodeTable, tolerates
from podfit.encoding.spec import Amounts, DeviceClaim, DeviceRequest

_NO_DEVICES = DeviceSet()


@dataclass(frozen=True, eq=False)
class DeviceLayout:
    """The devices that some nodes each reach."""

    devices: Mapping[int, Device]
    """By number, in the order in which the allocator tries them."""
    counters: Mapping[CounterId, int]
    reserved: tuple[Grant, ...]
    by_plugin: frozenset[str]
    """The extended resources that these nodes have as allocatable, so that no class serves them here."""
    _selected: dict[DeviceRequest, dict[int, Amounts]] = field(default_factory=dict)
    _usable: dict[DeviceRequest, list[int]] = field(default_factory=dict)

    def selected(self, request: DeviceRequest) -> dict[int, Amounts]:
        """The devices that pass a request's selectors and are large enough, with what it would consume of each."""
        if request not in self._selected:
            passing = {device for device in self.distinct if verdict(request.selectors, device).passes}
            consumed = {device: _consumed(request, device) for device in passing}
            self._selected[request] = {
                number: amounts
                for number, device in self.devices.items()
                if (amounts := consumed.get(device)) is not None
            }
        return self._selected[request]

    def usable(self, request: DeviceRequest) -> list[int]:
        """The selected devices that the request could get while no pod runs. Empty if they are too few."""
        if request not in self._usable:
            selected = self.selected(request)
            usable = [
                number
                for number in selected
                if self.is_tolerated(request, number) and (request.admin_access or number not in self._taken_for_good)
            ]
            self._usable[request] = usable if len(usable) >= (request.count or len(selected)) else []
        return self._usable[request]

    def is_tolerated(self, request: DeviceRequest, number: int) -> bool:
        return all(tolerates(request.tolerations, taint) for taint in self.devices[number].taints)

    def is_plain(self, number: int) -> bool:
        """Whether a device is all that its claim takes, and only this node's pods can take it."""
        device = self.devices[number]
        return number >= 0 and not device.is_shared and not device.counters

    def needs_devices(self, claim: DeviceClaim) -> bool:
        return claim.extended_resource not in self.by_plugin

    @cached_property
    def distinct(self) -> tuple[Device, ...]:
        return tuple(dict.fromkeys(self.devices.values()))

    @cached_property
    def _taken_for_good(self) -> set[int]:
        return {grant.device for grant in self.reserved if not self.devices[grant.device].is_shared}


def _consumed(request: DeviceRequest, device: Device) -> Amounts | None:
    """None if the device cannot give that much. Of a device that is not shared nothing is listed."""
    asked = dict(request.capacity)
    if not asked and not device.is_shared:
        return ()
    consumed = []
    for capacity in device.capacities:
        amount = capacity.consumed_by(asked.pop(capacity.name, None))
        if amount is None or amount > capacity.value:
            return None
        consumed.append((capacity.name, amount))
    if asked:
        return None
    return tuple(sorted(consumed)) if device.is_shared else ()


def requests_of(claims: Iterable[DeviceClaim]) -> list[DeviceRequest]:
    """The device requests of the claims, with every alternative of each first-available list."""
    return [request for claim in claims for alternatives in claim.requests for request in alternatives]


def layouts_of(
    nodes: NodeTable, network: DeviceSet, claims: Collection[DeviceClaim]
) -> tuple[list[DeviceLayout], Ints]:
    """The layouts as those claims see them, and (nodes,) the layout of each node."""
    read = [attributes_read(each) for request in requests_of(claims) for each in request.selectors]
    by_value = None if None in read else frozenset(name for names in read for name in names or ())
    compared = frozenset(each.attribute for claim in claims for each in claim.constraints)
    names = None if by_value is None else by_value | compared
    only_compared = frozenset[str]() if by_value is None else compared - by_value
    resources = {claim.extended_resource for claim in claims} - {""}

    remote = network.with_only(names)
    remote_values = {each for device in remote for each in device.attributes}
    scopes = list(dict.fromkeys(device.nodes for device in remote))
    in_scope = np.array([nodes.match_any(each) for each in scopes], bool).reshape(len(scopes), len(nodes)).T.tolist()
    remote_pools = sorted(set(network.pools))

    numbers: dict[Hashable, int] = {}
    layouts: list[DeviceLayout] = []
    layout_of = []
    for node, reaches in zip(nodes.nodes, in_scope, strict=True):
        own = node.devices or _NO_DEVICES
        local = own.with_only(names)
        if only_compared:
            local = _numbered(local, only_compared, remote_values)
        by_plugin = frozenset([name for name in resources if node.allocatable.get(name)])
        among_remote = tuple([tuple([pool < each for each in remote_pools]) for pool in own.pools]) if remote else ()
        key = (local, own.counters, own.reserved, by_plugin, tuple(reaches), among_remote)
        number = numbers.setdefault(key, len(numbers))
        if number == len(layouts):
            reached = {scope for scope, is_reached in zip(scopes, reaches, strict=True) if is_reached}
            layouts.append(_layout(own, local, network, remote, reached, by_plugin))
        layout_of.append(number)
    return layouts, np.array(layout_of, np.int64)


def _layout(
    own: DeviceSet,
    local: tuple[Device, ...],
    network: DeviceSet,
    remote: tuple[Device, ...],
    reached: Collection[object],
    by_plugin: frozenset[str],
) -> DeviceLayout:
    """Devices that the node does not reach are left out. The reserved ones among them still consume their counters."""
    rows = [(own.pools[index], index, index, device) for index, device in enumerate(local)]
    rows += [
        (network.pools[index], index, ~index, device) for index, device in enumerate(remote) if device.nodes in reached
    ]
    devices = {number: device for _, _, number, device in sorted(rows, key=lambda row: row[:2])}
    counters = dict(own.counters + network.counters)
    for number in {grant.device for grant in network.reserved} - devices.keys():
        for counter, amount in remote[~number].counters:
            counters[counter] -= amount
    reserved = tuple(grant for grant in own.reserved + network.reserved if grant.device in devices)
    return DeviceLayout(devices, counters, reserved, by_plugin)


def _numbered(devices: tuple[Device, ...], names: frozenset[str], kept: Collection[Attribute]) -> tuple[Device, ...]:
    """With numbers for the values of attributes that are only compared, so that a parent's UUID splits no layout."""
    numbers: dict[Attribute, Attribute] = {}

    def numbered(attribute: Attribute) -> Attribute:
        if attribute[0] not in names or attribute in kept:
            return attribute
        return numbers.setdefault(attribute, (attribute[0], "unknown", len(numbers)))

    return tuple([replace(device, attributes=tuple(map(numbered, device.attributes))) for device in devices])
