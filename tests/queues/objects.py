"""Builders of Kueue's objects."""

from tests.builders import resource, template

GPU = "nvidia.com/gpu"
VERSION = "kueue.x-k8s.io/v1beta2"
QUEUE = "kueue.x-k8s.io/queue-name"
PRIORITY = "kueue.x-k8s.io/priority-class"


def flavor(name, labels=None, **spec):
    return resource(VERSION, "ResourceFlavor", name, spec={"nodeLabels": labels or {}, **spec})


def quota(amount):
    """`amount` is a nominal quota, or a dict of a quota's fields."""
    return amount if isinstance(amount, dict) else {"nominalQuota": amount}


def group(by_flavor):
    """A resource group, from the quota of each flavor by resource."""
    flavors = [
        {"name": name, "resources": [{"name": each, **quota(amount)} for each, amount in quotas.items()]}
        for name, quotas in by_flavor.items()
    ]
    return {"coveredResources": list(next(iter(by_flavor.values()))), "flavors": flavors}


def queue(name, gpus, namespace="default", **spec):
    """A ClusterQueue and a LocalQueue. `gpus` is the quota of the flavor `any`, or has that of each flavor."""
    by_flavor = gpus if isinstance(gpus, dict) else {"any": gpus}
    groups = [group({each: {GPU: amount} for each, amount in by_flavor.items()})]
    return [
        resource(VERSION, "ClusterQueue", name, spec={"namespaceSelector": {}, "resourceGroups": groups, **spec}),
        resource(VERSION, "LocalQueue", name, namespace, spec={"clusterQueue": name}),
    ]


def priority(name, value):
    return resource(VERSION, "WorkloadPriorityClass", name, value=value)


def configuration(version="v1beta2", **settings):
    return {"apiVersion": f"config.kueue.x-k8s.io/{version}", "kind": "Configuration", **settings}


def job(name, queue, pods=1, gpu=1, priority=None, namespace="default", least=None, duration=None, **fields):
    """A suspended Job. `fields` are those of `template`."""
    labels = {QUEUE: queue} | ({PRIORITY: priority} if priority else {})
    annotations = {"kueue.x-k8s.io/job-min-parallelism": str(least)} if least else {}
    annotations |= {"podfit/duration": str(duration)} if duration else {}
    pod = template(gpu=gpu, restartPolicy="Never", **fields)
    spec = {"suspend": True, "parallelism": pods, "completions": pods, "template": pod}
    return resource("batch/v1", "Job", name, namespace, labels, annotations or None, spec=spec)


def at_second(second):
    return f"2030-01-01T{second // 3600:02}:{second // 60 % 60:02}:{second % 60:02}Z"


def workload(of_job, priority=0, created=0, queue=None, flavors=None, pods=None, reserved=0, uid="uid"):
    """The Workload of a Job, as in a dump. It holds quota in the ClusterQueue `queue`, with `flavors` by resource."""
    metadata = of_job["metadata"]
    pod_set = {"name": "main", "count": of_job["spec"]["parallelism"], "template": of_job["spec"]["template"]}
    spec = {"queueName": metadata["labels"][QUEUE], "priority": priority, "podSets": [pod_set]}
    made = resource(VERSION, "Workload", f"job-{metadata['name']}", metadata["namespace"], spec=spec)
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": metadata["name"], "controller": True}
    made["metadata"] |= {"uid": uid, "creationTimestamp": at_second(created), "ownerReferences": [owner]}
    if queue:
        pods = pods or pod_set["count"]
        requests = {"pods": 1, **pod_set["template"]["spec"]["containers"][0]["resources"]["requests"]}
        usage = {name: int(requests[name]) * pods for name in flavors}
        assigned = {"name": "main", "flavors": flavors, "resourceUsage": usage, "count": pods}
        conditions = [
            {"type": each, "status": "True", "lastTransitionTime": at_second(reserved)}
            for each in ("QuotaReserved", "Admitted")
        ]
        admission = {"clusterQueue": queue, "podSetAssignments": [assigned]}
        made["status"] = {"admission": admission, "conditions": conditions}
    return made
