"""The benchmark clusters. `python -m benchmarks.cases CASE` writes one as a v1 List; equal arguments give equal bytes.

openb --traces DIR [--pods CSV]  a production GPU trace; a shared GPU counts as a whole one
services [--nodes N]             replicated services under spread, affinity, taints and ports
gangs [--nodes N] [--racks]      GPU training gangs (scheduler-plugins PodGroups) and small jobs
scale [--nodes N]                30 pods a node in 300 shapes; everything fits
distinct [--nodes N]             20,000 pods that all differ, on 2,000 part-filled nodes that all differ
spread [--nodes N]               2,000 workloads that each spread over zones and avoid themselves
rules [--nodes N]                a small cluster that mixes every placement rule
"""

import argparse
import csv
import json
import random
import sys
from dataclasses import dataclass
from pathlib import Path

HOST, ZONE, GPU = "kubernetes.io/hostname", "topology.kubernetes.io/zone", "nvidia.com/gpu"
TRACES = Path(__file__).resolve().parents[2] / "shared" / "traces"


@dataclass(frozen=True)
class Options:
    nodes: int | None = None
    """None is the case's own size."""
    racks: bool = False
    traces: Path = TRACES
    pods: Path | None = None
    """None is the default list in `traces`."""


def amounts(milli, mib, gpus=0):
    return {"cpu": f"{milli}m", "memory": f"{mib}Mi", **({GPU: str(gpus)} if gpus else {})}


def node(name, room, labels, pods=110, **spec):
    room = {**room, "pods": str(pods)}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {HOST: name, **labels}},
        "spec": spec,
        "status": {"capacity": room, "allocatable": room},
    }


def container(name, need, **rest):
    limits = {"limits": {GPU: need[GPU]}} if GPU in need else {}
    return {"name": name, "image": "example.invalid/app:1", "resources": {"requests": need, **limits}, **rest}


def pod(name, need, labels=None, namespace="default", port=None, **spec):
    ports = {"ports": [{"containerPort": 80, **port}]} if port else {}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace, "labels": labels or {}},
        "spec": {"containers": [container("main", need, **ports)], **spec},
    }


