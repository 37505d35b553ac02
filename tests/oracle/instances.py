"""Seeded clusters that are small enough for brute force, and tight enough that the choice of node matters."""

import random

from tests import builders as build
from tests.builders import HOST, ZONE

APPS = ("a", "b", "c", "d")


def _nodes(rng, labels=lambda: {}, gpus=(0, 0, 1, 2)):
    """Two to four nodes, often of equal shape."""
    shapes = [
        {"cpu": rng.choice([2, 3, 4, 6]), "memory": f"{rng.choice([4, 6, 8])}Gi", "gpu": rng.choice(gpus)}
        for _ in range(2)
    ]
    return [
        build.node(f"n{index}", **rng.choice(shapes), pods=rng.choice([2, 3, 110, 110, 110]), labels=labels())
        for index in range(rng.choice([2, 3, 3, 4]))
    ]


def _sizes(rng, nodes):
    """Replicas of each app: fewer on more nodes, to keep the search small."""
    left, sizes = {2: 9, 3: 7, 4: 6}[len(nodes)], {}
    for app in APPS[: rng.randint(2, 4)]:
        if left:
            sizes[app] = min(left, rng.randint(1, 4))
            left -= sizes[app]
    return sizes


def _demand(rng, cpus=("500m", 1, "1500m", 2, 3)):
    return {
        "cpu": rng.choice(cpus),
        "memory": f"{rng.choice([1, 1, 2, 3, 5])}Gi",
        "priority": rng.choice([0, 0, 0, 10]),
    }


def _host(rng, nodes):
    return rng.choice(nodes)["metadata"]["name"]


def plain(seed):
    """Resources, priorities, selectors and taints: nothing that couples nodes."""
    rng = random.Random(f"plain {seed}")
    nodes = _nodes(rng, lambda: {"disk": rng.choice(["ssd", "ssd", "hdd"])})
    if rng.random() < 0.2:
        nodes[0]["spec"] = rng.choice([{"unschedulable": True}, {"taints": [build.taint("pool", "batch")]}])
    pods = [build.pod(f"old-{i}", cpu=1, memory="1Gi", node=_host(rng, nodes)) for i in range(rng.choice([0, 0, 1, 2]))]
    for app, count in _sizes(rng, nodes).items():
        extra = rng.choice([{}, {}, {}, {"nodeSelector": {"disk": "ssd"}}, {"tolerations": [build.toleration()]}])
        pods += build.pods(app, count, gpu=rng.choice([0, 0, 0, 1]), **_demand(rng), **extra)
    return nodes + pods


def gangs(seed):
    """Gangs with unlike, optional and bound members, some held to one rack."""
    rng = random.Random(f"gangs {seed}")
    nodes = _nodes(rng, lambda: {"rack": rng.choice("xy")} if rng.random() < 0.9 else {}, gpus=(0, 2, 2, 4))
    priorities = {name: rng.choice([0, 0, 10]) for name in ("g", "h")}
    topologies = {name: rng.choice([None, None, "rack"]) for name in ("g", "h")}
    pods, members = [], {}
    for app, count in _sizes(rng, nodes).items():
        gang, demand = rng.choice(["g", "g", "h", None]), _demand(rng)
        if gang:
            members[gang] = members.get(gang, 0) + count
            demand.update(gang=gang, topology=topologies[gang])
            if rng.random() < 0.9:
                demand["priority"] = priorities[gang]
        pods += build.pods(app, count, gpu=rng.choice([0, 0, 1, 2]), **demand)
    groups = []
    for gang, count in members.items():
        if running := rng.random() < 0.2:
            host, priority = _host(rng, nodes), priorities[gang]
            pods.append(build.pod(f"{gang}-old", cpu="500m", gang=gang, node=host, priority=priority))
        groups.append(build.pod_group(gang, max(1, count + running + rng.choice([0, 0, 0, 0, -1, -1, -2, 1]))))
    return nodes + groups + pods


