"""Guesses at which fleets kube-scheduler can fill, from totals alone. They only choose what is worth a trial.

Here a fleet is `pools`: (types,), the nodes of each type over all its zones.
"""

from __future__ import annotations

import numpy as np

from podfit.encoding.arrays import UNLIMITED, Bools, Floats, Ints, group_rows
from podfit.encoding.model import Snapshot
from podfit.encoding.offerings import Offerings
from podfit.encoding.resources import POD_SLOT
from podfit.encoding.spec import HOSTNAME
from podfit.solver.prepared import Prepared
from podfit.solver.sizing.terms import USUAL_POOLS, FleetTerms

_LARGEST_SHARE = 0.9
"""A pod counts as at most this part of a node, since some nodes stay emptier than the mean."""
_NEIGHBOURS = 120
_NO_MARGIN = -9.0


class PoolEstimates:
    """kube-scheduler fills nodes about evenly, so a fleet works if the mean node has room left for the largest pod.

    `need` (pods of the snapshot,) is how far each pod depends on new nodes, from 0 to 1.
    """

    def __init__(self, snapshot: Snapshot, offerings: Offerings, terms: FleetTerms, need: Floats) -> None:
        self._offerings = offerings
        self._terms = terms
        prepared = Prepared(offerings.add_to(snapshot, np.arange(len(offerings))))
        state = prepared.problem.start.copy()
        own = len(snapshot.nodes)
        state.remove(prepared.bound)
        resources = prepared.encoding.resources
        self._signature_of = prepared.signature_of[: len(snapshot.pods)]
        pods = np.bincount(self._signature_of, need, len(resources.demand))
        signatures = np.flatnonzero(pods)
        pods = pods[signatures]
        demand = resources.demand[signatures].astype(float)
        free = state.free[own:].astype(float)
        free[:, :POD_SLOT] -= resources.allocatable[own:, :POD_SLOT] * (1 - terms.ceiling)
        per_node = np.array([state.copies(each)[own:] for each in signatures.tolist()]).reshape(-1, len(offerings))
        for column in range(POD_SLOT):
            per_node *= demand[:, column, None] <= free[:, column]

        types = len(offerings.most)
        self._is_useful: Bools = np.count_nonzero(per_node, axis=0) > 0
        if terms.survive:
            self._is_useful = np.isin(offerings.type_of, offerings.type_of[self._is_useful])
        useful_type = offerings.type_of[self._is_useful]
        self.zones: Ints = np.bincount(useful_type, minlength=types)
        """(types,): over how many zones a pool of each is spread."""
        self.price: Floats = np.bincount(useful_type, offerings.price[self._is_useful], types) / self.zones.clip(1)
        self._room = np.ones((types, demand.shape[1]))
        self._room[offerings.type_of] = np.maximum(free, 1)
        on_type = np.zeros((types, len(signatures)), np.int64)
        np.maximum.at(on_type, offerings.type_of, per_node.T)
        self._types_of = np.zeros((len(resources.demand), types), bool)
        self._types_of[signatures] = on_type.T > 0
        self._zone_of = np.unique([each.zone for each in offerings], return_inverse=True)[1]
        self._zone_need = self._need_by_zone(per_node > 0, pods * demand[:, 0])

        # Signatures that fit the same types are one group from here on.
        fits = on_type.any(axis=0)
        first, group = group_rows(on_type.T[fits] > 0)
        self._holds: Bools = (on_type.T[fits] > 0)[first]
        """(groups, types)."""
        self._total = np.zeros((len(first), demand.shape[1]))
        np.add.at(self._total, group, (demand * pods[:, None])[fits])
        self._largest = np.zeros_like(self._total)
        np.maximum.at(self._largest, group, demand[fits])
        self._least_nodes = np.zeros(self._holds.shape)
        np.maximum.at(self._least_nodes, group, (pods / on_type.clip(1)).T[fits])
        self.cover = self._cover()
        """A few types, such that one holds each pod that any type holds."""
        self.most_pools = terms.most_pools or max(USUAL_POOLS, len(self.cover))

    def _need_by_zone(self, fits: Bools, cpu: Floats) -> Floats:
        """(zones,): the CPU of the pods that can use only some zones, shared among those."""
        in_zone = fits @ (self._zone_of[:, None] == np.arange(self._zone_of.max(initial=0) + 1))
        is_confined = in_zone.any(axis=1) & ~in_zone.all(axis=1)
        need: Floats = ((cpu + 1) / in_zone.sum(axis=1).clip(1))[is_confined] @ in_zone[is_confined]
        return need

    def _cover(self) -> list[int]:
        """Greedily, the type that holds the most groups which still have none; of those, the cheapest for them."""
        chosen: list[int] = []
        lacking = np.ones(len(self._holds), bool)
        while lacking.any():
            holds = self._holds[lacking]
            cost = self._nodes_for(holds.T @ self._total[lacking]).clip(1) * self.price
            chosen.append(int(np.lexsort((cost, self._offerings.most < UNLIMITED, -holds.sum(axis=0)))[0]))
            lacking &= ~self._holds[:, chosen[-1]]
        return chosen

    def _nodes_for(self, total: Floats) -> Floats:
        """(types,): how many of each have that much of every resource."""
        nodes: Floats = (total / self._room).max(axis=1)
        return nodes

    def types_for(self, pods: Ints) -> Bools:
        """(those pods' signatures, types): the types that hold each, if it was known to need a new node."""
        holding: Bools = self._types_of[np.unique(self._signature_of[pods])]
        return holding

    def counts(self, pools: Ints) -> Ints:
        """(offerings,): each pool even over its zones. Odd nodes go to the zones that have least for their need."""
        offerings = self._offerings
        counts = np.zeros(len(offerings), np.int64)
        surplus = -self._zone_need
        types = np.flatnonzero(pools)
        for each in types[np.argsort(-self._room[types, 0], kind="stable")].tolist():
            own = np.flatnonzero((offerings.type_of == each) & self._is_useful)
            own = own[np.lexsort((offerings.price[own], surplus[self._zone_of[own]]))]
            counts[own] = pools[each] // len(own) + (np.arange(len(own)) < pools[each] % len(own))
            surplus = surplus + np.bincount(self._zone_of[own], counts[own] * self._room[each, 0], len(surplus))
        return counts

    def margins(self, fleets: Ints) -> Floats:
        """For each of the (fleets, types), the part of a node that is left beside the pod which is hardest to place."""
        if not len(self._holds):
            return np.zeros(len(fleets))
        types = np.argsort(fleets == 0, axis=1, kind="stable")[:, : np.count_nonzero(fleets, axis=1).max(initial=1)]
        nodes = self._left_after_loss(np.take_along_axis(fleets, types, axis=1), types)
        holds = self._holds.T[types] & (nodes > 0)[:, :, None]  # (fleets, pools, groups)
        room = self._room[types]  # (fleets, pools, resources)
        share = holds * (nodes * room[:, :, 0])[:, :, None]
        share /= share.sum(axis=1, keepdims=True).clip(1e-9)
        left = 1 - share @ self._total / (nodes.clip(1)[:, :, None] * room)
        margin = np.full(holds.shape, np.inf)
        for column in np.flatnonzero(self._largest.any(axis=0)).tolist():
            largest = self._largest[:, column]
            beside = left[:, :, column, None] - np.minimum(largest / room[:, :, column, None], _LARGEST_SHARE)
            margin = np.where(largest > 0, np.minimum(margin, beside), margin)
        margin = np.where(holds, margin, _NO_MARGIN).max(axis=1)
        hosts = (holds * nodes[:, :, None] / self._least_nodes.T[types].clip(1e-9)).sum(axis=1)
        least: Floats = np.where(hosts < 1 - 1e-9, np.minimum(margin, hosts - 1), margin).min(axis=1)
        return least

    def _left_after_loss(self, nodes: Ints, types: Ints) -> Floats:
        if self._terms.survive is None:
            return nodes.astype(float)
        if self._terms.survive == HOSTNAME:
            lost: Floats = np.where(nodes > 1, nodes / nodes.sum(axis=1, keepdims=True).clip(1), nodes)
        else:
            lost = np.ceil(nodes / self.zones[types].clip(1))
        left: Floats = nodes - lost
        return left

    def first_fleet(self, random: np.random.Generator) -> Ints:
        """The cheapest fleet found that has a margin, or comes nearest within the limits."""
        most = self._offerings.most
        least = np.zeros(len(most), np.int64)
        lacking = np.ones(len(self._holds), bool)
        for each in self.cover[: self.most_pools]:
            own = lacking & self._holds[:, each]
            nodes = max(self._nodes_for(self._total[own].sum(axis=0))[each], self._least_nodes[own, each].max())
            least[each] = min(np.ceil(nodes), most[each])
            lacking &= ~own
        larger = np.minimum(np.ceil(np.outer(1.15 ** np.arange(30), least)), most).astype(np.int64)
        margins = self.margins(larger)
        pools: Ints = larger[np.argmax(margins >= min(margins.max() - 0.05, 0))]
        wanted = min(float(self.margins(pools[None])[0]), 0)
        for saving in (0.5, 0.2, 0.1, 0.05, 0.02):
            while len(fleets := self.neighbours(pools, (1 - saving) * float(pools @ self.price), random)):
                margins = self.margins(fleets)
                if margins.max() < wanted:
                    break
                pools = fleets[margins.argmax()]
        return pools

    def neighbours(self, pools: Ints, cost: float, random: np.random.Generator) -> Ints:
        """(fleets, types): cheaper fleets that keep some of the pools, and spend what is left of `cost` on one type."""
        offered = np.flatnonzero(self.zones)
        used = np.flatnonzero(pools)
        if not len(used):
            return np.zeros((0, len(pools)), np.int64)
        fleets = np.zeros((_NEIGHBOURS, len(pools)), np.int64)
        shape = _NEIGHBOURS, len(used)
        fewer = np.ceil(pools[used] * random.random(shape) ** 3)
        choices = [np.zeros(shape), pools[used] - fewer, pools[used] * (1 + random.random(shape) ** 4), pools[used]]
        fleets[:, used] = np.choose(random.choice(4, shape, p=[0.25, 0.3, 0.1, 0.35]), choices)
        filler = np.where(
            random.random(_NEIGHBOURS) < 0.3, random.choice(used, _NEIGHBOURS), self._likely(offered, random)
        )
        rows = np.arange(_NEIGHBOURS)
        fleets[rows, filler] = 0
        affordable = np.floor((cost - fleets @ self.price) / self.price[filler].clip(1e-9))
        fleets[rows, filler] = affordable.clip(0, np.minimum(self._offerings.most[filler], 8 * pools.sum()))
        one_fewer = pools - (np.arange(len(pools)) == used[:, None])
        fleets = np.vstack(
            [fleets, np.floor(pools * cost / max(float(pools @ self.price), 1e-9)).astype(np.int64), one_fewer]
        )
        is_cheaper = fleets @ self.price < pools @ self.price - 1e-9
        is_near_cost = fleets @ self.price <= cost
        is_allowed = (np.count_nonzero(fleets, axis=1) <= self.most_pools) & (fleets <= self._offerings.most).all(
            axis=1
        )
        kept: Ints = fleets[is_cheaper & is_near_cost & is_allowed]
        return kept

    def _likely(self, offered: Ints, random: np.random.Generator) -> Ints:
        """Types at random, with more weight on those that are cheap for some group of pods."""
        cost = (self._total[:, None] / self._room[offered]).max(axis=2) * (self.price[offered] + 1e-9)
        cost = np.where(self._holds[:, offered], cost, np.inf)
        weight = ((cost.min(axis=1, keepdims=True) / cost) ** 4).max(axis=0, initial=1e-3)
        return random.choice(offered, _NEIGHBOURS, p=weight / weight.sum())
