"""Run an exported script with the real kubectl, play its user, and judge what it did by the API's objects."""

import contextlib
import json
import os
import re
import signal
import subprocess
from collections import Counter
from dataclasses import dataclass

from tests.live import judging
from tests.live.actions import CORDONED
from tests.live.cluster import POLL_SECONDS
from tests.live.view import has_taint, is_daemon, is_ready, is_running, is_terminating, name_of, node_of
from tests.oracle.objects import key_of

STEP_TIMEOUT_SECONDS = 40
"""For the script's own waits. The stand-ins act within a moment, so only a busy machine needs this long."""


@dataclass(frozen=True)
class ScriptRun:
    status: int
    output: str


def run_script(cluster, path, *options, act=None):
    """Run it to its end while the stand-ins act. `act(view, process, output)` is called at every step."""
    timeouts = [f"--timeout={STEP_TIMEOUT_SECONDS}", f"--user-timeout={STEP_TIMEOUT_SECONDS}"]
    log = path.with_suffix(".log")
    with log.open("w") as file:
        process = subprocess.Popen(
            [path, *timeouts, *options],
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            env=os.environ | cluster.environment,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job inherits it ignored.
        )
    try:
        while process.poll() is None:
            view = cluster.step()
            if act:
                act(view, process, log.read_text())
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(POLL_SECONDS)
    finally:
        process.kill()
        process.wait()
    return ScriptRun(process.returncode, log.read_text())


class User:
    """Stands in for the user, who adds and deletes nodes and applies workloads when the script's output says so."""

    def __init__(self, cluster, batches=(), workloads=()):
        """`batches` holds the Node manifests of each wave that adds any."""
        self._workloads = workloads
        self._cluster = cluster
        self._batches = list(batches)
        self._lines_read = 0
        self._deleted = set()
        self.complaints = []
        self.most_nodes = len(cluster.view.nodes)

    def __call__(self, view, process, output):
        lines = output.split("\n")[:-1]
        for line in lines[self._lines_read :]:
            if line.endswith("Wait until the new nodes are ready"):
                self._add(self._batches.pop(0))
            if doomed := re.match(r"  Delete these nodes now: (.*)", line):
                self._delete(doomed[1].split())
            if wanted := re.match(r"  Apply these workloads now: (.*)", line):
                names = [each.rpartition("/")[2] for each in wanted[1].split()]
                self._cluster.apply([each for each in self._workloads if name_of(each) in names])
        self._lines_read = len(lines)
        self.collect_pods(view)

    def _add(self, nodes):
        for node in nodes:
            self._cluster.api.call("POST", "/api/v1/nodes", node)
        self.most_nodes = max(self.most_nodes, len(self._cluster.step().nodes))

    def _delete(self, names):
        self.complaints += nodes_not_emptied(self._cluster.step(), names)
        for name in names:
            self._cluster.api.call("DELETE", f"/api/v1/nodes/{name}")
        self._deleted.update(names)

    def collect_pods(self, view):
        """As the pod garbage collector does for the pods of a deleted Node."""
        for pod in view["Pod"]:
            if node_of(pod) in self._deleted:
                self._cluster.kubelets.delete_by_force(pod)


class PodHistory:
    """Every change to a pod from now on. It is read from the API server afterwards, so that no moment is missed."""

    def __init__(self, cluster):
        self._api = cluster.api
        self.before = cluster.step().freeze()
        listed = json.loads(self._api.call("GET", "/api/v1/pods"))
        self._first_pods = listed["items"]
        self._revision = listed["metadata"]["resourceVersion"]

    def moments(self):
        """The pods at the start, and after each change."""
        pods = {pod["metadata"]["uid"]: pod for pod in self._first_pods}
        yield list(pods.values())
        text = self._api.call("GET", f"/api/v1/pods?watch=1&resourceVersion={self._revision}&timeoutSeconds=1")
        for event in map(json.loads, text.splitlines()):
            pod = event["object"]
            pods[pod["metadata"]["uid"]] = pod
            if event["type"] == "DELETED":
                del pods[pod["metadata"]["uid"]]
            yield list(pods.values())


