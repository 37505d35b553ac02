"""Run podfit and the real kube-scheduler on the same cases, one after the other, and print both with the ratios.

    python -m benchmarks.compare                       the usual cases
    python -m benchmarks.compare gangs scale:100       a case, or a case at a number of nodes

The scheduler's binaries must be in $KUBE_BIN. Its wall time runs from its first attempt to its last binding, and it
shares the cores with the API server; its algorithm time is what it spent filtering and scoring, by its own metric.
The bound is the sum of the priority tiers' bounds, each of which assumes what was placed in the tiers above it.
"""

import argparse
import os
import signal
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks import cases, measure
from tests.builders import scheduler_configuration
from tests.kube import ControlPlane, schedule
from tests.oracle import World

USUAL = ["openb", "services", "gangs", "scale:500"]
POLICIES, STRATEGIES = ("kube", "optimal"), ("LeastAllocated", "MostAllocated")


@dataclass
class Result:
    """`core_seconds` leaves out all but placing: podfit's `place` in a warm process, or the scheduler's algorithm."""

    name: str
    wall_seconds: float
    core_seconds: float
    peak_bytes: int
    placed: int
    bound: int | None = None
    broken_gangs: int = 0


def warm_seconds(path, repeats, **options):
    """`place` on a cluster that is loaded afresh each time, once the libraries are imported."""
    import podfit

    times = []
    for _ in range(repeats + 1):
        cluster = podfit.load(path)
        start = time.perf_counter()
        podfit.place(cluster, **options)
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def run_podfit(path, policy, time_limit, repeats):
    run = measure.podfit("place", path, "--json", "--policy", policy, "--time-limit", time_limit, repeats=repeats)
    seconds, peak, answer = run.seconds, run.peak_bytes, run.answer
    warm = warm_seconds(path, repeats, policy=policy, time_limit=time_limit)
    bound = sum(tier["bound"] for tier in answer["tiers"])
    return Result(f"podfit, {policy}", seconds, warm, peak, len(answer["placements"]), round(bound))


def run_scheduler(objects, strategy, all_nodes):
    profile = scheduler_configuration(NodeResourcesFit={"scoringStrategy": {"type": strategy}})
    with ControlPlane(watch_cache=True) as plane:
        placements, run = schedule(plane, [*objects, profile], all_nodes)
    world = World(objects)
    broken = world.short_gangs([world.pending[row["pod"]] for row in placements])
    name = f"kube-scheduler, {strategy}"
    return Result(name, run.bind_seconds, run.algorithm_seconds, run.peak_bytes, len(placements), None, len(broken))


def table(results, baseline):
    """Markdown. The ratios say how many times faster than `baseline` each row is."""

    def ratio(theirs, ours):
        return f"{theirs / ours:,.1f}" if theirs and ours else ""

    head = ["", "Placed", "Bound", "Gangs partly placed", "Wall, s", "Times faster", "Warm or algorithm, s"]
    head += ["Times faster than the wall", "Times faster than the algorithm", "Peak MB"]
    rows = [head, ["---", *["---:"] * (len(head) - 1)]]
    for each in results:
        counts = [f"{each.placed:,}", "" if each.bound is None else f"{each.bound:,}", str(each.broken_gangs)]
        wall = [f"{each.wall_seconds:.2f}", ratio(baseline.wall_seconds, each.wall_seconds)]
        core = [ratio(seconds, each.core_seconds) for seconds in (baseline.wall_seconds, baseline.core_seconds)]
        rows.append([each.name, *counts, *wall, f"{each.core_seconds:.3f}", *core, f"{each.peak_bytes / 1e6:,.0f}"])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def case_and_size(text):
    name, _, nodes = text.partition(":")
    if name not in cases.CASES:
        raise argparse.ArgumentTypeError(f"no case {name!r}; choose from {', '.join(cases.CASES)}")
    return name, int(nodes) if nodes else None


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", type=case_and_size, metavar="CASE[:NODES]")
    parser.add_argument("--traces", type=Path, default=cases.TRACES, help="the folder of the openb trace")
    parser.add_argument("--time-limit", type=float, default=10, help="podfit's, in seconds")
    parser.add_argument("--repeats", type=int, default=3, help="runs of podfit, of which the median is shown")
    parser.add_argument("--all-nodes", action="store_true", help="have the scheduler score every node, as podfit does")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # So that the control plane is stopped too.
    print(f"{os.cpu_count()} cores. Ratios are against kube-scheduler's default, {STRATEGIES[0]}.")
    for name, nodes in options.cases or map(case_and_size, USUAL):
        objects = cases.make(name, nodes=nodes, traces=options.traces)
        world = World(objects)
        print(f"\n{name}: {len(world.pending):,} pods, {len(world.nodes):,} nodes\n", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "cluster.json")
            path.write_text(cases.dumps(objects))
            ours = [run_podfit(path, policy, options.time_limit, options.repeats) for policy in POLICIES]
        theirs = [run_scheduler(objects, strategy, options.all_nodes) for strategy in STRATEGIES]
        print(table(theirs + ours, theirs[0]), flush=True)


if __name__ == "__main__":
    main()
