"""`place`, `inspect`, `explain` and `matrices` on cases that are small enough to solve by hand."""

import json

import polars as pl
import pytest

import podfit
from benchmarks import cases
from tests.builders import (
    GPU,
    anti_affinity,
    bound_claim,
    daemon_set,
    deployment,
    gang,
    node,
    node_affinity,
    nodes,
    pod,
    pod_group,
    pods,
    resource,
    sidecar,
    stateful_set,
    taint,
    toleration,
)
from tests.oracle import faults


def place(objects, **options):
    return podfit.place(podfit.load(*objects), **{"deterministic": True} | options)


def reasons(plan):
    return dict(plan.unplaced.select(pl.col("pod").str.strip_prefix("default/"), "reason").rows())


def hosts(plan):
    return dict(plan.placements.select(pl.col("pod").str.strip_prefix("default/"), "node").rows())


def test_the_optimizer_finds_the_packing_that_kube_scheduler_misses():
    objects = [*nodes("n", 2), *pods("small", 4, 1), pod("large", 4)]
    best, kube = place(objects), place(objects, policy="kube")
    assert (best.fits, best.status, best.kube_placed) == (True, "optimal", 4)
    assert (kube.fits, kube.status, reasons(kube)) == (False, "feasible", {"large": "no_room"})
    assert kube.unplaced["message"][0] == "0/2 nodes are available: 2 Insufficient cpu."


@pytest.mark.parametrize(("memory", "fits"), [(2**33, True), (2**33 + 1, False)])
def test_an_exact_fit_fits_and_one_byte_more_does_not(memory, fits):
    assert place([node("n", memory="16Gi"), pod("a", memory="8Gi"), pod("b", memory=memory)]).fits is fits


def test_very_large_quantities_stay_exact():
    objects = [*nodes("n", 2, memory=2**54 + 1), *pods("p", 4, memory=2**53), *pods("byte", 3, memory=1)]
    plan = place(objects, maximize="memory")
    assert plan.tiers.select("value", "bound").rows() == [(2**55 + 2, 2**55 + 2)]


def test_no_nodes_and_no_pods_are_answers():
    nowhere, nothing = place([pod("p", 1)]), place([node("n")], assume="no-workloads")
    assert (nowhere.fits, nowhere.status, nowhere.unplaced["message"][0]) == (
        False,
        "optimal",
        "no nodes available to schedule pods",
    )
    assert (nothing.fits, nothing.placements.shape) == (True, (0, 2))


def test_one_urgent_pod_outweighs_any_number_of_others():
    plan = place([node("n", 4), *pods("low", 4, 1), pod("urgent", 4, priority=1)])
    assert plan.tiers.rows() == [(1, 1, 1, 1), (0, 0, 0, 4)]


def test_a_resource_can_be_maximised_in_place_of_pods():
    objects = [node("n", 4, gpu=8), *pods("light", 3, 1, gpu=1), pod("heavy", 3, gpu=8), pod("plain", 1)]
    assert len(place(objects).placements) == 4
    assert set(hosts(place(objects, maximize=GPU))) == {"heavy", "plain"}


def test_a_mistyped_resource_gets_a_suggestion():
    with pytest.raises(podfit.InputError, match=r"Did you mean nvidia\.com/gpu"):
        place([node("n", gpu=1), pod("p", gpu=1)], maximize="nvidia")


def test_pack_uses_the_fewest_nodes_and_counts_those_in_use_as_free():
    objects = [*nodes("n", 4), pod("old", 1, node="n-2"), *pods("p", 7, 1)]
    used = set(hosts(place(objects, prefer="pack")).values())
    assert len(used) == 2
    assert "n-2" in used


def test_pack_reaches_the_bound_on_many_nodes():
    objects = [*nodes("n", 150, cpu=10), *pods("a", 60, 5), *pods("b", 60, 3), *pods("c", 60, 2), *pods("d", 10, 1)]
    assert place(objects, prefer="pack").placements["node"].n_unique() == 61


def test_a_pod_keeps_its_one_preferred_node_from_a_pod_that_has_an_equal_alternative():
    either = node_affinity("kubernetes.io/hostname", "In", "n-0", "n-1", weight=1)
    only = node_affinity("kubernetes.io/hostname", "In", "n-0", weight=1)
    for seed in range(4):
        plan = place([*nodes("n", 3), pod("either", 4, affinity=either), pod("only", 4, affinity=only)], seed=seed)
        assert hosts(plan) == {"either": "n-1", "only": "n-0"}


