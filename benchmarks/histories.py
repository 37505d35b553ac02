"""Made-up inputs for `benchmarks.simulation`: backlogs of jobs that all differ, and events on a lived-in cluster."""

import random

import podfit
from tests.devices import builders as devices

GPU = "nvidia.com/gpu"
HOST = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
KUEUE = "kueue.x-k8s.io/"
GPU_NODE = {"name": "gpu", "cpu": 96, "memory": "768Gi", GPU: 8}
ZONES = {"a": 8, "b": 6, "c": 2}
"""The number of nodes in each."""
CLAIM_SIZES = (2, 3, 4)
OWN_CLAIMS = {"own selectors", "own capacities", "shared in the job"}
"""The features with which each job has a claim or a template of its own."""
SHARED_CLAIMS = 24
SAME_ISLAND = [{"matchAttribute": f"{devices.NVIDIA}/island"}]
BACKLOGS = (
    "plain",
    "gangs",
    "gangs, with a leader",
    "Kueue",
    "Kueue, preempting",
    "Kueue, preempting, idle lender",
    "Kueue, preempting, idle lender, fair sharing",
    "Kueue, preempting, idle lender, nested cohorts",
    "Kueue, preempting, idle lender, borrowWithinCohort",
    "Kueue, preempting, idle lender, fair sharing, nested cohorts",
    "Kueue, preempting, idle lender, fair sharing, short of CPU",
    "Kueue, preempting, idle lender, borrowWithinCohort, short of CPU",
    "Kueue, preempting, idle lender, fair sharing, partial admission",
    "Kueue, preempting, idle lender, borrowWithinCohort, short of CPU, partial admission",
    "Kueue, preempting, idle lender, fair sharing, six pod sets",
    "Kueue, two flavors, six pod sets",
    "Kueue, preempting, two flavors, six pod sets",
    "Kueue, StrictFIFO",
    "Kueue, Topology",
    "Volcano",
    "KAI",
    "shared GPUs",
    "priorities",
    "priorities, never preempting",
    "affinity",
    "spread",
    "priorities, affinity",
    "priorities, anti-affinity",
    "priorities, spread",
    "gangs, affinity",
    "gangs, anti-affinity",
    "gangs, spread",
    "gangs, priorities",
    "gangs, priorities, spread",
    "gangs, priorities, affinity",
    "gangs, priorities, anti-affinity",
    "gangs, shared GPUs",
    "priorities, shared GPUs",
    "claims",
    "gangs, claims",
    "priorities, claims",
    "claims, own selectors",
    "claims, own capacities",
    "priorities, claims, own capacities",
    "gangs, claims, shared in the job",
    "claims, shared among jobs",
    "gangs, claims, with a leader",
)
"""Each is a list of features."""
EVENTS = ("no events", "outage", "drain", "scale-up", "rollout")


def backlog(kind, count, seed=0):
    """Jobs of one of the `BACKLOGS` on 16 nodes. They all arrive at once, and no two ask for the same CPU."""
    draw = random.Random(seed)
    nodes = [
        {**GPU_NODE, "name": zone, "count": size, "zone": zone, "labels": "pool=gpu"} for zone, size in ZONES.items()
    ]
    features = set(kind.split(", "))
    make = _job_set if features & {"six pod sets", "with a leader"} else _job
    jobs = [make(features, number, draw) for number in range(count)]
    claims = [_own_claim(features, number, draw) for number in range(count)] if features & OWN_CLAIMS else []
    return podfit.load(_beside_jobs(features), claims, jobs, nodes=nodes), ()


def _job_set(features, number, draw):
    """One gang of several Jobs."""
    parts = [_job(features, number, draw) for _ in range(6 if "six pod sets" in features else 2)]
    if "with a leader" in features:
        parts[0]["spec"] |= {"parallelism": 1, "completions": 1}
    metadata = parts[0]["metadata"] | {"annotations": {}}
    for part in parts:
        template = part["spec"]["template"]
        template["metadata"]["annotations"] = parts[0]["spec"]["template"]["metadata"]["annotations"]
        if "gangs" in features:
            template["metadata"]["labels"]["pod-group.scheduling.sigs.k8s.io/name"] = metadata["name"]
            pods = sum(each["spec"]["parallelism"] for each in parts)
            template["metadata"]["labels"]["pod-group.scheduling.sigs.k8s.io/min-available"] = str(pods)
    jobs = [{"name": f"part{at}", "template": {"spec": part["spec"]}} for at, part in enumerate(parts)]
    return _object("jobset.x-k8s.io/v1alpha2", "JobSet", metadata, spec={"replicatedJobs": jobs})


