"""What is the least disruption that admits the pending pods?"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial

import numpy as np

from podfit.arguments import assumed_ids, one_of, search_options, takes_one_input
from podfit.encoding.caveat_kinds import CAVEAT_KINDS
from podfit.encoding.caveats import listing
from podfit.encoding.disruption import Pin
from podfit.questions.make_room.answer import By, Disruption, FoundRoom
from podfit.questions.make_room.plans import bound_as_planned, carried_out, left_to_scheduler
from podfit.questions.queueing import through_queues
from podfit.questions.rearrangement import moves_pinned_pods
from podfit.questions.shared_parameters import describes_shared_parameters
from podfit.questions.untried import keeps_time_limit
from podfit.scenarios.cluster import Cluster, as_cluster
from podfit.scenarios.existence import Existence
from podfit.scenarios.formats.sources import Source
from podfit.searching import DEFAULT_TIME_LIMIT, FixedWork, searching, stop_warnings
from podfit.solver.budget import Budget
from podfit.solver.evidence import TRIALS_FOR_A_YES
from podfit.solver.moves.room.kube import ScheduledRoomSearch
from podfit.solver.moves.room.optimal import (
    RoomMade,
    may_preempt,
    room_by_evicting,
    room_by_moving,
    some_pod_fits_no_node,
)
from podfit.solver.placement import BatchPlacement, Policy, place_batch
from podfit.solver.prepared import Prepared, prepare_in_queue_order
from podfit.solver.sequential.uncontended import has_ample_room

__all__ = ["Disruption", "make_room"]

_PLACING_SHARE = 0.25
"""Of the time, for placing the pending pods with no running pod disturbed."""
_FIRST_TRIAL_SHARE = 0.6
"""Of what is then left, for one trial before any step. If that does not end, no steps are sought."""
_SEARCH_SHARE = 0.85
"""Of what is left, for the best plan where no search for steps follows it."""
_SHARE_OF_BEST_PLAN = 0.35
"""Under the kube policy. The steps and their trials have the rest."""


@takes_one_input
@keeps_time_limit
@describes_shared_parameters
def make_room(
    cluster: Cluster | Source,
    *,
    by: By = "moving",
    policy: Policy = "kube",
    assume: str | Sequence[str] = (),
    time_limit: float | timedelta = DEFAULT_TIME_LIMIT,
    seed: int = 0,
    deterministic: bool = False,
) -> Disruption:
    """Admit as many pending pods as can be, the highest priority first, and disturb the fewest running pods.

    Parameters
    ----------
    by
        "moving" gives every pod that makes way another node. "evicting" preempts pods of lower priority: the fewest,
        and among those the lowest in priority.
    policy
        "kube" gives cordons and evictions after which kube-scheduler places the pods. "optimal" is for those who bind
        each pod as planned.
    """
    one_of("by", by, "moving", "evicting")
    one_of("policy", policy, "kube", "optimal")
    assumed = assumed_ids(assume)
    options = search_options(time_limit, seed, deterministic)
    cluster, _ = through_queues(as_cluster(cluster))
    with searching(options, FixedWork(cluster.snapshot, least=5, late=3)) as budget:
        existence = Existence(cluster)
        pods = enumerate(cluster.snapshot.pods)
        absent = np.array([at for at, pod in pods if not pod.node and not existence.comes_by_itself(pod)], np.int64)
        changed = sorted(name for _, name in existence.replaced_workloads) if policy == "kube" else []
        prepared = prepare_in_queue_order(cluster.snapshot)
        undisturbed = place_batch(prepared.problem, budget, prefer=None, seed=options.seed, share=_PLACING_SHARE)
        is_ample = _places_all_in_any_order(prepared, undisturbed)
        is_hopeless = some_pod_fits_no_node(prepared, undisturbed.plan, budget.part(0.1).overtime(0.1))
        steps = None
        scheduled = None
        needs_trials = policy == "kube" and not is_ample
        if needs_trials and budget.left:
            steps = ScheduledRoomSearch(prepared, absent, by == "evicting", assumed, options.seed)
        if steps and not steps.plays_first_trial(budget.part(_FIRST_TRIAL_SHARE)):
            steps = None
        # Without a trial, it is not known whom kube-scheduler would preempt by itself.
        knows_victims = steps is not None or not needs_trials or by == "evicting" or not may_preempt(prepared)
        victims = steps.possible_victims() if steps and by == "moving" and not is_hopeless else set()
        find_best = partial(_best_room, prepared, undisturbed, by, victims, assumed, options.seed)
        is_changing = steps is not None and steps.changes_by_itself
        if steps is None:
            room = find_best(budget.part(_SEARCH_SHARE))
        elif is_changing:
            # The steps start from another cluster than the best plan does, which then only gives the bounds.
            scheduled = steps.run(None, budget.part(1 - _SHARE_OF_BEST_PLAN))
            room = find_best(budget.part(_SEARCH_SHARE))
        else:
            room = find_best(budget.part(_SHARE_OF_BEST_PLAN))
            scheduled = steps.run(room, budget.part(0.95))
    best = bound_as_planned(room)
    plan = best
    notes = []
    if policy == "kube":
        plan = (
            carried_out(best, scheduled, absent)
            if scheduled
            else left_to_scheduler(best, undisturbed.kube.plan, absent)
        )
        if changed:
            notes.append(f"The steps start from the cluster as it is once these have been changed: {listing(changed)}.")
    found = FoundRoom(
        by=by,
        policy=policy,
        plan=plan,
        best=best,
        bound=room.fewest_steps,
        optimal=room.optimal,
        impossible=is_hopeless or (room.impossible and knows_victims),
        undisturbed=undisturbed,
        has_ample_room=is_ample,
        is_changing=is_changing,
        is_tested=not needs_trials or (scheduled is not None and len(scheduled.tried.trials) >= TRIALS_FOR_A_YES),
    )
    return Disruption(cluster, found, assumed, budget.used, notes + stop_warnings(budget))


def _places_all_in_any_order(prepared: Prepared, undisturbed: BatchPlacement) -> bool:
    if len(prepared.stuck_daemons) or len(undisturbed.kube.plan) < len(prepared.queued):
        return False
    return not len(prepared.queued) or has_ample_room(prepared.problem)


def _best_room(
    prepared: Prepared,
    undisturbed: BatchPlacement,
    by: By,
    victims: Collection[int],
    assumed: Collection[str],
    seed: int,
    budget: Budget,
) -> RoomMade:
    """For pods that are bound as planned. It is `impossible` only if it also is with the scheduler's `victims` gone."""
    if by == "evicting":
        return room_by_evicting(prepared, undisturbed.plan, budget, seed)
    room = _best_moves(prepared, undisturbed, assumed, seed, budget.part(0.7) if victims else budget)
    if not (room.impossible and victims):
        return room
    pods = tuple(pod for at, pod in enumerate(prepared.snapshot.pods) if at not in victims)
    rest = prepare_in_queue_order(replace(prepared.snapshot, pods=pods))
    placed = place_batch(rest.problem, budget, prefer=None, seed=seed, share=0.1)
    return replace(room, impossible=_best_moves(rest, placed, assumed, seed, budget).impossible)


def _best_moves(
    prepared: Prepared, undisturbed: BatchPlacement, assumed: Collection[str], seed: int, budget: Budget
) -> RoomMade:
    room = room_by_moving(prepared, undisturbed.plan, budget, seed, assumed)
    if Pin.CAVEAT in room.pins and room.impossible:
        # If there is no room even by moving the pods whose rules are not known, those rules do not matter.
        unpinned = room_by_moving(prepared, undisturbed.plan, budget, seed, CAVEAT_KINDS)
        if unpinned.impossible and not moves_pinned_pods(unpinned.search, prepared, room.pins):
            return unpinned
    return room