def shares(seed):
    """Fractions of GPUs beside whole ones."""
    rng = random.Random(f"shares {seed}")
    nodes = [build.node(f"n{index}", cpu=8, gpu=rng.choice([1, 2, 2, 3])) for index in range(rng.randint(2, 3))]
    pods = []
    if rng.random() < 0.3:
        pods.append(build.pod("old", cpu=1, node="n0", **rng.choice([{"gpu": 1}, {"fraction": 0.5}])))
    for app, count in _sizes(rng, nodes).items():
        need = {"gpu": 1} if rng.random() < 0.25 else {"fraction": rng.choice([0.25, 0.3, 0.4, 0.5, 0.6, 0.7])}
        pods += build.pods(app, count, cpu=rng.choice([1, 1, 3]), priority=rng.choice([0, 0, 0, 10]), **need)
    return nodes + pods


def _target(rng, app, apps):
    """Whom a term selects: often the pod's own app, else another or several."""
    return rng.choice([app, app, app, rng.choice(apps), rng.choice(apps), {"tier": rng.choice("pq")}])


def _spread(rng, app, apps, key):
    options = [{}, {}, {}, {"minDomains": 3}, {"nodeTaintsPolicy": "Honor"}, {"nodeAffinityPolicy": "Ignore"}]
    return build.spread(_target(rng, app, apps), key, rng.choice([1, 1, 1, 2]), **rng.choice(options))


def _coupling_rules(rng, app, apps):
    rules, terms = {}, []
    if rng.random() < 0.4:
        rules["spread"] = [_spread(rng, app, apps, key) for key in rng.choice([[ZONE], [ZONE], [HOST], [ZONE, HOST]])]
    for rule, chance in ((build.affinity, 0.25), (build.anti_affinity, 0.3)):
        for _ in range(rng.choice([1, 1, 1, 2]) if rng.random() < chance else 0):
            terms.append(rule(_target(rng, app, apps), rng.choice([HOST, ZONE])))
    if rng.random() < 0.15:
        terms.append(rng.choice([build.affinity, build.anti_affinity])(rng.choice(apps), ZONE, weight=50))
    if rng.random() < 0.15:
        rules["ports"] = [{"hostPort": 80, **rng.choice([{}, {"hostIP": "127.0.0.1"}, {"hostIP": "127.0.0.2"}])}]
    return {**rules, "affinity": build.together(*terms)}


def rules(seed):
    """Spread, affinity and ports, with selectors that overlap, existing skew and sometimes a gang."""
    rng = random.Random(f"rules {seed}")
    nodes = _nodes(rng, lambda: {ZONE: rng.choice("xxyyz")} if rng.random() < 0.9 else {})
    if rng.random() < 0.2:
        nodes[-1]["spec"]["taints"] = [build.taint("pool", "batch")]
    sizes = _sizes(rng, nodes)
    apps, tiers, objects = list(sizes), {app: rng.choice("pq") for app in sizes}, []
    for index in range(rng.choice([0, 0, 1, 2, 3])):
        app = rng.choice(apps)
        guard = build.anti_affinity(rng.choice(apps), rng.choice([HOST, ZONE])) if rng.random() < 0.2 else None
        labels, host, leaving = {"app": app, "tier": tiers[app]}, _host(rng, nodes), rng.random() < 0.15
        objects.append(build.pod(f"old-{index}", "500m", labels=labels, node=host, affinity=guard, terminating=leaving))
    for app, count in sizes.items():
        fields = _demand(rng, cpus=("500m", "500m", 1, 1, 2)) | _coupling_rules(rng, app, apps)
        if rng.random() < 0.15:
            fields["nodeSelector"] = {ZONE: rng.choice("xy")}
        if rng.random() < 0.03:
            fields["schedulingGates"] = [{"name": "example.com/wait"}]
        if rng.random() < 0.15:
            fields["gang"] = app
            objects.append(build.pod_group(app, rng.randint(1, count)))
        objects += build.pods(app, count, labels={"tier": tiers[app]}, **fields)
    return nodes + objects


