"""The search for a fleet where the cluster's own nodes take many of the pods, so that totals say little."""

from __future__ import annotations

import dataclasses
from functools import cached_property

import numpy as np

from podfit.encoding.arrays import Ints
from podfit.encoding.owners import Owner, owner_of
from podfit.solver.budget import Budget
from podfit.solver.sizing.filled_fleets import FilledFleets
from podfit.solver.sizing.kube_search import KubeFleetSearch
from podfit.solver.sizing.pace import Pace
from podfit.solver.sizing.tied_down import spread_beyond_return
from podfit.solver.sizing.trial_results import TrialResults
from podfit.solver.sizing.tried_fleet import TriedFleet

_MODEL_SHARE = 0.2
"""Of the time, for making the model's fleet cheaper."""
_LEAST_MODEL_SHARE = 0.08
"""The same, if the trials that a yes needs leave less."""
_SHARE_WITHOUT_TRIALS = 0.5
"""The same, if not even one trial could end in time."""
_FIRST_GROWTH = 0.15
"""The least by which a pool grows once a large fleet has failed. It doubles with each failure."""
_TRIAL_OVERTIME = 0.6
"""Seconds by which the few trials that a yes needs may be late."""
_EVIDENCE_MARGIN = 1.3
"""The factor by which the estimate of those trials' time may be off."""
_LEAST_PART = 0.2
"""After a failure, a fleet grows by at least this part of what the model would add."""
_TRIALS_BY_TOTALS = 3
"""If the model finds no fleet, the search by totals is begun only with time for so many."""


