"""The search in bulk, against brute force, the exact model and the plain checker."""

import random

import numpy as np
import pytest

import podfit
from podfit.encoding.bindings import Bindings
from podfit.scenarios.buying.offers import offerings_for
from podfit.solver.budget import Budget
from podfit.solver.sizing.bulk.draft import FleetDraft
from podfit.solver.sizing.bulk.reseating import ChainReseater
from podfit.solver.sizing.bulk.search import search_in_bulk
from podfit.solver.sizing.bulk.table import tabulate_fleet
from podfit.solver.sizing.fleet_problems import FleetProblems, Purchase
from podfit.solver.sizing.fleet_search import FleetSearch
from podfit.solver.sizing.grown_cluster import GrownCluster
from podfit.solver.sizing.survival import _with_spares_in_every_zone
from podfit.solver.verify.ordering import valid_part
from tests.builders import (
    HOST,
    ZONE,
    affinity,
    anti_affinity,
    daemon_set,
    deployment,
    gang,
    node,
    pod,
    pods,
    spread,
    taint,
)
from tests.oracle import faults
from tests.questions.test_size import best_by_brute_force, instance, kind, size, with_new_nodes


def start(objects, catalog, **options):
    offers = offerings_for(podfit.load(*objects), catalog, **options)
    return FleetSearch(FleetProblems(offers.snapshot, offers.offerings))


def table_of(fleets):
    return tabulate_fleet(fleets.problems, fleets.best.limits, fleets.placeable)


def in_bulk(fleets, seconds=0.1):
    return search_in_bulk(table_of(fleets), Budget(seconds, deterministic=True), Budget(9, deterministic=True), 0)


def lived_in(seed, nodes, apps, most_replicas):
    """Unlike, partly full nodes in two pools, and pending workloads under the usual rules."""
    rng = random.Random(seed)
    objects = [daemon_set("agent", cpu="100m", memory="128Mi")]
    for index in range(nodes):
        labels = {"pool": "big" if index % 4 == 3 else "usual"}
        objects.append(node(f"n{index}", 8, "32Gi", zone="abc"[index % 3], labels=labels))
        objects.append(pod(f"old{index}", f"{rng.randint(3000, 7800)}m", f"{rng.randint(4, 30)}Gi", node=f"n{index}"))
    for index in range(apps):
        app = f"app{index}"
        rules = [
            {"affinity": anti_affinity(app)},
            {"spread": spread(app)},
            {"spread": spread(app), "affinity": anti_affinity(app)},
            {"nodeSelector": {"pool": "big"}},
            {"nodeSelector": {ZONE: "b"}},
            {"ports": [8000 + index % 2]},
            *[{}] * 8,
        ]
        cpu = rng.choice([100, 250, 500, 1000, 2000, 3000]) + rng.choice([0, 0, 35])
        memory = cpu * rng.choice([1, 2, 4, 6])
        objects += pods(app, rng.randint(1, most_replicas), f"{cpu}m", f"{memory}Mi", **rng.choice(rules))
    catalog = [
        kind("small", 4, 2.1, "16Gi", labels="pool=usual"),
        kind("large", 8, 4, "32Gi", labels="pool=usual"),
        kind("big", 8, 5.5, "64Gi", labels="pool=big"),
    ]
    return objects, catalog


@pytest.mark.parametrize("seed", range(200, 240))
def test_no_fleet_beats_the_bounds(seed):
    objects, catalog = instance(seed)
    fleets = start(objects, catalog, zones="a,b")
    placed, cost = best_by_brute_force(objects, catalog)
    assert placed <= fleets.placeable.sum()
    if placed and placed == fleets.placeable.sum():
        found = in_bulk(fleets, 0.05)
        assert found.bound <= cost
        assert not found.is_impossible


@pytest.mark.parametrize("seed", range(8))
def test_the_exact_model_does_not_beat_the_bound(seed):
    objects, catalog = lived_in(seed, nodes=4, apps=5, most_replicas=4)
    assert in_bulk(start(objects, catalog)).bound <= round(size(objects, catalog, time_limit=0.5).cost * 10)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_a_whole_draft_has_an_order_of_binding_and_is_near_its_bound(seed):
    fleets = start(*lived_in(seed, nodes=45, apps=70, most_replicas=10))
    found = in_bulk(fleets, 0.8)
    purchase = fleets.problems.purchase(found.pods, found.offering_of)
    plan = valid_part(fleets.problems.with_nodes(purchase.counts), purchase.plan, Budget(9))
    assert len(plan) == len(fleets.problems.sample.queue)
    assert found.bound <= found.cost <= 1.08 * found.bound


