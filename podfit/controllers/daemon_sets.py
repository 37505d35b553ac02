"""The DaemonSet controller."""

from __future__ import annotations

from podfit.controllers.api import ClusterApi
from podfit.controllers.replicas import WorkloadKey
from podfit.encoding.daemons import daemon_pods
from podfit.encoding.nodes import NodeTable
from podfit.events.pods import PodRun
from podfit.scenarios.applying import NewPod


class DaemonSetController:
    """Keeps a pod of each DaemonSet on each eligible node. It looks only at the nodes that have changed."""

    def __init__(self, cluster: ClusterApi) -> None:
        self._cluster = cluster
        self.patterns: dict[WorkloadKey, NewPod] = {}
        """For each DaemonSet, the pod of which its new ones are copies."""
        self._pods: dict[str, dict[WorkloadKey, PodRun]] = {}
        """By the node that they are for."""
        self._nodes_to_check: dict[str, None] = {}
        self.over_quota: dict[str, dict[str, None]] = {}
        """For each namespace, the nodes whose pods were not admitted."""

    def declare(self, key: WorkloadKey, pattern: NewPod) -> None:
        old = self.patterns.get(key)
        self.patterns[key] = pattern
        if old and old.pod.template.spec != pattern.pod.template.spec:
            self._delete_pods(key, "replaced")
        self._nodes_to_check |= dict.fromkeys(self._cluster.nodes)

    def remove(self, key: WorkloadKey) -> None:
        self.patterns.pop(key, None)
        self._delete_pods(key, "deleted")

    def pods_of(self, key: WorkloadKey) -> list[PodRun]:
        if key.kind != "DaemonSet":
            return []
        return [on_node[key] for on_node in self._pods.values() if key in on_node]

    def waiting_for(self, node: str) -> list[PodRun]:
        """The pods that are for a node and have yet to be bound to it."""
        return [pod for pod in self._pods.get(node, {}).values() if pod.waiting]

    def adopt(self, pod: PodRun) -> None:
        if pod.ended_at is None and (key := WorkloadKey.of_pod(pod.source)):
            self._pods.setdefault(pod.node or pod.target, {})[key] = pod

    def pod_ending(self, pod: PodRun, outcome: str) -> None:
        if key := WorkloadKey.of_pod(pod.source):
            node = pod.node or pod.target
            self._pods.get(node, {}).pop(key, None)
            if outcome not in ("succeeded", "rejected"):
                self.node_changed(node)

    def node_changed(self, name: str) -> None:
        self._nodes_to_check[name] = None

    def retry_refused(self, namespace: str) -> None:
        """Tries again to create the pods that were not admitted to a namespace."""
        self._nodes_to_check.update(self.over_quota.pop(namespace, ()))

    def reconcile(self) -> None:
        names = self._nodes_to_check
        if not names:
            return
        self._nodes_to_check = {}
        if self.patterns:
            nodes = self._cluster.nodes
            table = NodeTable([nodes[name] for name in names if name in nodes])
            for key, pattern in self.patterns.items():
                self._reconcile(key, pattern, table)

    def _reconcile(self, key: WorkloadKey, pattern: NewPod, table: NodeTable) -> None:
        cluster = self._cluster
        template = pattern.pod.template
        for node, selected in zip(table.names, table.selected_by(template.spec), strict=True):
            if not selected and (pod := self._pods.get(node, {}).get(key)):
                cluster.delete(pod, "evicted")
        for new in daemon_pods(template, table):
            if key in self._pods.get(new.target, ()):
                continue
            namesake = cluster.pods.get(new.name)
            if namesake and namesake.ended_at is not None:
                cluster.delete(namesake, "replaced")
            name = f"{new.name}-new" if new.name in cluster.pods else new.name
            if cluster.create(pattern.renamed(name, new.target), None) is None:
                self.over_quota.setdefault(template.namespace, {})[new.target] = None

    def _delete_pods(self, key: WorkloadKey, outcome: str) -> None:
        for pod in self.pods_of(key):
            self._cluster.delete(pod, outcome)
