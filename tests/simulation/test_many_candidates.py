"""Judging many nodes at once finds the victims that going through each node's pods finds."""

import random

import pytest

import podfit
from podfit.solver.sequential.victims import Preemptor
from tests import builders as b
from tests.simulation.test_backlogs import counting

RULES = [
    {},
    {},
    {},
    {"affinity": b.anti_affinity("low0")},
    {"affinity": b.affinity("low1")},
    {"spread": b.spread("low2", max_skew=3)},
    {"ports": [80]},
]


def crowded(draw):
    """Full nodes, with budgets that allow none, few or all of their pods, and some that overlap."""
    nodes = [b.node(f"n{number}", cpu=8, memory="8Gi", pods=6, zone="abc"[number % 3]) for number in range(40)]
    pods = []
    for number, node in enumerate(nodes):
        for slot, cpu in enumerate(draw.choice([(2, 2, 2, 2), (1, 1, 1, 1, 1, 2), (4, 3), (1, 2, 5), (7,)])):
            labels = {"app": f"low{draw.randrange(6)}", "team": draw.choice("xxxxxxxy")}
            fields = {"priority": draw.choice([-5, 0, 0, 3, 20]), "ports": [80] if slot == 0 and number % 2 else ()}
            memory = draw.choice(["256Mi", "1Gi"])
            pods.append(b.pod(f"p{number}-{slot}", cpu, memory, node=node["metadata"]["name"], labels=labels, **fields))
    budgets = [b.disruption_budget("team", {"team": "y"}, minAvailable=draw.choice([1, 99]))]
    is_tight = draw.random() < 0.5
    for number in range(6 if is_tight else 4):
        running = sum(pod["metadata"]["labels"]["app"] == f"low{number}" for pod in pods)
        allowed = draw.choice([0, 0, 0, 1] if is_tight else [0, 1, 2, 5])
        budgets.append(b.disruption_budget(f"low{number}", minAvailable=running - allowed))
    return podfit.load(nodes, pods, budgets)


@pytest.mark.parametrize("seed", range(4))
def test_the_history_is_that_of_judging_node_by_node(seed, monkeypatch):
    draw = random.Random(seed)
    cluster = crowded(draw)
    events = []
    for number in range(30):
        sizes = draw.choice([2, 3, 6]), draw.choice(["128Mi", "5Gi", "7Gi"])
        pod = b.pod(f"new{number}", *sizes, priority=draw.choice([0, 2, 10, 30]), **draw.choice(RULES))
        events.append({"at": 1 + number * 0.7, "apply": pod})
    monkeypatch.setattr("podfit.solver.sequential.victims.LEAST_CANDIDATES", [1, 5, 12, 100][seed % 4])
    monkeypatch.setattr("podfit.solver.sequential.victims.MANY_NODES", 1)
    searches = counting(monkeypatch, Preemptor, "_least_harm_at_once")
    at_once = podfit.simulate(cluster, events=events, seed=seed)
    assert len(searches) > 10
    assert at_once.outcomes["preempted"] > 5
    monkeypatch.setattr("podfit.solver.sequential.victims.MANY_NODES", 10**6)
    assert at_once.events.equals(podfit.simulate(cluster, events=events, seed=seed).events)
