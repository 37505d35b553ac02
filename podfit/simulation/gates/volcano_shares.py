"""What each of Volcano's queues deserves of the nodes, and the most that it may use.

Volcano computes in floats and compares them with no tolerance, so a rounding can keep a job out. The arithmetic here is
therefore in its units and in its order.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from podfit.encoding.spec import CPU, MEMORY, PODS
from podfit.encoding.volcano import VolcanoQueueSpec, VolcanoRules

Deserved: TypeAlias = dict[str, float]
"""By resource, in Volcano's units."""
_NEGLIGIBLE = 0.1


def unit_of(resource: str) -> int:
    """What one of podfit's units of a resource counts as in Volcano."""
    return 1 if resource in (CPU, MEMORY, PODS) else 1000


def in_whole_units(resource: str, amount: float) -> int:
    """The most, in podfit's units, that is within an amount in Volcano's."""
    return math.floor(amount) // unit_of(resource)


def real_capability(queue: VolcanoQueueSpec, rules: VolcanoRules, total: Mapping[str, int]) -> dict[str, int]:
    """What the guarantees of other queues leave of the `total`, within the queue's own capability."""
    guaranteed = dict(rules.guaranteed)
    own = dict(queue.guarantee)
    stated = dict(queue.capability)
    left = {name: max(amount - guaranteed.get(name, 0), 0) + own.get(name, 0) for name, amount in total.items()}
    return {name: min(amount, stated.get(name, amount)) for name, amount in left.items()}


class QueueRequest(NamedTuple):
    """A queue that has jobs. The amounts are in podfit's units."""

    queue: VolcanoQueueSpec
    requested: Mapping[str, int]
    """By all its pods that exist, with a node or without."""
    capability: Mapping[str, int]
    """Its real one."""


def deserved_by_weight(requests: Sequence[QueueRequest], total: Mapping[str, int]) -> list[Deserved]:
    """The plugin `proportion`: each round deals what remains to the queues that want more, by their weights.

    A queue gets at least its guarantee, and otherwise no more than its request and its capability.
    """
    units = {name: unit_of(name) for name in total}
    ranges = [_ranges(each) for each in requests]
    wanted = [{name: each.requested.get(name, 0) * unit for name, unit in units.items()} for each in requests]
    deserved = [dict.fromkeys(total, 0.0) for _ in requests]
    remaining = {name: float(amount * units[name]) for name, amount in total.items()}
    wanting = list(range(len(requests)))
    while wanting:
        weights = sum(requests[index].queue.weight for index in wanting)
        dealt = dict.fromkeys(total, 0.0)
        still_wanting = []
        for index in wanting:
            part = requests[index].queue.weight / weights
            own = deserved[index]
            has_grown = False
            wants_more = False
            for name, least, most in ranges[index]:
                amount = max(min(own[name] + remaining[name] * part, most), least)
                has_grown |= amount != own[name]
                wants_more |= wanted[index][name] - amount >= _NEGLIGIBLE
                dealt[name] += amount - own[name]
                own[name] = amount
            if has_grown and wants_more:
                still_wanting.append(index)
        wanting = still_wanting
        left = {name: max(amount - dealt[name], 0.0) for name, amount in remaining.items()}
        if left == remaining or all(amount < _NEGLIGIBLE for name, amount in left.items() if name != PODS):
            break
        remaining = left
    return deserved


def is_enough_for_all(requested: Mapping[str, int], rules: VolcanoRules, total: Mapping[str, int]) -> bool:
    """Whether some of each resource is left, beside all guarantees and all that is `requested`."""
    guaranteed = dict(rules.guaranteed)
    wanted = ((requested.get(name, 0) + guaranteed.get(name, 0), amount) for name, amount in total.items())
    return all(amount < most or not amount for amount, most in wanted)


def deserved_in_full(request: QueueRequest) -> Deserved:
    """What `deserved_by_weight` comes to if there `is_enough_for_all`."""
    return {name: max(least, most) for name, least, most in _ranges(request)}


def deserved_as_stated(request: QueueRequest) -> Deserved:
    """The plugin `capacity`: what the queue states, within its capability, and at least its guarantee."""
    deserved = {name: min(amount, request.capability.get(name, 0)) for name, amount in request.queue.deserved}
    for name, amount in request.queue.guarantee:
        deserved[name] = max(deserved.get(name, 0), amount)
    return {name: float(amount * unit_of(name)) for name, amount in deserved.items() if amount}


def share_used(allocated: Mapping[str, int], deserved: Deserved) -> float:
    """The largest part that a queue uses of what it deserves of any resource."""
    parts = (allocated.get(name, 0) * unit_of(name) / most for name, most in deserved.items() if most >= _NEGLIGIBLE)
    return max(parts, default=0.0)


def _ranges(request: QueueRequest) -> list[tuple[str, float, float]]:
    """Each resource that the queue has a claim to, with the least and the most that it can deserve."""
    guarantee = dict(request.queue.guarantee)
    return [
        (name, guarantee.get(name, 0) * unit_of(name), min(requested, capability) * unit_of(name))
        for name, capability in request.capability.items()
        if (requested := request.requested.get(name, 0)) or name in guarantee
    ]
