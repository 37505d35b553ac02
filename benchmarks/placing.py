"""`place` and `size` on the benchmark cases, each as a whole process from file to JSON answer.

python -m benchmarks.placing                 every group: about six minutes
python -m benchmarks.placing traces rules    some of them
"""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks import cases
from benchmarks.measure import podfit, process

GPUS = ("--maximize", "nvidia.com/gpu")


class Bench:
    def __init__(self, data, folder):
        self.data, self.file = data, Path(folder, "case.json")

    def write(self, case, **options):
        self.file.write_text(cases.dumps(cases.make(case, traces=self.data / "traces", **options)))
        return self.file

    def row(self, name, run, result=""):
        print(f"{name:52}{run.seconds:7.2f} s{run.peak_bytes / 1e6:7.0f} MB  {result}", flush=True)

    def place(self, name, *arguments, repeats=1):
        run = podfit("place", *arguments, "--json", repeats=repeats)
        answer = run.answer
        tiers = ", ".join(f"{tier['value']:,} (bound {tier['bound']:,})" for tier in answer["tiers"])
        self.row(name, run, f"{tiers}; pods: {answer['placed']:,}, kube policy {answer['kube_scheduler']['placed']}")

    def size(self, name, catalog, *arguments):
        options = ("--policy", "optimal", "--time-limit", 30, "--json")
        run = podfit("size", self.file, "--catalog", self.data / "catalogs" / catalog, *arguments, *options)
        cost, bound, kube = (run.answer[key] for key in ("cost", "bound", "kube_scheduler"))
        self.row(name, run, f"{cost:,.2f} (bound {bound:,.2f}, {cost / bound - 1:.2%}); kube policy: {kube}")

    def traces(self):
        self.place("openb", self.write("openb"), repeats=3)
        self.place("openb, GPUs", self.file, *GPUS)
        for name in ("cpu250", "multigpu30", "gpuspec33"):
            self.place(f"openb {name}", self.write("openb", pods=self.data / f"traces/openb_pod_list_{name}.csv"))
        tables = (self.data / f"traces/openb_{name}.csv" for name in ("node_list_gpu_node", "pod_list_default"))
        self.place("openb, shared GPUs, 30 s", *tables, *GPUS, "--time-limit", 30)

    def gangs(self):
        self.place("gangs, GPUs", self.write("gangs"), *GPUS)
        for seed in range(4):
            self.place(f"gangs in racks, seed {seed}, GPUs", self.write("gangs", seed=seed, racks=True), *GPUS)

    def rules(self):
        for seed in range(5):
            self.place(f"services, seed {seed}", self.write("services", seed=seed))
        for case in ("distinct", "spread"):
            self.place(case, self.write(case))

    def sizing(self):
        self.write("openb", pending=True)
        self.size("size openb on AWS, 30 s", "aws-us-east-1.csv")
        self.write("services", pending=True)
        self.size("size services on two pools, 30 s", "two-pools.csv", "--zones", "zone-0,zone-1,zone-2")

    def scale(self):
        self.row("--help", podfit("--help", repeats=5))
        self.file.write_text(cases.dumps(cases.make("distinct", nodes=1)))
        self.place("ten pods", self.file, repeats=5)
        for nodes, repeats in ((5_000, 3), (50_000, 1)):
            self.write("scale", nodes=nodes)
            if nodes == 5_000:
                timing = (
                    "import json, sys, time; t = time.time(); x = json.load(open(sys.argv[1])); print(time.time() - t)"
                )
                seconds = sorted(process(sys.executable, "-c", timing, self.file).answer for _ in range(3))[1]
                print(f"{'json.load of scale, 5,000 nodes':52}{seconds:7.2f} s")
            for policy in ("optimal", "kube"):
                self.place(f"scale, {nodes:,} nodes, {policy}", self.file, "--policy", policy, repeats=repeats)


def main():
    groups = ("traces", "gangs", "rules", "sizing", "scale")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("groups", nargs="*", default=groups, help=", ".join(groups))
    parser.add_argument("--data", type=Path, default=Path("../shared"))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for group in options.groups:
            getattr(Bench(options.data, folder), group)()


if __name__ == "__main__":
    main()
