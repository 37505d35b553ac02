"""The what-ifs `scale_demand` and `new_fleet`."""

from collections import Counter

import numpy as np
import pytest

import podfit
from tests import builders as b


def sizes(cluster):
    return Counter(cluster.pods["workload"])


@pytest.fixture(scope="module")
def services():
    random = np.random.default_rng(0)
    return [
        b.deployment(
            f"service{number}",
            int(random.choice([1, 1, 1, 2, 3, 7])),
            cpu=f"{random.choice([50, 100, 500, 2000])}m",
            memory=f"{random.choice([128, 512, 4096])}Mi",
        )
        for number in range(150)
    ]


def test_the_totals_follow_the_factor_and_no_workload_loses_a_pod_as_it_rises(services):
    cluster = podfit.load(services)
    before = sizes(cluster)
    for factor in (1.01, 1.1, 1.35, 1.8, 2):
        grown = cluster.scale_demand(factor)
        for resource in ("cpu", "memory"):
            assert grown.pods[resource].sum() / cluster.pods[resource].sum() == pytest.approx(factor, abs=0.03)
        assert sizes(grown) >= before
        before = sizes(grown)
    assert before == sizes(cluster) + sizes(cluster)


def test_the_order_of_the_input_does_not_decide_what_grows(services):
    assert sizes(podfit.load(services).scale_demand(1.3)) == sizes(podfit.load(services[::-1]).scale_demand(1.3))


def test_whole_shares_are_exact_and_daemon_sets_stay():
    rows = [{"kind": "pod", "name": f"job{each}", "cpu": 1 + each % 2} for each in range(20)]
    cluster = podfit.load(b.node("n"), b.deployment("ten", 10), b.deployment("one"), b.daemon_set("agent"), rows)

    def counts(factor):
        return Counter(pod.name.removeprefix("default/")[:3] for pod in cluster.scale_demand(factor).snapshot.pods)

    assert counts(1.1) == {"ten": 11, "one": 1, "age": 1, "job": 22}
    assert counts(0.5) == {"ten": 5, "one": 1, "age": 1, "job": 10}
    assert cluster.scale_demand(1).snapshot.pods == cluster.snapshot.pods
    assert len(podfit.load(b.pod("bare", node="n"), b.node("n")).scale_demand(3).snapshot.pods) == 3


def test_one_named_workload_is_rounded_up():
    cluster = podfit.load(b.deployment("web", 3), b.deployment("api", 3))
    assert sizes(cluster.scale_demand(1.1, "web")) == {"default/web": 4, "default/api": 3}


@pytest.mark.parametrize(("factor", "gangs"), [(0.5, 1), (1.5, 3), (3, 6)])
def test_gangs_are_copied_and_dropped_whole(factor, gangs):
    cluster = podfit.load(b.node("n", cpu=4), b.gang("first", 3, cpu=1), b.gang("second", 3, cpu=1))
    scaled = cluster.scale_demand(factor)
    assert list(Counter(scaled.pods["gang"]).values()) == [3] * gangs
    assert podfit.place(scaled, deterministic=True, fixes=False).placed == 3


def test_a_new_fleet_keeps_ownerless_pods_inferred_daemon_sets_zones_and_the_former_nodes():
    nodes = [b.live(b.node(f"n-{zone}", zone=zone)) for zone in "ab"]
    agents = b.owned_by(b.daemon_set("agent"), [b.pod(f"agent-{zone}", 1, node=f"n-{zone}") for zone in "ab"])
    cluster = podfit.load(nodes, [b.live(each) for each in agents], b.live(b.pod("bare", 2, node="n-a")))
    moved = cluster.new_fleet().scale_demand(1)
    assert [(pod.name, pod.node) for pod in moved.snapshot.pods] == [("default/bare", "")]
    assert moved.snapshot.nodes == ()
    assert moved.snapshot.former.nodes == cluster.snapshot.nodes
    assert moved.options.zones == ("a", "b")
    catalog = [{"name": "tight", "cpu": 2, "memory": "8Gi", "price": 1}]
    catalog += [{"name": "roomy", "cpu": 3, "memory": "8Gi", "price": 2}]
    assert podfit.size(moved, catalog, deterministic=True).cost == 2
