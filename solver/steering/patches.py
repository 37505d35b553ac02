"""From the pools that the search found to the nodes to buy, and to what each workload is patched with."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from podfit.encoding.arrays import Ints
from podfit.encoding.model import Snapshot
from podfit.encoding.offerings import Offering, Offerings
from podfit.encoding.owners import Owner
from podfit.encoding.spec import HOSTNAME, ZONE, SpreadConstraint, Taint, Toleration, selector_of
from podfit.solver.steering.pools import CappedPool, OpenPool, Pool
from podfit.solver.steering.rules import POOL_LABEL, SLOTS_LABEL, Steering
from podfit.solver.steering.slots import SlotClass
from podfit.solver.steering.workloads import Steerable

_MORE_THAN_ANY_POOL = 1_000_000
"""As `minDomains` it makes the emptiest node count as 0, so that `maxSkew` is the most pods on a node."""
_REVISION_LABELS = ("pod-template-hash", "rollouts-pod-template-hash")


class BoughtPool(NamedTuple):
    offerings: Ints
    """Those of its type, among the offerings of the catalog."""
    counts: Ints
    """The nodes of each."""
    taint: Taint | None = None


def even_counts(pools: Sequence[Pool], offerings: Offerings) -> list[Ints]:
    """For each pool, the nodes of each of its offerings. Odd nodes go to the cheapest zones, then to the emptiest."""
    nodes_in = dict.fromkeys((offering.zone for offering in offerings), 0)
    counts = []
    for pool in pools:
        own = pool.sizes.types[pool.type].offerings
        zones = [offerings[each].zone for each in own.tolist()]
        rank = np.argsort(np.lexsort((np.array([nodes_in[zone] for zone in zones]), offerings.price[own])))
        counts.append(pool.nodes // len(own) + (rank < pool.nodes % len(own)))
        for zone, nodes in zip(zones, counts[-1].tolist(), strict=True):
            nodes_in[zone] += nodes
    return counts


def pool_names(pools: Sequence[BoughtPool], offerings: Offerings, snapshot: Snapshot) -> list[str]:
    """Each is its type's name as a label value, with a number if that is in use."""
    taken = {node.labels.get(POOL_LABEL, "") for node in snapshot.nodes}
    names = []
    for pool in pools:
        stem = re.sub(r"[^a-z0-9]+", "-", offerings[int(pool.offerings[0])].node.name.lower())[:48].strip("-")
        names.append(_unused(stem or "pool", taken))
        taken.add(names[-1])
    return names


def _unused(stem: str, taken: Collection[str]) -> str:
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(name for name in names if name not in taken)


def pool_offerings(pools: Sequence[BoughtPool], names: Sequence[str], catalog: Offerings) -> Offerings:
    """Each pool as a type of its own, whose nodes have its label and its taint."""
    offerings = []
    for number, (pool, name) in enumerate(zip(pools, names, strict=True)):
        for each in pool.offerings.tolist():
            node = catalog[each].node
            taints = (*node.taints, pool.taint) if pool.taint else node.taints
            offerings.append(Offering(replace(node, labels={**node.labels, POOL_LABEL: name}, taints=taints), number))
    most = catalog.most[catalog.type_of[[pool.offerings[0] for pool in pools]]]
    return Offerings(offerings, most, catalog.scale)


def toleration_of(taint: Taint | None) -> tuple[Toleration, ...]:
    """The toleration that a steered pod needs of a taint.

    None is needed for a taint that only lowers a score, since it is on all the nodes that a steered pod can use.
    """
    if taint is None or taint.effect != "NoSchedule":
        return ()
    return (Toleration(taint.key, "Exists", effect=taint.effect),)


def steering_for(
    pools: Sequence[Pool], names: Sequence[str], taint: Taint | None, steerable: Steerable, has_zones: bool
) -> dict[Owner, Steering]:
    """A selector for each workload and, only where its pool could overfill without, a cap on its class."""
    key = _unused(SLOTS_LABEL, steerable.label_keys)
    waiting = [iter(group.workloads) for group in pools[0].sizes.groups]
    steering = {}
    for pool, name in zip(pools, names, strict=False):
        selected = Steering(node_selector=((POOL_LABEL, name),), tolerations=toleration_of(taint))
        caps = pool.generous_slots() if isinstance(pool, CappedPool) and _needs_caps(pool) else []
        for number, slot_class in enumerate(pool.classes, 1):
            slots = caps[number - 1] if caps else 0
            is_capped = 0 < slots < _most_on_a_node(pool, slot_class)
            labels = ((key, f"{name}-{number}"),)
            cap = SpreadConstraint(selector_of(labels), HOSTNAME, slots, min_domains=_MORE_THAN_ANY_POOL)
            for group, count in slot_class.members.items():
                for owner in itertools.chain.from_iterable(itertools.islice(waiting[group], count)):
                    steering[owner] = selected
                    if is_capped:
                        defaults = _written_out(steerable.default_spread(owner), has_zones)
                        steering[owner] = replace(selected, labels=labels, spread=(cap, *defaults))
    return steering


def _needs_caps(pool: CappedPool) -> bool:
    if any(each.needs.by_zone or each.needs.skew for each in pool.classes):
        return True
    members: dict[int, int] = {}
    for group, count in pool.members():
        members[group] = members.get(group, 0) + count
    uncapped = OpenPool(pool.sizes, pool.type, pool.nodes)
    uncapped.classes = [uncapped.class_of(members)]
    nodes = uncapped.least_nodes(pool.type)
    return nodes is None or nodes > pool.nodes


def _most_on_a_node(pool: Pool, slot_class: SlotClass) -> int:
    """The most pods of a class on one node, as far as their own rules allow.

    A spread of their own over nodes takes a cap's place.
    """
    sizes = pool.sizes
    if slot_class.needs.skew:
        return 0
    return sum(
        count * (1 if sizes.groups[group].rules.one_per_node else sizes.needs(pool.type, group).pods)
        for group, count in slot_class.members.items()
    )


def _written_out(defaults: Sequence[SpreadConstraint], has_zones: bool) -> Iterator[SpreadConstraint]:
    """The scheduler's default spreading, which any explicit constraint turns off.

    A patch changes the hash of its workload's revision, so that is left out. So are the zones where there are none,
    since a node that lacks the label of an explicit constraint is scored by none of them.
    """
    for each in defaults:
        selector = tuple(dict.fromkeys(one for one in each.selector or () if one.key not in _REVISION_LABELS))
        if selector and (has_zones or each.hard or each.topology_key != ZONE):
            yield replace(each, selector=selector)
