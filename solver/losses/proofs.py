"""What can be shown of losses without playing them through: room for any scheduler, or too little for every one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from podfit.encoding.arrays import Ints
from podfit.encoding.bindings import Bindings
from podfit.solver.budget import Budget
from podfit.solver.losses.displacement import Displacement, RunningCluster
from podfit.solver.losses.loss import Loss
from podfit.solver.losses.placeholders import PlaceholderProofs
from podfit.solver.losses.shortage import bound_left_out, has_pod_without_node, is_short_of_resources
from podfit.solver.losses.spare_nodes import MOST_NEEDED, SpareNodes, nodes_needed
from podfit.solver.losses.trials import Rehearsal
from podfit.solver.problem import Problem
from podfit.solver.sequential.uncontended import has_ample_room, roomiest_plan
from podfit.solver.verify.replay import check_plan


class LossProofs:
    """Proofs of room, or of its lack, in the losses of one cluster.

    `displacements` are those that it will be asked about.
    """

    def __init__(self, cluster: RunningCluster, displacements: Sequence[Displacement], budget: Budget) -> None:
        self._cluster = cluster
        needs = [needed for needed in map(nodes_needed, displacements) if needed <= MOST_NEEDED]
        most = max(needs) + len(cluster.pending_for_rules) if needs else 0
        self._spares = SpareNodes(cluster, min(most, MOST_NEEDED), budget)
        self._placeholders = PlaceholderProofs(cluster, budget)

    def from_spare_nodes(self, loss: Loss, with_plan: bool) -> Loss:
        """With what follows from the nodes that its pods have to spare. It needs no state of its own."""
        displacement = loss.displacement
        needed = nodes_needed(displacement)
        if needed > MOST_NEEDED:
            return loss
        doubtful = self._spares.doubtful(self._cluster.replacement[displacement.pods], needed)
        if with_plan and not len(doubtful) and (plan := self._spares.plan(displacement)) is not None:
            loss = replace(loss, plan=plan, is_planned=True, optimal=True)
        if len(doubtful) and has_pod_without_node(self._cluster, displacement, doubtful):
            return _without_room(loss)
        if self._holds_up_a_budget(displacement) or self._spares.may_let_pending_pods_in(displacement):
            return loss
        unsafe = self._not_safe_after_any_loss(displacement, doubtful, needed)
        return loss if unsafe else self._survived(loss, doubtful.tolist())

    def from_own_state(self, loss: Loss, budget: Budget, with_plan: bool) -> Loss:
        """With what follows from the cluster as this loss leaves it. That proves more, at many times the cost."""
        cluster = self._cluster
        displacement = loss.displacement
        rehearsal = Rehearsal(cluster, displacement)
        needed = nodes_needed(displacement) + len(rehearsal.released)
        doubtful = self._spares.doubtful(rehearsal.problem.queue, needed) if needed <= MOST_NEEDED else None
        budget.count(5e-4)
        is_ample = False
        if loss.certain is not False and not rehearsal.drawn_to_dead_nodes:
            is_ample = has_ample_room(rehearsal.problem, doubtful)
        if is_ample and not self._holds_up_a_budget(displacement):
            loss = self._survived(loss, [])
        elif not is_ample and loss.certain is None and self._is_short(displacement, doubtful):
            loss = _without_room(loss)
        elif loss.certain is None and doubtful is not None and not self._holds_up_a_budget(displacement):
            loss = self._by_preemption(loss, rehearsal, doubtful, needed)
        if not with_plan or loss.room:
            return loss
        problem = rehearsal.problem if rehearsal.has_only_required_pods else cluster.problem(displacement)
        budget.count(1e-4 * min(len(problem.queue), MOST_NEEDED))
        if doubtful is None or problem.quorums or problem.blocked or problem.quotas or not problem.start.present.any():
            return loss
        return self.with_plan(loss, problem, roomiest_plan(problem, first=doubtful), budget)

    def sure_of_a_node(self, displacement: Displacement) -> frozenset[int]:
        """The signatures of the displaced pods that are shown to find a node in any order."""
        needed = nodes_needed(displacement) + len(self._cluster.pending_for_rules)
        if needed > MOST_NEEDED:
            return frozenset()
        signatures = self._cluster.replacement[displacement.pods]
        return frozenset(signatures.tolist()).difference(self._spares.doubtful(signatures, needed).tolist())

    def with_plan(self, loss: Loss, problem: Problem, plan: Bindings, budget: Budget) -> Loss:
        """With a plan for its problem, which is replayed here, and with a bound on what any plan strands."""
        check_plan(problem, plan)
        loss = replace(loss, plan=plan, is_planned=True)
        left_out = len(problem.queue) - len(plan)
        if not left_out:
            return replace(loss, optimal=True)
        least, is_optimal = bound_left_out(problem, plan, budget)
        tiers = self._cluster.tier[problem.queue]
        is_optimal |= least == left_out and bool(tiers.min() == tiers.max())
        return self.with_bound(replace(loss, optimal=is_optimal), least)

    def with_bound(self, loss: Loss, least_left_out: int) -> Loss:
        """Once it is proved that every plan leaves out that many pods."""
        if not least_left_out:
            return loss
        is_lost = loss.certain is None and not self._may_do_without_room(loss.displacement)
        least_left_out = max(least_left_out, loss.least_left_out)
        return replace(loss, impossible=True, least_left_out=least_left_out, certain=False if is_lost else loss.certain)

    def _by_preemption(self, loss: Loss, rehearsal: Rehearsal, doubtful: Ints, needed: int) -> Loss:
        """Survived, if each doubtful pod keeps a free node, may do without one, or preempts only expendable pods."""
        problem = rehearsal.problem
        if problem.blocked or problem.quotas or problem.quorums or rehearsal.drawn_to_dead_nodes:
            return loss
        displacement = loss.displacement
        placeholders = self._placeholders
        scarce = self._not_safe_after_any_loss(displacement, doubtful, needed)
        keeping_a_node = {
            each
            for each in scarce
            if not placeholders.counts_expendable_pods(each) and has_ample_room(problem, np.array([each]))
        }
        unsafe = [each for each in scarce if each not in keeping_a_node]
        preempting = [each for each in doubtful.tolist() if each not in keeping_a_node]
        if all(placeholders.is_safe(each, problem, preempting) for each in unsafe):
            return self._survived(loss, preempting)
        return loss

    def _not_safe_after_any_loss(self, displacement: Displacement, doubtful: Ints, needed: int) -> list[int]:
        """Those of the signatures that need a node, and have too few even if placeholders give way."""
        return [
            each
            for each in doubtful.tolist()
            if not self._placeholders.is_safe_after_any_loss(each, needed)
            and not self._placeholders.may_stay_pending(displacement, each)
        ]

    def _survived(self, loss: Loss, contended: list[int]) -> Loss:
        """Once that is proved. The pods of the signatures `contended` may find no free node."""
        cluster = self._cluster
        placeholders = self._placeholders
        return replace(
            loss,
            certain=True,
            needs_preemption=bool((cluster.encoding.priority[contended] > cluster.lowest_expendable_priority).any()),
            depends_on_draw=any(map(placeholders.depends_on_draw, contended)),
            may_strand_expendable=any(placeholders.may_stay_pending(loss.displacement, each) for each in contended),
        )

    def _is_short(self, displacement: Displacement, doubtful: Ints | None) -> bool:
        cluster = self._cluster
        if doubtful is None and has_pod_without_node(cluster, displacement, cluster.replacement[displacement.pods]):
            return True
        return is_short_of_resources(cluster, displacement)

    def _holds_up_a_budget(self, displacement: Displacement) -> bool:
        """Whether a budget waits for a pod that never comes back."""
        under_budget = np.array(list(displacement.budget_of), np.int64)
        return len(under_budget) > 0 and len(self._cluster.never_return(under_budget)) > 0

    def _may_do_without_room(self, displacement: Displacement) -> bool:
        """Whether the loss could be survived though no plan has room: pods may give way, or others lift a rule."""
        cluster = self._cluster
        encoding = cluster.encoding
        signatures = np.unique(cluster.replacement[displacement.pods]).tolist()
        if cluster.lowest_expendable_priority < encoding.priority[signatures].max():
            return True
        if cluster.expendable[displacement.pods].any():
            return True
        others_arrive_later = bool(displacement.budget_of) or len(cluster.pending_for_rules) > 0
        return others_arrive_later and any(encoding.rules(each).others_can_help for each in signatures)


def _without_room(loss: Loss) -> Loss:
    """Once it is proved that a pod which matters has no node, whoever is preempted."""
    return replace(loss, impossible=True, least_left_out=max(loss.least_left_out, 1), certain=False)
