"""Run kube-scheduler on a cluster and report what it did.

Pending pods are tried by priority, then in the order of the input, under the first profile of the
KubeSchedulerConfiguration among the objects, if there is one. Preemption is off.
"""

import contextlib
import http.server
import json
import re
import threading
import time
from dataclasses import dataclass

from tests.kube.control_plane import LOOPBACK, Client, Program, free_port
from tests.oracle import World
from tests.oracle.objects import key_of

ATTEMPT_LINE = re.compile(r'"Attempting to schedule pod".* pod="(\S+)"')
SCORE_LINE = re.compile(r'"Plugin scored node for pod".* plugin="(\w+)" node="(\S+)" score=(\d+)')
REFUSAL_LINE = re.compile(r'"Unable to schedule pod; no fit; waiting".* err=(".*")')
BOUND_LINE = re.compile(r'"Successfully bound pod to node".* pod="(\S+)" node="(\S+)"')
# The log levels at which the scheduler tells of each attempt, and of each score.
ATTEMPTS, SCORES = 3, 10


@dataclass
class Run:
    """`bind_seconds` runs from the first attempt to the last binding. It and `peak_bytes` come from polling."""

    algorithm_seconds: float
    bind_seconds: float
    peak_bytes: int
    log: str


def schedule(plane, objects, all_nodes=False, timeout=3600):
    """The placements and the `Run` of a scheduler with no logging. Above 100 nodes it scores a sample by default."""
    order = _queue_order(objects)
    _load(plane, objects, order)
    run = _run(plane, objects, len(order), 0, timeout, quiet=1.5, pause=0.25, all_nodes=all_nodes)
    hosts = plane.bindings()
    return [{"pod": pod, "node": hosts[pod]} for pod in order if pod in hosts], run


def trace(plane, objects, timeout=120):
    """Each attempt in order: `pod`, `feasible` (sorted nodes), `scores`, and either `node` or `message`.

    `scores` maps each plugin to its weighted score for each of `feasible`. A lone feasible node is not scored.
    """
    order = _queue_order(objects)
    _load(plane, objects, order)
    return _attempts(_run(plane, objects, len(order), SCORES, timeout).log)


def verify(plane, objects, placements, top_scored=False, timeout=3600):
    """A sentence on the first step of a plan that the filters refuse at its turn; an empty list if there is none.

    With `top_scored`, which suits small clusters, a step must also take a node that has the highest score.
    """
    plan = {row["pod"]: row["node"] for row in placements}
    if len(plan) < len(placements) or plan.keys() - World(objects).pending.keys():
        return ["the plan repeats a pod, or names one that is not pending"]
    if not plan:
        return []
    _load(plane, objects, list(plan))
    with _steering(plan) as extender:
        run = _run(plane, objects, len(plan), SCORES if top_scored else ATTEMPTS, timeout, extenders=[extender])
    attempts = iter(_attempts(run.log))
    for pod, node in plan.items():
        attempt = next(attempts, {})
        if attempt.get("pod") != pod:
            return [f"{pod} was not tried at its turn"]
        if attempt.get("node") != node:
            return [f"{pod} was refused on {node}: {attempt.get('message') or 'it went to ' + attempt['node']}"]
        totals = {name: sum(row[i] for row in attempt["scores"].values()) for i, name in enumerate(attempt["feasible"])}
        if totals[node] < max(totals.values()):
            return [f"{pod} took {node}, which is not top-scored: {totals}"]
    return []


def _queue_order(objects):
    pending = World(objects).pending
    return sorted(pending, key=lambda name: -pending[name].priority)


def _load(plane, objects, order):
    """Load the cluster with only the pending pods of `order`. A distinct priority for each fixes their turns."""
    pending = {key_of(obj): obj for obj in objects if obj["kind"] == "Pod" and not obj["spec"].get("nodeName")}
    queued = [
        {**pending[name], "spec": {**pending[name]["spec"], "priority": -rank, "schedulerName": "default-scheduler"}}
        for rank, name in enumerate(order)
    ]
    plane.load([obj for obj in objects if obj["kind"] != "Pod" or obj["spec"].get("nodeName")] + queued)


