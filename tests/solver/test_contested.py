"""Full pools that are searched alone, against brute force."""

import math
import random

import pytest

import podfit
from podfit.encoding.bindings import Bindings
from podfit.solver.bounds.contested import carry_bounds_over, contested_parts
from podfit.solver.bounds.pooled import PooledBound
from podfit.solver.budget import Budget
from podfit.solver.incumbent import Incumbent
from podfit.solver.objectives import admission_goals, priorities
from podfit.solver.prepared import Prepared
from podfit.solver.sequential.scheduler import sequential_pass
from podfit.solver.stages.placing import PlacingStages
from podfit.solver.verify.ordering import valid_part
from tests import builders as build
from tests.oracle import BruteForce, faults
from tests.solver.test_stages import budget, rows


def pools(seed):
    """Two small pools and a roaming app. Affinity, spread and a gang may tie the pods of one pool to the others."""
    rng = random.Random(seed)
    objects = [
        build.node(f"n{index}", cpu=rng.choice([3, 4, 5]), zone=rng.choice("xy"), labels={"pool": pool})
        for index, pool in enumerate("ppq")
    ]
    apps = dict(zip("abcde", ["p", "p", "q", "q", None], strict=True))
    gang = rng.sample(list(apps), 2) if rng.random() < 0.2 else []
    for app, pool in apps.items():
        fields = {"cpu": rng.choice([1, 2, 3]), "priority": rng.choice([0, 10])}
        if pool:
            fields["nodeSelector"] = {"pool": pool}
        if rng.random() < 0.15:
            fields["affinity"] = rng.choice([build.affinity, build.anti_affinity])(rng.choice("abcde"), build.ZONE)
        if rng.random() < 0.1:
            fields["spread"] = [build.spread(rng.choice("abcde"), build.ZONE, nodeAffinityPolicy="Ignore")]
        objects += build.pods(app, 2 if pool else 1, gang="g" if app in gang else None, **fields)
    return [*objects, build.pod_group("g", 3)]


@pytest.fixture(autouse=True)
def large_parts(monkeypatch):
    monkeypatch.setattr("podfit.solver.bounds.contested._MOST_CONTESTED", 0.9)


def assert_true_bounds(best, search):
    tiers = priorities(best.problem)
    for level, tier in enumerate(tiers):
        assert best.bounds[level] >= search.best(tier, dict(zip(tiers[:level], best.values, strict=False)))


@pytest.mark.parametrize("seed", range(60))
def test_the_parts_give_a_valid_plan_and_true_bounds_however_far_they_are_searched(seed):
    objects = pools(seed)
    prepared = Prepared(podfit.load(*objects).snapshot)
    problem = prepared.problem
    search = BruteForce(objects)
    goals = admission_goals(problem)
    searched = Incumbent(problem, goals, Bindings(), seed)
    stages = PlacingStages(searched, budget(5))
    stages._search_contested_parts(budget(1))
    assert faults(objects, rows(prepared, searched.plan)) == []
    assert_true_bounds(searched, search)

    plan = sequential_pass(problem, Budget(math.inf), seed).plan
    parts = []
    for part in contested_parts(problem, Bindings(), stages.pooled.placeable):
        parts.append(Incumbent(part, goals, valid_part(part, plan[part.asked[plan.signature] > 0], budget())))
        for level in range(len(goals)):
            PooledBound(parts[-1], budget()).relax(level, budget())
    for start in (plan, searched.plan) if parts else ():
        unsearched = Incumbent(problem, goals, start)
        carry_bounds_over(parts, unsearched, stages.pooled.placeable)
        assert_true_bounds(unsearched, search)


def test_two_full_pools_are_proved_apart_from_the_pods_that_have_room():
    objects = [*build.nodes("wide", 4, cpu=16), *build.pods("web", 20, cpu=1)]
    for pool in "pq":
        objects += build.nodes(pool, 2, cpu=5, labels={"pool": pool})
        for cpu in (3, 4):
            objects += build.pods(f"{pool}{cpu}", 2, cpu=cpu, nodeSelector={"pool": pool})
    problem = Prepared(podfit.load(*objects).snapshot).problem
    best = Incumbent(problem, admission_goals(problem), sequential_pass(problem, Budget(math.inf)).plan)
    stages = PlacingStages(best, budget(5))
    assert [len(each.queue) for each in contested_parts(problem, best.plan, stages.pooled.placeable)] == [4, 4]
    stages._search_contested_parts(budget(5))
    assert best.values == (24,)
    assert best.bounds == [24]


@pytest.mark.parametrize(("gaps", "is_carried"), [((0, 0), True), ((1, 1), True), ((0, 1), False)])
def test_a_lower_tier_gets_its_bound_only_if_no_part_can_have_lost_a_pod(gaps, is_carried, monkeypatch):
    monkeypatch.setattr("podfit.solver.bounds.contested._MOST_CONTESTED", 0.5)
    objects = [*build.nodes("wide", 4, cpu=16), *build.pods("web", 20, cpu=1, priority=1)]
    for pool in "pq":
        objects.append(build.node(pool, cpu=4, labels={"pool": pool}))
        for priority in (0, 1):
            objects += build.pods(f"{pool}{priority}", 4, cpu=1, priority=priority, nodeSelector={"pool": pool})
    problem = Prepared(podfit.load(*objects).snapshot).problem
    goals = admission_goals(problem)
    parts = [Incumbent(each, goals) for each in contested_parts(problem, Bindings(), problem.wanted)]
    for part, gap in zip(parts, gaps, strict=True):
        part.values = (4 - gap, gap)
        part.bounds = [4, gap]
    whole = Incumbent(problem, goals)
    whole.values = (28 - min(sum(gaps), 1), 0)
    carry_bounds_over(parts, whole, problem.wanted)
    assert whole.bounds[1] == (sum(gaps) if is_carried else 8)
