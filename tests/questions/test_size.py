"""`size`: named cases, and small seeded instances against brute force over every fleet."""

import itertools
import random
from collections import Counter

import pytest

import podfit
from podfit.scenarios.buying.offers import offerings_for
from podfit.solver.sizing.fleet_problems import FleetProblems
from podfit.solver.sizing.totals_bound import cost_by_totals
from tests.builders import (
    GPU,
    HOST,
    ZONE,
    affinity,
    anti_affinity,
    daemon_set,
    deployment,
    gang,
    node,
    pod,
    pod_group,
    pods,
    spread,
    toleration,
)
from tests.kube import referee
from tests.oracle import BruteForce, faults
from tests.questions.bought_nodes import node_object

ZONES = ["a", "b", "c"]


def kind(name, cpu, price, memory="64Gi", **columns):
    return {"name": name, "cpu": cpu, "memory": memory, "price": price, **columns}


def size(objects, catalog, **options):
    """The packed fleet."""
    defaults = {"policy": "optimal", "kube": False, "deterministic": True, "time_limit": 5}
    return podfit.size(podfit.load(*objects), catalog, **defaults | options)


def types(sized):
    return dict(Counter(sized.nodes["type"]))


def with_new_nodes(objects, sized):
    own = {each["metadata"]["name"] for each in objects if each["kind"] == "Node"}
    return [*objects, *(node_object(each) for each in sized.apply(bind=False).snapshot.nodes if each.name not in own)]


def test_a_mix_of_types_beats_the_best_type_for_each_shape():
    objects = [*pods("cpu", 2, 6, "2Gi"), *pods("memory", 2, 2, "30Gi")]
    catalog = [kind("c", 6, 6, "2Gi"), kind("r", 2, 5, "30Gi"), kind("m", 8, 9, "32Gi")]
    sized = size(objects, catalog)
    assert (sized.cost, sized.bound, sized.status, types(sized)) == (18, 18, "optimal", {"m": 2})
    assert sized.fits is True


def test_the_node_is_large_enough_once_daemon_sets_have_landed():
    objects = [daemon_set("logs", cpu=1), daemon_set("metrics", cpu="500m"), pod("big", 15)]
    sized = size(objects, [kind("16", 16, 1), kind("32", 32, 2)])
    assert types(sized) == {"32": 1}
    assert len(sized.placements) == 3


def test_a_type_too_small_for_its_daemon_sets_is_not_bought():
    objects = [daemon_set("agent", memory="3Gi"), pod("p", 1)]
    sized = size(objects, [kind("tiny", 2, 1, "2Gi"), kind("small", 2, 2, "4Gi")])
    assert types(sized) == {"small": 1}
    assert "tiny" in sized.warnings[0]


def test_allocatable_is_taken_as_given():
    assert types(size(pods("p", 4, memory="240954Mi"), [kind("x", 8, 1, "1007423Mi")])) == {"x": 1}


@pytest.mark.parametrize(("replicas", "cpu", "least", "most"), [(6, 4, 3, 3), (48, 16, 3, 3), (50, 4, 14, 15)])
def test_zone_and_host_spread_together_buy_no_node_for_each_replica(replicas, cpu, least, most):
    """50 replicas are 17, 17 and 16 to a zone, on 5, 5 and 4 nodes. A search with a gap takes all of its time."""
    rules = [spread("web", ZONE, minDomains=3), spread("web", HOST)]
    objects = pods("web", replicas, 1, spread=rules)
    sized = size(objects, [kind("x", cpu, 1)], zones=ZONES, time_limit=0.5)
    assert sized.fits
    assert sized.bound <= least <= sized.cost <= most
    assert set(sized.nodes["zone"]) == set(ZONES)
    assert faults(with_new_nodes(objects, sized), sized.to_dict()["placements"]) == []


def test_a_gang_that_passes_on_totals_needs_two_more_nodes():
    objects = [*(node(f"n{index}", 6) for index in range(10)), *gang("train", 12, cpu=4)]
    assert types(size(objects, [kind("x", 6, 1)])) == {"x": 2}