def _job(features, number, draw):
    name = f"job{number}"
    pods = draw.choice([1, 2, 2, 4]) if features & {"gangs", "Kueue", "Volcano", "KAI"} else 1
    amounts = {"cpu": f"{4000 + number}m", GPU: draw.choice([1, 1, 2, 4, 8])}
    if "short of CPU" in features:
        amounts = {"cpu": f"{draw.randrange(2000, 30_000)}m", GPU: 1}
    if "partial admission" in features:
        pods = draw.randrange(2, 9)
        amounts[GPU] = min(amounts[GPU], 4)
    if "six pod sets" in features:
        pods = 1
        amounts[GPU] = min(amounts[GPU], 4)
    if "shared among jobs" in features:
        amounts["cpu"] = f"{30_000 + number}m"
    spec = {"containers": [{"name": "main", "image": "app", "resources": {"limits": amounts}}]}
    labels = {"app": "batch", "run": name}
    annotations = {"podfit/duration": str(draw.randrange(600, 20_000))}
    metadata = {"name": name, "labels": {}, "annotations": {}}
    team = draw.choice("xy")
    if "Kueue" in features:
        metadata["labels"][f"{KUEUE}queue-name"] = team
    elif pods > 1:
        metadata["annotations"]["scheduling.volcano.sh/group-min-member"] = str(pods)
    if "preempting" in features:
        metadata["labels"][f"{KUEUE}priority-class"] = draw.choice(["low", "high"])
    if "partial admission" in features:
        metadata["annotations"][f"{KUEUE}job-min-parallelism"] = str(draw.randrange(1, pods))
    if "Topology" in features:
        annotations[f"{KUEUE}podset-required-topology"] = ZONE
    if "Volcano" in features:
        spec["schedulerName"] = "volcano"
        annotations["scheduling.volcano.sh/queue-name"] = team
    if "KAI" in features:
        spec["schedulerName"] = "kai-scheduler"
        labels["kai.scheduler/queue"] = team
    if "shared GPUs" in features and amounts[GPU] < 4:
        del amounts[GPU]
        annotations["gpu-fraction"] = str(draw.randrange(30, 90) / 100)
    if "claims" in features:
        del amounts[GPU]
        spec |= _claims_of(features, name, draw)
    if "priorities" in features:
        spec["priorityClassName"] = draw.choice(["low", "high"])
    spec |= _rule(features, name)
    template = {"metadata": {"labels": labels, "annotations": annotations}, "spec": spec}
    return _object("batch/v1", "Job", metadata, spec={"parallelism": pods, "completions": pods, "template": template})


def _claims_of(features, name, draw):
    if "shared in the job" in features:
        return devices.uses(shared=[name])
    if "shared among jobs" in features:
        return devices.uses(shared=[f"shared{draw.randrange(SHARED_CLAIMS)}"])
    return devices.uses(name if features & OWN_CLAIMS else f"gpus-{draw.choice(CLAIM_SIZES)}")


def _own_claim(features, number, draw):
    name = f"job{number}"
    if "own capacities" in features:
        asked = {"memory": f"{draw.randrange(12_000, 36_000)}Mi", "cores": draw.randrange(10, 70)}
        return devices.template(name, devices.request(capacity={"requests": asked}))
    size = draw.choice(CLAIM_SIZES)
    if "shared in the job" in features:
        return devices.claim(name, devices.request(count=size), constraints=SAME_ISLAND)
    selector = f"device.attributes['{devices.NVIDIA}'].island < {2 + number}"
    return devices.template(name, devices.request(selector, count=size), constraints=SAME_ISLAND)


def _rule(features, name):
    """The rule of a gang is about its own pods, and that of a single pod about others."""
    about = {"run": name} if "gangs" in features else {"app": "cache" if "affinity" in features else "batch"}
    term = {"labelSelector": {"matchLabels": about}, "topologyKey": ZONE}
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    if "anti-affinity" in features:
        return {"affinity": {"podAntiAffinity": {required: [term | {"topologyKey": HOST}]}}}
    if "affinity" in features:
        return {"affinity": {"podAffinity": {required: [term]}}}
    if "spread" in features:
        return {"topologySpreadConstraints": [term | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}]}
    return {}


def _beside_jobs(features):
    objects = []
    if "affinity" in features and "gangs" not in features:
        spec = {"nodeName": "a-0", "priority": 2, "containers": [{"name": "main", "image": "cache"}]}
        objects.append(_object("v1", "Pod", {"name": "cache", "labels": {"app": "cache"}}, spec=spec))
    if "priorities" in features:
        policy = {"preemptionPolicy": "Never"} if "never preempting" in features else {}
        objects += [each | policy for each in _priority_classes("scheduling.k8s.io/v1", "PriorityClass")]
        objects += _fillers()
    if "claims" in features:
        objects += _claimable_gpus(features)
    if "Volcano" in features:
        version = "scheduling.volcano.sh/v1beta1"
        objects += [_object(version, "Queue", {"name": team}, spec={"capability": {GPU: 48}}) for team in "xy"]
    if "KAI" in features:
        unlimited = {"quota": -1, "limit": -1}
        spec = {"resources": {"gpu": {"quota": 48, "limit": 48}, "cpu": unlimited, "memory": unlimited}}
        objects += [_object("scheduling.run.ai/v2", "Queue", {"name": team}, spec=spec) for team in "xy"]
    if "Kueue" in features:
        objects += _kueue(features)
    return objects


