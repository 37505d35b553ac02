"""Search for the upgrade with the fewest waves for each surge, and for the least surge."""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from podfit.solver.budget import Budget
from podfit.solver.evidence import TRIALS_FOR_A_YES
from podfit.solver.prepared import Prepared
from podfit.solver.running import Running, schedule_pending
from podfit.solver.upgrades.blockers import find_blockers
from podfit.solver.upgrades.checks import (
    ENOUGH_TRIALS,
    FEW_TRIALS,
    SECONDS_AN_EVICTION,
    PlanChecks,
    seconds_to_set_up,
)
from podfit.solver.upgrades.outcome import UpgradeOutcome
from podfit.solver.upgrades.pending_room import nodes_for_pending
from podfit.solver.upgrades.proof_search import ProofSearch
from podfit.solver.upgrades.room import RoomNeeded, lack_of_room
from podfit.solver.upgrades.upgraded_cluster import PlannedWave, UpgradedCluster, UpgradeTerms, surge_of
from podfit.solver.upgrades.waves import WaveStyle

MANY_PODS = 250
"""From so many evictions on, the time allows for few trials."""
_MANY_PODS_IN_ALL = 10_000
"""In so large a cluster the same holds of any upgrade, since each layout of its pending pods takes about a second."""
_LAYOUTS_A_SEARCH = 4
_SURGE_PERCENTS = (5, 25, 2, 50)
"""Of the nodes to replace. Plans are sought with these too, in this order, to show what surge buys."""
_FILLS = (0.8, 0.4)
"""How full the nodes for pending pods are planned to be, in one attempt after another."""
_BOLDNESS = (0.9, 0.7, 1.0, 0.5, 0.8, 1.0)
"""Of the attempts at one surge."""
_BOLDNESS_IF_LARGE = (0.2, 0.0, 0.4, 0.7)
"""Where the time allows few attempts, the first must not be so tight as to fail its check."""


def plan_upgrade(prepared: Prepared, terms: UpgradeTerms, budget: Budget, seed: int) -> UpgradeOutcome:
    """Where pending pods would take the replacements, nodes are added for them. A small cluster is tried without."""
    spare = max(budget.left - seconds_to_set_up(prepared) / 2, 0)
    running = schedule_pending(prepared, budget.part(0.5, most=spare), seed)
    attempts = [terms]
    if running.finished and running.left_out and terms.may_add_nodes:
        for fill in _FILLS:
            added = nodes_for_pending(prepared, running, terms, fill)
            if len(added) > len(attempts[-1].added):
                attempts.append(dataclasses.replace(terms, added=added))
    is_daemon = prepared.encoding.is_daemon
    is_evicted = np.isin(running.bindings.node, terms.nodes) & ~is_daemon[running.bindings.signature]
    if len(attempts) > 1 and _is_large(prepared, int(np.count_nonzero(is_evicted))):
        del attempts[0]
    for each in attempts:
        search = UpgradeSearch(prepared, each, budget, seed, running)
        may_try_another = each is not attempts[-1] and budget.left > 5 * seconds_to_set_up(prepared)
        if not may_try_another or search.run(budget.part(0.5), any_plan=True).finishes is not None:
            break
    return search.run(budget)


def _is_large(prepared: Prepared, evictions: int) -> bool:
    return evictions >= MANY_PODS or len(prepared.snapshot.pods) >= _MANY_PODS_IN_ALL


