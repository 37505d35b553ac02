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
from benchmarks.data_tools import made
from tests import builders as build

APPS = ((400, 5), (100, 4), (24, 1), (24, 2), (24, 3))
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


def many_types(catalog, count):
    """So many types, each one of the catalog's with up to a tenth more or less memory and price."""
    rng = random.Random(0)
    with open(catalog) as file:
        rows = list(csv.DictReader(file))
    return [
        row
        | {
            "name": f"{row['name']}-{number}",
            "memory": f"{int(int(row['memory'].removesuffix('Mi')) * rng.uniform(0.9, 1.1))}Mi",
            "price": float(row["price"]) * rng.uniform(0.9, 1.1),
        }
        for number, row in enumerate(rng.choices(rows, k=count))
    ]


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
    for nodes, seed in APPS:
        apps = made(data / "tools/make-case", "apps", "--pending", "--stateless", "--nodes", nodes, "--seed", seed)
        measure(f"`apps --nodes {nodes} --seed {seed}`", apps, catalog, arch="amd64", pools=3)
    measure("The last, on 1,300 types", apps, many_types(catalog, 1300), arch="amd64", pools=3)
    pods = podfit.load(build.as_list(cases.make("openb", pending=True, traces=traces)))
    measure("`openb`, 30 s", pods, catalog, pools=12, time_limit=30)
    measure("`openb`", pods, catalog, pools=3)
    measure(
        "`openb`, a row for each shape, 30 s", podfit.load(pods=openb_table(traces)), catalog, pools=12, time_limit=30
    )


if __name__ == "__main__":
    main()
