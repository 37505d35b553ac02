"""`size` and `headroom` in a running cluster that has time for few trials. Small clusters are made to count as such."""

import sys

import numpy as np
import pytest

import podfit
from podfit.encoding.arrays import UNLIMITED
from podfit.solver.budget import Budget
from podfit.solver.prepared import Prepared
from podfit.solver.sequential.order_trials import OrderTrials
from podfit.solver.sizing.filling_nodes import FillingNodes
from podfit.solver.sizing.pod_classes import PodClass
from podfit.solver.sizing.tied_down import spread_beyond_return
from podfit.solver.sizing.waiting_pods import with_waiting_pods_bound
from tests.builders import ZONE, anti_affinity, deployment, node, owned_by, pod, pods, replica_set, spread
from tests.questions.test_size import best_by_brute_force, instance, kind

CATALOG = [kind("small", 8, 1), kind("large", 32, 4.2)]
SEARCH = {"deterministic": True, "time_limit": 1}


@pytest.fixture(autouse=True)
def large(monkeypatch):
    monkeypatch.setattr("podfit.solver.sizing.pace.Pace.is_large", lambda pace, budget: pace.is_running)


def lived_in(seed):
    random = np.random.default_rng(seed)
    objects = [node(f"n{index}", 8, "32Gi", zone="abc"[index % 3]) for index in range(12)]
    objects += [pod(f"old{index}", int(random.integers(3, 8)), node=f"n{index}") for index in range(12)]
    for number, cpu in enumerate(["100m", "250m", "500m", 1, 1, 2, 3]):
        name = f"app{number}"
        rules = [{}, {"affinity": anti_affinity(name)}, {"spread": [spread(name)]}][random.integers(3)]
        objects.append(deployment(name, int(random.integers(3, 12)), cpu=cpu, memory="100Mi", **rules))
    return objects


def failure_rate(cluster):
    trials = OrderTrials(Prepared(cluster.snapshot).problem)
    random = np.random.default_rng(7)
    return (trials.run(trials.orders(200, random), random, Budget(1e9)).nodes < 0).any(axis=1).mean()


@pytest.mark.parametrize("seed", range(3))
def test_the_fleet_holds_in_other_orders(seed):
    sized = podfit.size(podfit.load(*lived_in(seed)), CATALOG, **SEARCH)
    assert (sized.conclusion, sized.policy) == (True, "kube")
    assert 0 < sized.bound <= sized.costs["optimal"] <= sized.cost
    assert failure_rate(sized.apply(bind=False)) <= 0.01


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(300, 340))
def test_a_yes_holds_in_other_orders_and_brute_force_agrees_with_a_no_and_the_bound(seed, monkeypatch):
    monkeypatch.setattr("podfit.solver.stages.sizing.SMALL", 0)
    monkeypatch.setattr("podfit.solver.sizing.fleet_search._LARGE", 0)
    objects, catalog = instance(seed)
    pending = sum(each["kind"] == "Pod" for each in objects)
    objects += [node("busy", 2, zone="ab"[seed % 2]), pod("old", 1, node="busy", labels={"app": "xyz"[seed % 3]})]
    sized = podfit.size(podfit.load(*objects), catalog, zones="a,b", deterministic=True, time_limit=0.5)
    placed, cost = best_by_brute_force(objects, catalog)
    if sized.conclusion:
        assert failure_rate(sized.apply(bind=False)) <= 0.02
    if sized.conclusion is not None:
        assert sized.conclusion is (placed == pending)
    if sized.placed == placed:
        assert sized.bound <= cost


@pytest.mark.slow
def test_policies_and_trials_may_run_in_other_processes(monkeypatch):
    monkeypatch.setattr("podfit.solver.budget.usable_cores", lambda: 2)
    monkeypatch.setattr("podfit.solver.sizing.fleet_trials._WORTH_FORKING", 0)
    monkeypatch.setattr("podfit.solver.sizing.fleet_trials._SLOW_TRIAL", 0)
    monkeypatch.setattr("podfit.solver.sequential.order_trials.MOST_PARALLEL_PODS", 0)
    monkeypatch.setattr("podfit.solver.sizing.bought_fleet._MOST_CELLS_IN_QUEUE_ORDER", 0)
    sized = podfit.size(podfit.load(*lived_in(0)), CATALOG, time_limit=6)
    assert sized.conclusion
    assert sized.trials >= 10
    assert sized.bound > 0
    assert all(each.node for each in sized.apply().snapshot.pods)


