"""What steered fleets cost, over the bound: `python -m benchmarks.steering DATA APPS...`.

DATA has the openb trace and the AWS catalog. Each of APPS is a file of workloads, sized on the catalog's amd64 types.
"""

import argparse
import csv
from functools import partial
from pathlib import Path

import podfit
from benchmarks import cases
from benchmarks.questions import report
from tests import builders as build


def costs(result):
    rows = {row["policy"]: row for row in result.policies.iter_rows(named=True)}
    steered = rows.get("steered")
    if steered is None:
        return "no steered fleet"
    kube = f"{1 + rows['kube']['over_bound']:.3f}" if "kube" in rows else "none"
    ratio = 1 + steered["over_bound"]
    return f"{steered['cost']:,.2f}: {ratio:.3f} of the bound, by {steered['evidence']}; kube {kube}"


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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=cases.TRACES.parent)
    parser.add_argument("apps", nargs="*", type=Path)
    options = parser.parse_args()
    catalog = options.data / "catalogs/aws-us-east-1.csv"
    traces = options.data / "traces"
    print(f"{'question':52} {'wall s':>6} {'CPU s':>6}  steered fleet")
    for path in options.apps:
        size = partial(podfit.size, podfit.load(path), catalog, arch="amd64")
        report(f"{path.name}, policy kube", size, costs)
        report(f"{path.name}, policy steered", partial(size, policy="steered"), costs)
        report(f"{path.name}, policy steered, 3 zones", partial(size, policy="steered", zones="a,b,c"), costs)
    clusters = {
        "openb pods": podfit.load(build.as_list(cases.make("openb", pending=True, traces=traces))),
        "openb as a table of shapes": podfit.load(pods=openb_table(traces)),
    }
    for name, cluster in clusters.items():
        for pools, seconds in ((12, 30), (3, 2)):
            size = partial(podfit.size, cluster, catalog, policy="steered", pools=pools, time_limit=seconds)
            report(f"{name}, {pools} pools, {seconds} s", size, costs)


if __name__ == "__main__":
    main()