def tangles(seed):
    """Ample room, and a rule on every pod: what can be placed turns on the order of binding."""
    rng = random.Random(f"tangles {seed}")
    nodes = [
        build.node(f"n{index}", 8, pods=rng.choice([1, 2, 3, 110, 110]), zone=rng.choice([*"xxxyyyzz", None]))
        for index in range(rng.choice([2, 3, 3, 4]))
    ]
    sizes = _sizes(rng, nodes)
    apps, tiers, objects = list(sizes), {app: rng.choice("pq") for app in sizes}, []
    for index in range(rng.choice([0, 1, 2, 4])):
        app = rng.choice(apps)
        objects.append(build.pod(f"old-{index}", labels={"app": app, "tier": tiers[app]}, node=_host(rng, nodes)))
    for app, count in sizes.items():
        fields = {}
        while not (fields.get("spread") or fields.get("affinity")):
            fields = _coupling_rules(rng, app, apps)
        fields |= rng.choice([{}, {}, {}, {"nodeSelector": {ZONE: "x"}}, {"nodeSelector": {HOST: _host(rng, nodes)}}])
        if rng.random() < 0.25:
            fields |= {"gang": app, "topology": rng.choice([None, ZONE])}
            objects.append(build.pod_group(app, rng.randint(1, count)))
        size = {"cpu": rng.choice([1, 2]), "memory": "1Gi", "priority": rng.choice([0, 0, 10, 20])}
        objects += build.pods(app, count, labels={"tier": tiers[app]}, **size, **fields)
    return nodes + objects


def volumes(seed):
    """Claims, shared and not, under zones and attach limits."""
    rng = random.Random(f"volumes {seed}")
    nodes = _nodes(rng, lambda: {ZONE: rng.choice("xy")})
    objects = [build.attach_limit(node["metadata"]["name"], rng.randint(1, 3)) for node in nodes if rng.random() < 0.8]
    objects.append(build.storage_class("late", within=rng.choice([None, {ZONE: ["x"]}])))

    def new_claim(name, access="ReadWriteOnce", shared=False):
        if (not shared or access == "ReadWriteOncePod") and rng.random() < 0.25:
            objects.append(build.claim(name, "late", access=access))
        else:
            place = rng.choice([{}, {}, {"within": {ZONE: [rng.choice("xy")]}}, {"labels": {ZONE: rng.choice("xy")}}])
            objects.extend(build.bound_claim(name, access=access, **place))
        return name

    shared = [
        new_claim(name, rng.choice(["ReadWriteMany"] * 3 + ["ReadWriteOncePod"]), True) for name in ("one", "two")
    ]
    if rng.random() < 0.3:
        objects.extend(build.bound_claim("kept"))
        objects.append(build.pod("old", "500m", node=_host(rng, nodes), claims=["kept"]))
        shared.append("kept")
    for app, count in _sizes(rng, nodes).items():
        demand, common, own = _demand(rng), rng.sample(shared, rng.choice([0, 1, 1, 2])), rng.random() < 0.5
        for index in range(min(count, 2) if own else count):
            claims = [*common, new_claim(f"{app}-{index}")] if own else common
            objects.append(build.pod(f"{app}-{index}", labels={"app": app}, claims=claims, **demand))
    return nodes + objects


def storage(seed):
    """Unbound claims that compete for free volumes and for published space, on nodes or in zones."""
    rng = random.Random(f"storage {seed}")
    nodes = _nodes(rng, lambda: {ZONE: rng.choice("xy")})
    objects = [build.storage_class("static", "kubernetes.io/no-provisioner"), build.storage_class("tracked")]

    def domains():
        key = rng.choice([HOST, HOST, ZONE])
        return key, sorted({node["metadata"]["labels"].get(key, "x") for node in nodes})

    key, values = domains()
    for number in range(rng.randint(1, 5)):
        objects.append(
            build.free_volume(f"v{number}", "static", f"{rng.randint(1, 3)}Gi", within={key: [rng.choice(values)]})
        )
    key, values = domains()
    objects += [
        build.storage_capacity(each, "tracked", {key: each}, capacity=f"{rng.randint(0, 6)}Gi") for each in values
    ]
    for app, count in _sizes(rng, nodes).items():
        demand = _demand(rng)
        wanted = [(rng.choice(["static", "tracked"]), f"{rng.randint(1, 3)}Gi") for _ in range(rng.choice([1, 1, 2]))]
        for index in range(min(count, 2)):
            names = [f"{app}-{index}-{number}" for number in range(len(wanted))]
            objects += [build.claim(name, kind, size=size) for name, (kind, size) in zip(names, wanted, strict=True)]
            objects.append(build.pod(f"{app}-{index}", labels={"app": app}, claims=names, **demand))
    return nodes + objects


FAMILIES = {family.__name__: family for family in (plain, gangs, shares, rules, tangles, volumes, storage)}
