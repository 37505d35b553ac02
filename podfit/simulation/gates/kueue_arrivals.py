"""Whether Kueue would decide otherwise if the manifests of one instant reached it one by one."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from podfit.solver.queues.admission import Decisions, KueueScheduler
from podfit.solver.queues.caveats import changed_admission, may_depend_on_arrival
from podfit.solver.queues.workloads import QueuedWorkload


class ArrivalComparison:
    """Is made before Kueue settles, once the `new` workloads are in their queues. `workloads` includes them."""

    def __init__(
        self, admission: KueueScheduler, workloads: Collection[QueuedWorkload], new: Collection[QueuedWorkload]
    ) -> None:
        self._admission = admission
        self._new = new
        self._before = [(each, each.cluster_queue, each.assignment, each.reserved_at) for each in workloads]

    def changes(self, decisions: Decisions) -> list[str]:
        """After Kueue has settled: a clause for each workload that would have got something else."""
        if not may_depend_on_arrival(self._new, evicts=bool(decisions.evicted)) or self._is_uncontended(decisions):
            return []
        other = KueueScheduler(self._admission.queues, self._admission.namespaces)
        copies = {}
        for workload, queue, assignment, reserved_at in self._before:
            if queue:
                copies[workload] = replace(workload, assignment=None, next_flavors={})
                if assignment:
                    other.restore(copies[workload], queue, assignment, reserved_at)
                elif workload not in self._new:
                    other.submit(copies[workload])
        for workload in self._new:
            if workload in copies:
                other.submit(copies[workload])
                other.run_cycles()
        return [change for workload, copy in copies.items() if (change := changed_admission(workload, copy))]

    def _is_uncontended(self, decisions: Decisions) -> bool:
        """Whether all workloads have quota for all their pods, with no eviction and no choice of flavor."""
        queues = self._admission.queues.cluster_queues
        has_choice = any(queue.has_choice_of_flavors for queue in queues.values())
        return not (has_choice or decisions.evicted) and all(
            each.assignment and sum(each.assignment.pods) == sum(pod_set.pods for pod_set in each.pod_sets)
            for each, *_ in self._before
        )
