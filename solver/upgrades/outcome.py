"""What the search for an upgrade showed, and which of its plans is put forward."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from podfit.solver.prepared import Prepared
from podfit.solver.running import Running
from podfit.solver.upgrades.blockers import Blocker
from podfit.solver.upgrades.plan import UpgradePlan
from podfit.solver.upgrades.room import RoomNeeded
from podfit.solver.upgrades.upgraded_cluster import UpgradedCluster

USUAL_SURGE_PERCENT = 10
"""Of the nodes to replace, rounded up. The plan may have so much surge unless the user sets a limit."""
_NEARLY_AS_FEW = 1.05


@dataclass
class UpgradeOutcome:
    """`cluster` has the pending pods as kube-scheduler would place them in queue order."""

    prepared: Prepared
    running: Running
    cluster: UpgradedCluster
    blockers: list[Blocker]
    room: RoomNeeded
    plans: list[UpgradePlan] = field(default_factory=list)
    """Each has passed its trials or is proved."""
    trials: int = 0
    """With no plan, those of the last plan that failed its check."""
    failed_trials: int = 0

    @property
    def least_surge(self) -> int | None:
        return min((each.surge for each in self.plans), default=None)

    @property
    def allowed_surge(self) -> int:
        """The user's limit; or else the usual share of the nodes, or the least surge if that is more."""
        terms = self.cluster.terms
        if terms.max_surge is not None:
            return min(terms.max_surge, len(terms.nodes))
        return max(math.ceil(len(terms.nodes) * USUAL_SURGE_PERCENT / 100), self.least_surge or 0)

    @property
    def trade_offs(self) -> list[UpgradePlan]:
        """The plans by rising surge, each with fewer waves than the one before."""
        kept: list[UpgradePlan] = []
        for plan in sorted(self.plans, key=lambda each: (each.surge, len(each.waves))):
            if not kept or len(plan.waves) < len(kept[-1].waves):
                kept.append(plan)
        return kept

    @property
    def plan(self) -> UpgradePlan | None:
        """That with the fewest waves within the allowed surge or, by default, nearly as few for less surge."""
        allowed = [each for each in self.trade_offs if each.surge <= self.allowed_surge]
        slack = _NEARLY_AS_FEW if self.cluster.terms.max_surge is None else 1
        return next((each for each in allowed if len(each.waves) <= slack * len(allowed[-1].waves)), None)

    @property
    def finishes(self) -> bool | None:
        if any(each.proved for each in self.blockers):
            return False
        return True if self.plans and not self.blockers else None
