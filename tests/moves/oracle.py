"""A plain judge of moves and evictions, and a brute force over them. It imports nothing from podfit."""

import itertools
import math
import random
from collections import Counter

from tests import builders as build
from tests.oracle import BruteForce, World, faults, instances
from tests.oracle.objects import all_hold, key_of, requirements_of

OWNER = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": "keeper"}}
PRICE = "podfit/price"


def owned(*pods):
    return build.owned_by(OWNER, pods)


def on(hosts, objects):
    """The objects with each pod of `hosts` on its node there, or pending where that is None."""
    return [
        {**obj, "spec": {**obj["spec"], "nodeName": hosts[key_of(obj)]}, "status": {}}
        if obj["kind"] == "Pod" and key_of(obj) in hosts
        else obj
        for obj in objects
    ]


def without(names, objects):
    return [obj for obj in objects if obj["kind"] != "Pod" or key_of(obj) not in names]


def budgets(objects):
    """For each PodDisruptionBudget, the names of its pods and how many more may be down."""
    world, found = World(objects), []
    running = [pod for pod, _ in world.bound if not pod.terminating]
    for obj in objects:
        if obj["kind"] == "PodDisruptionBudget":
            selector = requirements_of(obj["spec"]["selector"])
            healthy = [pod.name for pod in running if all_hold(selector, pod.labels)]
            wanted = [*running, *world.pending.values()]
            existing = [*(pod for pod, _ in world.bound), *world.pending.values()]
            owners = [pod.owner for pod in existing if pod.owner and all_hold(selector, pod.labels)]
            expected = sum(pod.owner in owners for pod in wanted)
            ((field, value),) = ((field, value) for field, value in obj["spec"].items() if field != "selector")
            count = value if isinstance(value, int) else math.ceil(int(value[:-1]) * expected / 100)
            desired = count if field == "minAvailable" else max(expected - count, 0)
            needs_scale = field == "maxUnavailable" or isinstance(value, str)
            has_scale = expected and all(owner["kind"] != "DaemonSet" for owner in owners)
            found.append((set(healthy), max(len(healthy) - desired, 0) if has_scale or not needs_scale else 0))
    return found


def is_daemon(pod):
    return pod.owner and pod.owner["kind"] == "DaemonSet"


def movable(objects):
    limits = budgets(objects)
    return {
        pod.name
        for pod, _ in World(objects).bound
        if pod.owner
        and not (pod.gang or pod.terminating or is_daemon(pod))
        and [left > 0 for names, left in limits if pod.name in names] in ([], [True])
    }


def refusal(world, hosts, name, node, cordoned):
    """Why a running pod cannot go to a node."""
    pods = {pod.name: pod for pod, _ in world.bound}
    placed = [(pods[other], world.nodes[host]) for other, host in hosts.items() if other != name]
    if node in cordoned:
        return "a cordon"
    return world.refusal(pods[name], world.nodes[node], placed)


def move_faults(objects, answer):
    """What is wrong with the moves and the placements of an answer, carried out one by one."""
    world, cordoned, free = World(objects), set(answer.get("removable", ())), movable(objects)
    hosts, found = {pod.name: node.name for pod, node in world.bound}, []
    for move in answer["moves"]:
        name = move["pod"]
        if name not in free or hosts[name] != move["from"]:
            found.append(f"{name} cannot leave {move['from']}")
        if why := refusal(world, hosts, name, move["to"], cordoned):
            found.append(f"{name} on {move['to']}: refused by {why}")
        hosts[name] = move["to"]
    found += [
        f"{pod.name} is left on a removed node"
        for pod, _ in world.bound
        if hosts[pod.name] in cordoned and not pod.terminating and not is_daemon(pod)
    ]
    found += [f"{row['pod']} goes to a removed node" for row in answer["placements"] if row["node"] in cordoned]
    return found + faults(on(hosts, objects), answer["placements"])


def reachable(objects, cordoned=()):
    """Each arrangement that moves can reach, with the fewest moves to it; the nearest first."""
    world, free = World(objects), sorted(movable(objects))
    start = {pod.name: node.name for pod, node in world.bound}
    seen, layer, moves = {tuple(start.values())}, [start], 0
    while layer:
        following = []
        for hosts in layer:
            yield hosts, moves
            for name, node in itertools.product(free, world.nodes):
                after = hosts | {name: node}
                if tuple(after.values()) not in seen and not refusal(world, hosts, name, node, cordoned):
                    seen.add(tuple(after.values()))
                    following.append(after)
        layer, moves = following, moves + 1


