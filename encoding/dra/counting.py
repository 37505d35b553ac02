"""Claims as sums: columns of the resource table that hold for any choice of devices, and where they are the whole rule.

Some requests can together take no more devices than they reach together. Where any two requests of a node reach the
same plain devices or none in common, it cannot matter which the allocator picks, and those sums decide alone.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple, TypeAlias

from podfit.encoding.dra.layouts import DeviceLayout
from podfit.encoding.spec import DeviceClaim, DeviceRequest

Claims: TypeAlias = tuple[DeviceClaim, ...]
"""Those of one pod."""
_FINEST_SHARE = 720
"""A claim that pods share is charged to each in part, rounded down to a multiple of one over this."""


class DeviceNeed(NamedTuple):
    """One request of a claim."""

    alternatives: tuple[DeviceRequest, ...]
    extended_resource: str


class DeviceSum(NamedTuple):
    """The pods of a node take no more than it has."""

    name: str
    supply: tuple[int | None, ...]
    """For each layout; None for no limit."""
    demand: tuple[int, ...]
    """For each pod's claims."""
    counts_devices: bool
    """It is a number of devices of one class, all of which could be allocated at once."""


def _needs(claim: DeviceClaim) -> list[DeviceNeed]:
    return [DeviceNeed(alternatives, claim.extended_resource) for alternatives in claim.requests]


def _is_admin(need: DeviceNeed) -> bool:
    return need.alternatives[0].admin_access


