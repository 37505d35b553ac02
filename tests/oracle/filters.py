"""Whether a node may take a pod now: one function for each filter.

`placed` is a list of (pod, node) for every pod that is bound so far.
"""

import functools
import itertools
from collections import Counter

from tests.oracle.objects import GPU, REQUIRED, all_hold, dig, requirements_of

ZONE_LABELS = {
    "topology.kubernetes.io/zone": "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region": "topology.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone": "topology.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region": "topology.kubernetes.io/region",
}


def residents(node, placed):
    return [pod for pod, host in placed if host is node]


def same_domain(one, other, key):
    return key in one.labels and one.labels[key] == other.labels.get(key)


def scheduling_gates(world, pod, node, placed):
    return not pod.spec.get("schedulingGates")


def node_unschedulable(world, pod, node, placed):
    return not node.cordoned or pod.tolerates({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"})


def taint_toleration(world, pod, node, placed):
    return all(map(pod.tolerates, node.taints))


def node_affinity(world, pod, node, placed):
    return pod.selects(node) and node.satisfies(dig(world.arguments, "NodeAffinity", "addedAffinity", REQUIRED))


def node_ports(world, pod, node, placed):
    return not any(
        (protocol, port) == (used_protocol, used_port) and (ip == used_ip or "0.0.0.0" in (ip, used_ip))
        for ip, protocol, port in pod.ports
        for other in residents(node, placed)
        for used_ip, used_protocol, used_port in other.ports
    )


def node_resources_fit(world, pod, node, placed):
    arguments, others = world.arguments.get("NodeResourcesFit", {}), residents(node, placed)

    def ignored(name):
        group = name.split("/")[0]
        return name in arguments.get("ignoredResources", []) or group in arguments.get("ignoredResourceGroups", [])

    return all(
        amount + sum(other.requests[name] for other in others) <= node.room[name] or ("/" in name and ignored(name))
        for name, amount in pod.requests.items()
        if amount
    )


def disks_conflict(one, other):
    for kind, name in (
        ("awsElasticBlockStore", "volumeID"),
        ("gcePersistentDisk", "pdName"),
        ("iscsi", "iqn"),
        ("rbd", "image"),
    ):
        if kind in one and kind in other and one[kind][name] == other[kind][name]:
            only_read = kind != "awsElasticBlockStore" and one[kind].get("readOnly") and other[kind].get("readOnly")
            return not only_read and (kind != "rbd" or bool(set(one[kind]["monitors"]) & set(other[kind]["monitors"])))
    return False


def volume_restrictions(world, pod, node, placed):
    for volume in pod.spec.get("volumes", []):
        if any(
            disks_conflict(volume, each) for other in residents(node, placed) for each in other.spec.get("volumes", [])
        ):
            return False
    return not any(
        "ReadWriteOncePod" in dig(world.claims, claim, "spec", "accessModes", default=[]) and claim in other.claims
        for claim in pod.claims
        for other, _ in placed
    )


def node_volume_limits(world, pod, node, placed):
    if not pod.claims:
        return True
    attached = {world.attachment(claim) for other in residents(node, placed) for claim in other.claims}
    new = {world.attachment(claim) for claim in pod.claims} - attached
    counts = Counter(driver for driver, _ in attached | new)
    limits = world.attach_limits.get(node.name, {})
    return all(counts[driver] <= limits[driver] for driver, _ in new if driver in limits)


def gibibytes(text):
    return int(text.removesuffix("Gi"))


def claimed(world, claim):
    return gibibytes(dig(world.claims, claim, "spec", "resources", "requests", "storage"))


def suits(volume, wanted):
    return (
        "claimRef" not in volume
        and volume.get("volumeMode") == wanted.get("volumeMode")
        and set(wanted["accessModes"]) <= set(volume["accessModes"])
        and dig(wanted, "selector", "matchLabels", default={}).items() <= volume.get("labels", {}).items()
    )


def matched_volumes(world, placed):
    """Claim -> volume, as the pods come in turn. A pod's smallest claim is first, and takes the smallest volume."""
    free = [each for each in world.volumes.values() if dig(each, "status", "phase") == "Available"]
    free.sort(key=lambda each: gibibytes(each["spec"]["capacity"]["storage"]))
    matched = {}
    for pod, node in placed:
        for claim in sorted(world.claims.keys() & pod.claims, key=lambda claim: claimed(world, claim)):
            for volume in free:
                spec = volume["spec"]
                if (
                    claim not in matched
                    and volume not in matched.values()
                    and spec["storageClassName"] == world.claims[claim]["spec"]["storageClassName"]
                    and gibibytes(spec["capacity"]["storage"]) >= claimed(world, claim)
                    and suits(spec | volume["metadata"], world.claims[claim]["spec"])
                    and node.satisfies(dig(spec, "nodeAffinity", "required"))
                ):
                    matched[claim] = volume
    return matched


def has_space(world, claim, node, placed):
    """Whether a capacity of the claim's class holds the new volumes of all the `placed` pods that reach it."""
    storage_class = world.storage_class(claim)
    capacities = [each for each in world.capacities if each["storageClassName"] == storage_class["metadata"]["name"]]

    def reaches(host, capacity):
        return capacity["nodeTopology"]["matchLabels"].items() <= host.labels.items()

    def used(capacity):
        claims = {each for pod, host in placed if reaches(host, capacity) for each in pod.claims}
        return sum(claimed(world, each) for each in claims if world.storage_class(each) is storage_class)

    return not capacities or any(
        reaches(node, each) and used(each) <= gibibytes(each["capacity"]) for each in capacities
    )


def attachable(world, pod, node, placed):
    """No rule of the scheduler's: a ReadWriteOnce disk that a pod uses on another node cannot be attached."""
    return not any(
        claim in other.claims and host is not node and not other.terminating
        for claim in pod.claims
        if dig(world.claims, claim, "spec", "accessModes") == ["ReadWriteOnce"]
        and dig(world.drivers, world.attachment(claim)[0], "spec", "attachRequired") is not False
        for other, host in placed
    )


def volume_binding(world, pod, node, placed):
    """A claim that is not in the input constrains nothing."""

    def usable(claim):
        if volume := world.volume(claim):
            return node.satisfies(dig(volume, "spec", "nodeAffinity", "required"))
        storage_class = world.storage_class(claim)
        if storage_class.get("volumeBindingMode") != "WaitForFirstConsumer":
            return False
        # The first pod to use the claim chooses the node for which its volume is made.
        if any(claim in other.claims and host is not node for other, host in placed):
            return False
        if storage_class["provisioner"] == "kubernetes.io/no-provisioner":
            return claim in matched_volumes(world, [*placed, (pod, node)])
        if not has_space(world, claim, node, [*placed, (pod, node)]):
            return False
        terms = storage_class.get("allowedTopologies")
        return not terms or any(all_hold(term["matchLabelExpressions"], node.labels) for term in terms)

    return all(usable(claim) for claim in pod.claims if claim in world.claims)


def volume_zone(world, pod, node, placed):
    return not ZONE_LABELS.keys() & node.labels.keys() or all(
        node.labels.get(key, node.labels.get(ZONE_LABELS[key])) in zones.split("__")
        for claim in pod.claims
        for key, zones in dig(world.volume(claim), "metadata", "labels", default={}).items()
        if key in ZONE_LABELS
    )


def pod_topology_spread(world, pod, node, placed):
    constraints = [c for c in pod.spread or world.default_spread(pod) if c["whenUnsatisfiable"] == "DoNotSchedule"]

    def has_every_key(host):
        return all(constraint["topologyKey"] in host.labels for constraint in constraints)

    def is_counted(host, constraint):
        return (
            has_every_key(host)
            and (constraint.get("nodeAffinityPolicy") == "Ignore" or pod.selects(host))
            and (constraint.get("nodeTaintsPolicy") != "Honor" or all(map(pod.tolerates, host.taints)))
        )

    def within_skew(constraint):
        key, requirements = constraint["topologyKey"], constraint["requirements"]
        hosts = [host for host in world.nodes.values() if is_counted(host, constraint)]
        counts = dict.fromkeys((host.labels[key] for host in hosts), 0)
        for other, host in placed:
            peer = other.namespace == pod.namespace and not other.terminating
            # Unlike anywhere else in Kubernetes, an empty selector counts no pod here.
            if peer and host in hosts and requirements and all_hold(requirements, other.labels):
                counts[host.labels[key]] += 1
        least = min(counts.values()) if len(counts) >= constraint.get("minDomains", 1) else 0
        return counts.get(node.labels[key], 0) + all_hold(requirements, pod.labels) - least <= constraint["maxSkew"]

    return has_every_key(node) and all(map(within_skew, constraints))


def inter_pod_affinity(world, pod, node, placed):
    def selects(owner, term, other):
        listed, selector = term.get("namespaces", []), term.get("namespaceSelector")
        if selector is None:
            in_scope = other.namespace in (listed or [owner.namespace])
        else:
            labels = world.namespace_labels(other.namespace)
            in_scope = other.namespace in listed or all_hold(requirements_of(selector), labels)
        return in_scope and all_hold(term["requirements"], other.labels)

    for other, host in placed:
        for owner, target in ((pod, other), (other, pod)):
            for term in owner.anti_affinity:
                if same_domain(node, host, term["topologyKey"]) and selects(owner, term, target):
                    return False

    keys = [term["topologyKey"] for term in pod.affinity]
    if not keys:
        return True
    # Only a pod that matches every term can satisfy any of them.
    hosts = [host for other, host in placed if all(selects(pod, term, other) for term in pod.affinity)]
    if any(key in host.labels for host in hosts for key in keys):
        return all(any(same_domain(node, host, key) for host in hosts) for key in keys)
    # The first pod of a group that is affine to itself may go wherever the keys exist.
    return all(key in node.labels for key in keys) and all(selects(pod, term, pod) for term in pod.affinity)


def gang_topology(world, pod, node, placed):
    key = pod.gang_topology
    if not key:
        return True
    hosts = [host for other, host in placed if pod.gang and (other.gang, other.gang_topology) == (pod.gang, key)]
    return all(same_domain(node, host, key) for host in [node, *hosts])


def shared_gpus(world, pod, node, placed):
    return not (pod.gpu_fraction or pod.requests[GPU]) or shares_fit(node, [*residents(node, placed), pod], {})


def shares_fit(node, pods, devices):
    """Whether each fraction can sit on a GPU that no pod takes whole. `devices` fixes the GPUs of some pods."""
    sharers = [pod for pod in pods if pod.gpu_fraction]
    if not sharers:
        return True
    sharers.sort(key=lambda pod: (pod.name not in devices, pod.gpu_fraction))
    shares = tuple((pod.gpu_fraction, pod.shared_gpus, devices.get(pod.name)) for pod in sharers)
    return packable(shares, (0,) * node.room[GPU], sum(pod.requests[GPU] for pod in pods))


@functools.cache
def packable(shares, loads, whole):
    """Each share is (fraction, on how many GPUs, on which or None). `whole` GPUs must stay unused."""
    if any(load > 1 for load in loads) or loads.count(0) < whole:
        return False
    if not shares:
        return True
    fraction, count, fixed = shares[0]
    return any(
        packable(shares[1:], tuple(load + fraction * (gpu in chosen) for gpu, load in enumerate(loads)), whole)
        for chosen in itertools.combinations(range(len(loads)), count)
        if fixed is None or tuple(sorted(fixed)) == chosen
    )


FILTERS = {
    "SchedulingGates": scheduling_gates,
    "NodeUnschedulable": node_unschedulable,
    "TaintToleration": taint_toleration,
    "NodeAffinity": node_affinity,
    "NodePorts": node_ports,
    "NodeResourcesFit": node_resources_fit,
    "VolumeRestrictions": volume_restrictions,
    "NodeVolumeLimits": node_volume_limits,
    "VolumeBinding": volume_binding,
    "VolumeZone": volume_zone,
    "SharedVolumes": attachable,
    "PodTopologySpread": pod_topology_spread,
    "InterPodAffinity": inter_pod_affinity,
    "GangTopology": gang_topology,
    "SharedGPUs": shared_gpus,
}
