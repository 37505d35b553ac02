"""One rule says how many trials a yes needs. Here the number is raised beyond what any question makes."""

import numpy as np
import pytest

import podfit
from podfit.encoding.arrays import NO_INTS
from podfit.scenarios.buying.offers import offerings_for
from podfit.solver.evidence import are_too_few_for_a_yes
from podfit.solver.sizing.trial_results import TrialResults
from podfit.solver.sizing.tried_fleet import TriedFleet
from podfit.solver.steering.steered_fleet import cheaper_of
from tests.builders import deployment, node, owned_by, pod, replica_set
from tests.questions.test_size import kind

QUICK = {"deterministic": True, "time_limit": 1}


def running(*workloads):
    """Each workload is its name, the CPUs of a pod, and the nodes of its pods."""
    objects = []
    for name, cpu, hosts in workloads:
        owner = replica_set(name, len(hosts), cpu=cpu)
        pods = [pod(f"{name}-{at}", cpu, node=host, labels={"app": name}) for at, host in enumerate(hosts)]
        objects += [owner, *owned_by(owner, pods)]
    return objects


def ask_size(**options):
    objects = [node("a", 8), node("b", 8), node("c", 8), deployment("small", 14, cpu=1), deployment("large", 1, cpu=4)]
    return podfit.size(objects, [kind("x", 8, 1)], **options)


def ask_size_for_wait(**options):
    jobs = [{"name": f"job{number}", "cpu": 2, "arrival": 10 * number, "duration": 25} for number in range(4)]
    return podfit.size(podfit.load(pods=jobs), [kind("x", 4, 1)], **options)


def ask_drain(**options):
    objects = [node("a", 32), node("b", 8), node("c", 8), node("d", 8)]
    return podfit.drain([*objects, *running(("small", 1, "a" * 14), ("large", 4, "a"))], "a", **options)


@pytest.mark.parametrize(("passed", "too_few"), [(0, False), (1, True), (9, True), (10, False)])
def test_a_yes_needs_a_proof_or_ten_trials(passed, too_few):
    assert are_too_few_for_a_yes(passed) is too_few


@pytest.mark.parametrize("ask", [ask_size, ask_size_for_wait, ask_drain])
def test_too_few_trials_are_no_yes_unless_that_is_accepted(ask, monkeypatch):
    assert ask(**QUICK).conclusion is True
    monkeypatch.setattr("podfit.solver.evidence.TRIALS_FOR_A_YES", 10**6)
    answer = ask(**QUICK)
    assert (answer.conclusion, answer.caveats["id"].to_list()) == (None, ["few-trials"])
    assert "Raise the time limit" in answer.verdict
    assert ask(assume="few-trials", **QUICK).conclusion is True


def test_room_after_a_loss_rests_on_a_plan_and_needs_no_trial(monkeypatch):
    monkeypatch.setattr("podfit.solver.evidence.TRIALS_FOR_A_YES", 10**6)
    assert ask_drain(**QUICK).cases.select("survives", "room").rows() == [(None, True)]


@pytest.mark.parametrize(("trials", "is_chosen"), [(5, False), (10, True)])
def test_a_cheaper_fleet_with_too_few_trials_does_not_displace_a_steered_one_that_is_a_yes(trials, is_chosen):
    offerings = offerings_for(podfit.load(pod("p", 1)), [kind("x", 4, 1)]).offerings

    def fleet(nodes, trials):
        return TriedFleet(offerings, np.array([nodes]), TrialResults(NO_INTS, NO_INTS, trials))

    kube = fleet(2, trials)
    assert (cheaper_of(fleet(3, 50), kube) is kube) is is_chosen


def test_a_proof_needs_no_trial(monkeypatch):
    monkeypatch.setattr("podfit.solver.evidence.TRIALS_FOR_A_YES", 10**6)
    assert podfit.size([deployment("web", 2, cpu=1)], [kind("x", 8, 1)], **QUICK).conclusion is True
