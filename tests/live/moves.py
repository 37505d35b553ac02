"""Seeded input for `consolidate`, `upgrade` and `make-room`, made so that most clusters have a plan with work in it."""

from collections import Counter

from tests import builders
from tests.builders import HOST, ZONE
from tests.live.manifests import GRACE, POOL, chance, ready_node
from tests.live.view import name_of, node_of
from tests.oracle.objects import dig, quantity

MOST_UPGRADED_NODES = 5


def without_blockers(manifests):
    """Less the bare pods, the budgets that never allow an eviction, and the limits on a Job's retries."""
    kept = []
    for obj in manifests:
        spec = obj.get("spec", {})
        if obj["kind"] == "Job":
            obj = obj | {"spec": spec | {"backoffLimit": 20}}
        if obj["kind"] != "Pod" and not (obj["kind"] == "PodDisruptionBudget" and _may_block(obj, manifests)):
            kept.append(obj)
    return kept


def _may_block(budget, manifests):
    owners = [obj for obj in manifests if name_of(obj) == name_of(budget) and "replicas" in obj.get("spec", {})]
    if not owners:
        return True  # It is a Job's, or shared by several workloads.
    spec = budget["spec"]
    if "minAvailable" in spec:
        return spec["minAvailable"] == "100%" or (owners[0]["spec"]["replicas"] == 1 and spec["minAvailable"] != 0)
    return not spec.get("maxUnavailable")


def nodes_to_upgrade(random, view):
    """All of a small cluster, and otherwise one zone or a few nodes."""
    names = sorted(view.nodes)
    if len(names) <= MOST_UPGRADED_NODES:
        return names
    if chance(random, 0.5):
        return [name for name in names if view.nodes[name]["metadata"]["labels"][ZONE] == "a"]
    return random.sample(names, random.randint(2, MOST_UPGRADED_NODES))


def node_like(node, name):
    """The manifest of another machine like that one."""
    room = node["status"]["allocatable"]
    labels = node["metadata"]["labels"] | {HOST: name}
    taints = [each for each in node["spec"].get("taints", ()) if each["key"] == POOL]
    return ready_node(name, cpu=room["cpu"], memory=room["memory"], labels=labels, taints=taints)


def urgent_workload(random, view, **fields):
    """A Deployment of the general pool whose pods need a little more CPU than any node has free, or nearly a node."""
    general = {name: node for name, node in view.nodes.items() if node["metadata"]["labels"][POOL] == "general"}
    room = {name: quantity(node["status"]["allocatable"]["cpu"]) for name, node in general.items()}
    used = Counter()
    for pod in view["Pod"]:
        if pod["spec"]["priority"] >= 0:
            used[node_of(pod)] += quantity(dig(pod["spec"]["containers"][0], "resources", "requests", "cpu"))
    most_free = max(room[name] - used[name] for name in room)
    millicores = min(most_free * 1000 + random.choice([100, 300, 600]), max(room.values()) * 1000 - 400)
    fields |= {"cpu": f"{int(millicores)}m", "memory": "256Mi", "nodeSelector": {POOL: "general"}, **GRACE}
    return builders.deployment("urgent", random.choice([1, 2]) if len(general) > 5 else 1, **fields)
