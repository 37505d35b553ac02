"""A list of Kubernetes objects, sorted by kind."""

from tests.oracle.filters import FILTERS
from tests.oracle.objects import Node, Pod, dig, key_of, requirements_of


class World:
    """Every pod is judged under the first profile of the KubeSchedulerConfiguration, if there is one."""

    def __init__(self, objects):
        def of_kind(kind, name=lambda obj: obj["metadata"]["name"]):
            return {name(obj): obj for obj in objects if obj["kind"] == kind}

        self.nodes = {name: Node(obj) for name, obj in of_kind("Node").items()}
        self.pending, self.bound = {}, []
        priorities = {name: obj["value"] for name, obj in of_kind("PriorityClass").items()}
        for name, obj in of_kind("Pod", key_of).items():
            pod, host = Pod(obj, priorities), obj["spec"].get("nodeName")
            if dig(obj, "status", "phase") in ("Succeeded", "Failed"):
                continue
            if host in self.nodes:
                self.bound.append((pod, self.nodes[host]))
            elif not host and not pod.terminating:
                self.pending[name] = pod
        self.priorities = sorted({pod.priority for pod in self.pending.values()}, reverse=True)
        self.minimums = {name: obj["spec"]["minMember"] for name, obj in of_kind("PodGroup", key_of).items()}
        self.namespaces, self.services = of_kind("Namespace"), of_kind("Service", key_of)
        self.controllers = {kind: of_kind(kind, key_of) for kind in ("ReplicaSet", "StatefulSet")}
        self.claims = of_kind("PersistentVolumeClaim", key_of)
        self.volumes, self.storage_classes = of_kind("PersistentVolume"), of_kind("StorageClass")
        self.drivers = of_kind("CSIDriver")
        self.capacities = list(of_kind("CSIStorageCapacity").values())
        self.attach_limits = {
            name: {d["name"]: d["allocatable"]["count"] for d in obj["spec"]["drivers"] if "allocatable" in d}
            for name, obj in of_kind("CSINode").items()
        }
        profile = next((obj["profiles"][0] for obj in objects if obj["kind"] == "KubeSchedulerConfiguration"), {})
        self.arguments = {plugin["name"]: plugin["args"] for plugin in profile.get("pluginConfig", [])}
        disabled = {
            plugin["name"]
            for point in ("multiPoint", "filter")
            for plugin in dig(profile, "plugins", point, "disabled", default=[])
        }
        self.filters = {name: passes for name, passes in FILTERS.items() if name not in disabled}

    def refusal(self, pod, node, placed):
        """The name of the first filter that keeps a pod off a node, or None."""
        return next((name for name, passes in self.filters.items() if not passes(self, pod, node, placed)), None)

    def feasible(self, pod_name):
        """The sorted names of the nodes that would take a pending pod now."""
        pod = self.pending[pod_name]
        return sorted(name for name, node in self.nodes.items() if not self.refusal(pod, node, self.bound))

    def short_gangs(self, admitted):
        """The gangs that have a member among the pods `admitted`, yet too few with the bound ones."""
        members = [pod.gang for pod in admitted] + [pod.gang for pod, _ in self.bound if not pod.terminating]
        gangs = {pod.gang for pod in admitted if pod.gang}
        return sorted(gang for gang in gangs if members.count(gang) < self.minimums.get(gang, float("inf")))

    def values(self, admitted, maximize):
        """What the pods `admitted` are worth in each priority tier, highest first."""
        return {tier: sum(pod.worth(maximize) for pod in admitted if pod.priority == tier) for tier in self.priorities}

    def namespace_labels(self, name):
        return {**dig(self.namespaces, name, "metadata", "labels", default={}), "kubernetes.io/metadata.name": name}

    def default_spread(self, pod):
        """The profile's constraints, over the pods that share this one's Services and controller."""
        constraints = dig(self.arguments, "PodTopologySpread", "defaultConstraints")
        if not constraints:
            return []
        selectors = [
            {"matchLabels": labels}
            for name, service in self.services.items()
            if (labels := dig(service, "spec", "selector", default={})).items() <= pod.labels.items()
            and name.startswith(f"{pod.namespace}/")
        ]
        if pod.owner:
            owner = dig(self.controllers, pod.owner["kind"], f"{pod.namespace}/{pod.owner['name']}")
            selectors.append(dig(owner, "spec", "selector", default={}))
        requirements = [each for selector in selectors for each in requirements_of(selector)]
        return [{**constraint, "requirements": requirements} for constraint in constraints if requirements]

    def volume(self, claim):
        return self.volumes.get(dig(self.claims, claim, "spec", "volumeName"))

    def storage_class(self, claim):
        return self.storage_classes.get(dig(self.claims, claim, "spec", "storageClassName"), {})

    def attachment(self, claim):
        """(CSI driver, what identifies the volume to it). The driver is None where there is none."""
        if volume := self.volume(claim):
            return dig(volume, "spec", "csi", "driver"), dig(volume, "spec", "csi", "volumeHandle")
        return self.storage_class(claim).get("provisioner"), claim
