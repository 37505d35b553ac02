"""What may be bought for a cluster: a catalog's types or its own, within the zones and kinds that it keeps to."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from podfit.encoding.arrays import UNLIMITED
from podfit.encoding.caveats import listing
from podfit.encoding.errors import InputError
from podfit.encoding.model import Node, NodeType, Snapshot
from podfit.encoding.new_nodes import NewNodes
from podfit.encoding.node_labels import (
    ARCH,
    BETA_FORMS,
    CAPACITY_TYPE,
    INSTANCE_TYPE,
    ON_DEMAND,
    RESERVED,
    SPOT,
    capacity_type_of,
    region_of_zone,
    well_known,
)
from podfit.encoding.node_states import as_new
from podfit.encoding.offerings import Offering, Offerings, price_scale
from podfit.encoding.spec import REGION, ZONE
from podfit.scenarios.catalog import load_catalog
from podfit.scenarios.cluster import Cluster
from podfit.scenarios.formats.prices import PriceUnit, common_unit
from podfit.scenarios.formats.sources import Source
from podfit.scenarios.node_prices import node_prices
from podfit.scenarios.own_types import own_types
from podfit.scenarios.price_sheets.options import CatalogOptions

Names = Sequence[str] | str | None
"""A list of names, or one text with commas between them."""

ANY = "any"
_ARCHITECTURES = ("amd64", "arm64", "arm", "ppc64le", "s390x", "riscv64")
_CAPACITY_TYPES = (ON_DEMAND, SPOT, RESERVED)


@dataclass(frozen=True)
class Offers:
    """What may be bought for a cluster."""

    offerings: Offerings
    snapshot: Snapshot
    """The cluster's, with the warnings and caveats of the catalog and of its new nodes."""
    types: tuple[NodeType, ...]
    """The catalog's rows or the cluster's own types, whether or not they are offered."""
    node_prices: list[float | None]
    """Of each of the cluster's nodes, where it is known. They fit the scale of `offerings`."""
    is_priced: bool
    """False if no price is known, and a node costs its size in cores."""
    notes: list[str]
    """What was left out or assumed, for the answer's warnings."""
    price_unit: PriceUnit
    """The currency and the period of every price here, as far as they are known."""


def offerings_for(
    cluster: Cluster,
    catalog: Source | None,
    *,
    zones: Names = None,
    region: str | None = None,
    arch: Names = None,
    capacity_type: Names = None,
    catalog_options: CatalogOptions | None = None,
) -> Offers:
    """The nodes that may be added to a cluster, as they would be once they have joined it.

    With no `catalog`, the types are those of the cluster's own nodes. The options are those of `size`.
    """
    architectures = _choices("arch", arch, _ARCHITECTURES)
    capacity_types = _choices("capacity_type", capacity_type, _CAPACITY_TYPES)
    chosen_zones = _names("zones", zones) or list(cluster.options.zones)
    snapshot = cluster.snapshot
    new_nodes = NewNodes.of(snapshot)
    notes: list[str] = []
    is_priced = True
    catalog_options = catalog_options or CatalogOptions()
    if catalog is None:
        price_unit = common_unit([catalog_options.price_unit], cluster.inventory.price_unit)
        types, is_priced = own_types(new_nodes, notes)
        rows = list(types)
        prices = [node.price for node in snapshot.nodes]
    else:
        loaded = load_catalog(catalog, snapshot, catalog_options, chosen_zones).priced_like(
            cluster.inventory.price_unit
        )
        price_unit = PriceUnit(loaded.currency, loaded.period)
        snapshot = loaded.noted_in(snapshot)
        types = loaded.types
        rows = _in_region(types, new_nodes, region, chosen_zones)
        rows = [_with_type_and_capacity(row, new_nodes) for row in rows]
        prices = node_prices(snapshot.nodes, [row.node for row in rows])
    rows = _of_architectures(rows, new_nodes, architectures, notes)
    rows = _of_capacity_types(rows, new_nodes, capacity_types, notes)
    offerings = _offerings(rows, new_nodes, chosen_zones, filter(None, prices))
    return Offers(offerings, snapshot, types, prices, is_priced, notes, price_unit)


def _names(option: str, given: Names) -> list[str]:
    texts = [given] if isinstance(given, str) else given or ()
    if not isinstance(texts, Iterable) or not all(isinstance(text, str) for text in texts):
        raise InputError(f"{option}: {given!r} is not a name or a list of names")
    return list(dict.fromkeys(name.strip() for text in texts for name in text.split(",") if name.strip()))


def _choices(option: str, given: Names, known: Sequence[str]) -> set[str]:
    names = {name.lower() for name in _names(option, given)}
    for name in sorted(names - {ANY, *known}):
        raise InputError(f"{option}: {name!r} is not one of {', '.join(known)} and {ANY}")
    return set(known) if ANY in names else names


def _region_of(node: Node) -> str:
    return well_known(node.labels, REGION) or region_of_zone(well_known(node.labels, ZONE))


