"""Clusters that are too large for brute force, yet whose pods are known to fit: they were placed as they were made."""

import random
from dataclasses import dataclass

from tests import builders as build
from tests.builders import GPU, HOST, ZONE
from tests.oracle.objects import Pod, key_of
from tests.oracle.world import World

TYPE, RACK = "node.kubernetes.io/instance-type", "example.com/rack"
TYPES = {
    "c8": (7910, 14800, 0, 0.34),
    "r8": (7910, 61000, 0, 0.504),
    "m16": (15890, 60000, 0, 0.768),
    "g4": (31850, 120000, 4, 4.1),
}
"""Millicores, MiB, GPUs and price."""
CATALOG = [
    {"name": name, "cpu": f"{cpu}m", "memory": f"{memory}Mi", GPU: gpus, "price": price}
    for name, (cpu, memory, gpus, price) in TYPES.items()
]
ZONES = ("a", "b", "c")
GPU_FEATURES = ("gangs", "racks", "shares")


@dataclass
class Planted:
    nodes: list
    pods: list
    """Pending and shuffled. Together they use up the CPU or the memory of every node."""
    pod_groups: list
    hosts: dict
    """The hidden plan: pod name -> node name, in an order that passes."""

    @property
    def objects(self):
        return self.nodes + self.pod_groups + self.pods

    @property
    def cost(self):
        return sum(TYPES[node["metadata"]["labels"][TYPE]][3] for node in self.nodes)


def plant(seed, count, features):
    """`features` are among: plain, spread, anti, affinity, ports, selectors, priorities, and the `GPU_FEATURES`."""
    rng = random.Random(f"planted {seed}")
    on_gpus = [each for each in features if each in GPU_FEATURES]
    others = [each for each in features if each not in (*GPU_FEATURES, "priorities")]
    packing = _Packing(rng, _nodes(rng, count, bool(on_gpus)), (0, 100, 1000) if "priorities" in features else (0,))
    for kinds in filter(None, (on_gpus, others)):
        failures = 0
        while failures < 4:
            failures += not packing.add_workload(rng.choice(kinds))
    packing.fill_gaps()
    rng.shuffle(packing.pods)
    hosts = {pod.name: node.name for pod, node in packing.placed}
    return Planted(packing.nodes, packing.pods, packing.pod_groups, hosts)


def _nodes(rng, count, with_gpus):
    """In racks of four equal nodes."""
    nodes = []
    for rack in range(count // 4):
        kind = "g4" if with_gpus and rack % 3 == 0 else rng.choice(["c8", "r8", "m16"])
        cpu, memory, gpus, _ = TYPES[kind]
        labels = {TYPE: kind, RACK: f"r{rack}"}
        zone = ZONES[(rack + rack // 3) % 3]
        nodes += build.nodes(f"r{rack}", 4, cpu=f"{cpu}m", memory=f"{memory}Mi", gpu=gpus, zone=zone, labels=labels)
    return nodes


class _Packing:
    def __init__(self, rng, nodes, priorities):
        self.rng = rng
        self.nodes = nodes
        self.priorities = priorities
        self.world = World(nodes)
        self.placed = []
        self.pods = []
        self.pod_groups = []
        self.apps = []

    def add_workload(self, kind):
        """Put replicas on random nodes that take them. Returns whether enough did for the workload to be kept."""
        app = f"w{len(self.apps)}"
        fields = self._fields(kind, app) | {"priority": self.rng.choice(self.priorities)}
        is_gang = "gang" in fields
        replicas = build.pods(app, self.rng.randint(2, 4 if is_gang else len(self.nodes) // 4), **fields)
        before = len(self.pods)
        for each in replicas:
            if not self._put(each, self.rng.sample(list(self.world.nodes.values()), len(self.nodes))):
                break
        if len(self.pods) - before < (len(replicas) if is_gang else 2):
            del self.pods[before:], self.placed[before:]
            return False
        self.apps.append(app)
        if is_gang:
            self.pod_groups.append(build.pod_group(app, len(replicas)))
        return True

    def fill_gaps(self):
        """One pod takes all that each node has left, so a bound that wastes anything cuts the packing off."""
        for node in self.world.nodes.values():
            cpu, memory = (
                node.room[name] - sum(pod.requests[name] for pod, host in self.placed if host is node)
                for name in ("cpu", "memory")
            )
            if cpu and memory:
                self._put(build.pod(f"rest-{node.name}", f"{cpu}m", memory), [node])

    def _put(self, obj, candidates):
        pod = Pod(obj, {})
        node = next((each for each in candidates if not self.world.refusal(pod, each, self.placed)), None)
        if node:
            self.placed.append((pod, node))
            self.pods.append(obj)
        return node is not None

    def _fields(self, kind, app):
        rng = self.rng
        cpu = rng.choice([750, 1000, 1300, 1500, 2000, 2700, 3000, 4000])
        size = {"cpu": f"{cpu}m", "memory": f"{cpu * rng.choice([1, 2, 2, 3, 4, 6])}Mi"}
        target = rng.choice([app, app, *self.apps[-1:]])
        match kind:
            case "gangs" | "racks":
                return size | {"gpu": rng.choice([1, 2, 4]), "gang": app, "topology": RACK if kind == "racks" else None}
            case "shares":
                return size | {"fraction": rng.choice([0.25, 0.3, 0.4, 0.5, 0.6, 0.7])}
            case "spread":
                keys = rng.choice([[ZONE], [ZONE], [HOST], [ZONE, HOST]])
                return size | {"spread": [build.spread(app, key, rng.choice([1, 1, 2])) for key in keys]}
            case "anti":
                return size | {"affinity": build.anti_affinity(target, rng.choice([HOST, HOST, HOST, ZONE]))}
            case "affinity":
                return size | {"affinity": build.affinity(target, rng.choice([HOST, ZONE, ZONE]))}
            case "ports":
                return size | {"ports": [rng.choice([8080, 9090])]}
            case "selectors":
                key = rng.choice([ZONE, TYPE])
                return size | {"nodeSelector": {key: rng.choice(self.nodes)["metadata"]["labels"][key]}}
        return size


def scattered(planted, spare):
    """The planted pods running, with half of those of the first `spare` nodes on copies of these nodes instead."""
    copies = {}
    for node in planted.nodes[:spare]:
        name = node["metadata"]["name"]
        labels = {**node["metadata"]["labels"], HOST: f"spare-{name}"}
        copies[name] = {**node, "metadata": {"name": f"spare-{name}", "labels": labels}}
    running = []
    for number, pod in enumerate(planted.pods):
        host = planted.hosts[key_of(pod)]
        host = f"spare-{host}" if host in copies and number % 2 else host
        running.append({**pod, "spec": {**pod["spec"], "nodeName": host}})
    return [*planted.nodes, *copies.values(), *build.owned_by(build.replica_set("owner"), running)]
