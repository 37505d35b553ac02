"""How long simulations take: `python -m benchmarks.simulation [DATA_FOLDER]`.

It replays the openb trace and ITP's largest, sizes a fleet for a wait, and doubles made-up histories to show how time
grows. Times include reading the input. With `--policies` it compares the waits under each scheduler on the ITP traces.
`--backlogs` times each kind of backlog under each policy and queue, and `--dumps` events on lived-in clusters; those
times leave out reading.
"""

import argparse
import csv
import math
import random
import time
from functools import partial
from itertools import product
from pathlib import Path

import polars as pl

import podfit
from benchmarks import histories
from benchmarks.data_tools import made
from benchmarks.histories import GPU_NODE
from podfit.garbage_collection import collect_rarely

SIX_NODES = {**GPU_NODE, "count": 6}
USUAL_HOURS = (1, 4, 12, 24, 72, 168)
MOST_ALLOCATED = {"type": "MostAllocated", "resources": [{"name": "nvidia.com/gpu", "weight": 1}]}
PACKING = {
    "apiVersion": "kubescheduler.config.k8s.io/v1",
    "kind": "KubeSchedulerConfiguration",
    "profiles": [{"pluginConfig": [{"name": "NodeResourcesFit", "args": {"scoringStrategy": MOST_ALLOCATED}}]}],
}


