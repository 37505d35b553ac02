"""The order in which a wave evicts the pods of its nodes. It is the same in every layout of the pending pods."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from podfit.encoding.arrays import Ints
from podfit.encoding.owners import Owner, owner_of
from podfit.encoding.spec import CPU, GPU, MEMORY
from podfit.solver.losses.displacement import RunningCluster

_HEAD_START = 3
"""A pod that a disk or a spread holds to a zone goes with those that are so many times as large."""


class EvictionOrder(NamedTuple):
    """Pods go owner by owner."""

    owners: list[Owner]
    owner_of: Ints
    """(pods,): the place of each one's owner in `owners`."""


def eviction_order(running: RunningCluster) -> EvictionOrder:
    """Pods that can use few nodes go first, and then large ones, while there is most room.

    A pod with required affinity goes after those that it may follow.
    """
    encoding = running.encoding
    first_pods, position = encoding.signatures.by_template()
    usual = {}
    for name in (CPU, MEMORY, GPU):
        amounts = [amount for node in running.snapshot.nodes if (amount := node.allocatable.get(name))]
        usual[name] = float(np.median(amounts or [1]))
    keys: dict[Owner, tuple[bool, bool, bool, float]] = {}
    of_template = []
    for pod in (running.snapshot.pods[number] for number in first_pods.tolist()):
        spec = pod.template.spec
        size = max((amount / usual[name] for name, amount in spec.requests if name in usual), default=0.0)
        if pod.template.claims or any(each.hard for each in spec.spread):
            size *= _HEAD_START
        selects_few = 2 * np.count_nonzero(encoding.nodes.selected_by(spec)) <= len(encoding.nodes)
        shuns_others = bool(spec.anti_affinity or spec.host_ports)
        key = (bool(spec.affinity), not selects_few, not shuns_others, -size)
        owner = owner_of(pod)
        keys[owner] = min(key, keys.get(owner, key))
        of_template.append(owner)
    owners = sorted(keys, key=lambda owner: (keys[owner], owner))
    place = {owner: number for number, owner in enumerate(owners)}
    return EvictionOrder(owners, np.array([place[owner] for owner in of_template], np.int64)[position])


def with_expendable_last(order: EvictionOrder, running: RunningCluster) -> EvictionOrder:
    """Owners whose pods may all end with no node take only the room that the others leave."""
    is_expendable = np.ones(len(order.owners), bool)
    is_expendable[order.owner_of[~running.expendable]] = False
    places = np.argsort(is_expendable, kind="stable")
    return EvictionOrder([order.owners[each] for each in places.tolist()], np.argsort(places)[order.owner_of])