def _in_region(
    rows: Sequence[NodeType], new_nodes: NewNodes, region: str | None, zones: Sequence[str]
) -> list[NodeType]:
    """The rows of the region that is asked for, or else of the zones' or the cluster's; and those that name none."""
    offered = {_region_of(row.node) for row in rows} - {""}
    if region:
        wanted = {region}
    else:
        wanted = {_region_of(row.node) for row in rows if well_known(row.node.labels, ZONE) in zones}
        wanted = wanted.union(map(region_of_zone, zones)) - {""}
        wanted = wanted or {_region_of(node) for node in new_nodes.machines.nodes} - {""}
    if not wanted and len(offered) > 1:
        raise InputError(f"region: the catalog has prices for {listing(sorted(offered))}; name one with `region`")
    kept = [row for row in rows if not wanted or _region_of(row.node) in ("", *wanted)]
    if rows and not kept:
        raise InputError(
            f"region: the catalog has no price for {listing(sorted(wanted))}, only for {listing(sorted(offered))}; "
            "name one of those with `region` to use its prices"
        )
    return kept


def _with_type_and_capacity(row: NodeType, new_nodes: NewNodes) -> NodeType:
    """A price that does not say is for a node on demand, unless the row names a pool that has none such."""
    name = well_known(row.node.labels, INSTANCE_TYPE) or row.node.name
    node = replace(row.node, labels={INSTANCE_TYPE: name, **row.node.labels})
    if not capacity_type_of(node.labels):
        in_pool = new_nodes.pool_of(node).capacity_types if new_nodes.setup_labels(node.labels) else set()
        capacity_type = next(iter(in_pool)) if len(in_pool) == 1 else ON_DEMAND
        node = replace(node, labels={**node.labels, CAPACITY_TYPE: capacity_type})
    return replace(row, node=node)


def _of_architectures(
    rows: list[NodeType], new_nodes: NewNodes, chosen: Collection[str], notes: list[str]
) -> list[NodeType]:
    """An image may be built for one architecture alone, and the scheduler does not know it."""
    running = new_nodes.workers if new_nodes.workers.nodes else new_nodes.machines
    allowed = chosen or {_arch(node, new_nodes) for node in running.nodes} - {""}
    found = [_arch(row.node, new_nodes) for row in rows]
    offered = sorted(set(found) - {""})
    if not allowed:
        if len(offered) > 1:
            notes.append(
                f"Types of {' and '.join(offered)} are offered, as no node shows what the images run on. "
                f"If some are built for one alone, name it, as in `--arch {offered[0]}`."
            )
        return rows
    if not chosen and (others := [each for each in offered if each not in allowed]):
        notes.append(
            f"The catalog's {' and '.join(others)} types are left out, as the cluster has no such node. "
            f"If the images run there, allow them with `--arch {','.join(sorted({*allowed, *others}))}`."
        )
    return [row for row, arch in zip(rows, found, strict=True) if not arch or arch in allowed]


def _arch(node: Node, new_nodes: NewNodes) -> str:
    return well_known(node.labels, ARCH) or new_nodes.arch_of_type(well_known(node.labels, INSTANCE_TYPE))


def _of_capacity_types(
    rows: list[NodeType], new_nodes: NewNodes, chosen: Collection[str], notes: list[str]
) -> list[NodeType]:
    """With no nodes to go by, spot nodes are bought only if there are no others, or if pods must opt in to them."""
    found = [capacity_type_of(row.node.labels) or ON_DEMAND for row in rows]
    running = new_nodes.workers.capacity_types
    allowed = set(chosen or running or {ON_DEMAND, RESERVED})
    if not chosen and allowed.isdisjoint(found) and (not running or set(found) == {ON_DEMAND}):
        if running and found:
            notes.append("The catalog has only on-demand prices, so new nodes are on demand, unlike the cluster's.")
        return rows
    is_kept = [
        capacity_type in allowed or (not chosen and not running and _keeps_pods_off(row.node))
        for row, capacity_type in zip(rows, found, strict=True)
    ]
    if not chosen and (others := sorted({each for each, kept in zip(found, is_kept, strict=True) if not kept})):
        why = "the cluster has no such node" if running else "they were not asked for"
        option = ",".join(sorted({*allowed.intersection(found), *others}))
        notes.append(
            f"The catalog's {' and '.join(others)} prices are left out, as {why}. "
            f"Allow them with `--capacity-type {option}`."
        )
    return [row for row, kept in zip(rows, is_kept, strict=True) if kept]


def _keeps_pods_off(node: Node) -> bool:
    return any(taint.effect != "PreferNoSchedule" for taint in node.taints)


def _offerings(
    rows: Sequence[NodeType], new_nodes: NewNodes, chosen_zones: Sequence[str], other_prices: Iterable[float]
) -> Offerings:
    """Each row in its own zone, or else in each of the zones. Rows that differ only by zone are one type."""
    zones = chosen_zones or sorted(new_nodes.machines.values(ZONE)) or [""]
    numbers: dict[object, int] = {}
    most: defaultdict[int, int] = defaultdict(int)
    offerings = []
    for row in rows:
        own_zone = well_known(row.node.labels, ZONE)
        if row.max_count == 0 or (own_zone and chosen_zones and own_zone not in chosen_zones):
            continue
        labels = {key: value for key, value in row.node.labels.items() if key not in (ZONE, BETA_FORMS[ZONE])}
        node = new_nodes.completed(replace(as_new(row.node), labels=labels))
        key = (node.name, frozenset(labels.items()), frozenset(node.allocatable.items()), node.taints)
        number = numbers.setdefault(key, len(numbers))
        most[number] = min(most[number] + (UNLIMITED if row.max_count is None else row.max_count), UNLIMITED)
        offerings += [Offering(new_nodes.in_zone(node, zone), number) for zone in ([own_zone] if own_zone else zones)]
    scale = price_scale([*other_prices, *(offering.node.price or 0 for offering in offerings)])
    return Offerings(offerings, np.array(list(most.values()), np.int64), scale)
