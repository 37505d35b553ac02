"""Nodes that join, change and leave, and what that does to their pods."""

from __future__ import annotations

from podfit.encoding.model import Node
from podfit.encoding.node_loss import UNREACHABLE, Fate, NodeLoss, ZoneHealth, fate
from podfit.encoding.node_states import (
    NOTHING_EVICTED,
    evicting_taints,
    is_unreachable,
    keeps_evicted_pods,
    with_taints,
)
from podfit.events.pods import PodRun
from podfit.events.waking import NodeChanged
from podfit.simulation.cluster import SimulatedCluster


def set_node(cluster: SimulatedCluster, node: Node, event: str = "") -> None:
    """Adds a node, or replaces its namesake. `event` is what the log calls that."""
    old = cluster.nodes.get(node.name)
    if node == old:
        return
    if old:
        pods_on_node = cluster.occupancy.pods_on[node.name]
        cluster.release(pods_on_node)
        for pod in pods_on_node:
            cluster.meters.count_pod(pod.template, old, -1)
            cluster.meters.count_pod(pod.template, node, 1)
            cluster.history.tell_watchers(pod.name)
        cluster.meters.count_node(old, -1)
    cluster.occupancy.set_node(node)
    cluster.meters.count_node(node, 1)
    cluster.history.note_change(event or ("NodeUpdated" if old else "NodeAdded"), node.name, node.name)
    if old:
        _pods_follow_taints(cluster, old, node)
    cluster.controllers.daemon_sets.node_changed(node.name)
    cluster.queue.notify(NodeChanged(old, node), cluster.now)


def remove_node(cluster: SimulatedCluster, name: str) -> None:
    """Each of its pods is deleted, and meets the fate that `encoding.node_loss.fate` gives it."""
    old = cluster.nodes[name]
    pods_on_node = cluster.occupancy.pods_on[name]
    cluster.history.note_change("NodeRemoved", name, name)
    cluster.release(pods_on_node)
    for pod in (*pods_on_node, *cluster.controllers.daemon_sets.waiting_for(name)):
        if cluster.controllers.pod_losing_node(pod) is Fate.LOST and pod.template.workload is None:
            cluster.warnings.add("These pods were lost with their node, as they have no owner: {}.", pod.name)
        cluster.delete(pod, "evicted" if pod in cluster.terminations.stuck else "node lost")
    cluster.occupancy.remove_node(name)
    cluster.controllers.daemon_sets.node_changed(name)
    cluster.meters.count_node(old, -1)
    cluster.queue.notify(NodeChanged(old, None), cluster.now)


def start_evictions(cluster: SimulatedCluster) -> None:
    """Gives the unreachable nodes their NoExecute taint, except where the node controller holds back."""
    nodes = cluster.nodes
    for name in [name for name in cluster.cut_off if name not in nodes or UNREACHABLE not in nodes[name].taints]:
        del cluster.cut_off[name]
    if not cluster.cut_off:
        return
    spared = ZoneHealth(list(nodes.values())).never_emptied(cluster.cut_off)
    for name in list(cluster.cut_off):
        if name in spared:
            cluster.warnings.add(NOTHING_EVICTED, name)
        else:
            del cluster.cut_off[name]
            set_node(cluster, with_taints(nodes[name], NodeLoss.OUTAGE.taints), "NodeTainted")


def pods_down_with_nodes(cluster: SimulatedCluster) -> list[PodRun]:
    """The pods that are on unreachable nodes and have no replacement, other than those that a node runs itcluster."""
    dead = [name for name, node in cluster.nodes.items() if is_unreachable(node)]
    return [
        pod
        for name in dead
        for pod in cluster.occupancy.pods_on[name]
        if fate(pod.template, pod.terminating) is not Fate.GOES_WITH_NODE or cluster.controllers.counts(pod)
    ]


def _pods_follow_taints(cluster: SimulatedCluster, old: Node, new: Node) -> None:
    """Pods stop with their node and start again with it, and NoExecute taints evict them."""
    was_cut_off = is_unreachable(old)
    taints_changed = evicting_taints(old) != evicting_taints(new)
    for pod in list(cluster.occupancy.pods_on[new.name]):
        if pod in cluster.terminations.stuck:
            if not keeps_evicted_pods(new):
                cluster.delete(pod, "evicted")
            continue
        if was_cut_off != is_unreachable(new):
            cluster.kubelets.restart(pod)
            cluster.gang_stops.reachability_changed(pod)
        if taints_changed and not pod.terminating:
            cluster.terminations.taint_eviction.taints_changed(pod, new)