def test_a_cluster_with_room_buys_nothing():
    sized = size([node("n", 4), *pods("p", 4, 1)], [kind("x", 4, 1)])
    assert (sized.cost, sized.status, len(sized.nodes), sized.fits) == (0, "optimal", 0, True)


def test_no_pods_buy_nothing():
    assert size([node("n")], [kind("x", 4, 1)]).cost == 0


def test_pods_that_no_type_holds_are_named_and_the_rest_are_sized():
    sized = size([pod("huge", 70), pod("gpu", 1, gpu=1), *pods("p", 4, 2)], [kind("x", 4, 1)])
    assert (sized.cost, sized.status, sized.fits) == (2, "optimal", False)
    assert dict(sized.unplaced.select("pod", "reason").rows()) == dict.fromkeys(
        ["default/huge", "default/gpu"], "fits_no_node"
    )
    assert "Insufficient cpu" in sized.unplaced["message"][0]


def test_a_limit_on_a_type_holds_over_all_zones():
    sized = size(pods("p", 40, 4), [kind("cheap", 4, 1, max_count=7), kind("dear", 4, 3)], zones=ZONES)
    assert (types(sized), sized.status) == ({"cheap": 7, "dear": 33}, "optimal")


def test_when_the_catalog_runs_out_the_higher_priority_is_served():
    sized = size([*pods("low", 3, 4), *pods("high", 2, 4, priority=5)], [kind("x", 4, 1, max_count=2)])
    assert sorted(sized.placements["pod"]) == ["default/high-0", "default/high-1"]
    assert (sized.fits, set(sized.unplaced["reason"])) == (False, {"no_room"})


def test_taints_and_labels_decide_the_pool():
    catalog = [kind("spot", 4, 1, labels="pool=spot", taints="spot=true:NoSchedule"), kind("plain", 4, 3)]
    objects = [pod("tolerant", 4, tolerations=[toleration("spot")]), pod("plain", 4)]
    assert types(size(objects, catalog)) == {"spot": 1, "plain": 1}


def test_nodes_are_dealt_over_the_zones():
    sized = size(pods("p", 9, 4), [kind("x", 4, 1)], zones=ZONES)
    assert Counter(sized.nodes["zone"]) == dict.fromkeys(ZONES, 3)


def test_a_ceiling_leaves_room_on_every_node():
    sized = size(pods("p", 12, 1), [kind("x", 4, 1)], max_utilisation=0.75)
    assert (sized.cost, sized.status) == (4, "optimal")
    assert set(Counter(sized.placements["node"]).values()) == {3}


@pytest.mark.parametrize(("survive", "label", "cost"), [("zone", ZONE, 9), ("node", HOST, 7)])
def test_spares_cover_the_loss_of_any_one(survive, label, cost):
    objects = [deployment("web", 24, cpu=1)]
    sized = size(objects, [kind("x", 4, 1), kind("big", 24, 5.9)], zones=ZONES, survive=survive)
    assert (sized.cost, sized.survives, sized.proved_yes) == (cost, True, True)
    assert cost - 0.5 < sized.bound <= cost
    assert podfit.drain(sized.apply(), each=label, deterministic=True).cases["survives"].all()


def test_spares_for_a_running_cluster_come_with_a_bound():
    running = [node(zone, 8, zone=zone) for zone in ZONES]
    cluster = podfit.place(podfit.load(*running, deployment("web", 21, cpu=1)), policy="kube").apply()
    sized = podfit.size(cluster, [kind("s", 3, 3), kind("l", 8, 7)], survive="zone", deterministic=True)
    assert (sized.cost, sized.survives) == (9, True)
    assert 8 < sized.bound <= 9


def test_the_kube_fleet_keeps_the_room_that_a_ceiling_asks_for():
    sized = size([*pods("small", 8, 1), pod("large", 7)], [kind("x", 10, 1)], max_utilisation=0.7, kube=True)
    assert sized.costs["kube"] >= sized.cost == 3


