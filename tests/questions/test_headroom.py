import copy
import random
from pathlib import Path

import pytest

import podfit
from tests import builders as build
from tests.builders import GPU, HOST, ZONE
from tests.oracle import BruteForce, faults, instances

MANIFESTS = Path(__file__).resolve().parents[3] / "shared" / "manifests"


def headroom(objects, add):
    return podfit.headroom(podfit.load(*objects), add, deterministic=True)


def counts(result):
    return result.copies, result.bound, result.limited_by


def copies_of(objects, count):
    """The objects of that many copies, under the names that a result gives them."""
    made = []
    for number in range(1, count + 1):
        for each in copy.deepcopy(objects):
            each["metadata"]["name"] += f"-copy-{number}"
            if build.GANG_LABEL in (labels := each["metadata"].get("labels", {})):
                labels[build.GANG_LABEL] += f"-copy-{number}"
            made.append(each)
    return made


def racks(*sizes, **fields):
    return [
        build.node(f"r{rack}-{index}", cpu=16, gpu=8, labels={"rack": f"r{rack}"}, **fields)
        for rack, size in enumerate(sizes)
        for index in range(size)
    ]


def test_pending_pods_come_first():
    result = headroom([*build.nodes("n", 2), *build.pods("large", 2, cpu=3)], build.pod("small", cpu=1))
    assert counts(result) == (2, 2, "cpu")
    assert result.nodes["pods"].to_list() == [1, 1]


def test_pending_pods_make_way_where_the_scheduler_would_spread_them():
    result = headroom([*build.nodes("n", 2), *build.pods("small", 2, cpu=2)], build.pod("large", cpu=4))
    assert (result.copies, result.bound, result.kube_copies) == (1, 1, 0)


def test_a_pending_pod_that_fits_nowhere_keeps_no_room():
    result = headroom([build.node("n"), build.pod("huge", cpu=9)], build.pod("p", cpu=1))
    assert result.copies == 4
    assert "No place was found for 1 pending pod" in " ".join(result.warnings)


def test_a_cordoned_node_is_no_capacity():
    result = headroom([build.node("a"), build.node("b", unschedulable=True)], build.pod("p", cpu=1))
    assert counts(result) == (4, 4, "cpu")
    assert result.nodes.rows() == [("a", 4, "cpu"), ("b", 0, "cordon")]


def test_only_the_daemon_set_that_tolerates_a_taint_is_charged():
    objects = [
        build.node("n", taints=[build.taint("pool", "gpu")]),
        build.daemon_set("everywhere", cpu=1, tolerations=[build.toleration()]),
        build.daemon_set("plain", cpu=1),
    ]
    assert headroom(objects, build.pod("p", cpu=1, tolerations=[build.toleration("pool")])).copies == 3


def test_a_daemon_set_among_the_added_objects_runs_once():
    assert headroom([build.node("n")], [build.daemon_set("agent", cpu=1), build.pod("p", cpu=1)]).copies == 3


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"cpu": 1, "affinity": build.anti_affinity("p")}, (3, 3, "pod anti-affinity")),
        ({"cpu": 1, "affinity": build.anti_affinity("p", ZONE)}, (2, 2, "pod anti-affinity")),
        ({"cpu": 1, "affinity": build.affinity("p", ZONE)}, (8, 8, "pod affinity")),
        ({"cpu": 1, "spread": build.spread("p")}, (9, 9, "topology spread")),
        ({"cpu": 1, "ports": [80]}, (3, 3, "host port")),
        ({"memory": "3Gi"}, (6, 6, "memory")),
        ({}, (330, 330, "pods")),
        ({"gpu": 1}, (0, 0, GPU)),
        ({"nodeSelector": {"disk": "ssd"}}, (0, 0, "node selector or affinity")),
    ],
)
def test_the_limit_is_named(fields, expected):
    nodes = [build.node(name, zone=zone) for name, zone in zip("abc", "xyy", strict=True)]
    assert counts(headroom(nodes, build.pod("p", labels={"app": "p"}, **fields))) == expected


