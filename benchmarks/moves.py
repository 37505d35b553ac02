"""`consolidate` and `make-room` on placed benchmark clusters: `python -m benchmarks.moves [DATA] [--only WORD]`.

Each cluster is placed by the kube policy, and its pods get an owner, so that they can move.
"""

import argparse
import random
import time
from pathlib import Path

import podfit
from benchmarks import cases

OWNER = [{"apiVersion": "example.com/v1", "kind": "Keeper", "name": "keeper", "uid": "1", "controller": True}]
DAEMON = [{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "uid": "2", "controller": True}]
GANG, RACK = "scheduling.x-k8s.io/pod-group", "kueue.x-k8s.io/podset-required-topology"


def placed(case, removed=0.0, **options):
    """The objects of a case as they run, less a share of its jobs (gangs and single pods) chosen at random."""
    objects, rng, kept, running = cases.make(case, **options), random.Random(0), {}, []
    plan = podfit.place(podfit.load(*objects), policy="kube", time_limit=120)
    hosts = {row["pod"]: row["node"] for row in plan.to_dict()["placements"]}
    for obj in objects:
        metadata = obj["metadata"]
        if obj["kind"] != "Pod":
            running.append(obj)
        elif "nodeName" in obj["spec"]:
            running.append(obj | {"metadata": metadata | {"ownerReferences": DAEMON}})
        elif node := hosts.get(f"{metadata['namespace']}/{metadata['name']}"):
            stays = kept.setdefault(metadata["labels"].get(GANG, metadata["name"]), rng.random() >= removed)
            owned = {"metadata": metadata | {"ownerReferences": OWNER}, "spec": obj["spec"] | {"nodeName": node}}
            running += [obj | owned] * stays
    return running


def priced(objects):
    """Each node costs about what its cores and memory cost in the catalog."""
    for obj in objects:
        if obj["kind"] == "Node":
            cpu, memory = (int(obj["status"]["allocatable"][name].rstrip("Mim")) for name in ("cpu", "memory"))
            obj["metadata"]["annotations"] = {"podfit/price": f"{cpu * 4e-5 + memory * 5e-6:.3f}"}
    return objects


def urgent_gang(racks=False, workers=8):
    """Workers of 8 GPUs each."""
    group = {"name": "urgent", "namespace": "default"}
    objects = [
        {
            "apiVersion": "scheduling.x-k8s.io/v1alpha1",
            "kind": "PodGroup",
            "metadata": group,
            "spec": {"minMember": workers},
        }
    ]
    for worker in range(workers):
        objects.append(
            cases.pod(f"urgent-{worker}", cases.amounts(64_000, 512 * 1024, 8), {GANG: "urgent"}, priority=10_000)
        )
        objects[-1]["metadata"]["annotations"] = {RACK: "rack"} if racks else {}
    return objects


def large_pods(count, cores):
    return [cases.pod(f"large-{each}", cases.amounts(cores * 1000, cores * 2048), priority=10) for each in range(count)]


def questions(data):
    """For each line of the table: its title, what makes its objects, and the options of its question."""
    catalog = data / "catalogs" / "two-pools.csv"
    packed = {"policy": "optimal"}
    yield "consolidate services, a third removed", lambda: placed("services", 1 / 3), packed
    yield (
        "consolidate services, with a catalog",
        lambda: priced(placed("services", 1 / 3)),
        packed | {"catalog": catalog},
    )
    yield "consolidate scale, 1,000 nodes", lambda: placed("scale", nodes=1000), packed
    for by in ("moving", "evicting"):
        yield f"{by}: gangs, 64 GPUs", lambda: placed("gangs", 1 / 3) + urgent_gang(), {"by": by, "policy": "optimal"}
        yield (
            f"{by}: gangs, 64 GPUs in a rack",
            lambda: placed("gangs", 1 / 3, racks=True) + urgent_gang(True),
            {"by": by, "policy": "optimal"},
        )
        yield (
            f"{by}: gangs, 480 GPUs",
            lambda: placed("gangs", 1 / 3) + urgent_gang(workers=60),
            {"by": by, "policy": "optimal"},
        )
        yield (
            f"{by}: full gangs, 64 GPUs in a rack",
            lambda: placed("gangs", racks=True) + urgent_gang(True),
            {"by": by, "policy": "optimal"},
        )
        yield (
            f"{by}: services, 20 pods of 24 CPU",
            lambda: placed("services", 1 / 3) + large_pods(20, 24),
            {"by": by, "policy": "optimal"},
        )
        yield (
            f"{by}: scale, 50 pods of 30 CPU",
            lambda: placed("scale", nodes=1000) + large_pods(50, 30),
            {"by": by, "policy": "optimal"},
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=Path("../shared"))
    parser.add_argument("--only", default="", help="run the lines whose title has this text")
    parser.add_argument("--time-limit", type=float, default=10)
    options = parser.parse_args()
    print(f"{'question':42}{'gain':>9}{'bound':>9}{'steps':>7}{'bound':>7}  {'status':9}{'wall s':>7}{'cpu s':>7}")
    for title, make, given in questions(options.data):
        if options.only in title:
            cluster, ask = podfit.load(*make()), podfit.make_room if "by" in given else podfit.consolidate
            wall, cpu = time.perf_counter(), time.process_time()
            answer = ask(cluster, time_limit=options.time_limit, **given)
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
            if "by" in given:
                figures = answer.placed, answer.wanted, answer.disruptions, answer.bound
            else:
                figures = answer.saving, answer.bound, len(answer.tables["moves"]), answer.moves_bound
            print(
                "{:42}{:9g}{:9g}{:7}{:7}  {:9}{:7.1f}{:7.1f}".format(title, *figures, answer.status, wall, cpu),
                flush=True,
            )


if __name__ == "__main__":
    main()
