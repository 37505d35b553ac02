"""A fleet for kube-scheduler to fill, with what its trials showed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from podfit.encoding.arrays import Ints
from podfit.encoding.offerings import Offerings
from podfit.encoding.owners import Owner
from podfit.solver.evidence import LEAST_TRIALS, are_too_few_for_a_yes
from podfit.solver.sizing.trial_results import TrialResults
from podfit.solver.steering.rules import Steering

MOST_TRIALS = 1000
"""Of one fleet. They very likely catch a fleet that fails one order in 300."""


@dataclass(frozen=True)
class TriedFleet:
    """Pools of one type each, even over their zones, with the evidence that they hold."""

    offerings: Offerings
    counts: Ints
    """(offerings,)."""
    evidence: TrialResults
    """Of trials that the search did not see. It may have too few, if the time ran out."""
    cannot_survive: frozenset[Owner] = frozenset()
    """The workloads that some loss strands however many nodes there are. The fleet provides for the others."""
    steering: Mapping[Owner, Steering] = field(default_factory=dict)
    """What must be added to the workloads for the evidence to hold."""
    may_not_start: frozenset[Owner] = frozenset()
    """The workloads whose own rules strand a pod in some orders, whatever is bought. The evidence leaves them out."""
    hardest: tuple[Owner, ...] = ()
    """The workloads that were stranded on slightly cheaper fleets."""
    tightest: tuple[Owner, ...] = ()
    """Where there was no time to try cheaper fleets, those that would be stranded first by estimate."""
    given_up: frozenset[Owner] = frozenset()
    """Those of `cannot_survive` for which no fleet was found, though there may be one."""

    @property
    def cost(self) -> int:
        return int(self.counts @ self.offerings.price)

    @property
    def is_shown_to_hold(self) -> bool:
        if self.may_not_start:
            return False
        return self.evidence.proved or (self.evidence.trials >= LEAST_TRIALS and not self.evidence.failed)

    @property
    def is_a_yes(self) -> bool:
        """Whether it is shown to hold by a proof, or by as many trials as a yes needs."""
        return self.is_shown_to_hold and not are_too_few_for_a_yes(self.evidence.trials)