def test_each_kind_of_unplaced_pod_has_its_own_reason():
    objects = [
        node("n", 4),
        pod("old", 3, node="n", labels={"app": "old"}),
        pod("giant", 5),
        pod("late", 2),
        pod("shy", "100m", affinity=anti_affinity("old")),
        pod("gated", schedulingGates=[{"name": "example.com/wait"}]),
        *gang("g", 2, cpu=1),
    ]
    expected = {"giant": "fits_no_node", "late": "no_room", "shy": "blocked_by_rule", "gated": "gated"}
    assert reasons(place(objects)) == expected | {"g-0": "gang", "g-1": "gang"}


def test_native_sidecars_are_counted():
    objects = [node("n", 8), *pods("p", 2, 4, initContainers=[sidecar(cpu="250m")])]
    assert len(place(objects).placements) == 1


def test_a_gang_short_of_pod_slots_says_so():
    objects = [node("n", 64, pods=4), *pods("old", 2, node="n"), *gang("g", 3, cpu="100m")]
    plan = place(objects)
    assert (len(plan.placements), plan.fits) == (0, False)
    assert "Too many pods" in plan.unplaced["message"][0]


@pytest.mark.parametrize("policy", ["optimal", "kube"])
class TestGangs:
    def test_one_that_cannot_start_holds_nothing(self, policy):
        used = [pod(f"old-{index}", gpu=1, node=f"n-{index}") for index in range(2)]
        plan = place([*nodes("n", 3, gpu=8), *used, *gang("g", 2, gpu=8), pod("lone", gpu=8)], policy=policy)
        assert hosts(plan) == {"lone": "n-2"}

    def test_members_above_the_minimum_are_optional(self, policy):
        assert len(place([node("n", 3), *gang("g", 5, 2, cpu=1)], policy=policy).placements) == 3

    def test_bound_members_count(self, policy):
        objects = [
            node("n", 3),
            pod_group("g", 3),
            *pods("old", 2, 1, gang="g", node="n"),
            *pods("new", 2, 1, gang="g"),
        ]
        assert len(place(objects, policy=policy).placements) == 1

    def test_members_of_different_shapes_start_together(self, policy):
        objects = [*nodes("n", 2), pod_group("g", 3), *pods("small", 2, 2, gang="g"), pod("large", 4, gang="g")]
        assert place(objects, policy=policy).fits

    def test_too_few_members_is_no_shortage_of_room(self, policy):
        plan = place([node("n", 64), pod_group("g", 3), *pods("p", 2, 1, gang="g")], policy=policy)
        assert plan.fits is False
        assert "2 of the 3 members" in plan.unplaced["message"][0]

    def test_linked_gangs_do_not_deadlock(self, policy):
        def linked(name, pair):
            prefix = "gang.scheduling.koordinator.sh/"
            notes = {"name": name, "min-available": "2", "groups": json.dumps([f"default/{each}" for each in pair])}
            return pods(name, 2, 1, annotations={prefix + key: value for key, value in notes.items()})

        objects = [node("n", 4), *linked("a", "ab"), *linked("c", "cd"), *linked("b", "ab"), *linked("d", "cd")]
        assert {name[0] for name in hosts(place(objects, policy=policy))} in ({"a", "b"}, {"c", "d"})

    def test_it_goes_to_the_rack_that_can_hold_it(self, policy):
        racks = [node("big", 16, labels={"rack": "a"}), *nodes("n", 3, cpu=8, labels={"rack": "b"})]
        plan = place([*racks, *gang("g", 3, cpu=8, topology="rack")], policy=policy)
        assert set(hosts(plan).values()) == {"n-0", "n-1", "n-2"}

    def test_a_preferred_rack_is_kept_to_where_it_can_be(self, policy):
        racks = [
            node(f"{rack}{index}", 8, labels={"rack": rack})
            for rack, size in (("a", 2), ("b", 3))
            for index in range(size)
        ]
        wish = {"kueue.x-k8s.io/podset-preferred-topology": "rack"}
        assert {
            name[0] for name in hosts(place([*racks, *gang("g", 3, cpu=8, annotations=wish)], policy=policy)).values()
        } == {"b"}
        assert place([*racks, *gang("g", 5, cpu=8, annotations=wish)], policy=policy).fits


def test_shares_are_packed_by_device_and_the_plan_names_it():
    objects = [node("n", gpu=2), *pods("most", 3, fraction=0.6), *pods("rest", 2, fraction=0.4)]
    plan = place(objects, maximize=GPU)
    assert plan.tiers.select("value", "bound").rows() == [(2, 2)]
    assert sorted(plan.placements["device"]) == [0, 0, 1, 1]
    assert faults(objects, plan.to_dict()["placements"]) == []


def test_daemon_set_pods_are_charged_first_where_they_tolerate():
    everything = [toleration()]
    objects = [
        node("n", 4, taints=[taint("pool")]),
        daemon_set("all", cpu=1, tolerations=everything),
        daemon_set("picky", cpu=1),
        *pods("p", 4, 1, tolerations=everything),
    ]
    plan = place(objects)
    assert plan.placements["pod"].to_list() == ["default/all-n", "default/p-0", "default/p-1", "default/p-2"]


