"""Make an overfilled assignment fit, by swapping and moving pods between nodes.

A tight packing is hard to reach through plans that are all valid, since no pod can move until there is room for it.
Here a node may be overfull. Each step takes such a node, judges the swap of each of its pods with thousands of others
in one array operation, and makes the best. A node that stays overfull weighs more and more, until passing its excess
to another node pays, so the excess wanders until it meets room. Every other rule holds at every step,
but for opaque filters: what those refuse is dropped when the assignment is made a plan.
"""

from __future__ import annotations

import numpy as np

from podfit.encoding.arrays import Bools, Ints, split_by
from podfit.encoding.constraints import Exclusion, is_host_exclusion
from podfit.encoding.resources import POD_SLOT
from podfit.encoding.rules.volumes import AttachLimit
from podfit.solver.budget import Budget
from podfit.solver.couplings import counters_of
from podfit.solver.incumbent import Incumbent
from podfit.solver.models.capacity import usable_room

_PAIRS = 12_000
"""How many swaps a step judges."""
_MOST_TABLE_ENTRIES = 60_000_000
_STEPS_FOR_A_SAMPLE = 128
_WEIGHT_GROWTH = 1.3
_FORGETTING = 0.9
_ANY_REGION = -1


class SwapRules:
    """Where the pods of each signature may go, in a form that can be looked up for many pairs at once."""

    def __init__(self, best: Incumbent) -> None:
        problem = best.problem
        couplings = best.problem.couplings
        encoding = best.problem.encoding
        traits_of = encoding.signatures.traits_of
        wanted = np.flatnonzero(problem.wanted)
        wide = set[int]()
        pinned = set[int]()
        clashing = set[int]()
        for each in couplings.holders:
            per_node = any(counter.topology.per_node for counter in counters_of(each))
            if isinstance(each, Exclusion) and not couplings.members[each]:
                continue
            if not per_node:
                wide |= couplings.involved(each)
            elif isinstance(each, Exclusion):
                clashing |= couplings.involved(each)
            else:
                pinned |= couplings.involved(each)
        sample = dict(zip(traits_of[wanted].tolist(), wanted.tolist(), strict=True))
        pinned |= {
            traits
            for traits, each in sample.items()
            if any(limit.volumes for limit in encoding.rules(each).of_kind(AttachLimit))
        }
        self.regional: Bools = np.isin(traits_of, list(wide))
        """(signatures,): its pods stay in their region, so that no count by zone or rack changes."""
        self.pinned: Bools = np.isin(traits_of, list(pinned))
        """(signatures,): its pods stay on their nodes."""
        if encoding.devices:
            self.pinned |= encoding.devices.count > 0
        self.region: Ints = couplings.regions(np.arange(len(problem.start.free)))

        kinds: dict[tuple[object, ...], int] = {}
        kind_of = np.zeros(len(encoding.signatures.traits), np.int64)
        for traits, signature in sample.items():
            rules = encoding.rules(signature)
            key = (id(rules.allowed), *rules.of_kind(Exclusion), traits if traits in clashing else None)
            kind_of[traits] = kinds.setdefault(key, len(kinds))
        self.kind: Ints = kind_of[traits_of]
        """(signatures,): pods of one kind may use the same nodes, and clash with the same pods."""
        self.usable = len(kinds) * max(len(kinds), len(self.region)) <= _MOST_TABLE_ENTRIES
        if not self.usable:
            return
        self.closed: Bools = np.zeros((len(kinds), len(self.region)), bool)
        """(kinds, nodes)."""
        for kind, signature in {int(kind_of[traits]): each for traits, each in sample.items()}.items():
            rules = encoding.rules(signature)
            self.closed[kind] = ~np.all(
                [rules.allowed, *(each.passes(problem.start, signature) for each in rules.of_kind(Exclusion))], axis=0
            )
        self.clash = np.zeros((len(kinds), len(kinds)), np.int16)
        """(kinds, kinds): 1 where two pods cannot share a node."""
        for each, holders in couplings.holders.items():
            if is_host_exclusion(each):
                self.clash[np.ix_(kind_of[list(holders)], kind_of[list(couplings.members[each])])] = 1
        self.clash |= self.clash.T


