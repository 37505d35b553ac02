"""The workloads that trials strand whatever is bought. A search sets them aside, and provides for the others."""

from __future__ import annotations

import dataclasses
from collections import Counter

import numpy as np

from podfit.encoding.arrays import Bools, Ints
from podfit.encoding.model import Pod, Snapshot
from podfit.encoding.owners import Owner, owner_of
from podfit.encoding.spec import HOSTNAME
from podfit.solver.budget import Budget
from podfit.solver.sizing.domain_spares import DomainSpares
from podfit.solver.sizing.fleet_trials import FleetTrials
from podfit.solver.sizing.pool_estimates import PoolEstimates
from podfit.solver.sizing.terms import FleetTerms
from podfit.solver.sizing.trial_results import TrialResults

_MULTIPLES = (1, 3, 9)
"""Workloads that need hosts of their own are tried on these multiples of the first fleet's nodes."""
RULE_TRIALS = 64
"""The most trials in which only the rules are tested, on new nodes with room without end."""


class HopelessWorkloads:
    """Finds the workloads that trials strand on any fleet, and tells `trials` to excuse them."""

    def __init__(self, trials: FleetTrials, estimates: PoolEstimates, spares: DomainSpares) -> None:
        self._trials = trials
        self._estimates = estimates
        self._spares = spares
        self.on_arrival: set[Owner] = set()
        self.after_loss: set[Owner] = set()
        self.given_up: set[Owner] = set()
        """Those of `after_loss` that some other fleet might save."""

    def excuse_what_strands_itself(self, pools: Ints, budget: Budget) -> None:
        """Try by themselves the workloads that spread over zones while some of their pods have a disk in one.

        They are few, so they get many trials even where the whole cluster does not.
        """
        trials = self._trials
        every = trials.snapshot.pods
        suspects = {owner_of(pod) for pod in every if not pod.node and _may_block_itself(pod, trials.snapshot)}
        if not suspects:
            return
        kept = np.flatnonzero([bool(pod.node) or owner_of(pod) in suspects for pod in every])
        snapshot = dataclasses.replace(trials.snapshot, pods=tuple(every[pod] for pod in kept.tolist()))
        most_pods = max(Counter(owner_of(pod) for pod in snapshot.pods if not pod.node).values())
        few = np.minimum((pools > 0) * self._estimates.zones * most_pods, trials.offerings.most)
        alone = FleetTrials(snapshot, trials.offerings, FleetTerms())
        stranded = np.zeros(len(every), np.int64)
        stranded[kept] = alone.screen_rules(self._estimates.counts(few), RULE_TRIALS, budget).on_arrival
        self.excuse(TrialResults(stranded, np.zeros_like(stranded)))

    def excuse_what_rules_strand(self, pools: Ints, budget: Budget) -> bool:
        """Excuse those that are stranded though the new nodes have room without end. Returns whether there were any.

        More nodes can help only under a rule that counts by host, so those workloads are tried on more.
        """
        estimates = self._estimates
        offerings = self._trials.offerings
        before = len(self.on_arrival) + len(self.after_loss)
        for multiple in _MULTIPLES:
            started = budget.used
            wanted = multiple * (pools + (pools > 0) * estimates.zones)
            larger = self._spares.added_to(np.minimum(wanted, offerings.most))
            results = self._trials.screen_rules(estimates.counts(larger), RULE_TRIALS, budget)
            if not results.failed:
                break
            is_stock_left = ((larger < offerings.most) & (estimates.zones > 0)).any()
            may_have_more_hosts = multiple < _MULTIPLES[-1] or bool((wanted > larger).any() and is_stock_left)
            is_doubted = self._spares.pods_short_of_nodes(larger)
            is_doubted |= self._spares.pods_without_their_type(larger, np.flatnonzero(results.after_loss))
            self.excuse(results, is_doubted, unless_by_host=may_have_more_hosts)
            if budget.left < 5 * (budget.used - started):
                break
        return len(self.on_arrival) + len(self.after_loss) > before

    def excuse_after_loss(self, pods: Ints) -> None:
        """Excuse the workloads of those pods, which are known not to come back."""
        stranded = np.bincount(pods, minlength=len(self._trials.snapshot.pods))
        if stranded.any():
            self.excuse(TrialResults(np.zeros_like(stranded), stranded))

    def excuse(self, results: TrialResults, is_doubted: Bools | bool = False, unless_by_host: bool = False) -> None:
        """Excuse the workloads that had no node in those trials.

        `is_doubted` says of each pod of the snapshot, or of all, whether another fleet might save it from a loss.
        """
        pods = self._trials.snapshot.pods

        def owners(failures: Ints) -> set[Owner]:
            failing = (pods[pod] for pod in np.flatnonzero(failures).tolist())
            return {owner_of(pod) for pod in failing if not (unless_by_host and _counts_by_host(pod))}

        def pods_of(owners: set[Owner]) -> Ints:
            return np.flatnonzero([owner_of(pod) in owners for pod in pods])

        self.on_arrival |= owners(results.on_arrival)
        self.given_up |= owners(results.after_loss * is_doubted) - self.after_loss
        self.after_loss |= owners(results.after_loss)
        self._trials.excused_on_arrival = pods_of(self.on_arrival)
        self._trials.excused_after_loss = pods_of(self.after_loss)


def _may_block_itself(pod: Pod, snapshot: Snapshot) -> bool:
    spec = pod.template.spec
    has_placed_disk = any(not claim.awaits_pod for claim in snapshot.claims_of(pod.template))
    return has_placed_disk and not spec.affinity and any(each.hard for each in spec.spread)


def _counts_by_host(pod: Pod) -> bool:
    """Whether other pods can keep it off a node that has room. Their anti-affinity is taken to be like its own."""
    spec = pod.template.spec
    keys = [each.topology_key for each in spec.anti_affinity if not each.weight]
    keys += [each.topology_key for each in spec.spread if each.hard]
    return HOSTNAME in keys or bool(spec.host_ports)
