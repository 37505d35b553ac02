"""What a user or a failure does to a live cluster. Each action returns the judges' complaints once it is at rest."""

import time
from http import HTTPStatus

from tests.builders import resource
from tests.kube.control_plane import RefusalError
from tests.live import judging
from tests.live.components import TAINT_EVICTION
from tests.live.view import (
    controller_of,
    has_taint,
    is_daemon,
    is_ready,
    is_terminating,
    is_unscheduled,
    node_of,
    path_of,
)
from tests.oracle.objects import key_of

CORDONED = "node.kubernetes.io/unschedulable"
UNREACHABLE = "node.kubernetes.io/unreachable"
HEARTBEATS_PER_GRACE_PERIOD = 6
EVICTION_REFUSALS = (
    HTTPStatus.NOT_FOUND,
    HTTPStatus.CONFLICT,
    HTTPStatus.FORBIDDEN,  # A budget whose status is negative.
    HTTPStatus.TOO_MANY_REQUESTS,  # A budget that allows no disruption now.
    HTTPStatus.INTERNAL_SERVER_ERROR,  # Several budgets.
)


class LateHeartbeatError(Exception):
    """The machine was so busy that a healthy node was taken for dead, so the run shows nothing."""


class QuotaRaceError(Exception):
    """Pods were let in beyond a quota, so the run shows nothing of a cluster that keeps to it.

    The quota controller recounts from a cache. A count that lacks the newest pod can overwrite the API server's own.
    """


def drain(cluster, nodes):
    """As `kubectl drain --ignore-daemonsets --force` does, with no pause before an eviction is tried again."""
    before = _begin(cluster)
    for name in nodes:
        cluster.api.call("PATCH", f"/api/v1/nodes/{name}", {"spec": {"unschedulable": True}})
    for view in cluster.steps():
        if all(has_taint(view.nodes[name], CORDONED, "NoSchedule") for name in nodes):
            break
    to_evict = {pod["metadata"]["uid"] for pod in before["Pod"] if node_of(pod) in nodes and not is_daemon(pod)}

    def evict(view):
        for pod in view["Pod"]:
            if pod["metadata"]["uid"] in to_evict and not is_terminating(pod):
                _evict(cluster.api, pod)

    def complaints(view):
        return judging.pods_not_evicted(before, view, nodes) + judging.pods_missing(before, view)

    return _end_loss(cluster, before, complaints, evict)


def outage(cluster, nodes, to_delete, grace_seconds, excused=()):
    """Silence the nodes' kubelets. Once the pods named in `to_delete` are evicted, delete them by force.

    The `excused` workloads, each a kind and a `namespace/name`, need not come back.
    """
    before = _begin(cluster)
    cluster.kubelets.silent.update(nodes)
    _wait_until_tainted(cluster, nodes, grace_seconds)
    for pod in cluster.step()["Pod"]:
        if node_of(pod) in nodes and pod["metadata"].get("finalizers"):
            # Unready since long ago, so that its Job's back-off is over, as it is after five minutes of toleration.
            cluster.kubelets.report(pod, pod["status"]["phase"], ready=False)
    # The lifecycle controller has done its part. Each restart would have it lift its taints and set them again.
    cluster.controllers.start(TAINT_EVICTION)
    doomed = {pod["metadata"]["uid"] for pod in before["Pod"] if key_of(pod) in to_delete}

    def delete(view):
        for pod in view["Pod"]:
            if pod["metadata"]["uid"] in doomed and is_terminating(pod):
                cluster.kubelets.delete_by_force(pod)

    return _end_loss(cluster, before, lambda view: judging.pods_missing(before, view, nodes, excused), delete, excused)


def delete_nodes(cluster, nodes):
    """Delete the Nodes, and at once end their pods, as the pod garbage collector would after a fixed minute."""
    before = _begin(cluster)
    cluster.kubelets.silent.update(nodes)
    for name in nodes:
        cluster.api.call("DELETE", f"/api/v1/nodes/{name}")

    def collect(view):
        for pod in view["Pod"]:
            if node_of(pod) in nodes:
                cluster.kubelets.end(pod)

    return _end_loss(cluster, before, lambda view: judging.pods_missing(before, view, nodes), collect)


def roll_out(cluster, release):
    before = _begin(cluster)
    cluster.apply(release)
    view = cluster.settle(lambda view: not judging.rollouts_unfinished(before, view))
    _check_quotas(before, view)
    return judging.rollouts_unfinished(before, view)


def add_fleet(cluster, nodes, first, workloads):
    """Create the nodes, then the DaemonSets in `first`, and then the workloads in their order.

    Pods that are pending already meet the nodes one by one, each once its DaemonSet pods run.
    """
    before = _begin(cluster)
    has_pending_pods = any(map(is_unscheduled, before["Pod"]))
    if nodes:
        cluster.apply([node | {"spec": node["spec"] | {"unschedulable": has_pending_pods}} for node in nodes])
        cluster.settle(judging.nodes_are_ready)
    if first:
        cluster.apply(first)
        cluster.settle(lambda _: True)
    if nodes and has_pending_pods:
        for node in nodes:
            cluster.apply([node])
            cluster.settle(lambda _: True)
    cluster.apply(workloads)
    bare_pods = [pod for pod in before["Pod"] if not controller_of(pod)]
    bare_pods += [obj for obj in workloads if obj["kind"] == "Pod"]
    view = cluster.settle(lambda view: not judging.pods_not_running(view, bare_pods))
    return judging.pods_not_running(view, bare_pods)


def _check_quotas(before, after):
    if judging.is_quota_overrun(before, after):
        raise QuotaRaceError


def _begin(cluster):
    cluster.kubelets.ended.clear()
    return cluster.step().freeze()


def _end_loss(cluster, before, complaints, act, excused=()):
    def preempted():
        return judging.pods_preempted(pod for pod in cluster.kubelets.ended if before.workload_of(pod) not in excused)

    def is_decided(view):
        if preempted():
            return True
        return not complaints(view) and not judging.may_yet_preempt(view)

    view = cluster.settle(is_decided, act)
    _check_quotas(before, view)
    return preempted() + complaints(view)


def _evict(api, pod):
    metadata = pod["metadata"]
    options = {"preconditions": {"uid": metadata["uid"]}}
    eviction = resource("policy/v1", "Eviction", metadata["name"], metadata["namespace"], deleteOptions=options)
    try:
        api.call("POST", f"{path_of('Pod', pod)}/eviction", eviction)
    except RefusalError as refusal:
        if refusal.status not in EVICTION_REFUSALS:
            raise


def _wait_until_tainted(cluster, dead, grace_seconds):
    """Send the heartbeats of the other nodes, until the node lifecycle controller has marked the dead and their pods.

    Evictions start only after that, as they do in a real cluster, where pods tolerate the taint for five minutes.
    """
    cluster.controllers.start(node_grace_seconds=grace_seconds)
    next_heartbeat = 0.0
    for view in cluster.steps():
        if time.monotonic() >= next_heartbeat:
            next_heartbeat = time.monotonic() + grace_seconds / HEARTBEATS_PER_GRACE_PERIOD
            cluster.kubelets.send_heartbeats(view.nodes.keys())
        effects = ("NoSchedule", "NoExecute")
        is_tainted = all(has_taint(view.nodes[name], UNREACHABLE, effect) for name in dead for effect in effects)
        if is_tainted and not any(is_ready(pod) for pod in view["Pod"] if node_of(pod) in dead):
            break
    cluster.controllers.stop()
    if not all(is_ready(node) for name, node in cluster.step().nodes.items() if name not in dead):
        raise LateHeartbeatError
