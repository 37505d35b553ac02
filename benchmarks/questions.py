"""Times `headroom`, `drain` and the fixes of `place`: `python -m benchmarks.questions [DATA]`. Loading is left out."""

import argparse
import time
from functools import partial
from pathlib import Path

import podfit
from benchmarks import cases
from tests import builders as build


def placed(nodes, owners=False):
    """The `scale` case once kube-scheduler has placed it. With `owners`, each app is a ReplicaSet."""
    objects = cases.make("scale", nodes=nodes)
    plan = podfit.place(podfit.load(build.as_list(objects)), policy="kube", time_limit=600)
    hosts = dict(plan.placements.iter_rows())
    apps = {}
    for pod in (each for each in objects if each["kind"] == "Pod"):
        metadata = pod["metadata"]
        if owners:
            app = metadata["labels"]["app"]
            template = {"metadata": {"labels": metadata["labels"]}, "spec": dict(pod["spec"])}
            spec = {"replicas": nodes // 10, "selector": build.selector(app), "template": template}
            apps.setdefault(app, build.resource("apps/v1", "ReplicaSet", app, "default", spec=spec))
            pod.update(build.owned_by(apps[app], [pod])[0])
        pod["spec"]["nodeName"] = hosts[f"default/{metadata['name']}"]
    return podfit.load(build.as_list([*objects, *apps.values()]))


def report(name, ask, describe):
    wall, cpu = time.perf_counter(), time.process_time()
    result = ask()
    print(
        f"{name:52} {time.perf_counter() - wall:6.2f} {time.process_time() - cpu:6.2f}  {describe(result)}", flush=True
    )


def copies(result):
    return f"{result.copies:,} copies, bound {result.bound:,}, kube {result.kube_copies}, {result.limited_by}"


def decided(result):
    rows = result.to_dict()["cases"]
    known = sum(row["room"] is not None for row in rows)
    under_kube = sum(row["kube_scheduler"]["placed"] is not None for row in rows)
    return f"{known:,} of {len(rows):,} decided, {under_kube:,} under kube; room: {result.room}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=cases.TRACES.parent)
    data = parser.parse_args().data
    print(f"{'question':52} {'wall s':>6} {'CPU s':>6}  answer")
    cluster, size = placed(5000), {"cpu": "500m", "memory": "1Gi"}
    for name, add in {
        "a pod": build.pod("new", **size),
        "a Deployment spread over zones": build.deployment("new", 3, **size, spread=build.spread("new")),
        "a Deployment that avoids itself": build.deployment("new", 3, **size, affinity=build.anti_affinity("new")),
        "a mix": [build.pod("large", cpu=4, memory="4Gi"), *build.pods("small", 2, cpu=1, memory="16Gi")],
    }.items():
        report(f"headroom, 150,000 pods: {name}", partial(podfit.headroom, cluster, add), copies)
    for owners in (False, True):
        cluster = placed(1000, owners)
        for label in (cases.HOST, cases.ZONE):
            name = f"drain, 30,000 {'owned' if owners else 'bare'} pods: each {label.rpartition('/')[2]}"
            report(name, partial(podfit.drain, cluster, each=label), decided)
    for case in ("openb", "services", "gangs"):
        cluster = podfit.load(build.as_list(cases.make(case, traces=data / "traces")))
        for fixes in (False, True):
            report(
                f"place {case}, {'with' if fixes else 'no'} fixes",
                partial(podfit.place, cluster, fixes=fixes),
                lambda plan: "; ".join([f"{plan.placed:,} placed", *plan.fixes["change"]]),
            )


if __name__ == "__main__":
    main()
