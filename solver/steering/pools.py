"""How many nodes a pool needs, so that its workloads fit in any order. The search changes pools through this alone."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

from podfit.solver.steering.slots import Needs, Sizes, SlotClass, slots_per_node

_MOST_NODES = 2**20
_CLASSES_TO_GROW = 2


class Weights(NamedTuple):
    """What a place for a pod is charged for, beside the price of its slot."""

    unused_slots: float
    new_nodes: float


class Place(NamedTuple):
    """An offer to take some workloads of a group."""

    cost: float
    """For each of them."""
    workloads: int
    slot_class: int
    """-1 for a new one."""
    nodes: int
    """What the pool would then have."""


class Pool(ABC):
    """Nodes of one type, with their workloads."""

    def __init__(self, sizes: Sizes, node_type: int, nodes: int) -> None:
        self.sizes = sizes
        self.type = node_type
        self.nodes = nodes
        self.classes: list[SlotClass] = []

    def copy(self) -> Self:
        copied = type(self)(self.sizes, self.type, self.nodes)
        copied.classes = self.classes.copy()
        return copied

    @property
    def cost(self) -> float:
        return self.nodes * self.sizes.types[self.type].price

    def members(self) -> Iterator[tuple[int, int]]:
        """(group, workloads)."""
        for each in self.classes:
            yield from each.members.items()

    @abstractmethod
    def best_place(self, group: int, workloads: int, weights: Weights, to_beat: float) -> Place | None:
        """The cheapest offer for some or all of those workloads on its nodes, if it costs less than `to_beat`."""

    @abstractmethod
    def best_growth(self, group: int, workloads: int, weights: Weights, to_beat: float) -> Place | None:
        """As `best_place`, with more nodes."""

    @abstractmethod
    def least_nodes(self, node_type: int) -> int | None:
        """How many nodes of a type its classes need; None if no number is enough."""

    @abstractmethod
    def fill(self) -> float:
        """The part of its nodes that is spoken for."""

    def add(self, group: int, place: Place) -> None:
        self.nodes = place.nodes
        sizes = self.sizes
        needs = self._needs(group)
        if place.slot_class < 0:
            needs = _joined(needs, needs, place.workloads - 1)
            self.classes.append(SlotClass({group: place.workloads}, sizes.demand[group], needs))
            return
        old = self.classes[place.slot_class]
        members = {**old.members, group: old.members.get(group, 0) + place.workloads}
        size = sizes.larger(old.size, sizes.demand[group])
        self.classes[place.slot_class] = SlotClass(members, size, _joined(old.needs, needs, place.workloads))

    def remove(self, position: int, group: int, workloads: int) -> None:
        """Takes workloads out of the class at a position. `tidy` must follow before the pool is used again."""
        old = self.classes[position]
        members = {**old.members, group: old.members[group] - workloads}
        if not members[group]:
            del members[group]
        self.classes[position] = SlotClass(members, 0, old.needs)

    def tidy(self) -> None:
        """Drops the classes that `remove` emptied, and works out the size of the others that it changed."""
        self.classes = [each if each.size else self.class_of(each.members) for each in self.classes if each.members]

    def class_of(self, members: dict[int, int]) -> SlotClass:
        size = 0
        pods = 0
        spare = 0
        closed = 0
        least_nodes = 1
        for group, workloads in members.items():
            needs = self._needs(group)
            size = self.sizes.larger(size, self.sizes.demand[group])
            pods += needs.pods * workloads
            spare = max(spare, needs.spare)
            closed = max(closed, needs.closed)
            least_nodes = max(least_nodes, needs.least_nodes)
        return SlotClass(members, size, Needs(needs.key, pods, spare, closed, least_nodes, needs.by_zone, needs.skew))

    def _needs(self, group: int) -> Needs:
        return self.sizes.needs(self.type, group)


def _joined(old: Needs, added: Needs, workloads: int) -> Needs:
    pods = old.pods + added.pods * workloads
    least_nodes = max(old.least_nodes, added.least_nodes)
    spare = max(old.spare, added.spare)
    return Needs(old.key, pods, spare, max(old.closed, added.closed), least_nodes, old.by_zone, old.skew)


class CappedPool(Pool):
    """A spread constraint keeps each class within its slots, and the slots of all classes fit on a node together."""

    def least_nodes(self, node_type: int) -> int | None:
        return self._least_for_slots(self.classes, node_type)

    def generous_slots(self) -> list[int]:
        """For each class. One with no slot to spare gets another, as far as the nodes have room."""
        hosts = self.sizes.hosts(self.type, self.nodes)
        slots = [each.slots(hosts) for each in self.classes]
        load = self._load(self.classes, self.type, self.nodes)
        for position, (_, size, needs) in sorted(enumerate(self.classes), key=lambda each: each[1].size):
            is_full = needs.pods >= slots[position] * hosts[needs.by_zone]
            if is_full and self.sizes.fits(self.type, load + size):
                slots[position] += 1
                load += size
        return slots

    def fill(self) -> float:
        """Halfway between all its slots and those that hold a pod, which are counted in 1,024ths."""
        sizes = self.sizes
        hosts = sizes.hosts(self.type, self.nodes)
        reserved = self._load(self.classes, self.type, self.nodes)
        taken = sum(each.size * (each.needs.pods * 1024 // hosts[each.needs.by_zone]) for each in self.classes)
        return sizes.share(self.type, reserved * 1024 + taken) / 2048

    def best_place(self, group: int, workloads: int, weights: Weights, to_beat: float) -> Place | None:
        sizes = self.sizes
        needs = sizes.needs(self.type, group)
        nodes = self.nodes
        if nodes < needs.least_nodes:
            return None
        hosts = sizes.hosts(self.type, nodes)[needs.by_zone]
        guard = sizes.guard
        left = sizes.guarded_room[self.type] - self._load(self.classes, self.type, nodes)
        if needs.key is None:
            workloads = 1
        best = None
        for position, old, size, slot_price, old_slot_price in self._classes_for(group, needs):
            old_pods = old.needs.pods
            closed = max(old.needs.closed, needs.closed)
            spare = max(old.needs.spare, needs.spare)
            old_slots = old_pods and slots_per_node(old_pods + old.needs.spare, old.needs.closed, needs.skew, hosts)
            # First all the workloads, and then as many as need no more slots than the class has, or than one.
            fewer = ((old_slots or 1) * (hosts - closed) + closed - old_pods - spare) // needs.pods
            for taken in (workloads, fewer) if 0 < fewer < workloads else (workloads,):
                pods = old_pods + needs.pods * taken
                slots = slots_per_node(pods + spare, closed, needs.skew, hosts)
                if (left + old_slots * old.size - slots * size) & guard == guard:
                    used = slot_price * pods - old_slot_price * old_pods
                    reserved = (slots * slot_price - old_slots * old_slot_price) * hosts
                    cost = (used + weights.unused_slots * (reserved - used)) / taken
                    if cost < to_beat:
                        to_beat = cost
                        best = Place(cost, taken, position, nodes)
        return best

    def best_growth(self, group: int, workloads: int, weights: Weights, to_beat: float) -> Place | None:
        sizes = self.sizes
        needs = sizes.needs(self.type, group)
        node_price = weights.new_nodes * sizes.types[self.type].price
        if needs.key is None:
            workloads = 1
        options = []
        for position, old, size, slot_price, old_slot_price in self._classes_for(group, needs):
            used = slot_price * (old.needs.pods + needs.pods * workloads) - old_slot_price * old.needs.pods
            options.append((used, position, old, size))
        best = None
        for used, position, old, size in sorted(options)[:_CLASSES_TO_GROW]:
            affordable = (to_beat * workloads - used) / (node_price + 1e-9)
            if affordable < 1:
                break
            classes = [each for each in self.classes if each is not old]
            classes.append(SlotClass({}, size, _joined(old.needs, needs, workloads)))
            most = self.nodes + int(min(affordable, _MOST_NODES))
            if nodes := self._least_for_slots(classes, self.type, self.nodes + 1, most):
                to_beat = (used + node_price * (nodes - self.nodes)) / workloads
                best = Place(to_beat, workloads, position, nodes)
        return best

    def _classes_for(self, group: int, needs: Needs) -> list[tuple[int, SlotClass, int, float, float]]:
        """A new class and those that a group may join: position, class, new size, and new and old slot price."""
        sizes = self.sizes
        demand = sizes.demand[group]
        prices = sizes.slot_prices(self.type)
        empty = SlotClass({}, 0, Needs(needs.key, 0, 0, 0, 1, needs.by_zone, needs.skew))
        options = [(-1, empty, demand, prices(demand), 0.0)]
        if needs.key is not None:
            for position, old in enumerate(self.classes):
                if old.needs.key == needs.key:
                    size = sizes.larger(old.size, demand)
                    options.append((position, old, size, prices(size), prices(old.size)))
        sizes.work += len(options) + 3
        return options

    def _load(self, classes: Sequence[SlotClass], node_type: int, nodes: int) -> int:
        hosts = self.sizes.hosts(node_type, nodes)
        self.sizes.work += len(classes) / 6
        load = 0
        for _, size, (_, pods, spare, closed, _, by_zone, skew) in classes:
            load += size * slots_per_node(pods + spare, closed, skew, hosts[by_zone])
        return load

    def _least_for_slots(
        self, classes: Sequence[SlotClass], node_type: int, least: int = 1, most: int = _MOST_NODES
    ) -> int | None:
        """The fewest nodes, from `least` to `most`, on each of which the slots of those classes fit."""

        def is_enough(nodes: int) -> bool:
            return self.sizes.fits(node_type, self._load(classes, node_type, nodes))

        too_few = max(least, *[each.needs.least_nodes for each in classes]) - 1
        enough = max(self.nodes, too_few + 1)
        if enough > most:
            return None
        if not is_enough(enough):
            if not is_enough(most):
                return None
            step = 1
            too_few = enough
            while not is_enough(enough := too_few + step):
                too_few = enough
                step *= 4
        middle = enough - 1
        while enough - too_few > 1:
            if is_enough(middle):
                enough = middle
            else:
                too_few = middle
            middle = (enough + too_few) // 2
        return enough


class OpenPool(Pool):
    """A pool to which only a selector holds the workloads, which are one class.

    It has more nodes than they can close to any pod.
    """

    def _needs(self, group: int) -> Needs:
        """A spread of the workload's own is left to trials, but for the zones that it needs."""
        own = self.sizes.groups[group]
        least_nodes = self.sizes.needs(self.type, group).least_nodes
        spare = self.sizes.spare_pods(group)
        closed = own.replicas + spare - 1 if own.rules.one_per_node else 0
        return Needs((), own.replicas, spare, closed, least_nodes, by_zone=False, skew=0)

    def least_nodes(self, node_type: int) -> int | None:
        return self._least_for(self.classes[0], node_type)

    def fill(self) -> float:
        return min(self._closed_by(self.classes[0], self.type) / self.nodes, 1)

    def best_place(self, group: int, workloads: int, weights: Weights, to_beat: float) -> Place | None:
        place = self.best_growth(group, workloads, weights, to_beat)
        return place if place and place.nodes == self.nodes else None

    def best_growth(self, group: int, workloads: int, weights: Weights, to_beat: float) -> Place | None:
        sizes = self.sizes
        used = sizes.slot_prices(self.type)(sizes.demand[group]) * sizes.groups[group].replicas
        if used >= to_beat:
            return None
        sizes.work += 8
        position = len(self.classes) - 1
        grown = self.copy()
        grown.add(group, Place(0, workloads, position, self.nodes))
        nodes = max(grown.least_nodes(self.type) or _MOST_NODES, self.nodes)
        cost = used + weights.new_nodes * sizes.types[self.type].price * (nodes - self.nodes) / workloads
        return Place(cost, workloads, position, nodes) if cost < to_beat else None

    def _least_for(self, workloads: SlotClass, node_type: int) -> int | None:
        if not self.sizes.fits(node_type, workloads.size):
            return None
        hosts = int(self._closed_by(workloads, node_type) + 1e-6) + 1
        nodes = max(hosts, workloads.needs.least_nodes)
        while (lacking := hosts - self.sizes.hosts(node_type, nodes)[0]) > 0:
            nodes += lacking
        return nodes

    def _closed_by(self, workloads: SlotClass, node_type: int) -> float:
        """The most nodes that the other pods can leave too full for one: by their number, or by their requests."""
        needs = workloads.needs
        slots = int(1 / self.sizes.share(node_type, workloads.size) + 1e-12)
        by_number = (needs.pods + needs.spare - 1 - needs.closed) / max(slots, 1)
        if len(workloads.members) == 1 or slots <= 1:
            return by_number + needs.closed
        closing = self.sizes.closing_share
        self.sizes.work += len(workloads.members) / 5
        size = workloads.size
        by_requests = sum([closing(node_type, size, group) * count for group, count in workloads.members.items()])
        # That counts every replica as a rival, as it is for the first pod of a surge.
        by_requests += max(needs.spare - 1, 0) / (slots - 1)
        return min(by_number, by_requests) + needs.closed
