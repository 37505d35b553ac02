"""The pods of the workloads that a release leaves alone. To save time, only DaemonSets among them get a controller."""

from __future__ import annotations

from collections.abc import Iterable

from podfit.controllers.replicas import WorkloadKey
from podfit.encoding.node_states import evicting_taints, is_down
from podfit.encoding.storage import Claim
from podfit.events.pods import PodRun
from podfit.releases.groups import key_of
from podfit.scenarios.over_time.applying import AppliedObjects, NewPod
from podfit.scenarios.over_time.steady_workloads import SteadyWorkloads
from podfit.simulation.cluster import SimulatedCluster


class Bystanders:
    """Pods that are in the simulated cluster without a controller.

    Only preemption ends such a pod, and its controller would then create one like it. That is done here.
    """

    def __init__(self, cluster: SimulatedCluster, steady: SteadyWorkloads | None) -> None:
        self._cluster = cluster
        self.workloads: dict[WorkloadKey, AppliedObjects] = {}
        for identity, pods in steady.pods.items() if steady else ():
            self.workloads[WorkloadKey.of_identity(identity)] = AppliedObjects(pods=list(pods))
        for pattern in steady.daemon_sets if steady else ():
            self.workloads[key_of(pattern)].daemon_sets.append(pattern)
        self._replaced = 0
        """How many of the cluster's `preempted` pods have been seen to."""

    def add(self, groups: Iterable[AppliedObjects]) -> None:
        """Puts those workloads into the cluster as they are: running pods on their nodes, and others in the queue."""
        cluster = self._cluster
        calm = {name for name, node in cluster.nodes.items() if not (is_down(node) or evicting_taints(node))}
        others = []
        claims: dict[str, Claim] = {}
        for group in groups:
            for pattern in group.daemon_sets:
                cluster.controllers.declare_daemon_set(pattern)
            for new in group.pods:
                pod = new.pod
                if pod.template.claims:
                    claims.update((name, new.claims[name]) for name in pod.template.claims if name in new.claims)
                if pod.phase == "Running" and pod.node in calm and not (pod.terminating or pod.template.claims):
                    self._add_running(new)
                else:
                    others.append(new)
        cluster.occupancy.encoder.update_claims(claims)
        for new in sorted(others, key=lambda each: not each.pod.node):
            cluster.create(new, None, existing=True)
        cluster.history.changes += 1

    def _add_running(self, new: NewPod) -> None:
        """As `SimulatedCluster.create`, without the history, the conditions and the job that no trial reads."""
        cluster = self._cluster
        given = new.pod
        now = cluster.now
        pod = PodRun(given.name, new, given.template, now, cluster.queue.next_sequence(), phase="Running")
        pod.node = given.node
        pod.ready = pod.available = not given.unready
        pod.bound_at = pod.started_at = now
        cluster.pods[pod.name] = pod
        cluster.in_namespace[pod.template.namespace][pod] = None
        cluster.used_names.add(pod.name)
        cluster.history.tell_watchers(pod.name)
        cluster.admission.charge(new, exists=True)
        cluster.occupancy.add(pod)
        cluster.occupancy.occupy(pod, pod.node)
        if pod.template.daemon:
            cluster.controllers.pod_created(pod, None)

    def replace_victims(self) -> bool:
        """Creates a pod for each that was preempted since the last call, and says whether there was any."""
        cluster = self._cluster
        victims = cluster.preempted[self._replaced :]
        self._replaced = len(cluster.preempted)
        lost = [pod for pod in victims if key_of(pod.source) in self.workloads and not pod.template.daemon]
        for pod in lost:
            if pod.name not in cluster.pods:
                cluster.create(pod.source.renamed(pod.name), None)
        return bool(lost)

    def forget_victims(self) -> None:
        """Clears the cluster's list of preempted pods."""
        self._cluster.preempted.clear()
        self._replaced = 0