def test_with_no_nodes():
    assert counts(headroom([], build.pod("p", cpu=1))) == (0, 0, "no nodes")


def test_a_copy_of_a_workload_is_all_its_replicas():
    result = headroom(build.nodes("n", 2), build.deployment("web", 3, cpu=1))
    assert (result.copies, result.pods_per_copy, result.kube_copies) == (2, 3, 2)


def test_a_copy_of_a_running_workload_is_added_to_it_and_sees_its_pods():
    web = build.deployment("web", 1, cpu=1, affinity=build.anti_affinity("web"))
    assert headroom([*build.nodes("n", 3), web], web).copies == 2


def test_a_running_pod_is_copied_without_its_node():
    running = build.pod("p", cpu=1, node="n-0")
    assert headroom([*build.nodes("n", 2), running], running).copies == 7


def test_a_mix_is_packed_better_than_the_scheduler_would():
    result = headroom(build.nodes("n", 4), [*build.pods("small", 2, cpu=2), build.pod("large", cpu=4)])
    assert (result.copies, result.bound, result.kube_copies) == (2, 2, 1)


def test_shares_are_not_pooled():
    result = headroom([build.node("n", gpu=3)], build.pod("p", fraction=0.6))
    assert counts(result) == (3, 3, f"{GPU} on one device")
    assert sorted(result.placements["device"]) == [0, 1, 2]


def test_each_copy_of_a_gang_finds_a_rack_of_its_own_choice():
    nodes, job = racks(5, 3, 1), build.gang("job", 2, gpu=8, topology="rack")
    result = headroom(nodes, job)
    assert counts(result) == (3, 3, "gang topology")
    assert result.kube_copies == 3
    assert faults(nodes + copies_of(job, 3), result.placements.to_dicts()) == []


def test_a_gang_with_too_few_members_never_starts():
    assert counts(headroom(racks(4), build.gang("job", 2, min_member=3, gpu=1))) == (0, 0, "gang")


def test_a_rule_on_the_name_of_a_gang_holds_within_each_copy():
    apart = build.anti_affinity({build.GANG_LABEL: "job"})
    assert counts(headroom(racks(2), build.gang("job", 2, gpu=2, affinity=apart))) == (4, 4, GPU)


def test_a_claim_that_comes_with_the_pod_is_copied_and_the_clusters_is_shared():
    objects, pod = [build.node("n"), build.attach_limit("n", 2)], build.pod("p", cpu=1, claims=["data"])
    claim = [build.storage_class("fast"), build.claim("data", "fast")]
    assert counts(headroom(objects, [pod, *claim])) == (2, 2, "volume attachments")
    assert headroom(objects + build.bound_claim("data"), pod).copies == 4
    assert headroom(objects + build.bound_claim("data", access="ReadWriteOncePod"), pod).copies == 1


def test_quota_counts_what_the_namespace_uses_already():
    quota = build.resource("v1", "ResourceQuota", "team", "default", spec={"hard": {"requests.cpu": "5500m"}})
    objects = [*build.nodes("n", 4), build.pod("old", cpu=1, node="n-0"), build.pod("waiting", cpu=1)]
    pod = build.pod("p", cpu=1)
    assert (
        counts(headroom([*objects, quota], pod)) == counts(headroom(objects, [pod, quota])) == (3, 3, "ResourceQuota")
    )
    assert headroom([*objects, quota], build.pod("p", cpu=1, namespace="other")).copies == 14


def test_a_limit_range_gives_defaults_and_refuses():
    limits = [{"type": "Container", "defaultRequest": {"cpu": "500m"}, "max": {"cpu": "1"}}]
    objects = [build.node("n"), build.resource("v1", "LimitRange", "limits", "default", spec={"limits": limits})]
    assert headroom(objects, build.pod("p")).copies == 8
    assert headroom(objects, build.pod("p", cpu=2)).copies == 0


