"""What may be bought for a cluster: a catalog's types or its own, within the zones and kinds that it keeps to."""

from __future__ import annotations

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from podfit.encoding.arrays import UNLIMITED, Ints
from podfit.encoding.caveats import Caveat, caveat, listing
from podfit.encoding.errors import InputError
from podfit.encoding.model import Node, NodeType, Snapshot
from podfit.encoding.new_nodes import NewNodes
from podfit.encoding.node_labels import (
    ARCH,
    BETA_FORMS,
    CAPACITY_TYPE,
    INSTANCE_TYPE,
    KARPENTER_POOL,
    ON_DEMAND,
    POOL_KEYS,
    RESERVED,
    SPOT,
    capacity_type_of,
    is_aws_zone_id,
    well_known,
)
from podfit.encoding.node_states import as_new
from podfit.encoding.offerings import Offering, Offerings, SharedLimit, price_scale
from podfit.encoding.spec import ZONE, Requirement
from podfit.scenarios.buying.allowed_kinds import CandidateType, in_region, of_architectures, of_capacity_types
from podfit.scenarios.buying.catalog import load_catalog
from podfit.scenarios.buying.karpenter_pools import KarpenterPool, KarpenterPools
from podfit.scenarios.buying.node_prices import node_prices
from podfit.scenarios.buying.own_types import own_types
from podfit.scenarios.caveats.unstated_facts import UnstatedFacts
from podfit.scenarios.cluster import Cluster
from podfit.scenarios.formats.prices import PriceUnit, common_unit
from podfit.scenarios.formats.quantity import format_amount
from podfit.scenarios.formats.sources import Source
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
    former_prices: list[float | None]
    """Of each node that the what-if `new_fleet` took away, where it is known."""


def offerings_for(
    cluster: Cluster,
    catalog: Source | None,
    *,
    zones: Names = None,
    region: str | None = None,
    arch: Names = None,
    capacity_type: Names = None,
    catalog_options: CatalogOptions | None = None,
    moves_pods: bool = False,
) -> Offers:
    """The nodes that may be added to a cluster, as they would be once they have joined it.

    With no `catalog`, the types are those of the cluster's own nodes. The options are those of `size`.
    `moves_pods` says that running pods may come to the new nodes, and not only pending ones.
    """
    architectures = _choices("arch", arch, _ARCHITECTURES)
    capacity_types = _choices("capacity_type", capacity_type, _CAPACITY_TYPES)
    chosen_zones = _names("zones", zones) or list(cluster.options.zones)
    snapshot = cluster.snapshot
    pools = KarpenterPools(cluster.inventory, snapshot)
    new_nodes = NewNodes.of(snapshot, _pool_requirements(pools))
    notes: list[str] = []
    is_priced = True
    catalog_options = catalog_options or CatalogOptions()
    if catalog is None:
        price_unit = common_unit([catalog_options.price_unit], cluster.inventory.price_unit)
        types, is_priced = own_types(new_nodes, notes)
        rows = list(types)
    else:
        loaded = load_catalog(catalog, snapshot, catalog_options, chosen_zones).priced_like(
            cluster.inventory.price_unit
        )
        price_unit = PriceUnit(loaded.currency, loaded.period)
        snapshot = loaded.noted_in(snapshot)
        types = loaded.types
        rows = [_with_type_label(row) for row in in_region(types, new_nodes, region, chosen_zones)]
    builder = _OfferBuilder(new_nodes, pools, chosen_zones, notes)
    priced_rows = [] if catalog is None else [builder.as_priced(row.node) for row in rows]
    prices = node_prices(snapshot.nodes, priced_rows)
    former_prices = node_prices(snapshot.former.nodes, priced_rows) if snapshot.former else []
    candidates = builder.candidates(rows, are_own=catalog is None)
    candidates = of_architectures(candidates, new_nodes, architectures, notes)
    candidates = of_capacity_types(candidates, new_nodes, capacity_types, notes)
    offerings = builder.offerings(candidates, filter(None, prices))
    caveats = (*builder.caveats, *_unstated(snapshot, candidates, moves_pods))
    snapshot = dataclasses.replace(snapshot, caveats=snapshot.caveats + caveats)
    return Offers(offerings, snapshot, types, prices, is_priced, notes, price_unit, former_prices)


