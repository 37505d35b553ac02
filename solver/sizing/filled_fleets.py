"""Cheap fleets for a running cluster, as judged by `EvenFilling`. A fleet is `pools`, as in `PoolEstimates`."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator

import numpy as np

from podfit.encoding.arrays import Bools, Floats, Ints
from podfit.encoding.offerings import Offerings
from podfit.encoding.owners import Owner, owner_of
from podfit.encoding.resources import POD_SLOT
from podfit.encoding.spec import ZONE
from podfit.solver.budget import Budget
from podfit.solver.prepared import Prepared
from podfit.solver.sizing.even_filling import EvenFilling
from podfit.solver.sizing.pool_estimates import PoolEstimates
from podfit.solver.sizing.terms import FleetTerms

SAFE_LOAD = 1.04
"""A fleet is first chosen for this many times the pods, as the model is rough and there may be time for few trials."""
_MOST_GROWTH_STEPS = 14
_PRECISION = 0.015
"""A pool is trimmed to within this part of its nodes."""
_SAVINGS = (0.08, 0.025)
"""What an exchange of types must save, as a part of the price of the nodes that go: in the first round, and the
second."""
_TYPES_TO_TRY = 3
"""In place of one pool's type, so many of the cheapest others are tried."""
_AMPLE_SLACK = 20
"""Pods. The model is never wrong by so many, so a stranded pod with more slack was kept out by a rule."""


