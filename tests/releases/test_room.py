"""Room for rollouts on the fleet that `size` chose."""

import math
import random

import pytest

import podfit
from podfit.releases import room
from podfit.solver.budget import Budget
from tests import builders as b

SEARCH = {"time_limit": 1, "deterministic": True}
CATALOG = [{"name": "m", "cpu": 4, "memory": "8Gi", "price": 1}]


def web(replicas, unavailable=0, name="web", cpu=2, **fields):
    deployment = b.deployment(name, replicas, cpu=cpu, **fields)
    deployment["spec"]["strategy"] = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": unavailable}}
    return deployment


def judged(*objects, options=None, **search):
    sized = podfit.size(podfit.load(*objects, **options or {}), CATALOG, **SEARCH | search)
    return sized, {row["workload"]: row for row in sized.tables["rollouts"].rows()}


@pytest.mark.parametrize("policy", ["kube", "steered", "optimal"])
def test_a_full_fleet_has_no_room_for_a_surge_pod_and_either_remedy_gives_it(policy):
    sized, rows = judged(web(2), policy=policy)
    assert (sized.proved_yes, sized.rollout_room, rows["default/web"]["fix"]) == (True, False, "maxUnavailable: 1")
    assert "--surge" in str(sized)
    assert judged(web(2, unavailable=1), policy=policy)[0].rollout_room is True
    assert judged(web(2), options={"surge": True}, policy=policy)[0].rollout_room is True


def test_full_slots_leave_no_room_although_the_node_has_some():
    cap = b.spread("web", b.HOST, max_skew=2, minDomains=1000)
    cluster = podfit.load(b.node("n", 16), web(2, topologySpreadConstraints=[cap]))
    (found,) = room.room_for_restarts(cluster, Budget(math.inf), 0)
    assert (found.has_room, found.fix) == (False, "maxUnavailable: 1")


def test_a_quota_that_refuses_the_surge_pod_is_found_by_rolling():
    quota = b.resource("v1", "ResourceQuota", "pods", "default", spec={"hard": {"pods": "1"}})
    _, rows = judged(web(1), quota, time_limit=3)
    assert rows["default/web"]["has_room"] is False
    assert "exceeds ResourceQuota" in rows["default/web"]["reason"]


def test_a_quota_with_room_for_one_more_pod_needs_no_rolling():
    quota = b.resource("v1", "ResourceQuota", "pods", "default", spec={"hard": {"pods": "2"}})
    cluster = podfit.place(podfit.load(b.node("n"), web(1), quota), **SEARCH).apply()
    (found,) = room.room_for_restarts(cluster, Budget(math.inf), 0)
    assert (found.has_room, found.is_proved) == (True, True)


def test_stateful_sets_and_daemon_sets_stop_a_pod_first():
    sized, rows = judged(b.stateful_set("db", 2, cpu=3), b.daemon_set("logs", cpu=1))
    assert (sized.rollout_room, len(rows)) == (True, 2)


def test_no_time_is_no_yes():
    (found,) = room.room_for_restarts(podfit.load(b.node("n"), web(1)), Budget(0), 0)
    assert found.has_room is None


def test_bare_pods_have_no_rollout():
    sized, rows = judged(b.pod("x", 1))
    assert (sized.rollout_room, rows) == (None, {})


def random_cluster(draw):
    nodes = [b.node(f"n{at}", draw.choice([2, 3, 4]), zone="abc"[at % 3]) for at in range(draw.randint(3, 4))]
    workloads = []
    for name in ("x", "y", "z"):
        rules = draw.choice(
            [
                {},
                {"topologySpreadConstraints": [b.spread(name, max_skew=draw.randint(1, 2))]},
                {"topologySpreadConstraints": [b.spread(name, b.HOST, 2, minDomains=99), b.spread(name)]},
                {"affinity": b.anti_affinity(name)},
            ]
        )
        replicas = draw.randint(1, 3)
        cpu = draw.randint(1, 2)
        if draw.random() < 0.25:
            workloads.append(b.stateful_set(name, replicas, cpu=cpu, **rules))
        else:
            workloads.append(web(replicas, draw.randint(0, 1), name, cpu, **rules))
    if draw.random() < 0.5:
        pods = sum(each["spec"]["replicas"] for each in workloads) + draw.randint(0, 1)
        workloads.append(b.resource("v1", "ResourceQuota", "pods", "default", spec={"hard": {"pods": str(pods)}}))
    cluster = podfit.load(nodes, workloads)
    plan = podfit.place(cluster, policy="kube", **SEARCH)
    return plan.apply() if plan.placed == plan.wanted else None


@pytest.mark.parametrize("seeds", [range(12), pytest.param(range(12, 150), marks=pytest.mark.slow)])
def test_counting_agrees_with_rolling(seeds, monkeypatch):
    def verdicts(cluster):
        return [(each.key, each.has_room, each.fix) for each in room.room_for_restarts(cluster, Budget(math.inf), 0)]

    clusters = [cluster for seed in seeds if (cluster := random_cluster(random.Random(seed)))]
    counted = list(map(verdicts, clusters))
    monkeypatch.setattr(room, "counted_room", lambda *_: None)
    assert counted == list(map(verdicts, clusters))
    assert {has_room for each in counted for _, has_room, _ in each} == {True, False}
