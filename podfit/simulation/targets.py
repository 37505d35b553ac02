"""What the name in an event stands for, among the objects that exist at that moment."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain
from typing import TypeAlias

from podfit.controllers.replicas import WorkloadKey
from podfit.encoding.errors import InputError
from podfit.encoding.model import Node
from podfit.events.pods import PodRun
from podfit.scenarios.inventory import Manifest
from podfit.scenarios.names import Candidate, lookup, not_found, short_name
from podfit.scenarios.over_time.object_store import ObjectStore
from podfit.scenarios.workloads.ownership import is_workload
from podfit.simulation.cluster import SimulatedCluster

Target: TypeAlias = PodRun | Node | Manifest | WorkloadKey
"""A workload is its manifest, or its key if it has no object."""

_TAKES = {
    "delete": ("workload", "pod", "node", "other object"),
    "fail": ("workload", "pod", "node"),
    "complete": ("workload", "pod"),
    "scale": ("workload",),
    **dict.fromkeys(("cordon", "uncordon", "drain", "outage", "recover"), ("node",)),
}
"""What each action can be done to. Where a name states no kind, the first that has it wins."""


def likely_keys(name: str, namespace: str) -> list[str]:
    """The keys that a name most often stands for. Trying them first spares a search of every object."""
    short = short_name(name)
    return list(dict.fromkeys([f"{namespace}/{short}", short, "/".join(name.split("/")[-2:])]))


class Targets:
    def __init__(self, cluster: SimulatedCluster, store: ObjectStore) -> None:
        self._cluster = cluster
        self._store = store
        self.deleted: set[str] = set()
        """The keys of the nodes, workloads and other objects that have been deleted."""

    def find(self, name: str, action: str) -> Target | None:
        """None if what it stood for has gone. A name that never stood for anything is an error."""
        cluster = self._cluster
        namespace = self._store.options.namespace
        likely = likely_keys(name, namespace)
        if found := lookup(name, *self._candidates(likely, action), namespace=namespace):
            return found.value
        if self._has_gone(name, likely):
            return None
        keys = dict.fromkeys(chain(cluster.nodes, cluster.controllers.workloads, self._store.keys(), cluster.pods))
        candidates = self._candidates(keys, action)
        if found := lookup(name, *candidates, namespace=namespace):
            return found.value
        if self._has_gone(name, chain(cluster.used_names, self.deleted)):
            return None
        what = "object" if action == "delete" else " or ".join(_TAKES[action])
        raise InputError(f"{action}: at {cluster.now:g} s {not_found(name, chain(*candidates), what)}")

    def _has_gone(self, name: str, keys: Iterable[str]) -> bool:
        """Whether the name stands for nothing now, and for one of those keys that was once in use."""
        spellings = (name, name.partition("/")[2])
        matching = [key for key in keys if key in spellings or short_name(key) in spellings]
        if lookup(name, *self._candidates(matching, "delete")):
            return False
        return any(key in self._cluster.used_names or key in self.deleted for key in matching)

    def _candidates(self, keys: Iterable[str], action: str) -> list[list[Candidate[Target]]]:
        """The objects with those keys that the action can be done to, in the groups of `_TAKES`."""
        cluster = self._cluster
        groups: dict[str, list[Candidate[Target]]] = {group: [] for group in _TAKES["delete"]}
        for key in keys:
            manifests = self._store.named(key)
            for manifest in manifests:
                group = "workload" if is_workload(manifest) else "other object"
                groups[group].append(Candidate(manifest.kind, key, manifest))
            for workload in cluster.controllers.workloads.get(key, ()):
                if all(manifest.kind != workload.kind for manifest in manifests):
                    groups["workload"].append(Candidate(workload.kind, key, workload))
            if key in cluster.pods:
                groups["pod"].append(Candidate("Pod", key, cluster.pods[key]))
            if key in cluster.nodes:
                groups["node"].append(Candidate("Node", key, cluster.nodes[key]))
        return [groups[group] for group in _TAKES[action]]
