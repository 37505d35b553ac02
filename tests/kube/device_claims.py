"""Check device claims against the real kube-scheduler. Exits 1 on any disagreement.

Many clusters share one scheduler. In each round every cluster gets one more pod, so that no two of its pods are being
bound at once. No controller runs, so the claims of a pod's templates are made here.
"""

import argparse
import json
import signal
import sys
import zlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import zip_longest

import podfit
from tests import builders as b
from tests.devices.builders import API
from tests.devices.clusters import cluster
from tests.kube.conformance import at_turn_of
from tests.kube.control_plane import LOOPBACK, ROUTES, ControlPlane, Program
from tests.kube.recordings import FOLDER
from tests.kube.referee import SCORES, _attempts
from tests.oracle.objects import dig, key_of

GATES = "--feature-gates=" + ",".join(
    f"DRA{name}=true" for name in ("ExtendedResource", "PartitionableDevices", "DeviceTaints", "ConsumableCapacity")
)
"""What is on by default from Kubernetes 1.36."""
RECORDING = FOLDER / "device-claims.json"
POLICIES = ("kube", "optimal")


def control_plane():
    return ControlPlane(server_flags=[GATES, "--runtime-config=resource.k8s.io/v1alpha3=true"])


def is_pending(obj):
    return obj["kind"] == "Pod" and "nodeName" not in obj["spec"]


def with_own_claims(pod, objects):
    """The claims that the pod's templates stand for, and the pod that names those."""
    templates = {obj["metadata"]["name"]: obj for obj in objects if obj["kind"] == "ResourceClaimTemplate"}
    claims = []
    entries = []
    for entry in pod["spec"].get("resourceClaims", ()):
        if template := templates.get(entry.get("resourceClaimTemplateName")):
            name = f"{pod['metadata']['name']}-{entry['name']}"
            claims.append(
                b.resource(API, "ResourceClaim", name, pod["metadata"]["namespace"], spec=template["spec"]["spec"])
            )
            entry = {"name": entry["name"], "resourceClaimName": name}
        entries.append(entry)
    return claims, {**pod, "spec": {**pod["spec"], "resourceClaims": entries}}


def schedule_in_turn(plane, clusters, queues):
    """Pod -> its attempt, as `referee.trace` has it. A queue holds the pods to create in a cluster, in order."""
    objects = [obj for each in clusters for obj in each if not is_pending(obj)]
    turns = []
    for each, queue in zip(clusters, queues, strict=True):
        made = [with_own_claims(pod, each) for pod in queue]
        objects += [claim for claims, _ in made for claim in claims]
        turns.append([pod for _, pod in made])
    plane.load(objects)
    configuration = plane.folder / "claims-scheduler.json"
    settings = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(plane.kubeconfig), "qps": 5000, "burst": 5000},
        "leaderElection": {"leaderElect": False},
        "percentageOfNodesToScore": 100,
        "profiles": [{"plugins": {"postFilter": {"disabled": [{"name": "*"}]}}}],
    }
    configuration.write_text(json.dumps(settings))
    flags = [f"--config={configuration}", f"--bind-address={LOOPBACK}", "--secure-port=0", GATES]
    with Program(plane.folder, "kube-scheduler", *flags, f"--vmodule=schedule_one={SCORES}") as scheduler:
        for pods in zip_longest(*turns):
            _one_round(plane, scheduler, [pod for pod in pods if pod])
    return {each["pod"]: each for each in _attempts(scheduler.log.read_text())}


def _one_round(plane, scheduler, pods):
    """Create the pods, wait for each verdict, and delete those that were refused."""

    def path(pod):
        return ROUTES["Pod"][0].format(pod["metadata"]["namespace"])

    def unbound():
        return json.loads(plane.api.call("GET", "/api/v1/pods?fieldSelector=spec.nodeName="))["items"]

    def is_refused(pod):
        return any(each["reason"] == "Unschedulable" for each in dig(pod, "status", "conditions", default=[]))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda pod: plane.api.call("POST", path(pod), pod), pods))
    scheduler.wait_until(lambda: all(map(is_refused, unbound())), 90, pause=0.3)
    for pod in unbound():
        plane.api.call("DELETE", f"{path(pod)}/{pod['metadata']['name']}?gracePeriodSeconds=0")


