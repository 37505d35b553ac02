"""What a release changes in a cluster, workload by workload."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Literal, TypeAlias

from podfit.controllers.replicas import SERVICES, WorkloadKey
from podfit.encoding.caveats import Caveat
from podfit.scenarios.over_time.applying import AppliedObjects, AppliedWorkload, NewPod
from podfit.scenarios.over_time.object_store import ObjectStore

ChangeKind: TypeAlias = Literal["new", "updated", "scaled", "resumed"]


class HookPhase(IntEnum):
    """Each phase begins once the one before has settled."""

    BEFORE = 0
    MAIN = 1
    AFTER = 2


@dataclass(frozen=True, eq=False)
class WorkloadChange:
    key: WorkloadKey
    kind: ChangeKind
    objects: AppliedObjects
    phase: HookPhase = HookPhase.MAIN
    objection: str = ""
    """Why the API server refuses the object, which may then be of any kind."""

    @property
    def workload(self) -> AppliedWorkload | None:
        """None for a bare pod and a table's row."""
        return self.objects.workloads[0] if self.objects.workloads else None

    @property
    def runs_to_completion(self) -> bool:
        return self.key.kind in ("Job", "CronJob") or (self.phase != HookPhase.MAIN and self.key.kind not in SERVICES)

    def with_workload(self, workload: AppliedWorkload) -> WorkloadChange:
        return replace(self, objects=replace(self.objects, workloads=[workload]))

    def new_pods(self) -> Iterator[NewPod]:
        """A pod of each template that it may bring."""
        return pods_to_expect(self.objects)


@dataclass(frozen=True)
class Release:
    changes: tuple[WorkloadChange, ...]
    background: AppliedObjects
    """All that is not a workload."""
    unchanged: int
    """How many of its workloads are in the cluster already, just as they are."""
    caveats: tuple[Caveat, ...]
    store: ObjectStore
    """The cluster's objects with the release's."""
    unread_validators: tuple[str, ...] = ()
    """The webhooks and rules that are asked about its objects, and whose answer the input does not show."""


def pods_to_expect(objects: AppliedObjects) -> Iterator[NewPod]:
    """At least one pod of each template that these workloads have or may create."""
    yield from objects.pods
    for workload in objects.workloads:
        yield from map(workload.daemon_pattern, objects.daemon_sets)
        for part in workload.parts:
            ordinals = range(part.first, part.first + (part.count if part.index_labels else min(part.count, 1)))
            for ordinal in ordinals:
                yield workload.pod_at(part, ordinal)
