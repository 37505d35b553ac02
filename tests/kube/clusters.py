"""Seeded clusters that exercise what the `rules` benchmark case leaves out."""

import random

from benchmarks import cases
from tests import builders as build
from tests.builders import GPU, HOST, ZONE

REGION, OLD_ZONE, RACK = "topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/zone", "example.com/rack"
ZONES, DRIVERS, FPGA = ("z0", "z1", "z2"), ("disk.csi.test", "file.csi.test"), "example.com/fpga"
IMAGES = {
    "example.invalid/small:1": 30 * 2**20,
    "example.invalid/medium:latest": 400 * 2**20,
    "example.invalid:5000/large:latest": 1700 * 2**20,
    "example.invalid/huge:2": 9 * 2**30,
}
SANDBOX = {"podFixed": {"cpu": "130m", "memory": "120Mi"}}
# A name with no tag stands for `latest`.
POD_IMAGES = (*IMAGES, "example.invalid/medium", "example.invalid:5000/large", build.IMAGE)


def rules(seed):
    return cases.make("rules", seed)


def rich(seed):
    """Volumes, images, overlapping selectors, gangs, Services, terminating pods and a profile of its own."""
    return _Rich(seed).objects


def runs(seed):
    """Long runs of equal pods under one or two rules, which the `kube` policy places many at a time."""
    rng, objects = random.Random(seed), []
    oddities = [{"taints": [build.taint("spot", effect="PreferNoSchedule")]}, {"images": IMAGES}] * rng.randint(0, 1)
    for index in range(rng.randint(5, 12)):
        shape = rng.choice([{"cpu": 4, "memory": "16Gi"}, {"cpu": 8, "memory": "12Gi"}, {"cpu": 8, "memory": "32Gi"}])
        extra = rng.choice([{}, {}, *oddities])
        zone, slots = rng.choice([*ZONES * 4, None]), rng.choice([3, 8, 110])
        objects.append(
            build.node(f"n{index}", **shape, **extra, pods=slots, zone=zone, labels={RACK: rng.choice("abc")})
        )
    apps = ["app0", "app1", "app2"]
    for app in apps:
        other, key = rng.choice(apps), rng.choice([ZONE, ZONE, HOST])
        choices = [
            {},
            {"spread": build.spread(app, key, rng.randint(1, 3))},
            {"spread": build.spread({"tier": "web"}, key, 2, minDomains=rng.choice([1, 4]))},
            {"spread": build.spread(other, key, hard=rng.random() < 0.5)},
            {"affinity": build.anti_affinity(rng.choice([app, other]), HOST)},
            {"affinity": build.affinity(rng.choice([app, other]), key)},
            {"affinity": rng.choice([build.affinity, build.anti_affinity])(other, key, weight=30)},
            {
                "affinity": build.together(
                    *(build.node_affinity(RACK, "In", r, weight=rng.randint(1, 99)) for r in "ab")
                )
            },
            {"nodeSelector": {RACK: "a"}},
            {"image": rng.choice(POD_IMAGES)},
            {"ports": [80]},
        ]
        size = {"cpu": rng.choice([None, "250m", "700m", 2]), "memory": rng.choice([None, "300Mi", "1Gi", "5Gi"])}
        fields = size | rng.choice(choices) | rng.choice(choices)
        objects += build.pods(app, rng.randint(8, 24), labels={"tier": "web"}, **fields)
    shape = [{"utilization": point, "score": rng.randint(0, 10)} for point in (0, 30, 60, 100)]
    ratio = {"type": "RequestedToCapacityRatio", "requestedToCapacityRatio": {"shape": shape}}
    strategy = rng.choice([{"type": "LeastAllocated"}, {"type": "MostAllocated"}, ratio])
    return [*objects, build.scheduler_configuration(NodeResourcesFit={"scoringStrategy": strategy})]


FAMILIES = {"rules": rules, "rich": rich, "runs": runs}


