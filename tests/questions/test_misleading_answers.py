"""Inputs on which a yes, a proof or a phrase would be easy to give and would mislead."""

import inspect
from dataclasses import replace

import pytest

import podfit
from podfit.questions.consolidate.question import Consolidation
from podfit.questions.headroom import counting
from podfit.solver.moves.room import optimal
from tests import builders as build
from tests.builders import HOST, ZONE
from tests.moves.helpers import running

NODES = build.nodes("n", 2, cpu=4)
TABLE = {"name": "n", "count": 2, "cpu": 4, "memory": "16Gi"}
GANG = {"name": "job", "cpu": 3, "replicas": 3, "gang": "job"}
TOO_BIG = build.deployment("big", 3, cpu=5)
SMALL = build.deployment("small", 1, cpu=1)


@pytest.mark.parametrize("policy", ["kube", "optimal"])
@pytest.mark.parametrize("pods", [[GANG], [TOO_BIG], [TOO_BIG, SMALL]])
def test_nodes_are_not_spare_because_their_workload_does_not_fit(pods, policy):
    answer = podfit.consolidate(podfit.load(NODES, *pods), policy=policy, deterministic=True)
    assert answer.conclusion is None
    assert "no place was found for 3 pending pods" in answer.verdict


def test_a_running_cluster_with_stuck_pods_is_consolidated_and_the_verdict_counts_them():
    answer = podfit.consolidate(podfit.load(NODES, running("db", ["n-0"], 1), TOO_BIG), deterministic=True)
    assert (answer.conclusion, answer.status, answer.removable) == (True, "optimal", ["n-1"])
    assert "no node was found for 3 pending pods" in answer.verdict


@pytest.mark.parametrize(("pods", "reason"), [(GANG, "gang"), (TOO_BIG, "fits_no_node")])
def test_a_pod_is_judged_with_the_nodes_that_the_plan_removes(pods, reason):
    answer = podfit.consolidate(podfit.load(NODES, pods), policy="optimal", deterministic=True)
    assert answer.unplaced["reason"].to_list() == [reason] * 3


def test_a_saving_is_not_optimal_while_a_pod_that_was_left_out_may_have_room(monkeypatch):
    job = build.deployment("job", 1, cpu=4)
    cluster = podfit.load(NODES, running("db", ["n-0", "n-1"], 1), job)
    assert podfit.consolidate(cluster, deterministic=True).removable == []
    monkeypatch.setattr(optimal, "search_for_room", lambda *_: None)
    answer = podfit.consolidate(cluster, policy="optimal", deterministic=True)
    assert (answer.saving, answer.bound, answer.status) == (1, 1, "feasible")


def test_a_bound_of_every_node_is_not_stated():
    cluster = podfit.load(build.nodes("n", 3, cpu=4), running("db", ["n-0"], 1))
    found = podfit.consolidate(cluster, deterministic=True)._found

    def verdict(**changes):
        return Consolidation(
            cluster, replace(found, plan=replace(found.plan, optimal=False, **changes)), (), 0, []
        ).verdict

    assert verdict(bound=3) == "2 of 3 nodes can go, with 0 moves."
    assert verdict(saving=1, bound=2).endswith("No plan saves more than 2 nodes.")


def test_a_fleet_survives_only_if_it_does_so_on_the_layout_of_kube_scheduler():
    cluster = podfit.load(
        nodes=[
            {"name": "n0", "cpu": 4, "memory": "16Gi", "zone": "a"},
            {"name": "n1", "cpu": 8, "memory": "16Gi", "zone": "b"},
            {"name": "n2", "cpu": 16, "memory": "32Gi", "zone": "c"},
        ],
        pods=[
            {"name": "w0", "replicas": 2, "cpu": 1, "memory": "10Gi", "priority": 10},
            {"name": "w1", "replicas": 4, "cpu": 5, "memory": "10Gi", "priority": 10},
            {"name": "w2", "replicas": 4, "cpu": 3, "memory": "1Gi", "priority": 0},
        ],
    )
    catalog = [
        {"name": "s", "cpu": 4, "memory": "16Gi", "price": 0.6},
        {"name": "l", "cpu": 12, "memory": "32Gi", "price": 1.5},
    ]
    options = {"survive": "zone", "time_limit": 1, "deterministic": True}
    answer = podfit.size(cluster, catalog, **options)
    assert podfit.drain(answer.apply(bind=False), each=ZONE, deterministic=True).survives is True
    assert (answer.conclusion, answer.survives, answer.kube_scheduler["survives"]) == (True, True, True)
    planned = podfit.size(cluster, catalog, policy="optimal", kube=False, **options)
    assert (planned.conclusion, planned.kube_scheduler["survives"]) == (True, False)
    assert planned.cost < answer.cost


