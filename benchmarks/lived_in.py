"""Every question on a lived-in cluster: `python -m benchmarks.lived_in [DATA] --nodes 2000 --time-limit 1 10`.

The cluster is `make-dump`'s. Each question has a process of its own, which loads the dump and asks with each limit in
turn. The time is that of the Python call. The memory is the peak of that process and its forks, loading included, in
which pages that they share count once. It runs on Linux only.
"""

import argparse
import multiprocessing
import os
import resource
import time
from contextlib import nullcontext, suppress
from pathlib import Path

import podfit
from benchmarks import cases
from benchmarks.data_tools import made_file
from benchmarks.histories import events_on, with_new_image

RELEASED_DEPLOYMENTS = 50
QUESTIONS = {
    "place": (podfit.place, {}),
    "drain --each host": (podfit.drain, {"each": cases.HOST}),
    "drain --each zone": (podfit.drain, {"each": cases.ZONE}),
    "size": (podfit.size, {}),
    "size --hpa max": (podfit.size, {}),
    "size --hpa max --policy optimal": (podfit.size, {"policy": "optimal"}),
    "consolidate": (podfit.consolidate, {}),
    "consolidate --policy optimal": (podfit.consolidate, {"policy": "optimal"}),
    "rollout": (podfit.rollout, {}),
    "upgrade": (podfit.upgrade, {}),
    "make-room": (podfit.make_room, {}),
    "simulate a zone's outage": (podfit.simulate, {}),
}
"""By their titles, each with its function and its options."""


def proportional_megabytes(process):
    """What a process and its descendants hold, with each shared page divided among those that share it."""
    with suppress(OSError, StopIteration):
        folder = Path("/proc", str(process))
        own = next(line for line in (folder / "smaps_rollup").read_text().splitlines() if line.startswith("Pss:"))
        children = [child for each in folder.glob("task/*/children") for child in each.read_text().split()]
        return int(own.split()[1]) // 1024 + sum(map(proportional_megabytes, children))
    return 0


def load_and_ask(title, dump, catalog, time_limits):
    started = time.perf_counter()
    cluster = podfit.load(dump, hpa="max" if "--hpa max" in title else "current")
    pods = len(cluster.snapshot.pods)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    print(f"{title}: {pods:,} pods loaded in {time.perf_counter() - started:.1f} s and {peak:,} MB")
    question, options = QUESTIONS[title]
    if question is podfit.size:
        options = options | {"catalog": catalog}
    if question is podfit.rollout:
        options = {"apply": [with_new_image(each) for each in cluster.objects("Deployment")[:RELEASED_DEPLOYMENTS]]}
    if question is podfit.simulate:
        ask(question, cluster, "no limit", {"events": events_on(cluster, "outage")})
    else:
        for time_limit in time_limits:
            ask(question, cluster, f"limit {time_limit:g}", options | {"time_limit": time_limit})
    print(f"    this process alone {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024:,} MB", flush=True)


def ask(question, cluster, label, options):
    started = time.perf_counter()
    busy_before = sum(os.times()[:4])
    answer = question(cluster, **options)
    seconds = time.perf_counter() - started
    cores = (sum(os.times()[:4]) - busy_before) / seconds
    outcome = f"{answer.conclusion}, {answer.value}, bound {answer.bound}"
    print(f"    {label}: {seconds:.1f} s, {cores:.1f} cores; {outcome}")
    print(f"        {answer.verdict}", flush=True)


def measure(*arguments):
    process = multiprocessing.get_context("spawn").Process(target=load_and_ask, args=arguments)
    process.start()
    peak = 0
    while process.is_alive():
        peak = max(peak, proportional_megabytes(process.pid))
        process.join(1)
    print(f"    peak {peak:,} MB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=cases.TRACES.parent)
    parser.add_argument("--nodes", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--time-limit", type=float, nargs="+", default=[10])
    parser.add_argument("--only", default="", help="a word of the questions' titles")
    parser.add_argument("--dump", type=Path, help="a dump to use, in place of making one")
    options = parser.parse_args()
    catalog = options.data / "catalogs" / "for-make-dump.csv"
    made = made_file(options.data / "tools" / "make-dump", "--nodes", options.nodes, "--seed", options.seed)
    with nullcontext(options.dump) if options.dump else made as dump:
        for title in QUESTIONS:
            if options.only in title:
                measure(title, dump, catalog, options.time_limit)


if __name__ == "__main__":
    main()
