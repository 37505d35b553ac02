"""Which events wake a pooled pod, given the plugins that refused it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from podfit.encoding.arrays import distinct_objects
from podfit.encoding.labels import matches, with_own_labels
from podfit.encoding.model import Node, Template
from podfit.encoding.nodes import CORDON, NodeTable, tolerates
from podfit.encoding.rules.colocation import GangTopology
from podfit.encoding.spec import GPU, PODS
from podfit.events.pods import QueueEntry

RESOURCES = "NodeResourcesFit"
DEVICES = "SharedDevices"
SELECTOR = "NodeAffinity"
TAINTS = "TaintToleration"
CORDONED = "NodeUnschedulable"
PORTS = "NodePorts"
AFFINITY = "InterPodAffinity"
SPREAD = "PodTopologySpread"
CLAIMS = "DynamicResources"
GANG = "Gang"
ORDER = "QueueOrder"
_KNOWN = frozenset({RESOURCES, DEVICES, SELECTOR, TAINTS, CORDONED, PORTS, AFFINITY, SPREAD, CLAIMS, GANG, ORDER})
"""Every event wakes a pod that any other plugin has refused, so a new rule needs no entry here."""


class ClusterEvent:
    """A change that may let a rejected pod fit. An instance of this class itself wakes every pod."""

    ignored_by: ClassVar[frozenset[str]] = frozenset()
    """The rejectors for which it never wakes a pod."""

    @property
    def cannot_help(self) -> frozenset[str]:
        """The rejectors for which this very event wakes no pod."""
        return self.ignored_by

    def wakes(self, entry: QueueEntry) -> bool:
        rejectors = entry.rejectors - self.ignored_by
        if not rejectors:
            return False
        if not rejectors <= _KNOWN:
            return True
        for template in distinct_objects(pod.template for pod in entry.pods):
            for rejector in rejectors:
                if self.helps(rejector, template):
                    return True
        return False

    def helps(self, rejector: str, pod: Template) -> bool:
        """Whether a pod that this plugin refused may pass it now."""
        return True


class GangChanged(ClusterEvent):
    """A member was added or ungated, or the PodGroup was added or updated."""

    ignored_by = _KNOWN - {GANG, ORDER}


@dataclass(frozen=True)
class BoundPodChanged(ClusterEvent):
    """`old` is None for a pod that has just been bound, and `new` for one that has finished or gone."""

    old: Template | None
    new: Template | None
    ignored_by = _KNOWN - {RESOURCES, DEVICES, PORTS, AFFINITY, SPREAD, CLAIMS}

    def helps(self, rejector: str, pod: Template) -> bool:
        old = self.old
        new = self.new
        if rejector == AFFINITY:
            if old is None:
                return bool(pod.spec.affinity)
            return new is None or old.labels != new.labels
        if rejector == SPREAD:
            return _counted_by(pod, old) != _counted_by(pod, new)
        if rejector == CLAIMS:
            return old is not None or (new is not None and not _claim_names(pod).isdisjoint(_claim_names(new)))
        if old is None:
            return False
        if rejector == PORTS:
            return new is None and any(a.clashes_with(b) for a in old.spec.host_ports for b in pod.spec.host_ports)
        return new is None or _lowered(old, new)


@dataclass(frozen=True)
class PodBound(BoundPodChanged):
    signature: int = -1
    ignored_by = (_KNOWN | {GangTopology.name}) - {AFFINITY, SPREAD, CLAIMS}


def namespace_that_wakes(entry: QueueEntry) -> str | None:
    """Where a pod must be bound to wake a rejected entry. None if it may be anywhere."""
    rejectors = entry.rejectors
    if not rejectors <= _KNOWN or (AFFINITY in rejectors and any(pod.template.spec.affinity for pod in entry.pods)):
        return None
    namespaces = {pod.template.namespace for pod in entry.pods}
    return namespaces.pop() if len(namespaces) == 1 else None


@dataclass(frozen=True)
class OwnUpdate(ClusterEvent):
    """The waiting pod itself was changed."""

    old: Template
    new: Template
    ignored_by = frozenset({GANG})

    def helps(self, rejector: str, pod: Template) -> bool:
        old = self.old.spec
        new = self.new.spec
        tolerations = old.tolerations != new.tolerations
        relabelled = self.old.labels != self.new.labels
        taints_count = any(each.honor_taints for each in new.spread)
        return {
            RESOURCES: _lowered(self.old, self.new),
            DEVICES: _lowered(self.old, self.new),
            SELECTOR: (old.node_selector, old.required_nodes) != (new.node_selector, new.required_nodes),
            TAINTS: tolerations,
            ORDER: True,
            CLAIMS: True,
            CORDONED: tolerations and tolerates(new.tolerations, CORDON),
            PORTS: old.host_ports != new.host_ports,
            AFFINITY: relabelled or (old.affinity, old.anti_affinity) != (new.affinity, new.anti_affinity),
            SPREAD: relabelled or old.spread != new.spread or (tolerations and taints_count),
        }[rejector]


@dataclass(frozen=True)
class NodeChanged(ClusterEvent):
    """`old` is None for a node that has joined, and `new` for one that has left."""

    old: Node | None
    new: Node | None
    ignored_by = frozenset({GANG, ORDER})

    @cached_property
    def cannot_help(self) -> frozenset[str]:
        old = self.old
        new = self.new
        if old is None:
            return self.ignored_by
        if new is None:
            return _KNOWN - {SPREAD, CLAIMS}
        unchanged = {PORTS}
        if old.allocatable == new.allocatable:
            unchanged |= {RESOURCES, DEVICES}
        if old.labels == new.labels:
            unchanged |= {SELECTOR, AFFINITY}
        if set(old.taints) <= set(new.taints):
            unchanged.add(TAINTS)
        if new.unschedulable or not old.unschedulable:
            unchanged.add(CORDONED)
        return self.ignored_by | unchanged

    @cached_property
    def _table(self) -> NodeTable:
        """The node before, if it existed, and after."""
        return NodeTable([each for each in (self.old, self.new) if each])

    def helps(self, rejector: str, pod: Template) -> bool:
        old = self.old
        new = self.new
        if rejector == SPREAD:
            return self._changes_domains(pod)
        if rejector == CLAIMS:
            return True
        if new is None:
            return False
        if rejector in (SELECTOR, TAINTS):
            passes = (self._table.selected_by if rejector == SELECTOR else self._table.tolerated_by)(pod.spec)
            return bool(passes[-1] and not passes[:-1].any())
        if rejector == CORDONED:
            return not new.unschedulable and (old is None or old.unschedulable)
        if rejector == PORTS:
            return old is None
        if rejector == AFFINITY:
            return old is None or old.labels != new.labels
        asked = dict(pod.spec.requests) | {PODS: 1}
        for claim in pod.spec.device_claims:
            if new.devices and not new.allocatable.get(claim.extended_resource):
                asked.pop(claim.extended_resource, None)
        if pod.spec.gpu_share:
            asked[GPU] = pod.spec.gpu_share.devices
        raised = old is None or any(new.allocatable.get(name, 0) > old.allocatable.get(name, 0) for name in asked)
        return raised and all(amount <= new.allocatable.get(name, 0) for name, amount in asked.items())

    def _changes_domains(self, pod: Template) -> bool:
        keys = [each.topology_key for each in pod.spec.spread if each.hard]
        before, after = (
            ([node.labels[key] for key in keys], node.taints) if node and set(keys) <= node.labels.keys() else None
            for node in (self.old, self.new)
        )
        return before != after or not keys


def _lowered(old: Template, new: Template) -> bool:
    """Whether the new template may ask for less of something."""
    if old.spec.gpu_share != new.spec.gpu_share:
        return True
    requests = dict(new.spec.requests)
    return any(requests.get(name, 0) < amount for name, amount in old.spec.requests)


def _claim_names(pod: Template) -> set[str]:
    """The ResourceClaims that it may share. The binding of a pod that has one allocates it for the others."""
    return {claim.name for claim in pod.spec.device_claims if claim.name}


def _counted_by(pod: Template, other: Template | None) -> list[object]:
    """The pod's spread constraints that count another pod. A profile's default ones may read any of its labels."""
    if other is None or other.namespace != pod.namespace:
        return []
    if not pod.spec.spread:
        return [other.labels]
    labels = dict(other.labels)
    return [
        each
        for each in pod.spec.spread
        if matches(with_own_labels(each.selector, pod.labels, each.match_label_keys), labels)
    ]