@pytest.mark.parametrize(("pod", "survives"), [(SMALL, True), (build.pod("bare", 1), False)])
def test_size_and_drain_agree_on_the_loss_of_a_host(pod, survives):
    catalog = [{"name": "s", "cpu": 4, "memory": "16Gi", "price": 1}]
    answer = podfit.size(podfit.load(NODES, pod), catalog, survive="node", deterministic=True)
    assert answer.conclusion is survives
    assert podfit.drain(answer.apply(bind=False), each=HOST, deterministic=True).survives is survives


def test_nodes_that_share_a_hostname_are_lost_together():
    twins = [{"name": name, "cpu": 4, "memory": "16Gi", "labels": f"{HOST}=metal"} for name in "ab"]
    catalog = [{"name": "s", "cpu": 4, "memory": "16Gi", "price": 1}]
    answer = podfit.size(podfit.load(SMALL, nodes=twins), catalog, survive="node", deterministic=True)
    assert (answer.cost, answer.conclusion) == (1, True)


def test_an_answer_is_true_only_for_a_proved_yes():
    assert podfit.place([TABLE, SMALL])
    assert not podfit.place([TABLE, TOO_BIG])
    with pytest.raises(ValueError, match="neither a yes nor a no"):
        bool(podfit.consolidate([TABLE, TOO_BIG]))


def test_drain_says_why_its_plan_strands_more_pods_than_kube_scheduler():
    cluster = podfit.load(
        nodes=[{"name": "gone", "cpu": 20, "memory": "16Gi"}, TABLE],
        pods=[
            {"name": "a", "replicas": 2, "cpu": 2, "priority": 9, "node": "gone"},
            {"name": "b", "cpu": 4, "priority": 5, "node": "gone"},
            {"name": "c", "replicas": 4, "cpu": 1, "priority": 0, "node": "gone"},
        ],
    )
    verdict = podfit.drain(cluster, "gone", deterministic=True).verdict
    assert verdict.endswith("strands 4 of 7 displaced pods (by priority, not by count: kube-scheduler strands 1).")


@pytest.mark.parametrize(("limit", "words"), [(10, "among the changes that were tried"), (0.01, "in the time kept")])
def test_time_is_blamed_for_the_lack_of_a_fix_only_if_it_ran_out(limit, words):
    assert f"No fix was found {words}" in str(podfit.place([TABLE, TOO_BIG], time_limit=limit, deterministic=True))


def test_the_end_of_a_search_is_not_given_as_what_the_scheduler_says(monkeypatch):
    monkeypatch.setattr(counting, "_MOST_PODS", 2)
    text = str(podfit.headroom(podfit.load(NODES), {"name": "w", "cpu": 1}, deterministic=True))
    assert "The search ended before it found what stops the next copy." in text
    assert "The next pod" not in text


def test_a_resource_may_be_named_as_in_a_table():
    cluster = podfit.load(build.nodes("n", 1, gpu=2), build.deployment("train", 3, cpu=1, gpu=1))
    plan = podfit.place(cluster, maximize="gpu", deterministic=True)
    assert (plan.maximize, plan.value) == ("nvidia.com/gpu", 2)


def test_a_time_limit_may_be_text_with_a_unit():
    plans = [podfit.place([TABLE, TOO_BIG], time_limit=limit, deterministic=True) for limit in ("10ms", 0.01)]
    assert str(plans[0]) == str(plans[1])


@pytest.mark.parametrize("ask", [podfit.place, podfit.inspect, podfit.make_room, podfit.simulate])
def test_two_files_given_apart_are_told_to_go_in_a_list(ask):
    with pytest.raises(TypeError, match="Put several files in a list"):
        ask("nodes.csv", "pods.csv")
    assert "assume" in inspect.signature(ask).parameters
