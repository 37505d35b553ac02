import json

import pytest
from click.testing import CliRunner

import podfit
from benchmarks import moves as benchmark
from podfit.cli import commands
from tests import builders as build
from tests.builders import HOST, unready
from tests.kube import ControlPlane, verify
from tests.moves import oracle
from tests.moves.helpers import consolidate, names, priced, running

PAIR = build.nodes("n", 2)
HALF_FULL = [*PAIR, *running("web", ["n-0", "n-1"], 1)]


def offer(name, cpu, memory, price, **more):
    return {"name": name, "cpu": cpu, "memory": memory, "price": price, **more}


def test_a_cheaper_instance_family_is_chosen():
    objects = [*priced(0.15, *PAIR), *running("web", ["n-0", "n-1"], "1500m", "6Gi")]
    answer = consolidate(*objects, catalog=[offer("small", 4, "8Gi", 0.15), offer("roomy", 4, "16Gi", 0.17)])
    assert (answer["removable"], [row["type"] for row in answer["added"]]) == (["n-0", "n-1"], ["roomy"])
    assert (answer["saving"], answer["bound"], answer["status"]) == (0.13, 0.13, "optimal")


def test_several_nodes_are_replaced_by_several():
    objects = [*priced(1, *build.nodes("n", 4)), *running("web", [f"n-{each // 2}" for each in range(8)], 1, "4Gi")]
    answer = consolidate(*objects, catalog=[offer("roomy", 4, "32Gi", 1.4)])
    assert (len(answer["removable"]), len(answer["added"]), answer["saving"], answer["bound"]) == (4, 2, 1.2, 1.2)
    limited = consolidate(*objects, catalog=[offer("roomy", 4, "32Gi", 1.4, max_count=1)])
    assert (len(limited["added"]), limited["saving"], limited["bound"]) == (1, 0.6, 0.6)


def test_no_moves_are_proposed_towards_full_nodes():
    nodes = [build.node("a", 8), build.node("b", 5), build.node("c", 3)]
    objects = [*nodes, *running("web", "a" * 7 + "b" * 5 + "c" * 3, 1, spread=build.spread("web", HOST, hard=False))]
    answer = consolidate(*objects)
    assert (answer["moves"], answer["removable"], answer["bound"]) == ([], [], 0)
    assert podfit.make_room(podfit.load(*objects)).moves.is_empty()


def test_the_node_with_fewer_pods_goes():
    answer = consolidate(*PAIR, *running("small", ["n-0"] * 3, "100m"), *running("large", ["n-1"], 3))
    assert answer["moves"] == [{"pod": "default/large-0", "from": "n-1", "to": "n-0"}]
    assert (answer["saving"], answer["unit"], answer["status"]) == (1, "nodes", "optimal")


def test_prices_come_before_the_number_of_nodes():
    nodes = [*priced(5, build.node("dear", 4)), *priced(1, *build.nodes("n", 2, cpu=2))]
    answer = consolidate(*nodes, *running("web", ["dear", "n-0", "n-1"], 1))
    assert (answer["removable"], answer["saving"]) == (["dear"], 5)


def test_a_node_is_priced_by_its_instance_type():
    node = build.node("n", 16, labels={"node.kubernetes.io/instance-type": "large"})
    catalog = [offer("large", 16, "8Gi", 4), offer("small", 2, "8Gi", 1)]
    assert consolidate(node, *running("web", "n", 1), catalog=catalog)["saving"] == 3
    with pytest.raises(podfit.InputError, match="Node n-0 needs a price"):
        consolidate(*HALF_FULL, catalog=catalog)


def test_added_nodes_carry_their_daemon_set_pods():
    objects = [*priced(9, build.node("n", 16)), *running("web", "n", "1500m"), build.daemon_set("agent", cpu=1)]
    catalog = [offer("tiny", "500m", "8Gi", 0.1), offer("small", 2, "8Gi", 1), offer("medium", 4, "8Gi", 2)]
    answer = consolidate(*objects, catalog=catalog)
    assert ([row["type"] for row in answer["added"]], answer["bound"]) == (["medium"], 7)
    assert [row["node"] for row in answer["placements"]] == [answer["added"][0]["name"]]
    assert answer["unplaced"] == []


