"""A ResourceBinding: a workload, and the member clusters that it goes to."""

from __future__ import annotations

from dataclasses import dataclass, field

from podfit.encoding.spec import PODS, Amounts
from podfit.events.binding_status import ResourceBindingStatus
from podfit.scenarios.inventory import Identity, Manifest
from podfit.scenarios.kinds.karmada import BoundResource, Placement
from podfit.scenarios.over_time.applying import NewPod


@dataclass(frozen=True)
class BindingRequest:
    """The fields of a binding's spec that users and policies set."""

    placement: Placement = field(default_factory=Placement)
    replicas: int = 0
    requests: Amounts = ()
    """Of each replica."""
    evicting: frozenset[str] = frozenset()
    """The clusters of its `gracefulEvictionTasks`."""
    triggered_at: float | None = None
    """`rescheduleTriggeredAt`."""


@dataclass(eq=False)
class ResourceBinding:
    name: str
    resource: BoundResource
    status: ResourceBindingStatus
    spec: BindingRequest = field(default_factory=BindingRequest)
    generation: int = 0
    workload: Manifest | None = None
    pattern: NewPod | None = None
    """One of the workload's pods; None if the workload is not divided."""
    policy: Identity | None = None
    clusters: dict[str, int] = field(default_factory=dict)
    """The replicas in each target cluster."""
    unreported: dict[str, int] = field(default_factory=dict)
    """The replicas in each cluster that the cluster's `status.resourceSummary` does not count."""
    affinity_name: str = ""
    """The term of `clusterAffinities` that last succeeded."""

    @property
    def namespace(self) -> str:
        return self.name.partition("/")[0]

    @property
    def usage(self) -> dict[str, int]:
        """What each replica takes up."""
        return dict(self.spec.requests) | {PODS: 1}

    @property
    def must_reschedule(self) -> bool:
        """Whether a rescheduling of all the replicas was asked for after its last success."""
        triggered_at = self.spec.triggered_at
        scheduled_at = self.status.scheduled_at
        return triggered_at is not None and scheduled_at is not None and triggered_at > scheduled_at


def binding_name(workload: Manifest) -> str:
    return f"{workload.key}-{workload.kind.lower()}"
