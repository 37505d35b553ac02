import pytest

import podfit
from tests import builders as build
from tests.builders import HOST, ZONE
from tests.oracle import BruteForce, bind, faults, instances, values

OWNER = build.resource("batch.example/v1", "Owner", "owner")


def owned(*pods):
    return build.owned_by(OWNER, pods)


def drain(objects, *nodes, **options):
    return podfit.drain(podfit.load(*objects), nodes, **{"deterministic": True, **options})


def only_case(objects, *nodes):
    (case,) = drain(objects, *nodes).to_dict()["cases"]
    return case


def after_loss(objects, removed, way="deleted"):
    """As the API server would have it. The pods of the lost nodes are pending, but for those on their way out."""
    left = []
    for each in objects:
        metadata = each["metadata"]
        if each["kind"] == "Pod" and each["spec"].get("nodeName") in removed:
            spec = {key: value for key, value in each["spec"].items() if key != "nodeName"}
            if "deletionTimestamp" not in metadata:
                left.append({**each, "spec": spec, "status": {}})
            if way == "outage" and ("deletionTimestamp" in metadata or not spec.get("volumes")):
                old = {**metadata, "name": f"{metadata['name']}-old", "deletionTimestamp": "2026-01-01T00:00:00Z"}
                left.append({**each, "metadata": old})
        elif each["kind"] not in ("Node", "CSINode") or metadata["name"] not in removed:
            left.append(each)
        elif each["kind"] == "Node" and way != "deleted":
            key = "node.kubernetes.io/" + ("unreachable" if way == "outage" else "unschedulable")
            taints = [*each.get("spec", {}).get("taints", []), {"key": key, "effect": "NoSchedule"}]
            no_room = {"allocatable": {"pods": "0"}}  # Even for the pods that tolerate every taint.
            left.append({**each, "spec": {**each.get("spec", {}), "taints": taints}, "status": no_room})
    return left


def running(objects):
    """Placed, with an owner for every pod and without those that found no node."""
    objects = bind(objects, podfit.place(podfit.load(*objects), policy="kube").to_dict()["placements"])
    pods = [each for each in objects if each["kind"] == "Pod" and "nodeName" in each["spec"]]
    return [each for each in objects if each["kind"] != "Pod"] + owned(*pods)


@pytest.mark.parametrize("own", [owned, lambda *pods: pods])
def test_a_result_for_each_pod(own):
    pods = own(build.pod("large", cpu=3, node="a"), build.pod("small", cpu=1, node="a"))
    result = drain([build.node("a"), build.node("b", cpu=2), *pods], "a")
    assert result.survives is False
    assert result.placements.select("pod", "from", "node").rows() == [("default/small", "a", "b")]
    assert result.stranded["pod"].to_list() == result.to_dict()["cases"][0]["stranded"] == ["default/large"]
    assert "Insufficient cpu" in result.stranded["message"][0]


def test_daemon_mirror_and_terminating_pods_vanish():
    pods = [
        build.pod("static", cpu=1, node="a", annotations={"kubernetes.io/config.mirror": "x"}),
        *owned(build.pod("leaving", cpu=1, node="a", terminating=True)),
    ]
    case = only_case([build.node("a"), build.node("b", cpu=1), build.daemon_set("agent", cpu=1), *pods], "a")
    assert (case["survives"], case["displaced"], case["lost"]) == (True, 0, [])


def test_an_ownerless_pod_is_lost_even_with_room():
    result = drain([*build.nodes("n", 2), build.pod("bare", cpu=1, node="n-0")], "n-0")
    assert result.cases.select("survives", "room", "lost").rows() == [(False, True, ["default/bare"])]
    assert (result.survives, result.room, result.proved_yes) == (False, True, False)
    assert result.verdict.startswith("Does not survive")
    assert "1 ownerless pod" in result.verdict


def test_an_ownerless_pod_takes_no_room_from_one_that_comes_back():
    pods = [build.pod("bare", cpu=2, node="a", priority=9), *owned(build.pod("web", cpu=2, node="a"))]
    assert only_case([build.node("a"), build.node("b", cpu=2), *pods], "a")["stranded"] == ["default/bare"]


def test_an_outcome_that_depends_on_the_order_of_arrival_is_neither_a_yes_nor_a_no():
    pods = owned(build.pod("large", cpu=4, node="a"), *build.pods("small", 2, cpu=2, node="a"))
    result = drain([build.node("a", cpu=8), *build.nodes("n", 2), *pods], "a")
    assert (result.survives, result.room, result.proved_yes) == (None, True, False)
    assert 0 < result.failed_trials < result.trials
    assert result.verdict.startswith("Unknown: do not count on it.")
    assert "kube-scheduler strands 1 of 3 displaced pods" in result.verdict
    assert result.to_dict()["cases"][0]["kube_scheduler"] == {"survives": None, "placed": 2}
    assert result.failures.select("pod", "cause").rows() == [("default/large", "no_node")]


def test_each_zone_worst_first():
    nodes = [build.node("a", zone="x"), build.node("b", cpu=8, zone="y"), build.node("c", cpu=1)]
    result = drain([*nodes, *owned(build.pod("p", cpu=1, node="a"), build.pod("q", cpu=6, node="b"))], each=ZONE)
    assert result.cases.select("case", "removed", "survives").rows() == [("y", ["b"], False), ("x", ["a"], True)]
    assert not result.proved_yes
    assert "for lack of the label" in " ".join(result.warnings)