class UpgradeSearch:
    """For one cluster and one set of terms."""

    def __init__(
        self, prepared: Prepared, terms: UpgradeTerms, budget: Budget, seed: int, running: Running | None = None
    ) -> None:
        """`running` is from `schedule_pending`, if that has been called."""
        running = running or schedule_pending(prepared, budget.part(0.5), seed)
        budget.report("what blocks the upgrade")
        budget.count(seconds_to_set_up(prepared))
        plan = running.bindings[len(prepared.bound_pods) + len(prepared.daemon_pods) :]
        self._cluster = cluster = UpgradedCluster(prepared, plan, terms)
        blockers = find_blockers(cluster, complete=running.finished)
        self._room = RoomNeeded(cluster)
        self._most_surge = len(terms.nodes) if terms.max_surge is None else min(terms.max_surge, len(terms.nodes))
        if running.finished and not blockers:
            blockers = list(lack_of_room(cluster, self._room))
        self.outcome = UpgradeOutcome(prepared, running, cluster, blockers, self._room)
        self._is_large = _is_large(prepared, len(cluster.displacement.pods))
        self._checks = PlanChecks(self.outcome, self._room, seed)
        self._proofs = ProofSearch(self._checks)

    def run(self, budget: Budget, *, any_plan: bool = False) -> UpgradeOutcome:
        """With `any_plan`, it ends with the first. If there is one, a further call goes on from there."""
        outcome = self.outcome
        if outcome.blockers or not outcome.running.finished:
            return outcome
        seconds_to_play = SECONDS_AN_EVICTION * len(self._cluster.displacement.pods)
        if self._most_surge and not outcome.plans:
            self._proofs.prove_all_nodes(budget)
            if self._is_large:
                self._proofs.prove_most_nodes(
                    self._most_surge, budget.part(0.6 if budget.left > seconds_to_play else 1)
                )
        if not any_plan:
            self._proofs.widen(self._surges(), budget.part(0.5 if budget.left > 3 * seconds_to_play else 1))
            if self._is_large:
                share = 0.6 if budget.left > 12 * seconds_to_play else 1
                self._proofs.gather_narrow_waves(self._surges(), budget.part(share))
        if (any_plan or self._is_large) and not outcome.plans and budget.left > seconds_to_play:
            self._try_all_at_once(budget)
        # A better plan is played once to find it, and then in several layouts to check it.
        if not outcome.plans or (not any_plan and budget.left > 5 * seconds_to_play):
            self._search(budget, any_plan)
        if not outcome.plans and not outcome.blockers and self._checks.stuck_at:
            outcome.blockers = [self._checks.stuck_at]
        return outcome

    def _surges(self) -> list[int]:
        """The allowed surge, and then the others that are worth showing."""
        shares = (math.ceil(len(self._cluster.old) * percent / 100) for percent in _SURGE_PERCENTS)
        return list(dict.fromkeys([self.outcome.allowed_surge, *(min(each, self._most_surge) for each in shares)]))

    def _try_all_at_once(self, budget: Budget) -> None:
        """Every replacement joins, and then every old node is drained. No pod moves twice."""
        every = tuple(range(len(self._cluster.old)))
        if self._most_surge == len(every) and self._cluster.is_control_plane.sum() < 2:
            self._checks.check((PlannedWave(every, every),), budget, TRIALS_FOR_A_YES)

    def _search(self, budget: Budget, any_plan: bool) -> None:
        """For plans whose every wave rests on trials."""
        outcome = self.outcome
        checks = self._checks
        while checks.has_layouts and not self._is_large and len(checks.seen) < _LAYOUTS_A_SEARCH:
            checks.seen.append(checks.rehearsal(checks.new_layout(budget)))
        if any_plan:
            self._try_surge(self._most_surge, budget.part(1 if self._is_large else 0.7), until_first=True)
            return
        first = outcome.allowed_surge
        self._try_surge(first, budget.part(0.9 if self._is_large else 0.5))
        self._lower_surge(budget.part(0.7 if outcome.plans else 1))
        if outcome.least_surge is not None:
            for surge in dict.fromkeys([outcome.least_surge, *self._surges()]):
                if surge >= outcome.least_surge and surge != first:
                    self._try_surge(surge, budget.part(0.5))

    def _lower_surge(self, budget: Budget) -> None:
        """Double the surge from its bound until there is a plan, and then bisect."""
        surge = self._room.least_surge
        failed = surge - 1
        while surge < self._least_found() and budget.left:
            if not self._try_surge(surge, budget.part(0.5), until_first=True):
                failed = surge
                surge = min(max(2 * surge, 1), self._most_surge) if surge < self._most_surge else surge + 1
        while self.outcome.plans and failed + 1 < self._least_found() and budget.left:
            surge = (failed + self._least_found()) // 2
            if not self._try_surge(surge, budget.part(0.5), until_first=True):
                failed = surge

    def _least_found(self) -> int:
        return min((each.surge for each in self.outcome.plans), default=self._most_surge + 1)

    def _fewest_found(self, surge: int) -> float:
        return min((len(each.waves) for each in self.outcome.plans if each.surge <= surge), default=np.inf)

    def _try_surge(self, surge: int, budget: Budget, *, until_first: bool = False) -> bool:
        """Whether there is a plan with at most that surge by the end."""
        checks = self._checks
        bound = self._room.fewest_waves(surge)
        for attempt, boldness in enumerate(_BOLDNESS_IF_LARGE if self._is_large else _BOLDNESS):
            found = self._fewest_found(surge)
            if not budget.left or self.outcome.blockers or found <= bound or (until_first and found < np.inf):
                break
            style = WaveStyle(surge, boldness)
            if surge and found == np.inf and attempt % 2:
                # Each node then has its replacement to go to, and with `cordons_all` no pod moves twice.
                style = WaveStyle(surge, boldness=0, cordons_all=attempt != 3)
            builder = checks.builder(style)
            waves = builder.build(budget.part(0.7))
            if waves is None:
                checks.stuck_at = builder.blocker or checks.stuck_at
            elif len(waves) < self._fewest_found(surge_of(waves)):
                checks.check(waves, budget, 2 * FEW_TRIALS if self._is_large else ENOUGH_TRIALS)
        return self._fewest_found(surge) < np.inf