def test_what_is_not_modelled_is_no_proved_yes():
    result = headroom([build.node("n")], build.pod("p", cpu=1, resourceClaims=[{"name": "gpu"}]))
    assert not result.proved_yes
    assert "not all of the input is modelled" in result.verdict


@pytest.mark.parametrize("add", [build.node("n"), build.deployment("web", 0), build.daemon_set("agent")])
def test_something_to_copy_is_needed(add):
    with pytest.raises(podfit.InputError, match="add: "):
        headroom([build.node("n")], add)


def instance(family, seed):
    """A seeded cluster whose last pending pods are taken out to be the copy."""
    objects, rng = instances.FAMILIES[family](seed), random.Random(seed)
    pending = [each for each in objects if each["kind"] == "Pod" and "nodeName" not in each["spec"]]
    loose = [each for each in pending if build.GANG_LABEL not in each["metadata"]["labels"]]
    rng.shuffle(loose)
    size = rng.choice([1, 1, 2])
    return [each for each in objects if each not in pending] + loose[size : size + rng.choice([0, 1, 2])], loose[:size]


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.parametrize("family", ["plain", "shares", "rules"])
def test_against_brute_force(family, seed):
    objects, unit = instance(family, seed)
    if not unit:
        objects, unit = objects, [build.pod("p", cpu=2, labels={"app": "a"}, spread=build.spread("a", HOST))]
    result = headroom(objects, unit)
    placements = result.placements.to_dicts()
    assert faults(objects + copies_of(unit, result.copies), placements) == []
    assert result.copies == result.bound
    placed = {f"default/{each['metadata']['name']}" for each in objects} & {row["pod"] for row in placements}
    kept = [
        each
        for each in objects
        if each["kind"] != "Pod" or "nodeName" in each["spec"] or f"default/{each['metadata']['name']}" in placed
    ]
    assert len(placements) == len(placed) + result.copies * len(unit)
    for more in (result.bound + 1, result.bound + 2):
        if more * len(unit) + len(placed) <= 8:
            assert not BruteForce(kept + copies_of(unit, more)).places_all


@pytest.mark.shared
def test_on_a_real_dump_free_cpu_is_not_pooled():
    cluster = podfit.load(MANIFESTS / "dumps/gke-nodes.yaml", MANIFESTS / "dumps/gke-get-all.yaml")
    assert counts(podfit.headroom(cluster, MANIFESTS / "cluster-capacity/pod.yaml")) == (5, 5, "cpu")


@pytest.mark.shared
def test_the_quota_of_the_cluster_capacity_example():
    folder = MANIFESTS / "cluster-capacity"
    cluster = podfit.load(build.node("n"), folder / "limitrange-quota.yaml", namespace="cluster-capacity")
    assert counts(podfit.headroom(cluster, folder / "pod-no-requests.yaml")) == (4, 4, "ResourceQuota")


@pytest.mark.shared
def test_a_job_held_to_one_clique_needs_72_gpus_in_it():
    def cliques(*sizes):
        room = {
            "cpu": 200,
            "memory": "2000Gi",
            "gpu": 4,
            "resources": {"vpc.amazonaws.com/efa": 4, "hugepages-2Mi": "8Gi"},
        }
        labels = [{"nvidia.com/gpu.clique": f"c{at}"} for at, size in enumerate(sizes) for _ in range(size)]
        return [build.node(f"n{index}", labels=each, **room) for index, each in enumerate(labels)]

    job = MANIFESTS / "batch/mpijob-gb200-clique.yaml"
    assert headroom(cliques(17, 17), job).bound == 0
    found = headroom(cliques(17, 18), job)
    assert found.copies == 1
    assert not found.proved_yes


def test_no_copy_takes_the_room_of_pending_pods_that_had_no_turn():
    cluster = podfit.load(*build.nodes("n", 2), *build.pods("large", 2, cpu=3))
    result = podfit.headroom(cluster, build.pod("small", cpu=1), time_limit=1e-9, deterministic=True)
    assert result.copies <= 2 <= result.bound
    assert result.verdict.startswith("Unknown")
