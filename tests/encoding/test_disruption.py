"""What a PodDisruptionBudget allows. The values follow Kubernetes' disruption controller."""

import pytest

import podfit
from podfit.encoding.budgets import EvictionApi
from podfit.encoding.encode import Encoding
from tests import builders as b

JOB = b.resource("batch/v1", "Job", "migrate")
NODE = b.node("n", cpu=64)


def running(count, prefix="web", **fields):
    return [b.pod(f"{prefix}-{each}", node="n", labels={"app": "web"}, **fields) for each in range(count)]


def replicas(count, *others):
    return b.owned_by(b.replica_set("web"), [*running(count), *others])


def ordinals(count, *others):
    return b.owned_by(b.stateful_set("web"), [*running(count), *others])


PENDING = b.pod("web-9", labels={"app": "web"})
LEAVING = b.pod("web-9", node="n", labels={"app": "web"}, terminating=True)
UNSELECTED = b.pod("web-9", node="n", labels={"app": "other"})
CASES = {
    "a number of available pods": (replicas(3), {"minAvailable": 1}, 2),
    "a number of available pods needs no owners": (running(3), {"minAvailable": 1}, 2),
    "a number of available pods needs no scale": (b.owned_by(JOB, running(3)), {"minAvailable": 1}, 2),
    "never below zero": (replicas(1), {"minAvailable": 3}, 0),
    "available pods round up": (replicas(10), {"minAvailable": "25%"}, 7),
    "unavailable pods round up": (replicas(10), {"maxUnavailable": "25%"}, 3),
    "a pending pod is unavailable": (replicas(3, PENDING), {"maxUnavailable": 2}, 1),
    "a replica that is leaving has been replaced": (replicas(3, LEAVING), {"maxUnavailable": 1}, 1),
    "an ordinal that is leaving has not": (ordinals(3, LEAVING), {"maxUnavailable": 1}, 0),
    "the whole scale is expected, though not all is selected": (replicas(3, UNSELECTED), {"maxUnavailable": 1}, 0),
    "pods with no owner have no scale": (running(3), {"maxUnavailable": 1}, 0),
    "pods with no owner are healthy all the same": (replicas(3) + running(1, "bare"), {"maxUnavailable": 1}, 2),
    "a Job has no scale": (b.owned_by(JOB, running(3)), {"maxUnavailable": 1}, 0),
    "even a finished Job blocks it": (
        replicas(3) + b.owned_by(JOB, running(1, "migrate", phase="Succeeded")),
        {"minAvailable": "50%"},
        0,
    ),
    "a DaemonSet has no scale": (b.owned_by(b.daemon_set("web"), running(1)), {"maxUnavailable": 1}, 0),
    "neither field": (replicas(3), {}, 0),
}


@pytest.mark.parametrize("case", CASES)
def test_what_a_budget_allows(case):
    pods, spec, allowed = CASES[case]
    snapshot = podfit.load(NODE, pods, b.disruption_budget("web", **spec)).snapshot
    assert [limit.most for limit in EvictionApi(Encoding(snapshot)).limits] == [allowed]


def test_a_budget_selects_only_its_own_namespace():
    elsewhere = running(5, namespace="shop")
    snapshot = podfit.load(NODE, running(2), elsewhere, b.disruption_budget("web", minAvailable=1)).snapshot
    assert [limit.most for limit in EvictionApi(Encoding(snapshot)).limits] == [1]
