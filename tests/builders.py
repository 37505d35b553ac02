"""Short helpers that build Kubernetes objects as dicts, so that a test shows only what matters to it.

Keyword arguments that a helper does not name go into the object's spec under their Kubernetes names.
"""

HOST, ZONE, GPU = "kubernetes.io/hostname", "topology.kubernetes.io/zone", "nvidia.com/gpu"
GANG_LABEL, GANG_TOPOLOGY = "scheduling.x-k8s.io/pod-group", "kueue.x-k8s.io/podset-required-topology"
REQUIRED, PREFERRED = (f"{kind}DuringSchedulingIgnoredDuringExecution" for kind in ("required", "preferred"))
IMAGE = "example.invalid/app:1"


def _stated(**fields):
    return {name: value for name, value in fields.items() if value is not None}


def _amounts(cpu, memory, gpu, resources):
    amounts = {**_stated(cpu=cpu, memory=memory), **({GPU: gpu} if gpu else {}), **(resources or {})}
    return {name: str(amount) for name, amount in amounts.items()}


def resource(api_version, kind, name, namespace=None, labels=None, annotations=None, **body):
    """Any object. `body` holds its top-level fields."""
    metadata = _stated(name=name, namespace=namespace, labels=labels, annotations=annotations)
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}


def live(obj, **status):
    """The object as a dump would have it, not as a manifest that is yet to be applied."""
    return {**with_metadata(obj, uid=f"uid-{obj['metadata']['name']}"), "status": {**obj.get("status", {}), **status}}


def with_metadata(obj, **fields):
    return {**obj, "metadata": {**obj["metadata"], **fields}}


def with_spec(obj, **fields):
    return {**obj, "spec": {**obj["spec"], **fields}}


def unready(pod):
    return {**pod, "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "False"}]}}


def caveat_ids(answer):
    return {each["id"] for each in answer.to_dict()["caveats"]}


def as_list(objects):
    return {"apiVersion": "v1", "kind": "List", "items": list(objects)}


# Nodes


def node(name, cpu=4, memory="8Gi", gpu=0, pods=110, labels=None, zone=None, resources=None, images=None, **spec):
    """`resources` holds further allocatable amounts, and `images` maps an image's name to its bytes."""
    room = {**_amounts(cpu, memory, gpu, resources), "pods": str(pods)}
    status = {"capacity": dict(room), "allocatable": room}
    if images:
        status["images"] = [{"names": [image], "sizeBytes": size} for image, size in images.items()]
    labels = {HOST: name, **({ZONE: zone} if zone else {}), **(labels or {})}
    return resource("v1", "Node", name, labels=labels, spec=spec, status=status)


def nodes(prefix, count, **fields):
    """Equal nodes named `prefix-0`, `prefix-1`, ..."""
    return [node(f"{prefix}-{index}", **fields) for index in range(count)]


def taint(key, value="", effect="NoSchedule"):
    return {"key": key, "value": value, "effect": effect}


def toleration(key=None, value=None, effect=None):
    """With no value it tolerates every value, and with no key every taint."""
    return _stated(key=key, operator="Exists" if value is None else "Equal", value=value, effect=effect)


# Pods


def container(name="main", cpu=None, memory=None, gpu=0, resources=None, image=IMAGE, ports=(), **fields):
    """Each of `ports` is a host port's number, or a dict of ContainerPort fields."""
    requests = _amounts(cpu, memory, gpu, resources)
    limits = {name: amount for name, amount in requests.items() if "/" in name or name.startswith("hugepages-")}
    ports = [{"containerPort": 80, **(port if isinstance(port, dict) else {"hostPort": port})} for port in ports]
    stated = _stated(requests=requests, limits=limits or None)
    return _stated(name=name, image=image, resources=stated, ports=ports or None, **fields)


def sidecar(name="sidecar", **fields):
    """An entry for `initContainers` that keeps running."""
    return container(name, restartPolicy="Always", **fields)


def template(
    cpu=None,
    memory=None,
    gpu=0,
    *,
    resources=None,
    image=IMAGE,
    ports=(),
    labels=None,
    annotations=None,
    gang=None,
    topology=None,
    fraction=None,
    claims=(),
    spread=(),
    **spec,
):
    """A pod template.

    `topology` is the node label that the gang must stay within, `fraction` a share of one GPU, `claims` the names of
    PersistentVolumeClaims, and `spread` one constraint or a list of them.
    """
    labels = {**(labels or {}), **({GANG_LABEL: gang} if gang else {})}
    annotations = dict(annotations or {})
    if topology:
        annotations[GANG_TOPOLOGY] = topology
    if fraction:
        annotations["gpu-fraction"] = str(fraction)
    if claims:
        spec["volumes"] = [{"name": f"v{i}", "persistentVolumeClaim": {"claimName": c}} for i, c in enumerate(claims)]
    if spread:
        spec["topologySpreadConstraints"] = [spread] if isinstance(spread, dict) else list(spread)
    return {
        "metadata": _stated(labels=labels, annotations=annotations or None),
        "spec": {"containers": [container("main", cpu, memory, gpu, resources, image, ports)], **_stated(**spec)},
    }


def pod(name, cpu=None, memory=None, gpu=0, *, namespace="default", node=None, phase=None, terminating=False, **fields):
    """A pod, bound if `node` is given. `fields` are those of `template`."""
    made = template(cpu, memory, gpu, nodeName=node, **fields)
    metadata = {"name": name, "namespace": namespace, **made["metadata"]}
    if terminating:
        metadata["deletionTimestamp"] = "2030-01-01T00:00:00Z"
    status = {"status": {"phase": phase or "Running"}} if phase or node else {}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": made["spec"], **status}


def pods(app, count, *amounts, labels=None, **fields):
    """Equal pods named `app-0`, `app-1`, ..., each with the label `app`."""
    return [pod(f"{app}-{index}", *amounts, labels={"app": app, **(labels or {})}, **fields) for index in range(count)]


def owned_by(owner, owned):
    """Copies of the objects in `owned` that name `owner` as their controller."""
    name = owner["metadata"]["name"]
    uid = owner["metadata"].get("uid", f"uid-{name}")
    link = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid, "controller": True}
    return [{**each, "metadata": {**each["metadata"], "ownerReferences": [link]}} for each in owned]


