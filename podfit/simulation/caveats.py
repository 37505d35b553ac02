"""The caveats that bear on a simulation."""

from __future__ import annotations

from podfit.encoding.caveats import Caveat, merged
from podfit.encoding.model import Snapshot
from podfit.simulation.control_plane import ControlPlane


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
        scores=True,
    )
    found += plane.federation.caveats()
    for member in plane.members.values():
        found += caveats_of_run(member, judges_workloads=False)
    return merged(found)
