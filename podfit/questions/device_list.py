"""The devices of ResourceSlices, for `inspect`."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable

from podfit.encoding.dra.allocations import running_allocations
from podfit.encoding.dra.devices import Device
from podfit.encoding.dra.table import ClaimTable, claim_table
from podfit.encoding.model import Snapshot
from podfit.encoding.nodes import NodeTable
from podfit.output.tables import Table

_COLUMNS: dict[str, type] = {"driver": str, "product": str} | dict.fromkeys(
    ("nodes", "devices", "allocated", "tainted"), int
)
_NAMING_ATTRIBUTES = ("productName", "model", "type", "profile")


def device_list(snapshot: Snapshot) -> Table:
    """A row for each product. The devices of a network count towards no node."""
    totals: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)

    def count(devices: Iterable[tuple[Device, bool]], machines: int, nodes: int) -> None:
        products = set()
        for device, is_allocated in devices:
            products.add(product := (device.driver, _product(device)))
            totals[product].update(
                devices=machines, allocated=machines * is_allocated, tainted=machines * bool(device.taints)
            )
        for product in products:
            totals[product]["nodes"] += nodes

    network = snapshot.network_devices
    if network.devices or any(node.devices for node in snapshot.nodes):
        nodes = NodeTable(snapshot.nodes)
        table = claim_table(snapshot, nodes) or ClaimTable(snapshot, nodes, ())
        allocations, held = running_allocations(table, everywhere=True)
        alike: defaultdict[Hashable, list[int]] = defaultdict(list)
        for row, node in enumerate(snapshot.nodes):
            if node.devices:
                drivers = {device.driver for device in node.devices.devices}
                names = frozenset(f"{driver}/{name}" for driver in drivers for name in _NAMING_ATTRIBUTES)
                alike[allocations.usage_number(row), node.devices.with_only(names)].append(row)
        for rows in alike.values():
            users = allocations.usage_of(rows[0]).users
            own = snapshot.nodes[rows[0]].devices
            assert own is not None
            count(((device, users[at] > 0) for at, device in enumerate(own.devices)), len(rows), len(rows))
        in_use = {grant.device for allocation in held.values() for grants in allocation for grant in grants}
        in_use.update(grant.device for grant in network.reserved)
        count(((device, ~at in in_use) for at, device in enumerate(network.devices)), 1, 0)
    figures = list(_COLUMNS)[2:]
    return Table.of_rows(_COLUMNS, [(*key, *(totals[key][name] for name in figures)) for key in sorted(totals)])


def _product(device: Device) -> str:
    """Such as `NVIDIA A100 mig 1g.5gb`."""
    attributes = (device.attribute(f"{device.driver}/{name}") for name in _NAMING_ATTRIBUTES)
    return " ".join(str(each[2]) for each in attributes if each)
