"""The oracle on cases solved by hand. The conformance suite compares its filters with the real scheduler's."""

from fractions import Fraction

import pytest

from tests.builders import GPU, affinity, anti_affinity, gang, node, nodes, pod, pods, spread
from tests.oracle import BruteForce, faults, instances, values


def plan(*steps):
    """Each step is `pod node` or `pod node device`."""
    return [dict(zip(("pod", "node", "device"), f"default/{step}".split(), strict=False)) for step in steps]


def test_a_plan_is_judged_at_each_step_and_not_by_its_end():
    objects = [node("x", zone="x"), node("y", zone="y"), *pods("web", 3, spread=spread("web"))]
    assert faults(objects, plan("web-0 x", "web-1 y", "web-2 x")) == []
    assert faults(objects, plan("web-0 x", "web-2 x", "web-1 y")) == [
        "default/web-2 on x: refused by PodTopologySpread"
    ]


def test_a_pod_is_placed_once():
    assert faults([node("x"), pod("p")], plan("p x", "p x")) == ["default/p on x: no such pending pod or node"]


def test_a_gang_needs_its_minimum_and_bound_members_count():
    objects = [node("x"), *gang("g", 2)]
    assert faults(objects, plan("g-0 x")) == ["gang default/g is below its minimum"]
    assert faults([*objects, pod("old", gang="g", node="x")], plan("g-0 x")) == []


def test_a_gang_stays_in_one_rack():
    objects = [node("x", labels={"rack": "1"}), node("y", labels={"rack": "2"}), *gang("g", 2, topology="rack")]
    assert faults(objects, plan("g-0 x", "g-1 x")) == []
    assert faults(objects, plan("g-0 x", "g-1 y")) == ["default/g-1 on y: refused by GangTopology"]


def test_fractions_are_packed_by_device():
    objects = [node("x", gpu=2), *pods("p", 3, fraction=0.6)]
    assert BruteForce(objects).optimum(GPU) == {0: Fraction(6, 5)}
    assert faults(objects, plan("p-0 x 0", "p-1 x 1")) == []
    for wrong in ("p-1 x 0", "p-1 x 2", "p-1 x"):
        assert faults(objects, plan("p-0 x 0", wrong))


def test_a_gpu_taken_whole_is_not_shared():
    objects = [node("x", gpu=2), pod("whole", gpu=1), *pods("p", 2, fraction=0.5)]
    assert faults(objects, plan("whole x", "p-0 x 1", "p-1 x 1")) == []
    assert faults(objects, plan("whole x", "p-0 x 0", "p-1 x 1"))


def test_brute_force_finds_the_order_that_passes():
    objects = [*nodes("n", 2), pod("follower", affinity=affinity("leader")), *pods("leader", 1)]
    assert BruteForce(objects).places_all
    assert not BruteForce([*nodes("n", 2), *pods("p", 3, affinity=anti_affinity("p"))]).places_all


def test_a_higher_tier_comes_first_unless_its_floor_is_lowered():
    search = BruteForce([node("x", cpu=4), pod("urgent", 3, priority=9), *pods("small", 4, 1)])
    assert search.optimum() == {9: 1, 0: 1}
    assert search.optimum("cpu") == {9: 3000, 0: 1000}
    assert (search.best(0, {9: 1}), search.best(0, {9: 0})) == (1, 4)


@pytest.mark.parametrize("family", instances.FAMILIES.values())
def test_instances_repeat_and_some_fit_and_some_do_not(family):
    assert family(3) == family(3) != family(4)
    assert {BruteForce(family(seed)).places_all for seed in range(20)} == {True, False}


def test_every_assignment_of_brute_force_is_a_valid_plan():
    objects = instances.rules(1)
    search = BruteForce(objects)
    plans = [[{"pod": pod, "node": node} for pod, node in each.items()] for each in search.assignments]
    assert not any(faults(objects, each) for each in plans)
    assert search.optimum() in [values(objects, each) for each in plans]
