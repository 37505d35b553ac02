"""What steered fleets cost over the bound, as a Markdown table: `python -m benchmarks.steering [DATA]`.

DATA has the openb trace and the AWS catalog. Loading is left out of the times.
"""

import argparse
import csv
import random
import time
from pathlib import Path

import podfit
from benchmarks import cases
from tests import builders as build

APPS = ((24, 1), (24, 2), (24, 3), (100, 4), (400, 5))
"""The `nodes` and the seed of each case."""
COLUMNS = (
    "Case",
    "Pods",
    "Pools",
    "Steered, $/h",
    "Times the bound",
    "The same for `kube`",
    "Evidence",
    "Rollouts",
    "Seconds",
)


def apps(nodes, seed, stop_first):
    """Three DaemonSets, and Deployments that ask for 45% of the cores of so many mixed nodes.

    A fifth would rather spread over zones, and a fifth must have each replica on another node. They have the default
    update strategy or, with `stop_first`, a `maxUnavailable` of 1.
    """
    rng = random.Random(seed)
    cores_left = 0.45 * sum(rng.choice([7.91, 7.91, 15.89]) for _ in range(nodes))
    agents = (("network", 150, 200), ("metrics", 100, 180), ("logs", 200, 400))
    objects = [build.daemon_set(name, cpu=f"{milli}m", memory=f"{mib}Mi") for name, milli, mib in agents]
    while cores_left > 0:
        name = f"app-{len(objects)}"
        roll = rng.random()
        milli = rng.choice([100, 250, 250, 500, 500, 1000, 1000, 1500, 2000, 3000, 4500])
        mib = int(milli * 1.024 * rng.choice([1, 2, 2, 4, 4]))
        replicas = rng.choice([1, 2, 2, 3, 3, 4, 6, *([9, 12] if milli <= 1000 else [])])
        rules = {}
        if roll < 0.2:
            rules["spread"] = build.spread(name, hard=False)
        elif roll < 0.4:
            rules["affinity"] = build.anti_affinity(name)
            replicas = min(replicas, 4)
        objects.append(build.deployment(name, replicas, cpu=f"{milli}m", memory=f"{mib}Mi", **rules))
        if stop_first:
            objects[-1]["spec"]["strategy"] = {"rollingUpdate": {"maxUnavailable": 1}}
        cores_left -= milli * replicas / 1000
    return objects


def openb_table(traces):
    """A row for each shape of pod, whose replicas then go to one pool together."""
    counts = {}
    with open(traces / "openb_pod_list_default.csv") as rows:
        for row in csv.DictReader(rows):
            shape = (f"{row['cpu_milli']}m", f"{row['memory_mib']}Mi", int(row["num_gpu"]))
            counts[shape] = counts.get(shape, 0) + 1
    return [
        {"name": f"shape-{number}", "cpu": cpu, "memory": memory, "gpu": gpu, "replicas": replicas}
        for number, ((cpu, memory, gpu), replicas) in enumerate(counts.items())
    ]


def print_row(cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def measure(name, cluster, catalog, **options):
    started = time.perf_counter()
    answer = podfit.size(cluster, catalog, policy="steered", **options)
    seconds = time.perf_counter() - started
    rows = {row["policy"]: row for row in answer.policies.iter_rows(named=True)}
    gaps = [rows.get(policy, {}).get("over_bound") for policy in ("steered", "kube")]
    ratios = ["" if gap is None else f"{1 + gap:.2f}" for gap in gaps]
    cost = f"{rows['steered']['cost']:,.2f}" if "steered" in rows else "none found"
    evidence = rows["steered"]["evidence"] if "steered" in rows else ""
    has_room = answer.rollouts["has_room"].to_list()
    words = {True: "have room", False: "stick", None: "not judged"}
    rollouts = ", ".join(f"{has_room.count(value)} {word}" for value, word in words.items() if value in has_room)
    pods = f"{len(cluster.snapshot.pods):,}"
    print_row([name, pods, len(answer.pools), cost, *ratios, evidence, rollouts, f"{seconds:.1f}"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=cases.TRACES.parent)
    data = parser.parse_args().data
    catalog = data / "catalogs/aws-us-east-1.csv"
    traces = data / "traces"
    print_row(COLUMNS)
    print_row(["---", *["---:"] * 5, "---", "---", "---:"])
    for stop_first in (False, True):
        for nodes, seed in APPS:
            name = f"`apps`, seed {seed}" + (", `maxUnavailable: 1`" if stop_first else "")
            measure(name, podfit.load(apps(nodes, seed, stop_first)), catalog, arch="amd64", pools=3)
    pods = podfit.load(build.as_list(cases.make("openb", pending=True, traces=traces)))
    measure("`openb`, 30 s", pods, catalog, pools=12, time_limit=30)
    measure("`openb`", pods, catalog, pools=3)
    measure(
        "`openb`, a row for each shape, 30 s", podfit.load(pods=openb_table(traces)), catalog, pools=12, time_limit=30
    )


if __name__ == "__main__":
    main()
