"""The cluster as a plan expects to find it, in the lines that the script's queries read."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import quote_plus

from podfit.encoding.model import Node, Pod, Snapshot, distinct_templates
from podfit.encoding.new_nodes import required_keys
from podfit.encoding.node_states import is_down
from podfit.encoding.nodes import CORDON
from podfit.encoding.owners import owner_of
from podfit.encoding.spec import CPU, HOSTNAME, MEMORY, PODS, ZONE
from podfit.scenarios.cluster import Cluster
from podfit.scenarios.formats.quantity import format_amount
from podfit.scenarios.inventory import Identity, Manifest
from podfit.scenarios.workloads.ownership import stated_workload

_BUDGET = "PodDisruptionBudget"
_KINDS_WITH_GENERATION = (("apps", "Deployment"), ("apps", "StatefulSet"), ("policy", _BUDGET))
_KINDS_THAT_OWN_THEIR_PODS = ("Pod", "Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job")
"""The pods of any other kind may belong to objects that an operator makes, whose names are not known in advance."""


def word(name: str) -> str:
    """A name as one word that means nothing to a shell or to awk. No valid name of a node or a pod is changed."""
    return quote_plus(name, safe="/")


def _listed(items: Iterable[str]) -> str:
    return ",".join(sorted(items)) or "-"


def _amounts(amounts: Mapping[str, int]) -> str:
    return _listed(f"{word(name)}={format_amount(name, value)}" for name, value in amounts.items())


def _object_name(kind: str, key: str) -> str:
    namespace, _, name = key.partition("/")
    return word(f"{namespace}/{kind}/{name}")


class PlannedCluster:
    """Names workloads as the script does, which goes by what a pod says of its owner."""

    def __init__(self, cluster: Cluster) -> None:
        self.snapshot = cluster.snapshot
        self._inventory = cluster.inventory
        self._records = {record.name: record for record in self._inventory.pods()}
        self.pods = {pod.name: pod for pod in self.snapshot.pods if not pod.terminating and not pod.template.mirror}
        self.workloads: defaultdict[str, list[Pod]] = defaultdict(list)
        for pod in self.pods.values():
            self.workloads[self.workload_of(pod)].append(pod)
        self._label_keys = _required_label_keys(self.snapshot)
        specs = {pod.template.spec for pod in self.pods.values()}
        self._resources = {CPU, MEMORY, PODS, *(name for spec in specs for name, _ in spec.requests)}

    @property
    def uid(self) -> str:
        """The uid of the namespace kube-system, which lasts as long as the cluster; empty if the input lacks it."""
        namespace = self._inventory.entries.get(Identity("", "Namespace", "", "kube-system"))
        return namespace.metadata.uid if isinstance(namespace, Manifest) else ""

    @property
    def has_node_uids(self) -> bool:
        return any(record.uid for record in self._inventory.nodes.values())

    def is_from_table(self, pod: Pod) -> bool:
        return pod.name in self._records and self._records[pod.name].draft.row is not None

    def _exists(self, pod: Pod) -> bool:
        """Whether the pod is in the cluster, and not only in a manifest."""
        return bool(pod.node) or (pod.name in self._records and self._records[pod.name].draft.admitted)

    def workload_of(self, pod: Pod) -> str:
        """As `namespace/Kind/name`. An Argo Rollout goes as a Deployment, as its pods are named in the same way."""
        if pod.name in self._records:
            kind, key = stated_workload(self._records[pod.name].draft) or ("Pod", pod.name)
        else:
            kind, key = owner_of(pod)
        return _object_name("Deployment" if kind == "Rollout" else kind, key)

    def shape_of(self, node: Node) -> tuple[str, str, str]:
        """The room, the taints and the labels of a node, as far as they decide which of the pods can go there."""
        taints = (each for each in node.taints if each.is_hard and each.key != CORDON.key)
        return (
            _amounts(self.room_of(node)),
            _listed(f"{word(each.key)}={word(each.value)}:{word(each.effect)}" for each in taints),
            _listed(f"{word(key)}={word(value)}" for key, value in node.labels.items() if key in self._label_keys),
        )

    def room_of(self, node: Node) -> dict[str, int]:
        """What a node has of the resources that pods ask for."""
        return {name: value for name, value in node.allocatable.items() if name in self._resources}

    def lines(self) -> Iterator[str]:
        yield from self._node_lines()
        for name, pods in self.workloads.items():
            yield from self._workload_lines(name, pods)
        yield from self._object_lines()

    def _node_lines(self) -> Iterator[str]:
        settled = {node.name: node for node in self.snapshot.nodes}
        for name, record in self._inventory.nodes.items():
            node = record.node
            state = "cordoned" if node.unschedulable else "open"
            if name not in settled or is_down(settled[name]) or self.shape_of(settled[name]) != self.shape_of(node):
                state = "changing"  # It is joining, down or being deleted.
            yield " ".join(["node", word(name), word(record.uid) or "-", state, *self.shape_of(node)])

    def _workload_lines(self, name: str, pods: list[Pod]) -> Iterator[str]:
        bound = [pod for pod in pods if pod.node and not pod.template.daemon and not self._is_nominated(pod)]
        ready = sum(pod.phase == "Running" and not pod.unready for pod in bound)
        yield f"workload {name} {len(pods)} {len(bound)} {ready} {_amounts(_largest_requests(pods))}"
        for node, count in Counter(pod.node for pod in bound).items():
            yield f"on {word(node)} {name} {count}"
        if name.split("/")[1] not in _KINDS_THAT_OWN_THEIR_PODS and not all(map(self._exists, pods)):
            yield f"to-be-created {name}"
        if all(pod.template.spec.priority < 0 for pod in pods):
            yield f"may-be-preempted {name}"

    def _is_nominated(self, pod: Pod) -> bool:
        return pod.name in self._records and bool(self._records[pod.name].nominated)

    def _object_lines(self) -> Iterator[str]:
        knows_budgets = self._inventory.is_whole and "poddisruptionbudgets.policy" not in self._inventory.unlisted
        for manifest in self._inventory.manifests():
            name = _object_name(manifest.kind, manifest.key)
            if manifest.identity[:2] in _KINDS_WITH_GENERATION:
                # One that is yet to be applied, or that an operator makes, may have any generation.
                is_known = manifest.live and not manifest.made
                yield f"generation {name} {(is_known and manifest.metadata.generation) or '-'}"
            elif manifest.identity[:2] == ("batch", "CronJob"):
                yield f"unchecked {_object_name('Job', manifest.key)}-"
        if knows_budgets:
            yield "budgets-are-known"


def _largest_requests(pods: Iterable[Pod]) -> dict[str, int]:
    """The most CPU and the most memory that any of the pods, or of their replacements, asks for."""
    specs = {each.spec for pod in pods for each in (pod.template, pod.template.replacement) if each}
    return {name: max(dict(spec.requests).get(name, 0) for spec in specs) for name in (CPU, MEMORY)}


def _required_label_keys(snapshot: Snapshot) -> set[str]:
    """The labels of nodes on which a filter depends, but for the hostname."""
    keys = {ZONE}
    templates = distinct_templates(snapshot.pods)
    for template in (*templates, *snapshot.daemon_sets):
        spec = template.spec
        keys |= required_keys(spec)
        keys.update(term.topology_key for term in (*spec.affinity, *spec.anti_affinity) if not term.weight)
        keys.update(each.topology_key for each in spec.spread if each.hard)
        keys.update(each.key for each in template.colocations if each.required)
    for claim in snapshot.claims.values():
        keys.update(each.key for term in claim.node_affinity or () for each in term.expressions)
    return keys - {HOSTNAME}