class Swapper:
    """Holds a node for each of the given pods. Node `outside`, one past the last, is where unplaced pods are.

    Each node also has a pod of no size that never leaves it: a swap with that one is a plain move.
    """

    def __init__(
        self, best: Incumbent, rules: SwapRules, signature: Ints, exchange_class: Ints, present: Bools
    ) -> None:
        """`exchange_class` is (pods,): an unplaced pod may replace one of its own class, unless that is -1."""
        start = best.problem.start
        self.rules = rules
        self.rng = best.rng
        self.pods = len(signature)
        self.outside = len(present)
        demand = best.problem.encoding.resources.demand[signature]
        room = usable_room(start.free, demand)
        most = np.minimum(room[:, POD_SLOT], len(signature))[:, None].astype(float) * demand.max(axis=0, initial=0)
        binding = (most > room).any(axis=0) & demand.any(axis=0)
        binding[POD_SLOT] = True
        self.demand = np.pad(demand[:, binding], ((0, self.outside), (0, 0))).T.copy()
        """(resources, pods + nodes)."""
        self.excess = np.append(-room[:, binding], np.full((1, binding.sum()), -(2**61)), axis=0).T.copy()
        """(resources, nodes + 1): above 0 where a node is overfull."""
        self._unit = self.demand.sum(axis=1, dtype=float) / np.maximum(np.count_nonzero(self.demand, axis=1), 1) + 1e-9
        self._size = (self.demand / self._unit[:, None]).astype(np.float32)
        self._weight = np.ones(self.excess.shape, np.float32)
        self.node = np.append(np.full(self.pods, self.outside), np.arange(self.outside))
        """(pods + nodes,): where each pod is."""
        self.overfull: set[int] = set()
        self.on: list[list[int]] = [[] for _ in present]
        """The pods of each node."""
        # The last kind is that of the pods of no size.
        self._kind = np.append(rules.kind[signature], np.full(self.outside, len(rules.clash)))
        self._clash = np.pad(rules.clash, (0, 1))
        self._obstacles = np.pad(rules.closed.T, (0, 1)).astype(np.int16, order="C")
        self._obstacles[:-1] += ~present[:, None]
        """(nodes + 1, kinds + 1): how many things keep a kind off a node."""
        self.is_open = present.copy()
        self._room = room[:, binding].T.copy()
        self._unrestricted = not rules.clash.any() and not rules.closed.any()
        self._clashes = [bool(row.any()) for row in self._clash]
        self._regional = np.append(rules.regional[signature], np.zeros(self.outside, bool))
        self._region = np.append(rules.region, _ANY_REGION)
        self._movable = np.append(~rules.pinned[signature], present)
        self._exchange_class = np.append(exchange_class, np.full(self.outside, -2))
        self._steps = 0
        self._component = best.problem.component
        masks, mask_of = best.problem.mask_table
        component_of_mask = np.where(masks.any(axis=1), self._component[masks.argmax(axis=1)], -1)
        self._component_of_pod = np.append(component_of_mask[mask_of[signature]], self._component)
        self._partners: dict[int, Ints] = {}
        """For some components, the pods from which the next steps there draw."""

    def fill(self, pods: Ints, nodes: Ints) -> None:
        """Put pods that are outside on to nodes that have room for them."""
        self.node[pods] = nodes
        for excess, demand in zip(self.excess, self.demand, strict=True):
            np.add.at(excess, nodes, demand[pods])
        for kind, rows in enumerate(split_by(self._kind[pods], len(self._clash))):
            for other in np.flatnonzero(self._clash[kind]).tolist():
                np.add.at(self._obstacles[:, other], nodes[rows], np.int16(1))
        self.on = [pods[rows].tolist() for rows in split_by(nodes, self.outside)]

    def set_open(self, node: int, is_open: bool) -> None:
        """A closed node takes no more pods."""
        if is_open != self.is_open[node]:
            self._obstacles[node] += -1 if is_open else 1
            self.is_open[node] = is_open
            self._movable[self.pods + node] = is_open
            self._partners.clear()

    def put(self, pod: int, node: int) -> None:
        for where, sign in ((int(self.node[pod]), -1), (node, 1)):
            if where == self.outside:
                continue
            self.excess[:, where] += sign * self.demand[:, pod]
            if self._clashes[self._kind[pod]]:
                self._obstacles[where] += sign * self._clash[self._kind[pod]]
            if sign > 0:
                self.on[where].append(pod)
            else:
                self.on[where].remove(pod)
            if self.excess[:, where].max() > 0:
                self.overfull.add(where)
            else:
                self.overfull.discard(where)
        self.node[pod] = node

    def open_to(self, pod: int) -> Bools:
        """(nodes,): those that would take the pod if the other pods left it room."""
        large_enough = (self._room >= self.demand[:, pod, None]).all(axis=0)
        free: Bools = (self._obstacles[:-1, self._kind[pod]] == 0) & large_enough
        return free

    def least_overfilled(self, pod: int, allowed: Bools) -> int | None:
        """The allowed node that the pod would add about the least excess to."""
        if not len(nodes := np.flatnonzero(allowed)):
            return None
        excess = self.excess[:, nodes] / self._unit[:, None]
        added = (np.maximum(excess + self._size[:, pod, None], 0) - np.maximum(excess, 0)).sum(axis=0)
        return int(nodes[(added * (1 + 0.1 * self.rng.random(len(nodes)))).argmin()])

    def total_excess(self) -> float:
        return float((np.maximum(self.excess[:, list(self.overfull)], 0).sum(axis=1) / self._unit).sum())

    def settle(self, patience: int, budget: Budget) -> bool:
        """Swap until no node is overfull, or until that many steps have not brought the excess to a new low."""
        lowest = np.inf
        waited = 0
        while self.overfull and waited < patience and budget.left:
            nodes = self.rng.permutation(sorted(self.overfull))[:64].tolist()
            for node in nodes:
                if node in self.overfull:
                    self._step(node)
            budget.count_arrays(45 * len(nodes), _PAIRS // 3)
            excess = self.total_excess()
            if excess < lowest * 0.995:
                lowest = excess
                waited = 0
            else:
                waited += len(nodes)
        return not self.overfull

    def _some_partners(self, component: int, count: int) -> Ints:
        """All the movable pods of a component if they are few. Else a sample, mostly from nodes with room."""
        if len(self._partners.get(component, ())) < count:
            is_movable = self._movable & ((self.node != self.outside) | (self._exchange_class >= 0))
            pods = np.flatnonzero(is_movable & (self._component_of_pod == component))
            if len(pods) > 4 * count:
                room = np.clip(-self.excess / self._unit[:, None], 0, 1)
                roomy = room.prod(axis=0) ** (1 / len(room)) + room.mean(axis=0) / 8
                roomy[-1] = roomy[:-1][self._component == component].mean()
                roomy = roomy[self.node[pods]]
                pods = pods[self.rng.random(len(pods)) < (roomy / (roomy.sum() + 1e-9) * 6 + 2 / len(pods)) * count]
            self._partners[component] = self.rng.permutation(pods)
        partners = self._partners[component]
        first = self.rng.integers(max(len(partners) - count, 0) + 1)
        return partners[first : first + count]

    def _step(self, node: int) -> None:
        """Make the swap that does most for an overfull node. If none gains, make the node's excess weigh more."""
        self._steps += 1
        if self._steps % _STEPS_FOR_A_SAMPLE == 1:
            self._weight **= _FORGETTING
            self._partners.clear()
        own = np.array([pod for pod in self.on[node] if self._movable[pod]], np.int64)
        if not len(own):
            return
        if len(own) > 16:
            own = self.rng.permutation(own)[:16]
        others = self._some_partners(int(self._component[node]), _PAIRS // len(own))
        where = self.node[others]
        own_kinds = self._kind[own]
        other_kinds = self._kind[others]
        # How each swap (own, others) changes the weighted excess of this node, and of the other pod's.
        here, there = np.zeros((2, len(own), len(others)), np.float32)
        for column, unit in enumerate(self._unit.tolist()):
            size = self._size[column]
            excess = self.excess[column]
            mine = np.float32(excess[node] / unit)
            theirs = (excess[where] / unit).astype(np.float32)
            own_sizes = size[own]
            sizes = size[others]
            leaving = own_sizes[:, None] - sizes
            here += self._weight[column, node] * (np.maximum(mine - leaving, 0) - max(mine, 0))
            there += self._weight[column][where] * (np.maximum(theirs + leaving, 0) - np.maximum(theirs, 0))
        allowed = (here < -1e-6) & (where != node)
        if not self._unrestricted:
            relief = self._clash[own_kinds].take(other_kinds, axis=1)
            allowed &= self._obstacles[node][other_kinds] == relief
            allowed &= self._obstacles[where, own_kinds[:, None]] == relief * (where != self.outside)
        elsewhere = self._region[where] != self._region[node]
        allowed &= ~(elsewhere & (self._regional[own][:, None] | self._regional[others]))
        allowed &= (where != self.outside) | (
            (self._exchange_class[own][:, None] == self._exchange_class[others]) & (self._exchange_class[others] >= 0)
        )
        cost = np.where(allowed, here + there, np.inf)
        row, column = divmod(int(cost.argmin()), len(others))
        if cost[row, column] > -1e-6:
            self._weight[:, node] *= np.where(self.excess[:, node] > 0, _WEIGHT_GROWTH, 1)
            np.minimum(self._weight[:, node], 1e6, out=self._weight[:, node])
            if not allowed[row, column] or here[row, column] * _WEIGHT_GROWTH + there[row, column] > 0:
                return
        other = int(others[column])
        target = int(where[column])
        self.put(int(own[row]), target)
        if other < self.pods:
            self.put(other, node)
