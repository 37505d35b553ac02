"""What Kueue would have done about an admitted pod that was not ready at once. In a simulation it keeps its quota."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from podfit.encoding.caveats import Caveat, caveat
from podfit.encoding.model import Template
from podfit.encoding.queues import ClusterQueue, ReadinessWait
from podfit.encoding.spec import DEFAULT_SCHEDULER
from podfit.events.pods import PodRun


class ReleasedPod(NamedTuple):
    """A pod that Kueue has admitted and handed to the scheduler."""

    pod: PodRun
    queue: ClusterQueue
    has_topology: bool
    """Kueue would not have admitted it without room."""
    is_alone: bool
    """Its workload has no other pod."""


def of_late_start(admitted: ReleasedPod, readiness: ReadinessWait, *, contended: bool) -> Iterator[Caveat]:
    """`contended` is whether any workload of the run has had to wait for quota, or has lost it."""
    pod, queue, has_topology, is_alone = admitted
    until = pod.ended_at if pod.bound_at is None else pod.bound_at
    for_room = math.inf if until is None else until - pod.held_until
    until_ready = for_room + pod.template.startup
    subject = f"ClusterQueue {queue.name}"
    if (readiness.blocks_admission and for_room) or (has_topology and for_room and not _is_plain(queue, contended)):
        yield caveat("queue-room", subject)
    elif until_ready > readiness.timeout:
        may_never_start = readiness.limits_retries or pod.template.startup > readiness.timeout
        if contended or may_never_start:
            yield caveat("queue-room", subject)
        elif not has_topology:
            yield caveat("queue-backoff", subject)
    elif readiness.blocks_admission and until_ready:
        yield caveat("queue-backoff", subject)
    if for_room and not (has_topology or is_alone) and _is_bound_pod_by_pod(pod.template):
        # Only the timeout parts two jobs that each hold some of the room that the other needs.
        yield caveat("queue-partial" if readiness.timeout < math.inf else "queue-room", subject)


def _is_bound_pod_by_pod(template: Template) -> bool:
    """Whether kube-scheduler would start its job in part. A gang from a table always starts whole."""
    return template.spec.scheduler_name == DEFAULT_SCHEDULER and not template.is_row


def _is_plain(queue: ClusterQueue, contended: bool) -> bool:
    """Whether it makes no difference if a job waits for room before its admission or after it."""
    return not (contended or queue.strict or queue.has_choice_of_flavors or queue.preemption.is_enabled)
