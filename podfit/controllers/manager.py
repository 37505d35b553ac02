"""All the workloads of a cluster, each handed to its controller."""

from __future__ import annotations

from collections import defaultdict

from podfit.controllers.api import ClusterApi
from podfit.controllers.daemon_sets import DaemonSetController
from podfit.controllers.replicas import SCALED_IN_PLACE, Replicas, WorkloadKey
from podfit.controllers.replicated import ReplicaController
from podfit.encoding.errors import InputError
from podfit.encoding.node_loss import Fate, fate
from podfit.events.pods import PodRun
from podfit.scenarios.over_time.applying import AppliedWorkload, NewPod


class ControllerManager:
    """Is told of each change to a workload, a pod or a node. `reconcile` then creates the pods that are missing."""

    def __init__(self, cluster: ClusterApi) -> None:
        self.daemon_sets = DaemonSetController(cluster)
        self.replicated = ReplicaController(cluster)
        self.workloads: defaultdict[str, dict[WorkloadKey, None]] = defaultdict(dict)
        """All that exist, by `namespace/name`, with those that are known only by their pods."""
        self.objects: dict[WorkloadKey, AppliedWorkload] = {}
        """The workloads whose objects were given."""

    def has(self, key: WorkloadKey) -> bool:
        return key in self.workloads.get(key.name, ())

    def declare(self, workload: AppliedWorkload) -> bool:
        """Whether the caller is to create the workload's first pods, as it is new or a DaemonSet."""
        key = WorkloadKey.of_manifest(workload.manifest)
        self.workloads[key.name][key] = None
        self.objects[key] = workload
        return key.kind == "DaemonSet" or self.replicated.declare(workload)

    def declare_daemon_set(self, pattern: NewPod) -> None:
        key = self._register(pattern)
        if workload := self.objects.get(key):
            self.daemon_sets.declare(key, workload.daemon_pattern(pattern), workload.strategy)
        else:
            self.daemon_sets.declare(key, pattern, None)

    def declare_empty(self, pattern: NewPod) -> None:
        """A workload with no object and no pods, such as a table's row with no replicas. It can be scaled up."""
        self.replicated.inferred_part(self._register(pattern), pattern)

    def remove(self, key: WorkloadKey) -> AppliedWorkload | None:
        """Deletes a workload and its pods. Returns its object, if it had one."""
        self.workloads[key.name].pop(key, None)
        self.daemon_sets.remove(key)
        self.replicated.remove(key)
        return self.objects.pop(key, None)

    def scale(self, key: WorkloadKey, size: int) -> bool:
        """False, with nothing changed, if the workload's object must be expanded again to tell what the size means."""
        if key.kind == "DaemonSet":
            raise InputError(f"{key.name} is a DaemonSet, which has a pod on each eligible node and cannot be scaled")
        workload = self.objects.get(key)
        parts = list(self.replicated.parts[key].values())
        if workload and (key.kind not in SCALED_IN_PLACE or workload.controller.expansion.gangs or len(parts) != 1):
            return False
        self.replicated.scale(parts[0], size)
        return True

    def pods_of(self, key: WorkloadKey) -> list[PodRun]:
        return [*self.daemon_sets.pods_of(key), *self.replicated.pods_of(key)]

    def replicas_for(self, new: NewPod) -> Replicas | None:
        """The part that a pod from the input belongs to. A workload with no object grows by the pod."""
        template = new.pod.template
        if template.workload is None or template.mirror:
            return None
        key = self._register(new)
        if template.daemon:
            return None
        if key in self.objects:
            replicas = self.replicated.part_of(key, new)
            if replicas and not new.pod.terminating and new.pod.phase in ("Pending", "Running"):
                self.replicated.count_in(replicas)
            return replicas
        replicas = self.replicated.inferred_part(key, new)
        if (new.pod.terminating and not replicas.waits) or new.pod.phase == "Failed":
            return replicas
        if new.pod.phase != "Succeeded":
            replicas.change_size(1)
        elif replicas.completions is not None:
            replicas.completions += 1
        return replicas

    def pod_created(self, pod: PodRun, replicas: Replicas | None) -> None:
        if pod.template.daemon:
            self.daemon_sets.adopt(pod)
        if replicas:
            self.replicated.adopt(pod, replicas)

    def min_ready_seconds(self, pod: PodRun) -> int:
        """For how long a pod must be ready before its controller counts it as available."""
        owner = self.daemon_sets.set_of(pod) if pod.template.daemon else self.replicated.owner_of(pod)
        return owner.strategy.min_ready_seconds if owner and owner.strategy else 0

    def pod_changed(self, pod: PodRun) -> None:
        """It has become available or unavailable, or begun to terminate."""
        if pod.template.daemon:
            self.daemon_sets.pod_changed(pod)
        self.replicated.pod_changed(pod)

    def pod_ending(self, pod: PodRun, outcome: str) -> None:
        """The quota that it frees may admit pods that were refused."""
        for controller in (self.daemon_sets, self.replicated):
            if pod.template.namespace in controller.over_quota:
                controller.retry_refused(pod.template.namespace)
        if pod.template.daemon:
            self.daemon_sets.pod_ending(pod, outcome)
        self.replicated.pod_ending(pod, outcome)

    def counts(self, pod: PodRun) -> bool:
        """Whether the pod counts towards the size of its workload, so that no other is made in its place."""
        return self.replicated.counts(pod)

    def pod_losing_node(self, pod: PodRun) -> Fate:
        """Sees that the pod is replaced if that is its fate, even if it matches no part of its owner's object."""
        its_fate = fate(pod.template, pod.terminating)
        if its_fate is Fate.REPLACED and self.replicated.owner_of(pod) is None:
            replicas = self.replicated.inferred_part(self._register(pod.source), pod.source)
            replicas.change_size(1)
            self.replicated.adopt(pod, replicas)
        return its_fate

    def retry_refused(self) -> None:
        """Tries again to create all the pods that were not admitted."""
        for controller in (self.daemon_sets, self.replicated):
            for namespace in list(controller.over_quota):
                controller.retry_refused(namespace)

    def reconcile(self) -> None:
        self.daemon_sets.reconcile()
        self.replicated.reconcile()

    def _register(self, new: NewPod) -> WorkloadKey:
        key = WorkloadKey.of_pod(new)
        assert key is not None
        self.workloads[key.name][key] = None
        return key
