"""Trials of a fleet: kube-scheduler places the pending pods in a random order, and then meets each loss."""

from __future__ import annotations

import math
from collections import defaultdict
from functools import cached_property, partial

import numpy as np

from podfit.encoding.arrays import NO_INTS, Ints
from podfit.encoding.model import Snapshot
from podfit.encoding.offerings import Offerings
from podfit.encoding.resources import LARGEST, POD_SLOT
from podfit.encoding.state import State
from podfit.solver.budget import Budget
from podfit.solver.evidence import LEAST_TRIALS, TRIALS_FOR_A_YES
from podfit.solver.parallel import free_cores, side_by_side
from podfit.solver.problem import NOWHERE
from podfit.solver.sequential.order_trials import MOST_PARALLEL_PODS
from podfit.solver.sizing.encoded_fleet import EncodedFleet
from podfit.solver.sizing.pace import Pace
from podfit.solver.sizing.terms import FleetTerms
from podfit.solver.sizing.trial_results import TrialResults

_MOST_HARD_ORDERS = 24
"""So many of the orders that made a fleet fail are kept, to be tried first on the next fleets."""
_FIRST_BATCH = 64
"""The most trials in the first batch that screens a fleet."""
_MOST_SPARE_NODES = 400
"""An encoding keeps up to this many nodes beyond the fleet at hand, so that it serves the next fleets too."""
_LEAST_LAYOUTS_AT_ONCE = 8
"""A batch with outages has at least so many layouts, as many side by side take little longer than a few."""
_LAYOUTS_ON_A_CORE = TRIALS_FOR_A_YES // 2
"""The trials that a yes needs, shared between two cores."""
_LEAST_CASES = 8
"""Each layout has at least so many of its outages tried, where they run side by side."""
_RULE_SHARE = 0.2
"""Of the time that is left, for trials of the rules alone. Where they run one by one, a batch is a single trial."""
_WORTH_FORKING = 0.08
"""Batches of trials that take more seconds than this run on all cores."""
_ROUND_SECONDS = 0.8
"""A core runs batches for about so long before all learn whether one has failed."""
_SLOW_TRIAL = 0.3
"""If one trial takes more seconds than this, all cores begin with the first."""
_ENDLESS = 1000
"""In trials of the rules alone, a new node has this many times its real room."""