# Placement rules


def selector(target):
    """A label selector: for an app's name, from a dict of labels, or from a list of `requirement`s."""
    if isinstance(target, list):
        return {"matchExpressions": target}
    return {"matchLabels": {"app": target} if isinstance(target, str) else target}


def requirement(key, operator, *values):
    return _stated(key=key, operator=operator, values=list(values) or None)


def spread(target, key=ZONE, max_skew=1, hard=True, **fields):
    """A constraint for `pod(spread=...)`. `target` is as for `selector`."""
    action = "DoNotSchedule" if hard else "ScheduleAnyway"
    return dict(labelSelector=selector(target), topologyKey=key, maxSkew=max_skew, whenUnsatisfiable=action, **fields)


def _pod_rule(kind, target, key, weight, fields):
    term = {"labelSelector": selector(target), "topologyKey": key, **fields}
    return {kind: {PREFERRED: [{"weight": weight, "podAffinityTerm": term}]} if weight else {REQUIRED: [term]}}


def affinity(target, key=HOST, weight=None, **fields):
    """A value for `pod(affinity=...)`: near the pods of `target`. It is required unless it has a weight."""
    return _pod_rule("podAffinity", target, key, weight, fields)


def anti_affinity(target, key=HOST, weight=None, **fields):
    """A value for `pod(affinity=...)`: away from the pods of `target`. It is required unless it has a weight."""
    return _pod_rule("podAntiAffinity", target, key, weight, fields)


def node_affinity(key, operator, *values, weight=None):
    """A value for `pod(affinity=...)`. It is required unless it has a weight."""
    term = {"matchFields" if key == "metadata.name" else "matchExpressions": [requirement(key, operator, *values)]}
    rule = (
        {PREFERRED: [{"weight": weight, "preference": term}]} if weight else {REQUIRED: {"nodeSelectorTerms": [term]}}
    )
    return {"nodeAffinity": rule}


def together(*rules):
    """Several values for `pod(affinity=...)` as one. Required node terms become alternatives, as in Kubernetes."""
    if not all(isinstance(rule, dict) for rule in rules):
        return [term for terms in rules for term in terms]
    keys = dict.fromkeys(key for rule in rules for key in rule)
    return {key: together(*(rule[key] for rule in rules if key in rule)) for key in keys}


# Workloads


def _workload(kind, name, namespace, labels, fields, **spec):
    labels = {"app": name, **(labels or {})}
    spec = {**spec, "selector": selector(name), "template": template(labels=labels, **fields)}
    return resource("apps/v1", kind, name, namespace, spec=spec)


def deployment(name, replicas=1, namespace="default", labels=None, **fields):
    """Its pods have the label `app`. `fields` are those of `template`."""
    return _workload("Deployment", name, namespace, labels, fields, replicas=replicas)


def replica_set(name, replicas=1, namespace="default", labels=None, **fields):
    return _workload("ReplicaSet", name, namespace, labels, fields, replicas=replicas)


def stateful_set(name, replicas=1, namespace="default", labels=None, **fields):
    return _workload("StatefulSet", name, namespace, labels, fields, replicas=replicas, serviceName=name)