def _names(option: str, given: Names) -> list[str]:
    if given is None:
        return []
    texts = [given] if isinstance(given, str) else given
    if not isinstance(texts, Iterable) or not all(isinstance(text, str) for text in texts):
        raise InputError(f"{option}: {given!r} is not a name or a list of names")
    return list(dict.fromkeys(name.strip() for text in texts for name in text.split(",") if name.strip()))


def _choices(option: str, given: Names, known: Sequence[str]) -> set[str]:
    names = {name.lower() for name in _names(option, given)}
    if unknown := names - {ANY, *known}:
        raise InputError(f"{option}: {min(unknown)!r} is not one of {', '.join(known)} and {ANY}")
    return set(known) if ANY in names else names


def _pool_requirements(pools: KarpenterPools) -> Iterator[Requirement]:
    """What the NodePools ask of the labels that describe a machine."""
    for pool in pools.by_name.values():
        yield Requirement(KARPENTER_POOL, "Exists")
        yield from (each for each in pool.requirements if each.key != ARCH)


def _with_type_label(row: NodeType) -> NodeType:
    name = well_known(row.node.labels, INSTANCE_TYPE) or row.node.name
    return replace(row, node=replace(row.node, labels={INSTANCE_TYPE: name, **row.node.labels}))


def _unstated(snapshot: Snapshot, candidates: Sequence[CandidateType], moves_pods: bool) -> Iterator[Caveat]:
    """Caveats for what pods ask of a node and the candidates do not state.

    One that may hide capacity bears on any answer, and the rest only on an answer that buys nodes.
    """
    facts = UnstatedFacts(each.node for each in candidates)
    pods = (pod for pod in snapshot.pods if (moves_pods or not pod.node) and not pod.template.daemon)
    templates = {pod.template.spec: pod.template for pod in pods}
    claims = (claim for spec in templates for claim in spec.device_claims if not claim.extended_resource)
    if (
        any(claim.requests for claim in claims)
        and not snapshot.network_devices.devices
        and not any(each.node.devices for each in candidates)
    ):
        yield caveat("devices-of-new-nodes", *dict.fromkeys(each.node.name for each in candidates))
    for template in (*templates.values(), *snapshot.daemon_sets):
        for each in facts.caveats_of(template):
            yield each if each.hides == "capacity" else replace(each, occasion="adding nodes")