def _configuration(plane, objects, extenders, all_nodes):
    profile = next((obj["profiles"][0] for obj in objects if obj["kind"] == "KubeSchedulerConfiguration"), {})
    # No preemption, and no waiting for volumes that nothing will provision.
    off = {point: {"disabled": [{"name": "*"}]} for point in ("postFilter", "preBind")}
    return {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(plane.kubeconfig), "qps": 5000, "burst": 5000},
        "leaderElection": {"leaderElect": False},
        "percentageOfNodesToScore": 100 if all_nodes else 0,
        "extenders": extenders,
        "profiles": [{**profile, "schedulerName": "default-scheduler", "plugins": profile.get("plugins", {}) | off}],
    }


def _run(plane, objects, count, level, timeout, quiet=0.05, pause=0.1, extenders=(), all_nodes=True):
    """Run a scheduler until it has bound `count` pods, or has tried them all and bound none for `quiet` seconds."""
    port, path = free_port(), plane.folder / "scheduler.json"
    path.write_text(json.dumps(_configuration(plane, objects, extenders, all_nodes)))
    flags = [
        f"--config={path}",
        f"--bind-address={LOOPBACK}",
        f"--secure-port={port}",
        f"--cert-dir={plane.folder}",
        "--authorization-always-allow-paths=/metrics",
        f"--vmodule=schedule_one={level}",
    ]
    progress = _Progress(Client(port, plane.folder / "kube-scheduler.crt"))
    with Program(plane.folder, "kube-scheduler", *flags) as scheduler:
        scheduler.wait_until(lambda: progress.settled(count, quiet), timeout, pause)
        progress.metrics.hang_up()
    return Run(progress.algorithm_seconds, progress.bind_seconds, progress.peak_bytes, scheduler.log.read_text())


class _Progress:
    """Follows a scheduler through its metrics."""

    def __init__(self, metrics):
        self.metrics, self.algorithm_seconds, self.bind_seconds, self.peak_bytes = metrics, 0.0, 0.0, 0
        self._bound, self._started, self._changed = -1, None, 0.0

    def settled(self, count, quiet):
        text, now = self.metrics.call("GET", "/metrics"), time.monotonic()

        def total(pattern):
            return sum(map(float, re.findall(rf"^{pattern}\S* (\S+)$", text, re.MULTILINE)))

        bound = total(r'scheduler_schedule_attempts_total\S*result="scheduled"')
        parked = total(r'scheduler_pending_pods\{queue="(?:unschedulable|gated)"')
        if self._started is None and bound + parked:
            self._started = now
        if bound != self._bound:
            self._bound, self._changed = bound, now
            self.bind_seconds = now - (self._started or now)
        self.algorithm_seconds = total("scheduler_scheduling_algorithm_duration_seconds_sum")
        self.peak_bytes = max(self.peak_bytes, int(total("process_resident_memory_bytes")))
        return bound >= count or (bound + parked >= count and now - self._changed > quiet)


def _attempts(log):
    """Attempts follow one another in the log. Only the bindings, which come later, are out of order."""
    hosts, attempts = dict(BOUND_LINE.findall(log)), []
    _, *parts = ATTEMPT_LINE.split(log)
    for pod, lines in zip(parts[::2], parts[1::2], strict=True):
        if refusal := REFUSAL_LINE.search(lines):
            attempts.append({"pod": pod, "message": json.loads(refusal[1]), "feasible": [], "scores": {}})
            continue
        if pod not in hosts:
            break  # The scheduler was stopped during this attempt.
        rows, scores = sorted(SCORE_LINE.findall(lines)), {}
        for plugin, _, score in rows:
            scores.setdefault(plugin, []).append(int(score))
        feasible = sorted({hosts[pod], *(node for _, node, _ in rows)})
        attempts.append({"pod": pod, "node": hosts[pod], "feasible": feasible, "scores": scores})
    return attempts


@contextlib.contextmanager
def _steering(plan):
    """Serve a scheduler extender that outscores all else for each pod's node in `plan`, and yield its settings."""

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version, wbufsize, disable_nagle_algorithm = "HTTP/1.1", -1, True

        def do_POST(self):
            pod = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["Pod"]
            body = json.dumps([{"Host": plan[key_of(pod)], "Score": 10}]).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer((LOOPBACK, 0), Handler) as server:
        server.handle_error = lambda *_: None  # The scheduler is killed with its connection open.
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            address = f"http://{LOOPBACK}:{server.server_port}"
            yield {"urlPrefix": address, "prioritizeVerb": "prioritize", "weight": 1000, "nodeCacheCapable": True}
        finally:
            server.shutdown()