class _Rich:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.apps = [f"app{index}" for index in range(14)]
        self.hosts = [f"n{index}" for index in range(rng.randint(8, 16))]
        self.objects = [
            build.namespace("team", tier="gold"),
            build.storage_class("anywhere"),
            build.storage_class("zonal", DRIVERS[1], within={ZONE: rng.sample(ZONES, 2)}),
            build.storage_class("at-once", mode="Immediate"),
            build.resource("node.k8s.io/v1", "RuntimeClass", "sandbox", handler="sandbox", overhead=SANDBOX),
        ]
        self.shared_claims = {"default": [], "team": []}
        for name in self.hosts:
            self.add_node(name)
        for app in self.apps:
            self.add_app(app)
        if self.maybe(0.4):
            self.objects.append(build.service("tier", {"tier": "web"}))
        if self.maybe(0.75):
            self.objects.append(self.configuration())

    def maybe(self, chance):
        return self.rng.random() < chance

    def some(self, make, chance, most=2):
        return [make() for _ in range(self.rng.randint(1, most))] if self.maybe(chance) else []

    def add_node(self, name):
        rng = self.rng
        labels = {"gen": rng.choice(["2", "4", "11", "new"])}
        for key, values, chance in ((ZONE, ZONES, 0.9), (RACK, "abcd", 0.85), (REGION, ["r0", "r0", "r1"], 0.6)):
            if self.maybe(chance):
                labels[key] = rng.choice(values)
        resources = (
            {"ephemeral-storage": "20Gi"} | rng.choice([{}, {FPGA: 3}]) | rng.choice([{}, {"hugepages-2Mi": "1Gi"}])
        )
        effects = ["NoSchedule", "NoExecute", "PreferNoSchedule", "PreferNoSchedule"]
        node = build.node(
            name,
            cpu=rng.choice(["3920m", "7910m", 16]),
            memory=rng.choice(["7000Mi", "15.5G", "64Gi"]),
            gpu=rng.choice([0, 0, 2, 8]),
            pods=rng.choice([6, 12, 110]),
            labels=labels,
            resources=resources,
            images={image: size for image, size in IMAGES.items() if self.maybe(0.4)},
            taints=[
                build.taint(key, rng.choice("ab"), rng.choice(effects)) for key in ("role", "spot") if self.maybe(0.15)
            ],
            unschedulable=self.maybe(0.05),
        )
        if self.maybe(0.05):
            del node["metadata"]["labels"][HOST]
        self.objects.append(node)
        if self.maybe(0.7):
            self.objects.append(build.attach_limit(name, rng.randint(0, 3), rng.choice([DRIVERS[0], *DRIVERS])))

    def add_app(self, app):
        """Pending replicas of revision 2, and some running ones of either revision."""
        rng = self.rng
        namespace, replicas = rng.choice(["default", "default", "team"]), rng.randint(1, 7)
        labels = {"app": app, "tier": rng.choice(["web", "web", "db", "batch"]), "rev": "2"}
        fields = {"namespace": namespace, **self.demand(), **self.placement(app)}
        if self.maybe(0.15):
            fields["gang"] = app
            self.objects.append(build.pod_group(app, rng.randint(1, replicas), namespace))
        common, own = [], self.maybe(0.2)
        if self.maybe(0.25):
            known = self.shared_claims[namespace]
            known += [self.add_claim(f"{app}-common", namespace, shared=True)] if not known or self.maybe(0.5) else []
            common = [rng.choice(known)]
        pods = []
        for index in range(replicas):
            claims = common + ([self.add_claim(f"{app}-{index}", namespace)] if own else [])
            pods.append(build.pod(f"{app}-{index}", labels=labels, claims=claims, **fields))
        fields.pop("schedulingGates", None)
        for index in range(rng.choice([0, 0, 1, 3])):
            claims = [self.add_claim(f"{app}-old{index}", namespace, bound=True)] if own else []
            running = {"node": rng.choice(self.hosts), "terminating": self.maybe(0.25), "claims": claims}
            pods.append(build.pod(f"{app}-old{index}", labels=labels | {"rev": rng.choice("12")}, **running, **fields))
        if not (fields.get("initContainers") or fields["resources"]) and self.maybe(0.2):
            whole_pod = rng.choice([{"cpu": "2"}, {"memory": "4Gi"}, {"cpu": "1500m", "memory": "3Gi"}])
            for pod in pods:
                pod["spec"]["resources"] = {"requests": whole_pod}
        if self.maybe(0.3):
            self.objects.append(build.service(app, rng.choice([{"app": app}, {"app": app, "rev": "2"}]), namespace))
        if self.maybe(0.4):
            # It wants no replicas, so that the pods stay those listed here.
            owner = build.live(
                rng.choice([build.replica_set, build.replica_set, build.stateful_set])(app, 0, namespace)
            )
            if owner["kind"] == "StatefulSet":
                owner["spec"]["podManagementPolicy"] = "Parallel"
            pods = [owner, *build.owned_by(owner, pods)]
        self.objects += pods

    def add_claim(self, name, namespace, shared=False, bound=False):
        rng = self.rng
        access = rng.choice(["ReadWriteOnce", "ReadWriteMany", "ReadWriteOncePod"]) if shared else "ReadWriteOnce"
        # Nothing provisions volumes here, so an unbound claim could not serve a second pod as it would in a cluster.
        if not bound and (not shared or access == "ReadWriteOncePod") and self.maybe(0.3):
            storage_class = rng.choice(["anywhere"] * 4 + ["zonal"] * 4 + ["at-once"])
            self.objects.append(build.live(build.claim(name, storage_class, namespace, access)))
            return name
        place = rng.choice(
            [
                {},
                {},
                {"within": {ZONE: rng.sample(ZONES, rng.randint(1, 2))}},
                {"within": {HOST: [rng.choice(self.hosts)]}},
                {"labels": {rng.choice([ZONE, OLD_ZONE]): "__".join(rng.sample(ZONES, rng.randint(1, 2)))}},
                {"labels": {REGION: "r0"}},
            ]
        )
        self.objects += build.bound_claim(name, namespace, access, rng.choice([DRIVERS[0], *DRIVERS]), **place)
        return name

    def demand(self):
        rng = self.rng
        fields = {
            "cpu": rng.choice([None, 0, "100m", "0.25", "700m", 1, "1500m"]),
            "memory": rng.choice([None, 0, "100M", "512Mi", "1.5G", "3Gi"]),
            "image": rng.choice(POD_IMAGES),
            "priority": rng.choice([0, 0, 0, 100]),
            "resources": rng.choice([{}, {}, {}, {}, {GPU: 1}, {FPGA: 1}, {"ephemeral-storage": "7Gi"}]),
        }
        if fields["cpu"] and self.maybe(0.1):
            fields["resources"] = {"hugepages-2Mi": "256Mi"}
        if self.maybe(0.25):
            fields["initContainers"] = [
                rng.choice([build.container, build.sidecar])(
                    f"init{index}",
                    cpu=rng.choice([None, "50m", "1200m"]),
                    memory=rng.choice([None, "64Mi", "2Gi"]),
                    image=rng.choice(POD_IMAGES),
                    ports=[9000 + index] * self.maybe(0.2),
                )
                for index in range(rng.randint(1, 3))
            ]
        if self.maybe(0.1):
            fields.update(runtimeClassName="sandbox", overhead=SANDBOX["podFixed"])
        if self.maybe(0.15):
            port = rng.choice([{}, {"protocol": "UDP"}, {"hostIP": "127.0.0.1"}, {"hostIP": "127.0.0.2"}])
            fields["ports"] = [{"hostPort": 80, **port}]
            if self.maybe(0.3):
                fields.update(ports=[{"containerPort": 80}], hostNetwork=True, initContainers=None)
        return fields

    def placement(self, app):
        rng, terms = self.rng, []
        for rule, chance in ((build.affinity, 0.15), (build.anti_affinity, 0.2)):
            terms += self.some(lambda rule=rule: self.pod_term(rule, app), chance)
            terms += self.some(lambda rule=rule: self.pod_term(rule, app, rng.randint(1, 100)), 0.2)
        terms += self.some(self.node_term, 0.2) + self.some(lambda: self.node_term(rng.randint(1, 100)), 0.25, 3)
        keys = rng.sample([ZONE, HOST, RACK], rng.randint(1, 3)) if self.maybe(0.4) else []
        tolerations = [
            build.toleration(),
            build.toleration("role", "a"),
            build.toleration("spot", effect="PreferNoSchedule"),
            build.toleration("role", effect="NoSchedule"),
            build.toleration("node.kubernetes.io/unschedulable"),
        ]
        return {
            "affinity": build.together(*terms),
            "spread": [self.spread(app, key) for key in keys],
            "tolerations": self.some(lambda: rng.choice(tolerations), 0.4),
            "nodeSelector": {ZONE: rng.choice(ZONES)} if self.maybe(0.08) else None,
            "schedulingGates": [{"name": "example.com/wait"}] if self.maybe(0.03) else None,
        }

    def target(self, app):
        rng = self.rng
        others = [
            rng.choice(self.apps),
            {"tier": rng.choice(["web", "db"])},
            [build.requirement("app", "In", app, *rng.sample(self.apps, 2))],
            [build.requirement("tier", "NotIn", "web"), build.requirement("app", "Exists")],
            {},
        ]
        return app if self.maybe(0.45) else rng.choice(others)

    def pod_term(self, rule, app, weight=None):
        rng = self.rng
        scopes = [
            {"namespaces": ["team"]},
            {"namespaceSelector": {}},
            {"namespaces": ["default"], "namespaceSelector": {"matchLabels": {"tier": "gold"}}},
            {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "default"}}},
        ]
        fields = rng.choice(scopes) if self.maybe(0.3) else {}
        fields |= rng.choice([{}, {}, {}, {"matchLabelKeys": ["rev", "absent"]}, {"mismatchLabelKeys": ["rev"]}])
        return rule(self.target(app), rng.choice([HOST, HOST, ZONE, RACK]), weight, **fields)

    def node_term(self, weight=None):
        rng = self.rng
        requirements = [
            ("gen", "Gt", "3"),
            ("gen", "Lt", "10"),
            (ZONE, "In", *rng.sample(ZONES, 2)),
            (RACK, "NotIn", "a"),
            (REGION, rng.choice(["Exists", "DoesNotExist"])),
            ("metadata.name", rng.choice(["In", "NotIn"]), rng.choice(self.hosts)),
        ]
        return build.node_affinity(*rng.choice(requirements), weight=weight)

    def spread(self, app, key):
        rng, hard = self.rng, self.maybe(0.55)
        options = {
            "nodeTaintsPolicy": "Honor",
            "nodeAffinityPolicy": "Ignore",
            "matchLabelKeys": ["rev"],
            **({"minDomains": rng.randint(2, 5)} if hard else {}),
        }
        chosen = {name: value for name, value in options.items() if self.maybe(0.2)}
        return build.spread(self.target(app), key, rng.choice([1, 1, 2, 3]), hard, **chosen)

    def configuration(self):
        rng, arguments = self.rng, {}

        ignored = rng.choice([{}, {}, {}, {"ignoredResources": [FPGA]}, {"ignoredResourceGroups": ["example.com"]}])
        # podfit leaves an ignored resource out of the scores too, which the scheduler does not: docs/kubernetes.md.
        scorable = ["cpu", "memory", GPU, "ephemeral-storage", *([] if ignored else [FPGA])]

        def resources(weights):
            names = rng.sample(scorable, rng.randint(1, 4))
            return [{"name": name, "weight": rng.choice(weights)} for name in names]

        strategy = {"type": rng.choice(["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"])}
        if self.maybe(0.6):
            strategy["resources"] = resources([1, 2, 5])
        if strategy["type"] == "RequestedToCapacityRatio":
            points = sorted(rng.sample(range(0, 101, 5), rng.randint(2, 4)))
            shape = [{"utilization": point, "score": rng.randint(0, 10)} for point in points]
            strategy["requestedToCapacityRatio"] = {"shape": shape}
        arguments["NodeResourcesFit"] = {"scoringStrategy": strategy, **ignored}
        if self.maybe(0.4):
            arguments["NodeResourcesBalancedAllocation"] = {"resources": resources([1])}
        if self.maybe(0.4):
            arguments["InterPodAffinity"] = {
                "hardPodAffinityWeight": rng.choice([0, 1, 40]),
                "ignorePreferredTermsOfExistingPods": self.maybe(0.5),
            }
        if self.maybe(0.4):
            constraints = [self.spread("", key) for key in rng.sample([ZONE, HOST, RACK], rng.randint(0, 2))]
            for constraint in constraints:
                del constraint["labelSelector"]
            arguments["PodTopologySpread"] = {"defaultingType": "List", "defaultConstraints": constraints}
        if self.maybe(0.3):
            added = build.together(self.node_term(rng.randint(1, 100)), *self.some(self.node_term, 0.4))
            arguments["NodeAffinity"] = {"addedAffinity": added["nodeAffinity"]}
        scorers = ["ImageLocality", "TaintToleration", "PodTopologySpread", "NodeResourcesBalancedAllocation"]
        first, second = rng.sample([*scorers, "InterPodAffinity", "NodeAffinity"], 2)
        weighted, off = [{"name": first, "weight": rng.randint(1, 9)}], [{"name": second}]
        plugins = rng.choice(
            [
                None,
                {"score": {"enabled": weighted, "disabled": off}},
                {"multiPoint": {"enabled": weighted, "disabled": off}},
                {"score": {"enabled": [*weighted, {"name": "NodeResourcesFit"}], "disabled": [{"name": "*"}]}},
            ]
        )
        return build.scheduler_configuration(plugins, **arguments)
