"""What the fields of pods, nodes and selectors mean."""

import math
import re
from collections import Counter
from fractions import Fraction

GPU = "nvidia.com/gpu"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
SUFFIXES = {
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)},
    **{f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", 1)},
}
ADMISSION_TOLERATIONS = [
    {"key": f"node.kubernetes.io/{condition}", "operator": "Exists", "effect": "NoExecute"}
    for condition in ("not-ready", "unreachable")
]


def dig(value, *path, default=None):
    for step in path:
        value = (value or {}).get(step)
    return default if value is None else value


def key_of(obj):
    return f"{dig(obj, 'metadata', 'namespace', default='default')}/{obj['metadata']['name']}"


def quantity(text):
    number, suffix = re.fullmatch(r"([0-9.]+(?:[eE][+-]?[0-9]+)?)([A-Za-z]*)", str(text)).groups()
    return Fraction(number) * SUFFIXES[suffix]


def exact(amounts):
    return Counter({name: quantity(text) for name, text in (amounts or {}).items()})


def rounded_up(amounts):
    """In millicores for CPU, and whole units for the rest."""
    return Counter({name: math.ceil(value * (1000 if name == "cpu" else 1)) for name, value in amounts.items()})


def requirement_holds(requirement, labels):
    value, values = labels.get(requirement["key"]), requirement.get("values", [])
    match requirement.get("operator", "In"):
        case "In":
            return value in values
        case "NotIn":
            return value not in values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
        case "Gt":
            return (value or "").removeprefix("-").isdigit() and int(value) > int(values[0])
        case "Lt":
            return (value or "").removeprefix("-").isdigit() and int(value) < int(values[0])


def requirements_of(selector):
    pairs = [{"key": key, "values": [value]} for key, value in selector.get("matchLabels", {}).items()]
    return pairs + selector.get("matchExpressions", [])


def all_hold(requirements, labels):
    """None stands for an absent selector, which matches nothing."""
    return requirements is not None and all(requirement_holds(each, labels) for each in requirements)


class Node:
    def __init__(self, obj):
        self.name = obj["metadata"]["name"]
        self.labels = dig(obj, "metadata", "labels", default={})
        self.room = rounded_up(exact(dig(obj, "status", "allocatable") or dig(obj, "status", "capacity")))
        self.taints = [t for t in dig(obj, "spec", "taints", default=[]) if t["effect"] != "PreferNoSchedule"]
        self.cordoned = dig(obj, "spec", "unschedulable", default=False)

    def satisfies(self, node_selector):
        """Whether a term of a NodeSelector matches. An absent selector allows every node, and an empty term none."""
        return node_selector is None or any(
            any(term.values())
            and all_hold(term.get("matchExpressions", []), self.labels)
            and all_hold(term.get("matchFields", []), {"metadata.name": self.name})
            for term in node_selector["nodeSelectorTerms"]
        )


class Pod:
    def __init__(self, obj, priority_classes):
        metadata, self.spec = obj["metadata"], obj["spec"]
        self.name = key_of(obj)
        self.namespace = self.name.split("/")[0]
        self.labels, self.annotations = metadata.get("labels", {}), metadata.get("annotations", {})
        self.terminating = "deletionTimestamp" in metadata
        self.owner = next((o for o in metadata.get("ownerReferences", []) if o.get("controller")), None)
        self.priority = self.spec.get("priority", priority_classes.get(self.spec.get("priorityClassName"), 0))
        self.requests = effective_requests(self.spec)
        self.ports = host_ports(self.spec)
        self.claims = [
            f"{self.namespace}/{volume['persistentVolumeClaim']['claimName']}"
            for volume in self.spec.get("volumes", [])
            if "persistentVolumeClaim" in volume
        ]
        self.affinity, self.anti_affinity = (
            [self.with_requirements(term) for term in dig(self.spec, "affinity", kind, REQUIRED, default=[])]
            for kind in ("podAffinity", "podAntiAffinity")
        )
        self.spread = [self.with_requirements(each) for each in self.spec.get("topologySpreadConstraints", [])]
        group = self.labels.get("scheduling.x-k8s.io/pod-group")
        self.gang = group and f"{self.namespace}/{group}"
        self.gang_topology = self.annotations.get("kueue.x-k8s.io/podset-required-topology")
        self.gpu_fraction = Fraction(self.annotations.get("gpu-fraction", 0))
        self.shared_gpus = int(self.annotations.get("gpu-fraction-num-devices", 1)) if self.gpu_fraction else 0

    def with_requirements(self, term):
        """A term or constraint with its whole selector, label keys included, as a list under `requirements`."""
        if term.get("labelSelector") is None:
            return {**term, "requirements": None}
        from_keys = [
            {"key": key, "operator": operator, "values": [self.labels[key]]}
            for field, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn"))
            for key in term.get(field, [])
            if key in self.labels
        ]
        return {**term, "requirements": requirements_of(term["labelSelector"]) + from_keys}

    def tolerates(self, taint):
        return any(
            (not toleration.get("effect") or toleration["effect"] == taint["effect"])
            and (not toleration.get("key") or toleration["key"] == taint["key"])
            and (toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.get("value", ""))
            for toleration in self.spec.get("tolerations", []) + ADMISSION_TOLERATIONS
        )

    def selects(self, node):
        """Whether its node selector and required node affinity allow a node."""
        wanted = self.spec.get("nodeSelector", {})
        return wanted.items() <= node.labels.items() and node.satisfies(
            dig(self.spec, "affinity", "nodeAffinity", REQUIRED)
        )

    def worth(self, maximize):
        if maximize == "pods":
            return 1
        return self.requests[maximize] + (self.gpu_fraction * self.shared_gpus if maximize == GPU else 0)


def effective_requests(spec):
    """The most that a pod holds at any moment of its life. `+` adds per resource, and `|` takes the larger."""

    def asked(container):
        resources = container.get("resources", {})
        return exact({**resources.get("limits", {}), **resources.get("requests", {})})

    sidecars, peak = Counter(), Counter()
    for container in spec.get("initContainers", []):
        peak |= sidecars + asked(container)
        if container.get("restartPolicy") == "Always":
            sidecars += asked(container)
    peak |= sum(map(asked, spec["containers"]), sidecars)
    for name, amount in exact(dig(spec, "resources", "requests")).items():
        peak[name] = amount
    return rounded_up(peak + exact(spec.get("overhead"))) + Counter(pods=1)


def host_ports(spec):
    """(IP, protocol, port) for each host port of the containers that keep running."""
    running = spec["containers"] + [c for c in spec.get("initContainers", []) if c.get("restartPolicy") == "Always"]
    return [
        (port.get("hostIP") or "0.0.0.0", port.get("protocol", "TCP"), number)
        for container in running
        for port in container.get("ports", [])
        if (number := port.get("hostPort") or (spec.get("hostNetwork") and port["containerPort"]))
    ]
