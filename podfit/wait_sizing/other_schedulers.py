"""Schedulers whose scores podfit lacks, such as Volcano and KAI. Their jobs are replayed both spread and packed."""

from __future__ import annotations

from msgspec.structs import replace

from podfit.claims import pending_templates
from podfit.encoding.model import Snapshot, Template
from podfit.encoding.profile import DEFAULT_WEIGHTS, Profile
from podfit.encoding.spec import CPU, GPU, MEMORY
from podfit.scenarios.cluster import Cluster

_GPUS_FIRST = ((GPU, 10), (CPU, 1), (MEMORY, 1))
_NOT_FOR_PACKING = ("ImageLocality", "NodeResourcesBalancedAllocation", "PodTopologySpread")
_PACKING_WEIGHTS = tuple((name, weight) for name, weight in DEFAULT_WEIGHTS if name not in _NOT_FOR_PACKING)


def with_opposite_scores(cluster: Cluster) -> Cluster:
    """The cluster in which those schedulers pack if the profile that stands in for them spreads, and the reverse.

    It is the same object if no pending pod has such a scheduler.
    """
    snapshot = cluster.snapshot
    names = {each.spec.scheduler_name for each in pending_templates(snapshot) if _lacks_scores(each, snapshot)}
    opposites = [_opposite(snapshot.profile(name), name) for name in sorted(names)]
    return cluster.with_scheduler(*snapshot.profiles, *opposites) if names else cluster


def _lacks_scores(template: Template, snapshot: Snapshot) -> bool:
    """Whether a pod names such a scheduler, or is a table's row in one of its queues with no profile given for it."""
    if any(each.id == "other-scheduler" for each in template.caveats):
        return True
    return template.share is not None and snapshot.profile_of(template.spec) == Profile()


def _opposite(profile: Profile, name: str) -> Profile:
    if profile.strategy != "LeastAllocated":
        return replace(profile, name=name, strategy="LeastAllocated")
    return replace(profile, name=name, strategy="MostAllocated", scored_resources=_GPUS_FIRST, weights=_PACKING_WEIGHTS)