def test_a_pod_tied_to_one_zone_cannot_survive_its_loss():
    objects = [deployment("db", cpu=1, nodeSelector={ZONE: "a"}), deployment("web", 2, cpu=1)]
    sized = size(objects, [kind("x", 4, 1)], zones=ZONES, survive="zone")
    assert (sized.survives, sized.to_dict()["exposed"], sized.proved_yes) == (False, ["a"], False)
    assert sized.verdict.startswith("No fleet was found that survives")


def test_the_fleet_that_kube_scheduler_needs_is_shown_beside_the_cheapest():
    objects = [*pods("small", 4, 1), pod("large", 4)]
    sized = size(objects, [kind("x", 4, 1)], kube=True)
    assert (sized.cost, sized.kube_placed, sized.kube_cost) == (2, 4, 5)
    assert sized.fleet["kube_nodes"].to_list() == [5]


def test_shares_of_gpus_are_not_pooled():
    sized = size(pods("p", 5, 1, fraction=0.6), [kind("g", 8, 1, **{GPU: 2})])
    assert (sized.cost, sized.status) == (3, "optimal")


def test_a_gang_with_topology_is_bought_in_one_zone():
    objects = gang("train", 6, cpu=1, gpu=8, topology=ZONE)
    sized = size(objects, [kind("g", 8, 1, **{GPU: 8})], zones=ZONES)
    assert (sized.cost, sized.nodes["zone"].n_unique()) == (6, 1)


def test_min_resources_of_a_gang_are_bought_too():
    objects = [pod_group("g", 2, minResources={"cpu": "12"}), *pods("p", 2, 1, gang="g")]
    sized = size(objects, [kind("x", 4, 1)])
    assert sized.fits
    assert podfit.place(sized.apply(bind=False)).fits


def test_the_bound_knows_of_pod_slots():
    sized = size([deployment("tiny", 5000, cpu="10m")], [kind("x", 16, 1, pods=110)], kube=False)
    assert (sized.cost, sized.bound) == (46, 46)


def test_spread_over_more_zones_than_there_are_is_proved_to_leave_pods_out():
    sized = size(pods("p", 60, 1, spread=spread("p", minDomains=4)), [kind("x", 4, 1)], zones=ZONES)
    assert (sized.placed, sized.fits, sized.status) == (3, False, "optimal")


def test_a_time_out_is_not_called_impossible():
    sized = size(pods("p", 30, 1, affinity=anti_affinity("p")), [kind("x", 4, 1)], time_limit=1e-6)
    assert sized.fits is not False
    assert sized.bound <= 30


@pytest.mark.parametrize(
    ("options", "words"),
    [({"max_utilisation": 80}, "0.8"), ({"survive": "rack"}, "zone, node"), ({"survive": "zone"}, "need zones")],
)
def test_bad_options_are_named(options, words):
    with pytest.raises(podfit.InputError, match=words):
        size([pod("p", 1)], [kind("x", 4, 1)], **options)


def instance(seed):
    rng = random.Random(seed)
    catalog = [
        kind(
            f"t{index}",
            rng.choice([2, 3, 4, 6]),
            rng.randint(2, 9),
            rng.choice(["4Gi", "8Gi"]),
            max_count=rng.choice([1, 2, 2]),
        )
        for index in range(2)
    ]
    objects = [node("own", rng.choice([1, 2]), zone="a")] * rng.randint(0, 1)
    for app in ("x", "y"):
        other = rng.choice("xy")
        rule = rng.choice(
            [
                {},
                {},
                {"affinity": anti_affinity(other, rng.choice([HOST, ZONE]))},
                {"affinity": affinity(other, rng.choice([HOST, ZONE]))},
                {"spread": spread(other, rng.choice([HOST, ZONE]), minDomains=rng.choice([1, 2]))},
                {"nodeSelector": {ZONE: "b"}},
            ]
        )
        objects += pods(app, rng.randint(1, 3), rng.choice([1, 1, 2, 3]), rng.choice(["1Gi", "3Gi"]), **rule)
    return objects, catalog


