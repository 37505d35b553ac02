"""The search for a fleet that holds under kube-scheduler: estimates choose each fleet, and trials judge it."""

from __future__ import annotations

from collections import Counter

import numpy as np

from podfit.encoding.arrays import Floats, Ints
from podfit.encoding.owners import Owner, owner_of
from podfit.solver.budget import Budget
from podfit.solver.evidence import LEAST_TRIALS
from podfit.solver.sizing.domain_spares import DomainSpares
from podfit.solver.sizing.fleet_trials import FleetTrials
from podfit.solver.sizing.hopeless import RULE_TRIALS, HopelessWorkloads
from podfit.solver.sizing.pool_estimates import PoolEstimates
from podfit.solver.sizing.trial_results import TrialResults
from podfit.solver.sizing.tried_fleet import MOST_TRIALS, TriedFleet

_JUDGING_SHARE = 0.3
"""Of the time, kept for the trials that the search does not see."""
_MOST_FRUITLESS_GROWTH = 7
"""The search gives up after so many larger fleets in a row that strand about as many pods."""
_MOST_NODES_FOR_TRIALS = 1000
"""A first guess with more nodes, and few pods to each, starts from a proof instead."""
_SMALL_GROWTH = 0.2
"""To grow a fleet by less than this part, only the pool that helps most for its price grows."""
_FEW_NODES = 8
"""The estimates say little of so small a fleet, so it gets a trial whatever they say."""
_GROWTH_BY_ESTIMATE = 3
"""After so many failures the estimates are set aside, and nodes are added for the pods that lacked one."""
_LEAST_SAVING = 0.004
"""Of the cost. The saving that is asked for halves with each failure, and starts over once it is below this."""
_MOST_FAILURES_IN_A_ROW = 40
"""The search for a cheaper fleet ends after so many that failed or had no chance."""