def workload(version, kind, name, duration=None, **spec):
    metadata = {"labels": {"app": name}, "annotations": {"podfit/duration": str(duration)} if duration else {}}
    containers = [{"name": "main", "image": "app", "resources": {"requests": {"cpu": "1", "memory": "1Gi"}}}]
    spec["template"] = {"metadata": metadata, "spec": {"containers": containers}}
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def services(count):
    """Twenty Deployments of about 50 pods scale up and down, while nodes are cordoned, lost and brought back."""
    deployments = [workload("apps/v1", "Deployment", f"web{each}", replicas=50) for each in range(20)]
    nodes = [{"kind": "node", "name": f"node{each}", "cpu": 16, "memory": "64Gi"} for each in range(100)]
    events = [{"at": at, "scale": f"web{at % 20}", "replicas": 48 + at * 7 % 6} for at in range(count)]
    for at in range(0, count, 50):
        node = nodes[at // 50 % 100]
        steps = [{"cordon": node["name"]}, {"delete": f"Node/{node['name']}"}, {"apply": node}]
        events += [{"at": at + 10 * number, **step} for number, step in enumerate(steps)]
    return podfit.load(nodes, deployments), events


def gangs(count, gap):
    """Jobs of four pods, each a gang of its own, that arrive `gap` seconds apart."""
    events = []
    for number in range(count):
        job = workload("batch/v1", "Job", f"job{number}", 100 + number % 7 * 30, parallelism=4)
        job["metadata"]["annotations"] = {"scheduling.volcano.sh/group-min-member": "4"}
        events.append({"at": gap * number, "apply": job})
    return podfit.load(nodes={"name": "node", "count": 10, "cpu": 8, "memory": "64Gi"}), events


def backlog(count):
    """Pods of three sizes that all arrive at once."""
    rows = [{"name": f"pod{each}", "cpu": 2 ** (each % 3), "duration": 100 + each * 37 % 400} for each in range(count)]
    return podfit.load(pods=rows, nodes={"name": "node", "count": 10, "cpu": 8, "memory": "64Gi"}), ()


def varied_backlog(count):
    """Jobs that all differ and all arrive at once. A quarter are gangs, and half of those keep to one rack."""
    draw = random.Random(0)
    rows = [
        {"job": f"job{each}", "cpu": f"{8000 + each}m", "gpu": draw.choice([1, 1, 2, 4, 8, 8, 16, 32])}
        | {"duration": draw.randrange(600, 20_000), "required_topology": draw.choice([None, "rack"])}
        for each in range(count)
    ]
    return podfit.load(rows, nodes=[{**GPU_NODE, "name": rack, "count": 8, "rack": rack} for rack in "abcd"]), ()


def itp(path, nodes):
    return podfit.load(path, nodes={**GPU_NODE, "count": nodes}), ()


def measure(name, make, policy):
    wall, cpu = time.perf_counter(), time.process_time()
    cluster, events = make()
    result = podfit.simulate(cluster, events=events, policy=policy)
    wall, cpu, figures = time.perf_counter() - wall, time.process_time() - cpu, result.figures()
    print(
        f"{name:24}{policy:9}{figures['created']:>8,}{figures['attempts']:>12,}{result.solves:>8,}"
        f"{result.jobs['wait'].mean():>13,.1f}{wall:>9.1f}{cpu:>8.1f}",
        flush=True,
    )


def measure_sizing(name, path):
    wall, cpu = time.perf_counter(), time.process_time()
    sized = podfit.size(path, {**GPU_NODE, "price": 1}, wait="p95=1h", deterministic=True)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(f"{name:74}{wall:>9.1f}{cpu:>8.1f}\n\n{sized}")


def cpu_seconds(cluster, **options):
    started = time.process_time()
    podfit.simulate(cluster, **options)
    return time.process_time() - started


def measure_backlogs(sizes, only):
    print(f"{'CPU seconds for so many jobs':84}" + "".join(f"{size:>8,}" for size in sizes))
    for kind, policy, queue in product(histories.BACKLOGS, ("kube", "optimal"), ("backfill", "reserve", "strict")):
        if only in (name := f"{kind}: {policy}, {queue}"):
            times = (cpu_seconds(histories.backlog(kind, size)[0], policy=policy, queue=queue) for size in sizes)
            print(f"{name:84}" + "".join(f"{each:>8.1f}" for each in times), flush=True)


def measure_dumps(data, sizes, only):
    for size in sizes:
        cluster = made(data / "tools/make-dump", "--nodes", size)
        for kind, policy in product(histories.EVENTS, ("kube", "optimal")):
            if only in (name := f"{kind}: {policy}"):
                seconds = cpu_seconds(cluster, events=histories.events_on(cluster, kind), policy=policy)
                print(f"{size:>6,} nodes  {name:22}{seconds:>8.1f} s of CPU", flush=True)


def nodes_for(jobs):
    """As many as are two thirds full on average while the jobs come, and enough for the largest."""
    arrivals, durations, gpus = ([int(job[key]) for job in jobs] for key in ("submission_time", "duration", "num_gpu"))
    end = max(arrivals)
    work = sum(min(took, end - came) * size for came, took, size in zip(arrivals, durations, gpus, strict=True))
    return math.ceil(max(1.5 * work / (end - min(arrivals)), *gpus) / 8)


def with_rough_limits(jobs):
    """Each asks for one to three times what it needs, rounded up to a usual limit."""
    draw = random.Random(0)
    asked = [int(job["duration"]) * draw.uniform(1, 3) for job in jobs]
    limits = [next((hours * 3600 for hours in USUAL_HOURS if hours * 3600 >= each), each) for each in asked]
    return [{**job, "time_limit": round(limit)} for job, limit in zip(jobs, limits, strict=True)]


def compare_policies(paths):
    print("Hours of wait, as p95 / longest; then the p95 of the jobs of under 8 GPUs, and of those of over 8.")
    for path in paths:
        with open(path) as file:
            jobs = list(csv.DictReader(file))
        nodes = {**GPU_NODE, "count": nodes_for(jobs)}
        cluster = podfit.load(jobs, nodes=nodes)
        runs = {
            "kube": (cluster, {}),
            "packing": (cluster.with_scheduler(PACKING), {}),
            "optimal": (cluster, {"policy": "optimal"}),
            "optimal, rough limits": (podfit.load(with_rough_limits(jobs), nodes=nodes), {"policy": "optimal"}),
            "reserve": (cluster, {"queue": "reserve"}),
            "strict": (cluster, {"queue": "strict"}),
        }
        for name, (given, options) in runs.items():
            result = podfit.simulate(given, **options)
            sizes = (result.jobs.filter(test)["wait"] for test in (pl.col("gpus") < 8, pl.col("gpus") > 8))
            by_size = "".join(f"{each.quantile(0.95, 'higher') / 3600:8.1f}" for each in sizes)
            waits = f"{result.p95_wait / 3600:8.1f} / {result.max_wait / 3600:.0f}"
            print(f"{path.stem:12}{nodes['count']:4} nodes  {name:22}{waits:16}{by_size}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=Path("../shared"))
    parser.add_argument("--only", default="", help="run the cases whose names hold this text")
    parser.add_argument("--policies", action="store_true", help="compare the waits, and not the times")
    parser.add_argument("--backlogs", nargs="+", type=int, metavar="JOBS", help="such as 400 1600")
    parser.add_argument("--dumps", nargs="+", type=int, metavar="NODES", help="such as 250 1000 5000")
    options = parser.parse_args()
    collect_rarely()  # As the command does.
    if options.policies:
        paths = sorted((options.data / "traces/itp").glob("*.csv"))
        compare_policies([path for path in paths if options.only in path.name])
        return
    podfit.size, podfit.simulate  # noqa: B018 - Imports are not timed.
    if options.backlogs:
        measure_backlogs(options.backlogs, options.only)
    if options.dumps:
        measure_dumps(options.data, options.dumps, options.only)
    if options.backlogs or options.dumps:
        return
    pods, nodes = (options.data / "traces" / f"openb_{name}.csv" for name in ("pod_list_default", "node_list_all_node"))
    cluster04 = options.data / "traces/itp/cluster04.csv"
    both = ("kube", "optimal")
    cases = [
        ("openb, own nodes", lambda: (podfit.load(nodes, pods), ()), both),
        ("openb, six nodes", lambda: (podfit.load(pods, nodes=SIX_NODES), ()), both),
        *((f"{count:,} scalings", lambda count=count: services(count), both[:1]) for count in (2000, 4000)),
        *((f"{count:,} gangs", lambda count=count: gangs(count, 10), both[:1]) for count in (1000, 2000)),
        *((f"backlog of {count:,} gangs", lambda count=count: gangs(count, 0), both) for count in (500, 1000)),
        *((f"backlog of {count:,} pods", lambda count=count: backlog(count), both) for count in (2000, 4000)),
        *((f"{count:,} varied jobs", partial(varied_backlog, count), both) for count in (1000, 2000, 4000, 8000)),
        *((f"ITP, {count} nodes", partial(itp, cluster04, count), both[:1]) for count in (70, 100)),
    ]
    print(
        f"{'case':24}{'policy':9}{'pods':>8}{'attempts':>12}{'solves':>8}{'mean wait':>13}{'wall, s':>9}{'CPU, s':>8}"
    )
    for name, make, policies in cases:
        for policy in policies if options.only in name else ():
            measure(name, make, policy)
    if options.only in (name := "size --wait p95=1h, ITP cluster02"):
        measure_sizing(name, cluster04.with_stem("cluster02"))


if __name__ == "__main__":
    main()
