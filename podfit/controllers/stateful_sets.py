"""Which pods the StatefulSet controller deletes next, to scale down or to update."""

from __future__ import annotations

from podfit.controllers.replicas import Replicas
from podfit.events.pods import PodRun


def pods_to_scale_down(replicas: Replicas) -> list[PodRun]:
    """Under `OrderedReady` they go one by one from the top, and only while all that stay are available."""
    if replicas.missing:
        return []
    condemned = sorted(replicas.condemned, key=lambda pod: -(pod.ordinal or 0))
    if not replicas.ordered or not condemned:
        return condemned
    first_unavailable = min(replicas.unavailable, key=lambda pod: pod.ordinal or 0, default=None)
    if any(pod not in replicas.condemned for pod in replicas.unavailable):
        return []
    last = condemned[0]
    return [last] if last not in replicas.unavailable or last is first_unavailable else []


def pod_to_update(replicas: Replicas) -> PodRun | None:
    """The outdated pod with the highest ordinal, once all above it are available; under `OrderedReady`, all others."""
    if replicas.missing or (replicas.ordered and (replicas.unavailable or replicas.condemned)):
        return None
    last = max(pods_due_for_update(replicas), key=lambda pod: pod.ordinal or 0, default=None)
    if last is None:
        return None
    above = (pod for pod in replicas.unavailable if (pod.ordinal or 0) > (last.ordinal or 0))
    return last if all(pod in replicas.condemned for pod in above) else None


def pods_due_for_update(replicas: Replicas) -> list[PodRun]:
    """The outdated pods that the controller replaces by itself."""
    if replicas.strategy is None or replicas.strategy.type == "OnDelete":
        return []
    due = (pod for pod in replicas.outdated if not replicas.is_held_back(pod.ordinal or 0))
    return [pod for pod in due if pod not in replicas.condemned]
