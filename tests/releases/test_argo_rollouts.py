"""Releases of Argo Rollouts."""

import pytest

from podfit.controllers.argo_rollouts import sizes_nearest_to
from tests import builders as b
from tests.builders import with_spec
from tests.releases.helpers import only, roll, running

HOSTS = ["n-0", "n-1", "n-2"]
BLUE_GREEN = {"blueGreen": {"activeService": "web"}}
ROUTED = {"trafficRouting": {"nginx": {"stableIngress": "web"}}}


def canary(*weights, **fields):
    steps = [step for weight in weights for step in ({"setWeight": weight}, {"pause": {}})]
    return {"canary": {"steps": steps, **fields}}


def web(strategy, image="web:1"):
    """Three pods, of which a node holds one."""
    deployment = b.deployment("web", 3, cpu=3, image=image)
    return with_spec(deployment | {"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout"}, strategy=strategy)


def bump(strategy, nodes):
    return roll([b.nodes("n", nodes), running(web(strategy), HOSTS)], web(strategy, "web:2"))


@pytest.mark.parametrize(
    ("strategy", "nodes"),
    [
        (BLUE_GREEN, 6),
        (canary(34, 67, **ROUTED), 6),
        (canary(**ROUTED, dynamicStableScale=True), 6),
        (canary(34, 67, **ROUTED, dynamicStableScale=True), 5),
        (canary(), 4),
        (canary(20, maxUnavailable=1), 4),
    ],
)
def test_each_strategy_needs_so_many_nodes(strategy, nodes):
    enough = bump(strategy, nodes)
    assert (enough.finishes, only(enough)["updated"], only(enough)["old"]) == (True, 3, 0)
    assert bump(strategy, nodes - 1).finishes is False


def test_a_canary_that_may_have_a_pod_unavailable_needs_no_spare_node():
    assert bump(canary(maxUnavailable=1), 3).finishes
    assert bump(canary(33, maxSurge=0, maxUnavailable=1), 3).finishes


@pytest.mark.parametrize(
    ("weight", "size", "may_surge", "sizes"),
    [
        (20, 3, True, (1, 3)),
        (20, 3, False, (1, 2)),
        (99, 4, False, (3, 1)),
        (5, 1, True, (1, 1)),
        (100, 2, True, (2, 0)),
    ],
)
def test_a_step_has_the_sizes_nearest_to_its_weight(weight, size, may_surge, sizes):
    assert sizes_nearest_to(weight, size, may_surge=may_surge) == sizes


@pytest.mark.parametrize(
    "strategy",
    [
        {"canary": {"steps": [{"experiment": {"templates": []}}]}},
        {"blueGreen": {"antiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {}}}},
    ],
)
def test_an_update_with_other_pods_or_rules_is_unknown(strategy):
    assert bump(strategy, 9).finishes is None


def test_an_update_that_is_under_way_goes_on_and_another_over_it_is_unknown():
    live = web(BLUE_GREEN, "web:2")
    pods = [*running(web(BLUE_GREEN), HOSTS)[1:], *running(live, ["n-3"], "r2")]
    assert roll([b.nodes("n", 6), pods], live).finishes
    assert roll([b.nodes("n", 5), pods], live).finishes is False
    assert roll([b.nodes("n", 9), pods], web(BLUE_GREEN, "web:3")).finishes is None


def test_a_change_to_the_deployment_that_lends_its_template_rolls_it():
    rollout, *pods = running(web(BLUE_GREEN), HOSTS)
    rollout = with_spec(rollout, workloadRef={"kind": "Deployment", "name": "web"})
    del rollout["spec"]["template"]
    cluster = [rollout, pods, b.live(b.deployment("web", 0, cpu=3, image="web:1"))]
    release = b.deployment("web", 0, cpu=3, image="web:2")
    assert roll([b.nodes("n", 6), cluster], release).finishes
    assert roll([b.nodes("n", 5), cluster], release).finishes is False
