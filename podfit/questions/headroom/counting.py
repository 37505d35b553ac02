"""Adds as many pending copies to a cluster as could fit, and counts those that get nodes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice, repeat

import numpy as np

from podfit.diagnosis.bottleneck import HOLD_NAMES, Obstacles, refusal_kind, stuck_pod
from podfit.encoding.arrays import Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.model import Pod
from podfit.scenarios.cluster import Cluster
from podfit.scenarios.copying import add_copies
from podfit.scenarios.originals import Original
from podfit.solver.budget import Budget
from podfit.solver.copies import Copies, CopySearch, most_copies
from podfit.solver.placement import place_batch
from podfit.solver.prepared import Prepared, prepare_in_queue_order
from podfit.solver.problem import Problem
from podfit.solver.queues.admitted import Admitted
from podfit.solver.queues.copies import AdmittedCopies, admit_copies

_MOST_PODS = 2_000_000
"""Counting stops at this many pods."""
_MOST_SIGNATURES = 10_000
"""Where rules tell the copies apart, counting stops at this many kinds of pod."""


@dataclass(frozen=True)
class CopiesOnOffer:
    """The encoded cluster with as many pending copies as could fit, or as will be counted."""

    original: Original
    prepared: Prepared
    own_pods: Ints
    """The cluster's own pending pods, as indices into the snapshot's."""
    signatures: Ints
    """(offered + 1, pods of one copy). The last copy is only there to show what stops it."""
    bound: int
    """No more copies than this fit, by counting."""
    allowed: int | None
    """How many copies would reach the scheduler, if there is a limit."""
    refusal: tuple[str, str]
    """The name and the words of what stops one more from reaching it."""
    queued: AdmittedCopies

    @property
    def offered(self) -> int:
        return len(self.signatures) - 1


def offer_copies(cluster: Cluster, admitted: Admitted, original: Original) -> CopiesOnOffer:
    pods_per_copy = len(original.pods)
    most = max(_MOST_PODS // pods_per_copy, 1)
    allowed, refusal = _admission(original)
    queued = admit_copies(cluster.snapshot, admitted.admission, original.pods, most + 1)
    if queued.hold and queued.allowed is not None and (allowed is None or queued.allowed < allowed):
        allowed = queued.allowed
        refusal = HOLD_NAMES[queued.hold.reason], queued.hold.message
    # A copy counts only after all those before it, so a stretch of flavors that lacks room ends the count.
    stretches: list[tuple[int, Sequence[Pod]]] = []
    bound = 0
    for stretch in queued.stretches:
        copied = add_copies(cluster.snapshot, original, [stretch.pods] * 2)
        prepared = prepare_in_queue_order(copied.snapshot, before=copied.first)
        signatures = copied.by_copy(prepared.signature_of)
        room = most_copies(prepared.problem.start, *signatures)
        stretches.append((stretch.copies, stretch.pods))
        is_last = room < stretch.copies or stretch is queued.stretches[-1]
        bound += room if is_last else stretch.copies
        if is_last:
            break
    if allowed is not None:
        bound = min(bound, allowed)
    offered = min(bound, most)
    if len(stretches) == 1 and np.array_equal(*signatures):
        signatures = np.broadcast_to(signatures[0], (offered + 1, pods_per_copy))
    else:
        if not np.array_equal(*signatures):
            offered = min(offered, max(_MOST_SIGNATURES // len(np.unique(signatures[0])), 1))
        if offered > 1 or len(stretches) > 1:
            each_copy = chain(*(repeat(pods, copies) for copies, pods in stretches), repeat(stretches[-1][1]))
            copied = add_copies(cluster.snapshot, original, list(islice(each_copy, offered + 1)))
            prepared = prepare_in_queue_order(copied.snapshot, before=copied.first)
        signatures = copied.by_copy(prepared.signature_of)[: offered + 1]
    own_pods = prepared.queued[prepared.queued < copied.first]
    return CopiesOnOffer(original, prepared, own_pods, signatures, bound, allowed, refusal, queued)


def _admission(original: Original) -> tuple[int | None, tuple[str, str]]:
    """The most copies that would be let through to the scheduler; and the name and the words of what stops more."""
    if not original.snapshot.refused and any(pod.template.gang for pod in original.pods):
        for obstacle in Prepared(original.snapshot).problem.blocked.values():
            return 0, ("gang", f"Cannot start on any nodes: {obstacle}.")
    allowed, objection = original.allowed(original.pods)
    return allowed, (refusal_kind(objection), f"The API server would refuse it: {objection}.")


@dataclass(frozen=True)
class CopyCount:
    """What the search for copies found."""

    best: Copies
    bound: int
    own_placed: int
    """How many of the cluster's own pending pods keep a place."""
    own_settled: bool
    """It is proved that no plan places more of them."""
    kube_copies: int
    """How many kube-scheduler placed whole, before it failed or the search ended."""
    kube_finished: bool
    obstacles: Obstacles | None
    """What keeps the next pod off each node; None if there is still room for it."""
    message: str
    queue_limit: str
    """The one that the next copy would exceed, if any."""


def count_copies(offer: CopiesOnOffer, budget: Budget, seed: int) -> CopyCount:
    problem = offer.prepared.problem
    own = Bindings()
    own_under_kube: Bindings | None = own
    own_settled = True
    if len(offer.own_pods):
        own_problem = offer.prepared.problem_of(offer.own_pods)
        outcome = place_batch(own_problem, budget, prefer=None, seed=seed, share=0.5)
        own = outcome.plan
        own_under_kube = outcome.kube.plan if outcome.kube.finished else None
        own_settled = outcome.optimal

    search = CopySearch(problem.start, problem.gangs, offer.signatures[: offer.offered], seed)
    best = kube = Copies(0, own)
    kube_finished = False
    if own_under_kube is not None:
        budget.report("the kube policy")
        kube, kube_finished = search.under_kube(own_under_kube, budget.part(0.4))
        if np.array_equal(np.sort(own.signature), np.sort(own_under_kube.signature)):
            best = kube
    bound = offer.bound
    # Room that is free only because some pending pods never had their turn is not room for copies.
    if own_settled or own_under_kube is not None:
        best, bound = search.best(own, best, bound, budget)

    after = search.problem(own.signature, 0).after(best.plan)
    stuck = stuck_pod(after, offer.signatures[best.count], budget.overtime())
    obstacles, message = stuck or (None, "The search ended before it found what stops the next copy.")
    limit = ""
    if problem.encoding.queue_limits:
        following = offer.signatures[best.count]
        if exceeded := Problem(after, following, problem.gangs).quotas:
            limit = exceeded[0].name
    return CopyCount(best, bound, len(own), own_settled, kube.count, kube_finished, obstacles, message, limit)
