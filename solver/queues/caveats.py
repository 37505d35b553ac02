"""The caveats of an admission: what could make the real Kueue decide otherwise."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

from msgspec.structs import replace

from podfit.encoding.caveats import Caveat, caveat
from podfit.encoding.model import Snapshot
from podfit.encoding.queues import ClusterQueue, Queues
from podfit.encoding.spec import NAMESPACE_NAME, is_resource_name
from podfit.solver.queues.admission import KueueScheduler
from podfit.solver.queues.decisions import AdmissionOutcome, decide
from podfit.solver.queues.membership import Members
from podfit.solver.queues.quota_tree import QuotaHolder
from podfit.solver.queues.workloads import FlavorAssignment, QueuedWorkload


def of_checks(queue: ClusterQueue, assignment: FlavorAssignment) -> Iterator[Caveat]:
    """The AdmissionChecks that a workload with those flavors has to pass once it has quota."""
    flavors = set(assignment.flavor_names)
    for name, only in queue.checks:
        if not only or not flavors.isdisjoint(only):
            yield caveat("admission-checks", f"{name} of ClusterQueue {queue.name}")


def of_missing_input(admission: KueueScheduler, workload: QueuedWorkload) -> Iterator[Caveat]:
    """What the input lacks, and what may decide whether a workload's queue takes it at all."""
    queues = admission.queues
    queue = queues.behind(workload.local_queue)
    if queue is None:
        return
    namespace = workload.local_queue.partition("/")[0]
    reads_labels = any(each.key != NAMESPACE_NAME for each in queue.namespaces or ())
    if reads_labels and namespace not in queues.declared_namespaces:
        yield caveat("queue-input", f"the labels of the namespace {namespace}")
    if queues.has_configuration:
        return
    uncovered = [name for each in workload.pod_sets for name in admission.choosers[queue.name].uncovered(each)]
    if transformed := " and ".join(_transformed_resources(queue, workload, uncovered)):
        yield caveat("queue-input", f"Kueue's configuration, which says what counts as {transformed}")
    if queues.is_live:
        for resource in uncovered:
            yield caveat("queue-input", f"Kueue's configuration, which may exempt {resource}")


def _transformed_resources(queue: ClusterQueue, workload: QueuedWorkload, uncovered: Sequence[str]) -> Iterator[str]:
    """The queue's resources that one of Kueue's transformations may charge for a workload's requests.

    One that no pod can request, such as `cpu_credits`, has no other use. And a quota of `nvidia.com/total-gpumem` may
    stand for a resource of the same vendor that is `uncovered` by the queue, such as `nvidia.com/gpumem`.
    """
    requested = {name for each in workload.pod_sets for name, _ in each.requests}
    vendors = {name.partition("/")[0] for name in uncovered if "/" in name}
    for group in queue.groups:
        for name in group.resources:
            if not is_resource_name(name) or (name not in requested and name.partition("/")[0] in vendors):
                yield name


def of_unseen_room(admission: KueueScheduler, workload: QueuedWorkload, given: FlavorAssignment) -> Iterator[Caveat]:
    """The caveat of flavors that were chosen with no look at the nodes.

    Under a Topology, Kueue leaves one that lacks room.
    """
    name = workload.cluster_queue
    chooser = admission.choosers[name]
    if admission.has_topology(given) and any(
        sum(not chooser.objection(flavor, pod_set) for flavor in group.flavors) > 1
        for group in admission.queues.cluster_queues[name].groups
        for pod_set in workload.pod_sets
    ):
        yield caveat("flavor-room", f"ClusterQueue {name}")


def of_order(queues: Queues, workload: QueuedWorkload, members: Members) -> Iterator[Caveat]:
    """What may change a workload's turn, if it has rivals for the quota."""
    submission = members.pods[0].template.submission if members.pods else None
    if submission and submission.missing_priority_class and not (members.record or queues.has_priority_classes):
        yield caveat("queue-input", f"WorkloadPriorityClass {submission.missing_priority_class}")
    yield from (caveat("queue-order", f"Kueue's feature gate {each}") for each in queues.changed_gates)
    if members.record and members.record.backs_off:
        yield caveat("queue-order", f"the end of the backoff of Workload {members.record.name}")
    if (queue := queues.behind(workload.local_queue)) and queue.orders_by_usage:
        yield caveat("queue-order", f"admission fair sharing in ClusterQueue {queue.name}")


