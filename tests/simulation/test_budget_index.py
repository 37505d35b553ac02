"""Counting only the budgets whose pods have changed gives what counting the whole namespace gives."""

import random

import pytest

import podfit
from podfit.encoding.budgets import disruptions_allowed
from podfit.simulation.budgets import DisruptionBudgets
from tests import builders as b
from tests.simulation.helpers import lasting
from tests.simulation.test_backlogs import counting

NODES = b.nodes("n", 5, cpu=4)
BUDGETS = [
    b.disruption_budget("web", maxUnavailable=2),
    b.disruption_budget("db", minAvailable="50%"),
    b.disruption_budget("tier", {"tier": "front"}, minAvailable=2),
    b.disruption_budget("canary", {"version": "2"}, maxUnavailable="50%"),
    b.with_spec(b.disruption_budget("all", minAvailable=5), selector={}),
    b.with_spec(
        b.disruption_budget("untiered", minAvailable=1),
        selector={"matchExpressions": [b.requirement("tier", "DoesNotExist")]},
    ),
]


def web(version, replicas=4):
    return b.deployment("web", replicas, labels={"app": "web", "tier": "front", "version": version}, cpu=1)


@pytest.mark.parametrize("seed", range(4))
def test_each_budget_allows_what_a_count_of_all_pods_gives(seed):
    draw = random.Random(seed)
    quota = b.resource("v1", "ResourceQuota", "pods", "default", spec={"hard": {"pods": "12"}})
    db = b.stateful_set("db", 3, cpu=1, annotations={"podfit/startup": "7"})
    simulator = podfit.Simulator(podfit.load(NODES, BUDGETS, quota, web("1"), db))
    cluster = simulator._plane.cluster
    budgets = DisruptionBudgets(cluster)

    def bare_pod():
        labels = draw.choice([{"tier": "front"}, {"app": "db"}, {}])
        return b.pod(f"bare{draw.randrange(3)}", "100m", labels=labels, annotations=lasting(60))

    steps = [
        lambda: simulator.apply(web(draw.choice("123"), draw.randint(2, 6))),
        lambda: simulator.scale(draw.choice(["web", "db"]), draw.randint(1, 12)),
        lambda: simulator.apply(bare_pod()),
        lambda: simulator.delete(draw.choice(list(cluster.pods))),
        lambda: simulator.outage(f"n-{draw.randrange(2)}"),
        lambda: simulator.recover(f"n-{draw.randrange(2)}"),
    ]
    seen = set()
    for _ in range(60):
        draw.choice(steps)().advance(draw.choice([0, 5, 200]))
        budgets.protecting(next(iter(cluster.pods.values())))
        known = cluster.occupancy.encoder.background.budgets
        expected = disruptions_allowed(known, budgets._as_counted(cluster.in_namespace["default"]))
        assert {name: budgets.disruptions_allowed(name) for name in expected} == expected
        seen.add(tuple(expected.values()))
    assert len(seen) > 10


def test_a_change_to_one_workload_has_no_other_counted_again(monkeypatch):
    simulator = podfit.Simulator(podfit.load(NODES, BUDGETS[:2], web("1"), b.stateful_set("db", 4, cpu=1))).advance(1)
    budgets = DisruptionBudgets(simulator._plane.cluster)
    assert budgets.protecting(simulator._plane.cluster.pods["default/db-0"]) == ("default/db",)
    assert budgets.disruptions_allowed("default/db") == 2
    counts = counting(monkeypatch, DisruptionBudgets, "_as_counted")
    simulator.scale("web", 6).advance(1)
    assert (budgets.disruptions_allowed("default/db"), len(counts)) == (2, 0)
    simulator.delete("db-0")
    assert (budgets.disruptions_allowed("default/db"), len(counts)) == (1, 1)
