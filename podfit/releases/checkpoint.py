"""A simulated cluster's first state, to which it returns at the cost of only the workloads that have changed."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import replace

from msgspec import structs

from podfit.controllers.replicas import WorkloadKey
from podfit.encoding.model import Node
from podfit.events.pods import PodRun
from podfit.releases.bystanders import Bystanders
from podfit.releases.groups import by_workload, key_of
from podfit.scenarios.admission.quotas import Quotas
from podfit.scenarios.over_time.applying import AppliedObjects
from podfit.simulation.chance import Chance
from podfit.simulation.control_plane import ControlPlane
from podfit.simulation.nodes import remove_node, set_node

_ENDINGS = ("Terminating", "Deleted", "Preempted")
"""The events of the cluster's log by which a pod loses its place."""


class Checkpoint:
    """Make it before the cluster has run. It learns what has changed from the cluster's record, which it clears."""

    def __init__(self, plane: ControlPlane, bystanders: Bystanders) -> None:
        self._bystanders = bystanders
        self._runner = plane.runner
        self._cluster = plane.cluster
        self._encoder = plane.cluster.occupancy.encoder
        self.workloads = by_workload(plane.initial_objects) | bystanders.workloads
        """Each as it is put back."""
        self._owner_of = {new.pod.name: key for key, group in self.workloads.items() for new in group.pods}
        self._quotas = plane.runner.store.quotas()
        self._provisioned = self._encoder.provisioned_claims()
        self._touched: dict[WorkloadKey, None] = {}
        self._has_other_quotas = False
        self._nodes_before: dict[str, Node | None] = {}
        """What `set_nodes` has replaced; None for a node that it has added."""
        self.note_changes(_ENDINGS)

    def note_changes(self, events: Iterable[str] = (*_ENDINGS, "Scheduled")) -> None:
        """Notes the workloads that have had new pods, or any of those events, since the record was last cleared."""
        cluster = self._cluster
        self.touch(
            key_of(pod.source) for pod in cluster.runs if pod.name not in self._owner_of or not _was_running(pod)
        )
        names = (name for _, event, name, *_ in cluster.history.log if event in events)
        self.touch(self._owner_of[name] for name in names if name in self._owner_of)
        self._clear_record()

    def touch(self, keys: Iterable[WorkloadKey]) -> None:
        """Those workloads are to be put back, whatever the record says."""
        self._touched.update(dict.fromkeys(keys))

    def set_nodes(self, nodes: Sequence[Node]) -> None:
        """Each joins the cluster, or replaces its namesake, until `restore`."""
        for node in nodes:
            self._nodes_before.setdefault(node.name, self._cluster.nodes.get(node.name))
            set_node(self._cluster, node)

    def set_quotas(self, quotas: Quotas) -> None:
        """They hold until `restore`."""
        self._has_other_quotas = True
        self._cluster.set_quotas(deepcopy(quotas))

    def move_to_now(self) -> None:
        """From now on, pods are put back where they are at this moment."""
        self._provisioned = self._encoder.provisioned_claims()
        self.note_changes()
        for key in self._touched:
            pods = [
                pod.source._replace(
                    pod=structs.replace(pod.source.pod, node=pod.node, phase=pod.phase, terminating=pod.terminating),
                    revision=pod.revision,
                    created=False,
                )
                for pod in self.pods_of(key)
            ]
            self.workloads[key] = replace(self.workloads.get(key, AppliedObjects()), pods=pods)
            self._owner_of.update((new.pod.name, key) for new in pods)
        self._touched = {}

    def restore(self, chance: Chance) -> None:
        """Deletes the workloads that have changed, and applies them again in a random order."""
        cluster = self._cluster
        self.note_changes()
        self._encoder.unbind_claims(self._encoder.provisioned_claims() - self._provisioned)
        for name, node in self._nodes_before.items():
            if node is None:
                remove_node(cluster, name)
            else:
                set_node(cluster, node)
        self._nodes_before = {}
        self.remove(list(self._touched))
        keys = chance.shuffled([key for key in self.workloads if key in self._touched])
        groups = [self.workloads[key] for key in keys if key not in self._bystanders.workloads]
        self._touched = {}
        cluster.used_names.intersection_update(cluster.pods)
        if self._has_other_quotas:
            cluster.set_quotas(deepcopy(self._quotas))
            self._has_other_quotas = False
        self._clear_record()
        objects = AppliedObjects(
            pods=sorted((new for group in groups for new in group.pods), key=lambda new: not new.pod.node),
            workloads=[each for group in groups for each in group.workloads],
            daemon_sets=[each for group in groups for each in group.daemon_sets],
            gangs={name: gang for group in groups for name, gang in group.gangs.items()},
        )
        self._runner.enact(objects, existing=True)
        self._bystanders.add(self.workloads[key] for key in keys if key in self._bystanders.workloads)
        self.note_changes(_ENDINGS)

    def remove(self, keys: Sequence[WorkloadKey]) -> None:
        """Deletes workloads with all their pods, and what their gangs remember."""
        cluster = self._cluster
        pods = [pod for key in keys for pod in self.pods_of(key)]
        for key in keys:
            cluster.controllers.remove(key)
        for pod in pods:
            if cluster.pods.get(pod.name) is pod:
                cluster.delete(pod, "deleted")
        for name in dict.fromkeys(pod.template.gang for pod in pods if pod.template.gang):
            cluster.gangs.delete(name)
        removed = set(keys)
        refused = cluster.admission.refused
        cluster.admission.refused = {name: each for name, each in refused.items() if key_of(each.new) not in removed}

    def pods_of(self, key: WorkloadKey) -> list[PodRun]:
        """All that a workload has now, also those that no controller counts."""
        cluster = self._cluster
        names = [new.pod.name for new in self.workloads[key].pods] if key in self.workloads else [key.name]
        named = (pod for name in names if (pod := cluster.pods.get(name)) and key_of(pod.source) == key)
        ended = (pod for each in cluster.controllers.replicated.parts.get(key, {}).values() for pod in each.ended)
        return list(dict.fromkeys([*named, *cluster.controllers.pods_of(key), *ended]))

    def _clear_record(self) -> None:
        self._cluster.runs.clear()
        self._cluster.jobs.clear()
        self._cluster.history.log.clear()
        self._cluster.history.conditions.clear()


def _was_running(pod: PodRun) -> bool:
    """Whether it came with a node, or finished, so that nothing about it is left to chance."""
    given = pod.source.pod
    return not pod.source.created and not given.terminating and given.phase != "Pending"
