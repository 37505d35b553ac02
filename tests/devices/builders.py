"""Short helpers that build the objects of dynamic resource allocation as dicts."""

from tests import builders as b

API = "resource.k8s.io/v1"
NVIDIA = "gpu.nvidia.com"
MIG = "mig.nvidia.com"
MIG_PLACEMENTS = {"1g.5gb": (1, 1, range(7)), "2g.10gb": (2, 2, (0, 2, 4)), "3g.20gb": (3, 4, (0, 4))}
"""Of an A100: each profile's compute slices, its memory slices, and where those may start."""


def device(name, capacity=None, counters=None, fields=None, **attributes):
    """`counters` maps a set's name to what the device consumes of it. `fields` are further ones of the Device."""
    kinds = {bool: "bool", int: "int", str: "string"}
    typed = {
        key: value if isinstance(value, dict) else {kinds[type(value)]: value} for key, value in attributes.items()
    }
    entry = {"name": name, "attributes": typed, **(fields or {})}
    if capacity:
        entry["capacity"] = {
            key: value if isinstance(value, dict) else {"value": value} for key, value in capacity.items()
        }
    if counters:
        entry["consumesCounters"] = [{"counterSet": key, "counters": amounts(used)} for key, used in counters.items()]
    return entry


def amounts(counters):
    return {name: {"value": str(value)} for name, value in counters.items()}


def resource_slice(node, devices, driver=NVIDIA, counters=None, name=None, pool=None, generation=1, slices=1, **spec):
    """With no `node`, `spec` says which nodes reach it."""
    spec |= {"driver": driver, "pool": {"name": pool or node, "generation": generation, "resourceSliceCount": slices}}
    if node:
        spec["nodeName"] = node
    if counters:
        spec["sharedCounters"] = [{"name": key, "counters": amounts(has)} for key, has in counters.items()]
    return b.resource(API, "ResourceSlice", name or f"{pool or node}-{driver}", spec=spec | {"devices": list(devices)})


def selectors(*expressions):
    return [{"cel": {"expression": each}} for each in expressions]


def device_class(name, expression, **spec):
    return b.resource(API, "DeviceClass", name, spec={"selectors": selectors(expression), **spec})


def has(attribute, value, driver=NVIDIA):
    """The expression for an attribute's value."""
    return f"device.attributes['{driver}'].{attribute} == {value!r}"


def nvidia_classes(**of_gpus):
    return [
        device_class(NVIDIA, f"device.driver == '{NVIDIA}' && {has('type', 'gpu')}", **of_gpus),
        device_class(MIG, f"device.driver == '{NVIDIA}' && {has('type', 'mig')}"),
    ]


def request(*expressions, of=NVIDIA, count=1, **fields):
    """`count` may be "All"."""
    amount = {"allocationMode": "All"} if count == "All" else {"count": count}
    return {"deviceClassName": of, "selectors": selectors(*expressions), **amount, **fields}


def mig(profile, count=1):
    return request(has("profile", profile), of=MIG, count=count)


def claim_spec(requests, constraints=()):
    """A list among the requests is a first-available list. They are named r0, r1, ..."""
    named = [
        {"name": f"r{index}", "firstAvailable": [{"name": f"s{at}", **one} for at, one in enumerate(each)]}
        if isinstance(each, list)
        else {"name": f"r{index}", "exactly": each}
        for index, each in enumerate(requests)
    ]
    return {"devices": {"requests": named, "constraints": list(constraints)}}


def template(name, *requests, constraints=(), namespace="default"):
    return b.resource(API, "ResourceClaimTemplate", name, namespace, spec={"spec": claim_spec(requests, constraints)})


def claim(name, *requests, constraints=(), namespace="default"):
    return b.resource(API, "ResourceClaim", name, namespace, spec=claim_spec(requests, constraints))


def allocated(claim, node, devices, users=(), driver=NVIDIA, owner=None, entry="c0"):
    """The claim once it has those devices of a node. With an `owner`, it was made for that pod's `entry`."""
    results = [{"request": "r0", "driver": driver, "pool": node, "device": name} for name in devices]
    on_node = {"nodeSelectorTerms": [{"matchFields": [b.requirement("metadata.name", "In", node)]}]}
    consumers = [{"resource": "pods", "name": name, "uid": f"uid-{name}"} for name in ([owner] if owner else users)]
    status = {"allocation": {"devices": {"results": results}, "nodeSelector": on_node}, "reservedFor": consumers}
    metadata = dict(claim["metadata"])
    if owner:
        metadata["annotations"] = {"resource.kubernetes.io/pod-claim-name": entry}
        metadata["ownerReferences"] = [
            {"apiVersion": "v1", "kind": "Pod", "name": owner, "uid": f"uid-{owner}", "controller": True}
        ]
    return {**claim, "metadata": metadata, "status": status}


def uses(*templates, shared=()):
    """The keyword argument that gives a pod claims from templates, named c0, c1, ..., and `shared` ones."""
    entries = [{"name": f"c{at}", "resourceClaimTemplateName": name} for at, name in enumerate(templates)]
    entries += [{"name": f"s{at}", "resourceClaimName": name} for at, name in enumerate(shared)]
    return {"resourceClaims": entries}


def gpus(node, count, product="A100", memory="40Gi"):
    return [
        device(f"gpu-{at}", {"memory": memory}, type="gpu", productName=product, index=at, uuid=f"GPU-{node}-{at}")
        for at in range(count)
    ]


def gpu_node(name, count, product="A100", memory="40Gi", **fields):
    """A node and its slice."""
    return [b.node(name, **{"cpu": 64, **fields}), resource_slice(name, gpus(name, count, product, memory))]


def partitionable(node, count):
    """The devices and the counter sets of GPUs that can be used whole, or as MIG partitions."""
    everything = {"compute": 7} | {f"memory-slice-{at}": 1 for at in range(8)}
    devices = []
    for gpu in range(count):
        counter_set = f"gpu-{gpu}"
        devices.append(device(counter_set, counters={counter_set: everything}, type="gpu"))
        for profile, (compute, width, starts) in MIG_PLACEMENTS.items():
            for start in starts:
                used = {"compute": compute} | {f"memory-slice-{at}": 1 for at in range(start, start + width)}
                name = f"gpu-{gpu}-{profile[:2]}-{start}"
                parent = f"GPU-{node}-{gpu}"
                devices.append(
                    device(name, counters={counter_set: used}, type="mig", profile=profile, parentUUID=parent)
                )
    return devices, {f"gpu-{gpu}": everything for gpu in range(count)}


def mig_node(name, count=1, **fields):
    devices, counters = partitionable(name, count)
    return [b.node(name, **{"cpu": 64, **fields}), resource_slice(name, devices, counters=counters)]
