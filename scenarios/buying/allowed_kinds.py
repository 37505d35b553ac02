"""The regions, architectures and capacity types that a cluster keeps to."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from podfit.encoding.caveats import listing
from podfit.encoding.errors import InputError
from podfit.encoding.instance_types import is_burstable
from podfit.encoding.model import Node, NodeType
from podfit.encoding.new_nodes import NewNodes
from podfit.encoding.node_labels import (
    ARCH,
    CAPACITY_TYPE,
    INSTANCE_TYPE,
    ON_DEMAND,
    RESERVED,
    capacity_type_of,
    region_of_zone,
    well_known,
)
from podfit.encoding.offerings import Offerings
from podfit.encoding.spec import REGION, ZONE
from podfit.scenarios.buying.karpenter_pools import KarpenterPool


class CandidateType(NamedTuple):
    """A type of node that might be bought, over all its zones."""

    node: Node
    """Completed, and in no zone."""
    rows: Sequence[NodeType]
    """The catalog's rows, which differ only by zone, price and `max_count`."""
    pool: KarpenterPool | None = None


def in_region(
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


def _region_of(node: Node) -> str:
    return well_known(node.labels, REGION) or region_of_zone(well_known(node.labels, ZONE))


def of_architectures(
    candidates: list[CandidateType], new_nodes: NewNodes, chosen: Collection[str], notes: list[str]
) -> list[CandidateType]:
    """The types of the `chosen` architectures, or else of the cluster's.

    An image may be built for one alone, and no scheduler knows it.
    """
    running = new_nodes.workers.nodes or new_nodes.machines.nodes
    in_use = {
        well_known(node.labels, ARCH) or new_nodes.arch_of_type(well_known(node.labels, INSTANCE_TYPE))
        for node in running
    }
    allowed = set(chosen) or in_use - {""}
    found = [each.node.labels.get(ARCH, "") for each in candidates]
    if not allowed:
        offered = sorted(set(found) - {""})
        if len(offered) > 1:
            notes.append(
                f"Types of {' and '.join(offered)} are offered, as no node shows what the images run on. "
                f"If some are built for one alone, name it, as in `--arch {offered[0]}`."
            )
        return candidates
    is_kept = [
        not arch or arch in allowed or (not chosen and _pool_allows_none(each, ARCH, allowed))
        for each, arch in zip(candidates, found, strict=True)
    ]
    if not chosen and (others := _left_out(found, is_kept)):
        notes.append(
            f"The catalog's {' and '.join(others)} types are left out, as the cluster has no such node. "
            f"If the images run there, allow them with `--arch {','.join(sorted({*allowed, *others}))}`."
        )
    return [each for each, kept in zip(candidates, is_kept, strict=True) if kept]


def of_capacity_types(
    candidates: list[CandidateType], new_nodes: NewNodes, chosen: Collection[str], notes: list[str]
) -> list[CandidateType]:
    """The types of the `chosen` capacity types, or else of the cluster's.

    With no nodes to go by, spot nodes are bought only if there are no others, or if a taint makes pods opt in to them.
    """
    found = [capacity_type_of(each.node.labels) or ON_DEMAND for each in candidates]
    running = new_nodes.workers.capacity_types
    allowed = set(chosen or running or {ON_DEMAND, RESERVED})
    if not chosen and allowed.isdisjoint(found) and (not running or set(found) == {ON_DEMAND}):
        if running:
            notes.append("The catalog has only on-demand prices, so new nodes are on demand, unlike the cluster's.")
        return candidates

    def is_asked_for(each: CandidateType) -> bool:
        is_opt_in = any(taint.is_hard for taint in each.rows[0].node.taints)
        return _pool_allows_none(each, CAPACITY_TYPE, allowed) or (is_opt_in and not running)

    is_kept = [
        capacity_type in allowed or (not chosen and is_asked_for(each))
        for each, capacity_type in zip(candidates, found, strict=True)
    ]
    if not chosen and (others := _left_out(found, is_kept)):
        why = "the cluster has no such node" if running else "they were not asked for"
        option = ",".join(sorted({*allowed.intersection(found), *others}))
        notes.append(
            f"The catalog's {' and '.join(others)} prices are left out, as {why}. "
            f"Allow them with `--capacity-type {option}`."
        )
    return [each for each, kept in zip(candidates, is_kept, strict=True) if kept]


def _instance_types(offerings: Offerings) -> list[str]:
    return [well_known(each.node.labels, INSTANCE_TYPE) or each.node.name for each in offerings]


def burstable_types(offerings: Offerings) -> list[str]:
    """Each is named once."""
    return list(dict.fromkeys(filter(is_burstable, _instance_types(offerings))))


def without_burstable(offerings: Offerings, nodes: Sequence[Node], notes: list[str]) -> Offerings:
    """The offerings that may replace nodes.

    A burstable type is cheap because it does not sustain its cores, so it saves nothing.

    It is still offered if the cluster has such nodes, or if the catalog has no others.
    """
    names = _instance_types(offerings)
    is_steady = np.array([not is_burstable(name) for name in names], bool)
    if (
        is_steady.all()
        or not is_steady.any()
        or any(is_burstable(well_known(node.labels, INSTANCE_TYPE)) for node in nodes)
    ):
        return offerings
    notes.append(
        f"The catalog's burstable types are left out ({listing(_left_out(names, is_steady.tolist()))}), as the cluster "
        "has no such node and they do not sustain their cores. To weigh them, give a catalog of those alone."
    )
    return offerings.only(is_steady)


def _pool_allows_none(candidate: CandidateType, key: str, values: Collection[str]) -> bool:
    """A NodePool that allows nothing of the usual kinds is the user's own wish for another."""
    return candidate.pool is not None and not any(candidate.pool.accepts(key, value) for value in values)


def _left_out(kinds: Sequence[str], is_kept: Sequence[bool]) -> list[str]:
    return sorted({kind for kind, kept in zip(kinds, is_kept, strict=True) if not kept})
