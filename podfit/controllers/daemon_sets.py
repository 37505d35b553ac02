"""The DaemonSet controller."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from heapq import heappop, heappush

from podfit.controllers.api import ClusterApi
from podfit.controllers.replicas import WorkloadKey
from podfit.encoding.daemons import daemon_pods
from podfit.encoding.model import workload_name
from podfit.encoding.nodes import NodeTable, tolerates
from podfit.events.pods import PodRun
from podfit.scenarios.over_time.applying import NewPod
from podfit.scenarios.workloads.updates import UpdateStrategy


@dataclass(eq=False)
class DaemonSet:
    pattern: NewPod | None = None
    """Its new pods are copies of this. None for one that is known only by its pods, and gets no new ones."""
    strategy: UpdateStrategy = field(default_factory=UpdateStrategy)
    pods: dict[str, list[PodRun]] = field(default_factory=dict)
    """By the node that they are for, with those that are terminating."""
    eligible: dict[str, None] = field(default_factory=dict)
    """The nodes that should have a pod."""
    outdated: dict[PodRun, None] = field(default_factory=dict)
    """The pods of earlier templates that are not terminating."""
    next_in_line: list[tuple[float, int, PodRun]] = field(default_factory=list)
    """A heap of the outdated pods whose replacement has not begun."""
    updating: set[str] = field(default_factory=set)
    """The nodes that count against `maxUnavailable` or, if it surges, against `maxSurge`."""
    nodes_to_check: dict[str, None] = field(default_factory=dict)

    @property
    def surge(self) -> int:
        return self.strategy.surge(len(self.eligible))

    @property
    def rolls(self) -> bool:
        return bool(self.outdated) and self.strategy.type == "RollingUpdate"


class DaemonSetController:
    """Keeps a pod of each DaemonSet on each eligible node. It looks only at the nodes that have changed."""

    def __init__(self, cluster: ClusterApi) -> None:
        self._cluster = cluster
        self.sets: dict[WorkloadKey, DaemonSet] = {}
        self._changed_nodes: dict[str, None] = {}
        self._changed_templates: dict[DaemonSet, None] = {}
        self._to_check: dict[DaemonSet, None] = {}
        self._all_nodes: NodeTable | None = None
        self.over_quota: dict[str, dict[tuple[DaemonSet, str], None]] = {}
        """For each namespace, the DaemonSets and nodes whose pods were not admitted."""

    def declare(self, key: WorkloadKey, pattern: NewPod, strategy: UpdateStrategy | None) -> None:
        daemon_set = self.sets.setdefault(key, DaemonSet())
        daemon_set.pattern = pattern
        daemon_set.strategy = strategy or daemon_set.strategy
        daemon_set.outdated = {}
        daemon_set.next_in_line = []
        for pod in self.pods_of(key):
            self._note_if_outdated(daemon_set, pod)
        self._changed_templates[daemon_set] = None

    def remove(self, key: WorkloadKey) -> None:
        for pod in self.pods_of(key):
            self._cluster.delete(pod, "deleted")
        if daemon_set := self.sets.pop(key, None):
            daemon_set.pattern = None

    def makes_pods(self, key: WorkloadKey | None) -> bool:
        return key in self.sets and self.sets[key].pattern is not None

    def pods_of(self, key: WorkloadKey) -> list[PodRun]:
        return [pod for pods in self.sets[key].pods.values() for pod in pods] if key in self.sets else []

    def waiting_for(self, node: str) -> list[PodRun]:
        """The pods that are for a node and have yet to be bound to it."""
        return [pod for each in self.sets.values() for pod in each.pods.get(node, ()) if pod.waiting]

    def set_of(self, pod: PodRun) -> DaemonSet | None:
        key = WorkloadKey.of_pod(pod.source)
        return self.sets.get(key) if key else None

    def adopt(self, pod: PodRun) -> None:
        if pod.ended_at is None and (key := WorkloadKey.of_pod(pod.source)):
            if key not in self.sets:
                self.sets[key] = DaemonSet()
            daemon_set = self.sets[key]
            daemon_set.pods.setdefault(pod.node or pod.target, []).append(pod)
            if daemon_set.pattern:
                pod.revision = pod.revision or daemon_set.pattern.revision
            self._note_if_outdated(daemon_set, pod)

    def pod_changed(self, pod: PodRun) -> None:
        """It has become available or unavailable, or begun to terminate."""
        if daemon_set := self.set_of(pod):
            if pod.terminating:
                daemon_set.outdated.pop(pod, None)
            self._check(daemon_set, [pod.node or pod.target])

    def pod_ending(self, pod: PodRun, outcome: str) -> None:
        daemon_set = self.set_of(pod)
        node = pod.node or pod.target
        if daemon_set and pod in daemon_set.pods.get(node, ()):
            daemon_set.pods[node].remove(pod)
            daemon_set.outdated.pop(pod, None)
            if outcome not in ("succeeded", "rejected"):
                self._check(daemon_set, [node])

    def node_changed(self, name: str) -> None:
        """It has joined, changed or left."""
        self._changed_nodes[name] = None
        self._all_nodes = None

    def retry_refused(self, namespace: str) -> None:
        """Tries again to create the pods that were not admitted to a namespace."""
        for daemon_set, node in self.over_quota.pop(namespace, ()):
            self._check(daemon_set, [node])

    def reconcile(self) -> None:
        if self._changed_nodes or self._changed_templates:
            self._find_eligible_nodes()
        while self._to_check:
            daemon_set = next(iter(self._to_check))
            del self._to_check[daemon_set]
            if daemon_set.pattern is None:
                continue
            while nodes := daemon_set.nodes_to_check:
                daemon_set.nodes_to_check = {}
                for node in nodes:
                    self._manage(daemon_set, node)
            if daemon_set.rolls:
                self._roll(daemon_set)

    def _check(self, daemon_set: DaemonSet, nodes: Iterable[str]) -> None:
        daemon_set.nodes_to_check.update(dict.fromkeys(nodes))
        self._to_check[daemon_set] = None

    def _note_if_outdated(self, daemon_set: DaemonSet, pod: PodRun) -> None:
        revision = daemon_set.pattern.revision if daemon_set.pattern else ""
        if revision and pod.revision != revision and not pod.terminating:
            daemon_set.outdated[pod] = None
            heappush(daemon_set.next_in_line, (self._cluster.tie_break(pod), pod.number, pod))

    def _find_eligible_nodes(self) -> None:
        nodes = self._cluster.nodes
        changed = self._changed_nodes
        declared = self._changed_templates
        self._changed_nodes = {}
        self._changed_templates = {}
        others = [each for each in self.sets.values() if each.pattern and each not in declared]
        if changed and others:
            table = NodeTable([nodes[name] for name in changed if name in nodes])
            for daemon_set in others:
                self._judge_nodes(daemon_set, changed, table)
        for daemon_set in declared:
            if self._all_nodes is None:
                self._all_nodes = NodeTable(list(nodes.values()))
            self._judge_nodes(daemon_set, [*nodes, *changed], self._all_nodes)

    def _judge_nodes(self, daemon_set: DaemonSet, names: Iterable[str], table: NodeTable) -> None:
        """`table` has those of the nodes that exist. A pod stays under a NoSchedule taint, though none would come."""
        if daemon_set.pattern is None:
            return
        template = daemon_set.pattern.pod.template
        for name in names:
            daemon_set.eligible.pop(name, None)
            daemon_set.updating.discard(name)
        daemon_set.eligible.update((pod.target, None) for pod in daemon_pods(template, table))
        for name, selected in zip(table.names, table.selected_by(template.spec).tolist(), strict=True):
            if name not in daemon_set.eligible:
                evicting = (each for each in self._cluster.nodes[name].taints if each.effect == "NoExecute")
                if not (selected and all(tolerates(template.spec.tolerations, each) for each in evicting)):
                    for pod in list(daemon_set.pods.get(name, ())):
                        self._cluster.terminate(pod, "evicted")
        self._check(daemon_set, table.names)

    def _manage(self, daemon_set: DaemonSet, node: str) -> None:
        """Makes the changes on one node that the update's limit does not hold back, and notes if it counts in it."""
        pods = daemon_set.pods.get(node, [])
        if not pods and node in daemon_set.eligible:
            self._create(daemon_set, node)
            pods = daemon_set.pods.get(node, [])
        old = [pod for pod in pods if pod in daemon_set.outdated]
        new = [pod for pod in pods if not pod.terminating and pod not in daemon_set.outdated]
        if not daemon_set.rolls:
            is_updating = False
        elif daemon_set.surge:
            if old and not new and (node in daemon_set.updating or not old[0].available):
                self._replace(daemon_set, old[0])
            elif old and new and new[0].available:
                self._terminate(old)
            is_updating = bool(old) and (bool(new) or node in daemon_set.updating)
        else:
            self._terminate([pod for pod in old if new or not pod.available])
            is_counted = bool(pods) or node in daemon_set.eligible
            is_updating = is_counted and not any(pod.available for pod in new or old)
        if is_updating:
            daemon_set.updating.add(node)
        else:
            daemon_set.updating.discard(node)

    def _roll(self, daemon_set: DaemonSet) -> None:
        """Begins on as many more nodes as the limit allows."""
        most = daemon_set.surge or daemon_set.strategy.unavailable(len(daemon_set.eligible), round_up=True) or 1
        while daemon_set.next_in_line and len(daemon_set.updating) < most:
            pod = heappop(daemon_set.next_in_line)[-1]
            node = pod.node or pod.target
            if pod in daemon_set.outdated and node not in daemon_set.updating:
                daemon_set.updating.add(node)
                self._replace(daemon_set, pod)

    def _replace(self, daemon_set: DaemonSet, pod: PodRun) -> None:
        node = pod.node or pod.target
        if not daemon_set.surge or node not in daemon_set.eligible:
            self._terminate([pod])
        elif self._create(daemon_set, node):
            self._check(daemon_set, [node])

    def _terminate(self, pods: list[PodRun]) -> None:
        for pod in pods:
            self._cluster.terminate(pod, "replaced")

    def _create(self, daemon_set: DaemonSet, node: str) -> bool:
        """Whether the pod is admitted."""
        cluster = self._cluster
        pattern = daemon_set.pattern
        assert pattern is not None
        name = f"{workload_name(pattern.pod.template)}-{node}"
        namesake = cluster.pods.get(name)
        if namesake and namesake.ended_at is not None:
            cluster.delete(namesake, "replaced")
        while name in cluster.pods:
            name += "-new"
        if cluster.create(pattern.renamed(name, node), None):
            return True
        self.over_quota.setdefault(pattern.pod.template.namespace, {})[daemon_set, node] = None
        return False