def _priority_classes(version, kind):
    return [_object(version, kind, {"name": name}, value=value) for name, value in (("low", 1), ("high", 2))]


def _fillers():
    """Small pods of priority 0 that run throughout, so that every job has some that it may preempt."""
    containers = [{"name": "main", "image": "agent", "resources": {"requests": {"cpu": "1"}}}]
    return [
        _object("v1", "Pod", {"name": f"agent-{zone}"}, spec={"nodeName": f"{zone}-1", "containers": containers})
        for zone in "abc"
    ]


def _claimable_gpus(features):
    """Each node has two islands of five GPUs, and a claim must keep to one. So free GPUs may be of no use.

    For jobs with their `own capacities` it has two GPUs that they share.
    """
    gpus = [devices.device(f"gpu-{at}", type="gpu", island=at // 5) for at in range(10)]
    if "own capacities" in features:
        capacity = {"memory": "40Gi", "cores": "100"}
        fields = {"allowMultipleAllocations": True}
        gpus = [devices.device(f"gpu-{at}", capacity, fields=fields, type="gpu") for at in range(2)]
    shared = range(SHARED_CLAIMS if "shared among jobs" in features else 0)
    return [
        *devices.nvidia_classes(),
        *(devices.template(f"gpus-{n}", devices.request(count=n), constraints=SAME_ISLAND) for n in CLAIM_SIZES),
        *(devices.claim(f"shared{n}", devices.request(count=3 + n % 2), constraints=SAME_ISLAND) for n in shared),
        *(devices.resource_slice(f"{zone}-{at}", gpus) for zone, size in ZONES.items() for at in range(size)),
    ]


def _kueue(features):
    version = f"{KUEUE}v1beta2"
    teams = "xyz" if "idle lender" in features else "xy"
    totals = {"cpu": 600 if "short of CPU" in features else 1400, GPU: 96}
    flavors = ["any", "other"] if "two flavors" in features else ["any"]
    quotas = [{"name": name, "nominalQuota": total // len(teams) // len(flavors)} for name, total in totals.items()]
    group = {"coveredResources": ["cpu", GPU], "flavors": [{"name": name, "resources": quotas} for name in flavors]}
    queue = {"namespaceSelector": {}, "cohortName": "all", "resourceGroups": [group]}
    flavor = {}
    objects = _priority_classes(version, "WorkloadPriorityClass")
    if "preempting" in features:
        queue["preemption"] = {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"}
    if "borrowWithinCohort" in features:
        queue["preemption"]["borrowWithinCohort"] = {"policy": "LowerPriority"}
    if "StrictFIFO" in features:
        queue["queueingStrategy"] = "StrictFIFO"
    if "fair sharing" in features:
        objects.append({"apiVersion": f"config.{version}", "kind": "Configuration", "fairSharing": {}})
    if "Topology" in features:
        flavor = {"nodeLabels": {"pool": "gpu"}, "topologyName": "zones"}
        levels = [{"nodeLabel": ZONE}, {"nodeLabel": HOST}]
        objects.append(_object(version, "Topology", {"name": "zones"}, spec={"levels": levels}))
    objects += [_object(version, "ResourceFlavor", {"name": name}, spec=flavor) for name in flavors]
    for team in teams:
        if "nested cohorts" in features:
            objects.append(_object(version, "Cohort", {"name": team}, spec={"parentName": "all"}))
            queue = queue | {"cohortName": team}
        objects.append(_object(version, "ClusterQueue", {"name": team}, spec=queue))
        objects.append(_object(version, "LocalQueue", {"name": team}, spec={"clusterQueue": team}))
    return objects


def _object(version, kind, metadata, **body):
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **body}


def events_on(cluster, kind):
    """One of the `EVENTS`, at a size that grows with the cluster's."""
    nodes = cluster.snapshot.nodes
    if kind == "outage":
        zone = nodes[0].labels[ZONE]
        return [{"at": 60, "outage": [node.name for node in nodes if node.labels[ZONE] == zone]}]
    if kind == "drain":
        return [{"at": 60 + 10 * number, "drain": node.name} for number, node in enumerate(nodes[::10])]
    events = []
    for number, deployment in enumerate(cluster.objects("Deployment")[::10] if kind != "no events" else ()):
        metadata = deployment["metadata"]
        spec = deployment["spec"]
        if kind == "scale-up":
            name = f"Deployment/{metadata['namespace']}/{metadata['name']}"
            events.append({"at": 60 + number, "scale": name, "replicas": 2 * spec.get("replicas", 1)})
        else:
            events.append({"at": 60 + number, "apply": with_new_image(deployment)})
    return events


def with_new_image(deployment):
    """The manifest of a running Deployment's next release. The Deployment is changed too."""
    deployment["spec"]["template"]["spec"]["containers"][0]["image"] += "-next"
    metadata = {key: deployment["metadata"][key] for key in ("name", "namespace")}
    return _object("apps/v1", "Deployment", metadata, spec=deployment["spec"])