def test_a_stuck_pod_of_a_stateful_set_holds_back_the_later_ones():
    database = stateful_set("db", 3, cpu=1)
    database["spec"]["volumeClaimTemplates"] = [
        {"metadata": {"name": "data"}, "spec": {"accessModes": ["ReadWriteOnce"]}}
    ]
    volumes = [
        each
        for index, zone in enumerate("aba")
        for each in bound_claim(f"data-db-{index}", within={"topology.kubernetes.io/zone": [zone]})
    ]
    assert reasons(place([node("n", zone="a"), database, *volumes])) == {"db-1": "fits_no_node", "db-2": "waiting"}


def test_a_profile_without_a_filter_is_not_bound_by_it():
    profiles = podfit.Profile(), podfit.Profile("lax", disabled_filters=frozenset({"NodePorts"}))
    cluster = podfit.load(node("n"), pod("lax", ports=[80], schedulerName="lax"), pod("strict", ports=[80]))
    plan = podfit.place(cluster.with_scheduler(*profiles), time_limit=0.2, deterministic=True)
    assert plan.fits is not False


def test_demand_that_is_not_modelled_stops_a_yes():
    unknown = resource("example.com/v1", "Database", "main", spec={"replicas": 3})
    plan = place([node("n"), pod("p", 1), unknown])
    assert plan.fits is None
    assert "Database" in plan.verdict


def test_a_time_out_is_unknown_and_not_a_no():
    plan = place(cases.make("services", nodes=30), time_limit=1e-4)
    assert (plan.fits, plan.status, plan.kube_placed) in [(None, "feasible", None), (False, "feasible", None)]
    roomy = place([*nodes("n", 50), *(pod(f"p{index}", f"{index + 1}m") for index in range(200))], time_limit=1e-4)
    assert (roomy.fits, set(roomy.unplaced["reason"])) == (None, {"not_tried"})


@pytest.mark.parametrize("case", ["services", "gangs", "distinct", "spread"])
def test_larger_cases_are_valid_repeatable_and_near_their_bounds(case):
    objects = cases.make(case, seed=1, nodes=16)
    first, second = (place(objects, time_limit=1).to_dict() for _ in range(2))
    assert first == second
    assert faults(objects, first["placements"]) == []
    assert all(tier["value"] <= tier["bound"] <= tier["value"] * 1.03 + 1 for tier in first["tiers"])


def test_the_summary_gives_the_verdict_the_baseline_and_the_workloads():
    text = str(place([node("n", 4), deployment("web", 6, cpu=1)]))
    assert text.startswith("Does not fit: 4 of 6 pending pods placed, and no plan does better.")
    assert all(part in text for part in ("kube-scheduler", "default/web", "100.0%"))


def test_inspect_counts_what_is_pending_without_daemon_sets():
    cluster = podfit.load(
        *nodes("n", 2), daemon_set("agent", cpu=1), pod("old", 1, node="n-0"), *gang("g", 3, cpu="250m", gpu=1)
    )
    found = podfit.inspect(cluster).to_dict()
    assert [found[key] for key in ("nodes", "bound_pods", "pending_pods", "gangs", "daemonsets")] == [2, 1, 3, [3], 1]
    assert found["requests"] == {"cpu": 750, "memory": 0, GPU: 3}


def test_explain_gives_every_failing_rule_and_what_is_free():
    cluster = podfit.load(node("ok", 4), node("bad", 1, taints=[taint("x")]), deployment("web", cpu=2))
    best, worst = podfit.explain(cluster, "web").nodes.rows(named=True)
    assert (best["node"], best["feasible"], best["score"]) == ("ok", True, sum(best["scores"].values()))
    assert (worst["rules"], worst["free"]["cpu"]) == (["TaintToleration", "NodeResourcesFit"], 1000)
    assert worst["reasons"] == ["node(s) had untolerated taint(s)"]
    with pytest.raises(podfit.InputError, match="no pod or workload 'wbe'; did you mean 'web'"):
        podfit.explain(cluster, "wbe")


def test_matrices_have_a_row_for_each_signature():
    liked = node_affinity("kubernetes.io/hostname", "In", "small", weight=5)
    found = podfit.matrices(
        podfit.load(node("small", 2), node("large", 8), *pods("a", 3, 4), pod("b", 1, affinity=liked))
    )
    assert [len(names) for names in found.pods] == [3, 1]
    assert found.feasible.tolist() == [[False, True], [True, True]]
    assert found.preference.tolist() == [[0, 0], [200, 0]]
    assert found.score[1, 0] > found.score[1, 1] > found.score[0, 0] == 0
