"""Nodes that join, change and leave, and what that does to their pods."""

from __future__ import annotations

from podfit.encoding.model import Node
from podfit.encoding.node_loss import Fate
from podfit.encoding.nodes import tolerates
from podfit.events.waking import NodeChanged
from podfit.simulation.cluster import SimulatedCluster


def set_node(cluster: SimulatedCluster, node: Node, event: str = "") -> None:
    """Adds a node, or replaces its namesake. `event` is what the log calls that."""
    old = cluster.nodes.get(node.name)
    if node == old:
        return
    if old:
        _carry_pods_over(cluster, old, node)
        cluster.meters.count_node(old, -1)
    cluster.occupancy.set_node(node)
    cluster.meters.count_node(node, 1)
    cluster.history.note_change(event or ("NodeUpdated" if old else "NodeAdded"), node.name, node.name)
    cluster.controllers.daemon_sets.node_changed(node.name)
    cluster.queue.notify(NodeChanged(old, node), cluster.now)


def remove_node(cluster: SimulatedCluster, name: str) -> None:
    """Each of its pods is deleted, and meets the fate that `encoding.disruption.fate` gives it."""
    old = cluster.nodes[name]
    pods_on_node = cluster.occupancy.pods_on[name]
    cluster.history.note_change("NodeRemoved", name, name)
    cluster.release(pods_on_node)
    for pod in (*pods_on_node, *cluster.controllers.daemon_sets.waiting_for(name)):
        if cluster.controllers.pod_losing_node(pod) is Fate.LOST:
            cluster.warnings.add("These pods were lost with their node, as they have no owner: {}.", pod.name)
        cluster.delete(pod, "node lost")
    cluster.occupancy.remove_node(name)
    cluster.meters.count_node(old, -1)
    cluster.queue.notify(NodeChanged(old, None), cluster.now)


def _carry_pods_over(cluster: SimulatedCluster, old: Node, new: Node) -> None:
    """Unbound pods give up their room, and a new NoExecute taint evicts those that do not tolerate it."""
    pods_on_node = cluster.occupancy.pods_on[old.name]
    cluster.release(pods_on_node)
    added = [taint for taint in new.taints if taint.effect == "NoExecute" and taint not in old.taints]
    for pod in list(pods_on_node):
        if pod.template.mirror or all(tolerates(pod.template.spec.tolerations, taint) for taint in added):
            cluster.meters.count_pod(pod.template, old, -1)
            cluster.meters.count_pod(pod.template, new, 1)
        else:
            cluster.delete(pod, "evicted")