def term(app, topology, **rest):
    return {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": topology, **rest}


def required(value):
    return {"requiredDuringSchedulingIgnoredDuringExecution": value}


def preferred(value):
    return {"preferredDuringSchedulingIgnoredDuringExecution": value}


def match(label, operator, *values):
    return {"matchExpressions": [{"key": label, "operator": operator, **({"values": list(values)} if values else {})}]}


def openb(rng, options):
    with open(options.traces / "openb_node_list_all_node.csv") as rows:
        for r in csv.DictReader(rows):
            yield node(
                r["sn"],
                amounts(r["cpu_milli"], r["memory_mib"], int(r["gpu"])),
                {"gpu-model": r["model"]} if r["model"] else {},
            )
    with open(options.pods or options.traces / "openb_pod_list_default.csv") as rows:
        for r in csv.DictReader(rows):
            models = sorted(set(filter(None, r.get("gpu_spec", "").split("|"))))
            rule = {"nodeAffinity": required({"nodeSelectorTerms": [match("gpu-model", "In", *models)]})}
            yield pod(
                r["name"],
                amounts(r["cpu_milli"], r["memory_mib"], int(r["num_gpu"])),
                **({"affinity": rule} if models else {}),
            )


def services(rng, options):
    cores = 0
    for i in range(options.nodes or 300):
        cpu, gib = rng.choice([(8, 32), (16, 32), (16, 64), (16, 128), (32, 128)])
        pool, cores = "batch" if i % 10 == 0 else "general", cores + cpu
        taints = [{"key": "pool", "value": pool, "effect": "NoSchedule"}] * (pool == "batch")
        yield node(
            f"node-{i:04}",
            amounts(cpu * 1000 - 110, gib * 1024 - 2300),
            {ZONE: f"zone-{i % 3}", "pool": pool},
            pods=58,
            taints=taints,
        )
        yield pod(
            f"agent-{i:04}",
            amounts(200, 400),
            {"app": "agent"},
            "kube-system",
            nodeName=f"node-{i:04}",
            tolerations=[{"operator": "Exists"}],
        )
    asked, number = 0, 0
    while asked < cores * 1000 * 0.97:
        app, roll, spec, port = f"app-{number:04}", rng.random(), {}, None
        milli = rng.choice([100, 250, 500, 500, 1000, 1000, 1500, 2000, 3000, 4000, 6000])
        need = amounts(milli, int(milli * 1.024 * rng.choice([1, 2, 2, 4, 4, 4, 8])))
        if roll < 0.25:
            spec["topologySpreadConstraints"] = [term(app, ZONE, maxSkew=1, whenUnsatisfiable="DoNotSchedule")]
        elif roll < 0.45:
            spec["affinity"] = {"podAntiAffinity": required([term(app, HOST)])}
        elif roll < 0.50 and number:
            spec["affinity"] = {"podAntiAffinity": required([term(f"app-{rng.randrange(number):04}", HOST)])}
        elif roll < 0.60:
            spec.update(nodeSelector={"pool": "batch"}, tolerations=[{"key": "pool", "operator": "Exists"}])
        elif roll < 0.65:
            port = {"hostPort": rng.choice([8080, 8443, 9100])}
        elif roll < 0.72:
            spec["nodeSelector"] = {ZONE: f"zone-{rng.randrange(3)}"}
        for replica in range(rng.choice([1, 2, 3, 3, 3, 5, 6, 10, 12, 20, 40])):
            yield pod(f"{app}-{replica}", need, {"app": app}, port=port, **spec)
            asked += milli
        number += 1


def gangs(rng, options):
    count = options.nodes or 256
    for i in range(count):
        yield node(f"gpu-{i:04}", amounts(96_000, 768 * 1024, 8), {"rack": f"rack-{i // 16}"})
    asked, number = 0, 0
    while asked < count * 8 * 1.3:
        name, priority = f"job-{number:04}", rng.choice([0, 0, 0, 100, 1000])
        gpus, workers = rng.choice(
            [(1, 1), (1, 1), (1, 1), (1, 4), (2, 1), (2, 3), (4, 1), (4, 2), (4, 6), (8, 2), (8, 4), (8, 8), (8, 16)]
        )
        need = amounts(
            gpus * rng.choice([6, 8, 11] + [16] * (gpus < 8)) * 1000, gpus * rng.choice([32, 64, 90]) * 1024, gpus
        )
        labels = {"scheduling.x-k8s.io/pod-group": name} if workers > 1 else {}
        if labels:
            yield {
                "apiVersion": "scheduling.x-k8s.io/v1alpha1",
                "kind": "PodGroup",
                "metadata": {"name": name, "namespace": "default"},
                "spec": {"minMember": workers + 1},
            }
            yield pod(f"{name}-launcher", amounts(2000, 4096), labels, priority=priority)
        for worker in range(workers):
            member = pod(f"{name}-{worker}", need, labels, priority=priority)
            if labels and options.racks:
                member["metadata"]["annotations"] = {"kueue.x-k8s.io/podset-required-topology": "rack"}
            yield member
        asked, number = asked + gpus * workers, number + 1


def scale(rng, options):
    count = options.nodes or 5000
    for i in range(count):
        cpu, gib = rng.choice([(32, 128), (48, 192), (64, 256), (64, 512)])
        yield node(f"node-{i:05}", amounts(cpu * 1000, gib * 1024), {ZONE: f"zone-{i % 3}"})
    for number in range(300):
        app = f"app-{number:03}"
        need, spec = amounts(50 * rng.randint(2, 48), 128 * rng.randint(1, 64)), {}
        if number % 10 == 1:
            spec["topologySpreadConstraints"] = [term(app, ZONE, maxSkew=1, whenUnsatisfiable="DoNotSchedule")]
        elif number % 10 == 2:
            spec["affinity"] = {"podAntiAffinity": required([term(app, HOST)])}
        for replica in range(count // 10):
            yield pod(f"{app}-{replica}", need, {"app": app}, **spec)


def distinct(rng, options):
    count = options.nodes or 2000
    for i in range(count):
        yield node(f"node-{i:05}", amounts(16_000, 65_536), {ZONE: f"zone-{i % 3}"})
        yield pod(f"old-{i}", amounts(rng.randint(1000, 11_000), rng.randint(4000, 46_000)), nodeName=f"node-{i:05}")
    for i in range(count * 10):
        yield pod(f"new-{i}", amounts(rng.randint(50, 2000), rng.randint(128, 8000)))


def spread(rng, options):
    count = options.nodes or 5000
    for i in range(count):
        yield node(f"node-{i:05}", amounts(16_000, 65_536), {ZONE: f"zone-{i % 3}"})
    for number in range(count * 2 // 5):
        app, need = f"app-{number:04}", amounts(250 * rng.randint(1, 10), 1024 * rng.randint(1, 9))
        for replica in range(rng.randint(3, 55)):
            yield pod(
                f"{app}-{replica}",
                need,
                {"app": app},
                affinity={"podAntiAffinity": required([term(app, HOST)])},
                topologySpreadConstraints=[term(app, ZONE, maxSkew=1, whenUnsatisfiable="DoNotSchedule")],
            )


def rules(rng, options):
    def maybe(chance):
        return rng.random() < chance

    def pod_term():
        scope = rng.choice(
            [
                {},
                {},
                {"namespaces": ["default", "team"]},
                {"namespaceSelector": {}},
                {"namespaceSelector": {"matchLabels": {"tier": "gold"}}},
            ]
        )
        return term(rng.choice(apps), rng.choice([HOST, HOST, ZONE]), **scope)

    def node_term():
        return rng.choice(
            [
                match("disk", "In", "ssd"),
                match("disk", "NotIn", "ssd"),
                match("disk", "Exists"),
                match("disk", "DoesNotExist"),
                match("gen", "Gt", "3"),
                match("gen", "Lt", "10"),
                {"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["n3"]}]},
            ]
        )

    apps, count = [f"app{i}" for i in range(14)], options.nodes or 14
    yield {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "team", "labels": {"tier": "gold"}}}
    for i in range(count):
        labels = {"gen": str(rng.choice([2, 4, 11]))}
        labels.update({ZONE: f"z{rng.randrange(3)}"} if maybe(0.9) else {})
        labels.update({"disk": rng.choice(["ssd", "hdd"])} if maybe(0.7) else {})
        effect = rng.choice(["NoSchedule", "NoExecute", "PreferNoSchedule"])
        yield node(
            f"n{i}",
            amounts(rng.choice([3920, 7910, 15890]), rng.choice([7000, 15000, 31000]), rng.choice([0, 0, 2])),
            labels,
            pods=rng.choice([4, 8, 110]),
            unschedulable=maybe(0.07),
            taints=[{"key": "role", "value": rng.choice("ab"), "effect": effect}] * maybe(0.3),
        )
        guard = {"affinity": {"podAntiAffinity": required([pod_term()])}} if maybe(0.15) else {}
        resident = pod(f"old{i}", amounts(500, 900), {"app": rng.choice(apps), "rev": "1"}, nodeName=f"n{i}", **guard)
        yield {**resident, "status": {"phase": rng.choice(["Running", "Running", "Running", "Succeeded"])}}
    for app in apps:
        need = rng.choice(
            [
                {},
                {"cpu": "0.3"},
                {"memory": "1.5G"},
                amounts(250, 512),
                amounts(1000, 1024),
                amounts(1500, 4096),
                amounts(700, 2000, 1),
            ]
        )
        spec, affinity = {}, {}
        if maybe(0.3):
            spec["initContainers"] = [
                container(
                    f"init{i}",
                    amounts(rng.choice([100, 1200]), rng.choice([64, 2048])),
                    **({"restartPolicy": "Always"} if maybe(0.5) else {}),
                )
                for i in range(2)
            ]
        if maybe(0.4):
            spec["tolerations"] = [
                rng.choice(
                    [
                        {"operator": "Exists"},
                        {"key": "role", "value": "a"},
                        {"key": "role", "operator": "Exists", "effect": "NoSchedule"},
                    ]
                )
            ]
        if maybe(0.15):
            spec["nodeSelector"] = {"disk": "ssd"}
        if maybe(0.35):
            spread = term(
                app,
                rng.choice([ZONE, ZONE, HOST]),
                maxSkew=rng.choice([1, 1, 2]),
                whenUnsatisfiable=rng.choice(["DoNotSchedule", "DoNotSchedule", "ScheduleAnyway"]),
            )
            spread.update(
                rng.choice(
                    [{}, {"nodeTaintsPolicy": "Honor"}, {"nodeAffinityPolicy": "Ignore"}, {"matchLabelKeys": ["rev"]}]
                )
            )
            if spread["whenUnsatisfiable"] == "DoNotSchedule" and maybe(0.2):
                spread["minDomains"] = 4
            spec["topologySpreadConstraints"] = [spread]
        if maybe(0.3):
            affinity["nodeAffinity"] = required({"nodeSelectorTerms": [node_term() for _ in range(rng.randint(1, 2))]})
        if maybe(0.3):
            affinity.setdefault("nodeAffinity", {}).update(
                preferred([{"weight": rng.randint(1, 100), "preference": node_term()} for _ in range(2)])
            )
        for kind, chance in (("podAffinity", 0.15), ("podAntiAffinity", 0.25)):
            if maybe(chance):
                affinity[kind] = required([pod_term()])
            elif maybe(0.2):
                affinity[kind] = preferred([{"weight": rng.randint(1, 100), "podAffinityTerm": pod_term()}])
        port = rng.choice(
            [{"hostPort": 80}, {"hostPort": 80, "protocol": "UDP"}, {"hostPort": 80, "hostIP": "127.0.0.1"}]
        )
        port, namespace = port if maybe(0.2) else None, rng.choice(["default", "default", "team"])
        for replica in range(rng.randint(1, 8)):
            yield pod(f"{app}-{replica}", need, {"app": app, "rev": "2"}, namespace, port, affinity=affinity, **spec)


CASES = {case.__name__: case for case in (openb, services, gangs, scale, distinct, spread, rules)}


def make(case, seed=0, pending=False, **options):
    """The objects of a case. `options` are the fields of `Options`."""
    objects = CASES[case](random.Random(seed), Options(**options))
    return [o for o in objects if not pending or (o["kind"] != "Node" and "nodeName" not in o.get("spec", {}))]


def dumps(objects):
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--nodes", type=int, help="how many nodes; the pods grow with them")
    parser.add_argument("--traces", type=Path, default=TRACES, help="the folder of the openb trace")
    parser.add_argument("--pods", type=Path, help="an openb pod list other than the default one")
    parser.add_argument("--racks", action="store_true", help="hold each gang's workers to one rack")
    parser.add_argument("--pending", action="store_true", help="keep only the pending pods and their groups")
    sys.stdout.write(dumps(make(**vars(parser.parse_args()))))


if __name__ == "__main__":
    main()