def may_depend_on_arrival(new: Collection[QueuedWorkload], *, evicts: bool) -> bool:
    """Whether Kueue may decide otherwise if new workloads come one by one."""
    return len(new) > 1 and (evicts or len({(each.local_queue, each.priority) for each in new}) > 1)


def changed_admission(at_once: QueuedWorkload, in_turn: QueuedWorkload) -> str:
    """What a workload gets if new ones come one by one, as a clause; empty if that changes nothing for it."""
    words = _admission_in_words(in_turn)
    return "" if words == _admission_in_words(at_once) else f"{in_turn.name} {words}"


def of_arrival(changes: Sequence[str], *, decides: bool) -> list[Caveat]:
    """The caveats of admissions that change if jobs come one by one. If that `decides` the verdict, a no falls too."""
    found = [caveat("queue-arrival", *changes)]
    if decides:
        found.append(caveat("queue-order", "how soon each new job follows the one before"))
    return found


def _admission_in_words(workload: QueuedWorkload) -> str:
    if workload.assignment is None:
        return "waits"
    pods = sum(workload.assignment.pods)
    part = f" for {pods:,} of its pods" if pods < sum(each.pods for each in workload.pod_sets) else ""
    return f"gets {' and '.join(workload.assignment.flavor_names) or 'quota'}{part}"


