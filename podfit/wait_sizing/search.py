"""The search for the cheapest fleet that meets a wait target.

Waits mostly fall as nodes are added, so it bisects. They do not always, so it believes only what a replay has shown.

Where jobs wait under Volcano or KAI, something that is not modelled may act, such as KAI's weights. The fleet is then
an estimate, and the time that is left goes to a second search, for a fleet on which nothing of that kind can act.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial

import numpy as np

from podfit.encoding.arrays import Ints, ranks_within
from podfit.solver.budget import Budget
from podfit.solver.evidence import TRIALS_FOR_A_YES
from podfit.wait_sizing.bound import WaitBound, wait_bound
from podfit.wait_sizing.demand import TimedDemand
from podfit.wait_sizing.replays import OutOfTimeError, Replayer
from podfit.wait_sizing.target import WaitTarget

_SHARE_BEFORE_TRIALS = 0.55
_MOST_ESTIMATE_RATIO = 2
"""A fleet for the peak that costs so many times that of the best fleet's types is not tried."""
_MOST_DOUBLINGS_WITHOUT_GAIN = 2
_ROUNDS_IN_RESERVE = 2
"""Time is short if it no longer allows so many fleets the trials that a yes needs."""
_DROPPED_BEFORE_MARGIN = 2
"""After only one fleet has missed in a trial, the next mostly passes."""
_SAFE_SHARE_OF_LATE = 1 / 3
"""A fleet has a margin if at most this part of the jobs that may be late are."""
_CURVE = (0.75, 1.25)
"""Further fleets to replay, as multiples of the one that was found."""


