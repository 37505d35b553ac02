"""What a pod's annotations say about evicting it, as cluster-autoscaler and Karpenter read them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from podfit.scenarios.formats.dates import go_duration
from podfit.scenarios.kinds import api

DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
_DO_NOT_EVICT = "karpenter.sh/do-not-evict"
_SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
_SAFE_VOLUMES = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"


def is_protected_for_ever(annotations: Mapping[str, str], *, goes_with_node: bool = False) -> bool:
    """Whether it is not to be disrupted, however old it is.

    cluster-autoscaler ignores the annotations of a DaemonSet or mirror pod, which `goes_with_node`. Karpenter does.
    """
    by_karpenter = "true" in (annotations.get(DO_NOT_DISRUPT), annotations.get(_DO_NOT_EVICT))
    return by_karpenter or (annotations.get(_SAFE_TO_EVICT) == "false" and not goes_with_node)


def seconds_protected(annotations: Mapping[str, str]) -> float:
    """For how long after its start it is not to be disrupted; 0 if it states no duration, or is protected for ever."""
    if DO_NOT_DISRUPT not in annotations or is_protected_for_ever(annotations):
        return 0.0
    return go_duration(annotations[DO_NOT_DISRUPT].removeprefix("+")) or 0.0


def is_safe_to_evict(annotations: Mapping[str, str]) -> bool:
    return annotations.get(_SAFE_TO_EVICT) == "true"


def unreleased_volumes(volumes: Iterable[api.Volume], annotations: Mapping[str, str]) -> list[api.Volume]:
    """The volumes whose data no annotation says may be left behind."""
    if is_safe_to_evict(annotations):
        return []
    released = annotations[_SAFE_VOLUMES].split(",") if annotations.get(_SAFE_VOLUMES) else []
    return [volume for volume in volumes if volume.name not in released]