def local_claim(name, host):
    volume, claim = build.bound_claim(name, within={HOST: [host]})
    del volume["spec"]["csi"]
    volume["spec"]["local"] = {"path": "/data"}
    return [volume, claim]


PINNED = {
    "ownerless": [build.pod("pin-0", 1, node="n-0")],
    "do_not_disrupt": running("pin", ["n-0"], 1, annotations={"karpenter.sh/do-not-disrupt": "true"}),
    "local_volume": [*running("pin", ["n-0"], 1, claims=["data"]), *local_claim("data", "n-0")],
    "running_gang": [*running("pin", ["n-0"], 1, gang="job"), build.pod_group("job", 1)],
    "disruption_budget": [*running("pin", ["n-0"], 1), build.disruption_budget("pin", maxUnavailable=0)],
}


@pytest.mark.parametrize("reason", PINNED)
def test_pods_that_cannot_move_hold_their_node(reason):
    answer = consolidate(*PAIR, *PINNED[reason], *running("web", ["n-1"] * 2, 1))
    assert (answer["removable"], names(answer["moves"])) == (["n-1"], ["web-0", "web-1"])
    assert answer["held"] == [{"node": "n-0", "reason": reason, "pod": "default/pin-0"}]
    assert "1 node must stay: default/pin-0" in answer["verdict"]


def test_pods_that_every_node_has_go_with_it():
    mirror = {"kubernetes.io/config.mirror": "1"}
    proxies = [build.pod(f"proxy-{host}", 1, node=host, annotations=mirror) for host in ("n-0", "n-1")]
    answer = consolidate(*HALF_FULL, *proxies, build.daemon_set("agent", cpu=1))
    assert (len(answer["removable"]), len(answer["moves"])) == (1, 1)


def test_an_annotated_node_stays_even_when_empty():
    kept = build.node("kept")
    kept["metadata"]["annotations"] = {"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"}
    assert consolidate(kept, build.node("other"))["removable"] == ["other"]


@pytest.mark.parametrize(
    ("budget", "third", "saving"),
    [
        ({"maxUnavailable": 1}, running("web", ["n-0"] * 3, 1)[2], 1),
        ({"maxUnavailable": 1}, unready(running("web", ["n-0"] * 3, 1)[2]), 0),
        ({"maxUnavailable": 1}, running("web", [None] * 3, 99)[2], 0),
        ({"maxUnavailable": "34%"}, running("web", [None] * 3, 99)[2], 1),
        ({"minAvailable": 2}, running("web", ["n-0"] * 3, 1, terminating=True)[2], 0),
        ({"minAvailable": "66%"}, running("web", ["n-0"] * 3, 1)[2], 1),
        ({"minAvailable": "67%"}, running("web", ["n-0"] * 3, 1)[2], 0),
    ],
)
def test_budgets_count_the_pods_that_are_already_unavailable(budget, third, saving):
    answer = consolidate(*HALF_FULL, third, build.disruption_budget("web", **budget))
    assert (answer["saving"], answer["bound"]) == (saving, saving)


def test_a_pod_under_two_budgets_cannot_be_evicted():
    budgets = [build.disruption_budget(name, "web", maxUnavailable=1) for name in "ab"]
    assert consolidate(*HALF_FULL, *budgets)["removable"] == []


def test_room_is_kept_for_pending_pods():
    assert consolidate(*HALF_FULL, build.pod("next", 3))["removable"] == []
    after_a_move = consolidate(*HALF_FULL, build.pod("next", 4))
    assert (after_a_move["removable"], len(after_a_move["moves"]), after_a_move["unplaced"]) == ([], 1, [])
    objects = [*HALF_FULL, build.pod("next", 2), build.pod("huge", 9)]
    answer = consolidate(*objects)
    assert (answer["saving"], names(answer["placements"]), names(answer["unplaced"])) == (1, ["next"], ["huge"])
    assert any("No room is kept for 1 pending pod" in each for each in answer["warnings"])
    assert oracle.move_faults(objects, answer) == []


def test_a_cordoned_node_is_still_a_domain_for_spread():
    nodes = [build.node(zone, zone=zone) for zone in "ab"]
    assert consolidate(*nodes, *running("web", "ab", 1, spread=build.spread("web")))["bound"] == 0
    honouring = build.spread("web", nodeTaintsPolicy="Honor")
    assert consolidate(*nodes, *running("web", "ab", 1, spread=honouring))["saving"] == 0
    assert consolidate(*nodes, *running("web", "ab", 1, spread=build.spread("web", max_skew=2)))["saving"] == 1