def test_a_pod_that_fits_nowhere_is_named_and_the_rest_are_sized():
    sized = podfit.size(podfit.load(*lived_in(0), pod("vast", 100)), CATALOG, **SEARCH)
    assert (sized.conclusion, sized.policy, sized.failed_trials) == (False, "kube", 0)
    assert sized.unplaced["pod"].to_list() == ["default/vast"]


def test_only_workloads_that_lack_room_are_steered():
    hosts = [node(f"n{index}", 8, "32Gi", zone="a") for index in range(30)]
    running = [pod(f"old{index}", 4, node=f"n{index}") for index in range(30)]
    cluster = podfit.load(*hosts, *running, deployment("tiny", 40, cpu="100m"), deployment("big", 3, cpu=8))
    sized = podfit.size(cluster, CATALOG[:1], policy="steered", **SEARCH)
    assert (sized.conclusion, sized.cost) == (True, 3 + 1), "one node is for a rollout"
    assert sized.patches["name"].to_list() == ["big"]


@pytest.mark.parametrize("seed", range(20))
def test_a_class_fills_nodes_as_its_pods_would_one_by_one(seed):
    random = np.random.default_rng(seed)
    capacity = random.uniform(50, 400, (2, 30))
    free = np.vstack([capacity * random.random((2, 30)), np.full(30, 1000.0)])
    demand = np.append(random.uniform(0.2, 30, 2) * random.choice([0.05, 1]), 1)
    count = int(random.choice([1, 7, 100, 900]))
    nodes = FillingNodes(np.arange(30), 30, free.copy(), capacity, packs=False)
    nodes.place(PodClass(np.zeros(1), np.array([count]), np.full(30, UNLIMITED), demand, demand, 0), count)
    for _ in range(count):
        after = free - demand[:, None]
        level = np.where((after >= 0).all(axis=0), (1 - after[:2] / capacity).max(axis=0), np.inf)
        if np.isfinite(level.min()):
            free[:, level.argmin()] -= demand
    assert np.abs(nodes.free[2] - free[2]).sum() <= 2


@pytest.mark.parametrize("replicas", [2, 3, 5])
def test_a_hard_spread_strands_just_the_workloads_that_drain_finds(replicas):
    owner = replica_set("web", replicas, cpu=1, spread=[spread("web")])
    running = [pods("web", replicas, 1, spread=[spread("web")], node=f"n{each % 3}")[each] for each in range(replicas)]
    cluster = podfit.load(
        *(node(f"n{each}", 16, zone="abc"[each]) for each in range(3)), owner, *owned_by(owner, running)
    )
    is_stranded = len(spread_beyond_return(Prepared(cluster.snapshot), ZONE)) > 0
    assert is_stranded == (replicas > 2)
    assert podfit.drain(cluster, each=ZONE, as_="outage", **SEARCH).conclusion is not is_stranded


@pytest.mark.parametrize(("cpu", "limit", "conclusion"), [(3, 5, False), (1, 5, None), (1, 500, True)])
def test_growth_is_sought_only_if_todays_pods_fit_and_there_is_time(cpu, limit, conclusion, monkeypatch):
    monkeypatch.setattr("podfit.questions.growth.question._SECONDS_TO_GROW_POD", 100)
    cluster = podfit.load(node("n", 4), pod("old", 1500e-3, node="n"), deployment("web", cpu=cpu))
    assert podfit.headroom(cluster, deterministic=True, time_limit=limit).conclusion is conclusion


def test_a_fleet_that_the_model_made_too_small_grows(monkeypatch):
    monkeypatch.setattr("podfit.solver.sizing.filled_fleets.SAFE_LOAD", 0.3)
    sized = podfit.size(podfit.load(*lived_in(0)), CATALOG, **SEARCH)
    assert (sized.conclusion, sized.failed_trials) == (True, 0)


@pytest.mark.parametrize("odd_one", [{"cpu": 9, "memory": "1Gi"}, {"cpu": 7, "memory": "40Gi"}])
def test_the_model_keeps_room_for_a_workload_whose_class_has_a_pod_that_fits_nowhere(odd_one, monkeypatch):
    monkeypatch.setattr("podfit.solver.sizing.pod_classes._SIZE_RATIOS", (100,))
    monkeypatch.setattr("podfit.solver.sizing.running_search.RunningClusterSearch._larger", lambda *_: None)
    cluster = podfit.load(
        node("n", 8, "32Gi"),
        pod("old", 8, node="n"),
        deployment("bulky", 4, cpu=7, memory="1Gi" if odd_one["cpu"] == 9 else "24Gi"),
        deployment("small", 6, cpu="100m", memory="100Mi"),
        pod("odd", **odd_one),
    )
    sized = podfit.size(cluster, [kind("only", 8, 1, "32Gi")], **SEARCH)
    assert (sized.policy, sized.failed_trials) == ("kube", 0)
    assert sized.unplaced["pod"].to_list() == ["default/odd"]


