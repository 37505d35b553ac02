"""Check plans in trials that their search has not seen, and keep those that pass."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np

from podfit.encoding.arrays import Ints
from podfit.solver.budget import Budget
from podfit.solver.evidence import LEAST_TRIALS
from podfit.solver.losses.layouts import random_layout
from podfit.solver.prepared import Prepared
from podfit.solver.upgrades.blockers import Blocker, find_blockers
from podfit.solver.upgrades.outcome import UpgradeOutcome
from podfit.solver.upgrades.plan import plan_of
from podfit.solver.upgrades.proved_waves import one_at_a_time
from podfit.solver.upgrades.rehearsal import UpgradeRehearsal
from podfit.solver.upgrades.room import RoomNeeded
from podfit.solver.upgrades.self_contained import self_contained_nodes
from podfit.solver.upgrades.upgraded_cluster import PlannedWave, UpgradedCluster
from podfit.solver.upgrades.waves import WaveBuilder, WaveStyle

ENOUGH_TRIALS = 200
FEW_TRIALS = 40
"""A plan with fewer is kept only if it is the first, or if another has as few."""
SECONDS_AN_EVICTION = 1e-3
"""About the least that it takes to play one."""
_TRIALS_A_LAYOUT = 10
_CELLS_A_REHEARSAL = 12_000
"""Trials times nodes. Up to this, more trials side by side cost little more time."""


def seconds_to_set_up(prepared: Prepared) -> float:
    """About how long a search takes to find the blockers. That part cannot be cut short."""
    return 2e-3 + 4e-5 * len(prepared.snapshot.pods)


class PlanChecks:
    """It adds plans to the outcome."""

    def __init__(self, outcome: UpgradeOutcome, room: RoomNeeded, seed: int) -> None:
        self.outcome = outcome
        self.has_layouts = outcome.running.placed > 0
        """Pending pods get nodes before the upgrade, and which is up to chance."""
        self.stuck_at: Blocker | None = None
        """What the last wave that failed ran into."""
        self._room = room
        self._seed = seed
        self._draws = count()
        self.seen = [self.rehearsal(outcome.cluster)]
        """The rehearsals, before their first wave, in which every wave of the search must pass."""
        self._unseen: list[UpgradedCluster] = []
        """The layouts for checks. One that fails a plan is seen from then on."""

    def builder(self, style: WaveStyle) -> WaveBuilder:
        """For waves that pass in the rehearsals that have been seen."""
        return WaveBuilder(self.seen, self._room, style, self._random())

    def rehearsal(self, cluster: UpgradedCluster) -> UpgradeRehearsal:
        """With ties of its own."""
        most = _TRIALS_A_LAYOUT if self.has_layouts else 100
        trials = int(np.clip(_CELLS_A_REHEARSAL // len(cluster.encoding.nodes), 4, most))
        return UpgradeRehearsal(cluster, trials, [self._seed, next(self._draws)])

    def new_layout(self, budget: Budget) -> UpgradedCluster:
        prepared = self.outcome.prepared
        budget.count(seconds_to_set_up(prepared) / 2)
        plan = random_layout(prepared, budget.overtime(1), self._random())
        return UpgradedCluster(prepared, plan, self.outcome.cluster.terms)

    def with_pending_elsewhere(self, nodes: Ints, budget: Budget) -> Ints:
        """Another node for each pod, with no new encoding. One with a claim stays, as its volume is in that zone."""
        prepared = self.outcome.prepared
        plan = random_layout(prepared, budget.overtime(1), self._random())
        pods = prepared.pods_of(plan)
        is_free = np.array([not prepared.snapshot.pods[pod].template.claims for pod in pods.tolist()], bool)
        changed = nodes.copy()
        changed[pods[is_free]] = plan.node[is_free]
        return changed

    def check(self, waves: Sequence[PlannedWave], budget: Budget, most_trials: int) -> list[UpgradeRehearsal]:
        """Keep the plan if it passes every trial that the time allows, and return those rehearsals; otherwise none.

        The nodes that the waves leave follow one at a time, and in each trial that must be proved to finish.
        """
        outcome = self.outcome
        passed: list[UpgradeRehearsal] = []
        trials = 0
        for cluster in self._layouts(budget):
            budget.report(f"trials of a plan: {trials:,} passed")
            start = self.rehearsal(cluster)
            end = start.through(waves, budget)
            if end is None:
                break
            trials += end.trials.trials
            if end.failed:
                outcome.trials = trials
                outcome.failed_trials = end.failed
                self.stuck_at = end.blocker
            left = end.nodes_left()
            if end.failed or (len(left) and not self_contained_nodes(end, budget)[left].all()):
                self.seen.insert(0, start)
                self._unseen = [each for each in self._unseen if each is not cluster]
                return []
            passed.append(end)
            if trials >= most_trials:
                break
        wanted = min((each.trials or FEW_TRIALS for each in outcome.plans), default=0)
        if trials < max(min(wanted, FEW_TRIALS), LEAST_TRIALS):
            return []
        self.keep(passed)
        return passed

    def keep(self, passed: Sequence[UpgradeRehearsal]) -> None:
        """As a plan: the waves that these have passed, and then one for each node that is left."""
        layouts = len({each.cluster for each in passed})
        self.outcome.plans.append(plan_of(passed, one_at_a_time(passed[0].nodes_left()), layouts))

    def _random(self) -> np.random.Generator:
        return np.random.default_rng([self._seed, next(self._draws)])

    def _layouts(self, budget: Budget) -> Iterator[UpgradedCluster]:
        """The first is the outcome's own, whose trial shows where the pods end. It serves again if time is short."""
        outcome = self.outcome
        yield outcome.cluster
        for number in count():
            if not budget.left:
                return
            if self.has_layouts and number >= len(self._unseen) and budget.left > seconds_to_set_up(outcome.prepared):
                self._unseen.append(self.new_layout(budget))
                if blockers := find_blockers(self._unseen[-1]):
                    outcome.blockers = [each._replace(proved=False) for each in blockers]
            yield self._unseen[number] if number < len(self._unseen) else outcome.cluster
