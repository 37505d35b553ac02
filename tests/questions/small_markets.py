"""Seeded running clusters with a catalog, so small that brute force can try every fleet. Nothing here uses podfit."""

import itertools
import json
import random

from tests import builders as build
from tests.builders import ZONE
from tests.devices import clusters as device_clusters
from tests.devices.oracle import PlainCluster
from tests.oracle import BruteForce, World, faults, instances

ZONES = ("x", "y")
TYPE = "node.kubernetes.io/instance-type"
QUEUE = "scheduling.volcano.sh/queue-name"
MOST_PENDING = 5


def is_pending(obj):
    return obj["kind"] == "Pod" and "nodeName" not in obj["spec"]


def with_few_pending(objects, rng, most=MOST_PENDING):
    pending = [obj for obj in objects if is_pending(obj)]
    dropped = rng.sample(pending, max(len(pending) - most, 0))
    return [obj for obj in objects if obj not in dropped]


def is_elsewhere(obj, kept):
    """Whether it is a node that is not kept, or belongs to one."""
    if obj["kind"] in ("Node", "CSINode"):
        return obj["metadata"]["name"] not in kept
    return obj["kind"] == "Pod" and obj["spec"].get("nodeName", kept[0]) not in kept


class Market:
    """One or two nodes of a cluster of `tests.oracle.instances`, its pods, and two types to buy.

    A *fleet* is a list of (name of the node, row of the catalog, zone).
    """

    def __init__(self, family, seed):
        self.rng = rng = random.Random(f"market {family} {seed}")
        kept = rng.choice([["n0"], ["n0"], ["n0", "n1"]])
        objects = [obj for obj in instances.FAMILIES[family](seed) if not is_elsewhere(obj, kept)]
        self.objects = [*with_few_pending(objects, rng), build.pod("busy", "500m", node="n0")]
        self.catalog = [self.row(name, most, family) for name, most in (("one", 1), ("two", 2))]
        self.zones = ZONES
        self.daemon_sets = []

    def row(self, name, most, family):
        rng = self.rng
        return {
            "name": name,
            "cpu": rng.choice([3, 4, 6, 8]),
            "memory": rng.choice(["8Gi", "16Gi"]),
            "gpu": rng.choice([1, 2, 4] if family in ("shares", "gangs", "plain") else [0]),
            "pods": 110,
            "price": rng.randint(2, 9),
            "max_count": most,
            "labels": {"disk": rng.choice(["ssd", "hdd"]), "rack": rng.choice("xy"), "bought": name},
        }

    def fleets(self):
        def choices(row):
            counts = range(row["max_count"] + 1)
            return [each for count in counts for each in itertools.combinations_with_replacement(self.zones, count)]

        for choice in itertools.product(*map(choices, self.catalog)):
            bought = [(row, zone) for row, zones in zip(self.catalog, choice, strict=True) for zone in zones]
            yield [(f"new{number}", row, zone) for number, (row, zone) in enumerate(bought)]

    def new_node(self, name, row, zone):
        """It has the lowest attach limit of the cluster."""
        objects = [build.node(name, row["cpu"], row["memory"], row["gpu"], labels=row["labels"], zone=zone)]
        limits = [count for each in World(self.objects).attach_limits.values() for count in each.values()]
        return [*objects, build.attach_limit(name, min(limits))] if limits else objects

    def grown(self, fleet):
        return [*self.objects, *(obj for bought in fleet for obj in self.new_node(*bought))]

    def allows(self, pods):
        return True

    def best_on(self, fleet):
        """The most pods that a plan places on it, tier by tier."""
        search = BruteForce(self.grown(fleet))
        admitted = ([search.world.pending[name] for name in each] for each in set(map(frozenset, search.assignments)))
        return max(tuple(search.world.values(pods, "pods").values()) for pods in admitted if self.allows(pods))

    def value(self, placements):
        world = World(self.objects)
        return tuple(world.values([world.pending[row["pod"]] for row in placements], "pods").values())

    def faults(self, fleet, placements):
        world = World(self.objects)
        found = faults(self.grown(fleet), placements)
        return found if self.allows([world.pending[row["pod"]] for row in placements]) else [*found, "over a limit"]


