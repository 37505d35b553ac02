"""From pods and recorded Workloads to the workloads that Kueue holds or has yet to admit."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product

from podfit.encoding.model import Node, Pod, Template
from podfit.encoding.queues import FlavorResource, Queues, RecordedWorkload
from podfit.solver.queues.admission import KueueScheduler
from podfit.solver.queues.flavors import charged_requests
from podfit.solver.queues.templates import as_submitted
from podfit.solver.queues.workloads import (
    FlavorAssignment,
    PodSet,
    QueuedWorkload,
    pod_sets_of,
    recorded_assignment,
    recorded_pod_sets,
)


@dataclass(eq=False)
class Members:
    """The pods of one workload that are not terminating, and its Workload object. Either may be missing."""

    name: str
    """`namespace/name` of its job, its group or its one pod."""
    pods: list[Pod] = field(default_factory=list)
    record: RecordedWorkload | None = None

    @property
    def has_started(self) -> bool:
        """Whether the input shows that it was admitted."""
        if any(pod.node for pod in self.pods):
            return True
        if self.record:
            return bool(self.record.cluster_queue)
        return any(pod.template.submission and pod.template.submission.is_released for pod in self.pods)

    @property
    def is_to_be_created(self) -> bool:
        """Whether it is a manifest that Kueue has yet to see. A table's rows are not created in any order."""
        if self.record or self.has_started:
            return False
        return not self.pods[0].template.is_row

    def is_incomplete(self, group_size: int) -> bool:
        """Kueue makes no Workload of a group of plain pods before all of them exist."""
        submission = self.pods[0].template.submission if self.record is None else None
        return submission is not None and submission.workload.startswith("PodGroup/") and len(self.pods) < group_size


def workload_key(name: str, template: Template) -> str:
    """What the pods that Kueue admits together have in common."""
    assert template.submission is not None
    return template.submission.workload or f"Pod/{name}"


def records_by_key(queues: Queues) -> dict[str, RecordedWorkload]:
    """The Workloads by the keys of what they stand for.

    Of several Workloads of one job, the one that holds quota counts.
    """
    records = sorted(queues.workloads, key=lambda each: bool(each.cluster_queue))
    return {key: record for record in records for key in record.stands_for}


def members_of(pods: Sequence[Pod], queues: Queues) -> list[Members]:
    """The pods of each of Kueue's workloads, in the order of their first pods' arrival.

    The Workloads of which the input has no pod follow.
    """
    records = records_by_key(queues)
    found: dict[str, Members] = {}
    queued = (pod for pod in pods if pod.template.submission and not pod.terminating)
    for pod in sorted(queued, key=lambda pod: pod.arrival):
        key = workload_key(pod.name, pod.template)
        record = records.get(key)
        found.setdefault(record.name if record else key, Members(key.partition("/")[2], record=record)).pods.append(pod)
    for record in queues.workloads:
        owners = record.stands_for[1:]
        has_lost_its_pods = bool(pods and owners) and all(each.startswith("Pod/") for each in owners)
        if record.name not in found and not has_lost_its_pods:
            found[record.name] = Members(record.name, record=record)
    return list(found.values())


def workload_of(members: Members, queues: Queues, created: float) -> QueuedWorkload:
    """The workload that Kueue makes of some members. `created` is its time of creation, unless that is recorded."""
    record = members.record
    if not members.pods:
        assert record is not None
        workload = QueuedWorkload(members.name, record.local_queue, recorded_pod_sets(record), record.priority, created)
    else:
        templates = {id(pod.template): pod.template for pod in members.pods}
        submitted = {
            key: (each.submission, as_submitted(each, record, queues).spec)
            for key, each in templates.items()
            if each.submission
        }
        first, _ = next(iter(submitted.values()))
        pod_sets = pod_sets_of([submitted[id(pod.template)] for pod in members.pods])
        workload = QueuedWorkload(members.name, first.local_queue, pod_sets, first.priority, created)
    if record:
        workload.priority = record.priority
        workload.created = created if record.created is None else record.created
        workload.uid = record.uid
    return workload


def restore_started(
    admission: KueueScheduler, workload: QueuedWorkload, members: Members, nodes: Mapping[str, Node]
) -> None:
    """Gives a workload that has started the quota which its Workload records, or else that of its nodes' flavors."""
    queues = admission.queues
    record = members.record
    if record and record.cluster_queue in queues.cluster_queues:
        assignment = recorded_assignment(record, workload.pod_sets)
        admission.restore(workload, record.cluster_queue, assignment, record.reserved_at)
        return
    queue = queues.behind(workload.local_queue)
    if queue is None:
        return
    usage: Counter[FlavorResource] = Counter()
    flavors = []
    counts = []
    for pod_set in workload.pod_sets:
        bound = [pod for pod in members.pods if pod.node and pod_set_name(pod.template) == pod_set.name]
        admitted = pod_set.scaled_to(len(bound)) if 0 < pod_set.least <= len(bound) else pod_set
        hosts = [nodes[name] for name in dict.fromkeys(pod.node for pod in bound) if name in nodes]
        used = _usage_on(hosts, admitted, admission, queue.name)
        usage.update(used)
        flavors.append(tuple(dict.fromkeys(flavor for flavor, _ in used)))
        counts.append(admitted.pods)
    admission.restore(workload, queue.name, FlavorAssignment(tuple(flavors), tuple(counts), usage))


def _usage_on(
    hosts: Sequence[Node], pod_set: PodSet, admission: KueueScheduler, name: str
) -> dict[FlavorResource, int]:
    """What a running pod set is taken to use of ClusterQueue `name`, if no Workload records it.

    Of each resource group it has the first flavor that its `hosts` match, and with a choice one that has unused quota.
    """
    queue = admission.queues.cluster_queues[name]
    requests = charged_requests(pod_set, queue)
    usage: dict[FlavorResource, int] = {}
    for group in queue.groups:
        choices = []
        for flavor in filter(None, map(admission.queues.flavors.get, group.flavors)):
            asked = {(flavor.name, each): requests[each] for each in group.resources if each in requests}
            is_theirs = all(node.labels.get(key) == value for node in hosts for key, value in flavor.node_labels)
            suits = not admission.choosers[name].objection(flavor.name, pod_set)
            choices.append(((is_theirs, suits, admission.tree.queues[name].has_quota_for(asked)), asked))
        if choices:
            usage |= max(choices, key=lambda each: each[0])[1]
    return usage


def flavor_choices(template: Template, queues: Queues) -> list[tuple[str, ...]]:
    """Each combination of flavors that a pod's queue has, where a resource group may also give none."""
    queue = queues.behind(template.submission.local_queue) if template.submission else None
    groups = [(*group.flavors, "") for group in queue.groups] if queue else []
    return [tuple(filter(None, each)) for each in product(*groups)]


def pod_set_name(template: Template) -> str:
    return template.submission.pod_set if template.submission else ""
