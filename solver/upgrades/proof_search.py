"""Plans that need few trials: the nodes that no proof covers go first, and the waves of the others are proved."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from podfit.encoding.arrays import Ints
from podfit.solver.budget import Budget
from podfit.solver.upgrades.batch_proof import BatchProof
from podfit.solver.upgrades.checks import FEW_TRIALS, SECONDS_AN_EVICTION, PlanChecks
from podfit.solver.upgrades.plan import UpgradePlan, plan_of
from podfit.solver.upgrades.proved_waves import ProvedWaves
from podfit.solver.upgrades.rehearsal import UpgradeRehearsal
from podfit.solver.upgrades.self_contained import self_contained_nodes
from podfit.solver.upgrades.upgraded_cluster import UpgradedCluster
from podfit.solver.upgrades.waves import WaveStyle

_FEW_LAYOUTS = 3
"""A proof for batches holds in at least so many layouts of the pending pods."""
_PASSES = 5
"""How often new trial waves are played, to find them and to check them."""


class ProofSearch:
    """The search for waves that rest on proofs. Its steps are called in their order here."""

    def __init__(self, checks: PlanChecks) -> None:
        self._checks = checks
        self._outcome = checks.outcome
        self._cluster = checks.outcome.cluster
        self._passed: Sequence[UpgradeRehearsal] = ()
        """Rehearsals of the same waves, after which every node that is left is self-contained."""

    def prove_all_nodes(self, budget: Budget) -> None:
        """A plan of one node a wave, with no trial, if nothing is pending and every node is self-contained."""
        if len(self._outcome.prepared.queued) or len(self._cluster.must_recover):
            return
        rehearsal = self._checks.rehearsal(self._cluster)
        if self_contained_nodes(rehearsal, budget).all():
            self._passed = [rehearsal]
            self._checks.keep(self._passed)

    def prove_most_nodes(self, most_surge: int, budget: Budget) -> None:
        """As `prove_all_nodes`, after trial waves for the nodes that are not self-contained."""
        checks = self._checks
        styles = [WaveStyle(1, boldness=0, cordons_all=True)]
        styles += [WaveStyle(2**power, boldness=0) for power in range(most_surge.bit_length())]
        for style in styles:
            if self._outcome.plans or not budget.left:
                return
            builder = checks.builder(style)
            if waves := builder.build_until_proved(budget.part(0.5)):
                drained = [node for wave in waves for node in wave.drained]
                # The rest of the time is for larger waves.
                seconds = max(budget.left / 6, _PASSES * self._seconds_to_play(drained))
                self._passed = checks.check(waves, budget.part(most=seconds), FEW_TRIALS)
            checks.stuck_at = builder.blocker or checks.stuck_at

    def widen(self, surges: Sequence[int], budget: Budget) -> None:
        """For each surge, a plan that drains the self-contained nodes in batches."""
        self._widen(self._passed, surges, budget)

    def gather_narrow_waves(self, surges: Sequence[int], budget: Budget) -> None:
        """The proof leaves the fullest nodes to go alone. They go first instead, in full waves that trials check."""
        proved_plans = self._outcome.trade_offs if self._passed else []
        for surge in surges:
            plan = next((each for each in reversed(proved_plans) if each.surge <= surge), None)
            if surge < 2 or plan is None:
                continue
            nodes = self._in_narrow_waves(plan, surge)
            if len(nodes) < 2 or budget.left < _PASSES * self._seconds_to_play(nodes.tolist()):
                continue
            if waves := self._checks.builder(WaveStyle(surge, boldness=0)).build(budget.part(0.4), only=nodes):
                self._widen(self._checks.check(waves, budget.part(0.9), FEW_TRIALS), [surge], budget.overtime())

    def _widen(self, passed: Sequence[UpgradeRehearsal], surges: Sequence[int], budget: Budget) -> None:
        surges = [each for each in surges if each > 1]
        if not passed or not surges or len(left := passed[0].nodes_left()) < 2 or not budget.left:
            return
        budget.report("a proof for larger waves")
        layouts: dict[UpgradedCluster, list[Ints]] = {}
        for each in passed:
            if each.cluster not in layouts:
                layouts[each.cluster] = each.layouts(left)[:_FEW_LAYOUTS]
        own = layouts[self._cluster]
        for _ in range(_FEW_LAYOUTS - len(layouts) if self._checks.has_layouts else 0):
            if budget.left:
                own.append(self._checks.with_pending_elsewhere(own[0], budget))
        if not budget.left:
            return
        proofs = [BatchProof(cluster, each) for cluster, each in layouts.items()]
        budget.count(4e-6 * len(self._cluster.snapshot.pods) * len(proofs))
        proved = ProvedWaves(self._cluster, proofs, left)
        for surge in surges:
            if waves := proved.within(surge, budget):
                self._outcome.plans.append(plan_of(passed, waves, max(len(layouts), _FEW_LAYOUTS)))

    def _seconds_to_play(self, nodes: Sequence[int]) -> float:
        cluster = self._cluster
        hosts = cluster.running.bindings.node[cluster.displacement.pods]
        return SECONDS_AN_EVICTION * int(np.count_nonzero(np.isin(hosts, cluster.old[list(nodes)])))

    def _in_narrow_waves(self, plan: UpgradePlan, surge: int) -> Ints:
        """With the nodes of its trial waves. A Job's pod must not move twice, so its node is left to the proof."""
        cluster = self._cluster
        pods = [pod for pod in cluster.displacement.pods.tolist() if cluster.snapshot.pods[pod].template.retries]
        with_jobs = cluster.position[cluster.running.bindings.node[pods]]
        in_trials = len(plan.waves) - plan.proved_waves
        narrow = [node for wave in plan.waves[in_trials:] if 2 * len(wave.drained) <= surge for node in wave.drained]
        first = [node for wave in plan.waves[:in_trials] for node in wave.drained]
        return np.union1d(first, np.setdiff1d(narrow, with_jobs)).astype(np.int64)
