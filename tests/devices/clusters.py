"""Small seeded clusters with device claims.

Every name has the `tag`, and pods select their own cluster's nodes, so that many clusters can share a control plane.
A driver has one slice on a node, since Kubernetes 1.34 tries slices in no fixed order.
"""

import random

from tests import builders as b
from tests.devices import builders as d
from tests.devices.oracle import PlainCluster

STYLES = ("plain", "mixed", "partitions", "shares", "network", "everything")
PARTITIONS = {"whole": {"a": 2, "b": 2}, "half-a": {"a": 2}, "half-b": {"b": 2}, "bit-a": {"a": 1}, "bit-b": {"b": 1}}


def cluster(seed, tag="t", shared_devices=1):
    return _Generator(seed, tag, shared_devices).objects()


def running_cluster(seed):
    """With no pending pod. Each running one has a ReplicaSet, and any devices that suit it."""
    generator = _Generator(seed, "t", shared_devices=2)
    objects = [obj for obj in generator.objects() if obj["kind"] != "Pod" or "nodeName" in obj["spec"]]
    nodes = [obj["metadata"]["name"] for obj in objects if obj["kind"] == "Node"]
    templates = sum(obj["kind"] == "ResourceClaimTemplate" for obj in objects)
    for index in range(4):
        objects += generator.running(
            objects, f"more{index}", generator.rng.randrange(templates), generator.rng.choice(nodes)
        )
    for pod in [obj for obj in objects if obj["kind"] == "Pod"]:
        name = pod["metadata"]["name"]
        owner = b.replica_set(name, namespace="t", cpu=1, resourceClaims=pod["spec"]["resourceClaims"])
        pod["metadata"]["labels"] = {"app": name}
        pod.update(b.owned_by(owner, [pod])[0])
        objects.append(owner)
    return objects