def test_pods_under_rules_that_a_draft_ignores_are_placed_too():
    objects, catalog = lived_in(0, nodes=60, apps=60, most_replicas=4)
    objects = [each for each in objects if each["kind"] != "DaemonSet"]
    objects += [*pods("near", 6, 1, affinity=affinity("app0", ZONE)), *gang("job", 5, cpu=2, topology=ZONE)]
    objects += pods("even", 9, "100m", spread=spread("even", HOST))
    sized = size(objects, catalog, time_limit=0.5)
    assert sized.fits is True
    assert faults(with_new_nodes(objects, sized), sized.to_dict()["placements"]) == []


def test_room_that_no_pod_can_use_is_not_counted():
    """Each node has 7 CPUs free, and so takes one pod of 4."""
    objects = [*(node(f"n{index}", 7) for index in range(10)), *pods("a", 8, 4), *pods("b", 8, "4100m")]
    found = in_bulk(start([*objects, pod("tiny", "10m")], [kind("x", 9, 1)]))
    assert (found.bound, found.cost) == (3, 3)


def test_pods_that_need_a_node_each_pay_for_one():
    objects = [node("own", 64), *pods("lone", 9, "10m", affinity=anti_affinity("lone"))]
    found = in_bulk(start(objects, [kind("small", 2, 3), kind("large", 64, 10)]))
    assert (found.bound, found.cost) == (24, 24)


def test_a_type_in_short_supply_raises_the_bound():
    found = in_bulk(start(pods("a", 10, 2), [kind("cheap", 4, 1, max_count=2), kind("dear", 4, 5)]))
    assert (found.bound, found.cost) == (17, 17)


@pytest.mark.parametrize("count", [4, 5])
def test_too_few_nodes_in_stock_are_proved_to_leave_pods_out(count):
    objects = [node("own", 4), *pods("a", 6, 2), *pods("b", 12, 1)]
    assert in_bulk(start(objects, [kind("x", 4, 1, max_count=count)])).is_impossible == (count == 4)


def test_a_pod_gets_in_by_a_chain_of_smaller_ones():
    objects = [node("x", 4), node("y", 3), node("z", 2), pod("large", 4), pod("medium", 3), pod("small", 2)]
    table = table_of(start(objects, [kind("any", 4, 1)]))
    draft = FleetDraft(table)
    small, medium, large = np.argsort(table.demand[:, 0]).tolist()
    draft.put(medium, draft.pods_of(medium), np.array([0]))
    draft.put(small, draft.pods_of(small), np.array([1]))
    reseater = ChainReseater(draft, table.demand[:, 0].astype(float), np.random.default_rng(0))
    assert not len(reseater.reseat(draft, draft.waiting, 0, Budget(9)))
    assert draft.node_of[[large, medium, small]].tolist() == [0, 1, 2]


def test_a_zone_that_takes_no_pod_is_proved_to_hold_spread_pods_back():
    objects = [node("closed", zone="c", taints=[taint("gpu")]), *pods("web", 9, 1, spread=spread("web", max_skew=2))]
    assert start(objects, [kind("x", 4, 1)], zones="a,b").placeable.sum() == 4
    assert start(objects, [kind("x", 4, 1)], zones="a,b,c").placeable.sum() == 9
    sized = size(objects, [kind("x", 4, 1)], zones="a,b")
    assert (sized.fits, sized.placed, sized.cost) == (False, 4, 2)


def test_a_large_cluster_gets_spares_for_every_zone(monkeypatch):
    monkeypatch.setattr("podfit.solver.sizing.fleet_search._LARGE", -1)
    objects = [deployment("web", 12, cpu=1)]
    sized = size(objects, [kind("x", 2, 1)], zones="a,b,c", survive="zone")
    assert (sized.fits, sized.cost) == (True, 9)


def test_zones_that_had_no_turn_get_as_many_spares_as_the_others():
    offers = offerings_for(podfit.load(pod("any", 1)), [kind("x", 2, 1), kind("y", 8, 3)], zones="a,b,c")
    planned = Purchase(np.array([5, 0, 0, 1, 0, 0]), Bindings())
    spares = Purchase(np.array([0, 2, 2, 0, 0, 0]), Bindings())
    cluster = GrownCluster(offers.offerings, offers.snapshot).with_purchase(planned).with_purchase(spares)
    assert _with_spares_in_every_zone(cluster, 6).counts.tolist() == [7, 2, 2, 1, 0, 0]