def budgets_broken(before, moments):
    """The budgets that at some moment had fewer healthy pods than they ask for, and than they had at the start."""
    complaints = []
    for budget in before["PodDisruptionBudget"]:
        counts = [sum(_is_healthy(pod) and _selects(budget, pod) for pod in pods) for pods in moments]
        if min(counts) < min(budget["status"]["desiredHealthy"], counts[0]):
            complaints.append(f"the budget {key_of(budget)} was down to {min(counts)} healthy pods")
    return complaints


def moved_together(before, moments, excused=()):
    """The workloads, but for the `excused`, that at some moment lacked more than one of their healthy pods."""
    counts = [
        Counter(before.workload_of(pod) for pod in pods if _is_healthy(pod) and _is_tenant(pod)) for pods in moments
    ]
    lacking = {workload for each in counts for workload, count in (counts[0] - each).items() if count > 1}
    return [f"{kind} {name} lacked several pods at once" for kind, name in sorted(lacking - set(excused))]


def _is_healthy(pod):
    return is_ready(pod) and not is_terminating(pod)


def _is_tenant(pod):
    """Neither a node's own pod nor a placeholder."""
    return not is_daemon(pod) and pod["spec"]["priority"] >= 0


def _selects(budget, pod):
    wanted = budget["spec"]["selector"]["matchLabels"].items()
    is_neighbour = budget["metadata"]["namespace"] == pod["metadata"]["namespace"]
    return is_neighbour and wanted <= pod["metadata"].get("labels", {}).items()


def nodes_not_emptied(view, names):
    complaints = [f"{name} is not cordoned" for name in names if not view.nodes[name]["spec"].get("unschedulable")]
    left = [pod for pod in view["Pod"] if node_of(pod) in names and not is_daemon(pod)]
    return complaints + [f"{key_of(pod)} is still on {node_of(pod)}" for pod in left]


def cordoned_nodes(view):
    return sorted(name_of(node) for node in view["Node"] if node["spec"].get("unschedulable"))


def pods_left_pending(before, after, excused=()):
    """The workloads, but for the `excused`, that have more pods waiting than they had."""

    def waiting(view):
        return Counter(view.workload_of(pod) for pod in view["Pod"] if not is_running(pod) and _is_tenant(pod))

    more = waiting(after) - waiting(before)
    return [f"{kind} {name} has a pod left Pending" for kind, name in sorted(more.keys() - set(excused))]


def pods_not_admitted(view, workloads):
    running = Counter(view.workload_of(pod) for pod in view["Pod"] if is_running(pod))
    short = [each for each in workloads if running[each["kind"], key_of(each)] < each["spec"]["replicas"]]
    return [f"{each['kind']} {key_of(each)} was not admitted" for each in short]


def judge(cluster, history, run, drained=(), excused=(), act=None):
    """What every script must leave behind: its `drained` nodes empty and alone cordoned, and the workloads whole.

    The `excused` workloads, each a kind and a `namespace/name`, are those that the plan evicts for good.
    """
    if run.status:
        return [f"the script ended with {run.status}: {run.output[run.output.find('Stopped') :].strip()}"]
    before = history.before
    after = cluster.settle(_taints_follow_cordons, act)
    moments = list(history.moments())
    others = set(cordoned_nodes(after)) - set(cordoned_nodes(before)) - set(drained)
    return [
        *nodes_not_emptied(after, drained),
        *(f"{name} is left cordoned" for name in sorted(others)),
        *budgets_broken(before, moments),
        *moved_together(before, moments, excused),
        *judging.pods_preempted(pod for pods in moments for pod in pods if before.workload_of(pod) not in excused),
        *judging.pods_missing(before, after, excused=excused),
        *pods_left_pending(before, after, excused),
    ]


def _taints_follow_cordons(view):
    return cordoned_nodes(view) == sorted(name_of(n) for n in view["Node"] if has_taint(n, CORDONED, "NoSchedule"))
