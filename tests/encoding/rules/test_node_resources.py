from tests.builders import GPU, container, node, pod, scheduler_configuration, sidecar

FIT, BALANCE = "NodeResourcesFit", "NodeResourcesBalancedAllocation"


def strategy(kind, **fields):
    return scheduler_configuration(NodeResourcesFit={"scoringStrategy": {"type": kind, **fields}})


def test_an_exact_fit_passes_and_one_unit_less_does_not(feasible):
    nodes = node("a", "1", 1000), node("b", "999m", 1000), node("c", "1", 999)
    assert feasible(*nodes, pod("p", 1, 1000)) == "a"


def test_running_and_terminating_pods_hold_room_and_finished_ones_do_not(feasible):
    old = pod("x", 4, node="a"), pod("y", 4, node="b", terminating=True), pod("z", 4, node="c", phase="Succeeded")
    assert feasible(*map(node, "abc"), *old, pod("p", 1)) == "c"


def test_every_pod_takes_a_slot(feasible):
    assert feasible(node("a", pods=1), node("b", pods=2), pod("x", node="a"), pod("y", node="b"), pod("p")) == "b"


def test_an_overfilled_resource_matters_only_to_pods_that_request_it(feasible):
    full = node("a", cpu=1), pod("x", cpu=2, node="a")
    assert feasible(*full, pod("p", memory="1Gi")) == "a"
    assert feasible(*full, pod("p", cpu="1m")) == ""


def test_an_init_container_runs_beside_the_sidecars_before_it(feasible):
    nodes = node("a", cpu=3), node("b", cpu=4)
    helper, setup = sidecar(cpu=1), container("setup", cpu=3)
    assert feasible(*nodes, pod("p", 1, initContainers=[helper, setup])) == "b"
    assert feasible(*nodes, pod("p", 1, initContainers=[setup, helper])) == "ab"


def test_an_extended_resource_must_be_on_offer_unless_the_profile_ignores_it(feasible):
    objects = node("a"), node("b", gpu=1), pod("p", gpu=1)
    assert feasible(*objects) == "b"
    assert feasible(*objects, scheduler_configuration(NodeResourcesFit={"ignoredResources": [GPU]})) == "ab"


def test_least_and_most_allocated_count_the_pod_itself(scores):
    objects = node("a", 4, "8Gi"), node("b", 2, "4Gi"), pod("p", 1, "1Gi")
    assert scores(FIT, *objects) == [(75 + 87) // 2, (50 + 75) // 2]
    assert scores(FIT, *objects, strategy("MostAllocated")) == [(25 + 12) // 2, (50 + 25) // 2]


def test_an_unstated_request_scores_as_100m_and_200mi(scores):
    assert scores(FIT, node("a", 1, "2000Mi"), node("b", "200m", "400Mi"), pod("p")) == [90, 50]


def test_the_ratio_strategy_follows_its_shape(scores):
    shape = [{"utilization": 0, "score": 0}, {"utilization": 50, "score": 10}, {"utilization": 100, "score": 2}]
    ratio = strategy("RequestedToCapacityRatio", resources=[{"name": "cpu"}], requestedToCapacityRatio={"shape": shape})
    assert scores(FIT, node("a", 4), node("b", 2), node("c", 1), pod("p", 1), ratio) == [50, 100, 20]


def test_balance_favours_equal_fractions_and_skips_a_pod_with_no_requests(scores):
    nodes = node("a", 4, "4Gi"), node("b", 2, "4Gi")
    assert scores(BALANCE, *nodes, pod("p", 2, "2Gi")) == [100, 75]
    assert scores(BALANCE, *nodes, pod("p")) == [0, 0]


def with_pod_level(obj, **requests):
    return {**obj, "spec": {**obj["spec"], "resources": {"requests": requests}}}


def test_pod_level_requests_replace_those_of_the_containers(feasible):
    assert feasible(node("a", cpu=1), node("b", cpu=2), with_pod_level(pod("p", 1), cpu="2")) == "b"


def test_pod_level_requests_are_scored_only_once_the_pod_is_bound(scores):
    objects = node("a", 10), node("b", 10), strategy("MostAllocated", resources=[{"name": "cpu"}])
    old, new = (with_pod_level(each, cpu="4") for each in (pod("x", 1, node="b"), pod("p", 1)))
    assert scores(FIT, *objects, old, new) == [10, 50]
