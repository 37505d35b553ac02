"""Seeded random clusters, as the manifests that a user would apply. They are small, and tight enough to fail often."""

from tests import builders
from tests.builders import HOST, ZONE
from tests.live.judging import quota_usage
from tests.live.stand_ins import DISK_DRIVER
from tests.oracle.objects import quantity

POOL = "example.com/pool"
DISK_CLASS = "zonal"
PRIORITIES = {"placeholder": -10, "high": 1000, "critical": 1000000}
GRACE = {"terminationGracePeriodSeconds": 1}
MOST_WORKLOADS = 9


def chance(random, probability):
    return random.random() < probability


def ready_node(name, **fields):
    """A Node as its kubelet would register it. `fields` are those of `builders.node`."""
    node = builders.node(name, **fields)
    node["status"]["conditions"] = [{"type": "Ready", "status": "True"}]
    return node


def supporting_objects():
    classes = [builders.priority_class(name, value) for name, value in PRIORITIES.items()]
    return [*classes, builders.storage_class(DISK_CLASS, DISK_DRIVER)]


def random_cluster(random, load):
    """`load` is as for `random_workloads`."""
    nodes = random_nodes(random)
    return [*supporting_objects(), *nodes, *random_workloads(random, nodes, load)]


def random_nodes(random):
    """4 to 12 nodes over two or three zones. Some clusters have a second pool, which may be tainted."""
    zones = "abc"[: random.choice([2, 3, 3])]
    count = random.choice([4, 5, 6, 6, 7, 8, 9, 12])
    special = random.choice([0, 0, 2, 3]) if count >= 6 else 0
    taints = [builders.taint(POOL, "special")] if chance(random, 0.7) else []
    sizes = random.choice([[4], [4], [4, 8], [2, 4, 4]])
    nodes = []
    for number in range(count):
        cpu = random.choice(sizes)
        fields = {"labels": {POOL: "general"}}
        if number >= count - special:
            fields = {"labels": {POOL: "special"}, "taints": taints}
        zone = zones[number % len(zones)]
        nodes.append(ready_node(f"node-{number}", cpu=cpu, memory=f"{cpu * 2}Gi", zone=zone, **fields))
    return nodes


def random_workloads(random, nodes, load):
    """Workloads that ask for about the share `load` of the general pool's CPU, with their claims and budgets."""
    general = [node for node in nodes if node["metadata"]["labels"][POOL] == "general"]
    capacity = sum(quantity(node["status"]["allocatable"]["cpu"]) for node in general) * 1000
    left = float(capacity) * load
    maker = _WorkloadMaker(random, nodes, general)
    for number in range(random.choice([0, 1, 1, 2])):
        maker.add_daemon_set(f"agent-{number}")
        left -= 150 * len(general)
    for remaining in range(random.randint(4, MOST_WORKLOADS), 0, -1):
        if left > 0:
            left -= maker.add_workload(f"app-{remaining}", left / remaining)
    if chance(random, 0.3):
        fields = {"cpu": random.choice([1, 2]), "memory": "256Mi", "priorityClassName": "placeholder"}
        maker.objects.append(builders.deployment("placeholder", random.randint(1, 3), **fields, **GRACE))
    if chance(random, 0.06):
        maker.objects.append(builders.pod("bare", "100m", "64Mi", **GRACE))
    if chance(random, 0.06):
        maker.objects.append(builders.disruption_budget("shared", {"tier": "back"}, maxUnavailable=1))
    return maker.objects


