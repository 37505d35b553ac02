"""A workload as Kueue sees it, and the flavors that it is given."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Protocol, TypeAlias

from podfit.encoding.queues import (
    FlavorResource,
    PreemptionPolicy,
    QueueHold,
    RecordedWorkload,
    Submission,
    TopologyMode,
)
from podfit.encoding.spec import PODS, Amounts, PodSpec

Usage: TypeAlias = Mapping[FlavorResource, int]


class PodSet(NamedTuple):
    """Pods that get the same flavors."""

    name: str
    specs: tuple[PodSpec, ...]
    pods: int
    requests: Amounts
    """Of all its pods together."""
    least: int = 0
    """The fewest pods with which it may be admitted; 0 if it needs all."""
    topology: str | None = None
    topology_mode: TopologyMode = "unconstrained"

    def scaled_to(self, pods: int) -> PodSet:
        requests = tuple((name, amount * pods // self.pods) for name, amount in self.requests)
        return self._replace(pods=pods, requests=requests)

    @property
    def spare_pods(self) -> int:
        """How many of its pods partial admission may leave out."""
        return max(self.pods - self.least, 0) if self.least else 0


def without_pods(pod_sets: Sequence[PodSet], dropped: int) -> list[PodSet]:
    """The pod sets once partial admission has left out so many pods, from each in proportion to its spare ones."""
    spare = sum(each.spare_pods for each in pod_sets)
    return [each.scaled_to(each.pods - each.spare_pods * dropped // spare) for each in pod_sets]


@dataclass(frozen=True)
class FlavorAssignment:
    """The flavors of a workload. Each tuple has an entry for each of its pod sets."""

    flavors: tuple[tuple[str, ...], ...]
    pods: tuple[int, ...]
    usage: Usage

    @property
    def flavor_names(self) -> tuple[str, ...]:
        """The flavors of all its pod sets, each once."""
        return tuple(dict.fromkeys(name for names in self.flavors for name in names))


@dataclass(eq=False)
class QueuedWorkload:
    name: str
    local_queue: str
    pod_sets: tuple[PodSet, ...]
    priority: int
    created: float
    uid: str = ""
    """With `name`, it orders the workloads of one instant."""

    cluster_queue: str = ""
    """Where it waits or holds quota; empty if no queue takes it."""
    assignment: FlavorAssignment | None = None
    """Set while it holds quota."""
    reserved_at: float = 0.0
    hold: QueueHold | None = None
    """Why its latest attempt failed."""
    evicted_for: str = ""
    """Why it last lost its quota, as a clause."""
    next_flavors: dict[tuple[int, int], int] = field(default_factory=dict)
    """By pod set and resource group: the flavor at which the next attempt starts, if not the first."""

    @cached_property
    def order(self) -> tuple[int, float, str, str]:
        """The lowest is the head of its queue."""
        return -self.priority, self.created, self.uid, self.name

    @cached_property
    def shape(self) -> Hashable:
        """Its priority and its pod sets without their names. Workloads of one queue and shape fail alike."""
        return self.priority, tuple(each[1:] for each in self.pod_sets)

    def set_pod_sets(self, pod_sets: tuple[PodSet, ...]) -> None:
        """Changes its pods. It must be in no queue, as those file it by its `shape`."""
        self.pod_sets = pod_sets
        vars(self).pop("shape", None)

    @property
    def usage(self) -> Usage:
        return self.assignment.usage if self.assignment else {}

    def may_preempt(self, other: QueuedWorkload, policy: PreemptionPolicy) -> bool:
        if policy == "LowerOrNewerEqualPriority" and self.priority == other.priority:
            return self.created < other.created
        return policy == "Any" or (policy != "Never" and self.priority > other.priority)


class TopologyRoom(Protocol):
    """The nodes, as far as flavors with a Topology look at them."""

    def fits(self, workload: QueuedWorkload, assignment: FlavorAssignment, without: Collection[QueuedWorkload]) -> bool:
        """Whether all its pods would have nodes once the workloads `without` are gone."""

    def occupy(self, workload: QueuedWorkload) -> None:
        """It has been admitted."""

    def vacate(self, workload: QueuedWorkload) -> None:
        """It has been evicted."""


def pod_sets_of(pods: Sequence[tuple[Submission, PodSpec]]) -> tuple[PodSet, ...]:
    """The pod sets of a workload's pods, in the order of their first pods."""
    by_name: dict[str, Counter[tuple[Submission, PodSpec]]] = {}
    for pod in pods:
        by_name.setdefault(pod[0].pod_set, Counter())[pod] += 1
    pod_sets = []
    for name, members in by_name.items():
        requests: Counter[str] = Counter()
        for (submission, _), count in members.items():
            requests.update({resource: amount * count for resource, amount in submission.requests})
        first, _ = next(iter(members))
        specs = tuple(dict.fromkeys(spec for _, spec in members))
        pod_sets.append(
            PodSet(
                name,
                specs,
                members.total(),
                tuple(sorted(requests.items())),
                first.least,
                first.topology,
                first.topology_mode,
            )
        )
    return tuple(pod_sets)


def resized(workload: QueuedWorkload, pod_sets: Sequence[PodSet]) -> FlavorAssignment | None:
    """What a workload holds once it has only those pods; None if it holds nothing, or they ask for more than it did."""
    held = workload.assignment
    numbers = {each.name: number for number, each in enumerate(workload.pod_sets)}
    if held is None or any(each.name not in numbers for each in pod_sets):
        return None
    usage: Counter[FlavorResource] = Counter()
    flavors = tuple(held.flavors[numbers[each.name]] for each in pod_sets)
    counts = tuple(min(each.pods, held.pods[numbers[each.name]]) for each in pod_sets)
    for pod_set, its_flavors, count in zip(pod_sets, flavors, counts, strict=True):
        if pod_set.pods > workload.pod_sets[numbers[pod_set.name]].pods:
            return None
        for resource, amount in (*pod_set.scaled_to(count).requests, (PODS, count)):
            usage.update({key: amount for flavor in its_flavors if (key := (flavor, resource)) in held.usage})
    return FlavorAssignment(flavors, counts, {key: min(amount, held.usage[key]) for key, amount in usage.items()})


def recorded_pod_sets(record: RecordedWorkload) -> tuple[PodSet, ...]:
    return tuple(PodSet(each.name, (each.spec,), each.count, each.requests) for each in record.pod_sets)


def recorded_assignment(record: RecordedWorkload, pod_sets: Sequence[PodSet]) -> FlavorAssignment:
    """What a Workload of a dump holds. Each pod set gets the flavors of its namesake, or else of the most alike."""
    usage: Counter[FlavorResource] = Counter()
    for recorded in record.pod_sets:
        requests = dict(recorded.requests)
        usage.update({(flavor, resource): requests.get(resource, 0) for resource, flavor in recorded.flavors})
    flavors = []
    counts = []
    for pod_set in pod_sets:
        asked = {resource for resource, _ in pod_set.requests}
        likeness = [
            (each.name == pod_set.name.lower(), -len(asked ^ dict(each.requests).keys()), each.count == pod_set.pods)
            for each in record.pod_sets
        ]
        match = record.pod_sets[likeness.index(max(likeness))]
        flavors.append(tuple(dict.fromkeys(flavor for _, flavor in match.flavors)))
        counts.append(min(pod_set.pods, match.count) if pod_set.least else pod_set.pods)
    return FlavorAssignment(tuple(flavors), tuple(counts), usage)