class WaitSearch:
    """Fleets are (types,) counts here. A type's nodes are dealt evenly over its zones."""

    def __init__(self, replayer: Replayer, demand: TimedDemand, target: WaitTarget, trials: int) -> None:
        self._replayer = replayer
        self._demand = demand
        self._offerings = demand.offerings
        self._target = target
        self._trials = trials
        self.is_complete = False
        """Whether the fleet had all its trials, and each fleet with one node fewer has missed the target."""
        self.untried_types = 0
        """How many of the promising choices of types the time did not allow to finish."""

    def run(self, estimates: Sequence[Ints], budget: Budget) -> None:
        """`estimates` are fleets for the peak, the most promising first. The replayer has the results."""
        self._search(estimates, budget)
        best = self._cheapest_so_far()
        if best is None or not self._replayer.is_estimate(self.in_zones(best)):
            return
        is_complete = self.is_complete
        untried_types = self.untried_types
        self._replayer.doubt_estimates(True)
        self._search(estimates, budget)
        passed = (replays for replays in self._replayer.replays.values() if self._replayer.all_meet(replays))
        if max(map(len, passed), default=0) <= self._trials:
            self._replayer.doubt_estimates(False)
            self.is_complete = is_complete
            self.untried_types = untried_types

    def _search(self, estimates: Sequence[Ints], budget: Budget) -> None:
        self.is_complete = False
        with suppress(OutOfTimeError):
            self._try_types(estimates, budget.part(_SHARE_BEFORE_TRIALS))
        with suppress(OutOfTimeError):
            if not self._replayer.replays and estimates:
                self._enough_nodes(estimates[0], budget)
            best = self._confirm_cheapest(budget)
            self.is_complete = best is not None or not self.untried_types
            if best is not None and best.any():
                self._fill_in_curve(best, budget)

    @cached_property
    def bound(self) -> WaitBound:
        """The bound on the cost. It needs at least one replay, which counts the jobs."""
        jobs = max(replay.counted for replays in self._replayer.replays.values() for replay in replays)
        return wait_bound(self._demand, self._target, self._target.most_late(jobs))

    def in_zones(self, fleet: Ints) -> Ints:
        """(offerings,): as much of the fleet as the limits allow."""
        type_of = self._offerings.type_of
        zones = np.bincount(type_of, minlength=len(fleet))[type_of]
        return self._offerings.within_limits((fleet[type_of] + zones - 1 - ranks_within(type_of)) // zones)

    def _cost(self, fleet: Ints) -> int:
        return int(self.in_zones(fleet) @ self._offerings.price)

    def _meets(self, fleet: Ints, budget: Budget, trials: int = 0) -> bool:
        return self._replayer.meets(self.in_zones(fleet), budget, trials)

    def _cheapest_so_far(self) -> Ints | None:
        """The cheapest fleet that has met the target in all its replays."""
        met = [fleet for fleet, replays in self._replayer.replays.items() if self._replayer.all_meet(replays)]
        if not met:
            return None
        return self._by_type(min(map(np.array, met), key=lambda each: (each @ self._offerings.price, each.sum())))

    def _confirm_cheapest(self, budget: Budget) -> Ints | None:
        """Gives trials to the cheapest fleet that meets the target, until one passes them all or none is left."""
        confirmed = None
        while (best := self._cheapest_so_far()) is not None:
            if confirmed is not None and self._cost(confirmed) <= self._cost(best):
                break
            # One trial comes first, so that a search that is cut short has a fleet to give.
            self._meets(best, budget, trials=1)
            confirmed = self._trim_and_confirm(best, budget)
        return best

    def _by_type(self, counts: Ints) -> Ints:
        return np.bincount(self._offerings.type_of, counts, len(self._offerings.most)).astype(np.int64)

    def _try_types(self, estimates: Sequence[Ints], budget: Budget) -> None:
        """Finds the fewest nodes of the first types that can meet the target, and then tries the others against it."""
        if not estimates:
            self._meets(np.zeros(len(self._offerings.most), np.int64), budget)
        left = list(estimates)
        best = None
        while left:
            self.untried_types = len(left)
            estimate = left.pop(0)
            if best is not None:
                best = self._cheaper(estimate, best, budget)
            elif (enough := self._enough_nodes(estimate, budget)) is not None:
                best = self._fewest(partial(_scaled, estimate), enough, budget)
                left = [each for each in left if self._cost(each) < _MOST_ESTIMATE_RATIO * self._cost(estimate)]
        if best is None and estimates:
            self._try_below_limits(estimates[0], budget)
        self.untried_types = 0

    def _try_below_limits(self, estimate: Ints, budget: Budget) -> None:
        """If the limits stopped the doubling, a smaller fleet may yet meet the target. Tries each down to the bound."""
        pools = (estimate > 0)[self._offerings.type_of]
        tried = [np.array(each) for each in self._replayer.replays if not np.array(each)[~pools].any()]
        largest = self._by_type(max(tried, key=sum, default=self.in_zones(estimate)))
        if self._offerings.types_left(self.in_zones(largest))[estimate > 0].all():
            return
        for nodes in reversed(range(largest.sum())):
            fleet = _scaled(largest, nodes)
            if self._cost(fleet) < self.bound.cost or self._meets(fleet, budget):
                return

    def _enough_nodes(self, estimate: Ints, budget: Budget) -> int | None:
        """Doubles the fleet until it meets the target; None once that has stopped helping."""
        nodes = max(int(estimate.sum()), 1)
        best = (np.inf, np.inf)
        without_gain = 0
        while not self._meets(_scaled(estimate, nodes), budget):
            replay = self._replayer.replays[tuple(self.in_zones(_scaled(estimate, nodes)).tolist())][0]
            without_gain = 0 if replay.shortfall < best else without_gain + 1
            if without_gain == _MOST_DOUBLINGS_WITHOUT_GAIN:
                return None
            best = min(best, replay.shortfall)
            nodes *= 2
        return nodes

    def _cheaper(self, estimate: Ints, best: Ints, budget: Budget) -> Ints:
        """One replay rules out most other types: that of their largest fleet which would save anything."""
        cost = self._cost(best)
        sizes = range(4 * int(estimate.sum()) + 1)
        nodes = bisect_left(sizes, cost, key=lambda size: self._cost(_scaled(estimate, size))) - 1
        if nodes < 0 or not self._meets(_scaled(estimate, nodes), budget):
            return best
        return self._fewest(partial(_scaled, estimate), nodes, budget)

    def _fewest(self, fleet_of: Callable[[int], Ints], enough: int, budget: Budget) -> Ints:
        """A fleet that meets the target, next to one that does not or with no nodes. That of `enough` meets it."""
        missed = (
            nodes for nodes in reversed(range(enough)) if self._replayer.has_missed(self.in_zones(fleet_of(nodes)))
        )
        least = next(missed, -1) + 1
        return fleet_of(bisect_left(range(enough), True, least, key=lambda nodes: self._meets(fleet_of(nodes), budget)))

    def _trim_and_confirm(self, fleet: Ints, budget: Budget) -> Ints | None:
        """Takes nodes away while the target is met, and adds some whenever a trial shows that it was met by luck."""
        step = 1
        while True:
            fleet = self._trimmed(fleet, budget)
            if self._meets(fleet, budget, self._trials):
                return fleet
            if not len(self._offerings):
                return None
            self._confirm_one_with_margin(budget)
            pools = fleet > 0 if fleet.any() else np.arange(len(fleet)) == self._offerings.type_of[0]
            while not self._meets(fleet, budget):
                larger = fleet + step * pools
                if np.array_equal(self.in_zones(larger), self.in_zones(fleet)):
                    return None
                fleet = larger
                step *= 2

    def _confirm_one_with_margin(self, budget: Budget) -> None:
        """Once fleets keep failing their trials and time is short, tries one that is likely to pass them."""
        replayer = self._replayer
        met = {fleet: replays for fleet, replays in replayer.replays.items() if replayer.all_meet(replays)}
        trials = min(self._trials, TRIALS_FOR_A_YES)
        is_short = budget.left < _ROUNDS_IN_RESERVE * trials * replayer.seconds_per_trial
        dropped = sum(len(replays) > 1 for fleet, replays in replayer.replays.items() if fleet not in met)
        if not is_short or dropped < _DROPPED_BEFORE_MARGIN or any(len(replays) > trials for replays in met.values()):
            return
        with_margin = [
            np.array(fleet)
            for fleet, replays in met.items()
            if all(each.late <= _SAFE_SHARE_OF_LATE * self._target.most_late(each.counted) for each in replays)
        ]
        if with_margin:
            replayer.meets(min(with_margin, key=lambda each: each @ self._offerings.price), budget, trials)

    def _trimmed(self, fleet: Ints, budget: Budget) -> Ints:
        """The fleet less as many nodes as it can lose, until one fewer of any type misses the target."""
        fleet = self._by_type(self.in_zones(fleet))
        while True:
            pools = np.flatnonzero(fleet).tolist()
            pool = next((each for each in pools if self._meets(_with(fleet, each, fleet[each] - 1), budget)), None)
            if pool is None:
                return fleet
            fleet = self._fewest(partial(_with, fleet, pool), int(fleet[pool]) - 1, budget)

    def _fill_in_curve(self, best: Ints, budget: Budget) -> None:
        """Replays a smaller and a larger fleet of the best one's types, unless the curve has such fleets already."""
        unused = best[self._offerings.type_of] == 0
        for factor in _CURVE:
            nodes = max(round(factor * best.sum()), 1)
            sizes = [sum(fleet) for fleet in self._replayer.replays if not np.array(fleet)[unused].any()]
            if all(abs(size - nodes) > 0.1 * best.sum() for size in sizes):
                self._meets(_scaled(best, nodes), budget)


def _scaled(fleet: Ints, nodes: int) -> Ints:
    """About so many nodes, in the proportions of the fleet. Each type keeps a node for as long as any does."""
    return -(-fleet * nodes // max(int(fleet.sum()), 1))


def _with(fleet: Ints, pool: int, nodes: int) -> Ints:
    changed = fleet.copy()
    changed[pool] = nodes
    return changed
