"""Seeded random releases for the clusters of `manifests`."""

import copy

from tests import builders
from tests.live.manifests import GRACE, chance, random_spread
from tests.oracle.objects import quantity

ROLLING_KINDS = ("Deployment", "StatefulSet", "DaemonSet")


def random_release(random, manifests):
    """New versions of one to three workloads. It may also repeat one unchanged, and bring a new one."""
    workloads = [obj for obj in manifests if obj["kind"] in ROLLING_KINDS and obj["metadata"]["name"] != "placeholder"]
    random.shuffle(workloads)
    count = random.choice([1, 1, 2, 2, 3])
    release = [_new_version(random, workload) for workload in workloads[:count]]
    if chance(random, 0.3):
        release += workloads[count : count + 1]
    if not release or chance(random, 0.15):
        fields = {"cpu": random.choice(["500m", "1", "2"]), "memory": "512Mi"}
        release.append(builders.deployment("newcomer", random.randint(1, 3), **fields, **GRACE))
    return release


def _new_version(random, workload):
    changed = copy.deepcopy(workload)
    spec = changed["spec"]
    pod_spec = spec["template"]["spec"]
    container = pod_spec["containers"][0]
    if "replicas" in spec and chance(random, 0.25):
        spec["replicas"] = max(spec["replicas"] + random.choice([-1, 1, 2]), 1)
        if chance(random, 0.3):
            return changed
    container["image"] = "example.invalid/app:2"
    if chance(random, 0.55):
        requests = container["resources"]["requests"]
        requests["cpu"] = f"{round(quantity(requests['cpu']) * 1000 * random.choice([0.5, 1.25, 1.5, 2, 3]))}m"
    if "replicas" in spec and chance(random, 0.15):
        name = changed["metadata"]["name"]
        if chance(random, 0.5):
            pod_spec["topologySpreadConstraints"] = [random_spread(random, name)]
        else:
            pod_spec["affinity"] = builders.anti_affinity(name)
    return changed
