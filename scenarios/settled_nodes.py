"""The nodes as they will be in a few minutes: those that are joining have joined, and those being deleted are gone."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from msgspec.structs import replace

from podfit.encoding import node_states
from podfit.encoding.caveats import Caveat, caveat
from podfit.encoding.model import Claim, Node, Template
from podfit.encoding.node_loss import UNREACHABLE, Fate, NodeLoss, ZoneHealth, fate
from podfit.encoding.node_states import NETWORK_UNAVAILABLE, NOT_READY
from podfit.encoding.nodes import tolerates
from podfit.encoding.spec import Taint
from podfit.scenarios.inventory import Inventory, NodeRecord, PodRecord
from podfit.scenarios.kinds import podspec
from podfit.scenarios.kinds.karpenter import Karpenter, is_initialized
from podfit.scenarios.notes import Notes
from podfit.scenarios.workloads.ownership import is_node_agent

LONGEST_STARTUP = 15 * 60
"""Seconds. Karpenter and the cluster autoscaler both give up on a new node after this long."""
AWAITS_DELETION = "These pods come back only once they, or their dead Nodes, are deleted by force: {}."
_NOT_READY_KEYS = (NOT_READY, UNREACHABLE.key)


@dataclass
class SettledNodes:
    """What becomes of the nodes of an inventory, by name. A node that is in none of these stays as it is."""

    changed: dict[str, Node] = field(default_factory=dict)
    """Those that are about to gain or lose taints or resources, as they will be."""
    joining: set[str] = field(default_factory=set)
    leaving: set[str] = field(default_factory=set)
    """Those that are being deleted."""
    caveats: list[Caveat] = field(default_factory=list)


def settle_nodes(inventory: Inventory, warnings: Notes) -> SettledNodes:
    return _NodeSettler(inventory, warnings).run()


class _NodeSettler:
    def __init__(self, inventory: Inventory, warnings: Notes) -> None:
        self._inventory = inventory
        self._warnings = warnings
        self._karpenter = Karpenter(inventory.manifests())
        self._settled = SettledNodes()
        records = inventory.nodes.values()
        self._now = max((record.status.last_seen for record in records), default=0.0)
        """The dump was taken no earlier than this."""
        self._knows_now = any(record.status.has_heartbeat for record in records)

    def run(self) -> SettledNodes:
        settled = self._settled
        not_ready = []
        for name, record in self._inventory.nodes.items():
            if self._is_leaving(record):
                settled.leaving.add(name)
                self._warnings.add("These nodes are being deleted, so their pods need room on others: {}.", name)
                continue
            node = self._once_joined(record, node_states.with_taints(record.node, record.status.condition_taints))
            if node is not record.node:
                settled.changed[name] = node
            if node_states.is_down(node):
                self._warnings.add("These nodes are down, so the pods evicted from them need room on others: {}.", name)
                if any(taint.key in _NOT_READY_KEYS for taint in record.status.condition_taints):
                    not_ready.append(name)
        self._start_evictions(not_ready)
        return settled

    def _is_leaving(self, record: NodeRecord) -> bool:
        node = record.node
        is_announced = any(map(node_states.announces_deletion, node.taints))
        return record.status.deleting or is_announced or self._karpenter.is_deleting(node)

    def _once_joined(self, record: NodeRecord, node: Node) -> Node:
        """The node as it will be, if it is joining. Any other is returned as it is."""
        awaited = self._karpenter.awaited_resources(node)
        if is_initialized(node) or not (node.taints or awaited):
            return node
        unready = [taint for taint in node.taints if taint.key in (NOT_READY, NETWORK_UNAVAILABLE)]
        if node_states.is_down(node_states.without_taints(node, unready)) or (
            unready and node.name in self._once_ready
        ):
            return node
        declared = [taint for taint in node.taints if self._is_declared(node, taint)]
        passing = declared + [taint for taint in node.taints if node_states.waits_for_agent(taint)]
        is_young = self._is_young(record)
        if is_young is False:
            if passing:
                self._warnings.add(
                    "These nodes are long past starting up, so their start-up taints stay: {}.", node.name
                )
            return node
        if declared or awaited or (is_young and (passing or unready)):
            self._settled.joining.add(node.name)
            self._warnings.add("These nodes are joining, and count as they will be once they are ready: {}.", node.name)
            node = replace(
                node_states.without_taints(node, passing + unready), allocatable={**node.allocatable, **awaited}
            )
        elif passing:
            self._settled.caveats.append(caveat("node-may-be-joining", node.name))
        if is_young and node.taints and self._karpenter.lacks_objects_of(node):
            self._settled.caveats.append(caveat("node-may-be-joining", node.name))
        return node

    def _is_young(self, record: NodeRecord) -> bool | None:
        """Whether the node may still be starting up; None if the input does not tell its age."""
        created_at = record.status.created_at
        if created_at is None:
            return None
        if self._now - created_at > LONGEST_STARTUP:
            return False
        return True if self._knows_now else None

    def _is_declared(self, node: Node, taint: Taint) -> bool:
        return node_states.is_startup_taint(taint) or self._karpenter.declares_startup_taint(node, taint)

    @cached_property
    def _once_ready(self) -> set[str]:
        """The nodes with a pod that the scheduler would not have put on a node that was not ready."""
        hosted = {(record.draft, record.node) for record in self._inventory.pods() if record.node}
        needs_ready = {
            draft: not is_node_agent(draft)
            and not tolerates(podspec.tolerations(draft.spec.tolerations), Taint(NOT_READY))
            for draft in {draft for draft, _ in hosted}
        }
        return {node for draft, node in hosted if needs_ready[draft]}

    def _start_evictions(self, names: list[str]) -> None:
        """Gives nodes that are not ready the NoExecute taint that the node controller adds, a node at a time."""
        if not names:
            return
        changed = self._settled.changed
        nodes = {name: changed.get(name, record.node) for name, record in self._inventory.nodes.items()}
        spared = ZoneHealth(list(nodes.values())).never_emptied(names)
        for name in names:
            if name in spared:
                if not node_states.evicting_taints(nodes[name]):
                    self._warnings.add(node_states.NOTHING_EVICTED, name)
            else:
                keys = [taint.key for taint in nodes[name].taints if taint.key in _NOT_READY_KEYS]
                changed[name] = node_states.with_taints(nodes[name], [Taint(key, effect="NoExecute") for key in keys])


class EvictionsUnderWay:
    """Which pods lose their nodes, since those are `leaving` or have NoExecute taints, and what stands for them."""

    def __init__(self, nodes: Mapping[str, Node], leaving: Iterable[str], warnings: Notes) -> None:
        self._nodes = nodes
        self._leaving = set(leaving)
        self._warnings = warnings
        self.nodes = self._leaving | {name for name, node in nodes.items() if node_states.evicting_taints(node)}
        """Those that may lose pods."""

    def afterwards(self, record: PodRecord, template: Template, claims: Mapping[str, Claim]) -> list[PodRecord]:
        """What there is in place of a pod that is on one of the `nodes`, or is a DaemonSet's pod for one."""
        if (record.node or record.target) in self._leaving:
            return self._replaced(record, template)
        if not self._is_evicted(record, template):
            return [record]
        found = self._replaced(record, template)
        if not node_states.keeps_evicted_pods(self._nodes[record.node]):
            return found
        if fate(template, loss=NodeLoss.OUTAGE, claims=claims) is Fate.REPLACED_ONCE_DELETED:
            self._warnings.add(AWAITS_DELETION, record.name)
            return found
        # It stays on the dead node, where other pods' affinity and anti-affinity still count it.
        return [*found, replace(record, name=f"{record.name}-evicted" if found else record.name, terminating=True)]

    def warn_if_stuck(self, record: PodRecord) -> None:
        """For a terminating pod whose replacement waits for it to go."""
        if record.node in self._nodes and node_states.keeps_evicted_pods(self._nodes[record.node]):
            self._warnings.add(AWAITS_DELETION, record.name)

    def _is_evicted(self, record: PodRecord, template: Template) -> bool:
        """A pod that is bound by hand to a node in good health is taken as it is."""
        if not record.node or record.finished or record.terminating:
            return False
        node = self._nodes[record.node]
        if not (record.draft.admitted or node_states.is_down(node)):
            return False
        return node_states.seconds_until_evicted(template, node_states.evicting_taints(node)) is not None

    def _replaced(self, record: PodRecord, template: Template) -> list[PodRecord]:
        if record.finished:
            return [record]
        its_fate = fate(template, record.terminating)
        if its_fate is Fate.LOST:
            self._warnings.add("These pods are losing their nodes, and nothing will replace them: {}.", record.name)
        return [record.as_pending()] if its_fate is Fate.REPLACED else []
