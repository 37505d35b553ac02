"""GPUs allocated when pods arrive in turn: `python -m benchmarks.arrivals [DATA] [--lists default,...] [--seeds 10]`.

The protocol is that of Weng et al., "Beware of Fragmentation" (USENIX ATC 2023). The pods of a list are shuffled, and
more are drawn from it, or some dropped, until they ask for 130% of the GPUs. They never leave, a pod is placed if any
node can take it, and one that finds none is not tried again. The figure at a demand of d% is the mean allocation over
the arrivals at which the demand so far rounds to d%. A policy may know the list's mix of shapes, and no more.
"""

import argparse
import math
import time
from pathlib import Path

import numpy as np

import podfit
from benchmarks.cases import TRACES
from podfit.encoding.spec import GPU, WHOLE_DEVICE
from podfit.solver.budget import Budget
from podfit.solver.prepared import Prepared
from podfit.solver.sequential.fragmentation import FragmentationRanking
from podfit.solver.sequential.runs import KubeRanking, Placer
from podfit.solver.sequential.scheduler import seeded_ties

DEMANDS = (100, 130)
PUBLISHED = {
    "default": {"FGD": (95.23, 95.39), "best fit": (92.86, 93.08)},
    "cpu250": {"FGD": (93.20, 93.41), "best fit": (91.21, 91.45)},
    "gpuspec33": {"FGD": (87.84, 94.55), "best fit": (80.40, 93.09)},
    "multigpu30": {"FGD": (96.36, 96.46), "best fit": (94.57, 94.72)},
}
"""Means of ten seeds, from the expected results of hkust-adsl/kubernetes-scheduler-simulator."""


class BestFit:
    """The paper's baseline: the least CPU and GPU left, each against the largest node's, in whole points."""

    def __init__(self, encoding):
        self.columns = [0, encoding.resources.names.index(GPU)]
        self.largest = encoding.resources.allocatable[:, self.columns].max(axis=0)

    def scorers(self, rules):
        return ()

    def load(self, state, signature, nodes, copies):
        left = state.free[nodes][:, self.columns] - copies * state.encoding.resources.demand[signature, self.columns]
        return (100 * (1 - (left / self.largest).mean(axis=1))).astype(np.int64)


def arrivals(pods, gpus, capacity, seed):
    """The signatures in order of arrival."""
    rng, most = np.random.default_rng(seed), capacity * max(DEMANDS) / 100
    queue = rng.permutation(pods)
    while gpus[queue].sum() <= most:
        queue = np.concatenate([queue, rng.choice(pods, len(pods))])
    return queue[np.cumsum(gpus[queue]) <= most]


def allocation(start, ranking, queue, seed, batch=1):
    """Percent of the GPUs at each of `DEMANDS`. The pods of a batch arrive together, and go largest first."""
    resources = start.encoding.resources
    gpus, capacity = resources.column(GPU)[queue], resources.allocatable[:, resources.names.index(GPU)].sum()
    placer = Placer(start.copy(), ranking, seeded_ties(len(start.free), seed), Budget(math.inf, deterministic=True))
    taken = np.zeros(len(queue))
    for pod in np.lexsort((-gpus, np.arange(len(queue)) // batch)).tolist():
        taken[pod] = gpus[pod] * len(placer.place(int(queue[pod]), 1))
    demand, allocated = (100 * np.cumsum(each) / capacity for each in (gpus, taken))
    return [allocated[demand.round() == each].mean() for each in DEMANDS]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="?", type=Path, default=TRACES.parent)
    parser.add_argument("--lists", default="default", help=f"among {','.join(PUBLISHED)}")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--policies", default="best fit,kube,fragmentation,batches")
    parser.add_argument("--batch", type=int, default=64)
    options = parser.parse_args()
    print(f"{'list':11} {'policy':30} {'at 100%':>13} {'at 130%':>13} {'CPU ms a pod':>13}")
    for name in options.lists.split(","):
        traces = options.data / "traces"
        cluster = podfit.load(traces / "openb_node_list_gpu_node.csv", traces / f"openb_pod_list_{name}.csv")
        problem = Prepared(cluster.snapshot).problem
        encoding, gpus = problem.encoding, problem.encoding.resources.column(GPU)
        capacity = WHOLE_DEVICE * sum(node.allocatable.get(GPU, 0) for node in cluster.snapshot.nodes)
        queues = [arrivals(problem.queue, gpus, capacity, seed) for seed in range(options.seeds)]
        aware = FragmentationRanking(encoding, problem.asked)
        policies = {
            "best fit": ("best fit", BestFit(encoding), 1),
            "kube": ("kube-scheduler's scores", KubeRanking(), 1),
            "fragmentation": ("fragmentation", aware, 1),
            "batches": (f"fragmentation, batches of {options.batch}", aware, options.batch),
        }
        for title, figures in PUBLISHED.get(name, {}).items():
            print(f"{name:11} {title + ', published':30}", *(f"{each:6.2f}       " for each in figures))
        for title, ranking, batch in map(policies.get, options.policies.split(",")):
            started = time.process_time()
            runs = np.array([allocation(problem.start, ranking, each, seed, batch) for seed, each in enumerate(queues)])
            cells = (f"{mean:6.2f} ± {spread:4.2f}" for mean, spread in zip(runs.mean(0), runs.std(0), strict=True))
            each_pod = 1000 * (time.process_time() - started) / sum(map(len, queues))
            print(f"{name:11} {title:30}", *cells, f"{each_pod:13.2f}", flush=True)


if __name__ == "__main__":
    main()