def disagreements(objects, attempts):
    """Follow the attempts on one cluster. At each, compare the feasible nodes, and why the others refuse."""
    found = []
    placements = {}
    for attempt in attempts:
        pod = attempt["pod"]
        others = [obj for obj in objects if is_pending(obj) and key_of(obj) in placements]
        loaded = podfit.load(b.as_list(at_turn_of(pod, objects) + others)).bind(placements)
        feasible = sorted(row["node"] for row in podfit.explain(loaded, pod).to_dict()["nodes"] if row["feasible"])
        if feasible != attempt["feasible"]:
            found.append(f"{pod}: podfit has the nodes {feasible}, and kube-scheduler {attempt['feasible']}")
        if "node" in attempt:
            placements[pod] = attempt["node"]
        elif not feasible:
            (row,) = podfit.place(loaded, policy="kube", fixes=False).to_dict()["unplaced"]
            if _reasons(row["message"]) != _reasons(attempt["message"]):
                found.append(f"{pod}: podfit says {row['message']!r}, and kube-scheduler {attempt['message']!r}")
    return found


def _reasons(message):
    """Without the nodes of the other clusters."""
    return [each for each in message.partition(": ")[2].rstrip(".").split(", ") if "affinity/selector" not in each]


def _pinned(objects, policy):
    """The pods of a policy's plan in its order, each held to its node."""
    pods = {key_of(obj): obj for obj in objects if is_pending(obj)}
    plan = podfit.place(podfit.load(*objects), policy=policy, fixes=False, deterministic=True, time_limit=0.3)
    rows = plan.to_dict()["placements"]
    return [
        {**pods[row["pod"]], "spec": {**pods[row["pod"]]["spec"], "nodeSelector": {b.HOST: row["node"]}}}
        for row in rows
    ]


def _lost_a_race(trace):
    """Whether a pod passed the filters, failed to bind, and left its claim behind. Such a cluster is not compared.

    The scheduler would delete the claim and try again in PostFilter, which is off here.
    """
    return any("cannot schedule extended resource claim" in each.get("message", "") for each in trace)


def check(plane, seeds):
    """The sentences of disagreement, counts of what was compared, and the attempts of each seed."""
    free = [cluster(seed, f"s{seed}") for seed in seeds]
    planned = [(cluster(seed, f"s{seed}-{policy}"), policy) for seed in seeds for policy in POLICIES]
    queues = [list(filter(is_pending, objects)) for objects in free]
    plans = [_pinned(objects, policy) for objects, policy in planned]
    attempts = schedule_in_turn(plane, free + [objects for objects, _ in planned], queues + plans)
    traces = {
        seed: [{key: value for key, value in attempts[key_of(pod)].items() if key != "scores"} for pod in queue]
        for seed, queue in zip(seeds, queues, strict=True)
    }
    compared = [(objects, traces[seed]) for seed, objects in zip(seeds, free, strict=True)]
    found = [each for objects, trace in compared if not _lost_a_race(trace) for each in disagreements(objects, trace)]
    of_plans = [[attempts[key_of(pod)] for pod in plan] for plan in plans]
    steps = [each for trace in of_plans if not _lost_a_race(trace) for each in trace]
    found += [f"{each['pod']} was refused on its node: {each['message']}" for each in steps if "node" not in each]
    counts = Counter(
        clusters=len(free), attempts=sum(map(len, queues)), placements=len(steps), disagreements=len(found)
    )
    counts["messages"] = sum("message" in each for trace in traces.values() for each in trace)
    return found, counts, traces


def checksum(seed):
    return zlib.crc32(json.dumps(cluster(seed, f"s{seed}"), sort_keys=True).encode())


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.kube.device_claims", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=int, default=120, help="how many seeds")
    parser.add_argument("--record", action="store_true", help="also save the attempts, for the default tests")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # So that the control plane is stopped too.
    totals = Counter()
    recorded = []
    seeds = range(options.first, options.first + options.seeds)
    with control_plane() as plane:
        for start in range(0, len(seeds), 20):
            found, counts, traces = check(plane, seeds[start : start + 20])
            totals.update(counts)
            recorded += [{"seed": seed, "checksum": checksum(seed), "attempts": each} for seed, each in traces.items()]
            print(*found, f"{totals['clusters']} clusters done", sep="\n", flush=True)
    if options.record:
        RECORDING.write_text("[\n" + ",\n".join(json.dumps(each, separators=(",", ":")) for each in recorded) + "\n]\n")
    print(", ".join(f"{count:,} {name}" for name, count in totals.items()))
    return bool(totals["disagreements"])


if __name__ == "__main__":
    sys.exit(main())