class KubeFleetSearch:
    """It grows a fleet until it holds, and then tries cheaper ones. A fleet is `pools`, as in `PoolEstimates`."""

    def __init__(
        self, trials: FleetTrials, estimates: PoolEstimates, budget: Budget, reserve: Budget, seed: int, bound: int
    ) -> None:
        self._trials = trials
        self._offerings = trials.offerings
        self._estimates = estimates
        self._cost = estimates.cost
        self._budget = budget
        self._reserve = reserve
        self._bound = bound
        self._random = np.random.default_rng(seed)
        self._seconds = budget.left
        self._spares = DomainSpares(trials.snapshot, estimates, trials.offerings, trials.terms.survive)
        self._hopeless = HopelessWorkloads(trials, estimates, self._spares)
        self._failures: list[tuple[float, Ints]] = []
        """The cost of each fleet that failed, and how often each pod had no node on it."""
        self._tried: set[bytes] = set()
        self._failed_at = float(bound)
        """The cost of the last fleet that failed."""
        self._seconds_to_screen = 0.0
        self._shortages: list[tuple[Floats, float]] = []
        """Each has the CPU (types,) that a node offers to some pods, and a total that was too little for them."""
        self._distrust = np.zeros(len(estimates.price))
        """(types,): taken off the logarithm of the load factors of their fleets."""

    def run(self, start: Ints | None) -> TriedFleet | None:
        budget = self._budget
        searching = budget.part(1 - _JUDGING_SHARE)
        first = self._first_fleet()
        self._hopeless.excuse_what_strands_itself(first, self._reserve.part(0.2))
        if self._trials.terms.survive:
            self._hopeless.excuse_what_rules_strand(first, self._reserve.part(0.4))
        is_vast = first.sum() > max(self._estimates.one_node_a_pod().max() / 3, _MOST_NODES_FOR_TRIALS)
        grown = self._proved_fleet(searching) if is_vast else None
        if grown is None and start is not None and self._has_chance(start, first):
            grown = start if self._screen(start, searching).holds else None
        if grown is None:
            grown = self._grown(first, self._reserve.part(0.8))
        if grown is None and not is_vast:
            grown = self._proved_fleet(self._reserve.part(0.7))
        return None if grown is None else self._judged(self._cheapened(grown, searching))

    def _first_fleet(self) -> Ints:
        self._budget.count(0.06)
        return self._estimates.first_fleet(self._random)

    def _judged(self, held: list[Ints]) -> TriedFleet:
        """The last of the fleets that held, if it does so in fresh trials too; or else the next dearer that does."""
        budget = self._budget
        pools = held.pop()
        growth = 0.02
        while True:
            fleet = self._with_evidence(pools, budget, self._reserve.overtime())
            evidence = fleet.evidence
            if not evidence.failed or not self._reserve.left:
                return fleet
            if budget.left < _JUDGING_SHARE * self._seconds / 3:
                # There may be time to judge only one more fleet, so it had better be a safe one.
                budget = self._reserve.part(most=_JUDGING_SHARE * self._seconds / 3)
                growth *= 3
            larger = self._larger(pools, evidence, growth)
            wanted = self._cost(pools) * (1 + growth / 4)
            held = [each for each in held if self._cost(each) > wanted]
            dearer = [each for each in (*held[-1:], larger) if each is not None]
            if not dearer:
                return fleet
            pools = min(dearer, key=self._cost)
            growth *= 1.3

    def _with_evidence(self, pools: Ints, budget: Budget, reserve: Budget) -> TriedFleet:
        counts = self._estimates.counts(pools)
        budget.report("trials that the search has not seen")
        return TriedFleet(
            self._offerings,
            counts,
            self._trials.judge(counts, MOST_TRIALS, budget, reserve),
            cannot_survive=frozenset(self._hopeless.after_loss),
            may_not_start=frozenset(self._hopeless.on_arrival),
            given_up=frozenset(self._hopeless.given_up),
            hardest=self._hardest(self._cost(pools)),
        )

    def _hardest(self, cost: float) -> tuple[Owner, ...]:
        """The workloads that most often had no node on the fleets which cost a little less."""
        pods = self._trials.snapshot.pods
        nearest = sorted((each for each in self._failures if each[0] < cost), key=lambda each: -each[0])[:5]
        often: Counter[Owner] = Counter()
        for _, failures in nearest:
            for pod in np.flatnonzero(failures).tolist():
                often[owner_of(pods[pod])] += failures[pod] / failures.sum()
        hopeless = self._hopeless.on_arrival | self._hopeless.after_loss
        return tuple(owner for owner, _ in often.most_common(3) if owner not in hopeless)

    def _screen(self, pools: Ints, budget: Budget) -> TrialResults:
        """A fleet gets as many trials as a small part of the time allows."""
        self._tried.add(pools.tobytes())
        counts = self._estimates.counts(pools)
        started = budget.used
        results = self._trials.screen(counts, MOST_TRIALS // 2, budget, enough_after=0.05 * self._seconds)
        if results.failed or results.trials < LEAST_TRIALS:
            self._seconds_to_screen = budget.used - started
        if results.failed:
            self._failed_at = self._cost(pools)
            cost = pools * self._estimates.price
            self._failures.append((self._cost(pools), results.stranded))
            self._note_shortage(pools, results)
            self._distrust += 0.03 * results.failed / results.trials * cost / max(float(cost.sum()), 1)
        return results

    def _note_shortage(self, pools: Ints, results: TrialResults) -> None:
        """Pods that nearly always fail, and can use only some of the pools, need more than those pools had."""
        if 2 * results.failed < results.trials:
            return
        often = 2 * results.stranded >= results.trials
        for types in np.unique(self._estimates.types_for(np.flatnonzero(often)), axis=0):
            if types.any() and pools[~types].any():
                self._shortages.append((types * self._estimates.cpu, float(pools @ (types * self._estimates.cpu))))

    def _proved_fleet(self, budget: Budget) -> Ints | None:
        """One with so much room that no order can fail. It needs no trial, so it is found where trials are too slow."""
        pools = self._estimates.one_node_a_pod()
        if self._trials.terms.survive or self._trials.terms.ceiling < 1 or not self._may_buy(pools):
            return None
        if not budget.left or not self._trials.is_proved(self._estimates.counts(pools), budget):
            return None
        step = 0.5
        while budget.left and step > 0.02:
            fewer = pools - (pools * step).astype(np.int64)
            if (fewer < pools).any() and self._trials.is_proved(self._estimates.counts(fewer), budget):
                pools = fewer
            else:
                step /= 2
        return pools

    def _grown(self, first: Ints, budget: Budget) -> Ints | None:
        """The first fleet that holds, as nodes are added for the pods that lack one."""
        pools = first
        growth = 0.1
        attempts = 0
        fruitless = 0
        fewest_missing = np.inf
        while budget.left and fruitless < _MOST_FRUITLESS_GROWTH and self._may_buy(pools, any_pools=True):
            budget.report(f"trials of {pools.sum():,} nodes")
            shortages = len(self._shortages)
            results = self._screen(pools, budget)
            if results.holds:
                return pools
            if (in_every_domain := self._in_every_domain(pools, results, budget)) is not None:
                # The estimates know nothing of domains, and would take those nodes away again.
                pools = in_every_domain
                attempts = _GROWTH_BY_ESTIMATE
                continue
            missing = results.stranded.sum() / max(results.trials, 1)
            is_fruitless = missing > 0.8 * fewest_missing
            if is_fruitless and not fruitless and self._hopeless.excuse_what_rules_strand(first, budget.part(0.5)):
                return self._grown(first, budget)
            fruitless = fruitless + 1 if is_fruitless else 0
            if fruitless > 3 and not results.on_arrival.any():
                self._hopeless.excuse(results, is_doubted=True)
                return self._grown(first, budget)
            if results.failed == results.trials < LEAST_TRIALS:
                growth = max(growth, 0.2)
            if attempts and missing < fewest_missing / 4:
                growth = min(growth, 0.2)
            fewest_missing = min(fewest_missing, missing)
            larger = None
            if attempts < _GROWTH_BY_ESTIMATE and len(self._shortages) == shortages:
                larger = self._larger_by_estimate(pools, growth, budget)
            if larger is None or self._cost(larger) <= self._cost(pools):
                larger = self._larger(pools, results, growth)
            if larger is None:
                return None
            pools = larger
            attempts += 1
            growth = min(2 * growth, 1)
        return None

    def _larger_by_estimate(self, pools: Ints, growth: float, budget: Budget) -> Ints | None:
        return self._most_promising(self._cost(pools) * (1 + growth), pools, budget)

    def _in_every_domain(self, pools: Ints, results: TrialResults, budget: Budget) -> Ints | None:
        """With nodes in the zones and racks that lack them, if no more room on the fleet's own nodes would do."""
        is_short = self._spares.pods_short_of_nodes(pools)
        if not results.stranded[is_short].any():
            return None
        larger = self._spares.added_to(pools)
        if not (larger > pools).any() or not self._may_buy(larger, any_pools=not self._trials.terms.most_pools):
            return None
        with_room = self._trials.screen_rules(self._estimates.counts(pools), RULE_TRIALS, budget)
        return larger if with_room.stranded[is_short].any() else None

    def _larger(self, pools: Ints, results: TrialResults, growth: float) -> Ints | None:
        """With more nodes in the pools that hold the failing pods, or a new pool where none does or can grow."""
        estimates = self._estimates
        left = self._offerings.most - pools
        holding = estimates.types_for(np.flatnonzero(results.stranded)) & (left > 0)
        growing = holding.any(axis=0) & (pools > 0)
        lacking = holding[holding.any(axis=1) & ~(holding & growing).any(axis=1)]
        if len(lacking) and np.count_nonzero(pools) < (self._trials.terms.most_pools or len(pools)):
            growing[np.lexsort((estimates.price, -lacking.sum(axis=0)))[0]] = True
        if not growing.any():
            # The pods that no new node holds may yet gain from what others leave free.
            growing = (pools > 0) & (left > 0)
        more = np.minimum(growing * np.maximum(np.ceil(pools * growth), 1), left).astype(np.int64)
        if growth < _SMALL_GROWTH and np.count_nonzero(more) > 1:
            alone = np.diag(more)[more > 0]
            gain = estimates.load_factors(pools + alone) / estimates.load_factors(pools[None]) - 0.999
            more = alone[np.argmax(gain / (alone @ estimates.price + 1e-9))]
        larger = pools + more
        is_allowed = self._offerings.allows(estimates.counts(larger))
        if not is_allowed and (larger - pools).max() > 1:
            return self._larger(pools, results, growth / 2)
        return larger if growing.any() and is_allowed else None

    def _cheapened(self, pools: Ints, budget: Budget) -> list[Ints]:
        """The fleets that held, each cheaper than the last. It asks for a smaller saving after each failure."""
        held = [pools]
        saving = float(np.clip((1 - self._failed_at / max(self._cost(pools), 1)) / 2, 0.03, 0.3))
        failures = 0
        while (
            budget.left > self._seconds_to_screen
            and failures < _MOST_FAILURES_IN_A_ROW
            and (cost := self._cost(held[-1])) > self._bound
        ):
            budget.report(f"trials of fleets under {cost / self._offerings.scale:g}")
            cheaper = self._most_promising(max(cost * (1 - saving), min(self._bound, cost - 1)), held[-1], budget)
            if cheaper is not None and self._screen(cheaper, budget).holds:
                held.append(cheaper)
                saving *= 0.5 if self._failed_at > self._cost(cheaper) * (1 - 2 * saving) else 1.5
                saving = float(np.clip(saving, 0.02, 0.4))
                failures = 0
            else:
                failures += 1
                saving = saving / 2 if saving > _LEAST_SAVING else 0.04
        return held

    def _most_promising(self, cost: float, near: Ints, budget: Budget) -> Ints | None:
        """A fleet for at most that cost which has not been tried; None if none has a chance."""
        estimates = self._estimates
        rounds = 2 if self._seconds_to_screen < 0.05 else 6
        budget.count(3e-3 * rounds)
        pools, factor = estimates.best_for(cost, near, self._random, rounds, self._trust)
        if factor and (tight := estimates.tightened(pools, self._trust)).tobytes() not in self._tried:
            pools = tight
        return pools if factor and self._has_chance(pools, near) else None

    def _has_chance(self, pools: Ints, rival: Ints) -> bool:
        """Whether it may be bought, and is small, a part of `rival`, or not far behind that in its load factor."""
        if not self._may_buy(pools):
            return False
        factor, rivals_factor = self._estimates.load_factors(np.array([pools, rival]))
        if pools.sum() <= _FEW_NODES or (pools <= rival).all():
            return True
        return bool(factor > 0.75 * min(rivals_factor, 1))

    def _trust(self, fleets: Ints) -> Floats:
        """Less for the types whose fleets have failed, and none for a fleet that was tried or has a shortage."""
        cost = fleets * self._estimates.price
        is_new = np.array([each.tobytes() not in self._tried for each in fleets], bool)
        for cpu, too_little in self._shortages:
            is_new &= fleets @ cpu > too_little
        trust: Floats = is_new * np.exp(-cost @ self._distrust / cost.sum(axis=1).clip(1e-9))
        return trust

    def _may_buy(self, pools: Ints, any_pools: bool = False) -> bool:
        estimates = self._estimates
        has_too_many = not any_pools and np.count_nonzero(pools) > estimates.most_pools
        if has_too_many or (estimates.zones[pools > 0] == 0).any():
            return False
        return self._offerings.allows(estimates.counts(pools))
