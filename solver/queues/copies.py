"""How many copies of some pods their queues let through, one after another and without evicting anything."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from podfit.encoding.caveats import Caveat
from podfit.encoding.model import Pod, Snapshot, Template
from podfit.encoding.queues import QueueHold
from podfit.solver.queues.admission import KueueScheduler
from podfit.solver.queues.caveats import of_checks, of_missing_input, of_unseen_room
from podfit.solver.queues.decisions import own_obstacle
from podfit.solver.queues.limits import LimitLedger, limit_message
from podfit.solver.queues.membership import Members, members_of, pod_set_name, workload_of
from podfit.solver.queues.messages import behind_message, hold_for
from podfit.solver.queues.templates import as_admitted, as_decided, with_hold
from podfit.solver.queues.workloads import FlavorAssignment, QueuedWorkload


class CopiesWithFlavors(NamedTuple):
    """Successive copies that get the same flavors."""

    copies: int
    pods: tuple[Pod, ...]
    """Those of one copy, with their flavors."""


@dataclass(frozen=True)
class AdmittedCopies:
    stretches: Sequence[CopiesWithFlavors]
    """There is at least one, though it may have no copy."""
    hold: QueueHold | None = None
    """What stops the next copy; None if counting ended first."""
    caveats: Sequence[Caveat] = ()

    @property
    def allowed(self) -> int | None:
        """How many copies the queues let through; None if they stopped none."""
        return sum(each.copies for each in self.stretches) if self.hold else None


def admit_copies(
    snapshot: Snapshot, admission: KueueScheduler | None, pods: Sequence[Pod], most: int
) -> AdmittedCopies:
    """Counts the copies of `pods` that their queues let through, up to `most`.

    `snapshot` and `admission` are the cluster once its own pods are admitted.
    """
    found = AdmittedCopies([CopiesWithFlavors(most, tuple(pods))])
    if admission and any(pod.template.submission for pod in pods):
        found = _CopyCounter(admission, pods).count(most)
    ledger = LimitLedger.of_running(snapshot)
    left, limit = ledger.room_for(pod.template for pod in pods)
    if left is None or left >= sum(each.copies for each in found.stretches):
        return found
    stretches = []
    for stretch in found.stretches:
        stretches.append(stretch._replace(copies=min(stretch.copies, left)))
        left -= stretches[-1].copies
    return AdmittedCopies(stretches, QueueHold("quota", limit_message(limit)), found.caveats)


def admit_in_turn(
    snapshot: Snapshot, admission: KueueScheduler | None, steps: Iterable[Sequence[Pod]]
) -> tuple[list[Pod], list[Caveat]]:
    """Each step's pods with their flavors or, if they cannot all start beside the earlier steps, with a hold."""
    ledger = LimitLedger(pod.template for pod in snapshot.pods if not (pod.template.hold or pod.terminating))
    result: list[Pod] = []
    caveats: list[Caveat] = []
    templates: dict[Template, Template] = {}
    for step in steps:
        pods = step
        hold = None
        if admission and any(pod.template.submission for pod in step):
            found = _CopyCounter(admission, step).count(1, keeps_quota=True)
            pods = found.stretches[0].pods
            hold = found.hold
            caveats += found.caveats
        if hold is None and (limit := ledger.admit([pod.template for pod in pods], len(pods))[0]):
            hold = QueueHold("quota", limit_message(limit))
        for pod in pods:
            template = with_hold(pod.template, hold) if hold else pod.template
            result.append(replace(pod, template=templates.setdefault(template, template)))
    return result, list(dict.fromkeys(caveats))


