"""The tasks behind `make_room`, and the hint that `place` gives about preemption."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from podfit.encoding.arrays import NO_INTS, Bools, Ints
from podfit.encoding.bindings import Bindings
from podfit.encoding.disruption import (
    EvictionLimit,
    Pin,
    budget_limits,
    gang_minimums,
    pins_against_evicting,
    pins_against_moving,
)
from podfit.questions.parts.rearranged import Rearranged
from podfit.solver.budget import Budget
from podfit.solver.moves.progress import Progress
from podfit.solver.moves.search import rearrange
from podfit.solver.moves.task import NOWHERE, Aim, NodeChoices, Preemption, Task
from podfit.solver.prepared import Prepared

_POWERLESS = np.iinfo(np.int64).min


@dataclass(frozen=True)
class Room:
    found: Rearranged
    pins: list[Pin | None]
    """For each of `Prepared.bound_pods`."""
    impossible: bool
    """It is proved that no plan admits every pending pod."""
    stages_settled: bool = True
    """The searches for the pods of higher priority, on which the last one builds, were proved optimal."""


def room_by_moving(
    prepared: Prepared, undisturbed: Bindings, budget: Budget, seed: int, assumed: Collection[str] = ()
) -> Room:
    """`undisturbed` is a plan for `prepared.problem`."""
    priority, pins = prepared.encoding.priority, pins_against_moving(prepared.encoding, prepared.bound_pods, assumed)
    pending = _pending(prepared)
    tiers = np.unique(priority[prepared.signature_of[pending]])[::-1].tolist()
    aims = [Aim(f"pods at priority {tier}", admitted=1 * (priority == tier)) for tier in tiers]
    found = _begin(prepared, pins, pending, [*aims, Aim("moves", disturbed=np.ones_like(priority))], seed)
    found.progress.offer(found.layout_with(_pods_of(prepared, undisturbed), undisturbed), budget.overtime())
    rearrange(found.progress, budget)
    return Room(found, pins, _leaves_some_out(found.progress))


def room_by_evicting(prepared: Prepared, undisturbed: Bindings, budget: Budget, seed: int, least: bool = True) -> Room:
    """Pending pods come in ranks: those in a row of the queue that may preempt the same running pods.

    Each rank is solved together with those before it. The pods that it may not preempt are evicted only for them: no
    more than they needed in all, and on the nodes that they take. Without `least`, any plan does for the last rank.
    """
    encoding, priority, pending = prepared.encoding, prepared.encoding.priority, _pending(prepared)
    ranks, running = _ranks(prepared, pending), prepared.bound.counts(len(priority))
    queued = NO_INTS
    admissions: list[Aim] = []
    ceilings: list[tuple[int, EvictionLimit]] = []
    known, places = _pods_of(prepared, undisturbed), undisturbed
    evicted, strays, powers = 0, NO_INTS, np.full(len(priority), _POWERLESS)
    settled, impossible = True, False
    for number, (power, tiers) in enumerate(ranks, 1):
        # What a pod that may not preempt could not get, the evictions for a later pod do not give it.
        queued = queued[
            (powers[prepared.signature_of[queued]] >= power) | np.isin(queued, known[places.node != NOWHERE])
        ]
        for signatures in tiers:
            powers[signatures] = power
            admissions.append(Aim(f"pods at priority {priority[signatures].min()}", admitted=1 * signatures))
            queued = np.union1d(queued, pending[signatures[prepared.signature_of[pending]]])
        ceilings = [each for each in ceilings if each[0] >= power]
        ceilings.append((power, EvictionLimit(priority >= power, evicted)))
        pins = pins_against_evicting(encoding, prepared.bound_pods, int(powers.max(initial=_POWERLESS)))
        last = number == len(ranks)
        aims = admissions + (_eviction_aims(prepared, pins) if least or not last else [])
        preemption = Preemption(
            powers.copy(),
            [*budget_limits(encoding), *(allowance for _, allowance in ceilings)],
            gang_minimums(encoding, prepared.problem.gangs, running, prepared.bound[_loose(pins)].counts(len(running))),
            EvictionLimit(priority >= power, int(np.count_nonzero(priority[strays] >= power))),
        )
        found = _begin(prepared, pins, pending[np.isin(pending, queued)], aims, seed, preemption)
        for pods, theirs in ((known, places), (_pods_of(prepared, undisturbed), undisturbed)):
            found.progress.offer(found.layout_with(pods, theirs), budget.overtime())
        rearrange(found.progress, budget.part(1 if last else 0.6))
        progress, task = found.progress, found.progress.task
        # Under spread or affinity, a pod of a later rank may yet let one of these in.
        final = (
            last or not task.couplings.ordering_groups or all(later > power for later, _ in ranks[number : number + 1])
        )
        impossible |= settled and final and _leaves_some_out(progress)
        settled &= last or progress.optimal
        known, places = found.pods, progress.layout
        evicted, strays = len(progress.best.steps), task.signature[task.strays(places)]
    return Room(found, pins, impossible, settled)


def _pending(prepared: Prepared) -> Ints:
    """DaemonSet pods that have no room come last."""
    return np.concatenate([prepared.queued, prepared.stuck_daemons])


def _pods_of(prepared: Prepared, plan: Bindings) -> Ints:
    pods: Ints = prepared.queued[prepared.problem.positions(plan)]
    return pods


def _ranks(prepared: Prepared, pending: Ints) -> list[tuple[int, list[Bools]]]:
    """For each rank, the priority below which it may evict; and (signatures,) each of its tiers. There is always one.

    A gang has the priority of its lowest member, and preempts only if all its members may.
    """
    encoding = prepared.encoding
    priority, preempts = encoding.priority.copy(), np.array([each.spec.preempts for each in encoding.templates], bool)
    for quorum in prepared.problem.quorums:
        members = list(quorum.members)
        priority[members], preempts[members] = priority[members].min(), preempts[members].all()
    running = np.unique(encoding.priority[prepared.bound.signature])
    waiting = np.bincount(prepared.signature_of[pending], minlength=len(priority)) > 0

    def power(tier: tuple[int, bool]) -> int:
        below = running[running < tier[0]]
        return int(below.max()) + 1 if tier[1] and len(below) else _POWERLESS

    tiers = sorted(
        set(zip(priority[waiting].tolist(), preempts[waiting].tolist(), strict=True)),
        key=lambda tier: (-tier[0], tier[1]),
    )
    return [
        (each, [waiting & (priority == tier) & (preempts == may) for tier, may in alike])
        for each, alike in groupby(tiers, power)
    ] or [(_POWERLESS, [])]


def _eviction_aims(prepared: Prepared, pins: list[Pin | None]) -> list[Aim]:
    """The fewest; then the fewest of the highest priority, and so on down."""
    priority = prepared.encoding.priority
    tiers = np.unique(priority[prepared.bound.signature[_loose(pins)]])[:0:-1].tolist()
    by_tier = [Aim(f"evictions at priority {tier}", disturbed=1 * (priority == tier)) for tier in tiers]
    return [Aim("evictions", disturbed=np.ones_like(priority)), *by_tier]


def _loose(pins: list[Pin | None]) -> Bools:
    return np.array([pin is None for pin in pins], bool)


def _begin(
    prepared: Prepared,
    pins: list[Pin | None],
    pending: Ints,
    aims: list[Aim],
    seed: int,
    preemption: Preemption | None = None,
) -> Rearranged:
    encoding, problem, loose = prepared.encoding, prepared.problem, _loose(pins)
    task = Task(
        problem.start,
        prepared.bound[loose],
        prepared.signature_of[pending],
        problem.gangs,
        aims,
        NodeChoices.closed(len(encoding.nodes)),
        preemption,
        targets=prepared.targets(pending[np.isin(pending, prepared.stuck_daemons)]),
    )
    return Rearranged(prepared, Progress(task, seed), np.concatenate([prepared.bound_pods[loose], pending]))


def _leaves_some_out(progress: Progress) -> bool:
    asked = progress.task.problem.asked
    pairs = zip(progress.task.aims, progress.bounds, strict=True)
    return any(aim.admitted is not None and bound < aim.admitted @ asked for aim, bound in pairs)


def may_preempt(prepared: Prepared, plan: Bindings | None = None) -> bool:
    """Whether a pod that the plan leaves out, or without one any pending pod, outranks a running pod."""
    if not len(prepared.bound):
        return False
    encoding = prepared.encoding
    left = np.bincount(prepared.signature_of[_pending(prepared)], minlength=len(encoding.priority))
    if plan is not None:
        left -= plan.counts(len(left))
    higher = np.flatnonzero((left > 0) & (encoding.priority > encoding.priority[prepared.bound.signature].min()))
    return any(encoding.templates[each].spec.preempts for each in higher.tolist())


def preemption_hint(prepared: Prepared, plan: Bindings, budget: Budget, seed: int = 0) -> list[str]:
    """A sentence for `place`, if evictions are found that admit every pod."""
    if prepared.snapshot.refused or not budget.left or not may_preempt(prepared, plan):
        return []
    budget.report("whether preemption would help")
    found = room_by_evicting(prepared, plan, budget, seed, least=False).found
    if len(found.admitted) < len(_pending(prepared)) or not len(found.progress.best.steps):
        return []
    return [
        "Preemption would change the verdict: every pending pod fits once pods of lower priority are evicted. "
        "`podfit make-room --by evicting` finds the fewest."
    ]
