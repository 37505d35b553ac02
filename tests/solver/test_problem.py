"""What a problem can say beyond its pods: quotas, nodes that may be bought, and losses that share them."""

import itertools
import random

import numpy as np
import pytest

import podfit
from podfit.encoding.bindings import Bindings
from podfit.scenarios.buying.offers import offerings_for
from podfit.solver.goals import Goal
from podfit.solver.incumbent import Incumbent
from podfit.solver.objectives import admission_goals
from podfit.solver.placement import place_batch
from podfit.solver.prepared import Prepared
from podfit.solver.problem import Problem
from podfit.solver.queue_limits import Quota
from podfit.solver.sizing.survival_bounds import relax_all_losses
from podfit.solver.stages.placing import PlacingStages
from podfit.solver.verify.replay import InvalidPlanError, check_plan
from tests.builders import HOST, ZONE, affinity, anti_affinity, daemon_set, node, pod, pods, spread
from tests.oracle import BruteForce, faults, instances
from tests.solver.test_stages import STAGES, budget, rows


def with_quota(objects, seed):
    """The problem with a quota on about half of its pods, and what each pod uses of it by name."""
    prepared = Prepared(podfit.load(*objects).snapshot)
    plain = prepared.problem
    usage = np.random.default_rng(seed).integers(0, 4, len(plain.wanted))
    quota = Quota("team", usage, int(usage @ plain.asked) // 2)
    by_name = dict(zip(prepared.names(prepared.queued), usage[plain.queue].tolist(), strict=True))
    return prepared, Problem(plain.start, plain.queue, plain.gangs, quotas=[quota]), by_name


def best_within_quota(objects, usage, most):
    search = BruteForce(objects)
    allowed = [each for each in search.assignments if sum(usage[name] for name in each) <= most]
    return max(
        tuple(search.world.values([search.world.pending[name] for name in each], "pods").values()) for each in allowed
    )


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("family", ["plain", "gangs", "rules"])
def test_a_quota_holds_in_every_stage_and_the_optimum_is_proved(family, seed):
    objects = instances.FAMILIES[family](seed)
    prepared, problem, usage = with_quota(objects, seed)
    most = problem.quotas[0].most
    optimum = best_within_quota(objects, usage, most)

    def check(plan):
        placements = rows(prepared, plan)
        assert faults(objects, placements) == []
        assert sum(usage[row["pod"]] for row in placements) <= most

    for stage in STAGES if problem.wanted.any() else ():
        best = Incumbent(problem, admission_goals(problem), seed=seed)
        for plan in stage(PlacingStages(best, budget()), 0):
            check(plan)
        assert best.bounds[0] >= optimum[0], stage.__name__
    placed = place_batch(problem, budget(5), prefer=None, seed=seed)
    check(placed.plan)
    check(placed.kube.plan)
    assert tuple(tier.value for tier in placed.tiers) == optimum
    assert placed.optimal


def test_the_replay_refuses_a_plan_above_a_quota():
    plain = Prepared(podfit.load(node("a"), *pods("p", 3, 1)).snapshot).problem
    problem = Problem(plain.start, plain.queue, {}, quotas=[Quota("team", np.array([2]), 5)])
    check_plan(problem, Bindings.of(0, [0, 0]))
    with pytest.raises(InvalidPlanError, match="exceeds the quota team"):
        check_plan(problem, Bindings.of(0, [0, 0, 0]))


def test_when_a_tier_falls_the_bounds_below_it_go_back_to_those_that_always_hold():
    problem = Prepared(podfit.load(node("a"), pod("high", 1, priority=9), *pods("low", 3, 1)).snapshot).problem
    best = Incumbent(problem, [*admission_goals(problem), Goal("cost", per_node=np.array([7]))])
    best.improve_to((0, 3, -7))
    best.tighten(2, -7)
    best.improve_to((1, 2, -7))
    assert best.bounds == [1, 3, 0]


def test_size_ends_with_a_bound_when_a_higher_tier_takes_the_room_of_a_lower():
    rng = random.Random(3)
    objects = [
        each
        for app in range(14)
        for each in pods(f"a{app}", rng.randint(2, 9), f"{rng.randint(3, 40)}00m", priority=rng.choice([0, 100]))
    ]
    catalog = [{"name": "m", "cpu": 8, "memory": "32Gi", "price": 1, "max_count": 9}]
    sized = podfit.size(objects, catalog, zones="a,b,c", time_limit=1, deterministic=True)
    assert sized.fits is False
    assert 0 <= sized.bound <= sized.cost <= 9


def daemon_instance(seed):
    """Two types, of which the second runs a DaemonSet that the pods may seek, avoid or be spread against."""
    rng = random.Random(seed)
    catalog = [
        {"name": name, "cpu": rng.choice([1, 2, 4]), "memory": "8Gi", "price": rng.randint(1, 5), "max_count": 2}
        | {"labels": f"offering={name}"}
        for name in ("plain", "agents")
    ]
    rules = [
        {},
        {"affinity": anti_affinity("agent", ZONE)},
        {"affinity": anti_affinity("agent", ZONE)},
        {"affinity": anti_affinity("agent", HOST)},
        {"affinity": affinity("agent", ZONE)},
        {"spread": spread("agent", ZONE)},
    ]
    objects = [each for app in "xy" for each in pods(app, rng.randint(1, 2), rng.choice([1, 2]), **rng.choice(rules))]
    return objects, catalog


def with_fleet(objects, bought):
    """The objects with those (name, row of the catalog, zone) nodes, and the DaemonSet's pods running on them."""
    objects = list(objects)
    for name, row, zone in bought:
        objects.append(node(name, row["cpu"], row["memory"], zone=zone))
        if row["name"] == "agents":
            objects.append(pod(f"agent-{name}", node=name, labels={"app": "agent"}))
    return objects


@pytest.mark.parametrize("seed", range(16))
def test_the_daemonset_pods_of_nodes_that_are_not_bought_prove_nothing(seed):
    objects, catalog = daemon_instance(seed)
    outcomes = []
    choices = [zones for count in range(3) for zones in itertools.combinations_with_replacement("ab", count)]
    for fleet in itertools.product(choices, repeat=2):
        bought = [(row, zone) for row, zones in zip(catalog, fleet, strict=True) for zone in zones]
        search = BruteForce(with_fleet(objects, [(f"n{at}", *each) for at, each in enumerate(bought)]))
        outcomes.append((search.optimum()[0], -sum(row["price"] for row, _ in bought)))
    most, cost = max(outcomes)

    agents = daemon_set("agent", nodeSelector={"offering": "agents"})
    options = {"zones": "a,b", "policy": "optimal", "kube": False, "time_limit": 0.5, "deterministic": True}
    sized = podfit.size([*objects, agents], catalog, **options)
    by_name = {row["name"]: row for row in catalog}
    bought = [(row["name"], by_name[row["type"]], row["zone"]) for row in sized.to_dict()["nodes"]]
    placements = [row for row in sized.to_dict()["placements"] if "/agent-" not in row["pod"]]
    assert faults(with_fleet(objects, bought), placements) == []
    assert sized.fits is not False or most < len(objects)
    assert len(placements) < most or sized.bound <= -cost
    if sized.status == "optimal" or "podAffinity" not in str(objects):
        assert (len(placements), -sized.cost) == (most, cost)


def test_losses_share_one_fleet_in_the_pooled_bound():
    """Twelve cores must be left whichever zone goes. Over three zones that takes 18, and over two it takes 24."""
    cluster = podfit.load(*pods("p", 12, 1))
    catalog = [{"name": "m", "cpu": 2, "memory": "16Gi", "price": 1}]
    for zones, each in (("abc", 3), ("ab", 6)):
        offerings = offerings_for(cluster, catalog, zones=list(zones)).offerings
        bound, counts = relax_all_losses(cluster.snapshot, offerings, ZONE, (), budget(5))
        assert (bound, counts.tolist()) == (each * len(zones), [each] * len(zones))
