"""The cluster with a fleet's nodes, encoded once for all the trials of that fleet and of smaller ones."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from podfit.encoding.arrays import Bools, Ints, ranks_within
from podfit.encoding.bindings import Bindings
from podfit.encoding.model import Snapshot
from podfit.encoding.node_loss import NodeLoss
from podfit.encoding.offerings import Offerings
from podfit.encoding.state import State
from podfit.solver.losses.displacement import RunningCluster, with_foreseen_pods
from podfit.solver.prepared import Prepared
from podfit.solver.problem import Problem
from podfit.solver.sequential.order_trials import OrderTrials
from podfit.solver.sequential.randomised import JoiningNodes
from podfit.solver.sequential.uncontended import has_ample_room
from podfit.solver.sizing.outage_trials import OutageTrials
from podfit.solver.sizing.terms import FleetTerms
from podfit.solver.sizing.trial_results import PodLayout


class EncodedFleet:
    """The cluster with some nodes of each offering, of which a fleet may use fewer."""

    def __init__(
        self, snapshot: Snapshot, offerings: Offerings, counts: Ints, terms: FleetTerms, one_by_one: bool
    ) -> None:
        self.counts = counts
        self._offering_of = offerings.listed(counts)
        snapshot = offerings.add_to(snapshot, self._offering_of)
        if terms.survive:
            snapshot = with_foreseen_pods(snapshot, NodeLoss.OUTAGE, also_pending=True)
        prepared = Prepared(snapshot)
        self.prepared = prepared.with_queued(prepared.waiting_daemons)
        self.outages: OutageTrials | None = None
        if terms.survive:
            cluster = RunningCluster(self.prepared, terms.outage)
            self.outages = OutageTrials(cluster, terms.survive, one_by_one=one_by_one)
            self.arrivals = self.outages.arrivals
        else:
            self.arrivals = OrderTrials(self.prepared.problem, one_by_one=one_by_one)
        waiting = [pod for pod in self.prepared.queued.tolist() if snapshot.pods[pod].name in terms.waiting]
        self.is_waiting: Bools = np.isin(
            np.arange(len(self.prepared.problem.asked)), self.prepared.signature_of[waiting]
        )
        """(signatures,): those of the pods that are pending already."""
        self.has_subsets = self.prepared is prepared
        """Whether `start` may leave nodes out. It may not if their DaemonSet pods are in the queue."""
        self.serves_fewer = self.has_subsets and (self.outages is None or self.arrivals.can_run_in_parallel())
        """Whether trials of fewer nodes may use this encoding. Outages that run one by one need their own."""

    def start(self, counts: Ints) -> State:
        """With only those of the new nodes."""
        start = self.prepared.problem.start
        if np.array_equal(counts, self.counts):
            return start
        is_bought = ranks_within(self._offering_of) < counts[self._offering_of]
        start = start.copy()
        start.set_present(np.pad(is_bought, (len(start.present) - len(is_bought), 0), constant_values=True))
        return start

    def has_ample_room(self, start: State) -> bool:
        problem = self.prepared.problem
        if problem.gang_of:
            return False
        return has_ample_room(Problem(start, problem.queue, problem.gangs))

    def joining(self, trials: Ints, random: np.random.Generator) -> JoiningNodes | None:
        """For the trials with those numbers. In every other one the new nodes join one by one, in any order."""
        if not self.is_waiting.any():
            return None
        new = len(self._offering_of)
        turns = random.permuted(np.tile(np.arange(1, new + 1), (len(trials), 1)), axis=1) * (trials % 2)[:, None]
        return JoiningNodes(self.is_waiting, np.pad(turns, ((0, 0), (len(self.prepared.snapshot.nodes) - new, 0))))

    def layout(self, start: State, plan: Bindings) -> PodLayout | None:
        """None if DaemonSet pods of new nodes are in the queue, as another encoding numbers those otherwise."""
        if not self.has_subsets:
            return None
        return PodLayout(self.prepared.pods_of(plan), np.cumsum(start.present)[plan.node] - 1, plan.devices)

    @cached_property
    def largest_first(self) -> Ints:
        problem = self.prepared.problem
        return np.lexsort((problem.queue, -problem.size[problem.queue]))

    @property
    def smallest_first(self) -> Ints:
        return self.largest_first[::-1]
