"""Runs of equal pods are placed many at a time, and must land just where they would one by one."""

import pytest

import podfit
from podfit.solver.budget import Budget
from podfit.solver.prepared import Prepared
from podfit.solver.sequential.scheduler import sequential_pass
from tests.builders import anti_affinity, deployment, node
from tests.kube import clusters


def deployments(seed):
    """Default spreading, on nodes of which some have no zone."""
    hosts = [node(f"n{index}", 4 + index % 5, zone=[None, "a", "b", "c"][index * seed % 4]) for index in range(15)]
    shy = anti_affinity("shy", weight=50)
    return [*hosts, deployment("web", 40, cpu="700m"), deployment("shy", 30, cpu="300m", affinity=shy)]


@pytest.mark.parametrize(
    ("family", "version"),
    [
        *((each, "1.34") for each in (clusters.runs, clusters.rules, clusters.rich, deployments)),
        (clusters.runs, "1.36"),
    ],
)
def test_merging_changes_nothing(family, version, monkeypatch):
    for seed in range(25):
        problem, plans = Prepared(podfit.load(*family(seed), kubernetes_version=version).snapshot).problem, []
        for shortest in (1, 10**9):
            monkeypatch.setattr("podfit.solver.sequential.runs._SHORTEST_MERGE", shortest)
            plans.append(sequential_pass(problem, Budget(1e6, deterministic=True), seed).plan)
        assert plans[0].node.tolist() == plans[1].node.tolist(), seed
