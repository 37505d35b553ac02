"""The pods of one part of a workload, and the names and indices that its next pods get."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from itertools import count, islice
from typing import NamedTuple

from podfit.encoding.model import ROW
from podfit.events.pods import PodRun
from podfit.scenarios.inventory import Identity, Manifest
from podfit.scenarios.over_time.applying import NewPod
from podfit.scenarios.workloads.expansion import Part
from podfit.scenarios.workloads.updates import UpdateStrategy

SCALED_IN_PLACE = ("Deployment", "ReplicaSet", "ReplicationController", "StatefulSet")
"""The kinds whose size is the number of their pods."""
SERVICES = (*SCALED_IN_PLACE, "DaemonSet", "LeaderWorkerSet", "Rollout", "StrimziPodSet", "Cluster", "RayService")
"""The kinds whose pods are made again even when they succeed."""
KEEP_OLD_PODS = ("ReplicaSet", "ReplicationController")
"""The kinds whose template is only for the pods that they have yet to create."""


class WorkloadKey(NamedTuple):
    kind: str
    name: str
    """`namespace/name`."""

    @classmethod
    def of_manifest(cls, manifest: Manifest) -> WorkloadKey:
        return cls(manifest.kind, manifest.key)

    @classmethod
    def of_identity(cls, identity: Identity) -> WorkloadKey:
        return cls(identity.kind, f"{identity.namespace}/{identity.name}" if identity.namespace else identity.name)

    @classmethod
    def of_pod(cls, new: NewPod) -> WorkloadKey | None:
        workload = new.pod.template.workload
        return cls(workload.kind, workload.name) if workload else None


@dataclass(eq=False, slots=True)
class Replicas:
    kind: str
    prefix: str
    """Of its pods' names, with the namespace."""
    make_pod: Callable[[int, str], NewPod]
    """From an ordinal and a name."""
    count: int = 0
    completions: int | None = None
    """None where pods are made again even when they succeed."""
    part: Part | None = None
    """None for a table's row, and for a workload that is known only by its pods."""
    ordered: bool = False
    """A pod is created only once those before it run."""
    live: dict[PodRun, None] = field(default_factory=dict)
    """The pods that count towards its size."""
    ended: dict[PodRun, None] = field(default_factory=dict)
    """Its other pods that still exist."""
    unavailable: dict[PodRun, None] = field(default_factory=dict)
    """The live ones that are not ready yet, or no longer."""
    strategy: UpdateStrategy | None = None
    revision: str = ""
    """Of the pods that `make_pod` makes."""
    outdated: dict[PodRun, None] = field(default_factory=dict)
    """A StatefulSet's live pods of other revisions."""
    condemned: dict[PodRun, None] = field(default_factory=dict)
    """A StatefulSet's live pods whose ordinals it no longer wants."""
    make_old_pod: Callable[[int, str], NewPod] | None = None
    """Makes the pods below a StatefulSet's partition, while an update is under way."""
    rejected: PodRun | None = None
    """A pod that its node turned down. No more are made, as they would fare the same."""
    taken_ordinals: set[int] = field(default_factory=set)
    lowest_free_ordinal: int = 0
    succeeded: int = 0
    failures: int = 0
    """How many of a Job's pods have failed or been disrupted."""
    earlier: list[Replicas] = field(default_factory=list)
    """The stages of its job that must complete before it has any pod."""
    later: list[Replicas] = field(default_factory=list)
    """Those that wait for it."""
    succeeded_in_input: int = 0
    """How many pods had succeeded when they were read. A Job's status counts them too."""

    @property
    def wanted(self) -> int:
        """How many live pods it should have."""
        if self.completions is None:
            return self.count
        if not self.live and not all(each.is_complete for each in self.earlier):
            return 0
        return max(0, min(self.count, self.completions - self.succeeded))

    @property
    def is_complete(self) -> bool:
        """Whether a Job has all its completions, or had them before the input was written."""
        is_unwanted = self.part is not None and not self.part.count
        return is_unwanted or (self.completions is not None and self.succeeded >= self.completions)

    @property
    def missing(self) -> int:
        return max(self.wanted - len(self.live) + len(self.condemned), 0)

    @property
    def available(self) -> int:
        return len(self.live) - len(self.unavailable)

    @property
    def has_pods(self) -> bool:
        """Whether any is live or still terminating."""
        return bool(self.live) or any(pod.ended_at is None for pod in self.ended)

    @property
    def is_stateful_set(self) -> bool:
        """Whether it is a StatefulSet whose object is known."""
        return self.kind == "StatefulSet" and self.strategy is not None

    def is_held_back(self, ordinal: int) -> bool:
        """Whether that ordinal is below a StatefulSet's partition."""
        if self.strategy is None or self.part is None or self.strategy.type != "RollingUpdate":
            return False
        return ordinal < self.part.first + self.strategy.partition

    def classify(self, pod: PodRun) -> None:
        """Notes whether a StatefulSet's live pod is outdated or condemned."""
        assert self.part is not None
        suffix = pod.name.rpartition("-")[2]
        if pod.ordinal is None and suffix.isdecimal():
            pod.ordinal = int(suffix)
            self.taken_ordinals.add(pod.ordinal)
        self.outdated.pop(pod, None)
        self.condemned.pop(pod, None)
        if pod.revision != self.revision:
            self.outdated[pod] = None
        if pod.ordinal is not None and not 0 <= pod.ordinal - self.part.first < self.count:
            self.condemned[pod] = None

    @property
    def keeps_ordinals(self) -> bool:
        """A pod is replaced by one with the same index."""
        return self.part is not None and bool(self.part.index_labels or self.part.bare_name)

    @property
    def keeps_names(self) -> bool:
        """A pod is replaced by one with the same name."""
        return bool(self.part.name_label) if self.part else self.kind == "StatefulSet"

    @property
    def waits(self) -> bool:
        """A terminating pod is not replaced until it is gone."""
        return self.part.waits if self.part else self.kind == "StatefulSet"

    def free_ordinals(self) -> Iterator[int]:
        first = max(self.lowest_free_ordinal, self.part.first if self.part else 0)
        return (each for each in count(first) if each not in self.taken_ordinals)

    def missing_names(self, used: Container[str]) -> Iterator[str]:
        """The names that its missing pods would get."""
        names = (name for name in map(self.pod_name, self.free_ordinals()) if self.keeps_ordinals or name not in used)
        return islice(names, self.missing)

    def pod_name(self, ordinal: int) -> str:
        return self.prefix if self.part and self.part.bare_name else f"{self.prefix}-{ordinal}"

    def job_name(self, pod: str) -> str:
        """For a pod that was refused at first: a row of one pod gives its own name."""
        return self.prefix if self.kind == ROW and self.count == 1 else pod

    def pod_at(self, ordinal: int) -> NewPod:
        return self.pod_named(ordinal, self.pod_name(ordinal))

    def pod_named(self, ordinal: int, name: str) -> NewPod:
        if self.make_old_pod and self.is_held_back(ordinal):
            return self.make_old_pod(ordinal, name)
        return self.make_pod(ordinal, name)

    def add(self, pod: PodRun) -> None:
        if pod.ended_at is None and (self.waits or not pod.terminating):
            self.live[pod] = None
            self.unavailable[pod] = None
            pod.revision = pod.revision or self.revision
            if self.is_stateful_set:
                self.classify(pod)
        else:
            self.ended[pod] = None
            if pod.phase == "Succeeded":
                self.succeeded_in_input += 1
                self.succeeded = max(self.succeeded, self.succeeded_in_input)
        if pod.ordinal is not None and (pod in self.live or pod.phase == "Succeeded"):
            self.taken_ordinals.add(pod.ordinal)

    def end(self, pod: PodRun, *, succeeded: bool) -> None:
        """A live pod stops counting. Its index is free again, unless that completion is done."""
        del self.live[pod]
        for pods in (self.unavailable, self.outdated, self.condemned):
            pods.pop(pod, None)
        self.ended[pod] = None
        if succeeded:
            self.succeeded += 1
            if self.completions is not None:
                return
        suffix = pod.name.rpartition("-")[2]
        if pod.ordinal is not None and self.keeps_ordinals:
            self._free(pod.ordinal)
        elif self.keeps_names and suffix.isdecimal():
            self._free(int(suffix))

    def change_size(self, by: int) -> None:
        """It wants so many more pods, and as many more completions if it counts them."""
        self.count += by
        if self.completions is not None:
            self.completions = max(self.completions + by, 0)

    def _free(self, ordinal: int) -> None:
        self.taken_ordinals.discard(ordinal)
        self.lowest_free_ordinal = min(self.lowest_free_ordinal, ordinal)
