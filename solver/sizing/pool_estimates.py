"""Guesses at which fleets kube-scheduler can fill, from totals alone. They only choose what is worth a trial.

Here a fleet is `pools`: (types,), the nodes of each type over all its zones.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from podfit.encoding.arrays import UNLIMITED, Bools, Floats, Ints, group_rows, ranks_within
from podfit.encoding.model import Snapshot
from podfit.encoding.offerings import Offerings
from podfit.encoding.resources import POD_SLOT
from podfit.encoding.spec import HOSTNAME, ZONE
from podfit.solver.prepared import Prepared
from podfit.solver.sizing.terms import USUAL_POOLS, FleetTerms

MANY_PODS = 100
"""With fewer pending pods, every node of a fleet matters, and trials are quick enough to choose each."""
_NEIGHBOURS = 120
"""How many random fleets each round of `best_for` compares."""
_MOST_CRITICAL = 24
"""So many workloads are tested as the last to come."""
_FIRST_FACTOR = 1.1
"""The load factor that the first fleet is to have."""
_TIGHTENING_STEPS = 24
"""How many smaller sizes of each pool `tightened` tries."""
_WORTH_A_POOL = 0.015
"""What one more pool must gain, as it is one more thing to run."""
_FACTORS = 1 / 16, 256
"""The range in which a load factor is sought."""


class _Workloads(NamedTuple):
    """Each has pods of one signature."""

    demand: Floats
    """(workloads, resources), of one pod."""
    pods: Floats
    per_node: Ints
    """(workloads, types): how many of its pods an empty node takes."""
    group: Ints


def _critical(demand: Floats, pods: Floats, per_node: Ints, group: Ints) -> Ints:
    """The workloads that are hardest to place last: in each group, those with the largest pods or the most hosts."""
    needs_hosts = (per_node.max(axis=1, initial=0) < pods).astype(float) * (pods > 1)
    size = demand / demand.max(axis=0, initial=1)
    measures = [*size.T, *(size.T * pods), *(size.T * needs_hosts * np.sqrt(pods))]
    ranks = np.full(len(pods), len(pods))
    for measure in measures:
        order = np.argsort(-measure, kind="stable")
        order = order[measure[order] > 0]
        ranks[order] = np.minimum(ranks[order], ranks_within(group[order]))
    return np.lexsort((-size.sum(axis=1), ranks))[:_MOST_CRITICAL]


class PoolEstimates:
    """kube-scheduler fills nodes about evenly, so a fleet works if any workload still finds room when it comes last.

    `need` (pods of the snapshot,) is how far each pod depends on new nodes, from 0 to 1.
    """

    def __init__(self, snapshot: Snapshot, offerings: Offerings, terms: FleetTerms, need: Floats) -> None:
        self._offerings = offerings
        self._terms = terms
        self._need = need
        prepared = Prepared(offerings.add_to(snapshot, np.arange(len(offerings))))
        self.sample = prepared
        """The cluster with one node of each offering."""
        state = prepared.problem.start.copy()
        own = len(snapshot.nodes)
        state.remove(prepared.bound)
        resources = prepared.encoding.resources
        self.signature_of = prepared.signature_of[: len(snapshot.pods)]
        pods = np.bincount(self.signature_of, need, len(resources.demand)).astype(float)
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
        self.cpu: Floats = self._room[:, 0]
        """(types,): what a node has for pods."""
        on_type = np.zeros((types, len(signatures)), np.int64)
        np.maximum.at(on_type, offerings.type_of, per_node.T)
        self._types_of = np.zeros((len(resources.demand), types), bool)
        self._types_of[signatures] = on_type.T > 0
        self.fits: Bools = np.zeros((len(resources.demand), len(offerings)), bool)
        """(signatures, offerings): whether an empty node takes such a pod, if it was known to need a new node."""
        self.fits[signatures] = per_node > 0
        self._zone_of = np.unique([each.zone for each in offerings], return_inverse=True)[1]
        self._zone_need = self._need_by_zone(per_node > 0, pods * demand[:, 0])
        self._own_hosts: Floats | None = None
        if own and np.count_nonzero(need) >= MANY_PODS:
            self._own_hosts = self._hosts_by_zone(signatures, pods * (demand[:, 0] + 1), per_node > 0)
        start = prepared.problem.start.copy()
        start.set_present(start.present, on_offer=np.arange(len(start.present)) >= own)
        nowhere = [each for each in signatures[~per_node.any(axis=1)].tolist() if not start.copies(each).any()]
        is_pending = prepared.encoding.node_of_pod[: len(snapshot.pods)] == -1
        self.pods_that_fit_nowhere: Ints = np.flatnonzero(np.isin(self.signature_of, nowhere) & is_pending)
        """The pending pods for which neither a new node nor one of the cluster's has room."""

        # Signatures that fit the same types are one group from here on.
        fits = on_type.any(axis=0)
        first, group = group_rows(on_type.T[fits] > 0)
        self._holds: Bools = (on_type.T[fits] > 0)[first]
        """(groups, types)."""
        self._total = np.zeros((len(first), demand.shape[1]))
        np.add.at(self._total, group, (demand * pods[:, None])[fits])
        self._least_nodes = np.zeros(self._holds.shape)
        np.maximum.at(self._least_nodes, group, (pods / on_type.clip(1)).T[fits])
        critical = _critical(demand[fits], pods[fits], on_type.T[fits], group)
        self._critical = _Workloads(
            demand[fits][critical], pods[fits][critical], on_type.T[fits][critical], group[critical]
        )
        self._pods = np.bincount(group, np.ceil(pods[fits]), len(first))
        self.cover = self._cover(self._cost_by_totals)
        """A few types, such that one holds each pod that any type holds."""
        self.most_pools = terms.most_pools or max(USUAL_POOLS, len(self.cover))

    def _hosts_by_zone(self, signatures: Ints, weights: Floats, fits: Bools) -> Floats:
        """(offerings,): the own nodes in its zone that its pods could use, as a mean over those signatures."""
        encoding = self.sample.encoding
        zone = encoding.nodes.domains(ZONE) + 1
        own = len(zone) - len(self._offerings)
        masks = [encoding.rules(each).allowed for each in signatures.tolist()]
        distinct = {id(mask): mask for mask in masks}
        hosts = {key: np.bincount(zone[:own], mask[:own], zone.max() + 1)[zone[own:]] for key, mask in distinct.items()}
        weight = weights[:, None] * fits
        mean: Floats = (weight * [hosts[id(mask)] for mask in masks]).sum(axis=0) / weight.sum(axis=0).clip(1e-9)
        return mean

    def _need_by_zone(self, fits: Bools, cpu: Floats) -> Floats:
        """(zones,): the CPU of the pods that can use only some zones, shared among those."""
        in_zone = fits @ (self._zone_of[:, None] == np.arange(self._zone_of.max(initial=0) + 1))
        is_confined = in_zone.any(axis=1) & ~in_zone.all(axis=1)
        need: Floats = ((cpu + 1) / in_zone.sum(axis=1).clip(1))[is_confined] @ in_zone[is_confined]
        return need

    def _cover(self, cost_for: Callable[[Bools], Floats]) -> list[int]:
        """Greedily, the type that holds the most groups which still have none; of those, the cheapest for them."""
        chosen: list[int] = []
        lacking = np.ones(len(self._holds), bool)
        while lacking.any():
            held = self._holds[lacking].sum(axis=0)
            chosen.append(int(np.lexsort((cost_for(lacking), self._offerings.most < UNLIMITED, -held))[0]))
            lacking &= ~self._holds[:, chosen[-1]]
        return chosen

    def _cost_by_totals(self, groups: Bools) -> Floats:
        """(types,): of enough nodes for those of the groups that each holds."""
        cost: Floats = self._nodes_for(self._holds[groups].T @ self._total[groups]).clip(1) * self.price
        return cost

    def cost(self, pools: Ints) -> float:
        return float(pools @ self.price)

    def one_node_a_pod(self) -> Ints:
        """A fleet in which each pool has a node for every pod that can use it, so that one is always left empty."""
        pools = np.zeros(len(self.price), np.int64)
        types = self._cover(lambda _: self.price)
        pools[types] = self._pods @ self._holds[:, types] + self.zones[types]
        return pools

    def _nodes_for(self, total: Floats) -> Floats:
        """(types,): how many of each have that much of every resource."""
        nodes: Floats = (total / self._room).max(axis=1)
        return nodes

    def types_for(self, pods: Ints) -> Bools:
        """(those pods' signatures, types): the types that hold each, if it was known to need a new node."""
        holding: Bools = self._types_of[np.unique(self.signature_of[pods])]
        return holding

    def offerings_for(self, signature: int) -> Bools:
        """(offerings,): whether a new node takes such a pod beside the running ones. Unlike `fits`, for any pod."""
        takes: Bools = self.sample.problem.start.copies(signature)[-len(self._offerings) :] > 0
        return takes

    def needing_other_types(self, pods: Ints) -> Ints:
        """Those of the pods that are not known to need a new node, and that only types outside the `cover` hold."""
        in_cover = np.isin(self._offerings.type_of, self.cover)
        pods = pods[~np.isin(self.signature_of[pods], self.signature_of[self._need > 0])]
        signatures = []
        for signature in np.unique(self.signature_of[pods]).tolist():
            takes = self.offerings_for(signature)
            if takes.any() and not takes[in_cover].any():
                signatures.append(signature)
        needing: Ints = pods[np.isin(self.signature_of[pods], signatures)]
        return needing

    def counts(self, pools: Ints) -> Ints:
        """(offerings,): each pool even over its zones. Odd nodes go to the zones that have least for their need.

        In a running cluster with many pending pods, they go where those have the fewest hosts.
        """
        offerings = self._offerings
        counts = np.zeros(len(offerings), np.int64)
        surplus = -self._zone_need
        types = np.flatnonzero(pools)
        for each in types[np.argsort(-self._room[types, 0], kind="stable")].tolist():
            own = np.flatnonzero((offerings.type_of == each) & self._is_useful)
            supply = surplus[self._zone_of[own]] if self._own_hosts is None else self._own_hosts[own]
            own = own[np.lexsort((offerings.price[own], supply))]
            counts[own] = pools[each] // len(own) + (np.arange(len(own)) < pools[each] % len(own))
            surplus = surplus + np.bincount(self._zone_of[own], counts[own] * self._room[each, 0], len(surplus))
        return counts

    def load_factors(self, fleets: Ints) -> Floats:
        """For each of the (fleets, types), by what factor the load could grow before some workload lacks room.

        A workload that comes last finds each pool filled evenly by the others, and can use only whole pods' room.
        Where a pool has more nodes than other pods, the rest are empty.
        """
        critical = self._critical
        if not len(critical.pods):
            return np.ones(len(fleets))
        types = np.argsort(fleets == 0, axis=1, kind="stable")[:, : np.count_nonzero(fleets, axis=1).max(initial=1)]
        nodes = self._left_after_loss(np.take_along_axis(fleets, types, axis=1), types)[:, :, None]
        room = self._room[types]
        # A group's pods go to the pools in such shares that their nodes end equally full of CPU and memory.
        fullness = (1 / room[:, :, :POD_SLOT]) @ (self._total[:, :POD_SLOT].T + 1)
        share = self._holds.T[types] * nodes / fullness  # (fleets, pools, groups)
        share /= share.sum(axis=1, keepdims=True).clip(1e-12)
        load = share @ self._total / (nodes.clip(1e-9) * room)
        columns = np.flatnonzero(critical.demand.any(axis=0))
        size = critical.demand.T[columns, None, None] / room.transpose(2, 0, 1)[columns, :, :, None]
        own_pods = share[:, :, critical.group] * critical.pods / nodes.clip(1e-9)
        others = (load.transpose(2, 0, 1)[columns, :, :, None] - own_pods * size).clip(1e-3)
        size = np.maximum(size, 1e-12)  # (resources, fleets, pools, workloads)
        when_empty = (1 / size).astype(np.float32)
        taken = (others / size * (size > 1e-12)).astype(np.float32)
        per_node = critical.per_node.T[types]
        others_on_node = (load[:, :, POD_SLOT] * room[:, :, POD_SLOT])[:, :, None] - own_pods
        low = np.full(len(fleets), np.log(_FACTORS[0]), np.float32)
        step = np.log(_FACTORS[1] / _FACTORS[0])
        for _ in range(12):
            step /= 2
            factor = np.exp(low + np.float32(step))[:, None, None]
            beside_others = np.floor((when_empty - factor * taken).min(axis=0)).clip(0, per_node)
            on_empty_nodes = (1 - factor * others_on_node) * per_node
            fits = ((np.maximum(beside_others, on_empty_nodes) * nodes).sum(axis=1) >= critical.pods * (1 - 1e-6)).all(
                axis=1
            )
            low += step * fits
        return np.exp(low).astype(float)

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
        """The cheapest fleet found whose load factor is a little over 1, or comes nearest within the limits."""
        most = self._offerings.most
        least = np.zeros(len(most), np.int64)
        lacking = np.ones(len(self._holds), bool)
        for each in self.cover[: self.most_pools]:
            own = lacking & self._holds[:, each]
            nodes = max(self._nodes_for(self._total[own].sum(axis=0))[each], self._least_nodes[own, each].max())
            least[each] = min(np.ceil(nodes), most[each])
            lacking &= ~own
        larger = np.minimum(np.ceil(np.outer(1.15 ** np.arange(30), least)), most).astype(np.int64)
        factors = self.load_factors(larger)
        wanted = min(float(factors.max()), _FIRST_FACTOR)
        pools: Ints = larger[np.argmax(factors >= wanted)]
        pools = self.tightened(pools, least_factor=wanted)
        for saving in (0.5, 0.2, 0.08, 0.03, 0.01, 0.003):
            while (cost := self.cost(pools)) > 0:
                cheaper, factor = self.best_for((1 - saving) * cost, pools, random, rounds=2)
                if factor < wanted:
                    break
                pools = self.tightened(cheaper)
        return pools

    def tightened(
        self, pools: Ints, trust: Callable[[Ints], Floats] | None = None, least_factor: float | None = None
    ) -> Ints:
        """Without the nodes that add nothing to the load factor, since another pool is what limits it."""
        least_factor = least_factor or float(self.load_factors(pools[None])[0]) * 0.999
        used = np.flatnonzero(pools)
        if len(used) < 2:
            return pools
        for each in used[np.argsort(-(pools * self.price)[used], kind="stable")].tolist():
            fleets = np.tile(pools, (_TIGHTENING_STEPS, 1))
            fleets[:, each] = np.ceil(pools[each] * np.linspace(0, 1, _TIGHTENING_STEPS) ** 1.5)
            is_enough = (self.load_factors(fleets) >= least_factor) & (trust(fleets) > 0 if trust else True)
            pools = fleets[is_enough.argmax()] if is_enough.any() else pools
        return pools

    def best_for(
        self,
        cost: float,
        near: Ints,
        random: np.random.Generator,
        rounds: int,
        trust: Callable[[Ints], Floats] | None = None,
    ) -> tuple[Ints, float]:
        """The fleet found that has the highest load factor for at most that cost, and its factor.

        The search starts from `near`. `trust` gives a weight for the factor of each of some (fleets, types).
        """
        best = near
        best_factor = 0.0
        for _ in range(rounds):
            fleets = self._neighbours(best, cost, random)
            factors = self.load_factors(fleets) * (trust(fleets) if trust else 1)
            factors *= (1 - _WORTH_A_POOL) ** (np.count_nonzero(fleets, axis=1) - 1)
            if factors.max(initial=0) > best_factor:
                # Of equal fleets, the cheapest.
                best = fleets[np.lexsort((fleets @ self.price, -factors))[0]]
                best_factor = float(factors.max())
        return best, best_factor

    def _neighbours(self, pools: Ints, cost: float, random: np.random.Generator) -> Ints:
        """(fleets, types): some that keep part of the pools, and spend what is left of `cost` on one type."""
        used = np.flatnonzero(pools)
        if not len(used):
            return np.zeros((0, len(pools)), np.int64)
        most = self._offerings.most
        scale = cost / max(self.cost(pools), 1e-9)
        fleets = np.zeros((_NEIGHBOURS, len(pools)), np.int64)
        shape = _NEIGHBOURS, len(used)
        own = np.where(random.random(shape) < 0.5, np.round(pools[used] * scale), pools[used])
        change = np.ceil(own * random.random(shape) ** 3)
        choices = [np.zeros(shape), own - change, own + change, own]
        fleets[:, used] = np.choose(random.choice(4, shape, p=[0.25, 0.25, 0.1, 0.4]), choices)
        rows = np.arange(_NEIGHBOURS)
        added = rows[random.random(_NEIGHBOURS) < 0.15]
        added_type = self._likely(random)[added]
        affordable = cost / self.price[added_type].clip(1e-9) * random.random(len(added)) ** 2
        fleets[added, added_type] = np.ceil(affordable.clip(0, pools.sum()))
        filler = np.where(random.random(_NEIGHBOURS) < 0.4, random.choice(used, _NEIGHBOURS), self._likely(random))
        fleets[rows, filler] = 0
        affordable = np.floor((cost - fleets @ self.price) / self.price[filler].clip(1e-9))
        fleets[rows, filler] = affordable.clip(0, np.minimum(most[filler], 16 * pools.sum()))
        one_fewer = pools - (np.arange(len(pools)) == used[:, None])
        fleets = np.vstack([fleets, np.floor(pools * scale).astype(np.int64), one_fewer])
        is_allowed = (np.count_nonzero(fleets, axis=1) <= self.most_pools) & (fleets <= most).all(axis=1)
        kept: Ints = fleets[is_allowed & (fleets @ self.price <= cost) & fleets.any(axis=1)]
        return kept

    def _likely(self, random: np.random.Generator) -> Ints:
        """Types at random, with more weight on those that are cheap for some group of pods."""
        offered = np.flatnonzero(self.zones)
        cost = (self._total[:, None] / self._room[offered]).max(axis=2) * (self.price[offered] + 1e-9)
        cost = np.where(self._holds[:, offered], cost, np.inf)
        weight = ((cost.min(axis=1, keepdims=True) / cost) ** 4).max(axis=0, initial=1e-3)
        return random.choice(offered, _NEIGHBOURS, p=weight / weight.sum())
