"""The `devices` column of a catalog or a table of nodes: what a node's drivers would publish."""

from __future__ import annotations

import re
import shlex

from podfit.encoding.dra.devices import MILLI, Attribute, Device, DeviceCapacity, DeviceSet
from podfit.encoding.errors import InputError
from podfit.encoding.quantities import quantity_value

_MOST_DEVICES = 4096
_FORM = "as in `8 gpu.nvidia.com type=gpu productName='NVIDIA H100' memory=80Gi`"


def parse_devices(text: str) -> DeviceSet | None:
    """Groups are separated by `;`. Each is a number, a driver, and `name=value` for attributes and capacities."""
    devices: list[Device] = []
    for group in filter(str.strip, text.split(";")):
        try:
            words = shlex.split(group)
        except ValueError:
            raise InputError(f"a quote is not closed in {group.strip()[:60]!r}") from None
        if words == ["0"]:
            continue
        if (
            len(words) < 2
            or not re.fullmatch("[0-9]{1,9}", words[0])
            or not re.fullmatch(r"[a-z0-9.-]+\.[a-z]+", words[1])
        ):
            raise InputError(f"expected a number and a driver, {_FORM}")
        if len(devices) + int(words[0]) > _MOST_DEVICES:
            raise InputError(f"a node can have {_MOST_DEVICES:,} devices at most")
        devices += [_device(words[1], words[2:])] * int(words[0])
    devices.sort(key=lambda device: device.driver)
    return DeviceSet(tuple(devices), tuple((False, each.driver, "") for each in devices)) if devices else None


def _device(driver: str, pairs: list[str]) -> Device:
    """A number with a unit, such as 80Gi, is a capacity. The type of an attribute follows from how it is written."""
    attributes: list[Attribute] = []
    capacities = []
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not key or not equals:
            raise InputError(f"expected name=value and found {pair[:60]!r}; quote a value that has spaces, {_FORM}")
        name = key if "/" in key else f"{driver}/{key}"
        if re.fullmatch("-?[0-9]{1,18}", value):
            attributes.append((name, "int", int(value)))
        elif value.lower() in ("true", "false"):
            attributes.append((name, "bool", value.lower() == "true"))
        elif re.fullmatch(r"[0-9]+\.[0-9]+\.[0-9]+", value):
            attributes.append((name, "version", value))
        elif value[-1:].isalpha() and (amount := quantity_value(value)) is not None:
            capacities.append(DeviceCapacity(key, int(amount * MILLI)))
        else:
            attributes.append((name, "string", value))
    return Device(driver, tuple(attributes), tuple(capacities))
