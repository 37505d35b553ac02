"""A pod that is applied over one that exists."""

from __future__ import annotations

from podfit.encoding.model import Template
from podfit.encoding.spec import GPU
from podfit.events.pods import PodRun
from podfit.events.waking import BoundPodChanged, OwnUpdate
from podfit.scenarios.over_time.applying import NewPod
from podfit.simulation.admission import FINAL_PHASES
from podfit.simulation.cluster import SimulatedCluster


def update_pod(cluster: SimulatedCluster, pod: PodRun, new: NewPod) -> None:
    """A pod is applied over its namesake. It stays where it is, on its node or in the queue."""
    old = pod.template
    if new.pod.template != old and pod not in cluster.terminations.stuck:
        if pod.node and pod.host:
            _update_in_place(cluster, pod, new)
        else:
            _set_source(cluster, pod, new)
        cluster.volcano.pod_updated(pod)
        if pod.waiting:
            cluster.queueing.enqueue(pod)
            if pod.entry:
                cluster.queue.notify(OwnUpdate(old, pod.template), cluster.now, only=pod.entry)
        cluster.history.note_change("Updated", pod.name, pod.node)
    if new.pod.phase in FINAL_PHASES:
        cluster.end(pod, new.pod.phase.lower())


def _update_in_place(cluster: SimulatedCluster, pod: PodRun, new: NewPod) -> None:
    """For a pod on a node. The update is dropped if the node has no room for it."""
    old_source = pod.source
    old = pod.template
    host = pod.host
    devices = pod.devices
    _set_source(cluster, pod, new)
    if cluster.kubelets.refusal(pod, host):
        cluster.warnings.add("An update was dropped, as the pod's node has no room for it, for {}.", pod.name)
        _set_source(cluster, pod, old_source)
    cluster.occupancy.occupy(pod, host, devices if _gpus(old) == _gpus(pod.template) else 0)
    cluster.meters.count_pod(old, cluster.nodes[host], -1)
    cluster.meters.count_pod(pod.template, cluster.nodes[host], 1)
    cluster.queue.notify(BoundPodChanged(old, pod.template), cluster.now)


def _set_source(cluster: SimulatedCluster, pod: PodRun, new: NewPod) -> None:
    """Gives a pod another spec. It takes up no room afterwards."""
    cluster.release([pod])
    cluster.occupancy.remove(pod)
    cluster.admission.release(pod.source)
    cluster.gangs.leave(pod)
    pod.source = new
    pod.template = new.pod.template
    cluster.gangs.join(pod)
    cluster.admission.charge(new, exists=True)
    cluster.occupancy.add(pod)


def _gpus(template: Template) -> object:
    return template.spec.gpu_share, dict(template.spec.requests).get(GPU)