def best_by_brute_force(objects, catalog):
    """The most pods that any fleet takes, and the least that such a fleet costs."""
    choices = [
        [
            zones
            for count in range(each["max_count"] + 1)
            for zones in itertools.combinations_with_replacement("ab", count)
        ]
        for each in catalog
    ]
    outcomes = []
    for fleet in itertools.product(*choices):
        bought = [(each, zone) for each, zones in zip(catalog, fleet, strict=True) for zone in zones]
        new = [node(f"new{index}", each["cpu"], each["memory"], zone=zone) for index, (each, zone) in enumerate(bought)]
        outcomes.append((BruteForce([*objects, *new]).optimum()[0], -sum(each["price"] for each, _ in bought)))
    placed, cost = max(outcomes)
    return placed, -cost


@pytest.mark.parametrize("seed", range(25))
def test_bounds_are_true_without_the_exact_model(seed, monkeypatch):
    monkeypatch.setattr("podfit.solver.stages.sizing.TINY", 0)
    monkeypatch.setattr("podfit.solver.sizing.fleet_search.SMALL", 0)
    objects, catalog = instance(seed + 100)
    sized = size(objects, catalog, zones="a,b", seed=seed, time_limit=0.3, kube=False)
    placed, cost = best_by_brute_force(objects, catalog)
    assert faults(with_new_nodes(objects, sized), sized.to_dict()["placements"]) == []
    assert sized.bound <= cost
    assert sized.status == "feasible" or (sized.placed, sized.cost) == (placed, cost)


@pytest.mark.parametrize("seed", range(25))
def test_small_instances_match_brute_force(seed):
    objects, catalog = instance(seed)
    sized = size(objects, catalog, zones="a,b", seed=seed)
    assert faults(with_new_nodes(objects, sized), sized.to_dict()["placements"]) == []
    assert (sized.placed, sized.cost) == best_by_brute_force(objects, catalog)
    assert sized.status == "optimal"


@pytest.mark.kube
def test_the_real_scheduler_accepts_the_plan_on_the_sized_fleet(plane):
    objects = [
        *pods("web", 30, "700m", "1Gi", spread=[spread("web"), spread("web", HOST, 2)]),
        *pods("db", 5, 2, "12Gi", affinity=anti_affinity("db")),
        *pods("cache", 8, "500m", "3Gi", affinity=affinity("db", ZONE), ports=[6379]),
    ]
    sized = size(objects, [kind("m", 8, 4, "32Gi"), kind("c", 4, 1.7, "8Gi")], zones=ZONES)
    assert sized.fits
    assert referee.verify(plane, with_new_nodes(objects, sized), sized.to_dict()["placements"]) == []


def test_the_bound_by_totals_charges_gpus_apart_and_counts_free_room():
    catalog = [kind("x", 4, 2), kind("g", 8, 30, taints="gpu:NoSchedule", **{GPU: 2})]
    training = pods("train", 3, 1, gpu=1, tolerations=[toleration("gpu")])
    offers = offerings_for(podfit.load(node("own", 2), *training, *pods("web", 10, 1)), catalog)
    problems = FleetProblems(offers.snapshot, offers.offerings)
    assert cost_by_totals(problems, problems.sample.wanted) == pytest.approx(3 * 15 + (10 - 2) * 0.5, abs=1)


@pytest.mark.parametrize(("price", "is_bought"), [(1, True), (3, False)])
def test_a_fleet_of_burstable_nodes_says_so(price, is_bought):
    sized = size([deployment("web", 3, cpu=1)], [kind("t3.xlarge", 4, price), kind("m5.xlarge", 4, 2)], cloud="none")
    assert sized.cost == min(price, 2)
    assert any("burstable types (t3.xlarge)" in each for each in sized.warnings) is is_bought
