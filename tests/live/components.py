"""The real kube-scheduler and kube-controller-manager, and whether they have work in hand."""

import json
import re
from collections import Counter

from tests.kube.control_plane import LOOPBACK, Client, Program, free_port
from tests.live.view import is_unscheduled

CONTROLLERS = (
    "daemonset-controller",
    "deployment-controller",
    "disruption-controller",
    "job-controller",
    "persistentvolume-binder-controller",
    "replicaset-controller",
    "resourcequota-controller",
    "statefulset-controller",
)
NODE_LIFECYCLE = "node-lifecycle-controller"
TAINT_EVICTION = "taint-eviction-controller"
WORK_QUEUES = {
    "DaemonSet": ["daemonset"],
    "Deployment": ["deployment"],
    "Job": ["job"],
    "Node": ["node_lifecycle_controller", "noexec_taint_node"],
    "PodDisruptionBudget": ["disruption"],
    "ReplicaSet": ["replicaset"],
    "ResourceQuota": ["resourcequota_primary", "resourcequota_priority"],
    "StatefulSet": ["statefulset"],
}
START_SECONDS = 300


class Component:
    """A program of the control plane that can be started again and again."""

    name = ""

    def __init__(self, plane):
        self._plane = plane
        self._program = None
        self._client = None
        self._flags = ()

    def stop(self):
        if self._program:
            self._client.hang_up()
            self._program.__exit__()
            self._program = None

    def restart(self):
        self._start(*self._flags)

    def _start(self, *flags):
        self.stop()
        self._flags = flags
        port = free_port()
        certificate = self._plane.folder / "apiserver.crt"
        serving = [
            f"--bind-address={LOOPBACK}",
            f"--secure-port={port}",
            f"--tls-cert-file={certificate}",
            f"--tls-private-key-file={certificate.with_suffix('.key')}",
            "--authorization-always-allow-paths=/metrics",
        ]
        self._client = Client(port, certificate)
        self._program = Program(self._plane.folder, self.name, *serving, *flags)

    def _metric_reader(self):
        """Scrape once. The function that is returned gives a metric's value for each value of one label."""
        scrapes = []

        def scrape():
            scrapes.append(self._client.call("GET", "/metrics"))
            return True

        self._program.wait_until(scrape, START_SECONDS)

        def read(metric, label):
            rows = re.findall(rf'^{metric}{{{label}="([^"]*)"}} (\S+)$', scrapes[0], re.MULTILINE)
            return Counter({key: float(value) for key, value in rows})

        return read


class Scheduler(Component):
    """With the default profile."""

    name = "kube-scheduler"

    def start(self):
        configuration = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(self._plane.kubeconfig), "qps": 5000, "burst": 5000},
            "leaderElection": {"leaderElect": False},
            "podMaxBackoffSeconds": 1,
        }
        path = self._plane.folder / "scheduler.json"
        path.write_text(json.dumps(configuration))
        self._start(f"--config={path}")

    def is_idle(self, view):
        """Whether it has tried every pod of its own that has no node, and set it aside as unschedulable."""
        waiting = sum(
            is_unscheduled(pod) and pod["spec"]["schedulerName"] == "default-scheduler" for pod in view["Pod"]
        )
        return not waiting or self._metric_reader()("scheduler_pending_pods", "queue")["unschedulable"] == waiting


class ControllerManager(Component):
    name = "kube-controller-manager"

    def start(self, node_controller=NODE_LIFECYCLE, node_grace_seconds=None):
        """Start the `CONTROLLERS` and one more. Without `node_grace_seconds`, nodes need no heartbeats."""
        controllers = (*CONTROLLERS, node_controller)
        self._start(
            f"--kubeconfig={self._plane.kubeconfig}",
            f"--controllers={','.join(controllers)}",
            "--leader-elect=false",
            "--kube-api-qps=5000",
            "--kube-api-burst=5000",
            "--pvclaimbinder-sync-period=2s",
            "--node-eviction-rate=100",
            f"--node-monitor-period={'200ms' if node_grace_seconds else '5s'}",
            f"--node-monitor-grace-period={node_grace_seconds or 86400}s",
        )

    def is_idle(self, view):
        """Whether the controller of each kind in the cluster has begun, and has finished all that it had queued."""
        read = self._metric_reader()
        added = read("workqueue_adds_total", "name")
        finished = read("workqueue_work_duration_seconds_count", "name")
        have_begun = all(any(added[name] for name in names) for kind, names in WORK_QUEUES.items() if view[kind])
        return have_begun and not added - finished
