import pytest

import podfit
from benchmarks import cases
from tests.builders import node, pod, pods, spread
from tests.kube import conformance, schedule, verify
from tests.kube.clusters import FAMILIES

pytestmark = pytest.mark.kube


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("family", FAMILIES)
def test_podfit_agrees_with_the_scheduler(plane, family, seed):
    found, counts = conformance.check(plane, FAMILIES[family](seed))
    assert found == []
    assert counts["scores"] > 0


@pytest.mark.parametrize("policy", ["kube", "optimal"])
@pytest.mark.parametrize(("case", "nodes"), [("services", 30), ("gangs", 32), ("spread", 25), ("scale", 20)])
def test_the_scheduler_accepts_plans_for_the_benchmark_cases(plane, case, nodes, policy):
    objects = cases.make(case, nodes=nodes)
    placements = podfit.place(podfit.load(*objects), policy=policy, time_limit=2).to_dict()["placements"]
    assert placements
    assert verify(plane, objects, placements, top_scored=policy == "kube") == []


def plan(*hosts):
    return [{"pod": f"default/web-{index}", "node": host} for index, host in enumerate(hosts)]


def test_the_referee_refuses_a_step_that_a_later_one_would_have_allowed(plane):
    objects = [node("x", zone="x"), node("y", zone="y"), *pods("web", 3, spread=spread("web"))]
    assert verify(plane, objects, plan("x", "y", "x")) == []
    assert verify(plane, objects, plan("x", "x", "y")) == ["default/web-1 was refused on x: it went to y"]


def test_the_referee_notices_a_node_that_is_not_top_scored(plane):
    objects = [node("x"), node("y"), pod("old", cpu=2, node="x"), *pods("web", 1, cpu=1)]
    assert verify(plane, objects, plan("y"), top_scored=True) == []
    assert verify(plane, objects, plan("x")) == []
    assert "not top-scored" in verify(plane, objects, plan("x"), top_scored=True)[0]


def test_the_referee_schedules_by_priority(plane):
    placements, run = schedule(plane, [node("x", cpu=1), pod("early", cpu=1), pod("urgent", cpu=1, priority=5)])
    assert placements == [{"pod": "default/urgent", "node": "x"}]
    assert run.peak_bytes > 0