class RunningClusterSearch(KubeFleetSearch):
    """`FilledFleets` chooses the fleets. In a large cluster its first choice goes straight to the final trials."""

    @property
    def _pace(self) -> Pace:
        return self._trials.pace

    @cached_property
    def _filled(self) -> FilledFleets:
        return FilledFleets(self._estimates, self._offerings, self._trials.terms, self._hopeless.after_loss)

    @cached_property
    def _modelled(self) -> Ints | None:
        """The cheapest fleet by the model; None if it finds none, and the search by totals takes over."""
        self._budget.report("a fleet by estimate")
        if self._reserve.left < self._pace.encoding + self._pace.trial:
            return self._filled.cheapest(self._budget.part(_SHARE_WITHOUT_TRIALS))
        spare = self._reserve.left - self._pace.evidence(self._reserve)
        most = max(spare, _LEAST_MODEL_SHARE * self._budget.left) if spare > 0 else np.inf
        return self._filled.cheapest(self._budget.part(_MODEL_SHARE, most))

    def run(self, start: Ints | None) -> TriedFleet | None:
        trials = self._trials
        pods = trials.snapshot.pods
        spread = spread_beyond_return(self._estimates.sample, trials.terms.survive).tolist()
        required = [pod for pod in spread if pod < len(pods) and owner_of(pods[pod]) not in trials.terms.accepted]
        self._hopeless.excuse_after_loss(np.array(required, np.int64))
        if not self._pace.is_large(self._reserve):
            if self._modelled is not None:
                self._note_tightest(self._modelled)
            return super().run(start)
        trials.left_out = self._estimates.pods_that_fit_nowhere
        if len(trials.left_out):
            # To say why they fit nowhere, the answer encodes the cluster once more.
            self._budget = self._budget.part(most=max(self._budget.left - self._pace.encoding, 0))
        if (pools := self._modelled) is None:
            has_time = self._reserve.left > _TRIALS_BY_TOTALS * (self._pace.encoding + self._pace.trial)
            return super().run(start) if has_time else None
        self._hopeless.excuse_what_strands_itself(pools, self._reserve.part(0.2))
        return self._judged_at_once(pools) if self._pace.can_encode(self._reserve) else None

    def _judged_at_once(self, pools: Ints) -> TriedFleet:
        """That fleet or, while there is time, a larger one for each that fails."""
        budget = self._budget
        growth = _FIRST_GROWTH
        has_tried_rules = False
        while True:
            tightest = self._note_tightest(pools)
            # A fleet may fail in a late trial, and the next one must then still have time for those that a yes needs.
            spare = self._reserve.left - _EVIDENCE_MARGIN * self._pace.evidence(self._reserve)
            for_more_trials = budget.part(most=max(spare, 0))
            is_yes_in_reach = self._pace.evidence(self._reserve) < _EVIDENCE_MARGIN * self._reserve.left
            for_a_yes = self._reserve.overtime(_TRIAL_OVERTIME) if is_yes_in_reach else self._reserve
            fleet = self._with_evidence(pools, for_more_trials, for_a_yes)
            evidence = fleet.evidence
            if not evidence.failed or self._reserve.left < self._pace.encoding + self._pace.arrival:
                return dataclasses.replace(fleet, tightest=tightest)
            evidence.prepared = None  # Its memory is needed for the next.
            self._failures.append((self._cost(pools), evidence.stranded))
            larger = self._in_every_domain(pools, evidence, self._reserve.part(0.3))
            had_room = self._filled.had_room(pools, self._stranded(evidence), budget)
            if larger is None and had_room and not has_tried_rules:
                has_tried_rules = True
                if self._hopeless.excuse_what_rules_strand(pools, self._reserve.part(0.4)):
                    continue
            larger = self._larger(pools, evidence, growth) if larger is None else larger
            if larger is None:
                return fleet
            pools = larger
            growth *= 2

    def _note_tightest(self, pools: Ints) -> tuple[Owner, ...]:
        """Have trials take last the workloads with the least room. Returns those of them that can use a new node."""
        signatures, has_new_nodes = self._filled.tightest_signatures(pools, self._budget)
        self._trials.hard_to_place = np.flatnonzero(np.isin(self._estimates.signature_of, signatures))
        pods = (int(np.argmax(self._estimates.signature_of == each)) for each in signatures[has_new_nodes])
        return tuple(owner_of(self._trials.snapshot.pods[pod]) for pod in pods)

    def _stranded(self, results: TrialResults) -> Ints:
        """(signatures,): about how many pods had no node in a trial that failed."""
        pods = results.stranded / max(results.failed, 1)
        signatures = len(self._estimates.fits)
        stranded: Ints = np.ceil(np.bincount(self._estimates.signature_of, pods, signatures)).astype(np.int64)
        return stranded

    def _first_fleet(self) -> Ints:
        return super()._first_fleet() if self._modelled is None else self._modelled

    def _has_chance(self, pools: Ints, rival: Ints) -> bool:
        return super()._has_chance(pools, rival) if self._modelled is None else self._may_buy(pools)

    def _larger_by_estimate(self, pools: Ints, growth: float, budget: Budget) -> Ints | None:
        return super()._larger_by_estimate(pools, growth, budget) if self._modelled is None else None

    def _larger(self, pools: Ints, results: TrialResults, growth: float) -> Ints | None:
        """The model learns that it left those pods too little room. Where that buys nothing, their pools just grow."""
        larger = None
        if self._modelled is not None:
            budget = self._reserve.part(_MODEL_SHARE / 4)
            self._filled.note_failure(pools, self._stranded(results), budget)
            larger = self._filled.grown(pools, budget)
        if larger is None or (larger == pools).all():
            return super()._larger(pools, results, growth)
        if self._pace.is_large(self._reserve):
            larger = self._filled.with_cheaper_types(larger, self._reserve.part(_LEAST_MODEL_SHARE))
            # The model was wrong, and there may be time to judge only one more fleet, so it had better be a safe one.
            safer = np.maximum(larger, np.ceil(pools * (1 + growth) * (larger > pools)).astype(np.int64))
            return safer if self._may_buy(safer, any_pools=True) else larger
        # There is time for more trials, so a part of the way is tried first.
        part = min(growth * self._cost(pools) / max(self._cost(larger - pools), 1), 1)
        partly: Ints = pools + np.ceil((larger - pools) * max(part, _LEAST_PART)).astype(np.int64)
        return partly

    def _most_promising(self, cost: float, near: Ints, budget: Budget) -> Ints | None:
        if self._modelled is None:
            return super()._most_promising(cost, near, budget)
        budget.count(1e-3)
        return self._filled.most_promising(cost, near, lambda pools: pools.tobytes() not in self._tried, budget)