def test_spread_that_honours_taints_does_not_count_the_pods_of_cordoned_nodes():
    """With both pods of zone b out of sight, one of them must move before a pod of zone a can."""
    nodes = [
        build.node(name, cpu, zone=name[0]) for name, cpu in (("a0", 1), ("a1", 2), ("b0", 1), ("b1", 1), ("b2", 2))
    ]
    pods = running("web", ["a0", "a1", "b0", "b1"], 1, spread=build.spread("web", nodeTaintsPolicy="Honor"))
    answer = consolidate(*nodes, *pods)
    assert (answer["saving"], answer["moves"][0]["to"]) == (3, "b2")


def test_shares_are_packed_by_device():
    nodes = build.nodes("n", 3, gpu=2)
    answer = consolidate(*nodes, *running("infer", ["n-0", "n-1", "n-2"], fraction=0.6))
    assert (answer["saving"], answer["bound"], answer["moves"][0]["device"]) == (1, 1, 1)


@pytest.mark.parametrize("objects", [[], PAIR, [build.pod("web", 1)]])
def test_clusters_with_nothing_running(objects):
    answer = consolidate(*objects or [build.namespace("empty")])
    assert (answer["saving"], answer["moves"]) == (2 * (objects is PAIR), [])


def test_a_search_that_is_cut_short_claims_nothing():
    cluster = podfit.load(*benchmark.placed("services", 1 / 3, nodes=30))
    answer = podfit.consolidate(cluster, time_limit=1e-6, deterministic=True)
    assert answer.bound >= podfit.consolidate(cluster, time_limit=0.5, deterministic=True).saving > 10
    assert answer.status == "feasible"


def test_a_larger_cluster_is_valid_and_repeats():
    objects = benchmark.placed("services", 1 / 3, nodes=24)
    answer = consolidate(*objects, time_limit=0.7)
    assert oracle.move_faults(objects, answer) == []
    assert answer["saving"] >= answer["bound"] - 2
    assert answer == consolidate(*objects, time_limit=0.7)


def test_the_command(tmp_path):
    path = tmp_path / "cluster.json"
    path.write_text(json.dumps(build.as_list(HALF_FULL)))
    assert "1 of 2 nodes can go, with 1 move" in CliRunner().invoke(commands, ["consolidate", str(path)]).stdout
    answer = json.loads(CliRunner().invoke(commands, ["consolidate", str(path), "--json", "--check"]).stdout)
    assert (answer["added"], answer["saving"], answer["bound"]) == ([], 1, 1)


@pytest.mark.kube
def test_the_real_scheduler_accepts_the_moves():
    """Each sampled move is judged on the cluster as it is at that step; then all together, with the nodes gone."""
    objects = benchmark.placed("services", 1 / 3, nodes=24)
    answer = consolidate(*objects, time_limit=1)
    moves, removed = answer["moves"], answer["removable"]
    assert len(removed) > 5
    is_removed = [obj["kind"] == "Node" and obj["metadata"]["name"] in removed for obj in objects]
    cordoned = [
        obj | {"spec": obj["spec"] | {"unschedulable": True}} if gone else obj
        for obj, gone in zip(objects, is_removed, strict=True)
    ]
    ruled = {oracle.key_of(obj) for obj in objects if {"affinity", "topologySpreadConstraints"} & obj["spec"].keys()}
    sample = [step for step, move in enumerate(moves) if move["pod"] in ruled]
    with ControlPlane() as plane:
        for step in sample[:: max(len(sample) // 8, 1)]:
            hosts = {move["pod"]: move["to"] for move in moves[:step]} | {moves[step]["pod"]: None}
            placement = {"pod": moves[step]["pod"], "node": moves[step]["to"]}
            assert verify(plane, oracle.on(hosts, cordoned), [placement]) == []
        final = {move["pod"]: move["to"] for move in moves}
        rest = oracle.on(dict.fromkeys(final), [obj for obj, gone in zip(objects, is_removed, strict=True) if not gone])
        rest = [obj for obj in rest if obj["spec"].get("nodeName") not in removed]
        assert verify(plane, rest, [{"pod": pod, "node": node} for pod, node in final.items()]) == []
