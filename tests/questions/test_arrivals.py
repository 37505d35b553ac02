import math

import numpy as np
import pytest

import podfit
from benchmarks import arrivals
from benchmarks.cases import TRACES
from podfit.output.placements import placements_table
from podfit.solver.budget import Budget
from podfit.solver.prepared import Prepared
from podfit.solver.sequential.fragmentation import FragmentationRanking
from podfit.solver.sequential.scheduler import sequential_pass
from tests import builders as build
from tests.oracle import faults, instances


def placements(objects):
    prepared = Prepared(podfit.load(*objects).snapshot)
    problem = prepared.problem
    if not FragmentationRanking.applies(problem.encoding, problem.asked):
        return []
    plan = sequential_pass(
        problem, Budget(math.inf), ranking=FragmentationRanking(problem.encoding, problem.asked)
    ).plan
    return placements_table(prepared, prepared.queued[problem.positions(plan)], plan).rows()


def in_turn(*needs):
    return [build.pod(f"p{at}", **need) for at, need in enumerate(needs)]


def test_the_tightest_device_is_passed_over_to_spare_a_useful_gap():
    pods = in_turn(*({"fraction": each} for each in (0.6, 0.45, 0.15, 0.4, 0.4, 0.4, 0.6, 0.4, 0.6, 0.4)))
    first, second, third, *_ = placements([build.node("n", gpu=2), *pods])
    assert first["device"] != second["device"] == third["device"]


def test_a_pod_with_no_gpu_leaves_the_cpu_that_gpus_need():
    nodes = [build.node("lean", cpu=8, gpu=2), build.node("rich", cpu=16, gpu=2)]
    assert len(placements([*nodes, *in_turn({"cpu": 8}, *[{"cpu": 4, "gpu": 1}] * 4)])) == 5


def test_nodes_that_some_pods_are_held_to_are_kept_for_them():
    nodes = [build.node(model, gpu=2, labels={"model": model}) for model in "ab"]
    for model in "ab":
        pods = in_turn(*[{"gpu": 1}] * 2, *[{"gpu": 1, "nodeSelector": {"model": model}}] * 2)
        assert len(placements(nodes + pods)) == 4


@pytest.mark.parametrize("family", ["plain", "gangs", "shares"])
def test_its_plans_are_valid(family):
    plans = [(objects, placements(objects)) for objects in map(instances.FAMILIES[family], range(15))]
    assert any(plan for _, plan in plans)
    assert [fault for objects, plan in plans for fault in faults(objects, plan)] == []


def test_a_simulation_keeps_a_node_whole_for_a_large_pod():
    nodes = [{"name": "n", "count": 2, "cpu": 64, "nvidia.com/gpu": 4}]
    pods = [{"name": f"p{at}", "cpu": 8, "nvidia.com/gpu": gpus, "arrival": at} for at, gpus in enumerate([1, 1, 4])]
    cluster = podfit.load(nodes=nodes, pods=pods)
    waiting = [podfit.simulate(cluster, scoring=each).pods["node"].null_count() for each in ("kube", "fragmentation")]
    assert waiting == [1, 0]


def test_arrivals_hold_the_whole_list_first_and_stop_at_130_percent():
    pods, gpus = np.array([0, 0, 1, 2]), np.array([1, 2, 0])
    queue = arrivals.arrivals(pods, gpus, 100, seed=1)
    assert sorted(queue[:4]) == [0, 0, 1, 2]
    assert 128 < gpus[queue].sum() <= 130


@pytest.mark.shared
def test_it_allocates_more_of_the_openb_trace_than_is_published_for_fgd():
    cluster = podfit.load(TRACES / "openb_node_list_gpu_node.csv", TRACES / "openb_pod_list_default.csv")
    problem = Prepared(cluster.snapshot).problem
    queue = arrivals.arrivals(problem.queue, problem.encoding.resources.column(build.GPU), 6_212_000, seed=0)
    found = arrivals.allocation(problem.start, FragmentationRanking(problem.encoding, problem.asked), queue, seed=0)
    assert np.all(np.array(found) > arrivals.PUBLISHED["default"]["FGD"])
