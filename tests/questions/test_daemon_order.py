"""Pending DaemonSet pods beside pods that outrank them, or that they need first.

`python -m tests.questions.test_daemon_order FIRST COUNT` runs more seeds.
"""

import random
import sys
from functools import partial

import pytest

import podfit
from tests import builders as build
from tests.builders import HOST, ZONE, affinity, daemon_set, deployment, node, nodes, pod, pods, spread
from tests.moves import oracle
from tests.oracle import BruteForce, World, faults, values

SEARCH = {"time_limit": 1, "deterministic": True}
CATALOG = [{"name": "four", "cpu": 4, "memory": "8Gi", "price": 1}]


def daemon_pods(name, hosts, cpu, affinity=None, **fields):
    """As the controller makes them: each has a node affinity that names its node."""
    made = []
    for host in hosts:
        rules = build.together(build.node_affinity("metadata.name", "In", host), affinity or {})
        made.append(pod(f"{name}-{host}", cpu, labels={"app": name}, affinity=rules, **fields))
    return build.owned_by(daemon_set(name), made)


def left_out(answer):
    return sorted(name.removeprefix("default/") for name in answer.unplaced["pod"])


def outranked():
    """kube-scheduler 1.34 binds `big` and leaves out the agent of its node."""
    big = pod("big", 4, priority=100, nodeSelector={HOST: "b"})
    return [node("a"), node("b"), node("c"), *daemon_pods("agent", "abc", 1), big]


@pytest.mark.parametrize("policy", ["kube", "optimal"])
def test_a_pod_of_higher_priority_takes_the_room_first(policy):
    answer = podfit.place(outranked(), policy=policy, **SEARCH)
    assert faults(outranked(), answer.placements.to_dicts()) == []
    assert left_out(answer) == ["agent-b"]
    assert answer.tiers.rows() == [(100, 1, 1, 1), (0, 2, 2, 3)]
    assert (answer.fits, answer.status, answer.kube_placed) == (False, "optimal", 3)
    assert answer.unplaced["message"][0].endswith(" 1 Insufficient cpu.")


def test_kube_scheduler_may_strand_a_daemonset_pod_that_a_plan_has_room_for():
    wish = build.node_affinity(HOST, "In", "a", weight=100)
    objects = [node("a"), node("b", 5), *daemon_pods("agent", "ab", 1), pod("big", 4, priority=100, affinity=wish)]
    answer = podfit.place(objects, **SEARCH)
    assert faults(objects, answer.placements.to_dicts()) == []
    assert (answer.placed, answer.kube_placed, answer.proved_yes) == (3, 2, False)


@pytest.mark.parametrize("question", [podfit.place, partial(podfit.make_room, policy="optimal")])
def test_a_daemonset_pod_comes_first_among_pods_of_its_own_priority(question):
    objects = [*outranked(), *pods("small", 8, "500m", nodeSelector={HOST: "a"})]
    assert left_out(question(objects, **SEARCH)) == ["agent-b", "small-6", "small-7"]


def test_a_daemonset_pods_spread_sees_only_its_own_node():
    """As on kube-scheduler 1.34, which refuses only the second pod of the constraint that ignores node affinity."""
    objects = [node("a", zone="x"), node("b", zone="x"), node("c", zone="y")]
    for name, fields in {"plain": {}, "few": {"minDomains": 2}, "ignoring": {"nodeAffinityPolicy": "Ignore"}}.items():
        objects += daemon_pods(name, "ab", "100m", spread=spread(name, **fields))
    assert left_out(podfit.place(objects, policy="kube", **SEARCH)) == ["ignoring-b"]


def followed():
    """The agents pass only once the web pod is bound."""
    return [daemon_set("agent", cpu=1, affinity=affinity("web", ZONE)), deployment("web", 1, cpu=1)]


def test_a_daemonset_pod_that_needs_another_pod_first_fits():
    cluster = podfit.load(*nodes("n", 2, zone="x"), *followed())
    assert podfit.place(cluster, **SEARCH).proved_yes
    assert podfit.make_room(cluster, **SEARCH).fits
    assert podfit.size(cluster, CATALOG, **SEARCH).proved_yes
    assert podfit.headroom(cluster, [pod("copy", 1)], **SEARCH).copies == 5


