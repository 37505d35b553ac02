"""Search for the upgrade with the least surge and the fewest waves, and check each plan in unseen trials."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count

import numpy as np

from podfit.solver.budget import Budget
from podfit.solver.losses.outcomes import LEAST_TRIALS
from podfit.solver.losses.survival import random_layout
from podfit.solver.prepared import Prepared
from podfit.solver.running import Running, schedule_pending
from podfit.solver.upgrades.blockers import Blocker, BlockerKind, find_blockers
from podfit.solver.upgrades.plan import UpgradePlan, plan_of
from podfit.solver.upgrades.rehearsal import UpgradeRehearsal
from podfit.solver.upgrades.room import RoomNeeded
from podfit.solver.upgrades.self_contained import self_contained_nodes
from podfit.solver.upgrades.upgraded_cluster import PlannedWave, UpgradedCluster, UpgradeTerms, surge_of
from podfit.solver.upgrades.waves import WaveBuilder, WaveStyle

ENOUGH_TRIALS = 200
_FEW_TRIALS = 20
"""A plan with fewer does not take the place of one that has more, or a proof."""
_LAYOUTS_A_CHECK = 20
_LAYOUTS_A_SEARCH = 4
_CELLS_A_REHEARSAL = 12_000
"""Trials times nodes. Up to this, more trials side by side cost little more time."""
MANY_PODS = 1000
"""From so many evictions on, the time may allow for no search, so the plan that needs none is tried first."""
_SECONDS_AN_EVICTION = 1e-3
"""About the least that it takes to play one."""
_BOLDNESS = (0.9, 0.7, 1.0, 0.5, 0.8, 1.0)
"""Of the attempts at one surge."""
_BOLDNESS_IF_LARGE = (0.3, 0.1, 0.5, 0.7)
"""Where the time allows few attempts, the first must not be so tight as to fail its check."""


@dataclass
class UpgradeOutcome:
    """What the search showed. `cluster` has the pending pods as kube-scheduler would place them in queue order."""

    prepared: Prepared
    running: Running
    cluster: UpgradedCluster
    blockers: list[Blocker]
    room: RoomNeeded | None = None
    plans: list[UpgradePlan] = field(default_factory=list)
    """Each was better in surge or in waves than those before it."""
    trials: int = 0
    """With no plan, those of the last plan that failed its check."""
    failed_trials: int = 0

    @property
    def plan(self) -> UpgradePlan | None:
        """Under a cap on the surge, that with the fewest waves; otherwise that with the least surge."""
        if self.cluster.terms.max_surge is None:
            return min(self.plans, key=lambda each: (each.surge, len(each.waves)), default=None)
        return min(self.plans, key=lambda each: (len(each.waves), each.surge), default=None)

    @property
    def finishes(self) -> bool | None:
        if any(each.proved for each in self.blockers):
            return False
        return True if self.plans and not self.blockers else None


def seconds_to_set_up(prepared: Prepared) -> float:
    """About how long a search takes to find the blockers. That part cannot be cut short."""
    return 2e-3 + 6e-5 * len(prepared.snapshot.pods)


class UpgradeSearch:
    """For one cluster and one set of terms."""

    def __init__(self, prepared: Prepared, terms: UpgradeTerms, budget: Budget, seed: int) -> None:
        self._prepared = prepared
        self._terms = terms
        self._seed = seed
        self._draws = count()
        running = schedule_pending(prepared, budget.part(0.5), seed)
        budget.report("what blocks the upgrade")
        budget.count(seconds_to_set_up(prepared))
        self._cluster = UpgradedCluster(
            prepared, running.bindings[len(prepared.bound_pods) + len(prepared.daemon_pods) :], terms
        )
        self.outcome = UpgradeOutcome(prepared, running, self._cluster, find_blockers(self._cluster))
        self._most_surge = len(terms.nodes) if terms.max_surge is None else min(terms.max_surge, len(terms.nodes))
        self._is_large = len(self._cluster.displacement.pods) >= MANY_PODS
        self._has_layouts = running.placed > 0
        self._seen: list[UpgradeRehearsal] = []
        """The rehearsals, before their first wave, in which every wave of the search must pass."""
        self._unseen: list[UpgradedCluster] = []
        """The layouts for checks. One that fails a plan is seen from then on."""
        self._stuck_at: Blocker | None = None

    def run(self, budget: Budget, *, any_plan: bool = False) -> UpgradeOutcome:
        """With `any_plan`, it ends with the first."""
        outcome = self.outcome
        if outcome.blockers or not outcome.running.finished:
            return outcome
        room = outcome.room = RoomNeeded(self._cluster)
        outcome.blockers = list(self._lack_of_room(room))
        if outcome.blockers:
            return outcome
        self._seen = [self._rehearsal(self._cluster)]
        seconds_to_play = _SECONDS_AN_EVICTION * len(self._cluster.displacement.pods)
        if self._most_surge:
            self._try_one_at_a_time(room, budget.part(0.8 if budget.left > seconds_to_play else 1))
        if (any_plan or self._is_large) and not outcome.plans and budget.left > seconds_to_play:
            self._try_all_at_once(budget)
        # A better plan must be played twice, and the search plays some waves more often.
        if not outcome.plans or (not any_plan and budget.left > 3 * seconds_to_play):
            self._search(room, budget, any_plan)
        if not outcome.plans and not outcome.blockers and self._stuck_at:
            outcome.blockers = [self._stuck_at]
        return outcome

    def _lack_of_room(self, room: RoomNeeded) -> Iterator[Blocker]:
        cluster = self._cluster
        is_proof = not cluster.terms.has_choice_of_types
        for need in room.short_in_the_end():
            pod = int(need.pods[(cluster.position[cluster.running.bindings.node[need.pods]] >= 0).argmax()])
            others = f"it and the {len(need.pods) - 1:,} other pods that are held to the same nodes"
            reason = f"the upgraded cluster has too little room ({need.what}) for {others}"
            yield Blocker(int(cluster.running.bindings.node[pod]), pod, BlockerKind.NO_ROOM, reason, is_proof)
            return
        if self._most_surge:
            return
        for position in np.flatnonzero(room.needs_surge).tolist():
            node = int(cluster.old[position])
            unmet = room.need_without(position)
            if unmet is None:
                yield Blocker(
                    node, None, BlockerKind.SURGE, "a control-plane node goes only after its replacement joins"
                )
                continue
            own = unmet.pods[cluster.running.bindings.node[unmet.pods] == node].tolist()
            reason = f"with no surge, the other nodes have too little room ({unmet.what}) while this one is drained"
            yield Blocker(node, own[0] if own else None, BlockerKind.SURGE, reason, is_proof)

    def _try_one_at_a_time(self, room: RoomNeeded, budget: Budget) -> None:
        """Each node is drained into its own replacement. Those for which that is not proved go first, in trials."""
        cluster = self._cluster
        is_proved = self_contained_nodes(self._seen[0])
        if is_proved.all() and not len(self._prepared.queued) and not len(cluster.must_recover):
            self.outcome.plans.append(plan_of(self._rehearsal(cluster), trials=0, layouts=0))
            return
        if not self._is_large or not is_proved.any():
            return
        surge = 1
        while surge <= self._most_surge and budget.left and not self.outcome.plans:
            builder = WaveBuilder(self._seen, room, WaveStyle(surge, boldness=0), self._random())
            if waves := builder.build_until_proved(budget.part(0.5)):
                self._check(waves, budget.part(0.5), most_trials=ENOUGH_TRIALS // 2)
            self._stuck_at = builder.blocker or self._stuck_at
            surge *= 2

    def _random(self) -> np.random.Generator:
        return np.random.default_rng([self._seed, next(self._draws)])

    def _try_all_at_once(self, budget: Budget) -> None:
        """Every replacement joins, and then every old node is drained. No pod moves twice."""
        every = tuple(range(len(self._terms.nodes)))
        if self._most_surge == len(every) and self._cluster.is_control_plane.sum() < 2:
            self._check((PlannedWave(every, every),), budget, most_trials=LEAST_TRIALS)

    def _search(self, room: RoomNeeded, budget: Budget, any_plan: bool) -> None:
        outcome = self.outcome
        if self._has_layouts and not self._is_large:
            self._seen += [self._rehearsal(self._new_layout(budget)) for _ in range(_LAYOUTS_A_SEARCH - 1)]
        is_capped = self._terms.max_surge is not None
        if is_capped or any_plan:
            self._try_surge(room, self._most_surge, budget.part(1 if self._is_large else 0.7), until_first=any_plan)
        if any_plan:
            return
        failed = room.least_surge - 1
        surge = room.least_surge
        while surge < self._least_found() and budget.left:
            if not self._try_surge(room, surge, budget.part(0.5), until_first=True):
                failed = surge
                surge = min(max(2 * surge, 1), self._most_surge) if surge < self._most_surge else surge + 1
        while outcome.plans and failed + 1 < self._least_found() and budget.left:
            surge = (failed + self._least_found()) // 2
            if not self._try_surge(room, surge, budget.part(0.5), until_first=True):
                failed = surge
        if outcome.plan and not is_capped:
            self._try_surge(room, outcome.plan.surge, budget.part(0.9))

    def _least_found(self) -> int:
        return min((each.surge for each in self.outcome.plans), default=self._most_surge + 1)

    def _fewest_found(self, surge: int) -> float:
        return min((len(each.waves) for each in self.outcome.plans if each.surge <= surge), default=np.inf)

    def _try_surge(self, room: RoomNeeded, surge: int, budget: Budget, *, until_first: bool = False) -> bool:
        """Whether there is a plan with at most that surge by the end."""
        bound = room.fewest_waves(surge)
        for attempt, boldness in enumerate(_BOLDNESS_IF_LARGE if self._is_large else _BOLDNESS):
            found = self._fewest_found(surge)
            if not budget.left or self.outcome.blockers or found <= bound or (until_first and found < np.inf):
                break
            style = WaveStyle(surge, boldness)
            if surge and found == np.inf and attempt % 2:
                # Each node then has its replacement to go to, and with `cordons_all` no pod moves twice.
                style = WaveStyle(surge, boldness=0, cordons_all=attempt != 3)
            builder = WaveBuilder(self._seen, room, style, self._random())
            waves = builder.build(budget.part(0.7))
            if waves is None:
                self._stuck_at = builder.blocker or self._stuck_at
            elif len(waves) < self._fewest_found(surge_of(waves)):
                self._check(waves, budget, most_trials=2 * _FEW_TRIALS if self._is_large else ENOUGH_TRIALS)
        return self._fewest_found(surge) < np.inf

    def _rehearsal(self, cluster: UpgradedCluster) -> UpgradeRehearsal:
        trials = int(np.clip(_CELLS_A_REHEARSAL // len(cluster.encoding.nodes), 4, 100))
        if self._has_layouts and not self._is_large:
            trials = min(trials, ENOUGH_TRIALS // _LAYOUTS_A_CHECK)
        return UpgradeRehearsal(cluster, trials, [self._seed, next(self._draws)])

    def _new_layout(self, budget: Budget) -> UpgradedCluster:
        plan = random_layout(self._prepared, budget.overtime(1), self._random())
        return UpgradedCluster(self._prepared, plan, self._terms)

    def _layouts_for_check(self, budget: Budget) -> Iterator[UpgradedCluster]:
        """The first is the outcome's own, whose trial shows where the pods end."""
        yield self._cluster
        for number in count():
            if not budget.left:
                return
            if self._has_layouts and number == len(self._unseen):
                self._unseen.append(self._new_layout(budget))
                if blockers := find_blockers(self._unseen[-1]):
                    self.outcome.blockers = [each._replace(proved=False) for each in blockers]
            yield self._unseen[number] if self._has_layouts else self._cluster

    def _check(self, waves: tuple[PlannedWave, ...], budget: Budget, most_trials: int = ENOUGH_TRIALS) -> None:
        """Keep the plan if it passes every trial that the time allows. The search learns of one that fails.

        The nodes that the waves leave follow one at a time, and in each trial that must be proved to finish.
        """
        outcome = self.outcome
        passed: list[UpgradeRehearsal] = []
        trials = 0
        for cluster in self._layouts_for_check(budget):
            budget.report(f"trials of {len(waves):,} waves")
            start = self._rehearsal(cluster)
            end = start.through(waves, budget)
            if end is None:
                break
            trials += end.trials.trials
            if end.failed:
                outcome.trials = trials
                outcome.failed_trials = end.failed
                self._stuck_at = end.blocker
                self._seen.insert(0, start)
                self._unseen = [each for each in self._unseen if each is not cluster]
                return
            left = end.nodes_left()
            if len(left) and not self_contained_nodes(end)[left].all():
                self._seen.insert(0, start)
                return
            passed.append(end)
            if trials >= most_trials:
                break
        wanted = min((each.trials or _FEW_TRIALS for each in outcome.plans), default=0)
        if trials >= max(min(wanted, _FEW_TRIALS), LEAST_TRIALS):
            outcome.plans.append(plan_of(passed[0], trials, len({each.cluster for each in passed})))
