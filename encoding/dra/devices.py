"""The devices of ResourceSlices. Capacities and counters are in thousandths of their unit.

A device's *number* is its index among its node's own devices, or `~index` among those of the network.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

from msgspec import Struct, structs

from podfit.encoding.spec import Amounts, NodeTerm, Taint, Value

MILLI = 1000
AttributeType: TypeAlias = Literal["int", "bool", "string", "version", "unknown"]
Attribute: TypeAlias = tuple[str, AttributeType, int | str]
"""The name with its domain, the type and the value."""


class DeviceCapacity(Value, frozen=True):
    """An amount that a device has, and its `requestPolicy`."""

    name: str
    """As the driver writes it, with or without a domain. A request must write it the same way."""
    value: int
    default: int | None = None
    valid_values: tuple[int, ...] = ()
    least: int | None = None
    most: int | None = None
    step: int | None = None

    def consumed_by(self, asked: int | None) -> int | None:
        """What a request takes once it is rounded up to the policy; None if the policy refuses it."""
        if asked is None:
            return self.value if self.default is None else self.default
        if self.least is not None:
            asked = max(asked, self.least)
            if self.step:
                asked += (self.least - asked) % self.step
            return asked if self.most is None or asked <= self.most else None
        if self.valid_values:
            return next((each for each in self.valid_values if each >= asked), None)
        return asked


class CounterId(NamedTuple):
    """One counter of a set that several devices draw on, such as the memory of a GPU that can be partitioned."""

    counter_set: int
    """Numbered like the devices: from 0 on a node, and from -1 downwards in the network."""
    name: str


class Device(Struct, frozen=True, gc=False, cache_hash=True):
    """One device, without its name."""

    driver: str
    attributes: tuple[Attribute, ...] = ()
    capacities: tuple[DeviceCapacity, ...] = ()
    counters: tuple[tuple[CounterId, int], ...] = ()
    """What it consumes while it is allocated."""
    taints: tuple[Taint, ...] = ()
    """Those that keep requests off."""
    is_shared: bool = False
    """`allowMultipleAllocations`."""
    binds_to_node: bool = False
    nodes: tuple[NodeTerm, ...] | None = None
    """For a device of the network, the nodes that reach it; None for all."""
    slice_number: int = 0
    """Equal for the devices of one ResourceSlice."""
    is_understood: bool = True
    """False if it takes from its node's own resources, which is not modelled."""

    def attribute(self, name: str) -> Attribute | None:
        return next((each for each in self.attributes if each[0] == name), None)

    def with_only(self, names: frozenset[str] | None) -> Device:
        """Without the attributes that nothing reads, such as a serial number. None stands for all names."""
        if names is None:
            return self
        return structs.replace(self, attributes=tuple([each for each in self.attributes if each[0] in names]))


class Grant(NamedTuple):
    """A device that a claim has been given."""

    device: int
    consumed: Amounts = ()
    """What it takes of each capacity of a shared device."""


Allocation: TypeAlias = tuple[tuple[Grant, ...], ...]
"""The grants of each claim of a pod. Admin access holds nothing, and has no grant."""
PoolOrder: TypeAlias = tuple[bool, str, str]
"""The allocator tries pools in this order: whether they have binding conditions, the driver, and the name."""


@dataclass(frozen=True)
class DeviceSet:
    """The devices of one node, or all that several nodes reach, in the order in which the allocator tries them."""

    devices: tuple[Device, ...] = ()
    pools: tuple[PoolOrder, ...] = ()
    """The pool of each device."""
    counters: tuple[tuple[CounterId, int], ...] = ()
    reserved: tuple[Grant, ...] = ()
    """Held by claims that no pod of the cluster accounts for, so that nothing frees them."""
    _reduced: dict[frozenset[str] | None, tuple[Device, ...]] = field(default_factory=dict, compare=False, repr=False)

    def with_only(self, names: frozenset[str] | None) -> tuple[Device, ...]:
        """`Device.with_only` for each device."""
        if names not in self._reduced:
            self._reduced[names] = tuple([device.with_only(names) for device in self.devices])
        return self._reduced[names]

    def as_new(self) -> DeviceSet:
        """What a new machine of the same kind has: nothing is allocated, and no device is tainted."""
        if not self.reserved and not any(device.taints for device in self.devices):
            return self
        healthy = tuple(structs.replace(device, taints=()) for device in self.devices)
        return replace(self, devices=healthy, reserved=(), _reduced={})

    @cached_property
    def hardware(self) -> tuple[Device, ...]:
        """Equal for machines of one kind: the devices without the attributes that do not name their product."""
        drivers = {device.driver for device in self.devices}
        names = frozenset(f"{driver}/{name}" for driver in drivers for name in ("type", "profile", "productName"))
        return self.as_new().with_only(names)


class HeldDevices(Value, frozen=True):
    """What is known of the devices of a bound pod. It holds only while the pod is on that node."""

    node: str
    allocation: Allocation | None = None
    """None if the input does not show it. The allocator's choice is then worked out."""
    turn: int = 0
    """Pods whose allocations are worked out take their devices in this order."""
    missing: Literal["", "allocation", "claim"] = ""
    """What the input lacks of a pod that really runs: which devices it has, or even what it has asked for."""
