"""What Kueue does with a snapshot's workloads, if all that wait are in their queues at once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from podfit.encoding.model import Snapshot
from podfit.encoding.queues import QueueHold, Queues
from podfit.solver.queues.admission import Decisions, KueueScheduler
from podfit.solver.queues.membership import Members, members_of, restore_started, workload_of
from podfit.solver.queues.room import NodeRoom
from podfit.solver.queues.workloads import FlavorAssignment, QueuedWorkload


@dataclass(frozen=True)
class AdmissionOutcome:
    """Kueue once it has nothing more to decide."""

    admission: KueueScheduler
    members: dict[QueuedWorkload, Members]
    decisions: Decisions
    holds: dict[QueuedWorkload, QueueHold]
    """Of each workload that waits."""
    without_room: dict[QueuedWorkload, FlavorAssignment]
    """Those of them that wait only for room, and that all have quota together; with the flavors that they would get."""
    doubtful_room: Collection[QueuedWorkload]
    """Those whose placement under a Topology is not modelled, and for which room is short."""

    def flavors_of(self, workload: QueuedWorkload) -> FlavorAssignment | None:
        """The flavors that a workload holds or, if it waits only for room, would get."""
        return workload.assignment or self.without_room.get(workload)


def decide(snapshot: Snapshot, queues: Queues, *, sees_nodes: bool, one_by_one: bool = False) -> AdmissionOutcome:
    """Runs Kueue's admission on a snapshot.

    Unless it `sees_nodes`, topology-aware scheduling finds room for all that has quota. With `one_by_one`, Kueue
    decides about each job that is still to be created before the next one comes.
    """
    now = max((each.created or 0.0 for each in queues.workloads), default=0.0)
    found = members_of(snapshot.pods, queues)
    found = [each for each in found if each.has_started or not each.is_incomplete(_group_size(each, snapshot))]
    members = {workload_of(each, queues, now + 1 + number): each for number, each in enumerate(found)}
    room = NodeRoom(snapshot, queues, members) if sees_nodes else None
    admission = KueueScheduler(queues, snapshot.namespaces, room)
    nodes = {node.name: node for node in snapshot.nodes}
    # Those whose flavors are recorded go first, as the others' are guessed by the quota that is left.
    for workload, its in sorted(members.items(), key=lambda each: each[1].record is None):
        if its.has_started:
            restore_started(admission, workload, its, nodes)
    _evict_and_submit(admission, members, one_by_one=one_by_one)
    decisions = admission.settle()
    waiting = [each for each in members if not each.assignment and (each.cluster_queue or each.hold)]
    holds = {workload: admission.hold_of(workload) for workload in waiting}
    doubtful = _with_doubtful_room(room, decisions, holds) if room else set()
    return AdmissionOutcome(admission, members, decisions, holds, _waiting_only_for_room(admission, holds), doubtful)


def _evict_and_submit(admission: KueueScheduler, members: dict[QueuedWorkload, Members], *, one_by_one: bool) -> None:
    """Evicts the started workloads that must give their quota back, and puts all that wait in their queues."""
    # Kueue has set aside the workloads that it has tried, so they do not compete with new ones until quota is freed.
    unstarted = {workload: its for workload, its in members.items() if not its.has_started}
    tried = {workload: its for workload, its in unstarted.items() if its.record and its.record.was_tried}
    for workload, its in members.items():
        if workload.assignment and (why := why_evicted(admission, workload, its)):
            admission.evict(workload, why)
        elif workload in tried:
            admission.submit(workload)
        hold_if_ineligible(admission, workload, its)
    admission.drain_stopped_queues()
    if tried and not any(each.evicted_for for each in members):
        admission.run_cycles()
    for workload, its in unstarted.items():
        if workload not in tried:
            admission.submit(workload)
            hold_if_ineligible(admission, workload, its)
            if one_by_one and its.is_to_be_created:
                admission.run_cycles()


def _with_doubtful_room(
    room: NodeRoom, decisions: Decisions, holds: dict[QueuedWorkload, QueueHold]
) -> set[QueuedWorkload]:
    """The workloads whose outcome may depend on a choice of nodes that podfit does not model.

    Those are all that wait for room, and the tightly packed ones if one more of some admitted workload would not fit.
    """
    packed = [each for each in decisions.admitted if each in room.packed]
    if not packed:
        return set()
    without_room = {each for each, hold in holds.items() if hold.reason == "room"}
    alike = {(each.shape, each.assignment.flavors): each for each in decisions.admitted if each.assignment}
    is_short = any(each.assignment and not room.fits(each, each.assignment, ()) for each in alike.values())
    return without_room | set(packed if is_short and len(decisions.admitted) > 1 else ())


def hold_if_ineligible(admission: KueueScheduler, workload: QueuedWorkload, members: Members) -> None:
    """Takes a workload that waits out of its queue, if it is deactivated or its priority class does not exist."""
    if not workload.assignment and (obstacle := own_obstacle(members, admission.queues)):
        admission.withdraw(workload)
        workload.hold = QueueHold("queue", obstacle)


def _group_size(members: Members, snapshot: Snapshot) -> int:
    gang = snapshot.gangs.get(members.pods[0].template.gang) if members.pods else None
    return gang.min_member if gang else 0


def why_evicted(admission: KueueScheduler, workload: QueuedWorkload, members: Members) -> str:
    """Why a workload that has started must give its quota back, as a clause; empty if it need not."""
    record = members.record
    if record and (record.is_evicted or not record.active):
        return "evicted already" if record.active else "deactivated"
    new = [pod.template.submission for pod in members.pods if not pod.node]
    new = [each for each in new if each and not each.is_released]
    if not new or any(each.least for each in workload.pod_sets):
        return ""
    if record and record.cluster_queue:
        unused: Counter[str] = Counter()
        for pod_set in record.pod_sets:
            unused.update(dict(pod_set.requests))
        for submission in filter(None, new):
            unused.subtract({name: amount for name, amount in submission.requests if name in unused})
        has_grown = len(members.pods) > sum(each.count for each in record.pod_sets) or bool(-unused)
    else:
        has_grown = any(admission.tree.of(workload).available(key) < 0 for key in workload.usage)
    return "queued again, as it has outgrown its admission" if has_grown else ""


def own_obstacle(members: Members, queues: Queues) -> str:
    """Why Kueue does not queue a workload, whatever its queue; empty if it does."""
    if members.record:
        return "" if members.record.active else f"Workload {members.record.name} is deactivated."
    submission = members.pods[0].template.submission
    if submission and submission.missing_priority_class and queues.has_priority_classes:
        return f"WorkloadPriorityClass {submission.missing_priority_class} does not exist."
    return ""


def _waiting_only_for_room(
    admission: KueueScheduler, holds: dict[QueuedWorkload, QueueHold]
) -> dict[QueuedWorkload, FlavorAssignment]:
    """As many of the workloads that wait for room as the unused quota covers, in queue order."""
    covered = {}
    for workload in sorted(holds, key=lambda each: each.order):
        if holds[workload].reason == "room":
            proposal = admission.without_preempting(workload.pod_sets, workload.cluster_queue)
            head = admission.head_of(workload.cluster_queue)
            if proposal.assignment and proposal.can_start and (head in (None, workload) or head in covered):
                covered[workload] = proposal.assignment
                admission.tree.of(workload).charge(proposal.assignment.usage)
    for workload, assignment in covered.items():
        admission.tree.of(workload).charge(assignment.usage, -1)
    return covered
