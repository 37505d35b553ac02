"""The steps in which a user makes a fleet real. They depend on what launches the cluster's nodes today."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from podfit.encoding.caveats import listing
from podfit.encoding.model import Node, Template
from podfit.encoding.node_labels import INSTANCE_TYPE, KARPENTER_POOL, POOL_KEYS, well_known
from podfit.encoding.spec import ZONE
from podfit.output.fleet_files import FleetFiles
from podfit.output.folders import names_folder
from podfit.output.node_groups import NodeGroup
from podfit.output.text import counted
from podfit.scenarios.buying.karpenter_pools import KarpenterPools
from podfit.scenarios.formats.folders import MANIFEST_SUFFIXES
from podfit.scenarios.patching import pods_that_wait

_MANAGED_GROUP_KEYS = [key for key in POOL_KEYS if not key.startswith("karpenter.sh/")]


@dataclass(frozen=True)
class FleetSteps:
    files: FleetFiles
    pending: Sequence[Template]
    """Of the pods that want a node."""
    has_spares: bool
    """The fleet has room that no pending pod asks for: for a loss, a rollout or a margin."""

    def phrases(self, exported: Path | None = None) -> Iterator[str]:
        """In the order in which to act. `exported` is the folder or file that the user has asked for already."""
        files = self.files
        if not files.groups and not files.patches:
            if files.binds_pods and self.pending:
                has_bindings = exported and (names_folder(exported) or exported.suffix in MANIFEST_SUFFIXES)
                source = f"in {exported}" if has_bindings else "that `--export FILE.yaml` writes"
                yield f"bind each pod as planned, with the Bindings {source}"
            return
        if not self.leaves_all_to_karpenter and not (exported and names_folder(exported)):
            yield "write the files to apply with `--export FOLDER`"
        yield from self._for_node_groups()
        yield from self._for_karpenter()
        yield from self._for_daemon_sets()
        yield from self._for_workloads()

    @property
    def leaves_all_to_karpenter(self) -> bool:
        """Whether the cluster's own NodePools launch every new node, so that the user creates none."""
        return len(self._of_karpenter) == len(self.files.groups) > 0 and not self._karpenter_would_not

    @cached_property
    def _nodes_today(self) -> Sequence[Node]:
        snapshot = self.files.cluster.snapshot
        return (snapshot.former or snapshot).nodes

    @cached_property
    def _node_pools(self) -> KarpenterPools:
        return KarpenterPools(self.files.cluster.inventory, self.files.cluster.snapshot)

    @cached_property
    def _of_karpenter(self) -> list[NodeGroup]:
        """The groups whose nodes are of a NodePool that the input has, or that its nodes name."""
        existing = {node.labels.get(KARPENTER_POOL) for node in self._nodes_today} - {None}
        existing.update(self._node_pools.by_name, self._node_pools.undescribed)
        return [group for group in self.files.groups if group.node.labels.get(KARPENTER_POOL) in existing]

    @cached_property
    def _karpenter_would_not(self) -> str:
        """What the fleet needs and a NodePool that follows the pending pods does not do; empty if there is nothing."""
        if not all(map(self._is_set_up_by_its_node_pool, self._of_karpenter)):
            return "give the nodes the labels and taints of these pools"
        if self.has_spares:
            return "keep the spare room"
        if self.files.binds_pods or self.files.cluster.snapshot.former:
            return "launch just these nodes"
        return ""

    def _is_set_up_by_its_node_pool(self, group: NodeGroup) -> bool:
        name = group.node.labels[KARPENTER_POOL]
        if pool := self._node_pools.by_name.get(name):
            labels = group.labels_to_set.items()
            has_labels = all(pool.labels.get(key) == value or value in pool.listed(key) for key, value in labels)
            if has_labels and set(group.taints_to_set) <= set(pool.taints):
                return True
        return any(node.labels.get(KARPENTER_POOL) == name and _is_like(group, node) for node in self._nodes_today)

    def _managed_group_of(self, group: NodeGroup) -> str | None:
        """The name of a node group of the cluster that has just such nodes."""
        for key in _MANAGED_GROUP_KEYS:
            if name := group.node.labels.get(key):
                members = [node for node in self._nodes_today if node.labels.get(key) == name]
                types = {well_known(node.labels, INSTANCE_TYPE) for node in members}
                in_zone = (node for node in members if well_known(node.labels, ZONE) == group.zone)
                if types == {group.instance_type} and any(_is_like(group, node) for node in in_zone):
                    return name
        return None

    def _for_node_groups(self) -> Iterator[str]:
        growth: Counter[str] = Counter()
        new_groups = 0
        for group in self.files.groups:
            if group in self._of_karpenter:
                continue
            if name := self._managed_group_of(group):
                growth[name] += group.size
            else:
                new_groups += 1
        actions = []
        if growth:
            additions = ", ".join(f"{counted(size, 'node')} to the node group {name}" for name, size in growth.items())
            actions.append(f"add {additions}, in the zones that node-groups.csv gives")
        if new_groups:
            which = "other " if growth or self._of_karpenter else ""
            groups = f"{which}node group" if new_groups == 1 else f"{new_groups:,} {which}node groups"
            actions.append(f"create the {groups} of node-groups.csv")
        if actions:
            yield f"{'; '.join(actions)}, and wait until every node is ready"

    def _for_karpenter(self) -> Iterator[str]:
        if not self._of_karpenter:
            return
        names = dict.fromkeys(group.node.labels[KARPENTER_POOL] for group in self._of_karpenter)
        pools = f"Karpenter ({'NodePool' if len(names) == 1 else 'NodePools'} {listing(names, 5)})"
        objection = self.files.node_pools.objection()
        static = "apply the static NodePools of nodepools.yaml"
        if len(self._of_karpenter) < len(self.files.groups):
            static += " that are for Karpenter's nodes"
        if not self._karpenter_would_not:
            yield (
                f"let {pools} launch the nodes as pods wait for them. It picks its own types and counts, so its "
                "bill may differ from this fleet's, which is the one that was checked"
            )
            if not objection:
                yield "or, to get just this fleet, apply the static NodePools that `--export nodepools.yaml` writes"
        elif objection:
            yield (
                f"change the workloads' node selectors and ask again: {pools} would not {self._karpenter_would_not}, "
                f"and static NodePools cannot stand in, since {objection}"
            )
        else:
            yield f"{static} and wait until every node is ready, since {pools} would not {self._karpenter_would_not}"

    def _for_daemon_sets(self) -> Iterator[str]:
        """The fleet has room for its DaemonSet pods, but one that comes late must take that room by force."""
        cluster = self.files.cluster
        snapshot = cluster.snapshot
        priorities = [each.spec.priority for each in self.pending if not each.daemon]
        if not self.files.groups or self.files.binds_pods or not priorities:
            return
        highest = max(priorities)
        weak = [each.workload for each in snapshot.daemon_sets if each.workload and each.spec.priority <= highest]
        pods = (snapshot.former or snapshot).pods
        running = {pod.template.workload for pod in pods if pod.node and pod.template.daemon}
        if late := ", ".join(each.name for each in weak if each not in running):
            yield f"create these DaemonSets before the other workloads, as they preempt none: {late}"
        if weak and pods_that_wait(cluster.inventory):
            names = listing(each.name for each in weak)
            if self.leaves_all_to_karpenter:
                yield f"give {names} a higher priority than the pods that are pending, which may take their room"
            else:
                yield f"keep each new node cordoned until it runs the pods of {names}, as pods are pending already"

    def _for_workloads(self) -> Iterator[str]:
        files = self.files
        if objects := len(files.patches) - files.patched_rows:
            yield f"apply the workloads with the Kustomize component, which patches {objects:,} of them"
        if files.patched_rows:
            yield f"give the pods of {counted(files.patched_rows, 'table row')} what the `patches` table adds"
        if files.binds_pods:
            yield "bind each pod as planned"
        elif not files.patches:
            yield "apply any new workloads as they are" if self._nodes_today else "apply the workloads as they are"


def _is_like(group: NodeGroup, node: Node) -> bool:
    """Whether the node has all that a user would have to set on the group."""
    return group.labels_to_set.items() <= node.labels.items() and set(group.taints_to_set) <= set(node.taints)