def random_strategy(random, kind):
    """The fields of a workload's spec that say how it is updated."""
    if kind == "StatefulSet":
        return {
            "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"partition": random.choice([0, 0, 0, 1])}}
        }
    if kind == "DaemonSet":
        surge, unavailable = random.choice([(0, 1), (0, 1), (0, "50%"), (1, 0), ("30%", 0)])
        limits = {"maxSurge": surge, "maxUnavailable": unavailable}
        return {"updateStrategy": {"type": "RollingUpdate", "rollingUpdate": limits}}
    if chance(random, 0.12):
        return {"strategy": {"type": "Recreate"}}
    surge, unavailable = random.choice([("25%", "25%")] * 3 + [(1, 0), (1, 0), (0, 1), ("100%", 0), (2, 1), (0, "50%")])
    return {"strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}}


def random_spread(random, name):
    fields = {}
    if chance(random, 0.5):
        fields["nodeTaintsPolicy"] = "Honor"
    if chance(random, 0.15):
        fields["nodeAffinityPolicy"] = "Ignore"
    if chance(random, 0.25):
        fields["matchLabelKeys"] = ["pod-template-hash"]
    is_hard = chance(random, 0.75)
    if is_hard and chance(random, 0.2):
        fields["minDomains"] = random.choice([2, 3])
    return builders.spread(name, random.choice([ZONE, ZONE, HOST]), random.choice([1, 1, 2]), is_hard, **fields)


class _WorkloadMaker:
    def __init__(self, random, nodes, general):
        self.objects = []
        self._random = random
        self._general = len(general)
        self._special = len(nodes) - len(general)
        self._zones = len({node["metadata"]["labels"][ZONE] for node in general})
        self._apps = []
        self._rule_rate = random.choice([0.15, 0.35, 0.7])
        self._has_priorities = chance(random, 0.4)
        self._has_disks = chance(random, 0.4)

    def add_daemon_set(self, name):
        random = self._random
        fields = {"cpu": random.choice(["100m", "200m"]), "memory": "128Mi"}
        if chance(random, 0.8):
            fields["priorityClassName"] = "critical"
        if chance(random, 0.5):
            fields["tolerations"] = [builders.toleration()]
        if chance(random, 0.25):
            fields["ports"] = [9100 + len(self.objects)]
        daemon_set = builders.daemon_set(name, **fields, **GRACE)
        daemon_set["spec"] |= random_strategy(random, "DaemonSet")
        self.objects.append(daemon_set)

    def add_workload(self, name, millicores):
        """Add a workload of about that much CPU in all, and return what it takes of the general pool."""
        random = self._random
        kind = random.choices(["Deployment", "StatefulSet", "Job"], [7, 2, 0.8])[0]
        replicas = random.randint(1, 6 if kind == "Deployment" else 3)
        fields, most = self._placement_rules(name) if chance(random, self._rule_rate) else ({}, replicas)
        replicas = min(replicas, most)
        cpu = min(max(round(millicores / replicas * random.uniform(0.6, 1.4), -2), 100), 2500)
        fields |= {"cpu": f"{cpu:.0f}m", "memory": f"{cpu * random.choice([1, 1, 2, 3]):.0f}Mi", **GRACE}
        fields["labels"] = {"tier": random.choice(["front", "back"])}
        if self._has_priorities and chance(random, 0.4):
            fields["priorityClassName"] = "high"
        make = {"Deployment": self._deployment, "StatefulSet": self._stateful_set, "Job": self._job}[kind]
        self.objects.append(make(name, replicas, fields))
        if chance(random, 0.15 if kind == "Job" else 0.4):
            self.objects.append(self._budget(name, replicas))
        self._apps.append(name)
        return 0 if "nodeSelector" in fields else cpu * replicas

    def _placement_rules(self, name):
        """Fields for `builders.template`, and the most replicas that they leave room for."""
        random = self._random
        other = random.choice(self._apps) if self._apps else name
        tolerant = {"tolerations": [builders.toleration(POOL)]}
        choices = [
            (5, {"spread": random_spread(random, name)}, 6),
            (2, {"affinity": builders.anti_affinity(name)}, self._general),
            (0.7, {"affinity": builders.anti_affinity(name, ZONE)}, random.randint(1, self._zones)),
            (1, {"affinity": builders.anti_affinity(name, weight=100)}, 6),
            (1, {"affinity": builders.anti_affinity(other)}, 2),
            (1, {"affinity": builders.affinity(other, random.choice([HOST, ZONE, ZONE]))}, 3),
            (0.7, {"affinity": builders.node_affinity(ZONE, "In", *random.sample("ab", random.randint(1, 2)))}, 3),
            (1, {"ports": [8080]}, self._general // 2),
            (0.2, {"tolerations": [builders.toleration()]}, 3),
        ]
        if self._special:
            choices += [(2, {"nodeSelector": {POOL: "special"}, **tolerant}, 2), (2, tolerant, 6)]
        _, fields, most = random.choices(choices, [weight for weight, _, _ in choices])[0]
        if "spread" not in fields and chance(random, 0.15):
            fields["spread"] = random_spread(random, name)
        return fields, most

    def _deployment(self, name, replicas, fields):
        if replicas == 1 and self._has_disks and chance(self._random, 0.3):
            self.objects.append(builders.claim(name, DISK_CLASS))
            fields["claims"] = [name]
        deployment = builders.deployment(name, replicas, **fields)
        deployment["spec"] |= random_strategy(self._random, "Deployment")
        return deployment

    def _stateful_set(self, name, replicas, fields):
        stateful_set = builders.stateful_set(name, replicas, **fields)
        spec = stateful_set["spec"]
        spec |= random_strategy(self._random, "StatefulSet")
        spec["podManagementPolicy"] = self._random.choice(["OrderedReady", "Parallel"])
        if self._has_disks:
            spec["volumeClaimTemplates"] = [
                {"metadata": {"name": "data"}, "spec": builders.claim("", DISK_CLASS)["spec"]}
            ]
        return stateful_set

    def _job(self, name, replicas, fields):
        fields["labels"]["app"] = name
        spec = {"parallelism": replicas, "completions": replicas}
        spec["template"] = builders.template(restartPolicy="Never", **fields)
        spec |= self._random.choice(
            [{}, {}, {}, {"backoffLimit": 0}, {"backoffLimit": 1}, {"podReplacementPolicy": "Failed"}]
        )
        return builders.resource("batch/v1", "Job", name, "default", spec=spec)

    def _budget(self, name, replicas):
        forms = [
            (6, {"maxUnavailable": 1}),
            (2, {"maxUnavailable": "25%"}),
            (3, {"minAvailable": replicas - 1}),
            (1, {"minAvailable": 1}),
            (2, {"minAvailable": "50%"}),
            (0.4, {"minAvailable": "100%"}),
            (0.4, {"maxUnavailable": 0}),
            (0.4, {}),
        ]
        _, spec = self._random.choices(forms, [weight for weight, _ in forms])[0]
        if chance(self._random, 0.3):
            spec["unhealthyPodEvictionPolicy"] = "AlwaysAllow"
        return builders.disruption_budget(name, **spec)


def random_quota(random, pods):
    """A quota that leaves those running pods little to spare, or nothing."""
    if chance(random, 0.5):
        hard = {"pods": str(len(pods) + random.choice([0, 0, 1, 3]))}
    else:
        used = quota_usage(pods)["requests.cpu"]
        hard = {"requests.cpu": f"{int(used * 1000) + random.choice([-200, 0, 500, 1000, 3000])}m"}
    return builders.resource("v1", "ResourceQuota", "quota", "default", spec={"hard": hard})