def test_size_buys_a_node_whose_daemonset_pod_needs_another_pod_first():
    answer = podfit.size(podfit.load(*followed()), CATALOG, zones="x", **SEARCH)
    assert (answer.cost, answer.placed, answer.status, answer.proved_yes) == (1, 2, "optimal", True)


def test_size_gives_a_pod_of_higher_priority_the_room_on_a_node_of_the_cluster():
    assert left_out(podfit.size(outranked(), CATALOG, **SEARCH)) == ["agent-b"]


@pytest.mark.parametrize(("priority", "cpu", "status"), [(100, 4, "feasible"), (0, 4, "optimal"), (100, 5, "optimal")])
def test_size_claims_nothing_of_a_pod_that_could_take_a_new_node_before_its_daemonset_pod(priority, cpu, status):
    answer = podfit.size([daemon_set("agent", cpu=1), pod("big", cpu, priority=priority)], CATALOG, **SEARCH)
    assert (answer.fits, answer.status) == (False, status)


def test_headroom_keeps_room_for_the_pod_of_higher_priority():
    answer = podfit.headroom(outranked(), [pod("copy", 1, priority=1000)], **SEARCH)
    assert (answer.copies, answer.bound, answer.kube_copies) == (6, 6, 6)
    hosts = dict(answer.placements.rows())
    assert [hosts.get(f"default/{name}") for name in ("big", "agent-a", "agent-b", "agent-c")] == ["b", "a", None, "c"]


def test_consolidate_keeps_the_node_that_a_pod_of_higher_priority_takes():
    answer = podfit.consolidate(outranked(), **SEARCH)
    assert (answer.removable, answer.bound, answer.status, answer.proved_yes) == (["a", "c"], 2, "optimal", True)
    assert answer.placements.rows() == [("default/big", "b")]
    assert left_out(answer) == ["agent-b"]


def test_consolidate_says_if_kube_scheduler_would_strand_a_daemonset_pod():
    wish = build.node_affinity(HOST, "In", "a", weight=100)
    objects = [node("a"), node("b", 5), node("c", 1), *daemon_pods("agent", "abc", 1)]
    objects += [pod("stays", 0, node="a"), pod("big", 4, priority=100, affinity=wish)]
    assert left_out(podfit.consolidate(objects, **SEARCH)) == ["agent-a"]
    answer = podfit.consolidate(objects, policy="optimal", **SEARCH)
    assert answer.removable == ["c"]
    assert (answer.kube_scheduler["placed"], answer.kube_scheduler["wanted"]) == (2, 3)


def test_consolidate_keeps_room_for_a_daemonset_pod_that_needs_another_pod_first():
    """One node holds the six web pods, but not beside its agent. Two do, and no bound may say otherwise."""
    objects = [*nodes("n", 3, cpu=6, zone="x"), followed()[0], deployment("web", 6, cpu=1)]
    answer = podfit.consolidate(podfit.load(*objects), **SEARCH)
    assert left_out(answer) == []
    assert answer.saving <= 1 <= answer.bound


def test_a_fix_finds_room_for_both():
    objects = [*nodes("n", 2), daemon_set("agent", cpu=1), *pods("web", 4, 2, priority=100)]
    answer = podfit.place(objects, **SEARCH | {"time_limit": 10})
    assert answer.fixes.filter(kind="add_nodes")["change"][0] == "add 2 more nodes like n-0"


def test_thousands_of_outranked_daemonset_pods_are_a_few_signatures():
    objects = [*nodes("n", 1000), daemon_set("a", cpu="500m"), daemon_set("b", cpu="500m")]
    answer = podfit.place([*objects, deployment("web", 3100, cpu=1, priority=100)], fixes=False, **SEARCH)
    assert len(answer.prepared.encoding.signatures) < 10
    assert answer.tiers.rows() == [(100, 3100, 3100, 3100), (0, 1800, 1800, 2000)]


