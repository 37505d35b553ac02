"""A snapshot as the scheduler gets it from Kueue: admitted pods have their flavors, and the others a gate."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from podfit.encoding.caveats import Caveat, merged
from podfit.encoding.model import Pod, Snapshot, Template
from podfit.encoding.queues import QueueHold
from podfit.solver.queues.admission import KueueScheduler
from podfit.solver.queues.caveats import AdmissionCaveats
from podfit.solver.queues.decisions import AdmissionOutcome, decide
from podfit.solver.queues.membership import pod_set_name
from podfit.solver.queues.templates import as_admitted, as_decided, as_submitted, with_caveats, with_hold
from podfit.solver.queues.workloads import QueuedWorkload


class JobDecision(NamedTuple):
    """What became of one workload that has pods without a node."""

    job: str
    local_queue: str
    priority: int
    flavors: tuple[str, ...]
    """Those that it holds."""
    pods: tuple[str, ...]
    """The names of those that have no node."""
    hold: QueueHold | None
    """None if it is admitted."""
    evicted_for: str
    """Why it lost the quota that it had in the input, as a clause; empty if it did not."""


@dataclasses.dataclass(frozen=True)
class Admitted:
    snapshot: Snapshot
    """The pods that Kueue evicts are pending in it."""
    admission: KueueScheduler | None = None
    """Kueue's state afterwards. None if the input does not have all of its queues."""
    jobs: Sequence[JobDecision] = ()
    evicted_records: frozenset[str] = frozenset()
    """The Workload objects whose admission no longer holds."""


def admit(snapshot: Snapshot, *, sees_nodes: bool = True) -> Admitted:
    """Applies Kueue's decisions to a snapshot.

    `sees_nodes` is false for a question that adds the nodes which admitted pods need.
    """
    queues = snapshot.queues
    if queues is None or not queues.is_complete:
        return Admitted(snapshot)
    outcome = decide(snapshot, queues, sees_nodes=sees_nodes)
    admission_caveats = AdmissionCaveats(snapshot, outcome, sees_nodes=sees_nodes)
    rewriter = _Rewriter(outcome, admission_caveats)
    changed: dict[str, Pod] = {}
    jobs = []
    # Pods are created as their workloads are admitted, and reach the scheduler in that order.
    turn = {workload: number for number, workload in enumerate((*outcome.decisions.admitted, *outcome.holds))}
    for workload in sorted(outcome.members, key=lambda each: turn.get(each, -1)):
        pods = list(rewriter.pods_of(workload))
        changed.update((pod.name, pod) for pod in pods)
        if waiting := tuple(pod.name for pod in pods if not pod.node):
            jobs.append(_decision(outcome, workload, waiting))
    in_turn = (pod for pod in changed.values() if not pod.node)
    pods = [changed.get(pod.name, pod) for pod in snapshot.pods]
    pods = [next(in_turn) if pod.name in changed and not pod.node else pod for pod in pods]
    records = (outcome.members[each].record for each in outcome.decisions.evicted)
    return Admitted(
        dataclasses.replace(
            snapshot, pods=tuple(pods), caveats=(*snapshot.caveats, *merged(admission_caveats.of_cluster()))
        ),
        outcome.admission,
        jobs,
        frozenset(record.name for record in records if record and record.active),
    )


def _decision(outcome: AdmissionOutcome, workload: QueuedWorkload, pods: tuple[str, ...]) -> JobDecision:
    return JobDecision(
        workload.name,
        workload.local_queue,
        workload.priority,
        workload.assignment.flavor_names if workload.assignment else (),
        pods,
        outcome.holds.get(workload),
        workload.evicted_for if outcome.members[workload].has_started else "",
    )


class _Rewriter:
    """Gives pods the templates that they have after admission. Pods that come out alike share one."""

    def __init__(self, outcome: AdmissionOutcome, admission_caveats: AdmissionCaveats) -> None:
        self._outcome = outcome
        self._caveats = admission_caveats
        self._queues = outcome.admission.queues
        self._templates: dict[tuple[object, ...], Template] = {}

    def pods_of(self, workload: QueuedWorkload) -> Iterator[Pod]:
        outcome = self._outcome
        members = outcome.members[workload]
        is_evicted = workload in outcome.decisions.evicted
        of_pending = tuple(self._caveats.of_pending(workload))
        of_running = tuple(self._caveats.of_running(workload)) if members.pods else ()
        numbers = {pod_set.name: number for number, pod_set in enumerate(workload.pod_sets)}
        taken: Counter[int] = Counter()
        for given in sorted(members.pods, key=lambda pod: not pod.node):
            pod = given
            if is_evicted:
                template = pod.template.as_recreated
                pod = Pod(pod.name, as_submitted(template, members.record, self._queues), arrival=pod.arrival)
            number = numbers[pod_set_name(given.template)]
            taken[number] += 1
            flavors_or_hold = self._flavors_or_hold(workload, number, 0 if pod.node else taken[number])
            caveats = of_running if pod.node else of_pending
            key = (id(given.template), is_evicted, bool(pod.node), flavors_or_hold, caveats)
            if key not in self._templates:
                self._templates[key] = self._template(pod, flavors_or_hold, caveats)
            yield replace(pod, template=self._templates[key])

    def _flavors_or_hold(self, workload: QueuedWorkload, pod_set: int, position: int) -> tuple[str, ...] | QueueHold:
        """For the pod at that position, from 1, in the pod set of that index. A pod that has a node gives 0."""
        assignment = self._outcome.flavors_of(workload)
        if assignment is None:
            return self._hold(workload) if workload in self._outcome.holds else ()
        if position <= assignment.pods[pod_set]:
            return assignment.flavors[pod_set]
        count = f"{assignment.pods[pod_set]:,} of its {workload.pod_sets[pod_set].pods:,} pods"
        return QueueHold("quota", f"Kueue admits {count}, as the quota has no room for more.")

    def _hold(self, workload: QueuedWorkload) -> QueueHold:
        hold = self._outcome.holds[workload]
        if workload.evicted_for and self._outcome.members[workload].has_started:
            return QueueHold("preempted", f"Its job is {workload.evicted_for}. {hold.message}")
        return hold

    def _template(
        self, pod: Pod, flavors_or_hold: tuple[str, ...] | QueueHold, caveats: tuple[Caveat, ...]
    ) -> Template:
        if isinstance(flavors_or_hold, QueueHold):
            template = with_hold(pod.template, flavors_or_hold)
        elif flavors_or_hold:
            template = as_admitted(pod.template, flavors_or_hold, self._queues)
        else:
            template = as_decided(pod.template)
        return with_caveats(template, caveats) if caveats else template