class AdmissionCaveats:
    """The caveats of each workload of an outcome."""

    def __init__(self, snapshot: Snapshot, outcome: AdmissionOutcome, *, sees_nodes: bool) -> None:
        self._snapshot = snapshot
        self._outcome = outcome
        self._sees_nodes = sees_nodes
        self._admission = outcome.admission
        self._queues = outcome.admission.queues
        rivals = [each for each, hold in outcome.holds.items() if hold.reason != "queue"]
        self._contended = {self._root(each) for each in (*rivals, *outcome.decisions.evicted)} - {None}
        """The roots under which not all workloads have quota at once."""

    def of_pending(self, workload: QueuedWorkload) -> list[Caveat]:
        """The caveats of a workload's pods that have no node."""
        outcome = self._outcome
        record = outcome.members[workload].record
        queue = self._queues.cluster_queues.get(workload.cluster_queue)
        assignment = outcome.flavors_of(workload)
        is_decided_here = workload in outcome.decisions.admitted or not workload.assignment
        found: list[Caveat] = []
        if queue and assignment and (is_decided_here or (record and record.awaits_checks)):
            found += of_checks(queue, assignment)
        if assignment and is_decided_here and not self._sees_nodes:
            found += of_unseen_room(self._admission, workload, assignment)
        if assignment and not workload.assignment and self._is_shut_out(workload, assignment):
            found.append(caveat("queue-topology", workload.name))
        if workload in outcome.doubtful_room:
            found.append(caveat("queue-order", f"Kueue's choice of nodes, for {workload.name}"))
        if is_decided_here:
            found += of_missing_input(self._admission, workload)
            found += self._arrival_caveats_by_root.get(self._root(workload), ())
            if (root := self._root(workload)) in self._contended:
                found += self._order_caveats_by_root.get(root, ())
        return found

    def of_running(self, workload: QueuedWorkload) -> list[Caveat]:
        """The caveats of a workload's running pods. They count only in an answer that replaces such a pod."""
        if workload.assignment is None:
            return []
        queue = self._queues.cluster_queues[workload.cluster_queue]
        submission = self._outcome.members[workload].pods[0].template.submission
        if submission and submission.workload:
            # The replacement is part of the same admission, which has fixed the nodes of a topology.
            is_sure = not self._admission.has_topology(workload.assignment)
        else:
            member = self._admission.tree.of(workload)
            used = {resource for _, resource in workload.usage}
            has_choice = any(len(each.flavors) > 1 and not used.isdisjoint(each.resources) for each in queue.groups)
            is_overdrawn = any(member.available(key) < 0 for key in workload.usage)
            is_open = not (self._admission.obstacle(workload.local_queue) or queue.checks)
            is_sure = is_open and not (has_choice or is_overdrawn or member.root in self._contended)
        return [] if is_sure else [caveat("queue-replacement", f"ClusterQueue {queue.name}")]

    def of_cluster(self) -> Iterator[Caveat]:
        """The caveats of Workloads that are admitted or evicted, and whose pods are not in the input."""
        decisions = self._outcome.decisions
        for workload, members in self._outcome.members.items():
            if not members.pods and workload.assignment and workload in decisions.admitted:
                yield caveat("operator-pods", f"Workload {members.name}")
            elif not members.pods and workload in decisions.evicted:
                yield caveat("queue-input", f"the pods of the evicted Workload {members.name}")

    def _is_shut_out(self, workload: QueuedWorkload, assignment: FlavorAssignment) -> bool:
        """Whether a workload that lacks room under a Topology might have it, had Kueue chosen other nodes."""
        room = self._admission.room
        admitted = self._outcome.decisions.admitted
        return room is not None and bool(admitted) and room.fits(workload, assignment, admitted)

    def _root(self, workload: QueuedWorkload) -> QuotaHolder | None:
        return self._admission.tree.of(workload).root if workload.cluster_queue else None

    @cached_property
    def _order_caveats_by_root(self) -> dict[QuotaHolder | None, list[Caveat]]:
        """By root: what may change who gets the quota."""
        found: dict[QuotaHolder | None, dict[Caveat, None]] = {}
        for workload, members in self._outcome.members.items():
            if workload.cluster_queue:
                found.setdefault(self._root(workload), {}).update(
                    dict.fromkeys(self._order_caveats_of(workload, members))
                )
        return {root: list(caveats) for root, caveats in found.items()}

    @cached_property
    def _arrival_caveats_by_root(self) -> dict[QuotaHolder | None, list[Caveat]]:
        """By root: what differs if new jobs come one by one, as they do from `kubectl apply`.

        If some job lacks quota either way, a no stands.
        """
        outcome = self._outcome
        new = [each for each, members in outcome.members.items() if members.is_to_be_created]
        if not may_depend_on_arrival(new, evicts=bool(outcome.decisions.evicted)):
            return {}
        other = decide(self._snapshot, self._queues, sees_nodes=self._sees_nodes, one_by_one=True)
        changes: dict[QuotaHolder | None, list[str]] = {}
        for at_once, in_turn in zip(outcome.members, other.members, strict=True):
            if change := changed_admission(at_once, in_turn):
                changes.setdefault(self._root(at_once), []).append(change)
        no_stands = all(any(hold.reason != "room" for hold in each.holds.values()) for each in (outcome, other))
        return {root: of_arrival(subjects, decides=not no_stands) for root, subjects in changes.items()}

    def _order_caveats_of(self, workload: QueuedWorkload, members: Members) -> Iterator[Caveat]:
        yield from of_order(self._queues, workload, members)
        if self._outcome.decisions.is_endless and workload in self._outcome.decisions.evicted:
            yield caveat("queue-order", f"workloads that keep evicting each other in {workload.cluster_queue}")
        if self._rests_on_guessed_fair_sharing:
            yield caveat("queue-input", "Kueue's configuration, which says whether fair sharing is on")

    @cached_property
    def _rests_on_guessed_fair_sharing(self) -> bool:
        queues = self._queues
        if not queues.fair_strategies or queues.has_configuration or queues.is_live:
            return False
        other = decide(self._snapshot, replace(queues, fair_strategies=()), sees_nodes=self._sees_nodes)
        return [each.assignment for each in other.members] != [each.assignment for each in self._outcome.members]