class WithPorts(Market):
    """Most pods have a host port, and one that runs holds another."""

    def __init__(self, seed):
        super().__init__("plain", seed)
        ports = {app: self.rng.choice([80, 80, 81, None]) for app in instances.APPS}
        for obj in filter(is_pending, self.objects):
            if port := ports[obj["metadata"]["labels"]["app"]]:
                obj["spec"]["containers"][0]["ports"] = [{"containerPort": port, "hostPort": port}]
        self.objects.append(build.pod("listener", node="n0", ports=[81]))


class WithDaemonSets(Market):
    """One runs on each new node, or on those of one type. Pods' rules may count it, and it may hold their port."""

    def __init__(self, seed):
        super().__init__("rules", seed)
        rng = self.rng
        self.types = rng.choice([["one"], ["two"], ["one", "two"]])
        self.fields = {
            "cpu": rng.choice(["500m", 1, 2]),
            "ports": rng.choice([[], [80]]),
            "priority": 1000,
            "labels": {"app": "agent", "tier": rng.choice("pqr")},
        }
        on_types = build.node_affinity("bought", "In", *self.types)
        self.daemon_sets = [build.daemon_set("agent", affinity=on_types, **self.fields)]
        for obj in self.objects:
            if obj["kind"] == "Pod" and not is_pending(obj):
                obj["spec"].pop("affinity", None)

    def new_node(self, name, row, zone):
        objects = super().new_node(name, row, zone)
        return (
            [*objects, build.pod(f"agent-{name}", node=name, **self.fields)] if row["name"] in self.types else objects
        )


class WithQueueLimit(Market):
    """A queue of Volcano's lets its pods have so many CPUs together. They take those in queue order."""

    def __init__(self, seed):
        super().__init__("plain", seed)
        cpus = self.rng.randint(4, 12)
        spec = {"capability": {"cpu": cpus}}
        for obj in filter(is_pending, self.objects):
            obj["spec"]["schedulerName"] = "volcano"
            obj["metadata"]["annotations"] = {QUEUE: "team"}
        self.objects.append(build.resource("scheduling.volcano.sh/v1beta1", "Queue", "team", spec=spec))
        self.let_through = set()
        left = 1000 * cpus
        for pod in sorted(World(self.objects).pending.values(), key=lambda pod: -pod.priority):
            if pod.worth("cpu") <= left:
                left -= pod.worth("cpu")
                self.let_through.add(pod.name)

    def allows(self, pods):
        return all(pod.name in self.let_through for pod in pods)


class WithDeviceClaims(Market):
    """Copies of the first node are for sale, each with its devices."""

    def __init__(self, seed):
        self.rng = random.Random(f"market devices {seed}")
        self.objects = with_few_pending(device_clusters.cluster(seed), self.rng, 4)
        self.objects.append(build.pod("busy", 1, node="t-n0"))
        self.objects = [obj for obj in self.objects if "t-n2" not in json.dumps(obj)]
        first = next(obj for obj in self.objects if obj["kind"] == "Node")
        labels = first["metadata"]["labels"]
        labels |= {TYPE: "copy", ZONE: "x"}
        self.slices = [obj for obj in self.objects if obj["kind"] == "ResourceSlice" and "t-n0" in json.dumps(obj)]
        for each in self.slices:
            for device in each["spec"]["devices"]:
                device.pop("taints", None)
        row = {"name": "copy", "cpu": int(first["status"]["allocatable"]["cpu"]), "memory": "8Gi", "price": 3}
        self.catalog = [row | {"max_count": 2, "labels": {key: labels[key] for key in ("cluster", "rack")}}]
        self.zones = ("x",)
        self.daemon_sets = []

    def new_node(self, name, row, zone):
        slices = json.loads(json.dumps(self.slices).replace("t-n0", name))
        return [build.node(name, row["cpu"], labels=row["labels"], zone=zone), *slices]

    def best_on(self, fleet):
        return (PlainCluster(self.grown(fleet)).most_pods(),)

    def value(self, placements):
        return (len(placements),)

    def faults(self, fleet, placements):
        refused = PlainCluster(self.grown(fleet)).refused(placements)
        return [f"{refused} has no devices"] if refused else []


MARKETS = {
    **{family: (lambda seed, family=family: Market(family, seed)) for family in instances.FAMILIES},
    "ports": WithPorts,
    "daemons": WithDaemonSets,
    "queues": WithQueueLimit,
    "devices": WithDeviceClaims,
}