class _OfferBuilder:
    """Turns a catalog's rows into candidates, and those that are kept into offerings with their limits."""

    def __init__(self, new_nodes: NewNodes, pools: KarpenterPools, chosen_zones: list[str], notes: list[str]) -> None:
        self._new_nodes = new_nodes
        self._pools = pools
        self._chosen_zones = chosen_zones
        self._own_zones = sorted(new_nodes.machines.values(ZONE))
        self._notes = notes
        self._failed_keys: defaultdict[str, Counter[str]] = defaultdict(Counter)
        """For each NodePool, how many types its requirement on each label has ruled out."""
        self.caveats: list[Caveat] = []

    def as_priced(self, row: Node) -> Node:
        """The row with the capacity type that its price is for, and in the zone as the cluster names it."""
        labels = {**row.labels, CAPACITY_TYPE: self._capacity_type(row)}
        if zone := self._zone_of(row):
            labels[ZONE] = zone
        return replace(row, labels=labels)

    def candidates(self, rows: Sequence[NodeType], *, are_own: bool) -> list[CandidateType]:
        """Each type once or, if the input has NodePools, once in each that may launch it."""
        by_type = defaultdict(list)
        for row in rows:
            if row.max_count != 0:
                node = row.node
                labels = frozenset(item for item in node.labels.items() if item[0] not in (ZONE, BETA_FORMS[ZONE]))
                by_type[node.name, labels, frozenset(node.allocatable.items()), node.taints, node.devices].append(row)
        found = []
        for (_, labels, *_), alike in by_type.items():
            node = replace(as_new(alike[0].node), labels=dict(sorted(labels)))
            capacity_type = "" if are_own else self._capacity_type(node)
            pools = self._pools_for(node, are_own)
            if not pools:
                completed = self._new_nodes.completed(node, capacity_type=capacity_type, own_setup=are_own)
                found.append(CandidateType(completed, alike))
            for pool in pools:
                for each in self._launched_by(pool, node, capacity_type):
                    # The cluster's own nodes show what their node class leaves them.
                    sized = each if are_own else self._under_node_class(each, pool)
                    found.append(CandidateType(sized, alike, pool))
        self._note_pools(found)
        return found

    def offerings(self, candidates: Sequence[CandidateType], other_prices: Iterable[float]) -> Offerings:
        """Each candidate in each of its zones."""
        offerings: list[Offering] = []
        most = []
        of_row: defaultdict[int, list[int]] = defaultdict(list)
        rows = {}
        for number, candidate in enumerate(candidates):
            in_zones = self._in_zones(candidate)
            counts = {id(row): row.max_count for row, _ in in_zones}.values()
            most.append(UNLIMITED if None in counts else min(sum(filter(None, counts)), UNLIMITED))
            for row, node in in_zones:
                if row.max_count is not None:
                    rows[id(row)] = row.max_count
                    of_row[id(row)].append(len(offerings))
                offerings.append(Offering(node, number))
        type_of = np.array([each.type_number for each in offerings], np.int64)
        shared = list(self._pool_limits(candidates, type_of))
        for key, members in of_row.items():
            # A row's limit is its type's, unless the type has more rows or the row is in more pools.
            if not np.array_equal(members, np.flatnonzero(type_of == type_of[members[0]])):
                shared.append(SharedLimit(np.bincount(members, minlength=len(offerings)), rows[key]))
        scale = price_scale([*other_prices, *(each.node.price or 0 for each in offerings)])
        result = Offerings(offerings, np.array(most, np.int64), scale, shared)
        return result.only(result.most[type_of] > 0)

    def _capacity_type(self, row: Node) -> str:
        """A price that does not say is for a node on demand, unless the row names a pool of spot nodes."""
        if stated := capacity_type_of(row.labels):
            return stated
        if pool := self._pools.by_name.get(row.labels.get(KARPENTER_POOL, "")):
            return SPOT if pool.listed(CAPACITY_TYPE) == [SPOT] else ON_DEMAND
        names_pool = bool(self._new_nodes.setup_labels(row.labels))
        return SPOT if names_pool and self._new_nodes.pool_of(row).capacity_types == {SPOT} else ON_DEMAND

    def _pools_for(self, node: Node, is_own: bool) -> list[KarpenterPool]:
        """The NodePools that a type must be bought through; none if it is not Karpenter's to launch."""
        pools = self._pools.by_name
        if is_own or any(key in node.labels for key in POOL_KEYS):
            name = node.labels.get(KARPENTER_POOL, "")
            return [pools[name]] if name in pools else []
        return list(pools.values())

    def _launched_by(self, pool: KarpenterPool, node: Node, capacity_type: str) -> Iterator[Node]:
        for each in pool.set_up(node):
            # A script may add labels and taints, which like nodes then show.
            own_setup = not pool.node_class.unread
            completed = self._new_nodes.completed(each, capacity_type=capacity_type, own_setup=own_setup)
            if ARCH not in completed.labels and pool.listed(ARCH) == ["amd64"]:
                completed = replace(completed, labels={**completed.labels, ARCH: "amd64", BETA_FORMS[ARCH]: "amd64"})
            verdict = pool.judge_type(completed)
            if verdict.permission == "yes":
                yield completed
            elif verdict.permission == "unknown":
                self.caveats.append(caveat("node-pool-requirement", f"{verdict.unknown_key} of {pool.name}"))
            else:
                self._failed_keys[pool.name][verdict.failed_key] += 1

    def _under_node_class(self, node: Node, pool: KarpenterPool) -> Node:
        node_class = pool.node_class
        node = node_class.applied_to(node, self._pools.size_of_new(node))
        if not node_class.unread:
            return node
        like = self._pools.nodes_like(node)
        if not like:
            self.caveats.append(caveat("node-class-settings", f"{node_class.unread[0]} of {node_class.name}"))
        room = {
            name: min([amount, *(each.allocatable.get(name, amount) for each in like)])
            for name, amount in node.allocatable.items()
        }
        return replace(node, allocatable=room)

    def _why_none_allowed(self, pool: str) -> str:
        """With a space before it; empty if no requirement of the pool ruled a type out."""
        keys = [key for key, _ in self._failed_keys[pool].most_common(2)]
        if not keys:
            return ""
        lacks_spot = CAPACITY_TYPE in keys and self._pools.by_name[pool].listed(CAPACITY_TYPE) == [SPOT]
        hint = "; a spot node needs a spot price" if lacks_spot else ""
        return f" (by its requirement on {' and '.join(keys)}{hint})"

    def _note_pools(self, candidates: Sequence[CandidateType]) -> None:
        if self._pools.undescribed:
            self._notes.append(
                f"The snapshot does not say what these NodePools may launch: {listing(self._pools.undescribed)}."
            )
        in_use = {each.pool.name: each.pool for each in candidates if each.pool}
        if in_use:
            self._notes.append(f"New nodes are those that Karpenter's NodePools may launch: {listing(in_use)}.")
        if idle := [name for name in self._pools.by_name if name not in in_use]:
            reasons = [f"{name}{self._why_none_allowed(name)}" for name in idle]
            self._notes.append(f"These NodePools allow none of the types: {listing(reasons)}.")
        if limited := [
            f"{name} ({', '.join(f'{key} {format_amount(key, amount)}' for key, amount in pool.left.items())})"
            for name, pool in in_use.items()
            if pool.left
        ]:
            self._notes.append(f"What is left of the NodePools' limits: {listing(limited)}.")

    def _zone_of(self, row: Node) -> str:
        """Empty if the row names none, or names it by an ID that cannot be matched with the cluster's zones."""
        zone = well_known(row.labels, ZONE)
        zones = self._chosen_zones or self._own_zones
        if is_aws_zone_id(zone) and zones and not any(map(is_aws_zone_id, zones)):
            return self._new_nodes.zones.zone_with_id(zone)
        return zone

    def _in_zones(self, candidate: CandidateType) -> list[tuple[NodeType, Node]]:
        """The row and the node for each zone. Of rows for no known zone, the dearest stands for the other zones."""
        pool = candidate.pool
        zones = self._chosen_zones or (pool.listed(ZONE) if pool else None) or self._own_zones
        row_of = {self._zone_of(row.node): row for row in sorted(candidate.rows, key=lambda row: row.node.price or 0)}
        if elsewhere := row_of.pop("", None):
            row_of = dict.fromkeys(zones or ([] if row_of else [""]), elsewhere) | row_of
        found = []
        for zone, row in row_of.items() if elsewhere else sorted(row_of.items()):
            node = self._new_nodes.in_zone(replace(candidate.node, price=row.node.price), zone)
            if (not self._chosen_zones or zone in self._chosen_zones) and (pool is None or pool.allows_place(node)):
                found.append((row, node))
        return found

    def _pool_limits(self, candidates: Sequence[CandidateType], type_of: Ints) -> Iterator[SharedLimit]:
        for pool in dict.fromkeys(each.pool for each in candidates if each.pool and each.pool.left):
            sizes = [self._pools.size_of_new(each.node) if each.pool is pool else {} for each in candidates]
            for resource, left in pool.left.items():
                weights = np.array([size.get(resource, 0) for size in sizes], np.int64)[type_of]
                if unit := int(np.gcd.reduce(weights, initial=0)):
                    yield SharedLimit(weights // unit, min(left // unit, UNLIMITED))
