"""Judge a plan: a list of `{"pod": "namespace/name", "node": name}` in binding order.

A share of a GPU has `device`. One of several GPUs has them as a comma-separated `device`, or as the list `devices`.
"""

from tests.oracle.filters import residents, shares_fit
from tests.oracle.objects import key_of
from tests.oracle.world import World


def faults(objects, placements):
    """A sentence for each step that Kubernetes would refuse, and for each gang left below its minimum."""
    world, found = World(objects), []
    waiting, placed, devices = dict(world.pending), list(world.bound), {}
    for row in placements:
        pod, node = waiting.pop(row["pod"], None), world.nodes.get(row["node"])
        if pod is None or node is None:
            found.append(f"{row['pod']} on {row['node']}: no such pending pod or node")
            continue
        if refusal := world.refusal(pod, node, placed):
            found.append(f"{pod.name} on {node.name}: refused by {refusal}")
        placed.append((pod, node))
        device = row.get("device")
        devices[pod.name] = () if device is None else tuple(map(int, str(device).split(",")))
        if pod.shared_gpus > 1 and "devices" in row:
            devices[pod.name] = tuple(row["devices"])
        if len(devices[pod.name]) != pod.shared_gpus:
            found.append(f"{pod.name} shares {pod.shared_gpus} GPUs, but its device is {device!r}")
    for node in dict.fromkeys(node for pod, node in placed if devices.get(pod.name)):
        if not shares_fit(node, residents(node, placed), devices):
            found.append(f"{node.name}: the shares do not fit on the devices named")
    admitted = [pod for pod, _ in placed[len(world.bound) :]]
    return found + [f"gang {gang} is below its minimum" for gang in world.short_gangs(admitted)]


def values(objects, placements, maximize="pods"):
    """Priority -> what a plan admits of that tier, highest first: pods, millicores, bytes or (fractional) GPUs."""
    world = World(objects)
    return world.values([world.pending[row["pod"]] for row in placements], maximize)


def bind(objects, placements):
    """The objects as they are once a plan has been carried out."""
    hosts = {row["pod"]: row["node"] for row in placements}
    return [
        {**obj, "spec": {**obj["spec"], "nodeName": hosts[key_of(obj)]}}
        if obj["kind"] == "Pod" and key_of(obj) in hosts
        else obj
        for obj in objects
    ]
