"""The stages that change a few pods of a large plan."""

import math

import numpy as np
import pytest

import podfit
from podfit.solver.budget import Budget
from podfit.solver.incumbent import Incumbent
from podfit.solver.local.making_way import make_way, undisputed_part
from podfit.solver.local.packing import Packer
from podfit.solver.local.preferred_nodes import move_to_preferred_nodes
from podfit.solver.local.swaps import Swapper, SwapRules
from podfit.solver.objectives import admission_goals, preference_goals
from podfit.solver.prepared import Prepared
from podfit.solver.sequential.scheduler import sequential_pass
from podfit.solver.stages.placing import PlacingStages
from podfit.solver.verify.replay import check_plan
from tests import builders as build

NO_LIMIT = Budget(math.inf)


def scheduled(*objects):
    problem = Prepared(podfit.load(*objects).snapshot).problem
    return problem, sequential_pass(problem, NO_LIMIT).plan


def test_a_large_pod_gets_a_node_and_the_pods_of_other_nodes_stay():
    problem, plan = scheduled(*build.nodes("n", 10), *build.pods("web", 10, cpu=1), build.pod("db", cpu=4))
    left_out = problem.wanted - plan.counts(2)
    assert left_out.tolist() == [0, 1]
    better = make_way(Packer(problem, admission_goals(problem), 0), plan, left_out, NO_LIMIT)
    check_plan(problem, better)
    assert len(better) == 11
    assert len(set(better.node[better.signature == 0].tolist())) == 9


@pytest.mark.parametrize(("with_roaming_pod", "kept"), [(False, 3), (True, 0)])
def test_another_pool_is_undisputed_unless_some_pod_may_use_both(with_roaming_pod, kept):
    objects = [
        *build.nodes("a", 2, labels={"pool": "a"}),
        *build.nodes("b", 2, labels={"pool": "b"}),
        *build.pods("full", 3, cpu=4, nodeSelector={"pool": "a"}),
        *build.pods("web", 3, cpu=1, nodeSelector={"pool": "b"}),
    ]
    if with_roaming_pod:
        objects.append(build.pod("anywhere", cpu=1))
    problem, plan = scheduled(*objects)
    assert len(undisputed_part(problem, plan, problem.wanted, NO_LIMIT)) == kept


def test_a_swap_is_sought_only_among_the_pods_and_nodes_of_its_own_pool():
    problem, plan = scheduled(
        *build.nodes("a", 2, labels={"pool": "a"}),
        *build.nodes("b", 3, labels={"pool": "b"}),
        *build.pods("db", 2, cpu=3, nodeSelector={"pool": "a"}),
        *build.pods("web", 4, cpu=1, nodeSelector={"pool": "b"}),
    )
    best = Incumbent(problem, admission_goals(problem), plan)
    swapper = Swapper(best, SwapRules(best), plan.signature, np.full(len(plan), -1), problem.start.present)
    swapper.fill(np.arange(len(plan)), plan.node)
    partners = swapper._some_partners(int(problem.component[0]), 100)
    assert sorted(swapper.node[partners].tolist()) == [0, 0, 1, 1]


def test_pods_move_to_the_nodes_that_they_prefer_until_those_are_full():
    prefers = build.node_affinity("disk", "In", "ssd", weight=50)
    objects = [build.node("fast", labels={"disk": "ssd"}), build.node("slow", cpu=8)]
    problem, plan = scheduled(*objects, *build.pods("web", 6, cpu=1, affinity=prefers))
    plan.node[:] = 1
    (score,) = preference_goals(problem)
    moved = move_to_preferred_nodes(problem, score, plan, np.random.default_rng(0), NO_LIMIT)
    check_plan(problem, moved)
    assert np.bincount(moved.node).tolist() == [4, 2]


@pytest.mark.parametrize(
    ("wanted", "bound", "gives_up"), [(1_300, 1_251, True), (1_251, 1_251, False), (1_300, 1_290, False)]
)
def test_a_fruitless_search_is_given_up_only_if_it_could_change_neither_the_verdict_nor_much_else(
    wanted, bound, gives_up
):
    nodes = [build.node(f"n-{index}", cpu=f"{4000 + index}m") for index in range(1_250)]
    pods = [build.deployment("many", wanted - 2, cpu=3), build.pod("a", cpu="3100m"), build.pod("b", cpu="3200m")]
    problem, plan = scheduled(*nodes, *pods)
    best = Incumbent(problem, admission_goals(problem), plan)
    best.tighten(0, bound)
    assert best.values == (1_250,)
    budget = Budget(100, deterministic=True)
    stages = PlacingStages(best, budget)
    stages.classes = None
    for _ in stages.for_goal(0, budget, resumed=False):
        budget.count(5)
        if not budget.left:
            break
    assert (budget.left > 0) == gives_up
    assert (next(stages.for_goal(0, budget, resumed=True), None) is None) == gives_up


@pytest.mark.parametrize(("gap", "is_negligible"), [(2, True), (3, False)])
def test_the_gap_of_a_small_tier_is_measured_against_the_tiers_above_it_too(gap, is_negligible):
    nodes = [build.node(f"n-{index}", cpu=f"{4000 + index}m") for index in range(1_250)]
    pods = [build.deployment("high", 1_240, cpu=3, priority=1), build.deployment("low", 30, cpu=3)]
    problem, plan = scheduled(*nodes, *pods, build.pod("other", cpu="3100m"))
    best = Incumbent(problem, admission_goals(problem), plan)
    assert best.values == (1_240, 10)
    best.tighten(1, 10 + gap)
    stages = PlacingStages(best, NO_LIMIT)
    stages.classes = None
    assert stages._little_is_at_stake(1) == is_negligible