def best_consolidation(objects, prices, buyable=()):
    """(the most saving, minus the fewest moves for it). The nodes `buyable` are among the objects."""
    world = World(objects)
    staying = {pod.name for pod, _ in world.bound if not pod.terminating}
    own, best = [name for name in world.nodes if name not in buyable], (0, 0)
    for bought, removed in itertools.product(subsets(buyable), subsets(own)):
        saving = sum(prices[name] for name in removed) - sum(prices[name] for name in bought)
        present = [obj for obj in objects if obj["kind"] != "Node" or obj["metadata"]["name"] in (*own, *bought)]
        for hosts, moves in reachable(present, removed) if saving >= best[0] else ():
            if {hosts[name] for name in staying} == {*own, *bought} - {*removed}:
                best = max(best, (saving, -moves))
                break
    return best


def subsets(items):
    return [chosen for size in range(len(items) + 1) for chosen in itertools.combinations(items, size)]


def best_by_moving(objects):
    """(pods admitted in each tier, highest first, minus the moves)."""
    best = None
    for hosts, moves in reachable(objects):
        search = BruteForce(on(hosts, objects))
        best = max(best or (), (*search.optimum().values(), -moves))
        if search.places_all:
            break
    return best


def eviction_faults(objects, evicted):
    world, found = World(objects), []
    highest = max(pod.priority for pod in world.pending.values())
    growing = {pod.gang for pod in world.pending.values()} - {None}
    running = [pod for pod, _ in world.bound if not pod.terminating]
    victims = [pod for pod in running if pod.name in evicted and pod.priority < highest and pod.gang not in growing]
    if len(victims) < len(evicted):
        found.append("a pod is evicted that may not be")
    if any(len(names & set(evicted)) > left for names, left in budgets(objects)):
        found.append("a budget is broken")
    kept = Counter(pod.gang for pod in running if pod.name not in evicted)
    if any(0 < kept[pod.gang] < world.minimums[pod.gang] for pod in victims if pod.gang):
        found.append("a gang is left below its minimum")
    return found


def eviction_cost(objects, evicted):
    """Minus the evictions in all, and then minus those of each priority, highest first."""
    priority = {pod.name: pod.priority for pod, _ in World(objects).bound}
    counts = Counter(priority[name] for name in evicted)
    return (-len(evicted), *(-counts[tier] for tier in sorted(set(priority.values()), reverse=True)))


def best_by_evicting(objects):
    """For pending pods that may all preempt the same running pods."""
    return max(
        (*BruteForce(without(evicted, objects)).optimum().values(), *eviction_cost(objects, evicted))
        for evicted in subsets([pod.name for pod, _ in World(objects).bound])
        if not eviction_faults(objects, evicted)
    )


def running_cluster(family, seed, pending):
    """A small cluster with about `pending` pods left pending, which outrank most others. A few break the rules."""
    rng = random.Random(f"running {family} {seed}")
    objects = [obj for obj in instances.FAMILIES[family](seed) if "schedulingGates" not in obj.get("spec", {})]
    for obj in objects:
        for constraint in obj.get("spec", {}).get("topologySpreadConstraints", ()):
            constraint.pop("nodeTaintsPolicy", None)
    waiting = list(World(objects).pending)
    rng.shuffle(waiting)
    left = []
    for name in waiting[: 6 + pending]:
        world = World(objects)
        nodes = world.feasible(name) if rng.random() < 0.9 or family in ("shares", "gangs") else list(world.nodes)
        if nodes and len(world.bound) < 6:
            objects = on({name: rng.choice(nodes)}, objects)
        else:
            left.append(name)
    left = (left + waiting[::-1])[:pending]
    objects = on(dict.fromkeys(left), objects)
    objects = without(World(objects).pending.keys() - left, objects)
    tiers = [rng.choice([100, 200]), 100]
    for index, obj in enumerate(objects):
        if obj["kind"] == "Pod":
            gang = build.GANG_LABEL in obj["metadata"]["labels"]
            low = rng.choice([0, 0, 0, 10, 10, 1000]) if rng.random() < 0.3 else obj["spec"].get("priority", 0)
            obj["spec"] = {**obj["spec"], "priority": rng.choice(tiers[gang:]) if key_of(obj) in left else low}
            owner = {**OWNER, "metadata": {"name": obj["metadata"]["labels"].get("app", "keeper")}}
            objects[index] = build.owned_by(owner, [obj])[0] if rng.random() < 0.93 else obj
    for app in rng.sample(instances.APPS, rng.choice([0, 0, 1, 2])):
        limit = rng.choice(
            [{"maxUnavailable": 1}, {"maxUnavailable": "50%"}, {"minAvailable": 1}, {"minAvailable": "60%"}]
        )
        objects.append(build.disruption_budget(app, **limit))
    return objects