class _CopyCounter:
    """Counts the copies of some pods that Kueue has unused quota for."""

    def __init__(self, admission: KueueScheduler, pods: Sequence[Pod]) -> None:
        self._admission = admission
        self._pods = pods
        queues = replace(admission.queues, workloads=())
        self._members: dict[QueuedWorkload, Members] = {
            workload_of(each, queues, float("inf")): each for each in members_of(pods, queues)
        }

    def count(self, most: int, *, keeps_quota: bool = False) -> AdmittedCopies:
        """Admits up to `most` copies. Unless it `keeps_quota`, their quota is given back at the end."""
        admission = self._admission
        caveats = [each for workload in self._members for each in of_missing_input(admission, workload)]
        stretches: list[CopiesWithFlavors] = []
        hold = self._obstacle()
        with ExitStack() as charges:
            while hold is None and (left := most - sum(each.copies for each in stretches)):
                following = self._next_copy()
                if isinstance(following, QueueHold):
                    hold = following
                    break
                copies = self._copies_like(following, left)
                stretches.append(CopiesWithFlavors(copies, self._with_flavors(following)))
                self._charge(following, copies)
                if not keeps_quota:
                    charges.callback(self._charge, following, -copies)
                caveats += chain.from_iterable(map(self._caveats, self._members, following))
        if not stretches:
            without_flavors = tuple(replace(pod, template=as_decided(pod.template)) for pod in self._pods)
            stretches.append(CopiesWithFlavors(0, without_flavors))
        return AdmittedCopies(stretches, hold, list(dict.fromkeys(caveats)))

    def _obstacle(self) -> QueueHold | None:
        admission = self._admission
        for workload, members in self._members.items():
            if text := admission.obstacle(workload.local_queue) or own_obstacle(members, admission.queues):
                return QueueHold("queue", text)
            name = workload.cluster_queue = admission.queues.local_queues[workload.local_queue].cluster_queue
            head = admission.head_of(name)
            if head and admission.queues.cluster_queues[name].strict and head.priority >= workload.priority:
                return QueueHold("quota", behind_message(head.name, name))
        return None

    def _next_copy(self) -> list[FlavorAssignment] | QueueHold:
        """The flavors of each of its workloads, or why one has to wait."""
        assignments = []
        with ExitStack() as charges:
            for workload in self._members:
                proposal = self._admission.without_preempting(workload.pod_sets, workload.cluster_queue)
                if proposal.assignment is None or not proposal.can_start:
                    return hold_for(proposal, workload.cluster_queue)
                assignments.append(proposal.assignment)
                charges.enter_context(self._admission.tree.of(workload).charged(proposal.assignment.usage))
        return assignments

    def _copies_like(self, assignments: list[FlavorAssignment], most: int) -> int:
        """How many copies in a row get those flavors. None goes back to a flavor that has run out of quota."""

        def differs_after(copies: int) -> bool:
            self._charge(assignments, copies)
            following = self._next_copy()
            self._charge(assignments, -copies)
            return following != assignments

        top = 1
        while top < most and not differs_after(top):
            top *= 2
        return bisect_left(range(min(top, most)), True, lo=min(top // 2 + 1, most), key=differs_after)

    def _charge(self, assignments: Sequence[FlavorAssignment], copies: int) -> None:
        for workload, assignment in zip(self._members, assignments, strict=True):
            self._admission.tree.of(workload).charge(assignment.usage, copies)

    def _with_flavors(self, assignments: Sequence[FlavorAssignment]) -> tuple[Pod, ...]:
        flavors_of = {}
        for (workload, members), assignment in zip(self._members.items(), assignments, strict=True):
            by_name = {each.name: flavors for each, flavors in zip(workload.pod_sets, assignment.flavors, strict=True)}
            flavors_of.update({pod.name: by_name[pod_set_name(pod.template)] for pod in members.pods})
        keys = [(id(pod.template), flavors_of.get(pod.name)) for pod in self._pods]
        templates = {
            key: pod.template if key[1] is None else as_admitted(pod.template, key[1], self._admission.queues)
            for key, pod in dict(zip(keys, self._pods, strict=True)).items()
        }
        return tuple(replace(pod, template=templates[key]) for key, pod in zip(keys, self._pods, strict=True))

    def _caveats(self, workload: QueuedWorkload, assignment: FlavorAssignment) -> Iterator[Caveat]:
        queue = self._admission.queues.behind(workload.local_queue)
        assert queue is not None
        yield from of_checks(queue, assignment)
        yield from of_unseen_room(self._admission, workload, assignment)