def daemon_set(name, namespace="default", labels=None, **fields):
    return _workload("DaemonSet", name, namespace, labels, fields)


def pod_group(name, min_member, namespace="default", **spec):
    spec = {"minMember": min_member, **spec}
    return resource("scheduling.x-k8s.io/v1alpha1", "PodGroup", name, namespace, spec=spec)


def gang(name, count, min_member=None, namespace="default", **fields):
    """A PodGroup and its equal members. All are needed unless `min_member` says otherwise."""
    members = pods(name, count, gang=name, namespace=namespace, **fields)
    return [pod_group(name, min_member or count, namespace), *members]


# Supporting objects


def namespace(name, **labels):
    return resource("v1", "Namespace", name, labels=labels)


def service(name, labels=None, namespace="default"):
    """It selects `labels`, or else the app of its own name."""
    spec = {"selector": labels or {"app": name}, "clusterIP": "None"}
    return resource("v1", "Service", name, namespace, spec=spec)


def priority_class(name, value, **fields):
    return resource("scheduling.k8s.io/v1", "PriorityClass", name, value=value, **fields)


def disruption_budget(name, target=None, namespace="default", **spec):
    spec = {"selector": selector(target or name), **spec}
    return resource("policy/v1", "PodDisruptionBudget", name, namespace, spec=spec)


def claim(name, storage_class="", namespace="default", access="ReadWriteOnce", size="1Gi", **more):
    """A claim with no volume yet."""
    spec = {"accessModes": [access], "resources": {"requests": {"storage": size}}, "storageClassName": storage_class}
    return resource("v1", "PersistentVolumeClaim", name, namespace, spec=spec | more)


def free_volume(name, storage_class, size="1Gi", labels=None, within=None, **more):
    """A volume that waits for a claim. `within` is as for `bound_claim`; one within a hostname is a local disk."""
    spec = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": size}, "storageClassName": storage_class}
    if within and HOST in within:
        spec["local"] = {"path": f"/mnt/{name}"}
    else:
        spec["csi"] = {"driver": "disk.csi.test", "volumeHandle": name}
    if within:
        term = {"matchExpressions": [requirement(key, "In", *values) for key, values in within.items()]}
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
    return resource("v1", "PersistentVolume", name, labels=labels, spec=spec | more, status={"phase": "Available"})


def storage_capacity(name, storage_class, within, **figures):
    """`within` are the labels of the nodes that it is for."""
    made = resource("storage.k8s.io/v1", "CSIStorageCapacity", name, "default", storageClassName=storage_class)
    return made | {"nodeTopology": {"matchLabels": within}, **figures}


def csi_driver(name="disk.csi.test", **spec):
    return resource("storage.k8s.io/v1", "CSIDriver", name, spec=spec)


def bound_claim(name, namespace="default", access="ReadWriteOnce", driver="disk.csi.test", labels=None, within=None):
    """A claim and its volume. `within` maps node labels to the values that the volume can be reached from."""
    volume_name = f"{namespace}-{name}"
    spec = {
        "accessModes": [access],
        "capacity": {"storage": "1Gi"},
        "csi": {"driver": driver, "volumeHandle": volume_name},
        "claimRef": {"namespace": namespace, "name": name},
    }
    if within:
        term = {"matchExpressions": [requirement(key, "In", *values) for key, values in within.items()]}
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
    volume = resource("v1", "PersistentVolume", volume_name, labels=labels, spec=spec, status={"phase": "Bound"})
    bound = claim(name, "", namespace, access)
    bound["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
    bound["spec"]["volumeName"] = volume_name
    return [volume, {**bound, "status": {"phase": "Bound"}}]


def storage_class(name, driver="disk.csi.test", mode="WaitForFirstConsumer", within=None):
    """`within` maps node labels to the values where volumes can be made."""
    made = resource("storage.k8s.io/v1", "StorageClass", name, provisioner=driver, volumeBindingMode=mode)
    if within:
        expressions = [{"key": key, "values": list(values)} for key, values in within.items()]
        made["allowedTopologies"] = [{"matchLabelExpressions": expressions}]
    return made


def attach_limit(node, count, driver="disk.csi.test"):
    """The CSINode that lets `node` attach `count` volumes of a driver."""
    drivers = [{"name": driver, "nodeID": node, "allocatable": {"count": count}}]
    return resource("storage.k8s.io/v1", "CSINode", node, spec={"drivers": drivers})


def scheduler_configuration(plugins=None, **arguments):
    """One default profile. Each keyword names a plugin and gives its arguments."""
    config = [{"name": name, "args": args} for name, args in arguments.items()]
    profile = _stated(schedulerName="default-scheduler", plugins=plugins, pluginConfig=config)
    return {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration", "profiles": [profile]}
