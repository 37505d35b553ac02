"""The search for a few cheap pools. Each step takes workloads out, and puts each back where it is cheapest."""

from __future__ import annotations

import math
import random
from collections import Counter
from collections.abc import Callable, Container, Sequence

import numpy as np

from podfit.solver.budget import Budget
from podfit.solver.steering.pools import CappedPool, OpenPool, Pool, Sizes, Weights

P = {"fill": 0.3, "heat": 0.01, "rounds": 120, "openp": 0.15, "noise": 0.1, "re": 0.25, "new": 0.2}
_SECONDS_PER_OFFER = 3e-5
_FRUITLESS_ROUNDS = 6


class PoolSearch:
    """Ruin and recreate under simulated annealing, in rounds that each cool down from a fresh start or from the best.

    Parameters
    ----------
    excess
        How far some pools are over the limits on what may be bought; 0 if they keep to them.
    may_be_open
        (groups,): whether its workloads may go to an `OpenPool`.
    """

    def __init__(
        self,
        sizes: Sizes,
        most_pools: int,
        excess: Callable[[Sequence[Pool]], float],
        may_be_open: Sequence[bool],
        seed: int,
    ) -> None:
        self._sizes = sizes
        self._most_pools = most_pools
        self._excess = excess
        self._may_be_open = may_be_open
        self._random = random.Random(seed)
        groups = sizes.groups
        self._price = np.array([each.price for each in sizes.types])
        room = np.array([each.room for each in sizes.types], float).clip(1e-9)
        self._holds = np.zeros((len(groups), len(room)), bool)
        self._share = np.zeros(self._holds.shape)
        """(groups, types): the part of a node that one pod takes."""
        for number, group in enumerate(groups):
            self._holds[number, list(group.types)] = True
            self._share[number] = (np.array(group.demand) / room).max(axis=1)
        self._pod_cost = np.where(self._holds, self._share * (self._price + 1e-9), np.inf)
        self._least_pod_cost: list[float] = self._pod_cost.min(axis=1).tolist()
        self._pods = np.array([group.replicas * len(group.workloads) for group in groups])
        self._by_price: list[int] = np.argsort(self._price, kind="stable").tolist()
        self._offers = 0

    def run(self, budget: Budget, bound: float) -> list[Pool] | None:
        """The cheapest pools found that hold every workload. It ends early at `bound`, or once rounds gain nothing."""
        best: list[Pool] | None = None
        fruitless = 0
        steps = P["rounds"] * (len(self._sizes.groups) + 2)
        is_first = True
        while (budget.left or is_first) and fruitless < _FRUITLESS_ROUNDS:
            is_first = False
            start = best if best and self._random.random() < 0.5 else self._first_pools()
            found = start and self._annealed(start, steps, budget, bound)
            fruitless += 1
            if found and (best is None or _rank(found) < _rank(best)):
                best = found
                fruitless = 0
            if best and _cost(best) <= bound:
                break
        return best

    def _annealed(self, pools: list[Pool], steps: int, budget: Budget, bound: float) -> list[Pool] | None:
        best = None if self._excess(pools) else pools
        value = self._value(pools)
        seconds = budget.left
        for step in range(steps):
            if not (left := budget.left) or (best and _cost(best) <= bound):
                break
            changed = self._changed(pools)
            budget.count(1e-4 + self._offers * _SECONDS_PER_OFFER)
            self._offers = 0
            if changed is None:
                continue
            if (best is None or _rank(changed) < _rank(best)) and not self._excess(changed):
                best = changed
            progress = max(step / steps, 1 - left / seconds)
            temperature = P["heat"] * value * 0.03**progress
            if (new_value := self._value(changed)) <= value - temperature * math.log(1 - self._random.random()):
                pools = changed
                value = new_value
        return best

    def _value(self, pools: Sequence[Pool]) -> float:
        """The cost, less a little for room to spare, which may let a later step save a node."""
        return sum(pool.cost * (1 - P["fill"] * (1 - pool.fill())) for pool in pools) * (1 + 4 * self._excess(pools))

    def _first_pools(self) -> list[Pool] | None:
        """A few types that together hold every pod, each with as many nodes as its pods need."""
        waiting = Counter({number: len(group.workloads) for number, group in enumerate(self._sizes.groups)})
        for kind in (self._pool_kind(), CappedPool, OpenPool):
            pools = []
            lacking = np.ones(len(self._holds), bool)
            while lacking.any() and len(pools) < self._most_pools:
                holds = self._holds[lacking]
                nodes = self._pods[lacking] @ (self._share[lacking] * holds)
                noise = np.array([self._random.uniform(1, 1.3) for _ in nodes])
                chosen = int(np.lexsort((np.ceil(nodes) * self._price * noise, -holds.sum(axis=0)))[0])
                pools.append(kind(self._sizes, chosen, math.ceil(nodes[chosen])))
                lacking &= ~self._holds[:, chosen]
            if found := self._recreated(pools, waiting, set(pools)):
                return found
        return None

    def _pool_kind(self) -> type[CappedPool | OpenPool]:
        return OpenPool if self._random.random() < P["openp"] else CappedPool

    def _changed(self, old: list[Pool]) -> list[Pool] | None:
        chance = self._random
        pools = [pool.copy() for pool in old]
        waiting: Counter[int] = Counter()
        roll = chance.random()
        if roll < P["new"]:
            self._open_a_pool(pools, waiting)
        elif roll < P["new"] + P["re"]:
            self._resize_a_pool(pools, waiting)
        if roll > P["new"] + P["re"] or chance.random() < 0.5:
            self._take_some(pools, waiting)
        return self._recreated(pools, waiting, set(pools))

    def _take_some(self, pools: list[Pool], waiting: Counter[int]) -> None:
        """Some classes, some workloads of a like size, or some at random. Some pools then lose their spare nodes."""
        chance = self._random
        entries = [
            (pool, position, group, count)
            for pool in pools
            for position, slot_class in enumerate(pool.classes)
            for group, count in slot_class.members.items()
        ]
        if not entries:
            return
        wanted = min(chance.randint(2, 12), len(entries))
        roll = chance.random()
        if roll < 0.3:
            classes = {entry[:2] for entry in chance.choices(entries, k=chance.randint(1, 3))}
            chosen = [entry for entry in entries if entry[:2] in classes]
        else:
            if roll < 0.65:
                costs = self._least_pod_cost
                middle = costs[chance.choice(entries)[2]]
                entries.sort(key=lambda entry: abs(costs[entry[2]] - middle))
                del entries[2 * wanted :]
            chosen = [(*entry[:3], self._part_of(entry[3])) for entry in chance.sample(entries, wanted)]
        for pool, position, group, count in chosen:
            pool.remove(position, group, count)
            waiting[group] += count
        for pool in pools:
            pool.tidy()
            if pool.classes and chance.random() < 0.5:
                pool.nodes = pool.least_nodes(pool.type) or pool.nodes

    def _part_of(self, count: int) -> int:
        return count if count == 1 or self._random.random() < 0.6 else math.ceil(count * self._random.random() ** 2)

    def _resize_a_pool(self, pools: list[Pool], waiting: Counter[int]) -> None:
        """Empties a pool, and gives it another number of nodes, or another type for about the same money."""
        chance = self._random
        old = pools.pop(chance.randrange(len(pools)))
        members = dict(old.members())
        _take(old, members, waiting)
        node_type = old.type if chance.random() < 0.5 else self._type_for(chance.choice(list(members)))
        nodes = old.cost * chance.uniform(0.75, 1.1) / (self._price[node_type] or 1)
        pools.append(self._pool_kind()(self._sizes, node_type, max(round(nodes), 1)))

    def _open_a_pool(self, pools: list[Pool], waiting: Counter[int]) -> None:
        """Adds a pool that suits some workload, in another's place if need be, and frees those that it suits better."""
        chance = self._random
        source = chance.choices(pools, [math.sqrt(pool.cost) + 1e-9 for pool in pools])[0]
        first = chance.choice(list(source.members()))[0]
        node_type = self._type_for(first)
        if len(pools) >= self._most_pools:
            closed = chance.choices(pools, [1 / math.sqrt(pool.cost + 1e-9) for pool in pools])[0]
            pools.remove(closed)
            _take(closed, dict(closed.members()), waiting)
        new_cost = self._pod_cost[:, node_type]
        for pool in pools:
            if pool is source or chance.random() < 0.3:
                gains = new_cost < self._pod_cost[:, pool.type] * chance.uniform(0.7, 1.2)
                gains &= np.array([chance.random() for _ in gains]) < chance.uniform(0.2, 1.5)
                gains[first] = True
                _take(pool, set(np.flatnonzero(gains).tolist()), waiting)
                pool.nodes = (pool.classes and pool.least_nodes(pool.type)) or 1
        groups = self._sizes.groups
        nodes = sum(
            self._share[group, node_type] * groups[group].replicas * count
            for group, count in waiting.items()
            if self._holds[group, node_type]
        )
        pools.append(self._pool_kind()(self._sizes, node_type, max(round(nodes * chance.uniform(0.3, 1.2)), 1)))

    def _type_for(self, group: int) -> int:
        """At random, with more weight on the types on which its pods are cheap."""
        weights = (self._least_pod_cost[group] / self._pod_cost[group]) ** self._random.choice((2, 6))
        return self._random.choices(range(len(weights)), weights.tolist())[0]

    def _recreated(self, pools: list[Pool], waiting: Counter[int], changed: set[Pool]) -> list[Pool] | None:
        """The pools with the waiting workloads, and no more nodes than they need. None if one has no place."""
        chance = self._random
        groups = self._sizes.groups
        weights = Weights(unused_slots=chance.uniform(0, 0.6), new_nodes=chance.uniform(0.3, 2))
        power = chance.choice((0, 0, 1))
        blur = chance.choice((0.05, 0.3, 1))
        costs = self._least_pod_cost
        order = sorted(
            waiting,
            key=lambda group: -costs[group] * groups[group].replicas ** power * (1 + blur * chance.random()),
        )
        bias = [1 + P["noise"] * chance.random() for _ in pools]
        for group in order:
            left = waiting[group]
            while left:
                best = None
                to_beat = math.inf
                for pool, factor in zip(pools, bias, strict=True):
                    if pool.type in groups[group].types and (self._may_be_open[group] or isinstance(pool, CappedPool)):
                        self._offers += 1
                        if place := pool.best_place(group, left, weights, to_beat / factor):
                            best = pool, place
                            to_beat = place.cost * factor
                if best is None:
                    return None
                best[0].add(group, best[1])
                left -= best[1].workloads
        pools = [pool for pool in pools if pool.classes]
        for pool in pools:
            pool.nodes = pool.least_nodes(pool.type) or pool.nodes
        self._cheapen(chance.choice(pools))
        return pools

    def _cheapen(self, pool: Pool) -> None:
        """Tries another type for the same classes."""
        groups = self._sizes.groups
        members = [group for group, _ in pool.members()]
        node_type = self._type_for(self._random.choice(members))
        types = self._sizes.types
        if len(types[node_type].offerings) != len(types[pool.type].offerings):
            return
        if all(node_type in groups[group].types for group in members):
            nodes = pool.least_nodes(node_type)
            if nodes and nodes * types[node_type].price < pool.cost and nodes <= types[node_type].most:
                pool.type = node_type
                pool.nodes = nodes


def _take(pool: Pool, groups: Container[int], waiting: Counter[int]) -> None:
    """Moves all a pool's workloads of those groups to `waiting`."""
    for position, slot_class in enumerate(pool.classes):
        for group, count in slot_class.members.items():
            if group in groups:
                pool.remove(position, group, count)
                waiting[group] += count
    pool.tidy()


def _cost(pools: Sequence[Pool]) -> float:
    return sum(pool.cost for pool in pools)


def _rank(pools: Sequence[Pool]) -> tuple[float, int]:
    """Of two designs at one cost, that with fewer classes to cap is the better."""
    return round(_cost(pools), 6), sum(len(pool.classes) for pool in pools if isinstance(pool, CappedPool))