def cluster(seed, running):
    """No other pod has a DaemonSet's priority, so the oracle's tiers are podfit's goals."""
    rng = random.Random(seed)
    objects = [node(name, rng.choice([3, 4, 5]), zone=zone) for name, zone in zip("abc", "xxy", strict=True)]
    rules = [
        {},
        {},
        {"affinity": affinity("web", rng.choice([HOST, ZONE]))},
        {"affinity": build.anti_affinity(rng.choice(["web", "agent"]), ZONE)},
        {"spread": spread(rng.choice(["web", "agent"]), nodeAffinityPolicy="Ignore")},
        {"spread": spread("agent", minDomains=rng.choice([1, 2]))},
    ]
    objects += daemon_pods("agent", "abc", rng.choice([1, 2]), priority=rng.choice([5, 25]), **rng.choice(rules))
    if not running:
        objects += daemon_pods("logs", rng.sample("abc", 2), 2, priority=rng.choice([5, 15]))
    for app, priority in (("web", 20), ("job", 10))[: 1 if running else 2]:
        fields = rng.choice([{}, {}, {"spread": spread("agent")}, {"affinity": affinity("agent")}])
        objects += pods(app, rng.randint(1, 2), rng.choice([2, 3, 4]), priority=priority, **fields)
    for number in range(running):
        objects += oracle.owned(pod(f"r{number}", rng.choice([1, 2]), node="abc"[number]))
    return objects


def placing(seed):
    objects = cluster(seed, 0)
    search = BruteForce(objects)
    for policy in ("kube", "optimal"):
        answer = podfit.place(objects, policy=policy, fixes=False, **SEARCH).to_dict()
        assert faults(objects, answer["placements"]) == []
        floors = {}
        for tier in answer["tiers"]:
            assert tier["bound"] >= search.best(tier["priority"], floors)
            floors[tier["priority"]] = tier["value"]
        assert floors == values(objects, answer["placements"])
    assert (floors, answer["fits"], answer["status"]) == (search.optimum(), search.places_all, "optimal")


def sizing(seed):
    """No node that can be bought takes any pod, so the answer is that of the cluster's own nodes."""
    objects = cluster(seed, 0)
    answer = podfit.size(objects, [CATALOG[0] | {"taints": "other=x:NoSchedule"}], zones="x", **SEARCH).to_dict()
    assert faults(objects, answer["placements"]) == []
    search = BruteForce(objects)
    assert answer["fits"] in (search.places_all, None)
    assert answer["status"] != "optimal" or values(objects, answer["placements"]) == search.optimum()


def counting_copies(seed):
    """The pods that the oracle admits are told from the copies by their priority."""
    objects = cluster(seed, 0)
    answer = podfit.headroom(objects, [pod("copy", 1, priority=1)], **SEARCH)
    copies = [pod(f"copy-copy-{number + 1}", 1, priority=1) for number in range(answer.copies)]
    placements = answer.placements.to_dicts()
    assert faults(objects + copies, placements) == []
    admitted = values(objects + copies, placements)
    assert admitted.pop(1, 0) == answer.copies
    assert admitted == BruteForce(objects).optimum()
    world = World(objects + copies)
    used = sum(world.pending[row["pod"]].requests["cpu"] for row in placements)
    assert used == sum(each.room["cpu"] for each in world.nodes.values())


def making_room(seed):
    objects = cluster(seed, 3)
    answer = podfit.make_room(objects, policy="optimal", **SEARCH).to_dict()
    assert oracle.move_faults(objects, answer) == []
    reached = (*values(objects, answer["placements"]).values(), -len(answer["moves"]))
    assert reached == oracle.best_by_moving(objects)
    answer = podfit.make_room(objects, by="evicting", policy="optimal", **SEARCH).to_dict()
    evicted = [row["pod"] for row in answer["evictions"]]
    assert faults(oracle.without(evicted, objects), answer["placements"]) == []
    reached = (*values(objects, answer["placements"]).values(), *oracle.eviction_cost(objects, evicted))
    assert reached == oracle.best_by_evicting(objects)


CHECKS = (placing, sizing, counting_copies, making_room)


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("seed", range(8))
def test_small_clusters_agree_with_brute_force(check, seed):
    check(seed)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for check in CHECKS:
        for seed in range(first, first + count):
            print(check.__name__, seed, end="\r", flush=True)
            check(seed)