def test_a_node_with_no_hostname_label_is_still_a_host():
    plain = build.node("plain", cpu=8)
    del plain["metadata"]["labels"][HOST]
    result = drain([plain, build.node("a"), *owned(build.pod("p", cpu=6, node="plain"))], each=HOST)
    assert result.cases.select("case", "survives").rows() == [("plain", False), ("a", True)]


def test_a_deleted_zone_no_longer_counts_for_spread():
    nodes = [build.node(zone, zone=zone) for zone in "xyz"]
    assert drain(
        [*nodes, build.deployment("web", 6, cpu=1, spread=build.spread("web"))], each=ZONE, as_="deleted"
    ).survives
    strict = build.deployment("web", 3, cpu=1, spread=build.spread("web", minDomains=3))
    assert drain([*nodes, strict], each=ZONE, as_="deleted").stranded["reason"].to_list() == ["blocked_by_rule"] * 3


def test_pending_pods_are_placed_before_anything_is_lost():
    assert drain([*build.nodes("n", 2), build.deployment("web", 2, cpu=3)], each=HOST).survives is False


def test_the_verdict_names_pods_that_had_no_node_to_begin_with():
    result = drain([*build.nodes("n", 2), build.deployment("web", 1, cpu=1), build.deployment("huge", 1, cpu=9)], "n-0")
    assert "no node for 1 pending pod" in result.verdict


def test_a_pod_stays_with_its_volume():
    nodes = [build.node("a", zone="x"), build.node("b", zone="y")]
    objects = [*nodes, *build.bound_claim("data", within={ZONE: ["x"]})]
    result = drain([*objects, *owned(build.pod("db", node="a", claims=["data"]))], "a")
    assert result.survives is False
    assert "PersistentVolume" in result.stranded["message"][0]


def test_gang_members_come_back_together_or_not_at_all():
    members = [build.pod(f"m{at}", cpu=2, gang="job", node=host) for at, host in enumerate("aab")]
    case = only_case([build.node("a"), build.node("b"), build.pod_group("job", 3), *owned(*members)], "a")
    assert (case["survives"], len(case["stranded"]), case["broken_gangs"]) == (False, 2, ["default/job"])


def test_a_rule_that_is_not_modelled_leaves_it_unknown():
    objects = [*build.nodes("n", 2), *owned(build.pod("p", node="n-0", resourceClaims=[{"name": "gpu"}]))]
    assert drain(objects, "n-0").survives is None
    assert drain(objects, "n-1").survives is True


def test_running_out_of_time_is_no_proof():
    objects = running([*build.nodes("n", 30), *build.pods("web", 60, cpu=1)])
    result = drain(objects, each=HOST, time_limit=1e-4)
    assert result.survives is None
    assert False not in result.cases["survives"].to_list()


def test_many_cases_with_ample_room_agree_with_the_scheduler():
    nodes = [build.node(f"n{index}", cpu=32, zone="xyz"[index % 3]) for index in range(90)]
    pods = build.pods("web", 1050, cpu=1, spread=build.spread("web"))
    objects = running(nodes + pods + build.pods("db", 30, cpu=1, affinity=build.anti_affinity("db")))
    result = drain(objects, each=HOST).to_dict()
    assert all(case["survives"] and case["kube_scheduler"]["survives"] for case in result["cases"])
    moves = [row for row in result["placements"] if row["case"] == "n0"]
    assert faults(after_loss(objects, ["n0"]), moves) == []
    assert only_case(objects, "n0")["kube_scheduler"]["placed"] == len(moves)


@pytest.mark.parametrize(
    ("nodes", "each", "message"),
    [((), None, "either"), (["n"], HOST, "either"), (["m"], None, "no node 'm'"), ((), "hostname", HOST)],
)
def test_bad_options(nodes, each, message):
    with pytest.raises(podfit.InputError, match=message):
        drain([build.node("n")], *nodes, each=each)


@pytest.mark.parametrize("seed", range(15))
@pytest.mark.parametrize("family", ["plain", "gangs", "rules", "volumes"])
def test_against_brute_force(family, seed):
    objects = running(instances.FAMILIES[family](seed))
    way = ("deleted", "drain", "outage")[seed % 3]
    result = drain(objects, each=HOST, as_=way, assume="no-workloads").to_dict()
    for case in result["cases"]:
        left = after_loss(objects, case["removed"], way)
        moves = [row for row in result["placements"] if row["case"] == case["case"]]
        search = BruteForce(left)
        assert faults(left, moves) == []
        assert case["room"] is search.places_all
        assert values(left, moves) == search.optimum()
        if not case["preempted"]:
            assert sorted(case["stranded"] + [row["pod"] for row in moves]) == sorted(search.world.pending)
            assert search.places_all or not case["survives"]


@pytest.mark.parametrize(("label", "part"), [(ZONE, "zone"), (HOST, "node")])
@pytest.mark.parametrize("cpu", [1, 3])
def test_a_lack_of_room_points_to_size(label, part, cpu):
    nodes = [build.node(name, cpu=4, labels={ZONE: name}) for name in "ab"]
    pods = owned(*(build.pod(name, cpu, node=name) for name in "ab"))
    answer = drain([*nodes, *pods], each=label, as_="outage")
    assert (f"ask `size --survive {part}`" in str(answer)) == (cpu == 3)