class _Generator:
    def __init__(self, seed, tag, shared_devices):
        self.rng = random.Random(seed)
        self.tag = tag
        self.style = STYLES[seed % len(STYLES)]
        self.shared_devices = shared_devices
        self.gpu, self.nic, self.fabric = (f"{name}.{tag}.test" for name in ("gpu", "nic", "fabric"))
        self.resource = f"{tag}.test/gpu"

    def has(self, *styles):
        return self.style in (*styles, "everything")

    def objects(self):
        rng = self.rng
        objects = [b.namespace(self.tag, **{"resource.kubernetes.io/admin-access": "true"})]
        objects += [d.device_class(name, f"device.driver == '{name}'") for name in (self.nic, self.fabric)]
        objects.append(d.device_class(self.gpu, f"device.driver == '{self.gpu}'", extendedResourceName=self.resource))
        names = [f"{self.tag}-n{index}" for index in range(rng.randint(2, 3))]
        for index, name in enumerate(names):
            objects += self.node(name, may_lack_gpus=index > 0)
        if self.has("network"):
            objects.append(self.network())
        specs = [self.claim_spec() for _ in range(rng.randint(2, 4))]
        for index, (requests, constraints) in enumerate(specs):
            objects.append(d.template(f"t{index}", *requests, constraints=constraints, namespace=self.tag))
        for index in range(2):
            requests, constraints = rng.choice(specs)
            objects.append(d.claim(f"shared{index}", *requests, constraints=constraints, namespace=self.tag))
        for index in range(rng.randint(0, 2)):
            objects += self.running(objects, f"old{index}", rng.randrange(len(specs)), rng.choice(names))
        return objects + [self.pod(f"p{index}", len(specs)) for index in range(rng.randint(4, 6))]

    def node(self, name, may_lack_gpus):
        rng = self.rng
        labels = {"cluster": self.tag, "rack": rng.choice("xy")}
        by_plugin = {self.resource: rng.randint(1, 2)} if may_lack_gpus and rng.random() < 0.2 else None
        objects = [b.node(name, cpu=rng.choice((3, 8, 8)), labels=labels, resources=by_plugin)]
        if self.has("partitions"):
            objects.append(self.partitions(name))
        elif not by_plugin:
            objects.append(d.resource_slice(name, self.whole_gpus(name), self.gpu))
        if self.has("shares"):
            policy = rng.choice(({"validRange": {"min": "2", "step": "2"}}, {"validValues": ["2", "5"]}, {}))
            size = {"value": "10"} | ({"requestPolicy": {"default": "2", **policy}} if policy else {})
            fields = {"allowMultipleAllocations": True}
            nics = [d.device(f"nic-{at}", {"speed": size}, fields=fields) for at in range(self.shared_devices)]
            objects.append(d.resource_slice(name, nics, self.nic))
        return objects

    def whole_gpus(self, node):
        rng = self.rng
        model = rng.choice("AB")
        devices = []
        for at in range(rng.randint(1, 4)):
            model = model if self.style == "plain" else rng.choice("AB")
            fields = {"taints": [b.taint("broken")]} if rng.random() < 0.12 else None
            memory = {"memory": "40Gi" if model == "A" else "80Gi"}
            attributes = {"model": model, "group": f"{node}-{rng.randint(0, 1)}", "uuid": f"{node}-{at}"}
            version = {"version": "8.0.0" if model == "A" else "10.0.0"}
            devices.append(d.device(f"gpu-{at}", memory, fields=fields, level=version, **attributes))
        return devices

    def partitions(self, node):
        sets = [f"gpu-{at}" for at in range(self.rng.randint(1, 2))]
        devices = [
            d.device(
                f"{each}-{name}",
                {"memory": f"{20 * sum(used.values())}Gi"},
                {each: used},
                model=name.partition("-")[0],
                group=f"{node}-{each}",
                level={"version": "8.0.0"},
            )
            for each in sets
            for name, used in self.rng.sample(list(PARTITIONS.items()), 4)
        ]
        return d.resource_slice(node, devices, self.gpu, counters=dict.fromkeys(sets, PARTITIONS["whole"]))

    def network(self):
        devices = [d.device(f"link-{at}") for at in range(self.rng.randint(1, 3))]
        in_rack = [b.requirement("cluster", "In", self.tag), b.requirement("rack", "In", "x")]
        scope = self.rng.choice(
            ({"allNodes": True}, {"nodeSelector": {"nodeSelectorTerms": [{"matchExpressions": in_rack}]}})
        )
        return d.resource_slice(None, devices, self.fabric, pool=self.tag, **scope)

    def gpu_request(self, may_take_all=False):
        rng = self.rng
        models = ("whole", "half", "bit") if self.has("partitions") else "AB"
        expressions = [
            [],
            [d.has("model", rng.choice(models), self.gpu)],
            [d.has("model", rng.choice(models), self.gpu)],
            [f"device.capacity['{self.gpu}'].memory.compareTo(quantity('{rng.choice((40, 50))}Gi')) >= 0"],
            [f"device.attributes['{self.gpu}'].level.isLessThan(semver('9.0.0'))"],
        ]
        count = "All" if may_take_all and rng.random() < 0.12 else rng.choice((1, 1, 1, 2))
        fields = {"tolerations": [b.toleration("broken")]} if rng.random() < 0.15 else {}
        return d.request(*rng.choice(expressions), of=self.gpu, count=count, **fields)

    def claim_spec(self):
        rng = self.rng
        draw = rng.random()
        if self.has("shares") and draw < 0.5:
            capacity = {"capacity": {"requests": {"speed": str(rng.randint(1, 6))}}} if rng.random() < 0.8 else {}
            return [d.request(of=self.nic, **capacity), *[self.gpu_request()] * (rng.random() < 0.3)], []
        if self.has("network") and draw > 0.6:
            return [
                d.request(of=self.fabric, count=rng.choice((1, 1, 2))),
                *[self.gpu_request()] * (rng.random() < 0.3),
            ], []
        draw = rng.random()
        if draw < 0.07:
            return [self.gpu_request() | {"adminAccess": True}], []
        if draw < 0.55 or self.style == "plain":
            return [self.gpu_request(may_take_all=True)], []
        if draw < 0.75:
            return [[self.gpu_request(), self.gpu_request()]], []
        same_group = [{"matchAttribute": f"{self.gpu}/group"}] if rng.random() < 0.7 else []
        return [self.gpu_request() | {"count": 1}, self.gpu_request() | {"count": 1}], same_group

    def pod(self, name, templates):
        rng = self.rng
        draw = rng.random()
        fields = {"namespace": self.tag, "nodeSelector": {"cluster": self.tag}}
        if draw < 0.12:
            return b.pod(name, 1, resources={self.resource: rng.choice((1, 1, 2))}, **fields)
        if draw < 0.35 and self.style != "plain":
            own = [f"t{rng.randrange(templates)}"] * (rng.random() < 0.2)
            return b.pod(name, 1, **d.uses(*own, shared=[f"shared{rng.randrange(2)}"]), **fields)
        return b.pod(
            name, 1, **d.uses(*(f"t{rng.randrange(templates)}" for _ in range(rng.choice((1, 1, 1, 2))))), **fields
        )

    def running(self, objects, name, template, node):
        """A bound pod and its claim, which has any devices that suit it, and not always the first."""
        pod = b.pod(name, 1, namespace=self.tag, **d.uses(f"t{template}"))
        plain = PlainCluster([*objects, pod])
        choices = list(plain.choices(plain.start, name, node))
        if not choices:
            return []
        (picks,) = self.rng.choice(choices).values()
        spec = plain.templates[f"t{template}"]
        claim = d.allocated(b.resource(d.API, "ResourceClaim", f"{name}-c0", self.tag, spec=spec), node, [], owner=name)
        claim["status"]["allocation"]["devices"]["results"] = [each.as_result(name) for each in picks]
        return [b.pod(name, 1, namespace=self.tag, node=node, **d.uses(f"t{template}")), claim]