class FleetTrials:
    """For one cluster and its offerings. A fleet is `counts`: (offerings,), how many nodes of each."""

    def __init__(self, snapshot: Snapshot, offerings: Offerings, terms: FleetTerms, seed: int = 0) -> None:
        self.snapshot = snapshot
        self.offerings = offerings
        self.terms = terms
        self.excused_on_arrival: Ints = NO_INTS
        """The pods of the snapshot that fail no trial by finding no node."""
        self.excused_after_loss: Ints = NO_INTS
        self.left_out: Ints = NO_INTS
        """The pods that no fleet has room for. They fail no trial either."""
        self.hard_to_place: Ints = NO_INTS
        """Pods that come last in most of the first trials, as that is the likeliest way for a fleet to fail."""
        self._random = np.random.default_rng(seed)
        self._encoded: EncodedFleet | None = None
        self._hard_orders: defaultdict[int, list[Ints]] = defaultdict(list)
        """The last orders that made a fleet fail, by the length of the queue."""

    @cached_property
    def pace(self) -> Pace:
        return Pace.of(self.snapshot, self.terms)

    def screen(self, counts: Ints, trials: int, budget: Budget, enough_after: float) -> TrialResults:
        """Up to so many trials for a search's own use, the orders that are likeliest to fail first.

        They end at the first failure, or once `enough_after` seconds are used.
        """
        encoded = self._encoded_for(counts, budget)
        return self._screen_from(encoded, encoded.start(counts), trials, budget, enough_after)

    def screen_rules(self, counts: Ints, trials: int, budget: Budget) -> TrialResults:
        """A few trials in which the new nodes have room without end, so that only rules can strand a pod."""
        encoded = self._encoded_for(counts, budget)
        start = encoded.start(counts).copy()
        is_new = np.arange(len(start.free)) >= len(self.snapshot.nodes)
        start.free[is_new] = start.free[is_new].clip(0, LARGEST // _ENDLESS) * _ENDLESS
        return self._screen_from(encoded, start, trials, budget, enough_after=_RULE_SHARE * budget.left)

    def _screen_from(
        self, encoded: EncodedFleet, start: State, trials: int, budget: Budget, enough_after: float
    ) -> TrialResults:
        results = self._no_results()
        if not self._fits_under_ceiling(encoded, start, results, budget):
            return results
        enough = budget.part(most=enough_after)
        batch = self._batch_size(encoded, start)
        pods = len(encoded.prepared.queued)
        if pods > MOST_PARALLEL_PODS:
            # There is time for few trials, so the first has the order that is worst for large pods.
            orders = np.tile(encoded.smallest_first, (2 if encoded.is_waiting.any() else 1, 1))
            wanted = 0
        else:
            orders = np.array([*self._hard_orders[pods][-max(batch // 8, 1) :], np.arange(pods)][: max(batch - 1, 1)])
            wanted = max(min(max(batch // 4, 2), batch, _FIRST_BATCH, trials) - len(orders), 0)
        while not results.failed and results.trials < trials:
            fresh = encoded.arrivals.with_large_pods_last(
                encoded.arrivals.orders(wanted, self._random, start), self._random
            )
            if len(fresh) and results.trials < TRIALS_FOR_A_YES:
                fresh[0] = self._with_hard_pods_last(encoded, fresh[0])
            started = budget.used
            if not self._run(encoded, start, np.vstack([orders, fresh]), results, budget):
                break
            if enough.left <= budget.used - started:
                break
            orders = orders[:0]
            wanted = min(batch, trials - results.trials)
        return results

    def judge(self, counts: Ints, trials: int, budget: Budget, reserve: Budget | None = None) -> TrialResults:
        """A proof, or up to so many trials in orders that no search has seen. The first failure ends them.

        The first few may go on for as long as `reserve` lasts.
        """
        if self._encoded is None or not self._encoded.serves_fewer or (counts > self._encoded.counts).any():
            self._encoded = self._encode(counts, budget)
        encoded = self._encoded
        start = encoded.start(counts)
        results = self._no_results()
        if not self._fits_under_ceiling(encoded, start, results, reserve or budget):
            return results
        if start is encoded.prepared.problem.start and not self.terms.survive:
            results.prepared = encoded.prepared
        results.proved = not self.terms.survive and encoded.has_ample_room(start)
        batch = self._batch_size(encoded, start)
        seconds = 0.0
        least_left = 0.0
        cores = free_cores(budget)
        if not results.proved and batch <= _LAYOUTS_ON_A_CORE and cores > 1 and self.pace.trial > _SLOW_TRIAL:
            # The trials that a yes needs take much of the time, so all cores begin at once.
            encoded.arrivals.build_rules(reserve or budget)
            started = budget.used
            numbers = range(min(TRIALS_FOR_A_YES, trials))
            for part in self._on_all_cores(encoded, start, numbers, cores, batch, reserve or budget):
                results.add(part)
            seconds = (budget.used - started) / math.ceil(len(numbers) / (cores * batch))
            least_left = 0.8 * seconds
        while not results.proved and not results.failed and results.trials < trials:
            # Small batches come first, so that the time never runs out with nothing to show.
            wanted = min(batch, trials - results.trials, max(4 * results.trials, batch // 3, LEAST_TRIALS))
            within = reserve if reserve and results.trials < TRIALS_FOR_A_YES else budget
            if within.left <= least_left:
                break
            # The first trial builds the rules of the pending pods, which the processes of later ones then share.
            cores = free_cores(within) if results.trials and seconds > _WORTH_FORKING else 1
            batches = max(min(int(_ROUND_SECONDS / seconds), results.trials // wanted), 1) if cores > 1 else 1
            numbers = range(results.trials, min(results.trials + cores * batches * wanted, trials))
            started = within.used
            before = results.trials
            for part in self._on_all_cores(encoded, start, numbers, cores, wanted, within):
                results.add(part)
            if results.trials == before:
                break
            seconds = (within.used - started) / batches
            # A long trial that cannot end is not begun, so that the time goes to what comes next.
            least_left = 0.8 * seconds if batch == 1 and results.trials >= TRIALS_FOR_A_YES else 0
        return results

    def _on_all_cores(
        self, encoded: EncodedFleet, start: State, numbers: range, cores: int, batch: int, budget: Budget
    ) -> list[TrialResults]:
        """The trials with those numbers. Each core stops at its first batch that has a failure."""
        each = -(-len(numbers) // cores)
        cores = -(-len(numbers) // each)

        def run(own: range, random: np.random.Generator, budget: Budget) -> TrialResults:
            self._random = random
            results = self._no_results()
            for first in own[::batch]:
                orders = encoded.arrivals.orders(min(batch, own.stop - first), random, start)
                for number, order in enumerate(orders, first):
                    # In pairs, since the new nodes join one by one in every other trial.
                    if number < TRIALS_FOR_A_YES and number % 4 < 2:
                        order[:] = self._with_hard_pods_last(encoded, order)
                if not self._run(encoded, start, orders, results, budget, own.start) or results.failed:
                    break
            return results

        generators = self._random.spawn(cores) if cores > 1 else [self._random]
        tasks = [partial(run, numbers[core * each :][:each], random) for core, random in enumerate(generators)]
        return [results for results in side_by_side(budget, tasks, lambda each: each.failed > 0) if results]

    def _with_hard_pods_last(self, encoded: EncodedFleet, order: Ints) -> Ints:
        return order[np.argsort(np.isin(encoded.prepared.queued[order], self.hard_to_place), kind="stable")]

    def is_proved(self, counts: Ints, budget: Budget) -> bool:
        """Whether there is so much room that any scheduler would place every pod. It says nothing of losses."""
        encoded = self._encoded
        if encoded is None or not encoded.has_subsets or (counts > encoded.counts).any():
            encoded = self._encoded = self._encode(counts, budget)
        problem = encoded.prepared.problem
        budget.count_arrays(30 * int(np.count_nonzero(problem.asked)), len(problem.start.free))
        return encoded.has_ample_room(encoded.start(counts))

    def _no_results(self) -> TrialResults:
        pods = len(self.snapshot.pods)
        return TrialResults(np.zeros(pods, np.int64), np.zeros(pods, np.int64))

    def _encode(self, counts: Ints, budget: Budget) -> EncodedFleet:
        if self._encoded and np.array_equal(counts, self._encoded.counts):
            return self._encoded
        self._encoded = None  # Two encodings of a large cluster take much memory.
        encoded = EncodedFleet(self.snapshot, self.offerings, counts, self.terms, self.pace.one_by_one)
        encoding = encoded.prepared.encoding
        budget.count(2e-3 + 2e-5 * len(encoding.nodes) + 4e-6 * len(encoding.snapshot.pods))
        budget.count(5e-4 * int(np.count_nonzero(encoded.prepared.problem.asked)))
        return encoded

    def _encoded_for(self, counts: Ints, budget: Budget) -> EncodedFleet:
        last = self._encoded
        if last and last.serves_fewer:
            if (counts <= last.counts).all() and (last.counts - counts).sum() <= max(_MOST_SPARE_NODES, counts.sum()):
                return last
            more = counts + (counts > 0) * (counts // 2 + 1)
            union = np.maximum(more, last.counts)
            self._encoded = self._encode(union if (union - counts).sum() <= _MOST_SPARE_NODES else more, budget)
            if self._encoded.serves_fewer:
                return self._encoded
        self._encoded = self._encode(counts, budget)
        return self._encoded

    def _batch_size(self, encoded: EncodedFleet, start: State) -> int:
        """How many trials to run side by side. With outages they are fewer, as each layout has a state for each."""
        batch = encoded.arrivals.batch_size(start)
        if encoded.outages is None:
            return batch
        if batch == 1 and encoded.arrivals.can_run_in_parallel():
            return _LAYOUTS_ON_A_CORE
        return min(batch, max(3 * batch // max(len(encoded.outages.cases(start)), 1), _LEAST_LAYOUTS_AT_ONCE))

    def _fits_under_ceiling(self, encoded: EncodedFleet, start: State, results: TrialResults, budget: Budget) -> bool:
        """Whether kube-scheduler, taking the largest pod first, places them all in the allowed part of the nodes."""
        if self.terms.ceiling == 1:
            return True
        allocatable = start.encoding.resources.allocatable[:, :POD_SLOT]
        smaller = start.copy()
        smaller.free[:, :POD_SLOT] -= allocatable - (allocatable * self.terms.ceiling + 1e-6).astype(np.int64)
        layouts = encoded.arrivals.run(encoded.largest_first[None], np.random.default_rng(0), budget, smaller)
        if layouts is None:
            return False
        left_out = np.setdiff1d(encoded.prepared.queued[layouts.nodes[0] == NOWHERE], self._excused)
        if len(left_out):
            results.trials = results.failed = 1
            results.on_arrival += self._per_pod(left_out)
        return not len(left_out)

    def _per_pod(self, pods: Ints) -> Ints:
        """(pods of the snapshot,): how often each is listed. The pods of new nodes are left out."""
        own = len(self.snapshot.pods)
        return np.bincount(pods[pods < own], minlength=own)

    @property
    def _excused(self) -> Ints:
        return np.append(self.excused_on_arrival, self.left_out)

    def _run(
        self, encoded: EncodedFleet, start: State, orders: Ints, results: TrialResults, budget: Budget, first: int = 0
    ) -> bool:
        """Adds a trial for each order to `results`, whose first has the number `first`. False if the time ran out."""
        joining = encoded.joining(first + results.trials + np.arange(len(orders)), self._random)
        layouts = encoded.arrivals.run(
            orders, self._random, budget, start, needs_states=bool(encoded.outages), joining=joining
        )
        if layouts is None:
            return False
        trials, positions = np.nonzero((layouts.nodes == NOWHERE) & ~np.isin(encoded.prepared.queued, self._excused))
        results.on_arrival += self._per_pod(encoded.prepared.queued[positions])
        if layouts.plans and not len(trials) and results.layout is None:
            results.layout = encoded.layout(start, layouts.plans[0])
        if encoded.outages and not len(trials):
            most_cases = max(3 * encoded.arrivals.batch_size(start) // len(orders), _LEAST_CASES)
            stranded = encoded.outages.run(layouts, start, most_cases, self._random, budget)
            if stranded is None:
                return False
            matters = ~np.isin(stranded.pod, self.excused_after_loss)
            trials = stranded.trial[matters]
            results.failed_losses += len(set(zip(trials.tolist(), stranded.domain[matters].tolist(), strict=True)))
            results.after_loss += self._per_pod(stranded.pod[matters])
        failed = np.unique(trials)
        results.trials += len(orders)
        results.failed += len(failed)
        if len(failed) <= max(len(orders) // 8, 1):
            # Where most orders fail, none of them is special.
            hard = self._hard_orders[orders.shape[1]]
            hard += [order for order in orders[failed] if not any(np.array_equal(order, each) for each in hard)]
            del hard[:-_MOST_HARD_ORDERS]
        return True
