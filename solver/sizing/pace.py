"""Roughly how long the steps of a search for a fleet take, so that none is begun which cannot end in time."""

from __future__ import annotations

import math
from dataclasses import dataclass

from podfit.encoding.model import Snapshot
from podfit.encoding.owners import owner_of
from podfit.encoding.spec import ZONE
from podfit.solver.budget import Budget
from podfit.solver.evidence import TRIALS_FOR_A_YES
from podfit.solver.parallel import free_cores
from podfit.solver.sequential.order_trials import MOST_PARALLEL_PODS
from podfit.solver.sizing.terms import FleetTerms

_TRIALS_OF_A_SEARCH = 60
"""With time for fewer trials than this, they can judge a fleet but cannot choose it."""
_NEGLIGIBLE_SECONDS = 0.1
"""A step that is quicker is begun whatever time is left."""
_MANY_NODES = 400
_MANY_RUNNING_PODS = 5000
"""With more nodes and more running pods than these, trials gain nothing from running side by side."""


@dataclass(frozen=True)
class Pace:
    """Times are in seconds of one core."""

    pending: int
    is_running: bool
    """Whether the cluster has nodes with pods on them."""
    one_by_one: bool
    """Whether trials are never to run side by side."""
    encoding: float
    """Of the cluster with one fleet, and of the rules of its pending pods. It cannot be interrupted."""
    arrival: float
    """One order of the pending pods."""
    losses: float
    """The losses that follow in one trial."""

    @staticmethod
    def of(snapshot: Snapshot, terms: FleetTerms) -> Pace:
        pending = [pod for pod in snapshot.pods if not pod.node]
        workloads = len({owner_of(pod) for pod in pending})
        nodes = len(snapshot.nodes)
        per_run = 2e-4 + 4e-8 * nodes
        arrival = (workloads + 500) * per_run + 2e-5 * len(pending)
        one_by_one = nodes > _MANY_NODES and len(snapshot.pods) - len(pending) > _MANY_RUNNING_PODS
        if not one_by_one and len(pending) <= MOST_PARALLEL_PODS:
            arrival = min(arrival, 1.5e-7 * len(pending) * nodes)
        losses = 0.0
        if terms.survive:
            losses = len(snapshot.pods) * (per_run / 2.2 if terms.survive == ZONE else 1e-5)
        encoding = (1e-5 if terms.survive else 3e-6) * len(snapshot.pods) + 2e-4 * workloads
        return Pace(len(pending), len(snapshot.pods) > len(pending), one_by_one, encoding, arrival, losses)

    @property
    def trial(self) -> float:
        return self.arrival + self.losses

    def evidence(self, budget: Budget) -> float:
        """Seconds from the choice of a fleet to the end of the trials that a yes needs, on the budget's cores."""
        return 2 * self.encoding + math.ceil(TRIALS_FOR_A_YES / free_cores(budget)) * self.trial

    def is_large(self, budget: Budget) -> bool:
        """Whether it is a running cluster for which there is time for few trials."""
        seconds = self.trial + self.encoding / 2
        return self.is_running and seconds > max(budget.left / _TRIALS_OF_A_SEARCH, _NEGLIGIBLE_SECONDS)

    def can_encode(self, budget: Budget, times: float = 1) -> bool:
        return not self.is_running or self.encoding < _NEGLIGIBLE_SECONDS or budget.left > times * self.encoding
