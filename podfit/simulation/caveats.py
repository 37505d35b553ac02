"""The caveats that bear on a simulation."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from podfit.encoding.caveats import Caveat, caveat, merged
from podfit.encoding.model import Snapshot
from podfit.events.pods import PodRun
from podfit.simulation.control_plane import ControlPlane

_LOSSES = ("failed", "preempted", "evicted", "node lost")


def caveats_of_run(plane: ControlPlane, *, judges_workloads: bool) -> list[Caveat]:
    """Of the first objects and all that events applied, of the member clusters, and of Karmada's placements.

    A pod's own caveats count only if it came before the scheduler, and not if it just ran where the input had it.
    """
    cluster = plane.cluster
    refused = [each.new for each in cluster.admission.refused.values()]
    scheduled = [pod.source for pod in cluster.runs if pod.attempts or pod.waiting]
    known = [*plane.runner.caveats]
    known += plane.runner.store.caveats_of([pod.source for pod in cluster.runs], scheduled + refused)
    has_workloads = cluster.runs or refused or cluster.controllers.workloads or plane.federation.bindings
    found = Snapshot(caveats=tuple(known)).caveats_for(
        (),
        evicts=plane.runner.drains.any_started or bool(cluster.preempted),
        preempts=plane.settings.preemption and any(pod.usable_nodes is not None for pod in cluster.runs),
        judges_workloads=judges_workloads and not has_workloads,
    )
    found += plane.federation.caveats()
    found += _jobs_out_of_retries(cluster.runs)
    for member in plane.members.values():
        found += caveats_of_run(member, judges_workloads=False)
    return merged(found)


def _jobs_out_of_retries(pods: Iterable[PodRun]) -> Iterator[Caveat]:
    """A simulated Job goes on replacing its pods, where a real one would fail."""
    lost: Counter[str] = Counter()
    for pod in pods:
        template = pod.template
        is_lost = pod.bound_at is not None and (pod.outcome in _LOSSES or pod.terminating)
        if is_lost and template.workload and template.retries is not None:
            lost[template.workload.name] += 1
            if lost[template.workload.name] == template.retries + 1:
                yield caveat("job-retries", template.workload.name)