def with_full_gpu_nodes():
    """Each zone has a node with two pods of one GPU, and one with a pod of all four. No pending pod needs a GPU."""
    objects = [node("plain", 8, "32Gi", zone="a"), deployment("web", 1, cpu=1)]
    for zone in "abc":
        for name, count, gpus in ((f"small-{zone}", 2, 1), (f"whole-{zone}", 1, 4)):
            owner = replica_set(name, count, cpu=gpus, gpu=gpus)
            running = pods(name, count, gpus, gpu=gpus, node=name)
            objects += [node(name, 8, "32Gi", gpu=count * gpus, zone=zone), owner, *owned_by(owner, running)]
    return podfit.load(*objects)


def test_the_model_provides_for_running_pods_after_a_loss_in_any_order(monkeypatch):
    """The two small pods may come first and take an empty node each, so three must be left whichever zone is lost."""
    monkeypatch.setattr("podfit.solver.sizing.running_search.RunningClusterSearch._larger", lambda *_: None)
    monkeypatch.setattr("podfit.solver.sizing.running_search._TRIALS_BY_TOTALS", np.inf)
    catalog = [*CATALOG, kind("gpus", 8, 9, "32Gi", gpu=4)]
    sized = podfit.size(with_full_gpu_nodes(), catalog, survive="zone", deterministic=True, time_limit=3)
    assert (sized.conclusion, sized.failed_trials) == (True, 0)
    assert sized.nodes["type"].to_list().count("gpus") == 5


def with_a_bulky_waiting_pod():
    """Twelve small pods have room today. On a new node, any one of them would keep the bulky pod off it."""
    hosts = [node(f"n{index}", 8, "32Gi", zone="a") for index in range(12)]
    running = [pod(f"old{index}", 6, node=f"n{index}") for index in range(12)]
    waiting = [*pods("small", 12, 1, phase="Pending"), pod("bulky", 8, phase="Pending")]
    for number, each in enumerate(waiting):
        each["metadata"] |= {"uid": f"uid-{number}", "creationTimestamp": "2030-01-01T00:00:00Z"}
    return podfit.load(*hosts, *running, *waiting)


def test_only_waiting_pods_that_have_room_are_bound():
    snapshot = with_a_bulky_waiting_pod().snapshot
    waiting = {"default/bulky", "default/small-3", "default/small-7"}
    bound = with_waiting_pods_bound(snapshot, waiting, Budget(60), seed=0)
    changed = {after.name for before, after in zip(snapshot.pods, bound.pods, strict=True) if before != after}
    assert changed == waiting - {"default/bulky"}
    assert with_waiting_pods_bound(snapshot, {"default/bulky"}, Budget(60), seed=0) is None


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="a second process seeks it")
def test_the_saving_from_binding_waiting_pods_first_is_named(monkeypatch):
    monkeypatch.setattr("podfit.solver.budget.usable_cores", lambda: 2)
    sized = podfit.size(with_a_bulky_waiting_pod(), CATALOG[:1], time_limit=30)
    assert sized.conclusion
    assert sized.cost >= 13
    assert f"To save about {sized.cost - 1:g} " in str(sized)
    assert "If it first binds the pending pods that have room today, about 1 will do" in sized.verdict


@pytest.mark.parametrize("options", [{}, {"policy": "optimal"}, {"policy": "optimal", "kube": False}])
def test_a_limit_with_no_time_for_a_fleet_blames_no_pod_and_names_no_cost(options, monkeypatch):
    monkeypatch.setattr("podfit.solver.sizing.pace.Pace.can_encode", lambda *_: False)
    sized = podfit.size(podfit.load(*lived_in(0)), CATALOG, **SEARCH, **options)
    assert sized.conclusion is None
    assert "time limit is too short" in sized.verdict
    assert set(sized.costs.values()) == {None}
    assert set(sized.unplaced["reason"]) == {"not_tried"}
    assert "change their requests" not in str(sized)