class FilledFleets:
    """A fleet is *enough* if the model places every pod, and leaves each class the spare room that it should have.

    The workloads that are `excused` need no room after a loss.
    """

    def __init__(
        self, estimates: PoolEstimates, offerings: Offerings, terms: FleetTerms, excused: Collection[Owner] = ()
    ) -> None:
        comes_back = _coming_back(estimates.sample, terms, excused)
        filling = EvenFilling(estimates.sample, offerings, terms, comes_back, estimates.pods_that_fit_nowhere)
        self._filling = filling
        self._estimates = estimates
        self._offerings = offerings
        self._price = estimates.price
        self._cost = estimates.cost
        classes = filling.classes
        self._per_node = np.zeros((len(classes), len(self._price)))
        """(classes, types)."""
        np.maximum.at(self._per_node.T, offerings.type_of, filling.per_node.T)
        self._per_node *= estimates.zones > 0
        self._holds: Bools = self._per_node > 0
        self._nodes_per_pod: Floats = self._holds / self._per_node.clip(1)
        self._pods = np.array([each.pods.sum() + 1 for each in classes], float)
        self._keeps_apart = np.array([each.per_node.max() == 1 for each in classes], bool)
        self._least_spare = np.zeros(len(classes))
        """What trials have shown that each class needs beyond the model."""

    def cheapest(self, budget: Budget) -> Ints | None:
        """The cheapest fleet found that is enough; None if there was none. Only its improvement heeds the time."""
        pools = self._grown(np.zeros(len(self._price), np.int64), budget)
        if pools is None:
            return None
        return self.with_cheaper_types(self._trimmed(pools, self._dearest_first(pools), budget), budget)

    def with_cheaper_types(self, pools: Ints, budget: Budget) -> Ints:
        """A fleet that is enough, in which other types stand in for some nodes as far as that saves money."""
        for saving in _SAVINGS:
            while budget.left and (cheaper := self._exchanged(pools, saving, budget)) is not None:
                pools = cheaper
        return pools

    def grown(self, pools: Ints, budget: Budget) -> Ints | None:
        """That fleet with as few more nodes as are enough."""
        larger = self._grown(pools, budget)
        return None if larger is None else self._trimmed(larger, np.flatnonzero(larger > pools).tolist(), budget, pools)

    def tightest_signatures(self, pools: Ints, budget: Budget) -> tuple[Ints, Bools]:
        """As `EvenFilling.tightest_signatures`."""
        counts = self._estimates.counts(pools)
        return self._filling.tightest_signatures(counts, SAFE_LOAD, budget)

    def had_room(self, pools: Ints, stranded: Ints, budget: Budget) -> bool:
        """Whether the model has ample room for some of the (signatures,) pods that a trial left with no node."""
        slack = self._slack(pools, budget)
        pods = self._by_class(stranded)
        return bool(((pods > 0) & (slack > _AMPLE_SLACK + pods)).any())

    def note_failure(self, pools: Ints, stranded: Ints, budget: Budget) -> None:
        """A trial of that fleet left (signatures,) so many pods with no node. Their classes need more room."""
        spare = self._slack(pools, budget)
        pods = self._by_class(stranded)
        is_curable = (pods > 0) & self._holds.any(axis=1) & np.isfinite(spare)
        wanted = np.ceil(np.maximum(spare * 1.1 + pods, self._least_spare))
        self._least_spare = np.where(is_curable, wanted, self._least_spare)

    def most_promising(self, cost: float, near: Ints, is_new: Callable[[Ints], bool], budget: Budget) -> Ints | None:
        """Of some fleets near that one which cost at most so much, the new one that is nearest to being enough."""
        saving = self._cost(near) - cost
        fleets = [np.floor(near * cost / max(self._cost(near), 1)).astype(np.int64)]
        for pool in self._dearest_first(near):
            fleets.append(_with(near, pool, near[pool] - np.ceil(saving / max(self._price[pool], 1e-9))))
            fleets += self._exchanges(near, pool, saving / max(near[pool] * self._price[pool], 1e-9))
        fleets = [each for each in fleets if self._cost(each) <= cost and self._is_allowed(each) and is_new(each)]
        weights = self._nodes_per_pod.max(axis=1, initial=0) + 0.01

        def lack(pools: Ints) -> float:
            return float(weights @ self._lacking(pools, budget)) if budget.left else np.inf

        return min(fleets, key=lack, default=None)

    def _slack(self, pools: Ints, budget: Budget) -> Floats:
        return self._filling.slack(self._estimates.counts(pools), SAFE_LOAD, budget)

    def _by_class(self, pods: Ints) -> Ints:
        """(classes,), from (signatures,)."""
        return np.array([pods[each.signatures].sum() for each in self._filling.classes], np.int64)

    def _dearest_first(self, pools: Ints) -> list[int]:
        return sorted(np.flatnonzero(pools).tolist(), key=lambda each: -pools[each] * self._price[each])

    def _is_allowed(self, pools: Ints) -> bool:
        is_few = np.count_nonzero(pools) <= self._estimates.most_pools
        return bool(is_few) and self._offerings.allows(self._estimates.counts(pools))

    def _lacking(self, pools: Ints, budget: Budget) -> Floats:
        """(classes,): for how many more pods each should have room."""
        lacking: Floats = (self._least_spare - self._slack(pools, budget)).clip(0)
        return lacking

    def _is_enough(self, pools: Ints, budget: Budget) -> bool:
        return self._is_allowed(pools) and not self._lacking(pools, budget).any()

    def _grown(self, pools: Ints, budget: Budget) -> Ints | None:
        """With nodes for the pods that lack room, and more each time that those were too few."""
        most = self._offerings.most
        is_usable = np.isin(np.arange(len(pools)), self._estimates.cover) | (pools > 0)
        factor = 1.3
        for _ in range(_MOST_GROWTH_STEPS):
            lacking = self._lacking(pools, budget)
            if not lacking.any():
                return pools if self._is_allowed(pools) else None
            is_open = self._holds & (pools < most)
            if np.count_nonzero(pools) >= self._estimates.most_pools:
                is_open &= pools > 0
            # A class that no usual type holds may take any other.
            is_open &= is_usable | ~(is_open & is_usable).any(axis=1, keepdims=True)
            chosen = np.where(is_open, self._nodes_per_pod * self._price, np.inf).argmin(axis=1)
            nodes = lacking * (self._nodes_per_pod * is_open)[np.arange(len(chosen)), chosen]
            more = np.bincount(chosen, nodes * ~self._keeps_apart, len(pools)).astype(float)
            np.maximum.at(more, chosen, nodes)
            if not more.any():
                return None
            # Smaller pods take much of each new node, so a pool grows by some part of its size at least.
            more = np.maximum(more * factor, (more > 0) * pools * (factor - 1) / 2)
            pools = np.minimum(pools + np.ceil(more).astype(np.int64), most)
            factor = min(factor * 1.3, 3)
        return None

    def _trimmed(self, pools: Ints, which: list[int], budget: Budget, least: Ints | None = None) -> Ints:
        """With as few nodes in each of those pools as are enough, and no fewer than the fleet `least` has."""
        for pool in which:
            too_few = -1 if least is None else least[pool] - 1
            step = max(int(pools[pool]) // 8, 1)
            while budget.left and pools[pool] - too_few > max(pools[pool] * _PRECISION, 1):
                nodes = max(pools[pool] - step, (pools[pool] + too_few) // 2)
                if self._is_enough(fewer := _with(pools, pool, nodes), budget):
                    pools = fewer
                    step *= 3
                else:
                    too_few = nodes
        return pools

    def _exchanged(self, pools: Ints, saving: float, budget: Budget) -> Ints | None:
        """A cheaper fleet in which another type stands in for some or all of one pool."""
        for pool in self._dearest_first(pools):
            for other in self._exchanges(pools, pool, saving):
                if not budget.left:
                    return None
                if self._is_enough(other, budget):
                    return self._trimmed(other, np.flatnonzero(other > pools).tolist(), budget)
        return None

    def _exchanges(self, pools: Ints, pool: int, saving: float) -> Iterator[Ints]:
        """Fleets that spend the money of all of a pool, or of a part, on another type, less a part that is saved."""
        in_use = pools > 0
        in_use[pool] = False
        held_alone = self._holds[:, pool] & ~self._holds[:, in_use].any(axis=1)
        rivals = self._rivals(pool)
        successors = [each for each in rivals if self._holds[held_alone, each].all()][:_TYPES_TO_TRY]
        helpers = dict.fromkeys([*rivals[:_TYPES_TO_TRY], *(each for each in rivals if in_use[each])])
        for part, types in ((1.0, successors), (0.3, list(helpers))):
            fewer = int(np.ceil(pools[pool] * part))
            for other in types:
                money = (fewer - max(saving * fewer, _PRECISION * pools[pool])) * self._price[pool]
                if more := int(money / max(self._price[other], 1e-9)):
                    yield _with(_with(pools, pool, pools[pool] - fewer), other, pools[other] + more)

    def _rivals(self, pool: int) -> list[int]:
        """The other types that hold some of the pool's pods, the cheapest for those pods first.

        Each node is taken to waste 0.7 of the room of its largest pod, which counts against small nodes.
        """
        own = self._holds[:, pool]
        both = self._holds & own[:, None]
        weight = self._pods * np.array([each.mean[:POD_SLOT].any() for each in self._filling.classes])
        nodes = weight @ (self._nodes_per_pod * both)
        usable = 1 - 0.7 * (self._nodes_per_pod * both * ~self._keeps_apart[:, None]).max(axis=0, initial=0)
        cost = nodes * self._price / usable / ((weight * self._nodes_per_pod[:, pool]) @ both).clip(1e-9)
        return [each for each in np.argsort(cost, kind="stable").tolist() if each != pool and both[:, each].any()]


def _coming_back(sample: Prepared, terms: FleetTerms, excused: Collection[Owner]) -> Bools:
    """(pods,): those that need a node again once their zone is lost."""
    pods = sample.snapshot.pods
    if terms.survive != ZONE:
        return np.zeros(len(pods), bool)
    gone = {*terms.accepted, *excused}
    return np.array([not pod.template.daemon and owner_of(pod) not in gone for pod in pods], bool)


def _with(pools: Ints, pool: int, nodes: float) -> Ints:
    changed = pools.copy()
    changed[pool] = max(nodes, 0)
    return changed