class Counting:
    """Turns the claims of each kind of pod into sums over some layouts of devices.

    `users` is how many pods share each named claim.
    """

    def __init__(self, layouts: Sequence[DeviceLayout], kinds: Sequence[Claims], users: Mapping[str, int]) -> None:
        self._layouts = layouts
        self._kinds = kinds
        self._users = users
        self._needs = list(dict.fromkeys(need for kind in kinds for claim in kind for need in _needs(claim)))
        self._options = [{need: self._viable(layout, need) for need in self._needs} for layout in layouts]
        """For each layout and need, the alternatives that could be served there, each with its usable devices."""
        self._reach = [
            {need: frozenset(number for _, usable in viable for number in usable) for need, viable in options.items()}
            for options in self._options
        ]
        self._least = {need: self._fewest_devices(need) for need in self._needs}

    @staticmethod
    def _viable(layout: DeviceLayout, need: DeviceNeed) -> list[tuple[DeviceRequest, list[int]]]:
        if need.extended_resource in layout.by_plugin:
            return []
        return [(request, usable) for request in need.alternatives if (usable := layout.usable(request))]

    def _fewest_devices(self, need: DeviceNeed) -> int:
        counts = (request.count or len(usable) for options in self._options for request, usable in options[need])
        return 0 if _is_admin(need) else min(counts, default=1)

    def reach(self, layout: int, claims: Claims) -> list[frozenset[int]]:
        """For each request of the claims, the devices that it could get."""
        return [self._reach[layout][need] for claim in claims for need in _needs(claim)]

    def order_matters(self, layout: int, present: Iterable[int]) -> set[int]:
        """Of the kinds of pod that are `present` on a layout, those for which the sums are not the whole rule."""
        reach = self._reach[layout]
        needs = {kind: [need for claim in self._kinds[kind] for need in _needs(claim)] for kind in present}
        hard = {need for kind in needs for need in self._uncountable(layout, self._kinds[kind])}
        competing = {need for each in needs.values() for need in each if need in hard or not _is_admin(need)}
        for group in self._linked(layout, competing):
            if not hard.isdisjoint(group) or len({reach[need] for need in group}) > 1:
                hard.update(group)
        return {kind for kind, each in needs.items() if not hard.isdisjoint(each)}

    def _uncountable(self, index: int, claims: Claims) -> Iterator[DeviceNeed]:
        """The needs of a pod that are more than a fixed number of interchangeable devices."""
        layout = self._layouts[index]
        every = [need for claim in claims for need in _needs(claim)]
        # A device that a pod gets for admin access is passed over by its later requests.
        has_admin_beside_others = len(every) > 1 and any(map(_is_admin, every))
        for claim in claims:
            is_tied = bool(claim.name) or has_admin_beside_others or not self._constraints_are_idle(index, claim)
            for need in _needs(claim):
                counts = [request.count or len(usable) for request, usable in self._options[index][need]]
                is_fixed = counts == [self._least[need]] or _is_admin(need)
                if counts and (is_tied or not is_fixed or not all(map(layout.is_plain, self._reach[index][need]))):
                    yield need

    def _constraints_are_idle(self, index: int, claim: DeviceClaim) -> bool:
        """Whether any devices that a claim's requests could get meet its constraints."""
        devices = self._layouts[index].devices
        options = [each for need in _needs(claim) for each in self._options[index][need]]
        for number, constraint in enumerate(claim.constraints):
            covered = [(request, usable) for request, usable in options if number in request.constraints]
            values = {devices[each].attribute(constraint.attribute) for _, usable in covered for each in usable}
            several = sum(request.count or len(usable) for request, usable in covered) > 1
            if None in values or (several and (constraint.distinct or len(values) > 1)):
                return False
        return True

    def _linked(self, index: int, needs: Iterable[DeviceNeed]) -> list[frozenset[DeviceNeed]]:
        """The needs that reach anything, in groups that have no device and no counter set in common."""
        devices = self._layouts[index].devices
        groups: list[tuple[set[DeviceNeed], set[object]]] = []
        for need in needs:
            numbers = self._reach[index][need]
            touched: set[object] = {(counter.counter_set,) for each in numbers for counter, _ in devices[each].counters}
            touched.update(numbers)
            members = {need}
            for group in [each for each in groups if not touched.isdisjoint(each[1])]:
                groups.remove(group)
                members |= group[0]
                touched |= group[1]
            if numbers:
                groups.append((members, touched))
        return [frozenset(members) for members, _ in groups]

    def sums(self) -> list[DeviceSum]:
        """No two of them say the same. Those that count devices come first, the most devices before the others."""
        found: dict[object, DeviceSum] = {}
        for each in (*self._sums_of_devices(), *self._sums_of_amounts()):
            if any(each.demand) and any(amount is not None for amount in each.supply):
                found.setdefault((each.supply, each.demand), each)
        return sorted(found.values(), key=lambda each: (not each.counts_devices, -sum(filter(None, each.supply))))

    def _union(self, index: int, needs: Iterable[DeviceNeed]) -> frozenset[int] | None:
        """The devices that some needs reach together. None if they could be served without using those up."""
        layout = self._layouts[index]
        if any(need.extended_resource in layout.by_plugin for need in needs):
            return None
        union = frozenset[int]().union(*(self._reach[index][need] for need in needs))
        return None if any(layout.devices[number].is_shared for number in union) else union

    def _sums_of_devices(self) -> Iterator[DeviceSum]:
        needs = [need for need in self._needs if not _is_admin(need)]
        rank = {need: number for number, need in enumerate(needs)}
        layouts = range(len(self._layouts))
        groups: set[frozenset[DeviceNeed]] = set()
        for index, reach in enumerate(self._reach):
            groups.update(self._linked(index, needs))
            for numbers in {reach[need] for need in needs if reach[need]}:
                groups.add(frozenset(need for need in needs if reach[need] and reach[need] <= numbers))
        alone = {need: [self._union(index, [need]) for index in layouts] for need in needs}
        for group in sorted(groups, key=lambda each: sorted(map(rank.__getitem__, each))):
            unions = [self._union(index, group) for index in layouts]
            # Every other need that stays within those devices makes the sum stronger.
            members = [
                need
                for need in needs
                if any(alone[need])
                and all(
                    union is None or (own is not None and own <= union)
                    for own, union in zip(alone[need], unions, strict=True)
                )
            ]
            if members:
                classes = sorted({each.device_class for need in members for each in need.alternatives})
                supply = [None if union is None else len(union) for union in unions]
                weights = {need: self._least[need] for need in members}
                found = self._sum(f"{' or '.join(classes)} devices", supply, weights, _FINEST_SHARE)
                overlap = any(
                    self._layouts[index].devices[each].counters for index in layouts for each in unions[index] or ()
                )
                yield found._replace(counts_devices=len(classes) == 1 and not overlap and list(found.supply) == supply)

    def _sums_of_amounts(self) -> Iterator[DeviceSum]:
        """One for each name of a counter or of a shared capacity, added up over the devices of a node."""
        totals = [_totals(layout) for layout in self._layouts]
        for name in sorted({name for each in totals for name in each}):
            having = [index for index, each in enumerate(totals) if name in each]
            weights = {need: min(self._amounts_taken(having, need, name), default=0) for need in self._needs}
            supply = [each.get(name) for each in totals]
            yield self._sum(f"{name[1]} of devices", supply, weights)

    def _amounts_taken(self, layouts: Iterable[int], need: DeviceNeed, name: tuple[str, str]) -> Iterator[int]:
        """The least that each way of serving a need on those layouts takes of a counter or a capacity."""
        for index in layouts:
            layout = self._layouts[index]
            if _is_admin(need) or need.extended_resource in layout.by_plugin:
                yield 0
            for request, usable in self._options[index][need]:
                amounts = []
                for number in usable:
                    device = layout.devices[number]
                    taken = [(("capacity", each), amount) for each, amount in layout.selected(request)[number]]
                    if not device.is_shared:
                        taken += [(("counter", each.name), amount) for each, amount in device.counters]
                    amounts.append(sum(amount for each, amount in taken if each == name))
                yield sum(sorted(amounts)[: request.count or 1])

    def _sum(
        self, name: str, supply: Sequence[int | None], weights: Mapping[DeviceNeed, int], largest_unit: int = 0
    ) -> DeviceSum:
        """In the largest unit that keeps every demand whole, and divides `largest_unit`, which is in finest shares."""
        shares = []
        for kind in self._kinds:
            total = 0
            for claim in kind:
                users = self._users.get(claim.name, 0) if claim.name else 1
                if users:
                    total += sum(weights.get(need, 0) for need in _needs(claim)) * _FINEST_SHARE // users
            shares.append(total)
        unit = math.gcd(*shares, largest_unit) or 1
        scale = Fraction(_FINEST_SHARE, unit)
        scaled = tuple(None if amount is None else math.floor(amount * scale) for amount in supply)
        return DeviceSum(name, scaled, tuple(each // unit for each in shares), counts_devices=False)

    def network_limits(self) -> list[tuple[list[int], int]]:
        """For each set of the network's devices that requests are held to: the kinds of pod, and the most such pods."""
        pools = {}
        for need in self._needs:
            unions = [self._union(index, [need]) for index in range(len(self._layouts))]
            numbers = frozenset(number for union in unions for number in union or ())
            if numbers and None not in unions and max(numbers) < 0:
                pools[need] = numbers
        limits = []
        for numbers in dict.fromkeys(pools.values()):
            inside = {need: self._least[need] for need, own in pools.items() if own <= numbers}
            taken = [
                sum(inside.get(need, 0) for claim in kind if not claim.name for need in _needs(claim))
                for kind in self._kinds
            ]
            for least in sorted(set(taken) - {0}):
                limits.append(([kind for kind, each in enumerate(taken) if each >= least], len(numbers) // least))
        return limits


def _totals(layout: DeviceLayout) -> Counter[tuple[str, str]]:
    totals: Counter[tuple[str, str]] = Counter()
    for counter, amount in layout.counters.items():
        totals["counter", counter.name] += max(amount, 0)
    for device in layout.devices.values():
        for capacity in device.capacities if device.is_shared else ():
            totals["capacity", capacity.name] += capacity.value
    return totals
